"""What the estimators share: each knows when a model is unlike those that it was fitted on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtri

from workbench.data.criteria import lost_task
from workbench.forecasting.known import Guess, Known
from workbench.forecasting.readings import Reading
from workbench.forecasting.views import squared_distances

FALSE_ALARMS = 0.1
"""The share of new models, trained like the known ones, that are called unusual."""
_N_NEIGHBOURS = 3
"""A model is as unusual as it is far from this many of the nearest known models."""
UNUSUAL = f"This model is more unusual than {1 - FALSE_ALARMS:.0%} of the known ones."
OUTSIDE = "This model is more unusual than any known one, as edited models tend to be."
UNLEARNED = "This model has not learned the task as the known ones have."


class Estimator(ABC):
    """Forecasts a model's OOD behaviour from its reading, which is what a reader took from it.

    It is fitted on the readings of known models, whose OOD behaviour has been measured.
    """

    def __init__(self, readings: Sequence[Reading], known: Known) -> None:
        self.known = known
        self._signatures = self.signatures(readings)
        self._usual_accuracy = np.median([self.probe_accuracy(each) for each in readings])

    @abstractmethod
    def signatures(self, readings: Sequence[Reading]) -> Float[np.ndarray, "model number"]:
        """For each model, the numbers by which it is judged usual or unusual."""

    @abstractmethod
    def probe_accuracy(self, reading: Reading) -> float:
        """The model's accuracy on ID strings with balanced classes, or 1 if that is not known."""

    @abstractmethod
    def usual_guess(self, readings: Sequence[Reading]) -> Guess:
        """Forecasts, with intervals that assume that the models are like the known ones."""

    @abstractmethod
    def held_out(self) -> Float[np.ndarray, "known"]:
        """Each known model's forecast, made without its fold."""

    @abstractmethod
    def weights(self, reading: Reading) -> Float[np.ndarray, "known"]:
        """How much each known model is like this one. The weights add up to 1."""

    @abstractmethod
    def evidence(self, reading: Reading) -> pd.DataFrame:
        """The reasons for a forecast, in rows with at least a `contribution` and a `meaning`."""

    @abstractmethod
    def known_row(self, reading: Reading) -> int | None:
        """Which known model this is, to within rounding, or None if it is a new one."""

    @cached_property
    def _distance_limits(self) -> tuple[float, float]:
        """The distance that at most `FALSE_ALARMS` of the known models exceed, and their largest.

        Each known model's distance is to the nearest few models outside its fold.
        """
        distances = [
            _distances_to_nearest(self._signatures[fit], self._signatures[test])
            for fit, test in self.known.folds()
        ]
        levels = [1 - FALSE_ALARMS, 1]
        unusual, farthest = np.quantile(np.concatenate(distances), levels, method="higher")
        rounding = 1e-9  # So that a model that lies just at a limit is within it.
        return unusual + rounding, farthest + rounding

    def doubts(self, readings: Sequence[Reading]) -> list[str]:
        """For each model, why its forecast cannot be trusted; or "" if there is no such doubt."""
        distances = _distances_to_nearest(self._signatures, self.signatures(readings))
        unusual_limit, outside_limit = self._distance_limits
        accuracies = np.array([self.probe_accuracy(each) for each in readings])
        n_classes = self.known.answers.shape[2]
        chance = 1 / n_classes  # `probe_accuracy` is on balanced classes.
        applies = {  # A model gets the first of these that applies to it.
            UNLEARNED: lost_task(self._usual_accuracy, accuracies, chance),
            OUTSIDE: distances > outside_limit,
            UNUSUAL: distances > unusual_limit,
        }
        doubts = np.select(condlist=list(applies.values()), choicelist=list(applies), default="")
        return [str(doubt) for doubt in doubts]

    def guess(self, readings: Sequence[Reading]) -> Guess:
        """Forecasts for any models. A model with a doubt gets the interval from 0 to 1."""
        guess = self.usual_guess(readings)
        assert guess.low is not None and guess.high is not None
        is_usual = np.array(self.doubts(readings)) == ""
        low = np.where(is_usual, guess.low, 0)
        high = np.where(is_usual, guess.high, 1)
        return replace(guess, low=low, high=high)


def _normal_scores(
    values: Float[np.ndarray, "model number"], known: Float[np.ndarray, "known number"]
) -> Float[np.ndarray, "model number"]:
    """Each value's rank in its column of `known`, as a quantile of the standard normal.

    That puts all columns on one scale, however skewed they are.
    """
    twice_ranks = []  # Doubled, since a tie counts half.
    for sorted_known, column in zip(np.sort(known, axis=0).T, values.T, strict=True):
        n_below = sorted_known.searchsorted(column)
        n_not_above = sorted_known.searchsorted(column, side="right")
        twice_ranks.append(n_below + n_not_above + 1)
    # That is (rank + 1/2) / (n + 1), which is never 0 or 1, where the quantile is infinite.
    shares = np.transpose(twice_ranks) / (2 * len(known) + 2)
    return np.asarray(ndtri(shares))


def _distances_to_nearest(
    known: Float[np.ndarray, "known number"], new: Float[np.ndarray, "new number"]
) -> Float[np.ndarray, "new"]:
    """Each new model's mean squared distance to the few nearest known models, in normal scores."""
    distances = squared_distances(_normal_scores(new, known), _normal_scores(known, known))
    return np.asarray(np.sort(distances)[:, :_N_NEIGHBOURS].mean(1))
