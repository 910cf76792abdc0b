"""Tests and effect sizes."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from workbench.data.criteria import FEWEST_RUNS
from workbench.store import spec

SEEDS = spec.SEEDS
_EXACT_UP_TO = 500
"""The most changes whose signed ranks get an exact test. Its cost grows with their cube."""


class Columns:
    """Some rows of a table, as NumPy arrays by attribute."""

    def __init__(self, column: Callable[[str], np.ndarray], rows: np.ndarray) -> None:
        self._column, self._rows = column, rows

    @staticmethod
    def of(table: pd.DataFrame) -> "Columns":
        return Columns(cache(lambda name: table[name].to_numpy()), np.arange(len(table)))

    def __getattr__(self, name: str) -> np.ndarray:
        return self._column(name)[self._rows]

    def __getitem__(self, which: np.ndarray) -> "Columns":
        return Columns(self._column, self._rows[which])


Statistic = Callable[[Columns], float]


def mean(values: ArrayLike) -> float:
    """NaN for no values, without a warning."""
    return float(np.mean(values)) if np.size(values) else np.nan  # type: ignore[arg-type]


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN with one class."""
    scores, positive = np.asarray(scores, float), np.asarray(positive, bool)
    ours, others = scores[positive], np.sort(scores[~positive])
    if not len(ours) or not len(others) or np.isnan(scores).any():
        return np.nan
    beaten = np.searchsorted(others, ours, "left") + np.searchsorted(others, ours, "right")
    return float(beaten.mean() / (2 * len(others)))


def rank_biserial(values: np.ndarray, group: np.ndarray) -> float:
    """From -1, the group's values all below the others', to 1, all above."""
    return round(2 * auroc(values, group) - 1, 12)


def share_gap(outcome: np.ndarray, group: np.ndarray) -> float:
    return mean(outcome[group]) - mean(outcome[~group])


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    varies = len(x) >= FEWEST_RUNS and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if varies else np.nan


def mann_whitney(values: np.ndarray, group: np.ndarray) -> float:
    """Two-sided p, like every test here. NaN with an empty side, and 1 if all values are equal."""
    if group.all() or not group.any():
        return np.nan
    if np.ptp(values) == 0:
        return 1.0
    return float(stats.mannwhitneyu(values[group], values[~group]).pvalue)


def wilcoxon(changes: np.ndarray) -> float:
    """The signed-rank test, exact even with ties. Changes of 0 are left out.

    SciPy's exact test ignores ties, and when it is used differs from one version to the next.
    """
    if not len(moved := changes[changes != 0]):
        return 1.0 if len(changes) else np.nan
    ranks = (2 * stats.rankdata(np.abs(moved))).astype(int)
    if len(moved) > _EXACT_UP_TO:
        return float(2 * stats.norm.sf(abs(np.sign(moved) @ ranks) / np.linalg.norm(ranks)))
    smaller = min(ranks[moved > 0].sum(), ranks[moved < 0].sum())
    chances = np.r_[1.0, np.zeros(smaller)]  # Of each sum of doubled ranks, under random signs.
    for rank in ranks:
        chances[rank:] += chances[:-rank]
        chances /= 2
    return min(float(2 * chances.sum()), 1.0)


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


def spearman_within(x: np.ndarray, y: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
    """The correlation of ranks taken within each stratum, and its p under shuffles within them.

    With one stratum it is Spearman's. The p uses the normal approximation. Both are NaN if no
    stratum has variation in both.
    """
    product = x_square = y_square = variance = 0.0
    for stratum in np.unique(strata):
        if (size := np.count_nonzero(rows := strata == stratum)) > 1:
            a, b = (stats.rankdata(values[rows]) / (size + 1) - 0.5 for values in (x, y))
            product, variance = product + a @ b, variance + (a @ a) * (b @ b) / (size - 1)
            x_square, y_square = x_square + a @ a, y_square + b @ b
    if variance < 1e-20:
        return np.nan, np.nan
    p = 2 * stats.norm.sf(abs(product) / np.sqrt(variance))
    return float(np.clip(product / np.sqrt(x_square * y_square), -1, 1)), float(p)


def variance_explained(values: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance that lies between the groups' means."""
    if not len(values) or not np.isfinite(values).all() or not np.ptp(values):
        return np.nan
    return float(pd.Series(values).groupby(groups).transform("mean").var(ddof=0) / values.var())


def fisher(outcome: np.ndarray, group: np.ndarray) -> float:
    counts = [[np.sum(o & g) for o in (outcome, ~outcome)] for g in (group, ~group)]
    return float(stats.fisher_exact(counts).pvalue)
