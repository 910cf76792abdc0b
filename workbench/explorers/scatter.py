"""The population explorer's scatter: any column against any other, ablations' effects included."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.ablation import SCOPES
from workbench.analysis.runs import shares_strings
from workbench.population.population import Population
from workbench.viz.ablation import LOST, ablation_scatter, add_lost
from workbench.viz.levels import value_text
from workbench.viz.parts import NO_RUNS, add_guide, add_note, add_runs, canvas, note_if_empty
from workbench.viz.rules import rule_map
from workbench.viz.theme import COLUMN_TITLES, INK, escape, label

EFFECTS = {
    "id_ablated": "ID accuracy, ablated",
    "ood_ablated": "OOD accuracy, ablated",
    "id_change": "Change in ID accuracy",
    "ood_change": "Change in OOD accuracy",
}
_RING = {"symbol": "circle-open", "size": 20, "color": INK, "line": {"width": 2}}


def columns_of(pop: Population) -> dict[str, str]:
    """What can be drawn, and its name in plain text. The user's own columns come first."""
    own = [name for name in pop.measured if name in pop.runs]
    names = [
        *own,
        "id_accuracy",
        "ood_accuracy",
        "rule",
        *EFFECTS,
        *pop.runs.columns.drop("run_id"),
    ]
    return {name: (COLUMN_TITLES | EFFECTS).get(name, name) for name in names}


def with_effects(pop: Population, scope: str) -> Population:
    """The population, with the effects of a uniform ablation as columns of `runs`."""
    effects = analysis.ablation_effects(pop, scope)[["run_id", *EFFECTS, "lost_task"]]
    return pop.with_tables(runs=pop.runs.merge(effects, on="run_id"))


def _plottable(values: pd.Series, pop: Population) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float)
    write = (lambda rule: label(rule, pop.task)) if values.name == "rule" else value_text
    return values.map(write, na_action="ignore")


def _name_colours(figure: go.Figure, title: str) -> None:
    if figure.layout.coloraxis.colorscale:
        figure.update_layout(coloraxis_colorbar_title_text=title)
    else:
        figure.update_layout(legend_title=title)


def _any_columns(pop: Population, scope: str, x: str, y: str, colour: str) -> go.Figure:
    titles = {name: escape(title) for name, title in columns_of(pop).items()}
    ablated = bool({x, y, colour} & set(EFFECTS))
    title = f"Uniform ablation of {SCOPES[scope]}" if ablated else "A point per model"
    figure, runs = canvas(title, titles[x], titles[y]), pop.runs
    table = runs[["run_id", "id_change"]].assign(lost_task=runs["lost_task"] & ablated)
    table = table.assign(x=_plottable(runs[x], pop), y=_plottable(runs[y], pop))
    table = table.dropna(subset=["x", "y"])
    add_runs(figure, pop, table[~table["lost_task"]], "x", "y", colour)
    add_lost(figure, table, "x", "y")
    _name_colours(figure, titles[colour])
    for axis, column in (figure.layout.xaxis, x), (figure.layout.yaxis, y):
        if not pd.api.types.is_numeric_dtype(runs[column]):
            axis.update(type="category", categoryorder="category ascending")
    if len(table) and (x, y) in (("id_accuracy", "id_ablated"), ("ood_accuracy", "ood_ablated")):
        span = [table[["x", "y"]].min().min(), table[["x", "y"]].max().max()]
        add_guide(figure, span, span)
    if missing := len(runs) - len(table):
        add_note(figure, f"{missing} of {len(runs)} models lack a value, and are not drawn.")
    return note_if_empty(
        figure.update_layout(height=480), "Nothing to draw." if missing else NO_RUNS
    )


def _hover(run: dict[str, Any]) -> str:
    moves = (
        f"{s.upper()} accuracy {run[f'{s}_accuracy']:.3f}, ablated {run[f'{s}_ablated']:.3f}"
        for s in ("id", "ood")
    )
    return "<br>".join([escape(run["run_id"]), *moves, *[LOST] * bool(run["lost_task"])])


def scatter(
    pop: Population,
    scope: str = "all",
    split: str = "ood",
    x: str | None = None,
    y: str | None = None,
    colour: str | None = None,
) -> go.Figure:
    """By default the split's accuracy before and after ablation, coloured by head type. Pointing
    at a model shows both of its accuracies, before and after."""
    wide = with_effects(pop, scope)
    if x is y is colour is None:
        figure = ablation_scatter(pop, scope, split)
    else:
        x, y = x or f"{split}_accuracy", y or f"{split}_ablated"
        figure = _any_columns(wide, scope, x, y, colour or "rule")
    texts = {run["run_id"]: _hover(run) for run in wide.runs.to_dict("records")}
    for trace in figure.data:
        hover = "%{text}<br>at %{x}, %{y}" if x else "%{text}"
        trace.update(
            text=[texts[n] for n in trace.customdata], hovertemplate=f"{hover}<extra></extra>"
        )
    return figure


def output_map(
    pop: Population, scope: str, colour: str, clusters: pd.DataFrame | None = None
) -> go.Figure:
    """`rule_map`, which an ablation's effect can colour too."""
    if colour not in EFFECTS or not len(pop) or not shares_strings(pop):
        return rule_map(pop, "rule" if colour in EFFECTS else colour, clusters)
    wide = with_effects(pop, scope)
    clusters = analysis.rule_clusters(pop) if clusters is None else clusters
    table = wide.runs[["run_id", "id_change", "lost_task"]].merge(clusters[["run_id", "x", "y"]])
    figure = rule_map(wide.query("not lost_task"), colour, clusters)
    if figure.data:
        add_lost(figure, table, "x", "y")
        _name_colours(figure, EFFECTS[colour])
    return figure


def with_ring(figure: go.Figure) -> go.Figure:
    """The figure, with a last trace that is empty until it rings the chosen models."""
    return figure.add_scatter(mode="markers", marker=_RING, showlegend=False, hoverinfo="skip")


def places(figure: go.Figure, run_ids: list[str]) -> dict[str, list[object]]:
    """The `x` and `y` of these runs' points."""
    traces = [trace for trace in figure.data if trace.customdata is not None]
    points = (point for t in traces for point in zip(t.customdata, t.x, t.y, strict=True))
    found = [point for point in points if point[0] in run_ids]
    return {"x": [point[1] for point in found], "y": [point[2] for point in found]}
