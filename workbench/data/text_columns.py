"""Which columns of a table hold its texts."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from workbench.data.formats.sheet import NUMBER, Row
from workbench.data.table import Table, plain
from workbench.data.words import has_unspaced_script
from workbench.errors import WorkbenchError
from workbench.spreadsheets import PAIR_SUFFIX

Column = str | int
"""A column's name, or its number from 1."""
TextColumns = Column | Sequence[Column]
"""The column of the texts, or the two columns of a pair."""

TEXT_ROLES = "text", "text_pair"
TEXT_NAMES = [
    name + plural
    for name in ("string", "text", "sentence", "sequence", "seq", "input")
    for plural in ("", "s")
]
PAIR_NAMES = [name + PAIR_SUFFIX for name in TEXT_NAMES]

_HALF_OF_PAIR = re.compile(r"premise|hypothesis|question|(text|sentence|question|string)[12ab]")
"""The names that published pairs go by."""
_MIN_PROSE_WORDS = 3
"""Names of people, places and classes mostly have fewer."""
_MIN_UNSPACED_PROSE = 6
"""The same, in characters, for a script without spaces."""
_MIN_DISTINCT_SHARE = 0.05
"""A column with fewer different values names a category. A premise recurs, but not that often."""
_LETTER = re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class Preferences:
    """What is known of the training table, as a help in reading another table beside it.

    Attributes:
        text: The training table's column of texts, or the two of a pair. They apply only if the
            other table has them.
        label: The training table's column of labels, likewise.
        classes: If no name settles which column has the labels, the column of these values does.
    """

    text: TextColumns | None = None
    label: Column | None = None
    classes: Sequence[str] = ()


def text_roles(text: TextColumns | None, option: str = "text") -> dict[str, str]:
    """The columns that the user chose, by role: none, `text`, or `text` and `text_pair`.

    `option` is what an error calls the user's argument.
    """
    if text is None:
        return {}
    columns = list(map(str, text)) if isinstance(text, list | tuple) else [str(text)]
    if len(columns) > len(TEXT_ROLES) or len(set(columns)) < len(columns):
        raise WorkbenchError(f"`{option}=` names one column or the two of a pair, not {text!r}.")
    return dict(zip(TEXT_ROLES, columns, strict=False))


def are_numbers(columns: Collection[str]) -> bool:
    """Whether the columns are chosen by number. Beside a name, digits are a name too."""
    return bool(columns) and all(column.isdecimal() for column in columns)


def preference_applies(table: Table, columns: Collection[str]) -> bool:
    """Whether the table has these columns. False if `columns` is empty.

    Numbers apply only to a table of several columns that seems to have no header.
    """
    if not are_numbers(columns):
        return bool(columns) and table.has_columns(columns)
    if any(table.header.names) or any(table.has_columns([name]) for name in TEXT_NAMES):
        return False
    shape = table.sheet.shape()
    if shape.width < max(2, *map(int, columns)):
        return False
    # The first row must look like data, and not like a header.
    return any(is_prose(cell) or NUMBER.fullmatch(cell) for cell in shape.rows[0].cells)


def has_letter(cell: str) -> bool:
    return _LETTER.search(cell) is not None


def is_prose(cell: str) -> bool:
    """Whether a cell is long enough to be running text, and not a name or a number."""
    if len(cell.split(maxsplit=_MIN_PROSE_WORDS)) >= _MIN_PROSE_WORDS:
        return has_letter(cell)
    return len(cell) >= _MIN_UNSPACED_PROSE and not cell.isascii() and has_unspaced_script(cell)


def holds_prose(rows: Sequence[Row], place: int, n_classes: int = 1) -> bool:
    """Whether over half of a column's cells are running text, and the cells vary enough.

    A column with no more distinct values than there are classes only describes the classes.
    """
    cells = [row.cell(place) for row in rows]
    n_distinct = len(set(cells))
    if n_distinct <= n_classes or n_distinct < _MIN_DISTINCT_SHARE * len(cells):
        return False
    return 2 * sum(map(is_prose, cells)) > len(cells)


def note_on_other_texts(
    table: Table, rows: Sequence[Row], places: Mapping[str, int], option: str, n_classes: int = 1
) -> str:
    """Words for the report on other columns of texts, where the user chose no column.

    The result is empty if there is no such column, or if a pair is read. If the column that is read
    is called just `text`, and no other is named as half of a pair, the result names the columns
    that were passed over. In any other case the table is refused, with the advice to use `option`.
    """
    if "text_pair" in places:
        return ""
    text_place = places["text"]
    others = [place for place in range(table.width) if place not in places.values()]
    halves = [
        place
        for place in others
        if _HALF_OF_PAIR.fullmatch(plain(table.header.names[place]))
        and any(has_letter(row.cell(place)) for row in rows)
    ]
    rivals = halves or [place for place in others if holds_prose(rows, place, n_classes)]
    if not rivals:
        return ""
    if plain(table.header.names[text_place]) == "text" and not halves:
        return f"; passed over the other text in column {' and '.join(map(table.name, rivals))}"
    names = " and ".join(map(table.name, sorted([text_place, *rivals])))
    cause = f"columns {names} hold texts, of which one may be meant, or two as a pair"
    raise table.unsettled(cause, options=[option])
