"""Drawing a task's strings: distinct, labelled, and half True where the rules agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from workbench.data.config import DataConfig, Kind
from workbench.data.dataset import Dataset, Split
from workbench.data.task import Task
from workbench.errors import WorkbenchError

Verdicts = tuple[bool, bool]
"""What the first two rules say of a string."""
_KINDS: dict[Verdicts, Kind] = {
    (True, True): "positive",
    (False, False): "negative",
    (True, False): "ood",
    (False, True): "ood",
}
_MEANINGS = {"positive": "both say True", "negative": "both say False", "ood": "they disagree"}
Draws = Iterator[tuple[str, Verdicts | None]]
"""An endless stream of drawn strings. The verdicts are None for a string that is not to be used."""

_WINDOW = 20_000
"""The number of draws between two checks of whether the splits can still be filled."""
_DRAWS_PER_STRING = 40
"""A sampler that needs more draws than this for each usable string is too narrow."""
_SPARE_DRAWS = 1_000_000
"""This many more draws are allowed, so that a small set of rare strings can still be filled."""
_N_CHECKED = 500
"""So many strings of each kind are labelled twice, to catch a rule that answers at random."""


def _verdicts(task: Task, string: object, source: str) -> Verdicts:
    """Check a string that the user's function called `source` gave, and apply the two rules."""
    if not isinstance(string, str):
        raise WorkbenchError(f"`{source}` must give strings, but it gave {string!r}.")
    fault = task.alphabet.fault_in(string)
    if fault:
        raise WorkbenchError(f"`{source}` gave {string[:60]!r}, which {fault}.")
    return task.says(task.first_rule, string), task.says(task.second_rule, string)


def _endless_draws(task: Task, config: DataConfig, rng: np.random.Generator) -> Draws:
    """Every draw of the task's `sample`. A repeat or an unwanted length gets no verdicts."""
    assert task.sample and config.max_length
    alphabet = task.alphabet
    seen: set[str] = set()
    while True:
        try:
            string = task.sample(rng)
        except Exception as error:
            raise WorkbenchError(f"`sample` raised {error!r}.") from error
        if isinstance(string, str):  # Anything else is refused by `_verdicts`.
            string = alphabet.tidy(string) if alphabet.words else str(string)
            if string in seen:
                yield string, None
                continue
        verdicts = _verdicts(task, string, source="sample")
        seen.add(string)
        if _KINDS[verdicts] == "ood" and config.ood_lengths:
            shortest, longest = config.ood_lengths
        else:
            shortest, longest = 0, config.max_length
        has_wanted_length = shortest <= len(alphabet.split(string)) <= longest
        yield string, verdicts if has_wanted_length else None


def _shortage(task: Task, n_drawn: int, counts: Counter[Kind], wanted: Mapping[Kind, int]) -> str:
    """The message for a sampler that cannot fill the splits, with the likeliest cause."""
    rules = f"The rules {task.first_rule!r} and {task.second_rule!r}"
    needs_training_set = "positive" in wanted
    if not counts["ood"]:
        cause = f"{rules} never disagree on the strings drawn, so there is no OOD set"
    elif needs_training_set and not counts["positive"] and not counts["negative"]:
        cause = f"{rules} never agree on the strings drawn, so there is no training set"
    elif needs_training_set and not counts["positive"]:
        cause = f"{rules} never both say True of a string drawn"
    elif needs_training_set and not counts["negative"]:
        cause = f"{rules} never both say False of a string drawn"
    else:
        advice = "Widen the sampler, or lower n_train, n_id or n_ood"
        cause = f"The sampler gives too few distinct strings. {advice}"
    progress = "; ".join(
        f"{counts[kind]:,} of {size:,} where {_MEANINGS[kind]}" for kind, size in wanted.items()
    )
    return f"{cause}. Distinct strings after {n_drawn:,} draws: {progress}."


def _draw_until_enough(
    task: Task, draws: Draws, wanted: Mapping[Kind, int]
) -> Iterator[tuple[str, Verdicts]]:
    """The usable draws, a window at a time, until each kind has at least the number wanted.

    So it usually yields more strings than are wanted, and strings of other kinds too. It raises an
    error once a kind cannot reach its number within the draws that are allowed.
    """
    counts: Counter[Kind] = Counter()
    max_draws = _SPARE_DRAWS + _DRAWS_PER_STRING * sum(wanted.values())
    n_drawn = 0
    while True:
        usable = [(string, verdicts) for string, verdicts in islice(draws, _WINDOW) if verdicts]
        yield from usable
        n_drawn += _WINDOW
        gains = Counter(_KINDS[verdicts] for _, verdicts in usable)
        counts += gains
        short_kinds = [kind for kind in wanted if counts[kind] < wanted[kind]]
        if not short_kinds:
            return
        for kind in short_kinds:
            # New strings only get rarer, so the last window's gain is the best to hope for.
            best_case = counts[kind] + gains[kind] * (max_draws - n_drawn) / _WINDOW
            if best_case < wanted[kind]:
                raise WorkbenchError(_shortage(task, n_drawn, counts, wanted))


def _by_sampling(
    task: Task, config: DataConfig, wanted: Mapping[Kind, int], rng: np.random.Generator
) -> dict[Kind, Sequence[str]]:
    """The wanted number of strings of each kind, from the task's `sample`.

    The first rule says True of half of the OOD strings, as far as the draws allow.
    """
    groups: dict[Verdicts, list[str]] = {verdicts: [] for verdicts in _KINDS}
    for string, verdicts in _draw_until_enough(task, _endless_draws(task, config, rng), wanted):
        groups[verdicts].append(string)

    def choose(group: list[str], size: int) -> list[str]:
        # Rare strings are found late, so the choice is from the whole stream, not from its start.
        return [group[index] for index in rng.permutation(len(group))[:size]]

    true_ood = groups[True, False]
    false_ood = groups[False, True]
    n_true = min(len(true_ood), wanted["ood"] // 2)
    n_false = min(len(false_ood), wanted["ood"] - n_true)
    n_true = wanted["ood"] - n_false  # If False strings are short, True ones make up for them.
    return {
        "positive": choose(groups[True, True], wanted["positive"]),
        "negative": choose(groups[False, False], wanted["negative"]),
        "ood": choose(true_ood, n_true) + choose(false_ood, n_false),
    }


def _by_drawing(
    task: Task, kind: Kind, size: int, config: DataConfig, rng: np.random.Generator
) -> Sequence[str]:
    """Strings of one kind from the task's own `draw`, checked against its rules."""
    assert task.draw
    strings = list(task.draw(kind, size, config, rng))
    if len(set(strings)) != size or len(strings) != size:
        raise WorkbenchError(
            f"`draw` was asked for {size:,} distinct {kind} strings, and gave {len(strings):,}, of "
            f"which {len(set(strings)):,} are distinct."
        )
    for string in strings:
        actual = _KINDS[_verdicts(task, string, source="draw")]
        if actual != kind:
            raise WorkbenchError(
                f"`draw` gave {string!r} as {kind}, but by the rules it is {actual}."
            )
    return strings


def _resolved(task: Task, config: DataConfig) -> tuple[Task, DataConfig]:
    """The task and the settings, with lengths that agree.

    The task's `max_length` is raised to the longest string that the settings ask for. Settings with
    no `max_length` get the one that the task had. A task that cannot give new strings is refused.
    """
    if not (task.sample or task.draw):
        raise WorkbenchError(
            f"Task {task.name!r} has no `sample`, so it cannot give new strings. Pass a task that "
            "has one, or your own strings as dataset=."
        )
    max_length = config.max_length or task.max_length
    return task.long_enough_for(config), config.replace(max_length=max_length)


def _require_deterministic(task: Task, strings: Sequence[str]) -> None:
    """Label the strings twice by each rule, and refuse a rule whose answers change."""
    for rule in task.rules:
        # The second pass runs backwards, which also catches a rule that keeps state between calls.
        forwards = task.labels(rule, strings)
        backwards = task.labels(rule, strings[::-1])
        differs = forwards != backwards[::-1]
        if differs.any():
            raise WorkbenchError(
                f"Rule {rule!r} is not deterministic: it gave {strings[differs.argmax()]!r} both "
                "labels."
            )


def _shuffled_split(strings: Sequence[str], labels: np.ndarray, rng: np.random.Generator) -> Split:
    order = rng.permutation(len(strings))
    return Split([strings[index] for index in order], labels[order])


def _balanced_split(
    positive: Sequence[str], negative: Sequence[str], rng: np.random.Generator
) -> Split:
    """The strings, labelled True and False, and shuffled. The caller gives as many of each."""
    labels = np.repeat([True, False], [len(positive), len(negative)])
    return _shuffled_split([*positive, *negative], labels, rng)


def draw_dataset(config: DataConfig, task: Task) -> Dataset:
    """The task's training, ID and OOD strings, from `draw` if the task has it, else `sample`."""
    task, config = _resolved(task, config)
    rngs = np.random.default_rng(config.seed).spawn(5)
    kind_rngs = rngs[:3]  # One for each kind. `sample` gives all the kinds from the first.
    shuffle_rng, probe_rng = rngs[3:]
    n_per_class = (config.n_train + config.n_id) // 2
    wanted: dict[Kind, int] = {
        "positive": n_per_class,
        "negative": n_per_class,
        "ood": config.n_ood,
    }
    if task.draw:
        strings = {
            kind: _by_drawing(task, kind, wanted[kind], config, rng)
            for kind, rng in zip(wanted, kind_rngs, strict=True)
        }
    else:
        # A rule that answers at random is caught here, before the long search.
        probes = islice(_endless_draws(task, config, probe_rng), _N_CHECKED)
        _require_deterministic(task, [string for string, _ in probes])
        strings = _by_sampling(task, config, wanted, kind_rngs[0])
    some_of_each = [string for group in strings.values() for string in group[:_N_CHECKED]]
    _require_deterministic(task, some_of_each)

    positive = strings["positive"]
    negative = strings["negative"]
    half = config.n_train // 2
    train = _balanced_split(positive[:half], negative[:half], shuffle_rng)
    id_split = _balanced_split(positive[half:], negative[half:], shuffle_rng)
    ood_labels = task.labels(task.first_rule, strings["ood"])
    ood_split = _shuffled_split(strings["ood"], ood_labels, shuffle_rng)
    return Dataset(train, id_split, ood_split, task=task)


def disambiguating_strings(
    task: Task, config: DataConfig, size: int, avoid: Iterable[str]
) -> list[str]:
    """Strings of training length on which the first two rules disagree, and not in `avoid`.

    A larger `size` gives the same strings first, and then more.
    """
    task, config = _resolved(task, config.replace(ood_lengths=None))
    rng = np.random.default_rng([config.seed, 1])  # A stream apart from the data set's.
    taken = set(avoid)
    if not task.draw:
        draws = (
            (string, None if string in taken else verdicts)
            for string, verdicts in _endless_draws(task, config, rng)
        )
        usable = _draw_until_enough(task, draws, {"ood": size})
        disputed = [string for string, verdicts in usable if _KINDS[verdicts] == "ood"]
        return disputed[:size]

    # The blocks' size must not depend on `size`, or a larger `size` would give other strings.
    block_size = max(config.n_ood, config.n_train // 10)
    strings: list[str] = []
    while len(strings) < size:
        block = _by_drawing(task, "ood", block_size, config, rng)
        new_strings = [string for string in block if string not in taken]
        if not new_strings:
            raise WorkbenchError(f"`draw` gives only {len(strings):,} of {size:,} new OOD strings.")
        strings += new_strings
        taken.update(new_strings)
    return strings[:size]
