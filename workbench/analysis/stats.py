"""Tests and effect sizes. Every p-value is two-sided."""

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
_NEGLIGIBLE_VARIANCE = 1e-20
"""A smaller variance is only rounding error."""


class Columns:
    """Some rows of a table, whose columns are attributes that hold NumPy arrays.

    An interval computes its statistic on many subsets of a table, and pandas is slow to take them.
    """

    def __init__(self, column: Callable[[str], np.ndarray], rows: np.ndarray) -> None:
        self._column = column
        self._rows = rows

    @staticmethod
    def of(table: pd.DataFrame) -> "Columns":
        """All the rows of a table."""
        return Columns(cache(lambda name: table[name].to_numpy()), np.arange(len(table)))

    def __getattr__(self, name: str) -> np.ndarray:
        return self._column(name)[self._rows]

    def __getitem__(self, which: np.ndarray) -> "Columns":
        return Columns(self._column, self._rows[which])


Statistic = Callable[[Columns], float]


def mean(values: ArrayLike) -> float:
    """The mean, which is NaN if there are no values. NumPy's would warn."""
    return float(np.mean(values)) if np.size(values) else np.nan  # type: ignore[arg-type]


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, where a tie counts as a half.

    It is NaN if there is only one class.
    """
    scores = np.asarray(scores, float)
    positive = np.asarray(positive, bool)
    positives = scores[positive]
    negatives = np.sort(scores[~positive])
    if not len(positives) or not len(negatives) or np.isnan(scores).any():
        return np.nan
    n_below = np.searchsorted(negatives, positives, "left")
    n_below_or_tied = np.searchsorted(negatives, positives, "right")
    return float((n_below + n_below_or_tied).mean() / (2 * len(negatives)))


def rank_biserial(values: np.ndarray, group: np.ndarray) -> float:
    """It is 1 if the values in the group are all above the others, and -1 if all are below."""
    return round(2 * auroc(values, group) - 1, 12)


def share_gap(outcome: np.ndarray, group: np.ndarray) -> float:
    """The share of the group that has the outcome, minus the share of the others that has it."""
    return mean(outcome[group]) - mean(outcome[~group])


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    """Pearson's r. It is NaN if there are too few values, or if either side does not vary."""
    is_defined = len(x) >= FEWEST_RUNS and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if is_defined else np.nan


def mann_whitney(values: np.ndarray, group: np.ndarray) -> float:
    """The p of the group against the others: NaN if a side is empty, and 1 if all values tie."""
    if group.all() or not group.any():
        return np.nan
    if np.ptp(values) == 0:
        return 1.0
    return float(stats.mannwhitneyu(values[group], values[~group]).pvalue)


def wilcoxon(changes: np.ndarray) -> float:
    """The p of the signed-rank test, which is exact even with ties. Changes of 0 are left out.

    SciPy's exact test ignores ties, and when it is used differs from one version to the next.
    """
    if not len(changes):
        return np.nan
    nonzero = changes[changes != 0]
    if not len(nonzero):
        return 1.0

    # Tied ranks can end in a half, so they are doubled to make whole numbers.
    ranks = (2 * stats.rankdata(np.abs(nonzero))).astype(int)
    if len(nonzero) > _EXACT_UP_TO:
        z = abs(np.sign(nonzero) @ ranks) / np.linalg.norm(ranks)
        return float(2 * stats.norm.sf(z))

    # chance_of_sum[k] is the chance that the positive ranks add up to k, if the signs are random.
    smaller_sum = min(ranks[nonzero > 0].sum(), ranks[nonzero < 0].sum())
    chance_of_sum = np.r_[1.0, np.zeros(smaller_sum)]
    for rank in ranks:
        chance_of_sum[rank:] += chance_of_sum[:-rank]
        chance_of_sum /= 2
    return min(float(2 * chance_of_sum.sum()), 1.0)


def shifted(changes: np.ndarray) -> int:
    """1 or -1 if the mean and the signed ranks agree on that direction, and otherwise 0.

    A few large changes can pull the mean one way while Wilcoxon's test is significant the other.
    """
    nonzero = changes[changes != 0]
    by_rank = np.sign(np.sign(nonzero) @ stats.rankdata(np.abs(nonzero)))
    by_mean = np.sign(nonzero.sum())
    return int(by_rank) if by_rank == by_mean else 0


def stratified(values: np.ndarray, group: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
    """The rank-biserial over pairs from the same stratum, and the p of their summed Mann-Whitney U.

    The p uses the normal approximation, corrected for ties. Both are NaN if there is no such pair.
    """
    n_pairs = 0.0
    excess = 0.0  # How far U is above its expected value.
    variance = 0.0
    for stratum in np.unique(strata):
        ranks = stats.rankdata(values[strata == stratum])
        in_group = group[strata == stratum]
        n_pairs_here = in_group.sum() * (~in_group).sum()
        if n_pairs_here:
            n_pairs += n_pairs_here
            excess += (ranks[in_group] - ranks.mean()).sum()
            variance += n_pairs_here * ranks.var() / (len(ranks) - 1)
    if not n_pairs:
        return np.nan, np.nan
    p_value = 2 * stats.norm.sf(abs(excess) / np.sqrt(variance)) if variance else 1.0
    return float(2 * excess / n_pairs), float(p_value)


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks, scaled to lie between -1/2 and 1/2 however many values there are."""
    return np.asarray(stats.rankdata(values) / (len(values) + 1) - 0.5)


def spearman_within(x: np.ndarray, y: np.ndarray, strata: np.ndarray) -> tuple[float, float]:
    """The correlation of ranks taken within each stratum, and its p under shuffles within them.

    With one stratum it is Spearman's. The p uses the normal approximation. Both are NaN if no
    stratum has variation in both.
    """
    sum_xy = sum_xx = sum_yy = variance = 0.0
    for stratum in np.unique(strata):
        rows = strata == stratum
        size = np.count_nonzero(rows)
        if size < 2:
            continue
        x_ranks = _centred_ranks(x[rows])
        y_ranks = _centred_ranks(y[rows])
        sum_xy += x_ranks @ y_ranks
        sum_xx += x_ranks @ x_ranks
        sum_yy += y_ranks @ y_ranks
        variance += (x_ranks @ x_ranks) * (y_ranks @ y_ranks) / (size - 1)
    if variance < _NEGLIGIBLE_VARIANCE:
        return np.nan, np.nan
    correlation = np.clip(sum_xy / np.sqrt(sum_xx * sum_yy), -1, 1)
    p_value = 2 * stats.norm.sf(abs(sum_xy) / np.sqrt(variance))
    return float(correlation), float(p_value)


def variance_explained(values: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance that lies between the groups' means."""
    if not len(values) or not np.isfinite(values).all() or not np.ptp(values):
        return np.nan
    group_means = pd.Series(values).groupby(groups).transform("mean")
    return float(group_means.var(ddof=0) / values.var())


def fisher(outcome: np.ndarray, group: np.ndarray) -> float:
    """The p of Fisher's exact test that the outcome is as common in the group as outside it."""
    counts = [
        [np.sum(group & outcome), np.sum(group & ~outcome)],
        [np.sum(~group & outcome), np.sum(~group & ~outcome)],
    ]
    return float(stats.fisher_exact(counts).pvalue)
