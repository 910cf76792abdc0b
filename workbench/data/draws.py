"""Drawing a task's strings: distinct, labelled, and half True where the rules agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice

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
_WINDOW = 20_000
"""Draws between two looks at whether the splits can still be filled."""
_DRAWS_PER_STRING, _SPARE_DRAWS = 40, 1_000_000
_CHECKED = 500
"""Strings of each split whose labels are asked for a second time."""


def _verdicts(task: Task, string: object, source: str) -> Verdicts:
    if not isinstance(string, str):
        raise WorkbenchError(f"`{source}` must give strings, but it gave {string!r}.")
    if fault := task.alphabet.fault_in(string):
        raise WorkbenchError(f"`{source}` gave {string[:60]!r}, which {fault}.")
    return task.says(task.first_rule, string), task.says(task.second_rule, string)


def _sampled(
    task: Task, config: DataConfig, rng: np.random.Generator
) -> Iterator[tuple[str, Verdicts | None]]:
    """Every draw of `sample`. The verdicts are None for a repeat or an unwanted length."""
    assert task.sample and config.max_length
    alphabet, seen = task.alphabet, set[str]()
    while True:
        try:
            string = task.sample(rng)
        except Exception as error:
            raise WorkbenchError(f"`sample` raised {error!r}.") from error
        if isinstance(string, str):
            string = alphabet.tidy(string) if alphabet.words else str(string)
            if string in seen:
                yield string, None
                continue
        verdicts = _verdicts(task, string, "sample")
        seen.add(string)
        low, high = (_KINDS[verdicts] == "ood" and config.ood_lengths) or (0, config.max_length)
        yield string, verdicts if low <= len(alphabet.split(string)) <= high else None


def _shortage(task: Task, drawn: int, found: Counter[Kind], wanted: Mapping[Kind, int]) -> str:
    names = f"{task.first_rule!r} and {task.second_rule!r}"
    meanings = {"positive": "both say True", "negative": "both say False", "ood": "they disagree"}
    counts = "; ".join(f"{found[k]:,} of {n:,} where {meanings[k]}" for k, n in wanted.items())
    cause = "The sampler gives too few distinct strings. Widen it, or lower n_train, n_id or n_ood"
    if not found["ood"]:
        cause = f"The rules {names} never disagree on the strings drawn, so there is no OOD set"
    elif "positive" in wanted and not found["positive"] + found["negative"]:
        cause = f"The rules {names} never agree on the strings drawn, so there is no training set"
    elif "positive" in wanted and not found["positive"] * found["negative"]:
        cause = f"The rules {names} never both say {not found['positive']} of a string drawn"
    return f"{cause}. Distinct strings after {drawn:,} draws: {counts}."


def _fill(
    task: Task, stream: Iterator[tuple[str, Verdicts | None]], wanted: Mapping[Kind, int]
) -> Iterator[tuple[str, Verdicts]]:
    """New strings, window by window, until each kind has enough or one plainly never will."""
    found, budget = Counter[Kind](), _SPARE_DRAWS + _DRAWS_PER_STRING * sum(wanted.values())
    for drawn in count(_WINDOW, _WINDOW):
        window = [(string, verdicts) for string, verdicts in islice(stream, _WINDOW) if verdicts]
        yield from window
        found += (gained := Counter(_KINDS[verdicts] for _, verdicts in window))
        if not (short := [kind for kind in wanted if found[kind] < wanted[kind]]):
            return
        # New strings only get rarer, so the last window's rate is the best to hope for.
        if any(found[k] + gained[k] * (budget - drawn) / _WINDOW < wanted[k] for k in short):
            raise WorkbenchError(_shortage(task, drawn, found, wanted))


def _by_sampling(
    task: Task, config: DataConfig, wanted: Mapping[Kind, int], rng: np.random.Generator
) -> list[Sequence[str]]:
    """Positive, negative and OOD strings. The last are half True too, as far as draws allow."""
    groups: dict[Verdicts, list[str]] = {verdicts: [] for verdicts in _KINDS}
    for string, verdicts in _fill(task, _sampled(task, config, rng), wanted):
        groups[verdicts].append(string)
    *_, true, false = groups.values()
    n_true = max(min(len(true), wanted["ood"] // 2), wanted["ood"] - len(false))
    sizes = wanted["positive"], wanted["negative"], n_true, wanted["ood"] - n_true
    # Rare strings are found late, so each split is a random choice from the whole stream.
    positive, negative, true, false = (
        [group[n] for n in rng.permutation(len(group))[:size]]
        for group, size in zip(groups.values(), sizes, strict=True)
    )
    return [positive, negative, true + false]


def _by_drawing(
    task: Task, kind: Kind, size: int, config: DataConfig, rng: np.random.Generator
) -> Sequence[str]:
    assert task.draw
    strings = list(task.draw(kind, size, config, rng))
    if len(set(strings)) != size or len(strings) != size:
        raise WorkbenchError(
            f"`draw` was asked for {size:,} distinct {kind} strings, and gave {len(strings):,}, of "
            f"which {len(set(strings)):,} are distinct."
        )
    for string in strings:
        if (actual := _KINDS[_verdicts(task, string, "draw")]) != kind:
            raise WorkbenchError(
                f"`draw` gave {string!r} as {kind}, but by the rules it is {actual}."
            )
    return strings


def _resolved(task: Task, config: DataConfig) -> tuple[Task, DataConfig]:
    """The task made long enough, and the settings with their length filled in."""
    if not (task.sample or task.draw):
        raise WorkbenchError(
            f"Task {task.name!r} has no `sample`, so it cannot give new strings. Pass a task that "
            "has one, or your own strings as dataset=."
        )
    return task.long_enough_for(config), config.replace(
        max_length=config.max_length or task.max_length
    )


def _require_deterministic(task: Task, strings: Sequence[str]) -> None:
    for rule in task.rules:
        differs = task.labels(rule, strings) != task.labels(rule, strings[::-1])[::-1]
        if differs.any():
            raise WorkbenchError(
                f"Rule {rule!r} is not deterministic: it gave {strings[differs.argmax()]!r} both "
                "labels."
            )


def draw_dataset(config: DataConfig, task: Task) -> Dataset:
    task, config = _resolved(task, config)
    *rngs, mixer, prober = np.random.default_rng(config.seed).spawn(5)
    each, half = (config.n_train + config.n_id) // 2, config.n_train // 2
    wanted: dict[Kind, int] = {"positive": each, "negative": each, "ood": config.n_ood}
    if task.draw:
        kinds = zip(wanted.items(), rngs, strict=True)
        positive, negative, ood = (_by_drawing(task, *entry, config, rng) for entry, rng in kinds)
    else:
        _require_deterministic(
            task, [s for s, _ in islice(_sampled(task, config, prober), _CHECKED)]
        )
        positive, negative, ood = _by_sampling(task, config, wanted, rngs[0])
    _require_deterministic(task, [*positive[:_CHECKED], *negative[:_CHECKED], *ood[:_CHECKED]])

    def mixed(strings: Sequence[str], labels: np.ndarray) -> Split:
        order = mixer.permutation(len(strings))
        return Split([strings[index] for index in order], labels[order])

    def agreed(part: slice) -> Split:
        strings = [*positive[part], *negative[part]]
        return mixed(strings, np.arange(len(strings)) < len(strings) / 2)

    train, on_id = agreed(slice(half)), agreed(slice(half, None))
    return Dataset(train, on_id, mixed(ood, task.labels(task.first_rule, ood)), task=task)


def disambiguating_strings(
    task: Task, config: DataConfig, size: int, avoid: Iterable[str]
) -> list[str]:
    """Strings of training length on which the rules disagree. Asking for more only adds to them."""
    task, config = _resolved(task, config.replace(ood_lengths=None))
    rng, taken = np.random.default_rng([config.seed, 1]), set(avoid)
    found: dict[str, None] = {}
    if not task.draw:
        stream = ((s, None if s in taken else v) for s, v in _sampled(task, config, rng))
        found = {s: None for s, v in _fill(task, stream, {"ood": size}) if _KINDS[v] == "ood"}
    while len(found) < size:
        block = _by_drawing(task, "ood", max(config.n_ood, config.n_train // 10), config, rng)
        if not (new := [s for s in block if s not in taken and s not in found]):
            raise WorkbenchError(f"`draw` gives only {len(found):,} of {size:,} new OOD strings.")
        found |= dict.fromkeys(new)
    return list(found)[:size]
