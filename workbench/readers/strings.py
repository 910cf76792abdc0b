"""Finding a task's strings in a user's text, CSV or TSV file.

Blank rows, and titles and a header above the first string, are passed over, with a warning if
they could be data. Every other row must give exactly one string, or the file is refused with the
line and the cause.
"""

import os
import warnings
from collections.abc import Iterator
from itertools import islice

from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.readers.cells import VALUE, Cells
from workbench.readers.string_column import Layout, find_layout
from workbench.readers.string_separator import find_separator
from workbench.readers.tables import NO_SEPARATOR, SAMPLE_ROWS, Row, Table
from workbench.tasks.lookup import TaskLike, find_task

MAX_STRINGS = 2_000_000
_HOW_TO_CHOOSE = "Choose one by name or number with --column (in Python, column=)."


def _string_in(cells: list[str], layout: Layout, look: Cells, keep_empty: bool) -> str:
    if len(cells) > layout.width and "".join(cells[layout.width :]).strip():
        raise WorkbenchError(f"has {len(cells)} cells, where other rows have {layout.width}.")
    cell = cells[layout.column] if layout.column < len(cells) else ""
    if not layout.chosen and len(cells) > 1:
        # Labels can pass for strings of digits, beside real strings that are all mistyped.
        rival = look.mostly_symbols if VALUE.fullmatch(cell) else look.is_string
        if others := [n for n, c in enumerate(cells) if c and n != layout.column and rival(c)]:
            names = " and ".join(layout.name(n) for n in sorted([layout.column, *others])[:5])
            raise WorkbenchError(f"columns {names} hold {look.noun}. {_HOW_TO_CHOOSE}")
    if not cell and not keep_empty:
        raise WorkbenchError(
            f"column {layout.name(layout.column)} is empty. If that means the empty string, pass "
            "--keep-empty (in Python, keep_empty=True)."
        )
    return look.string_in(cell)


def _quoted(rows: list[Row]) -> str:
    return "; ".join(f"line {n}: {' '.join(cells).strip()[:60]!r}" for n, cells in rows[-5:])


def _doubts(layout: Layout, guessed_symbol: str | None) -> Iterator[str]:
    if guessed_symbol and not layout.chosen:
        yield (
            f"{guessed_symbol!r} is taken to separate columns, though it is also in the task's "
            f"symbols, and the strings are read from column {layout.name(layout.column)}."
        )
    if layout.doubtful:
        yield (
            f"the strings are read from line {layout.first_line}. Check that what is above is only "
            f"titles and a header ({_quoted(layout.doubtful)}). A header `string`, chosen with "
            "--column string (in Python, column=), leaves no doubt."
        )
    if layout.suspect:
        yield (
            f"what could be a header is read as a string ({_quoted(layout.suspect)}). If it is "
            "one, call the column `string` and remove the rows above it."
        )


def _refuse_early(table: Table, too_many: WorkbenchError) -> None:
    """Counting lines is far quicker than reading them. Only quotes can join lines in one row."""
    limit, rows = MAX_STRINGS + SAMPLE_ROWS, (1 for s in table.lines() if s.strip(",;| \t\n"))
    if table.text.count("\n") > limit and '"' not in table.text and any(islice(rows, limit, None)):
        raise too_many


def find_strings(
    path: str | os.PathLike[str], column: str | int | None, keep_empty: bool, task: TaskLike | None
) -> tuple[list[str], str]:
    """`read_strings`, and where they were, such as "column 's', from line 3"."""
    look, table = Cells(find_task(task).alphabet), Table(path)
    too_many = WorkbenchError(
        f"{table.path} has over {MAX_STRINGS:,} strings, the limit. Split it."
    )
    _refuse_early(table, too_many)
    wanted = column.strip().casefold() if isinstance(column, str) else None
    separator = find_separator(table, look, wanted)
    is_csv = separator != NO_SEPARATOR or table.path.suffix.lower() in (".csv", ".tsv")

    def rows(spaces: bool) -> Iterator[Row]:
        quotes = is_csv or '"' not in look.characters
        return table.rows(
            separator, lambda cells: any(map(look.is_string, cells)), spaces=spaces, quotes=quotes
        )

    layout = find_layout(table, list(islice(rows(False), SAMPLE_ROWS)), separator, look, column)
    strings: list[str] = []
    for line, cells in rows(look.has_spaces):
        if line < layout.first_line:
            continue
        if len(strings) == MAX_STRINGS:
            raise too_many
        try:
            strings.append(_string_in(cells, layout, look, keep_empty))
        except WorkbenchError as error:
            raise table.error(line, error) from None
    guessed_symbol = separator if separator in look.characters - {table.declared} else None
    for doubt in _doubts(layout, guessed_symbol):
        warnings.warn(f"{table.path}: {doubt}", WorkbenchWarning, stacklevel=3)
    return strings, f"column {layout.name(layout.column)}, from line {layout.first_line}"


def read_strings(
    path: str | os.PathLike[str],
    column: str | int | None = None,
    *,
    keep_empty: bool = False,
    task: TaskLike | None = None,
) -> list[str]:
    """The strings of a text, CSV or TSV file, in order, repeats included.

    Args:
        path: A file of at most 2,000,000 strings and 500 MB.
        column: Needed only if several columns hold strings: a name, or a number from 1.
        keep_empty: Read an empty cell in a row that has other values as the empty string.
        task: Whose symbols the strings have, such as `pop.task`. By default, the default task's.
    """
    return find_strings(path, column, keep_empty, task)[0]
