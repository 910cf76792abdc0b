"""Where a user's file keeps its strings: the column and the first row."""

import re
from collections import Counter
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.readers.cells import MISSING, STRING_NAMES, VALUE, Cells
from workbench.readers.string_separator import HEADER_ROWS, LOOSE_NAMES, commonest, named_header
from workbench.readers.tables import NO_SEPARATOR, SAMPLE_ROWS, SEPARATORS, Row, Table, plain


@dataclass(frozen=True)
class Layout:
    """Where a file keeps its strings."""

    column: int
    chosen: bool
    """Whether the user or the header chose the column, so that others may hold strings too."""
    header: list[str]
    first_line: int
    width: int
    doubtful: list[Row]
    """Rows that are passed over as titles or a header, but could be data."""
    suspect: list[Row]
    """Rows that are read as data, but could be a header."""

    def name(self, column: int) -> str:
        named = column < len(self.header) and self.header[column]
        return repr(named) if named else f"number {column + 1}"


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _is_numbering(cells: list[str]) -> bool:
    """pandas numbers its columns when they have no names."""
    names = cells[1:] if len(cells) > 1 and not cells[0] else cells
    return names == [str(n) for n in range(len(names))]


def _is_data(cells: list[str], example: list[str], column: int) -> bool:
    """Whether a row above the first string has values where that string's row has them."""
    if len(cells) < len(example) and all(map(VALUE.fullmatch, cells)):
        return True  # An empty string at either end of a row can take its separator with it.
    if len(cells) != len(example) or _is_numbering(cells):
        return False
    values = [a for a, b in zip(cells, example, strict=True) if VALUE.fullmatch(b)]
    has_values = bool(values) and all(map(VALUE.fullmatch, values))
    return cells == [""] or has_values or bool(MISSING.fullmatch(cells[column]))


def _names_values(rows: list[Row], index: int, column: int) -> bool:
    """Whether a row has words above another column's numbers, as only a header does."""
    below = [cells for _, cells in rows[index + 1 : index + HEADER_ROWS]]
    return bool(below) and any(
        n != column
        and name[:1].isalpha()
        and not (VALUE.fullmatch(name) or MISSING.fullmatch(name))
        and all(VALUE.fullmatch(_cell(cells, n)) for cells in below)
        for n, name in enumerate(rows[index][1])
    )


def _first_data_row(rows: list[Row], look: Cells, column: int) -> int:
    """Rows just above the first string may be data that lack a string, and must not be skipped."""

    def has_a_string(index: int) -> bool:
        cells = rows[index][1]
        if look.distinct:
            return any(map(look.mostly_symbols, cells)) or look.is_attempt(_cell(cells, column))
        is_header = index < HEADER_ROWS and _names_values(rows, index, column)
        return look.is_attempt(_cell(cells, column)) and not is_header

    start = next(filter(has_a_string, range(len(rows))), 0)
    if column >= len(example := rows[start][1]):
        return start
    while start and _is_data(rows[start - 1][1], example, column):
        start -= 1
    # The header is the topmost of the fullest rows that touch the data. Titles are sparser, or
    # stand apart from it.
    # pandas leaves the first name blank, which matters where no number marks the data.
    fullest, all_text = 0, column > 0 and not any(map(VALUE.fullmatch, example))
    for index in reversed(range(start)):
        number, cells = rows[index]
        if len(cells) != len(example) or (fullest and number + 1 < rows[index + 1][0]):
            break
        filled = len(cells) if all_text and all(cells[1:]) else sum(map(bool, cells))
        if cells[column] and filled >= fullest and (filled > 1 or column > 0):
            start = index + 1
        fullest = max(fullest, filled)
    return start


def _could_be_data(rows: list[Row], start: int, look: Cells, column: int, separator: str) -> bool:
    """Whether the rows above the data are anything but a plain header under plain titles."""
    (line, header), titles = rows[start - 1], rows[: start - 1]
    name = _cell(header, column)
    if separator == NO_SEPARATOR and any(
        s in name for s in look.characters.intersection(SEPARATORS)
    ):
        return True  # It may name columns, whose separator is read as a symbol.
    if not look.distinct:
        if any(look.is_attempt(_cell(cells, column)) for _, cells in titles):
            return True
        known, above_values = plain(name) in LOOSE_NAMES, _names_values(rows, start - 1, column)
        if above_values or (known and len(header) > 1 and not look.is_string(name)):
            return False
        if look.is_string(name) or (look.like_names and not known):
            return True
    short = separator == " " and len(header) < len(rows[start][1])
    if (short or header[column : column + 1] == [""]) and line + 1 == rows[start][0]:
        return True
    touching = titles[-1][1] if titles and titles[-1][0] + 1 == line else []
    if touching and sum(map(bool, touching)) >= min(2, sum(map(bool, header))):
        return True
    words = (word for _, cells in rows[:start] for c in cells for word in re.split(r"[\s,;|]", c))
    return look.distinct and (look.is_string(name[:1]) or any(map(look.is_string, words)))


def _likeliest_column(table: Table, rows: list[Row], look: Cells) -> int:
    for test in look.is_string, look.is_attempt, look.has_symbol:
        passing = (
            (n, cell) for _, cells in rows for n, cell in enumerate(cells) if cell and test(cell)
        )
        if counts := Counter(n for n, cell in passing for _ in cell[:50]):  # Labels are short.
            return next(iter(counts)) if look.distinct else counts.most_common(1)[0][0]
    where = f" in its first {SAMPLE_ROWS:,} rows" * (len(rows) == SAMPLE_ROWS)
    top = f": line {rows[0][0]} is {' '.join(rows[0][1])[:60]!r}" if rows else ""
    raise WorkbenchError(f"{table.path} has no {look.noun}{where}{top}.")


def find_layout(
    table: Table, rows: list[Row], separator: str, look: Cells, column: str | int | None
) -> Layout:
    """`rows` are the file's first. A header's name decides where the cells' looks cannot."""
    wanted = column.strip().casefold() if isinstance(column, str) else None
    named = None if look.distinct else named_header(rows, look, wanted)
    if named is None:
        found = _likeliest_column(table, rows, look)
        start, by_name = _first_data_row(rows, look, found), []
    elif (start := named + 1) == len(rows):
        raise table.error(rows[named][0], "there are no strings under this header.")
    else:
        by_name = [n for n, name in enumerate(rows[named][1]) if plain(name) in STRING_NAMES]
        found = by_name[0] if len(by_name) == 1 else _likeliest_column(table, rows[start:], look)
    header, body = rows[start - 1][1] if start else [], [cells for _, cells in rows[start:]]
    width = max(len(header), commonest(map(len, body)))
    if named is not None:
        width = len(header)
    elif any(any(cells[len(header) : width]) for cells in body):
        # R leaves out the first name, and people the last, so no name can be trusted.
        header = []
    index = found if column is None else _chosen(table, column, header, width)
    judged = found if look.distinct else index
    certain = start > 0 and _cell(header, index).casefold() == wanted and not look.distinct
    doubt = start > 0 and not certain and _could_be_data(rows, start, look, judged, separator)
    # A lone name may be a title, with the header under it.
    last_suspect = HEADER_ROWS if named is None else start + (width == 1 and not certain)
    suspect = [
        (line, cells)
        for line, cells in (rows[start:last_suspect])
        if _cell(cells, index).casefold() in LOOSE_NAMES
        or (line == 1 and _is_numbering(cells) and table.path.suffix.lower() in (".csv", ".tsv"))
    ]
    chosen = column is not None or len(by_name) == 1
    return Layout(index, chosen, header, rows[start][0], width, rows[: start * doubt], suspect)


def _chosen(table: Table, column: str | int, header: list[str], width: int) -> int:
    names, path = [name.casefold() for name in header], table.path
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
