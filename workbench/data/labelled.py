"""A user's own labelled strings, checked and given a task."""

import warnings
from collections.abc import Callable, Iterator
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
"""Strings over more distinct characters than this are text, and not a made-up language."""
_MOST_NAMED_SYMBOLS = 8
"""A warning lists no more symbols than this."""
_MAX_SHARE_WITH_TWO_LABELS = 0.02
"""The share of strings that may have two labels, as short reviews do, before it is a mistake."""


def prepared(
    data: Dataset,
    task: Task | None = None,
    name: str = "dataset",
    pieces: Alphabet | None = None,
) -> Dataset:
    """The data set as a sweep takes it: tidied, checked, with ID strings and with a task.

    Strings with two labels, and test strings that also occur in training, are left out with a
    warning. The task is `task`, or else the data set's own, or else a new task without rules that
    is called `name`. `pieces` are a pretrained model's tokenizer, to read the strings with.
    """
    expect(data, Dataset, "a Dataset or a file's path")
    _require_sizes(data)
    task = task or data.task
    if task and pieces:
        task = on_pieces(task, pieces)
    elif task and task.alphabet.from_hub:
        # These are the strings of tuned runs. To train from scratch they need pieces of their own.
        name = task.name
        task = None
    field_names = (data.train.fields or UNNAMED_FIELDS) if are_pairs(data.train) else ()

    if pieces and pieces.reads_white_space:  # Reading a table collapses it.
        data = _map_splits(data, Split.untidied)
    if task:
        has_words = task.alphabet.words
        tidy = task.alphabet.tidy
    elif pieces:
        has_words = True
        tidy = pieces.tidy
    else:
        has_words = bool(field_names) or any(len(text.split()) > 1 for text in _texts(data))
        gap = " " if has_words else ""
        tidy = partial(each_field, lambda text: gap.join(text.split()))
    data = _map_splits(data, lambda split: split.tidied(tidy))
    data = _with_one_label_each(data)
    if not len(data.id):
        train, id_split = held_out(data.train)
        data = Dataset(train, id_split, data.ood)

    task = task or _task_of(data, name, has_words, pieces)
    if field_names and not task.fields:
        task = task.replace(fields=field_names)
    _require_readable(data, task.alphabet)
    require_apart(data.id, data.ood, task.alphabet)
    id_split = unseen(data.id, data.train, task.alphabet, name="ID")
    ood_split = unseen(data.ood, data.train, task.alphabet, name="OOD")
    data = Dataset(data.train, id_split, ood_split, task=task)
    _require_two_classes(data)

    messages = [
        *_stray_space_warnings(data, task),
        *_new_symbol_warnings(data, task),
        *_label_warnings(data, task),
    ]
    for message in messages:
        warnings.warn(message, WorkbenchWarning, stacklevel=3)
    return data


def _require_sizes(data: Dataset) -> None:
    if not len(data.train) or max(len(data[split]) for split in SPLITS) > MAX_STRINGS:
        sizes = ", ".join(f"{len(data[split]):,} {split}" for split in SPLITS)
        raise WorkbenchError(
            f"The train split needs strings, and no split may have over {MAX_STRINGS:,}. There "
            f"are {sizes}."
        )


def _require_two_classes(data: Dataset) -> None:
    for split in "train", "id":
        targets = np.unique(data[split].targets)
        if len(targets) >= 2:
            continue
        contents = f"only the label {data.classes[targets[0]]}" if len(targets) else "no strings"
        raise WorkbenchError(
            f"The {split} split has {contents}, so a model that always gives one answer would "
            "score as well as any. It needs strings of at least two classes."
        )


def _require_readable(data: Dataset, alphabet: Alphabet) -> None:
    for split in SPLITS:
        unreadable = [string for string in data[split] if alphabet.fault_in(string)]
        if unreadable:
            raise WorkbenchError(
                f"Models cannot read {len(unreadable):,} of the {split} split's strings: "
                f"{unreadable[0][:60]!r} {alphabet.fault_in(unreadable[0])}."
            )


def _texts(data: Dataset) -> list[str]:
    """Every text. A pair has two."""
    return [text for split in SPLITS for example in data[split] for text in fields_of(example)]


def _map_splits(data: Dataset, change: Callable[[Split], Split]) -> Dataset:
    """A data set of the changed splits. It has no task."""
    return Dataset(*(change(data[split]) for split in SPLITS))


def _with_one_label_each(data: Dataset) -> Dataset:
    """Leave out, with a warning, the strings that have two labels. Refuse if over 2% have two."""
    first_label: dict[str, tuple[int, str]] = {}  # Each string's first target, and in which split.
    conflicts: dict[str, str] = {}  # For each string with two labels, a sentence that says so.
    for split in SPLITS:
        for string, target in zip(data[split], data[split].targets.tolist(), strict=True):
            first_target, first_split = first_label.setdefault(string, (target, split))
            if target != first_target and string not in conflicts:
                conflicts[string] = (
                    f"{on_one_line(string)[:60]!r} has two labels: {data.classes[first_target]} "
                    f"in {first_split} and {data.classes[target]} in {split}."
                )
    if not conflicts:
        return data
    example = next(iter(conflicts.values()))
    if len(conflicts) > _MAX_SHARE_WITH_TWO_LABELS * len(first_label):
        raise WorkbenchError(
            f"{example} In all, {len(conflicts):,} of the {len(first_label):,} strings have two, "
            "which is too many to leave out. Check that the right columns were read, or give each "
            "string one label."
        )
    message = f"{len(conflicts):,} strings with two labels are left out. {example}"
    warnings.warn(message, WorkbenchWarning, stacklevel=4)
    return _map_splits(data, lambda split: split.take([s not in conflicts for s in split]))


def _fitted_pieces(data: Dataset) -> Pieces:
    """Pieces that are fitted to the training strings.

    They have room for the longest string of any split, up to `MAX_LENGTH` pieces.
    """
    pieces = Pieces.fitted(data.train)
    roomiest = replace(pieces, max_length=MAX_LENGTH)
    longest = max(len(roomiest.split(string)) for split in SPLITS for string in data[split])
    return replace(pieces, max_length=max(pieces.max_length, longest))


def _task_of(data: Dataset, name: str, has_words: bool, pieces: Alphabet | None) -> Task:
    """A task without rules, for these strings.

    The task reads them with `pieces`, if pieces are given. If not, pieces are fitted to strings
    that have words, many distinct characters, or a script without spaces. For any other strings,
    the symbols are their characters.
    """
    if len(data.classes) < 2:
        raise WorkbenchError(f"Every training string is labelled {data.classes[0]}.")
    texts = _texts(data)
    characters = sorted(set("".join(texts)))
    is_text = (
        has_words or len(characters) > _MOST_CHARACTERS or has_unspaced_script("".join(characters))
    )
    if is_text and not pieces:
        pieces = _fitted_pieces(data)
    max_length = min(max(map(len, texts)), MAX_LENGTH)
    # If there are pieces, `Task` takes its symbols and its length from them instead.
    return Task(name, characters, max_length, words=False, classes=data.classes, pieces=pieces)


def _stray_space_warnings(data: Dataset, task: Task) -> Iterator[str]:
    """A warning, if the strings are read as text though only a minority of them have a space."""
    if not task.pieces or task.has_rules or task.fields:
        return
    spaced = [text for text in _texts(data) if " " in text]
    n_strings = sum(len(data[split]) for split in SPLITS)
    if 0 < len(spaced) < n_strings / 2 and not any(map(has_unspaced_script, spaced)):
        yield (
            f"Strings are read as text, though only {len(spaced):,} of them have a space, such as "
            f"{spaced[0][:60]!r}. If the symbols are characters, remove the spaces or give a task."
        )


def _new_symbol_warnings(data: Dataset, task: Task) -> Iterator[str]:
    """A warning, if the test strings have symbols that no training string has."""
    if task.pieces:
        return

    def symbols_in(split: Split) -> set[str]:
        return {symbol for string in split for symbol in task.alphabet.split(string)}

    new_symbols = sorted((symbols_in(data.id) | symbols_in(data.ood)) - symbols_in(data.train))
    if not new_symbols:
        return
    listed = ", ".join(map(repr, new_symbols[:_MOST_NAMED_SYMBOLS]))
    if len(new_symbols) > _MOST_NAMED_SYMBOLS:
        listed += ", ..."
    yield (
        f"{len(new_symbols):,} {task.alphabet.unit}s of the test strings never occur in training, "
        f"so models cannot learn them: {listed}."
    )


def _label_warnings(data: Dataset, task: Task) -> Iterator[str]:
    """Warnings about labels that the first rule does not give, and strings in the wrong split."""
    if not task.has_rules:
        return
    for split in SPLITS:
        by_first_rule = task.labels(task.first_rule, data[split])
        by_second_rule = task.labels(task.second_rule, data[split])
        n_mislabelled = np.count_nonzero(by_first_rule != data[split].labels)
        if n_mislabelled:
            yield (
                f"{n_mislabelled:,} labels of the {split} split are not those of "
                f"{task.first_rule!r}. Accuracies use your labels."
            )
        n_agreed = np.count_nonzero(by_first_rule == by_second_rule)
        n_disputed = len(data[split]) - n_agreed
        if split == "ood" and n_agreed:
            yield f"The two rules agree on {n_agreed:,} strings of the {split} split."
        if split != "ood" and n_disputed:
            yield f"The two rules disagree on {n_disputed:,} strings of the {split} split."
