"""What figures are assembled from."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.analysis.factors import checked_columns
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
    TEMPLATE,
    UNKNOWN,
    column_title,
    escape,
)

NO_RUNS = "No runs to show."
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "pentagon", "star", "triangle-down")
_DASHED = {"color": GREY, "dash": "dash", "width": 1}
_HOVER = "%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>"


@cache
def _blank(count: int, shared_yaxes: bool) -> go.Figure:
    """Copying this is far quicker than making it."""
    figure = make_subplots(1, count, shared_yaxes=shared_yaxes, horizontal_spacing=0)
    figure.update_xaxes(domain=None).update_yaxes(domain=None)
    figure.layout.template, figure.layout.modebar.remove = TEMPLATE, NO_UPLOAD
    return figure


def canvas(
    title: str, x: str, y: str, panels: Sequence[str] = (), shared_yaxes: bool = True
) -> go.Figure:
    """One plot, or several with these headings, each a `col`. `for_width` puts them in rows."""
    figure = go.Figure(_blank(count := max(len(panels), 1), shared_yaxes))
    layout, headings = figure.layout, []
    for n in range(1, count + 1):
        layout[f"xaxis{n}"].title.text = x
    for n, text in enumerate(panels, 1):
        axes = {f"{letter}ref": f"{letter}{n if n > 1 else ''} domain" for letter in "xy"}
        place = {"x": 0.5, "y": 1, "yanchor": "bottom", **axes}
        headings.append({"text": text, "name": PANEL, "showarrow": False, **place})
    layout.annotations, layout.meta = headings, {"panels": count}
    layout.title.text, layout.yaxis.title.text, layout.height = title, y, 420
    return figure


def add_note(figure: go.Figure, text: str) -> go.Figure:
    """A sentence under the title, such as which runs are not drawn."""
    notes = filter(None, [figure.layout.title.subtitle.text, text])
    figure.layout.title.subtitle.text = " ".join(notes)
    return figure


def note_if_empty(figure: go.Figure, why: str) -> go.Figure:
    """The finished figure: it says why if it has no data, and otherwise its text has room."""
    if not figure.data:
        figure.add_annotation(
            text=why, x=0.5, y=0.5, xref="paper", yref="paper", showarrow=False, font_color=QUIET
        )
        figure.update_xaxes(visible=False).update_yaxes(visible=False).update_layout(height=180)
    return for_width(figure)


def check_column(column: str, allowed: Sequence[str]) -> None:
    if column not in allowed:
        raise WorkbenchError(f"Cannot draw by {column!r}: choose from {', '.join(allowed)}.")


def accuracy_column(pop: Population, split: str, purpose: str) -> str:
    """The column of `runs` for a split that the population has."""
    check_column(split, EVAL_SPLITS)
    if split == "ood":
        pop.require_ood(purpose)
    return f"{split}_accuracy"


def run_names(rows: pd.DataFrame) -> list[str]:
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
    """Points with a colour and a shape per level. The legend counts them."""
    for n, (name, paint, rows) in enumerate(groups):
        if len(rows):
            look = {"color": paint, "symbol": _SYMBOLS[n % len(_SYMBOLS)]}
            trace = points(rows, x, y, f"{name} ({len(rows)})", **look)
            figure.add_trace(trace.update(showlegend=col == 1), 1, col)
    figure.update_layout(showlegend=True)


def add_runs(
    figure: go.Figure, pop: Population, table: pd.DataFrame, x: str, y: str, by: str, col: int = 1
) -> None:
    """Points coloured by a column of `pop.runs`: on a scale, if it has many numbers."""
    checked_columns(pop, by)
    if by != "ood_accuracy" and not is_continuous(pop.runs[by]):
        add_levels(figure, run_levels(pop, by, table), x, y, col)
        figure.update_layout(legend_title=column_title(by))
        return
    values = table["run_id"].map(dict(zip(pop.runs["run_id"], pop.runs[by], strict=True)))
    if (known := values.notna()).any():
        shades = {"color": values[known].tolist(), "coloraxis": "coloraxis"}
        trace = points(table[known], x, y, f"models ({known.sum()})", **shades)
        figure.add_trace(trace.update(showlegend=False), 1, col)
    add_levels(figure, [Level(UNKNOWN, GREY, table[~known])], x, y, col)
    shares = {"colorscale": ACCURACY_SCALE, "cmin": 0, "cmax": 1}
    scale = shares if by == "ood_accuracy" else {"colorscale": "Viridis"}
    bar = {"title": {"text": column_title(by), "side": "right"}, "thickness": 14}
    figure.update_layout(coloraxis=scale | {"colorbar": bar})


def add_swarm(
    figure: go.Figure, level: Level, y: str, col: int = 1, below: str = "", hover: str = "run_id"
) -> str:
    """A box with its points, above the level's name and its count, or `below`. Gives its place."""
    name, paint, rows = level
    place = f"{wrap(name, 14)}<br>{below or f'({len(rows)})'}"
    axis = figure.layout[f"xaxis{col}"]
    places = [*(axis.categoryarray or ()), place]  # An empty group keeps its place.
    axis.categoryarray, axis.range = places, [-0.5, len(places) - 0.5]
    axis.type, axis.autotickangles, axis.showgrid = "category", [0, 90], False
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
            hovertemplate="%{text}<br>%{y:.3f}<extra></extra>",
            showlegend=False,
        )
        figure.add_trace(trace, 1, col)
    return place


def error_bars(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """From `ci_low` to `ci_high`. A row without an interval gets no bar."""
    above, below = table["ci_high"] - table[column], table[column] - table["ci_low"]
    return {"array": above.tolist(), "arrayminus": below.tolist(), "thickness": 1.5, "width": 4}


def add_level_line(figure: go.Figure, y: float) -> None:
    """A dashed reference line across every panel that has data."""
    figure.add_hline(y, line=_DASHED, layer="below")


def add_guide(figure: go.Figure, x: Sequence[float], y: Sequence[float]) -> None:
    """A dashed reference line behind the data of a one-panel figure."""
    figure.add_shape(type="line", x0=x[0], x1=x[1], y0=y[0], y1=y[1], line=_DASHED, layer="below")


def mark_zero(figure: go.Figure) -> go.Figure:
    return figure.update_yaxes(zeroline=True, zerolinecolor=GREY)
