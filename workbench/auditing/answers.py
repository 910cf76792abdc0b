"""A user's answers to an audit: labels for its questions, and whether each cue should matter.

One file holds both, in the columns `text` and `label`, and `cue` and `matters`.
"""

import os
import re
from collections.abc import Container, Mapping
from pathlib import Path

import pandas as pd

from workbench.data.classes import Classes, class_index
from workbench.data.dataset import Split
from workbench.data.strings_file import TEXT_NAMES
from workbench.data.table import Table
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, expect

Answers = Mapping[str, object] | Split | str | os.PathLike[str]
CANNOT_SAY = "cannot say"
_NO_ANSWER = "", "?", CANNOT_SAY
_COLUMN_NAMES = {
    "text": TEXT_NAMES,
    "label": ["label", "answer", "class"],
    "cue": ["cue"],
    "matters": ["matters"],
}
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")
"""What our CSV files put before text that a spreadsheet would run as a formula."""


def _pairs_in(path: str | os.PathLike[str], question: str, answer: str) -> list[tuple[str, object]]:
    """The cells of two columns, in the rows that have a question."""
    table = Table(path, _COLUMN_NAMES)
    places = {column: table.place(column) for column in _COLUMN_NAMES}
    present = {column for column, place in places.items() if place is not None}
    if not (present >= {"text", "label"} or present >= {"cue", "matters"}):
        raise table.unsettled("answers need the columns text and label, or cue and matters")
    question_place = places[question]
    answer_place = places[answer]
    if question_place is None or answer_place is None:
        return []
    pairs: list[tuple[str, object]] = []
    for _, cells in table.rows(1):
        cells = [_FORMULA_GUARD.sub("", cell) for cell in cells] + [""] * len(table.header)
        if cells[question_place]:
            pairs.append((cells[question_place], cells[answer_place]))
    return pairs


def is_blank(path: Path) -> bool:
    """Whether writing over a file of questions would lose nothing that a user has typed."""
    if not path.exists():
        return True
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    except ValueError:  # It is no longer the CSV that we wrote.
        return False
    is_ours = list(table.columns) in (["text", "label"], list(_COLUMN_NAMES))
    is_ours = is_ours and isinstance(table.index, pd.RangeIndex)  # No row has an extra cell.
    return is_ours and not table.filter(["label", "matters"]).to_numpy().any()


def _is_answer(value: object, classes: Classes) -> bool:
    """A class may itself be called "?"."""
    if pd.isna(value) is True:
        return False
    text = str(value).strip().casefold()
    return text not in _NO_ANSWER or text in [name.casefold() for name in classes]


def _classes_given(pairs: list[tuple[str, object]], classes: Classes) -> dict[str, int]:
    targets: dict[str, int] = {}
    for question, value in pairs:
        if not _is_answer(value, classes):
            continue
        try:
            target = class_index(value, classes)
        except WorkbenchError as error:
            raise WorkbenchError(f"The answer for {question[:60]!r}: {error}") from None
        if targets.setdefault(question, target) != target:
            raise WorkbenchError(f"{question[:60]!r} has two different answers.")
    return targets


def labels_in(answers: object, alphabet: Alphabet, classes: Classes) -> Split:
    """The strings that have been given a label. There may be none."""
    if isinstance(answers, str | os.PathLike):
        pairs = _pairs_in(answers, "text", "label")
    elif isinstance(answers, Split):
        names = [classes[target] for target in answers.over(None, classes).targets]
        pairs = list(zip(answers, names, strict=True))
    else:
        expect(answers, Mapping | pd.Series, "a dict from string to label, or a file")
        pairs = list(answers.items())  # type: ignore[attr-defined]
    strings = map(alphabet.tidy, alphabet.checked([string for string, _ in pairs]))
    tidy_pairs = list(zip(strings, (label for _, label in pairs), strict=True))
    targets = _classes_given(tidy_pairs, classes)
    return Split.of_targets(list(targets), list(targets.values()), classes)


def as_labels(answers: object, alphabet: Alphabet, classes: Classes) -> Split:
    labelled = labels_in(answers, alphabet, classes)
    if not len(labelled):
        raise WorkbenchError("None of the questions has an answer yet.")
    return labelled


def cue_named(typed: str, names: Container[str]) -> str | None:
    """The cue that a user means. A word need not be typed with its curly quotes."""
    bare = typed.strip('"“”')
    return next((name for name in (typed, f"“{bare}”") if name in names), None)


def cue_answers_in(path: str | os.PathLike[str]) -> dict[str, bool]:
    """Whether each cue that has an answer should matter."""
    answered = _classes_given(_pairs_in(path, "cue", "matters"), ("no", "yes"))
    return {cue: bool(target) for cue, target in answered.items()}
