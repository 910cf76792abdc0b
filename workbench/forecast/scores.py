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
from workbench.forecast import schemes
from workbench.forecast.activations import Reader
from workbench.forecast.baselines import Predictor, baselines, largest_score, random_forest
from workbench.forecast.evidence import BLIND, Evidence, blind, families
from workbench.forecast.features import Features
from workbench.forecast.known import Guess, Known
from workbench.forecast.metrics import summarise
from workbench.forecast.readings import content_keys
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


def cross_validate(
    models: Known, chosen: dict[str, Predictor], plan: Sequence[schemes.Fold], progress: bool
) -> pd.DataFrame:
    """A row per fold, predictor and scored run. `strings` is the share of its answers foreseen."""
    parts, only_random = [], all(scheme == schemes.RANDOM for scheme, _, _ in plan)
    with progress_bar("Scoring forecasts", len(plan), progress) as bar:
        for fold, (scheme, fit, test) in enumerate(plan):
            for name, predictor in chosen.items():
                if predictor.slow and scheme == schemes.RANDOM and not only_random:
                    continue
                guess = predictor.guess(predictor.inputs[fit], models[fit], predictor.inputs[test])
                values = {k: np.nan if v is None else v for k, v in vars(guess).items()}
                if guess.strings is not None:
                    right = guess.strings.argmax(2) == models.answers[test].argmax(2)
                    values["strings"] = right.mean(1)
                labels = {"scheme": scheme, "fold": fold, "predictor": name, "row": test}
                parts.append(pd.DataFrame({**labels, **values, "by_setting": predictor.by_setting}))
            bar.update()
    return pd.concat(parts, ignore_index=True)


def _ours(evidence: Evidence, x: np.ndarray, known: Known, new: np.ndarray) -> Guess:
    return evidence.fit(list(x), known).guess(list(new))


def _plain(pop: Population) -> Population:
    """Without the head types that a user scored, which the other side may lack."""
    own = [name for name in pop.head_types if name not in pop.task.type_names]
    return pop.with_tables(heads=pop.heads.drop(columns=own))


def _check(pop: Population, test: Population | None) -> None:
    pop.require_attention("A forecast")
    if len(pop) < 2 * FEWEST_RUNS:
        raise WorkbenchError(
            f"Scoring forecasts needs {2 * FEWEST_RUNS} runs; there are {len(pop)}. Train more "
            "replicates first."
        )
    if test is None:
        return
    expect(test, Population, "a population as `test`")
    if not len(test):
        raise WorkbenchError("`test` has no runs.")
    test.require_attention("A forecast")
    test.require_ood("Scoring forecasts")
    ours, theirs = ((p.task.alphabet, list(p.task.rules), p.classes) for p in (pop, test))
    if ours != theirs:
        raise WorkbenchError(
            f"`test` needs the same symbols, length and rules: {test.task!r} is not {pop.task!r}."
        )
    fitted = set(content_keys(pop).values())
    if both := [run_id for run_id, key in content_keys(test).items() if key in fitted]:
        raise WorkbenchError(
            f"{len(both)} of the models to score are among those to fit on, such as {both[0]}. "
            "That would be no test: leave them out of one side, with query."
        )


class Contest:
    """Who is scored on which models.

    Args:
        pop: The models to fit on. Without `test`, parts of it are held out in turn.
        test: The models to score.
        featured: The forecaster whose forecast of each run is kept.
        built: The task's hand-built features, whose families all take part.
    """

    def __init__(
        self, pop: Population, test: Population | None, featured: Evidence, built: Features | None
    ) -> None:
        _check(pop, test)
        self._pops, self._built = [pop] if test is None else [pop, test], built
        ours = families(built) if built else {}
        if test is not None or not ours:
            ours[BLIND] = blind(pop)
        self._featured = f"ours: {featured.name}"
        self._ours = {f"ours: {n}": e for n, e in (ours | {featured.name: featured}).items()}
        self._readers = list(dict.fromkeys(entry.reader for entry in self._ours.values()))

    @cached_property
    def _key(self) -> str | None:
        """None if the result depends on a function that has no key."""
        parts: list[object] = [self._featured, list(self._ours)]
        for pop in self._pops:
            if None in (keys := [reader.keys(pop) for reader in self._readers]):
                return None
            kin = pop.runs.filter([*pop.factors, "init_seed", "shuffle_seed", "parents"])
            scores = [largest_score(pop, name).tolist() for name in pop.task.featured_types[:1]]
            parts += [[sorted(each.items()) for each in keys if each], kin.to_json(), scores]
            parts += [pop.data_fingerprint, pop.runs["ood_accuracy"].tolist()]
        return derived.key_of(SCORES_VERSION, *parts)

    def _result(self, stored: Sequence[Any]) -> ForecastScores:
        table, forecasts = map(pd.DataFrame, stored)
        runs = base(self._pops[-1]).drop(columns=self._pops[-1].measured, errors="ignore")
        return ForecastScores(table, runs.merge(forecasts), self._featured, self._pops[0].task)

    def cached(self) -> ForecastScores | None:
        stored = self._key and derived.load(self._pops[-1].store, "scores", self._key)
        return self._result(stored) if stored else None

    def _models(self, same_strings: bool) -> Known:
        """The runs of both sides, in order. Answers to other strings than the known are blank."""
        known = Known.of(self._pops[0])
        if len(self._pops) == 1:
            return known
        pop, test = self._pops
        both = concat({"known": _plain(pop), "new": _plain(test)})
        blank = np.zeros((len(test), *known.answers.shape[1:]), bool)
        answers = np.vstack([known.answers, Known.of(test).answers if same_strings else blank])
        runs = base(both).assign(run_id=[*pop.runs["run_id"], *test.runs["run_id"]])
        # A model from elsewhere is compared with the known ones of its depth and decay.
        return Known(runs, [name for name in both.settings if name not in OF_THE_FOLDER], answers)

    def _predictors(self, models: Known, **options: Any) -> dict[str, Predictor]:
        found, (pop, *test) = baselines(self._pops, models), self._pops
        read: dict[Features | Reader, list[Any]] = {}
        for reader in self._readers:
            read[reader] = reader.of_runs(pop, **options)
            read[reader] += reader.only_id().of_runs(*test, **options) if test else []
            for name, prefix in reader.baselines.items() if isinstance(reader, Features) else ():
                table = pd.DataFrame(read[reader])
                x = table.loc[:, table.columns.str.startswith(prefix)].to_numpy()
                found[name] = Predictor(x, random_forest)
        for name, entry in self._ours.items():
            x, slow = np.array(read[entry.reader], object), isinstance(entry.reader, Reader)
            found[name] = Predictor(x, partial(_ours, entry), slow=slow)
        return found

    def scores(self, **options: Any) -> ForecastScores:
        """`options` are those of `readings`."""
        if cached := self.cached():
            return cached
        same_strings = self._pops[0].data.ood.strings == self._pops[-1].data.ood.strings
        models = self._models(same_strings)
        if len(self._pops) > 1:
            plan = schemes.folds_across(models, len(self._pops[0]))
        else:
            plan = schemes.folds(models, self._built.design_seeds if self._built else None)
            plan = schemes.random_folds(models) + plan if self._built or not plan else plan
        if not plan:
            raise WorkbenchError(
                "Scoring forecasts needs two settings, two init seeds or both classes."
            )
        chosen = self._predictors(models, **options)
        guesses = cross_validate(models, chosen, plan, options["progress"])
        guesses["strings"] *= 1 if same_strings else np.nan
        new = guesses["scheme"] == schemes.NEW
        within = guesses[new].assign(
            scheme=schemes.NEW_WITHIN, fold=lambda t: models.setting[t.row]
        )
        table = summarise(models, pd.concat([guesses[new], within, guesses[~new]]))
        ours = guesses[new | (guesses["scheme"] == schemes.UNSEEN_SEED)]
        ours = ours[ours["predictor"] == self._featured].join(models.runs["run_id"], "row")
        ours = ours.rename(columns={"accuracy": "forecast"})[["run_id", "forecast", "low", "high"]]
        stored = [table.to_dict("list"), ours.to_dict("list")]
        if options["cache"] and self._key:
            derived.save(self._pops[-1].store, "scores", self._key, stored)
        return self._result(stored)
