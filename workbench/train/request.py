"""What a user asked a sweep for.

The settings come in layers, each of which overrides those before it: the preset or the defaults,
the task's own settings, the config file, and the arguments of the call.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.data.config import DataConfig
from workbench.data.dataset import Dataset
from workbench.data.formats.lookup import TableLike, is_table
from workbench.data.labelled import prepared
from workbench.data.task import Task
from workbench.data.toml_file import read_toml
from workbench.errors import WorkbenchError, expect
from workbench.models.framing import base_alphabet, require_known_script
from workbench.models.pretrained import ADAPTER_CONFIG, Base, find_base, folder_of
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
    SEEDS_CONFLICT,
    SweepConfig,
    config_of,
    defaults_for,
    preset,
)

FROM_SCRATCH = "none"
"""As `pretrained`, this asks for no pretrained model."""
_READING_OPTIONS = ("text", "label", "group", "encoding")
"""The arguments that are passed on to `read_dataset`."""
_NOT_FOR_TUNING = {"layers", "heads", "hidden", "disambiguate"}
_N_TRAIN_FOR_TUNING = 4_000
"""How many strings are drawn from a task for a pretrained model, unless `data` says otherwise."""
_INTEGER_KEYS = (
    "examples",
    "d_model",
    "batch_size",
    "layers",
    "heads",
    "hidden",
    "tune_layers",
    "replicates",
    *SEED_AXES,
    "checkpoints",
    "seed",
    "n_train",
    "n_id",
    "n_ood",
    "pool_size",
    "max_length",
    "ood_lengths",
)
"""The keys of a config file that hold whole numbers."""


@dataclass(frozen=True)
class Request:
    """A sweep's arguments, with every file read and every layer of settings applied."""

    settings: SweepConfig
    folder: Path
    """Where the runs go, unless the user gives `out`."""
    task: Task | None
    """None if the task is to be read from the folder that is resumed."""
    dataset: Dataset | None
    resumed: Source | None = None
    runs: tuple[RunSpec, ...] | None = None
    """The resumed folder's runs. None if the grid of `settings` says which runs to train."""


class _Epochs(Settings):
    """Checks `epochs` as any other setting is checked."""

    epochs: Rate


def _pop_all(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these keys from `values`, and return the removed items whose value is not None."""
    popped = {name: values.pop(name, None) for name in names}
    return {name: value for name, value in popped.items() if value is not None}


def _with_epochs_as_examples(values: Mapping[str, Any], n_train: int) -> dict[str, Any]:
    """A copy in which any `epochs` has become that many passes' worth of `examples`."""
    values = dict(values)
    epochs = values.pop("epochs", None)
    if epochs is not None:
        if "examples" in values:
            raise WorkbenchError("Give `epochs=` or `examples=`, not both.")
        values["examples"] = math.ceil(_Epochs(epochs=epochs).epochs * n_train)
    return values


def _read_config_file(path: PathLike) -> dict[str, Any]:
    """The settings in a TOML file. A path in it starts from the file's own folder."""
    values = read_toml(path, _INTEGER_KEYS)
    folder = Path(path).expanduser().parent
    for key in "task", "dataset":
        if key not in values:
            continue
        if not isinstance(values[key], str):
            raise WorkbenchError(f"{path}: `{key}` must be text.")
        is_path = key == "dataset" or values[key].endswith(".py")  # A task may be a name.
        if is_path:
            values[key] = folder / Path(values[key]).expanduser()
    # `pretrained` is a path only if a model is there. Otherwise it stays a hub name, even if there
    # is a folder of that name, such as an `out` that was named after the model.
    if "pretrained" in values:
        model_folder = folder / str(values["pretrained"])
        if any((model_folder / name).exists() for name in ("config.json", ADAPTER_CONFIG)):
            values["pretrained"] = model_folder
    return values


def recorded_base(out: PathLike | None) -> Base | None:
    """The pretrained model that the runs in `out` were tuned from. None without tuned runs."""
    if out is None:
        return None
    manifest = existing_manifest(Store(out), origin="trained")
    return manifest.recipe.pretrained if manifest else None


def _is_available(base: Base) -> bool:
    """Whether the very weights that were recorded can still be found under their name."""
    try:
        folder_of(base)
    except WorkbenchError:
        return False
    return True


def _base_named(name: PathLike | None, recorded: Base | None) -> Base | None:
    """The pretrained model that `pretrained=name` means, for a folder whose runs have `recorded`.

    None means training from scratch. While the recorded weights can be found, the recorded name
    means them, even if the hub has moved that name to other weights. Any other name with the
    recorded checksum gives `recorded` too, and is refused if `recorded` cannot be found.
    """
    if name is None or name == FROM_SCRATCH:
        return None
    if recorded and name == recorded.name and _is_available(recorded):
        return recorded
    base = find_base(name)
    if recorded is None or base.checksum != recorded.checksum:
        return base
    if not _is_available(recorded):
        raise WorkbenchError(
            f"{base.name} has the weights that these runs were tuned from, but the runs look for "
            f"them at {recorded.name!r}, where they no longer are. Put them back there, or choose "
            "another folder with `out=`."
        )
    return recorded


def _base_of_config(settings: SweepConfig, named: Base | None) -> Base | None:
    """The settings' own pretrained model. If `pretrained=` has `named` another, it is refused."""
    own = settings.pretrained
    if named and (own is None or own.checksum != named.checksum):
        what_it_does = f"tunes {own.name}" if own else "trains from scratch"
        raise WorkbenchError(
            f"This SweepConfig {what_it_does}, so `pretrained=` does not apply. Leave the "
            "SweepConfig out, and give its settings as arguments."
        )
    return own


def _prepared_dataset(
    dataset: Dataset | TableLike | None,
    task: Task | None,
    reading_options: Mapping[str, str],
    base: Base | None,
) -> Dataset | None:
    """The user's data set, read if it is a file, and with the tokens of `base` if there is one."""
    if is_table(dataset):
        dataset = read_dataset(dataset, task, **reading_options)
        if base is None:
            return dataset  # Reading has prepared it.
    elif reading_options:
        raise WorkbenchError(
            f"`{min(reading_options)}=` says how to read a file: give one as `dataset=`."
        )
    if dataset is None:
        return None
    expect(dataset, Dataset, "a Dataset, a DataFrame or a file's path")
    assert isinstance(dataset, Dataset)
    if base is None:
        return prepared(dataset, task)
    pieces = base_alphabet(base)
    require_known_script(base, pieces, dataset.train)
    return prepared(dataset, task, pieces=pieces)


def _draw_for_tuning(task: Task | None, data_settings: Mapping[str, Any]) -> Dataset:
    """A task's strings as a data set, which is what a pretrained model is tuned on."""
    if task is None:
        raise WorkbenchError(
            "A pretrained model needs strings to learn from: give `dataset=` or `task=`."
        )
    return make_dataset(DataConfig(**{"n_train": _N_TRAIN_FOR_TUNING, **data_settings}), task)


def _is_papers_task(task: Task, data: Dataset | None) -> bool:
    """Whether the strings are to be drawn from the default task, which is the papers' brackets."""
    return data is None and task is find_task(None)


def _has_seed_lists(explicit: Mapping[str, Any]) -> bool:
    return any(axis in explicit for axis in SEED_AXES)


def _refuse_contradictions(explicit: Mapping[str, Any], data: Dataset | None) -> None:
    """Refuse `data` beside a data set, and `replicates` beside lists of seeds.

    `explicit` holds the settings of both the config file and the call.
    """
    if data and explicit.get("data") is not None:
        raise WorkbenchError(
            "`data` says how to draw strings, but `dataset` gives them: leave one out."
        )
    if explicit.get("replicates") and _has_seed_lists(explicit):
        raise WorkbenchError(f"{SEEDS_CONFLICT}.")


def _refuse_for_tuning(preset_name: str | None, explicit: Mapping[str, Any]) -> None:
    """Refuse a preset, or a setting that only a model trained from scratch has."""
    refused = {"preset"} if preset_name else _NOT_FOR_TUNING.intersection(explicit)
    if refused:
        raise WorkbenchError(f"`{min(refused)}=` does not apply to a pretrained model.")


def _starting_settings(
    preset_name: str | None,
    task: Task,
    data: Dataset | None,
    base: Base | None,
    explicit: Mapping[str, Any],
) -> SweepConfig:
    """The settings that the config file and the call then override.

    They are the preset, or else defaults that suit the strings. The task's own settings go on top:
    all of them for `quick` and the defaults, only `data` for another preset, and none for tuning.
    """
    is_papers_task = _is_papers_task(task, data)
    if base:
        _refuse_for_tuning(preset_name, explicit)
        settings = defaults_for(data, base)
    elif preset_name is None and not is_papers_task:
        settings = defaults_for(data).override(task.settings)
    elif preset_name in (None, "quick"):
        settings = preset("quick").override(task.settings)
    else:  # The papers' other grids stay as they are, so a task may only say how to draw strings.
        data_settings = {key: value for key, value in task.settings.items() if key == "data"}
        settings = preset(preset_name).override(data_settings)
    # The user's seeds take the place of default replicates, but replicates are what `fresh` is for.
    if _has_seed_lists(explicit) and preset_name != "fresh":
        return settings.replace(replicates=None)
    return settings


def _overridden(
    settings: SweepConfig,
    in_file: Mapping[str, Any],
    in_call: Mapping[str, Any],
    data: Dataset | None,
) -> SweepConfig:
    """`settings`, overridden by the config file's settings, and then by the call's."""
    # `data`, the table on how to draw strings, is merged first: each layer may give only a part of
    # that table, and `epochs` needs its `n_train`.
    for layer in in_file, in_call:
        if "data" in layer:
            settings = settings.override({"data": layer["data"]})
    n_train = len(data.train) if data else (settings.data or DataConfig()).n_train
    changes = _with_epochs_as_examples({**in_file, **in_call}, n_train)
    changes["data"] = settings.data  # The two tables as merged above, not the last one alone.
    return settings.override(changes)


def _default_folder(config: PathLike | None, task: Task, is_papers_task: bool, kind: str) -> Path:
    """A folder in `checkpoints/`, named after the config file if there is one.

    Otherwise it is named after the task and `kind`, as in `reviews-tuned`, or for the papers' task
    after `kind` alone, as in `quick`.
    """
    if config:
        return Path("checkpoints", Path(config).stem)
    if is_papers_task:
        return Path("checkpoints", kind)
    task_name = re.sub(r"[^\w.+-]+", "-", task.name).strip("-.")
    return Path("checkpoints", f"{task_name}-{kind}")


def new_request(
    start: str | SweepConfig | None,
    config: PathLike | None,
    task: TaskLike | None,
    dataset: Dataset | TableLike | None,
    overrides: Mapping[str, Any],
    out: PathLike | None,
) -> Request:
    """The request of a sweep without `resume`. `start` is its `preset` argument."""
    if isinstance(start, SweepConfig) and config:
        raise WorkbenchError("Give a SweepConfig or a config file, not both.")
    in_file = _read_config_file(config) if config else {}
    in_call = dict(overrides)

    # Take out what is not a field of `SweepConfig`. In each case, the call overrides the file.
    file_preset = in_file.pop("preset", None)
    file_task = in_file.pop("task", None)
    file_dataset = in_file.pop("dataset", None)
    start = start or file_preset
    task = file_task if task is None else task
    dataset = file_dataset if dataset is None else dataset
    reading_options = _pop_all(in_file, _READING_OPTIONS) | _pop_all(in_call, _READING_OPTIONS)
    tuning = _pop_all(in_file, ["pretrained"]) | _pop_all(in_call, ["pretrained"])
    if "epochs" in in_call or "examples" in in_call:  # Either overrides both in the file.
        _pop_all(in_file, ["epochs", "examples"])

    # Find the pretrained model, the strings and the task.
    named_task = None if task is None else find_task(task)
    base = _base_named(tuning.get("pretrained"), recorded_base(out))
    if isinstance(start, SweepConfig):
        base = _base_of_config(start, base)
    if base and dataset is None:
        data_settings = in_file.pop("data", {}) | dict(in_call.pop("data", None) or {})
        dataset = _draw_for_tuning(named_task, data_settings)
    data = _prepared_dataset(dataset, named_task, reading_options, base)
    task = find_task(data.task if data else named_task)

    # Apply the layers of settings.
    explicit = in_file | in_call
    _refuse_contradictions(explicit, data)
    if isinstance(start, SweepConfig):
        settings = start
        kind = "custom"
    else:
        settings = _starting_settings(start, task, data, base, explicit)
        kind = start or "quick"
    try:
        settings = _overridden(settings, in_file, in_call, data)
    except WorkbenchError as error:
        is_files_fault = config and not in_call
        raise WorkbenchError(f"{config}: {error}" if is_files_fault else str(error)) from None
    if data:  # The setting `data` says how to draw strings, and none will be drawn.
        settings = settings.replace(data=None)

    folder = _default_folder(
        config, task, is_papers_task=_is_papers_task(task, data), kind="tuned" if base else kind
    )
    return Request(settings, folder, task, data)


def resumed_request(
    resume: PathLike,
    task: TaskLike | None,
    dataset: Dataset | TableLike | None,
    overrides: Mapping[str, Any],
) -> Request:
    """The request of a sweep that starts from the settings and the runs of the folder `resume`."""
    store = Store(resume)
    named_task = None if task is None else find_task(task)
    manifest = store.manifest()
    if manifest.origin != "trained":
        raise WorkbenchError(
            f"{store.root} holds runs that were made elsewhere. {store.remedy(manifest)}"
        )
    source = Source(store, manifest, named_task)
    base = manifest.recipe.pretrained

    overrides = dict(overrides)
    reading_options = _pop_all(overrides, _READING_OPTIONS)
    if "pretrained" in overrides:
        overrides["pretrained"] = _base_named(overrides["pretrained"], base)
    if "epochs" in overrides:
        overrides = _with_epochs_as_examples(overrides, len(source.data.train))
    settings = config_of(manifest.recipe, manifest.planned).override(overrides)

    folder = store.root
    if settings.examples > manifest.recipe.examples:  # A finished run is never rewritten.
        folder = folder.resolve()
        folder = folder.with_name(f"{folder.name}-{settings.examples}")
    data = _prepared_dataset(dataset, named_task, reading_options, base)
    changes_grid = any(name in overrides for name in ("architecture", *GRID_AXES))
    return Request(
        settings,
        folder,
        task=data.task if data else (named_task or source.built_in),
        dataset=data,
        resumed=source,
        runs=None if changes_grid else manifest.planned,
    )
