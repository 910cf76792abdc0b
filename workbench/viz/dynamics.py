"""The course of training."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.heads import chosen_type
from workbench.analysis.rules import rule_accuracies
from workbench.data.criteria import weighing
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
_LOG_AXIS_PADDING = 1.3
"""A log axis reaches past its first and last points by this factor."""
_NO_HISTORY = "OOD accuracy was measured only on the final models, so it has no history."


def has_history(pop: Population, split: str) -> bool:
    """Whether any run was measured on this split more than once."""
    return bool(pop.curves.loc[pop.curves["split"] == split, "run_id"].duplicated().any())


def training_curve(pop: Population, run_id: str) -> go.Figure:
    """One run's ID and OOD accuracy, and its agreement on OOD strings with each later rule."""
    curves = pop.select([run_id]).curves
    task = pop.task
    figure = canvas(f"Training of {escape(run_id)}", "Examples seen", "Share of strings")

    def add_line(split: str, column: str, name: str, **style: str) -> None:
        steps = curves[curves["split"] == split]
        if column in curves and len(steps):
            figure.add_scatter(
                x=steps["examples_seen"].tolist(),
                y=steps[column].tolist(),
                name=name,
                mode="lines" if len(steps) > 1 else "markers",
                line=style,
                hovertemplate="%{x:,}: %{y:.3f}",
            )

    add_line("id", "accuracy", "ID accuracy", color=INK)
    add_line("ood", "accuracy", "OOD accuracy", color=colour(task.first_rule, task))
    for rule in task.later_rules:
        name = f"agreement with {label(rule, task)}"
        add_line("ood", agreement_column(rule), name, color=colour(rule, task), dash="dot")

    times = curves["examples_seen"].unique()
    if len(times) == 1:
        add_note(figure, "This run was measured once, and has no history.")
        figure.update_xaxes(tickvals=times.tolist())
    figure.update_yaxes(range=SHARE_RANGE).update_layout(height=320, showlegend=True)
    return note_if_empty(figure, NO_RUNS)


def _with_blank_row(steps: pd.DataFrame) -> pd.DataFrame:
    """The rows, and a row of NaN. Plotly breaks a line there, so one trace can hold many runs."""
    return steps.reindex([*steps.index, -1])  # No row has the label -1, so that row is all NaN.


def learning_curves(pop: Population, by: str | Sequence[str] = "n_layers") -> go.Figure:
    """ID accuracy through training, a line per run. `by` names columns of `pop.runs` for panels."""
    panels = split_panels(pop, by) if has_history(pop, "id") else {}
    figure = canvas("ID accuracy through training", "Examples seen", "ID accuracy", list(panels))
    id_curves = pop.curves[pop.curves["split"] == "id"]
    curve_by_run = dict(list(id_curves.groupby("run_id")))
    for col, runs in enumerate(panels.values(), 1):
        steps = pd.concat([_with_blank_row(curve_by_run[run_id]) for run_id in runs["run_id"]])
        lines = go.Scatter(
            x=steps["examples_seen"].to_numpy(float),
            y=steps["accuracy"].to_numpy(float),
            text=run_names(steps.fillna({"run_id": ""})),
            mode="lines",
            line={"color": LEVELS[2], "width": 1},
            opacity=0.5,
            hovertemplate="%{text}<br>%{x:,} examples: %{y:.3f}<extra></extra>",
        )
        figure.add_trace(lines, row=1, col=col)
    if panels:
        add_level_line(figure, pop.learned_bar)
        bar = f"{pop.learned_bar:.3g}{weighing(pop.data.id)}"
        add_note(figure, f"Dashed: {bar}, at which a run has learned the task.")
    figure.update_layout(showlegend=False)
    return note_if_empty(figure, "These models were measured once, and have no history.")


def _rule_ticks(pop: Population) -> dict[float, str]:
    """Each rule's name, at the OOD accuracy that the rule gives, where there is room.

    The result is empty for a data set, or if the rules' code is needed and not loaded.
    """
    if not pop.task.has_rules:
        return {}
    try:
        accuracy_by_rule = rule_accuracies(pop)
    except RulesNeeded:
        return {}
    ticks: dict[float, str] = {}
    for rule, accuracy in accuracy_by_rule.items():
        if all(abs(accuracy - other) >= _LABEL_ROOM for other in ticks):
            ticks[accuracy] = f"{accuracy:.2g}<br>{wrap(label(rule, pop.task), characters=14)}"
    return ticks


def _rule_scale(pop: Population) -> dict[str, object]:
    """A colour axis for OOD accuracy, which runs from the second rule's colour to the first's."""
    task = pop.task
    bar = {"title": {"text": "OOD accuracy", "side": "right"}, "thickness": 14}
    ticks = _rule_ticks(pop)
    if ticks:
        bar |= {"tickvals": list(ticks), "ticktext": list(ticks.values())}
    _, middle, _ = ACCURACY_SCALE
    scale = [[0, colour(task.second_rule, task)], middle, [1, colour(task.first_rule, task)]]
    return {"colorscale": scale, "cmin": 0, "cmax": 1, "colorbar": bar}


def training_heatmap(pop: Population, by: str | Sequence[str] = "n_layers") -> go.Figure:
    """OOD accuracy through training, a row per run, white where ID accuracy is under the bar.

    The bar is `pop.learned_bar`. `by` names columns of `pop.runs` to make panels of.
    """
    pop.require_ood("training_heatmap")
    steps = analysis.trajectories(pop)
    steps["shown"] = steps["ood_accuracy"].where(steps["id_accuracy"] >= pop.learned_bar)
    grid = steps.pivot(index="run_id", columns="examples_seen", values="shown")
    panels = split_panels(pop, by, pop.runs.sort_values("ood_accuracy", kind="stable"))
    if not has_history(pop, "ood"):
        panels = {}

    title = "OOD accuracy through training"
    y_title = "Runs, by final OOD accuracy"
    figure = canvas(title, "Examples seen", y_title, list(panels), shared_yaxes=False)
    for col, runs in enumerate(panels.values(), 1):
        cells = go.Heatmap(
            z=grid.reindex(runs["run_id"]).to_numpy(np.float32),
            x=grid.columns.tolist(),
            y=run_names(runs),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y}<br>%{x:,} examples: %{z:.3f}<extra></extra>",
        )
        figure.add_trace(cells, row=1, col=col)
    if panels:
        has_unmeasured_cells = grid.size > len(steps)
        gaps = ", or not measured" if has_unmeasured_cells else ""
        add_note(figure, f"White: ID accuracy under {pop.learned_bar:.3g}{gaps}.")
        n_measured_once = (steps.groupby("run_id").size() == 1).sum()
        if n_measured_once:
            count = f"{n_measured_once} of {len(pop)} runs"
            add_note(figure, f"{count} were measured once, and have no history.")
        figure.update_layout(coloraxis=_rule_scale(pop), height=460)
    figure.update_xaxes(showgrid=False, tickangle=0, nticks=4)
    figure.update_yaxes(showticklabels=False, showgrid=False, ticks="", type="category")
    return note_if_empty(figure, _NO_HISTORY if len(pop) else NO_RUNS)


def settled(pop: Population, table: pd.DataFrame, x: str = "id_converged") -> pd.DataFrame:
    """The rows of `table` whose runs end having learned the task, and have three times.

    The times are `id_converged`, `ood_settled` and the column `x`.
    """
    has_learned = table["run_id"].isin(pop.runs["run_id"][pop.runs["learned"]])
    return table[has_learned].dropna(subset=[x, "ood_settled", "id_converged"])


def _example_ticks(low: float, high: float) -> dict[float, str]:
    """Round numbers of examples in this range, with names such as `20k`, for a log axis."""
    # The wider the range, the fewer ticks each power of ten gets.
    multiples: tuple[float, ...]
    if high / low < 6:
        multiples = (1, 1.5, 2, 3, 4, 6, 8)
    elif high / low < 100:
        multiples = (1, 2, 5)
    else:
        multiples = (1,)
    ticks = {}
    for power in range(math.ceil(math.log10(high))):
        for multiple in multiples:
            tick = multiple * 10**power
            if low <= tick <= high:
                ticks[tick] = f"{tick / 1e6:g}M" if tick >= 1e6 else f"{tick / 1e3:g}k"
    return ticks


class _LogAxis(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]
    place_of_zero: float
    """A log axis has no 0, so a time of 0 is drawn here, below all the others."""


def _log_axis(times: np.ndarray) -> _LogAxis:
    """An axis that holds all of these numbers of examples."""
    positive_times = times[times > 0]
    smallest_positive = positive_times.min() if len(positive_times) else 1
    low = smallest_positive / _LOG_AXIS_PADDING
    high = max(times.max(), 1) * _LOG_AXIS_PADDING
    ticks = _example_ticks(low, high)
    place_of_zero = low / 2
    if (times == 0).any():
        ticks = {place_of_zero: "0", **ticks}
        low = place_of_zero / _LOG_AXIS_PADDING
    return _LogAxis(low, high, ticks, place_of_zero)


def _against_settling_time(
    pop: Population, table: pd.DataFrame, x: str, title: str, x_title: str, lacking: str
) -> go.Figure:
    """The time in column `x` against the time at which each run's OOD behaviour settles.

    `lacking` says in words what the runs that cannot be drawn lack.
    """
    y = "ood_settled"
    figure = canvas(title, x_title, "Examples until OOD behaviour settles")
    table = settled(pop, table, x=x)
    if not len(table):
        why = f"Every run lacks {lacking}." if has_history(pop, "ood") else _NO_HISTORY
        return note_if_empty(figure, why)

    low, high, ticks, place_of_zero = _log_axis(table[[x, y]].to_numpy(float))
    table = table.assign(
        _x=table[x].replace(0, place_of_zero), _y=table[y].replace(0, place_of_zero)
    )
    groups = named_levels(table, "settled_rule", pop.task)
    add_levels(figure, groups, "_x", "_y")
    # The pointer shows the true times, which differ from the places drawn where a time is 0.
    drawn_rows = [group.rows for group in groups if len(group.rows)]  # Each has one trace.
    for trace, rows in zip(figure.data, drawn_rows, strict=True):
        texts = [
            f"{name}<br>{x_time:,.0f}, {y_time:,.0f}"
            for name, x_time, y_time in zip(run_names(rows), rows[x], rows[y], strict=True)
        ]
        trace.update(text=texts, hovertemplate="%{text}<extra></extra>")
    add_guide(figure, [low, high], [low, high])

    n_left_out = len(pop) - len(table)
    if n_left_out:
        add_note(figure, f"Not drawn: {n_left_out} of {len(pop)} runs, which lack {lacking}.")
    axis = {
        "type": "log",
        "range": np.log10([low, high]).tolist(),
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
    }
    figure.update_layout(xaxis=axis, yaxis=axis, legend_title="Settles on", height=460)
    return note_if_empty(figure, NO_RUNS)


def convergence(pop: Population) -> go.Figure:
    """When ID accuracy converges against when OOD behaviour settles."""
    pop.require_ood("convergence")
    title = "When runs learn the task, and when they settle on a rule"
    x_title = f"Examples until ID accuracy stays at {pop.learned_bar:.3g}"
    table = analysis.convergence_times(pop)
    return _against_settling_time(
        pop, table, x="id_converged", title=title, x_title=x_title, lacking="one of these times"
    )


def head_emergence(
    pop: Population,
    head_type: str | HeadType | None = None,
    convention: analysis.Convention = analysis.ID_TYPED,
) -> go.Figure:
    """When a head of the type is first found against when OOD behaviour settles. Above the line,
    the head is seen first. The type is by default the task's first featured type."""
    pop.require_ood("head_emergence")
    if head_type is None and not pop.task.head_types:
        return note_if_empty(canvas("When heads appear", x="", y=""), NO_TYPES)
    name = chosen_type(pop, head_type)
    title = f"When the first {label(name, pop.task)} head appears ({convention})"
    x_title = "Examples at the first checkpoint with such a head"
    table = analysis.head_emergence(pop, name, convention)
    lacking = "such a head or a settled rule"
    return _against_settling_time(
        pop, table, x="appears", title=title, x_title=x_title, lacking=lacking
    )
