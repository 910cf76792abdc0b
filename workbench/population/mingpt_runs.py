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
from workbench.store.writer import open_writer
from workbench.tasks.lookup import TaskLike, find_task

EXAMPLES_PER_CHECKPOINT = 200_000
_OPTIONAL = {"lr": "learning_rate", "opt": "optimizer", "batch_size": "batch_size"}
Table = dict[str, list[dict[str, Any]]]
"""The different rows of each run id."""
Checkpoints = dict[int, Path]
"""Files by examples seen, in order."""


def _find_checkpoints(source: Path) -> dict[str, Checkpoints]:
    if not source.is_dir():
        raise WorkbenchError(f"There is no folder {source}.")
    runs = {}
    for folder in sorted(path for path in source.glob("run_*") if path.is_dir()):
        pattern = re.compile(rf"{re.escape(folder.name)}_checkpoint_(\d+)\.pt")
        files = {
            int(m[1]): path for path in folder.iterdir() if (m := pattern.fullmatch(path.name))
        }
        name = folder.name.removeprefix("run_")
        runs[name] = {k * EXAMPLES_PER_CHECKPOINT: files[k] for k in sorted(files)}
    if not any(runs.values()):
        raise WorkbenchError(f"{source} has no files named run_ID/run_ID_checkpoint_K.pt.")
    return runs


def _read_table(source: Path, table: PathLike | None) -> Table:
    paths = sorted(source.glob("*.csv")) if table is None else [Path(table).expanduser()]
    if len(paths) != 1:
        raise WorkbenchError(f"{source} has {len(paths)} CSV files, not one. Name it with --csv.")
    by_id: Table = {}
    for row in read_run_table(paths[0]):
        settings = {name: value for name, value in row.items() if name not in ("line", "id")}
        if row["id"] is not None:
            rows = by_id.setdefault(str(row["id"]).removeprefix("run_"), [])
            rows += [settings] * (settings not in rows)
    return by_id


def _spec(name: str, table: Table, recipe: Recipe) -> RunSpec:
    if len(rows := table.get(name, [])) != 1:
        raise WorkbenchError(f"The CSV file has {len(rows)} different rows with this id, not one.")
    (row,) = rows
    if empty := [column for column, value in row.items() if value is None]:
        raise WorkbenchError(f"Its row in the CSV file has no {', '.join(empty)}.")
    return RunSpec(
        model=ModelConfig(n_layers=row["n_layer"], n_heads=row["n_head"]),
        weight_decay=row["wd"],
        init_seed=row["rdm_seed"],
        shuffle_seed=row["shuffle_seed"],
        name=name,
        **departures_from(recipe, {ours: row.get(theirs) for theirs, ours in _OPTIONAL.items()}),
    )


def _warn_of_gaps(source: Path, found: dict[str, Checkpoints], absent: list[str]) -> None:
    used = {path for files in found.values() for path in files.values()}
    ends = {name: max(files) for name, files in found.items() if files}
    length = max(Recipe().examples, *ends.values())
    gaps = {
        "Files left out, since they are not named run_ID_checkpoint_K.pt": [
            str(path) for path in sorted(source.glob("run_*/*.pt*")) if path not in used
        ],
        "Runs in the CSV file that have no folder": absent,
        f"Runs whose final model is from before {length:,} examples": [
            f"{name} ({end:,})" for name, end in ends.items() if end < length
        ],
    }
    for what, names in gaps.items():
        if names:
            more = f" and {len(names) - 10} more" * (len(names) > 10)
            warnings.warn(f"{what}: {', '.join(names[:10])}{more}.", WorkbenchWarning, stacklevel=3)


def _checksums(files: Checkpoints) -> dict[str, str]:
    return {str(seen): sha256(read_bytes(path)) for seen, path in files.items()}


def _require_unchanged(run: StoredRun, spec: RunSpec, files: Checkpoints) -> None:
    if (run.spec, run.info["provenance"]["sources"]) != (spec, _checksums(files)):
        raise WorkbenchError(
            "It was imported before with other settings or files, and that copy is kept. "
            f"To replace it, delete {run.folder} and import again."
        )


def _read(spec: RunSpec, files: Checkpoints, on_id: Split, task: Task) -> dict[int, Weights]:
    from workbench.models.foreign import check_heads, read_mingpt

    weights = {}
    for seen, path in files.items():
        config, weights[seen] = read_mingpt(path, spec.model.heads, task)
        if config != spec.model:
            raise WorkbenchError(
                f"{path} has {config.n_layers} layers of width {config.d_model}; expected "
                f"{spec.model.n_layers}, as the CSV file says, of width {spec.model.d_model}."
            )
    check_heads(files[max(files)], spec.model.heads, task, on_id)
    return weights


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
    found, table = _find_checkpoints(source), _read_table(source, csv)
    absent = sorted(set(table).difference(found))
    _warn_of_gaps(source, found, absent)
    recipe, store = Recipe(precision="float32", data=data or DataConfig()), Store(out)
    planned, failures = [], {}
    for name in found:
        try:
            planned.append(_spec(name, table, recipe))
        except WorkbenchError as error:
            failures[name] = str(error)
    for name in absent:  # Planned all the same, so that the population knows that it lacks them.
        with suppress(WorkbenchError):
            planned.append(_spec(name, table, recipe))

    say = print if progress else lambda _: None
    with open_writer(store, recipe, planned, "imported", say, Material(find_task(task))) as writer:
        todo = []
        for spec in (spec for spec in planned if spec.run_id in found):
            try:
                if not (files := found[spec.run_id]):
                    raise WorkbenchError(f"{source / f'run_{spec.run_id}'} has no checkpoints.")
                if writer.is_finished(spec):
                    _require_unchanged(store.run(spec.run_id, writer.manifest), spec, files)
                else:
                    notes = {"sources": _checksums(files)}
                    todo.append(Given(spec, partial(_read, spec, files, writer.data.id), notes))
            except WorkbenchError as error:
                failures[spec.run_id] = str(error)
        failures |= store_given(writer, todo, workers, progress)
    return read_population(store.root, task, failures)
