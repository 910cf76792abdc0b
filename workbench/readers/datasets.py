"""A user's table of labelled strings, as a data set."""

import os
import re
from functools import lru_cache

from workbench.data.config import MAX_STRINGS
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.labelled import prepared
from workbench.data.tokens import MAX_LENGTH
from workbench.errors import WorkbenchError
from workbench.readers.cells import STRING_NAMES, Cells
from workbench.readers.named_columns import Record, find_columns
from workbench.readers.tables import Table, plain
from workbench.tasks.lookup import TaskLike, find_task

_COLUMNS = {
    "split": {"splits", "set", "subset", "partition"},
    "string": STRING_NAMES,
    "label": {"labels", "class", "target", "y"},
}
_SPLITS = {
    "train": "train training",
    "id": "id iid indistribution idtest testid idval val valid validation dev",
    "ood": "ood outofdistribution oodtest testood gen generalisation generalization",
}
_LABELS = {
    True: "true t yes y positive pos wahr ja vrai oui verdadero",
    False: "false f no n negative neg falsch nein faux non falso",
}
_NUMBER = re.compile(r"(\+?1|0|-1)(?:[.,]0+)?(?:e\+?0+)?")


@lru_cache(maxsize=100)
def _split_of(cell: str) -> str | None:
    return next((split for split, names in _SPLITS.items() if plain(cell) in names.split()), None)


@lru_cache(maxsize=100)
def _class_of(cell: str) -> int | None:
    """1 is True. False is 0 or -1, and a file with both has three classes."""
    if number := _NUMBER.fullmatch(cell := cell.strip().casefold()):
        return int(number[1])
    return next((int(label) for label, names in _LABELS.items() if cell in names.split()), None)


def _parsed(record: Record, look: Cells | None) -> tuple[str, str, int]:
    if not all(record.values()):
        raise WorkbenchError(f"the {min(record, key=lambda name: len(record[name]))} is empty.")
    if (split := _split_of(record["split"])) is None:
        raise WorkbenchError(
            f"the split is {record['split'][:60]!r}. It must be train, id (held-out strings like "
            "the training ones) or ood (strings of a kind that training never shows)."
        )
    if (label := _class_of(record["label"])) is None:
        raise WorkbenchError(
            f"the label is {record['label'][:60]!r}. Labels are two classes: write 1 and 0, true "
            "and false, or yes and no."
        )
    string = look.string_in(record["string"]) if look else " ".join(record["string"].split())
    if string.count(" ") >= MAX_LENGTH and not look:
        raise WorkbenchError(f"the string has over {MAX_LENGTH:,} words, the limit.")
    return split, string, label


def read_dataset(path: str | os.PathLike[str], task: TaskLike | None = None) -> Dataset:
    """The labelled strings of a CSV or TSV file with the columns split, string and label.

    Args:
        path: A split is train, id or ood. A label is 1 or 0, true or false, or yes or no.
        task: The rules and head types. Without it, the symbols and the length come from the
            strings: words if any string has a space, and otherwise characters.
    """
    given = None if task is None else find_task(task)
    look, table = Cells(given.alphabet) if given else None, Table(path)
    columns = find_columns(table, _COLUMNS)
    strings: dict[str, list[str]] = {split: [] for split in SPLITS}
    first_seen: dict[str, tuple[int, bool]] = {}
    classes: dict[int, int] = {}

    def is_data(record: Record) -> bool:
        return _split_of(record["split"]) is not None and bool(record["label"])

    for line, cells in columns.rows(is_data, spaces=bool(look and look.has_spaces)):
        try:
            split, string, label = _parsed(columns.record(cells), look)
        except WorkbenchError as error:
            raise table.error(line, error) from None
        classes.setdefault(label, line)
        if 0 in classes and -1 in classes:
            raise table.error(
                line,
                f"line {classes[0]} has the label 0 and line {classes[-1]} has -1, so with 1 there "
                "are three. Labels are two classes.",
            )
        before, said = first_seen.setdefault(string, (line, label == 1))
        if said != (label == 1):
            raise table.error(
                line,
                f"{string[:60]!r} has two labels: {not said} here and {said} on line {before}.",
            )
        if len(strings[split]) == MAX_STRINGS:
            raise table.error(
                line, f"the {split} split has over {MAX_STRINGS:,} strings, the limit."
            )
        strings[split].append(string)
    splits = {
        name: Split(texts, [first_seen[s][1] for s in texts]) for name, texts in strings.items()
    }
    data = Dataset(splits["train"], splits["id"], splits["ood"])
    try:
        return prepared(data, given, name=table.path.stem.strip() or "dataset")
    except WorkbenchError as error:
        raise WorkbenchError(f"{table.path}: {error}") from None
