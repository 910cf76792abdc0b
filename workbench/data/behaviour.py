"""Summaries of a model's outputs. A *margin* is the True logit minus the False logit."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.task import INTERMEDIATE, UNCONVERGED, Task, column_name

Margins = Float[np.ndarray, "_"]
CONVERGED = 0.99
"""The ID accuracy below which a model has no rule."""
FOLLOWS = 0.8
"""The share of OOD judgments that makes a model follow one of the first two rules."""
FOLLOWS_LATER_RULE = 0.95
"""The same for a later rule, which mixtures of the first two can resemble by chance."""
KEPT_LEAD = 0.8
"""A model has lost the task if an edit leaves it less than this of its ID lead over chance."""


def accuracy(margins: Margins, split: Split) -> float:
    """The share judged rightly. A margin of exactly 0 counts as False, as argmax would have it."""
    return float(np.mean((margins > 0) == split.labels))


def agreement_column(rule: str) -> str:
    return f"{column_name(rule)}_agreement"


def chance_of(split: Split) -> float:
    """The accuracy of always giving the commoner label."""
    return float(max(split.labels.mean(), 1 - split.labels.mean()))


def lost_task(
    id_before: np.ndarray, id_after: np.ndarray, chance: float | np.ndarray
) -> np.ndarray:
    """Whether an edit broke the model: from ID accuracy 1 on balanced labels, to under 0.9.

    A model that answers False to everything can score well on OOD strings, and that is no gain.
    """
    before, after = (np.round(accuracies - chance, 9) for accuracies in (id_before, id_after))
    lost: np.ndarray = (after <= 0) | (after < np.round(KEPT_LEAD * before, 9))
    return lost


def rule_of(id_accuracy: float, agreements: Mapping[str, float]) -> str:
    """Name a model's rule, from the share of its OOD judgments that agree with each, in order.

    Judgments decide, because other behaviour can land on a rule's accuracy. Of several rules that
    fit, the closest is taken, and the earliest in a tie.
    """
    if not id_accuracy >= CONVERGED:
        return UNCONVERGED
    fitting = [
        rule
        for place, (rule, share) in enumerate(agreements.items())
        if round(share, 9) >= (FOLLOWS if place < 2 else FOLLOWS_LATER_RULE)
    ]
    first, second, *_ = agreements.values()
    best = max(fitting, key=agreements.__getitem__, default=INTERMEDIATE)
    return INTERMEDIATE if first == second == agreements.get(best) else best


class Judge:
    """A task's rules applied to the ID and OOD strings once, to judge any number of models."""

    def __init__(self, task: Task, data: Dataset) -> None:
        self._task, self._data = task, data
        self._labels = {
            split: {rule: task.labels(rule, data[split]) for rule in task.rules}
            for split in EVAL_SPLITS
        }

    def _agreements(self, margins: Margins, split: str) -> dict[str, float]:
        labels = self._labels[split]
        return {rule: float(np.mean((margins > 0) == labels[rule])) for rule in labels}

    def _later(self, margins: Margins, split: str) -> dict[str, float]:
        shares = self._agreements(margins, split)
        return {agreement_column(rule): shares[rule] for rule in self._task.later_rules}

    def point(self, margins: Margins, split: str) -> dict[str, float]:
        """One point of a curve."""
        signed = np.where(self._data[split].labels, margins, -margins).astype(np.float64)
        return {
            "accuracy": accuracy(margins, self._data[split]),
            "loss": float(np.logaddexp(0, -signed).mean()),
            **self._later(margins, split),
        }

    def behaviour(self, margins: Mapping[str, Margins]) -> dict[str, float | str]:
        """A model's headline numbers and its rule, from its margins on the ID and OOD strings."""
        on_id, on_ood = (accuracy(margins[split], self._data[split]) for split in EVAL_SPLITS)
        return {
            "id_accuracy": on_id,
            "ood_accuracy": on_ood,
            "rule": rule_of(on_id, self._agreements(margins["ood"], "ood")),
            **self._later(margins["ood"], "ood"),
        }
