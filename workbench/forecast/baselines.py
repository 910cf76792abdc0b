"""The predictors that a forecaster must beat. Each gets the known models' inputs and outcomes, and
the new models' inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.heads import own_heads
from workbench.forecast.known import CLASS_BOUNDARY, Guess, Known
from workbench.population.population import Population


@dataclass(frozen=True, eq=False)
class Predictor:
    inputs: np.ndarray
    """An entry per model."""
    guess: Callable[[np.ndarray, Known, np.ndarray], Guess]
    by_setting: bool = False
    """Whether it reads nothing but the settings."""
    slow: bool = False
    """Whether to spare it the fifty random splits."""


def _classify_and_regress(
    classifier: Any, regressor: Any, x: np.ndarray, known: Known, new: np.ndarray
) -> Guess:
    """The authors only classify. The regression counterpart gives their predictor an error too."""
    above, score = known.accuracy >= CLASS_BOUNDARY, np.zeros(len(new))
    if above.any() and not above.all():
        score = classifier.fit(x, above).predict_proba(new)[:, 1]
    return Guess(score, regressor.fit(x, known.accuracy).predict(new).clip(0, 1))


def hyperparameters(x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    """Each setting's values, one-hot, with effects that add."""
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    classifier, regressor = (
        make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), kind())
        for kind in (LogisticRegression, LinearRegression)
    )
    return _classify_and_regress(classifier, regressor, x, known, new)


def setting_mean(x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    """The mean of the known runs with the same setting; if there is none, of all."""
    same = new[:, None] == x
    same[~same.any(1)] = True
    weights = same / same.sum(1, keepdims=True)
    mean = (weights @ known.accuracy).round(12)
    return Guess(mean, mean, strings=np.tensordot(weights, known.answers, 1).round(12))


def one_number(x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    """A number that should rise with OOD accuracy ranks the models, and a line scales it."""
    from sklearn.linear_model import LinearRegression

    line = LinearRegression().fit(x[:, None], known.accuracy)
    return Guess(new, line.predict(new[:, None]).clip(0, 1))


def random_forest(x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    options = {"min_samples_leaf": 2, "max_features": "sqrt", "random_state": 0}
    forests = RandomForestClassifier(300, **options), RandomForestRegressor(300, **options)
    return _classify_and_regress(*forests, x, known, new)


def largest_score(pop: Population, head_type: str) -> pd.Series:
    """Each run's highest ID score of any head."""
    best = own_heads(pop, "id").groupby("run_id")[head_type].max()
    return pop.runs["run_id"].map(best).fillna(0)


def weight_statistics(pop: Population) -> np.ndarray:
    """After Unterthiner et al. (2020): the mean, variance and quartiles of each tensor. Depths
    differ, so of the stored blocks only the first and the last count."""
    rows = []
    for weights in map(pop.weights, pop.runs["run_id"]):
        layers = [int(name.split(".")[1]) for name in weights if name.startswith("blocks.")]
        names = sorted(name for name in weights if not name.startswith("blocks."))
        for layer in min(layers), max(layers):
            names += sorted(name for name in weights if name.startswith(f"blocks.{layer}."))
        tensors = (weights[name].astype(np.float32) for name in names)
        rows.append([[t.mean(), t.var(), *np.quantile(t, np.linspace(0, 1, 5))] for t in tensors])
    return np.reshape(rows, (len(pop), -1))


def baselines(pops: Sequence[Population], models: Known) -> dict[str, Predictor]:
    """By name. `models` are the runs of `pops`, in order."""
    codes = models.runs[models.settings].apply(lambda column: pd.factorize(column, sort=True)[0])
    statistics = np.concatenate([weight_statistics(pop) for pop in pops])
    found = {
        "hyperparameters": Predictor(codes.to_numpy(), hyperparameters, by_setting=True),
        "setting's mean": Predictor(models.setting, setting_mean, by_setting=True),
        "weight statistics": Predictor(statistics, random_forest, slow=True),
    }
    for name in pops[0].task.featured_types[:1]:
        scores = np.concatenate([largest_score(pop, name) for pop in pops])
        found[f"largest {name} score"] = Predictor(scores, one_number)
    return found
