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
from workbench.forecast.known import Guess, Known
from workbench.forecast.readings import Reading
from workbench.forecast.views import squared_distances

FALSE_ALARMS = 0.1
"""The share of new models, trained like the known ones, that are called unusual."""
_NEIGHBOURS = 3
UNUSUAL = f"This model is more unusual than {1 - FALSE_ALARMS:.0%} of the known ones."
OUTSIDE = "This model is more unusual than any known one, as edited models tend to be."
UNLEARNED = "This model has not learned the task as the known ones have."


class Estimator(ABC):
    """Fitted on known models' readings."""

    def __init__(self, readings: Sequence[Reading], known: Known) -> None:
        self.known, self._signatures = known, self.signatures(readings)
        self._usual_accuracy = np.median([self.probe_accuracy(each) for each in readings])

    @abstractmethod
    def signatures(self, readings: Sequence[Reading]) -> Float[np.ndarray, "model number"]:
        """The numbers by which a model is unusual."""

    @abstractmethod
    def probe_accuracy(self, reading: Reading) -> float:
        """On ID strings that have the classes about equally; 1 if it is not known."""

    @abstractmethod
    def usual_guess(self, readings: Sequence[Reading]) -> Guess:
        """With intervals for models that are like the known ones."""

    @abstractmethod
    def held_out(self) -> Float[np.ndarray, "known"]:
        """Each known model's forecast, made without its fold."""

    @abstractmethod
    def weights(self, reading: Reading) -> Float[np.ndarray, "known"]:
        """How alike each known model is. They add up to 1."""

    @abstractmethod
    def evidence(self, reading: Reading) -> pd.DataFrame:
        """Rows with at least a `contribution` and a `meaning`."""

    @abstractmethod
    def known_row(self, reading: Reading) -> int | None:
        """Which known model this is, to within rounding."""

    @cached_property
    def _bars(self) -> np.ndarray:
        """The distances that few known models, and none, exceed when their fold is held out."""
        x = self._signatures
        held_out = np.concatenate([_distances(x[fit], x[test]) for fit, test in self.known.folds()])
        return np.quantile(held_out, [1 - FALSE_ALARMS, 1], method="higher") + 1e-9

    def doubts(self, readings: Sequence[Reading]) -> list[str]:
        """For each model, why the known ones say little about it; or nothing."""
        distances = _distances(self._signatures, self.signatures(readings))
        accuracies = np.array([self.probe_accuracy(each) for each in readings])
        lost = lost_task(self._usual_accuracy, accuracies, 1 / self.known.answers.shape[2])
        reasons = [lost, distances > self._bars[1], distances > self._bars[0]]
        return list(map(str, np.select(reasons, [UNLEARNED, OUTSIDE, UNUSUAL], "")))

    def guess(self, readings: Sequence[Reading]) -> Guess:
        """Nothing narrows the interval of a model that is in doubt."""
        guess, usual = self.usual_guess(readings), np.array(self.doubts(readings)) == ""
        assert guess.low is not None and guess.high is not None
        return replace(guess, low=guess.low * usual, high=np.where(usual, guess.high, 1))


def _distances(known: np.ndarray, new: np.ndarray) -> Float[np.ndarray, "new"]:
    """To the nearest known models, with each number replaced by the normal score of its rank."""
    both, columns = np.vstack([known, new]), np.sort(known, axis=0).T
    ranks = [
        column.searchsorted(values) + column.searchsorted(values, "right") + 1
        for column, values in zip(columns, both.T, strict=True)
    ]
    old, fresh = np.split(ndtri(np.transpose(ranks) / (2 * len(known) + 2)), [len(known)])
    nearest: np.ndarray = np.sort(squared_distances(fresh, old))[:, :_NEIGHBOURS].mean(1)
    return nearest
