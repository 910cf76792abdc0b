"""What the attention explorer says of a task, a string and a population, as plain data."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.heads import Convention, scored_types, typed_heads
from workbench.data.head_types import HeadType
from workbench.data.pieces import Pieces
from workbench.data.stored_task import StoredRule
from workbench.data.task import Task
from workbench.errors import RulesNeeded, WorkbenchError, blaming
from workbench.population.population import Population
from workbench.viz.theme import COLUMN_TITLES, colour, written

Plain = dict[str, Any]
_LISTED_SYMBOLS = 300


def named(name: str, task: Task) -> Plain:
    """A rule or a head type, and how it is written and painted."""
    return {"name": name, "label": written(name, task), "colour": colour(name, task)}


def readable(task: Task, typed: str) -> str:
    """The string that a person meant, or an error that says why a model cannot read it."""
    if not isinstance(typed, str):
        raise WorkbenchError(f"`string` must be one string, not {type(typed).__name__}.")
    alphabet = task.alphabet
    if fault := alphabet.fault_in(string := alphabet.tidy(typed)):
        plain = alphabet.tidy(re.sub(r"[^\w\s]", " ", string.lower()))
        hint = f" Without capitals and punctuation it can be read: {plain!r}."
        helps = plain and plain != string and not alphabet.fault_in(plain)
        raise WorkbenchError(f"The string {fault}.{hint if helps else ''}")
    return string


def _marks(head_type: HeadType, task: Task, string: str) -> str | None:
    """A 1 for each symbol that the type favours; None if it cannot say for this string."""
    with suppress(WorkbenchError):
        if (marks := head_type.marks(string, task.alphabet)) is not None:
            return "".join("01"[mark] for mark in marks.tolist())
    return None


def _profile(task: Task, string: str) -> list[float] | None:
    """A finite number per symbol; None if the task has none for this string."""
    with suppress(WorkbenchError), blaming("The profile", string):
        values = np.array(list(task.profile.values(string) if task.profile else [np.nan]), float)
        if values.shape == (len(task.alphabet.split(string)),) and np.isfinite(values).all():
            return list(values.tolist())
    return None


def reading(task: Task, string: str) -> Plain:
    """All that the task itself says of a string. Where a rule has no answer, the note says why."""
    rules: list[Plain] = [named(rule, task) for rule in task.listed_rules]
    note = ""
    for rule in rules:
        rule["says"] = None
        try:
            rule["says"] = task.says(rule["name"], string)
        except RulesNeeded:
            note = "The rules are known only for this task's stored strings, and this one is new."
        except WorkbenchError:  # A rule need not make sense of a half-typed string.
            note = "Not every rule has an answer for this string."
    return {
        "string": string,
        "symbols": task.alphabet.split(string),
        "profile": _profile(task, string),
        "marks": [_marks(head_type, task, string) for head_type in task.head_types],
        "rules": rules,
        "note": note,
    }


def some_string(task: Task) -> str:
    """A string to open with, where there is no data set to take one from."""
    if task.example is not None:
        return task.example
    if isinstance(rule := task.rules.get(task.first_rule), StoredRule) and rule.answers:
        return list(rule.answers)[-1]
    if isinstance(task.alphabet, Pieces):
        return "Type any text here."
    if task.sample:
        return task.sample(np.random.default_rng(0))
    return task.alphabet.join(task.symbols[: min(task.max_length, 8)])


def filter_texts(pop: Population, settings: list[str]) -> pd.DataFrame:
    """These columns of `runs`, the source and the rule, as a filter writes them."""
    table = pop.runs[[name for name in (*settings, "source", "rule") if name in pop.runs]]
    plain = table.astype(object).map(lambda v: v if isinstance(v, str) else written(v))
    return plain.replace({"rule": {n: written(n, pop.task) for n in table.get("rule", ())}})


def runs_and_filters(pop: Population, splits: tuple[str, ...]) -> tuple[list[Plain], list[Plain]]:
    """The runs and the filters. A run's `facets` are its values in each filter."""
    texts, typed = filter_texts(pop, pop.factors), dict[str, set[str]]()
    for split in splits:
        heads = typed_heads(pop, Convention(split=split))
        for name in filter(lambda name: heads[name].any(), scored_types(pop, split)):
            typed[f"{split.upper()} {written(name, pop.task)}"] = set(heads["run_id"][heads[name]])
    runs = pop.runs[["run_id", "learned", *(f"{s}_accuracy" for s in splits)]].to_dict("records")
    for run, values in zip(runs, texts.to_numpy().tolist(), strict=True):
        types = [text for text, having in typed.items() if run["run_id"] in having]
        run["facets"] = [*([value] for value in values), types]
    order = {column: pop.runs[column].sort_values().index for column in texts}
    values = {COLUMN_TITLES.get(c, c): list(texts[c][order[c]].unique()) for c in texts}
    values["Head type"] = list(typed)
    return runs, [{"title": title, "values": found} for title, found in values.items() if found]


def setup(task: Task, filters: list[Plain], splits: tuple[str, ...]) -> Plain:
    """What stays the same while an explorer is open."""
    alphabet, profile = task.alphabet, task.profile
    symbols = () if isinstance(alphabet, Pieces) else alphabet.symbols
    return {
        "unit": alphabet.unit,
        "words": alphabet.words,
        "frame": [len(alphabet.opening), len(alphabet.closing)],
        "symbols": list(symbols[:_LISTED_SYMBOLS]),
        "more": len(symbols[_LISTED_SYMBOLS:]),
        "classes": list(task.classes),
        "rules": task.has_rules,
        "profile": profile and {"name": profile.name, "negative": written(profile.negative, task)},
        "types": [
            named(t.name, task) | {"either_way": t.either_way, "share": t.share}
            for t in task.head_types
        ],
        "splits": list(splits),
        "modes": ["uniform", "mean", "zero"] if splits else ["uniform", "zero"],
        "typing": True,
        "filters": filters,
    }
