"""The forecaster that users hold."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.runs import base
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.forecast.estimators import COVERAGE, Forest, columns_of
from workbench.forecast.features import forecast_features
from workbench.papers.features.probes import choose_probes
from workbench.population.population import Population

_FEWEST_RUNS = 5


@dataclass(frozen=True, eq=False)
class Forecast:
    """What one model is expected to do on OOD strings, and why."""

    ood_accuracy: float
    interval: tuple[float, float]
    """The central 80% of the accuracies of similar known models."""
    rule: str
    rule_probabilities: pd.Series
    evidence: pd.DataFrame
    """A row per feature, strongest first: its `value`, its `percentile` among the known models,
    and its `contribution`. Contributions add up to the forecast minus the known models' mean."""
    similar_runs: pd.DataFrame
    """The known models that the forecast is a mean of, by `weight`."""
    caveats: tuple[str, ...]

    def __repr__(self) -> str:
        low, high = self.interval
        lines = [
            f"Expected OOD accuracy {self.ood_accuracy:.2f} "
            f"({COVERAGE:.0%} interval {low:.2f} to {high:.2f})",
            f"Likely rule: {self.rule} ({self.rule_probabilities[self.rule]:.0%})",
            "Strongest evidence:",
            *(
                f"  {row.contribution:+.3f}  {row.feature} = {row.value:.3g}"
                for row in self.evidence.head(5).itertuples()
            ),
            *(f"Caution: {caveat}" for caveat in self.caveats),
        ]
        return "\n".join(lines)


class Forecaster:
    """Made by `fit_forecaster`. It keeps ID strings only, and never runs any other."""

    def __init__(self, pop: Population, features: pd.DataFrame) -> None:
        self._runs, self._features, self._probes = base(pop), features, choose_probes(pop.data)
        self._forest = Forest(features.to_numpy(), self._runs["ood_accuracy"].to_numpy())

    def __repr__(self) -> str:
        return "Forecaster(fitted on {} runs, {} features)".format(*self._features.shape)

    def _read(self, model: Any) -> tuple[np.ndarray, float]:
        from workbench.papers.features import model_features

        features = model_features(model, self._probes)
        return np.array([features[name] for name in self._features]), features["check.accuracy"]

    def predict(self, model: Any) -> float:
        """The expected OOD accuracy of a `HookedTransformer` trained on this task."""
        x, accuracy = self._read(model)
        if caveat := _unconverged(accuracy):
            warnings.warn(caveat, WorkbenchWarning, stacklevel=2)
        return float(self._forest.forecast(x[None])[0][0])

    def explain(self, model: Any) -> Forecast:
        """The forecast with its interval, the likely rule, and the evidence."""
        (x, accuracy), known = self._read(model), self._features.to_numpy()
        expected, low, high = (float(value[0]) for value in self._forest.forecast(x[None]))
        similar = self._runs.assign(weight=self._forest.weights(x[None])[0])
        rules = similar.groupby("rule")["weight"].sum().sort_values(ascending=False)
        evidence = pd.DataFrame(
            {
                "feature": self._features.columns,
                "value": x,
                "percentile": 100 * (known < x).mean(0),
                "contribution": self._forest.contributions(x),
            }
        )
        caveats = [_unconverged(accuracy)]
        if np.isclose(known, x, rtol=1e-2, atol=1e-3).mean(1).max() > 0.9:
            caveats.append("The forecaster was fitted on this very model, so this is no test.")
        if np.mean((x < known.min(0)) | (x > known.max(0))) > 0.25:
            caveats.append("Over a quarter of its features lie outside the known models' range.")
        return Forecast(
            expected,
            (low, high),
            rules.index[0],
            rules.rename("probability"),
            evidence.sort_values("contribution", key=abs, ascending=False, ignore_index=True),
            similar.query("weight > 0").sort_values("weight", ascending=False, ignore_index=True),
            tuple(filter(None, caveats)),
        )


def _unconverged(accuracy: float) -> str:
    """The probes are harder than the validation set, so the bar is lower than for a rule."""
    if accuracy >= 0.9:
        return ""
    return f"This model gets only {accuracy:.0%} of the ID probes right: the forecast means little."


def fit_forecaster(
    pop: Population, evidence: str = "both", *, workers: int | None = None, progress: bool = True
) -> Forecaster:
    """Learn, from a population's measured OOD accuracies, to forecast those of other models.

    Args:
        pop: Transformers. Their features are cached in the folder's `derived/`.
        evidence: `internals`, `outputs` or `both`.
        workers: Processes for features that are not cached yet.
        progress: Whether to show a progress bar for them.
    """
    columns_of(pd.DataFrame(), evidence)
    if len(pop) < _FEWEST_RUNS:
        raise WorkbenchError(
            f"A forecaster needs {_FEWEST_RUNS} runs or more; there are {len(pop)}."
        )
    features = forecast_features(pop, workers=workers, progress=progress)
    return Forecaster(pop, features[columns_of(features, evidence)])
