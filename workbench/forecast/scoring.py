"""Scoring the predictors on models that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.runs import base
from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.forecast import schemes
from workbench.forecast.baselines import largest_score
from workbench.forecast.caching import content_keys
from workbench.forecast.evidence import BLIND, Evidence, blind, choose_evidence, families
from workbench.forecast.features import hand_built
from workbench.forecast.known import Known
from workbench.forecast.metrics import MEASURES, summarise
from workbench.forecast.predictors import cross_validate, predictors, title
from workbench.forecast.schemes import HELD_OUT, HELD_OUT_WITHIN
from workbench.population import derived
from workbench.population.joining import concat
from workbench.population.population import Population

__all__ = ["HELD_OUT", "HELD_OUT_WITHIN", "ForecastScores", "cached_scores"]
__all__ += ["cached_test_scores", "score_forecasts"]

SCORES_VERSION = 3
"""Raise this with any change to the forest, the baselines or the schemes: it is in the cache
key."""
_FEWEST_RUNS = 10


@dataclass(frozen=True, eq=False)
class ForecastScores:
    table: pd.DataFrame
    """A row per scheme, predictor and group of models. Each of these has a 95% interval over seeds:
    `auroc`, NaN where no fold has both classes; the mean absolute error `mae`; `spearman` within
    settings; and `strings_right`, the share of the models' answers to OOD strings that were
    foreseen. `coverage` is that of our 80% intervals. `held_out` marks the schemes that score only
    another population, or only init seeds which the design of the features never saw."""
    forecasts: pd.DataFrame
    """A row per scored run: the `forecast` of `predictor`, and its interval. It was made without
    the run's init seed; with `test`, without its whole population."""
    predictor: str = ""
    task: Task | None = None


class _Contest:
    """Who is scored on which models, and where the result is kept."""

    def __init__(
        self, pop: Population, test: Population | None, evidence: object, features: object
    ) -> None:
        pop.require_attention("A forecast")
        self.pop, self.test, self.pops = pop, test, [pop] if test is None else [pop, test]
        self.featured = choose_evidence(pop, evidence, features)
        self.built = hand_built(pop) if self._is_usual or _can_build(pop) else None
        ours = families(self.built) if self.built else {}
        if test is not None or not ours:
            ours[BLIND] = blind(pop)
        self.ours: list[Evidence] = list((ours | {self.featured.name: self.featured}).values())
        # The authors' comparison stands alone, unless something is added to it.
        self.plain = self.built is not None and len(self.ours) == len(self.built.families)

    @property
    def _is_usual(self) -> bool:
        return getattr(self.featured.reader, "design_seeds", None) is not None

    @cached_property
    def key(self) -> str | None:
        parts: list[object] = []
        readers = {id(e.reader): e.reader for e in self.ours}.values()
        for pop in self.pops:
            if None in (keys := [reader.keys(pop) for reader in readers]):
                return None
            runs, inputs = base(pop.drop_columns(*pop.measured)), pop.runs[pop.settings]
            scores = {name: largest_score(pop, name) for name in pop.task.featured_types[:1]}
            parts += [list(keys[0].values()), _plain(runs), _plain(inputs.assign(**scores))]  # type: ignore[union-attr]
            if not self.plain:
                parts += [keys, pop.data_fingerprint, [e.name for e in self.ours]]
        usual = self.plain and self.featured.name == self.ours[-1].name
        return derived.key_of(SCORES_VERSION, *parts, *([] if usual else [self.featured.name]))

    def result(self, table: pd.DataFrame, forecasts: pd.DataFrame) -> ForecastScores:
        ends = [name + end for name in MEASURES for end in ("", "_low", "_high")]
        table = table.assign(**{name: np.nan for name in ends if name not in table})
        return ForecastScores(table, forecasts, title(self.featured), self.pop.task)

    def load(self) -> ForecastScores | None:
        stored = self.key and derived.load(self.pops[-1].store, "scores", self.key)
        return self.result(*map(pd.DataFrame, stored)) if stored else None

    def models(self) -> Known:
        known = Known.of(self.pop)
        if self.test is None:
            return known
        both = concat({"known": self.pop, "new": self.test})
        ids = [*self.pop.runs["run_id"], *self.test.runs["run_id"]]
        answers = np.zeros((len(self.test), known.answers.shape[1]), bool)
        if self.same_strings:
            answers = Known.of(self.test).answers
        runs = base(both).drop(columns="source").assign(run_id=ids)
        return Known(runs, both.settings, np.vstack([known.answers, answers]))

    @property
    def same_strings(self) -> bool:
        return all(pop.data.ood.strings == self.pop.data.ood.strings for pop in self.pops)

    def plan(self, models: Known) -> list[schemes.Fold]:
        if self.test is not None:
            return schemes.folds_across(models, len(self.pop))
        plan = schemes.folds(models, self.built.design_seeds if self.built else None)
        return schemes.random_folds(models) + plan if self.built or not plan else plan


def _can_build(pop: Population) -> bool:
    try:
        return hand_built(pop) is not None
    except WorkbenchError:  # The training set is too small for them.
        return False


def _plain(table: pd.DataFrame) -> dict[str, Sequence[object]]:
    """JSON values. A seed that is missing is None."""
    return {
        name: [None if v is pd.NA else v for v in column.tolist()] for name, column in table.items()
    }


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
    return _Contest(pop, None, None, None).load()


def cached_test_scores(known: Population, new: Population) -> ForecastScores | None:
    """What `score_forecasts(known, test=new)` gives, if the `derived/` of `new` has it."""
    return _Contest(known, new, None, None).load()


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
    contest = _Contest(pop, test, evidence, features)
    if cached := contest.load():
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
    stored = [_plain(table), _plain(runs.join(ours[["forecast", "low", "high"]], how="inner"))]
    if cache and contest.key:
        derived.save(contest.pops[-1].store, "scores", contest.key, stored)
    return contest.result(*map(pd.DataFrame, stored))
