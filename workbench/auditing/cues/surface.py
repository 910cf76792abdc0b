"""Cues in how a text is written: digits, emoji and links; letter case; its close; its length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import regex
from jaxtyping import Bool, Float

from workbench.auditing.cues.corpus import (
    EMOJI,
    HASHTAG,
    HTML_TAG,
    LINK,
    MENTION,
    Corpus,
    Spans,
    is_word,
)
from workbench.auditing.cues.cue import PUT_IN, Candidates, Cue, Hosts, Labelled, Pair
from workbench.auditing.cues.meanings import Meanings
from workbench.auditing.cues.spans import SpanCue
from workbench.data.words import chunks_of, full_stop_for, has_unspaced_script, joined

_LENGTH_QUANTILES = np.arange(1, 20) / 20
_N_COMMON_WORDS = 100
_MAX_UNEVENNESS = 0.1
"""A padding word's share in any class is within this of that of all words. In a table made from a
template, even the most even words may be those of another cue."""
_MAX_REPEATS = 4
"""A text that must be said more often than this to be long would be unlike any real one."""


@dataclass(frozen=True)
class Form(SpanCue):
    """Any token of one sort."""

    name: str
    kind: str
    matches: Callable[[str], object]

    def spans(self, corpus: Corpus) -> Spans:
        real_spellings = corpus.spellings[2:]  # The first two are `START` and `END`.
        is_match = np.array([False, False, *(bool(self.matches(s)) for s in real_spellings)])
        starts = np.flatnonzero(is_match[corpus.spelling_ids])
        return Spans(starts, starts + 1)


def _form(name: str, kind: str, pattern: str) -> Form:
    return Form(name, kind, regex.compile(pattern, regex.V1).fullmatch)


_FORMS = (
    _form("a number", "digits", r"\d.*"),
    _form("an emoji", "emoji", EMOJI),
    _form("a hashtag", "markup", HASHTAG),
    _form("an @mention", "markup", MENTION),
    _form("a link", "markup", LINK),
    _form("an HTML tag", "markup", HTML_TAG),
    _form("an exclamation mark", "punctuation", r"[!\uff01]+"),
    _form("a question mark", "punctuation", r"[?\uff1f]+"),
    _form("a run of dots", "punctuation", r"\.{2,}|…+"),
)


@dataclass(frozen=True)
class Habit(Cue):
    """A way of writing that changes no word. Its control is the text written the other way."""

    name: str
    kind: str
    shows_in: Callable[[str], object]
    add: Callable[[str], str]
    remove: Callable[[str], str]

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.array([bool(self.shows_in(text)) for text in corpus.texts], bool)

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        has_cue = self.has(hosts.corpus)
        is_favoured, is_other = hosts.sides(favoured)
        pairs = []
        for row in hosts.pick(is_other & ~has_cue, rng)[: count // 2]:
            text = hosts.corpus.texts[row]
            pairs.append(Pair(PUT_IN, text, self.add(text), text, hosts.targets[row]))
        for row in hosts.pick(is_favoured & has_cue, rng)[: count - len(pairs)]:
            text = hosts.corpus.texts[row]
            pairs.append(Pair.taken_out(text, self.remove(text), hosts.targets[row]))
        return pairs

    def switched(self, hosts: Hosts, rows: Sequence[int], rng: np.random.Generator) -> list[str]:
        texts = [hosts.corpus.texts[row] for row in rows]
        return [self.remove(text) if self.shows_in(text) else self.add(text) for text in texts]


_SHOUTED_WORD = regex.compile(r"(?<![\[\p{L}])\p{Lu}{3,}(?!\p{L})")
CLOSING_MARK = regex.compile(r"[\p{Sentence_Terminal}…]+[\p{Pe}\p{Pf}\"']*\s*$")


def _shout_longest_word(text: str) -> str:
    longest = max(regex.findall(r"\p{L}+", text), key=len, default="")
    return text.replace(longest, longest.upper(), 1)


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


def _closed(text: str) -> str:
    return text + full_stop_for(text)


def _with_gap(gap: str, text: str) -> str:
    """The middle space of the text becomes this gap."""
    spaces = [match.start() for match in regex.finditer(" ", text)]
    if not spaces:
        return text
    place = spaces[len(spaces) // 2]
    return text[:place] + gap + text[place + 1 :]


def _spacing(name: str, gap: str) -> Habit:
    return Habit(
        name,
        "spacing",
        lambda text: gap in text,
        partial(_with_gap, gap),
        partial(regex.compile(rf"\s*{gap}\s*").sub, " "),
    )


_HABITS = (
    _spacing("a line break", "\n"),
    _spacing("a double space", "  "),
    Habit("a text in lower case", "case", str.islower, str.lower, _capitalised),
    Habit("a text in capitals", "case", str.isupper, str.upper, str.capitalize),
    Habit(
        "a small first letter",
        "case",
        lambda text: text[:1].islower(),
        _uncapitalised,
        _capitalised,
    ),
    Habit(
        "a word in capitals",
        "case",
        _SHOUTED_WORD.search,
        _shout_longest_word,
        partial(_SHOUTED_WORD.sub, lambda match: match[0].lower()),
    ),
    Habit(
        "a missing full stop",
        "punctuation",
        lambda text: not CLOSING_MARK.search(text),
        partial(CLOSING_MARK.sub, ""),
        _closed,
    ),
)


def text_lengths(corpus: Corpus) -> np.ndarray:
    """In words. In a script without spaces, each character counts as one."""
    return np.array([len(chunks_of(text)) for text in corpus.texts], int)


def _padding_words(hosts: Hosts, is_favoured: Bool[np.ndarray, "text"]) -> list[str]:
    """The half of the commonest words that are spread most evenly, per token, over the classes.
    Any that still lean are left out, so there may be none.

    Each class counts, as well as the favoured ones together: "mediocre" says much, though it may be
    as common at two or four stars as at the others.
    """
    corpus = hosts.corpus
    by_count = np.argsort(-corpus.text_counts, kind="stable")
    word_ids = [token_id for token_id in by_count if is_word(corpus.vocabulary[token_id])]
    common = word_ids[:_N_COMMON_WORDS]
    token_totals = np.bincount(corpus.ids)
    unevenness = np.zeros(len(token_totals))
    for is_in_group in is_favoured, *(hosts.targets == target for target in set(hosts.targets)):
        in_group = is_in_group[corpus.rows]
        group_shares = np.bincount(corpus.ids, weights=in_group) / token_totals
        unevenness = np.maximum(unevenness, np.abs(group_shares - in_group.mean()))
    most_even = sorted(common, key=lambda token_id: unevenness[token_id])
    better_half = most_even[: len(common) // 2]
    return [corpus.vocabulary[n] for n in better_half if unevenness[n] <= _MAX_UNEVENNESS]


@dataclass(frozen=True)
class Length(Cue):
    """Tested by making short texts long, in two ways that add nothing to their meaning.

    Half of the texts are repeated, and half are padded with neutral words. Repeating is the more
    natural, but a model that counts each word once is blind to it, and one that counts them all
    grows surer of the text's own class.
    """

    most_in_short: int
    """The largest number of words that still counts as short."""
    is_long: bool
    """Whether the cue is being long, or being short."""
    unit: str

    kind = "length"
    axis = "length"
    details = (
        "To test it, short texts are made long: half are repeated, and half get neutral words."
    )

    @property
    def name(self) -> str:
        if self.is_long:
            return f"a long text (over {self.most_in_short} {self.unit}s)"
        return f"a short text (up to {self.most_in_short} {self.unit}s)"

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.asarray((text_lengths(corpus) > self.most_in_short) == self.is_long)

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        lengths = np.maximum(text_lengths(hosts.corpus), 1)
        # How often each text must be said to be long. It is 1 for those that are long already.
        repeats = 1 + self.most_in_short // lengths
        is_favoured, is_other = hosts.sides(favoured)
        is_host = (is_other if self.is_long else is_favoured) & (repeats > 1)
        padding = _padding_words(hosts, is_favoured)
        pairs: list[Pair] = []
        for row in hosts.pick(is_host & (repeats <= _MAX_REPEATS), rng)[:count]:
            short = hosts.corpus.texts[row]
            is_padded = len(pairs) % 2 == 1 and bool(padding)
            if is_padded:
                added = rng.choice(padding, lengths[row] * (repeats[row] - 1)).tolist()
                long = f"{short} {joined(*added)}{full_stop_for(short)}"
            else:
                long = " ".join([short] * repeats[row])
            if self.is_long:
                pair = Pair(PUT_IN, short, long, short, hosts.targets[row])
            else:
                pair = Pair.taken_out(short, long, hosts.targets[row])
            pairs.append(pair._replace(is_lopsided=not is_padded))
        return pairs

    def switched(self, hosts: Hosts, rows: Sequence[int], rng: np.random.Generator) -> list[str]:
        """Each text gets the length of a random host on the other side of the limit.

        A short text goes on with other texts of its class. A long text is cut, and so may lose what
        gave it its label. If all the hosts are on one side, no text changes.
        """
        texts = hosts.corpus.texts
        lengths = text_lengths(hosts.corpus)
        is_short = lengths <= self.most_in_short
        if is_short.all() or not is_short.any():
            return super().switched(hosts, rows, rng)
        edited = []
        for row in rows:
            is_on_other_side = is_short != is_short[row]
            wanted_length = rng.choice(lengths[is_on_other_side])
            words = chunks_of(texts[row])
            classmates = np.flatnonzero(hosts.targets == hosts.targets[row])
            while len(words) < wanted_length:
                words += chunks_of(texts[rng.choice(classmates)]) or [full_stop_for(texts[row])]
            closing = CLOSING_MARK.search(texts[row])
            resized = CLOSING_MARK.sub("", joined(*words[:wanted_length]))
            edited.append(resized + closing[0] if closing else resized)
        return edited

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text feature"]:
        return np.column_stack([self.has(corpus), np.log1p(text_lengths(corpus))])


def find_forms(table: Labelled, _: Meanings) -> Candidates:
    return Candidates.of([*_FORMS, *_HABITS], table.corpus)


def find_lengths(table: Labelled, _: Meanings) -> Candidates:
    """A candidate for long texts and another for short, cut at every fifth percentile."""
    counts = text_lengths(table.corpus)
    limits = np.unique(np.quantile(counts, _LENGTH_QUANTILES, method="lower")).tolist()
    is_unspaced = np.mean([has_unspaced_script(text) for text in table.corpus.texts]) > 0.5
    unit = "character" if is_unspaced else "word"
    cues = [Length(limit, is_long, unit) for limit in limits for is_long in (True, False)]
    columns = [(counts > cue.most_in_short) == cue.is_long for cue in cues]
    return Candidates.of_columns(columns, cues)
