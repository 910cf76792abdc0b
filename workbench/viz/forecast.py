"""How well OOD accuracy is forecast."""

from typing import TYPE_CHECKING

import pandas as pd
import plotly.graph_objects as go

from workbench.viz.levels import levels, named_levels
from workbench.viz.parts import add_guide, add_levels, canvas, check_choice, note_if_empty
from workbench.viz.theme import GREY, LEVELS, SHARE_RANGE, escape

if TYPE_CHECKING:
    from workbench.forecasting.scores import ForecastScores

_MEASURES = {
    "auroc": "AUROC",
    "mae": "Mean absolute error",
    "spearman": "Spearman within settings",
    "strings_right": "Share of answers foreseen",
}


def _score_points(rows: pd.DataFrame, measure: str) -> go.Scatter:
    """A point and an interval for each predictor. Ours are blue, and the baselines grey."""
    above = rows[f"{measure}_high"] - rows[measure]
    below = rows[measure] - rows[f"{measure}_low"]
    paints = [LEVELS[2] if name.startswith("ours") else GREY for name in rows["predictor"]]
    return go.Scatter(
        x=rows[measure].tolist(),
        y=[escape(name) for name in rows["predictor"]],
        mode="markers",
        marker={"color": paints, "size": 10},
        error_x={"array": above.tolist(), "arrayminus": below.tolist(), "color": GREY},
        hovertemplate="%{y}: %{x:.3f}<extra></extra>",
    )


def forecast_scores(
    scores: "ForecastScores",
    measure: str = "auroc",
    models: str = "all",
    held_out: bool | None = None,
) -> go.Figure:
    """Each predictor's `auroc`, `mae`, `spearman` or `strings_right` under each scheme, on `all`
    models or, say, `3-layer`.

    With `held_out` True, only the clean test's schemes are drawn: those that score another
    population, or only init seeds which the features' design never saw. With False, only the other
    schemes are. None means True if there are no other schemes, and otherwise False.
    """
    check_choice(measure, list(_MEASURES))
    if held_out is None:
        held_out = scores.table["held_out"].all()
    table = scores.table[scores.table["held_out"] == held_out]
    if held_out and table.empty:
        why_empty = "No clean test here. Score another population, with test=."
    elif measure == "auroc":
        why_empty = "AUROC needs models with OOD accuracy on both sides of 0.5, in one fold."
    else:
        why_empty = "These scores have no such number for these models."
    table = table[table["models"] == models].dropna(subset=measure)

    panels = dict(list(table.groupby("scheme", sort=False)))
    subject = "A clean test: forecasts" if held_out else "Forecasts"
    title = f"{subject} for {escape(models)} models, with 95% intervals over seeds"
    figure = canvas(title, _MEASURES[measure], "Predictor", list(panels))
    for col, rows in enumerate(panels.values(), 1):
        figure.add_trace(_score_points(rows, measure), row=1, col=col)

    drawn = set(table["predictor"])
    names = [escape(name) for name in scores.table["predictor"].unique() if name in drawn]
    figure.update_layout(showlegend=False, height=340)
    figure.update_yaxes(autorange="reversed", categoryarray=names)
    if panels:
        figure.update_xaxes(matches="x", tickangle=0)
    return note_if_empty(figure, why_empty)


def forecast_scatter(scores: "ForecastScores") -> go.Figure:
    """Each model's forecast, made without its init seed or its population, against its OOD
    accuracy."""
    if scores.table["held_out"].all():
        how_held_out = "for models that it was not fitted on"
    else:
        how_held_out = "with the model's init seed held out"
    kind = "Blind forecast" if scores.predictor.endswith("blind") else "Forecast"
    title = f"{kind} from ID data, {how_held_out}"
    figure = canvas(title, "Forecast OOD accuracy", "Measured OOD accuracy")
    if scores.task is not None and scores.task.has_rules:
        groups = named_levels(scores.forecasts, "rule", scores.task)
        legend_title = "Rule"
    else:
        groups = levels(scores.forecasts, "n_layers")
        legend_title = "Layers"
    add_levels(figure, groups, "forecast", "ood_accuracy")
    if figure.data:
        add_guide(figure, SHARE_RANGE, SHARE_RANGE)
    axis = {"range": SHARE_RANGE}
    figure.update_layout(xaxis=axis, yaxis=axis, legend_title=legend_title, height=460)
    return note_if_empty(figure, "Needs two init seeds.")
