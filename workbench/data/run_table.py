"""The table of settings that comes with a folder of other people's runs."""

import re
from decimal import Decimal

from workbench.data.table import NUMBER, Table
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
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(\1\d{3}){0,6}", re.A)


def _value(table: Table, line: int, name: str, cell: str) -> object:
    if not cell or name in ("id", "opt"):
        return (cell.lower() if name == "opt" else cell) or None
    if name not in ("n_layer", "n_head") and (groups := _GROUPED.fullmatch(cell)):
        whole = int(cell.replace(groups[1], ""))
        if groups[2] or groups[1] not in ".," or (name not in _RATES and whole % 1000):
            return whole
        if groups[1] == "," or name not in _RATES:
            raise table.error(line, f"{name} is {cell!r}: write {whole} or {whole / 1000:g}.")
    if not (match := NUMBER.fullmatch(cell)):
        return cell
    if (number := Decimal(cell.replace(",", "."))) != int(number) or name in _RATES:
        return float(number)
    # A spreadsheet shows a long seed as 1.23457E+11, and saves only those digits.
    return cell if match[2] and number >= 10**11 else int(number)


def read_run_table(path: FilePath) -> list[dict[str, object]]:
    """A dict per row, with its `line`. An empty cell is None, and one that is no number is text.

    The keys are id, n_layer, n_head, wd, rdm_seed and shuffle_seed, and lr, opt and batch_size
    where the file has them.
    """
    table = Table(path, _NEEDED | _OPTIONAL)
    at = {name: n for name in table.names if (n := table.place(name)) is not None}
    if absent := [name for name in _NEEDED if name not in at]:
        table.take_any_header()
        raise table.unsettled(f"it lacks the columns {', '.join(absent)}")
    table.refuse_data_above(lambda cells: cells[at["n_layer"]].isdecimal())
    rows = table.rows(needed := max(at.values()) + 1)
    shortest = min((len(cells) for _, cells in rows), default=0)
    for line, cells in rows if table.separator == "," else ():
        # A decimal comma makes two cells of one, and a spare column at the end can hide that.
        for name in at.keys() & _RATES if any(cells[needed:]) else ():
            typed = ",".join(cells[at[name] : at[name] + 2])
            padded = re.fullmatch(r"\d+,0\d.*", typed) and at[name] + 1 != at["id"]
            longer = len(cells) > shortest and NUMBER.fullmatch([*filter(None, cells)][-1])
            if NUMBER.fullmatch(typed) and (padded or longer):
                advice = f"Write {typed.replace(',', '.')}, or {cells[at[name]]}.0 for two values"
                raise table.error(line, f"{name} {typed} looks like a decimal comma. {advice}.")
    return [
        {"line": line} | {name: _value(table, line, name, cells[n]) for name, n in at.items()}
        for line, cells in rows
    ]
