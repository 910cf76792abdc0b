"""Scoring the predictors on models that they were not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit

from workbench.analysis.intervals import SHARE, jackknife_interval, without_each
from workbench.analysis.runs import base
from workbench.analysis.stats import SEEDS
from workbench.console import progress_bar
from workbench.errors import WorkbenchError
from workbench.forecast.estimators import CLASS_BOUNDARY, PREDICTORS
from workbench.forecast.features import feature_keys, forecast_features
from workbench.papers.features.probes import choose_probes
from workbench.population import derived
from workbench.population.population import Population

SCORES_VERSION = 3
"""Raise this with any change to the estimators or the schemes: it is part of the cache key."""
DEVELOPMENT_SEEDS = (365, 495, 109)
"""The only init seeds that features and estimators may be chosen on. That choice is frozen."""
HELD_OUT_SEEDS = (92, 105)
HELD_OUT, HELD_OUT_WITHIN = "held-out seeds", "held-out seeds, unseen setting"
"""The schemes that fit on the development seeds and score only the others."""
_SPLITS, _TEST_SHARE, _FEWEST_RUNS = 50, 120 / 270, 10
Folds = Iterator[tuple[str, np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class ForecastScores:
    table: pd.DataFrame
    """A row per scheme, predictor and group of models: the mean over folds of `auroc` and of the
    mean absolute error `mae`, each with a 95% interval over seeds, and the `coverage` of
    our 80% intervals. AUROC is NaN where no fold has both classes. `held_out` marks the schemes
    that score only init seeds which the forecaster's design never saw."""
    forecasts: pd.DataFrame
    """A row per run: our forecast for it, made with its init seed held out."""


def folds(runs: pd.DataFrame) -> Folds:
    """Each fold's scheme, training rows and test rows."""
    above = runs["ood_accuracy"].to_numpy() >= CLASS_BOUNDARY
    if min(above.sum(), (~above).sum()) >= 2:
        splitter = StratifiedShuffleSplit(
            _SPLITS, test_size=round(_TEST_SHARE * len(runs)), random_state=0
        )
        for train, test in splitter.split(above, above):
            yield "random splits", train, test
    settings = runs.groupby(["n_layers", "weight_decay"]).indices.values()
    inits = runs.groupby("init_seed").indices.values()
    for scheme, groups in ("unseen setting", settings), ("unseen init seed", inits):
        for test in groups:
            if len(test) < len(runs):
                yield scheme, np.setdiff1d(np.arange(len(runs)), test), test
    seeds = runs["init_seed"]
    if set(seeds) >= {*DEVELOPMENT_SEEDS, *HELD_OUT_SEEDS}:
        known, new = (np.flatnonzero(seeds.isin(s)) for s in (DEVELOPMENT_SEEDS, HELD_OUT_SEEDS))
        yield HELD_OUT, known, new
        for setting in settings:
            train, test = np.setdiff1d(known, setting), np.intersect1d(new, setting)
            if len(train) >= _FEWEST_RUNS and len(test):
                yield HELD_OUT_WITHIN, train, test


def cross_validate(runs: pd.DataFrame, inputs: pd.DataFrame, progress: bool) -> pd.DataFrame:
    """A row per fold, predictor and test run. `inputs` holds nothing measured on OOD strings."""
    accuracy, plan, parts = runs["ood_accuracy"].to_numpy(), list(folds(runs)), []
    with progress_bar("Scoring forecasts", len(plan), progress) as bar:
        for fold, (scheme, train, test) in enumerate(plan):
            for name, predictor in PREDICTORS.items():
                guess = predictor(inputs.iloc[train], accuracy[train], inputs.iloc[test])
                labels = {"scheme": scheme, "fold": fold, "predictor": name, "row": test}
                parts.append(pd.DataFrame({**labels, **vars(guess)}))
            bar.update()
    return pd.concat(parts, ignore_index=True)


def _fold_scores(guesses: pd.DataFrame, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """AUROC, error and coverage of one fold under each weighting of the runs: (3, weighting)."""
    rows, score = guesses["row"].to_numpy(), guesses["score"].to_numpy()
    actual, w = truth[rows], weights[:, rows].astype(float)
    above = actual >= CLASS_BOUNDARY
    wins = (np.sign(score[above, None] - score[~above]) + 1) / 2
    low, high = guesses["low"].to_numpy(), guesses["high"].to_numpy()
    inside = np.where(np.isnan(low), np.nan, (low - 1e-9 <= actual) & (actual <= high + 1e-9))
    with np.errstate(invalid="ignore"):
        auroc = ((w[:, above] @ wins) * w[:, ~above]).sum(1) / (
            w[:, above].sum(1) * w[:, ~above].sum(1)
        )
        error = w @ np.abs(guesses["accuracy"].to_numpy() - actual) / w.sum(1)
        return np.array([auroc, error, w @ inside / w.sum(1)])


def _group_scores(runs: pd.DataFrame, guesses: pd.DataFrame) -> dict[str, float]:
    """The intervals leave out the scored runs' seeds in turn, with the fitted predictors fixed."""
    scored = np.unique(guesses["row"])
    remain = [without_each(runs.iloc[scored], seed) for seed in SEEDS]
    weights = np.ones((1 + sum(map(len, remain)), len(runs)))
    weights[1:, scored] = np.vstack(remain)
    truth = runs["ood_accuracy"].to_numpy()
    scores = np.array([_fold_scores(fold, truth, weights) for _, fold in guesses.groupby("fold")])
    with np.errstate(invalid="ignore"):
        auroc, error, coverage = np.nansum(scores, 0) / np.isfinite(scores).sum(0)
    row: dict[str, float] = {}
    for name, (whole, *values) in ("auroc", auroc), ("mae", error):
        by_init, by_shuffle = values[: len(remain[0])], values[len(remain[0]) :]
        low, high = jackknife_interval(whole, by_init, by_shuffle, SHARE)
        row |= {name: whole, f"{name}_low": low, f"{name}_high": high}
    counts = {"auroc_folds": np.isfinite(scores[:, 0, 0]).sum(), "n_models": len(scored)}
    return {**row, "coverage": coverage[0], **counts}


def summarise(runs: pd.DataFrame, guesses: pd.DataFrame) -> pd.DataFrame:
    depth = runs["n_layers"].to_numpy()
    groups = {"all": depth > 0, **{f"{n}-layer": depth == n for n in np.unique(depth[depth > 1])}}
    table = pd.DataFrame(
        {"scheme": scheme, "predictor": predictor, "models": models, **_group_scores(runs, some)}
        for (scheme, predictor), part in guesses.groupby(["scheme", "predictor"], sort=False)
        for models, chosen in groups.items()
        if len(some := part[chosen[part["row"]]])
    )
    return table.assign(held_out=table["scheme"].isin([HELD_OUT, HELD_OUT_WITHIN]))


def _inputs_from_tables(pop: Population) -> pd.DataFrame:
    heads = pop.final_heads.query("split == 'id'").groupby("run_id")["hierarchical"].max()
    return pop.runs.set_index("run_id")[pop.settings].join(heads.fillna(0))


def _key(pop: Population) -> str:
    features = list(feature_keys(pop, choose_probes(pop.data)).values())
    tables = (table.to_dict("list") for table in (base(pop), _inputs_from_tables(pop)))
    return derived.key_of(SCORES_VERSION, features, *tables)


def cached_scores(pop: Population) -> ForecastScores | None:
    """The scores, if `derived/` has them for exactly these runs."""
    stored = derived.load(pop.store, "scores", _key(pop))
    return None if stored is None else ForecastScores(*map(pd.DataFrame, stored))


def score_forecasts(
    pop: Population, *, workers: int | None = None, progress: bool = True
) -> ForecastScores:
    """Our forecaster beside the authors' baselines, under each way of holding models out.

    It takes minutes, once: the result is cached in the folder's `derived/`.
    """
    pop.require_attention("A forecast")
    runs = base(pop)
    if len(runs) < _FEWEST_RUNS:
        raise WorkbenchError(f"Scoring forecasts needs {_FEWEST_RUNS} runs; there are {len(runs)}.")
    if next(folds(runs), None) is None:
        raise WorkbenchError(
            "Scoring forecasts needs two settings, two init seeds or both classes."
        )
    if cached := cached_scores(pop):
        return cached
    inputs = _inputs_from_tables(pop).join(
        forecast_features(pop, workers=workers, progress=progress)
    )
    guesses = cross_validate(runs, inputs, progress)
    ours = guesses.query("scheme == 'unseen init seed' and predictor == 'ours: both'")
    ours = ours.set_index("row")[["accuracy", "low", "high"]].rename(
        columns={"accuracy": "forecast"}
    )
    scores = ForecastScores(summarise(runs, guesses), runs.join(ours, how="inner"))
    derived.save(pop.store, "scores", _key(pop), [t.to_dict("list") for t in vars(scores).values()])
    return scores
