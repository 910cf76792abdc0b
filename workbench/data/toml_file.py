"""A user's TOML file of settings."""

import re
import tomllib
from collections.abc import Collection
from typing import Any

from workbench.data.text_file import FilePath, decode_file, normalized
from workbench.errors import WorkbenchError

_POINTS_FOR_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}(\.\d{3})+")
_PUNCTUATED_NUMBER = re.compile(r"\d[,.' ]\d")


def _refuse_thousands(path: FilePath, key: str, typed: object, whole: Collection[str]) -> None:
    """Refuse a value such as `200.000` under any key in `whole`, at any depth.

    `typed` is the value of `key`, with its floats still as the text that was typed.
    """
    if isinstance(typed, dict):
        for inner_key, value in typed.items():
            _refuse_thousands(path, inner_key, value, whole)
    elif isinstance(typed, list):
        for value in typed:
            _refuse_thousands(path, key, value, whole)
    elif key in whole and _POINTS_FOR_THOUSANDS.fullmatch(str(typed)):
        advice = f"If the point marks thousands, write {str(typed).replace('.', '_')}"
        raise WorkbenchError(f"{path}: {key} = {typed} must be a whole number. {advice}.")


def _invalid(path: FilePath, text: str, error: Exception) -> WorkbenchError:
    """A refusal that quotes the faulty line. If `error` names no line, that is the last line."""
    lines = text.split("\n")
    line_number = re.search(r"at line (\d+)", str(error))
    line = lines[int(line_number[1]) - 1] if line_number else lines[-1]
    line = line.strip()[:80]
    message = f"{path} is not valid TOML: {error}, in {line!r}."
    if _PUNCTUATED_NUMBER.search(line):
        message += " Write numbers as 200_000 or 0.001."
    return WorkbenchError(message)


def read_toml(path: FilePath, whole: Collection[str] = ()) -> dict[str, Any]:
    """A TOML file's values. For the keys in `whole`, `200.000` is refused and not read as 200."""
    text = normalized(decode_file(path, remedy="Save it as UTF-8."))
    try:
        as_typed = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise _invalid(path, text, error) from None
    for key, typed in as_typed.items():
        _refuse_thousands(path, key, typed, whole)
    return tomllib.loads(text)
