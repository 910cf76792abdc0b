"""The one form that a statistic takes in a report: with its count and interval, or withheld."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.analysis.factors import accuracy_summary
from workbench.analysis.intervals import SHARE, SIGNED, seed_interval
from workbench.analysis.stats import mean
from workbench.data.criteria import FEWEST_RUNS
from workbench.population.population import Population

_LIMITS = {"id_accuracy": SHARE, "range": SHARE, "id_change": SIGNED, "ood_change": SIGNED}


class Estimate(NamedTuple):
    measure: str
    group: str
    n_models: int
    value: float
    ci_low: float
    ci_high: float
    note: str = ""
    """Why the value is undefined, if that is known."""

    @property
    def withheld(self) -> str:
        """The reason to give no number; empty if there is none."""
        if self.n_models < FEWEST_RUNS:
            return f"under {FEWEST_RUNS} runs"
        if pd.isna(self.value):
            return self.note or "undefined for these runs"
        if pd.isna(self.ci_low):
            return "too few seeds for an interval"
        return ""


def from_row(measure: str, group: str, row: Mapping[str, Any], column: str) -> Estimate:
    """The statistic in one column of a row, from one of the tables of `analysis`."""
    return Estimate(
        measure=measure,
        group=group,
        n_models=row["n_models"],
        value=row[column],
        ci_low=row["ci_low"],
        ci_high=row["ci_high"],
        note=row.get("note", ""),
    )


def _mean(pop: Population, column: str, group: str, runs: pd.DataFrame) -> Estimate:
    if column == "ood_accuracy":  # Its interval covers the choice of strings too.
        return from_row(column, group, accuracy_summary(runs, pop), column)
    limits = _LIMITS.get(column, (0, np.inf))
    ci_low, ci_high = seed_interval(runs, lambda rows: mean(getattr(rows, column)), limits)
    return Estimate(column, group, len(runs), mean(runs[column]), ci_low, ci_high)


def means(pop: Population, column: str, groups: Mapping[str, pd.DataFrame]) -> list[Estimate]:
    """The mean of a column in each group of runs that has any."""
    return [_mean(pop, column, group, runs) for group, runs in groups.items() if len(runs)]


def as_table(estimates: Iterable[Estimate]) -> pd.DataFrame:
    """A row for each. Where one is withheld, its numbers are NaN and its `note` says why."""
    rows = []
    for estimate in estimates:
        row = estimate._asdict() | {"note": estimate.withheld}
        if estimate.withheld:
            row |= dict.fromkeys(["value", "ci_low", "ci_high"], np.nan)
        rows.append(row)
    return pd.DataFrame(rows, columns=Estimate._fields)
