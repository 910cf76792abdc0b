"""A task as data: what its rules and head types say of one data set's strings, and no code."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.data.classes import TRUTH
from workbench.data.dataset import EVAL_SPLITS, SPLITS, Dataset
from workbench.data.head_types import HeadType
from workbench.data.pieces import Pieces, alphabet_from
from workbench.data.task import AS_LABELLED, Style, Task
from workbench.data.tokens import Alphabet
from workbench.errors import RulesNeeded, WorkbenchError

_FEWEST_CONFLICTS = 20
"""If two rules disagree on fewer strings, luck decides which one a model seems to follow."""
_NOT_ELIGIBLE = "-"


@dataclass(frozen=True, eq=False)
class StoredRule:
    """A rule or a head type that can answer only for the strings that it was stored with."""

    task: str
    answers: Mapping[str, Any] = field(repr=False)

    def __call__(self, string: str) -> Any:
        try:
            return self.answers[string]
        except KeyError:
            raise RulesNeeded(
                f"The rules and head types of {self.task!r} are known only for its stored strings, "
                f"and {string[:60]!r} is new. If there is code for them, pass it: "
                "wb.load_population(path, task=task), or --task FILE.py."
            ) from None


def for_ood(task: Task, data: Dataset) -> Task:
    """The task by which to judge OOD strings that were added after training.

    The task keeps its rules only if every rule can label those strings, and the first two disagree
    on at least 20 of them, or on half of them if that is fewer.
    """
    if task.has_rules:
        with suppress(RulesNeeded):
            first, second, *_ = (task.labels(rule, data.ood) for rule in task.rules)
            n_conflicts = np.count_nonzero(first != second)
            if n_conflicts >= min(_FEWEST_CONFLICTS, len(data.ood) / 2):
                return task
    return task.replace(rules={}, sample=None, draw=None)


def has_code(task: Task) -> bool:
    """Whether the task has rules, and they can label a new string."""
    is_stored = [isinstance(rule, StoredRule) for rule in task.rules.values()]
    return task.has_rules and not any(is_stored)


def _id_and_ood_strings(data: Dataset) -> list[str]:
    return [string for split in EVAL_SPLITS for string in data[split]]


def _marks_as_digits(head_type: HeadType, task: Task, strings: Sequence[str]) -> str:
    """What a type marks, as it is stored: for each string, a 1 or a 0 per word or character.

    Spaces stand between the strings, and a dash for an ineligible string: "0110 - 10".
    """

    def digits_for(string: str) -> str:
        marks = head_type.marks(string, task.alphabet)
        if marks is None:
            return _NOT_ELIGIBLE
        word_of_symbol, n_words = task.alphabet.places(string)
        digits = np.full(n_words, b"0")
        digits[word_of_symbol[marks]] = b"1"
        return digits.tobytes().decode()

    return " ".join(map(digits_for, strings))


def _packed(labels: np.ndarray) -> str:
    """Bools as text: a bit each, in base 64."""
    return base64.b64encode(np.packbits(labels).tobytes()).decode()


def _unpacked(text: str, count: int) -> list[bool]:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count)
    return list(map(bool, bits.tolist()))


def _labels_by(rule: str, task: Task, data: Dataset, split: str) -> np.ndarray:
    """A rule's labels for a split.

    The format always lists at least two rules, so a task without rules has two stand-ins. Both give
    the data set's own labels, except that the second gives the opposite on the OOD strings.
    """
    if task.has_rules:
        return task.labels(rule, data[split])
    is_opposite = rule == task.second_rule and split == "ood"
    return ~data[split].labels if is_opposite else data[split].labels


def _rule_record(rule: str, task: Task, data: Dataset, splits: Sequence[str]) -> dict[str, str]:
    """A rule's name, and if there are two classes, its packed labels for each of `splits`."""
    record = {"name": rule}
    if len(task.classes) == 2:  # A label is stored as one bit.
        for split in splits:
            record[split] = _packed(_labels_by(rule, task, data, split))
    return record


def _head_type_record(head_type: HeadType, task: Task, data: Dataset) -> dict[str, Any]:
    record = {
        "name": head_type.name,
        "either_way": head_type.either_way,
        "marks": _marks_as_digits(head_type, task, _id_and_ood_strings(data)),
    }
    if head_type.share:
        record["share"] = True
    return record


def to_record(task: Task, data: Dataset, splits: Sequence[str] = SPLITS) -> dict[str, Any]:
    """JSON values: the rules' labels for `splits`, and the head types' marks for ID and OOD."""
    record = {"name": task.name, **task.alphabet.record(), "classes": list(task.classes)}
    if task.fields:
        record["fields"] = list(task.fields)
    return record | {
        "description": task.description,
        "example": task.example,
        "featured": list(task.featured),
        "styles": [[name, style.label, style.colour] for name, style in task.styles.items()],
        "rules": [_rule_record(rule, task, data, splits) for rule in task.rule_names],
        "head_types": [_head_type_record(each, task, data) for each in task.head_types],
    }


def _stored_rule(task_name: str, record: Mapping[str, str], data: Dataset) -> StoredRule:
    answers: dict[str, bool] = {}
    for split in SPLITS:
        if split in record:
            labels = _unpacked(record[split], len(data[split]))
            answers.update(zip(data[split], labels, strict=True))
    return StoredRule(task_name, answers)


def _stored_head_type(task_name: str, record: Mapping[str, Any], data: Dataset) -> HeadType:
    favoured = {}
    is_eligible = {}
    for string, digits in zip(_id_and_ood_strings(data), record["marks"].split(), strict=True):
        favoured[string] = [digit == "1" for digit in digits]
        is_eligible[string] = digits != _NOT_ELIGIBLE
    return HeadType(
        record["name"],
        favoured=StoredRule(task_name, favoured),
        eligible=StoredRule(task_name, is_eligible),
        either_way=record["either_way"],
        share=record.get("share", False),
    )


def from_record(record: Mapping[str, Any], data: Dataset) -> Task:
    """A task that answers for this data set's strings, and raises `RulesNeeded` for any other."""
    name = record["name"]
    alphabet = alphabet_from(record)
    # A task without rules is stored with two stand-ins, of which the first is `AS_LABELLED`.
    has_rules = record["rules"][0]["name"] != AS_LABELLED
    rule_records = record["rules"] if has_rules else []
    return Task(
        name=name,
        symbols=alphabet.symbols,
        max_length=alphabet.max_length,
        rules={rule["name"]: _stored_rule(name, rule, data) for rule in rule_records},
        head_types=[_stored_head_type(name, each, data) for each in record["head_types"]],
        words=alphabet.words,
        unit=alphabet.unit,
        description=record["description"],
        example=record["example"],
        styles={key: Style(label, colour) for key, label, colour in record["styles"]},
        featured=record["featured"],
        classes=record.get("classes", TRUTH),
        pieces=alphabet if isinstance(alphabet, Pieces) else None,
        fields=record.get("fields", ()),
    )


def on_pieces(task: Task, pieces: Alphabet) -> Task:
    """The task as a pretrained model reads it.

    That model's tokens need not be the task's symbols, so the profile is dropped. If the symbols
    are characters, the head types are dropped too, since a token may span several characters.
    """
    if task.alphabet.words:
        return task.replace(pieces=pieces, profile=None)
    return task.replace(pieces=pieces, profile=None, head_types=(), featured=())


def matched(task: Task, stored: Task, data: Dataset) -> Task:
    """A user's `task`, once it is shown to be the task that a population has stored.

    The two must have the same symbols, and their rules and head types must agree on the ID and OOD
    strings. The result has the stored `max_length` and pieces. If neither task has rules, nothing
    is checked, and `stored` is returned.
    """

    def refuse(difference: str) -> WorkbenchError:
        return WorkbenchError(
            f"Task {task.name!r} is not the one that the population was made with: {difference}."
        )

    if not task.has_rules and not stored.has_rules:  # Only the strings define such a task.
        return stored
    if stored.pieces:
        task = on_pieces(task, stored.pieces)
    if (task.symbols, task.alphabet.words) != (stored.symbols, stored.alphabet.words):
        raise refuse("its symbols, or their order, differ")
    if list(task.rules) != list(stored.rules):
        raise refuse(f"its rules are {list(task.rules)}, not {list(stored.rules)}")
    if task.type_names != stored.type_names:
        raise refuse(
            f"its head types are {task.type_names}, not {stored.type_names} (wb.score_heads adds "
            "one to a population)"
        )
    if task.max_length != stored.max_length:
        task = task.replace(max_length=stored.max_length, example=stored.example)
    strings = _id_and_ood_strings(data)
    for rule in task.rules:
        differs = task.labels(rule, strings) != stored.labels(rule, strings)
        if differs.any():
            example = strings[differs.argmax()]
            raise refuse(f"rule {rule!r} differs on {differs.sum():,} strings, such as {example!r}")
    for head_type, stored_type in zip(task.head_types, stored.head_types, strict=True):
        if _head_type_record(head_type, task, data) != _head_type_record(stored_type, stored, data):
            raise refuse(f"head type {head_type.name!r} marks other symbols")
    return task
