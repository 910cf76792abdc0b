"""One opened folder, with one OOD set: what is read once, and shared by its runs."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from workbench.store.folder import Manifest, Store
from workbench.store.task_file import built_in_task, task_in
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task


@dataclass(eq=False)
class Source:
    store: Store
    manifest: Manifest
    given_task: Task | None = None
    added: Split | None = None
    """OOD strings in place of the folder's own."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Runs that are unfinished or damaged, and why."""
    strays: list[str] = field(default_factory=list)
    """Folders under `runs/` that are not named for the run in them."""
    bar: float = 1.0
    """The ID accuracy at which a run of this folder has learned the task."""

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps([getattr(self, part.name) for part in fields(self)]))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker is sent this with every run, so it reads the strings itself, and once."""
        return _reopened, (self._pickled,)

    @contextmanager
    def remedying(self) -> Iterator[None]:
        """Add what to do to an error about a damaged file."""
        try:
            yield
        except DamagedFile as error:
            raise StoreError(f"{error} {self.store.remedy(self.manifest)}") from None

    @cached_property
    def _strings(self) -> Dataset:
        with self.remedying():
            return self.store.dataset(self.manifest.data_fingerprint, self.manifest.classes)

    @property
    def built_in(self) -> Task | None:
        """The built-in task that the folder names, at its usual length."""
        if (tag := self.manifest.task) is None:
            return find_task(None)
        return BUILT_IN.get(tag.name) if tag.built_in else None

    @cached_property
    def trained_task(self) -> Task:
        """The task that the models carry."""
        with self.remedying():
            ours = None if self.given_task else built_in_task(self.store, self.manifest)
            return ours or task_in(self.store, self.manifest, self._strings, self.given_task)

    @cached_property
    def task(self) -> Task:
        """The task that they are judged by."""
        return find_task(self.data.task) if self.added else self.trained_task

    @cached_property
    def is_still_id(self) -> Bool[np.ndarray, "string"]:
        """For each stored ID string, whether it is not among the added OOD strings."""
        return ~occur_in(self._strings.id, self.added or (), self.trained_task.alphabet)

    @property
    def has_fewer_id(self) -> bool:
        return self.added is not None and not self.is_still_id.all()

    @cached_property
    def data(self) -> Dataset:
        data = self._strings.with_task(self.trained_task)
        if self.added is None:
            return data
        data = replace(data, id=data.id.take(self.is_still_id), ood=self.added)
        return data.with_task(for_ood(self.trained_task, data))

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint if self.added else self.manifest.data_fingerprint

    @cached_property
    def measurer(self) -> Measurer:
        return Measurer(self.data)

    @cached_property
    def baselines(self) -> pd.DataFrame:
        return baselines(self.data, with_words=not self.manifest.recipe.data)

    @cached_property
    def trained_on(self) -> list[str]:
        """Every string that a run may have seen in training."""
        with suppress(DamagedFile):
            return self._strings.train.strings + self.store.taught(self.manifest).strings
        return self._strings.train.strings

    def readable(self, split: Split) -> Split:
        """A user's labelled strings, as these models read and answer them."""
        task = self.trained_task
        task.alphabet.checked(tidy := split.tidied(task.alphabet.tidy))
        return tidy.over(task.alphabet, tuple(task.classes))

    def with_ood(self, split: Split) -> "Source":
        if not len(split):
            raise WorkbenchError("The OOD set has no strings.")
        task, own, split = self.trained_task, self._strings, self.readable(split)
        if not split.is_from_id:
            require_apart(own.id, split, task.alphabet)
        split = unseen(split, self.trained_on, task.alphabet, "OOD")
        same = split.strings == own.ood.strings and (split.targets == own.ood.targets).all()
        changed = replace(self, added=None if same else split)
        vars(changed).update(_strings=own, trained_task=task)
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
def _reopened(pickled: bytes) -> Source:
    return Source(*pickle.loads(pickled))
