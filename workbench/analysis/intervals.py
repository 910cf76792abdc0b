"""Intervals that respect the seeds that runs share.

They come from a jackknife: the statistic is computed again without each init seed in turn, and
without each shuffle seed. A bootstrap is too narrow with so few seeds, since it can never go beyond
the most extreme one: on 5 by 3 seeds its 95% interval can cover as little as 75% of the time.

Where each run has seeds of its own, leaving out an init seed leaves out one run, and the shuffle
seeds add nothing: the same jackknife then resamples runs. An edited or blended model leaves
with any of the runs that it came from.
"""

import numpy as np
import pandas as pd
from scipy import sparse, stats

from workbench.analysis.stats import SEEDS, Columns, Statistic

Limits = tuple[float, float]
SHARE: Limits = (0.0, 1.0)
SIGNED: Limits = (-1.0, 1.0)
_MOST_PARTS = 200
"""With more seeds than this, they are left out several at a time."""


def _codes(table: pd.DataFrame, seed: str) -> np.ndarray:
    """(row, run behind that row): a number per seed. A run with no known seed has one of its own.

    Behind a row stand its run, a second one whose seeds are in `other_` columns, and its `parents`.
    """
    given = (table[name] for name in (seed, f"other_{seed}") if name in table)
    columns = [column.to_numpy(object, na_value=None) for column in given]
    rows = [[str(int(v)) for v in row if v is not None] for row in zip(*columns, strict=True)]
    for row, parents in zip(rows, np.asarray(table.get("parents", ())), strict=False):
        if isinstance(parents, str):
            row += [pair.split(":")[SEEDS.index(seed)] for pair in parents.split()]
    seeds = sorted({value for row in rows for value in row}, key=lambda text: (len(text), text))
    known = {value: n for n, value in enumerate(seeds)}
    runs = pd.factorize(table["run_id"])[0] if "run_id" in table else np.arange(len(table))
    codes = [[known[v] for v in row] or [len(known) + runs[n]] for n, row in enumerate(rows)]
    width = max(map(len, codes), default=1)
    return np.array([(row * width)[:width] for row in codes], int).reshape(-1, width)


def shares_seeds(runs: pd.DataFrame) -> bool:
    """Whether any two of these runs have an init or a data order in common."""
    return any(runs[seed].dropna().duplicated().any() for seed in SEEDS)


def families(runs: pd.DataFrame) -> np.ndarray:
    """A number per run, the same for all that a chain of shared inits or parents connects."""
    codes = _codes(runs, SEEDS[0])
    ends, size = (np.repeat(codes[:, 0], codes.shape[1]), codes.ravel()), codes.max(initial=0) + 1
    links = sparse.coo_array((np.ones(codes.size), ends), (size, size))
    labels = sparse.csgraph.connected_components(links, directed=False)[1]
    return np.unique(labels[codes[:, 0]], return_inverse=True)[1]


def _without_each(table: pd.DataFrame, seed: str, inits: np.ndarray) -> np.ndarray:
    """(value of that seed, row): which rows remain without it.

    No shuffle seed is left out if each goes with one init seed, since it leaves with that.
    """
    used = inits if seed == SEEDS[0] else _codes(table, seed)
    if seed != SEEDS[0] and len({*zip(used.flat, inits.flat, strict=True)}) == len(np.unique(used)):
        return np.zeros((0, len(table)), bool)
    used = used % _MOST_PARTS
    remain: np.ndarray = (used != np.unique(used)[:, None, None]).all(-1)
    return remain


def seed_interval(
    table: pd.DataFrame, statistic: Statistic, limits: Limits = SIGNED, other_variance: float = 0.0
) -> tuple[float, float]:
    """A 95% interval for a statistic of rows that carry their runs' seeds, cut to `limits`.

    It covers the luck of the seeds, on the strings that were measured, and any `other_variance`.
    The init shapes the outcome, so a statistic that rests on one init seed gets NaN. One that rests
    on one shuffle seed is taken for that seed.
    """
    columns, inits = Columns.of(table), _codes(table, SEEDS[0])
    by_init, by_shuffle = (
        np.array([statistic(columns[r]) if r.any() else np.nan for r in remaining])
        for remaining in (_without_each(table, seed, inits) for seed in SEEDS)
    )
    if len(by_init) < 2 or not np.isfinite([estimate := statistic(columns), *by_init]).all():
        return np.nan, np.nan
    # The variances add, with Satterthwaite's degrees of freedom. Noise that belongs to neither seed
    # counts twice, which errs on the wide side.
    parts = [part for part in (by_init, by_shuffle[np.isfinite(by_shuffle)]) if len(part) > 1]
    variance, freedom = np.transpose([((len(p) - 1) * p.var(), len(p) - 1) for p in parts])
    half = 0.0
    if variance.sum() > 1e-24:
        degrees = variance.sum() ** 2 / (variance**2 / freedom).sum()
        half = stats.t.ppf(0.975, degrees) * np.sqrt(variance.sum())
    half = float(np.hypot(half, stats.norm.ppf(0.975) * np.sqrt(other_variance)))
    low, high = min(limits[0], estimate), max(limits[1], estimate)
    return max(estimate - half, low), min(estimate + half, high)
