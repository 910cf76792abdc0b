"""What the settings that vary do to OOD accuracy."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.analysis.intervals import SHARE, seed_interval
from workbench.analysis.runs import base, setting_numbers
from workbench.analysis.stats import (
    mann_whitney,
    mean,
    rank_biserial,
    stratified,
    variance_explained,
)
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.task import UNCONVERGED
from workbench.errors import WorkbenchError
from workbench.population.population import Population


def checked_columns(pop: Population, by: str | Sequence[str] | None) -> list[str]:
    """Columns of `runs` to group by. None is the settings that vary."""
    names = pop.factors if by is None else [by] if isinstance(by, str) else list(by)
    if unknown := [name for name in names if name not in pop.runs]:
        raise WorkbenchError(f"No column {unknown[0]!r}: `runs` has {', '.join(pop.runs)}.")
    return names


def with_keys(keys: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Results, after the columns that they were grouped by. A user's column that has the name of a
    result becomes `by_NAME`."""
    keys = keys.rename(columns={name: f"by_{name}" for name in keys if name in table})
    return pd.concat([keys.reset_index(drop=True), table.reset_index(drop=True)], axis=1)


def _contrast(runs: pd.DataFrame, factor: str) -> tuple[pd.DataFrame, str, str]:
    """The runs that a factor's test compares, flagged `high`, and the names of the two sides.

    Any against none, if the factor has a value of 0. Otherwise the highest against the lowest.
    """
    runs = runs[runs[factor].notna()]
    values = sorted(runs[factor].unique())
    low, high = (values[0], values[-1]) if values else (None, None)
    if not isinstance(low, str) and low == 0:
        return runs.assign(high=runs[factor] > 0), "0", "above 0"
    runs = runs[runs[factor].isin([low, high])]
    names = (f"{value:g}" if isinstance(value, float) else str(value) for value in (low, high))
    return runs.assign(high=runs[factor] != low), next(names), next(names)


def factor_tests(pop: Population) -> pd.DataFrame:
    """At each depth, a Mann-Whitney test of OOD accuracy for each other setting that varies.

    It compares the `low` and `high` values: any against none where there is a 0, as with decay, and
    otherwise the highest against the lowest. A positive `rank_biserial` means higher when `high`.
    It and `p_value` are NaN for fewer than 5 runs.
    """
    pop.require_ood("Testing the settings")
    factors = sorted(pop.factors, key=lambda name: name != "weight_decay")
    rows = []
    for n_layers, runs in pop.runs.groupby("n_layers"):
        for factor in (name for name in factors if name != "n_layers"):
            table, *sides = _contrast(runs, factor)
            values, high = table["ood_accuracy"].to_numpy(), table["high"].to_numpy(bool)
            if high.any() and not high.all():
                counts = (~high).sum(), high.sum(), mean(values[~high]), mean(values[high])
                tests = rank_biserial(values, high), mann_whitney(values, high)
                tests = tests if len(table) >= FEWEST_RUNS else (np.nan, np.nan)
                rows.append((factor, n_layers, *counts, *tests, *sides))
    names = ["n_low", "n_high", "mean_low", "mean_high", "rank_biserial", "p_value", "low", "high"]
    return pd.DataFrame(rows, columns=["factor", "n_layers", *names])


def factor_effects(pop: Population) -> pd.DataFrame:
    """A row per setting that varies, with the sides of `factor_tests`, depth included.

    `rank_biserial`, its 95% interval and `p_value` compare only runs that are equal in every other
    setting. Effects of opposite sign in two such groups cancel. `variance_explained` is the share
    of OOD accuracy's variance between this setting's values. `id_low` and `id_high` are mean ID
    accuracies: a setting that stops models from learning moves their OOD accuracy too.
    `n_models` counts the runs that had such an equal; with fewer than 5, the effect is NaN.
    """
    pop.require_ood("Comparing the settings")
    runs, rows = base(pop), []
    for factor in pop.factors:
        table, low, high = _contrast(runs, factor)
        others = setting_numbers(table, [name for name in pop.settings if name != factor])
        table = table.assign(others=others).astype({"high": bool})
        paired = table[table.groupby("others")["high"].transform("nunique") > 1]
        arrays = (paired[name].to_numpy() for name in ("ood_accuracy", "high", "others"))
        effect, p = stratified(*arrays)
        ends = seed_interval(paired, lambda t: stratified(t.ood_accuracy, t.high, t.others)[0])
        found = (effect, *ends, p) if len(paired) >= FEWEST_RUNS else (np.nan,) * 4
        sides = table[~table["high"]], table[table["high"]]
        means = [side[f"{split}_accuracy"].mean() for split in ("ood", "id") for side in sides]
        levels = setting_numbers(runs, [factor]).to_numpy()
        explained = variance_explained(runs["ood_accuracy"].to_numpy(), levels)
        rows.append((factor, low, high, *means, *found, explained, len(paired)))
    names = ["factor", "low", "high", "mean_low", "mean_high", "id_low", "id_high", "rank_biserial"]
    return pd.DataFrame(
        rows, columns=[*names, "ci_low", "ci_high", "p_value", "variance_explained", "n_models"]
    )


def accuracy_summary(runs: pd.DataFrame, pop: Population) -> dict[str, float]:
    """Mean ID accuracy, and OOD accuracy's mean with a 95% interval, its lowest and its highest.

    The interval covers the luck of the seeds, and of the OOD strings of the runs' population.
    """
    means = {"n_models": len(runs), "id_accuracy": runs["id_accuracy"].mean()}
    if "ood_accuracy" not in runs:
        return means
    accuracy, strings = runs["ood_accuracy"], min(len(source.data.ood) for source in pop.sources)
    variance = accuracy.mean() * (1 - accuracy.mean()) / strings  # At most, if all err alike.
    low, high = seed_interval(runs, lambda t: mean(t.ood_accuracy), SHARE, variance)
    spread = {"ci_low": low, "ci_high": high, "lowest": accuracy.min(), "highest": accuracy.max()}
    return {**means, "ood_accuracy": accuracy.mean(), **spread}


def rule_counts(pop: Population, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """A row per group of runs, by default per setting: how many learned each rule, as `n_RULE`,
    mean ID accuracy, and OOD accuracy's mean, lowest and highest.

    The mean's 95% interval covers the luck of both the seeds and the OOD strings. With no OOD set,
    there are only the counts of models and of `unconverged` ones, and ID accuracy.
    """
    names, rows = checked_columns(pop, by), []
    for _, runs in pop.runs.groupby(setting_numbers(pop.runs, names)):
        counts = {f"n_{UNCONVERGED}": np.sum(~runs["learned"])}
        if pop.has_ood:
            counts = {f"n_{rule}": np.sum(runs["rule"] == rule) for rule in pop.task.outcomes}
        rows.append(counts | accuracy_summary(runs, pop))
    keys = pop.runs.groupby(setting_numbers(pop.runs, names))[names].first() if names else None
    table = pd.DataFrame(rows)
    return table if keys is None else with_keys(keys, table)
