"""A user's strings without labels: one a line, or a column of a table, or two for pairs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.data.config import MAX_STRINGS
from workbench.data.examples import Example
from workbench.data.formats.lookup import TableLike
from workbench.data.formats.sheet import NUMBER, SEPARATORS, Header, Row
from workbench.data.table import Table, plain
from workbench.data.text_columns import (
    PAIR_NAMES,
    TEXT_NAMES,
    Preferences,
    TextColumns,
    are_numbers,
    has_letter,
    holds_prose,
    note_on_other_texts,
    preference_applies,
    text_roles,
)
from workbench.data.tokens import Alphabet

_PROSE_NAMES = [
    name + plural
    for name in ("review", "comment", "tweet", "message", "utterance", "document", "prompt")
    for plural in ("", "s")
]
"""What else a column of free text may be called. With other symbols, these could be strings."""
_LIKELY_NAME = re.compile(r"(code|word|name|item|example|sample|prompt|phrase|review|data)s?")
_NUMBERED_HEADER = re.compile(r",?0(,1(,2(,3.*)?)?)?")
"""The header that pandas writes for columns without names."""
_MIN_SYMBOLS_TO_SPELL = 10
"""A task with fewer symbols can hardly spell a column's name by chance."""
_N_SYMBOLS_CHECKED = 100
_MOSTLY_READABLE = 0.5
"""The share of a cell that must be the task's symbols for it to count as one of its strings."""
_BARELY_READABLE = 0.01
"""The same, in a table of one column, for a line with no blank line under it. Such a line is more
likely a faulty string than a title."""


def spaces_are_symbols(alphabet: Alphabet | None) -> bool:
    return alphabet is not None and " " in alphabet.symbols


def _reads_any_text(alphabet: Alphabet) -> bool:
    """Whether the alphabet is for free text. No made-up language is expected to have a snowman."""
    return not alphabet.fault_in("\N{SNOWMAN}")


def string_in(table: Table, line: int, cell: str, alphabet: Alphabet | None) -> str:
    """The string that a cell stands for, or a refusal that says why there is none.

    Without an alphabet, the cell only has its spacing tidied.
    """
    parts = cell.split()
    if alphabet is None:
        return " ".join(parts)
    string = alphabet.tidy(cell)
    fault = alphabet.fault_in(string)
    if fault:
        raise table.error(line, f"{string[:60]!r} {fault}.")
    # Such as "(( ))": spaces were dropped, and they stood between only some of the symbols.
    has_uneven_spaces = 1 < len(parts) < len(string) and string == "".join(parts)
    if has_uneven_spaces:
        raise table.error(
            line,
            f"{cell[:60]!r} could be one string or {len(parts)}. Put each on its own line, with no "
            f"spaces or with a space between all of its {alphabet.unit}s.",
        )
    return string


def example_in(table: Table, row: Row, places: Sequence[int], alphabet: Alphabet | None) -> Example:
    """The string in one column of a row, or the pair in two."""
    first = string_in(table, row.line, row.cells[places[0]], alphabet)
    if len(places) == 1:
        return first
    return first, string_in(table, row.line, row.cells[places[1]], alphabet)


def _readable_share(cell: str, alphabet: Alphabet) -> float:
    """The share of a cell's first 100 symbols that the task reads, as written or in lower case.

    It is 0 for an empty cell.
    """
    symbols = cell.split() if alphabet.words else "".join(cell.split())
    is_readable = [
        not alphabet.fault_in(symbol) or not alphabet.fault_in(symbol.lower())
        for symbol in symbols[:_N_SYMBOLS_CHECKED]
    ]
    return sum(is_readable) / max(len(is_readable), 1)


def _separators_for(table: Table, alphabet: Alphabet) -> str:
    """The separators that may divide this table's lines: the tab, and any that is no symbol.

    In a CSV file of free text every separator may, since quotes protect a separator within a text.
    """
    if _reads_any_text(alphabet) and not table.sheet.is_plain_text:
        return SEPARATORS
    return "".join(each for each in SEPARATORS if each == "\t" or alphabet.fault_in(each))


def _is_numbered_header(row: Row) -> bool:
    return _NUMBERED_HEADER.fullmatch(",".join(row.cells)) is not None


def _may_be_header(table: Table, row: Row, alphabet: Alphabet, by_number: bool) -> bool:
    """Whether a first row that the task can read could as well be the names of the columns.

    `by_number` is whether the user chose the columns by number, which suggests there is no header.
    """
    if _LIKELY_NAME.fullmatch(plain(row.cell(0))):
        return True
    if table.sheet.is_plain_text:
        return False
    if _is_numbered_header(row):
        return True
    if by_number or len(alphabet.symbols) < _MIN_SYMBOLS_TO_SPELL:
        return False
    # A name is one word, or up to three words in a table of free text.
    name_pattern = r"\w+( \w+){0,2}" if _reads_any_text(alphabet) else r"\w+"
    cells = filter(None, row.cells)
    return all(re.fullmatch(name_pattern, cell) and not NUMBER.fullmatch(cell) for cell in cells)


def _settle_unnamed_header(table: Table, alphabet: Alphabet, by_number: bool) -> None:
    """Set `table.header`, where no row has a name that is known.

    The header is the last row before the data starts, or no row if the data starts at once. A first
    row that could be either header or data is refused.
    """
    separators = _separators_for(table, alphabet)
    shape = table.sheet.shape(separators)
    table.assume_no_header(separators)
    rows = [row for row in shape.rows if row.line > table.header.line]
    filled_lines = {row.line for row in rows}
    for row in rows:
        is_set_apart = row.line + 1 not in filled_lines and row is not rows[-1]
        least_share = _MOSTLY_READABLE if shape.width > 1 or is_set_apart else _BARELY_READABLE
        as_header = Header(row.line, row.cells, shape.separator)
        has_string = any(_readable_share(cell, alphabet) >= least_share for cell in row.cells)
        if has_string:
            if not any(table.header.names) and _may_be_header(table, row, alphabet, by_number):
                table.header = as_header  # So that the refusal shows this row.
                advice = "A header that calls the column `text` settles that"
                cause = f"this may be a header or data. {advice}"
                raise table.unsettled(cause, options=["column"])
            return
        has_values = any(map(NUMBER.fullmatch, row.cells)) or not any(map(has_letter, row.cells))
        if has_values and not _is_numbered_header(row):
            return  # Numbers or marks are data, and not names.
        # The first name may be empty, as that of an index is.
        is_under_header = table.header.line + 1 == row.line and all(table.header.names[1:])
        if shape.width > 1 and is_under_header:
            return  # This row's string is faulty, and will be refused.
        table.header = as_header  # Unless a later row takes its place.


def _only_column_of_strings(table: Table, alphabet: Alphabet) -> int:
    """The table's only column, or else the only column that holds the task's strings.

    Where the format names its columns and the task reads free text, a column of prose goes before
    the others. If no column is left, or several are, the table is refused.
    """
    if table.width == 1:
        return 0
    top = table.sheet.top(table.header.separator)
    rows = [row for row in top if row.line > table.header.line and len(row.cells) == table.width]
    places = [
        place
        for place in range(table.width)
        if any(_readable_share(row.cell(place), alphabet) > _MOSTLY_READABLE for row in rows)
    ]
    if table.has_fixed_header and _reads_any_text(alphabet) and len(places) > 1:
        prose_places = [place for place in places if holds_prose(rows, place)]
        places = prose_places or places
    if len(places) == 1:
        return places[0]
    names = " and ".join(map(table.name, places))
    which = f"columns {names} hold" if places else "no column holds"
    advice = "A header that calls one column `text` settles that"
    raise table.unsettled(f"{which} the task's {alphabet.unit}s. {advice}", options=["column"])


def _named_columns(table: Table, chosen: Mapping[str, str]) -> dict[str, int]:
    """Find the header, and the columns that were chosen by name. An absent name is refused."""
    table.find_header({role: [name] for role, name in chosen.items()})
    places = {}
    for role, name in chosen.items():
        place = table.place(role, [name], options=["column"])
        if place is None:
            table.assume_header()
            raise table.unsettled(f"there is no column {name!r}", options=["column"])
        places[role] = place
    return places


def _numbered_columns(
    table: Table, chosen: Mapping[str, str], alphabet: Alphabet
) -> dict[str, int]:
    """The columns that were chosen by number. A header is still looked for, to skip it."""
    if not table.has_fixed_header and not table.find_header({"text": TEXT_NAMES}):
        _settle_unnamed_header(table, alphabet, by_number=True)
    return {role: table.place_numbered(number) for role, number in chosen.items()}


def _usual_columns(table: Table, alphabet: Alphabet) -> dict[str, int]:
    """Settle the header, and find the texts' columns by the usual names, or else by their cells."""
    name_lists = [TEXT_NAMES, _PROSE_NAMES] if _reads_any_text(alphabet) else [TEXT_NAMES]
    for names in name_lists:
        if not table.find_header({"text": names}):
            continue
        place = table.place("text", names, options=["column"])
        if place is not None:
            pair_place = table.place("second text", PAIR_NAMES, options=["column"])
            if pair_place is None:
                return {"text": place}
            return {"text": place, "text_pair": pair_place}
    if not table.has_fixed_header:
        _settle_unnamed_header(table, alphabet, by_number=False)
    return {"text": _only_column_of_strings(table, alphabet)}


def _find_columns(table: Table, chosen: Mapping[str, str], alphabet: Alphabet) -> dict[str, int]:
    if not chosen:
        return _usual_columns(table, alphabet)
    if are_numbers(chosen.values()):
        return _numbered_columns(table, chosen, alphabet)
    return _named_columns(table, chosen)


def strings_in(
    source: TableLike,
    alphabet: Alphabet,
    column: TextColumns | None = None,
    keep_empty: bool = False,
    encoding: str | None = None,
    *,
    prefer: Preferences | None = None,
) -> list[Any]:
    """A table's strings, or its pairs, in order. It prints what it read.

    `tasks.files.read_strings` explains the arguments.
    """
    table = Table(source, encoding)
    chosen = text_roles(column, option="column")
    preferred = text_roles(prefer.text if prefer else None)
    if not chosen and preference_applies(table, preferred.values()):
        chosen = preferred
    places = _find_columns(table, chosen, alphabet)
    text_places = list(places.values())
    table.refuse_data_above(lambda row: _readable_share(row.cell(places["text"]), alphabet) == 1)

    is_plain_list = table.sheet.is_plain_text and table.width == 1
    quotes_are_symbols = is_plain_list and not alphabet.fault_in('"')
    rows = table.rows(
        MAX_STRINGS, keeps_spaces=spaces_are_symbols(alphabet), has_quoting=not quotes_are_symbols
    )
    table.require_whole(rows, places, text_places=text_places)
    notes = ""
    if not chosen and _reads_any_text(alphabet):
        notes = note_on_other_texts(table, rows, places, option="column")

    n_rows = len(rows)
    if not keep_empty:
        rows = [row for row in rows if all(row.cells[place] for place in text_places)]
    if len(rows) < n_rows:
        notes += f"; left out {n_rows - len(rows):,} with no text"
    if not rows:
        raise table.unsettled("there are no strings that the task can read under this header")
    examples = [example_in(table, row, text_places, alphabet) for row in rows]

    kind = "strings: column" if len(text_places) == 1 else "pairs: columns"
    names = " and ".join(map(table.name, text_places))
    start = f"{table.sheet.unit} {table.header.line + 1}"
    table.report(f"{len(examples):,} {kind} {names}, from {start}{notes}")
    return examples
