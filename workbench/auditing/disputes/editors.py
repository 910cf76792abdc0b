"""Small edits of known strings that still look like the training strings."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from workbench.data.dataset import Split, sampled
from workbench.data.examples import are_pairs, with_field
from workbench.data.tokens import Alphabet
from workbench.data.words import chunks_of, clauses_of, is_unspaced, joined

Rng = np.random.Generator

_EDGE = ""
"""Stands before a string and after it, so that how strings start and end is learned too."""
MAX_STRINGS_READ = 50_000
_TRIES_PER_EDIT = 30
_SECOND_EDIT_RATE = 0.3
_CLAUSE_EDIT_RATE = 0.5
_N_UNIT_EDITS = 5
_REPLACE, _INSERT, _SWAP, _MOVE, _DROP = range(_N_UNIT_EDITS)
_DROP_CLAUSE, _SWAP_CLAUSES = range(2)
_N_CLAUSE_EDITS = 6
"""The other four take a clause from another text, which makes the most conflicts."""


def is_text(alphabet: Alphabet) -> bool:
    """Whether it reads text. A plain `Alphabet` is of symbols, and its subclasses are for text."""
    return type(alphabet) is not Alphabet


def _draw_edit(n_kinds: int, length: int, rng: Rng) -> list[int]:
    """A kind of edit, the place to edit, and a second place for a swap or a move."""
    return list(rng.integers([n_kinds, length, length]).tolist())


def _triples(units: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    row = [_EDGE, *units, _EDGE]
    return zip(row, row[1:], row[2:], strict=False)


class Editor(ABC):
    """An edit of units is kept if its length, and each new run of three, occur in training."""

    n_searched: int
    """How many edits the classifiers are compared on."""
    n_taught: int
    """How many more the challengers learn from."""
    n_repairs_per_string: int
    """How many edits a repair tries for each training string."""

    def __init__(self, train: Split, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self._train = sampled(train, MAX_STRINGS_READ).strings
        rows = [self.units(string) for string in self._train]
        self._lengths = set(map(len, rows))
        self._seen = {triple for row in rows for triple in _triples(row)}
        self._between = defaultdict[tuple[str, str], list[str]](list)
        for before, unit, after in sorted(self._seen):
            self._between[before, after].append(unit)

    @property
    @abstractmethod
    def kinds(self) -> str:
        """What is searched, in words."""

    @abstractmethod
    def units(self, string: str) -> list[str]:
        """What a person would edit: the symbols, or the words."""

    @abstractmethod
    def join(self, units: Sequence[str]) -> str: ...

    @abstractmethod
    def _change(self, units: list[str], kind: int, here: int, there: int, rng: Rng) -> list[str]:
        """One edit, of the unit at `here`. A swap or a move also uses the place `there`."""

    def _filled(self, units: list[str], start: int, stop: int, rng: Rng) -> list[str]:
        """`units[start:stop]` replaced by a unit that training has between those neighbours.

        An empty range inserts a unit. If training has no such unit, the one before `stop` is used:
        a replacement then changes nothing, and an insertion doubles the unit before it.
        """
        before = units[start - 1] if start else _EDGE
        after = units[stop] if stop < len(units) else _EDGE
        options = self._between.get((before, after), [units[stop - 1]])
        return [*units[:start], options[rng.integers(len(options))], *units[stop:]]

    def _edit(self, string: str, rng: Rng) -> str | None:
        """The string after one or two random changes; None if that is unlike those in training."""
        units = self.units(string)
        old_triples = set(_triples(units))
        for _ in range(2 if rng.random() < _SECOND_EDIT_RATE else 1):
            if units:
                kind, here, there = _draw_edit(_N_UNIT_EDITS, len(units), rng)
                units = self._change(units, kind, here, there, rng)
        new_triples = set(_triples(units)) - old_triples
        is_plausible = len(units) in self._lengths and new_triples <= self._seen
        return self.join(units) if is_plausible else None

    def edits(
        self, sources: Sequence[str], count: int, avoid: Container[str], rng: Rng
    ) -> dict[str, str]:
        """Up to `count` edits of random sources that are not in `avoid`, each with its source.

        An edit may change nothing, so `avoid` should include the sources.
        """
        source_of: dict[str, str] = {}
        for place in rng.integers(len(sources), size=_TRIES_PER_EDIT * count).tolist():
            edited = self._edit(sources[place], rng)
            if edited and edited not in avoid and not self.alphabet.fault_in(edited):
                source_of.setdefault(edited, sources[place])
                if len(source_of) == count:
                    break
        return source_of


class SymbolEditor(Editor):
    n_searched = 6_000
    n_taught = 12_000
    n_repairs_per_string = 5

    @property
    def kinds(self) -> str:
        return f"one or two {self.alphabet.unit}s replaced, added, dropped, swapped or moved"

    def units(self, string: str) -> list[str]:
        return self.alphabet.split(string)

    def join(self, units: Sequence[str]) -> str:
        return self.alphabet.join(units)

    def _change(self, units: list[str], kind: int, here: int, there: int, rng: Rng) -> list[str]:
        if kind == _REPLACE:
            return self._filled(units, here, here + 1, rng)
        if kind == _INSERT:
            return self._filled(units, here + 1, here + 1, rng)
        units = list(units)
        if kind == _SWAP:
            units[here], units[there] = units[there], units[here]
        elif kind == _MOVE:
            units.insert(there, units.pop(here))
        else:
            del units[here]
        return units


class TextEditor(Editor):
    """Words are only replaced. Whole clauses are dropped, swapped, or taken from other texts."""

    n_searched = 1_000
    n_taught = 1_500
    n_repairs_per_string = 1
    kinds = "a word replaced, or a clause dropped, moved, or taken from another text"

    def __init__(self, train: Split, alphabet: Alphabet) -> None:
        self._is_unspaced = 2 * sum(map(is_unspaced, train)) > len(train)
        super().__init__(train, alphabet)

    def units(self, string: str) -> list[str]:
        return chunks_of(string) if self._is_unspaced else string.split()

    def join(self, units: Sequence[str]) -> str:
        return joined(*units) if self._is_unspaced else " ".join(units)

    def _change(self, units: list[str], kind: int, here: int, there: int, rng: Rng) -> list[str]:
        """The word at `here` is replaced, whatever `kind` was drawn."""
        return self._filled(units, here, here + 1, rng)

    def _edit_clauses(self, text: str, rng: Rng) -> str:
        """The text with a clause dropped, two swapped, or one taken from a random training text."""
        clauses = clauses_of(text)
        donor = clauses_of(self._train[int(rng.integers(len(self._train)))])
        kind, here, there = _draw_edit(_N_CLAUSE_EDITS, len(clauses), rng)
        if kind == _DROP_CLAUSE:
            del clauses[here]
        elif kind == _SWAP_CLAUSES:
            clauses[here], clauses[there] = clauses[there], clauses[here]
        elif donor:
            # The donor's first clause replaces the text's first, or its last the text's last. A
            # text of one clause keeps it, and the donor's is added at the end.
            place = 0 if kind % 2 else -1
            if len(clauses) > 1:
                clauses[place] = donor[place]
            else:
                clauses.append(donor[place])
        return self.join(clauses)

    def _edit(self, string: str, rng: Rng) -> str | None:
        """At random, an edit of words or of clauses. An edit of clauses need only have a length
        within the range of the training texts; otherwise it gives None."""
        if not string.strip() or rng.random() >= _CLAUSE_EDIT_RATE:
            return super()._edit(string, rng)
        edited = self._edit_clauses(string, rng)
        is_plausible = min(self._lengths) <= len(self.units(edited)) <= max(self._lengths)
        return edited if is_plausible else None


class PairEditor(TextEditor):
    """Edits one text of a pair, as a text is edited."""

    def __init__(self, train: Split, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self._editors = [TextEditor(train.tidied(itemgetter(field)), alphabet) for field in (0, 1)]

    def units(self, string: Any) -> list[str]:
        return [*self._editors[0].units(string[0]), *self._editors[1].units(string[1])]

    def _edit(self, string: Any, rng: Rng) -> Any:
        field = int(rng.integers(2))
        edited = self._editors[field]._edit(string[field], rng)
        return with_field(string, field, edited) if edited else None


def editor_for(train: Split, alphabet: Alphabet) -> Editor:
    if are_pairs(train):
        return PairEditor(train, alphabet)
    return TextEditor(train, alphabet) if is_text(alphabet) else SymbolEditor(train, alphabet)
