"""What a user asked for: a preset, under a task's settings, under a file's, under overrides."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.data.config import DataConfig
from workbench.data.dataset import Dataset
from workbench.data.labelled import prepared
from workbench.data.task import Task
from workbench.data.toml_file import read_toml
from workbench.errors import WorkbenchError, expect
from workbench.models.framing import base_alphabet, require_known_script
from workbench.models.pretrained import Base, find_base
from workbench.population.source import Source
from workbench.settings import Rate, Settings
from workbench.store.folder import PathLike, Store
from workbench.store.joining import existing_manifest
from workbench.store.spec import RunSpec
from workbench.tasks.files import read_dataset
from workbench.tasks.lookup import TaskLike, find_task, make_dataset
from workbench.train.config import (
    GRID_AXES,
    SEED_AXES,
    SweepConfig,
    config_of,
    defaults_for,
    preset,
)

_WHOLE = (
    *(
        "examples",
        "d_model",
        "batch_size",
        "layers",
        "heads",
        "hidden",
        "tune_layers",
        "replicates",
        *SEED_AXES,
    ),
    *("checkpoints", "seed", "n_train", "n_id", "n_ood", "pool_size", "max_length", "ood_lengths"),
)


FROM_SCRATCH = "none"
"""As the name of a pretrained model."""
_READING = ("text", "label", "group", "encoding")


class _Length(Settings):
    epochs: Rate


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


def _dataset(
    dataset: Dataset | PathLike | None,
    task: Task | None,
    reading: Mapping[str, str],
    base: Base | None,
) -> Dataset | None:
    """`reading` is the options of `read_dataset`."""
    if isinstance(dataset, str | os.PathLike):
        dataset = read_dataset(dataset, task, **reading)
        if not base:
            return dataset
    elif reading:
        raise WorkbenchError(f"`{min(reading)}=` says how to read a file: give one as `dataset=`.")
    if dataset is None or base is None:
        return dataset and prepared(dataset, task)
    pieces = base_alphabet(base)
    expect(dataset, Dataset, "a Dataset or a file's path")
    require_known_script(base, pieces, dataset.train)
    return prepared(dataset, task, pieces=pieces)


def _base(name: PathLike | None, known: Base | None) -> Base | None:
    """A folder's runs keep the base that they recorded, under whichever name it is given now."""
    if name is None or name == FROM_SCRATCH:
        return None
    if known and known.commit and name == known.name:  # The name may have moved since.
        return known
    base = find_base(name)
    return known if known and base.checksum == known.checksum else base


def _known_base(out: PathLike | None) -> Base | None:
    manifest = None if out is None else existing_manifest(Store(out), "trained")
    return manifest.recipe.pretrained if manifest else None


def _taken(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := values.pop(name, None)) is not None}


def _as_examples(values: dict[str, Any], n_train: int) -> None:
    """Turn `epochs` into `examples`."""
    if (epochs := values.pop("epochs", None)) is not None:
        if "examples" in values:
            raise WorkbenchError("Give `epochs=` or `examples=`, not both.")
        values["examples"] = math.ceil(_Length(epochs=epochs).epochs * n_train)


def _file_settings(path: PathLike) -> dict[str, Any]:
    """Paths in the file are taken from its own folder."""
    values = read_toml(path, _WHOLE)
    for key in "task", "dataset":
        if key in values and not isinstance(values[key], str):
            raise WorkbenchError(f"{path}: `{key}` must be text.")
        if key in values and (key == "dataset" or values[key].endswith(".py")):
            values[key] = Path(path).expanduser().parent / Path(values[key]).expanduser()
    if (folder := Path(path).expanduser().parent / str(values.get("pretrained"))).is_dir():
        values["pretrained"] = folder
    return values


def _suited(
    name: str | None,
    task: Task,
    data: Dataset | None,
    base: Base | None,
    explicit: Mapping[str, Any],
) -> SweepConfig:
    """The preset, or defaults that suit the strings. All of a task's settings go on top of those
    and of `quick`, and on top of the other presets only its data's."""
    suited = {k: v for k, v in task.settings.items() if name in (None, "quick") or k == "data"}
    if base and (name or (odd := explicit.keys() & {"layers", "heads", "hidden", "disambiguate"})):
        raise WorkbenchError(
            f"`{'preset' if name else min(odd)}=` does not apply to a pretrained model."
        )
    if name is None and (data or task is not find_task(None)):
        settings = defaults_for(data, base).override({} if base else suited)
    else:
        settings = preset(name or "quick").override(suited)
    own_seeds = not explicit.keys().isdisjoint(SEED_AXES) and name != "fresh"
    return settings.replace(replicates=None) if own_seeds else settings


def new_request(
    base: str | SweepConfig | None,
    config: PathLike | None,
    task: TaskLike | None,
    dataset: Dataset | PathLike | None,
    overrides: Mapping[str, Any],
    out: PathLike | None,
) -> Request:
    if isinstance(base, SweepConfig) and config:
        raise WorkbenchError("Give a SweepConfig or a config file, not both.")
    values = _file_settings(config) if config else {}
    overrides, named = dict(overrides), values.pop("preset", None)
    in_file = _taken(values, ("task", "dataset"))
    reading = _taken(values, _READING) | _taken(overrides, _READING)
    task = in_file.get("task") if task is None else task
    found = None if task is None else find_task(task)
    dataset = in_file.get("dataset") if dataset is None else dataset
    pretrained = _taken(values, ["pretrained"]) | _taken(overrides, ["pretrained"])
    model = _base(pretrained.get("pretrained"), _known_base(out))
    if model and dataset is None:
        if found is None:
            raise WorkbenchError(
                "A pretrained model needs strings to learn from: give `dataset=` or `task=`."
            )
        drawing = values.pop("data", {}) | dict(overrides.pop("data", {}))
        dataset = make_dataset(DataConfig(**{"n_train": 4_000, **drawing}), found)
    data = _dataset(dataset, found, reading, model)
    if overrides.keys() & {"epochs", "examples"}:
        _taken(values, ("epochs", "examples"))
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
        settings, name = (
            _suited(base or named, found, data, model, explicit),
            base or named or "quick",
        )
    try:
        settings = settings.override({k: v for k, v in values.items() if k == "data"})
        settings = settings.override({"data": overrides.get("data", settings.data)})
        _as_examples(explicit, len(data.train) if data else (settings.data or DataConfig()).n_train)
        settings = settings.override({**explicit, "data": settings.data})
    except WorkbenchError as error:
        raise WorkbenchError(
            f"{config}: {error}" if config and not overrides else str(error)
        ) from None
    if config:
        name = Path(config).stem
    elif data or found is not find_task(None):
        name = re.sub(r"[^\w.+-]+", "-", found.name).strip("-.") + f"-{'tuned' if model else name}"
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
    reading = _taken(overrides := dict(overrides), _READING)
    if "pretrained" in overrides:
        overrides["pretrained"] = _base(overrides["pretrained"], manifest.recipe.pretrained)
    if "epochs" in overrides:
        _as_examples(overrides, len(source.data.train))
    settings = config_of(manifest.recipe, planned).override(overrides)
    folder = store.root
    if settings.examples > manifest.recipe.examples:  # A finished run is never rewritten.
        folder = store.root.resolve().with_name(f"{store.root.resolve().name}-{settings.examples}")
    data = _dataset(dataset, given, reading, manifest.recipe.pretrained)
    given = given or source.built_in
    regrown = {"architecture", *GRID_AXES}.intersection(overrides)
    return Request(
        settings, folder, data.task if data else given, data, source, None if regrown else planned
    )
