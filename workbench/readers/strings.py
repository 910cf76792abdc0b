"""Finding the bracket strings in a user's text, CSV or TSV file.

Blank rows, and titles and a header above the first string, are passed over, with a warning if
they could be data. Every other row must give exactly one string, or the file is refused with the
line and the cause.
"""

import os
import warnings
from itertools import islice
from pathlib import Path

from workbench.data.tokens import fault_in
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.readers.string_column import Layout, find_layout
from workbench.readers.text_files import (
    is_string,
    read_lines,
    split_rows,
)

MAX_STRINGS = 2_000_000
_HOW_TO_CHOOSE = "Choose one by name or number with --column (in Python, column=)."


def _string_in(cells: list[str], layout: Layout, only_column: bool, keep_empty: bool) -> str:
    if any(cells[layout.width :]):
        raise WorkbenchError(f"has {len(cells)} cells, where other rows have {layout.width}.")
    if only_column and len(cells) > 1:
        others = [n for n, cell in enumerate(cells) if n != layout.column and is_string(cell)]
        if others:
            names = " and ".join(layout.name(n) for n in sorted([layout.column, *others]))
            raise WorkbenchError(f"columns {names} hold bracket strings. {_HOW_TO_CHOOSE}")
    cell = cells[layout.column] if layout.column < len(cells) else ""
    parts = cell.split()
    if not parts and not keep_empty:
        raise WorkbenchError(
            f"column {layout.name(layout.column)} is empty. If that means the empty string, pass "
            "--keep-empty (in Python, keep_empty=True)."
        )
    string = "".join(parts)
    if len(parts) > 1 and len(string) > len(parts) and is_string(cell):
        raise WorkbenchError(
            f"{cell[:60]!r} could be one string or {len(parts)}. Put each on its own line, with "
            "no spaces or with a space between all of its brackets."
        )
    if fault := fault_in(string):
        spaced = " (read without its spaces)" * (len(parts) > 1)
        raise WorkbenchError(f"{string[:60]!r}{spaced} {fault}.")
    return string


def read_strings(
    path: str | os.PathLike[str], column: str | int | None = None, *, keep_empty: bool = False
) -> list[str]:
    """The bracket strings of a text, CSV or TSV file, in order, repeats included.

    Args:
        path: A file of at most 2,000,000 strings and 500 MB.
        column: Needed only if several columns hold strings: a name, or a number from 1.
        keep_empty: Read an empty cell in a row that has other values as the empty string.
    """
    path = Path(path).expanduser()
    return read_as(path, find_layout(path, column), column is None, keep_empty)


def _warn_of_doubtful_rows(path: Path, layout: Layout) -> None:
    if layout.doubtful:
        rows = (f"line {n}: {' '.join(cells).strip()[:60]!r}" for n, cells in layout.doubtful[-5:])
        warnings.warn(
            f"{path}: the strings are read from line {layout.first_line}. Check that what is above "
            f"is only titles and a header ({'; '.join(rows)}).",
            WorkbenchWarning,
            stacklevel=4,
        )


def read_as(path: Path, layout: Layout, only_column: bool, keep_empty: bool) -> list[str]:
    """`read_strings` with a known layout. `only_column` refuses strings in any other column."""
    strings: list[str] = []
    too_many = WorkbenchError(f"{path} has over {MAX_STRINGS:,} strings, the limit. Split it.")
    if path.stat().st_size > 2 * MAX_STRINGS:  # Counting lines is far quicker than parsing them.
        lines = islice(read_lines(path), layout.first_line - 1, None)
        if any(islice((1 for line in lines if "(" in line or ")" in line), MAX_STRINGS, None)):
            raise too_many
    for number, cells in split_rows(read_lines(path), layout.separator, path):
        if number < layout.first_line:
            continue
        if len(strings) == MAX_STRINGS:
            raise too_many
        try:
            strings.append(_string_in(cells, layout, only_column, keep_empty))
        except WorkbenchError as error:
            raise WorkbenchError(f"{path}, line {number}: {error}") from None
    _warn_of_doubtful_rows(path, layout)
    return strings
