"""A user's TOML file of settings."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.readers.text_files import read_text

_THOUSANDS = re.compile(r"\+?[1-9]\d{0,2}(\.\d{3})+")
_MARKED_NUMBER = re.compile(r"=\s*\d+([,.' ]\d+)+\s*(#|$)")


def _values(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Every single value, with its dotted key."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _values(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for inner in value:
            yield from _values(inner, key)
    else:
        yield key, value


def _advice(text: str, error: Exception) -> str:
    """The line that the parser stopped at, and how to write a number if it has a marked one."""
    if not (place := re.search(r"\(at line (\d+), column \d+\)$", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()[:80]
    numbers = " Write numbers as 200_000 or 0.001." * bool(_MARKED_NUMBER.search(line))
    return f" The line is {line!r}.{numbers}"


def read_toml(path: str | os.PathLike[str], whole: Collection[str] = ()) -> dict[str, Any]:
    """A TOML file's values.

    Args:
        path: It may start with `~`.
        whole: The keys of whole numbers, in any table, for which `200.000` is refused and not read
            as 200.
    """
    text = read_text(path := Path(os.path.expanduser(path)))
    try:
        values, as_typed = tomllib.loads(text), list(_values(tomllib.loads(text, parse_float=str)))
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{path} is not valid TOML: {error}.{_advice(text, error)}") from None
    for key, typed in as_typed:
        if (key in whole or key.split(".")[-1] in whole) and _THOUSANDS.fullmatch(str(typed)):
            raise WorkbenchError(
                f"{path}: {key} = {typed} has a decimal point, but must be a whole number. If the "
                f"point marks thousands, write {str(typed).replace('.', '_')}."
            )
    return values
