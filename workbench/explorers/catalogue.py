"""What the attention explorer says of a task, a string and a population, as plain data."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.heads import Convention, scored_types, typed_heads
from workbench.data.examples import UNNAMED_FIELDS, Example, pair_from_line
from workbench.data.head_types import HeadType
from workbench.data.stored_task import StoredRule
from workbench.data.task import Task
from workbench.errors import RulesNeeded, WorkbenchError, blaming
from workbench.population.population import Population
from workbench.viz.strips import readout_name, reads_text, tokens_of
from workbench.viz.theme import COLUMN_TITLES, colour, written

Plain = dict[str, Any]
"""Values that JSON can carry to the browser."""

_MAX_LISTED_SYMBOLS = 300
"""The help lists a task's symbols. A longer list would hide the rest of it."""
_N_OPENING_SYMBOLS = 8
"""The length of the first string, for a task that has no way to make one."""


def styled(name: str, task: Task) -> Plain:
    """A rule or a head type, and how it is written and painted."""
    return {"name": name, "label": written(name, task), "colour": colour(name, task)}


def as_example(task: Task, typed: object) -> Example:
    """A string, or a pair as a tuple. For a task of pairs, one line is split into its two texts."""
    if isinstance(typed, str):
        return pair_from_line(typed) if task.fields else typed
    match typed:
        case [str(first), str(second)]:
            return first, second
    raise WorkbenchError(f"`string` must be one string or a pair of them, not {typed!r:.60}.")


def checked_example(task: Task, typed: object) -> Any:
    """The example that a person meant, or an error that says why a model cannot read it."""
    alphabet = task.alphabet
    example: Any = as_example(task, typed)
    example = alphabet.tidy(example)
    fault = alphabet.fault_in(example)
    if not fault:
        return example
    message = f"The string {fault}."
    if isinstance(example, str):
        simplified = alphabet.tidy(re.sub(r"[^\w\s]", " ", example.lower()))
        if simplified and simplified != example and not alphabet.fault_in(simplified):
            message += f" Without capitals and punctuation it can be read: {simplified!r}."
    raise WorkbenchError(message)


def _marks(head_type: HeadType, task: Task, example: Any) -> str | None:
    """A "1" for each symbol that the head type favours, and a "0" for each other symbol.

    The result is None if the type has no marks for this example, or fails on it.
    """
    with suppress(WorkbenchError):
        marks = head_type.marks(example, task.alphabet)
        if marks is not None:
            return "".join("1" if mark else "0" for mark in marks)
    return None


def _profile(task: Task, example: Any) -> list[float] | None:
    """A finite number for each symbol; None if the task has no such profile of this example."""
    if task.profile is None:
        return None
    with suppress(WorkbenchError), blaming("The profile", example):
        values = np.array(list(task.profile.values(example)), float)
        if values.shape == (len(task.alphabet.split(example)),) and np.isfinite(values).all():
            return list(values.tolist())
    return None


def _rule_answers(task: Task, example: Any) -> tuple[list[Plain], str]:
    """Each rule with what it `says`, or None, and a note on why one failed; "" if none did."""
    rules = []
    note = ""
    for name in task.listed_rules:
        answer = None
        try:
            answer = task.says(name, example)
        except RulesNeeded:
            note = (
                "The rules are known only for this task's stored strings, and this string is new."
            )
        except WorkbenchError:  # A rule need not make sense of a half-typed string.
            note = "Not every rule has an answer for this string."
        rules.append(styled(name, task) | {"says": answer})
    return rules, note


def reading(task: Task, example: Example) -> Plain:
    """All that the task itself says of an example, whichever model reads it."""
    tokens = tokens_of(task.alphabet, example)
    inside_frame: slice = tokens.symbol_span
    rules, note = _rule_answers(task, example)
    if task.alphabet.count_cut([example]):
        cut = f"This is too long, so the model reads only {task.alphabet.max_length} pieces of it."
        note = f"{note} {cut}".strip()
    return {
        "string": example,
        "symbols": tokens.names[inside_frame],
        "separators": np.flatnonzero(tokens.is_frame[inside_frame]).tolist(),
        "profile": _profile(task, example),
        "marks": [_marks(head_type, task, example) for head_type in task.head_types],
        "rules": rules,
        "note": note,
    }


def some_string(task: Task) -> Example:
    """A string to open with, where there is no data set to take one from."""
    if task.example is not None:
        return task.example
    rule = task.rules.get(task.first_rule)
    if isinstance(rule, StoredRule) and rule.answers:  # It can judge only its stored strings.
        return list(rule.answers)[-1]
    if task.fields:
        return "Type any text here.", "Type another here."
    if reads_text(task):
        return "Type any text here."
    if task.sample:
        return task.sample(np.random.default_rng(0))
    return task.alphabet.join(task.symbols[: min(task.max_length, _N_OPENING_SYMBOLS)])


def filter_texts(pop: Population, settings: list[str]) -> pd.DataFrame:
    """Each run's `settings`, source and rule, as the text that the filters show.

    A column that `pop.runs` lacks is left out.
    """
    columns = [name for name in (*settings, "source", "rule") if name in pop.runs]
    values = pop.runs[columns].astype(object)
    texts = values.map(lambda value: value if isinstance(value, str) else written(value))
    rule_labels = {rule: written(rule, pop.task) for rule in pop.runs.get("rule", ())}
    return texts.replace({"rule": rule_labels})


def _runs_by_head_type(pop: Population, splits: tuple[str, ...]) -> dict[str, set[str]]:
    """The runs that have a head of each type, under a name such as "OOD violation"."""
    run_ids = {}
    for split in splits:
        heads = typed_heads(pop, Convention(split=split))
        for name in scored_types(pop, split):
            if heads[name].any():
                title = f"{split.upper()} {written(name, pop.task)}"
                run_ids[title] = set(heads["run_id"][heads[name]])
    return run_ids


def runs_and_filters(pop: Population, splits: tuple[str, ...]) -> tuple[list[Plain], list[Plain]]:
    """The runs, and the filters that have anything to choose from.

    A run's `facets` hold a list of its values for each filter. The last list is its types of head,
    and is there even if no run has a type, when that filter is left out.
    """
    texts = filter_texts(pop, pop.factors)
    runs_by_type = _runs_by_head_type(pop, splits)

    accuracy_columns = [f"{split}_accuracy" for split in splits]
    runs = pop.runs[["run_id", "learned", *accuracy_columns]].to_dict("records")
    for run, own_texts in zip(runs, texts.to_numpy().tolist(), strict=True):
        types = [title for title, run_ids in runs_by_type.items() if run["run_id"] in run_ids]
        run["facets"] = [*([text] for text in own_texts), types]

    options = {}
    for column in texts:
        order = pop.runs[column].sort_values().index  # By value, so that "2" comes before "10".
        options[COLUMN_TITLES.get(column, column)] = list(texts[column][order].unique())
    options["Head type"] = list(runs_by_type)
    filters = [{"title": title, "values": values} for title, values in options.items() if values]
    return runs, filters


def setup_of(task: Task, filters: list[Plain], splits: tuple[str, ...]) -> Plain:
    """What stays the same while an explorer is open. A model alone has no `splits`."""
    alphabet = task.alphabet
    is_text = reads_text(task)
    symbols = () if is_text else alphabet.symbols
    opening, closing = alphabet.frame_labels
    profile = None
    if task.profile:
        profile = {"name": task.profile.name, "negative": written(task.profile.negative, task)}
    types = [
        styled(each.name, task) | {"either_way": each.either_way, "share": each.share}
        for each in task.head_types
    ]
    return {
        "unit": alphabet.unit,
        "words": alphabet.words,
        "text": is_text,
        "frame": {"opening": opening, "closing": closing},
        "readout": readout_name(alphabet),
        "two_way": alphabet.readout != "last",
        "fields": list(task.fields or UNNAMED_FIELDS),
        "always_pairs": bool(task.fields),
        "offers_pair": is_text and not splits,  # Nothing says what a model alone was trained on.
        "symbols": list(symbols[:_MAX_LISTED_SYMBOLS]),
        "more": len(symbols[_MAX_LISTED_SYMBOLS:]),
        "classes": list(task.classes),
        "rules": task.has_rules,
        "profile": profile,
        "types": types,
        "splits": list(splits),
        "modes": ["uniform", "mean", "zero"] if splits else ["uniform", "zero"],
        "typing": True,
        "has_kernel": True,
        "filters": filters,
    }
