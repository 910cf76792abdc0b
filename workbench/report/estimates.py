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
        return "too few seeds for an interval" * bool(pd.isna(self.ci_low))


def from_row(measure: str, group: str, row: Mapping[str, Any], column: str) -> Estimate:
    """From a row of one of the tables of `analysis`."""
    numbers = row["n_models"], row[column], row["ci_low"], row["ci_high"]
    return Estimate(measure, group, *numbers, row.get("note", ""))


def means(pop: Population, column: str, groups: Mapping[str, pd.DataFrame]) -> list[Estimate]:
    """The mean of a column in each group of runs that has any."""

    def one(group: str, runs: pd.DataFrame) -> Estimate:
        if column == "ood_accuracy":
            return from_row(column, group, accuracy_summary(runs, pop), column)
        limits = _LIMITS.get(column, (0, np.inf))
        ends = seed_interval(runs, lambda t: mean(getattr(t, column)), limits)
        return Estimate(column, group, len(runs), mean(runs[column]), *ends)

    return [one(group, runs) for group, runs in groups.items() if len(runs)]


def as_table(estimates: Iterable[Estimate]) -> pd.DataFrame:
    hidden = dict.fromkeys(["value", "ci_low", "ci_high"], np.nan)
    rows = (e._asdict() | {"note": e.withheld} | (hidden if e.withheld else {}) for e in estimates)
    return pd.DataFrame(rows, columns=Estimate._fields)
