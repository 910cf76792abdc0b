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

_MAX_REASONS_LISTED = 3


def _ood_set(pop: Population, ood: PathLike) -> Split:
    """The set that the folder keeps under this name, or else the one in the file at this path."""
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


def _about_missing_runs(pop: Population) -> str:
    """A warning's text: how many runs are left out, why, and how to restore them."""
    missing = pop.missing
    damage_reports = [reason for reason in missing.values() if reason != UNFINISHED]
    if damage_reports:
        reasons = " ".join(damage_reports[:_MAX_REASONS_LISTED])
    else:
        first_run_id = next(iter(missing))
        reasons = f"{first_run_id}: {UNFINISHED}"
    message = (
        f"{len(missing)} of the {len(pop) + len(missing)} runs in {pop.path} "
        f"are left out; `.missing` lists them. {reasons} {pop.remedy}"
    )
    has_unfinished = len(damage_reports) < len(missing)
    if has_unfinished and pop.sources[0].manifest.origin == "trained":
        message += " (With --drop-unfinished, that command forgets them instead.)"
    return message


def load_population(
    path: PathLike, task: TaskLike | None = None, ood: PathLike | None = None
) -> Population:
    """Open a population's folder. Unfinished and damaged runs are left out, with a warning.

    Args:
        path: The folder.
        task: The code of a task of your own, which only new strings need. It is checked against
            what the folder has stored.
        ood: OOD strings to use in place of any that the folder was made with. It is the name of a
            set that `Population.with_ood` has kept, or a file of labelled strings.
    """
    population = read_population(path, task)
    if population.missing:
        warnings.warn(_about_missing_runs(population), PopulationWarning, stacklevel=2)
    (source,) = population.sources
    if source.strays:
        message = f"Ignored: {' '.join(source.strays)} Delete it, or resume to move it aside."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
    return population if ood is None else population.with_ood(_ood_set(population, ood))
