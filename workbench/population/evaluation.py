"""A population on a user's own strings."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.dataset import Split
from workbench.data.labelled import AS_LABELLED
from workbench.data.task import Task, column_name
from workbench.errors import RulesNeeded, WorkbenchError, WorkbenchWarning
from workbench.population.each_model import each_in_threads, map_models
from workbench.population.member import Member
from workbench.population.population import Population


def _checked(pop: Population, strings: Iterable[str]) -> list[str]:
    shortest = min((source.task.alphabet for source in pop.sources), key=lambda a: a.max_length)
    return shortest.checked(strings)


def _rule_labels(task: Task, strings: list[str]) -> dict[str, np.ndarray]:
    """Each rule's labels, by column name. There are none if the rules do not know these strings."""
    try:
        return {column_name(rule): task.labels(rule, strings) for rule in task.listed_rules}
    except RulesNeeded as error:
        if task.first_rule != AS_LABELLED:  # A data set alone never had rules.
            warnings.warn(
                f"The rules' columns are left out. {error}", WorkbenchWarning, stacklevel=3
            )
        return {}


def _margins(
    pop: Population, strings: list[str], label: str, workers: int | None, progress: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Each run's margins, in order. Transformers go through the kernel, a thread per worker."""
    if pop.architecture != "transformer":
        from workbench.interpret.predictions import margins

        def of_model(run_id: str, model: Any) -> np.ndarray:
            return margins(model, strings).numpy()

        yield from map_models(
            pop, of_model, label=label, workers=workers, progress=progress
        ).items()
        return
    from workbench.engines.inference import kernel_margins

    tokens = {source: source.task.alphabet.encode(strings) for source in pop.sources}

    def of_run(member: Member) -> np.ndarray:
        return kernel_margins(member.run.spec.model, member.weights(), tokens[member.source])

    yield from each_in_threads(pop, of_run, label, workers, progress)


def predict_all(
    pop: Population, strings: Iterable[str], *, workers: int | None = None, progress: bool = True
) -> pd.DataFrame:
    """A row per string: each rule's label, then each run's P(True) under its run id."""
    valid = _checked(pop, strings)
    leading = {"string": valid, **_rule_labels(pop.task, valid)}
    if taken := set(leading).intersection(pop.runs["run_id"]):
        raise WorkbenchError(
            f"A run is called {min(taken)!r}, which a column of this table is too."
        )
    found = _margins(pop, valid, "Classifying", workers, progress)
    return pd.DataFrame(leading | {run_id: np.exp(-np.logaddexp(0, -m)) for run_id, m in found})


def evaluate(
    pop: Population,
    strings: Iterable[str],
    labels: Iterable[bool] | None = None,
    *,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`pop.runs`, with how each model does on these strings.

    Adds `share_true`, `accuracy` against `labels`, and the share of judgments that agree with each
    rule, as `agrees_RULE`. By default the labels are those of a `Split`, or else the task's first
    rule's, as for the OOD set.
    """
    valid, task = _checked(pop, strings), pop.task
    if not valid:
        raise WorkbenchError("There are no strings to evaluate on.")
    if labels is None:
        labels = (
            strings.labels if isinstance(strings, Split) else task.labels(task.first_rule, valid)
        )
    targets = {"share_true": True, "accuracy": Split(valid, labels).labels}
    targets |= {f"agrees_{name}": values for name, values in _rule_labels(task, valid).items()}
    if taken := set(targets).intersection(pop.runs):
        raise WorkbenchError(f"`runs` has a column {min(taken)!r} already: drop it first.")
    rows = [
        [float(np.mean((margins > 0) == target)) for target in targets.values()]
        for _, margins in _margins(pop, valid, "Evaluating", workers, progress)
    ]
    return pop.runs.join(pd.DataFrame(rows, pop.runs.index, list(targets)))
