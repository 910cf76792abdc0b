"""Tables for people to read: as text for a page, and as LaTeX."""

import os
import re

import pandas as pd

from workbench.data.criteria import FEWEST_RUNS
from workbench.data.task import UNCONVERGED
from workbench.errors import WorkbenchError
from workbench.store.files import write_atomically
from workbench.viz.saving import path_of
from workbench.viz.theme import COLUMN_TITLES

NO_VALUE = "n/a"
HEADERS = COLUMN_TITLES | {
    "run_id": "Run",
    "head_type": "Head type",
    "n_models": "Models",
    "n_settings": "Settings",
    "n_with": "With such a head",
    "n_lost": "Lost the task",
    "n_unlearned": "Never learned it",
    "n_affected": "Changed at all",
    "ci_low": "95% interval",
    "p_value": "p",
    "id_change": "Change in ID accuracy",
    "ood_change": "Change in OOD accuracy",
    "typed_change": "OOD change, typed",
    "control_change": "OOD change, control",
    "typed_id_change": "ID change, typed",
    "control_id_change": "ID change, control",
    "mean_low": "OOD accuracy, low",
    "mean_high": "OOD accuracy, high",
    "id_low": "ID accuracy, low",
    "id_high": "ID accuracy, high",
    "rank_biserial": "Rank-biserial",
    "spearman": "Spearman",
    "pearson_r": "Pearson's r",
    "variance_explained": "Variance explained",
    "set_by_settings": "Variance set by settings",
    "decay_gap": "Share with decay minus without",
    "examples_seen": "Examples seen",
    "id_converged": "Examples until ID converges",
    "ood_settled": "Examples until OOD settles",
    "settled_rule": "Settles on",
    "auroc": "AUROC",
    "mae": "Mean absolute error",
    "lost_task": "Lost the task",
    "n_following": "Evaluations that follow it",
    "first_seen": "First at",
    "last_seen": "Last at",
    "lowest": "Lowest OOD accuracy",
    "highest": "Highest OOD accuracy",
    "run_ids": "Runs",
    "first_symbol_agreement": "Agreement with FIRST-SYMBOL",
    "x": "t-SNE 1",
    "y": "t-SNE 2",
}
_PLAIN_WORDS = (
    "appears baseline coverage decay factor forecast group head high layer learned low median mode "
    "note predictor range scheme scope share split threshold varied"
)
HEADERS |= {name: name.capitalize() for name in _PLAIN_WORDS.split()}
_EXACT_COLUMNS = ("weight_decay", "learning_rate", "disambiguate", "threshold")
"""These hold settings and not measurements, so they are not rounded to a few places."""


def withheld(table: pd.DataFrame, column: str, count: str = "n_models") -> pd.DataFrame:
    """The table, with a statistic blanked in each row that has too few runs or no interval.

    `column` holds the statistic and `count` the number of runs. The interval and p-value go too.
    """
    is_reliable = (table[count] >= FEWEST_RUNS) & table["ci_low"].notna()
    names = [name for name in (column, "ci_low", "ci_high", "p_value") if name in table]
    return table.assign(**{name: table[name].where(is_reliable) for name in names})


def _p_value_text(p: float) -> str:
    return f"{p:.2g}" if p >= 1e-3 else "< 0.001"


def _float_format(name: object, values: pd.Series, digits: int) -> str:
    """The format for a column of floats, which is usually `digits` decimal places.

    Settings are written as they are, counts as whole numbers, and a user's tiny measures to
    `digits` significant figures.
    """
    if name in _EXACT_COLUMNS:
        return "g"
    sizes = values.dropna().abs()
    are_counts = sizes.max() > 1 and (sizes % 1 == 0).all()
    if are_counts:
        return ",.0f"
    are_tiny = 0 < sizes.max() < 10.0 ** (1 - digits)  # They would show one figure at most.
    if are_tiny and name not in HEADERS:  # A user's own measure may have any scale.
        return f".{digits}g"
    return f"z.{digits}f"


def _cells(name: object, values: pd.Series, digits: int) -> list[str]:
    """One column's values as text."""
    is_float = pd.api.types.is_float_dtype(values)
    if is_float and name == "p_value":
        return [NO_VALUE if pd.isna(p) else _p_value_text(p) for p in values]
    form = _float_format(name, values, digits) if is_float else ""
    return [NO_VALUE if pd.isna(value) else format(value, form) for value in values]


def _has_interval(table: pd.DataFrame) -> bool:
    return "ci_low" in table and "ci_high" in table


def _with_interval_as_text(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    """The table with both ends in `ci_low`, as in `[0.1, 0.3]`, and without `ci_high`."""
    intervals = [
        None if pd.isna(low) else f"[{low:z.{digits}f}, {high:z.{digits}f}]"
        for low, high in zip(table["ci_low"], table["ci_high"], strict=True)
    ]
    as_text = pd.Series(intervals, index=table.index, dtype=object)
    return table.assign(ci_low=as_text).drop(columns="ci_high")


def readable(table: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """The table as text, with headers in words, and `ci_low` and `ci_high` as one column."""
    if any(table.index.names):
        table = table.reset_index()
    if _has_interval(table):
        table = _with_interval_as_text(table, digits)
    columns = [_cells(name, values, digits) for name, values in table.items()]
    headers = [HEADERS.get(name, str(name)) for name in table.columns]
    if f"n_{UNCONVERGED}" in table:  # The table counts the runs of each rule.
        headers = [header.removeprefix("n_") for header in headers]
    # The columns are numbered first, since two may have the same header.
    return pd.DataFrame(dict(enumerate(columns))).set_axis(headers, axis=1)


def _in_math(cell: str) -> str:
    """A number in LaTeX's math mode, where a bare comma between thousands would gain a space."""
    if cell == NO_VALUE:
        return cell
    return "$" + re.sub(r",(?=\d)", "{,}", cell) + "$"


def to_latex(
    table: pd.DataFrame, path: str | os.PathLike[str] | None = None, *, digits: int = 3
) -> str:
    """A `tabular` for the `booktabs` package. Text stays text, whatever characters it has.

    Args:
        table: Any table, such as `analysis.ablation_summary(pop)`. A named index becomes columns.
        path: A file to write the LaTeX to as well, for `\\input`.
        digits: Decimal places.
    """
    if not isinstance(table, pd.DataFrame) or not table.shape[1]:
        raise WorkbenchError("to_latex takes a DataFrame with at least one column.")
    if not isinstance(digits, int) or not 0 <= digits <= 15:
        raise WorkbenchError(f"`digits` must be a whole number from 0 to 15, not {digits!r}.")
    if any(table.index.names):
        table = table.reset_index()
    text = readable(table, digits).replace(r"\s+", " ", regex=True)
    # These line up with the columns of `text`, where an interval takes only one.
    originals = table.drop(columns="ci_high") if _has_interval(table) else table
    is_numeric = [dtype.kind in "iuf" for dtype in originals.dtypes]
    # Columns that would share a header keep their own names.
    is_shared = text.columns.duplicated(keep=False)
    headers = text.columns.where(~is_shared, originals.columns.astype(str))

    style = text.set_axis(headers, axis=1).style.hide(axis="index")
    # The braces stop a row that starts with [ or * from being read as part of the line break.
    style.format("{{{}}}".format, escape="latex")
    style.format(_in_math, subset=headers[is_numeric])
    style.format_index(escape="latex", axis=1)
    alignments = "".join("r" if numeric else "l" for numeric in is_numeric)
    latex = str(style.to_latex(column_format=alignments, hrules=True))
    if path is not None:
        write_atomically(path_of(path, name="path"), latex.encode())
    return latex
