"""A user's file of strings: one a line, or a column of a table."""

import re
from itertools import pairwise

from workbench.data.config import MAX_STRINGS
from workbench.data.table import NUMBER, SEPARATORS, Table, plain
from workbench.data.text_file import FilePath
from workbench.data.tokens import Alphabet

TEXT_NAMES = [
    name + plural
    for name in ("string", "text", "sentence", "sequence", "seq", "input")
    for plural in ("", "s")
]
_WORD = re.compile(r"[^\W\d]")
_A_NAME = re.compile(r"(code|word|name|item|example|sample|prompt|phrase|review|data)s?")


def string_in(table: Table, line: int, cell: str, alphabet: Alphabet | None) -> str:
    """The string that a cell stands for, or a refusal that says why there is none."""
    if alphabet is None:
        return " ".join(cell.split())
    string, parts = alphabet.tidy(cell), cell.split()
    if fault := alphabet.fault_in(string):
        raise table.error(line, f"{string[:60]!r} {fault}.")
    if 1 < len(parts) < len(string) and string == "".join(parts):
        raise table.error(
            line,
            f"{cell[:60]!r} could be one string or {len(parts)}. Put each on its own line, with no "
            f"spaces or with a space between all of its {alphabet.unit}s.",
        )
    return string


def _share(cell: str, alphabet: Alphabet) -> float:
    """How much of a cell is the task's symbols."""
    parts = cell.split() if alphabet.words else "".join(cell.split())
    known = [not (alphabet.fault_in(p) and alphabet.fault_in(p.lower())) for p in parts[:100]]
    return sum(known) / max(len(known), 1)


def _unnamed(table: Table, alphabet: Alphabet, is_csv: bool) -> list[int]:
    """The columns that hold strings, if no name is known. The header is what precedes the data."""
    any_text = not alphabet.fault_in("\N{SNOWMAN}")
    foreign = (s for s in SEPARATORS if s == "\t" or alphabet.fault_in(s) or (any_text and is_csv))
    width, rows = table.shaped("".join(foreign))
    table.line, table.header = 0, [""] * width
    for (line, cells), (below, _) in pairwise([*rows, (0, [])]):
        most = 0.5 if width > 1 or below > line + 1 else 0.01  # A title stands apart.
        numbered = bool(re.fullmatch(r",?0(,1(,2(,3.*)?)?)?", ",".join(cells)))  # As pandas names.
        if any(_share(cell, alphabet) >= most for cell in cells):
            name = r"\w+( \w+){0,2}" if any_text else r"\w+"
            spelled = all(re.fullmatch(name, c) and not NUMBER.fullmatch(c) for c in cells if c)
            doubt = is_csv and (numbered or (spelled and len(alphabet.symbols) >= 10))
            if not table.line and (doubt or _A_NAME.fullmatch(plain(cells[0]))):
                table.line, table.header = line, cells
                cause = "this may be a header or data. If it is data, put a header `text` above it"
                raise table.unsettled(cause, "column")
            break
        if not numbered and (any(map(NUMBER.fullmatch, cells)) or not _WORD.search(str(cells))):
            break
        if width > 1 and all(table.header[1:]) and table.line + 1 == line:
            break  # The row above was the header, and this one's string is faulty.
        table.line, table.header = line, cells
    body = (cells for line, cells in rows if line > table.line)
    return sorted({n for c in body for n in range(width) if _share(c[n], alphabet) > 0.5})


def strings_in(
    path: FilePath,
    alphabet: Alphabet,
    column: str | int | None = None,
    keep_empty: bool = False,
    encoding: str | None = None,
) -> list[str]:
    """The strings of a file, in order. `column` is a name, or a number from 1."""
    place = int(str(column)) - 1 if str(column).isdecimal() else None
    by_name = column is not None and place is None
    table = Table(path, {"text": [str(column)] if by_name else TEXT_NAMES}, encoding)
    is_csv = table.path.suffix.lower() in (".csv", ".tsv")
    if place is None:
        place = table.place("text", "column")
    if by_name and place is None:
        table.take_any_header()
        raise table.unsettled(f"there is no column {column!r}", "column")
    if place is None or not table.line:
        places = _unnamed(table, alphabet, is_csv)
        if place is None and len(places) != 1 and len(table.header) > 1:
            names = " and ".join(map(table.name, places))
            which = f"columns {names} hold" if places else "no column holds"
            raise table.unsettled(f"{which} the task's {alphabet.unit}s", "column")
        place = min(places, default=0) if place is None else place
    if not 0 <= (n := place) < (width := len(table.header)):
        raise table.unsettled(f"there is no column {column}: the numbers are 1 to {width}")
    table.refuse_data_above(lambda cells: _share(cells[n], alphabet) == 1)
    table.quotes = is_csv or width > 1 or bool(alphabet.fault_in('"'))
    strings = []
    for line, cells in table.rows(min(n + 2, width), MAX_STRINGS, " " in alphabet.symbols):
        if not cells[n] and not keep_empty:
            advice = "If that is meant, pass --keep-empty (in Python, keep_empty=True)"
            raise table.error(line, f"the string is empty. {advice}.")
        strings.append(string_in(table, line, cells[n], alphabet))
    if not strings:
        raise table.unsettled("there are no strings that the task can read under this header")
    table.report(f"{len(strings):,} strings: column {table.name(n)}, from line {table.line + 1}")
    return strings
