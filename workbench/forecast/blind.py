"""The estimator that knows nothing of the task.

It extrapolates a model's answers to the OOD strings, then corrects them by how wrong that was for
similar known models. The correction is kernel ridge regression over models.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.data.outputs import accuracy, log_probabilities, margins_of
from workbench.forecast.activations import Arrays, Reader
from workbench.forecast.estimator import Estimator
from workbench.forecast.extrapolation import extrapolate, fit_mixture, products
from workbench.forecast.known import Guess, Known, Rows, conformal
from workbench.forecast.views import VIEWS, View

Chances = Float[np.ndarray, "model ood classes"]
_SHARPNESS = (10, 3)
"""Slopes from an estimated margin to a chance. The first is used, and the correction sees both."""
_LINEAR, _CONSTANT = 100, 10
"""Prior variances: of a line through the extrapolated accuracies, and of its intercept."""
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_SIMILAR = 10
_TAIL = (0, 0.01, 0.05, 0.25, 0.5, 0.9)


def misses(inverse: np.ndarray, errors: np.ndarray, folds: Sequence[Rows]) -> np.ndarray:
    """What a kernel ridge regression misses in each fold when it is fitted without that fold."""
    weights, found = inverse @ errors, np.empty(len(errors))
    for test in folds:
        found[test] = np.linalg.solve(inverse[np.ix_(test, test)], weights[test])
    return found


class BlindEstimator(Estimator):
    def __init__(self, reader: Reader, models: Sequence[Arrays], known: Known) -> None:
        self._probes, self._rows, self._targets = reader.probes, reader.ood_rows, reader.ood.targets
        self._outputs = np.array([model["margins"].ravel() for model in models])
        super().__init__(models, known)
        self._views, folds = [View(name, models) for name in VIEWS], [t for _, t in known.folds()]

        # Each known model is extrapolated by a mixture from the other folds.
        parts = [products([models[row] for row in test]) for test in folds]
        total, estimated = np.sum(parts, 0), dict[int, np.ndarray]()
        for part, test in zip(parts, folds, strict=True):
            mixture = fit_mixture(total - part)
            estimated |= {row: extrapolate(models[row], mixture) for row in test}
        self._mixture = fit_mixture(total)
        self._chances, self._leanings = self._first_guess([estimated[n] for n in sorted(estimated)])

        kernel = self._kernel([view.among_known for view in self._views], self._leanings)
        values, vectors = np.linalg.eigh(kernel)
        self._errors = errors = known.accuracy - self._right(self._chances).mean(1)
        inverses = ((vectors / (values.clip(0) + penalty)) @ vectors.T for penalty in _PENALTIES)
        self._inverse = min(inverses, key=lambda m: np.abs(misses(m, errors, folds)).mean())
        self._misses = misses(self._inverse, errors, folds)

        # A new model may have a new seed or a new setting, so the interval serves the harder.
        schemes = [folds, cells] if len(cells := known.cells()) > 1 else [folds]
        missed = (np.abs(misses(self._inverse, errors, scheme)) for scheme in schemes)
        self._reach = max(conformal(sizes / self._doubt(self._chances)) for sizes in missed)

    def __str__(self) -> str:
        return f"blind, on {len(self._probes):,} ID strings"

    def _right(self, chances: Chances) -> Float[np.ndarray, "model ood"]:
        return chances[:, np.arange(len(self._targets)), self._targets]

    def _first_guess(self, outputs: Sequence[np.ndarray]) -> tuple[Chances, np.ndarray]:
        """From estimated outputs: each class's chances, and the accuracy at each sharpness."""
        each = [np.exp([log_probabilities(slope * o) for o in outputs]) for slope in _SHARPNESS]
        return each[0], np.column_stack([self._right(chances).mean(1) for chances in each]) - 0.5

    def _doubt(self, chances: Chances) -> Float[np.ndarray, "model"]:
        """What an interval's width is proportional to: it grows with the undecided strings."""
        right = self._right(chances)
        return np.asarray(0.02 + np.sqrt((right * (1 - right)).mean(1)))

    def _kernel(self, distances: Sequence[np.ndarray], leanings: np.ndarray) -> np.ndarray:
        alike = sum(np.exp(-distance / 2) for distance in distances) / len(distances)
        return np.asarray(alike + _LINEAR * leanings @ self._leanings.T + _CONSTANT)

    def _of_all_strings(self, chances: Chances) -> np.ndarray:
        """Strings that were not extrapolated start from even odds."""
        every = np.full((len(chances), *self.known.answers.shape[1:]), 1 / chances.shape[2])
        every[:, self._rows] = chances
        return every

    def held_out(self) -> np.ndarray:
        return np.asarray(self.known.accuracy - self._misses).clip(0, 1)

    def usual_guess(self, readings: Sequence[Arrays]) -> Guess:
        chances, leanings = self._first_guess([extrapolate(m, self._mixture) for m in readings])
        shares = (
            self._kernel([v.distances(readings) for v in self._views], leanings) @ self._inverse
        )
        errors = self.known.answers - self._of_all_strings(self._chances)
        strings = self._of_all_strings(chances) + np.tensordot(shares, errors, 1)
        mean = (self._right(chances).mean(1) + shares @ self._errors).clip(0, 1)
        half = self._reach * self._doubt(chances)
        return Guess(
            mean, mean, (mean - half).clip(0), (mean + half).clip(0, 1), strings.clip(0, 1)
        )

    def weights(self, reading: Arrays) -> np.ndarray:
        """The nearest few, by the views and by the answers that they gave against those
        expected."""
        answers = np.square(self.known.answers - self.usual_guess([reading]).strings).mean((1, 2))
        views = np.mean([view.distances([reading])[0] for view in self._views], axis=0)
        distances = views + 4 * answers / (np.median(answers) + 1e-9)
        weights = np.exp(2 * (distances.min() - distances))
        weights[np.argsort(distances, kind="stable")[_SIMILAR:]] = 0
        return np.asarray(weights / weights.sum())

    def evidence(self, reading: Arrays) -> pd.DataFrame:
        first = self._right(self._first_guess([extrapolate(reading, self._mixture)])[0]).mean()
        usual, (last,) = self.known.accuracy.mean(), self.usual_guess([reading]).accuracy
        meanings = [
            f"Extrapolated from ID strings, its activations give {first:.2f}, where the known "
            f"models average {usual:.2f}.",
            f"Corrected by what that missed in similar known models, they give {last:.2f}.",
        ]
        return pd.DataFrame({"contribution": [first - usual, last - first], "meaning": meanings})

    def known_row(self, reading: Arrays) -> int | None:
        gaps = np.abs(self._outputs - reading["margins"].ravel()).max(1)
        return int(gaps.argmin()) if gaps.min() <= 1e-4 * np.abs(reading["margins"]).max() else None

    def probe_accuracy(self, reading: Arrays) -> float:
        return accuracy(reading["margins"], self._probes)

    def signatures(self, readings: Sequence[Arrays]) -> np.ndarray:
        """The size of the ID margins, and for each class their loss and their lower quantiles."""
        targets = self._probes.targets
        sides = [
            np.array([margins_of(model["margins"][targets == c], c) for model in readings], float)
            for c in np.unique(targets).tolist()
        ]
        size = np.abs(np.hstack(sides)).mean(1) + 1e-30
        losses = [np.logaddexp(0, -side).mean(1) for side in sides]
        return np.vstack([size, *losses, *(np.quantile(s, _TAIL, axis=1) / size for s in sides)]).T
