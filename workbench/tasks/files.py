"""Users' files of strings, read for a task that may be given by name."""

from pathlib import Path

from workbench.data.dataset import Dataset, Split
from workbench.data.labelled import prepared
from workbench.data.labelled_file import TextColumns, read_labelled, read_test_set
from workbench.data.strings_file import strings_in
from workbench.data.text_file import FilePath
from workbench.errors import WorkbenchError
from workbench.tasks.lookup import TaskLike, find_task


def read_dataset(
    path: FilePath,
    task: TaskLike | None = None,
    *,
    text: TextColumns | None = None,
    label: str | None = None,
    group: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """The labelled strings of a CSV or TSV file. It prints the columns, rows and classes it took.

    Args:
        path: A table with a text and a label column. A `split` column may say train, id or ood;
            without ID rows, a seeded tenth of each class is held out.
        task: The rules and head types. Without it, the symbols come from the strings.
        text: The name of the strings' column, if the header does not settle it. A list of two
            names makes each example a pair of texts.
        label: The name of the labels' column, likewise.
        group: A column whose equal values keep rows on one side of the split.
        encoding: Such as "cp1251". By default it is detected.
    """
    given = None if task is None else find_task(task)
    alphabet = given.alphabet if given else None
    data = read_labelled(path, alphabet, text=text, label=label, group=group, encoding=encoding)
    try:
        name = Path(path).stem.strip() or "dataset"
        return prepared(data, given, name)
    except WorkbenchError as error:
        raise WorkbenchError(f"{path}: {error}") from None


def read_split(
    path: FilePath,
    task: TaskLike | None = None,
    *,
    text: TextColumns | None = None,
    label: str | None = None,
    encoding: str | None = None,
) -> Split:
    """A test set from a CSV or TSV file, for `Population.with_ood`.

    Args:
        path: A table with a text and a label column. With a `split` column, its ood rows are read.
        task: If given, such as `pop.task`, a string that it cannot read is refused with its line.
        text: The name of the strings' column, if the header does not settle it. A list of two
            names makes each example a pair of texts.
        label: The name of the labels' column, likewise.
        encoding: Such as "cp1251". By default it is detected.
    """
    alphabet = None if task is None else find_task(task).alphabet
    return read_test_set(path, alphabet, text=text, label=label, encoding=encoding)


def read_strings(
    path: FilePath,
    column: str | int | None = None,
    *,
    keep_empty: bool = False,
    task: TaskLike | None = None,
    encoding: str | None = None,
) -> list[str]:
    """The strings of a text, CSV or TSV file, in order, repeats included.

    Args:
        path: A file of at most 2,000,000 strings and 500 MB.
        column: A name, or a number from 1, if the file does not settle it.
        keep_empty: Read an empty cell in a row that has other values as the empty string.
        task: Whose symbols the strings have, such as `pop.task`. By default, the default task's.
        encoding: Such as "cp1251". By default it is detected.
    """
    return strings_in(path, find_task(task).alphabet, column, keep_empty, encoding)
