"""Whether a forecaster knows more than the settings do, judged on its own known models."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.analysis.intervals import seed_interval
from workbench.analysis.stats import SEEDS, mean, spearman_within
from workbench.forecast.baselines import setting_mean
from workbench.forecast.known import Guess, Known

BY_SEED, BY_RUN = "init seeds", "runs"
_FLAT = 0.02
"""A spread of OOD accuracy that is no more than the noise of a test on a thousand strings."""


@dataclass(frozen=True)
class Skill:
    """From forecasts of the known models, each made with a part of them held out."""

    error: float
    """The mean absolute error."""
    settings_error: float
    """That of the mean of the other runs with the same settings."""
    gain: tuple[float, float]
    """A 95% interval over those parts' seeds or runs, for `settings_error` minus `error`."""
    spearman: float
    """Between forecast and measured OOD accuracy, within settings."""
    spread: float
    """The standard deviation of the known models' OOD accuracies."""
    scheme: str = BY_SEED
    """What was held out: `init seeds`, each with all its edits; or `runs`, if most share one."""

    @property
    def worth_having(self) -> bool:
        """Whether the forecast beats the settings alone, by more than chance would."""
        return self.spread > _FLAT and self.gain[0] > 0

    def __repr__(self) -> str:
        text = (
            f"Error {self.error:.3f} on held-out {self.scheme}, against {self.settings_error:.3f} "
            "for the mean of runs with the same settings."
        )
        if self.scheme == BY_RUN:
            text += " Most runs share an init seed or a parent, so this says nothing of new ones."
        if np.isfinite(self.spearman):
            text += f"\nSpearman within settings {self.spearman:.2f}."
        if self.worth_having:
            return text
        why = "it is not clearly better than the settings alone. More replicates may help"
        if self.spread <= _FLAT:
            why = "its models have all but the same OOD accuracy"
        return f"{text} This population gives no forecast worth having: {why}."


def skill_of(known: Known, held_out: np.ndarray) -> Skill:
    folds, accuracy, setting = known.folds(), known.accuracy, known.setting
    means = [setting_mean(setting[fit], known[fit], setting[test]) for fit, test in folds]
    plain = Guess.joined(means, [test for _, test in folds]).accuracy
    ours, theirs = np.abs(held_out - accuracy), np.abs(plain - accuracy)
    runs = known.runs if known.by_seed else pd.DataFrame(dict.fromkeys(SEEDS, range(len(known))))
    return Skill(
        mean(ours),
        mean(theirs),
        seed_interval(runs.assign(gain=theirs - ours), lambda t: mean(t.gain)),
        spearman_within(held_out, accuracy, setting)[0],
        float(accuracy.std()),
        BY_SEED if known.by_seed else BY_RUN,
    )
