"""The population explorer: click a model in the scatter or the map to open it."""

import html
from typing import Any

import ipywidgets
import plotly.graph_objects as go

from workbench.analysis.ablation import SCOPES
from workbench.errors import WorkbenchError
from workbench.explorers.attention import AttentionExplorer
from workbench.explorers.catalogue import filter_texts
from workbench.explorers.default_runs import tested_splits
from workbench.explorers.pictures import side_by_side
from workbench.explorers.plot import Frame, Plot
from workbench.explorers.scatter import Scatters, columns_of, map_places, places, with_ring
from workbench.population.population import Population
from workbench.viz.dynamics import training_curve
from workbench.viz.theme import COLUMN_TITLES, UNKNOWN, escape


def _dropdown(name: str, options: list[tuple[str, Any]], value: Any = None) -> ipywidgets.Dropdown:
    """It opens on `value`, or else on the first option."""
    values = [option for _, option in options]
    if value is not None and value not in values:
        listed = ", ".join(option for option in values if isinstance(option, str))
        raise WorkbenchError(f"Cannot open on {value!r}: choose from {listed}.")
    sizes = {"style": {"description_width": "auto"}, "layout": {"width": "auto"}}
    index = 0 if value is None else values.index(value)
    return ipywidgets.Dropdown(description=name, options=options, index=index, **sizes)


def _row(children: list[Any], name: str) -> ipywidgets.Box:
    return ipywidgets.Box(children).add_class(name)


class PopulationExplorer(ipywidgets.VBox):
    """A scatter and the t-SNE map, above the chosen model's curve and attention.

    Args:
        pop: Transformers.
        run_id: The model shown first.
        x, y, colour: Columns of `pop.runs`; or `id_ablated`, `ood_ablated`, `id_change` or
            `ood_change`. By default, accuracy before and after ablation, by head type.
        scope: The heads that are ablated: `all`, the `last_layer` or the `strongest`.
        split: Whose accuracy is drawn before and after: `ood` if there is one, or `id`.

    Attributes:
        scope, split, x, y, colour: The drop-downs that choose the scatter.
        filters: The drop-downs that choose the runs, by column: each setting, and the rule. Only
            the settings that vary are shown.
        scatter, map, curve: The three plotly widgets. The map needs four runs and OOD strings.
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
        scope: str = "all",
        split: str | None = None,
    ) -> None:
        splits = tested_splits(pop, "PopulationExplorer")[::-1]
        self.scope = _dropdown("Ablate", [(text, name) for name, text in SCOPES.items()], scope)
        self.split = _dropdown("Accuracy", [(name.upper(), name) for name in splits], split)
        choices = [(title, name) for name, title in columns_of(pop).items()]
        self.x = _dropdown("x", [("accuracy, intact", ...), *choices], x)
        self.y = _dropdown("y", [("accuracy, ablated", ...), *choices], y)
        self.colour = _dropdown("Colour", [("automatic", ...), *choices], colour)
        self._pop, self.attention = pop, AttentionExplorer(pop, run_id)
        self._clusters, self._texts = map_places(pop), filter_texts(pop, pop.settings)
        self.filters = {}
        for column, texts in self._texts.items():
            values = pop.runs[column].sort_values().drop_duplicates().astype(object).fillna(UNKNOWN)
            options = [("any", ...), *zip(texts[values.index], values, strict=True)]
            self.filters[column] = _dropdown(COLUMN_TITLES.get(column, column), options)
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
        shown = [self.filters[column] for column in filter_texts(pop, pop.factors)]
        controls = [_row(axes, "wb-controls"), _row(shown, "wb-controls")]
        rows = [[self.scatter, self.map], [self.curve]]
        if self._clusters is None:
            rows = [[self.scatter, self.curve]]
        plots = [_row(row, "wb-plots") for row in rows]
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

    def _redraw(self, change: object = None) -> None:
        x, y, colour = (c.value if c.index else None for c in (self.x, self.y, self.colour))
        self.split.disabled = bool(x and y)
        chosen = {column: c.label for column, c in self.filters.items() if c.index}
        shown = self._pop.runs["run_id"][
            self._texts[list(chosen)].eq(list(chosen.values())).all(axis=1)
        ]
        self._count = f"{len(shown)} of {len(self._pop)} models"
        try:
            scatters = Scatters(self._pop, self.scope.value, shown)
            figures = [scatters.scatter(self.split.value, x, y, colour)]
            if self._clusters is not None:
                figures.append(scatters.map(self._clusters, colour or "rule"))
            for plot, figure in zip((self.scatter, self.map), figures, strict=False):
                with_ring(figure).data[-1].update(places(figure, [self.run_id]))
                plot.replace(figure)
            advice = "Click a point to open it below." if len(shown) else "None passes the filters."
            self._say(f"{self._count}. {advice}")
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
