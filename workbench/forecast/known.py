"""What every predictor learns from, and what it gives back."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from workbench.analysis.intervals import families
from workbench.analysis.runs import base, setting_numbers
from workbench.data.outputs import answers
from workbench.population.population import Population

CLASS_BOUNDARY = 0.5
"""AUROC asks whether OOD accuracy is at least this."""
COVERAGE = 0.8
FOLDS = 5
_MOST_SEED_FOLDS = 20
Rows = Int[np.ndarray, "_"]


def groups_of(numbers: Int[np.ndarray, "run"]) -> list[Rows]:
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


@dataclass(frozen=True, eq=False)
class Known:
    """Models whose OOD behaviour has been measured."""

    runs: pd.DataFrame
    settings: list[str]
    answers: Bool[np.ndarray, "run string classes"]
    """The class that each gave to each OOD string."""

    @staticmethod
    def of(pop: Population) -> "Known":
        said = np.eye(len(pop.classes), dtype=bool)[[answers(row) for row in pop.outputs("ood")]]
        return Known(base(pop), pop.settings, said)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, rows: Rows) -> "Known":
        return Known(self.runs.iloc[rows].reset_index(drop=True), self.settings, self.answers[rows])

    @property
    def accuracy(self) -> Float[np.ndarray, "run"]:
        return self.runs["ood_accuracy"].to_numpy(float)

    @cached_property
    def setting(self) -> Int[np.ndarray, "run"]:
        return setting_numbers(self.runs, self.settings).to_numpy()

    def cells(self) -> list[Rows]:
        """The rows that are held out together as one unseen setting. As in the authors' scheme,
        that is every head count of it, unless only the head count varies."""
        others = setting_numbers(self.runs, [name for name in self.settings if name != "n_heads"])
        return groups_of(others.to_numpy() if others.nunique() > 1 else self.setting)

    @cached_property
    def seed_groups(self) -> Int[np.ndarray, "run"]:
        """A fold per run, so that no init seed, and no run with its edits, is in two.

        A few shared seeds are a fold each. Otherwise they are dealt out, setting by setting.
        """
        kin = families(self.runs)
        return kin if kin.max() < min(len(self) - 1, _MOST_SEED_FOLDS) else self._dealt(kin)

    def _dealt(self, groups: Int[np.ndarray, "run"]) -> Int[np.ndarray, "run"]:
        order, folds = np.argsort(self.setting, kind="stable"), np.empty(len(self), int)
        folds[order] = pd.factorize(groups[order])[0] % FOLDS
        return folds

    @property
    def by_seed(self) -> bool:
        """Whether `folds` keep seeds together. They cannot if most runs share one."""
        return bool(np.bincount(self.seed_groups % FOLDS).max() <= 2 / 3 * len(self))

    def folds(self) -> list[tuple[Rows, Rows]]:
        """Training and test rows that test each run once."""
        rows = np.arange(len(self))
        groups = self.seed_groups % FOLDS if self.by_seed else self._dealt(rows)
        return [(np.setdiff1d(rows, test), test) for test in groups_of(groups)]


@dataclass(frozen=True, eq=False)
class Guess:
    """Forecasts for some models. `score` ranks them for AUROC, and `accuracy` is the number."""

    score: Float[np.ndarray, "new"]
    accuracy: Float[np.ndarray, "new"]
    low: Float[np.ndarray, "new"] | None = None
    high: Float[np.ndarray, "new"] | None = None
    strings: Float[np.ndarray, "new string classes"] | None = None
    """The chance that a model gives each class to each OOD string."""

    @staticmethod
    def joined(parts: list["Guess"], rows: list[Rows]) -> "Guess":
        """The folds' guesses, in the order of the runs."""
        order = np.argsort(np.concatenate(rows))
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Guess))
        return Guess(*(None if c[0] is None else np.concatenate(c)[order] for c in columns))  # type: ignore[arg-type]


def conformal(misses: Float[np.ndarray, "run"]) -> float:
    """The size that a new model's miss stays within, with chance `COVERAGE`."""
    rank = int(np.ceil(COVERAGE * (len(misses) + 1) - 1e-9))
    return float(np.sort(misses)[min(rank, len(misses)) - 1])
