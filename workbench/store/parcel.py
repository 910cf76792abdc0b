"""A folder's strings and task, packed for a worker process."""

import json
from dataclasses import dataclass, field

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.stored_task import from_record, to_record
from workbench.store.records import dataset_from_bytes
from workbench.tasks.lookup import find_task


@dataclass(frozen=True)
class Parcel:
    """It holds plain data and none of the user's code, so any machine can open it.

    It is hashable too, so a worker that is sent it with every job opens it only once.
    """

    data_file: bytes = field(repr=False)
    """The contents of `data.parquet`."""
    task_json: str = field(repr=False)
    """The task, with what its rules and head types say of the ID and OOD strings."""
    taught_strings: tuple[str, ...] = field(repr=False)
    taught_labels: tuple[bool, ...] = field(repr=False)
    modes: tuple[str, ...]
    """The kinds of ablation that the folder stores with each run."""

    @staticmethod
    def of(data_file: bytes, data: Dataset, taught: Split, modes: tuple[str, ...]) -> "Parcel":
        task_record = to_record(find_task(data.task), data, EVAL_SPLITS)
        return Parcel(
            data_file=data_file,
            task_json=json.dumps(task_record),
            taught_strings=tuple(taught),
            taught_labels=tuple(taught.labels.tolist()),
            modes=modes,
        )

    def dataset(self) -> Dataset:
        """The strings, with a task that answers for them from the stored record."""
        task_record = json.loads(self.task_json)
        data = dataset_from_bytes(self.data_file, task_record["classes"])
        return data.with_task(from_record(task_record, data))

    def taught(self) -> Split:
        """The disambiguating strings."""
        return Split(self.taught_strings, self.taught_labels)
