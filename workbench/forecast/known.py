"""What every predictor learns from, and what it gives back."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from workbench.analysis.runs import base, setting_numbers
from workbench.population.population import Population

CLASS_BOUNDARY = 0.5
"""AUROC asks whether OOD accuracy is at least this."""
COVERAGE = 0.8
FOLDS = 5
_MOST_SEED_FOLDS = 20


@dataclass(frozen=True, eq=False)
class Known:
    """Models whose OOD behaviour has been measured."""

    runs: pd.DataFrame
    settings: list[str]
    answers: Bool[np.ndarray, "run string"]
    """What each said of each OOD string."""

    @staticmethod
    def of(pop: Population) -> "Known":
        return Known(base(pop), pop.settings, pop.margins().to_numpy() > 0)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, rows: Int[np.ndarray, "_"]) -> "Known":
        return Known(self.runs.iloc[rows].reset_index(drop=True), self.settings, self.answers[rows])

    @property
    def accuracy(self) -> Float[np.ndarray, "run"]:
        return self.runs["ood_accuracy"].to_numpy(float)

    @property
    def setting(self) -> Int[np.ndarray, "run"]:
        return setting_numbers(self.runs, self.settings).to_numpy()

    def seed_groups(self) -> Int[np.ndarray, "run"]:
        """A fold per run, so that no init seed is in two. A run without a seed shares none.

        A few shared seeds are a fold each. Otherwise they are dealt out, setting by setting.
        """
        seeds = pd.factorize(self.runs["init_seed"], sort=True)[0]
        shared = len(set(seeds)) < len(self) and seeds.min() >= 0
        if shared and seeds.max() < _MOST_SEED_FOLDS:
            return seeds
        return self._dealt(np.where(seeds < 0, len(self) + np.arange(len(self)), seeds))

    def _dealt(self, groups: Int[np.ndarray, "run"]) -> Int[np.ndarray, "run"]:
        order, folds = np.argsort(self.setting, kind="stable"), np.empty(len(self), int)
        folds[order] = pd.factorize(groups[order])[0] % FOLDS
        return folds

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Training and test rows that test each run once: by init seed, if most runs remain."""
        groups = self.seed_groups() % FOLDS
        if np.bincount(groups).max() > 2 / 3 * len(self):
            groups = self._dealt(np.arange(len(self)))
        return [(np.flatnonzero(groups != n), np.flatnonzero(groups == n)) for n in set(groups)]


@dataclass(frozen=True, eq=False)
class Guess:
    """Forecasts for some models. `score` ranks them for AUROC, and `accuracy` is the number."""

    score: Float[np.ndarray, "new"]
    accuracy: Float[np.ndarray, "new"]
    low: Float[np.ndarray, "new"] | None = None
    high: Float[np.ndarray, "new"] | None = None
    strings: Float[np.ndarray, "new string"] | None = None
    """The chance that a model says True of each OOD string."""

    @staticmethod
    def joined(parts: list["Guess"], rows: list[np.ndarray]) -> "Guess":
        """The folds' guesses, in the order of the runs."""
        order = np.argsort(np.concatenate(rows))
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Guess))
        return Guess(*(None if c[0] is None else np.concatenate(c)[order] for c in columns))  # type: ignore[arg-type]


def conformal(misses: Float[np.ndarray, "run"]) -> float:
    """The size that a new model's miss stays within, with chance `COVERAGE`."""
    rank = int(np.ceil(COVERAGE * (len(misses) + 1) - 1e-9))
    return float(np.sort(misses)[min(rank, len(misses)) - 1])
