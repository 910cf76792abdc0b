"""The one form that a statistic takes in a report: with its count, and its interval or range."""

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
"""What an interval is cut to. Any other column counts examples, and is cut only at 0."""
_COLUMNS = ["measure", "group", "n_models", "value", "ci_low", "ci_high", "note"]
_WHOLE_FROM = 100
"""A larger statistic is a number of examples, and is written without decimals."""


class Estimate(NamedTuple):
    """A statistic of a group of runs.

    A mean describes its runs however few they are, so a mean is always given. Without an interval,
    the lowest and the highest run stand beside the mean. A correlation or an effect size says
    nothing without an interval, and is then withheld.
    """

    measure: str
    group: str
    n_models: int
    value: float
    ci_low: float
    ci_high: float
    note: str = ""
    """Why the value is undefined, if that is known."""
    extremes: tuple[float, float] | None = None
    """If the value is a mean, the lowest and the highest of what was averaged."""

    @property
    def why_no_interval(self) -> str:
        """The reason to give no interval, or an empty string if the interval can be given."""
        if self.n_models < FEWEST_RUNS:
            return f"under {FEWEST_RUNS} runs"
        if pd.isna(self.value):
            return self.note or "undefined for these runs"
        if pd.isna(self.ci_low):
            return "too few seeds for an interval"
        return ""

    @property
    def why_withheld(self) -> str:
        """The reason to give no value at all, or an empty string if the value can be given."""
        is_mean = self.extremes is not None
        if is_mean and pd.notna(self.value):
            return ""
        return self.why_no_interval

    def _written(self, number: float) -> str:
        """The value or an end of its interval as text, all in one format. A change has a sign."""
        if self.ci_high > _WHOLE_FROM or self.value > _WHOLE_FROM:
            return f"{number:,.0f}"
        return f"{number:+z.3f}" if "change" in self.measure else f"{number:z.3f}"

    @property
    def range_text(self) -> str:
        """Such as "from 0.970 to 0.990". It is empty unless several runs were averaged."""
        if not self.extremes or self.n_models == 1:
            return ""
        lowest, highest = map(self._written, self.extremes)
        return f"from {lowest} to {highest}"

    @property
    def text(self) -> str:
        """The value with its interval, or else with its range. Check `why_withheld` first."""
        value = self._written(self.value)
        if not self.why_no_interval:
            return f"{value} [{self._written(self.ci_low)}, {self._written(self.ci_high)}]"
        return f"{value}, {self.range_text}" if self.range_text else value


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
    """The mean of a column over these runs, which the page calls `group`."""
    if column == "ood_accuracy":  # Its interval covers the choice of strings too.
        estimate = from_row(column, group, accuracy_summary(runs, pop), column)
    else:
        limits = _LIMITS.get(column, (0, np.inf))
        ci_low, ci_high = seed_interval(runs, lambda rows: mean(getattr(rows, column)), limits)
        estimate = Estimate(column, group, len(runs), mean(runs[column]), ci_low, ci_high)
    return estimate._replace(extremes=(runs[column].min(), runs[column].max()))


def means(pop: Population, column: str, groups: Mapping[str, pd.DataFrame]) -> list[Estimate]:
    """The mean of a column in each group of runs. Empty groups are skipped."""
    return [_mean(pop, column, group, runs) for group, runs in groups.items() if len(runs)]


def _as_row(estimate: Estimate) -> dict[str, Any]:
    """The estimate's fields, with NaN for what the page would not give, and why in `note`."""
    row = estimate._asdict() | {"note": estimate.why_no_interval}
    if estimate.why_no_interval:
        row["ci_low"] = row["ci_high"] = np.nan
        if estimate.why_withheld:
            row["value"] = np.nan
        elif estimate.range_text:
            row["note"] += f"; {estimate.range_text}"
    return row


def as_table(estimates: Iterable[Estimate]) -> pd.DataFrame:
    """A row for each estimate. What the page would not give is NaN, and `note` says why."""
    return pd.DataFrame(map(_as_row, estimates), columns=_COLUMNS)
