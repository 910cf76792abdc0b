"""The papers' figures that the general sections lack. They are about brackets."""

from workbench import analysis, viz
from workbench.analysis import ID_TYPED, OOD_TYPED, WORKSHOP
from workbench.analysis.runs import base
from workbench.papers import figures
from workbench.population.population import Population
from workbench.report.plates import Plates, ValueWithCode, draw
from workbench.report.sections.ablation import mean_changes, mean_changes_by_type
from workbench.report.sections.accuracy import map_plate
from workbench.report.sections.heads import accuracy_by_type_plate, census_plate
from workbench.report.sections.rows import per_run
from workbench.report.tables import Tables
from workbench.viz.theme import written

_DEEP = "n_layers > 1"
_SHALLOW = "n_layers == 1 and weight_decay == 0"
"""The runs in which the papers find FIRST-SYMBOL."""
_DEPTH_TYPES = ["violation", "non_violation"]
_BRACKET_TYPES = ["open", "close"]


def _rule_plates(runs: ValueWithCode, lstm: Population | None, tables: Tables) -> Plates:
    yield "depth-map", map_plate(runs, "n_layers", tables)
    populations = [runs] if lstm is None else [runs, ValueWithCode("lstm", lstm)]
    yield "architectures", draw(viz.accuracy_by_architecture, *populations)


def _training_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    pop = runs.value
    shallow = runs.query(_SHALLOW)
    # The table of phases exists only if all runs share one data set. Otherwise the plain table of
    # runs stands in for it, and `per_run` skips the columns that it lacks.
    phases = tables.get("first_symbol_phases", base(pop))
    phases = phases[phases["run_id"].isin(shallow.value.runs["run_id"])]
    rows = per_run(pop, phases, "rule", "n_following", "first_seen", "last_seen")
    yield "shallow-training", draw(viz.training_heatmap, shallow).with_rows(rows)

    rows = per_run(pop, figures.first_evaluations(pop), "examples_seen", "ood_accuracy")
    yield "outset", draw(figures.outset, runs).with_rows(rows)

    checkpoints = figures.saved_steps(pop)
    rows = per_run(pop, checkpoints, "examples_seen", "ood_accuracy", "first_symbol_agreement")
    yield "lookalikes", draw(figures.lookalikes, runs).with_rows(rows)


def _head_plates(runs: ValueWithCode) -> Plates:
    pop = runs.value
    deep = runs.query(_DEEP)
    for key, by in {
        "types-by-depth": ["n_layers"],
        "types-by-setting": ["n_layers", "weight_decay"],
    }.items():
        yield key, accuracy_by_type_plate(deep, ["hierarchical"], ID_TYPED, by)
    yield "ood-types", accuracy_by_type_plate(deep, pop.task.contrasted_types, OOD_TYPED)
    yield "head-layers", draw(figures.layers, runs)
    yield "subtypes", draw(figures.subtypes, runs).with_rows(figures.subtype_counts(pop))
    yield "workshop-types", accuracy_by_type_plate(deep, _DEPTH_TYPES, WORKSHOP)
    yield "workshop-census", census_plate(deep, _DEPTH_TYPES + _BRACKET_TYPES, WORKSHOP)
    yield "bracket-heads", accuracy_by_type_plate(runs.query(_SHALLOW), _BRACKET_TYPES, WORKSHOP)


def _ablation_plates(runs: ValueWithCode) -> Plates:
    pop = runs.value
    effects = analysis.ablation_effects(pop, convention=ID_TYPED)
    types = pop.task.contrasted_types
    groups = {f"any {written(name)} head": effects[effects[name]] for name in types}
    groups["either"] = effects[effects[types].any(axis=1)]
    estimates = mean_changes(pop, groups)
    yield "ablation-id-typed", draw(viz.ablation_changes, runs, ID_TYPED).with_estimates(estimates)

    plate = draw(viz.ablation_scatter, runs, "last_layer", "ood", WORKSHOP, _DEPTH_TYPES)
    estimates = mean_changes_by_type(pop, "last_layer", WORKSHOP, _DEPTH_TYPES)
    yield "workshop-ablation", plate.with_estimates(estimates)


def paper_plates(runs: ValueWithCode, lstm: Population | None, tables: Tables) -> Plates:
    yield from _rule_plates(runs, lstm, tables)
    yield from _training_plates(runs, tables)
    yield from _head_plates(runs)
    yield from _ablation_plates(runs)
