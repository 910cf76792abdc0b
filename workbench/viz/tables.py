"""Tables for people to read: as text for a page, and as LaTeX."""

import os
import re
from pathlib import Path

import pandas as pd

from workbench.errors import WorkbenchError
from workbench.store.files import write_atomically
from workbench.viz.theme import COLUMN_TITLES

NO_VALUE = "n/a"
_HEADERS = COLUMN_TITLES | {
    "run_id": "Run",
    "head_type": "Head type",
    "n_models": "Models",
    "n_settings": "Settings",
    "n_with": "With such a head",
    "n_lost": "Lost the task",
    "n_affected": "Changed at all",
    "ci_low": "95% interval",
    "p_value": "p",
    "id_change": "ID change",
    "ood_change": "OOD change",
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
    "id_converged": "ID converges",
    "ood_settled": "OOD settles",
    "settled_rule": "Settles on",
    "auroc": "AUROC",
    "mae": "Mean absolute error",
}
_WORDS = (
    "appears coverage decay factor forecast group head high highest layer low lowest median mode "
    "note predictor range scheme scope share split threshold varied"
)
_HEADERS |= {name: name.capitalize() for name in _WORDS.split()}
_EXACT = ("weight_decay", "learning_rate", "disambiguate", "threshold")
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
_LATEX |= {"≥": r"$\geq$", "≤": r"$\leq$", "\n": " ", "\r": " "}


def _cells(name: object, values: pd.Series, digits: int) -> list[str]:
    form = ""
    if pd.api.types.is_float_dtype(values):
        sizes = values.dropna().abs()
        form = f"z.{digits}f"
        if name == "p_value":
            form = ".2g"
        elif name in _EXACT:
            form = "g"
        elif sizes.max() > 1 and (sizes % 1 == 0).all():
            form = ",.0f"
        elif 0 < sizes.max() < 10.0 ** (1 - digits) and name not in _HEADERS:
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
    return text.set_axis([_HEADERS.get(name, str(name)) for name in table.columns], axis=1)


def _escape(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in text)
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Doubled, these would join into one mark.


def _number(text: str) -> str:
    """With a true minus sign, and an exponent as a power of ten."""
    text = re.sub(r"e\+?(-?)0*(\d+)$", r"\\times 10^{\1\2}", text).replace(",", "{,}")
    return f"${text}$" if re.match(r"-?\d", text) else text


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
    table = table.reset_index() if any(table.index.names) else table
    text = readable(table, digits)
    joined = ["ci_high"] * ({"ci_low", "ci_high"} <= set(table))
    kinds, columns = "", []
    for n, (name, values) in enumerate(table.drop(columns=joined).items()):
        numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        cells, kinds = text.iloc[:, n], kinds + "lr"[numeric]
        if joined and name == "ci_low":
            columns.append([cell if cell == NO_VALUE else f"${cell}$" for cell in cells])
        else:
            columns.append(list(map(_number if numeric else _escape, cells)))
    rows = [map(_escape, text.columns), *zip(*columns, strict=True)]
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{kinds}}}", r"\toprule", header, r"\midrule", *body]
    latex = "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
    if path is not None:
        write_atomically(Path(path).expanduser(), latex.encode())
    return latex
