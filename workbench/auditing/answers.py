"""A user's answers to an audit: labels for its questions, and whether each cue should matter.

One file holds both, in the columns `text` and `label`, and `cue` and `matters`.
"""

import os
import warnings
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from workbench.data.classes import Classes, class_index
from workbench.data.dataset import Split
from workbench.data.examples import FIELD_MARK, Example, fields_of, on_one_line, pair_from_line
from workbench.data.formats.lookup import TableLike, is_table
from workbench.data.table import Table
from workbench.data.task import Task
from workbench.data.text_columns import PAIR_NAMES, TEXT_NAMES
from workbench.data.tokens import Alphabet
from workbench.data.words import words_of
from workbench.errors import WorkbenchError, WorkbenchWarning, expect

Answers = Mapping[Any, object] | Split | TableLike
CANNOT_SAY = "cannot say"
_NO_ANSWER = "", "?", CANNOT_SAY
_COLUMN_NAMES = {
    "text": TEXT_NAMES,
    "label": ["label", "answer", "class"],
    "cue": ["cue"],
    "matters": ["matters"],
}
_ANSWER_COLUMN = {"text": "label", "cue": "matters"}
"""For each kind of question, the column of its answers."""
_PHRASE_LENGTH = 3
_MIN_FAMILIAR_SHARE = 0.5
"""Questions are an audit's own texts or small edits of them, so about nine tenths of their
three-word phrases occur in those texts. For texts on another subject, it is about one tenth."""


class _Answer(NamedTuple):
    question: Any
    value: object
    origin: str = ""
    """The file and line, as the start of an error's message. Empty if it is from no table."""


def _find_columns(table: Table) -> dict[str, int]:
    """The place of each column that the table has, by its role.

    It also settles the table's header. A question's column without its answer's, or the reverse,
    is refused, since answers would be lost in silence.
    """
    if not table.find_header(_COLUMN_NAMES):
        table.assume_header()
    names = {**_COLUMN_NAMES, "text_pair": PAIR_NAMES}
    possible_places = {role: table.place(role, names[role]) for role in names}
    places = {role: place for role, place in possible_places.items() if place is not None}
    if places.keys().isdisjoint(_COLUMN_NAMES):
        raise table.unsettled("answers need the columns text and label, or cue and matters")
    for question, answer in _ANSWER_COLUMN.items():
        if (question in places) != (answer in places):
            absent = answer if question in places else question
            cause = f"the columns {question} and {answer} go together, and there is no {absent}"
            raise table.unsettled(cause)
    return places


def _answers_in(source: TableLike, kind: str, encoding: str | None) -> list[_Answer]:
    """The rows that have a question of this kind, `text` or `cue`, whether answered or not.

    An answer beside a question of the other kind is refused. An answer beside no question is left
    out, with a warning.
    """
    table = Table(source, encoding)
    places = _find_columns(table)
    if kind not in places:
        return []
    answer_column = _ANSWER_COLUMN[kind]
    # A row without an answer may end early, so every row is padded with empty cells.
    rows = [row._replace(cells=row.cells + [""] * table.width) for row in table.rows()]
    table.require_whole(rows, places)
    question_places = [places[role] for role in _ANSWER_COLUMN if role in places]

    answers = []
    n_without_question = 0
    for row in rows:
        question = row.cell(places[kind])
        value = row.cell(places[answer_column])
        if question and kind == "text" and "text_pair" in places:
            question += FIELD_MARK + row.cell(places["text_pair"])
        if question:
            origin = str(table.error(row.line, ""))  # Without a cause: just the file and line.
            answers.append(_Answer(question, value, origin))
        elif value and any(map(row.cell, question_places)):
            cause = f"the column {answer_column} has {value[:60]!r}, but this row has no {kind}"
            raise table.error(row.line, f"{cause}. Move the answer to the other column.")
        elif value:
            n_without_question += 1
    if n_without_question:
        message = f"{table.sheet.source}: left out {n_without_question:,} answers with no {kind}."
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
    return answers


def is_blank(path: Path) -> bool:
    """Whether writing over a file of questions would lose nothing that a user has typed."""
    if not path.exists():
        return True
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    except ValueError:  # It is no longer the CSV that we wrote.
        return False
    has_our_columns = list(table.columns) in (["text", "label"], list(_COLUMN_NAMES))
    # Where rows have more cells than the header, pandas makes an index of the first ones.
    has_extra_cells = not isinstance(table.index, pd.RangeIndex)
    has_answers = table.filter(["label", "matters"]).to_numpy().any()
    return has_our_columns and not has_extra_cells and not has_answers


def _is_answer(value: object, classes: Classes) -> bool:
    """False for a missing value. False too for a blank, "?" or "cannot say" that names no class."""
    if pd.isna(value) is True:  # For a list, `isna` gives an array.
        return False
    text = str(value).strip().casefold()
    return text not in _NO_ANSWER or text in [name.casefold() for name in classes]


def _target_by_question(answers: Iterable[_Answer], classes: Classes) -> dict[Any, int]:
    """The class of each answered question. A question with two different answers is refused."""
    targets: dict[Any, int] = {}
    for question, value, origin in answers:
        if not _is_answer(value, classes):
            continue
        shown = repr(on_one_line(question)[:60])
        try:
            target = class_index(value, classes)
        except WorkbenchError as error:
            raise WorkbenchError(f"{origin}The answer for {shown}: {error}") from None
        if targets.setdefault(question, target) != target:
            raise WorkbenchError(f"{origin}{shown} has two different answers.")
    return targets


def _as_example(answer: _Answer, alphabet: Alphabet, are_pairs: bool) -> Example:
    """The question as the classifiers read it. A question that they cannot read is refused."""
    question = answer.question
    if are_pairs and isinstance(question, str):
        if FIELD_MARK not in question:
            raise WorkbenchError(
                f"{answer.origin}{question[:60]!r} is one text, and the classifiers read pairs. "
                f"Put {FIELD_MARK!r} between the two texts."
            )
        question = pair_from_line(question)
    fault = isinstance(question, str) and alphabet.fault_in(question)
    if fault:
        raise WorkbenchError(f"{answer.origin}{question[:60]!r} {fault}.")
    return alphabet.tidy(alphabet.checked([question])[0])


def labels_in(
    answers: object,
    alphabet: Alphabet,
    classes: Classes,
    *,
    are_pairs: bool = False,
    encoding: str | None = None,
) -> Split:
    """The strings that have been given a label. There may be none.

    With `are_pairs`, a text holds both texts of a pair, with `FIELD_MARK` between them.
    """
    source: Any = answers
    if is_table(source):
        as_typed = _answers_in(source, "text", encoding)
    elif isinstance(source, Split):
        renumbered = source.over(alphabet=None, classes=classes)
        names = [classes[target] for target in renumbered.targets]
        as_typed = [_Answer(string, name) for string, name in zip(source, names, strict=True)]
    else:
        expect(source, Mapping | pd.Series, "a dict from string to label, or a file")
        as_typed = [_Answer(string, label) for string, label in source.items()]
    tidy = [each._replace(question=_as_example(each, alphabet, are_pairs)) for each in as_typed]
    targets = _target_by_question(tidy, classes)
    return Split.of_targets(list(targets), list(targets.values()), classes)


def checked_labels(
    answers: object, task: Task, own_texts: Iterable[Example], encoding: str | None = None
) -> Split:
    """`labels_in` for an audit of this task, whose texts are `own_texts`.

    For a task of text, a file that seems to be about another data set is refused.
    """
    classes = tuple(task.classes)
    are_pairs = bool(task.fields)
    labelled = labels_in(answers, task.alphabet, classes, are_pairs=are_pairs, encoding=encoding)
    if task.pieces and isinstance(answers, str | os.PathLike):
        refuse_foreign(labelled, own_texts, answers)
    return labelled


def _phrases(example: Example) -> list[tuple[str, ...]]:
    """Each run of three words. A text of fewer words is one phrase."""
    phrases = []
    for text in fields_of(example):
        words = words_of(text)
        starts = range(max(len(words) - _PHRASE_LENGTH + 1, 1))
        phrases += [tuple(words[start : start + _PHRASE_LENGTH]) for start in starts]
    return phrases


def refuse_foreign(labelled: Split, own_texts: Iterable[Example], source: object) -> None:
    """Refuse a file of answers about texts that belongs to the audit of another data set.

    That is a file in which under half of the three-word phrases occur in `own_texts`. The audit's
    questions are not needed, so this can run before any classifier is trained.

    Args:
        labelled: The answers, from `labels_in`. They must be texts, and not strings of symbols.
        own_texts: This audit's training, ID, test and pool texts.
        source: What the message calls the answers, such as their path.
    """
    phrases = [each for text in labelled for each in _phrases(text)]
    unfamiliar = set(phrases)
    for text in own_texts:
        unfamiliar.difference_update(_phrases(text))
    n_familiar = sum(phrase not in unfamiliar for phrase in phrases)
    if n_familiar >= _MIN_FAMILIAR_SHARE * len(phrases):
        return
    example = max(labelled, key=lambda text: len(unfamiliar.intersection(_phrases(text))))
    raise WorkbenchError(
        f"{source} seems to hold answers about another data set: its texts, such as "
        f"{on_one_line(example)[:60]!r}, are not this audit's texts or edits of them. If you do "
        "mean those texts, add them to the `pool=`."
    )


def cue_named(typed: str, names: Container[str]) -> str | None:
    """The cue that a user means, or None. A word need not be typed with its curly quotes."""
    bare = typed.strip('"“”')
    return next((name for name in (typed, f"“{bare}”") if name in names), None)


def cue_answers_in(source: TableLike, encoding: str | None = None) -> dict[str, bool]:
    """Whether each cue that has an answer should matter."""
    targets = _target_by_question(_answers_in(source, "cue", encoding), ("no", "yes"))
    return {cue: bool(target) for cue, target in targets.items()}
