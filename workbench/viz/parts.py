"""What figures are assembled from."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.analysis.factors import require_column
from workbench.data.dataset import EVAL_SPLITS
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.viz.layout import PANEL, for_width, wrap
from workbench.viz.levels import Level, is_continuous, run_levels
from workbench.viz.theme import (
    ACCURACY_SCALE,
    GREY,
    NO_UPLOAD,
    QUIET,
    SHARE_RANGE,
    TEMPLATE,
    UNKNOWN,
    column_title,
    escape,
)

NO_RUNS = "No runs to show."
SWARM_HOVER = "%{text}<br>%{y:.3f}<extra></extra>"
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "pentagon", "star", "triangle-down")
_DASHED = {"color": GREY, "dash": "dash", "width": 1}
_HOVER = "%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>"
_MAX_ID_AXIS_START = 0.99
"""An axis of ID accuracy starts no higher, to have a length even if all runs are perfect."""


@cache
def _blank(n_panels: int, shared_yaxes: bool) -> go.Figure:
    """An empty figure with a row of panels. Copying it is far quicker than making it again."""
    figure = make_subplots(rows=1, cols=n_panels, shared_yaxes=shared_yaxes, horizontal_spacing=0)
    # The panels are placed later, by the grid that `for_width` sets.
    figure.update_xaxes(domain=None).update_yaxes(domain=None)
    figure.layout.template = TEMPLATE
    figure.layout.modebar.remove = NO_UPLOAD
    return figure


def _panel_heading(text: str, number: int) -> dict[str, Any]:
    """An annotation centred above the panel of this number, counted from 1."""
    suffix = "" if number == 1 else str(number)  # Plotly's first axes are plain x and y.
    return {
        "text": text,
        "name": PANEL,
        "showarrow": False,
        "x": 0.5,
        "y": 1,
        "yanchor": "bottom",
        "xref": f"x{suffix} domain",
        "yref": f"y{suffix} domain",
    }


def canvas(
    title: str, x: str, y: str, panels: Sequence[str] = (), shared_yaxes: bool = True
) -> go.Figure:
    """An empty figure with this title, and the titles `x` and `y` on its axes.

    The figure has one plot, or a plot under each heading of `panels`. Each plot is a `col` of
    plotly's, counted from 1, even after `for_width` has put the plots in rows.
    """
    n_panels = max(len(panels), 1)
    figure = go.Figure(_blank(n_panels, shared_yaxes))
    layout = figure.layout
    layout.title.text = title
    for number in range(1, n_panels + 1):
        layout[f"xaxis{number}"].title.text = x
    layout.yaxis.title.text = y
    layout.annotations = [_panel_heading(text, number) for number, text in enumerate(panels, 1)]
    layout.meta = {"panels": n_panels}
    layout.height = 420
    return figure


def add_note(figure: go.Figure, text: str) -> go.Figure:
    """Add a sentence under the title, such as which runs are not drawn."""
    notes = filter(None, [figure.layout.title.subtitle.text, text])
    figure.layout.title.subtitle.text = " ".join(notes)
    return figure


def note_if_empty(figure: go.Figure, why: str) -> go.Figure:
    """Finish a figure by fitting it to the usual width. If it has no data, it shows `why`."""
    if not figure.data:
        figure.add_annotation(
            text=why, x=0.5, y=0.5, xref="paper", yref="paper", showarrow=False, font_color=QUIET
        )
        figure.update_xaxes(visible=False).update_yaxes(visible=False).update_layout(height=180)
    return for_width(figure)


def check_choice(choice: str, allowed: Sequence[str]) -> None:
    """Refuse an argument that is not one of the choices."""
    if choice not in allowed:
        raise WorkbenchError(f"Cannot draw by {choice!r}: choose from {', '.join(allowed)}.")


def require_split(pop: Population, split: str, purpose: str) -> None:
    """Refuse a split on which `pop` was not measured."""
    check_choice(split, EVAL_SPLITS)
    if split == "ood":
        pop.require_ood(purpose)


def accuracy_column(pop: Population, split: str, purpose: str) -> str:
    """The column of `runs` with this split's accuracy. A split that `pop` lacks is refused."""
    require_split(pop, split, purpose)
    return f"{split}_accuracy"


def accuracy_range(split: str, lowest: float) -> list[float]:
    """The range of an axis of accuracies, with a little room at each end.

    For OOD accuracy it is from 0 to 1. ID accuracies crowd near 1, so their axis starts at
    `lowest`, or at 0.99 if `lowest` is higher.
    """
    start = 0 if split == "ood" else min(lowest, _MAX_ID_AXIS_START)
    return [start + (1 - start) * edge for edge in SHARE_RANGE]


def run_names(rows: pd.DataFrame) -> list[str]:
    """The rows' run ids, for plotly."""
    return [escape(run_id) for run_id in rows["run_id"]]


def points(rows: pd.DataFrame, x: str, y: str, name: str, **marker: Any) -> go.Scatter:
    """A point per row. `customdata` holds the run ids."""
    return go.Scatter(
        x=rows[x].tolist(),
        y=rows[y].tolist(),
        customdata=rows["run_id"].tolist(),
        text=run_names(rows),
        mode="markers",
        name=name,
        legendgroup=name,
        marker={"size": 9, "opacity": 0.85, "line": {"width": 0.6, "color": "white"}} | marker,
        hovertemplate=_HOVER,
    )


def add_levels(figure: go.Figure, groups: Iterable[Level], x: str, y: str, col: int = 1) -> None:
    """A trace of points for each level that has rows, with its own colour, shape and count."""
    for level, symbol in zip(groups, itertools.cycle(_SYMBOLS), strict=False):
        if len(level.rows):
            name = f"{level.name} ({len(level.rows)})"
            trace = points(level.rows, x, y, name, color=level.paint, symbol=symbol)
            figure.add_trace(trace.update(showlegend=col == 1), row=1, col=col)
    figure.update_layout(showlegend=True)


def add_runs(
    figure: go.Figure, pop: Population, table: pd.DataFrame, x: str, y: str, by: str, col: int = 1
) -> None:
    """A point for each row of `table`, coloured by the column `by` of `pop.runs`.

    OOD accuracy, or a column with many numbers, gets a colour scale. Any other column gets a
    legend.
    """
    require_column(pop, by)
    if by != "ood_accuracy" and not is_continuous(pop.runs[by]):
        add_levels(figure, run_levels(pop, by, table), x, y, col)
        figure.update_layout(legend_title=column_title(by))
        return

    value_by_run = dict(zip(pop.runs["run_id"], pop.runs[by], strict=True))
    values = table["run_id"].map(value_by_run)
    has_value = values.notna()
    if has_value.any():
        shades = {"color": values[has_value].tolist(), "coloraxis": "coloraxis"}
        trace = points(table[has_value], x, y, f"models ({has_value.sum()})", **shades)
        figure.add_trace(trace.update(showlegend=False), row=1, col=col)
    add_levels(figure, [Level(UNKNOWN, GREY, table[~has_value])], x, y, col)

    if by == "ood_accuracy":
        figure.update_layout(coloraxis={"colorscale": ACCURACY_SCALE, "cmin": 0, "cmax": 1})
    else:
        figure.update_layout(coloraxis={"colorscale": "Viridis"})
    bar = {"title": {"text": column_title(by), "side": "right"}, "thickness": 14}
    figure.update_layout(coloraxis_colorbar=bar)


def add_swarm(
    figure: go.Figure, level: Level, y: str, col: int = 1, below: str = "", hover: str = "run_id"
) -> str:
    """Add a box plot of the column `y`, with a point for each row, at the next place in a panel.

    Under the box stands the level's name, and then `below`, or the count of rows if `below` is
    empty. That whole text is returned, since it is also the place's x value. A point shows the
    column `hover` under the pointer.
    """
    name, paint, rows = level
    caption = below or f"({len(rows)})"
    place = f"{wrap(name, characters=14)}<br>{caption}"
    axis = figure.layout[f"xaxis{col}"]
    places = [*(axis.categoryarray or ()), place]  # An empty group keeps its place.
    axis.type = "category"
    axis.categoryarray = places
    axis.range = [-0.5, len(places) - 0.5]
    axis.autotickangles = [0, 90]
    axis.showgrid = False
    if len(rows):
        trace = go.Box(
            x=[place] * len(rows),
            width=0.55,
            y=rows[y].tolist(),
            text=[escape(text) for text in rows[hover]],
            name=name,
            boxpoints="all",
            pointpos=0,
            jitter=0.7,
            marker={"color": paint, "size": 5, "opacity": 0.75},
            line={"color": paint, "width": 1.2},
            fillcolor="rgba(0,0,0,0)",
            hoveron="points",
            hovertemplate=SWARM_HOVER,
            showlegend=False,
        )
        figure.add_trace(trace, row=1, col=col)
    return place


def error_bars(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """Bars around `column`, from `ci_low` to `ci_high`. A row with NaN ends gets no bar."""
    above = table["ci_high"] - table[column]
    below = table[column] - table["ci_low"]
    return {"array": above.tolist(), "arrayminus": below.tolist(), "thickness": 1.5, "width": 4}


def add_level_line(figure: go.Figure, y: float) -> None:
    """A dashed horizontal line across every panel that already has data."""
    figure.add_hline(y, line=_DASHED, layer="below")


def add_guide(figure: go.Figure, x: Sequence[float], y: Sequence[float]) -> None:
    """A dashed reference line behind the data of a one-panel figure."""
    figure.add_shape(type="line", x0=x[0], x1=x[1], y0=y[0], y1=y[1], line=_DASHED, layer="below")


def mark_zero(figure: go.Figure) -> go.Figure:
    """Draw the line y = 0 in every panel."""
    return figure.update_yaxes(zeroline=True, zerolinecolor=GREY)
