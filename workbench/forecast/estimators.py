"""Our estimator, and the authors' three baselines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from workbench.errors import WorkbenchError

CLASS_BOUNDARY = 0.5
"""AUROC asks whether OOD accuracy is at least this."""
COVERAGE = 0.8
FAMILIES = {
    "both": ("internals.", "outputs."),
    "internals": ("internals.",),
    "outputs": ("outputs.",),
}


def columns_of(features: pd.DataFrame, evidence: str) -> list[str]:
    if evidence not in FAMILIES:
        raise WorkbenchError(f"Unknown evidence {evidence!r}: choose from {', '.join(FAMILIES)}.")
    return [name for name in features if name.startswith(FAMILIES[evidence])]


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

    def forecast(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected accuracies, and the ends of their intervals."""
        weights, tail = self.weights(x), (1 - COVERAGE) / 2
        low, high = np.transpose(
            [
                np.quantile(self._accuracy, [tail, 1 - tail], weights=w, method="inverted_cdf")
                for w in weights
            ]
        )
        expected = weights @ self._accuracy
        return expected, np.minimum(low, expected), np.maximum(high, expected)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """How far each feature moves one forecast from the mean, summed along the trees' paths."""
        total = np.zeros(len(x))
        for estimator in self.trees.estimators_:
            tree, path = estimator.tree_, estimator.decision_path(x[None]).indices
            np.add.at(total, tree.feature[path[:-1]], np.diff(tree.value[path, 0, 0]))
        return total / len(self.trees.estimators_)


@dataclass(frozen=True)
class Guess:
    """`score` ranks the models for AUROC, and `accuracy` estimates the number itself."""

    score: np.ndarray
    accuracy: np.ndarray
    low: np.ndarray | float = np.nan
    high: np.ndarray | float = np.nan


Predictor = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame], Guess]
"""From the training rows, their OOD accuracies and the test rows. It sees nothing else."""


def _ours(evidence: str) -> Predictor:
    def predictor(train: pd.DataFrame, accuracy: np.ndarray, test: pd.DataFrame) -> Guess:
        names = columns_of(train, evidence)
        expected, low, high = Forest(train[names].to_numpy(), accuracy).forecast(
            test[names].to_numpy()
        )
        return Guess(expected, expected, low, high)

    return predictor


def _classify_and_regress(
    classifier: object, regressor: object, x: np.ndarray, accuracy: np.ndarray, new: np.ndarray
) -> Guess:
    """The authors only classify. The regression counterpart gives their predictor an error too."""
    above = accuracy >= CLASS_BOUNDARY
    score = np.zeros(len(new))
    if above.any() and not above.all():
        score = classifier.fit(x, above).predict_proba(new)[:, 1]  # type: ignore[attr-defined]
    return Guess(score, regressor.fit(x, accuracy).predict(new).clip(0, 1))  # type: ignore[attr-defined]


def _hyperparameters(train: pd.DataFrame, accuracy: np.ndarray, test: pd.DataFrame) -> Guess:
    names, kinds = ["n_layers", "n_heads", "weight_decay"], (LogisticRegression, LinearRegression)
    models = (
        make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), k())
        for k in kinds
    )
    return _classify_and_regress(*models, train[names].to_numpy(), accuracy, test[names].to_numpy())  # type: ignore[call-arg]


def _head_score(train: pd.DataFrame, accuracy: np.ndarray, test: pd.DataFrame) -> Guess:
    line = LinearRegression().fit(train[["hierarchical"]], accuracy)
    return Guess(test["hierarchical"].to_numpy(), line.predict(test[["hierarchical"]]).clip(0, 1))


def _blind(train: pd.DataFrame, accuracy: np.ndarray, test: pd.DataFrame) -> Guess:
    x, new = (table.filter(regex=r"^blind\.").to_numpy() for table in (train, test))
    options = {
        "n_estimators": 300,
        "min_samples_leaf": 2,
        "max_features": "sqrt",
        "random_state": 0,
    }
    forests = RandomForestClassifier(**options), RandomForestRegressor(**options)
    return _classify_and_regress(*forests, x, accuracy, new)


PREDICTORS: dict[str, Predictor] = {
    "hyperparameters": _hyperparameters,
    "largest hierarchical score": _head_score,
    "attention statistics": _blind,
    "ours: outputs": _ours("outputs"),
    "ours: internals": _ours("internals"),
    "ours: both": _ours("both"),
}
