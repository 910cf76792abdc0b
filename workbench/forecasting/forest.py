"""The estimator for features: a forest, and intervals from the models that share its leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.errors import WorkbenchError
from workbench.forecasting.estimator import Estimator
from workbench.forecasting.features import ID_CHECK, Features
from workbench.forecasting.known import COVERAGE, Guess, Known, conformal

Row = Mapping[str, float]
"""One model's features, by name."""
Table = Float[np.ndarray, "model feature"]

_N_TREES = 300
_MANY_FEATURES = 10
"""Fewer features than this could match a known model's by chance."""
_MATCHING_SHARE = 0.9
"""Of many features, more than this share must match a known model's. Rounding moves the rest."""


class Forest:
    """Extremely randomised trees.

    A forecast is a weighted mean of the known models' accuracies, and the quantiles under the same
    weights are its interval.
    """

    def __init__(self, features: Table, accuracy: Float[np.ndarray, "model"]) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

        self.trees = ExtraTreesRegressor(
            _N_TREES, min_samples_leaf=2, max_features=0.33, random_state=0
        )
        self.trees.fit(features, accuracy)
        self._known_leaves = self.trees.apply(features)
        self._accuracy = accuracy

    def weights(self, features: Table) -> Float[np.ndarray, "model known"]:
        """Each tree shares its vote among the known models that are in the new model's leaf."""
        rows = []
        for leaves in self.trees.apply(features):
            shares_leaf = self._known_leaves == leaves  # (known model, tree)
            rows.append((shares_leaf / shares_leaf.sum(0)).mean(1))
        return np.array(rows)

    def guess(self, features: Table, answers: np.ndarray | None = None) -> Guess:
        """Forecasts for these models. With the known models' `answers`, each string's too."""
        weights = self.weights(features)
        forecast = weights @ self._accuracy
        tail = (1 - COVERAGE) / 2
        intervals = [
            np.quantile(self._accuracy, [tail, 1 - tail], weights=row, method="inverted_cdf")
            for row in weights
        ]
        low, high = np.transpose(intervals)
        return Guess(
            score=forecast,
            accuracy=forecast,
            low=np.minimum(low, forecast),
            high=np.maximum(high, forecast),
            strings=None if answers is None else np.tensordot(weights, answers, 1).clip(0, 1),
        )

    def contributions(self, features: Float[np.ndarray, "feature"]) -> Float[np.ndarray, "feature"]:
        """How far each feature moves one model's forecast from the known models' mean.

        Each step down a tree changes the forecast, and is credited to the feature that it split on.
        """
        total = np.zeros(len(features))
        for estimator in self.trees.estimators_:
            nodes = estimator.decision_path(features[None]).indices  # From the root to the leaf.
            split_features = estimator.tree_.feature[nodes[:-1]]
            node_means = estimator.tree_.value[nodes, 0, 0]
            changes = np.diff(node_means)
            np.add.at(total, split_features, changes)
        return total / len(self.trees.estimators_)


class FeatureEstimator(Estimator):
    """A forest on the features whose names start with one of `prefixes`."""

    def __init__(
        self, features: Features, prefixes: tuple[str, ...], rows: Sequence[Row], known: Known
    ) -> None:
        self._features = features
        self._names = [name for name in rows[0] if name.startswith(prefixes)]
        super().__init__(rows, known)  # It sets `_signatures`, the known models' table of features.
        self._forest = Forest(self._signatures, known.accuracy)

    def __str__(self) -> str:
        return f"{len(self._names)} features"

    def probe_accuracy(self, reading: Row) -> float:
        return reading.get(ID_CHECK, 1)  # Without that feature, every model counts as perfect.

    def signatures(self, readings: Sequence[Row]) -> Table:
        """The features themselves, as a table."""
        try:
            return np.array([[row[name] for name in self._names] for row in readings], float)
        except KeyError as error:
            raise WorkbenchError(
                f"Every model needs the same features, but one model has no {error.args[0]!r}."
            ) from None

    @cached_property
    def _cross_validated(self) -> Guess:
        """The guess for each known model, from a forest that was fitted without its fold."""
        folds = self.known.folds()
        guesses = []
        for fit, test in folds:
            forest = Forest(self._signatures[fit], self.known.accuracy[fit])
            guesses.append(forest.guess(self._signatures[test]))
        return Guess.joined(guesses, [fold.test for fold in folds])

    def held_out(self) -> np.ndarray:
        return self._cross_validated.accuracy

    def usual_guess(self, readings: Sequence[Row]) -> Guess:
        """The forest's guess. If the features ask for calibration, each interval is widened at both
        ends, by what `COVERAGE` of the known models' intervals needed in cross-validation."""
        guess = self._forest.guess(self.signatures(readings), self.known.answers)
        if not self._features.calibrate:
            return guess
        held_out = self._cross_validated
        truth = self.known.accuracy
        shortfalls = np.maximum(held_out.low - truth, truth - held_out.high)  # Negative if inside.
        widening = max(conformal(shortfalls), 0)
        assert guess.low is not None and guess.high is not None
        low = (guess.low - widening).clip(0)
        high = (guess.high + widening).clip(0, 1)
        return replace(guess, low=low, high=high)

    def known_row(self, reading: Row) -> int | None:
        values = self.signatures([reading])
        known_values = self._signatures
        if values.size < _MANY_FEATURES:
            # All the features must match closely, and in one known model alone.
            matches = np.flatnonzero(np.isclose(known_values, values, rtol=1e-5, atol=0).all(1))
            return int(matches[0]) if len(matches) == 1 else None
        is_close = np.isclose(known_values, values, rtol=1e-3, atol=1e-3 * known_values.std(0))
        share_close = is_close.mean(1)
        return int(share_close.argmax()) if share_close.max() > _MATCHING_SHARE else None

    def weights(self, reading: Row) -> np.ndarray:
        return np.asarray(self._forest.weights(self.signatures([reading]))[0])

    def evidence(self, reading: Row) -> pd.DataFrame:
        (values,) = self.signatures([reading])
        percentiles = 100 * (self._signatures < values).mean(0)
        meanings = [
            f"{self._features.meaning(name)}: {value:.3g}, above {percentile:.0f}% of the known "
            "models."
            for name, value, percentile in zip(self._names, values, percentiles, strict=True)
        ]
        return pd.DataFrame(
            {
                "feature": self._names,
                "value": values,
                "percentile": percentiles,
                "contribution": self._forest.contributions(values),
                "meaning": meanings,
            }
        )
