"""The one definition each of "learned the task", "lost the task", "follows a rule" and "enough
runs to say". They sit this low because a population's own tables use them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from workbench.data.dataset import Split
from workbench.data.task import INTERMEDIATE, UNCONVERGED

CONVERGED = 0.99
"""The ID accuracy at which a model has learned a task whose strings are drawn by its rules."""
FOLLOWS = 0.8
"""The share of OOD judgments that makes a model follow one of the first two rules."""
FOLLOWS_LATER_RULE = 0.95
"""The same for a later rule, which mixtures of the first two can resemble by chance."""
KEPT_LEAD = 0.8
"""The share of a lead in ID accuracy over the majority class that counts as keeping it."""
FEWEST_RUNS = 5
"""A statistic over fewer runs than this is withheld."""


def chance_of(split: Split) -> float:
    """The accuracy of always giving the commonest label."""
    return float(np.bincount(split.targets).max() / len(split))


def learned_bar(id_accuracies: ArrayLike, on: Split) -> float:
    """The ID accuracy at which a run has learned a data set, where nobody knows what is possible.

    It must keep 80% of the best run's lead over the majority class, and be three standard errors
    above that class. The bar is never over 0.99.
    """
    chance = chance_of(on)
    kept = KEPT_LEAD * (np.max(id_accuracies, initial=chance) - chance)
    luck = 3 * np.sqrt(chance * (1 - chance) / len(on))
    return round(min(chance + float(max(kept, luck)), CONVERGED), 9)


def lost_task(
    id_before: np.ndarray, id_after: np.ndarray, chance: float | np.ndarray
) -> np.ndarray:
    """Whether an edit broke the model: from ID accuracy 1 on balanced labels, to under 0.9.

    A model that answers False to everything can score well on OOD strings, and that is no gain.
    """
    before, after = (np.round(accuracies - chance, 9) for accuracies in (id_before, id_after))
    lost: np.ndarray = (after <= 0) | (after < np.round(KEPT_LEAD * before, 9))
    return lost


def rule_of(id_accuracy: float, agreements: Mapping[str, float], bar: float = CONVERGED) -> str:
    """Name a model's rule, from the share of its OOD judgments that agree with each, in order.

    Judgments decide, because other behaviour can land on a rule's accuracy. Of several rules that
    fit, the closest is taken, and the earliest in a tie.
    """
    if not id_accuracy >= bar:
        return UNCONVERGED
    fitting = [
        rule
        for place, (rule, share) in enumerate(agreements.items())
        if round(share, 9) >= (FOLLOWS if place < 2 else FOLLOWS_LATER_RULE)
    ]
    first, second, *_ = agreements.values()
    best = max(fitting, key=agreements.__getitem__, default=INTERMEDIATE)
    return INTERMEDIATE if first == second == agreements.get(best) else best
