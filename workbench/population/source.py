"""One opened folder: what is read from it once, and shared by every population made of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from workbench.data.dataset import EVAL_SPLITS, Dataset
from workbench.data.stored_task import from_record, has_code, to_record
from workbench.data.task import Task
from workbench.errors import StoreError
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
    left_out: dict[str, str] = field(default_factory=dict)
    """Runs that are unfinished or damaged, and why."""
    strays: list[str] = field(default_factory=list)
    """Folders under `runs/` that are not named for the run in them."""

    @contextmanager
    def remedying(self) -> Iterator[None]:
        """Add what to do to an error about a damaged file."""
        try:
            yield
        except DamagedFile as error:
            raise StoreError(f"{error} {self.store.remedy(self.manifest)}") from None

    @cached_property
    def _strings(self) -> Dataset:
        return self.store.dataset(self.manifest.data_fingerprint)

    @property
    def built_in(self) -> Task | None:
        """The built-in task that the folder names, at its usual length."""
        if (tag := self.manifest.task) is None:
            return find_task(None)
        return BUILT_IN.get(tag.name) if tag.built_in else None

    @cached_property
    def task(self) -> Task:
        with self.remedying():
            ours = None if self.given_task else built_in_task(self.store, self.manifest)
            return ours or task_in(self.store, self.manifest, self._strings, self.given_task)

    @cached_property
    def data(self) -> Dataset:
        with self.remedying():
            return self._strings.with_task(self.task)

    @cached_property
    def portable_task(self) -> Task:
        """The task, without stored answers for the training set: it is sent with every model."""
        if has_code(self.task):
            return self.task
        return from_record(to_record(self.task, self.data, EVAL_SPLITS), self.data)
