"""What ablation does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis import OOD_TYPED, Convention
from workbench.analysis.ablation import SCOPES
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.viz.heads import SUBTYPES, checked_types
from workbench.viz.parts import (
    add_guide,
    add_points,
    add_swarm,
    canvas,
    check_column,
    mark_zero,
    note_if_empty,
)
from workbench.viz.theme import GREY, SHARE_RANGE, colour, label

_NO_RUNS = "No runs to show."


def _grouped(table: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The table with a `group` column that puts each row under one name, and the names."""
    none = "neither" if len(names) == 2 else "none"
    several = "both" if len(names) == 2 else "several"
    cases = [table[names].sum(axis=1) > 1, *(table[name] for name in names)]
    group = np.select([case.to_numpy(bool) for case in cases], [several, *names], none)
    return table.assign(group=group), [none, *names, *[several] * (several in group)]


def ablation_scatter(
    pop: Population,
    scope: str = "all",
    split: str = "ood",
    convention: Convention = OOD_TYPED,
    types: str | Sequence[str] = SUBTYPES,
    mode: str = "uniform",
) -> go.Figure:
    """Accuracy before and after ablation, a point per model, coloured by its head types.

    Scope `all` is Figure 5, `strongest` is 17, and `last_layer` with `WORKSHOP` is W3.
    """
    check_column(split, ["id", "ood"])
    names, which = checked_types(pop, types, convention.split), split.upper()
    table, order = _grouped(analysis.ablation_effects(pop, scope, mode, convention), names)
    figure = canvas(
        f"{mode.capitalize()} ablation of {SCOPES[scope]}",
        f"{which} accuracy, intact",
        f"{which} accuracy, ablated",
    )
    columns = [f"{split}_accuracy", f"{split}_ablated"]
    add_points(figure, table, columns[0], columns[1], "group", order)
    if len(table):
        low = 0 if split == "ood" else min(table[columns].min().min(), 0.99)
        span = [low + (1 - low) * edge for edge in SHARE_RANGE]
        add_guide(figure, span, span)
        figure.update_xaxes(range=span).update_yaxes(range=span)
        for text, x, y in ("ablation helps", 0.03, 0.97), ("ablation hurts", 0.97, 0.03):
            place = {"x": x, "y": y, "xref": "paper", "yref": "paper"}
            figure.add_annotation(text=text, showarrow=False, font_color="#777777", **place)
    owner = "That head's type" if scope == "strongest" else "Head types"
    legend = f'{owner}<br><span style="font-size: 11px">{convention}</span>'
    return note_if_empty(figure.update_layout(legend_title=legend, height=480), _NO_RUNS)


def ablation_changes(
    pop: Population, convention: Convention = OOD_TYPED, types: str | Sequence[str] = SUBTYPES
) -> go.Figure:
    """Change in ID and OOD accuracy under uniform ablation of all heads (Figures 18 and 19)."""
    names = checked_types(pop, types, convention.split)
    table, order = _grouped(analysis.ablation_effects(pop, convention=convention), names)
    title = f"Change under uniform ablation of all heads, by head type ({convention})"
    figure = canvas(
        title, "Head types (models)", "Ablated minus intact", ["ID accuracy", "OOD accuracy"]
    )
    for col, column in enumerate(["id_change", "ood_change"], 1):
        for name in order:
            add_swarm(figure, label(name), table[table["group"] == name], column, colour(name), col)
    return note_if_empty(mark_zero(figure), _NO_RUNS)


def effect_scatter(pop: Population, scope: str = "all") -> go.Figure:
    """The effect of uniform ablation on ID accuracy against its effect on OOD accuracy."""
    table = analysis.ablation_effects(pop, scope)
    title = f"ID against OOD effect of ablating {SCOPES[scope]}"
    figure = canvas(title, "Change in ID accuracy", "Change in OOD accuracy")
    add_points(figure, table, "id_change", "ood_change", "n_layers")
    return note_if_empty(mark_zero(figure).update_layout(legend_title="Layers"), _NO_RUNS)


def ablation_modes(
    pop: Population,
    split: str = "ood",
    convention: Convention = OOD_TYPED,
    types: str | Sequence[str] = SUBTYPES,
) -> go.Figure:
    """Uniform, mean and zero ablation of all heads, side by side."""
    check_column(split, ["id", "ood"])
    title = f"Three ablations of all heads, by head type ({convention})"
    y = f"Change in {split.upper()} accuracy"
    figure, names = (
        canvas(title, "Head types (models)", y, MODES),
        checked_types(pop, types, convention.split),
    )
    for col, mode in enumerate(MODES, 1):
        table, order = _grouped(analysis.ablation_effects(pop, "all", mode, convention), names)
        for name in order:
            rows = table[table["group"] == name]
            text = label(name).removesuffix("-matching")
            add_swarm(figure, text, rows, f"{split}_change", colour(name), col)
    return note_if_empty(mark_zero(figure), _NO_RUNS)


def targeted_ablation(
    pop: Population,
    types: str | Sequence[str] = ("hierarchical", *SUBTYPES),
    split: str = "ood",
    mode: str = "uniform",
) -> go.Figure:
    """Ablating just the heads of a type against as many other heads of the same models.

    `split` is the one that heads are typed on. Models without enough other heads are left out.
    """
    check_column(split, ["id", "ood"])
    check_column(mode, MODES)
    names, table = checked_types(pop, types, split), analysis.targeted_effects(pop)
    table = table[table["paired"] & (table["split"] == split) & (table["mode"] == mode)]
    names = [name for name in names if (table["head_type"] == name).any()]
    title = f"{mode.capitalize()} ablation of {split.upper()}-typed heads, and of as many others"
    y = "Change in OOD accuracy"
    figure = canvas(title, "Heads ablated (models)", y, [label(name) for name in names])
    for col, name in enumerate(names, 1):
        for scope, paint in ("typed", colour(name)), ("control", GREY):
            rows = table[(table["head_type"] == name) & (table["scope"] == scope)]
            add_swarm(figure, scope, rows, "ood_change", paint, col)
    why = "No model has such heads and as many others. For your own type, call ablate_typed first."
    return note_if_empty(mark_zero(figure), why)
