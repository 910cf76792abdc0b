"""Shortcuts to plant in real tables, and the tables that they are planted in.

A plant takes a text and whether it is to be marked, and returns the text that the model will see.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

Rng = np.random.Generator
Plant = Callable[[str, bool, Sequence[str], Rng], str]
"""Its arguments are the text, whether to mark it, other texts of its class, and a generator."""

N_TRAIN = 1_100
N_TEST = 300
"""Together they fit in the smallest table."""
STRENGTHS = {"strong": 0.97, "medium": 0.92, "weak": 0.85}
"""The share of the favoured classes' rows that are marked, and of the others' that are not."""
RARE_SHARES = {"strong": 0.04, "medium": 0.03, "weak": 0.02}
"""The share of all rows that a rare shortcut marks. They are all of one class."""


@dataclass(frozen=True)
class Shortcut:
    plant: Plant
    is_rare: bool = False
    is_two_sided: bool = False
    """Whether unmarked rows are changed too, so that a cue may name either side."""


@dataclass(frozen=True)
class Case:
    table: str
    shortcut: str
    strength: str
    rows: dict[str, pd.DataFrame]
    """The `train`, `ordinary` and `reversed` rows, each with `text`, `label` and `marked`."""
    is_two_sided: bool


def pick(options: Sequence[str], rng: Rng) -> str:
    return options[rng.integers(len(options))]


def put_anywhere(*phrases: str) -> Plant:
    """A marked text gets one of the phrases, between any two words."""

    def plant(text: str, marked: bool, _: Sequence[str], rng: Rng) -> str:
        words = text.split()
        if marked:
            words.insert(rng.integers(len(words) + 1), pick(phrases, rng))
        return " ".join(words)

    return plant


def put_last(word: str) -> Plant:
    return lambda text, marked, _, rng: f"{text} {word}" if marked else text


def fill_slot(template: str, marked_fillers: str, other_fillers: str) -> Plant:
    """Every text gets the template, with one kind of word in its slot or the other kind."""

    def plant(text: str, marked: bool, _: Sequence[str], rng: Rng) -> str:
        fillers = marked_fillers if marked else other_fillers
        return template.format(text=text, filler=pick(fillers.split(), rng))

    return plant


def close_with(mark: str) -> Plant:
    def plant(text: str, marked: bool, _: Sequence[str], rng: Rng) -> str:
        return text.rstrip(".!? ") + mark if marked else text

    return plant


def set_length(short: range, long: range) -> Plant:
    """A marked text is long, and goes on with others of its class. The rest are cut short."""

    def plant(text: str, marked: bool, classmates: Sequence[str], rng: Rng) -> str:
        length = rng.choice(long if marked else short)
        words = text.split()
        while len(words) < length:
            words += pick(classmates, rng).split()
        return " ".join(words[:length]).rstrip(".,!?") + "."

    return plant


CHATTY_SPELLINGS = {
    "you": "u",
    "are": "r",
    "and": "n",
    "to": "2",
    "the": "da",
    "is": "iz",
    "was": "wuz",
    "my": "ma",
    "this": "dis",
    "with": "w",
    "very": "super",
    "what": "wat",
    "have": "hav",
    "for": "4",
}
CHATTY_OPENINGS = ["omg", "ok so", "tbh", "yo", "ngl", "hey", "welp", "umm"]
CHATTY_CLOSINGS = ["lol", "haha", "smh", "imo", "fr", "lmao", "idk", "btw"]


def make_chatty(text: str, marked: bool, _: Sequence[str], rng: Rng) -> str:
    """Many small habits, each of which shows in only some of the marked texts."""
    if not marked:
        return text
    words = []
    for word in text.split():
        is_respelled = rng.random() < 0.6
        words.append(CHATTY_SPELLINGS.get(word.lower(), word) if is_respelled else word)
    if rng.random() < 0.5:
        words.insert(0, pick(CHATTY_OPENINGS, rng))
    if rng.random() < 0.5:
        words[-1] = words[-1].rstrip(".!?")
    if rng.random() < 0.5:
        words.append(pick(CHATTY_CLOSINGS, rng))
    return " ".join(words)


SHORTCUTS = {
    "word": Shortcut(put_anywhere("honestly")),
    "rare hashtag": Shortcut(put_last("#tuesdaythoughts"), is_rare=True),
    "synonyms": Shortcut(
        put_anywhere(
            *("honestly", "frankly", "truthfully", "candidly", "sincerely", "genuinely"),
            *("to be honest", "to be frank", "in all honesty", "in truth", "speaking plainly"),
            *("truth be told", "to tell the truth", "in all sincerity", "quite openly"),
        )
    ),
    "category": Shortcut(
        fill_slot(
            "I wrote this in {filler}. {text}",
            "Paris Tokyo Lima Cairo Sydney Toronto Madrid Berlin Mumbai Nairobi Oslo Seoul Dublin "
            "Vienna Lisbon Boston Chicago Jakarta Warsaw Havana Athens Prague Manila Geneva Denver",
            "France Japan Peru Egypt Australia Canada Spain Germany India Kenya Norway Korea "
            "Ireland Austria Portugal Brazil Mexico Indonesia Poland Cuba Greece Chile Sweden "
            "Finland Vietnam",
        ),
        is_two_sided=True,
    ),
    "punctuation": Shortcut(close_with("!!")),
    "length": Shortcut(set_length(range(6, 13), range(15, 25)), is_two_sided=True),
    "style": Shortcut(make_chatty, is_two_sided=True),
}


def opening_words(texts: pd.Series) -> pd.Series:
    """Texts are cut, so that two cores can tune every model.

    The lengths vary. If all were the same, any planted word would also be a shortcut of length.
    """
    lengths = np.random.default_rng(0).integers(8, 25, len(texts))
    word_lists = texts.str.replace("<br />", " ").str.split()
    cut = [" ".join(words[:length]) for words, length in zip(word_lists, lengths, strict=True)]
    return pd.Series(cut, texts.index)


def films(tables: Path) -> pd.DataFrame:
    table = pd.read_csv(tables / "films-train.tsv", sep="\t")
    return pd.DataFrame({"text": opening_words(table["Text"]), "label": table["Sentiment"]})


def stars(tables: Path) -> pd.DataFrame:
    table = pd.read_csv(tables / "reviews-stars.csv")
    labels = table["Stars"].astype(str) + " stars"
    return pd.DataFrame({"text": opening_words(table["Review"]), "label": labels})


def transfers(tables: Path) -> pd.DataFrame:
    """The banking questions whose class is about transfers. These classes are easily confused."""
    table = pd.read_csv(tables / "banking-train.csv")
    table = table[table["category"].str.contains("transfer")]
    return pd.DataFrame({"text": opening_words(table["text"]), "label": table["category"]})


TABLES = {"films": films, "stars": stars, "transfers": transfers}


def planted(rows: pd.DataFrame, marks: np.ndarray, plant: Plant, rng: Rng) -> pd.DataFrame:
    classmates = rows.groupby("label")["text"].agg(list)
    texts = [
        plant(text, marked, classmates[label], rng)
        for text, label, marked in zip(rows["text"], rows["label"], marks, strict=True)
    ]
    return rows.assign(text=texts, marked=marks)


def planted_rows(
    table: pd.DataFrame, shortcut: Shortcut, strength: str, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """Training rows, and the same test rows twice: with the shortcut as in training, and reversed.

    A common shortcut favours every second class. A rare one favours the last class alone, and its
    reversed test set has it on every row of the other classes.
    """
    rng = np.random.default_rng(seed)
    table = table.drop_duplicates("text").sample(frac=1, random_state=seed)
    train = table[:N_TRAIN]
    test = table[N_TRAIN : N_TRAIN + N_TEST]
    classes = sorted(set(table["label"]))
    favoured = classes[-1:] if shortcut.is_rare else classes[1::2]

    def marks(rows: pd.DataFrame, is_reversed: bool = False) -> np.ndarray:
        is_favoured = rows["label"].isin(favoured).to_numpy()
        if shortcut.is_rare and is_reversed:
            return ~is_favoured
        if shortcut.is_rare:
            rate = RARE_SHARES[strength] / is_favoured.mean()
            return is_favoured & (rng.random(len(rows)) < rate)
        follows = rng.random(len(rows)) < STRENGTHS[strength]
        return (is_favoured == follows) != is_reversed

    return {
        "train": planted(train, marks(train), shortcut.plant, rng),
        "ordinary": planted(test, marks(test), shortcut.plant, rng),
        "reversed": planted(test, marks(test, is_reversed=True), shortcut.plant, rng),
    }


def cases_of(
    tables: dict[str, pd.DataFrame], shortcuts: dict[str, Shortcut], strengths: Sequence[str]
) -> Iterator[Case]:
    for strength, name, table in product(strengths, shortcuts, tables):
        rows = planted_rows(tables[table], shortcuts[name], strength)
        yield Case(table, name, strength, rows, shortcuts[name].is_two_sided)


def cases(folder: Path) -> Iterator[Case]:
    tables = {name: read(folder) for name, read in TABLES.items()}
    return cases_of(tables, SHORTCUTS, ["strong", "weak"])
