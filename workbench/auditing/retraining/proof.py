"""Before and after: is the retrained model better, and at what cost?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from workbench.auditing.cues.trials import Estimate, Trial
from workbench.classifiers.panel import Panel
from workbench.console import counted
from workbench.data.criteria import chance_of
from workbench.data.dataset import Split

ORDINARY = "ordinary accuracy"
MISLED_REAL = "accuracy where the cues mislead, on real rows"
MISLED_EDITED = "accuracy where the cues mislead, on edited rows"
TEST = "accuracy on the test rows"
EFFECT = "effect of {}"
ASSOCIATION = "association with {}"
_COLUMNS = [
    *("measure", "n_rows"),
    *("before", "before_low", "before_high"),
    *("after", "after_low", "after_high"),
    *("change", "change_low", "change_high"),
]
_UNKNOWN = Estimate(np.nan, np.nan, np.nan)
_Z = 1.96


class Measure(NamedTuple):
    name: str
    n_rows: int
    before: Estimate
    after: Estimate = _UNKNOWN
    change: Estimate = _UNKNOWN

    @property
    def is_association(self) -> bool:
        return self.name.startswith(ASSOCIATION.format(""))


def _share(is_right: np.ndarray) -> Estimate:
    """The share that is right, with Wilson's interval."""
    interval = binomtest(int(is_right.sum()), len(is_right)).proportion_ci(method="wilson")
    return Estimate(float(is_right.mean()), float(interval.low), float(interval.high))


def _change_of_share(before: np.ndarray, after: np.ndarray) -> Estimate:
    """The change in the share that is right, from two masks over the same rows.

    The interval is Bonett and Price's (2012), which adds one gained row and one lost row, so that
    it holds for a few rows too.
    """
    n_rows = len(before) + 2
    gained = (np.sum(after & ~before) + 1) / n_rows
    lost = (np.sum(before & ~after) + 1) / n_rows
    margin = _Z * np.sqrt((gained + lost - (gained - lost) ** 2) / n_rows)
    change = float(after.mean() - before.mean())
    low = min(change, max(gained - lost - margin, -1))
    high = max(change, min(gained - lost + margin, 1))
    return Estimate(change, float(low), float(high))


def _accuracy(name: str, rows: Split, panel: Panel) -> Measure:
    """`panel` has the old model, and then the new one if there is one."""
    is_right = panel.probabilities(rows.strings).argmax(axis=2) == rows.targets
    if len(panel) == 1:
        return Measure(name, len(rows), _share(is_right[0]))
    right_before, right_after = is_right
    change = _change_of_share(right_before, right_after)
    return Measure(name, len(rows), _share(right_before), _share(right_after), change)


def _effect(before: Trial, after: Trial | None) -> Measure:
    """One cue's effect on the old model and on any new one. Both trials have the same pairs."""
    favoured = before.tie.favoured
    name = (EFFECT if before.is_experiment else ASSOCIATION).format(before.tie.cue.name)
    if after is None:
        return Measure(name, len(before.pairs), before.towards(favoured))
    changes = (after.moves(favoured) - before.moves(favoured))[0]  # Each trial is of one model.
    margin = _Z * changes.std(ddof=1) / np.sqrt(len(changes))
    change = Estimate(changes.mean(), changes.mean() - margin, changes.mean() + margin)
    return Measure(name, len(changes), before.towards(favoured), after.towards(favoured), change)


@dataclass(frozen=True, eq=False)
class Proof:
    accuracies: dict[str, Measure]
    effects: list[Measure]
    chance: float
    """The share of the majority class among the ordinary rows."""
    is_unchanged: bool = False
    """Whether the new model is a copy of the old one."""

    @staticmethod
    def measure(
        panel: Panel,
        splits: dict[str, Split],
        before: Sequence[Trial],
        after: Sequence[Trial] | None,
    ) -> "Proof":
        """Accuracy on each split, and each cue's effect, before retraining and after.

        `panel` has the old model, and then the new one if there is one.
        """
        accuracies = {
            name: _accuracy(name, rows, panel) for name, rows in splits.items() if len(rows)
        }
        trials = zip_longest(before, after or [])  # Without a new model, each `new` is None.
        effects = [_effect(old, new) for old, new in trials if old.pairs]
        return Proof(accuracies, effects, chance_of(splits[ORDINARY]))

    @property
    def table(self) -> pd.DataFrame:
        measures = [*self.accuracies.values(), *self.effects]
        rows = [(m.name, m.n_rows, *m.before, *m.after, *m.change) for m in measures]
        return pd.DataFrame(rows, columns=_COLUMNS)

    def _has_risen(self, name: str) -> bool:
        return name in self.accuracies and self.accuracies[name].change.low > 0

    def _has_fallen(self, name: str) -> bool:
        return name in self.accuracies and self.accuracies[name].change.high < 0

    @property
    def verdict(self) -> str:
        """The result in a sentence. A clear loss on misleading or test rows outweighs any gain.

        Only real texts can show that the new model is better, since it was trained on edits.
        """
        if self.is_unchanged:
            return "The model was not found to go by these cues, so it is saved as it was"
        gains = [name for name in (MISLED_REAL, TEST) if self._has_risen(name)]
        losses = [name for name in (MISLED_REAL, TEST) if self._has_fallen(name)]
        relies_less = any(effect.change.high < 0 for effect in self.effects)
        if self._has_fallen(ORDINARY) and self.accuracies[ORDINARY].after.low <= self.chance:
            return "The new model is worse: without the cues, it does not beat the majority class"
        if losses:
            where = "your test rows" if TEST in losses else "real texts where the cues mislead"
            return f"The new model is worse on {where}"
        if gains:
            where = "your test rows" if TEST in gains else "real texts where the cues mislead"
            return f"The new model is better on {where}"
        if relies_less or self._has_risen(MISLED_EDITED):
            return (
                "The new model relies less on the cues, but real texts do not show it to be better"
            )
        return "The new model is no better"

    def _movement(self, name: str, subject: str) -> str:
        """A sentence on how one accuracy changed."""
        measure = self.accuracies[name]
        verb = "goes"
        if self._has_risen(name):
            verb = "rises"
        elif self._has_fallen(name):
            verb = "falls"
        rows = counted(measure.n_rows, "row")
        return (
            f"{subject} {verb} from {measure.before.mean:.1%} to {measure.after.mean:.1%} ({rows})."
        )

    @property
    def summary(self) -> str:
        """How accuracy changed on the test rows, or else on any real rows where the cues mislead;
        and then how ordinary accuracy changed."""
        sentences = []
        if TEST in self.accuracies:
            sentences.append(self._movement(TEST, "On the test rows, accuracy"))
        elif MISLED_REAL in self.accuracies:
            sentences.append(self._movement(MISLED_REAL, "Where the cues mislead, accuracy"))
        sentences.append(self._movement(ORDINARY, "Ordinary accuracy"))
        return " ".join(sentences)
