"""What every predictor learns from, and what it gives back."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from workbench.analysis.intervals import families
from workbench.analysis.runs import base, setting_numbers
from workbench.data.outputs import answers
from workbench.population.population import Population

CLASS_BOUNDARY = 0.5
"""AUROC asks whether a model's OOD accuracy is at least this."""
COVERAGE = 0.8
"""The share of models whose OOD accuracy should fall inside their forecast's interval."""
FOLDS = 5
_MAX_SEED_FOLDS = 20
"""Each fold costs a fit, so more init seeds than this are not held out one at a time."""
_MAX_FOLD_SHARE = 2 / 3
"""Holding out a larger share of the runs at once leaves too few to fit on."""

Rows = Int[np.ndarray, "_"]


class Fold(NamedTuple):
    """The rows to fit on, and the rows to forecast."""

    fit: Rows
    test: Rows


def groups_of(numbers: Int[np.ndarray, "run"]) -> list[Rows]:
    """For each distinct number, the rows that have it."""
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


@dataclass(frozen=True, eq=False)
class Known:
    """Models whose OOD behaviour has been measured."""

    runs: pd.DataFrame
    settings: list[str]
    """The columns of `runs` that make a setting, such as depth and weight decay."""
    answers: Bool[np.ndarray, "run string classes"]
    """The class that each model gave to each OOD string, one-hot."""

    @staticmethod
    def of(pop: Population) -> "Known":
        chosen_classes = [answers(outputs) for outputs in pop.outputs("ood")]
        one_hot = np.eye(len(pop.classes), dtype=bool)[chosen_classes]
        return Known(base(pop), pop.settings, one_hot)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, rows: Rows) -> "Known":
        return Known(self.runs.iloc[rows].reset_index(drop=True), self.settings, self.answers[rows])

    @property
    def accuracy(self) -> Float[np.ndarray, "run"]:
        """Each model's measured OOD accuracy."""
        return self.runs["ood_accuracy"].to_numpy(float)

    @cached_property
    def setting(self) -> Int[np.ndarray, "run"]:
        """A number for each run, which is the same for runs that differ only in their seeds."""
        return setting_numbers(self.runs, self.settings).to_numpy()

    def cells(self) -> list[Rows]:
        """The groups of rows that are each held out as one unseen setting.

        As in the papers, runs that differ only in their number of heads are held out together,
        unless nothing else varies.
        """
        other_settings = [name for name in self.settings if name != "n_heads"]
        numbers = setting_numbers(self.runs, other_settings)
        return groups_of(numbers.to_numpy() if numbers.nunique() > 1 else self.setting)

    @cached_property
    def seed_groups(self) -> Int[np.ndarray, "run"]:
        """A group number for each run. An init seed, or a run with its edits, is in one group only.

        Runs that an init seed or a parent connects are a family. If there are at most
        `_MAX_SEED_FOLDS` families, and some family has several runs, each family is a group.
        Otherwise the families are dealt out to `FOLDS` groups.
        """
        family_of_run = families(self.runs)
        n_families = family_of_run.max() + 1
        if n_families < len(self) and n_families <= _MAX_SEED_FOLDS:
            return family_of_run
        return self._dealt_to_folds(family_of_run)

    def _dealt_to_folds(self, groups: Int[np.ndarray, "run"]) -> Int[np.ndarray, "run"]:
        """Each run's fold, from dealing whole groups to the folds in turn.

        The groups are dealt in order of setting, which spreads each setting over the folds.
        """
        order = np.argsort(self.setting, kind="stable")
        turns, _ = pd.factorize(groups[order])  # It numbers the groups as they first appear.
        fold_of_run = np.empty(len(self), int)
        fold_of_run[order] = turns % FOLDS
        return fold_of_run

    @property
    def by_seed(self) -> bool:
        """Whether `folds` keeps each init seed in one fold. It cannot if most runs share one."""
        largest_fold = np.bincount(self.seed_groups % FOLDS).max()
        return bool(largest_fold <= _MAX_FOLD_SHARE * len(self))

    def folds(self) -> list[Fold]:
        """Up to `FOLDS` folds, which test each run once.

        They keep each of the `seed_groups` whole if `by_seed`. Otherwise single runs are dealt out.
        """
        rows = np.arange(len(self))
        fold_of_run = self.seed_groups % FOLDS if self.by_seed else self._dealt_to_folds(rows)
        return [Fold(np.setdiff1d(rows, test), test) for test in groups_of(fold_of_run)]


@dataclass(frozen=True, eq=False)
class Guess:
    """Forecasts for some models."""

    score: Float[np.ndarray, "new"]
    """What ranks the models for AUROC. It may have any scale."""
    accuracy: Float[np.ndarray, "new"]
    """The forecast OOD accuracy. Its interval, if it has one, is from `low` to `high`."""
    low: Float[np.ndarray, "new"] | None = None
    high: Float[np.ndarray, "new"] | None = None
    strings: Float[np.ndarray, "new string classes"] | None = None
    """The chance that a model gives each class to each OOD string."""

    @staticmethod
    def joined(guesses: list["Guess"], rows: list[Rows]) -> "Guess":
        """One guess in the order of the runs, from a guess for each group of `rows`."""
        order = np.argsort(np.concatenate(rows))
        columns: dict[str, Any] = {}
        for field in fields(Guess):
            parts = [getattr(guess, field.name) for guess in guesses]
            if parts[0] is not None:
                columns[field.name] = np.concatenate(parts)[order]
        return Guess(**columns)


def conformal(misses: Float[np.ndarray, "run"]) -> float:
    """The size that a new model's miss stays within, with the chance `COVERAGE`.

    It is one of the known models' `misses`, whose rank counts the new model too, as in split
    conformal prediction. With too few misses for that rank, it is the largest.
    """
    rank = int(np.ceil(COVERAGE * (len(misses) + 1) - 1e-9))
    rank = min(rank, len(misses))
    return float(np.sort(misses)[rank - 1])
