"""The one definition each of "learned the task", "lost the task", "follows a rule" and "enough
runs to say". They are in this low layer because a population's own tables use them."""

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
"""A smaller class would decide a mean over classes by luck."""
_STANDARD_ERRORS_ABOVE_CHANCE = 3
"""A model that guesses gets this far above chance about once in a thousand runs."""
_DECIMALS = 9
"""Shares are rounded before they are compared, so that one exactly at a threshold reaches it."""
FEWEST_RUNS = 5
"""A statistic over fewer runs than this is withheld."""


def chance_of(split: Split) -> float:
    """The accuracy of always giving the commonest label."""
    return float(np.bincount(split.targets).max() / len(split))


def is_imbalanced(split: Split) -> bool:
    return chance_of(split) > IMBALANCED


def weighing(split: Split) -> str:
    """Words to put after "accuracy" if `fair_accuracy` weighs the classes. Otherwise empty."""
    return " (with each class weighed alike)" if is_imbalanced(split) else ""


def _judged_classes(split: Split) -> np.ndarray:
    """The classes that are large enough to count; or, if fewer than two are, all that occur."""
    sizes = np.bincount(split.targets)
    large = np.flatnonzero(sizes >= _FEWEST_IN_CLASS)
    return large if len(large) > 1 else np.flatnonzero(sizes)


def fair_accuracy(answers: Int[np.ndarray, "string"], on: Split) -> float:
    """The accuracy by which a model is judged to have learned a task.

    It is the plain accuracy, unless one class has over 70% of the strings. Then it is the mean of
    the classes' accuracies, rescaled so that always giving one answer scores the majority's share,
    and a perfect model scores 1. That mean leaves out tiny classes: see `_judged_classes`.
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
    recall_variances = blind_recall * (1 - blind_recall) / sizes
    error_of_mean = np.sqrt(np.sum(recall_variances)) / len(sizes)
    # The error is rescaled as `fair_accuracy` rescales the mean recall.
    return float(error_of_mean / (1 - blind_recall) * (1 - chance))


def learned_bar(id_accuracies: ArrayLike, on: Split) -> float:
    """The ID accuracy at which a run has learned a data set whose best possible score is unknown.

    Chance is the majority class's share. A run must keep 80% of the best run's lead over chance,
    and be three standard errors above chance. The bar is capped, so that a model that is all but
    perfect always passes. `id_accuracies` has each run's `fair_accuracy` on the split `on`.
    """
    chance = chance_of(on)
    best = float(np.max(id_accuracies, initial=chance))
    lead_near_best = KEPT_LEAD * (best - chance)
    lead_beyond_luck = _STANDARD_ERRORS_ABOVE_CHANCE * _error_of_guessing(on)
    bar = chance + max(lead_near_best, lead_beyond_luck)
    nearly_perfect = CONVERGED
    if is_imbalanced(on):  # The same share of the way from chance to 1.
        nearly_perfect = 1 - (1 - chance) * (1 - CONVERGED)
    return round(min(bar, nearly_perfect), _DECIMALS)


def lost_task(
    id_before: np.ndarray, id_after: np.ndarray, chance: float | np.ndarray
) -> np.ndarray:
    """Whether an edit left the model with no lead over chance, or under 80% of its former lead.

    With balanced labels, that is a fall in ID accuracy from 1 to under 0.9. The test matters
    because a model that answers False to everything can score well on OOD strings, which is no
    gain.
    """
    lead_before = np.round(id_before - chance, _DECIMALS)
    lead_after = np.round(id_after - chance, _DECIMALS)
    needed_lead = np.round(KEPT_LEAD * lead_before, _DECIMALS)
    is_lost: np.ndarray = (lead_after <= 0) | (lead_after < needed_lead)
    return is_lost


def rule_of(id_accuracy: float, agreements: Mapping[str, float], bar: float = CONVERGED) -> str:
    """Name the rule that a model follows, or call it intermediate or unconverged.

    A model whose ID accuracy is under `bar` is unconverged. `agreements` has the share of the
    model's OOD judgments that agree with each rule, in the task's order. Judgments decide, because
    other behaviour can land on a rule's accuracy. Of the rules whose share reaches their threshold,
    the one with the highest share is taken, and the earliest in a tie. If there is no such rule, or
    the first two tie as the highest, the model is intermediate.
    """
    if not id_accuracy >= bar:  # An accuracy of NaN is unconverged too.
        return UNCONVERGED
    fitting_rules = []
    for place, (rule, share) in enumerate(agreements.items()):
        threshold = FOLLOWS if place < 2 else FOLLOWS_LATER_RULE
        if round(share, _DECIMALS) >= threshold:
            fitting_rules.append(rule)
    if not fitting_rules:
        return INTERMEDIATE
    closest = max(fitting_rules, key=lambda rule: agreements[rule])
    first_share, second_share, *_ = agreements.values()
    if first_share == second_share == agreements[closest]:
        return INTERMEDIATE  # These strings do not tell the first two rules apart.
    return closest
