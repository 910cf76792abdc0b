"""The population explorer: click a model in the scatter or the map to open it."""

import html
from typing import Any

import ipywidgets
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.ablation import SCOPES
from workbench.analysis.runs import shares_strings
from workbench.errors import WorkbenchError
from workbench.explorers.attention import AttentionExplorer
from workbench.explorers.catalogue import filter_options, matching
from workbench.explorers.pictures import side_by_side
from workbench.explorers.plot import Frame, Plot
from workbench.explorers.scatter import (
    columns_of,
    output_map,
    places,
    scatter,
    with_ring,
)
from workbench.population.population import Population
from workbench.viz.dynamics import training_curve
from workbench.viz.theme import COLUMN_TITLES, UNKNOWN, escape


def _dropdown(name: str, options: list[tuple[str, Any]]) -> ipywidgets.Dropdown:
    sizes = {"style": {"description_width": "auto"}, "layout": {"width": "auto"}}
    return ipywidgets.Dropdown(description=name, options=options, index=0, **sizes)


def _row(children: list[Any], name: str) -> ipywidgets.Box:
    return ipywidgets.Box(children).add_class(name)


class PopulationExplorer(ipywidgets.VBox):
    """A scatter and the t-SNE map, above the chosen model's curve and attention.

    Args:
        pop: Transformers.
        run_id: The model shown first.
        x, y, colour: Columns of `pop.runs`; or `id_ablated`, `ood_ablated`, `id_change` or
            `ood_change`. By default, accuracy before and after ablation, by head type.

    Attributes:
        scope, split, x, y, colour: The drop-downs that choose the scatter.
        filters: The drop-downs that choose the runs, by column: each setting, and the rule. Only
            the settings that vary are shown.
        scatter, map, curve: The three plotly widgets.
        attention: The `AttentionExplorer`. Its first model is the chosen one.
    """

    def __init__(
        self,
        pop: Population,
        run_id: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        colour: str | None = None,
    ) -> None:
        if not isinstance(pop, Population):
            raise WorkbenchError(
                f"PopulationExplorer needs a population, not {type(pop).__name__}."
            )
        columns = columns_of(pop)
        if unknown := [name for name in (x, y, colour) if name not in (None, *columns)]:
            raise WorkbenchError(f"No column {unknown[0]!r}: choose from {', '.join(columns)}.")
        self._pop, self.attention = pop, AttentionExplorer(pop, run_id)
        self._clusters = analysis.rule_clusters(pop) if shares_strings(pop) else None
        self.scope = _dropdown("Ablate", [(text, scope) for scope, text in SCOPES.items()])
        self.split = _dropdown("Accuracy", [("OOD", "ood"), ("ID", "id")])
        choices = [(title, name) for name, title in columns.items()]
        self.x = _dropdown("x", [("accuracy, intact", ...), *choices])
        self.y = _dropdown("y", [("accuracy, ablated", ...), *choices])
        self.colour = _dropdown("Colour", [("automatic", ...), *choices])
        self.x.value, self.y.value, self.colour.value = x or ..., y or ..., colour or ...
        self.filters = {
            column: _dropdown(
                COLUMN_TITLES.get(column, column),
                [("any", ...), *((text, UNKNOWN if v is None else v) for text, v in options)],
            )
            for column, options in filter_options(pop, constant=True).items()
        }
        self.message, frame = ipywidgets.HTML(), Frame()
        self.scatter, self.map, self.curve = Plot(), Plot(), Plot()
        self._shown: str | None = None
        for plot in self.scatter, self.map:
            plot.on_msg(self._clicked)
        axes = [self.x, self.y, self.colour, self.scope, self.split]
        for control in *axes, *self.filters.values():
            control.observe(self._redraw, "value")
        self.attention.observe(self._follow, "panels")
        self._redraw()
        shown = [self.filters[column] for column in filter_options(pop)]
        controls = [_row(axes, "wb-controls"), _row(shown, "wb-controls")]
        plots = [_row([self.scatter, self.map], "wb-plots"), _row([self.curve], "wb-plots")]
        super().__init__([frame, *controls, self.message, *plots, self.attention])
        self.add_class("wb-population")

    @property
    def run_id(self) -> str:
        """The chosen model."""
        return str(self.attention.panels[0]["run_id"])

    def choose(self, run_id: str) -> None:
        """Open a model, as a click does."""
        self.attention.show(run_id)

    def figure(self) -> go.Figure:
        """The three plots as they stand, as one plotly figure. `viz.save` calls it."""
        title = f"{self._count}, with a ring around {escape(self.run_id)}"
        return side_by_side(title, [self.scatter, self.map, self.curve])

    def _filtered(self) -> Population:
        runs, options = self._pop.runs, filter_options(self._pop, constant=True)
        for column, control in self.filters.items():
            if control.index:
                runs = runs[matching(runs[column], options[column][control.index - 1][1])]
        return self._pop.select(runs["run_id"])

    def _redraw(self, change: object = None) -> None:
        x, y, colour = (c.value if c.index else None for c in (self.x, self.y, self.colour))
        self.split.disabled = bool(x and y)
        try:
            pop, scope = self._filtered(), self.scope.value
            self._count = f"{len(pop)} of {len(self._pop)} models"
            figures = {
                "scatter": scatter(pop, scope, self.split.value, x, y, colour),
                "map": output_map(pop, scope, colour or "rule", self._clusters),
            }
            for name, figure in figures.items():
                with_ring(figure).data[-1].update(places(figure, [self.run_id]))
                getattr(self, name).replace(figure)
            self._say(f"{self._count}. Click a point to open it below.")
            self._follow()
        except Exception as error:  # An error in a callback would otherwise show nowhere.
            self.scatter.data = self.map.data = []
            self._say(f"Error: {error}")

    def _say(self, text: str) -> None:
        self.message.value = html.escape(text)

    def _clicked(self, plot: Plot, content: dict[str, str], buffers: object) -> None:
        try:
            self.choose(content["run_id"])
        except Exception as error:
            self._say(f"Error: {error}")

    def _follow(self, change: object = None) -> None:
        """Ring the chosen model and draw its curve."""
        if self.run_id == self._shown:
            return
        self._shown = self.run_id
        self.curve.replace(training_curve(self._pop, self.run_id))
        for plot in self.scatter, self.map:
            for ring in plot.data[-1:]:
                ring.update(places(plot, [self.run_id]))
