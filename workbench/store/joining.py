"""Whether new runs may join a folder: what it already holds, and what would conflict with that."""

from collections.abc import Sequence
from contextlib import suppress

from workbench.data.examples import UNNAMED_FIELDS
from workbench.data.task import Task
from workbench.errors import StoreError
from workbench.store import provenance
from workbench.store.files import DamagedFile, read_sealed
from workbench.store.folder import DATA, MANIFEST, RUN_INFO, TASK, TAUGHT, Store, expecting
from workbench.store.manifest import Manifest, Origin
from workbench.store.material import Material
from workbench.store.spec import Recipe, RunSpec
from workbench.store.task_file import read_record
from workbench.tasks.lookup import find_task

_OUR_FILES = {MANIFEST, DATA, TASK, TAUGHT, "README.md"}
_OUR_FOLDERS = {"runs", "local", "derived", "measured", "ood"}
_CHOOSE_ANOTHER = "Choose another folder with `out=`."
"""Every call and command that fills a folder has this option, and only some have `resume=`."""


def existing_manifest(store: Store, origin: Origin) -> Manifest | None:
    """The manifest of the folder, or None if it holds no population yet.

    A folder that holds other files, or a manifest of another origin, is refused. A manifest that is
    lost or damaged is rebuilt from a run. Runs do not record their origin, so the rebuilt manifest
    gets `origin`.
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
    """A manifest rebuilt from the first sound `run.json`, or None if there is none.

    It plans no runs and has no `learned_bar`, since a run records neither.
    """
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
    """A phrase for each way in which the folder differs from what these runs need.

    If the strings are drawn from another task, the recipes are not compared.
    """
    stored_task_name = manifest.task.name if manifest.task else find_task(None).name
    # Names are compared only for drawn strings. A data set's task is named after its file, which
    # the user is free to rename.
    if task and recipe.data and task.name != stored_task_name:
        conflicts = [f"the task is {stored_task_name!r}, not {task.name!r}"]
    else:
        conflicts = manifest.recipe.differences(recipe)
    if manifest.format == 1:  # In this format, no run can depart from the recipe.
        departures = {name: value for spec in specs for name, value in spec.departures.items()}
        for name, value in departures.items():
            # `disambiguate` is not in a recipe, and is 0 for every run of this format.
            stored_value = getattr(manifest.recipe, name, 0)
            conflicts.append(f"{name} is {stored_value}, not {value}")
    return conflicts


def _renamings(store: Store, manifest: Manifest, task: Task) -> list[str]:
    """A phrase for each list of names in which the task differs from the folder's.

    The lists are the classes and a pair's text columns, which no fingerprint covers.
    """
    if manifest.task is None or manifest.format < 3:  # Older formats keep no names.
        return []
    renamings = []
    if tuple(task.classes) != manifest.classes:
        renamings.append(f"the classes {list(manifest.classes)}, not {list(task.classes)}")
    if task.fields and tuple(task.fields) != UNNAMED_FIELDS:
        with suppress(DamagedFile):  # The writer repairs a damaged `task.json`.
            stored_fields = read_record(store, manifest.task).get("fields")
            if stored_fields and stored_fields != list(task.fields):
                renamings.append(f"the text columns {stored_fields}, not {list(task.fields)}")
    return renamings


def _require_same_strings(
    store: Store, manifest: Manifest, recipe: Recipe, material: Material
) -> None:
    """Refuse strings, labels, or names of classes or text columns, unlike the folder's."""
    renamings = _renamings(store, manifest, material.task) if material.task else []
    if renamings:
        raise StoreError(
            f"The population in {store.root} has {' and '.join(renamings)}. {_CHOOSE_ANOTHER}"
        )
    if material.data and material.data.fingerprint != manifest.data_fingerprint:
        new_strings = "this task gives now" if recipe.data else "this data set"
        raise StoreError(
            f"The population in {store.root} has other strings than {new_strings}. "
            f"{_CHOOSE_ANOTHER} {_resume_advice(store, manifest)}".rstrip()
        )


def _resume_advice(store: Store, manifest: Manifest) -> str:
    """The command that finishes the folder as it is. Empty unless its runs were trained here."""
    if manifest.origin != "trained":
        return ""
    command = f"python -m workbench.train --resume {store.quoted}"
    return f"To go on with the stored strings, run: {command}"


def _require_same_settings(
    store: Store, manifest: Manifest, recipe: Recipe, specs: Sequence[RunSpec], task: Task | None
) -> None:
    conflicts = _conflicts(manifest, recipe, specs, task)
    if not conflicts:
        return
    message = (
        f"These settings conflict with the population in {store.root}, where "
        f"{'; '.join(conflicts)}. Use its settings, or choose another folder with `out=`."
    )
    only_examples_differ = len(conflicts) == 1 and conflicts[0].startswith("examples is")
    if only_examples_differ and recipe.examples > manifest.recipe.examples:
        message += (
            " To train its runs further, run: python -m workbench.train "
            f"--resume {store.quoted} --examples {recipe.examples}"
        )
    raise StoreError(message)


def check_compatible(
    store: Store, recipe: Recipe, specs: Sequence[RunSpec], origin: Origin, material: Material
) -> Manifest | None:
    """Refuse runs that cannot join the folder. Returns its manifest, if it has one yet."""
    manifest = existing_manifest(store, origin)
    if manifest is None:
        return None
    # Name the cause and not its effect. Drawn strings follow from the settings, while a data set's
    # default settings follow from its size.
    strings_are_drawn = recipe.data or manifest.recipe.data
    if strings_are_drawn:
        _require_same_settings(store, manifest, recipe, specs, material.task)
        _require_same_strings(store, manifest, recipe, material)
    else:
        _require_same_strings(store, manifest, recipe, material)
        _require_same_settings(store, manifest, recipe, specs, material.task)
    return manifest
