"""A user's file as text."""

import re
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from workbench.errors import WorkbenchError

MAX_BYTES = 500_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_INVISIBLE = re.compile("[\0\x1a\u200b\u200e\u200f\u2060\ufeff]")
_BINARY = re.compile("[\0-\x08\x0e-\x19](?:(?<!\0)|\0|[^\0]{2}|(?<=[^\0]{2}.))")
"""A control character, other than a NUL at every second place, which is how UTF-16 pads."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def read_text(path: Path) -> str:
    """The file's text, with `\\n` for every line end and without invisible marks."""
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise WorkbenchError(
                f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}. Split it."
            )
        if path.is_char_device() or path.is_block_device():
            raise WorkbenchError(f"{path} is a device. Save the text to a file first.")
        # Strings of symbols are not prose: judged by a sample's looks, good UTF-8 is turned down.
        match = from_bytes(
            path.read_bytes(),
            cp_isolation=_ENCODINGS,
            steps=1,
            chunk_size=1,
            threshold=float("inf"),
            preemptive_behaviour=False,
        ).best()
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None
    remedy = "Save it as UTF-8 text, such as CSV."
    if match is None:
        raise WorkbenchError(f"{path} is not plain text in an encoding that we read. {remedy}")
    if control := _BINARY.search(text := str(match)):
        line = text.count("\n", 0, control.start()) + 1
        raise WorkbenchError(
            f"{path} is not plain text: line {line} has {control[0][0]!r}. {remedy}"
        )
    return _INVISIBLE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> Iterator[str]:
    """One at a time, with their ends."""
    return (match[0] for match in _LINE.finditer(text))
