"""A user's TOML file of settings."""

import re
import tomllib
from collections.abc import Collection
from typing import Any

from workbench.data.text_file import FilePath, read_text
from workbench.errors import WorkbenchError


def _refuse_thousands(path: FilePath, key: str, typed: object, whole: Collection[str]) -> None:
    if isinstance(typed, dict | list):
        for name, inner in typed.items() if isinstance(typed, dict) else ((key, t) for t in typed):
            _refuse_thousands(path, name, inner, whole)
    elif key in whole and re.fullmatch(r"\+?[1-9]\d{0,2}(\.\d{3})+", str(typed)):
        advice = f"If the point marks thousands, write {str(typed).replace('.', '_')}"
        raise WorkbenchError(f"{path}: {key} = {typed} must be a whole number. {advice}.")


def read_toml(path: FilePath, whole: Collection[str] = ()) -> dict[str, Any]:
    """A TOML file's values. For the keys in `whole`, `200.000` is refused and not read as 200."""
    text, _ = read_text(path)
    try:
        as_typed = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()[:80]
        advice = " Write numbers as 200_000 or 0.001." * bool(re.search(r"\d[,.' ]\d", line))
        raise WorkbenchError(f"{path} is not valid TOML: {error}, in {line!r}.{advice}") from None
    _refuse_thousands(path, "", as_typed, whole)
    return tomllib.loads(text)
