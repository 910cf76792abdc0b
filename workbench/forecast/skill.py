"""Whether a forecaster knows more than the settings do, judged on its own known models."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from workbench.analysis.stats import spearman_within
from workbench.forecast.baselines import setting_mean
from workbench.forecast.known import Guess, Known

_FLAT = 0.02
"""A spread of OOD accuracy that is no more than the noise of a test on a thousand strings."""


@dataclass(frozen=True)
class Skill:
    """From forecasts of the known models, each made with its init seed held out."""

    error: float
    """The mean absolute error."""
    settings_error: float
    """That of the mean of the other runs with the same settings."""
    gain: tuple[float, float]
    """A 95% interval over runs, for `settings_error` minus `error`."""
    spearman: float
    """Between forecast and measured OOD accuracy, within settings."""
    spread: float
    """The standard deviation of the known models' OOD accuracies."""

    @property
    def worth_having(self) -> bool:
        """Whether the forecast beats the settings alone, by more than chance would."""
        return self.spread > _FLAT and self.gain[0] > 0

    def __repr__(self) -> str:
        text = (
            f"Cross-validated error {self.error:.3f}, against {self.settings_error:.3f} for the "
            "mean of runs with the same settings."
        )
        if np.isfinite(self.spearman):
            text += f"\nSpearman within settings {self.spearman:.2f}."
        if self.worth_having:
            return text
        why = "it is not clearly better than the settings alone. More replicates may help"
        if self.spread <= _FLAT:
            why = "its models have all but the same OOD accuracy"
        return f"{text} This population gives no forecast worth having: {why}."


def skill_of(known: Known, guess: Guess) -> Skill:
    folds, accuracy, setting = known.folds(), known.accuracy, known.setting
    means = [setting_mean(setting[fit], known[fit], setting[test]) for fit, test in folds]
    plain = Guess.joined(means, [test for _, test in folds])
    ours, theirs = (np.abs(g.accuracy - accuracy) for g in (guess, plain))
    gains = theirs - ours
    half = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return Skill(
        float(ours.mean()),
        float(theirs.mean()),
        (float(gains.mean() - half), float(gains.mean() + half)),
        spearman_within(guess.accuracy, accuracy, setting)[0],
        float(accuracy.std()),
    )
