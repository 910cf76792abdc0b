"""A user's file as text. Its encoding is never guessed, since a wrong guess garbles it unseen."""

import codecs
import os
import re
import unicodedata
from pathlib import Path

from workbench.errors import WorkbenchError

FilePath = str | os.PathLike[str]
MAX_BYTES = 500_000_000
_ENCODING_OF_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",  # It starts with the mark of UTF-16, so it is tried first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_LINE_END = re.compile(r"\r\n?")
_ENCODING_REMEDY = "Save it as UTF-8, or name its encoding with `encoding=`, such as cp1252."


def read_bytes(path: FilePath) -> bytes:
    """A file's contents. Anything but a regular file of up to `MAX_BYTES` is refused."""
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected a file's path, not {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    try:
        size = file.stat().st_size
        if size > MAX_BYTES:
            raise WorkbenchError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")
        if not file.is_file():
            raise WorkbenchError(f"{path} is a folder, pipe or device. Give a file.")
        return file.read_bytes()
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None


def _unicode_encoding(content: bytes) -> str:
    """UTF-8, unless the content starts with the byte order mark of another encoding."""
    for mark, encoding in _ENCODING_OF_MARK.items():
        if content.startswith(mark):
            return encoding
    return "utf-8"


def encoding_for(path: FilePath, encoding: str | None) -> str | None:
    """The encoding to read a file with: None if it decodes as Unicode, and otherwise `encoding`.

    This is for a command that has one `--encoding` and several files, of which only some need it.
    """
    if encoding is None:
        return None
    content = read_bytes(path)
    try:
        text = content.decode(_unicode_encoding(content))
    except UnicodeError:
        return encoding
    is_unmarked_utf16 = "\0" in text
    return encoding if is_unmarked_utf16 else None


def _with_plain_line_ends(text: str) -> str:
    return _LINE_END.sub("\n", text)


def _last_line_number(text: str) -> int:
    return _with_plain_line_ends(text).count("\n") + 1


def _binary_data(path: FilePath, line: int) -> WorkbenchError:
    return WorkbenchError(
        f"{path} is not plain text: line {line} has binary data. Unpack it if it is compressed, "
        "end its name with .xlsx or .parquet if it is such a file, or save it as UTF-8."
    )


def decode_file(path: FilePath, encoding: str | None = None, remedy: str = _ENCODING_REMEDY) -> str:
    """The file's text, with `\\n` for line ends. `remedy` is the advice if it cannot be decoded."""
    content = read_bytes(path)
    encoding = encoding or _unicode_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = _last_line_number(content[: error.start].decode(encoding, errors="replace"))
        if encoding == "utf-8" and b"\0" in content:
            raise _binary_data(path, line) from None
        raise WorkbenchError(f"{path}: line {line} is not {encoding.upper()}. {remedy}") from None
    except (UnicodeError, LookupError, TypeError) as error:
        raise WorkbenchError(f"Cannot read {path} as {encoding!r}: {error}. {remedy}") from None
    if "\0" in text:
        raise _binary_data(path, _last_line_number(text[: text.index("\0")]))
    return _with_plain_line_ends(text).removeprefix("\ufeff")


def normalized(text: str) -> str:
    """The text with `\\n` for line ends, its accents composed, and no invisible marks."""
    if "\r" in text:
        text = _with_plain_line_ends(text)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
