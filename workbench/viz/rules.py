"""Which rules were learned, and by which models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.dynamics import FULL_LSTM_GRID, converged_lstms
from workbench.analysis.factors import checked_columns
from workbench.analysis.runs import shares_strings
from workbench.population.population import Population
from workbench.viz.levels import Level, main_factor, run_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    accuracy_column,
    add_note,
    add_runs,
    add_swarm,
    canvas,
    note_if_empty,
    run_names,
)
from workbench.viz.theme import LEVELS, SHARE_RANGE, column_title

BINS = 10
_VARIED = {"shuffle_seed": "data order", "init_seed": "init"}
_SHARE_AXIS = {"range": SHARE_RANGE, "tickvals": [0, 0.5, 1]}


def rule_map(
    pop: Population, colour: str = "rule", clusters: pd.DataFrame | None = None
) -> go.Figure:
    """t-SNE of the models' OOD outputs, coloured by a column of `pop.runs`.

    `clusters`, from `analysis.rule_clusters`, saves computing the map again.
    """
    pop.require_ood("rule_map")
    checked_columns(pop, colour)
    figure = canvas("Models placed by their OOD outputs", "t-SNE 1", "t-SNE 2")
    if not shares_strings(pop):
        return note_if_empty(
            figure, "These runs were tested on different strings: no map fits all."
        )
    table = (analysis.rule_clusters(pop) if clusters is None else clusters).dropna(subset="x")
    add_runs(figure, pop, table[table["run_id"].isin(pop.runs["run_id"])], "x", "y", colour)
    bare = {"showticklabels": False, "showgrid": False, "ticks": ""}
    figure.update_layout(xaxis=bare, yaxis=bare, height=460)
    return note_if_empty(figure, "A map needs at least four runs.")


def rule_counts(pop: Population, by: str | Sequence[str] | None = None) -> go.Figure:
    """How many runs learned each rule: a bar per setting, or per value of the columns `by`."""
    pop.require_ood("rule_counts")
    panels = split_panels(pop, checked_columns(pop, by))
    figure, places = canvas("The rule that each model learned", "Models", ""), list(panels)
    for name, paint, rows in run_levels(pop, "rule"):
        if len(rows):
            counts = [len(runs.index.intersection(rows.index)) for runs in panels.values()]
            bars = {"name": f"{name} ({len(rows)})", "marker_color": paint, "orientation": "h"}
            figure.add_bar(x=counts, y=[place or "all runs" for place in places], **bars)
    order = {"categoryarray": [place or "all runs" for place in places], "autorange": "reversed"}
    figure.update_yaxes(type="category", showgrid=False, dtick=1, **order)
    if max(map(len, panels.values()), default=0) <= 10:  # Plotly would mark half models.
        figure.update_xaxes(dtick=1)
    legend = {"title": "Rule", "traceorder": "normal"}
    height = 128 + max(22 * len(places), 130)
    figure.update_layout(barmode="stack", legend=legend, showlegend=True, height=height)
    return note_if_empty(figure, NO_RUNS)


def accuracy_by_factor(pop: Population, factor: str | None = None, split: str = "ood") -> go.Figure:
    """OOD or ID accuracy at each depth, by any column of `pop.runs`: by default weight decay, or
    else the first setting that varies. A column with many numbers is cut into five ranges."""
    y, y_title = accuracy_column(pop, split, "accuracy_by_factor"), f"{split.upper()} accuracy"
    factor = main_factor(pop) if factor is None else factor
    checked_columns(pop, factor)
    panels, name = split_panels(pop, ["n_layers"] * (factor != "n_layers")), column_title(factor)
    title = f"{y_title} by {'depth and ' * (len(panels) > 1)}{column_title(factor, lower=True)}"
    figure = canvas(title, f"{name} (models)", y_title, list(panels))
    for col, runs in enumerate(panels.values(), 1):
        for level in run_levels(pop, factor, runs):
            if len(level.rows):
                add_swarm(figure, level, y, col)
    low = 0 if split == "ood" else pop.runs[y].to_numpy().min(initial=0.99)
    span = [low + (1 - low) * edge for edge in SHARE_RANGE]
    return note_if_empty(figure.update_yaxes(range=span), NO_RUNS)


def accuracy_bins(runs: pd.DataFrame) -> pd.Series:
    """The bar that each run falls in, from 0."""
    return np.minimum((runs["ood_accuracy"] * BINS).round(9).astype(int), BINS - 1)


def _bars(name: str, paint: str, runs: pd.DataFrame) -> go.Bar:
    """A histogram of OOD accuracy whose bars name their runs."""
    groups = {place: run_names(rows) for place, rows in runs.groupby(accuracy_bins(runs))}
    more = "<br>and {} more".format
    return go.Bar(
        x=[(place + 0.5) / BINS for place in groups],
        y=[len(ids) for ids in groups.values()],
        hovertext=[
            "<br>".join(ids[:8]) + more(len(ids) - 8) * (len(ids) > 8) for ids in groups.values()
        ],
        hoverinfo="text",
        width=0.92 / BINS,
        name=name,
        legendgroup=name,
        marker_color=paint,
    )


def accuracy_histograms(pop: Population, factor: str | None = None) -> go.Figure:
    """Final OOD accuracy at each depth, stacked by a column, as in `accuracy_by_factor`."""
    pop.require_ood("accuracy_histograms")
    factor, panels = main_factor(pop) if factor is None else factor, split_panels(pop, "n_layers")
    figure, listed = canvas("Final OOD accuracy", "OOD accuracy", "Models", list(panels)), set()
    for name, paint, rows in run_levels(pop, factor):
        for col, runs in enumerate(panels.values(), 1):
            if len(some := rows[rows.index.isin(runs.index)]):
                bars = _bars(name, paint, some).update(showlegend=name not in listed)
                figure.add_trace(bars, 1, col)
                listed.add(name)
    if len(pop) <= 10:
        figure.update_yaxes(dtick=1)
    figure.update_layout(barmode="stack", legend_title=column_title(factor), showlegend=True)
    return note_if_empty(figure.update_xaxes(**_SHARE_AXIS), NO_RUNS)


def accuracy_by_architecture(pop: Population, lstm: Population | None = None) -> go.Figure:
    """Final OOD accuracy of the converged transformers, and LSTMs if given."""
    pop.require_ood("accuracy_by_architecture")
    kind = "Transformers" if pop.architecture == "transformer" else "LSTMs"
    groups = [(kind, pop.runs[pop.runs["learned"]], len(pop))]
    if lstm is not None:
        kind = "LSTMs" if len(lstm) >= FULL_LSTM_GRID else "LSTMs, a sample"
        groups.append((kind, converged_lstms(lstm), len(lstm)))
    panels = [f"{name} ({len(runs)} of {total})" for name, runs, total in groups]
    title = "Final OOD accuracy of converged models"
    figure = canvas(title, "OOD accuracy", "Models", panels, shared_yaxes=False)
    for col, (name, runs, _) in enumerate(groups, 1):
        figure.add_trace(_bars(name, LEVELS[3 - col], runs), 1, col)
        if len(runs) <= 10:
            figure.update_yaxes(dtick=1, col=col)
    figure.update_layout(showlegend=False).update_xaxes(**_SHARE_AXIS)
    return note_if_empty(figure, NO_RUNS)


def seed_triples(pop: Population) -> pd.DataFrame:
    """`analysis.seed_ranges`; or, if no three runs differ in one seed alone, triples in which both
    seeds vary."""
    if len(table := analysis.seed_ranges(pop)):
        return table
    either = pop.with_tables(runs=pop.runs.assign(shuffle_seed=0))
    return analysis.seed_ranges(either).query("varied == 'init_seed'").assign(varied="both seeds")


def seed_ranges(pop: Population, triples: pd.DataFrame | None = None) -> go.Figure:
    """How far OOD accuracy ranges over three data orders, and over three inits; or, where no runs
    share a seed, over three runs of one setting. `triples`, from `analysis.seed_ranges`, saves
    computing them again."""
    table = seed_triples(pop) if triples is None else triples
    table = table.assign(run_id=[ids.split()[0] for ids in table["run_ids"]])
    panels = split_panels(pop, "n_layers", table)
    title = "Range of OOD accuracy over three seeds, with all else fixed"
    figure = canvas(title, "What varies (triples)", "Highest minus lowest", list(panels))
    for col, rows in enumerate(panels.values(), 1):
        for (varied, some), paint in zip(rows.groupby("varied"), LEVELS[1:], strict=False):
            level = Level(_VARIED.get(varied, varied), paint, some)
            add_swarm(figure, level, "range", col, hover="run_ids")
    if len(table) and (left := len(pop) - len(set(" ".join(table["run_ids"]).split()))):
        add_note(figure, f"{left} of {len(pop)} runs are in no such triple.")
    return note_if_empty(figure, "Needs three runs that differ only in their seeds.")
