"""What interventions did to one model. Each figure draws a table that a `wb.` function returned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.errors import WorkbenchError
from workbench.viz.layout import for_width
from workbench.viz.parts import canvas
from workbench.viz.theme import GREY, INK, SHARE_RANGE, escape


class _Split(NamedTuple):
    """A column of accuracies, and how it is drawn."""

    column: str
    name: str
    paint: str
    symbol: str


_SPLITS = (
    _Split("id_accuracy", "ID", INK, "square"),
    _Split("ood_accuracy", "OOD", "#D55E00", "circle"),
)
_LOWERS_MARGIN = "#2166AC"
_RAISES_MARGIN = "#B2182B"
_MOST_TOKEN_TICKS = 64
"""More tokens than this do not fit under a map, so their positions are numbered instead."""


def _require_table(table: object, columns: Sequence[str], made_by: str) -> None:
    if not isinstance(table, pd.DataFrame) or table.empty or not set(columns) <= set(table):
        raise WorkbenchError(f"This figure draws a table from wb.{made_by}, with at least one row.")


def _splits_in(table: pd.DataFrame) -> list[_Split]:
    return [split for split in _SPLITS if split.column in table]


def _margin_name(of: object) -> str:
    return "margin" if of is None else f"margin of {escape(str(of))}"


def _accuracy_curves(table: pd.DataFrame, x: str, title: str, x_title: str) -> go.Figure:
    """Each split's accuracy against the column `x`. If an x repeats, points are not joined."""
    figure = canvas(title, x_title, "Accuracy")
    table = table.sort_values(x)
    for split in _splits_in(table):
        figure.add_scatter(
            x=table[x].tolist(),
            y=table[split.column].tolist(),
            name=split.name,
            mode="lines+markers" if table[x].is_unique else "markers",
            marker={"color": split.paint, "symbol": split.symbol},
            hovertemplate="%{x:g}: %{y:.3f}",
        )
    return for_width(figure.update_yaxes(range=SHARE_RANGE))


def _with_named_rows(figure: go.Figure, names: Sequence[object]) -> go.Figure:
    """Finish a figure whose y values are 0, 1 and so on, by naming those rows from the top."""
    figure.update_yaxes(
        tickvals=list(range(len(names))),
        ticktext=[escape(str(name)) for name in names],
        range=[len(names) - 0.5, -0.5],
    )
    figure.update_layout(height=max(260, 150 + 30 * len(names)), showlegend=False)
    return for_width(figure)


def interpolation_path(table: pd.DataFrame) -> go.Figure:
    """ID and OOD accuracy between two models. Where ID dips, the blend is broken."""
    _require_table(table, ["share", "id_accuracy"], "interpolation_path")
    title = "Accuracy on the line between two models"
    return _accuracy_curves(table, "share", title, "Share of the way from the first to the second")


def intervention_effects(table: pd.DataFrame, x_title: str = "Strength") -> go.Figure:
    """ID and OOD accuracy under each intervention of `wb.effects`.

    Interventions named by numbers make two curves, over `x_title`. Other interventions get a row
    each, with a point per model if several models' tables are joined.
    """
    _require_table(table, ["intervention", "id_accuracy"], "effects")
    title = "Accuracy under each intervention"
    if pd.api.types.is_numeric_dtype(table["intervention"]):
        return _accuracy_curves(table, "intervention", title, escape(x_title))
    row_numbers, names = pd.factorize(table["intervention"])
    is_one_model = len(names) == len(table)
    opacity = 1 if is_one_model else 0.4
    splits = _splits_in(table)
    figure = canvas(title, x="Accuracy", y="", panels=[f"{split.name} strings" for split in splits])
    for col, split in enumerate(splits, 1):
        trace = go.Scatter(
            x=table[split.column].tolist(),
            y=row_numbers.tolist(),
            name=split.name,
            mode="markers",
            marker={"color": split.paint, "symbol": split.symbol, "size": 9, "opacity": opacity},
            hovertemplate="%{x:.3f}",
        )
        figure.add_trace(trace, row=1, col=col)
    figure.update_xaxes(range=SHARE_RANGE)
    return _with_named_rows(figure, list(names))


def attribution(table: pd.DataFrame, of: object = None) -> go.Figure:
    """What each component writes to the margin: a box over the strings of `wb.attribute`.

    A table of one string gets bars instead. `of` is the class that the table was made for, which
    the axis then names.
    """
    _require_table(table, ["embed", "bias"], "attribute")
    strings = "one string" if len(table) == 1 else f"{len(table):,} strings"
    x_title = f"Part of the {_margin_name(of)} (below 0: against the class)"
    figure = canvas(f"What each component writes, on {strings}", x=x_title, y="")
    for row, column in enumerate(table):
        values = table[column].tolist()
        name = escape(str(column))
        if len(table) == 1:
            paint = _RAISES_MARGIN if values[0] > 0 else _LOWERS_MARGIN
            figure.add_bar(x=values, y=[row], name=name, orientation="h", marker_color=paint)
        else:
            style = {"marker": {"color": GREY, "size": 3}, "line": {"color": INK, "width": 1.2}}
            figure.add_box(x=values, y0=row, width=0.6, name=name, orientation="h", **style)
    figure.update_xaxes(zeroline=True, zerolinecolor=GREY)
    return _with_named_rows(figure, list(table))


def _label_positions(figure: go.Figure, table: pd.DataFrame) -> None:
    """Under each position put the target's token, and the source's where that differs.

    If there are too many tokens to fit, the positions keep their numbers.
    """
    tokens = table.groupby("position")[["target_token", "source_token"]].first()
    if len(tokens) > _MOST_TOKEN_TICKS:
        figure.update_xaxes(title="Position")
        return
    ticks = [
        escape(target) if target == source else f"{escape(target)}<br>{escape(source)}"
        for target, source in tokens.to_numpy()
    ]
    figure.update_xaxes(tickvals=tokens.index.tolist(), ticktext=ticks)


def patching_map(table: pd.DataFrame, of: object = None) -> go.Figure:
    """The change in the margin from patching each place of `wb.patching_map`, one at a time.

    Below each column are the target's token and, where it differs, the source's. `of` is the class
    that the table was made for, which the colour bar then names.
    """
    _require_table(table, ["layer", "position", "change", "component"], "patching_map")
    row_columns = ["layer", "head"] if "head" in table else ["layer"]
    if table.duplicated([*row_columns, "position"]).any():
        raise WorkbenchError("A patching map is of one pair of strings, and this has several.")
    cells = table.pivot(index=row_columns, columns="position", values="change")
    if "head" in table:
        row_names = [f"L{layer}H{head}" for layer, head in cells.index]
    else:
        row_names = [f"layer {layer}" for layer in cells.index]

    title = f"Patching {escape(table['component'].iloc[0])}, one place at a time"
    figure = canvas(title, x="Target's token, above the source's where they differ", y="")
    largest_change = float(np.abs(cells.to_numpy()).max()) or 1  # A scale cannot have no width.
    figure.add_heatmap(
        z=cells.to_numpy().tolist(),
        x=cells.columns.tolist(),
        coloraxis="coloraxis",
        xgap=1,
        ygap=1,
        hovertemplate="%{y}: %{z:.3f}<extra></extra>",
    )
    figure.update_coloraxes(
        colorscale=[[0, _LOWERS_MARGIN], [0.5, "#F4F4F4"], [1, _RAISES_MARGIN]],
        cmin=-largest_change,
        cmax=largest_change,
        colorbar={
            "title": {"text": f"Change in {_margin_name(of)}", "side": "right"},
            "thickness": 12,
        },
    )
    _label_positions(figure, table)
    figure.update_xaxes(showgrid=False).update_yaxes(showgrid=False)
    return _with_named_rows(figure, row_names)
