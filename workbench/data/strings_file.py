"""A user's file of strings: one a line, or a column of a table."""

import re
from collections import Counter

from workbench.data.table import NUMBER, SEPARATORS, Table, plain
from workbench.data.text_file import FilePath
from workbench.data.tokens import Alphabet

TEXT_NAMES = [
    name + plural
    for name in ("string", "text", "sentence", "sequence", "seq", "input")
    for plural in ("", "s")
]
_LIKE_A_NAME = re.compile(r"(code|word|name|item|example|sample|prompt|phrase|review|data)s?")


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


def _unnamed(table: Table, alphabet: Alphabet, place: int | None, is_csv: bool) -> int:
    """The column of a file in which no name is known, with its first row if that is a header."""
    any_text = not alphabet.fault_in("\N{SNOWMAN}")
    foreign = (s for s in SEPARATORS if s == "\t" or alphabet.fault_in(s) or (any_text and is_csv))
    rows = table.shaped("".join(foreign))
    width = max(Counter(len(cells) for _, cells in rows).most_common(1), default=(1, 0))[0]
    table.header, whole = [""] * width, [row for row in rows if len(row[1]) == width]
    for (line, cells), (below, _) in zip(whole, [*whole[1:], (0, [])], strict=False):
        numbered = is_csv and cells in (list(map(str, range(width))), ["", "0"])  # By pandas.
        most = 0.5 if width > 1 or below > line + 1 else 0.01  # A title stands apart.
        values = any(NUMBER.fullmatch(c) or _share(c, alphabet) >= most for c in cells)
        if (values or not re.search(r"[^\W\d]", "".join(cells))) and not numbered:
            break
        table.line, table.header = line, cells
    table.refuse_data_above(lambda c: width > 1 and all(c[1:]) and table.line - rows[0][0] == 1)
    body = [row for row in whole if row[0] > table.line]
    places = sorted({n for _, c in body for n in range(width) if _share(c[n], alphabet) == 1})
    if body and not table.line and not any(map(NUMBER.fullmatch, first := body[0][1])):
        name = r"\w+( \w+){0,2}" if any_text else r"\w+"
        spelled = is_csv and len(alphabet.symbols) >= 10 and re.fullmatch(name, first[-1], re.A)
        if (spelled and (width == 1 or first[-1] not in body[-1][1] or len(places) > 1)) or (
            _LIKE_A_NAME.fullmatch(plain(first[0])) and places
        ):
            table.line, table.header = body[0]
            cause = "this may be a header or data. If it is data, put a header `string` above it"
            raise table.unsettled(cause, "column")
    if place is None and len(places) != 1 and width > 1:
        names = " and ".join(repr(table.header[n] or n + 1) for n in places)
        which = f"columns {names} hold" if places else "no column holds"
        raise table.unsettled(f"{which} strings of the task's {alphabet.unit}s", "column")
    return next(iter(places), 0) if place is None else place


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
        table.line, table.header = table.heading()
        raise table.unsettled(f"there is no column {column!r}", "column")
    if place is None or not table.line:
        table.line = 0
        place = _unnamed(table, alphabet, place, is_csv)
    if not 0 <= (n := place) < (width := len(table.header)):
        raise table.unsettled(f"there is no column {column}: the numbers are 1 to {width}")
    apart = 1 < table.line < 10 and not table.text.split("\n", 9)[table.line - 2].strip(",;\t ")
    table.refuse_data_above(lambda c: not apart and c[0][:1] != "#" and _is_row(c, n, alphabet))
    table.quotes = is_csv or width > 1 or bool(alphabet.fault_in('"'))
    strings = []
    for line, cells in table.rows(min(n + 2, width), spaces=" " in alphabet.symbols):
        if not cells[n] and not keep_empty:
            advice = "If that is meant, pass --keep-empty (in Python, keep_empty=True)"
            raise table.error(line, f"the string is empty. {advice}.")
        strings.append(string_in(table, line, cells[n], alphabet))
    if not strings:
        top = f" under {' '.join(table.header)[:60]!r}" * bool(table.line)
        raise table.error(table.line, f"there are no strings of the task's {alphabet.unit}s{top}.")
    table.report(f"{len(strings):,} strings, from line {table.line + 1}", text=n)
    return strings


def _is_row(cells: list[str], place: int, alphabet: Alphabet) -> bool:
    """Whether a row has a string in its place, and is more than a title in a wide table."""
    return _share(cells[place], alphabet) == 1 and sum(map(bool, cells)) >= min(len(cells), 2)
