"""The strings and the task that a folder's runs are made on.

Each `settle_` function makes sure that one file is in the folder, and returns what it holds. A
sound file is read, and a missing or damaged file is written if that is possible. In each function,
`manifest` is the folder's, and None stands for a new folder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from workbench.data.config import DataConfig
from workbench.data.dataset import Dataset, Split
from workbench.data.draws import disambiguating_strings
from workbench.data.stored_task import to_record
from workbench.data.task import Task
from workbench.errors import StoreError
from workbench.store.files import DamagedFile, seal, write_atomically
from workbench.store.folder import DATA, RUN_INFO, TASK, TAUGHT, Store
from workbench.store.manifest import Manifest, TaskTag
from workbench.store.records import dataset_to_bytes
from workbench.store.spec import Recipe
from workbench.store.task_file import tag_of, task_in
from workbench.tasks.lookup import find_task, make_dataset

SetAside = Callable[[Path, str], None]
"""Moves a file out of the way, and tells the user this reason."""

_RESTORE_THE_FILE = "Restore the file, or repeat the call that made the population."


@dataclass(frozen=True)
class Material:
    """What a folder is asked to hold. Whatever is None is read from the folder, or else drawn."""

    task: Task | None = None
    data: Dataset | None = None
    taught: Split | None = None
    """The disambiguating strings."""
    learned_bar: float | None = None


def settle_strings(
    store: Store, recipe: Recipe, manifest: Manifest | None, material: Material, set_aside: SetAside
) -> Dataset:
    """The strings of `data.parquet`. If it is absent or damaged, they are supplied or drawn."""
    if manifest is None:
        return _store_first_strings(store, recipe, material)
    try:
        return store.dataset(manifest.data_fingerprint, manifest.classes)
    except DamagedFile as error:
        damage = str(error)

    data = _supplied_or_drawn(recipe, material)
    if data is None:
        raise StoreError(f"{damage} {_RESTORE_THE_FILE}")
    if data.fingerprint != manifest.data_fingerprint:
        raise StoreError(
            f"{damage} This version of NumPy draws other strings from the same seed: restore "
            f"the file, or install the NumPy that {RUN_INFO} names and run this again."
        )
    path = store.root / DATA
    if path.exists():
        set_aside(path, damage)
    write_atomically(path, dataset_to_bytes(data))
    return data


def _supplied_or_drawn(recipe: Recipe, material: Material) -> Dataset | None:
    """The caller's strings, or else a draw from the task. None if there is neither."""
    if material.data:
        return material.data
    if recipe.data and material.task:
        return make_dataset(recipe.data, material.task)
    return None


def _store_first_strings(store: Store, recipe: Recipe, material: Material) -> Dataset:
    """The strings of a folder with no manifest yet. They are written, unless already there.

    A `data.parquet` with other contents is refused, and not overwritten.
    """
    data = _supplied_or_drawn(recipe, material)
    if data is None:
        raise StoreError(f"There are no strings for {store.root}: give a task or a data set.")
    path = store.root / DATA
    if not path.exists():
        write_atomically(path, dataset_to_bytes(data))
        return data
    # The file is either from a sweep that was killed as it began, or it is someone else's.
    try:
        return store.dataset(data.fingerprint, data.classes).with_task(find_task(data.task))
    except DamagedFile:
        raise StoreError(f"{path} is in the way. Move it, or choose another folder.") from None


def settle_task(
    store: Store,
    manifest: Manifest | None,
    data: Dataset,
    supplied_task: Task | None,
    set_aside: SetAside,
) -> tuple[Task, TaskTag | None]:
    """The task of `task.json`, and its tag for the manifest.

    In a new folder the file is written, for the data set's task, or else the supplied task, or else
    the default task. A damaged file is written again only if the caller has the task that it held.
    """
    task = data.task or supplied_task
    if manifest is None:
        task = find_task(task)
        record = to_record(task, data)
        _write_task_file(store, seal(record), set_aside)
        return task, tag_of(task, record)
    try:
        return task_in(store, manifest, data, supplied_task), manifest.task
    except DamagedFile as error:
        cannot_repair = StoreError(f"{error} {_RESTORE_THE_FILE}")

    if task is None:
        raise cannot_repair
    if manifest.recipe.data:
        task = task.long_enough_for(manifest.recipe.data)
    record = to_record(task, data)
    if manifest.task and tag_of(task, record).fingerprint != manifest.task.fingerprint:
        raise cannot_repair
    _write_task_file(store, seal(record), set_aside)
    return task, manifest.task


def _write_task_file(store: Store, content: bytes, set_aside: SetAside) -> None:
    """Write `task.json`. Any file that is already there is moved aside first."""
    path = store.root / TASK
    if path.exists():
        set_aside(path, f"{path} is damaged or left over.")
    write_atomically(path, content)


def settle_taught(
    store: Store, manifest: Manifest, data: Dataset, n_needed: int, supplied: Split | None
) -> Split:
    """The strings of `disambiguating.json`, of which there will be at least `n_needed`.

    If the file has too few, `supplied` is stored if it has enough, and otherwise more are drawn.
    The file can grow, but the strings that a sound file already has never change.
    """
    try:
        stored = store.taught(manifest)
    except DamagedFile:
        stored = Split([], [])
    if len(stored) >= n_needed:
        return stored

    if supplied is not None and len(supplied) >= n_needed:
        taught = supplied
    else:
        taught = _draw_taught(manifest.recipe, data, n_needed)
    if taught.strings[: len(stored)] != stored.strings:
        raise StoreError(
            f"The task now gives other disambiguating strings than those in {store.root}. Choose "
            "another folder with `out=`."
        )
    content = {
        "of": [manifest.data_fingerprint, manifest.recipe.teach],
        "strings": taught.strings,
        "labels": taught.labels.tolist(),
    }
    write_atomically(store.root / TAUGHT, seal(content))
    return taught


def _draw_taught(recipe: Recipe, data: Dataset, count: int) -> Split:
    """New strings on which the task's rules disagree, labelled by the rule that is taught."""
    task = find_task(data.task)
    strings = disambiguating_strings(task, recipe.data or DataConfig(), count, avoid=data.ood)
    taught_rule = recipe.teach or task.first_rule
    return Split(strings, task.labels(taught_rule, strings))
