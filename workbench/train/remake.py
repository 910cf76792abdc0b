"""Training a stored run again, for the checkpoints that are not on this machine."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workbench.errors import WorkbenchError, WorkbenchWarning, expect
from workbench.population.member import Member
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
    """The most by which any final weight differs from the stored one."""
    stored_ood_accuracy: float
    ood_accuracy: float
    """The retrained run's. Both accuracies are NaN without OOD strings."""
    population: Population
    """The retrained run alone, with all of its checkpoints."""

    def __repr__(self) -> str:
        if self.identical:
            return f"{self.run_id} was retrained, and ended with exactly the stored weights."
        differences = f"weights differ by up to {self.largest_difference:.2g}"
        if not np.isnan(self.ood_accuracy):
            differences += (
                f", and OOD accuracy is {self.ood_accuracy:.3f} against the stored "
                f"{self.stored_ood_accuracy:.3f}"
            )
        return (
            f"{self.run_id} was retrained, and ended elsewhere: {differences}. Another processor "
            "or library rounds differently, and training amplifies that. Its checkpoints are "
            "another model's, so they are only in `.population`."
        )


def _largest_difference(stored: Member, retrained: Member) -> float:
    new_weights = retrained.weights()
    differences = [
        np.abs(weights.astype(float) - new_weights[name]).max()
        for name, weights in stored.weights().items()
    ]
    return float(max(differences))


def _ood_accuracy(member: Member) -> float:
    """The run's final OOD accuracy, or NaN if it has no OOD strings."""
    return float(member.run.info["behaviour"].get("ood_accuracy", np.nan))


def _copy_checkpoints(retrained: Member, stored: Member) -> None:
    """Write into the stored run's folder each checkpoint that both runs list, but for the final."""
    source = stored.source
    source.store.keep_local_out_of_git()
    before_the_end = stored.checkpoints[:-1]
    for seen in set(before_the_end).intersection(retrained.checkpoints):
        weights = retrained.weights(seen)
        write_checkpoint(source.store, source.manifest, stored.run.spec, seen, weights)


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
        checkpoints: When to keep weights, if not as the stored run did. Checkpoints that the stored
            run does not list are only in the result's `population`.
        out: A folder for the retrained run. By default one under the population's `local/`.
        progress: Whether to print the progress and the result.
        **options: `engine`, `device` or `scheduler`, as in `sweep`.
    """
    expect(pop, Population, POPULATION)
    stored = pop.member(run_id)
    store = stored.source.store
    if stored.source.manifest.origin != "trained":
        raise WorkbenchError(f"Run {run_id} was made elsewhere, so it cannot be trained again.")
    stored_id = stored.run.spec.run_id  # A joined population may have renamed the run.
    times = stored.checkpoints if checkpoints is None else checkpoints
    if not out:
        store.keep_local_out_of_git()
        out = store.local / "remade" / key_of(stored_id, str(times), str(options))

    # A run that was resumed under other engines lists them all, in the order of their first use.
    engines_used = stored.run.info["provenance"].get("engine", "auto").split(",")
    options = {
        "engine": engines_used[-1],
        "device": "cpu",
        "workers": 1,
        "checkpoints": times,
        **options,
    }
    population = sweep(out=out, resume=store.root, runs=[stored_id], progress=progress, **options)
    retrained = population.member(stored_id)

    largest_difference = _largest_difference(stored, retrained)
    result = Remade(
        run_id=run_id,
        identical=largest_difference == 0,
        largest_difference=largest_difference,
        stored_ood_accuracy=_ood_accuracy(stored),
        ood_accuracy=_ood_accuracy(retrained),
        population=population,
    )
    if not result.identical:
        warnings.warn(repr(result), WorkbenchWarning, stacklevel=2)
        return result
    _copy_checkpoints(retrained, stored)
    if progress:
        print(result)
    return result
