"""The strings and the task that a folder's runs are made on: finding, checking and storing them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from workbench.data.classes import TRUTH
from workbench.data.config import DataConfig
from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.draws import disambiguating_strings
from workbench.data.stored_task import from_record, to_record
from workbench.data.task import Task
from workbench.errors import StoreError
from workbench.store.files import DamagedFile, seal, write_atomically
from workbench.store.folder import DATA, RUN_INFO, TASK, TAUGHT, Manifest, Store, TaskTag
from workbench.store.records import dataset_from_bytes, dataset_to_bytes
from workbench.store.spec import Recipe
from workbench.store.task_file import tag_of, task_in
from workbench.tasks.lookup import find_task, make_dataset

SetAside = Callable[[Path, str], None]


@dataclass(frozen=True)
class Material:
    """What a folder is asked to hold. Whatever is None is read from the folder, or else drawn."""

    task: Task | None = None
    data: Dataset | None = None
    taught: Split | None = None
    learned_bar: float | None = None


@dataclass(frozen=True)
class Parcel:
    """A folder's strings and task as they travel to a worker: data, and none of the user's code."""

    data: bytes = field(repr=False)
    task: str = field(repr=False)
    taught: tuple[tuple[str, ...], tuple[bool, ...]] = field(repr=False)
    modes: tuple[str, ...]

    @staticmethod
    def of(content: bytes, data: Dataset, taught: Split, modes: tuple[str, ...]) -> "Parcel":
        record = to_record(find_task(data.task), data, EVAL_SPLITS)
        lessons = tuple(taught), tuple(taught.labels.tolist())
        return Parcel(content, json.dumps(record), lessons, modes)

    def opened(self) -> Dataset:
        data = dataset_from_bytes(self.data, (record := json.loads(self.task))["classes"])
        return data.with_task(from_record(record, data))


def settle_strings(
    store: Store, recipe: Recipe, known: Manifest | None, material: Material, set_aside: SetAside
) -> Dataset:
    """The stored strings. They are drawn again only if those are absent or damaged."""
    path, damage, given = store.root / DATA, None, material.data
    expected = known and known.data_fingerprint
    if expected and given and given.fingerprint != expected:
        raise StoreError(
            f"The population in {store.root} has other strings than "
            f"{'this task gives now' if recipe.data else 'this data set'}. Choose another folder "
            "with `out=`; or, to go on with the stored strings, use `resume=`."
        )
    if expected:
        try:
            return store.dataset(expected, known.classes if known else TRUTH)
        except DamagedFile as error:
            damage = str(error)
    if not given and not (recipe.data and material.task):
        raise StoreError(f"{damage} Restore it, or repeat the call that made the population.")
    data = given or make_dataset(recipe.data, material.task)
    if expected and data.fingerprint != expected:
        raise StoreError(
            f"{damage} This version of NumPy draws other strings from the same seed: restore "
            f"the file, or install the NumPy that {RUN_INFO} names and run this again."
        )
    if path.exists() and damage:
        set_aside(path, damage)
    elif path.exists():  # From a sweep killed as it began, or someone else's file.
        try:
            return store.dataset(data.fingerprint, data.classes).with_task(find_task(data.task))
        except DamagedFile:
            raise StoreError(f"{path} is in the way. Move it, or choose another folder.") from None
    write_atomically(path, dataset_to_bytes(data))
    return data


def settle_task(
    store: Store, known: Manifest | None, data: Dataset, given: Task | None, set_aside: SetAside
) -> tuple[Task, TaskTag | None]:
    """The folder's task and its tag. A damaged `task.json` is made again, if there is code."""
    path, task = store.root / TASK, data.task or given
    if known:
        try:
            return task_in(store, known, data, given), known.task
        except DamagedFile as error:
            damage = f"{error} Restore it, or repeat the call that made the population."
            if task is None:
                raise StoreError(damage) from None
    task = find_task(task)
    if known and known.recipe.data:
        task = task.long_enough_for(known.recipe.data)
    tag = tag_of(task, record := to_record(task, data))
    if known and known.task and tag.fingerprint != known.task.fingerprint:
        raise StoreError(damage)
    if path.exists():
        set_aside(path, f"{path} is damaged or left over.")
    write_atomically(path, seal(record))
    return task, known.task if known else tag


def settle_taught(
    store: Store, manifest: Manifest, data: Dataset, size: int, given: Split | None
) -> Split:
    """At least `size` disambiguating strings. Those that are stored never change."""
    try:
        stored = store.taught(manifest)
    except DamagedFile:
        stored = Split([], [])
    if len(stored) >= size:
        return stored
    recipe, task = manifest.recipe, find_task(data.task)
    if given is None or len(given) < size:
        strings = disambiguating_strings(task, recipe.data or DataConfig(), size, data.ood)
        given = Split(strings, task.labels(recipe.teach or task.first_rule, strings))
    if given.strings[: len(stored)] != stored.strings:
        raise StoreError(
            f"The task now gives other disambiguating strings than those in {store.root}. Choose "
            "another folder with `out=`."
        )
    values = {"strings": given.strings, "labels": given.labels.tolist()}
    owner = [manifest.data_fingerprint, recipe.teach]
    write_atomically(store.root / TAUGHT, seal({"of": owner, **values}))
    return given
