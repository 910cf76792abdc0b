"""From what a user gave as a table to the reader of its format."""

import os
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeGuard

import pandas as pd

from workbench.data.formats import records
from workbench.data.formats.delimited import DelimitedSheet
from workbench.data.formats.sheet import Sheet
from workbench.data.formats.workbook import read_workbook
from workbench.data.text_file import FilePath, decode_file, normalized
from workbench.errors import WorkbenchError

_WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
_PARQUET_SUFFIXES = ".parquet", ".pq"
_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"


class DatasetsSplit(Protocol):
    """One split of a data set of Hugging Face's `datasets` library."""

    @property
    def features(self) -> Any: ...

    def to_pandas(self) -> Any: ...


TableLike: TypeAlias = FilePath | pd.DataFrame | DatasetsSplit


def is_table(value: object) -> TypeGuard[TableLike]:
    """Whether the value can be read as a table: a path, a DataFrame, or a `datasets` split."""
    return isinstance(value, str | os.PathLike | pd.DataFrame) or records.is_datasets_split(value)


def _read_file(path: FilePath, encoding: str | None) -> Sheet:
    suffix = Path(path).suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(path)
    if suffix in _PARQUET_SUFFIXES:
        return records.read_parquet(path)
    text = decode_file(path, encoding)
    if not normalized(text).strip():
        raise WorkbenchError(f"{path} is empty.")
    if suffix in _JSON_SUFFIXES:
        return records.read_json(path, text)
    first_word, *_ = text.split(maxsplit=1)
    if first_word.startswith(records.FASTTEXT_PREFIX) and suffix != ".csv":
        return records.read_fasttext(path, text)
    return DelimitedSheet(path, text)


def read_sheet(source: TableLike, encoding: str | None = None) -> Sheet:
    """The table, read into a `Sheet`. `encoding` is for files that are text.

    Workbooks, Parquet and JSON are told by the end of the file's name. Any other file is delimited
    text, or fastText if it starts with `__label__` and is not named .csv.
    """
    if isinstance(source, str | os.PathLike):
        return _read_file(source, encoding)
    if isinstance(source, pd.DataFrame):
        return records.read_frame("the DataFrame", source, class_names={})
    if records.is_datasets_split(source):
        return records.read_datasets_split(source)
    raise WorkbenchError(
        "Expected a file's path, a DataFrame, or one split of a `datasets` data set, such as "
        f"data['train']; not {type(source).__name__}."
    )
