"""What a user asked for: a preset, under a task's settings, under a file's, under overrides."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.data.dataset import Dataset
from workbench.data.labelled import prepared
from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.population.source import Source
from workbench.readers.datasets import read_dataset
from workbench.readers.settings_files import read_toml
from workbench.store.folder import PathLike, Store
from workbench.store.spec import RunSpec
from workbench.tasks.lookup import TaskLike, find_task
from workbench.train.config import GRID_AXES, SEED_AXES, SweepConfig, config_of, preset

_WHOLE = (
    *("examples", "d_model", "batch_size", "layers", "heads", "hidden", "replicates", *SEED_AXES),
    *("checkpoints", "seed", "n_train", "n_id", "n_ood", "pool_size", "max_length", "ood_lengths"),
)


@dataclass(frozen=True)
class Request:
    settings: SweepConfig
    folder: Path
    """Where the runs go, unless the user says otherwise."""
    task: Task | None
    """None if it is to be read from the folder that is resumed."""
    dataset: Dataset | None
    resumed: Source | None = None
    runs: tuple[RunSpec, ...] | None = None
    """The resumed folder's runs, if they are not to be replaced by the grid of `settings`."""


def _dataset(dataset: Dataset | PathLike | None, task: Task | None) -> Dataset | None:
    if isinstance(dataset, str | os.PathLike):
        return read_dataset(dataset, task)
    return None if dataset is None else prepared(dataset, task)


def _file_settings(path: PathLike) -> dict[str, Any]:
    """Paths in the file are taken from its own folder."""
    values = read_toml(path, _WHOLE)
    for key in "task", "dataset":
        if key in values and not isinstance(values[key], str):
            raise WorkbenchError(f"{path}: `{key}` must be text.")
        if key in values and (key == "dataset" or values[key].endswith(".py")):
            values[key] = Path(path).expanduser().parent / Path(values[key]).expanduser()
    return values


def _suited(name: str, task: Task, explicit: Mapping[str, Any]) -> SweepConfig:
    """The preset; with all of the task's settings for `quick`, and otherwise its data's."""
    suited = {k: v for k, v in task.settings.items() if name == "quick" or k == "data"}
    if not explicit.keys().isdisjoint(SEED_AXES):
        suited.pop("replicates", None)
    return preset(name).override(suited)


def new_request(
    base: str | SweepConfig | None,
    config: PathLike | None,
    task: TaskLike | None,
    dataset: Dataset | PathLike | None,
    overrides: Mapping[str, Any],
) -> Request:
    if isinstance(base, SweepConfig) and config:
        raise WorkbenchError("Give a SweepConfig or a config file, not both.")
    values = _file_settings(config) if config else {}
    named, in_file = (
        values.pop("preset", "quick"),
        {k: values.pop(k, None) for k in ("task", "dataset")},
    )
    task = in_file["task"] if task is None else task
    found = None if task is None else find_task(task)
    data = _dataset(in_file["dataset"] if dataset is None else dataset, found)
    found, explicit = find_task(data.task if data else found), {**values, **overrides}
    if data and explicit.get("data") is not None:
        raise WorkbenchError(
            "`data` says how to draw strings, but `dataset` gives them: leave one out."
        )
    if explicit.get("replicates") and not explicit.keys().isdisjoint(SEED_AXES):
        SweepConfig().override(explicit)  # Refuses the two together, wherever each was given.
    if isinstance(base, SweepConfig):
        settings, name = base, "custom"
    else:
        settings = _suited(name := base or named, found, explicit)
    try:
        settings = settings.override({k: v for k, v in values.items() if k == "data"})
        settings = settings.override({**explicit, "data": overrides.get("data", settings.data)})
    except WorkbenchError as error:
        raise WorkbenchError(
            f"{config}: {error}" if config and not overrides else str(error)
        ) from None
    if config:
        name = Path(config).stem
    elif data or found is not find_task(None):
        name = re.sub(r"[^\w.+-]+", "-", found.name).strip("-.") + f"-{name}"
    return Request(
        settings.replace(data=None) if data else settings, Path("checkpoints", name), found, data
    )


def resumed_request(
    resume: PathLike,
    task: TaskLike | None,
    dataset: Dataset | PathLike | None,
    overrides: Mapping[str, Any],
) -> Request:
    store, given = Store(resume), None if task is None else find_task(task)
    manifest = store.manifest()
    if manifest.origin != "trained":
        raise WorkbenchError(
            f"{store.root} holds runs that were made elsewhere. {store.remedy(manifest)}"
        )
    source, planned = Source(store, manifest, given), manifest.planned
    settings = config_of(manifest.recipe, planned).override(overrides)
    folder = store.root
    if settings.examples > manifest.recipe.examples:  # A finished run is never rewritten.
        folder = store.root.resolve().with_name(f"{store.root.resolve().name}-{settings.examples}")
    data = _dataset(dataset, given)
    given = given or source.built_in
    regrown = {"architecture", *GRID_AXES}.intersection(overrides)
    return Request(
        settings, folder, data.task if data else given, data, source, None if regrown else planned
    )
