"""What a stranger needs before the results: how the runs were made, and what the words mean."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.analysis.ablation import lost_bar
from workbench.data.dataset import Split
from workbench.data.examples import fields_of
from workbench.errors import RulesNeeded
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.store.spec import SEEDS

_MOST_EXAMPLES = 6
"""The table of examples shows at most this many strings of each split."""
_PLAIN_LENGTH = 6
"""A string of about this many symbols is easy to read, and long enough to show a rule."""
_LOOKED_AT = 1000
"""Examples come from this many strings at the start of a split, to save time."""


def _training_settings(run_id: str, member: Member) -> dict[str, Any]:
    """How one run was trained, by setting. The run's own values override its recipe's."""
    return {
        **member.run.recipe.flat(),
        **member.run.spec.setting(member.source.manifest.recipe),
        "run_id": run_id,
        "n_train": len(member.source.data.train),
        "schedule": member.run.recipe.schedule or "constant",
    }


def _mixed_sort_key(value: object) -> tuple[float, str]:
    """A sort key for a mix of values. A number sorts by its size. Anything else sorts just after
    the number 0, and among its kind as text."""
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def methods(pop: Population) -> dict[str, list[Any]]:
    """The values that each setting takes, among the runs that were trained here.

    The folder cannot say how any other models were made.
    """
    runs = [
        _training_settings(run_id, member)
        for run_id, member in pop.members.items()
        if member.source.manifest.origin == "trained"
    ]
    values_of = {}
    for name in dict.fromkeys(name for settings in runs for name in settings):
        values = {settings.get(name) for settings in runs} - {None}
        values_of[name] = sorted(values, key=_mixed_sort_key)
    return values_of


def _easiest_first(pop: Population, split: Split) -> Split:
    """The first `_LOOKED_AT` strings of a split, with those nearest to `_PLAIN_LENGTH` first."""
    split = split.take(range(min(len(split), _LOOKED_AT)))
    distances = [abs(len(pop.task.alphabet.split(string)) - _PLAIN_LENGTH) for string in split]
    return split.take(pd.Series(distances).argsort(kind="stable"))


class ExampleRow(NamedTuple):
    split: str
    texts: tuple[str, ...]
    """The string, or the two texts of a pair."""
    answers: list[object]
    """The string's label, and then what each of the task's rules says, if the rules can answer."""


def _example_rows(pop: Population, split_name: str) -> list[ExampleRow]:
    """The easiest string to read for each label on ID, or for each set of answers on OOD."""
    split = _easiest_first(pop, pop.sources[0].data[split_name])
    columns: list[Any] = [[split.classes[target] for target in split.targets]]
    with suppress(RulesNeeded):
        for rule in pop.task.listed_rules:
            columns.append(pop.task.labels(rule, split).tolist())

    first_of_kind: dict[object, ExampleRow] = {}
    for string, *answers in zip(split.strings, *columns, strict=True):
        kind = answers[0] if split_name == "id" else tuple(answers)
        first_of_kind.setdefault(kind, ExampleRow(split_name.upper(), fields_of(string), answers))
    return list(first_of_kind.values())[:_MOST_EXAMPLES]


def examples(pop: Population) -> list[ExampleRow]:
    """A short ID string for each label, and an OOD string for each way that the rules answer.

    Each split gives at most `_MOST_EXAMPLES`.
    """
    return [row for name in pop.sources[0].data.tested for row in _example_rows(pop, name)]


def marked_examples(pop: Population) -> dict[str, list[tuple[str, bool]]]:
    """For each of the task's head types, the symbols of one string, and which the type marks.

    The string is the first that the type can mark: the task's example, or else an easy ID string.
    A type that can mark none of these is left out.
    """
    alphabet = pop.task.alphabet
    strings = list(_easiest_first(pop, pop.sources[0].data.id))
    if pop.task.example:
        strings.insert(0, pop.task.example)

    marked = {}
    for head_type in pop.task.head_types:
        for string in strings:
            try:
                marks = head_type.marks(string, alphabet)
            except RulesNeeded:  # Without its code, a type can mark only the stored strings.
                continue
            if marks is not None:
                marked[head_type.name] = list(zip(alphabet.split(string), marks, strict=True))
                break
    return marked


def majority_label(pop: Population) -> str:
    """What the majority-class baseline always answers."""
    train = pop.sources[0].data.train
    return str(train.classes[np.bincount(train.targets).argmax()])


def only_ood_label(pop: Population) -> str | None:
    """The label of the OOD strings, if they all have the same label. Otherwise None."""
    splits = [source.data.ood for source in pop.sources]
    labels = {str(ood.classes[target]) for ood in splits for target in np.unique(ood.targets)}
    return labels.pop() if len(labels) == 1 else None


def lost_bars(pop: Population) -> list[float]:
    """The ID accuracy under which a run loses the task. Joined folders may each have their own.

    The list is empty if any folder's classes are too uneven for such a bar.
    """
    bars = {lost_bar(source) for source in pop.sources}
    return [] if np.isnan(list(bars)).any() else sorted(bars)


def has_own_ood(pop: Population) -> bool:
    """Whether the OOD strings are those that the runs were made with, and not an added set."""
    return pop.has_ood and not any(source.added for source in pop.sources)


def n_sharing_a_seed(pop: Population, fresh: Population) -> int:
    """How many of the fresh runs have an init or a shuffle seed that `pop` has too."""
    is_shared_by_seed = [fresh.runs[seed].isin(pop.runs[seed].dropna()) for seed in SEEDS]
    shares_a_seed = pd.concat(is_shared_by_seed, axis=1).any(axis=1)
    return int(shares_a_seed.sum())
