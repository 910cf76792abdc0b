"""The estimator for features: a forest, and intervals from the models that share its leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError
from workbench.forecast.estimator import Estimator
from workbench.forecast.features import ID_CHECK, Features
from workbench.forecast.known import COVERAGE, Guess, Known, conformal

Row = Mapping[str, float]


class Forest:
    """Extremely randomised trees. A forecast is a weighted mean of known models' accuracies, and
    the same weights give its interval."""

    def __init__(self, x: np.ndarray, accuracy: np.ndarray) -> None:
        from sklearn.ensemble import ExtraTreesRegressor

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
        strings = None if answers is None else np.tensordot(weights, answers, 1).clip(0, 1)
        return Guess(mean, mean, np.minimum(low, mean), np.maximum(high, mean), strings)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """How far each feature moves one forecast from the mean, summed along the trees' paths."""
        total = np.zeros(len(x))
        for estimator in self.trees.estimators_:
            tree, path = estimator.tree_, estimator.decision_path(x[None]).indices
            np.add.at(total, tree.feature[path[:-1]], np.diff(tree.value[path, 0, 0]))
        return total / len(self.trees.estimators_)


class FeatureEstimator(Estimator):
    """A forest on the features whose names start with one of `prefixes`."""

    def __init__(
        self, features: Features, prefixes: tuple[str, ...], rows: Sequence[Row], known: Known
    ) -> None:
        self._features, self._names = features, [n for n in rows[0] if n.startswith(prefixes)]
        super().__init__(rows, known)
        self._forest = Forest(self._signatures, known.accuracy)

    def __str__(self) -> str:
        return f"{len(self._names)} features"

    def probe_accuracy(self, reading: Row) -> float:
        return reading.get(ID_CHECK, 1)

    def signatures(self, readings: Sequence[Row]) -> np.ndarray:
        try:
            return np.array([[row[name] for name in self._names] for row in readings], float)
        except KeyError as error:
            raise WorkbenchError(
                f"Every model needs the same features, but one has no {error.args[0]!r}."
            ) from None

    @cached_property
    def _folded(self) -> Guess:
        x, folds, accuracy = self._signatures, self.known.folds(), self.known.accuracy
        parts = [Forest(x[fit], accuracy[fit]).guess(x[test]) for fit, test in folds]
        return Guess.joined(parts, [test for _, test in folds])

    def held_out(self) -> np.ndarray:
        return self._folded.accuracy

    def usual_guess(self, readings: Sequence[Row]) -> Guess:
        """Widened by as much as the known models' own intervals fell short, when held out."""
        guess = self._forest.guess(self.signatures(readings), self.known.answers)
        if not self._features.calibrate:
            return guess
        folded, accuracy = self._folded, self.known.accuracy
        more = max(conformal(np.maximum(folded.low - accuracy, accuracy - folded.high)), 0)
        assert guess.low is not None and guess.high is not None
        return replace(guess, low=(guess.low - more).clip(0), high=(guess.high + more).clip(0, 1))

    def known_row(self, reading: Row) -> int | None:
        x, known = self.signatures([reading]), self._signatures
        if x.size < 10:  # A few numbers can match by chance, so they must match one model alone.
            (same,) = np.isclose(known, x, rtol=1e-5, atol=0).all(1).nonzero()
            return int(same[0]) if len(same) == 1 else None
        alike = np.isclose(known, x, rtol=1e-3, atol=1e-3 * known.std(0)).mean(1)
        return int(alike.argmax()) if alike.max() > 0.9 else None

    def weights(self, reading: Row) -> np.ndarray:
        return np.asarray(self._forest.weights(self.signatures([reading]))[0])

    def evidence(self, reading: Row) -> pd.DataFrame:
        (x,) = self.signatures([reading])
        percentile = 100 * (self._signatures < x).mean(0)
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
