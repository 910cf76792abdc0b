"""The predictors that a forecaster must beat.

Each is a function of three things: what it reads from the known models, their measured
OOD behaviour, and what it reads from the new models.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.heads import own_heads
from workbench.forecasting.known import CLASS_BOUNDARY, Guess, Known
from workbench.population.population import Population

_N_TREES = 300
_TIE_DIGITS = 12
"""Means are rounded to this many places, so that equal ones tie in a ranking."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """One way to forecast, with what it reads from each model."""

    inputs: np.ndarray
    """An entry for each model."""
    guess: Callable[[np.ndarray, Known, np.ndarray], Guess]
    by_setting: bool = False
    """Whether it reads nothing but the settings."""
    slow: bool = False
    """Whether it is too slow to fit on each of the fifty random splits."""


def _classify_and_regress(
    classifier: Any, regressor: Any, known_inputs: np.ndarray, known: Known, new_inputs: np.ndarray
) -> Guess:
    """The classifier ranks the new models, and the regressor forecasts their accuracy.

    The papers' authors only classify. The regressor gives their predictors an error too.
    """
    is_above = known.accuracy >= CLASS_BOUNDARY
    if is_above.any() and not is_above.all():
        score = classifier.fit(known_inputs, is_above).predict_proba(new_inputs)[:, 1]
    else:  # A classifier cannot be fitted on one class, so all the models tie.
        score = np.zeros(len(new_inputs))
    accuracy = regressor.fit(known_inputs, known.accuracy).predict(new_inputs)
    return Guess(score, accuracy.clip(0, 1))


def hyperparameters(known_inputs: np.ndarray, known: Known, new_inputs: np.ndarray) -> Guess:
    """A linear model of the settings, in which each value of each setting has its own effect."""
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    def one_hot(model: Any) -> Any:
        return make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), model)

    classifier = one_hot(LogisticRegression())
    regressor = one_hot(LinearRegression())
    return _classify_and_regress(classifier, regressor, known_inputs, known, new_inputs)


def setting_mean(known_settings: np.ndarray, known: Known, new_settings: np.ndarray) -> Guess:
    """For each new model, the mean accuracy and answers of the known runs with its setting.

    If no known run has that setting, the means are over all the known runs.
    """
    is_peer = new_settings[:, None] == known_settings
    has_no_peer = ~is_peer.any(1)
    is_peer[has_no_peer] = True
    weights = is_peer / is_peer.sum(1, keepdims=True)
    accuracy = (weights @ known.accuracy).round(_TIE_DIGITS)
    votes = np.tensordot(weights, known.answers, 1).round(_TIE_DIGITS)
    return Guess(accuracy, accuracy, strings=votes)


def one_number(known_values: np.ndarray, known: Known, new_values: np.ndarray) -> Guess:
    """Rank the models by a number that should rise with OOD accuracy, and forecast by a line."""
    from sklearn.linear_model import LinearRegression

    line = LinearRegression().fit(known_values[:, None], known.accuracy)
    return Guess(new_values, line.predict(new_values[:, None]).clip(0, 1))


def random_forest(known_inputs: np.ndarray, known: Known, new_inputs: np.ndarray) -> Guess:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    options = {"min_samples_leaf": 2, "max_features": "sqrt", "random_state": 0}
    classifier = RandomForestClassifier(_N_TREES, **options)
    regressor = RandomForestRegressor(_N_TREES, **options)
    return _classify_and_regress(classifier, regressor, known_inputs, known, new_inputs)


def largest_score(pop: Population, head_type: str) -> pd.Series:
    """For each run, its trained heads' highest score for this type on ID strings, or else 0."""
    largest = own_heads(pop, "id").groupby("run_id")[head_type].max()
    return pop.runs["run_id"].map(largest).fillna(0)


def _comparable_tensors(names: Sequence[str]) -> list[str]:
    """The tensors outside the blocks, then the first block's, then the last block's.

    A single block is listed twice, so that models of every depth give equally many names.
    """
    layers = [int(name.split(".")[1]) for name in names if name.startswith("blocks.")]
    chosen = sorted(name for name in names if not name.startswith("blocks."))
    for layer in min(layers), max(layers):
        chosen += sorted(name for name in names if name.startswith(f"blocks.{layer}."))
    return chosen


def weight_statistics(pop: Population) -> Float[np.ndarray, "run statistic"]:
    """The mean, variance, extremes and quartiles of tensors, after Unterthiner et al. (2020).

    Of the blocks, only the first and the last count, so that every depth gives as many numbers.
    """
    quantile_levels = np.linspace(0, 1, 5)
    rows = []
    for run_id in pop.runs["run_id"]:
        weights = pop.weights(run_id)
        row = []
        for name in _comparable_tensors(list(weights)):
            tensor = weights[name].astype(np.float32)
            row += [tensor.mean(), tensor.var(), *np.quantile(tensor, quantile_levels)]
        rows.append(row)
    return np.array(rows)


def baselines(pops: Sequence[Population], models: Known) -> dict[str, Predictor]:
    """Every baseline, by name. `models` are the runs of all of `pops`, in order."""
    settings = models.runs[models.settings]
    setting_codes = settings.apply(lambda column: pd.factorize(column, sort=True)[0]).to_numpy()
    statistics = np.concatenate([weight_statistics(pop) for pop in pops])
    predictors = {
        "hyperparameters": Predictor(setting_codes, hyperparameters, by_setting=True),
        "setting's mean": Predictor(models.setting, setting_mean, by_setting=True),
        "weight statistics": Predictor(statistics, random_forest, slow=True),
    }
    if pops[0].task.featured_types:  # The first of them is the task's main type of head.
        head_type = pops[0].task.featured_types[0]
        scores = np.concatenate([largest_score(pop, head_type) for pop in pops])
        predictors[f"largest {head_type} score"] = Predictor(scores, one_number)
    return predictors
