"""The course of training."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.dynamics import first_symbol_accuracy
from workbench.population.population import Population
from workbench.tasks.brackets.rules import CONVERGED
from workbench.viz.parts import add_guide, add_points, canvas, note_if_empty, split_panels
from workbench.viz.theme import ACCURACY_SCALE, INK, SHARE_RANGE, colour, label

_SETTLED = ("equal-count", "nested")


def training_curve(pop: Population, run_id: str) -> go.Figure:
    """One run's ID and OOD accuracy, and its agreement with FIRST-SYMBOL on OOD strings."""
    steps = analysis.trajectories(pop.select([run_id]))
    figure = canvas(f"Training of {run_id}", "Examples seen", "Share of strings")
    for column, name, line in (
        ("id_accuracy", "ID accuracy", {"color": INK}),
        ("ood_accuracy", "OOD accuracy", {"color": colour("nested")}),
        (
            "first_symbol_agreement",
            "agreement with FIRST-SYMBOL",
            {"color": colour("first-symbol"), "dash": "dot", "width": 1.5},
        ),
    ):
        figure.add_scatter(
            x=steps["examples_seen"].tolist(),
            y=steps[column].tolist(),
            name=name,
            mode="lines",
            line=line,
            hovertemplate=f"{run_id}<br>%{{x:,}}: %{{y:.3f}}",
        )
    return figure.update_yaxes(range=SHARE_RANGE).update_layout(height=300, margin_t=48)


def training_heatmap(pop: Population) -> go.Figure:
    """OOD accuracy through training, a row per run, white where ID accuracy is under 99%.

    Figure 12; or Figure 3 for `pop.query("n_layers == 1 and weight_decay == 0")`.
    """
    steps = analysis.trajectories(pop)
    steps["shown"] = steps["ood_accuracy"].where(steps["id_accuracy"] >= CONVERGED)
    grid = steps.pivot(index="run_id", columns="examples_seen", values="shown")
    gaps = ", or not measured" * (grid.size > len(steps))
    panels = split_panels(pop.runs.sort_values("ood_accuracy", kind="stable"), ["n_layers"])
    figure = canvas(
        f"OOD accuracy through training (white: ID accuracy under 99%{gaps})",
        "Examples seen",
        "Runs, by final OOD accuracy",
        list(panels),
        shared_yaxes=False,
    )
    for col, runs in enumerate(panels.values(), 1):
        cells = go.Heatmap(
            z=grid.loc[runs["run_id"]].to_numpy(np.float32),
            x=grid.columns.tolist(),
            y=runs["run_id"].tolist(),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y}<br>%{x:,} examples: %{z:.3f}<extra></extra>",
        )
        figure.add_trace(cells, 1, col)
    level = first_symbol_accuracy(pop)
    bar = {
        "title": {"text": "OOD accuracy<br>&nbsp;", "font": {"size": 13}},
        "thickness": 14,
        "tickvals": [0, level, 1],
        "ticktext": ["0 EQUAL-COUNT", f"{level:.2f} FIRST-SYMBOL", "1 NESTED"],
    }
    axis = {"colorscale": ACCURACY_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    figure.update_layout(coloraxis=axis, height=460).update_xaxes(showgrid=False, tickangle=0)
    figure.update_yaxes(showticklabels=False, showgrid=False, ticks="", type="category")
    return note_if_empty(figure, "No runs to show.")


def _time_against_time(table: pd.DataFrame, x: str, title: str, x_title: str) -> go.Figure:
    figure = canvas(title, x_title, "Examples until OOD behaviour settles")
    table = table.dropna(subset=[x, "ood_settled"])
    if len(table):
        # A run that is settled from the very start has no place on a log axis: put it at the edge.
        times = table[[x, "ood_settled"]].to_numpy(float)
        low, high = times[times > 0].min(initial=times.max() or 1) / 2, max(times.max(), 1) * 1.3
        edge = {name: table[name].clip(lower=low) for name in (x, "ood_settled")}
        add_points(figure, table.assign(**edge), x, "ood_settled", "settled_rule", _SETTLED)
        add_guide(figure, [low, high], [low, high])
        axis = {"type": "log", "range": np.log10([low / 1.2, high]).tolist(), "dtick": "D2"}
        axis |= {"tickformat": "~s", "minorloglabels": "complete"}
        figure.update_layout(xaxis=axis, yaxis=axis, legend_title="Settles on", height=460)
    return figure


def convergence(pop: Population) -> go.Figure:
    """When ID accuracy converges against when OOD behaviour settles (Figure 11)."""
    figure = _time_against_time(
        analysis.convergence_times(pop),
        "id_converged",
        "Convergence, for the runs that settle OOD",
        "Examples until ID accuracy stays at 99%",
    )
    return note_if_empty(figure, "No run settles on a rule.")


def head_emergence(
    pop: Population,
    head_type: str = "hierarchical",
    convention: analysis.Convention = analysis.ID_TYPED,
) -> go.Figure:
    """When a head of the type is first found against when OOD behaviour settles."""
    figure = _time_against_time(
        analysis.head_emergence(pop, head_type, convention),
        "appears",
        f"First {label(head_type)} head ({convention}); above the line, it is seen first",
        "Examples at the first checkpoint with such a head",
    )
    return note_if_empty(figure, "No run has both such a head and a settled rule.")
