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
    accuracy_column,
    add_guide,
    add_levels,
    add_note,
    add_runs,
    add_swarm,
    canvas,
    check_column,
    mark_zero,
    note_if_empty,
    points,
)
from workbench.viz.theme import GREY, INK, LEVELS, QUIET, SHARE_RANGE, label

LOST, UNLEARNED = "lost the task", "never learned it"
CONTRASTED = slice(-2, None)
_BELOW = (
    f"Under each group: the models that keep the task and, if {FEWEST_RUNS} or more do, their mean "
    "change in ID accuracy."
)
_APART = {
    LOST: {"symbol": "x-thin", "size": 7, "line": {"width": 1.3, "color": INK}},
    UNLEARNED: {"symbol": "circle-open", "size": 7, "color": INK, "line": {"width": 1}},
}


def scope_name(pop: Population, scope: str = "all") -> str:
    """A pretrained model's frozen layers are not ablated."""
    return "all tuned heads" if scope == "all" and pop.recipe.pretrained else SCOPES[scope]


def _named(mode: str) -> str:
    return f"{mode.replace('_', ' ').capitalize()} ablation"


def by_type(pop: Population, table: pd.DataFrame, names: list[str]) -> list[Level]:
    """Each row under one name: its only type, or none, or several."""
    groups, paints = type_groups(table, names), type_colours(pop)
    only = dict.fromkeys(names if len(groups) > len(names) + 1 else (), " only")
    return [
        Level(label(name, pop.task) + only.get(name, ""), paints.get(name, LEVELS[2]), rows)
        for name, rows in groups.items()
    ]


def _kept(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["learned"] & ~rows["lost_task"]]


def _cost(rows: pd.DataFrame) -> list[str]:
    """The mean change in ID accuracy, if there are enough models for one."""
    return [f"ID {rows['id_change'].mean():+z.3f}"] * (len(rows) >= FEWEST_RUNS)


def _apart(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The models whose change in OOD accuracy says nothing about a rule."""
    learned = rows.get("learned", pd.Series(True, rows.index))
    found = {LOST: rows[learned & rows["lost_task"]], UNLEARNED: rows[~learned]}
    return {name: some for name, some in found.items() if len(some)}


def add_lost(figure: go.Figure, table: pd.DataFrame, x: str, y: str) -> None:
    """A cross for each model that loses the task, and a ring for each that never learned it."""
    for name, rows in _apart(table).items():
        text = ", ".join([f"{name} ({len(rows)})", *_cost(rows)])
        figure.add_trace(points(rows, x, y, text, **_APART[name]))


def _add_changes(figure: go.Figure, level: Level, y: str, col: int, cost: bool = True) -> None:
    """A swarm of the models that keep the task, and among them those that are set apart."""
    kept, apart = _kept(level.rows), _apart(level.rows)
    below = [f"({len(kept)})", *_cost(kept) * cost]
    below += [f"{len(rows)} {'lost' if n == LOST else 'unlearned'}" for n, rows in apart.items()]
    place = add_swarm(figure, level._replace(rows=kept), y, col, "<br>".join(below))
    for name, rows in apart.items():
        first = all(trace.name != name for trace in figure.data)
        marks = points(rows.assign(_place=place), "_place", y, name, **_APART[name])
        hover = "%{text}<br>%{y:.3f}<extra></extra>"
        figure.add_trace(marks.update(showlegend=first, hovertemplate=hover), 1, col)
        figure.update_layout(showlegend=True, legend_orientation="h")


def ablation_scatter(
    pop: Population,
    scope: str = "all",
    split: str = "ood",
    convention: Convention | None = None,
    types: Types = None,
    mode: str = "uniform",
) -> go.Figure:
    """Accuracy before and after ablation, a point per model, coloured by its head types.

    The legend gives each group's mean change in ID accuracy. By default heads are typed on the OOD
    strings if there are any, and `types` is the two that the task contrasts. See
    `analysis.ablation_effects` for `scope` and `mode`.
    """
    x, y = accuracy_column(pop, split, "ablation_scatter"), f"{split}_ablated"
    convention = convention or usual_convention(pop)
    names, which = checked_types(pop, types, convention.split, CONTRASTED), split.upper()
    table = analysis.ablation_effects(pop, scope, mode, convention)
    title = f"{_named(mode)} of {scope_name(pop, scope)}"
    figure = canvas(title, f"{which} accuracy, intact", f"{which} accuracy, ablated")
    groups = [group._replace(rows=_kept(group.rows)) for group in by_type(pop, table, names)]
    add_levels(figure, groups, x, y)
    for trace, rows in zip(figure.data, (g.rows for g in groups if len(g.rows)), strict=True):
        trace.name = ", ".join([trace.name, *_cost(rows)])
    add_lost(figure, table, x, y)
    if len(table):
        low = 0 if split == "ood" else min(table[[x, y]].min().min(), 0.99)
        span = [low + (1 - low) * edge for edge in SHARE_RANGE]
        add_guide(figure, span, span)
        figure.update_xaxes(range=span).update_yaxes(range=span)
        for text, across, up in (
            ("ablation raises it", 0.03, 0.97),
            ("ablation lowers it", 0.97, 0.03),
        ):
            place = {"x": across, "y": up, "xref": "paper", "yref": "paper"}
            figure.add_annotation(text=text, showarrow=False, font_color=QUIET, **place)
    owner = "That head's type" if scope == "strongest" else "Head types"
    legend = f"{owner} ({convention})" * bool(names)
    if any(", ID " in trace.name for trace in figure.data):
        add_note(figure, "Beside each count of models: their mean change in ID accuracy.")
    return note_if_empty(figure.update_layout(legend_title=legend, height=480), NO_RUNS)


def _by_type_title(lead: str, names: list[str], convention: Convention) -> tuple[str, str]:
    return (f"{lead}, by head type ({convention})", "Head types (models)") if names else (lead, "")


def ablation_changes(
    pop: Population, convention: Convention | None = None, types: Types = None
) -> go.Figure:
    """Change in ID accuracy, and OOD accuracy if known, under uniform ablation of all heads."""
    convention, splits = convention or usual_convention(pop), ["id", "ood"][: 1 + pop.has_ood]
    names = checked_types(pop, types, convention.split, CONTRASTED)
    groups = by_type(pop, analysis.ablation_effects(pop, convention=convention), names)
    titles = _by_type_title(
        f"Change under uniform ablation of {scope_name(pop)}", names, convention
    )
    figure = canvas(*titles, "Ablated minus intact", [f"{s.upper()} accuracy" for s in splits])
    for col, split in enumerate(splits, 1):
        for level in groups:
            _add_changes(figure, level, f"{split}_change", col, cost=False)
    return note_if_empty(mark_zero(figure), NO_RUNS)


def effect_scatter(pop: Population, scope: str = "all", colour: str = "n_layers") -> go.Figure:
    """The effect of uniform ablation on ID accuracy against its effect on OOD accuracy, coloured by
    a column of `pop.runs`."""
    pop.require_ood("effect_scatter")
    table = analysis.ablation_effects(pop, scope)
    title = f"ID against OOD effect of ablating {scope_name(pop, scope)}"
    figure = canvas(title, "Change in ID accuracy", "Change in OOD accuracy")
    add_runs(figure, pop, _kept(table), "id_change", "ood_change", colour)
    add_lost(figure, table, "id_change", "ood_change")
    return note_if_empty(mark_zero(figure), NO_RUNS)


def stored_modes(pop: Population) -> list[str]:
    return [mode for mode in MODES if (pop.ablations["mode"] == mode).any()]


def ablation_modes(
    pop: Population, split: str = "ood", convention: Convention | None = None, types: Types = None
) -> go.Figure:
    """Each way of ablating all heads that `pop.ablations` holds, side by side."""
    accuracy_column(pop, split, "ablation_modes")
    convention, modes = convention or usual_convention(pop), stored_modes(pop)
    names = checked_types(pop, types, convention.split, CONTRASTED)
    titles = _by_type_title(f"Ways to ablate {scope_name(pop)}", names, convention)
    panels = [mode.replace("_", " ") for mode in modes]
    figure = canvas(*titles, f"Change in {split.upper()} accuracy", panels)
    for col, mode in enumerate(modes, 1):
        for level in by_type(pop, analysis.ablation_effects(pop, "all", mode, convention), names):
            _add_changes(figure, level, f"{split}_change", col)
    add_note(figure, _BELOW)
    return note_if_empty(mark_zero(figure), NO_RUNS)


def _why_no_pair(pop: Population, name: str, split: str, rows: pd.DataFrame) -> str:
    text = f"{label(name, pop.task)} head"
    if len(rows):
        return f"No model with a {text} has as many other heads."
    if analysis.head_presence(pop, Convention(split=split))[name].any():
        return f"No {text} has been ablated in this way: call wb.ablate_typed."
    return f"No model has a {text} on {split.upper()} strings."


def targeted_ablation(
    pop: Population, types: Types = None, split: str = "ood", mode: str = "uniform"
) -> go.Figure:
    """Ablating just the heads of a type against as many other heads of the same models.

    `split` is the one that heads are typed on. A model that loses the task under either ablation is
    a cross under both, as `analysis.targeted_summary` leaves it out of both means.
    """
    pop.require_ood("targeted_ablation")
    check_column(mode, MODES)
    table, paints = analysis.targeted_effects(pop), type_colours(pop)
    table = table[(table["split"] == split) & (table["mode"] == mode)]
    every = {n: table[table["head_type"] == n] for n in checked_types(pop, types, split)}
    pairs = {name: rows[rows["paired"]] for name, rows in every.items() if rows["paired"].any()}
    title = f"{_named(mode)} of {split.upper()}-typed heads, and of as many others"
    panels = [label(name, pop.task) for name in pairs]
    figure = canvas(title, "Heads ablated (models)", "Change in OOD accuracy", panels)
    for col, (name, rows) in enumerate(pairs.items(), 1):
        rows = rows.assign(lost_task=rows.groupby("run_id")["lost_task"].transform("any"))
        for scope, paint in ("typed", paints[name]), ("control", GREY):
            _add_changes(
                figure, Level(scope, paint, rows[rows["scope"] == scope]), "ood_change", col
            )
    why = " ".join(_why_no_pair(pop, n, split, rows) for n, rows in every.items() if n not in pairs)
    if pairs:
        add_note(figure, f"{_BELOW} {why}")
        alone = {n: (~every[n]["paired"]).sum() for n in pairs if not every[n]["paired"].all()}
        if counts := ", ".join(f"{label(name, pop.task)} {n}" for name, n in alone.items()):
            add_note(figure, f"Not drawn, for lack of other heads: {counts}.")
    return note_if_empty(mark_zero(figure), why or NO_TYPES)
