"""A user's file as text."""

import os
import re
import unicodedata
from pathlib import Path

import chardet

from workbench.errors import WorkbenchError

FilePath = str | os.PathLike[str]
MAX_BYTES = 500_000_000
_CODE_PAGES = (874, 932, 949, *range(1250, 1259))
_UNICODE = [f"utf-{form}" for form in ("8", "8-sig", "16", "16-le", "16-be", "32")]
_ENCODINGS = ["ascii", *_UNICODE, "gb18030", "big5", *(f"cp{page}" for page in _CODE_PAGES)]
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


def read_text(path: FilePath, encoding: str | None = None) -> tuple[str, str]:
    """The text, with `\\n` for line ends, accents composed and no invisible marks; its encoding."""
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"Expected a file's path, not {type(path).__name__}.")
    remedy = "Save it as UTF-8 text, such as CSV, or give --encoding (in Python, encoding=)."
    try:
        if (size := (file := Path(os.path.expanduser(path))).stat().st_size) > MAX_BYTES:
            raise WorkbenchError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")
        if not file.is_file():
            raise WorkbenchError(f"{path} is a folder, pipe or device. Give a file.")
        raw = file.read_bytes()
        encoding = encoding or chardet.detect(
            raw, max_bytes=len(raw) or 1, include_encodings=_ENCODINGS, prefer_superset=True
        ).get("encoding")
        if not encoding or "\0" in (text := raw.decode(encoding)):
            raise WorkbenchError(f"{path} is not plain text: it has binary data. {remedy}")
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, LookupError, TypeError) as error:
        raise WorkbenchError(f"Cannot read {path} as {encoding!r}: {error}. {remedy}") from None
    text = _INVISIBLE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text), encoding
