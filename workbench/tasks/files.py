"""Users' tables of strings, read for a task that may be given by name."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.data.dataset import Dataset, Split
from workbench.data.formats.lookup import TableLike
from workbench.data.labelled import prepared
from workbench.data.labelled_file import read_labelled, read_test_set
from workbench.data.strings_file import strings_in
from workbench.data.task import Task
from workbench.data.text_columns import Column, Preferences, TextColumns
from workbench.errors import WorkbenchError, expect
from workbench.tasks.lookup import TaskLike, find_task

_UNNAMED_TASK = "dataset"


def read_dataset(
    path: TableLike,
    task: TaskLike | None = None,
    *,
    text: TextColumns | None = None,
    label: Column | None = None,
    group: Column | None = None,
    encoding: str | None = None,
) -> Dataset:
    """The labelled strings of a table. It prints the columns, rows and classes that it took.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet or Excel file, a DataFrame, or a split of `datasets`,
            with a text and a label column. A `split` column may say train, id, and test or ood.
            Without ID rows, about a tenth of each class is held out, by a fixed seed.
        task: The rules and head types. Without a task, the symbols come from the strings.
        text: The strings' column, if the header does not settle it. A list of two columns makes
            each example a pair of texts. Numbers count from 1, and mean that there is no header.
        label: The labels' column, likewise.
        group: A column whose equal values keep rows on one side of the split.
        encoding: Such as "cp1251", for a text file that is not in UTF-8 or UTF-16.
    """
    own_task = None if task is None else find_task(task)
    alphabet = own_task.alphabet if own_task else None
    data = read_labelled(path, alphabet, text=text, label=label, group=group, encoding=encoding)
    if not isinstance(path, str | os.PathLike):
        return prepared(data, own_task, name=_UNNAMED_TASK)
    try:
        return prepared(data, own_task, name=Path(path).stem.strip() or _UNNAMED_TASK)
    except WorkbenchError as error:
        raise WorkbenchError(f"{path}: {error}") from None


def preferences_of(task: Task, prefer: Preferences | None = None) -> Preferences:
    """`prefer`, with the task's classes and its pair of text columns wherever `prefer` has none."""
    prefer = prefer or Preferences()
    return replace(prefer, text=prefer.text or task.fields, classes=prefer.classes or task.classes)


def read_split(
    path: TableLike,
    task: TaskLike | None = None,
    *,
    text: TextColumns | None = None,
    label: Column | None = None,
    encoding: str | None = None,
    prefer: Preferences | None = None,
) -> Split:
    """A test set from a table, for `Population.with_ood` or `audit`.

    Args:
        path: A table, as for `read_dataset`. With a `split` column, its test or ood rows are read.
        task: If given, such as `pop.task`, a string that it cannot read is refused with its line.
            Its classes also help to find the labels' column.
        text: The strings' column, or the two of a pair, as for `read_dataset`.
        label: The labels' column, likewise.
        encoding: Such as "cp1251", for a text file that is not in UTF-8 or UTF-16.
        prefer: For commands: the training table's columns, to use only if this table has them.
    """
    expect(prefer, Preferences | None, "`prefer=` to be Preferences")
    alphabet = None
    if task is not None:
        task = find_task(task)
        alphabet = task.alphabet
        prefer = preferences_of(task, prefer)
    return read_test_set(path, alphabet, text=text, label=label, encoding=encoding, prefer=prefer)


def read_strings(
    path: TableLike,
    column: TextColumns | None = None,
    *,
    keep_empty: bool = False,
    task: TaskLike | None = None,
    encoding: str | None = None,
) -> list[Any]:
    """The strings of a text file or a table, in order, repeats included.

    Args:
        path: A file with a string on each line, or a table as for `read_dataset`. It may have
            2,000,000 strings.
        column: A name, or a number from 1, if the table does not settle it. A list of two columns
            gives pairs of texts.
        keep_empty: Read an empty cell as the empty string, in place of leaving its row out.
        task: Whose symbols the strings have, such as `pop.task`. By default, the default task's.
        encoding: Such as "cp1251", for a text file that is not in UTF-8 or UTF-16.
    """
    task = find_task(task)
    prefer = preferences_of(task)
    return strings_in(path, task.alphabet, column, keep_empty, encoding, prefer=prefer)
