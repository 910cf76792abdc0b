"""The estimator that knows nothing of the task.

Its first guess extrapolates a model's answers to the OOD strings. It then corrects that guess by
how wrong it was for similar known models. The correction is kernel ridge regression over models.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.data.outputs import Outputs, accuracy, log_probabilities, margins_of
from workbench.forecasting.activations import Arrays, Reader
from workbench.forecasting.estimator import Estimator
from workbench.forecasting.extrapolation import Mixture, extrapolate, fit_mixture, products
from workbench.forecasting.known import Guess, Known, Rows, conformal
from workbench.forecasting.views import VIEWS, View

Chances = Float[np.ndarray, "model ood classes"]
"""The chance that each model gives each class to each of the extrapolated OOD strings."""
Square = Float[np.ndarray, "known known"]

_SLOPES = (10, 3)
"""An estimated margin is multiplied by one of these to give log odds. The first guess uses the
steeper, and the correction sees the accuracy that each gives."""
_LINE_VARIANCE = 100
"""The prior variance of the slope of a line through the extrapolated accuracies."""
_INTERCEPT_VARIANCE = 10
"""The prior variance of that line's intercept."""
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
"""The ridge penalties that the correction chooses among, by cross-validation."""
_MIN_UNCERTAINTY = 0.02
"""This keeps an interval from closing where every string seems decided."""
_N_SIMILAR = 10
"""The number of known models that a forecast lists as similar."""
_ANSWERS_WEIGHT = 4
"""In choosing similar models, how much more the distance in answers counts than that in views."""
_TAIL_QUANTILES = (0, 0.01, 0.05, 0.25, 0.5, 0.9)
"""The quantiles of ID margins in a signature. Most are low, because an edit shows first in the ID
strings that a model is least sure of."""
_SAME_MODEL_TOLERANCE = 1e-4
"""Two readings of one model differ by less than this share of its largest ID margin."""


class _FirstGuess(NamedTuple):
    """What extrapolation alone says about some models."""

    chances: Chances
    leanings: Float[np.ndarray, "model slope"]
    """The OOD accuracy that each of `_SLOPES` gives, minus a half."""


def misses(inverse: Square, errors: np.ndarray, folds: Sequence[Rows]) -> np.ndarray:
    """The residuals of a kernel ridge regression in each fold, when fitted without that fold.

    The regression's targets are `errors`. The residuals follow from `inverse`, the inverse of the
    penalised kernel, so nothing is fitted again.
    """
    dual_weights = inverse @ errors
    residuals = np.empty(len(errors))
    for test in folds:
        residuals[test] = np.linalg.solve(inverse[np.ix_(test, test)], dual_weights[test])
    return residuals


def _extrapolate_known(
    models: Sequence[Arrays], folds: Sequence[Rows]
) -> tuple[list[Outputs], Mixture]:
    """Each known model's estimated OOD outputs, and the mixture that is fitted on all of them.

    A model's own estimate uses a mixture from the other folds, so it errs as a new model's would.
    """
    products_by_fold = [products([models[row] for row in test]) for test in folds]
    total = np.sum(products_by_fold, 0)
    outputs_by_row = {}
    for fold_products, test in zip(products_by_fold, folds, strict=True):
        mixture = fit_mixture(total - fold_products)
        for row in test:
            outputs_by_row[row] = extrapolate(models[row], mixture)
    return [outputs_by_row[row] for row in range(len(models))], fit_mixture(total)


def _best_inverse(kernel: Square, errors: np.ndarray, folds: Sequence[Rows]) -> Square:
    """The inverse of the kernel plus a ridge penalty, for the penalty that cross-validates best."""
    values, vectors = np.linalg.eigh(kernel)
    inverses = ((vectors / (values.clip(0) + penalty)) @ vectors.T for penalty in _PENALTIES)
    return min(inverses, key=lambda inverse: np.abs(misses(inverse, errors, folds)).mean())


class BlindEstimator(Estimator):
    """Fitted on `models`, which is what `reader` read from each of the `known` models."""

    def __init__(self, reader: Reader, models: Sequence[Arrays], known: Known) -> None:
        self._probes = reader.probes
        self._ood_rows = reader.ood_rows
        self._ood_targets = reader.ood.targets
        self._id_outputs = np.array([model["margins"].ravel() for model in models])
        self._views = [View(name, models) for name in VIEWS]
        super().__init__(models, known)  # This must follow `_probes`, which it reads.

        folds = [fold.test for fold in known.folds()]
        ood_outputs, self._mixture = _extrapolate_known(models, folds)
        self._known_guess = self._first_guess(ood_outputs)
        self._errors = known.accuracy - self._chance_right(self._known_guess.chances).mean(1)

        distances = [view.among_known for view in self._views]
        kernel = self._kernel(distances, self._known_guess.leanings)
        self._inverse = _best_inverse(kernel, self._errors, folds)
        self._misses = misses(self._inverse, self._errors, folds)

        # A new model may have a new seed or a new setting, so the interval serves the harder case.
        self._interval_scale = self._scale_for(folds)
        rows_by_setting = known.cells()
        if len(rows_by_setting) > 1:
            self._interval_scale = max(self._interval_scale, self._scale_for(rows_by_setting))

    def __str__(self) -> str:
        return f"blind, on {len(self._probes):,} ID strings"

    def _chance_right(self, chances: Chances) -> Float[np.ndarray, "model ood"]:
        """The chance that each model gives each string its true label."""
        return chances[:, np.arange(len(self._ood_targets)), self._ood_targets]

    def _first_guess(self, ood_outputs: Sequence[Outputs]) -> _FirstGuess:
        """From estimated outputs: the chances at the first of `_SLOPES`, and a leaning at each."""
        chances_by_slope = [
            np.exp([log_probabilities(slope * outputs) for outputs in ood_outputs])
            for slope in _SLOPES
        ]
        accuracies = [self._chance_right(chances).mean(1) for chances in chances_by_slope]
        return _FirstGuess(chances_by_slope[0], np.column_stack(accuracies) - 0.5)

    def _extrapolated(self, readings: Sequence[Arrays]) -> _FirstGuess:
        return self._first_guess([extrapolate(reading, self._mixture) for reading in readings])

    def _uncertainty(self, chances: Chances) -> Float[np.ndarray, "model"]:
        """For each model, a number that its interval's width is proportional to.

        The number grows as the strings' chances of being right come closer to a half.
        """
        chance_right = self._chance_right(chances)
        variances = chance_right * (1 - chance_right)
        return np.asarray(_MIN_UNCERTAINTY + np.sqrt(variances.mean(1)))

    def _scale_for(self, folds: Sequence[Rows]) -> float:
        """The multiple of `_uncertainty` that covers `COVERAGE` of the misses in these folds."""
        miss_sizes = np.abs(misses(self._inverse, self._errors, folds))
        return conformal(miss_sizes / self._uncertainty(self._known_guess.chances))

    def _kernel(
        self, distances_by_view: Sequence[np.ndarray], leanings: np.ndarray
    ) -> Float[np.ndarray, "model known"]:
        """A Gaussian kernel averaged over the views, plus a linear one in the first guesses."""
        gaussians = [np.exp(-distances / 2) for distances in distances_by_view]
        linear = _LINE_VARIANCE * leanings @ self._known_guess.leanings.T
        return np.asarray(sum(gaussians) / len(gaussians) + linear + _INTERCEPT_VARIANCE)

    def _of_all_strings(self, chances: Chances) -> Float[np.ndarray, "model string classes"]:
        """The chances for every OOD string, with even odds for a string not extrapolated to."""
        _, n_strings, n_classes = self.known.answers.shape
        all_chances = np.full((len(chances), n_strings, n_classes), 1 / n_classes)
        all_chances[:, self._ood_rows] = chances
        return all_chances

    def held_out(self) -> np.ndarray:
        # A miss is the truth minus the forecast that was made without the model's fold.
        return np.asarray(self.known.accuracy - self._misses).clip(0, 1)

    def usual_guess(self, readings: Sequence[Arrays]) -> Guess:
        chances, leanings = self._extrapolated(readings)
        distances = [view.distances(readings) for view in self._views]
        # Each new model takes on these shares of the errors that were made for the known models.
        shares = self._kernel(distances, leanings) @ self._inverse

        extrapolated = self._chance_right(chances).mean(1)
        forecast = (extrapolated + shares @ self._errors).clip(0, 1)
        string_errors = self.known.answers - self._of_all_strings(self._known_guess.chances)
        strings = self._of_all_strings(chances) + np.tensordot(shares, string_errors, 1)
        half_width = self._interval_scale * self._uncertainty(chances)
        return Guess(
            score=forecast,
            accuracy=forecast,
            low=(forecast - half_width).clip(0),
            high=(forecast + half_width).clip(0, 1),
            strings=strings.clip(0, 1),
        )

    def weights(self, reading: Arrays) -> np.ndarray:
        """Weights that add up to 1 over the `_N_SIMILAR` nearest known models, and are 0 elsewhere.

        The distance to a known model has two parts: that between the two models' views, and that
        between the known model's OOD answers and the answers forecast from `reading`.
        """
        expected_answers = self.usual_guess([reading]).strings
        by_answers = np.square(self.known.answers - expected_answers).mean((1, 2))
        by_views = np.mean([view.distances([reading])[0] for view in self._views], axis=0)
        distances = by_views + _ANSWERS_WEIGHT * by_answers / (np.median(by_answers) + 1e-9)
        weights = np.exp(2 * (distances.min() - distances))
        nearest_first = np.argsort(distances, kind="stable")
        weights[nearest_first[_N_SIMILAR:]] = 0
        return np.asarray(weights / weights.sum())

    def evidence(self, reading: Arrays) -> pd.DataFrame:
        known_mean = self.known.accuracy.mean()
        extrapolated = self._chance_right(self._extrapolated([reading]).chances).mean()
        (corrected,) = self.usual_guess([reading]).accuracy
        meanings = [
            f"Extrapolated from ID strings, its activations give {extrapolated:.2f}, where the "
            f"known models average {known_mean:.2f}.",
            f"Corrected by what that missed in similar known models, they give {corrected:.2f}.",
        ]
        contributions = [extrapolated - known_mean, corrected - extrapolated]
        return pd.DataFrame({"contribution": contributions, "meaning": meanings})

    def known_row(self, reading: Arrays) -> int | None:
        outputs = reading["margins"].ravel()
        gaps = np.abs(self._id_outputs - outputs).max(1)
        is_known = gaps.min() <= _SAME_MODEL_TOLERANCE * np.abs(outputs).max()
        return int(gaps.argmin()) if is_known else None

    def probe_accuracy(self, reading: Arrays) -> float:
        return accuracy(reading["margins"], self._probes)

    def signatures(self, readings: Sequence[Arrays]) -> np.ndarray:
        """For each model: the mean size of its ID margins, each class's mean loss, and each class's
        quantiles of the margins, in units of that mean size."""
        targets = self._probes.targets
        margins_by_class = []
        for target in np.unique(targets).tolist():
            rows = [margins_of(model["margins"][targets == target], target) for model in readings]
            margins_by_class.append(np.array(rows, float))
        mean_size = np.abs(np.hstack(margins_by_class)).mean(1) + 1e-30
        losses = [np.logaddexp(0, -margins).mean(1) for margins in margins_by_class]
        tails = [
            np.quantile(each, _TAIL_QUANTILES, axis=1) / mean_size for each in margins_by_class
        ]
        return np.vstack([mean_size, *losses, *tails]).T
