"""Tests and effect sizes. Every p-value is two-sided."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import ArrayLike
from scipy import stats

from workbench.data.criteria import FEWEST_RUNS
from workbench.store import spec

Mask = Bool[np.ndarray, "_"]

SEEDS = spec.SEEDS
_EXACT_UP_TO = 500
"""The most changes whose signed ranks get an exact test. Its cost grows with their cube."""
_NEGLIGIBLE_VARIANCE = 1e-20
"""A smaller variance is only rounding error."""


class Columns:
    """Some rows of a table, whose columns are attributes that hold NumPy arrays.

    An interval computes its statistic on many subsets of a table, and pandas is slow to take them.
    """

    def __init__(self, whole_column: Callable[[str], np.ndarray], rows: np.ndarray) -> None:
        self._whole_column = whole_column
        self._rows = rows

    @staticmethod
    def of(table: pd.DataFrame) -> "Columns":
        """All the rows of a table."""
        return Columns(cache(lambda name: table[name].to_numpy()), np.arange(len(table)))

    def __getattr__(self, name: str) -> np.ndarray:
        return self._whole_column(name)[self._rows]

    def __getitem__(self, is_kept: Mask) -> "Columns":
        return Columns(self._whole_column, self._rows[is_kept])


Statistic = Callable[[Columns], float]


def mean(values: ArrayLike) -> float:
    """The mean, which is NaN if there are no values. NumPy's would warn."""
    return float(np.mean(values)) if np.size(values) else np.nan  # type: ignore[arg-type]


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The chance that a positive outscores a negative, where a tie counts as a half.

    It is NaN if there is only one class, or if a score is NaN.
    """
    scores = np.asarray(scores, float)
    is_positive = np.asarray(is_positive, bool)
    positives = scores[is_positive]
    negatives = np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives) or np.isnan(scores).any():
        return np.nan
    n_below = np.searchsorted(negatives, positives, side="left")
    n_below_or_tied = np.searchsorted(negatives, positives, side="right")
    return float((n_below + n_below_or_tied).mean() / (2 * len(negatives)))


def rank_biserial(values: np.ndarray, in_group: Mask) -> float:
    """An effect size: 1 if the group's values are all above the others, and -1 if all are below.

    It is NaN if a side is empty, or if a value is NaN.
    """
    # Rounded, so that no difference at all gives 0, and not a tiny number of either sign.
    return round(2 * auroc(values, in_group) - 1, 12)


def mean_gap(values: np.ndarray, in_group: Mask) -> float:
    """The group's mean minus that of the others. For flags, that is a difference of shares."""
    return mean(values[in_group]) - mean(values[~in_group])


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    """Pearson's r. It is NaN if there are too few values, or if either side does not vary."""
    is_defined = len(x) >= FEWEST_RUNS and np.ptp(x) > 0 and np.ptp(y) > 0
    return float(np.corrcoef(x, y)[0, 1]) if is_defined else np.nan


def mann_whitney(values: np.ndarray, in_group: Mask) -> float:
    """The p of the group against the others: NaN if a side is empty, and 1 if all values tie."""
    if in_group.all() or not in_group.any():
        return np.nan
    if np.ptp(values) == 0:
        return 1.0
    return float(stats.mannwhitneyu(values[in_group], values[~in_group]).pvalue)


def wilcoxon(changes: np.ndarray) -> float:
    """The p of the signed-rank test: NaN for no changes, and 1 if all changes are 0.

    Changes of 0 are left out. For up to 500 other changes, the p is exact even with ties. For more,
    it uses the normal approximation. SciPy is not used, since its exact test ignores ties and its
    versions differ in when they choose that test.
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
    chance_of_sum = np.zeros(smaller_sum + 1)
    chance_of_sum[0] = 1.0
    for rank in ranks:
        chance_of_sum[rank:] += chance_of_sum[:-rank]
        chance_of_sum /= 2
    return min(float(2 * chance_of_sum.sum()), 1.0)


def shift_direction(changes: np.ndarray) -> int:
    """1 or -1 if the mean and the signed ranks agree on that direction, and otherwise 0.

    A few large changes can pull the mean one way while Wilcoxon's test is significant the other.
    """
    nonzero = changes[changes != 0]
    signed_rank_sum = np.sign(nonzero) @ stats.rankdata(np.abs(nonzero))
    by_rank = np.sign(signed_rank_sum)
    by_mean = np.sign(nonzero.sum())
    return int(by_rank) if by_rank == by_mean else 0


def stratified_rank_biserial(
    values: np.ndarray, in_group: Mask, strata: np.ndarray
) -> tuple[float, float]:
    """The rank-biserial over pairs from the same stratum, and the p of their summed Mann-Whitney U.

    A pair is one value in the group and one outside it. The p uses the normal approximation,
    corrected for ties. Both are NaN if there is no such pair.
    """
    n_pairs = 0.0
    excess = 0.0  # How far U is above its expected value.
    variance = 0.0
    for stratum in np.unique(strata):
        ranks = stats.rankdata(values[strata == stratum])
        in_group_here = in_group[strata == stratum]
        n_pairs_here = in_group_here.sum() * (~in_group_here).sum()
        if n_pairs_here:
            n_pairs += n_pairs_here
            excess += (ranks[in_group_here] - ranks.mean()).sum()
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

    With one stratum the correlation is Spearman's. The p uses the normal approximation. Both are
    NaN unless `x` and `y` both vary in some stratum.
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


def variance_explained(values: np.ndarray, group_numbers: np.ndarray) -> float:
    """The share of the variance that lies between the groups' means.

    It is NaN unless the values are all finite, and vary.
    """
    if not len(values) or not np.isfinite(values).all() or not np.ptp(values):
        return np.nan
    group_means = pd.Series(values).groupby(group_numbers).transform("mean")
    return float(group_means.var(ddof=0) / values.var())


def fisher(has_outcome: Mask, in_group: Mask) -> float:
    """The p of Fisher's exact test that the outcome is as common in the group as outside it."""
    counts = [
        [np.sum(in_group & has_outcome), np.sum(in_group & ~has_outcome)],
        [np.sum(~in_group & has_outcome), np.sum(~in_group & ~has_outcome)],
    ]
    return float(stats.fisher_exact(counts).pvalue)
