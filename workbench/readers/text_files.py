"""Opening text as people save it: any common encoding, line end and separator."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

MAX_BYTES = 500_000_000
SEPARATORS = (",", ";", "\t", "|")
NO_SEPARATOR = "\x1f"
Row = tuple[int, list[str]]
"""A line number and the cells, without the space around them."""

_MAX_LINE = 1_000_000
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\x1a]")
_BRACKETS = re.compile(r"[()][()\s]*")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1", b"%PDF", b"{\\rtf")


def is_string(cell: str) -> bool:
    """Brackets, perhaps with spaces between them."""
    return _BRACKETS.fullmatch(cell) is not None


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if start.startswith(_NOT_TEXT):
        raise WorkbenchError(f"{path} is not plain text. Save it as CSV, TSV or text.")
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    if start.count(0) > len(start) / 4:
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def read_lines(path: Path) -> Iterator[str]:
    """The file's lines, one at a time. Bytes that cannot be decoded become U+FFFD."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise WorkbenchError(
                f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}. Split it."
            )
        if not path.is_file() and not path.is_dir():
            raise WorkbenchError(f"{path} is a pipe or a device. Save its text to a file first.")
        with path.open(encoding=_encoding(path), errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1):
                if len(line) == _MAX_LINE:
                    raise WorkbenchError(f"{path}, line {number}: over {_MAX_LINE:,} characters.")
                yield line.replace("\x1a", "") if line.isascii() else _INVISIBLE.sub("", line)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None


def _swallows_a_row(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds what looks like another row's string."""
    later_lines = (line for cell in cells for line in cell.split("\n")[1:])
    return any(is_string(part.strip()) for line in later_lines for part in line.split(separator))


def split_rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[Row]:
    """The rows that are not blank."""
    trimmed = (line.rstrip(" \n") + "\n" if line.strip() else "\n" for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num > number and _swallows_a_row(raw, separator):
                raise csv.Error(
                    f"a quote opened here takes in the strings up to line {reader.line_num}"
                )
            if any(cells) or raw == [""]:  # A lone "" is how CSV writes an empty string.
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        cause = "text follows a closing quote" if "expected after" in str(error) else error
        raise WorkbenchError(f"{path}, line {number}: broken quoting ({cause}).") from None
