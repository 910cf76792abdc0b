"""What ablations do to accuracy."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from workbench.analysis.heads import (
    ID_TYPED,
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
from workbench.data.criteria import FEWEST_RUNS
from workbench.errors import WorkbenchError
from workbench.interpret.modes import MODES
from workbench.population.population import Population

SCOPES = {"all": "all heads", "last_layer": "the last layer", "strongest": "the strongest head"}
_OF_OOD = ["ood_change", "typed_change", "control_change", "p_value", "ci_low", "ci_high"]


def _with_changes(pop: Population, ablations: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    names = {"id_accuracy": "id_ablated", "ood_accuracy": "ood_ablated"}
    table = runs.merge(ablations.rename(columns=names), on="run_id")
    for split in ("id", "ood") if pop.has_ood else ("id",):
        table[f"{split}_change"] = change(table[f"{split}_ablated"], table[f"{split}_accuracy"])
    return table.assign(kept_task=table["learned"] & ~table["lost_task"])


def usual_convention(pop: Population) -> Convention:
    """Heads are typed on OOD strings for ablation, as in the paper, if there are any."""
    return OOD_TYPED if pop.has_ood else ID_TYPED


def ablation_effects(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention | None = None
) -> pd.DataFrame:
    """A row per run: accuracy before (`ood_accuracy`), after (`ood_ablated`) and `ood_change`,
    likewise for ID, and flags for head types.

    `lost_task` marks the models that the ablation breaks: they keep under 80% of their ID lead over
    chance. Their `ood_change` is no gain or loss in following a rule, and nor is that of a run
    that never `learned` the task. `kept_task` marks the rest. With no OOD set, all is about ID.

    Args:
        pop: A population of transformers.
        scope: `all` heads, the `last_layer`, or the `strongest` single head: the one whose
            ablation moves OOD accuracy furthest (the earliest, in a tie), whatever it costs. For
            `strongest` the flags describe that head; otherwise the model.
        mode: `uniform`; for scope `all` also `mean`, `padded_mean` or `zero`. A mode that the
            folder lacks is measured.
        convention: What gives a head a type. By default `OOD_TYPED`, if there is an OOD set.
    """
    if scope not in SCOPES:
        raise WorkbenchError(f"Unknown scope {scope!r}: choose from {', '.join(SCOPES)}.")
    if mode not in (MODES if scope == "all" else ("uniform",)):
        raise WorkbenchError(
            f"No stored {mode!r} ablation of {SCOPES[scope]}. Every scope has `uniform`, and "
            f"`all` has {', '.join(MODES)}."
        )
    (convention := convention or usual_convention(pop)).check(pop)
    pop = pop.with_ablations(mode)
    stored = {"all": "all", "last_layer": "layer", "strongest": "head"}[scope]
    rows = pop.ablations[(pop.ablations["scope"] == stored) & (pop.ablations["mode"] == mode)]
    rows = rows.drop(columns=["split", "head_type"]).assign(scope=scope)
    if scope != "strongest":
        table = _with_changes(pop, rows, head_presence(pop, convention))
        if scope == "last_layer":
            table = table[table["layer"] == table["n_layers"] - 1]
        return table.reset_index(drop=True)
    table = _with_changes(pop, rows, base(pop))
    moved = table["ood_change" if pop.has_ood else "id_change"]
    strongest = moved.abs().groupby(table["run_id"], sort=False).idxmax()
    table = table.loc[strongest].merge(typed_heads(pop, convention))
    return table.assign(subtype=subtype(table, pop.task.contrasted_types))


def ablation_summary(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention | None = None
) -> pd.DataFrame:
    """`ablation_effects`, averaged over all models ("any") and over those with each head type.

    Of the `n_models`, `n_unlearned` never learned the task and are in no mean, and `n_lost` lose
    it. `ood_change` and its 95% interval over seeds leave those out, and `id_change` includes them.
    """
    convention = convention or usual_convention(pop)
    table = ablation_effects(pop, scope, mode, convention)
    groups = {name: table[table[name]] for name in scored_types(pop, convention.split)}
    rows = []
    for name, group in [("any", table), *groups.items()]:
        rows.append(row := {"head_type": name, **tally(group)})
        if pop.has_ood:
            kept = group[group["kept_task"]]
            row["ci_low"], row["ci_high"] = seed_interval(kept, lambda t: mean(t.ood_change))
    names = ["head_type", "n_models", "n_lost", "ood_change", "ci_low", "ci_high", "id_change"]
    summary = pd.DataFrame(rows, columns=[*names, "n_unlearned"])
    return summary if pop.has_ood else summary.drop(columns=_OF_OOD, errors="ignore")


def tally(effects: pd.DataFrame) -> dict[str, Any]:
    """The counts and mean changes of some rows of effects, as `ablation_summary` defines them."""
    learned = effects[effects["learned"]]
    kept = learned[~learned["lost_task"]]
    return {
        "n_models": len(effects),
        "n_unlearned": len(effects) - len(learned),
        "n_lost": len(learned) - len(kept),
        "ood_change": mean(kept.get("ood_change", ())),
        "id_change": mean(learned["id_change"]),
    }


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

    A row per split, head type and mode. Of the `n_models`, `n_unlearned` never learned the task
    and `n_lost` lose it under either ablation: a broken model is not a better one. The rest give
    the mean changes in OOD accuracy, the Wilcoxon p of their paired difference, and a 95% interval
    over seeds for that difference. The mean changes in ID accuracy include the `n_lost`.
    """
    keys, table, rows = ["split", "head_type", "mode"], targeted_effects(pop), []
    for key, both in table[table["paired"]].groupby(keys):
        both = both.assign(lost_task=both.groupby("run_id")["lost_task"].transform("any"))
        typed, control = (both[both["scope"] == name] for name in ("typed", "control"))
        ours, theirs = tally(typed), tally(control)
        row = dict(zip(keys, key, strict=True)) | ours
        for name, side in ("typed", ours), ("control", theirs):
            row |= {f"{name}_change": side["ood_change"], f"{name}_id_change": side["id_change"]}
        if pop.has_ood:
            kept = typed[typed["learned"] & ~typed["lost_task"]]
            other = kept["run_id"].map(control.set_index("run_id")["ood_change"]).astype(float)
            kept = kept.assign(gap=change(kept["ood_change"], other))
            row["ci_low"], row["ci_high"] = seed_interval(kept, lambda t: mean(t.gap))
            row["p_value"] = (
                wilcoxon(kept["gap"].to_numpy()) if len(kept) >= FEWEST_RUNS else np.nan
            )
        rows.append(row)
    cost = ["n_lost", "typed_id_change", "control_id_change", "n_unlearned"]
    return pd.DataFrame(rows, columns=[*keys, "n_models", *_OF_OOD[1:] * pop.has_ood, *cost])


def effect_correlations(pop: Population, scope: str = "last_layer") -> pd.DataFrame:
    """Pearson's r between the ID and OOD effects of uniform ablation, by depth and use of decay.

    It leaves out the `n_unlearned` of the `n_models` that never learned the task, and the `n_lost`
    that lose it. It is NaN if fewer than 5 remain or an effect does not vary, and has no p-value
    unless each effect is seen in 5. `n_affected` counts those that changed at all. `decay` is NaN
    where it is unknown.
    """
    pop.require_ood("Correlating ID and OOD effects")
    table, rows = ablation_effects(pop, scope), []
    decayed = (table["weight_decay"] > 0).where(table["weight_decay"].notna())
    for (n_layers, decay), group in table.groupby(["n_layers", decayed], dropna=False):
        x, y = group.loc[group["kept_task"], ["id_change", "ood_change"]].to_numpy().T
        r, affected = pearson(x, y), int(np.sum((x != 0) | (y != 0)))
        few = min(np.count_nonzero(x), np.count_nonzero(y)) < FEWEST_RUNS
        p = np.nan if np.isnan(r) or few else stats.pearsonr(x, y).pvalue
        found = {"n_affected": affected, "pearson_r": r, "p_value": p}
        rows.append({"n_layers": n_layers, "decay": decay, **found, **tally(group)})
    names = ["n_layers", "decay", "n_models", "n_affected", "pearson_r", "p_value", "n_lost"]
    return pd.DataFrame(rows, columns=[*names, "n_unlearned"])
