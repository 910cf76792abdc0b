"""A user's table in any format: its header, its columns, and the rows under them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from workbench.data.config import MAX_STRINGS
from workbench.data.formats.lookup import TableLike, read_sheet
from workbench.data.formats.sheet import NO_SEPARATOR, NUMBER, SEPARATORS, Header, Row
from workbench.errors import WorkbenchError

Names = Mapping[str, Sequence[str]]
"""For each role, such as `text` or `label`, what its column may be called. A column with the
first name goes before any other."""

_NOT_PART_OF_NAME = re.compile(r"[\s_:#-]|\b\.\b|\([^()]*[/=][^()]*\)")
_MAX_TITLE_ROWS = 4
"""More rows than this above a blank line are no title."""
_MAX_NAMES_SHOWN = 30


def plain(name: str) -> str:
    """A name without letter case, spacing or a legend: `Label (0/1)` is `label`."""
    return _NOT_PART_OF_NAME.sub("", unicodedata.normalize("NFKC", name).casefold())


def _places_named(cells: Sequence[str], names: Sequence[str]) -> list[int]:
    """The places of the cells that have the first of these names, or else any of the names.

    Only in that second case does a name with a remark count, as `Label (predicted)` does. Names are
    compared in their `plain` form, unless there is only one name and a cell has it exactly.
    """
    if len(names) == 1 and names[0] in cells:  # So a user can choose `Label` over `label`.
        return [place for place, cell in enumerate(cells) if cell == names[0]]
    keys = list(map(plain, cells))
    wanted = list(map(plain, names))
    if wanted and wanted[0] in keys:
        return [place for place, key in enumerate(keys) if key == wanted[0]]
    return [n for n, key in enumerate(keys) if key in wanted or key.split("(")[0] in wanted]


class _HeaderRank(NamedTuple):
    """How much a row looks like the header. Ranks compare field by field, and the greatest wins.

    Known names alone do not settle the header, since a title or a cell of data may be such a name.
    """

    n_roles_named: int
    has_no_number: bool
    has_several_cells: bool
    height: int
    """Minus the row's line number, so that the highest row wins a tie."""


def _rank(header: Header, names: Names) -> _HeaderRank:
    return _HeaderRank(
        n_roles_named=sum(bool(_places_named(header.names, each)) for each in names.values()),
        has_no_number=not any(map(NUMBER.fullmatch, header.names)),
        has_several_cells=sum(map(bool, header.names)) > 1,
        height=-header.line,
    )


class Table:
    """A table whose header is still to be settled.

    Call `find_header`. If that finds none, call `assume_header` or `assume_no_header`. A format
    that names its own columns, such as Parquet, keeps those names whichever is called.
    """

    def __init__(self, source: TableLike, encoding: str | None = None) -> None:
        self.sheet = read_sheet(source, encoding)
        self.header = self.sheet.header or Header(line=0, names=[])  # Not yet settled.

    @property
    def has_fixed_header(self) -> bool:
        return self.sheet.header is not None

    def _possible_headers(self) -> list[Header]:
        """Each top row, as each separator would divide it; or only the format's own header."""
        if self.has_fixed_header:
            return [self.header]
        return [
            Header(row.line, row.cells, separator if len(row.cells) > 1 else NO_SEPARATOR)
            for separator in self.sheet.separators
            for row in self.sheet.top(separator)
        ]

    def has_columns(self, names: Iterable[str]) -> bool:
        """Whether one row at the top has all of these names."""
        wanted = set(map(plain, names))
        return any(wanted <= set(map(plain, each.names)) for each in self._possible_headers())

    def find_header(self, names: Names) -> bool:
        """Take the row at the top that names the most roles. False if no row names any."""
        best = max(self._possible_headers(), key=lambda each: _rank(each, names), default=None)
        if best is None or not _rank(best, names).n_roles_named:
            return False
        self.header = best
        return True

    def assume_header(self) -> None:
        """If no header has been found, take the first row with several cells filled.

        Only top rows of the table's usual width count. If none has several cells filled, take the
        first of them.
        """
        if self.header.names:
            return
        shape = self.sheet.shape()
        wide_rows = [row for row in shape.rows if row.n_filled > 1]
        candidates = wide_rows or shape.rows
        if candidates:
            self.header = Header(candidates[0].line, candidates[0].cells, shape.separator)

    def assume_no_header(self, separators: str = SEPARATORS) -> None:
        """Take every row as data, except a title in the first few rows.

        A title is made of # remarks, or of rows with one filled cell above a blank line. A
        table of one column is taken to have no title.
        """
        if self.has_fixed_header:
            return
        shape = self.sheet.shape(separators)
        rows = self.sheet.top(shape.separator)
        last_title_line = 0
        for row, next_row in pairwise(rows[: _MAX_TITLE_ROWS + 1]):
            is_remark = row.cell(0).startswith("#") and len(row.cells) != shape.width
            if shape.width == 1 or (row.n_filled > 1 and not is_remark):
                break
            is_above_blank_line = next_row.line > row.line + 1
            if is_remark or is_above_blank_line:
                last_title_line = row.line
        self.header = Header(last_title_line, [""] * shape.width, shape.separator)

    def take_header_as_data(self) -> None:
        self.header = replace(self.header, line=self.header.line - 1, names=[""] * self.width)

    @property
    def width(self) -> int:
        return self.header.width

    def error(self, line: int | None, cause: str) -> WorkbenchError:
        return self.sheet.error(line, cause)

    def unsettled(self, cause: str, *, options: Sequence[str] = ()) -> WorkbenchError:
        """An error that gives the cause and shows the header.

        `options` names the arguments, such as `text`, with which the user can choose the columns.
        """
        message = f"{cause}."
        if any(self.header.names):
            names = self.header.names[:_MAX_NAMES_SHOWN]
            message += f" The header has {', '.join(repr(name[:40]) for name in names)}."
        if options:
            message += f" Choose with {' and '.join(f'`{option}=`' for option in options)}"
            if not self.has_fixed_header:
                message += ": by name, and by number from 1 if there is no header"
            message += "."
        return self.error(self.header.line, message)

    def place(self, role: str, names: Sequence[str], *, options: Sequence[str] = ()) -> int | None:
        """Which column has one of these names. None if none has, and a refusal if several have.

        A name such as `Label (predicted)` counts among the several, but is never chosen. The
        refusal calls the column `role`, and advises the arguments that `options` names.
        """
        places = _places_named(self.header.names, names)
        if len(places) > 1:
            rivals = " and ".join(f"{n + 1} ({self.header.names[n]!r})" for n in places)
            raise self.unsettled(f"columns {rivals} could be the {role}", options=options)
        if places and plain(self.header.names[places[0]]) in map(plain, names):
            return places[0]
        return None

    def place_numbered(self, number: str) -> int:
        """The place, from 0, of the column that a user numbers from 1."""
        if not 1 <= int(number) <= self.width:
            raise self.unsettled(f"there is no column {number}: the numbers are 1 to {self.width}")
        return int(number) - 1

    def refuse_data_above(self, is_data: Callable[[Row], bool]) -> None:
        """Refuse a row above the header that is as wide as the table and that `is_data` accepts.

        A row that starts with # passes as a title, and so do a few rows above a blank line.
        """
        header_line = self.header.line
        above = [row for row in self.sheet.top(self.header.separator) if row.line < header_line]
        is_set_apart = bool(above) and above[-1].line + 1 < header_line
        if is_set_apart and len(above) <= _MAX_TITLE_ROWS:
            return
        for row in above:
            is_full = len(row.cells) >= self.width and row.n_filled >= min(self.width, 2)
            if is_full and not row.cell(0).startswith("#") and is_data(row):
                cause = f"this could be data, but {self.sheet.unit} {header_line} is like a header"
                raise self.error(row.line, f"{cause}. Start the file with the header.")

    def rows(
        self, limit: int = MAX_STRINGS, keeps_spaces: bool = False, has_quoting: bool = True
    ) -> list[Row]:
        """The rows under the header, but for repeats of it. `Sheet.body` explains the arguments."""
        rows = self.sheet.body(self.header, limit, keeps_spaces, has_quoting)
        if self.width == 1 or self.has_fixed_header:
            return rows
        # Files that were joined end to end repeat their header.
        return [row for row in rows if list(map(str.strip, row.cells)) != self.header.names]

    def require_whole(
        self, rows: Sequence[Row], places: Mapping[str, int], text_places: Iterable[int] = ()
    ) -> None:
        """Refuse a row in which the cell of one of these roles is missing, cut short or a list.

        A row that ends at one of the columns `text_places`, though the table has more columns, may
        be the first half of a text with a line break, so it is refused too.
        """
        for role, place in places.items():
            if place in self.sheet.nested_lines:
                cause = f"the {role} is a list or another compound value. Give one {role} a row."
                raise self.error(self.sheet.nested_lines[place], cause)
        places_after_texts = [place + 1 for place in text_places]
        last_place = max([*places.values(), *places_after_texts])
        n_needed = min(last_place + 1, self.width)
        self.sheet.require_whole(self.header, rows, n_needed)

    def name(self, place: int) -> str:
        """A column's name in quotes, or else its number."""
        return repr(self.header.names[place] or place + 1)

    def report(self, taken: str) -> None:
        """Print the one line that says what was read."""
        print(f"From {self.sheet.short_name}, read {taken}.")
