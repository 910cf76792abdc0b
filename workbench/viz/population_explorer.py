"""The population explorer: click a model in the ablation scatter or the map to open it."""

import html
from typing import Any

import ipywidgets
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.ablation import SCOPES
from workbench.population.population import Population
from workbench.viz.ablation import ablation_scatter
from workbench.viz.attention_explorer import AttentionExplorer
from workbench.viz.dynamics import training_curve
from workbench.viz.rules import rule_map
from workbench.viz.theme import INK

_FILTERS = {"n_layers": "Layers", "n_heads": "Heads", "weight_decay": "Decay", "rule": "Rule"}
_WIDTH = 480
"""Fixed, since a plotly widget does not follow the size of the box that it is in."""
_RING = {"symbol": "circle-open", "size": 20, "color": INK, "line": {"width": 2}}
_LEGEND_BELOW = {"orientation": "h", "y": -0.2, "title": {"side": "top"}, "font": {"size": 11}}


def _dropdown(name: str, options: list[tuple[str, Any]]) -> ipywidgets.Dropdown:
    sizes = {"style": {"description_width": "auto"}, "layout": {"width": "auto"}}
    return ipywidgets.Dropdown(description=name, options=options, index=0, **sizes)


def _replace(widget: go.FigureWidget, figure: go.Figure) -> None:
    """Redraw in place: a new widget for each update would never be freed."""
    widget.data = []
    widget.layout = figure.layout
    widget.add_traces(list(figure.data))


class PopulationExplorer(ipywidgets.VBox):
    """The ablation scatter and the t-SNE map, above the chosen model's curve and attention.

    Attributes:
        scope, split: The drop-downs that choose the scatter.
        filters: The drop-downs that choose the runs, by column.
        scatter, map, curve: The three plotly widgets.
        attention: The `AttentionExplorer`. Its first model is the chosen one.
    """

    def __init__(self, pop: Population, run_id: str | None = None) -> None:
        self._pop, self.attention = pop, AttentionExplorer(pop, run_id)
        self._clusters = analysis.rule_clusters(pop)
        self.scope = _dropdown("Ablate", [(text, scope) for scope, text in SCOPES.items()])
        self.split = _dropdown("Accuracy", [("OOD", "ood"), ("ID", "id")])
        self.filters = {
            column: _dropdown(
                name, [("any", ...), *((str(v), v) for v in sorted(set(pop.runs[column])))]
            )
            for column, name in _FILTERS.items()
        }
        self.message = ipywidgets.HTML()
        self.scatter, self.map, self.curve = (go.FigureWidget() for _ in range(3))
        self._shown: str | None = None
        controls = [self.scope, self.split, *self.filters.values()]
        for control in controls:
            control.observe(self._redraw, "value")
        self.attention.observe(self._follow, "panels")
        super().__init__(
            [
                ipywidgets.HBox(controls, layout={"flex_flow": "row wrap", "grid_gap": "0 10px"}),
                self.message,
                ipywidgets.HBox([self.scatter, self.map], layout={"flex_flow": "row wrap"}),
                self.curve,
                self.attention,
            ]
        )
        self._redraw()

    @property
    def run_id(self) -> str:
        """The chosen model."""
        return str(self.attention.panels[0]["run_id"])

    def choose(self, run_id: str) -> None:
        """Open a model, as a click does."""
        self.attention.show(run_id)

    def _redraw(self, change: object = None) -> None:
        try:
            runs = self._clusters
            for column, control in self.filters.items():
                if control.value is not ...:
                    runs = runs[runs[column] == control.value]
            pop = self._pop.select(runs["run_id"])
            scatter = ablation_scatter(pop, self.scope.value, self.split.value)
            for widget, figure in (self.scatter, scatter), (self.map, rule_map(pop, "rule", runs)):
                figure.update_layout(
                    legend=_LEGEND_BELOW, width=_WIDTH, height=480, margin={"t": 44, "b": 130}
                )
                figure.add_scatter(mode="markers", marker=_RING, showlegend=False, hoverinfo="skip")
                _replace(widget, figure)
                for trace in widget.data[:-1]:
                    trace.on_click(self._clicked)
            self._say(f"{len(pop)} of {len(self._pop)} models. Click a point to open it below.")
            self._shown = None
            self._follow()
        except Exception as error:  # An error in a callback would otherwise show nowhere.
            self.scatter.data = self.map.data = []
            self._say(f"Error: {error}")

    def _say(self, text: str) -> None:
        self.message.value = html.escape(text)

    def _clicked(self, trace: Any, points: Any, state: object) -> None:
        try:
            if points.point_inds:  # Every trace is told of every click.
                self.choose(trace.customdata[points.point_inds[0]])
        except Exception as error:
            self._say(f"Error: {error}")

    def _follow(self, change: object = None) -> None:
        """Ring the chosen model and draw its curve."""
        if self.run_id == self._shown:
            return
        self._shown = self.run_id
        _replace(self.curve, training_curve(self._pop, self.run_id).update_layout(width=2 * _WIDTH))
        for widget in self.scatter, self.map:
            points = (zip(t.customdata, t.x, t.y, strict=True) for t in widget.data[:-1])
            found = [(x, y) for trace in points for name, x, y in trace if name == self.run_id]
            widget.data[-1].update(x=[x for x, _ in found], y=[y for _, y in found])
