"""Which rules were learned, and by which models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.dynamics import FULL_LSTM_GRID, converged_lstms
from workbench.analysis.factors import checked_columns, require_column
from workbench.analysis.runs import shares_strings
from workbench.population.population import Population
from workbench.viz.levels import Level, main_factor, run_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    accuracy_column,
    accuracy_range,
    add_note,
    add_runs,
    add_swarm,
    canvas,
    note_if_empty,
    run_names,
)
from workbench.viz.theme import LEVELS, SHARE_RANGE, column_title

BINS = 10
_SMALL_COUNT = 10
"""An axis of counts up to this gets a tick at each whole number. Plotly would mark half models."""
_RUNS_NAMED = 8
"""The most runs that a bar names under the pointer."""
_VARIED = {"shuffle_seed": "data order", "init_seed": "init"}
_SHARE_AXIS = {"range": SHARE_RANGE, "tickvals": [0, 0.5, 1]}


def rule_map(
    pop: Population, colour: str = "rule", clusters: pd.DataFrame | None = None
) -> go.Figure:
    """t-SNE of the models' OOD outputs, coloured by a column of `pop.runs`.

    `clusters`, from `analysis.rule_clusters`, saves computing the map again.
    """
    pop.require_ood("rule_map")
    require_column(pop, colour)
    figure = canvas("Models placed by their OOD outputs", "t-SNE 1", "t-SNE 2")
    if not shares_strings(pop):
        return note_if_empty(
            figure, "These runs were tested on different strings: no map fits all."
        )
    if clusters is None:
        clusters = analysis.rule_clusters(pop)
    placed = clusters.dropna(subset="x")
    placed = placed[placed["run_id"].isin(pop.runs["run_id"])]  # `clusters` may map more runs.
    add_runs(figure, pop, placed, "x", "y", colour)
    bare = {"showticklabels": False, "showgrid": False, "ticks": ""}
    figure.update_layout(xaxis=bare, yaxis=bare, height=460)
    return note_if_empty(figure, "A map needs at least four runs.")


def rule_counts(pop: Population, by: str | Sequence[str] | None = None) -> go.Figure:
    """How many runs learned each rule: a bar per setting, or per value of the columns `by`."""
    pop.require_ood("rule_counts")
    panels = split_panels(pop, checked_columns(pop, by))
    places = [heading or "all runs" for heading in panels]
    figure = canvas("The rule that each model learned", x="Models", y="")
    for level in run_levels(pop, "rule"):
        if len(level.rows):
            figure.add_bar(
                x=[len(runs.index.intersection(level.rows.index)) for runs in panels.values()],
                y=places,
                name=f"{level.name} ({len(level.rows)})",
                marker_color=level.paint,
                orientation="h",
            )
    figure.update_yaxes(
        type="category", categoryarray=places, autorange="reversed", showgrid=False, dtick=1
    )
    if max(map(len, panels.values()), default=0) <= _SMALL_COUNT:
        figure.update_xaxes(dtick=1)
    legend = {"title": "Rule", "traceorder": "normal"}
    height = 128 + max(22 * len(places), 130)
    figure.update_layout(barmode="stack", legend=legend, showlegend=True, height=height)
    return note_if_empty(figure, NO_RUNS)


def accuracy_by_factor(pop: Population, factor: str | None = None, split: str = "ood") -> go.Figure:
    """OOD or ID accuracy at each depth, by any column of `pop.runs`: by default weight decay, or
    else the first setting that varies. A column of many numbers is cut into ranges."""
    y = accuracy_column(pop, split, "accuracy_by_factor")
    if factor is None:
        factor = main_factor(pop)
    require_column(pop, factor)
    panels = split_panels(pop, [] if factor == "n_layers" else ["n_layers"])

    y_title = f"{split.upper()} accuracy"
    divided_by = column_title(factor, lower=True)
    if len(panels) > 1:
        divided_by = f"depth and {divided_by}"
    x_title = f"{column_title(factor)} (models)"
    figure = canvas(f"{y_title} by {divided_by}", x_title, y_title, list(panels))
    for col, runs in enumerate(panels.values(), 1):
        for level in run_levels(pop, factor, runs):
            if len(level.rows):
                add_swarm(figure, level, y, col)
    lowest = pop.runs[y].to_numpy().min(initial=1)
    figure.update_yaxes(range=accuracy_range(split, lowest))
    return note_if_empty(figure, NO_RUNS)


def accuracy_bins(runs: pd.DataFrame) -> pd.Series:
    """The histogram bar that each run falls in, from 0. An accuracy of 1 is in the last bar."""
    scaled = (runs["ood_accuracy"] * BINS).round(9)  # An accuracy on an edge is in the bar above.
    return np.minimum(scaled.astype(int), BINS - 1)


def _listed(run_ids: list[str]) -> str:
    """The first few runs on a line each, and a count of the rest."""
    lines = run_ids[:_RUNS_NAMED]
    if len(run_ids) > _RUNS_NAMED:
        lines.append(f"and {len(run_ids) - _RUNS_NAMED} more")
    return "<br>".join(lines)


def _histogram(name: str, paint: str, runs: pd.DataFrame) -> go.Bar:
    """A histogram of OOD accuracy whose bars name their runs."""
    runs_by_bin = {number: run_names(rows) for number, rows in runs.groupby(accuracy_bins(runs))}
    return go.Bar(
        x=[(number + 0.5) / BINS for number in runs_by_bin],
        y=[len(run_ids) for run_ids in runs_by_bin.values()],
        hovertext=[_listed(run_ids) for run_ids in runs_by_bin.values()],
        hoverinfo="text",
        width=0.92 / BINS,
        name=name,
        legendgroup=name,
        marker_color=paint,
    )


def accuracy_histograms(pop: Population, factor: str | None = None) -> go.Figure:
    """Final OOD accuracy at each depth, stacked by a column, as in `accuracy_by_factor`."""
    pop.require_ood("accuracy_histograms")
    if factor is None:
        factor = main_factor(pop)
    panels = split_panels(pop, "n_layers")
    figure = canvas("Final OOD accuracy", "OOD accuracy", "Models", list(panels))
    in_legend = set()
    for level in run_levels(pop, factor):
        for col, panel_runs in enumerate(panels.values(), 1):
            runs = level.rows[level.rows.index.isin(panel_runs.index)]
            if len(runs):
                bars = _histogram(level.name, level.paint, runs)
                figure.add_trace(
                    bars.update(showlegend=level.name not in in_legend), row=1, col=col
                )
                in_legend.add(level.name)
    if len(pop) <= _SMALL_COUNT:
        figure.update_yaxes(dtick=1)
    figure.update_layout(barmode="stack", legend_title=column_title(factor), showlegend=True)
    return note_if_empty(figure.update_xaxes(**_SHARE_AXIS), NO_RUNS)


def accuracy_by_architecture(pop: Population, lstm: Population | None = None) -> go.Figure:
    """Final OOD accuracy of the runs of `pop` that learned the task, and of the LSTMs if given.

    Of `lstm`, only the runs that converged by the authors' criterion are drawn.
    """
    pop.require_ood("accuracy_by_architecture")
    kind = "Transformers" if pop.architecture == "transformer" else "LSTMs"
    converged = pop.runs[pop.runs["learned"]]
    groups = [Level(kind, LEVELS[2], converged)]
    panels = [f"{kind} ({len(converged)} of {len(pop)})"]
    if lstm is not None:
        kind = "LSTMs" if len(lstm) >= FULL_LSTM_GRID else "LSTMs, a sample"
        converged = converged_lstms(lstm)
        groups.append(Level(kind, LEVELS[1], converged))
        panels.append(f"{kind} ({len(converged)} of {len(lstm)})")

    title = "Final OOD accuracy of converged models"
    figure = canvas(title, "OOD accuracy", "Models", panels, shared_yaxes=False)
    for col, group in enumerate(groups, 1):
        figure.add_trace(_histogram(group.name, group.paint, group.rows), row=1, col=col)
        if len(group.rows) <= _SMALL_COUNT:
            figure.update_yaxes(dtick=1, col=col)
    figure.update_layout(showlegend=False).update_xaxes(**_SHARE_AXIS)
    return note_if_empty(figure, NO_RUNS)


def seed_triples(pop: Population) -> pd.DataFrame:
    """`analysis.seed_ranges`; or, if no three runs differ in one seed alone, triples in which both
    seeds vary."""
    triples = analysis.seed_ranges(pop)
    if len(triples):
        return triples
    # With all shuffle seeds set to 0, any three runs of a setting seem to differ in init alone.
    one_order = pop.with_tables(runs=pop.runs.assign(shuffle_seed=0))
    triples = analysis.seed_ranges(one_order).query("varied == 'init_seed'")
    return triples.assign(varied="both seeds")


def seed_ranges(pop: Population, triples: pd.DataFrame | None = None) -> go.Figure:
    """How far OOD accuracy ranges over three data orders, and over three inits; or, where no
    three runs differ in one seed alone, over three runs of one setting. `triples`, from
    `analysis.seed_ranges`, saves computing that table again."""
    table = seed_triples(pop) if triples is None else triples
    # A triple's runs have one depth, so its first run decides its panel.
    table = table.assign(run_id=[ids.split()[0] for ids in table["run_ids"]])
    panels = split_panels(pop, "n_layers", table)
    title = "Range of OOD accuracy over three seeds, with all else fixed"
    figure = canvas(title, "What varies (triples)", "Highest minus lowest", list(panels))
    for col, rows in enumerate(panels.values(), 1):
        for (varied, group), paint in zip(rows.groupby("varied"), LEVELS[1:], strict=False):
            level = Level(_VARIED.get(varied, varied), paint, group)
            add_swarm(figure, level, "range", col, hover="run_ids")
    in_a_triple = {run_id for run_ids in table["run_ids"] for run_id in run_ids.split()}
    n_left_out = len(pop) - len(in_a_triple)
    if len(table) and n_left_out:
        add_note(figure, f"{n_left_out} of {len(pop)} runs are in no such triple.")
    return note_if_empty(figure, "Needs three runs that differ only in their seeds.")
