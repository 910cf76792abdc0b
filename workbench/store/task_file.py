"""A folder's `task.json`, and which `Task` stands for it."""

import json
from typing import Any

from workbench.data.classes import TRUTH
from workbench.data.dataset import Dataset
from workbench.data.stored_task import from_record, matched
from workbench.data.task import Task
from workbench.store.files import read_sealed, sha256
from workbench.store.folder import TASK, Manifest, Store, TaskTag, expecting
from workbench.tasks import BUILT_IN
from workbench.tasks.lookup import find_task

_DEFINING = ("symbols", "max_length", "words", "rules", "head_types", "tokenizer")


def _fingerprint(record: dict[str, Any]) -> str:
    return sha256(
        json.dumps([record[key] for key in _DEFINING if key in record], sort_keys=True).encode()
    )


def tag_of(task: Task, record: dict[str, Any]) -> TaskTag:
    ours = BUILT_IN.get(task.name)
    parts = "symbols", "rules", "head_types", "sample", "draw"
    built_in = ours is not None and all(getattr(task, p) == getattr(ours, p) for p in parts)
    classes = None if task.classes == TRUTH else task.classes
    fingerprint = _fingerprint(record)
    return TaskTag(name=task.name, built_in=built_in, fingerprint=fingerprint, classes=classes)


def read_record(store: Store, tag: TaskTag) -> dict[str, Any]:
    with expecting(path := store.root / TASK, "this population's task"):
        if _fingerprint(record := read_sealed(path)) != tag.fingerprint:
            raise ValueError
        return record


def built_in_task(store: Store, manifest: Manifest) -> Task | None:
    """The folder's task, if our own code is that task. It needs no strings to be read."""
    if manifest.task is None:
        return find_task(None)
    task = BUILT_IN.get(manifest.task.name) if manifest.task.built_in else None
    if task is None:
        return None
    record = read_record(store, manifest.task)
    if list(task.symbols) != record["symbols"]:
        return None
    longest = record["max_length"]
    return task if longest == task.max_length else task.replace(max_length=longest, example=None)


def task_in(store: Store, manifest: Manifest, data: Dataset, given: Task | None = None) -> Task:
    """`given`, if it is the folder's task. Without it, the built-in task or the stored answers."""
    if not (stored := built_in_task(store, manifest)):
        assert manifest.task
        stored = from_record(read_record(store, manifest.task), data)
    return stored if given is None or given is stored else matched(given, stored, data)
