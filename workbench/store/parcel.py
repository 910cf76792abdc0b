"""A folder's strings and task, packed for a worker process."""

import json
from dataclasses import dataclass, field

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.stored_task import from_record, to_record
from workbench.store.records import dataset_from_bytes
from workbench.tasks.lookup import find_task


@dataclass(frozen=True)
class Parcel:
    """A folder's strings and task as plain data, which a machine without the user's code can open.

    A parcel is hashable, so a worker that gets the same one with every job need open it only once.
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
        task_record = to_record(find_task(data.task), data, splits=EVAL_SPLITS)
        return Parcel(
            data_file=data_file,
            task_json=json.dumps(task_record),
            taught_strings=tuple(taught),
            taught_labels=tuple(taught.labels.tolist()),
            modes=modes,
        )

    def dataset(self) -> Dataset:
        """The strings, with a task whose rules and head types answer for the ID and OOD strings."""
        task_record = json.loads(self.task_json)
        data = dataset_from_bytes(self.data_file, task_record["classes"])
        return data.with_task(from_record(task_record, data))

    def taught(self) -> Split:
        """The disambiguating strings."""
        return Split(self.taught_strings, self.taught_labels)
