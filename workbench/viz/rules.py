"""Which rules were learned, and by which models."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.dynamics import FULL_LSTM_GRID, converged_lstms
from workbench.population.population import Population
from workbench.tasks.brackets.rules import CONVERGED, RULE_NAMES
from workbench.viz.parts import (
    add_points,
    add_swarm,
    canvas,
    check_column,
    level_colours,
    note_if_empty,
    split_panels,
)
from workbench.viz.theme import ACCURACY_SCALE, COLUMN_TITLES, LEVELS, SHARE_RANGE, label

_NO_RUNS = "No runs to show."
_BINS = 10


def rule_map(
    pop: Population, colour: str = "rule", clusters: pd.DataFrame | None = None
) -> go.Figure:
    """t-SNE of the models' OOD outputs (Figures 2a and 9), coloured by a column of `pop.runs`.

    `clusters`, from `analysis.rule_clusters`, saves computing the map again.
    """
    check_column(colour, list(COLUMN_TITLES))
    table = (analysis.rule_clusters(pop) if clusters is None else clusters).dropna(subset="x")
    figure = canvas("Models placed by their OOD outputs", "t-SNE 1", "t-SNE 2")
    if colour == "ood_accuracy" and len(table):
        add_points(figure, table.assign(all="models"), "x", "y", "all")
        scale = {"colorscale": ACCURACY_SCALE, "cmin": 0, "cmax": 1}
        bar = {"title": "OOD accuracy", "thickness": 14}
        marker = {"color": table[colour].tolist(), "colorbar": bar, **scale}
        figure.update_traces(marker=marker, showlegend=False)
    else:
        add_points(figure, table, "x", "y", colour, RULE_NAMES if colour == "rule" else None)
    bare = {"showticklabels": False, "showgrid": False, "ticks": ""}
    figure.update_layout(legend_title=COLUMN_TITLES[colour], xaxis=bare, yaxis=bare, height=460)
    return note_if_empty(figure, "A map needs at least four runs.")


def accuracy_by_factor(pop: Population, factor: str = "weight_decay") -> go.Figure:
    """OOD accuracy at each depth by `weight_decay` (Figure 2b), `n_heads` (7) or a seed."""
    check_column(factor, ["weight_decay", "n_heads", "init_seed", "shuffle_seed"])
    panels, name = split_panels(pop.runs, ["n_layers"]), COLUMN_TITLES[factor]
    title = f"OOD accuracy by depth and {name.lower()}"
    figure = canvas(title, f"{name} (models)", "OOD accuracy", list(panels))
    colours = level_colours(pop.runs[factor].dropna())
    for col, runs in enumerate(panels.values(), 1):
        for value, rows in runs.groupby(factor):
            add_swarm(figure, label(value), rows, "ood_accuracy", colours[value], col)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), _NO_RUNS)


def _bars(runs: pd.DataFrame, name: str, paint: str) -> go.Bar:
    """A histogram of OOD accuracy whose bars name their runs."""
    bins = np.minimum((runs["ood_accuracy"] * _BINS).round(9).astype(int), _BINS - 1)
    groups = runs.groupby(bins)["run_id"].agg(list)
    more = "<br>and {} more".format
    return go.Bar(
        x=((groups.index + 0.5) / _BINS).tolist(),
        y=[len(ids) for ids in groups],
        hovertext=[
            "<br>".join(ids[:8]) + (more(len(ids) - 8) if ids[8:] else "") for ids in groups
        ],
        hoverinfo="text",
        width=0.92 / _BINS,
        name=name,
        legendgroup=name,
        marker_color=paint,
    )


def accuracy_histograms(pop: Population) -> go.Figure:
    """Final OOD accuracy at each depth, stacked by decay (Figure 8)."""
    panels = split_panels(pop.runs, ["n_layers"])
    figure = canvas("Final OOD accuracy", "OOD accuracy", "Models", list(panels))
    for decay, paint in level_colours(pop.runs["weight_decay"]).items():
        for col, runs in enumerate(panels.values(), 1):
            bars = _bars(runs[runs["weight_decay"] == decay], label(decay), paint)
            figure.add_trace(bars.update(showlegend=col == 1), 1, col)
    figure.update_layout(barmode="stack", legend_title="Weight decay")
    return note_if_empty(figure.update_xaxes(range=SHARE_RANGE), _NO_RUNS)


def accuracy_by_architecture(pop: Population, lstm: Population | None = None) -> go.Figure:
    """Final OOD accuracy of the converged transformers, and LSTMs if given (Figure 6)."""
    groups = {"Transformers": pop.runs[pop.runs["id_accuracy"] >= CONVERGED]}
    if lstm is not None:
        groups["LSTMs" if len(lstm) >= FULL_LSTM_GRID else "LSTMs, a sample"] = converged_lstms(
            lstm
        )
    panels = [f"{name} ({len(runs)})" for name, runs in groups.items()]
    title = "Final OOD accuracy of converged models"
    figure = canvas(title, "OOD accuracy", "Models", panels, shared_yaxes=False)
    for col, (name, runs) in enumerate(groups.items(), 1):
        figure.add_trace(_bars(runs, name, LEVELS[3 - col]), 1, col)
        if len(runs) <= 10:  # Plotly would mark half models.
            figure.update_yaxes(dtick=1, col=col)
    return figure.update_layout(showlegend=False).update_xaxes(range=SHARE_RANGE)


def seed_ranges(pop: Population) -> go.Figure:
    """How far OOD accuracy ranges over three data orders, and three inits (Figure 10)."""
    table = analysis.seed_ranges(pop)
    table = table.assign(runs=table["run_ids"].astype(str).str.replace(" ", "<br>"))
    panels = split_panels(table, ["n_layers"])
    title = "Range of OOD accuracy over three seeds, with all else fixed"
    figure = canvas(title, "What varies (triples)", "Highest minus lowest", list(panels))
    for col, rows in enumerate(panels.values(), 1):
        for n, (varied, name) in enumerate([("shuffle_seed", "data order"), ("init_seed", "init")]):
            add_swarm(
                figure, name, rows[rows["varied"] == varied], "range", LEVELS[n + 1], col, "runs"
            )
    return note_if_empty(figure, "Needs three seeds of one kind.")
