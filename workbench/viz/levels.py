"""Dividing runs by any column, into few enough groups to draw, with no run left out."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from workbench.analysis.factors import checked_columns
from workbench.data.task import Task
from workbench.population.population import Population
from workbench.viz.theme import GREY, LEVELS, UNKNOWN, colours, endless, escape, label, written

MOST_LEVELS, _RANGES = 12, 5
_FORMS = {"n_layers": "{} layers", "n_heads": "{} heads", "weight_decay": "decay {}"}
_FORMS |= {"learning_rate": "learning rate {}", "d_model": "width {}", "batch_size": "batch {}"}
_FORMS |= {"tune_layers": "{} tuned"}


class Level(NamedTuple):
    """Some rows, and how plotly writes and paints them."""

    name: str
    paint: str
    rows: pd.DataFrame


def value_text(value: object) -> str:
    return escape(value if isinstance(value, str) else written(value))


def is_continuous(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > MOST_LEVELS


def _members(known: pd.Series) -> list[tuple[str, pd.Index]]:
    if is_continuous(known):
        ranges = (known.rank(method="min") - 1) * _RANGES // len(known)
        ends = ((dict.fromkeys([v.min(), v.max()]), v.index) for _, v in known.groupby(ranges))
        return [(" to ".join(f"{end:.4g}" for end in pair), rows) for pair, rows in ends]
    shown = known.isin(known.value_counts().index[:MOST_LEVELS])
    groups = known[shown].groupby(known[shown])
    members = [(value_text(value), rows.index) for value, rows in groups]
    if len(dict(members)) < len(members):  # They differ past the sixth digit.
        members = [(escape(str(value)), rows.index) for value, rows in groups]
    return members + [("all others", known.index[~shown])] * (not shown.all())


def levels(table: pd.DataFrame, column: str) -> list[Level]:
    """A level per value; or five ranges, of many numbers. Missing values get one of their own."""
    values = table[column]
    skipped = int(values.min()) - 1 if column == "n_layers" and len(values) else 0
    paints = itertools.islice(endless(LEVELS), skipped, None)  # Deeper models keep their colours.
    members = zip(_members(values.dropna()), paints, strict=False)
    found = [Level(name, paint, table.loc[rows]) for (name, rows), paint in members]
    return found + [Level(UNKNOWN, GREY, table[values.isna()])] * bool(values.hasnans)


def named_levels(table: pd.DataFrame, column: str, task: Task) -> list[Level]:
    """A level per outcome of the task, even an empty one, and per other name found."""
    paints = colours(dict.fromkeys([*task.outcomes, *table[column].dropna()]), task)
    return [Level(label(n, task), paints[n], table[table[column] == n]) for n in paints]


def run_levels(pop: Population, column: str, table: pd.DataFrame | None = None) -> list[Level]:
    """The levels of a column of `pop.runs`, holding the rows of `table` that are about them."""
    checked_columns(pop, column)
    if column == "rule":
        found = named_levels(pop.runs, column, pop.task)
    else:
        found = levels(pop.runs, column)
    if table is None:
        return found
    ids = table["run_id"].astype(object)  # pandas looks Arrow's strings up far more slowly.
    return [Level(name, paint, table[ids.isin(rows["run_id"])]) for name, paint, rows in found]


def heading(columns: Sequence[str], names: Sequence[str]) -> str:
    """Such as `2 layers, decay 0.01`."""
    words = (
        _FORMS[column].format(name) if column in _FORMS else f"{escape(column)} {name}"
        for column, name in zip(columns, names, strict=True)
    )
    return ", ".join({"1 layers": "1 layer", "1 heads": "1 head"}.get(w, w) for w in words)


def split_panels(
    pop: Population, by: str | Sequence[str], table: pd.DataFrame | None = None
) -> dict[str, pd.DataFrame]:
    """The rows of `table`, by default `pop.runs`, under a heading per combination of levels."""
    table, columns = pop.runs if table is None else table, checked_columns(pop, by)
    panels: dict[tuple[str, ...], pd.DataFrame] = {(): table} if len(table) else {}
    for column in columns:
        found = run_levels(pop, column, table)
        panels = {
            (*names, level.name): rows[inside]
            for names, rows in panels.items()
            for level in found
            if (inside := rows.index.isin(level.rows.index)).any()
        }
    return {heading(columns, names): rows for names, rows in panels.items()}


def main_factor(pop: Population) -> str:
    """What a figure with a panel per depth shows within them: decay, or else what does vary."""
    varying = [name for name in pop.factors if name != "n_layers"]
    if "weight_decay" in varying:
        return "weight_decay"
    own = [name for name in ("source", *pop.measured) if name in pop.runs]
    if varying or pop.runs["weight_decay"].notna().any() or not own:
        return [*varying, "weight_decay"][0]
    return own[0]
