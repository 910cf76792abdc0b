"""Opening a population's folder."""

import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from workbench.errors import PopulationWarning, StoreError, WorkbenchError, WorkbenchWarning
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.population.run_table import run_table
from workbench.population.saved_columns import with_saved_columns
from workbench.population.source import Source
from workbench.store.files import DamagedFile
from workbench.store.folder import PathLike, Store, StrayFolder
from workbench.store.records import TABLES, schemas, stack
from workbench.tasks.lookup import TaskLike, find_task

_UNFINISHED = "not finished, or its folder is missing."


class RunsFailed(WorkbenchError):
    """Some runs failed. The others were stored, and are in `population`."""

    exit_status = 1

    def __init__(self, failures: Mapping[str, str], population: Population) -> None:
        lines = "".join(f"\n  {name}: {why}" for name, why in failures.items())
        super().__init__(f"{len(failures)} run{'s' * (len(failures) > 1)} failed:{lines}")
        self.failures, self.population = dict(failures), population

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failures, self.population)


def load_population(path: PathLike, task: TaskLike | None = None) -> Population:
    """Open a population's folder. Unfinished and damaged runs are left out, with a warning.

    Args:
        path: The folder.
        task: The code of a task of your own, which only new strings need. It is checked against
            what the folder has stored.
    """
    population = read_population(path, task)
    (source,) = population.sources
    if missing := population.missing:
        damaged = [why for why in missing.values() if why != _UNFINISHED]
        examples = " ".join(damaged[:3]) or f"{next(iter(missing))}: {_UNFINISHED}"
        unwanted = source.manifest.origin == "trained" and len(damaged) < len(missing)
        warnings.warn(
            f"{len(missing)} of the {len(population) + len(missing)} runs in {population.path} "
            f"are left out; `.missing` lists them. {examples} {population.remedy}"
            + " (With --drop-unfinished, that command forgets them instead.)"
            * unwanted,
            PopulationWarning,
            stacklevel=2,
        )
    if source.strays:
        message = f"Ignored: {' '.join(source.strays)} Delete it, or resume to move it aside."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
    return population


def read_population(path: PathLike, task: TaskLike | None = None) -> Population:
    """`load_population` without the warnings, for callers that report `missing` themselves."""
    store = Store(path)
    manifest = store.manifest()
    source, present = Source(store, manifest, find_task(task) if task else None), store.run_ids()
    planned = dict.fromkeys(spec.run_id for spec in manifest.planned)
    members: dict[str, Member] = {}
    pieces: dict[str, list[pa.Table]] = {name: [] for name in TABLES}
    for run_id in {**planned, **present}:
        try:
            if run_id not in present:
                raise DamagedFile(_UNFINISHED)
            run = store.run_in(present[run_id], manifest)
            run.verify()
        except StoreError as error:
            if isinstance(error, StrayFolder) and run_id not in planned:
                source.strays.append(str(error))
            else:
                source.left_out[run_id] = str(error)
            continue
        members[run_id] = Member(source, run)
        for name in TABLES:
            pieces[name].append(run.table(name))
    if task or not members:  # Asking for the task checks it.
        for name, schema in schemas(source.task).items():
            pieces[name] = pieces[name] or [schema.empty_table()]
    tables = {name: stack(list(members), pieces[name]) for name in TABLES}
    runs, settings = run_table([source], members)
    return with_saved_columns(Population([source], members, settings, runs=runs, **tables))
