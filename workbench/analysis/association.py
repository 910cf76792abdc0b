"""Whether a number goes with OOD accuracy, or only with the settings that decide both."""

import numpy as np
import pandas as pd

from workbench.analysis.heads import own_heads
from workbench.analysis.intervals import seed_interval
from workbench.analysis.runs import base, setting_numbers
from workbench.analysis.stats import spearman_within, variance_explained
from workbench.data.criteria import FEWEST_RUNS
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.settings import suggest

ALL, WITHIN = "all runs", "within settings"


def values_by_run(pop: Population, column: str) -> pd.DataFrame:
    """A row per run that has a number in `column`, as `value`, with its `setting` as a number.

    For a column of `heads` the value is the final model's highest, on ID strings.
    """
    pop.require_ood("Comparing a column with OOD accuracy")
    runs = base(pop)
    if column in pop.runs:
        values = pop.runs[column]
    elif column in pop.heads.columns.difference(["examples_seen", "split", "layer", "head"]):
        best = own_heads(pop, "id").groupby("run_id")[column].max()
        values = runs["run_id"].map(best)
    else:
        known = [*pop.runs.select_dtypes("number"), *pop.head_types]
        raise WorkbenchError(
            f"No column {column!r} in `runs` or `heads`: add it with pop.measure."
            + suggest(str(column), known)
        )
    if len(values) and not pd.api.types.is_numeric_dtype(values):
        raise WorkbenchError(f"Column {column!r} does not hold numbers.")
    table = runs.assign(value=values.astype(float), setting=setting_numbers(runs, pop.settings))
    return table[table["value"].notna()]


def _row(runs: pd.DataFrame) -> dict[str, object]:
    table = runs[runs["setting"].duplicated(keep=False)]
    groups, note = table.groupby("setting"), ""
    rho, p = spearman_within(*(table[n].to_numpy() for n in ("value", "ood_accuracy", "setting")))
    if len(runs) < FEWEST_RUNS:
        rho, p, note = np.nan, np.nan, f"fewer than {FEWEST_RUNS} runs have a value"
    elif len(table) < FEWEST_RUNS:
        rho, p, note = np.nan, np.nan, f"fewer than {FEWEST_RUNS} runs share a setting with another"
    elif np.isnan(rho):
        flat = groups["value"].nunique().max() < 2
        note = f"{'the column' if flat else 'OOD accuracy'} does not vary here"
    ends = seed_interval(table, lambda t: spearman_within(t.value, t.ood_accuracy, t.setting)[0])
    low, high = (np.nan, np.nan) if note else ends
    found = {"spearman": rho, "ci_low": low, "ci_high": high, "p_value": p}
    return found | {"n_models": len(table), "n_settings": groups.ngroups, "note": note}


def against_ood(pop: Population, column: str, *, each: bool = False) -> pd.DataFrame:
    """Spearman's correlation of a column with OOD accuracy: over all runs, then within settings.

    The second row ranks each run only among those that differ from it in nothing but seeds. A
    number that only tracks depth or decay has a correlation in the first row, and none in the
    second. `set_by_settings` is the share of the column's variance that lies between settings.
    `ci_low` and `ci_high` are a 95% interval that resamples seeds, and `p_value` treats runs as
    independent. `n_models` counts the runs that had another to be ranked against, and `note` says
    why a correlation is NaN.

    Args:
        pop: Every run counts, converged or not. Runs where the column is NaN are left out.
        column: Numbers in `pop.runs`; or in `pop.heads`, where a model's highest on ID counts.
        each: Add a row for each setting by itself.
    """
    table = values_by_run(pop, column)
    rows = [
        {"scope": ALL, **_row(table.assign(setting=0)), "n_settings": table["setting"].nunique()},
        {"scope": WITHIN, **_row(table)},
    ]
    for _, runs in table.groupby("setting") if each else ():
        name = ", ".join(f"{factor} = {runs[factor].iloc[0]}" for factor in pop.factors)
        rows.append({"scope": name or "the one setting", **_row(runs)})
    share = variance_explained(table["value"].to_numpy(), table["setting"].to_numpy())
    return pd.DataFrame(rows).assign(set_by_settings=share)


def centred_values(pop: Population, column: str) -> pd.DataFrame:
    """`values_by_run`, with the value and OOD accuracy minus their means over the run's setting."""
    table = values_by_run(pop, column)
    groups, names = table.groupby("setting"), {"value": "value", "ood": "ood_accuracy"}
    for short, name in names.items():
        varies = groups[name].transform("nunique") > 1  # Otherwise rounding would seem to.
        table[f"{short}_centred"] = (table[name] - groups[name].transform("mean")).where(varies, 0)
    return table


def leading_factor(pop: Population, column: str) -> str | None:
    """The setting that explains most of a column's variance; None if no setting varies."""
    table = values_by_run(pop, column)

    def explained(factor: str) -> float:
        levels = setting_numbers(table, [factor]).to_numpy()
        return float(np.nan_to_num(variance_explained(table["value"].to_numpy(), levels)))

    return max(pop.factors, key=explained, default=None)
