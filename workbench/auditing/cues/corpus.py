"""Texts as one long array of tokens, in which a phrase is found without a loop over the texts."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Int
from scipy.sparse import csc_array

from workbench.data.examples import Example, are_pairs, on_one_line
from workbench.data.words import SPACED_LETTER, UNSPACED

START = "⟨start⟩"
END = "⟨end⟩"
"""These stand before and after each text, so that "starts with" is a phrase like any other."""

LINK = r"(?:https?://|www\.)\S+"
HTML_TAG = r"</?[A-Za-z][^<>]{0,40}>"
HASHTAG = rf"\#{SPACED_LETTER}+"
MENTION = rf"@{SPACED_LETTER}+"
EMOJI = r"\p{Extended_Pictographic}(?:[\ufe0f\p{Emoji_Modifier}]|\u200d\p{Extended_Pictographic})*"
_PLACEHOLDER = r"\[\p{L}{2,20}\]"  # Such as [NAME], where a name was taken out.
_NUMBER = r"\d+(?:[.,:]\d+)+"
_WORD = rf"{SPACED_LETTER}+(?:['\u2019]{SPACED_LETTER}+)*"
_REPEATED_MARK = r"(?P<mark>\S)(?P=mark)*"
_MARKUP = LINK, HTML_TAG, HASHTAG, MENTION, _PLACEHOLDER
_KINDS = *_MARKUP, EMOJI, _NUMBER, _WORD, UNSPACED
_TOKEN = regex.compile("|".join([*_KINDS, _REPEATED_MARK]), regex.V1)


def tokens_of(text: str) -> list[str]:
    """As they are written."""
    return [match[0] for match in _TOKEN.finditer(text)]


def token_spans(text: str) -> list[tuple[int, int]]:
    """The characters at which each token starts and stops."""
    return [match.span() for match in _TOKEN.finditer(text)]


def folded(token: str) -> str:
    """One spelling for every letter case and both apostrophes."""
    return token.lower().replace("\u2019", "'")


def is_mark(token: str) -> bool:
    """Whether it is punctuation."""
    return regex.fullmatch(r"\p{P}+", token) is not None


def is_markup(token: str) -> bool:
    return regex.fullmatch("|".join(_MARKUP), token, regex.V1) is not None


def is_word(token: str) -> bool:
    return token[0].isalpha()


class Spans(NamedTuple):
    """Stretches of a corpus, each from one position to just before another."""

    starts: Int[np.ndarray, "span"]
    stops: Int[np.ndarray, "span"]


class Corpus:
    """Texts, cut into tokens. A *position* is a place in the array of all their tokens.

    Each text stands between a `START` and an `END`. A pair is read as one line.

    Attributes:
        spellings: Each distinct token as it is written.
        spelling_ids: At each position, the token's place in `spellings`.
        vocabulary: Each distinct token, with letter case folded.
        ids: At each position, the token's place in `vocabulary`.
        rows: At each position, the text that it belongs to.
        openings: For each text, the position of its `START`.
        lengths: For each text, its number of tokens, without `START` and `END`.
    """

    def __init__(self, texts: Iterable[Example]) -> None:
        self.texts: list[Any] = list(texts)
        spelling_id_of = {START: 0, END: 1}
        spelling_ids = []
        sizes = []
        for text in self.texts:
            tokens = [START, *tokens_of(on_one_line(text)), END]
            sizes.append(len(tokens))
            for token in tokens:
                spelling_ids.append(spelling_id_of.setdefault(token, len(spelling_id_of)))
        self.spellings = list(spelling_id_of)
        self.spelling_ids = np.array(spelling_ids, np.int64)

        self.vocabulary = list(dict.fromkeys(map(folded, self.spellings)))
        self.id_of = {token: place for place, token in enumerate(self.vocabulary)}
        folded_ids = np.array([self.id_of[folded(spelling)] for spelling in self.spellings])
        self.ids = folded_ids[self.spelling_ids]

        self.lengths = np.array(sizes, int) - 2  # Without `START` and `END`.
        self.rows = np.repeat(np.arange(len(self.texts)), sizes)
        self.openings = np.flatnonzero(self.ids == self.id_of[START])

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def fields(self) -> list["Corpus"]:
        """Of pairs, the first texts and the second texts. Single texts have no fields.

        An empty corpus may stand for pairs, so it has two empty fields.
        """
        if self.texts and not are_pairs(self.texts):
            return []
        return [Corpus(pair[field] for pair in self.texts) for field in range(2)]

    @cached_property
    def _positions_by_token(self) -> list[Int[np.ndarray, "_"]]:
        counts = np.bincount(self.ids, minlength=len(self.vocabulary))
        return np.split(np.argsort(self.ids, kind="stable"), np.cumsum(counts)[:-1])

    def find(self, phrase: Sequence[str]) -> Int[np.ndarray, "occurrence"]:
        """The positions at which this sequence of folded tokens starts."""
        if any(token not in self.id_of for token in phrase):
            return np.zeros(0, int)
        starts = self._positions_by_token[self.id_of[phrase[0]]]
        starts = starts[starts + len(phrase) <= len(self.ids)]
        for offset, token in enumerate(phrase[1:], start=1):
            starts = starts[self.ids[starts + offset] == self.id_of[token]]
        return starts

    def rows_with(self, positions: Int[np.ndarray, "_"]) -> Bool[np.ndarray, "text"]:
        """Whether each text has any of these positions."""
        return np.bincount(self.rows[positions], minlength=len(self)) > 0

    def presence(
        self, positions: Int[np.ndarray, "n"], columns: Int[np.ndarray, "n"], n_columns: int
    ) -> csc_array:
        """A row per text. For each i, the text of `positions[i]` has a 1 in `columns[i]`."""
        ones = np.ones(len(positions), np.float32)
        counts = csc_array((ones, (self.rows[positions], columns)), shape=(len(self), n_columns))
        return counts.sign()

    @cached_property
    def token_presence(self) -> csc_array:
        """Which texts have each token of the vocabulary."""
        return self.presence(np.arange(len(self.ids)), self.ids, len(self.vocabulary))

    @cached_property
    def text_counts(self) -> Int[np.ndarray, "token"]:
        """How many texts have each token of the vocabulary."""
        return np.diff(self.token_presence.indptr)  # The number of entries in each column.

    def characters(self, start: int, stop: int) -> tuple[int, int]:
        """The characters of its own text at which the span between these positions starts and
        stops. The span must not cover `START` or `END`, and the text must not be a pair."""
        row = self.rows[start]
        first_token = self.openings[row] + 1
        spans = token_spans(self.texts[row])
        return spans[start - first_token][0], spans[stop - 1 - first_token][1]
