"""Whether a number goes with OOD accuracy, or only with the settings that decide both."""

import numpy as np
import pandas as pd

from workbench.analysis.heads import own_heads
from workbench.analysis.intervals import seed_interval
from workbench.analysis.runs import base, setting_numbers
from workbench.analysis.stats import Columns, spearman_within, variance_explained
from workbench.data.criteria import FEWEST_RUNS
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.settings import suggest

ALL = "all runs"
WITHIN = "within settings"


def values_by_run(pop: Population, column: str) -> pd.DataFrame:
    """A row per run that has a number in `column`, as `value`, with its `setting` as a number.

    For a column of `heads`, the value is the highest among the final model's trained heads, on ID
    strings.
    """
    pop.require_ood("Comparing a column with OOD accuracy")
    runs = base(pop)
    if column in pop.runs:
        values = pop.runs[column]
    elif column in pop.heads.columns.difference(["examples_seen", "split", "layer", "head"]):
        highest = own_heads(pop, "id").groupby("run_id")[column].max()
        values = runs["run_id"].map(highest)
    else:
        numeric_columns = [*pop.runs.select_dtypes("number"), *pop.head_types]
        raise WorkbenchError(
            f"No column {column!r} in `runs` or `heads`: add it with pop.measure."
            + suggest(str(column), numeric_columns)
        )
    if len(values) and not pd.api.types.is_numeric_dtype(values):
        raise WorkbenchError(f"Column {column!r} does not hold numbers.")
    table = runs.assign(value=values.astype(float), setting=setting_numbers(runs, pop.settings))
    return table[table["value"].notna()]


def _spearman_within_settings(runs: Columns) -> float:
    spearman, _ = spearman_within(runs.value, runs.ood_accuracy, runs.setting)
    return spearman


def _correlation(runs: pd.DataFrame) -> dict[str, object]:
    """One row of `against_ood`. A run is ranked only among the runs that share its `setting`.

    `note` says why the statistics are NaN, and is empty if there is a correlation.
    """
    shares_setting = runs["setting"].duplicated(keep=False)
    ranked = runs[shares_setting]
    settings = ranked.groupby("setting")
    columns = Columns.of(ranked)
    spearman, p_value = spearman_within(columns.value, columns.ood_accuracy, columns.setting)

    if len(runs) < FEWEST_RUNS:
        note = f"fewer than {FEWEST_RUNS} runs have a value"
    elif len(ranked) < FEWEST_RUNS:
        note = f"fewer than {FEWEST_RUNS} runs share a setting with another"
    elif not np.isnan(spearman):
        note = ""  # The branches below explain a correlation that is undefined.
    elif settings["value"].nunique().max() < 2:
        note = "the column does not vary here"
    else:
        note = "OOD accuracy does not vary here"

    if note:
        spearman = p_value = ci_low = ci_high = np.nan
    else:
        ci_low, ci_high = seed_interval(ranked, _spearman_within_settings)
    return {
        "spearman": spearman,
        "ci_low": ci_low,
        "ci_high": ci_high,
        "p_value": p_value,
        "n_models": len(ranked),
        "n_settings": settings.ngroups,
        "note": note,
    }


def against_ood(pop: Population, column: str, *, each: bool = False) -> pd.DataFrame:
    """Spearman's correlation of a column with OOD accuracy: over all runs, then within settings.

    The second row ranks each run only among the runs of its setting, which differ in seeds alone. A
    number that only tracks depth or decay has a correlation in the first row, and none in the
    second. `set_by_settings` is the share of the column's variance that lies between settings.
    `ci_low` and `ci_high` are a 95% interval that resamples seeds, and `p_value` treats runs as
    independent. `n_models` counts the runs that had another run to be ranked against, and `note`
    says why a correlation is NaN.

    Args:
        pop: Every run counts, converged or not. Runs where the column is NaN are left out.
        column: A column of numbers in `pop.runs` or `pop.heads`. For a column of `heads`, a
            model's value is the highest among its trained heads, on ID strings.
        each: Add a row for each setting by itself.
    """
    table = values_by_run(pop, column)
    as_one_setting = table.assign(setting=0)
    rows = [
        {"scope": ALL, **_correlation(as_one_setting), "n_settings": table["setting"].nunique()},
        {"scope": WITHIN, **_correlation(table)},
    ]
    if each:
        for _, runs in table.groupby("setting"):
            name = ", ".join(f"{factor} = {runs[factor].iloc[0]}" for factor in pop.factors)
            rows.append({"scope": name or "the one setting", **_correlation(runs)})
    share = variance_explained(table["value"].to_numpy(), table["setting"].to_numpy())
    return pd.DataFrame(rows).assign(set_by_settings=share)


def centred_values(pop: Population, column: str) -> pd.DataFrame:
    """`values_by_run`, with the value and OOD accuracy minus their means over the run's setting."""
    table = values_by_run(pop, column)
    settings = table.groupby("setting")
    for name, centred_name in {"value": "value_centred", "ood_accuracy": "ood_centred"}.items():
        centred = table[name] - settings[name].transform("mean")
        # Where all values are equal, rounding in the mean would pass for variation.
        varies = settings[name].transform("nunique") > 1
        table[centred_name] = centred.where(varies, 0)
    return table


def leading_factor(pop: Population, column: str) -> str | None:
    """The setting that explains most of a column's variance, or None if no setting varies."""
    table = values_by_run(pop, column)

    def share_explained_by(factor: str) -> float:
        """The share is 0 where it is undefined, so the first factor wins for a constant column."""
        levels = setting_numbers(table, [factor]).to_numpy()
        return float(np.nan_to_num(variance_explained(table["value"].to_numpy(), levels)))

    return max(pop.factors, key=share_explained_by, default=None)
