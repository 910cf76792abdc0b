"""How well OOD accuracy is forecast."""

from typing import TYPE_CHECKING

import plotly.graph_objects as go

from workbench.viz.parts import add_guide, add_points, canvas, check_column, note_if_empty
from workbench.viz.theme import GREY, LEVELS, SHARE_RANGE

if TYPE_CHECKING:
    from workbench.forecast.scoring import ForecastScores


def forecast_scores(
    scores: "ForecastScores", measure: str = "auroc", models: str = "all", held_out: bool = False
) -> go.Figure:
    """Each predictor's `auroc` or `mae` under each scheme, on `all` models or, say, `3-layer`.

    With `held_out`, the schemes are those that score only init seeds 92 and 105: the clean test.
    """
    check_column(measure, ["auroc", "mae"])
    table = scores.table[scores.table["held_out"] == held_out]
    reason = "No fold has such models on both sides of 0.5."
    if held_out and table.empty:
        reason = "Needs the paper's five init seeds."
    table = table[table["models"] == models].dropna(subset=measure)
    panels = dict(list(table.groupby("scheme", sort=False)))
    x = {"auroc": "AUROC", "mae": "Mean absolute error"}[measure]
    lead = "The clean test: forecasts" if held_out else "Forecasts"
    title = f"{lead} for {models} models, with 95% intervals over seeds"
    figure = canvas(title, x, "Predictor", list(panels))
    for col, rows in enumerate(panels.values(), 1):
        value = rows[measure]
        above, below = rows[f"{measure}_high"] - value, value - rows[f"{measure}_low"]
        paints = [LEVELS[2] if name.startswith("ours") else GREY for name in rows["predictor"]]
        points = go.Scatter(
            x=value.tolist(),
            y=rows["predictor"].tolist(),
            mode="markers",
            marker={"color": paints, "size": 10},
            error_x={"array": above.tolist(), "arrayminus": below.tolist(), "color": GREY},
            hovertemplate="%{y}: %{x:.3f}<extra></extra>",
        )
        figure.add_trace(points, 1, col)
    figure.update_layout(showlegend=False, height=340).update_yaxes(autorange="reversed")
    if panels:
        figure.update_xaxes(matches="x", tickangle=0)
    return note_if_empty(figure, reason)


def forecast_scatter(scores: "ForecastScores") -> go.Figure:
    """Each model's forecast, made with its init seed held out, against its OOD accuracy."""
    title = "Forecast from ID data, with the model's init seed held out"
    figure = canvas(title, "Forecast OOD accuracy", "Measured OOD accuracy")
    add_points(
        figure,
        scores.forecasts,
        "forecast",
        "ood_accuracy",
        "rule",
        sorted(set(scores.forecasts["rule"])),
    )
    if figure.data:
        add_guide(figure, SHARE_RANGE, SHARE_RANGE)
    axis = {"range": SHARE_RANGE}
    figure.update_layout(xaxis=axis, yaxis=axis, legend_title="Rule", height=460)
    return note_if_empty(figure, "Needs two init seeds.")
