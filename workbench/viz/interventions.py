"""What interventions did to one model. Each figure draws a table that a `wb.` function returned."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.errors import WorkbenchError
from workbench.viz.layout import for_width
from workbench.viz.parts import canvas
from workbench.viz.theme import GREY, INK, SHARE_RANGE, escape

_SPLITS = {"id_accuracy": ("ID", INK, "square"), "ood_accuracy": ("OOD", "#D55E00", "circle")}
_FALSE, _TRUE = "#2166AC", "#B2182B"
_MOST_TICKS = 64


def _check(table: object, columns: Sequence[str], maker: str) -> None:
    if not isinstance(table, pd.DataFrame) or table.empty or not set(columns) <= set(table):
        raise WorkbenchError(f"This figure draws a table from wb.{maker}, with at least one row.")


def _splits(table: pd.DataFrame) -> dict[str, tuple[str, str, str]]:
    return {column: look for column, look in _SPLITS.items() if column in table}


def _margin(of: object) -> str:
    return "margin" if of is None else f"margin of {escape(str(of))}"


def _curves(table: pd.DataFrame, x: str, title: str, x_title: str) -> go.Figure:
    figure, table = canvas(title, x_title, "Accuracy"), table.sort_values(x)
    for column, (name, paint, symbol) in _splits(table).items():
        figure.add_scatter(
            x=table[x].tolist(),
            y=table[column].tolist(),
            name=name,
            mode="lines+markers" if table[x].is_unique else "markers",
            marker={"color": paint, "symbol": symbol},
            hovertemplate="%{x:g}: %{y:.3f}",
        )
    return for_width(figure.update_yaxes(range=SHARE_RANGE))


def interpolation_path(table: pd.DataFrame) -> go.Figure:
    """ID and OOD accuracy between two models. Where ID dips, the blend is broken."""
    _check(table, ["share", "id_accuracy"], "interpolation_path")
    title = "Accuracy on the line between two models"
    return _curves(table, "share", title, "Share of the way from the first to the second")


def intervention_effects(table: pd.DataFrame, x_title: str = "Strength") -> go.Figure:
    """ID and OOD accuracy under each intervention of `wb.effects`.

    Interventions named by numbers make two curves, over `x_title`. Others get a row each, with a
    point per model if several models' tables are joined.
    """
    _check(table, ["intervention", "id_accuracy"], "effects")
    title = "Accuracy under each intervention"
    if pd.api.types.is_numeric_dtype(table["intervention"]):
        return _curves(table, "intervention", title, escape(x_title))
    rows, names = pd.factorize(table["intervention"])
    figure = canvas(title, "Accuracy", "", [f"{s[0]} strings" for s in _splits(table).values()])
    for col, (column, (name, paint, symbol)) in enumerate(_splits(table).items(), 1):
        marker = {"color": paint, "symbol": symbol, "size": 9}
        trace = go.Scatter(
            x=table[column].tolist(),
            y=rows.tolist(),
            name=name,
            mode="markers",
            marker={**marker, "opacity": 1 if len(names) == len(table) else 0.4},
            hovertemplate="%{x:.3f}",
        )
        figure.add_trace(trace, 1, col)
    figure.update_xaxes(range=SHARE_RANGE)
    return _rows(figure, list(names))


def _rows(figure: go.Figure, names: list[object]) -> go.Figure:
    """Name rows 0, 1, ... from the top."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": [escape(str(n)) for n in names]}
    figure.update_yaxes(**ticks, range=[len(names) - 0.5, -0.5])
    return for_width(figure.update_layout(height=max(260, 150 + 30 * len(names)), showlegend=False))


def attribution(table: pd.DataFrame, of: object = None) -> go.Figure:
    """What each component writes to the margin: a box over the strings of `wb.attribute`.

    `of` is the class that the table was made for, which the axis then names.
    """
    _check(table, ["embed", "bias"], "attribute")
    strings = "one string" if len(table) == 1 else f"{len(table):,} strings"
    x_title = f"Part of the {_margin(of)} (below 0: against the class)"
    figure = canvas(f"What each component writes, on {strings}", x_title, "")
    for row, column in enumerate(table):
        values, shared = table[column].tolist(), {"name": escape(str(column)), "orientation": "h"}
        if len(table) == 1:
            figure.add_bar(
                x=values, y=[row], marker_color=_TRUE if values[0] > 0 else _FALSE, **shared
            )
        else:
            style = {"marker": {"color": GREY, "size": 3}, "line": {"color": INK, "width": 1.2}}
            figure.add_box(x=values, y0=row, width=0.6, **shared, **style)
    figure.update_xaxes(zeroline=True, zerolinecolor=GREY)
    return _rows(figure, list(table))


def patching_map(table: pd.DataFrame, of: object = None) -> go.Figure:
    """The change in the margin from patching each place of `wb.patching_map`, one at a time.

    Below each column are the target's token and, where it differs, the source's. `of` is the class
    that the table was made for, which the colour bar then names.
    """
    _check(table, ["layer", "position", "change", "component"], "patching_map")
    parts = ["layer", "head"] if "head" in table else ["layer"]
    if table.duplicated([*parts, "position"]).any():
        raise WorkbenchError("A patching map is of one pair of strings, and this has several.")
    cells = table.pivot(index=parts, columns="position", values="change")
    tokens = table.groupby("position")[["target_token", "source_token"]].first()
    ticks = [escape(a) if a == b else f"{escape(a)}<br>{escape(b)}" for a, b in tokens.to_numpy()]
    names = [f"L{n[0]}H{n[1]}" if "head" in table else f"layer {n}" for n in cells.index]
    title = f"Patching {escape(table['component'].iloc[0])}, one place at a time"
    figure = canvas(title, "Target's token, above the source's where they differ", "")
    reach = float(np.abs(cells.to_numpy()).max()) or 1
    figure.add_heatmap(
        z=cells.to_numpy().tolist(),
        x=cells.columns.tolist(),
        coloraxis="coloraxis",
        xgap=1,
        ygap=1,
        hovertemplate="%{y}: %{z:.3f}<extra></extra>",
    )
    figure.update_coloraxes(
        colorscale=[[0, _FALSE], [0.5, "#F4F4F4"], [1, _TRUE]],
        cmin=-reach,
        cmax=reach,
        colorbar={
            "title": {"text": f"Change in {_margin(of)}", "side": "right"},
            "thickness": 12,
        },
    )
    if len(ticks) <= _MOST_TICKS:
        figure.update_xaxes(tickvals=tokens.index.tolist(), ticktext=ticks)
    else:
        figure.update_xaxes(title="Position")
    return _rows(figure.update_xaxes(showgrid=False).update_yaxes(showgrid=False), list(names))
