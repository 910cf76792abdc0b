"""Tables whose header names the columns that a reader needs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.readers.tables import SEPARATORS, Row, Table, filled, plain

Names = Mapping[str, Collection[str]]
"""Each column's own name, and the other names that it may have, as `plain` writes them."""
Record = dict[str, str]


@dataclass(frozen=True)
class Columns:
    """Where a table keeps the columns that were asked for."""

    table: Table
    separator: str
    line: int
    header: list[str]
    places: dict[str, int]

    def record(self, cells: list[str]) -> Record:
        return {name: cells[n] if n < len(cells) else "" for name, n in self.places.items()}

    def rows(self, is_data: Callable[[Record], bool], spaces: bool = False) -> Iterator[Row]:
        """The rows under the header. `is_data` tells a record from a title or a remark."""
        names = list(map(plain, self.header[: filled(self.header)]))
        first = min(self.places.values())

        def holds_data(cells: list[str]) -> bool:
            return is_data(self.record(cells))

        for line, cells in self.table.rows(self.separator, holds_data, spaces=spaces):
            if line < self.line and holds_data(cells):
                raise self.table.error(
                    line, f"a row of data is above the header, line {self.line}."
                )
            if line <= self.line or not any(self.record(cells).values()):
                continue
            if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                comma = "a decimal comma, a comma in text without quotes, or "
                raise self.table.error(
                    line,
                    f"{filled(cells)} cells under {len(names)} names. Look for "
                    f"{comma * (self.separator == ',')}a column without a name.",
                )
            repeats = cells[first : first + 1] == [self.header[first]]  # As in joined files.
            if not (repeats and list(map(plain, cells[: len(names)])) == names):
                yield line, cells


def _places(cells: list[str], names: Names) -> dict[str, list[int]]:
    """The cells that could be each column. Its own name goes before any other."""
    keys, found = list(map(plain, cells)), {}
    for name, others in names.items():
        own = [n for n, key in enumerate(keys) if key == plain(name)]
        if places := own or [n for n, key in enumerate(keys) if key in others]:
            found[name] = places
    return found


def find_columns(table: Table, needed: Names, optional: Names | None = None) -> Columns:
    """The header is the first row that has every needed name, under whichever separator."""
    separators = [table.declared] if table.declared else [*SEPARATORS, " "]
    closest: tuple[int, int, list[str]] | None = None
    for separator in separators:
        for line, cells in table.sample(separator):
            if (count := len(_places(cells, needed))) == len(needed):
                found = _places(cells, {**needed, **(optional or {})})
                for name, places in found.items():
                    if len(places) > 1:
                        both = " and ".join(f"{n + 1} ({cells[n]!r})" for n in places[:2])
                        raise table.error(line, f"columns {both} could be {name}. Rename one.")
                return Columns(table, separator, line, cells, {k: v[0] for k, v in found.items()})
            if closest is None or count > closest[0]:
                closest = count, line, cells
    if closest is None:
        raise WorkbenchError(f"{table.path} is empty. It needs the columns {', '.join(needed)}.")
    count, line, cells = closest
    absent = ", ".join(name for name in needed if name not in _places(cells, needed))
    shown = ", ".join(repr(cell[:40]) for cell in cells[:20] if cell) + ", ..." * (len(cells) > 20)
    where = f"Its header, line {line}," if count else f"No row names any of them: line {line}"
    raise WorkbenchError(f"{table.path} lacks the columns {absent}. {where} has {shown}.")
