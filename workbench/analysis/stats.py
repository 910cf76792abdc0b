"""Tests and effect sizes."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

SEEDS = ["init_seed", "shuffle_seed"]


class Columns:
    """Some rows of a table, as NumPy arrays by attribute."""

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


def shifted(changes: np.ndarray) -> int:
    """1 or -1 if the mean and the signed ranks agree on that direction, and otherwise 0.

    A few large changes can pull the mean one way while Wilcoxon's test is significant the other.
    """
    moved = changes[changes != 0]
    by_rank = np.sign(np.sign(moved) @ stats.rankdata(np.abs(moved)))
    return int(by_rank) if by_rank == np.sign(moved.sum()) else 0


def stratified(values: np.ndarray, group: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
    """The rank-biserial over pairs from the same stratum, and the p of their summed Mann-Whitney U.

    The p uses the normal approximation, corrected for ties. Both are NaN if there is no such pair.
    """
    pairs = excess = variance = 0.0
    for stratum in np.unique(strata):
        ranks, inside = stats.rankdata(values[strata == stratum]), group[strata == stratum]
        if count := inside.sum() * (~inside).sum():
            pairs += count
            excess += (ranks[inside] - ranks.mean()).sum()
            variance += count * ranks.var() / (len(ranks) - 1)
    if not pairs:
        return np.nan, np.nan
    p = 2 * stats.norm.sf(abs(excess) / np.sqrt(variance)) if variance else 1.0
    return float(2 * excess / pairs), float(p)


def fisher(outcome: np.ndarray, group: np.ndarray) -> float:
    counts = [[np.sum(o & g) for o in (outcome, ~outcome)] for g in (group, ~group)]
    return float(stats.fisher_exact(counts).pvalue)
