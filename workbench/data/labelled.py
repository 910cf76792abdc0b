"""A user's own labelled strings, checked and given a task."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.data.config import MAX_STRINGS
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.examples import UNNAMED_FIELDS, are_pairs, each_field, fields_of, on_one_line
from workbench.data.holdout import held_out, require_apart, unseen
from workbench.data.pieces import Pieces
from workbench.data.stored_task import on_pieces
from workbench.data.task import Task
from workbench.data.tokens import MAX_LENGTH, Alphabet
from workbench.data.words import has_unspaced_script
from workbench.errors import WorkbenchError, WorkbenchWarning, expect

_MOST_CHARACTERS = 100
_MOST_IN_DOUBT = 0.02
"""The share of strings that may have two labels, as short reviews do, before it is a mistake."""


def prepared(
    data: Dataset,
    task: Task | None = None,
    name: str = "dataset",
    pieces: Alphabet | None = None,
) -> Dataset:
    """The data set as a sweep takes it: tidied, checked, with ID strings and with a task.

    Without `task` or one of its own, it gets a task called `name` that knows only these strings.
    `pieces` are a pretrained model's, to read them with.
    """
    expect(data, Dataset, "a Dataset or a file's path")
    if not len(data.train) or max(len(data[split]) for split in SPLITS) > MAX_STRINGS:
        sizes = ", ".join(f"{len(data[split]):,} {split}" for split in SPLITS)
        raise WorkbenchError(
            f"The train split needs strings, and no split may have over {MAX_STRINGS:,}. There "
            f"are {sizes}."
        )
    task = task or data.task
    if task and pieces:
        task = on_pieces(task, pieces)
    elif task and task.alphabet.from_hub:  # The strings of tuned runs, for training from scratch.
        name, task = task.name, None
    field_names = (data.train.fields or UNNAMED_FIELDS) if are_pairs(data.train) else ()
    if task:
        words = task.alphabet.words
        tidy = task.alphabet.tidy
    else:
        words = bool(pieces or field_names) or any(len(s.split()) > 1 for s in _strings(data))
        gap = " " if words else ""
        tidy = partial(each_field, lambda text: gap.join(text.split()))
    data = _with_one_label_each(_each(data, lambda split: split.tidied(tidy)))
    if not len(data.id):
        data = Dataset(*held_out(data.train), data.ood)
    task = task or _task_of(data, name, words, pieces)
    if field_names and not task.fields:
        task = task.replace(fields=field_names)
    _require_readable(data, task.alphabet)
    require_apart(data.id, data.ood, task.alphabet)
    tested = (unseen(data[s], data.train, task.alphabet, s.upper()) for s in ("id", "ood"))
    data = Dataset(data.train, *tested, task=task)
    for split in "train", "id":
        if len(found := np.unique(data[split].targets)) < 2:
            has = f"only the label {data.classes[found[0]]}" if len(found) else "no strings"
            raise WorkbenchError(
                f"The {split} split has {has}, so a model that always gives one answer would "
                "score as well as any. It needs strings of at least two classes."
            )
    for doubt in _doubts(data, task):
        warnings.warn(doubt, WorkbenchWarning, stacklevel=3)
    return data


def _require_readable(data: Dataset, alphabet: Alphabet) -> None:
    for split in SPLITS:
        unreadable = [string for string in data[split] if alphabet.fault_in(string)]
        if unreadable:
            raise WorkbenchError(
                f"Models cannot read {len(unreadable):,} of the {split} split's strings: "
                f"{unreadable[0][:60]!r} {alphabet.fault_in(unreadable[0])}."
            )


def _strings(data: Dataset) -> list[str]:
    """Every text. A pair has two."""
    return [text for split in SPLITS for example in data[split] for text in fields_of(example)]


def _each(data: Dataset, change: Callable[[Split], Split]) -> Dataset:
    return Dataset(*(change(data[split]) for split in SPLITS))


def _with_one_label_each(data: Dataset) -> Dataset:
    first, doubted = dict[str, tuple[int, str]](), dict[str, str]()
    for split in SPLITS:
        for string, target in zip(data[split], data[split].targets.tolist(), strict=True):
            before, where = first.setdefault(string, (target, split))
            if before != target:
                labels = f"{data.classes[before]} in {where} and {data.classes[target]} in {split}"
                doubted.setdefault(
                    string, f"{on_one_line(string)[:60]!r} has two labels: {labels}."
                )
    if not doubted:
        return data
    example = next(iter(doubted.values()))
    if len(doubted) > _MOST_IN_DOUBT * len(first):
        raise WorkbenchError(
            f"{example} In all, {len(doubted):,} of the {len(first):,} strings have two, which is "
            "too many to leave out. Check that the right columns were read, or give each one label."
        )
    message = f"{len(doubted):,} strings with two labels are left out. {example}"
    warnings.warn(message, WorkbenchWarning, stacklevel=4)
    return _each(data, lambda split: split.take([s not in doubted for s in split]))


def _task_of(data: Dataset, name: str, words: bool, pieces: Alphabet | None) -> Task:
    """Strings over a few characters have those as symbols. Any others are text."""
    if len(data.classes) < 2:
        raise WorkbenchError(f"Every training string is labelled {data.classes[0]}.")
    symbols, longest = sorted(set("".join(_strings(data)))), max(map(len, _strings(data)))
    is_text = words or len(symbols) > _MOST_CHARACTERS or has_unspaced_script("".join(symbols))
    if is_text and not pieces:
        pieces = Pieces.fitted(data.train)
        unlimited = replace(pieces, max_length=MAX_LENGTH)
        most = max(len(unlimited.split(string)) for split in SPLITS for string in data[split])
        pieces = replace(pieces, max_length=max(pieces.max_length, most))
    length = min(longest, MAX_LENGTH)
    return Task(name, symbols, length, words=False, classes=data.classes, pieces=pieces)


def _doubts(data: Dataset, task: Task) -> list[str]:
    doubts, alphabet = [], task.alphabet
    spaced = [string for string in _strings(data) if " " in string]
    if (
        task.pieces
        and not (task.has_rules or task.fields)
        and not any(map(has_unspaced_script, spaced))
        and 0 < 2 * len(spaced) < sum(len(data[s]) for s in SPLITS)
    ):
        doubts.append(
            f"Strings are read as text, though only {len(spaced):,} of them have a space, such as "
            f"{spaced[0][:60]!r}. If the symbols are characters, remove the spaces or give a task."
        )
    known = {symbol for s in data.train if not task.pieces for symbol in alphabet.split(s)}
    tested = (alphabet.split(s) for split in data.tested for s in data[split] if not task.pieces)
    if new := sorted({symbol for row in tested for symbol in row if symbol not in known}):
        doubts.append(
            f"{len(new):,} {alphabet.unit}s of the test strings never occur in training, so models "
            f"cannot learn them: {', '.join(map(repr, new[:8]))}{', ...' * (len(new) > 8)}."
        )
    for split in SPLITS if task.has_rules else ():
        first, second = (task.labels(r, data[split]) for r in (task.first_rule, task.second_rule))
        if wrong := np.count_nonzero(first != data[split].labels):
            doubts.append(
                f"{wrong:,} labels of the {split} split are not those of {task.first_rule!r}. "
                "Accuracies use your labels."
            )
        if odd := np.count_nonzero((first == second) == (split == "ood")):
            verb = "agree" if split == "ood" else "disagree"
            doubts.append(f"The two rules {verb} on {odd:,} strings of the {split} split.")
    return doubts
