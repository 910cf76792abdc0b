"""The table of settings that comes with a folder of other people's runs."""

import os
import re
from decimal import Decimal

from workbench.errors import WorkbenchError
from workbench.readers.named_columns import Columns, Record, find_columns
from workbench.readers.tables import Table, filled

_NEEDED = {
    "id": {"runid"},
    "n_layer": {"nlayers"},
    "n_head": {"nheads"},
    "wd": {"weightdecay"},
    "rdm_seed": {"initseed"},
    "shuffle_seed": set[str](),
}
_OPTIONAL = {"lr": {"learningrate"}, "opt": {"optimizer", "optimiser"}, "batch_size": {"batch"}}
_RATES, _SMALL = ("wd", "lr"), ("n_layer", "n_head")
_NUMBER = re.compile(r"[-+]?(\d{1,40}[.,]?\d{0,40}|[.,]\d{1,40})(e[-+]?\d{1,2})?", re.I | re.A)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(\1\d{3}){0,6}", re.A)
_DECIMALS = re.compile(r"\d+(e[-+]?\d+)?", re.I)


def _value(name: str, cell: str) -> object:
    if not cell or name in ("id", "opt"):
        return (cell.lower() if name == "opt" else cell) or None
    if name not in _SMALL and (groups := _GROUPED.fullmatch(cell)):
        whole = int(cell.replace(groups[1], ""))
        if groups[2] or groups[1] not in ".," or (name not in _RATES and whole % 1000):
            return whole
        if groups[1] == "," or name not in _RATES:
            small = f"{float(cell.replace(',', '.')):g}"
            raise WorkbenchError(
                f"{name} is {cell!r}, which could be {whole} or {small}. Write one."
            )
    if not (match := _NUMBER.fullmatch(cell)):
        return cell
    number = Decimal(cell.replace(",", "."))
    if name in _RATES or number != int(number):
        return float(number)
    # A spreadsheet shows a long seed as 1.23457E+11, and saves only those digits.
    return cell if match[2] and number >= 10**11 else int(number)


def _refuse_a_split_number(columns: Columns, cells: list[str], shortest: int) -> None:
    """A decimal comma makes two cells of one, and a spare column at the end can hide that."""
    for name in filter(columns.places.__contains__, _RATES):
        place = columns.places[name]
        before, after = [*cells[place : place + 2], "", ""][:2]
        if before.isdecimal() and _DECIMALS.fullmatch(after):
            padded = after[0] == "0" and len(after) > 1 and place + 1 != columns.places["id"]
            longer = len(cells) > shortest and _NUMBER.fullmatch(cells[filled(cells) - 1])
            if (padded or longer) and filled(cells) > max(columns.places.values()) + 1:
                raise WorkbenchError(
                    f"{name} is {before!r} and the next cell {after!r}, which looks like a decimal "
                    f"comma. Write {before}.{after}, or {before}.0 if they are two values."
                )


def _is_run(record: Record) -> bool:
    return all(_NUMBER.fullmatch(record[name]) for name in _SMALL)


def read_run_table(path: str | os.PathLike[str]) -> list[dict[str, object]]:
    """A dict per row, with its `line`. An empty cell is None, and one that is no number is text.

    The keys are id, n_layer, n_head, wd, rdm_seed and shuffle_seed, and lr, opt and batch_size
    where the file has them.
    """
    table = Table(path)
    columns = find_columns(table, _NEEDED, _OPTIONAL)
    rows, last = list(columns.rows(_is_run)), max(columns.places.values())
    shortest = min((len(cells) for _, cells in rows if len(cells) > last), default=0)
    runs = []
    for line, cells in rows:
        with table.at(line):
            if columns.separator == ",":
                _refuse_a_split_number(columns, cells, shortest)
            values = {name: _value(name, cell) for name, cell in columns.record(cells).items()}
        runs.append({"line": line, **values})
    return runs
