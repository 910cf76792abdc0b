"""The estimator that knows nothing of the task.

It extrapolates a model's answers to the OOD strings, then corrects them by how wrong that was for
similar known models. The correction is kernel ridge regression over models.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from workbench.forecast.activations import Arrays, Reader
from workbench.forecast.extrapolation import Mixture, extrapolate, fit_mixture, products, slopes
from workbench.forecast.known import Guess, Known, conformal
from workbench.forecast.novelty import Novelty, unconverged
from workbench.forecast.views import VIEWS, View

Chances = Float[np.ndarray, "model ood"]
_SHARPNESS = (10, 3)
"""Slopes from an estimated margin to a chance. The first is used, and the correction sees both."""
_LINEAR, _CONSTANT = 100, 10
"""Prior variances: of a line through the extrapolated accuracies, and of its intercept."""
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_SIMILAR = 10
_TAIL = (0, 0.01, 0.05, 0.25, 0.5, 0.9)


class BlindEstimator:
    def __init__(self, reader: Reader, models: Sequence[Arrays], known: Known) -> None:
        self._reader, self._known, self._folds = reader.only_id(), known, known.folds()
        self._signs = np.where(reader.ood_labels[reader.ood_rows], 1, -1)
        self._views = [View(name, models) for name in VIEWS]
        self._margins = np.array([model["margins"] for model in models])
        self._mixture, estimated = self._fit_extrapolation(models)
        self._chances, self._leanings = self._first_guess(estimated)
        kernel = self._kernel([view.among_known for view in self._views], self._leanings)
        errors = known.accuracy - self._accuracy(self._chances)
        self._inverse, self._misses = self._fit_correction(kernel, errors)
        self._weights = self._inverse @ errors
        self._reach = conformal(np.abs(self._misses) / self._doubt(self._chances))

    def __str__(self) -> str:
        return f"blind, on {len(self._reader.strings):,} ID strings"

    def _fit_extrapolation(self, models: Sequence[Arrays]) -> tuple[Mixture, np.ndarray]:
        """The mixture from all known models, and each one's margins by a mixture from the
        others."""
        parts = [products([models[row] for row in test]) for _, test in self._folds]
        total, estimated = np.sum(parts, 0), np.empty((len(models), len(self._signs)))
        for part, (_, test) in zip(parts, self._folds, strict=True):
            mixture = fit_mixture(total - part)
            estimated[test] = [extrapolate(models[row], mixture) for row in test]
        return fit_mixture(total), estimated

    def _fit_correction(
        self, kernel: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the best penalty: the kernel's inverse, and what each fold's correction misses."""
        values, vectors = np.linalg.eigh(kernel)

        def fitted(penalty: float) -> tuple[np.ndarray, np.ndarray]:
            inverse = (vectors / (values.clip(0) + penalty)) @ vectors.T
            weights, misses = inverse @ errors, np.empty(len(errors))
            for _, test in self._folds:  # This equals fitting again without the fold.
                misses[test] = np.linalg.solve(inverse[np.ix_(test, test)], weights[test])
            return inverse, misses

        return min(map(fitted, _PENALTIES), key=lambda found: np.abs(found[1]).mean())

    def _first_guess(self, margins: np.ndarray) -> tuple[Chances, Float[np.ndarray, "model 2"]]:
        """From estimated margins: P(True) for each string, and the accuracy at each sharpness."""
        leanings = [expit(slope * self._signs * margins).mean(1) for slope in _SHARPNESS]
        return expit(_SHARPNESS[0] * margins), np.column_stack(leanings) - 0.5

    def _accuracy(self, chances: Chances) -> np.ndarray:
        accuracy: np.ndarray = 0.5 + ((chances - 0.5) * self._signs).mean(1)
        return accuracy

    @staticmethod
    def _doubt(chances: Chances) -> np.ndarray:
        """What an interval's width is proportional to: it grows with the undecided strings."""
        doubt: np.ndarray = 0.02 + np.sqrt((chances * (1 - chances)).mean(1))
        return doubt

    def _kernel(self, distances: Sequence[np.ndarray], leanings: np.ndarray) -> np.ndarray:
        alike = sum(np.exp(-distance / 2) for distance in distances) / len(distances)
        kernel: np.ndarray = alike + _LINEAR * leanings @ self._leanings.T + _CONSTANT
        return kernel

    def _with_interval(
        self, accuracy: np.ndarray, chances: Chances, strings: Chances | None
    ) -> Guess:
        accuracy, half = accuracy.clip(0, 1), self._reach * self._doubt(chances)
        low, high = (accuracy - half).clip(0), (accuracy + half).clip(0, 1)
        return Guess(accuracy, accuracy, low, high, strings)

    def _extrapolated(self, models: Sequence[Arrays]) -> tuple[Chances, np.ndarray]:
        return self._first_guess(np.array([extrapolate(m, self._mixture) for m in models]))

    def _of_all_strings(self, chances: Chances) -> Chances:
        """Strings that were not extrapolated start from even odds."""
        every = np.full((len(chances), len(self._reader.ood_labels)), 0.5)
        every[:, self._reader.ood_rows] = chances
        return every

    def held_out(self) -> Guess:
        return self._with_interval(self._known.accuracy - self._misses, self._chances, None)

    def guess(self, models: Sequence[Arrays]) -> Guess:
        chances, leanings = self._extrapolated(models)
        kernel = self._kernel([view.distances(models) for view in self._views], leanings)
        errors = self._known.answers - self._of_all_strings(self._chances)
        strings = self._of_all_strings(chances) + kernel @ self._inverse @ errors
        accuracy = self._accuracy(chances) + kernel @ self._weights
        return self._with_interval(accuracy, chances, strings.clip(0, 1))

    def weights(self, model: Arrays) -> np.ndarray:
        """The nearest few, by the views and by the answers that they gave against those
        expected."""
        strings = self.guess([model]).strings
        answers = np.square(self._known.answers - strings).mean(1)
        views = np.mean([view.distances([model])[0] for view in self._views], axis=0)
        distances = views + 4 * answers / (np.median(answers) + 1e-9)
        weights = np.exp(2 * (distances.min() - distances))
        weights[np.argsort(distances, kind="stable")[_SIMILAR:]] = 0
        shares: np.ndarray = weights / weights.sum()
        return shares

    def evidence(self, model: Arrays) -> pd.DataFrame:
        ((chances,), _), labels = self._extrapolated([model]), self._reader.labels
        rates = self._signs * _SHARPNESS[0] * chances * (1 - chances) / len(chances)
        pulls = self._mixture.T @ (rates[:, None] * slopes(model, self._mixture))
        stream = model["stream"].astype(float)
        usual = np.where(labels[:, None], stream[labels].mean(0), stream[~labels].mean(0))
        table = pd.DataFrame({"string": self._reader.strings, "label": labels})
        table["contribution"] = (pulls * (stream - usual)).sum(1)
        table["meaning"] = [
            f"Where it places {row.string!r} among the {row.label} strings "
            f"{'raises' if row.contribution > 0 else 'lowers'} the forecast."
            for row in table.itertuples()
        ]
        return table

    def _confidence(self, margins: Float[np.ndarray, "model string"]) -> np.ndarray:
        """The size of the ID margins, and for each label their loss and their lower quantiles."""
        labels, size = self._reader.labels, np.abs(margins).mean(1) + 1e-30
        sides = margins[:, labels], -margins[:, ~labels]
        losses = [np.logaddexp(0, -side).mean(1) for side in sides]
        return np.vstack([size, *losses, *(np.quantile(s, _TAIL, axis=1) / size for s in sides)]).T

    @cached_property
    def _novelty(self) -> Novelty:
        return Novelty(self._confidence(self._margins), self._folds)

    def is_known(self, model: Arrays) -> bool:
        gaps = np.abs(self._margins - model["margins"]).max(1)
        return bool(gaps.min() <= 1e-4 * np.abs(model["margins"]).max())

    def doubts(self, model: Arrays) -> list[str]:
        accuracy = float(np.mean((model["margins"] > 0) == self._reader.labels))
        return unconverged(accuracy) + self._novelty.doubts(
            self._confidence(model["margins"][None])[0]
        )
