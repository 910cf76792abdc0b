"""What ablation does. Each OOD effect has its ID cost beside it, and broken models are crosses."""

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis import Convention
from workbench.analysis.ablation import SCOPES, usual_convention
from workbench.analysis.heads import type_groups
from workbench.data.criteria import FEWEST_RUNS
from workbench.interpret.modes import MODES
from workbench.population.population import Population
from workbench.viz.heads import NO_TYPES, Types, checked_types, type_colours
from workbench.viz.levels import Level
from workbench.viz.parts import (
    NO_RUNS,
    SWARM_HOVER,
    accuracy_column,
    accuracy_range,
    add_guide,
    add_levels,
    add_note,
    add_runs,
    add_swarm,
    canvas,
    check_choice,
    mark_zero,
    note_if_empty,
    points,
    require_split,
)
from workbench.viz.theme import GREY, INK, LEVELS, QUIET, label

LOST = "lost the task"
UNLEARNED = "never learned it"
CONTRASTED = slice(-2, None)
"""Of a task's featured head types, the last two are those that it contrasts."""
_UNDER_GROUPS = (
    f"Under each group: the models that keep the task and, if {FEWEST_RUNS} or more do, their mean "
    "change in ID accuracy."
)
_BROKEN_MARKERS = {
    LOST: {"symbol": "x-thin", "size": 7, "line": {"width": 1.3, "color": INK}},
    UNLEARNED: {"symbol": "circle-open", "size": 7, "color": INK, "line": {"width": 1}},
}
_BROKEN_IN_A_WORD = {LOST: "lost", UNLEARNED: "unlearned"}


def scope_name(pop: Population, scope: str = "all") -> str:
    """Which heads were ablated, in words. A pretrained model's frozen layers never are."""
    return "all tuned heads" if scope == "all" and pop.recipe.pretrained else SCOPES[scope]


def _mode_title(mode: str) -> str:
    return f"{mode.replace('_', ' ').capitalize()} ablation"


def by_type(pop: Population, table: pd.DataFrame, names: list[str]) -> list[Level]:
    """The table's models, grouped by which of these head types they have: one, none or several."""
    groups = type_groups(table, names)
    paints = type_colours(pop)
    has_group_for_several = len(groups) > len(names) + 1  # One for each type, and one for none.
    levels = []
    for name, rows in groups.items():
        text = label(name, pop.task)
        if has_group_for_several and name in names:
            text += " only"
        levels.append(Level(text, paints.get(name, LEVELS[2]), rows))
    return levels


def _keeping_the_task(rows: pd.DataFrame) -> pd.DataFrame:
    """The models that learned the task, and keep the task under ablation."""
    return rows[rows["learned"] & ~rows["lost_task"]]


def _broken(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The models whose change in OOD accuracy says nothing about a rule, by the reason why."""
    # In a table without the column `learned`, every model counts as having learned the task.
    has_learned = rows.get("learned", pd.Series(True, index=rows.index))
    by_reason = {LOST: rows[has_learned & rows["lost_task"]], UNLEARNED: rows[~has_learned]}
    return {reason: models for reason, models in by_reason.items() if len(models)}


def _with_id_change(text: str, rows: pd.DataFrame, separator: str = ", ") -> str:
    """The text, and then the models' mean change in ID accuracy if there are enough of them."""
    if len(rows) < FEWEST_RUNS:
        return text
    return f"{text}{separator}ID {rows['id_change'].mean():+z.3f}"


def add_lost(figure: go.Figure, table: pd.DataFrame, x: str, y: str) -> None:
    """A cross for each model that loses the task, and a ring for each that never learned it."""
    for reason, rows in _broken(table).items():
        name = _with_id_change(f"{reason} ({len(rows)})", rows)
        figure.add_trace(points(rows, x, y, name, **_BROKEN_MARKERS[reason]))


def _add_changes(
    figure: go.Figure, level: Level, y: str, col: int, show_id_change: bool = True
) -> None:
    """A swarm of the models that keep the task, with the broken models marked among them.

    The caption counts each kind. With `show_id_change` it gives the swarm's mean ID change too, if
    the swarm has enough models.
    """
    kept = _keeping_the_task(level.rows)
    broken = _broken(level.rows)
    caption = f"({len(kept)})"
    if show_id_change:
        caption = _with_id_change(caption, kept, separator="<br>")
    for reason, rows in broken.items():
        caption += f"<br>{len(rows)} {_BROKEN_IN_A_WORD[reason]}"
    place = add_swarm(figure, level._replace(rows=kept), y, col=col, below=caption)

    for reason, rows in broken.items():
        is_in_legend = any(trace.name == reason for trace in figure.data)
        marks = points(rows.assign(_place=place), "_place", y, reason, **_BROKEN_MARKERS[reason])
        marks.update(showlegend=not is_in_legend, hovertemplate=SWARM_HOVER)
        figure.add_trace(marks, row=1, col=col)
        figure.update_layout(showlegend=True, legend_orientation="h")


def _add_diagonal(figure: go.Figure, span: list[float]) -> None:
    """Give both axes this range, and draw the line on which ablation changes nothing."""
    add_guide(figure, span, span)
    figure.update_xaxes(range=span).update_yaxes(range=span)
    style = {"xref": "paper", "yref": "paper", "showarrow": False, "font_color": QUIET}
    figure.add_annotation(text="ablation raises accuracy", x=0.03, y=0.97, **style)
    figure.add_annotation(text="ablation lowers accuracy", x=0.97, y=0.03, **style)


def ablation_scatter(
    pop: Population,
    scope: str = "all",
    split: str = "ood",
    convention: Convention | None = None,
    types: Types = None,
    mode: str = "uniform",
) -> go.Figure:
    """Accuracy before and after ablation, a point per model, coloured by its head types.

    The legend gives the mean change in ID accuracy of each group of 5 or more. By default heads are
    typed on the OOD strings if there are any, and `types` is the two that the task contrasts. See
    `analysis.ablation_effects` for `scope` and `mode`.
    """
    intact_column = accuracy_column(pop, split, "ablation_scatter")
    ablated_column = f"{split}_ablated"
    convention = convention or usual_convention(pop)
    names = checked_types(pop, types, convention.split, default_slice=CONTRASTED)
    table = analysis.ablation_effects(pop, scope, mode, convention)

    title = f"{_mode_title(mode)} of {scope_name(pop, scope)}"
    accuracy = f"{split.upper()} accuracy"
    figure = canvas(title, f"{accuracy}, intact", f"{accuracy}, ablated")
    groups = by_type(pop, table, names)
    groups = [group._replace(rows=_keeping_the_task(group.rows)) for group in groups]
    add_levels(figure, groups, intact_column, ablated_column)
    # So far the figure has one trace for each group that has rows, and no other.
    drawn_groups = [group for group in groups if len(group.rows)]
    for trace, group in zip(figure.data, drawn_groups, strict=True):
        trace.name = _with_id_change(trace.name, group.rows)
    add_lost(figure, table, intact_column, ablated_column)
    if len(table):
        lowest = table[[intact_column, ablated_column]].min().min()
        _add_diagonal(figure, accuracy_range(split, lowest))

    legend_title = ""
    if names:
        subject = "That head's type" if scope == "strongest" else "Head types"
        legend_title = f"{subject} ({convention})"
    legend_has_id_change = any(", ID " in trace.name for trace in figure.data)
    if legend_has_id_change:
        add_note(figure, "Beside each count of models: their mean change in ID accuracy.")
    figure.update_layout(legend_title=legend_title, height=480)
    return note_if_empty(figure, NO_RUNS)


def _canvas_by_type(
    title: str, y_title: str, panels: list[str], names: list[str], convention: Convention
) -> go.Figure:
    """A canvas for swarms by head type. Its titles mention types only if there are any."""
    if not names:
        return canvas(title, x="", y=y_title, panels=panels)
    return canvas(f"{title}, by head type ({convention})", "Head types (models)", y_title, panels)


def ablation_changes(
    pop: Population, convention: Convention | None = None, types: Types = None
) -> go.Figure:
    """Change in ID accuracy, and OOD accuracy if known, under uniform ablation of all heads."""
    convention = convention or usual_convention(pop)
    names = checked_types(pop, types, convention.split, default_slice=CONTRASTED)
    groups = by_type(pop, analysis.ablation_effects(pop, convention=convention), names)
    splits = ["id", "ood"] if pop.has_ood else ["id"]

    title = f"Change under uniform ablation of {scope_name(pop)}"
    panels = [f"{split.upper()} accuracy" for split in splits]
    figure = _canvas_by_type(title, "Ablated minus intact", panels, names, convention)
    for col, split in enumerate(splits, 1):
        for level in groups:
            _add_changes(figure, level, f"{split}_change", col, show_id_change=False)
    return note_if_empty(mark_zero(figure), NO_RUNS)


def effect_scatter(pop: Population, scope: str = "all", colour: str = "n_layers") -> go.Figure:
    """The effect of uniform ablation on ID accuracy against its effect on OOD accuracy, coloured by
    a column of `pop.runs`."""
    pop.require_ood("effect_scatter")
    table = analysis.ablation_effects(pop, scope)
    title = f"ID against OOD effect of ablating {scope_name(pop, scope)}"
    figure = canvas(title, "Change in ID accuracy", "Change in OOD accuracy")
    add_runs(figure, pop, _keeping_the_task(table), "id_change", "ood_change", colour)
    add_lost(figure, table, "id_change", "ood_change")
    return note_if_empty(mark_zero(figure), NO_RUNS)


def stored_modes(pop: Population) -> list[str]:
    """The ways of ablating that this population has results for."""
    return [mode for mode in MODES if (pop.ablations["mode"] == mode).any()]


def ablation_modes(
    pop: Population, split: str = "ood", convention: Convention | None = None, types: Types = None
) -> go.Figure:
    """Each way of ablating all heads that `pop.ablations` holds, side by side."""
    require_split(pop, split, "ablation_modes")
    convention = convention or usual_convention(pop)
    modes = stored_modes(pop)
    names = checked_types(pop, types, convention.split, default_slice=CONTRASTED)

    title = f"Ways to ablate {scope_name(pop)}"
    y_title = f"Change in {split.upper()} accuracy"
    panels = [mode.replace("_", " ") for mode in modes]
    figure = _canvas_by_type(title, y_title, panels, names, convention)
    for col, mode in enumerate(modes, 1):
        table = analysis.ablation_effects(pop, scope="all", mode=mode, convention=convention)
        for level in by_type(pop, table, names):
            _add_changes(figure, level, f"{split}_change", col)
    add_note(figure, _UNDER_GROUPS)
    return note_if_empty(mark_zero(figure), NO_RUNS)


def _why_no_panel(pop: Population, name: str, split: str, rows: pd.DataFrame) -> str:
    """Why a head type has no ablation with a control. `rows` are its unpaired ablations."""
    head = f"{label(name, pop.task)} head"
    if len(rows):
        return f"No model with a {head} has as many other heads."
    if analysis.head_presence(pop, Convention(split=split))[name].any():
        return f"No {head} has been ablated in this way: call wb.ablate_typed."
    return f"No model has a {head} on {split.upper()} strings."


def _add_typed_and_control(figure: go.Figure, rows: pd.DataFrame, paint: str, col: int) -> None:
    """Two swarms of the same models. A model that either ablation breaks is a cross in both."""
    rows = rows.assign(lost_task=rows.groupby("run_id")["lost_task"].transform("any"))
    for scope, scope_paint in ("typed", paint), ("control", GREY):
        level = Level(scope, scope_paint, rows[rows["scope"] == scope])
        _add_changes(figure, level, "ood_change", col)


def targeted_ablation(
    pop: Population, types: Types = None, split: str = "ood", mode: str = "uniform"
) -> go.Figure:
    """Ablating just the heads of a type against as many other heads of the same models.

    Heads are typed on `split`. A model that loses the task under either ablation is a cross under
    both, as `analysis.targeted_summary` leaves that model out of both OOD means.
    """
    pop.require_ood("targeted_ablation")
    check_choice(mode, MODES)
    table = analysis.targeted_effects(pop)
    table = table[(table["split"] == split) & (table["mode"] == mode)]

    paired_by_type = {}
    reasons_for_no_panel = []
    unpaired_counts = []
    for name in checked_types(pop, types, split):
        rows = table[table["head_type"] == name]
        if not rows["paired"].any():
            reasons_for_no_panel.append(_why_no_panel(pop, name, split, rows))
            continue
        paired_by_type[name] = rows[rows["paired"]]
        if not rows["paired"].all():
            unpaired_counts.append(f"{label(name, pop.task)} {(~rows['paired']).sum()}")

    title = f"{_mode_title(mode)} of {split.upper()}-typed heads, and of as many others"
    panels = [label(name, pop.task) for name in paired_by_type]
    figure = canvas(title, "Heads ablated (models)", "Change in OOD accuracy", panels)
    paints = type_colours(pop)
    for col, (name, rows) in enumerate(paired_by_type.items(), 1):
        _add_typed_and_control(figure, rows, paints[name], col)

    why_missing = " ".join(reasons_for_no_panel)
    if paired_by_type:
        add_note(figure, f"{_UNDER_GROUPS} {why_missing}")
    if unpaired_counts:
        add_note(figure, f"Not drawn, for lack of other heads: {', '.join(unpaired_counts)}.")
    return note_if_empty(mark_zero(figure), why_missing or NO_TYPES)
