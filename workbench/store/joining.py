"""Whether new runs may join a folder: what it already holds, and what would conflict with that."""

from collections.abc import Sequence
from contextlib import suppress

from workbench.data.task import Task
from workbench.errors import StoreError
from workbench.store import provenance
from workbench.store.files import DamagedFile, read_sealed
from workbench.store.folder import DATA, MANIFEST, RUN_INFO, TASK, TAUGHT, Store, expecting
from workbench.store.manifest import Manifest, Origin
from workbench.store.spec import Recipe, RunSpec
from workbench.tasks.lookup import find_task

_OUR_FILES = {MANIFEST, DATA, TASK, TAUGHT, "README.md"}
_OUR_FOLDERS = {"runs", "local", "derived", "measured", "ood"}


def existing_manifest(store: Store, origin: Origin) -> Manifest | None:
    """The manifest of the folder, or None if it holds no population yet.

    A folder that holds other files, or runs of another origin, is refused. A manifest that is lost
    or damaged is rebuilt from a run.
    """
    if not store.root.exists():
        return None
    if not store.root.is_dir():
        raise StoreError(f"{store.root} is a file, not a folder. Choose another path.")
    names = {path.name for path in store.root.iterdir() if not path.name.startswith(".")}
    if MANIFEST not in names:
        foreign_names = names - _OUR_FILES - _OUR_FOLDERS
        if foreign_names:
            raise StoreError(
                f"{store.root} is not a population, and is not empty: it holds "
                f"{min(foreign_names)}. Choose a new or empty folder."
            )
        return _manifest_from_a_run(store, origin)
    try:
        manifest = store.manifest()
    except DamagedFile:
        return _manifest_from_a_run(store, origin)
    if manifest.origin != origin:
        raise StoreError(f"{store.root} holds {manifest.origin} runs. Choose another folder.")
    return manifest


def _manifest_from_a_run(store: Store, origin: Origin) -> Manifest | None:
    """Each `run.json` repeats the manifest, except for its plan. The first sound one is used."""
    for folder in store.run_ids().values():
        with suppress(DamagedFile), expecting(folder, "a run"):
            info = read_sealed(folder / RUN_INFO)
            return Manifest(
                format=info["format"],
                origin=origin,
                recipe=info["recipe"],
                data_fingerprint=info["data_fingerprint"],
                task=info.get("task"),
                libraries=provenance.libraries(),
                planned=(),
            )
    return None


def _conflicts(
    manifest: Manifest, recipe: Recipe, specs: Sequence[RunSpec], task: Task | None
) -> list[str]:
    """A phrase for each way in which the folder differs from what these runs need."""
    stored_task_name = manifest.task.name if manifest.task else find_task(None).name
    # A data set's task is named after its file, which the user is free to rename.
    if task and recipe.data and task.name != stored_task_name:
        conflicts = [f"the task is {stored_task_name!r}, not {task.name!r}"]
    else:
        conflicts = manifest.recipe.differences(recipe)
    if manifest.format == 1:  # In this format, no run can depart from the recipe.
        departures = {name: value for spec in specs for name, value in spec.departures.items()}
        for name, value in departures.items():
            conflicts.append(f"{name} is {getattr(manifest.recipe, name, 0)}, not {value}")
    return conflicts


def check_compatible(
    store: Store, recipe: Recipe, specs: Sequence[RunSpec], origin: Origin, task: Task | None
) -> Manifest | None:
    """Refuse runs that cannot join the folder. Returns its manifest, if it has one yet."""
    manifest = existing_manifest(store, origin)
    if manifest is None:
        return None
    conflicts = _conflicts(manifest, recipe, specs, task)
    if not conflicts:
        return manifest
    message = (
        f"These settings conflict with the population in {store.root}, where "
        f"{'; '.join(conflicts)}. Use its settings (`resume=`), or choose another folder with "
        "`out=`."
    )
    if recipe.examples > manifest.recipe.examples:
        message += " To train its runs further, give `resume=` and `examples=` alone."
    raise StoreError(message)
