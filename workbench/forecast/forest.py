"""The estimator for features: a forest, and intervals from the models that share its leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from workbench.errors import WorkbenchError
from workbench.forecast.features import ID_CHECK, Features
from workbench.forecast.known import COVERAGE, Guess, Known, conformal
from workbench.forecast.novelty import Novelty, unconverged

Row = Mapping[str, float]


class Forest:
    """Extremely randomised trees. A forecast is a weighted mean of known models' accuracies, and
    the same weights give its interval."""

    def __init__(self, x: np.ndarray, accuracy: np.ndarray) -> None:
        self.trees = ExtraTreesRegressor(300, min_samples_leaf=2, max_features=0.33, random_state=0)
        self._leaves, self._accuracy = self.trees.fit(x, accuracy).apply(x), accuracy

    def weights(self, x: np.ndarray) -> np.ndarray:
        """(new model, known model): each tree shares its vote among the models in one leaf."""
        together = (self._leaves == leaves for leaves in self.trees.apply(x))
        return np.array([(same / same.sum(0)).mean(1) for same in together])

    def guess(self, x: np.ndarray, answers: np.ndarray | None = None) -> Guess:
        weights, tail = self.weights(x), (1 - COVERAGE) / 2
        low, high = np.transpose(
            [
                np.quantile(self._accuracy, [tail, 1 - tail], weights=w, method="inverted_cdf")
                for w in weights
            ]
        )
        mean = weights @ self._accuracy
        strings = None if answers is None else (weights @ answers).clip(0, 1)
        return Guess(mean, mean, np.minimum(low, mean), np.maximum(high, mean), strings)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """How far each feature moves one forecast from the mean, summed along the trees' paths."""
        total = np.zeros(len(x))
        for estimator in self.trees.estimators_:
            tree, path = estimator.tree_, estimator.decision_path(x[None]).indices
            np.add.at(total, tree.feature[path[:-1]], np.diff(tree.value[path, 0, 0]))
        return total / len(self.trees.estimators_)


class FeatureEstimator:
    """A forest on the features whose names start with one of `prefixes`."""

    def __init__(
        self, features: Features, prefixes: tuple[str, ...], rows: Sequence[Row], known: Known
    ) -> None:
        self._features, self._known = features, known
        self._names = [name for name in rows[0] if name.startswith(prefixes)]
        self._x = self._matrix(rows)
        self._forest = Forest(self._x, known.accuracy)

    def __str__(self) -> str:
        return f"{len(self._names)} features"

    def _matrix(self, rows: Sequence[Row]) -> np.ndarray:
        try:
            return np.array([[row[name] for name in self._names] for row in rows], float)
        except KeyError as error:
            raise WorkbenchError(
                f"Every model needs the same features, but one has no {error.args[0]!r}."
            ) from None

    @cached_property
    def _folded(self) -> Guess:
        folds, accuracy = self._known.folds(), self._known.accuracy
        parts = [Forest(self._x[fit], accuracy[fit]).guess(self._x[test]) for fit, test in folds]
        return Guess.joined(parts, [test for _, test in folds])

    def _widened(self, guess: Guess) -> Guess:
        """By as much as the known models' own intervals fell short, when they were held out."""
        if not self._features.calibrate:
            return guess
        folded, accuracy = self._folded, self._known.accuracy
        more = max(conformal(np.maximum(folded.low - accuracy, accuracy - folded.high)), 0)
        assert guess.low is not None and guess.high is not None
        return replace(guess, low=(guess.low - more).clip(0), high=(guess.high + more).clip(0, 1))

    def held_out(self) -> Guess:
        return self._widened(self._folded)

    def guess(self, rows: Sequence[Row]) -> Guess:
        return self._widened(self._forest.guess(self._matrix(rows), self._known.answers))

    def weights(self, row: Row) -> np.ndarray:
        weights: np.ndarray = self._forest.weights(self._matrix([row]))[0]
        return weights

    def evidence(self, row: Row) -> pd.DataFrame:
        (x,) = self._matrix([row])
        percentile = 100 * (self._x < x).mean(0)
        return pd.DataFrame(
            {
                "feature": self._names,
                "value": x,
                "percentile": percentile,
                "contribution": self._forest.contributions(x),
                "meaning": [
                    f"{self._features.meaning(name)}: {value:.3g}, above {share:.0f}% of the known "
                    "models."
                    for name, value, share in zip(self._names, x, percentile, strict=True)
                ],
            }
        )

    def is_known(self, row: Row) -> bool:
        alike = np.isclose(self._x, self._matrix([row]), rtol=1e-2, atol=1e-3).mean(1).max()
        return bool(alike > 0.9 and len(self._names) >= 10)  # A few can match by chance.

    @cached_property
    def _novelty(self) -> Novelty:
        return Novelty(self._x, self._known.folds())

    def doubts(self, row: Row) -> list[str]:
        (x,) = self._matrix([row])
        found = unconverged(row.get(ID_CHECK, 1)) + self._novelty.doubts(x)
        if np.mean((x < self._x.min(0)) | (x > self._x.max(0))) > 0.25:
            found.append("Over a quarter of its features lie outside the known models' range.")
        return found
