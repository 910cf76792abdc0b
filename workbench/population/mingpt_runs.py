"""A folder of minGPT checkpoints, laid out as the authors' release is, made into a population."""

import os
import re
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from workbench.data.config import DataConfig
from workbench.data.dataset import Split
from workbench.data.run_table import read_run_table
from workbench.data.task import Task
from workbench.errors import WorkbenchError, WorkbenchWarning, expect
from workbench.models.config import ModelConfig
from workbench.population.given import Given, Weights, store_given
from workbench.population.population import Population, read_population
from workbench.store.files import read_bytes, sha256
from workbench.store.folder import PathLike, Store, StoredRun
from workbench.store.material import Material
from workbench.store.spec import Recipe, RunSpec, departures_from
from workbench.store.writer import Say, Writer, open_writer, say_nothing
from workbench.tasks.lookup import TaskLike, find_task

EXAMPLES_PER_CHECKPOINT = 200_000
_OPTIONAL_COLUMNS = {"lr": "learning_rate", "opt": "optimizer", "batch_size": "batch_size"}
"""Columns that the CSV file may have, and our name for each."""
_MAX_NAMES_LISTED = 10
SettingsTable = dict[str, list[dict[str, Any]]]
"""By run id, that run's distinct rows in the CSV file. A run should have just one."""
Checkpoints = dict[int, Path]
"""One run's files by examples seen, in order."""


def _checkpoints_in(run_folder: Path) -> Checkpoints:
    pattern = re.compile(rf"{re.escape(run_folder.name)}_checkpoint_(\d+)\.pt")
    path_by_seen = {}
    for path in run_folder.iterdir():
        match = pattern.fullmatch(path.name)
        if match:
            path_by_seen[int(match[1]) * EXAMPLES_PER_CHECKPOINT] = path
    return dict(sorted(path_by_seen.items()))


def _find_checkpoints(source: Path) -> dict[str, Checkpoints]:
    """Each run's files, by run id."""
    if not source.is_dir():
        raise WorkbenchError(f"There is no folder {source}.")
    checkpoints_by_run = {
        folder.name.removeprefix("run_"): _checkpoints_in(folder)
        for folder in sorted(source.glob("run_*"))
        if folder.is_dir()
    }
    if not any(checkpoints_by_run.values()):
        raise WorkbenchError(f"{source} has no files named run_ID/run_ID_checkpoint_K.pt.")
    return checkpoints_by_run


def _read_settings(source: Path, csv: PathLike | None) -> SettingsTable:
    """Read the file `csv`, or else the one CSV file in `source`."""
    paths = sorted(source.glob("*.csv")) if csv is None else [Path(csv).expanduser()]
    if len(paths) != 1:
        raise WorkbenchError(f"{source} has {len(paths)} CSV files, not one. Name it with `csv=`.")
    table: SettingsTable = {}
    for row in read_run_table(paths[0]):
        if row["id"] is None:
            continue
        run_id = str(row["id"]).removeprefix("run_")
        settings = {name: value for name, value in row.items() if name not in ("line", "id")}
        distinct_rows = table.setdefault(run_id, [])
        if settings not in distinct_rows:
            distinct_rows.append(settings)
    return table


def _spec_of(run_id: str, table: SettingsTable, recipe: Recipe) -> RunSpec:
    """A run's settings, from its row of the CSV file."""
    rows = table.get(run_id, [])
    if len(rows) != 1:
        raise WorkbenchError(f"The CSV file has {len(rows)} different rows with this id, not one.")
    (row,) = rows
    empty_columns = [column for column, value in row.items() if value is None]
    if empty_columns:
        raise WorkbenchError(f"Its row in the CSV file has no {', '.join(empty_columns)}.")
    optional_settings = {name: row.get(column) for column, name in _OPTIONAL_COLUMNS.items()}
    return RunSpec(
        model=ModelConfig(n_layers=row["n_layer"], n_heads=row["n_head"]),
        weight_decay=row["wd"],
        init_seed=row["rdm_seed"],
        shuffle_seed=row["shuffle_seed"],
        name=run_id,
        **departures_from(recipe, optional_settings),
    )


def _warn_of(heading: str, names: list[str]) -> None:
    if not names:
        return
    listing = ", ".join(names[:_MAX_NAMES_LISTED])
    if len(names) > _MAX_NAMES_LISTED:
        listing += f" and {len(names) - _MAX_NAMES_LISTED} more"
    warnings.warn(f"{heading}: {listing}.", WorkbenchWarning, stacklevel=4)


def _warn_of_gaps(
    source: Path, checkpoints_by_run: dict[str, Checkpoints], absent_ids: list[str]
) -> None:
    """Warn of files that are not used, of runs without files, and of runs that stop early."""
    used_paths = {path for files in checkpoints_by_run.values() for path in files.values()}
    unused = [str(path) for path in sorted(source.glob("run_*/*.pt*")) if path not in used_paths]
    _warn_of("Files left out, since they are not named run_ID_checkpoint_K.pt", unused)
    _warn_of("Runs in the CSV file that have no folder", absent_ids)

    end_by_run = {run_id: max(files) for run_id, files in checkpoints_by_run.items() if files}
    default_length = Recipe().examples
    full_length = max(default_length, *end_by_run.values())
    short = [f"{run_id} ({end:,})" for run_id, end in end_by_run.items() if end < full_length]
    _warn_of(f"Runs whose final model is from before {full_length:,} examples", short)


def _checksums(files: Checkpoints) -> dict[str, str]:
    return {str(seen): sha256(read_bytes(path)) for seen, path in files.items()}


def _require_unchanged(run: StoredRun, spec: RunSpec, files: Checkpoints) -> None:
    """Refuse settings or files other than those that the stored run was imported from."""
    if run.spec != spec or run.info["provenance"]["sources"] != _checksums(files):
        raise WorkbenchError(
            "It was imported before with other settings or files, and that copy is kept. "
            f"To replace it, delete {run.folder} and import again."
        )


def _read_weights(
    spec: RunSpec, files: Checkpoints, id_split: Split, task: Task
) -> dict[int, Weights]:
    """A run's weights by examples seen, checked against what the CSV file says of its shape."""
    from workbench.models.foreign import check_heads, read_mingpt

    weights_by_seen = {}
    for seen, path in files.items():
        config, weights = read_mingpt(path, spec.model.heads, task)
        if config != spec.model:
            raise WorkbenchError(
                f"{path} has {config.n_layers} layers of width {config.d_model}; expected "
                f"{spec.model.n_layers}, as the CSV file says, of width {spec.model.d_model}."
            )
        weights_by_seen[seen] = weights
    # The files do not show the number of heads, so the final model is tried on the ID strings.
    final_path = files[max(files)]
    check_heads(final_path, spec.model.heads, task, id_split)
    return weights_by_seen


def _run_to_import(source: Path, spec: RunSpec, files: Checkpoints, writer: Writer) -> Given | None:
    """The run, ready to be stored; or None if it is stored already. A changed run is refused."""
    if not files:
        raise WorkbenchError(f"{source / f'run_{spec.run_id}'} has no checkpoints.")
    if writer.is_finished(spec):
        _require_unchanged(writer.store.run(spec.run_id, writer.manifest), spec, files)
        return None
    read = partial(_read_weights, spec, files, writer.data.id)
    return Given(spec, read, notes={"sources": _checksums(files)})


def import_population(
    source: PathLike,
    out: PathLike,
    *,
    csv: PathLike | None = None,
    data: DataConfig | None = None,
    task: TaskLike | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Population:
    """Convert and measure `source/run_ID/run_ID_checkpoint_K.pt`, and store the runs in `out`.

    A run's last checkpoint is its final model, kept in float32. Repeating the call adds what is
    missing, and refuses a run whose settings or files have changed since it was imported.

    Args:
        source: The folder of runs.
        out: The population's folder.
        csv: The table of settings, if it is not the only CSV file in `source`.
        data: The strings to measure on; by default those of the presets.
        task: What the models were trained on, with our order of tokens.
        workers: Processes; by default one per core, or just this one for a few runs.
        progress: Whether to print progress.

    Raises:
        RunsFailed: After the other runs are stored, if any could not be imported.
    """
    expect(source, str | os.PathLike, "the path of a folder of runs")
    source = Path(source).expanduser()
    checkpoints_by_run = _find_checkpoints(source)
    table = _read_settings(source, csv)
    absent_ids = sorted(set(table).difference(checkpoints_by_run))
    _warn_of_gaps(source, checkpoints_by_run, absent_ids)
    recipe = Recipe(precision="float32", data=data or DataConfig())
    store = Store(out)

    failures = {}
    specs = []
    for run_id in checkpoints_by_run:
        try:
            specs.append(_spec_of(run_id, table, recipe))
        except WorkbenchError as error:
            failures[run_id] = str(error)
    # Runs without files are planned all the same, so that the population lists them as missing.
    planned = list(specs)
    for run_id in absent_ids:
        with suppress(WorkbenchError):
            planned.append(_spec_of(run_id, table, recipe))

    say: Say = print if progress else say_nothing
    material = Material(find_task(task))
    with open_writer(
        store, recipe, specs=planned, origin="imported", say=say, material=material
    ) as writer:
        new_runs = []
        for spec in specs:
            try:
                run = _run_to_import(source, spec, checkpoints_by_run[spec.run_id], writer)
            except WorkbenchError as error:
                failures[spec.run_id] = str(error)
                continue
            if run:
                new_runs.append(run)
        failures |= store_given(writer, new_runs, workers, progress)
    return read_population(store.root, task, failures)
