"""What the attention explorer says of a task, a string and a population, as plain data."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.heads import ID_TYPED, OOD_TYPED, scored_types, typed_heads
from workbench.data.head_types import HeadType
from workbench.data.stored_task import StoredRule
from workbench.data.task import Task
from workbench.errors import RulesNeeded, WorkbenchError, blaming
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.viz.theme import COLUMN_TITLES, colour, written

Plain = dict[str, Any]
_LISTED_SYMBOLS = 300


def named(name: str, task: Task) -> Plain:
    """A rule or a head type, and how it is written and painted."""
    return {"name": name, "label": written(name, task), "colour": colour(name, task)}


def answers(task: Task, string: str) -> tuple[list[bool | None], str]:
    """What each listed rule says. None is no answer, and then the note says why."""
    said, note = list[bool | None](), ""
    for rule in task.listed_rules:
        try:
            said.append(task.says(rule, string))
        except RulesNeeded:
            said.append(None)
            note = "The rules are known only for this task's stored strings, and this one is new."
        except WorkbenchError:  # A rule need not make sense of a half-typed string.
            said.append(None)
            note = "Not every rule has an answer for this string."
    return said, note


def marks_of(head_type: HeadType, task: Task, string: str) -> np.ndarray | None:
    """The symbols that the type favours; None if it cannot say for this string."""
    try:
        return head_type.marks(string, task.alphabet)
    except WorkbenchError:
        return None


def profile_of(task: Task, string: str) -> list[float] | None:
    """A finite number per symbol; None if the task has none for this string."""
    if not task.profile:
        return None
    try:
        with blaming("The profile", string):
            values = np.array(list(task.profile.values(string)), float)
    except WorkbenchError:
        return None
    sound = values.shape == (len(task.alphabet.split(string)),) and np.isfinite(values).all()
    return values.tolist() if sound else None


def reading(task: Task, string: str) -> Plain:
    """All that the task itself says of a string."""
    (said, note), profile = answers(task, string), profile_of(task, string)
    rules = [named(r, task) | {"says": s} for r, s in zip(task.listed_rules, said, strict=True)]
    found = {"string": string, "symbols": task.alphabet.split(string), "profile": profile}
    return found | {"rules": rules, "note": note}


def some_string(task: Task) -> str:
    """A string to open with, where there is no data set to take one from."""
    if task.example is not None:
        return task.example
    if isinstance(rule := task.rules[task.first_rule], StoredRule):
        return list(rule.answers)[-1]
    if task.sample:
        return task.sample(np.random.default_rng(0))
    return task.alphabet.join(task.symbols[: min(task.max_length, 8)])


def filter_options(pop: Population, constant: bool = False) -> dict[str, list[tuple[str, Any]]]:
    """For each column to filter by, its values and how they are written. None is a missing one.

    With `constant`, the settings that do not vary are there too.
    """
    found = {}
    for column in [
        *(pop.settings if constant else pop.factors),
        *["source"] * ("source" in pop.runs),
        "rule",
    ]:
        known = sorted(pop.runs[column].dropna().unique().tolist())
        values = known + [None] * pop.runs[column].hasnans
        plain = column != "rule"
        texts = [v if plain and isinstance(v, str) else written(v, pop.task) for v in values]
        found[column] = list(zip(texts, values, strict=True))
    return found


def matching(values: pd.Series, value: object) -> pd.Series:
    return values.isna() if value is None else values.isin([value])


def _runs_by_type(pop: Population) -> list[tuple[str, set[str]]]:
    found = []
    for convention in ID_TYPED, OOD_TYPED:
        heads = typed_heads(pop, convention)
        for name in scored_types(pop, convention.split):
            text = f"{convention.split.upper()} {written(name, pop.task)}"
            found.append((text, set(heads["run_id"][heads[name]])))
    return [(text, ids) for text, ids in found if ids]


def runs_and_filters(pop: Population) -> tuple[list[Plain], list[Plain]]:
    """The runs and the filters. A run's `facets` are the numbers of its values in each filter."""
    ids, typed = pop.runs["run_id"], _runs_by_type(pop)
    filters = [
        (
            COLUMN_TITLES.get(column, column),
            [(text, set(ids[matching(pop.runs[column], value)])) for text, value in options],
        )
        for column, options in filter_options(pop).items()
    ]
    filters += [("Head type", typed)] * bool(typed)
    table = pop.runs[["run_id", *pop.settings, "rule", "id_accuracy", "ood_accuracy"]]
    runs = table.astype(object).where(table.notna(), None).to_dict("records")
    for run in runs:
        run["colour"] = colour(run["rule"], pop.task)
        run["types"] = [text for text, having in typed if run["run_id"] in having]
        run["facets"] = [
            [n for n, (_, having) in enumerate(options) if run["run_id"] in having]
            for _, options in filters
        ]
    return runs, [{"title": t, "values": [text for text, _ in options]} for t, options in filters]


def setup(task: Task, filters: list[Plain], has_data: bool) -> Plain:
    """What stays the same while an explorer is open."""
    profile = task.profile
    return {
        "unit": task.alphabet.unit,
        "words": task.alphabet.words,
        "symbols": list(task.symbols[:_LISTED_SYMBOLS]),
        "more": len(task.symbols[_LISTED_SYMBOLS:]),
        "profile": profile and {"name": profile.name, "negative": written(profile.negative, task)},
        "types": bool(task.head_types),
        "examples": has_data,
        "modes": [mode for mode in MODES if has_data or mode != "mean"],
        "filters": filters,
    }
