"""What figures are assembled from."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.errors import WorkbenchError
from workbench.viz.theme import COLUMN_TITLES, GREY, LEVELS, TEMPLATE, colour, label

_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "star")


def canvas(title: str, x: str, y: str, panels: Sequence[str] = (), **options: Any) -> go.Figure:
    """One plot, or a row of them with these headings. By default they share the y axis."""
    options = {"shared_yaxes": True, "horizontal_spacing": 0.1 / max(len(panels), 2), **options}
    figure = make_subplots(1, max(len(panels), 1), subplot_titles=list(panels), **options)
    figure.update_layout(template=TEMPLATE, title=title, height=420)
    figure.update_annotations(font_size=13)
    figure.update_xaxes(title=x)
    return figure.update_yaxes(title=y, col=1)


def note_if_empty(figure: go.Figure, why: str) -> go.Figure:
    if not figure.data:
        figure.add_annotation(
            text=why, x=0.5, y=0.5, xref="paper", yref="paper", showarrow=False, font_color=GREY
        )
        figure.update_xaxes(visible=False).update_yaxes(visible=False).update_layout(height=180)
    return figure


def check_column(column: str, allowed: Sequence[str]) -> None:
    if column not in allowed:
        raise WorkbenchError(f"Cannot draw by {column!r}: choose from {', '.join(allowed)}.")


def heading(columns: Sequence[str], values: Sequence[object]) -> str:
    """Such as `2 layers, decay 0.01`."""
    forms = {"n_layers": "{} layers", "n_heads": "{} heads", "weight_decay": "decay {}"}
    words = (
        forms.get(column, f"{COLUMN_TITLES.get(column, column)} {{}}").format(label(value))
        for column, value in zip(columns, values, strict=True)
    )
    return ", ".join("1 layer" if word == "1 layers" else word for word in words)


def split_panels(table: pd.DataFrame, by: Sequence[str]) -> dict[str, pd.DataFrame]:
    for column in by:
        check_column(column, list(COLUMN_TITLES))
    if not by:
        return {"": table}
    return {heading(by, values): rows for values, rows in table.groupby(list(by))}


def level_colours(values: pd.Series) -> dict[Any, str]:
    return {value: LEVELS[n % len(LEVELS)] for n, value in enumerate(sorted(values.unique()))}


def add_points(
    figure: go.Figure,
    table: pd.DataFrame,
    x: str,
    y: str,
    by: str,
    order: Sequence[str] | None = None,
    col: int = 1,
) -> None:
    """A point per row, with a colour and a shape per value of `by`: the named ones in `order`, or
    else the levels of a setting. `customdata` holds the run ids."""
    colours = level_colours(table[by]) if order is None else {n: colour(n) for n in order}
    for n, (value, paint) in enumerate(colours.items()):
        if not len(rows := table[table[by] == value]):
            continue
        marker = {"color": paint, "symbol": _SYMBOLS[n % len(_SYMBOLS)], "size": 9}
        trace = go.Scatter(
            x=rows[x].tolist(),
            y=rows[y].tolist(),
            customdata=rows["run_id"].tolist(),
            mode="markers",
            name=f"{label(value)} ({len(rows)})",
            marker={**marker, "opacity": 0.85, "line": {"width": 0.6, "color": "white"}},
            hovertemplate="%{customdata}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>",
        )
        figure.add_trace(trace, 1, col)
    figure.update_layout(showlegend=True)


def add_swarm(
    figure: go.Figure,
    name: str,
    rows: pd.DataFrame,
    y: str,
    paint: str,
    col: int = 1,
    hover: str = "run_id",
) -> None:
    """A box with its points, above `name` and the number of rows."""
    place, axis = f"{name}<br>({len(rows)})", next(figure.select_xaxes(col=col))
    places = [*(axis.categoryarray or ()), place]  # An empty group keeps its place.
    axis.update(type="category", categoryarray=places, range=[-0.5, len(places) - 0.5])
    axis.update(tickangle=0, showgrid=False)
    if len(rows):
        trace = go.Box(
            x=[place] * len(rows),
            width=0.55,
            y=rows[y].tolist(),
            text=rows[hover].tolist(),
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


def add_guide(figure: go.Figure, x: Sequence[float], y: Sequence[float]) -> None:
    """A dashed reference line behind the data of a one-panel figure."""
    line = {"color": GREY, "dash": "dash", "width": 1}
    figure.add_shape(type="line", x0=x[0], x1=x[1], y0=y[0], y1=y[1], line=line, layer="below")


def mark_zero(figure: go.Figure) -> go.Figure:
    return figure.update_yaxes(zeroline=True, zerolinecolor=GREY)
