"""Exhibits about ablation. No OOD effect is told without its ID cost."""

import pandas as pd

from workbench import analysis, viz
from workbench.analysis import OOD_TYPED, Convention
from workbench.analysis.ablation import SCOPES, summarise_effects
from workbench.analysis.heads import type_groups
from workbench.analysis.stats import pearson
from workbench.data.criteria import KEPT_LEAD
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.viz.ablation import CONTRASTED
from workbench.viz.exhibits.base import Exhibit, Section, in_words, listed, per_run, with_interval
from workbench.viz.heads import checked_types, usual_types
from workbench.viz.theme import written


def _summary(
    pop: Population, scope: str, mode: str, convention: Convention, types: list[str] | None
) -> pd.DataFrame:
    names = checked_types(pop, types, convention.split, CONTRASTED)
    groups = type_groups(analysis.ablation_effects(pop, scope, mode, convention), names)
    table = summarise_effects((name, rows) for name, rows in groups.items() if len(rows))
    return in_words(pop, table.rename(columns={"head_type": "group"}))


def _effect(row: pd.Series) -> str:
    cost = f"ID accuracy by {row['id_change']:+z.3f}"
    if row["n_lost"] == row["n_models"]:
        return f"changes {cost}, and all lose the task"
    kept = f" in the {row['n_models'] - row['n_lost']} that keep the task" * bool(row["n_lost"])
    return f"changes {cost}, and OOD accuracy by {with_interval(row, 'ood_change', '+z.3f')}{kept}"


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """The groups that have one type of head."""
    return table[~table["group"].isin(["none", "neither", "both", "several", "all models"])]


def _told(table: pd.DataFrame) -> str:
    """Of the typed groups, or else of the one group that there is."""
    shown = _typed(table) if len(_typed(table)) else table
    return " ".join(
        f'For the {row["n_models"]} under "{row["group"]}", it {_effect(row)}.'
        for _, row in shown.iterrows()
    )


def scatter(
    pop: Population,
    key: str,
    scope: str = "all",
    convention: Convention = OOD_TYPED,
    types: list[str] | None = None,
) -> Exhibit:
    how = f"Each point is a model, before and after ablating {SCOPES[scope]}"
    how += ", the one whose ablation moves OOD accuracy most" * (scope == "strongest")
    how += ". On the dashed line ablation changes nothing."
    table = _summary(pop, scope, "uniform", convention, types)
    figure = viz.ablation_scatter(pop, scope, convention=convention, types=types)
    return Exhibit(key, figure, how, _told(table), table)


def changes(pop: Population, key: str, convention: Convention = OOD_TYPED) -> Exhibit:
    how = (
        "Each dot is a model. The panels share a scale: compare what ablation costs on ID strings, "
        "on the left, with how far it moves OOD accuracy, on the right."
    )
    table = _summary(pop, "all", "uniform", convention, None)
    how += f" Heads are typed on {convention.split.upper()} strings." * bool(pop.head_types)
    parts = (
        f"{row.group} {row.id_change:+z.3f} and {row.ood_change:+z.3f}"
        for row in table.dropna(subset="ood_change").itertuples()
    )
    shows = listed("The mean changes, ID and OOD: ", parts)
    return Exhibit(key, viz.ablation_changes(pop, convention), how, shows, table)


def _id_against_ood(pop: Population, effects: pd.DataFrame) -> Exhibit:
    how = (
        "Each point is a model. If they lay on a slope, the effect of ablation on ID strings would "
        "tell its effect on OOD strings."
    )
    kept = effects[~effects["lost_task"]]
    groups = {"all models": effects}
    if len(kept) < len(effects):
        groups["those that keep the task"] = kept
    found = {
        n: pearson(t["id_change"].to_numpy(), t["ood_change"].to_numpy()) for n, t in groups.items()
    }
    shows = listed(
        "Pearson's r is ", (f"{r:.2f} over {n}" for n, r in found.items() if pd.notna(r)), ", and "
    )
    table = per_run(pop, effects, "id_change", "ood_change", "lost_task")
    return Exhibit("ablation-id-ood", viz.effect_scatter(pop), how, shows, table)


def _targeted(pop: Population, summary: pd.DataFrame) -> Exhibit:
    table = summary.query("split == 'ood' and mode == 'uniform'").drop(columns=["split", "mode"])
    table = table[table["head_type"].isin(usual_types(pop, "ood"))]
    how = (
        "Each model appears twice: with just its heads of the type ablated, and with as many other "
        "heads ablated. An effect that belongs to the type shows in the first group alone."
    )
    parts = (
        f"{written(row.head_type, pop.task)} {row.typed_change:+z.3f} against "
        f"{row.control_change:+z.3f} (ID {row.typed_id_change:+z.3f} against "
        f"{row.control_id_change:+z.3f}; {row.n_lost} of {row.n_models} lose the task)"
        for row in table.dropna(subset="typed_change").itertuples()
    )
    shows = listed("Mean OOD change, typed against control: ", parts)
    return Exhibit(
        "ablation-targeted", viz.targeted_ablation(pop), how, shows, in_words(pop, table)
    )


def _modes(pop: Population, overall: pd.DataFrame) -> Exhibit:
    how = (
        "Uniform ablation spreads a head's attention evenly, mean ablation gives it its average "
        "pattern, and zero ablation silences it. A cross above 0 is a broken model, not a better "
        "one."
    )
    tables = {mode: _summary(pop, "all", mode, OOD_TYPED, None) for mode in MODES}
    table = pd.concat(tables, names=["mode"]).reset_index("mode").reset_index(drop=True)
    told = (f"{row['head_type']} ablation {_effect(row)}" for _, row in overall.iterrows())
    shows = listed("Over all models, ", told)
    return Exhibit("ablation-modes", viz.ablation_modes(pop), how, shows, table)


def _answer(overall: pd.Series, by_type: pd.DataFrame) -> str:
    if overall["n_lost"] == overall["n_models"]:
        return "Flattening every head's attention makes all the models lose the task."
    parts = [
        f"by {row['ood_change']:+z.2f} in {row['n_models'] - row['n_lost']} models with "
        f"{row['group']} heads (ID accuracy {row['id_change']:+z.2f})"
        for _, row in _typed(by_type).query("n_models - n_lost >= 3").iterrows()
    ] or [
        f"by {with_interval(overall, 'ood_change', '+z.2f')} (ID accuracy "
        f"{overall['id_change']:+z.2f})"
    ]
    lost = f", leaving out {overall['n_lost']} that lost the task"
    lead = "Flattening every head's attention changes mean OOD accuracy"
    return f"{lead} {' and '.join(parts)}{lost * bool(overall['n_lost'])}."


def section(pop: Population, targeted: pd.DataFrame) -> Section:
    effects = {mode: analysis.ablation_effects(pop, mode=mode) for mode in MODES}
    overall = summarise_effects(effects.items())
    exhibits = [
        scatter(pop, "ablation"),
        changes(pop, "ablation-changes"),
        scatter(pop, "ablation-strongest", "strongest"),
        _id_against_ood(pop, effects["uniform"]),
        *([_targeted(pop, targeted)] if pop.head_types else []),
        _modes(pop, overall),
    ]
    introduction = (
        "Uniform ablation flattens a head's attention, so that it attends to every position alike. "
        f"A model loses the task if it then keeps under {KEPT_LEAD:.0%} of its ID lead over "
        "chance. Such a model can score well on OOD strings by giving one answer to everything, so "
        "it is drawn as a cross, and left out of mean OOD changes. Mean ID changes include it."
    )
    answer = _answer(overall.iloc[MODES.index("uniform")], exhibits[0].table)
    return Section("ablation", "Ablation", introduction, answer, exhibits)
