"""What the explorers show, as one plotly figure each."""

from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from workbench.data.task import Task
from workbench.explorers.catalogue import Plain
from workbench.viz.parts import add_note, canvas, note_if_empty
from workbench.viz.strips import readout_name, strips_figure
from workbench.viz.theme import escape, label

_PLACING = ("anchor", "domain")
"""The settings that put an axis in its own figure, and must not follow it into another."""


class ShownModel(NamedTuple):
    """One model's part of the attention explorer's `facts`, `view` and `accuracies`."""

    facts: Plain
    view: Plain
    accuracies: Plain


def _description(facts: Plain, mode: str) -> str:
    """A model's name, with its checkpoint unless that is the last, and any mode of ablation."""
    text = escape(facts["run_id"])
    if "title" in facts:
        text = f"{escape(facts['title']['text'])} ({text})"
    if facts["checkpoints"] and facts["examples_seen"] != facts["checkpoints"][-1]:
        text += f" after {facts['examples_seen']:,} examples"
    if facts["ablated"]:
        text += f", {mode} ablation"
    return text


def _numbers(task: Task, model: ShownModel) -> list[str]:
    """The likeliest class's probability, and the accuracies.

    Under an ablation, each number is written as "intact → ablated", and the intact model's
    likeliest class is listed as well. Of two classes, only the second is ever listed.
    """
    is_ablated = bool(model.facts["ablated"])

    def written(name: str, before: float, after: float) -> str:
        return f"{name} {before:.3f} → {after:.3f}" if is_ablated else f"{name} {after:.3f}"

    before = np.atleast_1d(model.view["intact_probability"])
    after = np.atleast_1d(model.view["probability"])
    classes = task.classes[-len(before) :]  # Of two classes, a view has only the second.
    likeliest = sorted({int(before.argmax()), int(after.argmax())})
    numbers = [written(f"P({escape(classes[n])})", before[n], after[n]) for n in likeliest]
    for split, sample in model.facts.get("sample", {}).items():
        name = f"{split.upper()} accuracy"
        accuracy = model.accuracies[split]
        if is_ablated and sample["count"] < sample["of"]:
            name += f" on {sample['count']:,} strings"
        numbers.append(written(name, sample["accuracy"], accuracy))
    return numbers


def _summary(task: Task, model: ShownModel, mode: str) -> str:
    text = f"{_description(model.facts, mode)}: {', '.join(_numbers(task, model))}."
    if not model.facts.get("learned", True):
        return f"{text} It has not learned the task."
    if model.accuracies.get("lost_task"):
        return f"{text} It loses the task."
    return text


def attention_picture(
    task: Task, view: Plain, models: list[ShownModel], mode: str, stretch: bool
) -> go.Figure:
    """Every model's strips, under a line for the rules' answers and a line for each model."""
    rule_answers = [
        f"{label(rule['name'], task)} {rule['says']}"
        for rule in view["rules"]
        if rule["says"] is not None
    ]
    lines = [", ".join(rule_answers)] if rule_answers else []
    names = []
    weights = []
    for place, model in enumerate(models):
        prefix = f"{chr(ord('A') + place)}: " if len(models) > 1 else ""
        lines.append(prefix + _summary(task, model, mode))
        for head in model.view["heads"]:
            name = f"{prefix}head {head['layer']}.{head['head']}"
            is_off = (head["layer"], head["head"]) in model.facts["ablated"]
            names.append(f"{name} off" if is_off else name)
            weights.append(head["weights"])

    if view["profile"] is None:  # The task's profile, if it has one, fails on this string.
        task = task.replace(profile=None)
    title = f"Attention from {escape(readout_name(task.alphabet))}"
    figure = strips_figure(title, task, view["string"], names, np.array(weights), stretch)
    figure = add_note(figure, "<br>".join(lines))
    return note_if_empty(figure, why="")  # This call also fits the figure to the usual width.


def _axis_settings(axis: go.layout.XAxis | go.layout.YAxis) -> Plain:
    return {name: value for name, value in axis.to_plotly_json().items() if name not in _PLACING}


def _copy_into(whole: go.Figure, column: int, figure: go.Figure) -> None:
    """Copy a one-panel figure into a column of `whole`. A name is in the legend only once."""
    layout = figure.layout
    in_legend = {trace.name for trace in whole.data if trace.showlegend is not False}
    for trace in figure.data:
        is_new_in_legend = trace.showlegend is not False and trace.name not in in_legend
        whole.add_trace(trace, row=1, col=column)
        whole.data[-1].update(uid=None, showlegend=is_new_in_legend)
    for shape in layout.shapes:
        whole.add_shape(shape, row=1, col=column)
    whole.update_xaxes(_axis_settings(layout.xaxis), col=column)
    whole.update_yaxes(_axis_settings(layout.yaxis), col=column)
    if any(trace.marker.coloraxis for trace in figure.data):
        whole.update_layout(coloraxis=layout.coloraxis)
    if layout.title.subtitle.text:
        add_note(whole, layout.title.subtitle.text)


def side_by_side(title: str, figures: list[go.Figure]) -> go.Figure:
    """One figure with a panel for each of these one-panel figures that has data."""
    figures = [figure for figure in figures if any(trace.x for trace in figure.data)]
    headings = [figure.layout.title.text for figure in figures]
    whole = canvas(title, x="", y="", panels=headings, shared_yaxes=False)
    for column, figure in enumerate(figures, 1):
        _copy_into(whole, column, figure)
    whole.update_layout(showlegend=True, legend_orientation="h")
    return note_if_empty(whole, why="")  # This call also fits the figure to the usual width.
