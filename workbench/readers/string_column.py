"""Where a user's file keeps its strings: the separator, the column and the first row."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.readers.text_files import (
    NO_SEPARATOR,
    SEPARATORS,
    Row,
    is_string,
    read_lines,
    split_rows,
)

_SAMPLE_LINES = 2_000
_ANY_BRACKET = re.compile(r"[()\[\]{}<>\uff08\uff09]")
_WORD = re.compile(r"[^\W\d_]{3}|[^\W\d_\x00-\xff]")
_OPENS_LIKE_A_STRING = re.compile(r"\)|\(\s*[()]|\([^)]*$")
_LONE_BRACKETS = re.compile(r"(?<![^\s,;|])[()]+(?![^\s,;|])")
_NOT_A_VALUE = re.compile(r"nan|n/?a|null|none|#[\w/]+[?!]|#n/a", re.IGNORECASE)
_VALUE = re.compile(r"[-+]?[\d.,]+|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """Where a file keeps its strings."""

    separator: str
    column: int
    header: list[str]
    first_line: int
    width: int
    doubtful: list[Row]
    """Rows that are passed over as titles or a header, but could be data."""

    def name(self, column: int) -> str:
        named = column < len(self.header) and self.header[column]
        return repr(named) if named else f"number {column + 1}"


def _mostly_brackets(cell: str) -> bool:
    return 2 * len(_ANY_BRACKET.findall(cell)) > len("".join(cell.split()))


def _is_attempt(cell: str) -> bool:
    """A string, or a mistyped one. A title such as `Probe set (v2)` is neither."""
    if not _ANY_BRACKET.search(cell):
        return False
    return (
        _mostly_brackets(cell) or bool(_OPENS_LIKE_A_STRING.match(cell)) or not _WORD.search(cell)
    )


def _spaces_separate(lines: list[str]) -> bool:
    """Whether the rows of strings all have the same words, exactly one of which has brackets."""
    rows = ([word.strip("\"'") for word in line.split()] for line in lines)
    shapes = [
        tuple(bool(_ANY_BRACKET.search(word)) for word in words)
        for words in rows
        if any(map(is_string, words))
    ]
    return len(shapes) > 1 and len(set(shapes)) == 1 and len(shapes[0]) > sum(shapes[0]) == 1


def _separator(lines: list[str]) -> str:
    """The one that most rows of strings have."""
    if declared := re.fullmatch(r'"?sep=(.)"?\n?', lines[0] if lines else ""):
        return declared[1]

    def votes(separator: str) -> tuple[int, int]:
        rows = [[cell.strip("\"' \t\n") for cell in line.split(separator)] for line in lines]
        widths = [len(cells) > 1 for cells in rows if any(map(_is_attempt, cells))]
        exact = sum(any(map(is_string, cells)) for cells in rows)
        return (exact, sum(widths)) if 2 * sum(widths) > len(widths) else (-1, 0)

    best = max(SEPARATORS, key=votes)
    if votes(best)[0] >= 0:
        return best
    return " " if _spaces_separate(lines) else NO_SEPARATOR


def _is_data(cells: list[str], example: list[str], column: int) -> bool:
    """Whether a row above the first string has values where that string's row has them."""
    if len(cells) < len(example) and all(map(_VALUE.fullmatch, cells)):
        return True  # An empty string at either end of a row can take its separator with it.
    if len(cells) != len(example) or cells == [str(n) for n in range(len(cells))]:
        return False  # pandas numbers its columns when they have no names.
    filled = [a for a, b in zip(cells, example, strict=True) if _VALUE.fullmatch(b)]
    has_values = bool(filled) and all(map(_VALUE.fullmatch, filled))
    return cells == [""] or has_values or bool(_NOT_A_VALUE.fullmatch(cells[column]))


def _first_data_row(rows: list[Row], first_string: int, column: int) -> int:
    """Rows just above the first string may be data that lack a string, and must not be skipped."""
    start, example = first_string, rows[first_string][1]
    while start and _is_data(rows[start - 1][1], example, column):
        start -= 1
    # The header is the topmost of the fullest rows that touch the data. Titles are sparser, or
    # stand apart from it.
    # pandas leaves the first name blank, which matters where no number marks the data.
    fullest, all_text = 0, column > 0 and not any(map(_VALUE.fullmatch, example))
    for index in reversed(range(start)):
        number, cells = rows[index]
        if len(cells) != len(example) or (fullest and number + 1 < rows[index + 1][0]):
            break
        filled = len(cells) if all_text and all(cells[1:]) else sum(map(bool, cells))
        if cells[column] and filled >= fullest and (filled > 1 or column > 0):
            start = index + 1
        fullest = max(fullest, filled)
    return start


def _doubtful(rows: list[Row], start: int, column: int, separator: str) -> list[Row]:
    """The rows above the data, unless they are plainly a header under plain titles."""
    if not start:
        return []
    above, (line, header) = rows[:start], rows[start - 1]
    short = separator == " " and len(header) < len(rows[start][1])
    nameless = (short or header[column : column + 1] == [""]) and line + 1 == rows[start][0]
    crowded = False
    if start > 1:
        previous_line, previous = rows[start - 2]
        as_full = sum(map(bool, previous)) >= min(2, sum(map(bool, header)))
        crowded = as_full and previous_line + 1 == line
    has_string = any(_LONE_BRACKETS.search(cell) for _, cells in above for cell in cells)
    return above if nameless or crowded or has_string else []


def find_layout(path: Path, column: str | int | None = None) -> Layout:
    separator = _separator(list(islice(read_lines(path), _SAMPLE_LINES)))
    rows: list[Row] = list(islice(split_rows(read_lines(path), separator, path), _SAMPLE_LINES))
    cells_in_order = [(n, cell) for _, cells in rows for n, cell in enumerate(cells)]
    tests = is_string, _is_attempt, _ANY_BRACKET.search
    found = next((n for test in tests for n, cell in cells_in_order if test(cell)), None)
    if found is None:
        where = f" in its first {_SAMPLE_LINES:,} rows" * (len(rows) == _SAMPLE_LINES)
        raise WorkbenchError(f"{path} has no bracket strings{where}.")

    def has_a_string(cells: list[str]) -> bool:
        return any(map(_mostly_brackets, cells)) or any(map(_is_attempt, cells[found : found + 1]))

    start = next((n for n, (_, cells) in enumerate(rows) if has_a_string(cells)), 0)
    if found < len(rows[start][1]):
        start = _first_data_row(rows, start, found)
    header, body = rows[start - 1][1] if start else [], [cells for _, cells in rows[start:]]
    width = max(len(header), Counter(map(len, body)).most_common(1)[0][0])
    if any(any(cells[len(header) : width]) for cells in body):
        # R leaves out the first name, and people the last, so no name can be trusted.
        header = []
    index = found if column is None else _chosen(column, header, width, path)
    doubtful = _doubtful(rows, start, found, separator)
    return Layout(separator, index, header, rows[start][0], width, doubtful)


def _chosen(column: str | int, header: list[str], width: int, path: Path) -> int:
    names = [name.casefold() for name in header]
    if isinstance(column, str) and (wanted := column.strip().casefold()) in names:
        if names.count(wanted) > 1:
            raise WorkbenchError(f"{path}: several columns are called {column!r}. Give a number.")
        return names.index(wanted)
    if str(column).isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    known = f"Choose {', '.join(map(repr, header))}, or"
    if not header:
        known = "No header names every column, so choose"
    raise WorkbenchError(f"{path} has no column {column!r}. {known} a number, 1 to {width}.")
