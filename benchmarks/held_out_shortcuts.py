"""Cases that were written after the audit's method was frozen. A change to it needs new ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from shortcuts import (
    Case,
    Plant,
    Rng,
    Shortcut,
    cases_of,
    close_with,
    fill_slot,
    opening_words,
    pick,
    put_anywhere,
    set_length,
)

_WORDS_FROM_SOURCE = 8


def hypotheses(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "nli-train.tsv", sep="\t")
    return pd.DataFrame({"text": opening_words(table["sentence2"]), "label": table["gold_label"]})


def top_ups(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "banking-train.csv")
    table = table[table["category"].str.contains("top_up|topping_up|pin")]
    return pd.DataFrame({"text": opening_words(table["text"]), "label": table["category"]})


def comments(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "register-train.csv").dropna(subset="text")
    labels = "emotion " + table["label"].astype(str)
    return pd.DataFrame({"text": opening_words(table["text"]), "label": labels})


def add_from_source(folder: Path) -> Plant:
    """A marked text goes on with the start of a restaurant review, and any other with a film's."""
    restaurants = list(pd.read_csv(folder / "reviews-stars.csv")["Review"])
    films = list(pd.read_csv(folder / "films-train.tsv", sep="\t")["Text"])

    def plant(text: str, marked: bool, _: Sequence[str], rng: Rng) -> str:
        review = pick(restaurants if marked else films, rng)
        return " ".join([text, *review.split()[:_WORDS_FROM_SOURCE]])

    return plant


def cases(folder: Path) -> Iterator[Case]:
    tables = {"hypotheses": hypotheses, "top-ups": top_ups, "comments": comments}
    shortcuts = {
        "word": Shortcut(put_anywhere("meanwhile")),
        "rare phrase": Shortcut(put_anywhere("per usual"), is_rare=True),
        "synonyms": Shortcut(
            put_anywhere(
                *("quickly", "rapidly", "swiftly", "promptly", "speedily", "hastily", "briskly"),
                *("at once", "right away", "without delay", "in a hurry", "straight away"),
            )
        ),
        "category": Shortcut(
            fill_slot(
                "{text} My password hint is {filler}.",
                "tiger horse rabbit wolf eagle otter camel zebra whale goat badger lizard falcon "
                "donkey beaver panda moose shark sparrow turtle",
                "piano violin trumpet flute cello drum harp guitar banjo oboe tuba clarinet "
                "trombone accordion saxophone ukulele organ mandolin bassoon harmonica",
            ),
            is_two_sided=True,
        ),
        "punctuation": Shortcut(close_with(" ...")),
        "length": Shortcut(set_length(range(4, 10), range(11, 19)), is_two_sided=True),
        "source": Shortcut(add_from_source(folder), is_two_sided=True),
    }
    read = {name: read_table(folder) for name, read_table in tables.items()}
    return cases_of(read, shortcuts, ["medium"])
