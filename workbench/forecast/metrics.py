"""From forecasts of held-out models to scores, with intervals over seeds."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.intervals import SHARE, SIGNED, jackknife_interval, without_each
from workbench.forecast.known import CLASS_BOUNDARY, Known
from workbench.forecast.schemes import CLEAN
from workbench.store.spec import SEEDS

Weights = Float[np.ndarray, "weighting run"]
"""1 for the runs that count, and 0 for the others."""
MEASURES = {"auroc": SHARE, "mae": SHARE, "spearman": SIGNED, "strings_right": SHARE}


def _fold_scores(guesses: pd.DataFrame, truth: np.ndarray, weights: Weights) -> np.ndarray:
    """AUROC, error, strings right and coverage of one fold: (4, weighting)."""
    rows, score = guesses["row"].to_numpy(), guesses["score"].to_numpy()
    actual, w = truth[rows], weights[:, rows]
    above = actual >= CLASS_BOUNDARY
    wins = (np.sign(score[above, None] - score[~above]) + 1) / 2
    pairs = w[:, above].sum(1) * w[:, ~above].sum(1)
    low, high = guesses["low"].to_numpy(), guesses["high"].to_numpy()
    inside = np.where(np.isnan(low), np.nan, (low - 1e-9 <= actual) & (actual <= high + 1e-9))
    each = np.abs(guesses["accuracy"].to_numpy() - actual), guesses["strings"].to_numpy(), inside
    auroc = ((w[:, above] @ wins) * w[:, ~above]).sum(1) / pairs
    return np.array([auroc, *(w @ values / w.sum(1) for values in each)])


def spearmans(x: np.ndarray, y: np.ndarray, strata: np.ndarray, weights: Weights) -> np.ndarray:
    """`spearman_within` for each weighting, at once."""
    same = strata[:, None] == strata
    a, b = (
        weights * (weights @ (np.sign(v - v[:, None]) * same)) / (weights @ same + 1)
        for v in (x, y)
    )
    found: np.ndarray = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
    return found


def _group_scores(models: Known, guesses: pd.DataFrame) -> dict[str, float]:
    """The intervals leave out the scored runs' seeds in turn, with the fitted predictors fixed."""
    scored, truth = np.unique(guesses["row"]), models.accuracy
    remain = [without_each(models.runs.iloc[scored], seed) for seed in SEEDS]
    weights = np.ones((1 + sum(map(len, remain)), len(models)))
    weights[1:, scored] = np.vstack(remain)
    forecasts = guesses.groupby("row")["accuracy"].mean().to_numpy()
    with np.errstate(invalid="ignore"):
        each = np.array([_fold_scores(fold, truth, weights) for _, fold in guesses.groupby("fold")])
        auroc, error, strings, coverage = np.nansum(each, 0) / np.isfinite(each).sum(0)
        rho = spearmans(forecasts, truth[scored], models.setting[scored], weights[:, scored])
    if guesses["by_setting"].any():  # Only the folds would tell runs of one setting apart.
        rho = rho * np.nan
    row: dict[str, float] = {}
    for name, (whole, *values) in zip(MEASURES, (auroc, error, rho, strings), strict=True):
        by_init, by_shuffle = values[: len(remain[0])], values[len(remain[0]) :]
        low, high = jackknife_interval(whole, by_init, by_shuffle, MEASURES[name])
        row |= {name: whole, f"{name}_low": low, f"{name}_high": high}
    counts = {"auroc_folds": np.isfinite(each[:, 0, 0]).sum(), "n_models": len(scored)}
    return {**row, "coverage": coverage[0], **counts}


def summarise(models: Known, guesses: pd.DataFrame) -> pd.DataFrame:
    """A row per scheme, predictor and group of models."""
    depth = models.runs["n_layers"].to_numpy(int)
    groups = {"all": depth > 0, **{f"{n}-layer": depth == n for n in np.unique(depth[depth > 1])}}
    table = pd.DataFrame(
        {"scheme": scheme, "predictor": predictor, "models": name, **_group_scores(models, some)}
        for (scheme, predictor), part in guesses.groupby(["scheme", "predictor"], sort=False)
        for name, chosen in groups.items()
        if len(some := part[chosen[part["row"]]])
    )
    return table.assign(held_out=table["scheme"].isin(CLEAN))
