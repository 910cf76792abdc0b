"""What separates the cells of a file of strings, which may have no header and only one column."""

from collections import Counter
from collections.abc import Iterable

from workbench.readers.cells import STRING_NAMES, VALUE, Cells
from workbench.readers.tables import NO_SEPARATOR, SEPARATORS, Row, Table, filled, plain

HEADER_ROWS = 50
"""The rows in which a header is told by its name."""
LOOSE_NAMES = STRING_NAMES | {
    name + plural
    for name in ("word", "example", "probe", "prompt", "item", "expression", "stimulus", "sample")
    for plural in ("", "s")
}
"""Names that mark a header, though their column may hold something else."""


def commonest(widths: Iterable[int]) -> int:
    return max(Counter(widths).most_common(1), default=(0, 0))[0]


def named_header(rows: list[Row], look: Cells, wanted: str | None) -> int | None:
    """The place of the row that names a column of strings, if no data comes before it."""
    best, best_rank = None, (0, 0)
    for index, (_, cells) in enumerate(rows[:HEADER_ROWS]):
        width = filled(cells)
        named = [
            n for n, c in enumerate(cells) if plain(c) in LOOSE_NAMES or c.casefold() == wanted
        ]
        if not named or any(VALUE.fullmatch(c) for c in cells if c.casefold() != wanted):
            continue
        below = commonest(filled(later) for _, later in rows[index + 1 : index + HEADER_ROWS])
        above = (row for _, row in rows[:index] if filled(row) >= width and row[named[0]])
        if width < below or any(look.is_string(row[named[0]]) for row in above):
            continue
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


def _votes(rows: list[Row], look: Cells) -> tuple[int, int, int]:
    """The rows that have a string, those of them that are split, and the strings."""
    split = [len(cells) > 1 for _, cells in rows if any(map(look.is_attempt, cells))]
    strings = [sum(map(look.is_string, cells)) for _, cells in rows]
    if 2 * sum(split) <= len(split):
        return -1, 0, 0
    return sum(map(bool, strings)), sum(split), sum(strings)


def find_separator(table: Table, look: Cells, wanted: str | None) -> str:
    """That of a header that names the strings, or else the one that most rows of strings have."""
    if table.declared:
        return table.declared
    spaces = [] if look.alphabet.words or look.has_spaces else [" "]
    samples = {separator: table.sample(separator) for separator in (*SEPARATORS, *spaces)}
    for separator, rows in samples.items():
        if not look.distinct and (at := named_header(rows, look, wanted)) is not None:
            names, below = len(rows[at][1]), commonest(len(cells) for _, cells in rows[at + 1 :])
            if names > 1 and (below == names or (below > 1 and separator != " ")):
                return separator
    lines = [cells[0] for _, cells in table.sample(NO_SEPARATOR)]
    votes = {
        separator: _votes(samples[separator], look)
        for separator in SEPARATORS
        if separator not in look.characters
        or not any(separator in line and look.is_string(line) for line in lines)
    }
    if votes and votes[best := max(votes, key=votes.__getitem__)][0] >= 0:
        return best
    return " " if spaces and _spaces_separate(samples[" "], look) else NO_SEPARATOR
