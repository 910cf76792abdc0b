"""From forecasts of held-out models to scores, with intervals over seeds."""

from functools import cache

import numpy as np
import pandas as pd

from workbench.analysis.intervals import SHARE, SIGNED, seed_interval
from workbench.analysis.stats import Columns, Statistic, auroc, mean, spearman_within
from workbench.forecast.known import CLASS_BOUNDARY, Known
from workbench.forecast.schemes import CLEAN


def _scores(guesses: pd.DataFrame) -> dict[str, float]:
    """The intervals leave out the scored runs' seeds in turn, with the fitted predictors fixed."""
    score, above = guesses["score"].to_numpy(), guesses["truth"].to_numpy() >= CLASS_BOUNDARY
    guesses = guesses.assign(place=np.arange(len(guesses)))
    ranked = cache(lambda *places: auroc(score[[*places]], above[[*places]]))

    def over_folds(statistic: Statistic) -> Statistic:
        def average(t: Columns) -> float:
            values = np.array([statistic(t[t.fold == fold]) for fold in np.unique(t.fold)])
            return mean(values[np.isfinite(values)])

        return average

    runs = guesses.assign(accuracy=guesses.groupby("row")["accuracy"].transform("mean"))
    runs = runs.drop_duplicates("row")
    if guesses["by_setting"].any():  # Only the folds would tell runs of one setting apart.
        runs = runs.assign(accuracy=0.0)
    measures = {
        "auroc": (guesses, over_folds(lambda t: ranked(*t.place)), SHARE),
        "mae": (guesses, over_folds(lambda t: mean(np.abs(t.accuracy - t.truth))), SHARE),
        "spearman": (runs, lambda t: spearman_within(t.accuracy, t.truth, t.setting)[0], SIGNED),
        "strings_right": (guesses, over_folds(lambda t: mean(t.strings)), SHARE),
    }
    row = {}
    for name, (table, statistic, limits) in measures.items():
        row[name] = statistic(Columns.of(table))
        row[f"{name}_low"], row[f"{name}_high"] = seed_interval(table, statistic, limits)
    held = guesses["truth"].between(guesses["low"] - 1e-9, guesses["high"] + 1e-9)
    row["coverage"] = held.where(guesses["low"].notna()).groupby(guesses["fold"]).mean().mean()
    both = pd.Series(above).groupby(guesses["fold"].to_numpy()).nunique() > 1
    return {**row, "auroc_folds": both.sum(), "n_models": len(runs)}


def summarise(models: Known, guesses: pd.DataFrame) -> pd.DataFrame:
    """A row per scheme, predictor and group of models."""
    runs = models.runs.filter(["run_id", "init_seed", "shuffle_seed", "parents", "n_layers"])
    guesses = guesses.join(runs.assign(truth=models.accuracy, setting=models.setting), "row")
    depths = np.unique(runs["n_layers"].to_numpy(int))
    groups = {"all": depths, **{f"{n}-layer": [n] for n in depths if n > 1 and len(depths) > 1}}
    table = pd.DataFrame(
        {"scheme": scheme, "predictor": predictor, "models": name, **_scores(some)}
        for (scheme, predictor), part in guesses.groupby(["scheme", "predictor"], sort=False)
        for name, chosen in groups.items()
        if len(some := part[part["n_layers"].isin(chosen)])
    )
    return table.assign(held_out=table["scheme"].isin(CLEAN))
