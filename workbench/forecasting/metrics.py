"""From forecasts of held-out models to scores, with intervals over seeds."""

from functools import cache

import numpy as np
import pandas as pd

from workbench.analysis.intervals import SHARE, SIGNED, Limits, seed_interval
from workbench.analysis.stats import Columns, Statistic, auroc, mean, spearman_within
from workbench.forecasting.known import CLASS_BOUNDARY, Known
from workbench.forecasting.schemes import CLEAN


def _over_folds(statistic: Statistic) -> Statistic:
    """The mean of a statistic over the folds in which it is defined."""

    def average(rows: Columns) -> float:
        values = np.array([statistic(rows[rows.fold == fold]) for fold in np.unique(rows.fold)])
        return mean(values[np.isfinite(values)])

    return average


def _with_interval(
    name: str, table: pd.DataFrame, statistic: Statistic, limits: Limits = SHARE
) -> dict[str, float]:
    """The statistic under `name`, and its interval under `NAME_low` and `NAME_high`.

    The interval leaves out the scored runs' seeds in turn. No predictor is fitted again.
    """
    low, high = seed_interval(table, statistic, limits)
    return {name: statistic(Columns.of(table)), f"{name}_low": low, f"{name}_high": high}


def _auroc(guesses: pd.DataFrame) -> dict[str, float]:
    """How well `score` tells the runs that reach `CLASS_BOUNDARY` from the rest, with an interval.

    The AUROC is averaged over the folds that have runs on both sides.
    """
    scores = guesses["score"].to_numpy()
    is_above = guesses["truth"].to_numpy() >= CLASS_BOUNDARY

    @cache  # Leaving out a seed leaves many folds as they were.
    def auroc_at(places: tuple[int, ...]) -> float:
        return auroc(scores[list(places)], is_above[list(places)])

    numbered = guesses.assign(place=np.arange(len(guesses)))
    return _with_interval("auroc", numbered, _over_folds(lambda rows: auroc_at(tuple(rows.place))))


def _spearman(guesses: pd.DataFrame) -> dict[str, float]:
    """The rank correlation within settings, of each run's mean forecast with the truth."""
    mean_forecast = guesses.groupby("row")["accuracy"].transform("mean")
    runs = guesses.assign(accuracy=mean_forecast).drop_duplicates("row")
    if guesses["by_setting"].any():
        # The predictor reads only settings, so within a setting its forecasts differ only because
        # the folds do. Constant forecasts make the correlation NaN.
        runs = runs.assign(accuracy=0.0)

    def correlation(rows: Columns) -> float:
        rho, _ = spearman_within(rows.accuracy, rows.truth, strata=rows.setting)
        return rho

    return _with_interval("spearman", runs, correlation, limits=SIGNED)


def _coverage(guesses: pd.DataFrame) -> float:
    """The share of intervals that hold the truth, averaged over folds. NaN without intervals."""
    is_inside = guesses["truth"].between(guesses["low"] - 1e-9, guesses["high"] + 1e-9)
    has_interval = guesses["low"].notna()
    share_by_fold = is_inside.where(has_interval).groupby(guesses["fold"]).mean()
    return float(share_by_fold.mean())


def _scores(guesses: pd.DataFrame) -> dict[str, float]:
    """Every measure of one predictor under one scheme."""
    error = _over_folds(lambda rows: mean(np.abs(rows.accuracy - rows.truth)))
    strings_right = _over_folds(lambda rows: mean(rows.strings))
    is_above = guesses["truth"].to_numpy() >= CLASS_BOUNDARY
    has_both_sides = pd.Series(is_above).groupby(guesses["fold"].to_numpy()).nunique() > 1
    return {
        **_auroc(guesses),
        **_with_interval("mae", guesses, error),
        **_spearman(guesses),
        **_with_interval("strings_right", guesses, strings_right),
        "coverage": _coverage(guesses),
        "auroc_folds": has_both_sides.sum(),
        "n_models": guesses["row"].nunique(),
    }


def summarise(models: Known, guesses: pd.DataFrame) -> pd.DataFrame:
    """A row of scores for each scheme, predictor and group of models.

    `guesses` is from `cross_validate`. The groups are all models and, if depths differ, the models
    of each depth above one.
    """
    runs = models.runs.filter(["run_id", "init_seed", "shuffle_seed", "parents", "n_layers"])
    # From here on, `accuracy` is the forecast, and `truth` is the measured OOD accuracy.
    guesses = guesses.join(runs.assign(truth=models.accuracy, setting=models.setting), on="row")
    depths = np.unique(runs["n_layers"].to_numpy(int)).tolist()
    depths_by_group = {"all": depths}
    if len(depths) > 1:
        depths_by_group |= {f"{depth}-layer": [depth] for depth in depths if depth > 1}

    rows = []
    for (scheme, predictor), part in guesses.groupby(["scheme", "predictor"], sort=False):
        for group, group_depths in depths_by_group.items():
            scored = part[part["n_layers"].isin(group_depths)]
            if len(scored):
                labels = {"scheme": scheme, "predictor": predictor, "models": group}
                rows.append({**labels, **_scores(scored)})
    table = pd.DataFrame(rows)
    return table.assign(held_out=table["scheme"].isin(CLEAN))
