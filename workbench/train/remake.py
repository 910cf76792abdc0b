"""Training a stored run again, for the checkpoints that are not on this machine."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.errors import WorkbenchError, WorkbenchWarning, expect
from workbench.population.population import POPULATION, Population
from workbench.store.cache import key_of
from workbench.store.folder import PathLike
from workbench.store.writer import write_checkpoint
from workbench.train.sweep import sweep


@dataclass(frozen=True, eq=False)
class Remade:
    """How a retrained run compares with the stored one."""

    run_id: str
    identical: bool
    """Whether it ended with the stored weights, bit for bit."""
    largest_difference: float
    """Between any two final weights."""
    stored_ood_accuracy: float
    ood_accuracy: float
    population: Population
    """The retrained run alone, with all of its checkpoints."""

    def __repr__(self) -> str:
        if self.identical:
            return f"{self.run_id} was retrained, and ended with exactly the stored weights."
        ood = f", and OOD accuracy is {self.ood_accuracy:.3f} against the stored "
        ood = "" if np.isnan(self.ood_accuracy) else f"{ood}{self.stored_ood_accuracy:.3f}"
        return (
            f"{self.run_id} was retrained, and ended elsewhere: weights differ by up to "
            f"{self.largest_difference:.2g}{ood}. Another processor or library rounds "
            "differently, and training amplifies that. Its checkpoints are another model's, so "
            "they are only in `.population`."
        )


def remake_checkpoints(
    pop: Population,
    run_id: str,
    checkpoints: Literal["log"] | Sequence[int] | None = None,
    *,
    out: PathLike | None = None,
    progress: bool = True,
    **options: Any,
) -> Remade:
    """Retrain one run, and say whether it ended where the stored one did.

    If it did, its checkpoints go into the folder's `local/`, and `pop.model(run_id, seen)` works.

    Args:
        pop: A trained population.
        run_id: One of its runs.
        checkpoints: Others than the stored run's. They are in the result's `population`.
        out: A folder for the retrained run. By default one under the population's `local/`.
        progress: Whether to print the progress and the result.
        **options: `engine`, `device` or `scheduler`, as in `sweep`.
    """
    expect(pop, Population, POPULATION)
    member = pop.member(run_id)
    store, manifest, spec = member.source.store, member.source.manifest, member.run.spec
    if manifest.origin != "trained":
        raise WorkbenchError(f"Run {run_id} was made elsewhere, so it cannot be trained again.")
    engine = member.run.info["provenance"].get("engine", "auto").split(",")[-1]
    times = member.checkpoints if checkpoints is None else checkpoints
    out = out or store.local / "remade" / key_of(spec.run_id, str(times), str(options))
    options = {"engine": engine, "device": "cpu", "workers": 1, "checkpoints": times, **options}
    again = sweep(out=out, resume=store.root, runs=[spec.run_id], progress=progress, **options)
    stored, ours = member.weights(), again.weights(spec.run_id)
    largest = max(float(np.abs(stored[k].astype(float) - ours[k]).max()) for k in stored)
    accuracies = (
        p.info["behaviour"].get("ood_accuracy", np.nan)
        for p in (member.run, again.stored(spec.run_id))
    )
    result = Remade(run_id, largest == 0, largest, next(accuracies), next(accuracies), again)
    if not result.identical:
        warnings.warn(repr(result), WorkbenchWarning, stacklevel=2)
        return result
    for seen in set(member.checkpoints[:-1]).intersection(again.checkpoints(spec.run_id)):
        write_checkpoint(store, manifest, spec, seen, again.weights(spec.run_id, seen))
    if progress:
        print(result)
    return result
