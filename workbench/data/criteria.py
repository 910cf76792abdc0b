"""The one definition each of "learned the task", "lost the task", "follows a rule" and "enough
runs to say". They sit this low because a population's own tables use them."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int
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
IMBALANCED = 0.7
"""Where one class has a larger share, accuracy says too little about the other classes."""
_FEWEST_IN_CLASS = 5
FEWEST_RUNS = 5
"""A statistic over fewer runs than this is withheld."""


def chance_of(split: Split) -> float:
    """The accuracy of always giving the commonest label."""
    return float(np.bincount(split.targets).max() / len(split))


def is_imbalanced(split: Split) -> bool:
    return chance_of(split) > IMBALANCED


def weighing(split: Split) -> str:
    """What to say after "accuracy", where `fair_accuracy` is not the plain one."""
    return " (with each class weighed alike)" if is_imbalanced(split) else ""


def _judged_classes(split: Split) -> np.ndarray:
    """A class of a few strings would decide the mean by luck, so it counts only if it must."""
    sizes = np.bincount(split.targets)
    large = np.flatnonzero(sizes >= _FEWEST_IN_CLASS)
    return large if len(large) > 1 else np.flatnonzero(sizes)


def fair_accuracy(answers: Int[np.ndarray, "string"], on: Split) -> float:
    """The accuracy by which a model is judged to have learned a task.

    It is the plain accuracy, unless one class has over 70% of the strings. Then it is the mean of
    the classes' accuracies, rescaled so that always giving one answer scores the majority's share,
    and a perfect model scores 1.
    """
    is_right = answers == on.targets
    if not is_imbalanced(on):
        return float(is_right.mean())
    recalls = [is_right[on.targets == target].mean() for target in _judged_classes(on)]
    if len(recalls) == 1:
        return float(recalls[0])
    blind_recall = 1 / len(recalls)
    lead = (np.mean(recalls) - blind_recall) / (1 - blind_recall)
    return float(chance_of(on) + lead * (1 - chance_of(on)))


def _error_of_guessing(on: Split) -> float:
    """The standard error of `fair_accuracy` for a model that guesses."""
    chance = chance_of(on)
    sizes = np.bincount(on.targets)[_judged_classes(on)]
    if not is_imbalanced(on) or len(sizes) == 1:
        return float(np.sqrt(chance * (1 - chance) / len(on)))
    blind_recall = 1 / len(sizes)
    error_of_mean = np.sqrt(np.sum(blind_recall * (1 - blind_recall) / sizes)) / len(sizes)
    return float(error_of_mean / (1 - blind_recall) * (1 - chance))


def learned_bar(id_accuracies: ArrayLike, on: Split) -> float:
    """The ID accuracy at which a run has learned a data set, where nobody knows what is possible.

    It must keep 80% of the best run's lead over the majority class, and be three standard errors
    above that class. A model that is all but perfect always passes. Where one class has over 70%
    of the strings, the accuracies weigh each class alike: see `fair_accuracy`.
    """
    chance = chance_of(on)
    best = float(np.max(id_accuracies, initial=chance))
    needed_lead = max(KEPT_LEAD * (best - chance), 3 * _error_of_guessing(on))
    nearly_perfect = 1 - (1 - chance) * (1 - CONVERGED) if is_imbalanced(on) else CONVERGED
    return round(min(chance + needed_lead, nearly_perfect), 9)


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
