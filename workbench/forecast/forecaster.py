"""The forecaster that users hold."""

import copy
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.data.task import Task
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.forecast.activations import Reader
from workbench.forecast.evidence import Evidence, Reading, choose_evidence
from workbench.forecast.features import Features
from workbench.forecast.known import COVERAGE, Known
from workbench.forecast.schemes import FEWEST_RUNS
from workbench.forecast.skill import Skill, skill_of
from workbench.population.population import Population

_FITTED_ON = "The forecaster was fitted on this very model, so this is no test."
_NO_SKILL = "The known models give no forecast worth having: see the forecaster's `skill`."
_RANKED = ["name", "ood_accuracy", "low", "high", "rule", "caveats"]


def _wrapped(line: str) -> str:
    return textwrap.fill(line, 96, subsequent_indent=" " * 10, break_long_words=False)


@dataclass(frozen=True, eq=False)
class Forecast:
    """What one model is expected to do on OOD strings, and why."""

    ood_accuracy: float
    interval: tuple[float, float]
    """Where 80% of such models' OOD accuracies lie."""
    rule: str
    rule_probabilities: pd.Series
    evidence: pd.DataFrame
    """Strongest first, each row with its `contribution` and a sentence, its `meaning`.

    With features, a row per `feature`, with its `value` and its `percentile` among the known
    models; contributions add up to the forecast minus the known models' mean. For a blind
    forecast, a row per ID `string`; its contribution is what the extrapolated accuracy would lose,
    to first order, if the model placed it like the mean string of its label."""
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
        self._known, self._task = Known.of(pop), pop.task
        reader = evidence.reader
        self._estimator = evidence.fit(reader.of_runs(pop, **options), self._known)
        self._reader = reader.only_id() if isinstance(reader, Reader) else reader
        self._options = options
        self.skill: Skill = skill_of(self._known, self._estimator.held_out())

    def __repr__(self) -> str:
        return f"Forecaster(fitted on {len(self._known)} runs, {self._estimator})\n{self.skill}"

    def _require_same_task(self, holder: Any) -> None:
        task = holder.task if isinstance(getattr(holder, "task", None), Task) else None
        if task and (task.symbols != self._task.symbols or task.max_length < self._task.max_length):
            raise WorkbenchError(f"This forecaster is for {self._task!r}, not {task!r}.")

    def _read(self, model: Any, warn: bool = False) -> Reading:
        self._require_same_task(model)
        if hasattr(model, "hook_dict") and getattr(model, "task", None) is None:
            vars(model := copy.copy(model))["task"] = self._task  # It was built elsewhere.
        reading = self._reader.of_model(model)
        for doubt in self._estimator.doubts(reading) if warn else ():
            warnings.warn(doubt, WorkbenchWarning, stacklevel=3)
        return reading

    def predict(self, model: Any) -> float:
        """The expected OOD accuracy of a `HookedTransformer` trained on this task."""
        return float(self._estimator.guess([self._read(model, warn=True)]).accuracy[0])

    def predict_strings(self, model: Any) -> Float[np.ndarray, "string"]:
        """The chance that the model says True, for each of `pop.data.ood.strings`. It runs none."""
        strings = self._estimator.guess([self._read(model, warn=True)]).strings
        assert strings is not None
        return np.array(strings[0], float)

    def explain(self, model: Any) -> Forecast:
        """The forecast with its interval, the likely rule, and the evidence."""
        return self._explain(self._read(model))

    def _explain(self, reading: Reading) -> Forecast:
        estimator, guess = self._estimator, self._estimator.guess([reading])
        assert guess.low is not None and guess.high is not None
        similar = self._known.runs.assign(weight=estimator.weights(reading))
        rules = similar.groupby("rule")["weight"].sum().sort_values(ascending=False)
        evidence = estimator.evidence(reading)
        caveats = estimator.doubts(reading) + [_FITTED_ON] * estimator.is_known(reading)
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


def fit_forecaster(
    pop: Population,
    evidence: str | Sequence[str] | None = None,
    *,
    features: Features | Callable[[Any], object] | None = None,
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
    if not isinstance(pop, Population):
        raise WorkbenchError(f"fit_forecaster takes a population, not {type(pop).__name__}.")
    if len(pop) < FEWEST_RUNS:
        raise WorkbenchError(
            f"A forecaster needs {FEWEST_RUNS} runs or more; there are {len(pop)}. Train more "
            "replicates first."
        )
    chosen = choose_evidence(pop, evidence, features)
    forecaster = Forecaster(pop, chosen, cache=cache, workers=workers, progress=progress)
    if not forecaster.skill.worth_having:
        warnings.warn(repr(forecaster.skill), WorkbenchWarning, stacklevel=2)
    return forecaster
