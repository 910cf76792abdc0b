"""The choice of what a forecast reads, with the estimator that goes with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.errors import WorkbenchError
from workbench.forecast.activations import Reader
from workbench.forecast.blind import BlindEstimator
from workbench.forecast.estimator import Estimator
from workbench.forecast.features import OWN, Columns, Features, as_features
from workbench.forecast.forest import FeatureEstimator
from workbench.forecast.known import Known
from workbench.forecast.readings import Reading
from workbench.population.population import Population
from workbench.settings import suggest

BLIND = "blind"


@dataclass(frozen=True, eq=False)
class Evidence:
    name: str
    reader: Features | Reader
    fit: Callable[[Sequence[Reading], Known], Estimator]


def blind(pop: Population) -> Evidence:
    pop.require_attention("A forecast")
    reader = Reader.choose(pop.data)
    return Evidence(BLIND, reader, partial(BlindEstimator, reader))


def families(features: Features) -> dict[str, Evidence]:
    return {
        name: Evidence(name, features, partial(FeatureEstimator, features, prefixes))
        for name, prefixes in features.families.items()
    }


def choose_evidence(
    pop: Population, evidence: object, features: object, built: Features | None
) -> Evidence:
    """From the arguments of `fit_forecaster`, and the task's hand-built features."""
    pop.require_ood("A forecast")
    if isinstance(evidence, str) and evidence == BLIND:
        if features is not None:
            raise WorkbenchError('evidence="blind" reads no features: give one or the other.')
        return blind(pop)
    own = None if features is None else as_features(features)
    if isinstance(evidence, str) and evidence in pop.runs:
        evidence = [evidence]
    if isinstance(evidence, Iterable) and not isinstance(evidence, str):
        if not (names := list(evidence)) or not all(isinstance(name, str) for name in names):
            raise WorkbenchError(f"`evidence` must name one or more columns, not {names!r:.80}.")
        return families(Columns(own.read if own else lambda _: None, names=names))[OWN]
    choices = families(found) if (found := own or built) else {}
    if evidence is None:
        return list(choices.values())[-1] if choices else blind(pop)
    if not isinstance(evidence, str) or evidence not in choices:
        names = [*sorted(choices), BLIND]
        raise WorkbenchError(
            f"Unknown evidence {evidence!r} for task {pop.task.name!r}: choose from "
            f"{', '.join(names)}, or name measured columns."
            + suggest(str(evidence), [*names, *pop.measured])
        )
    return choices[evidence]
