"""What a stranger needs before the results: how the runs were made, and what the words mean."""

from contextlib import suppress
from typing import Any

import pandas as pd

from workbench.data.dataset import Split
from workbench.errors import RulesNeeded
from workbench.population.population import Population
from workbench.store.spec import SEEDS

_MOST_EXAMPLES, _PLAIN_LENGTH, _LOOKED_AT = 6, 6, 1000


def methods(pop: Population) -> dict[str, list[Any]]:
    """The values of each setting among the runs that were trained here. Of the others, the folder
    cannot say how they were made."""
    rows = [
        member.run.recipe.flat()
        | member.run.spec.setting(member.source.manifest.recipe)
        | {"run_id": run_id, "n_train": len(member.source.data.train)}
        | {"schedule": member.run.recipe.schedule or "constant"}
        for run_id, member in pop.members.items()
        if member.source.manifest.origin == "trained"
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: sorted({row.get(name) for row in rows} - {None}, key=_order) for name in names}


def _order(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def _short(pop: Population, split: Split) -> Split:
    """The strings, from those of a length that is easy to read."""
    split = split.take(range(min(len(split), _LOOKED_AT)))
    gaps = [abs(len(pop.task.alphabet.split(string)) - _PLAIN_LENGTH) for string in split]
    return split.take(pd.Series(gaps).argsort(kind="stable"))


def examples(pop: Population) -> list[tuple[str, str, list[object]]]:
    """A short string for each label, and for each way that the rules answer: its split, itself, its
    label and their answers."""
    data, task, found = pop.sources[0].data, pop.task, []
    for name in data.tested:
        split = _short(pop, data[name])
        table = pd.DataFrame({0: [split.classes[n] for n in split.targets]}, split.strings)
        with suppress(RulesNeeded):
            for n, rule in enumerate(task.listed_rules, 1):
                table[n] = task.labels(rule, split)
        shown = table.drop_duplicates(0 if name == "id" else None).head(_MOST_EXAMPLES)
        found += [(name.upper(), text, row.tolist()) for text, row in shown.iterrows()]
    return found


def marked_examples(pop: Population) -> dict[str, list[tuple[str, bool]]]:
    """For each of the task's head types, the symbols of a string, and which of them it marks."""
    data, alphabet, found = pop.sources[0].data, pop.task.alphabet, {}
    strings = [*filter(None, [pop.task.example]), *_short(pop, data.id)]
    for head_type in pop.task.head_types:
        for string in strings:
            with suppress(RulesNeeded):
                if (marks := head_type.marks(string, alphabet)) is not None:
                    found[head_type.name] = list(zip(alphabet.split(string), marks, strict=True))
                    break
    return found


def has_own_ood(pop: Population) -> bool:
    """Whether the OOD strings are those that the runs were made with, and not an added set."""
    return pop.has_ood and not any(source.added for source in pop.sources)


def common_seeds(pop: Population, fresh: Population) -> int:
    """How many of the fresh runs have a seed that the others have too."""
    shared = [fresh.runs[seed].isin(pop.runs[seed].dropna()) for seed in SEEDS]
    return int(pd.concat(shared, axis=1).any(axis=1).sum())
