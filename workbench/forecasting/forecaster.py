"""The forecaster that users hold."""

import copy
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.data.classes import chosen_class
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.task import Task
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.forecasting.estimator import Estimator
from workbench.forecasting.evidence import Evidence
from workbench.forecasting.known import COVERAGE, Known
from workbench.forecasting.readings import Reading
from workbench.forecasting.skill import Skill, skill_of
from workbench.population.population import Population

_FITTED_ON = "This very model is a known one, so it is forecast without the fold that it is in."
_NO_SKILL = "The known models give no forecast worth having: see the forecaster's `skill`."
_RANK_COLUMNS = ["name", "ood_accuracy", "low", "high", "rule", "caveats"]
_SIMILAR_RUNS_PRINTED = 3
_EVIDENCE_PRINTED = 5


def _wrapped(line: str) -> str:
    """A long line of evidence continues under its own text, clear of the contribution."""
    return textwrap.fill(line, 96, subsequent_indent=" " * 10, break_long_words=False)


@dataclass(frozen=True, eq=False)
class Forecast:
    """What one model is expected to do on OOD strings, and why."""

    ood_accuracy: float
    interval: tuple[float, float]
    """Where 80% of such models' OOD accuracies lie. It is 0 to 1 for an unusual model."""
    rule: str
    rule_probabilities: pd.Series
    evidence: pd.DataFrame
    """Strongest first, each row with its `contribution` and a sentence, its `meaning`.

    Contributions add up to the forecast minus the known models' mean. With features, there is a
    row per `feature`, with its `value` and its `percentile` among the known models. A blind
    forecast has a row for its extrapolation, and one for the correction."""
    similar_runs: pd.DataFrame
    """The known models that are most like it, by `weight`."""
    caveats: tuple[str, ...]

    def __repr__(self) -> str:
        low, high = self.interval
        lines = [
            f"Expected OOD accuracy {self.ood_accuracy:.2f} "
            f"({COVERAGE:.0%} interval {low:.2f} to {high:.2f})",
            f"Likely rule: {self.rule} ({self.rule_probabilities[self.rule]:.0%})",
            "Most similar known models, with their OOD accuracy:",
        ]
        for run in self.similar_runs.head(_SIMILAR_RUNS_PRINTED).itertuples():
            lines.append(f"  {run.ood_accuracy:.2f}  {run.run_id}")
        lines.append("Strongest evidence:")
        for row in self.evidence.head(_EVIDENCE_PRINTED).itertuples():
            lines.append(f"  {row.contribution:+.3f}  {row.meaning}")
        cautions = [f"Caution: {caveat}" for caveat in self.caveats]
        return "\n".join([*map(_wrapped, lines), *cautions])


class Forecaster:
    """Made by `fit_forecaster`. It runs a new model on ID strings only.

    Attributes:
        skill: How well it forecasts the known models, beside their settings alone.
    """

    def __init__(self, pop: Population, evidence: Evidence, **options: Any) -> None:
        if len(pop) < FEWEST_RUNS:
            raise WorkbenchError(
                f"A forecaster needs {FEWEST_RUNS} runs or more; there are {len(pop)}. Train more "
                "replicates first."
            )
        self._known = Known.of(pop)
        self._task = pop.task
        self._options = options
        self._readings = evidence.reader.of_runs(pop, **options)
        self._reader = evidence.reader.only_id()  # For new models, which see no OOD string.
        self._fit = evidence.fit
        self._estimators_by_fold: dict[int, Estimator] = {}
        self._estimator = self._fit(self._readings, self._known)
        self.skill: Skill = skill_of(self._known, self._estimator.held_out())
        if not self.skill.worth_having:
            warnings.warn(repr(self.skill), WorkbenchWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"Forecaster(fitted on {len(self._known)} runs, {self._estimator})\n{self.skill}"

    def _require_same_task(self, model_or_pop: Any) -> None:
        """Refuse other symbols, other classes or shorter strings. What has no task is accepted."""
        task = getattr(model_or_pop, "task", None)
        if not isinstance(task, Task):
            return
        is_compatible = (
            task.symbols == self._task.symbols
            and tuple(task.classes) == tuple(self._task.classes)
            and task.max_length >= self._task.max_length
        )
        if not is_compatible:
            raise WorkbenchError(f"This forecaster is for {self._task!r}, not {task!r}.")

    def _read(self, model: Any) -> Reading:
        """A reading of one model, which is run on no OOD string."""
        self._require_same_task(model)
        if hasattr(model, "hook_dict") and getattr(model, "task", None) is None:
            # It was built elsewhere. A shallow copy gets the task, and the original is left alone.
            model = copy.copy(model)
            vars(model)["task"] = self._task
        return self._reader.of_model(model)

    def _estimator_for(self, reading: Reading) -> Estimator:
        """The fitted estimator; or, for a known model, one that is fitted without its fold."""
        row = self._estimator.known_row(reading)
        if row is None:
            return self._estimator
        folds = self._known.folds()
        number = next(number for number, fold in enumerate(folds) if row in fold.test)
        if number not in self._estimators_by_fold:
            others = folds[number].fit
            readings = [self._readings[other] for other in others]
            self._estimators_by_fold[number] = self._fit(readings, self._known[others])
        return self._estimators_by_fold[number]

    def _point_forecast(self, model: Any) -> tuple[float, Float[np.ndarray, "string classes"]]:
        """The expected OOD accuracy, and the chance of each class for each OOD string.

        No interval goes with these to show doubt, so a model in doubt gets NaN and a warning.
        """
        reading = self._read(model)
        estimator = self._estimator_for(reading)
        guess = estimator.guess([reading])
        assert guess.strings is not None
        (doubt,) = estimator.doubts([reading])
        if doubt:
            message = f"{doubt} Its forecast is NaN; `explain` has a guess."
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
            return np.nan, np.full_like(guess.strings[0], np.nan)
        return float(guess.accuracy[0]), guess.strings[0]

    def predict(self, model: Any) -> float:
        """The expected OOD accuracy of a model that was trained on this task.

        It is NaN, with a warning, for a model that has not learned the task, or is more unusual
        than 90% of the known models, as edited models often are.
        """
        accuracy, _ = self._point_forecast(model)
        return accuracy

    def predict_strings(self, model: Any, of: object = None) -> Float[np.ndarray, "string"]:
        """The chance that the model gives the class `of` to each of `pop.data.ood.strings`.

        The model is run on none of those strings. With two classes, `of` is True unless given. The
        chances are NaN wherever `predict` gives NaN.
        """
        _, chances = self._point_forecast(model)
        return chances[:, chosen_class(of, self._task.classes)]

    def explain(self, model: Any) -> Forecast:
        """The forecast with its interval, the likely rule, and the evidence."""
        return self._explain(self._read(model))

    def _explain(self, reading: Reading) -> Forecast:
        estimator = self._estimator_for(reading)
        guess = estimator.guess([reading])
        assert guess.low is not None and guess.high is not None

        runs = estimator.known.runs.assign(weight=estimator.weights(reading))
        # The weights add up to 1, so each rule's sum is a probability.
        weight_by_rule = runs.groupby("rule")["weight"].sum().sort_values(ascending=False)
        similar = runs.query("weight > 0").sort_values("weight", ascending=False, ignore_index=True)
        evidence = estimator.evidence(reading)
        evidence = evidence.sort_values("contribution", key=abs, ascending=False, ignore_index=True)

        caveats = [doubt for doubt in estimator.doubts([reading]) if doubt]
        is_known_model = estimator is not self._estimator
        if is_known_model:
            caveats.append(_FITTED_ON)
        if not self.skill.worth_having:
            caveats.append(_NO_SKILL)
        return Forecast(
            ood_accuracy=float(guess.accuracy[0]),
            interval=(float(guess.low[0]), float(guess.high[0])),
            rule=weight_by_rule.index[0],
            rule_probabilities=weight_by_rule.rename("probability"),
            evidence=evidence,
            similar_runs=similar,
            caveats=tuple(caveats),
        )

    def _read_all(self, models: Mapping[str, Any] | Population) -> dict[str, Reading]:
        """A reading of each model, by its name or its run id."""
        if isinstance(models, Population):
            self._require_same_task(models)
            in_order = self._reader.of_runs(models, **self._options)
            return dict(zip(models.runs["run_id"], in_order, strict=True))
        if not isinstance(models, Mapping):
            raise WorkbenchError("rank takes a dict of models by name, or a population.")
        readings = {}
        for name, model in models.items():
            try:
                readings[name] = self._read(model)
            except WorkbenchError as error:
                raise WorkbenchError(f"Model {name!r}: {error}") from None
        return readings

    def rank(self, models: Mapping[str, Any] | Population) -> pd.DataFrame:
        """A row per model, best first: its `name`, expected `ood_accuracy` from `low` to `high`,
        likely `rule` and `caveats`. `models` is a dict by name, or a population."""
        rows = []
        for name, reading in self._read_all(models).items():
            forecast = self._explain(reading)
            low, high = forecast.interval
            caveats = " ".join(forecast.caveats)
            rows.append((name, forecast.ood_accuracy, low, high, forecast.rule, caveats))
        table = pd.DataFrame(rows, columns=_RANK_COLUMNS)
        return table.sort_values("ood_accuracy", ascending=False, kind="stable", ignore_index=True)
