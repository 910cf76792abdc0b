"""Opening a population's folder."""

import os
import warnings
from pathlib import Path

from workbench.data.dataset import Split
from workbench.errors import PopulationWarning, WorkbenchError, WorkbenchWarning, expect
from workbench.population.member import UNFINISHED
from workbench.population.population import Population, read_population
from workbench.store.folder import PathLike
from workbench.store.ood_sets import ood_names, read_ood
from workbench.tasks.lookup import TaskLike


def _ood_set(pop: Population, ood: PathLike) -> Split:
    expect(ood, str | os.PathLike, "a kept OOD set's name, or a file")
    if isinstance(ood, str) and ood in ood_names(pop.store):
        return read_ood(pop.store, ood)
    if not Path(ood).expanduser().exists():
        raise WorkbenchError(
            f"There is no file {ood}, and no OOD set of that name. {pop.path} keeps "
            f"{', '.join(ood_names(pop.store)) or 'none'}."
        )
    from workbench.tasks.files import read_split

    return read_split(ood, pop.task)


def load_population(
    path: PathLike, task: TaskLike | None = None, ood: PathLike | None = None
) -> Population:
    """Open a population's folder. Unfinished and damaged runs are left out, with a warning.

    Args:
        path: The folder.
        task: The code of a task of your own, which only new strings need. It is checked against
            what the folder has stored.
        ood: In place of the OOD strings that it was trained with, if any: the name of a set that
            `Population.with_ood` has kept, or a file of labelled strings.
    """
    population = read_population(path, task)
    (source,) = population.sources
    if missing := population.missing:
        damaged = [why for why in missing.values() if why != UNFINISHED]
        examples = " ".join(damaged[:3]) or f"{next(iter(missing))}: {UNFINISHED}"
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
    return population if ood is None else population.with_ood(_ood_set(population, ood))
