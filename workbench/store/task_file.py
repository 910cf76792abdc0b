"""A folder's `task.json`, and which `Task` stands for it."""

import json
from typing import Any

from workbench.data.classes import TRUTH
from workbench.data.dataset import Dataset
from workbench.data.stored_task import from_record, matched
from workbench.data.task import Task
from workbench.store.files import read_sealed, sha256
from workbench.store.folder import TASK, Store, expecting
from workbench.store.manifest import Manifest, TaskTag
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task

_FINGERPRINTED_KEYS = ("symbols", "max_length", "words", "rules", "head_types", "tokenizer")
"""The keys of `task.json` that results depend on, unlike its description or its colours."""
_DEFINING_FIELDS = ("symbols", "rules", "head_types", "sample", "draw")
"""A task that has a built-in one's name is that task only if it shares these too."""


def _fingerprint(record: dict[str, Any]) -> str:
    values = [record[key] for key in _FINGERPRINTED_KEYS if key in record]
    return sha256(json.dumps(values, sort_keys=True).encode())


def _is_built_in(task: Task) -> bool:
    namesake = BUILT_IN.get(task.name)
    if namesake is None:
        return False
    return all(getattr(task, name) == getattr(namesake, name) for name in _DEFINING_FIELDS)


def tag_of(task: Task, record: dict[str, Any]) -> TaskTag:
    """What the manifest says of a task whose `task.json` holds `record`."""
    return TaskTag(
        name=task.name,
        built_in=_is_built_in(task),
        fingerprint=_fingerprint(record),
        classes=None if task.classes == TRUTH else task.classes,
    )


def read_record(store: Store, tag: TaskTag) -> dict[str, Any]:
    """The contents of `task.json`, which must be those that the tag was made from."""
    path = store.root / TASK
    with expecting(path, "this population's task"):
        record = read_sealed(path)
        if _fingerprint(record) != tag.fingerprint:
            raise ValueError("It is another task.")  # `expecting` makes this a `DamagedFile`.
        return record


def built_in_task(store: Store, manifest: Manifest) -> Task | None:
    """The folder's task if it is built in, with the stored `max_length`. No strings are read.

    None for any other task, and for a built-in task whose symbols are no longer the stored ones.
    """
    if manifest.task is None:  # Format 1 has only the default task.
        return find_task(None)
    if not manifest.task.built_in or manifest.task.name not in BUILT_IN:
        return None
    task = BUILT_IN[manifest.task.name]
    record = read_record(store, manifest.task)
    if list(task.symbols) != record["symbols"]:  # The task has changed since the folder was made.
        return None
    if record["max_length"] == task.max_length:
        return task
    return task.replace(max_length=record["max_length"], example=None)


def task_in(
    store: Store, manifest: Manifest, data: Dataset, supplied_task: Task | None = None
) -> Task:
    """The folder's task.

    A task that the user supplies is checked against the stored task: see `matched`. Without a
    supplied task, the result is a built-in task, or else a task that answers only for the stored
    strings.
    """
    stored_task = built_in_task(store, manifest)
    if stored_task is None:
        assert manifest.task
        stored_task = from_record(read_record(store, manifest.task), data)
    if supplied_task is None or supplied_task is stored_task:
        return stored_task
    return matched(supplied_task, stored_task, data)
