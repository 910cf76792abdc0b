"""A few of the shipped runs, inside the package. `make sample` copies them here again."""

import shutil
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.population.folders import load_population
from workbench.population.population import Population
from workbench.store.folder import DATA, PathLike, Store

FOLDER = Path(__file__).with_name("sample_runs")
KINDS = (
    "n_layers == 2 and rule == 'nested' and subtype == 'violation'",
    "n_layers == 2 and rule == 'nested' and subtype == 'twin_matching'",
    "n_layers == 3 and rule == 'nested' and subtype == 'violation'",
    "n_layers == 2 and rule == 'intermediate' and subtype == 'twin_matching'",
    "n_layers == 2 and rule == 'intermediate' and subtype == 'neither'",
    "n_layers == 2 and rule == 'equal-count' and subtype == 'neither'",
    "n_layers == 1 and rule == 'equal-count'",
    "n_layers == 1 and rule == 'first-symbol'",
)
"""The sample has the first run of each kind. A subtype is of heads typed on OOD strings."""


def sample_population() -> Population:
    """Eight trained bracket models that come with the package, for use without a clone.

    They were picked to differ in rule and head type. They are examples, and no basis for
    statistics: use `checkpoints/paper` for statistics.
    """
    return load_population(FOLDER)


def write_sample(source: PathLike, out: PathLike = FOLDER) -> None:
    """Copy a run of each kind, byte for byte, with the strings that they were measured on.

    Any runs that `out` holds are deleted first.
    """
    from workbench.analysis.heads import OOD_TYPED, head_presence
    from workbench.store.writer import write_manifest

    if Store(source).root.resolve() == Store(out).root.resolve():
        raise WorkbenchError("The sample would replace its own source. Choose another `out`.")
    pop = load_population(source)
    table = head_presence(pop, OOD_TYPED)
    run_ids = [table.query(kind)["run_id"].iloc[0] for kind in KINDS]
    runs = [pop.stored(run_id) for run_id in run_ids]

    store = Store(out)
    shutil.rmtree(store.runs, ignore_errors=True)
    for run in runs:
        shutil.copytree(run.folder, store.runs / run.folder.name)
    shutil.copyfile(pop.path / DATA, store.root / DATA)
    planned = tuple(run.spec for run in runs)
    write_manifest(store, pop.store.manifest().replace(planned=planned))
