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
from workbench.forecast.estimator import Estimator
from workbench.forecast.evidence import Evidence
from workbench.forecast.known import COVERAGE, Known
from workbench.forecast.readings import Reading
from workbench.forecast.skill import Skill, skill_of
from workbench.population.population import Population

_FITTED_ON = "This very model is a known one, so it is forecast without the fold that it is in."
_NO_SKILL = "The known models give no forecast worth having: see the forecaster's `skill`."
_RANKED = ["name", "ood_accuracy", "low", "high", "rule", "caveats"]


def _wrapped(line: str) -> str:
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
            *(
                f"  {r.ood_accuracy:.2f}  {r.run_id}"
                for r in self.similar_runs.head(3).itertuples()
            ),
            "Strongest evidence:",
            *(f"  {r.contribution:+.3f}  {r.meaning}" for r in self.evidence.head(5).itertuples()),
            *(f"Caution: {caveat}" for caveat in self.caveats),
        ]
        return "\n".join(line if line.startswith("Caution") else _wrapped(line) for line in lines)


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
        self._known, self._task, self._options = Known.of(pop), pop.task, options
        self._readings, self._fit = evidence.reader.of_runs(pop, **options), evidence.fit
        self._reader, self._without = evidence.reader.only_id(), dict[int, Estimator]()
        self._estimator = self._fit(self._readings, self._known)
        self.skill: Skill = skill_of(self._known, self._estimator.held_out())
        if not self.skill.worth_having:
            warnings.warn(repr(self.skill), WorkbenchWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"Forecaster(fitted on {len(self._known)} runs, {self._estimator})\n{self.skill}"

    def _require_same_task(self, holder: Any) -> None:
        task = holder.task if isinstance(getattr(holder, "task", None), Task) else None
        ours, theirs = ((t.symbols, tuple(t.classes)) for t in (self._task, task or self._task))
        if task and (ours != theirs or task.max_length < self._task.max_length):
            raise WorkbenchError(f"This forecaster is for {self._task!r}, not {task!r}.")

    def _read(self, model: Any) -> Reading:
        self._require_same_task(model)
        if hasattr(model, "hook_dict") and getattr(model, "task", None) is None:
            vars(model := copy.copy(model))["task"] = self._task  # It was built elsewhere.
        return self._reader.of_model(model)

    def _estimator_for(self, reading: Reading) -> Estimator:
        """For a known model, one that was fitted without its fold."""
        if (row := self._estimator.known_row(reading)) is None:
            return self._estimator
        fit, test = next(fold for fold in self._known.folds() if row in fold[1])
        if test[0] not in self._without:
            self._without[test[0]] = self._fit([self._readings[n] for n in fit], self._known[fit])
        return self._without[test[0]]

    def _bare(self, model: Any) -> tuple[float, Float[np.ndarray, "string classes"]]:
        """Numbers that come without an interval, and so are withheld if it would say nothing."""
        estimator = self._estimator_for(reading := self._read(model))
        guess, (doubt,) = estimator.guess([reading]), estimator.doubts([reading])
        assert guess.strings is not None
        if doubt:
            warnings.warn(f"{doubt} It gets NaN; `explain` has a guess.", WorkbenchWarning, 3)
        scale = np.nan if doubt else 1.0
        return scale * float(guess.accuracy[0]), scale * guess.strings[0]

    def predict(self, model: Any) -> float:
        """The expected OOD accuracy of a `HookedTransformer` trained on this task.

        It is NaN for one that is more unusual than 90% of the known models, as edited ones often
        are, or that has not learned the task.
        """
        return self._bare(model)[0]

    def predict_strings(self, model: Any, of: object = None) -> Float[np.ndarray, "string"]:
        """The chance that the model gives the class `of` to each of `pop.data.ood.strings`. It runs
        none of them. With two classes, `of` is True unless given."""
        return self._bare(model)[1][:, chosen_class(of, self._task.classes)]

    def explain(self, model: Any) -> Forecast:
        """The forecast with its interval, the likely rule, and the evidence."""
        return self._explain(self._read(model))

    def _explain(self, reading: Reading) -> Forecast:
        guess = (estimator := self._estimator_for(reading)).guess([reading])
        assert guess.low is not None and guess.high is not None
        similar = estimator.known.runs.assign(weight=estimator.weights(reading))
        rules = similar.groupby("rule")["weight"].sum().sort_values(ascending=False)
        evidence = estimator.evidence(reading)
        caveats = [doubt for doubt in estimator.doubts([reading]) if doubt]
        caveats += [_FITTED_ON] * (estimator is not self._estimator)
        return Forecast(
            float(guess.accuracy[0]),
            (float(guess.low[0]), float(guess.high[0])),
            rules.index[0],
            rules.rename("probability"),
            evidence.sort_values("contribution", key=abs, ascending=False, ignore_index=True),
            similar.query("weight > 0").sort_values("weight", ascending=False, ignore_index=True),
            tuple(caveats if self.skill.worth_having else [*caveats, _NO_SKILL]),
        )

    def rank(self, models: Mapping[str, Any] | Population) -> pd.DataFrame:
        """A row per model, best first: its `name`, expected `ood_accuracy` from `low` to `high`,
        likely `rule` and `caveats`. `models` is a dict by name, or a population."""
        if isinstance(models, Population):
            self._require_same_task(models)
            found = self._reader.of_runs(models, **self._options)
            readings = dict(zip(models.runs["run_id"], found, strict=True))
        elif isinstance(models, Mapping):
            readings = {}
            for name, model in models.items():
                try:
                    readings[name] = self._read(model)
                except WorkbenchError as error:
                    raise WorkbenchError(f"Model {name!r}: {error}") from None
        else:
            raise WorkbenchError("rank takes a dict of models by name, or a population.")
        forecasts = {name: self._explain(reading) for name, reading in readings.items()}
        rows = [
            (name, f.ood_accuracy, *f.interval, f.rule, " ".join(f.caveats))
            for name, f in forecasts.items()
        ]
        table = pd.DataFrame(rows, columns=_RANKED)
        return table.sort_values("ood_accuracy", ascending=False, kind="stable", ignore_index=True)
