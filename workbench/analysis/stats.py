"""Tests, effect sizes, and intervals that respect the shared seeds."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 1000
SEEDS = ["init_seed", "shuffle_seed"]


class Columns:
    """Some rows of a table, as NumPy arrays by attribute: pandas is too slow to resample."""

    def __init__(self, arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> None:
        self._arrays, self._rows = arrays, rows

    @staticmethod
    def of(table: pd.DataFrame) -> "Columns":
        return Columns({name: table[name].to_numpy() for name in table}, np.arange(len(table)))

    def __getattr__(self, name: str) -> np.ndarray:
        return self._arrays[name][self._rows]

    def __getitem__(self, which: np.ndarray) -> "Columns":
        return Columns(self._arrays, self._rows[which])


Statistic = Callable[[Columns], float]


def mean(values: ArrayLike) -> float:
    """NaN for no values, without a warning."""
    return float(np.mean(values)) if np.size(values) else np.nan  # type: ignore[arg-type]


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with one class."""
    ours, others = scores[positive], np.sort(scores[~positive])
    if not len(ours) or not len(others):
        return np.nan
    below = np.searchsorted(others, ours, "left") + np.searchsorted(others, ours, "right")
    return float(below.sum() / (2 * len(ours) * len(others)))


def rank_biserial(values: np.ndarray, group: np.ndarray) -> float:
    """From -1, the group's values all below the others', to 1, all above."""
    return 2 * auroc(values, group) - 1


def share_gap(outcome: np.ndarray, group: np.ndarray) -> float:
    return mean(outcome[group]) - mean(outcome[~group])


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    varies = len(x) > 2 and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if varies else np.nan


def mann_whitney(values: np.ndarray, group: np.ndarray) -> float:
    """Two-sided p, like every test here. NaN with an empty side, and 1 if all values are equal."""
    if group.all() or not group.any():
        return np.nan
    if np.ptp(values) == 0:
        return 1.0
    return float(stats.mannwhitneyu(values[group], values[~group]).pvalue)


def wilcoxon(changes: np.ndarray) -> float:
    if not len(changes):
        return np.nan
    return float(stats.wilcoxon(changes).pvalue) if np.any(changes) else 1.0


def fisher(outcome: np.ndarray, group: np.ndarray) -> float:
    counts = [[np.sum(o & g) for o in (outcome, ~outcome)] for g in (group, ~group)]
    return float(stats.fisher_exact(counts).pvalue)


def seed_weights(table: pd.DataFrame, resamples: int = RESAMPLES) -> Iterator[np.ndarray]:
    """How often each row counts, for one resample after another.

    Init seeds and shuffle seeds are each drawn with replacement, and a run counts as often as its
    pair of seeds comes up. A row about two runs has the second's seeds in `other_` columns.
    """
    rng = np.random.default_rng(0)
    draws = []
    for seed in SEEDS:
        columns = [table[name].to_numpy() for name in (seed, f"other_{seed}") if name in table]
        levels = np.unique(columns)
        counts = rng.multinomial(len(levels), np.full(len(levels), 1 / len(levels)), resamples)
        first, *second = (np.searchsorted(levels, column) for column in columns)
        # Where two runs share a seed it counts once: the second reads a column of ones.
        counts = np.column_stack([counts, np.ones(resamples, int)])
        draws += [(counts, first), *((counts, np.where(o == first, -1, o)) for o in second)]
    for resample in range(resamples):
        yield np.prod([counts[resample, level] for counts, level in draws], axis=0)


def seed_interval(
    table: pd.DataFrame, statistic: Statistic, resamples: int = RESAMPLES
) -> tuple[float, float]:
    """A 95% percentile interval over resampled seeds.

    NaN if the rows share one pair of seeds, or the statistic is undefined in most resamples.
    """
    if len(table[SEEDS].drop_duplicates()) < 2:
        return np.nan, np.nan
    columns, rows = Columns.of(table), np.arange(len(table))
    weights = seed_weights(table, resamples)
    values = np.array([statistic(columns[np.repeat(rows, w)]) for w in weights if w.any()])
    values = values[np.isfinite(values)]
    if len(values) < resamples / 2:
        return np.nan, np.nan
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
