"""The choice of what a forecast reads, with the estimator that goes with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.errors import WorkbenchError
from workbench.forecasting.activations import Reader
from workbench.forecasting.blind import BlindEstimator
from workbench.forecasting.estimator import Estimator
from workbench.forecasting.features import OWN, Columns, Features, as_features
from workbench.forecasting.forest import FeatureEstimator
from workbench.forecasting.known import Known
from workbench.forecasting.readings import Reading
from workbench.population.population import Population
from workbench.settings import suggest

BLIND = "blind"


@dataclass(frozen=True, eq=False)
class Evidence:
    """One kind of forecaster, before it is fitted."""

    name: str
    reader: Features | Reader
    """Takes a reading from a model."""
    fit: Callable[[Sequence[Reading], Known], Estimator]
    """Fits an estimator on the known models' readings."""


def blind(pop: Population) -> Evidence:
    """Activations and gradients on ID strings, which need no knowledge of the task."""
    pop.require_attention("A forecast")
    reader = Reader.choose(pop.data)
    return Evidence(BLIND, reader, partial(BlindEstimator, reader))


def families(features: Features) -> dict[str, Evidence]:
    """For each family of these features, by name, the evidence that fits a forest on it."""
    return {
        name: Evidence(name, features, partial(FeatureEstimator, features, prefixes))
        for name, prefixes in features.families.items()
    }


def _columns(names: list[str], own_features: Features | None) -> Evidence:
    """A forest on these columns of `runs`. `own_features` computes the columns for a new model.

    Without `own_features`, a new model cannot be read, and its values must be given as a dict.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise WorkbenchError(f"`evidence` must name one or more columns, not {names!r:.80}.")
    read = own_features.read if own_features else lambda model: None
    return families(Columns(read, names=names))[OWN]  # `OWN` is the family of all the columns.


def choose_evidence(
    pop: Population, evidence: object, features: object, hand_built: Features | None
) -> Evidence:
    """What the `evidence` and `features` arguments of `fit_forecaster` ask for.

    By default it is the user's features, or else the task's hand-built ones, or else blind.
    """
    pop.require_ood("A forecast")
    if isinstance(evidence, str) and evidence == BLIND:
        if features is not None:
            raise WorkbenchError('evidence="blind" reads no features: give one or the other.')
        return blind(pop)

    own_features = None if features is None else as_features(features)
    if isinstance(evidence, str) and evidence in pop.runs:
        return _columns([evidence], own_features)
    if isinstance(evidence, Iterable) and not isinstance(evidence, str):
        return _columns(list(evidence), own_features)

    available = own_features or hand_built
    by_family = families(available) if available else {}
    if evidence is None:
        # Of a set of features' families, the last is the default.
        return list(by_family.values())[-1] if by_family else blind(pop)
    if isinstance(evidence, str) and evidence in by_family:
        return by_family[evidence]
    names = [*sorted(by_family), BLIND]
    raise WorkbenchError(
        f"Unknown evidence {evidence!r} for task {pop.task.name!r}: choose from "
        f"{', '.join(names)}, or name measured columns."
        + suggest(str(evidence), [*names, *pop.measured])
    )
