"""What the explorers show, as one plotly figure each."""

import numpy as np
import plotly.graph_objects as go

from workbench.data.task import Task
from workbench.explorers.catalogue import Plain
from workbench.viz.attention import strips_figure
from workbench.viz.parts import add_note, canvas, note_if_empty
from workbench.viz.theme import escape, label

_PLACING = ("anchor", "domain")


def _summary(task: Task, facts: Plain, view: Plain, now: Plain, mode: str) -> str:
    def moved(name: str, before: float, after: float) -> str:
        return f"{name} " + f"{before:.3f} → " * bool(facts["ablated"]) + f"{after:.3f}"

    before, after = np.atleast_1d(view["intact_probability"], view["probability"])
    likeliest = sorted({int(before.argmax()), int(after.argmax())})
    names = task.classes[-len(before) :]
    numbers = [moved(f"P({escape(names[n])})", before[n], after[n]) for n in likeliest]
    for split, sample in facts.get("sample", {}).items():
        thinned = facts["ablated"] and sample["count"] < sample["of"]
        name = f"{split.upper()} accuracy" + f" on {sample['count']:,} strings" * bool(thinned)
        numbers.append(moved(name, sample["accuracy"], now[split]))
    who = escape(facts["run_id"])
    if facts["checkpoints"] and facts["examples_seen"] != facts["checkpoints"][-1]:
        who += f" after {facts['examples_seen']:,} examples"
    who += f", {mode} ablation" * bool(facts["ablated"])
    verdict = " It loses the task." * now.get("lost_task", False)
    verdict = verdict if facts.get("learned", True) else " It has not learned the task."
    return f"{who}: {', '.join(numbers)}.{verdict}"


def attention_picture(
    task: Task, view: Plain, shown: list[tuple[Plain, Plain, Plain]], mode: str, stretch: bool
) -> go.Figure:
    """The strips of each model in `shown`, which holds its facts, its view and its accuracies."""
    names, rows, lines = [], [], []
    start = len(task.alphabet.opening)
    for number, (facts, model, now) in enumerate(shown):
        lead = f"{chr(ord('A') + number)}: " * (len(shown) > 1)
        lines.append(lead + _summary(task, facts, model, now, mode))
        for head in model["heads"]:
            off = (head["layer"], head["head"]) in facts["ablated"]
            names.append(f"{lead}head {head['layer']}.{head['head']}" + " off" * off)
            rows.append(head["weights"][start : start + len(view["symbols"])])
    task = task if view["profile"] is not None else task.replace(profile=None)
    figure = strips_figure(
        "Attention from EOS", task, view["string"], names, np.array(rows), stretch
    )
    said = [f"{label(r['name'], task)} {r['says']}" for r in view["rules"] if r["says"] is not None]
    return note_if_empty(add_note(figure, "<br>".join([", ".join(said)] * bool(said) + lines)), "")


def side_by_side(title: str, figures: list[go.Figure]) -> go.Figure:
    """One-panel figures as the panels of one. Those without data are left out."""
    figures = [figure for figure in figures if any(trace.x for trace in figure.data)]
    whole = canvas(title, "", "", [f.layout.title.text for f in figures], shared_yaxes=False)
    for col, figure in enumerate(figures, 1):
        layout, listed = figure.layout, {t.name for t in whole.data if t.showlegend is not False}
        for trace in figure.data:
            added = whole.add_trace(trace, 1, col).data[-1]
            added.update(
                uid=None, showlegend=trace.showlegend is not False and trace.name not in listed
            )
        for shape in layout.shapes:
            whole.add_shape(shape, row=1, col=col)
        for update, axis in (whole.update_xaxes, layout.xaxis), (whole.update_yaxes, layout.yaxis):
            update({k: v for k, v in axis.to_plotly_json().items() if k not in _PLACING}, col=col)
        if any(trace.marker.coloraxis for trace in figure.data):
            whole.update_layout(coloraxis=layout.coloraxis)
        if note := layout.title.subtitle.text:
            add_note(whole, note)
    return note_if_empty(whole.update_layout(showlegend=True, legend_orientation="h"), "")
