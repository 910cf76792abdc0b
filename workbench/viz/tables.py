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
_WORDS = (
    "appears baseline coverage decay factor forecast group head high layer learned low median mode "
    "note predictor range scheme scope share split threshold varied"
)
HEADERS |= {name: name.capitalize() for name in _WORDS.split()}
_EXACT = ("weight_decay", "learning_rate", "disambiguate", "threshold")


def withheld(table: pd.DataFrame, column: str, count: str = "n_models") -> pd.DataFrame:
    """The table, without the statistic in rows that have too few runs or no interval."""
    sure = (table[count] >= FEWEST_RUNS) & table["ci_low"].notna()
    names = [name for name in (column, "ci_low", "ci_high", "p_value") if name in table]
    return table.assign(**{name: table[name].where(sure) for name in names})


def _cells(name: object, values: pd.Series, digits: int) -> list[str]:
    form = ""
    if pd.api.types.is_float_dtype(values):
        sizes = values.dropna().abs()
        form = f"z.{digits}f"
        if name == "p_value":
            return [
                NO_VALUE if pd.isna(p) else f"{p:.2g}" if p >= 1e-3 else "< 0.001" for p in values
            ]
        if name in _EXACT:
            form = "g"
        elif sizes.max() > 1 and (sizes % 1 == 0).all():
            form = ",.0f"
        elif 0 < sizes.max() < 10.0 ** (1 - digits) and name not in HEADERS:
            form = f".{digits}g"
    return [NO_VALUE if pd.isna(value) else format(value, form) for value in values]


def readable(table: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """The table as text, with headers in words, and `ci_low` and `ci_high` as one column."""
    if any(table.index.names):
        table = table.reset_index()
    if {"ci_low", "ci_high"} <= set(table):
        ends = zip(table["ci_low"], table["ci_high"], strict=True)
        spans = [None if pd.isna(a) else f"[{a:z.{digits}f}, {b:z.{digits}f}]" for a, b in ends]
        table = table.assign(ci_low=pd.Series(spans, table.index, object)).drop(columns="ci_high")
    text = pd.DataFrame({n: _cells(k, v, digits) for n, (k, v) in enumerate(table.items())})
    names = [HEADERS.get(name, str(name)) for name in table.columns]
    if f"n_{UNCONVERGED}" in table:  # It counts the runs of each rule.
        names = [name.removeprefix("n_") for name in names]
    return text.set_axis(names, axis=1)


def _in_math(cell: str) -> str:
    return cell if cell == NO_VALUE else "$" + re.sub(r",(?=\d)", "{,}", cell) + "$"


def to_latex(
    table: pd.DataFrame, path: str | os.PathLike[str] | None = None, *, digits: int = 3
) -> str:
    """A `tabular` for the `booktabs` package. Text stays text, whatever characters it has.

    Args:
        table: Any table, such as `analysis.ablation_summary(pop)`. A named index becomes columns.
        path: A file to write it to as well, for `\\input`.
        digits: Decimal places.
    """
    if not isinstance(table, pd.DataFrame) or not table.shape[1]:
        raise WorkbenchError("to_latex takes a DataFrame with at least one column.")
    if not isinstance(digits, int) or not 0 <= digits <= 15:
        raise WorkbenchError(f"`digits` must be a whole number from 0 to 15, not {digits!r}.")
    table = table.reset_index() if any(table.index.names) else table
    text = readable(table, digits).replace(r"\s+", " ", regex=True)
    shown = table.drop(columns=["ci_high"] * ({"ci_low", "ci_high"} <= set(table)))
    numeric = [kind.kind in "iuf" for kind in shown.dtypes]
    names = text.columns.where(~text.columns.duplicated(keep=False), shown.columns.astype(str))
    style = text.set_axis(names, axis=1).style.hide(axis="index")
    # The braces stop a row that starts with [ or * from being read as part of the line break.
    style.format("{{{}}}".format, escape="latex")
    style.format(_in_math, subset=names[numeric])
    style.format_index(escape="latex", axis=1)
    kinds = "".join("lr"[number] for number in numeric)
    latex = str(style.to_latex(column_format=kinds, hrules=True))
    if path is not None:
        write_atomically(path_of(path, "path"), latex.encode())
    return latex
