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
from workbench.data.criteria import FEWEST_RUNS, KEPT_LEAD, chance_of, is_imbalanced
from workbench.errors import WorkbenchError
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.population.source import Source

SCOPES = {"all": "all heads", "last_layer": "the last layer", "strongest": "the strongest head"}
_STORED_SCOPES = {"all": "all", "last_layer": "layer", "strongest": "head"}
"""The rows of `pop.ablations` that each scope is chosen from."""

_SUMMARY_COLUMNS = [
    *("head_type", "n_models", "n_lost", "ood_change", "ci_low", "ci_high"),
    *("id_change", "n_unlearned"),
]
_TARGET_KEYS = ["split", "head_type", "mode"]
_TARGETED_COLUMNS = [
    *_TARGET_KEYS,
    *("n_models", "typed_change", "control_change", "p_value", "ci_low", "ci_high"),
    *("n_lost", "typed_id_change", "control_id_change", "n_unlearned"),
]
_CORRELATION_COLUMNS = [
    *("n_layers", "decay", "n_models", "n_affected", "pearson_r", "p_value"),
    *("n_lost", "n_unlearned"),
]
_OOD_COLUMNS = {"ood_change", "typed_change", "control_change", "p_value", "ci_low", "ci_high"}
"""The summaries have these only if the population has an OOD set."""


def lost_bar(source: Source) -> float:
    """The ID accuracy under which an ablated run of this folder has lost the task.

    It is the lower of two bars. One is 80% of the way from the majority class to a perfect score,
    which is 0.9 on two balanced classes. The other, lower on most data sets, is the bar for having
    learned the task.

    The result is NaN where one class has over 70% of the ID strings. The bar for having learned
    the task then weighs each class alike, which an ablation's stored accuracy does not.
    """
    if is_imbalanced(source.data.id):
        return np.nan
    chance = chance_of(source.data.id)
    return min(source.bar, round(chance + KEPT_LEAD * (1 - chance), 9))


def _lost_task(pop: Population, effects: pd.DataFrame) -> pd.Series:
    """Whether each ablation breaks its model.

    A model breaks if its ID accuracy falls under `lost_bar`. Where the bar is NaN, or the run never
    learned the task, the stored `lost_task` column decides. That column is only a fallback, since
    it judges each run by the run's own lead over chance: a strong run can then count as broken at
    an accuracy at which a weak run does not.
    """
    bar_of_source = {source: lost_bar(source) for source in pop.sources}
    bar_of_run = {run_id: bar_of_source[member.source] for run_id, member in pop.members.items()}
    bars = effects["run_id"].map(bar_of_run).astype(float)
    has_bar = effects["learned"] & bars.notna()
    is_under_bar = effects["id_ablated"].round(9) < bars
    return effects["lost_task"].mask(has_bar, is_under_bar)


def _with_changes(pop: Population, ablations: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Join each ablation to its run. Add the changes in accuracy, `lost_task` and `kept_task`."""
    ablated_names = {"id_accuracy": "id_ablated", "ood_accuracy": "ood_ablated"}
    table = runs.merge(ablations.rename(columns=ablated_names), on="run_id")
    table["id_change"] = change(table["id_ablated"], table["id_accuracy"])
    if pop.has_ood:
        table["ood_change"] = change(table["ood_ablated"], table["ood_accuracy"])
    table["lost_task"] = _lost_task(pop, table)
    return table.assign(kept_task=table["learned"] & ~table["lost_task"])


def _summary_table(pop: Population, rows: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    """The rows as a table of these columns, without the OOD ones if there is no OOD set."""
    if not pop.has_ood:
        columns = [name for name in columns if name not in _OOD_COLUMNS]
    return pd.DataFrame(rows, columns=columns)


def usual_convention(pop: Population) -> Convention:
    """For ablation, heads are typed on the OOD strings as in the paper, if there are any."""
    return OOD_TYPED if pop.has_ood else ID_TYPED


def _check_scope_and_mode(scope: str, mode: str) -> None:
    if scope not in SCOPES:
        raise WorkbenchError(f"Unknown scope {scope!r}: choose from {', '.join(SCOPES)}.")
    modes_of_scope = MODES if scope == "all" else ("uniform",)
    if mode not in modes_of_scope:
        raise WorkbenchError(
            f"No stored {mode!r} ablation of {SCOPES[scope]}. Every scope has `uniform`, and "
            f"`all` has {', '.join(MODES)}."
        )


def _of_strongest_heads(
    pop: Population, single_heads: pd.DataFrame, convention: Convention
) -> pd.DataFrame:
    """For each run, the single-head ablation that moves accuracy most, with that head's types.

    The accuracy is the OOD one, or the ID one if there is no OOD set.
    """
    table = _with_changes(pop, single_heads, base(pop))
    distance = table["ood_change" if pop.has_ood else "id_change"].abs()
    strongest_rows = distance.groupby(table["run_id"], sort=False).idxmax()
    table = table.loc[strongest_rows].merge(typed_heads(pop, convention))  # On run, layer and head.
    return table.assign(subtype=subtype(table, pop.task.contrasted_types))


def ablation_effects(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention | None = None
) -> pd.DataFrame:
    """A row per run, with its accuracy before and after an ablation, and flags for its head types.

    The OOD columns are `ood_accuracy` (before), `ood_ablated` (after) and `ood_change`, and the ID
    columns are named likewise. With no OOD set, there are only the ID columns.

    `lost_task` marks the models that the ablation breaks. For two balanced classes that rules
    label, their ID accuracy falls under 0.9; on most data sets, under `pop.learned_bar`. The
    `ood_change` of a broken model, or of a run that never `learned` the task, says nothing about
    following a rule. `kept_task` marks the models that are neither.

    Args:
        pop: A population of transformers.
        scope: `all` heads, the `last_layer`, or the `strongest` single head: the one whose
            ablation moves OOD accuracy furthest (the earliest, in a tie), whatever it costs. For
            `strongest` the flags describe that head; otherwise the model.
        mode: `uniform`; for scope `all` also `mean`, `padded_mean` or `zero`. A mode that the
            folder lacks is measured.
        convention: What gives a head a type. By default `OOD_TYPED`, if there is an OOD set.
    """
    _check_scope_and_mode(scope, mode)
    convention = convention or usual_convention(pop)
    convention.check(pop)
    pop = pop.with_ablations(mode)
    stored = pop.ablations
    ablations = stored[(stored["scope"] == _STORED_SCOPES[scope]) & (stored["mode"] == mode)]
    ablations = ablations.drop(columns=["split", "head_type"]).assign(scope=scope)
    if scope == "strongest":
        return _of_strongest_heads(pop, ablations, convention)
    table = _with_changes(pop, ablations, head_presence(pop, convention))
    if scope == "last_layer":
        table = table[table["layer"] == table["n_layers"] - 1]
    return table.reset_index(drop=True)


def tally(effects: pd.DataFrame) -> dict[str, Any]:
    """Count the models in some rows of effects, and average their changes in accuracy.

    `id_change` is the mean over the models that learned the task, and `ood_change` over the models
    that also keep the task under ablation. A mean over no models is NaN, and so is `ood_change`
    with no OOD set.
    """
    learned = effects[effects["learned"]]
    kept = learned[~learned["lost_task"]]
    return {
        "n_models": len(effects),
        "n_unlearned": len(effects) - len(learned),
        "n_lost": len(learned) - len(kept),
        "ood_change": mean(kept.get("ood_change", ())),
        "id_change": mean(learned["id_change"]),
    }


def ablation_summary(
    pop: Population, scope: str = "all", mode: str = "uniform", convention: Convention | None = None
) -> pd.DataFrame:
    """`ablation_effects`, averaged over all models ("any") and over those with each head type.

    Of the `n_models`, `n_unlearned` never learned the task, and are in no mean. Another `n_lost`
    lose the task under the ablation. `ood_change` and its 95% interval over seeds leave out the
    `n_lost` too, while `id_change` includes them.
    """
    convention = convention or usual_convention(pop)
    effects = ablation_effects(pop, scope, mode, convention)
    groups = [("any", effects)]
    groups += [(name, effects[effects[name]]) for name in scored_types(pop, convention.split)]
    rows = []
    for name, group in groups:
        row = {"head_type": name, **tally(group)}
        if pop.has_ood:
            kept = group[group["kept_task"]]
            row["ci_low"], row["ci_high"] = seed_interval(kept, lambda runs: mean(runs.ood_change))
        rows.append(row)
    return _summary_table(pop, rows, _SUMMARY_COLUMNS)


def targeted_effects(pop: Population) -> pd.DataFrame:
    """Ablating just the heads of a type (`scope` typed), and as many others (`scope` control).

    There is a row per run, mode, split that the heads were typed on, head type and scope. `paired`
    says whether the model had enough other heads for a control.
    """
    ablations = pop.ablations[pop.ablations["scope"].isin(["typed", "control"])]
    table = _with_changes(pop, ablations.drop(columns=["layer", "head"]), base(pop))
    n_scopes = table.groupby(["run_id", *_TARGET_KEYS])["scope"].transform("size")
    return table.assign(paired=n_scopes == 2)


def _test_against_control(typed: pd.DataFrame, control: pd.DataFrame) -> dict[str, float]:
    """Test each model's OOD change under the typed ablation minus its change under the control.

    The result has an interval over seeds for the mean of that gap, and Wilcoxon's p, which is NaN
    for too few models. Only models that learned and keep the task count, so `lost_task` in `typed`
    must mark the models that either ablation breaks.
    """
    kept = typed[typed["learned"] & ~typed["lost_task"]]
    control_change = kept["run_id"].map(control.set_index("run_id")["ood_change"]).astype(float)
    kept = kept.assign(gap=change(kept["ood_change"], control_change))
    ci_low, ci_high = seed_interval(kept, lambda runs: mean(runs.gap))
    p_value = wilcoxon(kept["gap"].to_numpy()) if len(kept) >= FEWEST_RUNS else np.nan
    return {"ci_low": ci_low, "ci_high": ci_high, "p_value": p_value}


def targeted_summary(pop: Population) -> pd.DataFrame:
    """Typed heads against their controls, over the models that have both.

    There is a row per split, head type and mode. Of the `n_models`, `n_unlearned` never learned the
    task, and `n_lost` lose it under either ablation. The rest give the mean changes in OOD
    accuracy, the Wilcoxon p of their paired difference, and a 95% interval over seeds for that
    difference. The mean changes in ID accuracy include the `n_lost`.
    """
    effects = targeted_effects(pop)
    rows = []
    for keys, pairs in effects[effects["paired"]].groupby(_TARGET_KEYS):
        # A model that either ablation breaks is left out on both sides, so that they stay paired.
        pairs = pairs.assign(lost_task=pairs.groupby("run_id")["lost_task"].transform("any"))
        typed = pairs[pairs["scope"] == "typed"]
        control = pairs[pairs["scope"] == "control"]
        typed_tally = tally(typed)
        control_tally = tally(control)
        row = dict(zip(_TARGET_KEYS, keys, strict=True)) | typed_tally
        row["typed_change"] = typed_tally["ood_change"]
        row["typed_id_change"] = typed_tally["id_change"]
        row["control_change"] = control_tally["ood_change"]
        row["control_id_change"] = control_tally["id_change"]
        if pop.has_ood:
            row |= _test_against_control(typed, control)
        rows.append(row)
    return _summary_table(pop, rows, _TARGETED_COLUMNS)


def _correlation_of_changes(effects: pd.DataFrame) -> dict[str, float]:
    """How the ID and OOD changes go together, among the models that keep the task."""
    kept = effects[effects["kept_task"]]
    id_change = kept["id_change"].to_numpy()
    ood_change = kept["ood_change"].to_numpy()
    pearson_r = pearson(id_change, ood_change)
    # A p-value would be spurious if nearly all of the changes on one side were exactly 0.
    fewest_changed = min(np.count_nonzero(id_change), np.count_nonzero(ood_change))
    can_test = not np.isnan(pearson_r) and fewest_changed >= FEWEST_RUNS
    return {
        "n_affected": int(np.sum((id_change != 0) | (ood_change != 0))),
        "pearson_r": pearson_r,
        "p_value": stats.pearsonr(id_change, ood_change).pvalue if can_test else np.nan,
    }


def effect_correlations(pop: Population, scope: str = "last_layer") -> pd.DataFrame:
    """Pearson's r between the ID and OOD effects of uniform ablation, by depth and use of decay.

    Of the `n_models`, r leaves out the `n_unlearned` that never learned the task, and the `n_lost`
    that lose the task. `pearson_r` is NaN if fewer than 5 models remain or an effect does not vary.
    `p_value` is also NaN unless each effect is seen in 5 models. `n_affected` counts the remaining
    models whose ID or OOD accuracy changed at all. `decay` is NaN where weight decay is unknown.
    """
    pop.require_ood("Correlating ID and OOD effects")
    effects = ablation_effects(pop, scope)
    has_decay = (effects["weight_decay"] > 0).where(effects["weight_decay"].notna())
    rows = [
        {"n_layers": n_layers, "decay": decay, **_correlation_of_changes(group), **tally(group)}
        for (n_layers, decay), group in effects.groupby(["n_layers", has_decay], dropna=False)
    ]
    return pd.DataFrame(rows, columns=_CORRELATION_COLUMNS)
