"""One opened folder, with one OOD set: what is read once, and shared by its runs."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.data.dataset import Dataset, Split
from workbench.data.holdout import occur_in, require_apart, unseen
from workbench.data.stored_task import for_ood, has_code
from workbench.data.task import Task
from workbench.errors import StoreError, WorkbenchError, WorkbenchWarning
from workbench.population.baselines import baselines
from workbench.population.measurer import Measurer
from workbench.store.files import DamagedFile
from workbench.store.folder import TAUGHT, Store
from workbench.store.manifest import Manifest
from workbench.store.task_file import built_in_task, task_in
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task


@dataclass(eq=False)
class Source:
    """A population's folder. Its strings and its task are read when they are first needed."""

    store: Store
    manifest: Manifest
    supplied_task: Task | None = None
    """The code of the folder's task, if the user has passed it."""
    added: Split | None = None
    """OOD strings that take the place of the folder's own."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By run id, why each unfinished or damaged run is left out."""
    strays: list[str] = field(default_factory=list)
    """A message for each folder under `runs/` that is not named for the run in it."""
    bar: float = 1.0
    """The ID accuracy at which a run of this folder has learned the task. `members_of` sets it."""

    @cached_property
    def _pickled_fields(self) -> bytes:
        return bytes(cloudpickle.dumps([getattr(self, each.name) for each in fields(self)]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields, and none of what has been read from the folder.

        A worker is sent the source with every run. `_reopened` gives the worker the same object
        each time, so the worker reads the strings once.
        """
        return _reopened, (self._pickled_fields,)

    @contextmanager
    def remedying(self) -> Iterator[None]:
        """Add how to restore this folder to any error about a damaged file."""
        try:
            yield
        except DamagedFile as error:
            raise StoreError(f"{error} {self.store.remedy(self.manifest)}") from None

    @cached_property
    def _stored_data(self) -> Dataset:
        """The strings of `data.parquet`, without a task."""
        with self.remedying():
            return self.store.dataset(self.manifest.data_fingerprint, self.manifest.classes)

    @property
    def built_in(self) -> Task | None:
        """The built-in task that the folder names, if any, at its usual length."""
        tag = self.manifest.task
        if tag is None:  # Format 1 has only the default task.
            return find_task(None)
        return BUILT_IN.get(tag.name) if tag.built_in else None

    @cached_property
    def trained_task(self) -> Task:
        """The task that the runs were trained on, and that their models carry."""
        with self.remedying():
            if not self.supplied_task:
                task = built_in_task(self.store, self.manifest)  # This spares reading the strings.
                if task:
                    return task
            return task_in(self.store, self.manifest, self._stored_data, self.supplied_task)

    def require_matching_task(self) -> None:
        """Refuse now, and not at its first use, a `supplied_task` that is not the folder's task."""
        _ = self.trained_task  # The first read compares the two, in `task_in`.

    @cached_property
    def task(self) -> Task:
        """The task that the runs are judged by. On added OOD strings, it may have no rules."""
        return find_task(self.data.task) if self.added else self.trained_task

    @cached_property
    def is_still_id(self) -> Bool[np.ndarray, "string"]:
        """For each stored ID string, whether it is not among the added OOD strings."""
        return ~occur_in(self._stored_data.id, self.added or (), self.trained_task.alphabet)

    @property
    def has_fewer_id(self) -> bool:
        """Whether the added OOD set has taken some of the stored ID strings."""
        return self.added is not None and not self.is_still_id.all()

    @cached_property
    def data(self) -> Dataset:
        """The strings that the runs are measured on, with the added OOD set if there is one."""
        data = self._stored_data.with_task(self.trained_task)
        if self.added is None:
            return data
        data = replace(data, id=data.id.take(self.is_still_id), ood=self.added)
        return data.with_task(for_ood(self.trained_task, data))

    @property
    def fingerprint(self) -> str:
        """The fingerprint of `data`."""
        return self.data.fingerprint if self.added else self.manifest.data_fingerprint

    @cached_property
    def measurer(self) -> Measurer:
        return Measurer(self.data)

    @cached_property
    def baselines(self) -> pd.DataFrame:
        is_users_data_set = self.manifest.recipe.data is None
        return baselines(self.data, with_words=is_users_data_set)

    @cached_property
    def trained_on(self) -> list[str]:
        """The training strings, and the disambiguating strings if any run was given some."""
        train = self._stored_data.train.strings
        if not (self.store.root / TAUGHT).exists():
            return train
        return train + self.store.taught(self.manifest).strings

    def readable(self, split: Split) -> Split:
        """A user's labelled strings, with these models' tokens and their order of classes.

        A string that the models cannot read is refused.
        """
        task = self.trained_task
        if task.alphabet.reads_white_space:
            split = split.untidied()
        tidied = split.tidied(task.alphabet.tidy)
        task.alphabet.require_readable(tidied)
        return tidied.over(task.alphabet, tuple(task.classes))

    def with_ood(self, split: Split) -> "Source":
        """The same folder with these OOD strings, less any that occur in training.

        ID strings in `split` are refused, unless `split.is_from_id`: then they stop being ID. If
        what is left is the folder's own OOD set, nothing counts as `added`.
        """
        if not len(split):
            raise WorkbenchError("The OOD set has no strings.")
        task = self.trained_task
        stored = self._stored_data
        split = self.readable(split)
        if not split.is_from_id:
            require_apart(stored.id, split, task.alphabet)
        split = unseen(split, self.trained_on, task.alphabet, "OOD")

        has_stored_strings = split.strings == stored.ood.strings
        is_stored_set = has_stored_strings and (split.targets == stored.ood.targets).all()
        changed = replace(self, added=None if is_stored_set else split)
        vars(changed).update(_stored_data=stored, trained_task=task)  # So neither is read again.

        if len(set(changed.data.id.targets)) < 2:
            raise WorkbenchError("Without these strings, the ID strings would have only one class.")
        if task.has_rules and not changed.task.has_rules and not has_code(task):
            warnings.warn(
                f"Without the code of {task.name!r}, its rules and head types are not applied to "
                "the new strings. Pass it: wb.load_population(path, task=task).",
                WorkbenchWarning,
                stacklevel=4,
            )
        return changed


@lru_cache(maxsize=4)
def _reopened(pickled_fields: bytes) -> Source:
    """Unpickle a source. The cache gives a worker the same object for the same bytes."""
    return Source(*pickle.loads(pickled_fields))
