"""What ablations do to accuracy."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import stats

from workbench.analysis.heads import (
    OOD_TYPED,
    Convention,
    head_presence,
    scored_types,
    subtype,
    typed_heads,
)
from workbench.analysis.intervals import seed_interval
from workbench.analysis.runs import base, change
from workbench.analysis.stats import mean, pearson, wilcoxon
from workbench.data.criteria import chance_of, lost_task
from workbench.errors import WorkbenchError
from workbench.interpret.modes import MODES
from workbench.population.population import Population

SCOPES = {"all": "all heads", "last_layer": "the last layer", "strongest": "the strongest head"}
FEWEST_AFFECTED = 5
"""The fewest models that an effect must be seen in for its correlation to get a p-value."""


def _with_changes(pop: Population, ablations: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    names = {"id_accuracy": "id_ablated", "ood_accuracy": "ood_ablated"}
    table = runs.merge(ablations.rename(columns=names), on="run_id")
    for split in "id", "ood":
        table[f"{split}_change"] = change(table[f"{split}_ablated"], table[f"{split}_accuracy"])
    chances = {source: chance_of(source.data.id) for source in pop.sources}
    chance = np.array([chances[pop.member(run_id).source] for run_id in table["run_id"]])
    before, after = (table[name].to_numpy(float) for name in ("id_accuracy", "id_ablated"))
    return table.assign(lost_task=lost_task(before, after, chance))


def ablation_effects(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention = OOD_TYPED
) -> pd.DataFrame:
    """A row per run: accuracy before (`ood_accuracy`), after (`ood_ablated`) and `ood_change`,
    likewise for ID, and flags for head types.

    `lost_task` marks the models that the ablation breaks: they keep under 80% of their ID lead over
    chance. Their `ood_change` is no gain or loss in following a rule.

    Args:
        pop: A population of transformers.
        scope: `all` heads, the `last_layer`, or the `strongest` single head: the one whose
            ablation moves OOD accuracy furthest (the earliest, in a tie), whatever it costs. For
            `strongest` the flags describe that head; otherwise the model.
        mode: `uniform`; for scope `all` also `mean` or `zero`.
        convention: What gives a head a type.
    """
    if scope not in SCOPES:
        raise WorkbenchError(f"Unknown scope {scope!r}: choose from {', '.join(SCOPES)}.")
    if mode not in (MODES if scope == "all" else ("uniform",)):
        raise WorkbenchError(
            f"No stored {mode!r} ablation of {SCOPES[scope]}. Every scope has `uniform`, and "
            "`all` has `mean` and `zero` too."
        )
    stored = {"all": "all", "last_layer": "layer", "strongest": "head"}[scope]
    rows = pop.ablations[(pop.ablations["scope"] == stored) & (pop.ablations["mode"] == mode)]
    rows = rows.drop(columns=["split", "head_type"]).assign(scope=scope)
    if scope != "strongest":
        table = _with_changes(pop, rows, head_presence(pop, convention))
        if scope == "last_layer":
            table = table[table["layer"] == table["n_layers"] - 1]
        return table.reset_index(drop=True)
    table = _with_changes(pop, rows, base(pop))
    strongest = table["ood_change"].abs().groupby(table["run_id"], sort=False).idxmax()
    table = table.loc[strongest].merge(typed_heads(pop, convention))
    return table.assign(subtype=subtype(table, pop.task.contrasted_types))


def ablation_summary(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention = OOD_TYPED
) -> pd.DataFrame:
    """`ablation_effects`, averaged over all models ("any") and over those with each head type.

    `n_lost` of the `n_models` lose the task. `ood_change` and its 95% interval leave those out,
    and `id_change` includes them.
    """
    table = ablation_effects(pop, scope, mode, convention)
    groups = {name: table[table[name]] for name in scored_types(pop, convention.split)}
    return summarise_effects([("any", table), *groups.items()])


def summarise_effects(groups: Iterable[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    """A row of `ablation_summary` for each named group of rows of `ablation_effects`."""
    rows = []
    for name, group in groups:
        kept = group[~group["lost_task"]]
        effect = mean(kept["ood_change"]), *seed_interval(kept, lambda t: mean(t.ood_change))
        rows.append((name, len(group), len(group) - len(kept), *effect, mean(group["id_change"])))
    names = ["head_type", "n_models", "n_lost", "ood_change", "ci_low", "ci_high", "id_change"]
    return pd.DataFrame(rows, columns=names)


def targeted_effects(pop: Population) -> pd.DataFrame:
    """Ablating just the heads of a type (`scope` typed), and as many others (`scope` control).

    A row per run, mode, split that the heads were typed on, head type and scope. `paired` says
    whether the model had enough other heads for a control.
    """
    rows = pop.ablations[pop.ablations["scope"].isin(["typed", "control"])]
    table = _with_changes(pop, rows.drop(columns=["layer", "head"]), base(pop))
    sizes = table.groupby(["run_id", "mode", "split", "head_type"])["scope"].transform("size")
    return table.assign(paired=sizes == 2)


def targeted_summary(pop: Population) -> pd.DataFrame:
    """Typed heads against their controls, over the models that have both.

    A row per split, head type and mode. `n_lost` of the `n_models` lose the task under either
    ablation, and a broken model is not a better one. The rest give the mean changes in OOD
    accuracy, the Wilcoxon p of their paired difference, and a 95% interval over seeds for that
    difference (NaN if they share one init seed). The mean changes in ID accuracy are over all the
    models.
    """
    keys, table = ["split", "head_type", "mode"], targeted_effects(pop)
    names = {"ood_change": "other", "id_change": "other_id", "lost_task": "other_lost"}
    controls = table.loc[table["scope"] == "control", ["run_id", *keys, *names]]
    pairs = table[table["scope"] == "typed"].merge(controls.rename(columns=names))
    pairs["gap"], rows = change(pairs["ood_change"], pairs["other"]), []
    for key, group in pairs.groupby(keys):
        kept = group[~(group["lost_task"] | group["other_lost"])]
        means = mean(kept["ood_change"]), mean(kept["other"])
        test = wilcoxon(kept["gap"].to_numpy()), *seed_interval(kept, lambda t: mean(t.gap))
        cost = len(group) - len(kept), mean(group["id_change"]), mean(group["other_id"])
        rows.append((*key, len(group), *means, *test, *cost))
    effect = ["n_models", "typed_change", "control_change", "p_value", "ci_low", "ci_high"]
    cost_names = ["n_lost", "typed_id_change", "control_id_change"]
    return pd.DataFrame(rows, columns=[*keys, *effect, *cost_names])


def effect_correlations(pop: Population, scope: str = "last_layer") -> pd.DataFrame:
    """Pearson's r between the ID and OOD effects of uniform ablation, by depth and use of decay.

    It is NaN where either effect does not vary. `n_affected` counts the models that changed at all.
    There is no p-value unless each effect is seen in 5 models. The `n_lost` models that lose the
    task are included, and one of them can carry an r. `decay` is NaN where it is unknown.
    """
    table, rows = ablation_effects(pop, scope), []
    decayed = (table["weight_decay"] > 0).where(table["weight_decay"].notna())
    for (n_layers, decay), group in table.groupby(["n_layers", decayed], dropna=False):
        x, y = group["id_change"].to_numpy(), group["ood_change"].to_numpy()
        r, affected = pearson(x, y), int(np.sum((x != 0) | (y != 0)))
        few = min(np.count_nonzero(x), np.count_nonzero(y)) < FEWEST_AFFECTED
        p = np.nan if np.isnan(r) or few else stats.pearsonr(x, y).pvalue
        rows.append((n_layers, decay, len(group), affected, r, p, group["lost_task"].sum()))
    names = ["n_layers", "decay", "n_models", "n_affected", "pearson_r", "p_value", "n_lost"]
    return pd.DataFrame(rows, columns=names)
