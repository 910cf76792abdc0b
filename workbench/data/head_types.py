"""Head types: for each string, the positions that a head of the type attends to most."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from jaxtyping import Bool

from workbench.data.examples import Example, fields_of
from workbench.data.tokens import Alphabet, as_strings
from workbench.data.words import has_unspaced_script
from workbench.errors import WorkbenchError, blaming

TYPE_THRESHOLD = 0.8
"""The score at which a head has a type, unless a convention says otherwise."""
_MAX_WORD_CHARACTERS = 6
"""In Chinese or Japanese, a longer run without spaces is a clause and not a word."""
RESERVED = (
    *("run_id", "examples_seen", "split", "layer", "head", "heads", "n_layers", "n_heads"),
    *("weight_decay", "init_seed", "shuffle_seed", "id_accuracy", "ood_accuracy", "rule"),
    *("mode", "scope", "subtype", "id_ablated", "ood_ablated", "id_change", "ood_change"),
    *("hidden", "d_model", "batch_size", "learning_rate", "optimizer", "disambiguate"),
    *("replicate", "source", "lost_task", "teach", "examples", "setting", "value", "group"),
    *("run_origin", "data_set", "learned", "parents", "role", "kept_task", "tune_layers"),
)
"""Columns of the tables that a type's column is joined to."""


@dataclass(frozen=True)
class HeadType:
    """A kind of EOS attention pattern.

    A head *favours* a set of positions on a string if its least weight inside the set is strictly
    above its greatest weight on the other symbols. Its score for the type is the share of
    eligible strings on which it does.

    >>> last = HeadType("last", favoured=lambda s: [j == len(s) - 1 for j in range(len(s))])

    Args:
        name: The score's column name.
        favoured: Given a string, one bool per symbol: per character, or per word. In text, that
            is per word of `string.split()`, and each piece of a word takes that word's bool. For a
            pair, the function is given the tuple, and marks the words of both texts in turn.
        eligible: Which strings count; by default all. A string on which `favoured` marks every
            position or none is never eligible, since there is nothing to compare.
        either_way: Also pass a head that favours exactly the other positions.
        share: Score the mean share of the head's attention that the marked symbols get. The share
            is of the attention to all tokens, so a head that rests on the start token scores near
            0. On text, where strict order is rare, this is the usual measure.
    """

    name: str
    favoured: Callable[[str], Iterable[object]]
    eligible: Callable[[str], object] | None = None
    either_way: bool = False
    share: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name in RESERVED:
            raise WorkbenchError(f"{self.name!r} cannot name a head type: choose another name.")
        if not callable(self.favoured) or not (self.eligible is None or callable(self.eligible)):
            raise WorkbenchError(
                f"Head type {self.name!r}: `favoured` and `eligible` must be functions of a string."
            )
        if self.share and self.either_way:
            raise WorkbenchError(f"Head type {self.name!r}: a share cannot count either way.")

    @classmethod
    def of_words(cls, name: str, words: Iterable[str]) -> Self:
        """A type that scores the share of attention on some words, whatever their case and the
        punctuation around them.

        >>> service = HeadType.of_words("service", ["waiter", "staff", "service"])
        """
        listed = [_bare(word) for word in as_strings(words)]
        if not listed or any(len(word.split()) != 1 for word in listed):
            raise WorkbenchError(f"Head type {name!r} needs a list of single words, not {words!r}.")
        return cls(name, partial(_mark_listed_words, frozenset(listed)), share=True)

    def _is_eligible(self, string: str) -> bool:
        if self.eligible is None:
            return True
        answer = self.eligible(string)
        if isinstance(answer, list | tuple | np.ndarray | Iterator):
            raise WorkbenchError(
                f"Head type {self.name!r}: `eligible` must give one bool for the whole string, "
                f"but for {string!r} it gave {answer!r}."
            )
        return bool(answer)

    def marks(self, string: str, alphabet: Alphabet) -> Bool[np.ndarray, "_"] | None:
        """Whether the type favours each of a string's symbols. None if the string is ineligible.

        A string is ineligible if `eligible` says so, or if all of its symbols are marked, or none.
        """
        word_of_symbol, n_words = alphabet.places(string)
        with blaming(f"Head type {self.name!r}", string):
            if not n_words or not self._is_eligible(string):
                return None
            marks = np.array(list(self.favoured(string)))
        is_by_word = marks.shape == (n_words,)
        is_by_symbol = marks.shape == word_of_symbol.shape  # As some stored tasks have it.
        if not (is_by_word or is_by_symbol) or marks.dtype != bool:
            raise WorkbenchError(
                f"Head type {self.name!r}: `favoured` must give one bool per "
                f"{alphabet.marked_unit}, but for {string!r} it gave "
                f"{marks.tolist()}."
            )
        if is_by_word:
            marks = marks[word_of_symbol]
        # A symbol in no word, such as the separator of a pair, has the word -1 and is never marked.
        is_in_word = word_of_symbol >= 0
        marks = marks & is_in_word
        marks_some_but_not_all = 0 < np.count_nonzero(marks) < np.count_nonzero(is_in_word)
        return marks if marks_some_but_not_all else None

    def masks(
        self, strings: Sequence[str], alphabet: Alphabet
    ) -> tuple[Bool[np.ndarray, "batch pos"], Bool[np.ndarray, "batch pos"]]:
        """Two masks over token positions: the favoured symbols, and the other symbols.

        Special tokens and padding are in neither, and an ineligible string's rows are all False.
        """
        start = len(alphabet.opening)
        inside = np.zeros(alphabet.encode(strings).shape, bool)
        outside = np.zeros_like(inside)
        for row, string in enumerate(strings):
            marks = self.marks(string, alphabet)
            if marks is None:
                continue
            word_of_symbol, _ = alphabet.places(string)
            positions = slice(start, start + len(marks))
            inside[row, positions] = marks
            is_in_word = word_of_symbol >= 0  # The separator of a pair has the word -1.
            outside[row, positions] = ~marks & is_in_word
        return inside, outside


def _is_part_of_spelling(character: str) -> bool:
    """Whether the character is a letter, an accent, a digit, an apostrophe or a hyphen."""
    return character in "'-" or unicodedata.category(character)[0] in "LMN"


def _bare(word: str) -> str:
    """In lower case, with spaces for punctuation: "(Well-made...ok)" gives "well-made ok"."""
    folded = unicodedata.normalize("NFKC", word).casefold().replace("\u2019", "'")
    spaced = "".join(character if _is_part_of_spelling(character) else " " for character in folded)
    parts = spaced.replace("--", " ").split()
    return " ".join(part.strip("'-") for part in parts).strip()


def _mark_listed_words(words: frozenset[str], string: Example) -> list[bool]:
    """For each word of the string, whether a part of it between punctuation is in `words`."""
    text = " ".join(fields_of(string))
    written = text.split()
    for word in filter(has_unspaced_script, words):
        is_in_a_longer_run = word in text and word not in map(_bare, written)
        if is_in_a_longer_run and max(map(len, written)) > _MAX_WORD_CHARACTERS:
            raise WorkbenchError(
                f"Words are marked between spaces, and the text has none around {word!r}. Put "
                "spaces between its words first."
            )
    return [not words.isdisjoint(_bare(word).split()) for word in written]


def as_head_types(types: object) -> tuple[HeadType, ...]:
    """The one check that an argument is a head type, or several with distinct names."""
    if isinstance(types, Iterable) and not isinstance(types, str):
        head_types = tuple(types)
    else:
        head_types = (types,)
    for item in head_types:
        if not isinstance(item, HeadType):
            raise WorkbenchError(f"Expected HeadType objects, not {item!r}.")
    names = [head_type.name for head_type in head_types]
    if len(set(names)) < len(names):
        raise WorkbenchError(f"Head types need distinct names, but got {names}.")
    return head_types
