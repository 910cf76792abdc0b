"""File names for runs and OOD sets, whose own names can be anything that a user types."""

import re
from urllib.parse import unquote

from workbench.store.files import sha256

_UNSAFE_CHARACTER = re.compile(r"^\W|[^\w.+-]")
"""A name starts with a letter, a digit or _, and may go on with . + and - too."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
_ENDS_WITHOUT_DOT = re.compile(r".*[^.]")
_AFTER_HASH = "~"


def escaped(name: str) -> str:
    """The name, with each character that a path cannot safely hold written as in a URL."""

    def percent_encoded(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    return _UNSAFE_CHARACTER.sub(percent_encoded, name)


def portable_name(name: str) -> str:
    """A file name that macOS and Windows allow, and do not confuse with any other name's.

    Those systems ignore letter case and a final dot, and Windows keeps some names for devices. A
    name that could be affected gets the start of its hash in front.
    """
    is_lower_case_ascii = name.isascii() and name == name.lower()
    suits_windows = _ENDS_WITHOUT_DOT.fullmatch(name) and not _WINDOWS_DEVICE.match(name)
    if is_lower_case_ascii and suits_windows:
        return escaped(name)
    return sha256(name.encode())[:8] + _AFTER_HASH + escaped(name)


def original_name(file_name: str) -> str:
    """The inverse of both `escaped` and `portable_name`."""
    _, _, without_hash = file_name.rpartition(_AFTER_HASH)
    return unquote(without_hash)
