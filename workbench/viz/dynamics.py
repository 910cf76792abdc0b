"""The course of training."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.heads import chosen_type
from workbench.analysis.rules import rule_accuracies
from workbench.data.head_types import HeadType
from workbench.data.task import agreement_column
from workbench.errors import RulesNeeded
from workbench.population.population import Population
from workbench.viz.heads import NO_TYPES
from workbench.viz.layout import wrap
from workbench.viz.levels import named_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    add_guide,
    add_level_line,
    add_levels,
    add_note,
    canvas,
    note_if_empty,
    run_names,
)
from workbench.viz.theme import ACCURACY_SCALE, INK, LEVELS, SHARE_RANGE, colour, escape, label

_LABEL_ROOM = 0.2
"""How far apart on the colour bar two rules must be for both to be named."""
_NO_HISTORY = "OOD accuracy was measured only on the final models, so it has no history."


def has_history(pop: Population, split: str) -> bool:
    """Whether any run was measured on this split more than once."""
    return bool(pop.curves.loc[pop.curves["split"] == split, "run_id"].duplicated().any())


def training_curve(pop: Population, run_id: str) -> go.Figure:
    """One run's ID and OOD accuracy, and its agreement on OOD strings with each later rule."""
    curves, task = pop.select([run_id]).curves, pop.task
    figure = canvas(f"Training of {escape(run_id)}", "Examples seen", "Share of strings")
    lines = {
        ("id", "accuracy"): ("ID accuracy", {"color": INK}),
        ("ood", "accuracy"): ("OOD accuracy", {"color": colour(task.first_rule, task)}),
    }
    for rule in task.later_rules:
        dotted = {"color": colour(rule, task), "dash": "dot"}
        lines["ood", agreement_column(rule)] = f"agreement with {label(rule, task)}", dotted
    for (split, column), (name, line) in lines.items():
        if column in curves and len(steps := curves[curves["split"] == split]):
            figure.add_scatter(
                x=steps["examples_seen"].tolist(),
                y=steps[column].tolist(),
                name=name,
                mode="lines" if len(steps) > 1 else "markers",
                line=line,
                hovertemplate="%{x:,}: %{y:.3f}",
            )
    if len(times := curves["examples_seen"].unique()) == 1:
        add_note(figure, "It was measured once, and has no history.")
        figure.update_xaxes(tickvals=times.tolist())
    figure.update_yaxes(range=SHARE_RANGE).update_layout(height=320, showlegend=True)
    return note_if_empty(figure, NO_RUNS)


def learning_curves(pop: Population, by: str | Sequence[str] = "n_layers") -> go.Figure:
    """ID accuracy through training, a line per run. `by` names columns of `pop.runs` for panels."""
    panels = split_panels(pop, by) if has_history(pop, "id") else {}
    figure = canvas("ID accuracy through training", "Examples seen", "ID accuracy", list(panels))
    curves = dict(list(pop.curves[pop.curves["split"] == "id"].groupby("run_id")))
    for col, runs in enumerate(panels.values(), 1):
        steps = pd.concat([curves[n].reindex([*curves[n].index, -1]) for n in runs["run_id"]])
        lines = go.Scatter(  # The empty row after each run breaks the line.
            x=steps["examples_seen"].to_numpy(float),
            y=steps["accuracy"].to_numpy(float),
            text=run_names(steps.fillna({"run_id": ""})),
            mode="lines",
            line={"color": LEVELS[2], "width": 1},
            opacity=0.5,
            hovertemplate="%{text}<br>%{x:,} examples: %{y:.3f}<extra></extra>",
        )
        figure.add_trace(lines, 1, col)
    if panels:
        add_level_line(figure, pop.learned_bar)
        add_note(figure, f"Dashed: {pop.learned_bar:.3g}, at which a run has learned the task.")
    figure.update_layout(showlegend=False)
    return note_if_empty(figure, "These models were measured once, and have no history.")


def _rule_scale(pop: Population) -> dict[str, object]:
    """OOD accuracy, in the colours of the two rules, with each rule named at its own accuracy."""
    task, ticks = pop.task, dict[float, str]()
    with suppress(RulesNeeded):
        for rule, level in rule_accuracies(pop).items() if task.has_rules else ():
            if all(abs(level - other) >= _LABEL_ROOM for other in ticks):
                ticks[level] = f"{level:.2g}<br>{wrap(label(rule, task), 14)}"
    bar = {"title": {"text": "OOD accuracy", "side": "right"}, "thickness": 14}
    bar |= {"tickvals": list(ticks), "ticktext": list(ticks.values())} if ticks else {}
    ends = [0, colour(task.second_rule, task)], [1, colour(task.first_rule, task)]
    scale = [ends[0], ACCURACY_SCALE[1], ends[1]]
    return {"colorscale": scale, "cmin": 0, "cmax": 1, "colorbar": bar}


def training_heatmap(pop: Population, by: str | Sequence[str] = "n_layers") -> go.Figure:
    """OOD accuracy through training, a row per run, white until the run has learned the task.

    `by` names columns of `pop.runs` to make panels of.
    """
    pop.require_ood("training_heatmap")
    steps = analysis.trajectories(pop)
    steps["shown"] = steps["ood_accuracy"].where(steps["id_accuracy"] >= pop.learned_bar)
    grid = steps.pivot(index="run_id", columns="examples_seen", values="shown")
    panels = split_panels(pop, by, pop.runs.sort_values("ood_accuracy", kind="stable"))
    panels = panels if has_history(pop, "ood") else {}
    titles = "OOD accuracy through training", "Examples seen", "Runs, by final OOD accuracy"
    figure = canvas(*titles, list(panels), shared_yaxes=False)
    for col, runs in enumerate(panels.values(), 1):
        cells = go.Heatmap(
            z=grid.reindex(runs["run_id"]).to_numpy(np.float32),
            x=grid.columns.tolist(),
            y=run_names(runs),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y}<br>%{x:,} examples: %{z:.3f}<extra></extra>",
        )
        figure.add_trace(cells, 1, col)
    if panels:
        gaps = ", or not measured" * (grid.size > len(steps))
        add_note(figure, f"White: ID accuracy under {pop.learned_bar:.3g}{gaps}.")
        if once := (steps.groupby("run_id").size() == 1).sum():
            add_note(figure, f"{once} of {len(pop)} runs were measured once, and have no history.")
        figure.update_layout(coloraxis=_rule_scale(pop), height=460)
    figure.update_xaxes(showgrid=False, tickangle=0, nticks=4)
    figure.update_yaxes(showticklabels=False, showgrid=False, ticks="", type="category")
    return note_if_empty(figure, _NO_HISTORY if len(pop) else NO_RUNS)


def settled(pop: Population, table: pd.DataFrame, x: str = "id_converged") -> pd.DataFrame:
    """The rows of `convergence_times` that are drawn: of runs that learn the task and settle."""
    learned = table["run_id"].isin(pop.runs["run_id"][pop.runs["learned"]])
    return table[learned].dropna(subset=[x, "ood_settled", "id_converged"])


def _time_against_time(
    pop: Population, table: pd.DataFrame, x: str, title: str, x_title: str, lacking: str
) -> go.Figure:
    figure, y = canvas(title, x_title, "Examples until OOD behaviour settles"), "ood_settled"
    if not len(table := settled(pop, table, x)):
        why = f"Every run lacks {lacking}." if has_history(pop, "ood") else _NO_HISTORY
        return note_if_empty(figure, why)
    times = table[[x, y]].to_numpy(float)
    low, high = times[times > 0].min(initial=times.max() or 1) / 1.3, max(times.max(), 1) * 1.3
    multiples = (
        (1, 1.5, 2, 3, 4, 6, 8) if high / low < 6 else (1, 2, 5) if high / low < 100 else (1,)
    )
    rounds = (m * 10**power for power in range(math.ceil(math.log10(high))) for m in multiples)
    ticks = {
        t: f"{t / 1e6:g}M" if t >= 1e6 else f"{t / 1e3:g}k" for t in rounds if low <= t <= high
    }
    zero = low / 2  # A log axis has no 0, so it gets a place and a label of its own.
    if (times == 0).any():
        ticks, low = {zero: "0", **ticks}, zero / 1.3
    placed = table.assign(_x=table[x].replace(0, zero), _y=table[y].replace(0, zero))
    groups = named_levels(placed, "settled_rule", pop.task)
    add_levels(figure, groups, "_x", "_y")
    for trace, rows in zip(figure.data, (g.rows for g in groups if len(g.rows)), strict=True):
        told = zip(run_names(rows), rows[x], rows[y], strict=True)
        texts = [f"{name}<br>{across:,.0f}, {up:,.0f}" for name, across, up in told]
        trace.update(text=texts, hovertemplate="%{text}<extra></extra>")
    add_guide(figure, [low, high], [low, high])
    axis = {"type": "log", "range": np.log10([low, high]).tolist()}
    axis |= {"tickvals": list(ticks), "ticktext": list(ticks.values())}
    if left := len(pop) - len(table):
        add_note(figure, f"Not drawn: {left} of {len(pop)} runs, which lack {lacking}.")
    figure.update_layout(xaxis=axis, yaxis=axis, legend_title="Settles on", height=460)
    return note_if_empty(figure, NO_RUNS)


def convergence(pop: Population) -> go.Figure:
    """When ID accuracy converges against when OOD behaviour settles."""
    pop.require_ood("convergence")
    title = "When runs learn the task, and when they settle on a rule"
    x, lacking = f"Examples until ID accuracy stays at {pop.learned_bar:.3g}", "one of these times"
    return _time_against_time(
        pop, analysis.convergence_times(pop), "id_converged", title, x, lacking
    )


def head_emergence(
    pop: Population,
    head_type: str | HeadType | None = None,
    convention: analysis.Convention = analysis.ID_TYPED,
) -> go.Figure:
    """When a head of the type is first found against when OOD behaviour settles. Above the line,
    the head is seen first. The type is by default the task's first featured one."""
    pop.require_ood("head_emergence")
    if head_type is None and not pop.task.head_types:
        return note_if_empty(canvas("When heads appear", "", ""), NO_TYPES)
    name = chosen_type(pop, head_type)
    title = f"When the first {label(name, pop.task)} head appears ({convention})"
    x = "Examples at the first checkpoint with such a head"
    table = analysis.head_emergence(pop, name, convention)
    return _time_against_time(pop, table, "appears", title, x, "such a head or a settled rule")
