"""Candidates: small edits of known strings that still look like the training strings."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from workbench.data.dataset import Split, thinned
from workbench.data.tokens import Alphabet
from workbench.population.baselines import WORD

_EDGE = ""
"""Stands before a string and after it, so that how strings start and end is learned too."""
_MOST_READ = 50_000
_TRIES = 30
"""Edits that are tried for each one that is asked for."""
_MOST_TOPICS, _TOPIC_SHARE, _NEUTRAL, _SPLICES, _FEWEST_SPLICES = 3, 0.1, 0.15, 500, 50
_CLAUSE_END = re.compile(r"(?<=[.!?;,])\s+|(?<=[。！？；，])|\s+(?=(?:but|and|while)\s)")  # noqa: RUF001


def is_text(alphabet: Alphabet) -> bool:
    return type(alphabet) is not Alphabet


def units_of(string: str, alphabet: Alphabet) -> list[str]:
    """What a person would edit: the symbols, or in text the words."""
    return string.split() if is_text(alphabet) else alphabet.split(string)


def clauses_of(string: str) -> list[str]:
    return [clause for clause in _CLAUSE_END.split(string) if clause]


def words_of(string: str) -> list[str]:
    return WORD.findall(string.lower())


def _topics(train: Split) -> list[str]:
    """The commonest words that name something, and alone say little about the label."""
    words = [set(words_of(string)) for string in train]
    labels = np.eye(len(train.classes))[train.targets]
    uses, found = Counter(word for row in words for word in sorted(row)), list[str]()
    for word, count in uses.most_common():
        if count < _TOPIC_SHARE * len(train) or len(found) == _MOST_TOPICS:
            break
        if len(word) > 3 and word not in ENGLISH_STOP_WORDS:
            lean = labels[[word in row for row in words]].mean(0) - labels.mean(0)
            if np.abs(lean).max() < _NEUTRAL:
                found.append(word)
    return found


def splices(train: Split, alphabet: Alphabet, rng: np.random.Generator) -> list[Split]:
    """For each topic of a text data set, training strings in which the clauses that mention it
    come from a string of another class. They keep their old labels."""
    if not is_text(alphabet):
        return []
    train = thinned(train, _MOST_READ)
    clauses, found = list(map(clauses_of, train)), []
    for topic in _topics(train):
        made: dict[str, int] = {}
        about = [[c for c in row if topic in words_of(c)] for row in clauses]
        for host, donor in rng.choice(np.flatnonzero(list(map(bool, about))), (10 * _SPLICES, 2)):
            rest = [clause for clause in clauses[host] if clause not in about[host]]
            place = clauses[host].index(about[host][0])
            string = " ".join([*rest[:place], *about[donor], *rest[place:]])
            differ = train.targets[host] != train.targets[donor]
            if rest and differ and len(made) < _SPLICES and not alphabet.fault_in(string):
                made[string] = train.targets[host]
        if len(made) >= _FEWEST_SPLICES:
            found.append(Split.of_targets(list(made), list(made.values()), train.classes))
    return found


def _triples(units: Sequence[str]) -> zip:
    row = [_EDGE, *units, _EDGE]
    return zip(row, row[1:], row[2:], strict=False)


class Editor:
    """An edit of symbols or words is kept if its length, and each run of three, occur in training.
    In text, whole clauses are also dropped, swapped, and taken from other training strings."""

    def __init__(self, train: Sequence[str], alphabet: Alphabet) -> None:
        self._alphabet, self._train = alphabet, train[:: 1 + len(train) // _MOST_READ]
        rows = [units_of(string, alphabet) for string in self._train]
        self._lengths = set(map(len, rows))
        self._seen = {triple for row in rows for triple in _triples(row)}
        self._between = defaultdict[tuple[str, str], list[str]](list)
        for before, unit, after in sorted(self._seen):
            self._between[before, after].append(unit)

    @property
    def kinds(self) -> str:
        """What is searched, in words."""
        if is_text(self._alphabet):
            return "a word replaced, or a clause dropped, moved, or taken from another string"
        return f"one or two {self._alphabet.unit}s replaced, added, dropped, swapped or moved"

    def _of_units(self, units: list[str], rng: np.random.Generator) -> list[str]:
        kind, here, there = rng.integers([5, len(units), len(units)]).tolist()
        row = [_EDGE, *units, _EDGE]
        if kind < 2 or is_text(self._alphabet):  # Replace one, or add one after it.
            adding = kind == 1 and not is_text(self._alphabet)
            options = self._between.get((row[here + adding], row[here + 2]), [units[here]])
            return [
                *units[: here + adding],
                options[rng.integers(len(options))],
                *units[here + 1 :],
            ]
        units = list(units)
        if kind == 2:
            units[here], units[there] = units[there], units[here]
        elif kind == 3:
            units.insert(there, units.pop(here))
        else:
            del units[here]
        return units

    def _of_clauses(self, string: str, rng: np.random.Generator) -> str:
        clauses, others = (
            clauses_of(string),
            clauses_of(self._train[int(rng.integers(len(self._train)))]),
        )
        kind, here, there = rng.integers([6, len(clauses), len(clauses)]).tolist()
        if kind == 0:
            del clauses[here]
        elif kind == 1:
            clauses[here], clauses[there] = clauses[there], clauses[here]
        else:  # The other's first clause for the first, and its last for the last.
            place = 0 if kind % 2 else -1
            clauses[place] = others[place] if len(clauses) > 1 else f"{string} {others[place]}"
        return " ".join(clauses)

    def _edit(self, string: str, rng: np.random.Generator) -> str | None:
        alphabet, units = self._alphabet, units_of(string, self._alphabet)
        if is_text(alphabet) and units and rng.random() < 0.5:
            edited = self._of_clauses(string, rng)
            plausible = min(self._lengths) <= len(edited.split()) <= max(self._lengths)
        else:
            known = set(_triples(units))
            for _ in range(1 + (rng.random() < 0.3)):
                units = units and self._of_units(units, rng)
            edited = (" " * alphabet.words).join(units)
            plausible = len(units) in self._lengths and set(_triples(units)) - known <= self._seen
        return edited if plausible and edited and not alphabet.fault_in(edited) else None

    def edits(
        self, sources: Sequence[str], count: int, avoid: Container[str], rng: np.random.Generator
    ) -> dict[str, str]:
        """Up to `count` new strings, each with the source that it is an edit of."""
        found: dict[str, str] = {}
        for place in rng.integers(len(sources), size=_TRIES * count).tolist():
            if (edited := self._edit(sources[place], rng)) and edited not in avoid:
                found.setdefault(edited, sources[place])
                if len(found) == count:
                    break
        return found
