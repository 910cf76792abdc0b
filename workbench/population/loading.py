"""Opening a population's folder."""

import warnings
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from workbench.errors import PopulationWarning, StoreError, WorkbenchError
from workbench.population.files import DamagedFile
from workbench.population.population import Population, Source
from workbench.population.records import SCHEMAS, stack
from workbench.population.store import PathLike, Store, StoredRun

_UNFINISHED = "not finished, or its folder is missing."
_RUN_COLUMNS = {
    "run_id": str,
    **dict.fromkeys(["n_layers", "n_heads"], "int64"),
    "weight_decay": float,
    **dict.fromkeys(["init_seed", "shuffle_seed"], "int64"),
    **dict.fromkeys(["id_accuracy", "ood_accuracy"], float),
    "rule": str,
}


class RunsFailed(WorkbenchError):
    """Some runs failed. The others were stored, and are in `population`."""

    exit_status = 1

    def __init__(self, failures: dict[str, str], population: Population) -> None:
        lines = "".join(f"\n  {name}: {why}" for name, why in failures.items())
        super().__init__(f"{len(failures)} run{'s' * (len(failures) > 1)} failed:{lines}")
        self.failures, self.population = failures, population


def load_population(path: PathLike) -> Population:
    """Open a population's folder. Unfinished and damaged runs are left out, with a warning."""
    population = read_population(path)
    if missing := population.missing:
        damaged = [why for why in missing.values() if why != _UNFINISHED]
        examples = " ".join(damaged[:3]) or f"{next(iter(missing))}: {_UNFINISHED}"
        warnings.warn(
            f"{len(missing)} of the {len(population) + len(missing)} runs in {population.path} "
            f"are left out; `.missing` lists them. {examples} "
            f"{population.remedy}",
            PopulationWarning,
            stacklevel=2,
        )
    return population


def read_population(path: PathLike) -> Population:
    """`load_population` without the warning, for callers that report `missing` themselves."""
    store = Store(path)
    manifest = store.manifest()
    source, present = Source(store, manifest, {}, {}), set(store.run_ids())
    pieces: dict[str, list[pa.Table]] = {name: [] for name in SCHEMAS}
    for run_id in dict.fromkeys([*(spec.run_id for spec in manifest.planned), *sorted(present)]):
        try:
            if run_id not in present:
                raise DamagedFile(_UNFINISHED)
            run = store.run(run_id, manifest)
            run.verify()
        except StoreError as error:
            source.left_out[run_id] = str(error)
            continue
        source.stored[run_id] = run
        for name in SCHEMAS:
            pieces[name].append(run.table(name))
    tables = {name: stack(name, list(source.stored), pieces[name]) for name in SCHEMAS}
    return Population(source, _runs_table(source.stored.values()), **tables)


def _runs_table(runs: Iterable[StoredRun]) -> pd.DataFrame:
    rows = [
        {
            **run.spec.columns(),
            **run.info["behaviour"],
            "examples_seen": run.info["checkpoints"][-1],
            **{k: v for k, v in run.info["provenance"].items() if not isinstance(v, dict)},
        }
        for run in runs
    ]
    if not rows:
        return pd.DataFrame(columns=list(_RUN_COLUMNS)).astype(_RUN_COLUMNS)
    table = pd.DataFrame(rows)
    return table.astype({"n_heads": "Int64"}) if "hidden" in table else table
