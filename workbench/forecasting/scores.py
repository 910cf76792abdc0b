"""Our forecasters and the baselines, scored on models that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.runs import base
from workbench.console import progress_bar
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.task import Task
from workbench.errors import WorkbenchError, expect
from workbench.forecasting import schemes
from workbench.forecasting.activations import Reader
from workbench.forecasting.baselines import Predictor, baselines, largest_score, random_forest
from workbench.forecasting.evidence import BLIND, Evidence, blind, families
from workbench.forecasting.features import Features
from workbench.forecasting.known import Guess, Known
from workbench.forecasting.metrics import summarise
from workbench.forecasting.readings import content_keys
from workbench.population.population import Population
from workbench.population.run_table import OF_THE_FOLDER
from workbench.population.union import concat
from workbench.store import cache as derived

SCORES_VERSION = 4
"""Raise this with any change to the estimators, the baselines or the schemes: it is in the key."""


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


def _run_trial(models: Known, predictor: Predictor, trial: schemes.Trial) -> dict[str, Any]:
    """Fit a predictor and forecast the trial's test runs. Returns columns of a table.

    `low`, `high` and `strings` are NaN where the predictor gives no intervals or no answers.
    """
    _, fit, test = trial
    guess = predictor.guess(predictor.inputs[fit], models[fit], predictor.inputs[test])
    share_foreseen = np.nan
    if guess.strings is not None:
        share_foreseen = (guess.strings.argmax(2) == models.answers[test].argmax(2)).mean(1)
    return {
        "row": test,
        "score": guess.score,
        "accuracy": guess.accuracy,
        "low": np.nan if guess.low is None else guess.low,
        "high": np.nan if guess.high is None else guess.high,
        "strings": share_foreseen,
        "by_setting": predictor.by_setting,
    }


def cross_validate(
    models: Known, predictors: dict[str, Predictor], trials: Sequence[schemes.Trial], progress: bool
) -> pd.DataFrame:
    """A row for each fold, predictor and scored run.

    `row` is the run's place in `models`, and `strings` is the share of its answers that were
    foreseen. A slow predictor skips the random splits, unless there is no other scheme.
    """
    has_other_schemes = any(trial.scheme != schemes.RANDOM for trial in trials)
    tables = []
    with progress_bar("Scoring forecasts", len(trials), progress) as bar:
        for fold, trial in enumerate(trials):
            for name, predictor in predictors.items():
                if predictor.slow and trial.scheme == schemes.RANDOM and has_other_schemes:
                    continue
                labels = {"scheme": trial.scheme, "fold": fold, "predictor": name}
                tables.append(pd.DataFrame({**labels, **_run_trial(models, predictor, trial)}))
            bar.update()
    return pd.concat(tables, ignore_index=True)


def _fit_and_guess(
    evidence: Evidence, known_readings: np.ndarray, known: Known, new_readings: np.ndarray
) -> Guess:
    """Fit one of our forecasters, and forecast. With `evidence` bound, it is `Predictor.guess`."""
    return evidence.fit(list(known_readings), known).guess(list(new_readings))


def _without_own_head_types(pop: Population) -> Population:
    """Drop the head types that a user scored, which another population may lack."""
    own_types = [name for name in pop.head_types if name not in pop.task.type_names]
    return pop.with_tables(heads=pop.heads.drop(columns=own_types))


def _require_enough_runs(pop: Population) -> None:
    """Refuse models without attention, and too few runs to both fit on and score."""
    pop.require_attention("A forecast")
    if len(pop) < 2 * FEWEST_RUNS:
        raise WorkbenchError(
            f"Scoring forecasts needs {2 * FEWEST_RUNS} runs; there are {len(pop)}. Train more "
            "replicates first."
        )


def _require_fair_test(pop: Population, test: Population) -> None:
    """The models to score must be of the same task as those to fit on, and not among them."""
    expect(test, Population, "a population as `test`")
    if not len(test):
        raise WorkbenchError("`test` has no runs.")
    test.require_attention("A forecast")
    test.require_ood("Scoring forecasts")
    is_same_task = (
        test.task.alphabet == pop.task.alphabet
        and list(test.task.rules) == list(pop.task.rules)
        and test.classes == pop.classes
    )
    if not is_same_task:
        raise WorkbenchError(
            f"`test` needs the same symbols, length and rules: {test.task!r} is not {pop.task!r}."
        )
    fitted_keys = set(content_keys(pop).values())
    in_both = [run_id for run_id, key in content_keys(test).items() if key in fitted_keys]
    if in_both:
        raise WorkbenchError(
            f"{len(in_both)} of the models to score are among those to fit on, such as "
            f"{in_both[0]}. That would be no test: leave them out of one side, with query."
        )


def _with_folds_within_settings(guesses: pd.DataFrame, models: Known) -> pd.DataFrame:
    """The guesses, with any of the scheme `NEW` repeated as `NEW_WITHIN`, a fold per setting.

    `summarise` averages over folds, so under `NEW_WITHIN` it compares only models of one setting.
    """
    is_new = guesses["scheme"] == schemes.NEW
    of_new = guesses[is_new]
    within_settings = of_new.assign(scheme=schemes.NEW_WITHIN, fold=models.setting[of_new["row"]])
    return pd.concat([of_new, within_settings, guesses[~is_new]])


class Contest:
    """Our forecasters and the baselines, with the models that they are all scored on.

    Args:
        pop: The models to fit on. Without `test`, parts of it are held out in turn.
        test: The models to score.
        featured: The forecaster whose forecast of each run is kept.
        hand_built: The task's hand-built features. Each of their families takes part.
    """

    def __init__(
        self,
        pop: Population,
        test: Population | None,
        featured: Evidence,
        hand_built: Features | None,
    ) -> None:
        _require_enough_runs(pop)
        if test is not None:
            _require_fair_test(pop, test)
        self._pop = pop
        self._test = test
        self._pops = [pop] if test is None else [pop, test]
        self._scored = pop if test is None else test
        self._hand_built = hand_built

        forecasters = families(hand_built) if hand_built else {}
        if test is not None or not forecasters:
            forecasters[BLIND] = blind(pop)
        forecasters[featured.name] = featured
        self._forecasters = {f"ours: {name}": each for name, each in forecasters.items()}
        self._featured = f"ours: {featured.name}"
        # Families of features share a reader, and each model is read only once for them all.
        self._readers = list(dict.fromkeys(each.reader for each in forecasters.values()))

    @cached_property
    def _key(self) -> str | None:
        """The scores' cache key, or None if some features have no cache key of their own.

        It covers the runs, the data and the forecasters. The options of the hand-built features are
        part of our code, so `SCORES_VERSION` stands for those.
        """
        parts: list[object] = [self._featured, list(self._forecasters)]
        for reader in self._readers:
            if isinstance(reader, Features) and reader is not self._hand_built:
                parts.append(reader.scoring_options)
        for pop in self._pops:
            keys_by_reader = [reader.keys(pop) for reader in self._readers]
            if None in keys_by_reader:
                return None
            design = pop.runs.filter([*pop.factors, "init_seed", "shuffle_seed", "parents"])
            parts += [
                [sorted(keys.items()) for keys in keys_by_reader if keys],
                design.to_json(),
                # What a baseline reads of the main head type, if the task has one.
                [largest_score(pop, name).tolist() for name in pop.task.featured_types[:1]],
                pop.data_fingerprint,
                pop.runs["ood_accuracy"].tolist(),
            ]
        return derived.key_of(SCORES_VERSION, *parts)

    def _result(self, stored: Sequence[Any]) -> ForecastScores:
        """From the stored form, which is the columns of the scores and those of the forecasts."""
        table, forecasts = map(pd.DataFrame, stored)
        runs = base(self._scored).drop(columns=self._scored.measured, errors="ignore")
        return ForecastScores(table, runs.merge(forecasts), self._featured, self._pop.task)

    def cached(self) -> ForecastScores | None:
        """The scores that the scored population's folder has kept, or else None."""
        if self._key is None:
            return None
        stored = derived.load(self._scored.store, "scores", self._key)
        return self._result(stored) if stored else None

    @cached_property
    def _shares_ood_strings(self) -> bool:
        return self._pop.data.ood.strings == self._scored.data.ood.strings

    def _models(self) -> Known:
        """The runs of `pop`, and then the runs of `test` if there is one."""
        known = Known.of(self._pop)
        if self._test is None:
            return known
        if self._shares_ood_strings:
            test_answers = Known.of(self._test).answers
        else:  # Answers to other strings cannot be forecast, so these zeros are never scored.
            test_answers = np.zeros((len(self._test), *known.answers.shape[1:]), bool)
        sides = {"known": self._pop, "new": self._test}
        both = concat({name: _without_own_head_types(pop) for name, pop in sides.items()})
        runs = base(both).assign(run_id=[*self._pop.runs["run_id"], *self._test.runs["run_id"]])
        # A run's folder is not part of its setting, or no new model would have a known setting.
        settings = [name for name in both.settings if name not in OF_THE_FOLDER]
        return Known(runs, settings, np.vstack([known.answers, test_answers]))

    def _trials(self, models: Known) -> list[schemes.Trial]:
        """The folds to score: from `pop` to `test`, or without `test` within `pop`.

        Within `pop`, random splits are included if the task has hand-built features, or if no other
        scheme is possible.
        """
        if self._test is not None:
            trials = schemes.folds_across(models, len(self._pop))
        elif self._hand_built:
            trials = schemes.random_folds(models)
            trials += schemes.folds(models, self._hand_built.design_seeds)
        else:
            trials = schemes.folds(models) or schemes.random_folds(models)
        if not trials:
            raise WorkbenchError(
                "Scoring forecasts needs two settings, two init seeds or both classes."
            )
        return trials

    def _read(self, reader: Features | Reader, **options: Any) -> list[Any]:
        """A reading of each of `_models`. The runs of `test` are shown no OOD string."""
        readings: list[Any] = reader.of_runs(self._pop, **options)
        if self._test is not None:
            readings += reader.only_id().of_runs(self._test, **options)
        return readings

    def _predictors(self, models: Known, **options: Any) -> dict[str, Predictor]:
        """The usual baselines, then any that come with the features, and then our forecasters."""
        predictors = baselines(self._pops, models)
        readings = {reader: self._read(reader, **options) for reader in self._readers}
        for reader in self._readers:
            if isinstance(reader, Features):
                table = pd.DataFrame(readings[reader])
                for name, prefix in reader.baselines.items():
                    inputs = table.loc[:, table.columns.str.startswith(prefix)].to_numpy()
                    predictors[name] = Predictor(inputs, random_forest)
        for name, evidence in self._forecasters.items():
            inputs = np.array(readings[evidence.reader], object)
            is_blind = isinstance(evidence.reader, Reader)
            predictors[name] = Predictor(inputs, partial(_fit_and_guess, evidence), slow=is_blind)
        return predictors

    def _featured_forecasts(self, guesses: pd.DataFrame, models: Known) -> pd.DataFrame:
        """The featured forecaster's guess for each run, made without its population or its seed.

        A run that no trial held out in either way has no row.
        """
        is_kept = guesses["scheme"].isin([schemes.NEW, schemes.UNSEEN_SEED])
        kept = guesses[is_kept & (guesses["predictor"] == self._featured)]
        kept = kept.join(models.runs["run_id"], on="row").rename(columns={"accuracy": "forecast"})
        return kept[["run_id", "forecast", "low", "high"]]

    def scores(self, **options: Any) -> ForecastScores:
        """Compute the scores, unless they are cached. `options` are those of `readings`."""
        cached = self.cached()
        if cached:
            return cached
        models = self._models()
        trials = self._trials(models)
        predictors = self._predictors(models, **options)
        guesses = cross_validate(models, predictors, trials, options["progress"])
        if not self._shares_ood_strings:
            guesses["strings"] = np.nan
        table = summarise(models, _with_folds_within_settings(guesses, models))
        forecasts = self._featured_forecasts(guesses, models)
        stored = [table.to_dict("list"), forecasts.to_dict("list")]
        if options["cache"] and self._key:
            derived.save(self._scored.store, "scores", self._key, stored)
        return self._result(stored)
