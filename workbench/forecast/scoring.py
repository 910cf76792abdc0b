"""Scoring the predictors on models that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.forecast import schemes
from workbench.forecast.caching import content_keys
from workbench.forecast.contest import Contest, json_columns
from workbench.forecast.metrics import MEASURES, summarise
from workbench.forecast.predictors import cross_validate, predictors, title
from workbench.forecast.schemes import HELD_OUT, HELD_OUT_WITHIN
from workbench.population.population import Population
from workbench.store import cache

__all__ = ["HELD_OUT", "HELD_OUT_WITHIN", "ForecastScores", "cached_scores"]
__all__ += ["cached_test_scores", "score_forecasts"]

_FEWEST_RUNS = 10


@dataclass(frozen=True, eq=False)
class ForecastScores:
    """What `score_forecasts` returns.

    Attributes:
        table: A row per scheme, predictor and group of models. Each of these has a 95% interval
            over seeds: `auroc`, NaN where no fold has both classes; the mean absolute error `mae`;
            `spearman` within settings; and `strings_right`, the share of the models' answers to
            OOD strings that were foreseen. `coverage` is that of our 80% intervals. `held_out`
            marks the schemes that score only another population, or only init seeds which the
            design of the features never saw.
        forecasts: A row per scored run: the `forecast` of `predictor`, and its interval. It was
            made without the run's init seed; with `test`, without its whole population.
    """

    table: pd.DataFrame
    forecasts: pd.DataFrame
    predictor: str = ""
    task: Task | None = None


def _result(contest: Contest, stored: Sequence[Any]) -> ForecastScores:
    """From the two tables' columns. Scores from an earlier release lack some measures."""
    table, forecasts = map(pd.DataFrame, stored)
    names = [name + end for name in MEASURES for end in ("", "_low", "_high")]
    table = table.assign(**{name: np.nan for name in names if name not in table})
    return ForecastScores(table, forecasts, title(contest.featured), contest.pops[0].task)


def _cached(contest: Contest) -> ForecastScores | None:
    stored = contest.key and cache.load(contest.pops[-1].store, "scores", contest.key)
    return _result(contest, stored) if stored else None


def _check(pop: Population, test: Population | None) -> None:
    if len(pop) < _FEWEST_RUNS:
        raise WorkbenchError(
            f"Scoring forecasts needs {_FEWEST_RUNS} runs; there are {len(pop)}. Train more "
            "replicates first."
        )
    if test is None:
        return
    if not isinstance(test, Population) or not len(test):
        raise WorkbenchError(f"`test` must be a population with runs, not {test!r:.80}.")
    test.require_attention("A forecast")
    if test.task.alphabet != pop.task.alphabet or list(test.task.rules) != list(pop.task.rules):
        raise WorkbenchError(
            f"`test` needs the same symbols, length and rules: {test.task!r} is not {pop.task!r}."
        )
    fitted = set(content_keys(pop).values())
    if both := [run_id for run_id, key in content_keys(test).items() if key in fitted]:
        raise WorkbenchError(
            f"{len(both)} of the models to score are among those to fit on, such as {both[0]}. "
            "That would be no test: leave them out of one side, with query."
        )


def cached_scores(pop: Population) -> ForecastScores | None:
    """What `score_forecasts(pop)` gives, if `derived/` has it for exactly these runs."""
    return _cached(Contest(pop, None, None, None))


def cached_test_scores(known: Population, new: Population) -> ForecastScores | None:
    """What `score_forecasts(known, test=new)` gives, if the `derived/` of `new` has it."""
    return _cached(Contest(known, new, None, None))


def score_forecasts(
    pop: Population,
    *,
    test: Population | None = None,
    evidence: str | Sequence[str] | None = None,
    features: Any = None,
    cache: bool = True,
    workers: int | None = None,
    progress: bool = True,
) -> ForecastScores:
    """Our forecasters beside the baselines, on models that none of them was fitted on.

    It takes minutes, once: the result is cached in the scored population's `derived/`.

    Args:
        pop: The models to fit on. Without `test`, parts of it are held out in turn.
        test: Other models of the same task, to score. The blind forecaster then always takes part.
        evidence: One more forecaster to score, as for `fit_forecaster`. `forecasts` are then its.
        features: Likewise.
        cache: Whether to write to `derived/`.
        workers: Processes for the models that have not been read yet.
        progress: Whether to show progress bars.
    """
    _check(pop, test)
    contest = Contest(pop, test, evidence, features)
    if cached := _cached(contest):
        return cached
    models = contest.models()
    if not (plan := contest.plan(models)):
        raise WorkbenchError(
            "Scoring forecasts needs two settings, two init seeds or both classes."
        )
    options: dict[str, Any] = {"cache": cache, "workers": workers, "progress": progress}
    chosen = predictors(contest.pops, models, contest.ours, not contest.plain, **options)
    guesses = cross_validate(models, chosen, plan, progress)
    if not contest.same_strings:
        guesses["strings"] = np.nan
    new = guesses["scheme"] == schemes.NEW
    within = guesses[new].assign(scheme=schemes.NEW_WITHIN, fold=lambda t: models.setting[t["row"]])
    table = summarise(models, pd.concat([guesses[new], within, guesses[~new]]))
    ours = guesses[new | (guesses["scheme"] == schemes.UNSEEN_SEED)].set_index("row")
    ours = ours[ours["predictor"] == title(contest.featured)].rename(
        columns={"accuracy": "forecast"}
    )
    runs = models.runs.drop(columns=[*pop.measured, *contest.pops[-1].measured], errors="ignore")
    stored = [
        json_columns(table),
        json_columns(runs.join(ours[["forecast", "low", "high"]], how="inner")),
    ]
    if cache and contest.key:
        cache.save(contest.pops[-1].store, "scores", contest.key, stored)
    return _result(contest, stored)
