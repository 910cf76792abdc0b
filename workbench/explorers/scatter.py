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
_BEFORE_AND_AFTER = (("id_accuracy", "id_ablated"), ("ood_accuracy", "ood_ablated"))
"""The axes on which a diagonal marks the runs that the ablation does not change."""
_MIN_RUNS_FOR_MAP = 4
"""t-SNE has too few neighbours to go by among fewer."""
_RING = {"symbol": "circle-open", "size": 20, "color": INK, "line": {"width": 2}}


def columns_of(pop: Population) -> dict[str, str]:
    """Each column that can be drawn, with its title in plain text. The user's own come first."""
    leading = (*pop.measured, "id_accuracy", "ood_accuracy", "rule")
    names = [name for name in leading if name in pop.runs]
    names += [name for name in EFFECTS if pop.has_ood or name.startswith("id")]
    names += list(pop.runs.columns.drop("run_id"))
    titles = COLUMN_TITLES | EFFECTS
    return {name: titles.get(name, name) for name in names}


def _plottable(values: pd.Series, pop: Population) -> pd.Series:
    """Numbers as floats, and anything else as the text to show. What is missing stays so."""
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float)
    if values.name == "rule":
        return values.map(lambda rule: label(rule, pop.task), na_action="ignore")
    return values.map(value_text, na_action="ignore")


class Scatters:
    """The figures of one population under one uniform ablation, for the runs that are `shown`.

    `shown` is run ids, or None for all. Where a column gives the colours, they are assigned over
    all the runs, so that a colour means the same whichever runs are shown.
    """

    def __init__(self, pop: Population, scope: str = "all", shown: Any = None) -> None:
        effects = analysis.ablation_effects(pop, scope).filter(["run_id", *EFFECTS, "lost_task"])
        runs = pop.runs.replace([np.inf, -np.inf], np.nan).merge(effects, on="run_id")
        self._pop = pop
        self._scope = scope
        self._with_effects = pop.with_tables(runs=runs)
        self._shown = runs if shown is None else runs[runs["run_id"].isin(shown)]
        self._titles = {name: escape(title) for name, title in columns_of(pop).items()}

    def _explain_colours(self, figure: go.Figure, colour: str) -> None:
        """Title the legend, or the colour bar, whose range by default spans all the runs."""
        axis = figure.layout.coloraxis
        if not axis.colorscale:
            figure.layout.legend.title = self._titles[colour]
            return
        if axis.cmin is None:
            values = self._with_effects.runs[colour]
            axis.update(cmin=values.min(), cmax=values.max())
        axis.colorbar.title = self._titles[colour]

    def _add_points(
        self, figure: go.Figure, coordinates: pd.DataFrame, colour: str, shows_ablation: bool
    ) -> go.Figure:
        """A point for each shown run that has an `x` and a `y` in `coordinates`.

        If the figure `shows_ablation`, a run that loses the task or never learned it is a cross.
        """
        table = self._shown[["run_id", "id_change", "learned", "lost_task"]]
        table = table.merge(coordinates[["run_id", "x", "y"]].dropna())
        is_broken = table["lost_task"] | ~table["learned"]
        is_cross = is_broken & shows_ablation
        add_runs(figure, self._with_effects, table[~is_cross], "x", "y", colour)
        add_lost(figure, table[is_cross], "x", "y")
        self._explain_colours(figure, colour)
        n_missing = len(self._shown) - len(table)
        if n_missing:
            count = f"{n_missing} of {len(self._shown)} models"
            add_note(figure, f"{count} lack a finite value, and are not drawn.")
        return note_if_empty(figure, "Nothing to draw.")

    def _of_columns(self, x: str, y: str, colour: str) -> go.Figure:
        """The scatter of one column against another, coloured by a third."""
        runs = self._with_effects.runs
        shows_ablation = any(column in EFFECTS for column in (x, y, colour))
        title = "A point per model"
        if shows_ablation:
            title = f"Uniform ablation of {SCOPES[self._scope]}"
        figure = canvas(title, self._titles[x], self._titles[y])
        for axis, column in (figure.layout.xaxis, x), (figure.layout.yaxis, y):
            if not pd.api.types.is_numeric_dtype(runs[column]):
                axis.update(type="category", categoryorder="category ascending")
        if (x, y) in _BEFORE_AND_AFTER:
            lowest = runs[[x, y]].min().min()
            highest = runs[[x, y]].max().max()
            span = [lowest, highest]
            add_guide(figure, span, span)
        coordinates = runs.assign(
            x=_plottable(runs[x], self._pop), y=_plottable(runs[y], self._pop)
        )
        return self._add_points(figure, coordinates, colour, shows_ablation)

    def _hover_text(self, run: Any) -> str:
        lines = [escape(run["run_id"])]
        splits = ("id", "ood") if self._pop.has_ood else ("id",)
        for split in splits:
            intact = run[f"{split}_accuracy"]
            ablated = run[f"{split}_ablated"]
            lines.append(f"{split.upper()} accuracy {intact:.3f}, ablated {ablated:.3f}")
        if run["lost_task"]:
            lines.append(LOST)
        return "<br>".join(lines)

    def scatter(
        self, split: str, x: str | None = None, y: str | None = None, colour: str | None = None
    ) -> go.Figure:
        """The column `y` against `x`: by default, the split's accuracy after and before ablation.

        If no column is given, the colour is the head type. Otherwise it is by default the rule, or
        without OOD strings `learned`. Pointing at a model shows its accuracies, before and after.
        """
        if x is None and y is None and colour is None:
            figure = ablation_scatter(self._pop.select(self._shown["run_id"]), self._scope, split)
            hover = "%{text}<extra></extra>"
        else:
            default_colour = "rule" if self._pop.has_ood else "learned"
            figure = self._of_columns(
                x or f"{split}_accuracy", y or f"{split}_ablated", colour or default_colour
            )
            hover = "%{text}<br>at %{x}, %{y}<extra></extra>"
        if self._pop.recipe.pretrained:
            add_note(figure, "Only heads of the tuned layers are ablated.")
        texts = {run["run_id"]: self._hover_text(run) for run in self._shown.to_dict("records")}
        for trace in figure.data:  # A trace's `customdata` is the run id of each of its points.
            trace.update(text=[texts[run_id] for run_id in trace.customdata], hovertemplate=hover)
        return figure

    def map(self, clusters: pd.DataFrame, colour: str = "rule") -> go.Figure:
        """The models at their places in `analysis.rule_clusters`."""
        figure = canvas("Models placed by their OOD outputs", "t-SNE 1", "t-SNE 2")
        bare_axis = {"showticklabels": False, "showgrid": False, "ticks": ""}
        figure.update_layout(xaxis=bare_axis, yaxis=bare_axis)
        return self._add_points(figure, clusters, colour, shows_ablation=colour in EFFECTS)


def map_places(pop: Population) -> pd.DataFrame | None:
    """Each run's place in a t-SNE of the runs' OOD outputs.

    The result is None if there are too few runs, or not all were tested on the same OOD strings.
    """
    has_map = pop.has_ood and len(pop) >= _MIN_RUNS_FOR_MAP and shares_strings(pop)
    return analysis.rule_clusters(pop) if has_map else None


def with_ring(figure: go.Figure) -> go.Figure:
    """Add an empty last trace, for rings around chosen models, in place. Returns the figure."""
    return figure.add_scatter(mode="markers", marker=_RING, showlegend=False, hoverinfo="skip")


def places(figure: go.Figure, run_ids: list[str]) -> dict[str, list[object]]:
    """The `x` and `y` of these runs' points."""
    xs = []
    ys = []
    for trace in figure.data:
        if trace.customdata is None:  # A ring or a square, which stands for no run.
            continue
        for run_id, x, y in zip(trace.customdata, trace.x, trace.y, strict=True):
            if run_id in run_ids:
                xs.append(x)
                ys.append(y)
    return {"x": xs, "y": ys}
