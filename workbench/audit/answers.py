"""A user's answers to an audit's questions."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from workbench.data.classes import Classes, class_index
from workbench.data.dataset import Split
from workbench.data.strings_file import TEXT_NAMES
from workbench.data.table import Table
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, expect

CANNOT_SAY = "cannot say"
_NAMES = {"text": TEXT_NAMES, "label": ["label", "answer", "class"]}
_GUARD = re.compile(r"^'(?=\s*[=+@-])")
"""What our CSV files put before text that a spreadsheet would run as a formula."""


def _in_file(path: str | os.PathLike[str]) -> list[tuple[str, object]]:
    table = Table(path, _NAMES)
    text, label = map(table.place, _NAMES)
    if text is None or label is None:
        raise table.unsettled("answers need the columns text and label")
    rows = ([*cells, *[""] * label] for _, cells in table.rows(text + 1))
    return [(_GUARD.sub("", cells[text]), _GUARD.sub("", cells[label])) for cells in rows]


def is_blank(path: Path) -> bool:
    """Whether nobody's answers would be lost by writing over a file of questions."""
    try:
        return not path.exists() or not any(label for _, label in _in_file(path))
    except WorkbenchError:
        return False


def as_answers(answers: object, alphabet: Alphabet, classes: Classes) -> Split:
    """The strings that have an answer."""
    if isinstance(answers, str | os.PathLike):
        pairs = _in_file(answers)
    elif isinstance(answers, Split):
        pairs = list(zip(answers, answers.over(None, classes).labels, strict=True))
    else:
        expect(answers, Mapping | pd.Series, "a dict from string to label, or a file")
        pairs = list(answers.items())  # type: ignore[attr-defined]
    targets: dict[str, int] = {}
    strings = map(alphabet.tidy, alphabet.checked([string for string, _ in pairs]))
    for string, (_, label) in zip(strings, pairs, strict=True):
        if pd.isna(label) is True or str(label).strip().casefold() in ("", "?", CANNOT_SAY):
            continue
        try:
            target = class_index(label, classes)
        except WorkbenchError as error:
            raise WorkbenchError(f"The answer for {string[:60]!r}: {error}") from None
        if targets.setdefault(string, target) != target:
            raise WorkbenchError(f"{string[:60]!r} has two different answers.")
    if not targets:
        raise WorkbenchError("None of the questions has an answer yet.")
    return Split.of_targets(list(targets), list(targets.values()), classes)
