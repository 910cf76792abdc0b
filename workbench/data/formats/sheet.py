"""What every format of table is read into."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.data.text_file import FilePath, normalized
from workbench.errors import WorkbenchError

SEPARATORS = "\t;|,"
NO_SEPARATOR = "\0"
"""No text has this character, so with it as the separator each line is one cell."""
N_TOP_LINES = 100
"""How far down the header is looked for."""
NUMBER = re.compile(r"[-+]?(\d{1,40}[.,]?\d{0,40}|[.,]\d{1,40})(e[-+]?\d{1,2})?", re.I | re.A)


class Row(NamedTuple):
    line: int
    """Its number in the file, from 1."""
    cells: list[str]

    def cell(self, place: int) -> str:
        """A cell's text, stripped. A cell past the end of a short row is empty."""
        return self.cells[place].strip() if place < len(self.cells) else ""

    @property
    def n_filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Header:
    """The names of the columns. In a table without names, each column's name is empty."""

    line: int
    """The rows of data come after this line. It is 0 if no line comes before them."""
    names: list[str]
    separator: str = NO_SEPARATOR

    @property
    def width(self) -> int:
        return len(self.names)


class Shape(NamedTuple):
    """How the top of a table divides into columns."""

    separator: str
    width: int
    rows: list[Row]
    """The top rows that have this width."""


def cell_of(value: object) -> str:
    """A value as a CSV file would spell it, so that all formats give the same result."""
    if isinstance(value, str):
        return normalized(value)
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


class Sheet:
    """Rows that are already divided into cells, as a spreadsheet's are.

    Attributes:
        source: What an error calls the table.
        short_name: What the printed summary of a reading calls the table.
        header: The names of the columns, in a format that keeps them apart from the rows.
            None in a format where the header is one of the rows.
        class_names: For each column whose format lists its classes, those classes in order.
        nested_lines: For each column that holds lists or the like, the first line that does.
    """

    unit = "row"
    """What the format's users call the thing that `Row.line` counts."""
    is_plain_text = False
    """Whether this may be a list of strings, and no table at all."""

    def __init__(self, source: FilePath, rows: Sequence[Row] = ()) -> None:
        self.source = str(source)
        self.short_name = Path(source).name
        self.header: Header | None = None
        self.class_names: Mapping[int, Sequence[str]] = {}
        self.nested_lines: Mapping[int, int] = {}
        self._rows = rows

    def error(self, line: int | None, cause: str) -> WorkbenchError:
        """An error that names the table and the line. With None or 0, it names no line."""
        if not line:
            return WorkbenchError(f"{self.source}: {cause}")
        return WorkbenchError(f"{self.source}, {self.unit} {line}: {cause}")

    def too_many_rows(self, limit: int) -> WorkbenchError:
        return self.error(
            line=None, cause=f"there are over {limit:,} rows, the limit. Split the table."
        )

    @property
    def separators(self) -> str:
        """The characters that may divide a line into cells. Here the cells are already divided."""
        return NO_SEPARATOR

    def top(self, separator: str) -> list[Row]:
        """The first rows, with their cells stripped. Only delimited text uses `separator`."""
        rows = self._rows[:N_TOP_LINES]
        return [Row(line, [cell.strip() for cell in cells]) for line, cells in rows]

    def shape(self, separators: str = SEPARATORS) -> Shape:
        """The width and the top rows. The cells are already divided, so no separator is used."""
        rows = self.top(NO_SEPARATOR)
        return Shape(NO_SEPARATOR, len(rows[0].cells) if rows else 0, rows)

    def body(self, header: Header, limit: int, keeps_spaces: bool, has_quoting: bool) -> list[Row]:
        """The rows under the header.

        Args:
            header: Where the rows start, and what divides their cells.
            limit: More rows than this are refused.
            keeps_spaces: Whether the spaces around a cell are part of it.
            has_quoting: Whether quotes around a cell are CSV's, and not part of the text.
        """
        rows = [row for row in self._rows if row.line > header.line]
        if len(rows) > limit:
            raise self.too_many_rows(limit)
        if keeps_spaces:
            return rows
        return [Row(line, [cell.strip() for cell in cells]) for line, cells in rows]

    def require_whole(self, header: Header, rows: Sequence[Row], n_needed: int) -> None:
        """Refuse a row whose first `n_needed` cells may be cut short.

        That happens only in delimited text, so here there is nothing to check.
        """
