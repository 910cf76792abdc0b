"""Cues that read a whole string: a position, a count or an order.

Such a cue answers as the training strings with the same reading are mostly labelled, so it is a
tiny classifier. They are the cues of strings of symbols, where no symbol alone gives a label away.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, combinations

import numpy as np
from jaxtyping import Bool, Int
from scipy.stats import binom

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import PUT_IN, Cue, Hosts, Pair
from workbench.auditing.cues.ties import ERROR_RATE, Tie
from workbench.data.classes import class_index
from workbench.data.criteria import chance_of
from workbench.data.dataset import Dataset, Split, sampled
from workbench.data.tokens import Alphabet

Read = Callable[[Sequence[str]], Hashable]
"""From a string's symbols to one thing about them, or to None if the string lacks that thing."""
Answers = Int[np.ndarray, "string"]
"""A class for each string, or -1 where the cue says nothing."""

MAX_READINGS = 30
MIN_STRINGS = 10
"""A cue that speaks of fewer strings than this is not scored on them."""
MAX_TRAINING_STRINGS = 5_000
_N_COMMON = 40
"""So many of the commonest symbols each get a cue of their own."""
_N_PAIRED = 6
"""So many of the commonest symbols are also compared with one another, two at a time."""
_SAME_ANSWERS = 0.98
"""A cue that agrees with a simpler one on this share of the strings only repeats it."""
_MIN_CLEAN_EDITS = 20
_N_EXAMPLES = 4
_N_SYMBOLS_LISTED = 8
_PLACES = {0: "first", 1: "second", 2: "third", -3: "third last", -2: "second last", -1: "last"}


@dataclass(frozen=True, eq=False)
class Reading(Cue):
    name: str
    classify: Callable[[list[str]], Answers]
    label: int
    """A string *has* the cue if the cue gives it this class."""
    details: str = ""
    edits: Sequence[Pair] = field(default=(), repr=False)

    kind = "pattern"

    def answers(self, corpus: Corpus, label: int, otherwise: int) -> Answers:
        """It has an answer of its own for each string, so `label` and `otherwise` are unused."""
        return self.classify(corpus.texts)

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.asarray(self.classify(corpus.texts) == self.label)

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        return list(self.edits[:count])


def _listed(symbols: Sequence[str]) -> str:
    names = [repr(symbol) for symbol in symbols[:_N_SYMBOLS_LISTED]]
    return ", ".join([*names, "..."] if len(symbols) > _N_SYMBOLS_LISTED else names)


def _at(places: tuple[int, ...], row: Sequence[str]) -> Hashable:
    """The symbols at these places, in words; None if the string is too short."""
    is_long_enough = all(-len(row) <= place < len(row) for place in places)
    return " and ".join(repr(row[place]) for place in places) if is_long_enough else None


def _leads(some: frozenset[str], others: frozenset[str], row: Sequence[str]) -> list[int]:
    """How far `some` outnumber `others`: 0 at the start, and then after each symbol."""
    return list(accumulate(((unit in some) - (unit in others) for unit in row), initial=0))


def _count_reads(some: Sequence[str], others: Sequence[str]) -> Iterator[tuple[str, Read]]:
    """Two named reads. The first says whether a string has more of `some` than of `others`, fewer,
    or as many. The second also says whether `some` are behind at any point."""
    leads = partial(_leads, frozenset(some), frozenset(others))

    def outcome(row: Sequence[str]) -> str:
        final_lead = leads(row)[-1]
        if final_lead == 0:
            return "equal"
        return "more" if final_lead > 0 else "fewer"

    def outcome_and_course(row: Sequence[str]) -> str:
        return f"{outcome(row)} and {'behind' if min(leads(row)) < 0 else 'never behind'}"

    name = f"the count of {_listed(some)} against that of {_listed(others)}"
    yield name, outcome
    yield f"{name}, and whether the first is ever behind on the way", outcome_and_course


def _occurs(symbol: str, row: Sequence[str]) -> Hashable:
    return "yes" if symbol in row else "no"


def _comes_before(first: str, second: str, row: Sequence[str]) -> Hashable:
    """Whether `first` occurs before any `second`; None if the string lacks either."""
    if first not in row or second not in row:
        return None
    return "yes" if row.index(first) < row.index(second) else "no"


def _highest_before_lowest(row: Sequence[str]) -> Hashable:
    return _comes_before(max(row), min(row), row) if row else None


def _reads(rows: list[list[str]], train: Split, unit: str) -> Iterator[tuple[str, Read]]:
    """Lengths, positions, symbols, orders and counts, the simplest first."""
    yield f"the number of {unit}s", len
    for size in 1, 2:
        for places in combinations(_PLACES, size):
            where = " and the ".join(_PLACES[place] for place in places)
            yield f"the {where} {unit}", partial(_at, places)
    string_counts = Counter(symbol for row in rows for symbol in set(row))
    # The commonest first, and in alphabetical order among equals.
    common = sorted(string_counts, key=lambda symbol: (-string_counts[symbol], symbol))[:_N_COMMON]
    for symbol in common:
        yield f"whether {symbol!r} occurs", partial(_occurs, symbol)
    for first, second in combinations(common[:_N_PAIRED], 2):
        yield f"whether {first!r} comes before {second!r}", partial(_comes_before, first, second)
        yield from _count_reads([first], [second])
        yield from _count_reads([second], [first])
    if 2 < len(string_counts) <= _N_COMMON:
        # All the symbols that go with the last class are counted against all the others.
        is_last_class = train.targets == len(train.classes) - 1
        for_last: list[str] = []
        against_last: list[str] = []
        for symbol in sorted(string_counts):
            shares = [row.count(symbol) / max(len(row), 1) for row in rows]
            if np.cov(shares, is_last_class)[0, 1] > 0:
                for_last.append(symbol)
            else:
                against_last.append(symbol)
        yield from _count_reads(for_last, against_last)
        yield (
            f"whether the {unit} that sorts highest comes before the lowest",
            _highest_before_lowest,
        )


def usual_label(train: Split) -> int:
    """The True class of two, and otherwise the commonest."""
    if len(train.classes) == 2:
        return class_index(True, train.classes)
    return int(np.bincount(train.targets).argmax())


def _fitted(
    name: str, read: Read, rows: list[list[str]], train: Split, alphabet: Alphabet
) -> Reading:
    """The cue that answers with the commonest label among training strings that read the same.

    It answers -1 for a string whose reading is None, or is that of no training string. `rows` are
    the symbols of each string of `train`.
    """
    votes = defaultdict[Hashable, Counter[int]](Counter)
    for row, target in zip(rows, train.targets.tolist(), strict=True):
        votes[read(row)][target] += 1
    votes.pop(None, None)
    class_of = {reading: count.most_common(1)[0][0] for reading, count in votes.items()}

    def classify(strings: list[str]) -> Answers:
        return np.array([class_of.get(read(alphabet.split(s)), -1) for s in strings], int)

    commonest = sorted(votes, key=lambda reading: -votes[reading].total())
    sentences = []
    for target, class_name in enumerate(train.classes):
        readings = [str(reading) for reading in commonest if class_of[reading] == target]
        if readings:
            more = ", and others" if len(readings) > _N_EXAMPLES else ""
            sentences.append(
                f"It gives {class_name} for: {'; '.join(readings[:_N_EXAMPLES])}{more}."
            )
    # If the read is a question of yes or no, the cue's class is the one that goes with yes.
    label = class_of.get("yes", usual_label(train))
    return Reading(name, classify, label, details=" ".join(sentences[:_N_EXAMPLES]))


def symbol_readings(train: Split, alphabet: Alphabet) -> list[Reading]:
    train = sampled(train, MAX_TRAINING_STRINGS)
    rows = [alphabet.split(string) for string in train]
    reads = _reads(rows, train, alphabet.unit)
    return [_fitted(name, read, rows, train, alphabet) for name, read in reads]


def _lead_over_chance(answers: Answers, on_id: Split, n_tried: int) -> float:
    """The cue's accuracy on the strings that it answers, from 0 at their majority class to 1.

    It is 0 if those strings are too few, or if one of `n_tried` cues could lead so by luck.
    """
    is_answered = answers >= 0
    if is_answered.sum() < MIN_STRINGS:
        return 0.0
    n_right = np.sum(answers == on_id.targets)
    chance = chance_of(on_id.take(is_answered))
    if binom.sf(n_right - 1, is_answered.sum(), chance) >= ERROR_RATE / n_tried:
        return 0.0
    return float((n_right / is_answered.sum() - chance) / (1 - chance))


def _clean_edits(flips: np.ndarray, rivals: Sequence[np.ndarray]) -> np.ndarray:
    """The numbers of the edits that flip a cue, and that leave its rivals alone.

    `flips` and each of `rivals` are masks over the edits. A rival is ignored if too few edits would
    remain.
    """
    for rival_flips in rivals:
        if np.sum(flips & ~rival_flips) >= _MIN_CLEAN_EDITS:
            flips = flips & ~rival_flips
    return np.flatnonzero(flips)


def tied_readings(
    readings: list[Reading], data: Dataset, source_of: Mapping[str, str]
) -> list[Tie]:
    """The distinct readings that beat the majority class on the ID strings, the best first.

    A reading's merit is its lead, times the root of the share of the ID strings that it answers. At
    most `MAX_READINGS` are kept, and of two that answer alike, the earlier in `readings`.

    `source_of` gives the ID string behind each edited string. Each reading comes with the edits
    that switch it on or off and, as far as enough remain, switch no other reading.
    """
    row_of = {string: row for row, string in enumerate(data.id)}
    edited = list(source_of)
    source_rows = [row_of[source] for source in source_of.values()]
    merits: dict[Reading, float] = {}
    answers: dict[Reading, Answers] = {}
    for reading in readings:
        id_answers = reading.classify(data.id.strings)
        lead = _lead_over_chance(id_answers, data.id, len(readings))
        if not lead:
            continue
        own_answers = np.concatenate([id_answers, reading.classify(edited)])
        is_answered = own_answers >= 0
        agreements = (np.mean((own_answers == other)[is_answered]) for other in answers.values())
        if all(agreement < _SAME_ANSWERS for agreement in agreements):
            merits[reading] = lead * np.mean(id_answers >= 0) ** 0.5
            answers[reading] = own_answers

    best = sorted(merits, key=merits.__getitem__, reverse=True)[:MAX_READINGS]
    # A reading's answers are for the ID strings, and then for the edits.
    source_has = {reading: answers[reading][source_rows] == reading.label for reading in best}
    edit_has = {reading: answers[reading][len(data.id) :] == reading.label for reading in best}
    ties = []
    for reading in best:
        rivals = [source_has[other] != edit_has[other] for other in best if other is not reading]
        pairs = []
        for place in _clean_edits(source_has[reading] != edit_has[reading], rivals).tolist():
            source = source_of[edited[place]]
            target = data.id.targets[source_rows[place]]
            if edit_has[reading][place]:
                pairs.append(Pair(PUT_IN, source, edited[place], source, target))
            else:
                pairs.append(Pair.taken_out(source, edited[place], target))
        one_per_source = list({pair.original: pair for pair in pairs}.values())
        cue = replace(reading, edits=one_per_source)
        ties.append(Tie(cue, favoured=(reading.label,), evidence=merits[reading]))
    return ties
