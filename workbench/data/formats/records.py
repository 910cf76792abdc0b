"""Formats that name their own columns: JSON, Parquet, fastText, DataFrames and `datasets`."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from workbench.data.formats.sheet import Header, Row, Sheet, cell_of
from workbench.data.text_file import FilePath, read_bytes
from workbench.errors import WorkbenchError
from workbench.spreadsheets import with_pairs_spread

FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<!\S){FASTTEXT_PREFIX}(\S+)")
_NESTED = "[...]"
"""Stands for a value that no cell can hold. Its column is refused if anything reads it."""

ClassNames = Mapping[str, Sequence[str]]
"""By the name of each column that holds numbers of classes, the names of those classes."""


def _cell(value: object) -> str | None:
    """A value as a cell's text, or None if no cell can hold it.

    A list of one value is that value, as the label of a row often is in multi-label data. An empty
    list is an empty cell.
    """
    if isinstance(value, np.ndarray):
        value = np.atleast_1d(value)
    if isinstance(value, list | tuple | np.ndarray) and len(value) <= 1:
        return _cell(value[0]) if len(value) else ""
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return cell_of(value.decode())
        return None
    return cell_of(value) if value is None or is_scalar(value) else None


def _sheet_of_columns(
    source: FilePath,
    names: Sequence[str],
    columns: Sequence[Sequence[object]],
    lines: Sequence[int],
) -> Sheet:
    """A sheet with a fixed header, from each column's values. `lines` numbers the rows."""
    if not names or not lines:
        raise WorkbenchError(f"{source} is empty.")
    cell_columns = [list(map(_cell, values)) for values in columns]
    rows = [
        Row(line, [_NESTED if cell is None else cell for cell in cells])
        for line, *cells in zip(lines, *cell_columns, strict=True)
    ]
    sheet = Sheet(source, rows)
    sheet.header = Header(line=0, names=[cell_of(name).strip() for name in names])
    sheet.nested_lines = {
        place: lines[cells.index(None)] for place, cells in enumerate(cell_columns) if None in cells
    }
    return sheet


def _sheet_of_records(path: FilePath, record_by_line: Mapping[int, Any], unit: str) -> Sheet:
    """A sheet with a row for each dict, and a column for each key that any dict has.

    `unit` is what errors call a record's number: a line or an item.
    """
    for line, record in record_by_line.items():
        if not isinstance(record, dict):
            example = '{"text": "Good food", "label": 1}'
            raise WorkbenchError(f"{path}, {unit} {line}: expected an object such as {example}.")
    records = record_by_line.values()
    names = list(dict.fromkeys(name for record in records for name in record))
    columns = [[record.get(name) for record in records] for name in names]
    sheet = _sheet_of_columns(path, names, columns, list(record_by_line))
    sheet.unit = unit
    return sheet


def _parse_json(path: FilePath, text: str, first_line: int) -> Any:
    """The JSON value, with whole numbers left as text. `text` starts on line `first_line`."""
    try:
        return json.loads(text, parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        cause = f"this is not valid JSON ({error.msg}: column {error.colno})"
        raise WorkbenchError(f"{path}, line {line}: {cause}.") from None
    except RecursionError:
        raise WorkbenchError(f"{path}, line {first_line}: this is nested too deeply.") from None


def _filled_lines(text: str) -> dict[int, str]:
    return {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}


def read_json(path: FilePath, text: str) -> Sheet:
    """JSON Lines, which has an object on each line, or one JSON list of objects."""
    if text.lstrip().startswith("["):
        records = _parse_json(path, text, first_line=1)
        return _sheet_of_records(path, dict(enumerate(records, 1)), unit="item")
    lines = _filled_lines(text)
    record_by_line = {
        number: _parse_json(path, line, first_line=number) for number, line in lines.items()
    }
    return _sheet_of_records(path, record_by_line, unit="line")


def read_fasttext(path: FilePath, text: str) -> Sheet:
    """Lines such as `__label__good The soup was tasty`."""
    record_by_line = {
        number: {"text": _FASTTEXT_LABEL.sub("", line), "label": _FASTTEXT_LABEL.findall(line)}
        for number, line in _filled_lines(text).items()
    }
    return _sheet_of_records(path, record_by_line, unit="line")


def _named_classes(numbers: Sequence[Any], classes: Sequence[str]) -> list[object]:
    """Each number's class name. A value that numbers no class is left as it is.

    `datasets` gives -1 to a row with no label, so -1 becomes None.
    """
    name_of: dict[Any, object] = {-1: None, **dict(enumerate(classes))}
    return [name_of.get(number, number) for number in numbers]


def read_frame(source: FilePath, frame: pd.DataFrame, class_names: ClassNames) -> Sheet:
    """A DataFrame as a sheet. A named index counts as a column, and a column of pairs as two.

    In each column that `class_names` lists, the classes' names take the place of their numbers.
    """
    index_names = [name for name in frame.index.names if name and name not in frame.columns]
    if index_names:
        frame = frame.reset_index(index_names)
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))  # As pandas numbers them.
    if is_unnamed:
        frame = frame.set_axis([""] * frame.shape[1], axis=1)
    frame = with_pairs_spread(frame)

    names = list(map(str, frame.columns))
    columns = [frame.iloc[:, place].tolist() for place in range(len(names))]
    classes_by_place = {n: class_names[name] for n, name in enumerate(names) if name in class_names}
    for place, classes in classes_by_place.items():
        columns[place] = _named_classes(columns[place], classes)
    sheet = _sheet_of_columns(source, names, columns, range(1, len(frame) + 1))
    sheet.class_names = classes_by_place
    return sheet


def _stored_class_names(metadata: Mapping[bytes, bytes] | None) -> ClassNames:
    """The class names that `datasets` keeps in a Parquet file's metadata, if there are any."""
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        return {name: feature["names"] for name, feature in features.items() if "names" in feature}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}


def read_parquet(path: FilePath) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = read_bytes(path)
    try:
        table = pq.ParquetFile(io.BytesIO(content)).read()
        frame = table.to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise WorkbenchError(f"Cannot read {path} as Parquet: {error}") from None
    return read_frame(path, frame, _stored_class_names(table.schema.metadata))


def is_datasets_split(value: object) -> bool:
    """Whether the value has the attributes of a `datasets` split. This spares an import."""
    return hasattr(value, "features") and hasattr(value, "to_pandas")


def read_datasets_split(split: Any) -> Sheet:
    features = split.features or {}
    class_names = {name: kind.names for name, kind in features.items() if hasattr(kind, "names")}
    return read_frame("the data set", split.to_pandas(), class_names)
