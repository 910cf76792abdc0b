"""Finding the bracket strings in a user's text, CSV or TSV file.

Blank rows, and titles and a header above the first string, are passed over. Every other row must
give exactly one string, or the file is refused with the line and the cause.
"""

import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from workbench.data.text_files import NO_SEPARATOR, SEPARATORS, Row, read_lines, split_rows
from workbench.data.tokens import fault_in
from workbench.errors import WorkbenchError

MAX_STRINGS = 2_000_000
_SAMPLE_LINES = 2_000
_BRACKETS = re.compile(r"[()][()\s]*")
_ANY_BRACKET = re.compile(r"[()\[\]{}<>\uff08\uff09]")
_WORD = re.compile(r"[^\W\d_]{3}|[^\W\d_\x00-\xff]")
_VALUE = re.compile(r"[-+]?[\d.,]+|true|false", re.IGNORECASE)
_HOW_TO_CHOOSE = "Choose one by name or number with --column (in Python, column=)."


@dataclass(frozen=True)
class Layout:
    """Where a file keeps its strings."""

    separator: str
    column: int
    header: list[str]
    first_line: int
    width: int

    def name(self, column: int) -> str:
        named = column < len(self.header) and self.header[column]
        return repr(named) if named else f"number {column + 1}"


def _is_string(cell: str) -> bool:
    return _BRACKETS.fullmatch(cell) is not None


def _is_attempt(cell: str) -> bool:
    """A string, or a mistyped one. A title such as `Probe set (v2)` is neither."""
    brackets = len(_ANY_BRACKET.findall(cell))
    return brackets > 0 and (2 * brackets >= len("".join(cell.split())) or not _WORD.search(cell))


def _separator(lines: list[str]) -> str:
    """The one that most rows of strings have."""
    if declared := re.fullmatch(r'"?sep=(.)"?\n?', lines[0] if lines else ""):
        return declared[1]

    def votes(separator: str) -> tuple[int, int]:
        rows = [[cell.strip("\"' \t\n") for cell in line.split(separator)] for line in lines]
        widths = [len(cells) > 1 for cells in rows if any(map(_is_attempt, cells))]
        exact = sum(any(map(_is_string, cells)) for cells in rows)
        return (exact, sum(widths)) if 2 * sum(widths) > len(widths) else (-1, 0)

    best = max(SEPARATORS, key=votes)
    return best if votes(best)[0] >= 0 else NO_SEPARATOR


def _is_data(cells: list[str], example: list[str]) -> bool:
    """Whether a row above the first string has values where that string's row has them."""
    if len(cells) != len(example) or cells == [str(n) for n in range(len(cells))]:
        return False  # pandas numbers its columns when they have no names.
    filled = [(a, b) for a, b in zip(cells, example, strict=True) if _VALUE.fullmatch(b)]
    return cells == [""] or (bool(filled) and all(_VALUE.fullmatch(a) for a, _ in filled))


def find_layout(path: Path, column: str | int | None = None) -> Layout:
    lines = list(islice(read_lines(path), _SAMPLE_LINES))
    separator = _separator(lines)
    rows: list[Row] = list(islice(split_rows(read_lines(path), separator, path), _SAMPLE_LINES))
    start = next((n for n, (_, cells) in enumerate(rows) if any(map(_is_attempt, cells))), None)
    if start is None:
        for number, cells in rows:
            if _ANY_BRACKET.search(text := " ".join(cells)):
                raise WorkbenchError(f"{path}, line {number}: {text[:60]!r} {fault_in(text)}.")
        where = f" in its first {_SAMPLE_LINES:,} rows" * (len(rows) == _SAMPLE_LINES)
        raise WorkbenchError(f"{path} has no bracket strings{where}.")
    example = rows[start][1]
    while start and _is_data(rows[start - 1][1], example):
        start -= 1
    header, body = rows[start - 1][1] if start else [], [cells for _, cells in rows[start:]]
    width = max(len(header), Counter(map(len, body)).most_common(1)[0][0])

    if column is None:
        found = {n for cells in body for n, cell in enumerate(cells) if _is_string(cell)}
        index = min(found or {n for n, cell in enumerate(example) if _is_attempt(cell)})
    else:
        index = _chosen(column, header, width, path)
    return Layout(separator, index, header, rows[start][0], width)


def _chosen(column: str | int, header: list[str], width: int, path: Path) -> int:
    names = [name.casefold() for name in header]
    if isinstance(column, str) and (wanted := column.strip().casefold()) in names:
        if names.count(wanted) > 1:
            raise WorkbenchError(f"{path}: several columns are called {column!r}. Give a number.")
        return names.index(wanted)
    if str(column).isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    known = f"{', '.join(map(repr, header))}, or " if header else ""
    raise WorkbenchError(f"{path} has no column {column!r}: choose {known}a number, 1 to {width}.")


def _string_in(cells: list[str], layout: Layout, only_column: bool, keep_empty: bool) -> str:
    if any(cells[layout.width :]):
        raise WorkbenchError(f"has {len(cells)} cells, where other rows have {layout.width}.")
    if only_column and len(cells) > 1:
        others = [n for n, cell in enumerate(cells) if n != layout.column and _is_string(cell)]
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
    if len(parts) > 1 and len(string) > len(parts) and _is_string(cell):
        raise WorkbenchError(
            f"{cell[:60]!r} could be one string or {len(parts)}. Put each on its own line, with "
            "no spaces or with a space between all of its brackets."
        )
    if fault := fault_in(string):
        raise WorkbenchError(f"{string[:60]!r} {fault}.")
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
    layout, strings = find_layout(path, column), list[str]()
    for number, cells in split_rows(read_lines(path), layout.separator, path):
        if number < layout.first_line:
            continue
        if len(strings) == MAX_STRINGS:
            raise WorkbenchError(f"{path} has over {MAX_STRINGS:,} strings, the limit. Split it.")
        try:
            strings.append(_string_in(cells, layout, column is None, keep_empty))
        except WorkbenchError as error:
            raise WorkbenchError(f"{path}, line {number}: {error}") from None
    return strings
