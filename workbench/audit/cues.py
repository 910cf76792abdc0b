"""Cues: plain things about a string that give away its label in training.

A cue reads one thing from a string, and answers as training strings with that reading are mostly
labelled. So it is a tiny classifier, and a group relies on it as far as the two agree.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, combinations

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from workbench.audit.candidates import clauses_of, is_text, units_of, words_of
from workbench.data.criteria import chance_of
from workbench.data.dataset import Dataset, Split, thinned
from workbench.data.tokens import Alphabet
from workbench.population.baselines import bag_of_words

Reading = Callable[[Sequence[str]], Hashable]
Answers = Int[np.ndarray, "string"]
"""A class for each string, or -1 where the cue says nothing."""
_MOST_READ, _FEWEST_CASES, _FEW_SYMBOLS, _COMMON_WORDS = 5_000, 10, 6, 40
_SAME = 0.97
_PLACES = {0: "first", 1: "second", 2: "third", -3: "third last", -2: "second last", -1: "last"}


def _listed(values: Sequence[str]) -> str:
    return ", ".join(map(repr, values[:8])) + ", ..." * (len(values) > 8)


def _at(places: tuple[int, ...], row: Sequence[str]) -> Hashable:
    return tuple(row[n] for n in places) if all(-len(row) <= n < len(row) for n in places) else None


def _lead(some: frozenset[str], others: frozenset[str], row: Sequence[str]) -> list[int]:
    """How far `some` outnumber `others` after each unit."""
    return list(accumulate(((unit in some) - (unit in others) for unit in row), initial=0))


def _counts(some: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, Reading]]:
    lead = partial(_lead, frozenset(some), frozenset(others))
    count = f"the count of {_listed(some)} against that of {_listed(others)}"
    yield count, lambda row: np.sign(lead(row)[-1])
    yield (
        f"{count}, and whether the first is ever behind on the way",
        lambda row: (np.sign(lead(row)[-1]), min(lead(row)) < 0),
    )


def _before(first: str, second: str, row: Sequence[str]) -> Hashable:
    return row.index(first) < row.index(second) if first in row and second in row else None


def _readings(rows: list[list[str]], train: Split, unit: str) -> Iterator[tuple[str, Reading]]:
    """Words, positions, counts and orders."""
    yield f"the number of {unit}s", len
    for size in 1, 2:
        for places in combinations(_PLACES, size):
            where = " and the ".join(_PLACES[n] for n in places)
            yield f"the {where} {unit}", partial(_at, places)
    uses = Counter(each for row in rows for each in set(row))
    common = sorted(uses, key=lambda each: (-uses[each], each))[:_COMMON_WORDS]
    for each in common:
        yield f"whether {each!r} occurs", lambda row, each=each: each in row  # type: ignore[misc]
    for first, second in combinations(common[:_FEW_SYMBOLS], 2):
        yield f"whether {first!r} comes before {second!r}", partial(_before, first, second)
        yield from _counts([first], [second])
        yield from _counts([second], [first])
    if 2 < len(uses) <= _COMMON_WORDS:
        last = train.targets == len(train.classes) - 1
        tied = {
            u: np.cov([row.count(u) / len(row or [0]) for row in rows], last)[0, 1] for u in uses
        }
        yield from _counts(*(sorted(u for u in uses if (tied[u] > 0) == s) for s in (True, False)))
        yield (
            f"whether the {unit} that sorts highest comes before the lowest",
            lambda row: _before(max(row), min(row), row) if row else None,
        )


def _looked_up(
    read: Reading, rows: list[list[str]], train: Split, asked: list[list[str]]
) -> Answers:
    votes = defaultdict[Hashable, Counter[int]](Counter)
    for row, target in zip(rows, train.targets.tolist(), strict=True):
        votes[read(row)][target] += 1
    table = {key: count.most_common(1)[0][0] for key, count in votes.items() if key is not None}
    return np.array([table.get(read(row), -1) for row in asked], int)


def _clause_cues(train: Split, strings: list[str]) -> Iterator[tuple[str, Answers]]:
    """What a bag of words makes of one part of a text, once fitted to that part alone."""
    strings = train.strings + strings
    words = lru_cache(None)(lambda text: set(words_of(text)))
    clauses = [clauses_of(string) for string in strings]
    parts = {"all the words, in any order": strings}
    parts["the words of the first clause"] = [" ".join(found[:1]) for found in clauses]
    parts["the words of the last clause"] = [" ".join(found[-1:]) for found in clauses]
    uses = Counter(word for string in train for word in sorted(words(string)) if len(word) > 3)
    for word, _ in uses.most_common(_COMMON_WORDS):
        texts = [" ".join(clause for clause in found if word in words(clause)) for found in clauses]
        parts[f"the words of the clause that mentions {word!r}"] = texts
    for name, texts in parts.items():
        known, asked = texts[: len(train)], texts[len(train) :]
        part = Split.of_targets(known, train.targets, train.classes).take(list(map(bool, known)))
        if len(set(part.targets)) > 1:
            yield name, np.where(list(map(bool, asked)), bag_of_words(part).predict(asked), -1)


def cue_table(
    data: Dataset,
    alphabet: Alphabet,
    disputed: list[str],
    votes: Float[np.ndarray, "group string classes"],
) -> pd.DataFrame:
    """`Audit.cues`. `votes` is the share of each group that gives each answer."""
    train = thinned(data.train, _MOST_READ)
    strings, text = data.id.strings + disputed, is_text(alphabet)
    cut = words_of if text else partial(units_of, alphabet=alphabet)
    rows, asked = list(map(cut, train)), list(map(cut, strings))
    readings = _readings(rows, train, "word" if text else alphabet.unit)
    cues = [(name, _looked_up(read, rows, train, asked)) for name, read in readings]
    singles = 1 + len(_PLACES)  # The length, or one word, is plainer than any bag of words.
    cues[singles:singles] = _clause_cues(train, strings) if text else ()
    table, earlier = [], list[Answers]()
    for name, said in cues:
        on_id, there = np.split(said, [len(data.id)])
        if min((known := on_id >= 0).sum(), (there >= 0).sum()) < _FEWEST_CASES:
            continue
        tie, chance = np.mean((on_id == data.id.targets)[known]), chance_of(data.id.take(known))
        if tie - chance > 2 * np.sqrt(chance * (1 - chance) / known.sum()):
            if any(np.mean((said == other)[said >= 0]) > _SAME for other in earlier):
                continue  # It only repeats a simpler cue.
            earlier.append(said)
            reliance = votes[:, np.flatnonzero(there >= 0), there[there >= 0]].mean(1)
            strength = (tie - chance) / (1 - chance) * np.ptp(reliance) * np.mean(there >= 0) ** 0.5
            table.append((name, tie, known.sum(), *reliance, (there >= 0).sum(), strength))
    groups = [f"group_{n + 1}" for n in range(len(votes))]
    found = pd.DataFrame(table, columns=["cue", "tie", "n_id", *groups, "n_strings", "strength"])
    return found.sort_values("strength", ascending=False, kind="stable", ignore_index=True)
