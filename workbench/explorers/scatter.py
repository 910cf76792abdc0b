"""The population explorer's scatter: any column against any other, ablations' effects included."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.ablation import SCOPES
from workbench.analysis.runs import shares_strings
from workbench.population.population import Population
from workbench.viz.ablation import LOST, ablation_scatter, add_lost
from workbench.viz.levels import value_text
from workbench.viz.parts import add_guide, add_note, add_runs, canvas, note_if_empty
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
    first = [n for n in (*pop.measured, "id_accuracy", "ood_accuracy", "rule") if n in pop.runs]
    effects = [name for name in EFFECTS if pop.has_ood or name.startswith("id")]
    names = [*first, *effects, *pop.runs.columns.drop("run_id")]
    return {name: (COLUMN_TITLES | EFFECTS).get(name, name) for name in names}


def _plottable(values: pd.Series, pop: Population) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float)
    write = (lambda rule: label(rule, pop.task)) if values.name == "rule" else value_text
    return values.map(write, na_action="ignore")


class Scatters:
    """The figures of one population under one uniform ablation, for the runs that are `shown`.

    Colours are given over all the runs, so that they mean the same whichever are shown.
    """

    def __init__(self, pop: Population, scope: str = "all", shown: Any = None) -> None:
        effects = analysis.ablation_effects(pop, scope).filter(["run_id", *EFFECTS, "lost_task"])
        runs = pop.runs.replace([np.inf, -np.inf], np.nan).merge(effects, on="run_id")
        self._pop, self._scope, self._wide = pop, scope, pop.with_tables(runs=runs)
        self._shown = runs if shown is None else runs[runs["run_id"].isin(shown)]
        self._titles = {name: escape(title) for name, title in columns_of(pop).items()}

    def _draw(
        self, figure: go.Figure, places: pd.DataFrame, colour: str, ablated: bool
    ) -> go.Figure:
        """A point for each shown run at its `x` and `y`; if `ablated`, broken ones stand apart."""
        table = self._shown[["run_id", "id_change", "learned", "lost_task"]]
        table = table.merge(places[["run_id", "x", "y"]].dropna())
        apart = (table["lost_task"] | ~table["learned"]) & ablated
        add_runs(figure, self._wide, table[~apart], "x", "y", colour)
        add_lost(figure, table[apart], "x", "y")
        if (scale := figure.layout.coloraxis).colorscale and scale.cmin is None:
            scale.update(cmin=self._wide.runs[colour].min(), cmax=self._wide.runs[colour].max())
        (scale.colorbar if scale.colorscale else figure.layout.legend).title = self._titles[colour]
        if missing := len(self._shown) - len(table):
            count = f"{missing} of {len(self._shown)} models"
            add_note(figure, f"{count} lack a finite value, and are not drawn.")
        return note_if_empty(figure, "Nothing to draw.")

    def _columns(self, x: str, y: str, colour: str) -> go.Figure:
        runs, ablated = self._wide.runs, bool({x, y, colour} & set(EFFECTS))
        title = f"Uniform ablation of {SCOPES[self._scope]}" if ablated else "A point per model"
        figure = canvas(title, self._titles[x], self._titles[y])
        places = runs.assign(x=_plottable(runs[x], self._pop), y=_plottable(runs[y], self._pop))
        for axis, column in (figure.layout.xaxis, x), (figure.layout.yaxis, y):
            if not pd.api.types.is_numeric_dtype(runs[column]):
                axis.update(type="category", categoryorder="category ascending")
        if (x, y) in (("id_accuracy", "id_ablated"), ("ood_accuracy", "ood_ablated")):
            span = [runs[[x, y]].min().min(), runs[[x, y]].max().max()]
            add_guide(figure, span, span)
        return self._draw(figure, places, colour, ablated)

    def _hover(self, run: Any) -> str:
        moves = (
            f"{s.upper()} accuracy {run[f'{s}_accuracy']:.3f}, ablated {run[f'{s}_ablated']:.3f}"
            for s in ("id", "ood")[: 1 + self._pop.has_ood]
        )
        return "<br>".join([escape(run["run_id"]), *moves, *[LOST] * bool(run["lost_task"])])

    def scatter(
        self, split: str, x: str | None = None, y: str | None = None, colour: str | None = None
    ) -> go.Figure:
        """By default the split's accuracy before and after ablation, coloured by head type.
        Pointing at a model shows its accuracies, before and after."""
        if x is y is colour is None:
            figure = ablation_scatter(self._pop.select(self._shown["run_id"]), self._scope, split)
        else:
            x, y = x or f"{split}_accuracy", y or f"{split}_ablated"
            figure = self._columns(x, y, colour or ("rule" if self._pop.has_ood else "learned"))
        if self._pop.recipe.pretrained:
            add_note(figure, "Only heads of the tuned layers are ablated.")
        texts = {run["run_id"]: self._hover(run) for run in self._shown.to_dict("records")}
        hover = "%{text}" + "<br>at %{x}, %{y}" * bool(x) + "<extra></extra>"
        for trace in figure.data:
            trace.update(text=[texts[run_id] for run_id in trace.customdata], hovertemplate=hover)
        return figure

    def map(self, clusters: pd.DataFrame, colour: str = "rule") -> go.Figure:
        """The models at their places in `analysis.rule_clusters`."""
        figure = canvas("Models placed by their OOD outputs", "t-SNE 1", "t-SNE 2")
        bare = {"showticklabels": False, "showgrid": False, "ticks": ""}
        figure.update_layout(xaxis=bare, yaxis=bare)
        return self._draw(figure, clusters, colour, colour in EFFECTS)


def map_places(pop: Population) -> pd.DataFrame | None:
    """None where there is no map: it needs four runs that were tested on the same OOD strings."""
    possible = pop.has_ood and len(pop) >= 4 and shares_strings(pop)
    return analysis.rule_clusters(pop) if possible else None


def with_ring(figure: go.Figure) -> go.Figure:
    """The figure, with a last trace that is empty until it rings the chosen models."""
    return figure.add_scatter(mode="markers", marker=_RING, showlegend=False, hoverinfo="skip")


def places(figure: go.Figure, run_ids: list[str]) -> dict[str, list[object]]:
    """The `x` and `y` of these runs' points."""
    traces = [trace for trace in figure.data if trace.customdata is not None]
    points = (point for t in traces for point in zip(t.customdata, t.x, t.y, strict=True))
    found = [point for point in points if point[0] in run_ids]
    return {"x": [point[1] for point in found], "y": [point[2] for point in found]}
