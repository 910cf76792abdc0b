"""The table of settings that comes with a folder of other people's runs."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from workbench.data.formats.sheet import NUMBER, Row
from workbench.data.table import Table
from workbench.data.text_file import FilePath

_NEEDED = {
    "id": ["id", "run_id"],
    "n_layer": ["n_layer", "n_layers"],
    "n_head": ["n_head", "n_heads"],
    "wd": ["wd", "weight_decay"],
    "rdm_seed": ["rdm_seed", "init_seed"],
    "shuffle_seed": ["shuffle_seed"],
}
_OPTIONAL = {
    "lr": ["lr", "learning_rate"],
    "opt": ["opt", "optimizer", "optimiser"],
    "batch_size": ["batch_size", "batch"],
}
_RATES = ("wd", "lr")
_NEVER_THOUSANDS = ("n_layer", "n_head")
_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?P<mark>[.,' \xa0\u202f])\d{3}(?P<more>(?P=mark)\d{3}){0,6}", re.A
)
"""A number such as 12,345, whose digits may be grouped in thousands."""
_MIN_ROUNDED_NUMBER = 10**11
"""From here on, a spreadsheet shows a seed as 1.23457E+11, and saves only those digits."""


def _grouped_number(table: Table, line: int, name: str, cell: str) -> int | None:
    """The whole number that a cell such as `12,345` is. None if it is not grouped in thousands.

    A cell that could as well be a decimal, such as a seed of `12,000`, is refused. In a rate, a
    single point is always a decimal point.
    """
    grouped = _GROUPED.fullmatch(cell)
    if not grouped or name in _NEVER_THOUSANDS:
        return None
    mark = grouped["mark"]
    whole = int(cell.replace(mark, ""))
    if grouped["more"] or mark not in ".,":
        return whole
    if name not in _RATES and whole % 1000:  # As a decimal, it would not be a whole number.
        return whole
    if name in _RATES and mark == ".":
        return None
    raise table.error(line, f"{name} is {cell!r}: write {whole} or {whole / 1000:g}.")


def _value(table: Table, line: int, name: str, cell: str) -> object:
    """What a cell of the column `name` holds: None if it is empty, a number, or else its text.

    An id or an optimizer's name is always text. So is a large whole number that a spreadsheet has
    rounded, so that it is not taken for a seed.
    """
    if not cell:
        return None
    if name == "id":
        return cell
    if name == "opt":
        return cell.lower()
    whole = _grouped_number(table, line, name, cell)
    if whole is not None:
        return whole
    if not NUMBER.fullmatch(cell):
        return cell
    number = Decimal(cell.replace(",", "."))
    if name in _RATES or number != int(number):
        return float(number)
    is_rounded = "e" in cell.lower() and number >= _MIN_ROUNDED_NUMBER
    return cell if is_rounded else int(number)


def _refuse_decimal_commas(table: Table, rows: Sequence[Row], places: Mapping[str, int]) -> None:
    """Refuse a rate such as `0,01` in a file whose separator is the comma.

    A decimal comma makes two cells of one, and a spare column at the end can hide that.
    """
    n_needed = max(places.values()) + 1
    shortest = min((len(row.cells) for row in rows), default=0)
    for row in rows:
        if not any(row.cells[n_needed:]):  # A split cell would have pushed the last one out here.
            continue
        filled_cells = [cell for cell in row.cells if cell]
        has_extra_number = len(row.cells) > shortest and NUMBER.fullmatch(filled_cells[-1])
        for name in places.keys() & _RATES:
            place = places[name]
            typed = ",".join(row.cells[place : place + 2])
            next_is_id = place + 1 == places["id"]  # Only an id may rightly start with a zero.
            has_leading_zero = re.fullmatch(r"\d+,0\d.*", typed) and not next_is_id
            if NUMBER.fullmatch(typed) and (has_leading_zero or has_extra_number):
                advice = f"Write {typed.replace(',', '.')}, or {row.cells[place]}.0 for two values"
                cause = f"{name} {typed} looks like a decimal comma. {advice}."
                raise table.error(row.line, cause)


def read_run_table(path: FilePath) -> list[dict[str, object]]:
    """A dict per row, with its `line`. An empty cell is None, and a non-number stays text.

    The keys are id, n_layer, n_head, wd, rdm_seed and shuffle_seed, and lr, opt and batch_size
    where the file has them.
    """
    table = Table(path)
    names = _NEEDED | _OPTIONAL
    table.find_header(names)
    possible_places = {name: table.place(name, names[name]) for name in names}
    places = {name: place for name, place in possible_places.items() if place is not None}
    absent = [name for name in _NEEDED if name not in places]
    if absent:
        table.assume_header()
        raise table.unsettled(f"the table lacks the columns {', '.join(absent)}")
    table.refuse_data_above(lambda row: row.cell(places["n_layer"]).isdecimal())

    rows = table.rows()
    table.require_whole(rows, places)
    if table.header.separator == ",":
        _refuse_decimal_commas(table, rows, places)
    runs: list[dict[str, object]] = []
    for row in rows:
        values = {name: _value(table, row.line, name, row.cell(n)) for name, n in places.items()}
        runs.append({"line": row.line, **values})
    return runs
