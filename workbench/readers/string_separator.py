"""What separates the cells of a file of strings, which may have no header and only one column."""

from collections import Counter
from collections.abc import Iterable

from workbench.readers.cells import STRING_NAMES, VALUE, Cells
from workbench.readers.tables import NO_SEPARATOR, SEPARATORS, Row, Table, filled, plain

HEADER_ROWS = 50
"""The rows in which a header is told by its name."""
_OTHER_NAMES = (
    "word example probe prompt item expression stimulus stimuli sample phrase pattern token "
    "utterance data content"
)
LOOSE_NAMES = STRING_NAMES | {name + s for name in _OTHER_NAMES.split() for s in ("", "s")}
"""Names that mark a header, though their column may hold something else."""


def commonest(widths: Iterable[int]) -> int:
    return max(Counter(widths).most_common(1), default=(0, 0))[0]


def named_header(rows: list[Row], look: Cells, wanted: str | None) -> int | None:
    """The place of the row that names a column of strings, if no data comes before it."""
    best, best_rank = None, (0, 0)
    for index, (_, cells) in enumerate(rows[:HEADER_ROWS]):
        width = filled(cells)
        keys = [cell.casefold() if look.is_string(cell) else plain(cell) for cell in cells]
        named = [n for n, c in enumerate(cells) if keys[n] in LOOSE_NAMES or c.casefold() == wanted]
        if not named or any(VALUE.fullmatch(c) for c in cells if c.casefold() != wanted):
            continue
        below = [row for _, row in rows[index + 1 : index + HEADER_ROWS]]
        above = (row[named[0]] for _, row in rows[:index] if filled(row) >= width)
        if width < commonest(map(filled, below)) or any(map(look.is_string, above)):
            continue
        under = (row[n] for row in below for n in named if n < len(row))
        if STRING_NAMES.isdisjoint(keys) and not any(map(look.is_attempt, under)):
            continue  # It is a note beside a string.
        # Of two such rows the first is a title, unless the second could be a string.
        rank = width, 0 if look.is_string(cells[named[0]]) else index + 1
        if rank > best_rank:
            best, best_rank = index, rank
    return best


def _spaces_separate(rows: list[Row], look: Cells) -> bool:
    """Whether the rows of strings all have the same words, exactly one of which is a string."""
    unquoted = ([word.strip("'") for word in cells] for _, cells in rows)
    shapes = [tuple(map(look.is_attempt, row)) for row in unquoted if any(map(look.is_string, row))]
    return len(shapes) > 1 and len(set(shapes)) == 1 and len(shapes[0]) > sum(shapes[0]) == 1


def _votes(rows: list[Row], look: Cells) -> tuple[int, int]:
    """The rows that have a string, and those of them that are split."""
    split = [len(cells) > 1 for _, cells in rows if any(map(look.is_attempt, set(cells)))]
    exact = sum(any(map(look.is_string, set(cells))) for _, cells in rows)
    return (exact, sum(split)) if 2 * sum(split) > len(split) else (-1, 0)


def find_separator(table: Table, look: Cells, wanted: str | None) -> str:
    """That of a header that names the strings, or else the one that most rows of strings have."""
    if table.declared:
        return table.declared
    spaces = [] if look.alphabet.words or look.has_spaces else [" "]
    samples = {separator: table.sample(separator) for separator in (*SEPARATORS, *spaces)}
    headers = {}
    for separator, rows in samples.items():
        if not look.distinct and (at := named_header(rows, look, wanted)) is not None:
            names, below = len(rows[at][1]), commonest(len(cells) for _, cells in rows[at + 1 :])
            if names > 1 and (below == names or (below > 1 and separator != " ")):
                headers[separator] = separator != " ", names, -rows[at][0]
    if headers:
        return max(headers, key=headers.__getitem__)
    lines = [cells[0] for _, cells in table.sample(NO_SEPARATOR)]
    votes = {
        separator: _votes(samples[separator], look)
        for separator in SEPARATORS
        if separator not in look.characters
        or not any(separator in line and look.is_string(line) for line in lines)
    }
    if fitting := [separator for separator in votes if votes[separator][0] >= 0]:
        return max(fitting, key=lambda s: (s not in look.characters, votes[s], s != ","))
    return " " if spaces and _spaces_separate(samples[" "], look) else NO_SEPARATOR
