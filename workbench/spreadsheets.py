"""Tables as CSV that runs no formula in a spreadsheet, and that reads back as it was written.

A spreadsheet runs a cell that starts with =, +, - or @. The guard against that is an apostrophe in
front of the cell, which our readers take off again. `auditing/page/answers.js` has the same rule.
"""

import re

import pandas as pd

PAIR_SUFFIX = "_pair"
"""The second texts of the pairs in a column `text` go into a column `text_pair`."""

# A text such as '=1, with an apostrophe of its own, is guarded too. Reading would otherwise take
# that apostrophe for a guard.
_NEEDS_GUARD = re.compile(r"['\s]*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-[1-9][0-9]{0,8}")
"""A label such as -1 is no formula. Without a guard, other programs read it correctly too."""


def guarded(value: object) -> object:
    """The value, with an apostrophe in front if it is text that could run as a formula."""
    if not isinstance(value, str) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    return f"'{value}" if _NEEDS_GUARD.match(value) else value


def unguarded(cell: str) -> str:
    """The inverse of `guarded`."""
    if cell.startswith("'") and _NEEDS_GUARD.match(cell):
        return cell[1:]
    return cell


def _is_pair(value: object) -> bool:
    if not isinstance(value, tuple) or len(value) != 2:
        return False
    return all(isinstance(text, str) for text in value)


def with_pairs_spread(table: pd.DataFrame) -> pd.DataFrame:
    """The table, with two columns in place of each column that holds pairs of texts."""
    spread = table.copy(deep=False)
    for place in reversed(range(table.shape[1])):  # An added column moves those after it.
        column = table.iloc[:, place]
        if column.dtype != object or column.isna().all():
            continue
        if all(map(_is_pair, column.dropna())):
            spread.isetitem(place, column.str[0].to_numpy())
            name = f"{column.name}{PAIR_SUFFIX}"
            spread.insert(place + 1, name, column.str[1].to_numpy(), allow_duplicates=True)
    return spread


def _as_cell(value: object) -> object:
    """Text with plain line ends and a guard against running as a formula. Other values pass."""
    # Some Pythons leave a lone carriage return unquoted, where it would start a new row.
    if isinstance(value, str) and "\r" in value:
        value = value.replace("\r\n", "\n").replace("\r", "\n")
    return guarded(value)


def to_csv(table: pd.DataFrame, header: bool = True, float_format: str | None = None) -> str:
    """CSV in which no text can run as a spreadsheet formula. Numbers get no guard.

    A column of pairs becomes two columns, and the index is left out.
    """
    safe = with_pairs_spread(table)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_as_cell)
    safe = safe.rename(columns=_as_cell)
    text = safe.to_csv(index=False, header=header, float_format=float_format, lineterminator="\n")
    return str(text)
