"""What the settings that vary do to OOD accuracy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.analysis.intervals import SHARE, seed_interval
from workbench.analysis.runs import base, setting_numbers
from workbench.analysis.stats import (
    Columns,
    mann_whitney,
    mean,
    rank_biserial,
    stratified_rank_biserial,
    variance_explained,
)
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.task import UNCONVERGED
from workbench.errors import WorkbenchError
from workbench.population.population import Population

_TEST_COLUMNS = [
    *("factor", "n_layers", "n_low", "n_high", "mean_low", "mean_high"),
    *("rank_biserial", "p_value", "low", "high"),
]
_EFFECT_COLUMNS = [
    *("factor", "low", "high", "mean_low", "mean_high", "id_low", "id_high"),
    *("rank_biserial", "ci_low", "ci_high", "p_value", "variance_explained", "n_models"),
]


def require_column(pop: Population, name: str) -> None:
    """Refuse a name that is not a column of `pop.runs`."""
    if name not in list(pop.runs):
        raise WorkbenchError(f"No column {name!r}: `runs` has {', '.join(pop.runs)}.")


def checked_columns(pop: Population, by: str | Sequence[str] | None) -> list[str]:
    """The columns of `runs` to group by, as a list. None stands for the settings that vary."""
    if by is None:
        names = pop.factors
    elif isinstance(by, str):
        names = [by]
    else:
        names = list(by)
    for name in names:
        require_column(pop, name)
    return names


def with_keys(keys: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Put the columns that results were grouped by in front of those results.

    A user's column that has the name of a result becomes `by_NAME`.
    """
    keys = keys.rename(columns={name: f"by_{name}" for name in keys if name in table})
    return pd.concat([keys.reset_index(drop=True), table.reset_index(drop=True)], axis=1)


class _Contrast(NamedTuple):
    """The two sides that the test of a factor compares."""

    runs: pd.DataFrame
    """The runs on either side. The column `is_high` says which."""
    low_name: str
    high_name: str


def _written(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _contrast(runs: pd.DataFrame, factor: str) -> _Contrast:
    """Divide runs into a low and a high side of the factor. Runs without a value are left out.

    If the lowest value is 0, the sides are 0 and everything above. Otherwise they are the lowest
    and the highest value, and the runs in between are left out too. A side may be empty.
    """
    runs = runs[runs[factor].notna()]
    values = sorted(runs[factor].unique())
    lowest = values[0] if values else None
    highest = values[-1] if values else None
    if not isinstance(lowest, str) and lowest == 0:
        return _Contrast(runs.assign(is_high=runs[factor] > 0), "0", "above 0")
    runs = runs[runs[factor].isin([lowest, highest])]
    return _Contrast(
        runs.assign(is_high=runs[factor] != lowest), _written(lowest), _written(highest)
    )


def factor_tests(pop: Population) -> pd.DataFrame:
    """At each depth, a Mann-Whitney test of OOD accuracy for each other setting that varies.

    A test compares two sides, `low` and `high`. Where a setting's lowest value is 0, as decay's is,
    the sides are 0 and all other values. Otherwise they are its lowest and its highest value. A
    setting that is constant at some depth has no row there. A positive `rank_biserial` means that
    OOD accuracy is higher on the `high` side. `rank_biserial` and `p_value` are NaN if the two
    sides have fewer than 5 runs together.
    """
    pop.require_ood("Testing the settings")
    decay_first = sorted(pop.factors, key=lambda name: name != "weight_decay")
    factors = [name for name in decay_first if name != "n_layers"]
    rows = []
    for n_layers, runs in pop.runs.groupby("n_layers"):
        for factor in factors:
            contrast = _contrast(runs, factor)
            accuracy = contrast.runs["ood_accuracy"].to_numpy()
            is_high = contrast.runs["is_high"].to_numpy(bool)
            if is_high.all() or not is_high.any():
                continue
            has_enough = len(contrast.runs) >= FEWEST_RUNS
            row = {
                "factor": factor,
                "n_layers": n_layers,
                "n_low": (~is_high).sum(),
                "n_high": is_high.sum(),
                "mean_low": mean(accuracy[~is_high]),
                "mean_high": mean(accuracy[is_high]),
                "rank_biserial": rank_biserial(accuracy, is_high) if has_enough else np.nan,
                "p_value": mann_whitney(accuracy, is_high) if has_enough else np.nan,
                "low": contrast.low_name,
                "high": contrast.high_name,
            }
            rows.append(row)
    return pd.DataFrame(rows, columns=_TEST_COLUMNS)


def _test_with_others_equal(runs: Columns) -> tuple[float, float]:
    """The high side's rank-biserial and its p, comparing only runs of equal other settings."""
    return stratified_rank_biserial(runs.ood_accuracy, runs.is_high, runs.other_settings)


def _effect_of(factor: str, runs: pd.DataFrame, settings: list[str]) -> dict[str, Any]:
    """One row of `factor_effects`.

    The effect, its interval and its p use the `paired` runs: those for which the other side has a
    run with equal other settings. The means use both sides whole, and the variance all runs.
    """
    contrast = _contrast(runs, factor)
    other_settings = setting_numbers(contrast.runs, [name for name in settings if name != factor])
    compared = contrast.runs.assign(other_settings=other_settings).astype({"is_high": bool})
    has_both_sides = compared.groupby("other_settings")["is_high"].transform("nunique") > 1
    paired = compared[has_both_sides]

    effect = p_value = ci_low = ci_high = np.nan
    if len(paired) >= FEWEST_RUNS:
        effect, p_value = _test_with_others_equal(Columns.of(paired))
        ci_low, ci_high = seed_interval(paired, lambda rows: _test_with_others_equal(rows)[0])

    low_side = compared[~compared["is_high"]]
    high_side = compared[compared["is_high"]]
    levels = setting_numbers(runs, [factor]).to_numpy()
    return {
        "factor": factor,
        "low": contrast.low_name,
        "high": contrast.high_name,
        "mean_low": low_side["ood_accuracy"].mean(),
        "mean_high": high_side["ood_accuracy"].mean(),
        "id_low": low_side["id_accuracy"].mean(),
        "id_high": high_side["id_accuracy"].mean(),
        "rank_biserial": effect,
        "ci_low": ci_low,
        "ci_high": ci_high,
        "p_value": p_value,
        "variance_explained": variance_explained(runs["ood_accuracy"].to_numpy(), levels),
        "n_models": len(paired),
    }


def factor_effects(pop: Population) -> pd.DataFrame:
    """The effect on OOD accuracy of each setting that varies, depth included.

    The `low` and `high` sides are those of `factor_tests`. `rank_biserial`, its 95% interval and
    `p_value` compare only runs that are equal in every other setting, so effects of opposite sign
    in two such groups cancel. `n_models` counts the runs that had such an equal on the other side;
    with fewer than 5, the effect is NaN.

    `variance_explained` is the share of OOD accuracy's variance that lies between this setting's
    values. `mean_low` and `mean_high` are the mean OOD accuracies of the two whole sides. `id_low`
    and `id_high` are their mean ID accuracies, which matter because a setting that stops models
    from learning moves their OOD accuracy too.
    """
    pop.require_ood("Comparing the settings")
    runs = base(pop)
    rows = [_effect_of(factor, runs, pop.settings) for factor in pop.factors]
    return pd.DataFrame(rows, columns=_EFFECT_COLUMNS)


def accuracy_summary(runs: pd.DataFrame, pop: Population) -> dict[str, float]:
    """Mean ID accuracy, and OOD accuracy's mean with a 95% interval, its lowest and its highest.

    The interval covers the luck of the seeds, and of the OOD strings of the runs' population. With
    no OOD set, there are only `n_models` and ID accuracy.
    """
    summary = {"n_models": len(runs), "id_accuracy": runs["id_accuracy"].mean()}
    if "ood_accuracy" not in runs:
        return summary
    accuracy = runs["ood_accuracy"]
    n_strings = min(len(source.data.ood) for source in pop.sources)
    # The strings add at most this binomial variance, which they do if all runs err alike.
    variance_from_strings = accuracy.mean() * (1 - accuracy.mean()) / n_strings
    ci_low, ci_high = seed_interval(
        runs,
        lambda rows: mean(rows.ood_accuracy),
        limits=SHARE,
        other_variance=variance_from_strings,
    )
    return summary | {
        "ood_accuracy": accuracy.mean(),
        "ci_low": ci_low,
        "ci_high": ci_high,
        "lowest": accuracy.min(),
        "highest": accuracy.max(),
    }


def rule_counts(pop: Population, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """How many runs learned each rule, in a row per group of runs: by default, per setting.

    The counts are in the columns `n_RULE`. Beside them are mean ID accuracy, and OOD accuracy's
    mean, lowest and highest. The mean's 95% interval covers the luck of both the seeds and the OOD
    strings. With no OOD set, there are only the counts of models and of `unconverged` ones, and ID
    accuracy.
    """
    names = checked_columns(pop, by)
    groups = pop.runs.groupby(setting_numbers(pop.runs, names))
    rows = []
    for _, runs in groups:
        if pop.has_ood:
            counts = {f"n_{rule}": np.sum(runs["rule"] == rule) for rule in pop.task.outcomes}
        else:
            counts = {f"n_{UNCONVERGED}": np.sum(~runs["learned"])}
        rows.append(counts | accuracy_summary(runs, pop))
    table = pd.DataFrame(rows)
    return with_keys(groups[names].first(), table) if names else table
