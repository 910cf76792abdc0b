"""What is measured of a run, and the columns that it is stored in."""

from collections.abc import Sequence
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
_WHEN = [("examples_seen", pa.int64()), ("split", pa.string())]
_WHERE = [("layer", pa.int64()), ("head", pa.int64())]
ABLATIONS = pa.schema(
    [
        ("mode", pa.string()),
        ("scope", pa.string()),
        *_WHERE,
        ("id_accuracy", pa.float64()),
        ("ood_accuracy", pa.float64()),
        ("split", pa.string()),
        ("head_type", pa.string()),
        ("heads", pa.string()),
    ]
)


def schemas(task: Task) -> dict[str, pa.Schema]:
    """A curve has a column for each later rule, and `heads` one for each head type."""
    point = ["accuracy", "loss", *map(agreement_column, task.later_rules)]
    return {
        "curves": pa.schema(_WHEN + [(name, pa.float64()) for name in point]),
        "heads": pa.schema(_WHEN + _WHERE + [(name, pa.float64()) for name in task.type_names]),
        "ablations": ABLATIONS,
    }


@dataclass
class Record:
    """A run's measurements so far."""

    tables: dict[str, list[Row]] = field(default_factory=lambda: {name: [] for name in TABLES})
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """Per-string margins, under `output_key`."""
    behaviour: Row = field(default_factory=dict)
    """The final accuracies and rule; empty until the run is finished."""
    provenance: Row = field(default_factory=dict)
    """How the run was made: the engine, the code and the time taken."""


def output_key(examples_seen: int, split: str) -> str:
    return f"{examples_seen}/{split}"


def with_mode_named(table: pa.Table, old: str, new: str) -> pa.Table:
    """Before format 3, what is now `padded_mean` was stored as `mean`."""
    if "mode" not in table.column_names:
        return table
    modes = [new if mode == old else mode for mode in table["mode"].to_pylist()]
    return table.set_column(0, "mode", pa.array(modes, pa.string()))


def stack(run_ids: list[str], pieces: list[pa.Table]) -> pd.DataFrame:
    """One table of a population, from each run's part of it. With no runs, give one empty part."""
    table = pa.concat_tables(pieces, promote_options="default").combine_chunks()
    owners = np.repeat(np.arange(len(pieces)), np.array([len(piece) for piece in pieces], int))
    frame = table.add_column(0, "run_id", pa.array(run_ids, pa.string()).take(owners)).to_pandas()
    return frame.astype({"layer": "Int64", "head": "Int64"}) if "mode" in frame else frame


def dataset_to_bytes(data: Dataset) -> bytes:
    """A label is a bool for two classes, and otherwise a place in the task's `classes`."""
    rows = [fields_of(example) for name in SPLITS for example in data[name]]
    columns: dict[str, Any] = {
        "split": [name for name in SPLITS for _ in range(len(data[name]))],
        "string": [texts[0] for texts in rows],
        "label": np.concatenate([data[name].targets for name in SPLITS]),
    }
    if are_pairs(data.train):
        columns["string_pair"] = [texts[1] for texts in rows]
    if len(data.classes) == 2:
        columns["label"] = np.asarray(columns["label"], bool)
    return table_to_bytes(pa.table(columns))


def dataset_from_bytes(content: bytes, classes: Sequence[str] = TRUTH) -> Dataset:
    frame = table_from_bytes(content).to_pandas()
    examples = frame["string"].tolist()
    if "string_pair" in frame:
        examples = list(zip(examples, frame["string_pair"], strict=True))
    whole = Split.of_targets(examples, frame["label"].to_numpy(int), classes)
    return Dataset(*(whole.take((frame["split"] == name).to_numpy()) for name in SPLITS))
