"""What ablating heads costs on ID strings, and what it does on OOD strings."""

from workbench import analysis, viz
from workbench.analysis import Convention
from workbench.analysis.ablation import usual_convention
from workbench.population.population import Population
from workbench.report.estimates import Estimate, means
from workbench.report.plates import Plate, Plates, ValueWithCode, draw, plain
from workbench.report.sections.rows import Groups, per_run
from workbench.report.tables import Tables
from workbench.viz.ablation import CONTRASTED, by_type, stored_modes
from workbench.viz.heads import checked_types, usual_types
from workbench.viz.theme import written


def mean_changes(pop: Population, groups: Groups) -> list[Estimate]:
    """The mean changes in accuracy, among those models of each group that keep the task."""
    columns = ["id_change", "ood_change"] if pop.has_ood else ["id_change"]
    estimates = []
    for name, effects in groups.items():
        kept = effects[effects["kept_task"]]
        for column in columns:
            estimates += means(pop, column, {name: kept})
    return estimates


def mean_changes_by_type(
    pop: Population, scope: str, convention: Convention, types: list[str] | None = None
) -> list[Estimate]:
    """`mean_changes` in the groups that `viz.ablation_scatter` colours."""
    names = checked_types(pop, types, convention.split, default_slice=CONTRASTED)
    effects = analysis.ablation_effects(pop, scope, convention=convention)
    levels = by_type(pop, effects, names)
    return mean_changes(pop, {plain(level.name): level.rows for level in levels})


def _targeted_plate(runs: ValueWithCode) -> Plate:
    """Typed heads against their controls. A model that either ablation breaks is in no mean."""
    pop = runs.value
    effects = analysis.targeted_effects(pop).query("split == 'ood' and mode == 'uniform'")
    effects = effects[effects["paired"] & effects["head_type"].isin(usual_types(pop, "ood"))]
    lost_under_either = effects.groupby(["run_id", "head_type"])["lost_task"].transform("any")
    effects = effects.assign(kept_task=effects["learned"] & ~lost_under_either)
    groups = {
        f"{written(name, pop.task)}, {scope}": rows
        for (name, scope), rows in effects.groupby(["head_type", "scope"])
    }
    return draw(viz.targeted_ablation, runs).with_estimates(mean_changes(pop, groups))


def _modes_plate(runs: ValueWithCode, split: str) -> Plate:
    pop = runs.value
    groups = {
        mode.replace("_", " "): analysis.ablation_effects(pop, mode=mode)
        for mode in stored_modes(pop)
    }
    return draw(viz.ablation_modes, runs, split).with_estimates(mean_changes(pop, groups))


def ablation_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    pop = runs.value
    convention = usual_convention(pop)
    split = convention.split

    estimates = mean_changes_by_type(pop, "all", convention)
    yield "ablation", draw(viz.ablation_scatter, runs, split=split).with_estimates(estimates)

    columns = "id_ablated", "id_change", "ood_change", "learned", "lost_task"
    changes = per_run(pop, tables["ablation_effects"], *columns)
    changes = changes.rename(columns={"id_ablated": "ID accuracy, ablated"})
    yield "ablation-changes", draw(viz.ablation_changes, runs).with_rows(changes)

    plate = draw(viz.ablation_scatter, runs, "strongest", split)
    estimates = mean_changes_by_type(pop, "strongest", convention)
    yield "ablation-strongest", plate.with_estimates(estimates)

    if pop.has_ood:
        yield "ablation-id-ood", draw(viz.effect_scatter, runs).with_rows(changes)
    if pop.has_ood and pop.head_types:
        yield "ablation-targeted", _targeted_plate(runs)
    yield "ablation-modes", _modes_plate(runs, split)
