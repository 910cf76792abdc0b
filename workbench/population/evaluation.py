"""A population on a user's own strings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.tokens import checked
from workbench.errors import WorkbenchError
from workbench.interpret.predictions import margins, predict
from workbench.population.each_model import map_models
from workbench.population.population import Population
from workbench.tasks.brackets.rules import RULES


def _rule_labels(strings: list[str]) -> dict[str, np.ndarray]:
    return {
        name.replace("-", "_"): np.fromiter(map(rule, strings), bool, len(strings))
        for name, rule in RULES.items()
    }


def predict_all(
    pop: Population, strings: Iterable[str], *, workers: int | None = None, progress: bool = True
) -> pd.DataFrame:
    """A row per string: each rule's label, then each run's P(True) under its run id."""
    valid = checked(strings)
    found = map_models(
        pop,
        lambda _, model: predict(model, valid).numpy(),
        label="Classifying",
        workers=workers,
        progress=progress,
    )
    return pd.DataFrame({"string": valid, **_rule_labels(valid), **found})


def evaluate(
    pop: Population,
    strings: Iterable[str],
    labels: Iterable[bool] | None = None,
    *,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`pop.runs`, with how each model does on these strings.

    Adds `share_true`, `accuracy` against `labels` (by default NESTED's, as for the OOD set), and
    the share of judgments that agree with each rule, as `agrees_nested` and so on.
    """
    valid = checked(strings)
    if not valid:
        raise WorkbenchError("There are no strings to evaluate on.")
    rules = _rule_labels(valid)
    truth = rules["nested"] if labels is None else np.array(list(labels))
    if truth.shape != (len(valid),) or not np.isin(truth, [0, 1]).all():
        raise WorkbenchError(f"labels must be {len(valid)} values, each True or False.")
    targets = {"share_true": True, "accuracy": truth}
    targets.update({f"agrees_{name}": values for name, values in rules.items()})

    def measure(run_id: str, model: Any) -> list[float]:
        said = margins(model, valid).numpy() > 0
        return [float(np.mean(said == target)) for target in targets.values()]

    found = map_models(pop, measure, label="Evaluating", workers=workers, progress=progress)
    return pop.runs.join(pd.DataFrame(found.values(), pop.runs.index, list(targets)))
