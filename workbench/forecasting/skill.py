"""Whether a forecaster knows more than the settings do, judged on its own known models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from workbench.analysis.intervals import seed_interval
from workbench.analysis.stats import SEEDS, mean, spearman_within
from workbench.forecasting.baselines import setting_mean
from workbench.forecasting.known import Guess, Known

BY_SEED = "init seeds"
BY_RUN = "runs"
_NOISE_SPREAD = 0.02
"""A spread of OOD accuracy that is no more than the noise of a test on a thousand strings."""


@dataclass(frozen=True)
class Skill:
    """How well a forecaster does on its own known models, in cross-validation."""

    error: float
    """The mean absolute error."""
    settings_error: float
    """The error of a plain forecast: the mean of the other runs with the same settings."""
    gain: tuple[float, float]
    """A 95% interval for `settings_error` minus `error`, over the held-out seeds or runs."""
    spearman: float
    """The rank correlation of forecast with measured OOD accuracy, within settings. NaN if the two
    do not both vary within any setting."""
    spread: float
    """The standard deviation of the known models' OOD accuracies."""
    scheme: str = BY_SEED
    """What was held out: `init seeds`, each with all its edits; or `runs`, if most share one."""

    @property
    def worth_having(self) -> bool:
        """Whether the models differ beyond noise, and the forecast clearly beats their settings."""
        return self.spread > _NOISE_SPREAD and self.gain[0] > 0

    def __repr__(self) -> str:
        text = (
            f"Error {self.error:.3f} on held-out {self.scheme}, against {self.settings_error:.3f} "
            "for the mean of runs with the same settings."
        )
        if self.scheme == BY_RUN:
            text += " Most runs share an init seed or a parent, so this says nothing of new seeds."
        if np.isfinite(self.spearman):
            text += f"\nSpearman within settings {self.spearman:.2f}."
        if self.worth_having:
            return text
        if self.spread <= _NOISE_SPREAD:
            why = "its models have all but the same OOD accuracy"
        else:
            why = "the forecast does not clearly beat the settings alone. More replicates may help"
        return f"{text} This population gives no forecast worth having: {why}."


def _settings_forecasts(known: Known) -> Float[np.ndarray, "known"]:
    """For each known model, the mean OOD accuracy of the runs outside its fold with its setting.

    If none of those runs has the setting, the mean is over all of them.
    """
    folds = known.folds()
    setting = known.setting
    guesses = [setting_mean(setting[fit], known[fit], setting[test]) for fit, test in folds]
    return Guess.joined(guesses, [fold.test for fold in folds]).accuracy


def skill_of(known: Known, forecasts: Float[np.ndarray, "known"]) -> Skill:
    """Judge forecasts of the known models, each of which was made without the model's fold."""
    errors = np.abs(forecasts - known.accuracy)
    settings_errors = np.abs(_settings_forecasts(known) - known.accuracy)
    if known.by_seed:
        runs = known.runs
    else:  # The interval leaves out a seed at a time. Made-up seeds make that a run at a time.
        runs = pd.DataFrame({seed: range(len(known)) for seed in SEEDS})
    gains = runs.assign(gain=settings_errors - errors)
    spearman, _ = spearman_within(forecasts, known.accuracy, strata=known.setting)
    return Skill(
        error=mean(errors),
        settings_error=mean(settings_errors),
        gain=seed_interval(gains, lambda rows: mean(rows.gain)),
        spearman=spearman,
        spread=float(known.accuracy.std()),
        scheme=BY_SEED if known.by_seed else BY_RUN,
    )
