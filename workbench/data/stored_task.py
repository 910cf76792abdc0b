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

    Its rules name a model's behaviour only if they are known to disagree on enough of the strings.
    """
    if task.has_rules:
        with suppress(RulesNeeded):
            first, second, *_ = (task.labels(rule, data.ood) for rule in task.rules)
            if np.count_nonzero(first != second) >= min(_FEWEST_CONFLICTS, len(data.ood) / 2):
                return task
    return task.replace(rules={}, sample=None, draw=None)


def has_code(task: Task) -> bool:
    """Whether the rules can label a new string."""
    is_stored = [isinstance(rule, StoredRule) for rule in task.rules.values()]
    return task.has_rules and not any(is_stored)


def _tested(data: Dataset) -> list[str]:
    return [string for split in EVAL_SPLITS for string in data[split]]


def _marks(head_type: HeadType, task: Task, strings: Sequence[str]) -> str:
    """A word of ones and zeros per string, or a dash where it is not eligible."""

    def word(string: str) -> str:
        if (marks := head_type.marks(string, task.alphabet)) is None:
            return "-"
        places, count = task.alphabet.places(string)  # Pieces take the mark of their word.
        digits = np.full(count, b"0")
        digits[places[marks]] = b"1"
        return digits.tobytes().decode()

    return " ".join(map(word, strings))


def _packed(labels: np.ndarray) -> str:
    return base64.b64encode(np.packbits(labels).tobytes()).decode()


def _unpacked(text: str, count: int) -> list[bool]:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count)
    return list(map(bool, bits.tolist()))


def _labels_by(rule: str, task: Task, data: Dataset, split: str) -> np.ndarray:
    """The format always lists two rules. Without any, they are the two ends of OOD accuracy."""
    if task.has_rules:
        return task.labels(rule, data[split])
    is_opposite = rule == task.second_rule and split == "ood"
    return ~data[split].labels if is_opposite else data[split].labels


def to_record(task: Task, data: Dataset, splits: Sequence[str] = SPLITS) -> dict[str, Any]:
    """JSON values: the rules' labels for `splits`, and the head types' marks for ID and OOD."""
    splits = splits if len(task.classes) == 2 else ()
    return {
        "name": task.name,
        **task.alphabet.record(),
        **({} if task.pieces else {"symbols": list(task.symbols)}),
        "classes": list(task.classes),
        **({"fields": list(task.fields)} if task.fields else {}),
        "description": task.description,
        "example": task.example,
        "featured": list(task.featured),
        "styles": [[name, style.label, style.colour] for name, style in task.styles.items()],
        "rules": [
            {"name": rule, **{s: _packed(_labels_by(rule, task, data, s)) for s in splits}}
            for rule in task.rule_names
        ],
        "head_types": [
            {"name": t.name, "either_way": t.either_way, "marks": _marks(t, task, _tested(data))}
            | ({"share": True} if t.share else {})
            for t in task.head_types
        ],
    }


def from_record(record: Mapping[str, Any], data: Dataset) -> Task:
    """A task that answers for this data set's strings, and raises `RulesNeeded` for any other."""
    name = record["name"]

    def rule(entry: Mapping[str, str]) -> StoredRule:
        answers: dict[str, bool] = {}
        for split in filter(entry.__contains__, SPLITS):
            answers.update(zip(data[split], _unpacked(entry[split], len(data[split])), strict=True))
        return StoredRule(name, answers)

    def head_type(entry: Mapping[str, Any]) -> HeadType:
        words = dict(zip(_tested(data), entry["marks"].split(), strict=True))
        marks = StoredRule(name, {s: [c == "1" for c in word] for s, word in words.items()})
        eligible = StoredRule(name, {s: word != "-" for s, word in words.items()})
        return HeadType(
            entry["name"], marks, eligible, entry["either_way"], entry.get("share", False)
        )

    alphabet = alphabet_from(record)
    has_rules = record["rules"][0]["name"] != AS_LABELLED
    return Task(
        **{key: record[key] for key in ("name", "description", "example", "featured")},
        **{key: getattr(alphabet, key) for key in ("symbols", "max_length", "words", "unit")},
        pieces=alphabet if isinstance(alphabet, Pieces) else None,
        classes=record.get("classes", TRUTH),
        fields=record.get("fields", ()),
        rules={entry["name"]: rule(entry) for entry in record["rules"] if has_rules},
        head_types=[head_type(entry) for entry in record["head_types"]],
        styles={key: Style(label, colour) for key, label, colour in record["styles"]},
    )


def on_pieces(task: Task, pieces: Alphabet) -> Task:
    """The task for a pretrained model, in whose tokens single characters cannot be marked."""
    lost: dict[str, Any] = {} if task.alphabet.words else {"head_types": (), "featured": ()}
    return task.replace(pieces=pieces, profile=None, **lost)


def matched(task: Task, stored: Task, data: Dataset) -> Task:
    """`task` at the stored length, if it says the same as `stored` of the ID and OOD strings."""

    def refuse(difference: str) -> WorkbenchError:
        return WorkbenchError(
            f"Task {task.name!r} is not the one that the population was made with: {difference}."
        )

    if not task.has_rules and not stored.has_rules:  # Its strings are all that there is to it.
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
    strings = _tested(data)
    for rule in task.rules:
        differs = task.labels(rule, strings) != stored.labels(rule, strings)
        if differs.any():
            example = strings[differs.argmax()]
            raise refuse(f"rule {rule!r} differs on {differs.sum():,} strings, such as {example!r}")
    for ours, theirs in zip(task.head_types, stored.head_types, strict=True):
        same = _marks(ours, task, strings) == _marks(theirs, stored, strings)
        if not same or (ours.either_way, ours.share) != (theirs.either_way, theirs.share):
            raise refuse(f"head type {ours.name!r} marks other symbols")
    return task
