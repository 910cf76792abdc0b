"""Intervals that respect the seeds that runs share.

They come from a jackknife: the statistic is computed again without each init seed in turn, and
without each shuffle seed. A bootstrap is too narrow with so few seeds, since it can never go beyond
the most extreme one: on 5 by 3 seeds its 95% interval can cover as little as 75% of the time.

Where each run has seeds of its own, leaving out an init seed leaves out one run, and the shuffle
seeds add nothing: the same jackknife then resamples runs. An edited or blended model is left out
whenever any of the runs that it came from is.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse, stats

from workbench.analysis.stats import SEEDS, Columns, Statistic

Limits = tuple[float, float]
SHARE: Limits = (0.0, 1.0)
SIGNED: Limits = (-1.0, 1.0)

SeedCodes = Int[np.ndarray, "row seed"]
"""For each row of a table, a number for each of the seeds that it depends on."""

_INIT_SEED, _SHUFFLE_SEED = SEEDS
_UPPER_QUANTILE = 0.975
"""The quantile at the upper end of a two-sided 95% interval."""
_MOST_PARTS = 200
"""With more seeds than this, they are left out several at a time, to save time."""
_NEGLIGIBLE_VARIANCE = 1e-24
"""A smaller variance is only rounding error."""


def _seeds_by_row(table: pd.DataFrame, seed: str) -> list[list[str]]:
    """The values of one kind of seed that each row depends on, as digits. Unknown ones are omitted.

    A row depends on its own run, on a second run whose seeds are in `other_` columns, and on its
    `parents`. The parents are written as "INIT:SHUFFLE INIT:SHUFFLE".
    """
    names = [name for name in (seed, f"other_{seed}") if name in table]
    columns = [table[name].to_numpy(object, na_value=None) for name in names]
    seeds_by_row = [
        [str(int(value)) for value in row if value is not None]
        for row in zip(*columns, strict=True)
    ]
    if "parents" in table:
        for seeds, parents in zip(seeds_by_row, np.asarray(table["parents"]), strict=False):
            if isinstance(parents, str):
                seeds.extend(parent.split(":")[SEEDS.index(seed)] for parent in parents.split())
    return seeds_by_row


def _seed_codes(table: pd.DataFrame, seed: str) -> SeedCodes:
    """Number the values of one kind of seed. A run with no known seed gets a number of its own."""
    seeds_by_row = _seeds_by_row(table, seed)
    distinct = {value for seeds in seeds_by_row for value in seeds}
    # Shorter strings of digits are smaller numbers, and those of one length sort as text.
    in_numeric_order = sorted(distinct, key=lambda digits: (len(digits), digits))
    code_of = {value: code for code, value in enumerate(in_numeric_order)}
    run_numbers = pd.factorize(table["run_id"])[0] if "run_id" in table else np.arange(len(table))

    codes_by_row = []
    for row, seeds in enumerate(seeds_by_row):
        if seeds:
            codes_by_row.append([code_of[value] for value in seeds])
        else:
            codes_by_row.append([len(code_of) + run_numbers[row]])

    # A row with fewer seeds than the others repeats its own, to fill the array.
    width = max(map(len, codes_by_row), default=1)
    filled = [(codes * width)[:width] for codes in codes_by_row]
    return np.array(filled, int).reshape(-1, width)  # It has two axes even with no rows.


def shares_seeds(runs: pd.DataFrame) -> bool:
    """Whether any two of these runs have an init or a data order in common."""
    return any(runs[seed].dropna().duplicated().any() for seed in SEEDS)


def families(runs: pd.DataFrame) -> np.ndarray:
    """Number the runs, so that all which a chain of inits or parents connects share a number."""
    codes = _seed_codes(runs, _INIT_SEED)
    n_seeds = codes.max(initial=0) + 1
    # In this graph of seeds, each run links its first seed to all of its others.
    starts = np.repeat(codes[:, 0], codes.shape[1])
    links = sparse.coo_array((np.ones(codes.size), (starts, codes.ravel())), (n_seeds, n_seeds))
    _, family_of_seed = sparse.csgraph.connected_components(links, directed=False)
    family_of_run = family_of_seed[codes[:, 0]]
    _, numbered_from_zero = np.unique(family_of_run, return_inverse=True)
    return numbered_from_zero


def _each_goes_with_one_init(shuffles: SeedCodes, inits: SeedCodes) -> bool:
    """Whether each shuffle seed occurs with only one init seed.

    If so, leaving out the init seeds has left out each shuffle seed already.
    """
    combinations = set(zip(shuffles.flat, inits.flat, strict=True))
    return len(combinations) == len(np.unique(shuffles))


def _without_each_seed(
    statistic: Statistic, columns: Columns, codes: SeedCodes
) -> Float[np.ndarray, "left_out"]:
    """The statistic of the rows that remain when each seed in turn is left out.

    A value is NaN where no row remains. If there are over `_MOST_PARTS` seeds, they are dealt into
    that many parts, and each part is left out in turn.
    """
    parts = codes % _MOST_PARTS
    values = []
    for left_out in np.unique(parts):
        remains = (parts != left_out).all(-1)
        values.append(statistic(columns[remains]) if remains.any() else np.nan)
    return np.array(values)


def _half_width(jackknives: list[np.ndarray]) -> float:
    """Half the interval's width, from the values of the statistic in each jackknife.

    The variances add, with Satterthwaite's degrees of freedom. Noise that belongs to neither seed
    counts twice, which errs on the wide side. A jackknife of fewer than two values adds nothing.
    """
    jackknives = [values for values in jackknives if len(values) > 1]
    freedoms = np.array([len(values) - 1 for values in jackknives])
    # A jackknife's variance is n - 1 times the variance of its n values.
    variances = freedoms * np.array([values.var() for values in jackknives])
    if not variances.sum() > _NEGLIGIBLE_VARIANCE:
        return 0.0
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return float(stats.t.ppf(_UPPER_QUANTILE, degrees_of_freedom) * np.sqrt(variances.sum()))


def seed_interval(
    table: pd.DataFrame, statistic: Statistic, limits: Limits = SIGNED, other_variance: float = 0.0
) -> tuple[float, float]:
    """A 95% interval for a statistic of rows that carry their runs' seeds, cut to `limits`.

    The interval is a jackknife's: the statistic is computed again without each seed in turn. It
    covers the luck of the seeds, on the strings that were measured, and any `other_variance`.

    If all rows have one init seed, both ends are NaN, because the init shapes the outcome. Both are
    also NaN if the statistic is undefined, on all rows or without some init seed. If all rows have
    one shuffle seed, the interval holds only for that seed.
    """
    columns = Columns.of(table)
    inits = _seed_codes(table, _INIT_SEED)
    without_init = _without_each_seed(statistic, columns, inits)
    if len(without_init) < 2:
        return np.nan, np.nan
    estimate = statistic(columns)
    if not np.isfinite([estimate, *without_init]).all():
        return np.nan, np.nan

    jackknives = [without_init]
    shuffles = _seed_codes(table, _SHUFFLE_SEED)
    if not _each_goes_with_one_init(shuffles, inits):
        without_shuffle = _without_each_seed(statistic, columns, shuffles)
        jackknives.append(without_shuffle[np.isfinite(without_shuffle)])

    other_half_width = stats.norm.ppf(_UPPER_QUANTILE) * np.sqrt(other_variance)
    half_width = float(np.hypot(_half_width(jackknives), other_half_width))
    # The interval holds the estimate, even if the estimate lies outside the limits.
    floor = min(limits[0], estimate)
    ceiling = max(limits[1], estimate)
    return max(estimate - half_width, floor), min(estimate + half_width, ceiling)
