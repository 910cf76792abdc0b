"""The forecasting calls. They give `forecasting/` the hand-built features, if a task has some."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from workbench.errors import WorkbenchError, expect
from workbench.forecasting.evidence import choose_evidence
from workbench.forecasting.features import Features, as_features
from workbench.forecasting.forecaster import Forecaster
from workbench.forecasting.scores import Contest, ForecastScores
from workbench.papers.features import bracket_features
from workbench.papers.findings import is_brackets
from workbench.population.population import Population

OwnFeatures = Features | Callable[[Any], object] | None


def hand_built(pop: Population) -> Features | None:
    """The papers' features, for transformers trained from scratch on enough bracket strings.

    Any other population has no hand-built features, and gets None.
    """
    expect(pop, Population, "a population")
    if is_brackets(pop) and pop.architecture == "transformer" and not pop.task.alphabet.from_hub:
        with suppress(WorkbenchError):  # The training set is too small for them.
            return bracket_features(pop.data)
    return None


def fit_forecaster(
    pop: Population,
    evidence: str | Sequence[str] | None = None,
    *,
    features: OwnFeatures = None,
    cache: bool = True,
    workers: int | None = None,
    progress: bool = True,
) -> Forecaster:
    """Learn, from a population's measured OOD behaviour, to forecast that of other models.

    It warns if cross-validation finds the forecast no better than the settings alone.

    Args:
        pop: The known models. They may differ in depth and width, and may include edited ones.
        evidence: `blind` needs nothing about the task, and is the default. Where a task has
            hand-built features, the default is `both` of their families, `internals` and `outputs`.
            Or one or more columns that `pop.measure` added.
        features: Your own: a function from a model to a dict of numbers.
        cache: Whether to keep what is read from each known model in its folder's `derived/`.
        workers: Processes for the models that have not been read yet.
        progress: Whether to show a progress bar for them.
    """
    chosen = choose_evidence(pop, evidence, features, hand_built(pop))
    return Forecaster(pop, chosen, cache=cache, workers=workers, progress=progress)


def forecast_features(
    pop: Population,
    *,
    features: OwnFeatures = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row per run and a column per feature: by default, the task's hand-built ones.

    Features that have a `key`, as the hand-built ones do, are computed once and cached. Those of a
    bare function are computed each time.
    """
    expect(pop, Population, "a population")
    chosen = hand_built(pop) if features is None else as_features(features)
    if chosen is None:
        raise WorkbenchError(
            "Hand-built features are for transformers trained from scratch on enough bracket "
            "strings. Give features=function, or call fit_forecaster(pop), which needs none."
        )
    rows = chosen.of_runs(pop, workers=workers, progress=progress)
    return pd.DataFrame(rows, index=pd.Index(pop.runs["run_id"], name="run_id"))


def _contest(
    pop: Population, test: Population | None, evidence: object = None, features: object = None
) -> Contest:
    """The contest for these arguments of `score_forecasts`. Nothing is read or fitted yet."""
    task_features = hand_built(pop)
    featured = choose_evidence(pop, evidence, features, task_features)
    return Contest(pop, test, featured, task_features)


def score_forecasts(
    pop: Population,
    *,
    test: Population | None = None,
    evidence: str | Sequence[str] | None = None,
    features: OwnFeatures = None,
    cache: bool = True,
    workers: int | None = None,
    progress: bool = True,
) -> ForecastScores:
    """Our forecasters beside the baselines, on models that none of them was fitted on.

    It takes minutes. The result is cached in the scored population's `derived/`, unless measured
    columns or features without a `key` take part.

    Args:
        pop: The models to fit on. Without `test`, parts of it are held out in turn.
        test: Other models of the same task, to score. The blind forecaster then always takes part.
        evidence: One more forecaster to score, as for `fit_forecaster`. The result's `forecasts`
            are then this one's.
        features: Your own features to score, in the same way.
        cache: Whether to write to `derived/`.
        workers: Processes for the models that have not been read yet.
        progress: Whether to show progress bars.
    """
    contest = _contest(pop, test, evidence, features)
    return contest.scores(cache=cache, workers=workers, progress=progress)


def cached_scores(pop: Population, test: Population | None = None) -> ForecastScores | None:
    """What `score_forecasts(pop, test=test)` gives, if `derived/` has it for exactly these runs."""
    return _contest(pop, test).cached()
