"""Dividing runs by any column, into few enough groups to draw, with no run left out.

A level is one such group: the runs that have one value of the column, or one range of values.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from workbench.analysis.factors import checked_columns, require_column
from workbench.data.task import Task
from workbench.population.population import Population
from workbench.viz.theme import GREY, LEVELS, UNKNOWN, colours, endless, escape, label, written

MOST_LEVELS = 12
"""More colours than this cannot be told apart."""
_N_RANGES = 5
"""A column that has over `MOST_LEVELS` numbers is cut into this many ranges of similar counts."""
_USUAL_DIGITS = 4
"""The ends of a range are written with this many digits, unless that would make two alike."""
_DIGITS_OF_A_FLOAT = 17
_HEADING_FORMS = {
    "n_layers": "{} layers",
    "n_heads": "{} heads",
    "weight_decay": "decay {}",
    "learning_rate": "learning rate {}",
    "d_model": "width {}",
    "batch_size": "batch {}",
    "tune_layers": "{} tuned",
}
_SINGULARS = {"1 layers": "1 layer", "1 heads": "1 head"}


class Level(NamedTuple):
    """A group of rows, with its name as plotly should write it, and its colour."""

    name: str
    paint: str
    rows: pd.DataFrame


def value_text(value: object) -> str:
    """A value of a column, for plotly. A string is never taken for the name of a rule."""
    return escape(value if isinstance(value, str) else written(value))


def is_continuous(values: pd.Series) -> bool:
    """Whether these are numbers, and too many different ones for a level each."""
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > MOST_LEVELS


def _texts_that_differ(numbers: set[float]) -> dict[float, str]:
    """Each number with as few digits as tell them all apart. Whole numbers are written in full."""
    if all(float(number).is_integer() for number in numbers):
        return {number: str(int(number)) for number in numbers}
    for n_digits in range(_USUAL_DIGITS, _DIGITS_OF_A_FLOAT + 1):
        texts = {number: f"{number:.{n_digits}g}" for number in numbers}
        if len(set(texts.values())) == len(numbers):
            break
    return texts


def _rows_by_range(values: pd.Series) -> list[tuple[str, pd.Index]]:
    """The name and the rows of each range. Equal values always share a range."""
    range_numbers = (values.rank(method="min") - 1) * _N_RANGES // len(values)
    groups = values.groupby(range_numbers)
    texts = _texts_that_differ({*groups.min(), *groups.max()})
    ranges = []
    for _, in_range in groups:
        low, high = texts[in_range.min()], texts[in_range.max()]
        name = low if low == high else f"{low} to {high}"
        ranges.append((name, in_range.index))
    return ranges


def _unused(name: str, taken: Sequence[str]) -> str:
    """Our own name for a level, in brackets if one of the column's values has that name too."""
    while name in taken:
        name = f"({name})"
    return name


def _rows_by_value(values: pd.Series) -> list[tuple[str, pd.Index]]:
    """The name and the rows of each of the commonest values, and then of all others together."""
    is_common = values.isin(values.value_counts().index[:MOST_LEVELS])
    groups = values[is_common].groupby(values[is_common])
    named = [(value_text(value), group.index) for value, group in groups]
    if len({name for name, _ in named}) < len(named):  # Some differ only past the sixth digit.
        named = [(escape(str(value)), group.index) for value, group in groups]
    if not is_common.all():
        name = _unused("all others", [name for name, _ in named])
        named.append((name, values.index[~is_common]))
    return named


def levels(table: pd.DataFrame, column: str) -> list[Level]:
    """A level for each value of a column, or for up to five ranges if it has over twelve numbers.

    Missing values get a level of their own. In a column that does not hold numbers, all values but
    the twelve commonest share a level.
    """
    values = table[column]
    present = values.dropna()
    groups = _rows_by_range(present) if is_continuous(present) else _rows_by_value(present)
    paints = endless(LEVELS)
    if column == "n_layers" and len(values):
        # A depth keeps its colour when the shallower models are left out.
        paints = itertools.islice(paints, int(values.min()) - 1, None)
    result = [Level(name, next(paints), table.loc[rows]) for name, rows in groups]
    if values.hasnans:
        name = _unused(UNKNOWN, [level.name for level in result])
        result.append(Level(name, GREY, table[values.isna()]))
    return result


def named_levels(table: pd.DataFrame, column: str, task: Task) -> list[Level]:
    """For a column of rules: a level for each outcome of the task, even one that no row has, and
    for any other name in the column."""
    names = dict.fromkeys([*task.outcomes, *table[column].dropna()])
    return [
        Level(label(name, task), paint, table[table[column] == name])
        for name, paint in colours(names, task).items()
    ]


def run_levels(pop: Population, column: str, table: pd.DataFrame | None = None) -> list[Level]:
    """The levels of a column of `pop.runs`.

    With `table`, a level holds the rows of `table` that are about its runs, and so may be empty.
    """
    require_column(pop, column)
    if column == "rule":
        of_runs = named_levels(pop.runs, column, pop.task)
    else:
        of_runs = levels(pop.runs, column)
    if table is None:
        return of_runs
    run_ids = table["run_id"].astype(object)  # pandas looks Arrow's strings up far more slowly.
    return [level._replace(rows=table[run_ids.isin(level.rows["run_id"])]) for level in of_runs]


def heading(columns: Sequence[str], names: Sequence[str]) -> str:
    """A panel's heading, from its level of each column. An example is `2 layers, decay 0.01`."""
    phrases = []
    for column, name in zip(columns, names, strict=True):
        if column in _HEADING_FORMS:
            phrase = _HEADING_FORMS[column].format(name)
        else:
            phrase = f"{escape(column)} {name}"
        phrases.append(_SINGULARS.get(phrase, phrase))
    return ", ".join(phrases)


def split_panels(
    pop: Population, by: str | Sequence[str], table: pd.DataFrame | None = None
) -> dict[str, pd.DataFrame]:
    """The rows of `table`, by default `pop.runs`, divided by the columns `by` of `pop.runs`.

    Each combination of levels that has any rows gets an entry, under its heading. With no columns,
    the one heading is the empty string.
    """
    table = pop.runs if table is None else table
    columns = checked_columns(pop, by)
    # Start with one panel, and divide each by one column at a time. A key names a panel's levels.
    panels: dict[tuple[str, ...], pd.DataFrame] = {(): table} if len(table) else {}
    for column in columns:
        column_levels = run_levels(pop, column, table)
        finer_panels = {}
        for names, rows in panels.items():
            for level in column_levels:
                is_in_level = rows.index.isin(level.rows.index)
                if is_in_level.any():
                    finer_panels[(*names, level.name)] = rows[is_in_level]
        panels = finer_panels
    return {heading(columns, names): rows for names, rows in panels.items()}


def main_factor(pop: Population) -> str:
    """The column that a figure with a panel for each depth shows within its panels.

    The first that applies is chosen: weight decay, if it varies; the first other setting that
    varies, depth aside; for models trained elsewhere, their `source` or the first of the user's own
    columns; and failing all these, weight decay, constant though it is.
    """
    varying = [name for name in pop.factors if name != "n_layers"]
    if varying:
        return "weight_decay" if "weight_decay" in varying else varying[0]
    if pop.runs["weight_decay"].isna().all():  # These models were trained elsewhere.
        for name in ("source", *pop.measured):
            if name in pop.runs:
                return name
    return "weight_decay"
