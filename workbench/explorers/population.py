"""The population explorer: click a model in the scatter or the map to open it."""

import html
from typing import Any

import ipywidgets
import pandas as pd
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

_UNSET = ...
"""The value of a drop-down's first option, such as "any". None would choose no option."""


def _dropdown(name: str, options: list[tuple[str, Any]], value: Any = None) -> ipywidgets.Dropdown:
    """A drop-down of (text, value) options that opens on `value`, or if that is None on the first.

    A `value` that is not among the options is refused.
    """
    values = [option for _, option in options]
    if value is not None and value not in values:
        listed = ", ".join(option for option in values if isinstance(option, str))
        raise WorkbenchError(f"Cannot open on {value!r}: choose from {listed}.")
    return ipywidgets.Dropdown(
        description=name,
        options=options,
        index=0 if value is None else values.index(value),
        style={"description_width": "auto"},
        layout={"width": "auto"},
    )


def _chosen_column(dropdown: ipywidgets.Dropdown) -> str | None:
    return None if dropdown.value is _UNSET else str(dropdown.value)


def _filter(column: str, values: pd.Series, texts: pd.Series) -> ipywidgets.Dropdown:
    """A drop-down of "any" and the distinct `values` of a column, each shown as in `texts`."""
    distinct = values.sort_values().drop_duplicates().astype(object).fillna(UNKNOWN)
    options = [("any", _UNSET), *zip(texts[distinct.index], distinct, strict=True)]
    return _dropdown(COLUMN_TITLES.get(column, column), options)


def _row(children: list[Any], css_class: str) -> ipywidgets.Box:
    return ipywidgets.Box(children).add_class(css_class)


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
        splits = tested_splits(pop, "PopulationExplorer")
        scope_options = [(text, name) for name, text in SCOPES.items()]
        split_options = [(name.upper(), name) for name in reversed(splits)]
        column_options = [(title, name) for name, title in columns_of(pop).items()]
        self.scope = _dropdown("Ablate", scope_options, scope)
        self.split = _dropdown("Accuracy", split_options, split)
        self.x = _dropdown("x", [("accuracy, intact", _UNSET), *column_options], x)
        self.y = _dropdown("y", [("accuracy, ablated", _UNSET), *column_options], y)
        self.colour = _dropdown("Colour", [("automatic", _UNSET), *column_options], colour)
        self._filter_texts = filter_texts(pop, pop.settings)
        self.filters = {
            column: _filter(column, pop.runs[column], texts)
            for column, texts in self._filter_texts.items()
        }

        self._pop = pop
        self._clusters = map_places(pop)
        self._ringed_run: str | None = None
        self.attention = AttentionExplorer(pop, run_id)
        self.message = ipywidgets.HTML()
        frame = Frame()
        self.scatter = Plot()
        self.map = Plot()
        self.curve = Plot()

        self.scatter.on_msg(self._on_click)
        self.map.on_msg(self._on_click)
        for control in *self._scatter_controls, *self.filters.values():
            control.observe(self._redraw, "value")
        self.attention.observe(self._follow_chosen_run, "panels")
        self._redraw()
        super().__init__([frame, *self._rows(), self.attention])
        self.add_class("wb-population")

    @property
    def _scatter_controls(self) -> list[ipywidgets.Dropdown]:
        return [self.x, self.y, self.colour, self.scope, self.split]

    def _rows(self) -> list[ipywidgets.Widget]:
        """What stands above the attention explorer."""
        varying_columns = filter_texts(self._pop, self._pop.factors).columns
        filters = [self.filters[column] for column in varying_columns]
        if self._clusters is None:
            plot_rows = [[self.scatter, self.curve]]
        else:
            plot_rows = [[self.scatter, self.map], [self.curve]]
        return [
            _row(self._scatter_controls, "wb-controls"),
            _row(filters, "wb-controls"),
            self.message,
            *(_row(plots, "wb-plots") for plots in plot_rows),
        ]

    @property
    def run_id(self) -> str:
        """The chosen model."""
        return str(self.attention.panels[0]["run_id"])

    def choose(self, run_id: str) -> None:
        """Open a model, as a click does."""
        self.attention.show(run_id)

    def figure(self) -> go.Figure:
        """The plots that have data, as they stand, as one plotly figure. `viz.save` calls it."""
        title = f"{self._count_text()}, with a ring around {escape(self.run_id)}"
        return side_by_side(title, [self.scatter, self.map, self.curve])

    def _filtered_runs(self) -> pd.Series:
        """The ids of the runs that pass every filter."""
        passes = pd.Series(True, index=self._filter_texts.index)
        for column, dropdown in self.filters.items():
            if dropdown.value is not _UNSET:
                passes &= self._filter_texts[column] == dropdown.label
        return self._pop.runs["run_id"][passes]

    def _count_text(self) -> str:
        return f"{len(self._filtered_runs())} of {len(self._pop)} models"

    def _draw(self, plot: Plot, figure: go.Figure) -> None:
        """Show the figure in the plot, with a ring around the chosen model as its last trace."""
        ring = with_ring(figure).data[-1]  # `with_ring` changes `figure` in place.
        ring.update(places(figure, [self.run_id]))
        plot.replace(figure)

    def _redraw(self, change: object = None) -> None:
        x = _chosen_column(self.x)
        y = _chosen_column(self.y)
        colour = _chosen_column(self.colour)
        self.split.disabled = bool(x and y)  # Neither axis is the split's accuracy any more.
        run_ids = self._filtered_runs()
        try:
            scatters = Scatters(self._pop, self.scope.value, run_ids)
            self._draw(self.scatter, scatters.scatter(self.split.value, x, y, colour))
            if self._clusters is not None:
                self._draw(self.map, scatters.map(self._clusters, colour or "rule"))
            advice = "Click a point to open it below."
            if run_ids.empty:
                advice = "None passes the filters."
            self._say(f"{self._count_text()}. {advice}")
            self._follow_chosen_run()
        except Exception as error:  # An error in a callback would otherwise show nowhere.
            self.scatter.data = []
            self.map.data = []
            self._say(f"Error: {error}")

    def _say(self, text: str) -> None:
        self.message.value = html.escape(text)

    def _on_click(self, plot: Plot, content: dict[str, str], buffers: object) -> None:
        try:
            self.choose(content["run_id"])
        except Exception as error:
            self._say(f"Error: {error}")

    def _follow_chosen_run(self, change: object = None) -> None:
        """If another model has been chosen, move the rings to it and draw its curve."""
        if self.run_id == self._ringed_run:
            return
        self._ringed_run = self.run_id
        self.curve.replace(training_curve(self._pop, self.run_id))
        for plot in self.scatter, self.map:
            if plot.data:
                ring = plot.data[-1]  # `_draw` put the ring last.
                ring.update(places(plot, [self.run_id]))
