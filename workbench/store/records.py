"""What is measured of a run, and the columns that it and the strings are stored in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from workbench.data.classes import TRUTH
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.examples import are_pairs, fields_of
from workbench.data.task import Task, agreement_column
from workbench.store.files import table_from_bytes, table_to_bytes

Row = dict[str, Any]

TABLES = ("curves", "heads", "ablations")
HEAD_KEYS = ["run_id", "examples_seen", "split", "layer", "head"]
"""The columns that together pick out one row of a population's `heads`."""
_EVALUATION_COLUMNS = [("examples_seen", pa.int64()), ("split", pa.string())]
_HEAD_COLUMNS = [("layer", pa.int64()), ("head", pa.int64())]
ABLATIONS = pa.schema(
    [
        ("mode", pa.string()),
        ("scope", pa.string()),
        *_HEAD_COLUMNS,
        ("id_accuracy", pa.float64()),
        ("ood_accuracy", pa.float64()),
        ("split", pa.string()),
        ("head_type", pa.string()),
        ("heads", pa.string()),
    ]
)


def _float_columns(names: Iterable[str]) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names]


def schemas(task: Task) -> dict[str, pa.Schema]:
    """The columns of each of a run's tables.

    `curves` has a column of agreement for each rule after the task's first two, and `heads` has a
    column of scores for each head type.
    """
    agreements = [agreement_column(rule) for rule in task.later_rules]
    curve_columns = _float_columns(["accuracy", "loss", *agreements])
    score_columns = _float_columns(task.type_names)
    return {
        "curves": pa.schema(_EVALUATION_COLUMNS + curve_columns),
        "heads": pa.schema(_EVALUATION_COLUMNS + _HEAD_COLUMNS + score_columns),
        "ablations": ABLATIONS,
    }


@dataclass
class Record:
    """A run's measurements so far."""

    tables: dict[str, list[Row]] = field(default_factory=lambda: {name: [] for name in TABLES})
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """Each string's margin or logits, by the `output_key` of a checkpoint and a split."""
    behaviour: Row = field(default_factory=dict)
    """The final accuracies and rule. It is empty until the run is finished."""
    provenance: Row = field(default_factory=dict)
    """How the run was made: the engine, the code and the time taken."""

    @property
    def checkpoints(self) -> list[int]:
        """The examples seen at each point where outputs were kept."""
        return sorted({int(key.split("/")[0]) for key in self.outputs})


def output_key(examples_seen: int, split: str) -> str:
    return f"{examples_seen}/{split}"


def with_mode_renamed(table: pa.Table, old: str, new: str) -> pa.Table:
    """A table of ablations with one mode under another name. Any other table is left as it is.

    Formats before 3 store the mode `padded_mean` under the name `mean`.
    """
    if "mode" not in table.column_names:
        return table
    modes = [new if mode == old else mode for mode in table["mode"].to_pylist()]
    # `mode` is the first column of `ABLATIONS`.
    return table.set_column(0, "mode", pa.array(modes, pa.string()))


def stack(run_ids: list[str], parts: list[pa.Table]) -> pd.DataFrame:
    """One table of a population, from each run's part of it, with `run_id` as its first column.

    With no runs, pass one empty part, so that the result still has its columns.
    """
    table = pa.concat_tables(parts, promote_options="default").combine_chunks()
    row_counts = np.array([len(part) for part in parts], int)
    part_of_row = np.repeat(np.arange(len(parts)), row_counts)
    run_id_column = pa.array(run_ids, pa.string()).take(part_of_row)
    frame = table.add_column(0, "run_id", run_id_column).to_pandas()
    if "mode" in frame:  # An ablation of many heads has no one layer or head, so both have gaps.
        return frame.astype({"layer": "Int64", "head": "Int64"})
    return frame


def dataset_to_bytes(data: Dataset) -> bytes:
    """The contents of `data.parquet`.

    A label is a position in the data set's `classes`. With two classes, it is stored as a bool.
    """
    texts_by_row = [fields_of(example) for split in SPLITS for example in data[split]]
    targets = np.concatenate([data[split].targets for split in SPLITS])
    columns: dict[str, Any] = {
        "split": [split for split in SPLITS for _ in range(len(data[split]))],
        "string": [texts[0] for texts in texts_by_row],
        "label": targets.astype(bool) if len(data.classes) == 2 else targets,
    }
    if are_pairs(data.train):
        columns["string_pair"] = [texts[1] for texts in texts_by_row]
    return table_to_bytes(pa.table(columns))


def dataset_from_bytes(content: bytes, classes: Sequence[str] = TRUTH) -> Dataset:
    """The inverse of `dataset_to_bytes`."""
    frame = table_from_bytes(content).to_pandas()
    examples = frame["string"].tolist()
    if "string_pair" in frame:
        examples = list(zip(examples, frame["string_pair"], strict=True))
    all_rows = Split.of_targets(examples, frame["label"].to_numpy(int), classes)
    splits = [all_rows.take((frame["split"] == split).to_numpy()) for split in SPLITS]
    return Dataset(*splits)
