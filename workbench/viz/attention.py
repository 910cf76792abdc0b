"""One model's attention on one string: the static forms of the attention explorer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.analysis.ablation import usual_convention
from workbench.data.classes import chosen_class
from workbench.data.dataset import Split
from workbench.data.head_types import TYPE_THRESHOLD, HeadType
from workbench.data.task import Profile, Task
from workbench.errors import RulesNeeded, WorkbenchError
from workbench.population.population import Population
from workbench.viz.heads import NO_TYPES, Types, checked_types
from workbench.viz.parts import add_note, canvas, note_if_empty
from workbench.viz.theme import ATTENTION_SCALE, GREY, NO_UPLOAD, TEMPLATE, colour, escape, label

_CANDIDATES = 12
_FLAT = 0.001
"""A head with less spread than this is called flat, and drawn faintly."""


def _symbols(task: Task, string: str) -> slice:
    """The positions of a string's own symbols."""
    start = len(task.alphabet.opening)
    return slice(start, start + len(task.alphabet.split(string)))


def _token_axis(labels: list[str], first: int = 0) -> dict[str, Any]:
    places = list(range(first, first + len(labels)))
    return {"tickvals": places, "ticktext": list(map(escape, labels)), "showgrid": False}


def _add_profile(figure: go.Figure, task: Task, profile: Profile, string: str) -> None:
    values, name = list(profile.values(string)), escape(profile.name)
    for text, wanted, paint in (
        (label(profile.negative, task), True, colour(profile.negative, task)),
        (f"no {label(profile.negative, task)}", False, GREY),
    ):
        chosen = [j for j, value in enumerate(values) if (value < 0) == wanted]
        trace = go.Scatter(
            x=[j + 1 for j in chosen],
            y=[values[j] for j in chosen],
            mode="markers",
            marker={"color": paint, "size": 9},
            name=text,
            zorder=1,
            hovertemplate="%{y}<extra></extra>",
        )
        figure.add_trace(trace, 1, 1)
    line = {"mode": "lines", "line": {"color": GREY, "width": 1}, "hoverinfo": "skip"}
    figure.add_scatter(x=list(range(1, len(values) + 1)), y=values, showlegend=False, **line)
    ticks = sorted({min([0, *values]), 0, max([0, *values])})
    zero = {"zeroline": True, "zerolinecolor": GREY, "tickvals": ticks, "tickformat": ".3~r"}
    figure.update_yaxes(title=name[:1].upper() + name[1:], **zero, row=1)
    figure.update_xaxes(visible=False, row=1)


def strips_figure(
    title: str, task: Task, string: str, names: list[str], rows: np.ndarray, stretch: bool
) -> go.Figure:
    """A strip per row of weights on the symbols, under the task's profile if it has one."""
    heights = [90] * bool(task.profile) + [(30 + 14 * names[0].count("<br>")) * len(names)]
    last, symbols = len(heights), task.alphabet.split(string)
    figure = make_subplots(last, 1, True, row_heights=heights, vertical_spacing=8 / sum(heights))
    if task.profile:
        _add_profile(figure, task, task.profile, string)
    high, low = rows.max(1, keepdims=True, initial=1e-30), rows.min(1, keepdims=True, initial=1)
    spreads = (1 - low / high).ravel()
    names = [
        f"{name}, {'flat' if spread < _FLAT else f'spread {spread:.1%}'}"
        for name, spread in zip(names, spreads, strict=True)
    ]
    faint = np.where(spreads < _FLAT, 0.15, 1)[:, None]
    cells = go.Heatmap(
        z=(rows - low) / np.maximum(high - low, 1e-30) * faint if stretch else rows / high,
        customdata=rows,
        x=list(range(1, len(symbols) + 1)),
        y=names,
        coloraxis="coloraxis",
        xgap=1,
        ygap=3,
        hovertemplate="%{y}<br>weight %{customdata:.4f}<extra></extra>",
    )
    figure.add_trace(cells, last, 1)
    bar = {"title": {"text": "Weight", "side": "right"}, "thickness": 12, "tickvals": [0, 1]}
    bar["ticktext"] = ["row's lowest" if stretch else "0", "row's highest"]
    key = {"title": f"Key: the {escape(task.alphabet.unit)} that EOS attends to"}
    size = 13 if task.alphabet.words or len(symbols) > 24 else 17
    figure.update_xaxes(range=[0.5, len(symbols) + 0.5])
    figure.update_xaxes(**_token_axis(symbols, 1), **key, tickfont_size=size, row=last)
    order = {"type": "category", "categoryarray": names, "autorange": "reversed"}
    figure.update_yaxes(**order, showgrid=False, row=last)
    axis = {"colorscale": ATTENTION_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    height = 136 + max(sum(heights), 80)
    figure.layout.modebar.remove = NO_UPLOAD
    return figure.update_layout(template=TEMPLATE, title=title, height=height, coloraxis=axis)


def _answers(task: Task, string: str) -> str:
    if not task.has_rules:
        return ""
    try:
        said = [f"{label(rule, task)} {task.says(rule, string)}" for rule in task.listed_rules]
    except RulesNeeded:
        return "The rules' code is not loaded, so their answers for this string are unknown."
    return ", ".join(said)


def _checked_layer(layer: int, count: int) -> int:
    if not -count <= layer < count:
        raise WorkbenchError(f"No layer {layer}: this model has {count}, from 0.")
    return layer % count


def attention_strips(
    model: Any, string: str, stretch: bool = True, of: object = None, layer: int | None = None
) -> go.Figure:
    """The EOS attention of every head, or of one `layer`'s, under the task's profile if it has one.

    Inside `with ablate(...)` it shows the ablated model. Head types depend only on the order of
    the weights, so by default each row is shaded from its lowest to its highest, and labelled with
    its *spread*: highest minus lowest, over the highest. `stretch=False` shades from zero. The
    title gives the probability of the class `of`: by default True, or the likeliest of several.
    """
    from workbench.classifiers.calls import predict
    from workbench.interpret.attention import eos_attention  # TransformerLens takes seconds.
    from workbench.models.usable import task_of

    attention, task = eos_attention(model, [string])[0].numpy(), task_of(model)
    (string,) = task.alphabet.checked([string])
    layers = range(len(attention)) if layer is None else [_checked_layer(layer, len(attention))]
    names = [f"head {n}.{head}" for n in layers for head in range(attention.shape[1])]
    rows = attention[layers].reshape(len(names), -1)[:, _symbols(task, string)]
    classes = task.classes
    if of is not None or len(classes) == 2:
        classes = [classes[chosen_class(of, classes)]]
    chance, name = max((predict(model, [string], of=name).item(), name) for name in classes)
    title = f"P({escape(name)}) = {chance:.3f}"
    figure = strips_figure(title, task, string, names, rows, stretch)
    return note_if_empty(add_note(figure, _answers(task, string)), "")


def example_string(pop: Population) -> Any:
    """The task's example, if its rules can answer for that; or else the first test string."""
    with suppress(RulesNeeded):
        if example := pop.task.example:
            pop.task.says(pop.task.first_rule, example)
            return example
    data = pop.sources[0].data
    return data[data.tested[-1]].strings[0]


def _marking(task: Task, string: str) -> dict[str, HeadType]:
    """The head types that can be checked on this string."""
    with suppress(RulesNeeded):
        return {t.name: t for t in task.head_types if t.marks(string, task.alphabet) is not None}
    return {}


def _distinct_types(pop: Population, string: str) -> list[str]:
    """Of the types that mark the same symbols of this string, the first."""
    first: dict[bytes, str] = {}
    for name, head_type in _marking(pop.task, string).items():
        marks = np.asarray(head_type.marks(string, pop.task.alphabet))
        first.setdefault(marks.tobytes(), name)
    return list(first.values()) or pop.head_types


def _eos_attention(pop: Population, run_id: str, string: str) -> np.ndarray:
    """[layer, head, position]. The kernel spares the report from importing TransformerLens."""
    subject = pop.member(run_id).subject()
    alone = Split([string], [True], subject.task.alphabet)
    return np.asarray(subject.run(alone, attention=True)[1][0])


def _showing(
    pop: Population, heads: pd.DataFrame, name: str, string: str
) -> Iterator[tuple[np.ndarray, str]]:
    """The best heads of a type that show it on this string: their weights, and who they are."""
    head_type, alphabet = _marking(pop.task, string).get(name), pop.task.alphabet
    best = heads[heads[name] >= max(heads[name].max() - 0.05, TYPE_THRESHOLD)]
    for head in best.nlargest(_CANDIDATES, name).to_dict("records"):
        weights = _eos_attention(pop, head["run_id"], string)
        weights = weights[head["layer"], head["head"], _symbols(pop.task, string)]
        if head_type:  # A high score does not make it pass on this string.
            marks = np.asarray(head_type.marks(string, alphabet))
            sides = [marks, ~marks][: 1 + head_type.either_way]
            if not head_type.share and not any(
                weights[side].min() > weights[~side].max() for side in sides
            ):
                continue
        who = f"<b>{label(name, pop.task)}</b>, score {head[name]:.2f}<br>{escape(head['run_id'])}"
        yield weights, f"{who}<br>head {head['layer']}.{head['head']}"


def head_examples(pop: Population, string: str | None = None, types: Types = None) -> go.Figure:
    """An example of each type: of the last-layer heads that have it and score highest, the one that
    shows it on this string and whose attention is least even.

    Scores are those on the OOD strings, if there are any. By default the string is the task's
    example, and the types are those that differ on it.
    """
    pop.require_attention("head_examples")
    split = usual_convention(pop).split
    (string,) = pop.task.alphabet.checked([example_string(pop) if string is None else string])
    wanted = _distinct_types(pop, string) if types is None else checked_types(pop, types, split)
    heads = pop.final_heads.merge(pop.runs[["run_id", "n_layers"]])
    heads = heads[(heads["split"] == split) & (heads["layer"] == heads["n_layers"] - 1)]
    found = {name: list(_showing(pop, heads, name, string)) for name in wanted if string}
    clearest = [
        max(options, key=lambda o: np.ptp(o[0]) / max(o[0].max(), 1e-30))
        for options in found.values()
        if options
    ]
    title = "A high-scoring head of each type"
    why = f"No last-layer head scores {TYPE_THRESHOLD:g} on {split.upper()} strings and shows"
    if not clearest:
        why = f"{why} its type on this string." if wanted else NO_TYPES
        return note_if_empty(canvas(title, "", ""), why)
    rows, names = zip(*clearest, strict=True)
    figure = strips_figure(title, pop.task, string, list(names), np.stack(rows), stretch=True)
    if absent := ", ".join(label(name, pop.task) for name in found if not found[name]):
        add_note(figure, f"{why} these types on this string: {absent}.")
    return note_if_empty(figure, "")


def pattern_heatmaps(model: Any, string: str, layer: int = -1) -> go.Figure:
    """The whole pattern of each head of one layer, by default the last."""
    from workbench.interpret.attention import attention_patterns
    from workbench.models.usable import task_of

    patterns = attention_patterns(model, string).numpy()
    layer = _checked_layer(layer, len(patterns))
    panels = [f"head {layer}.{head}" for head in range(patterns.shape[1])]
    figure = canvas("Attention patterns", "Key (attended to)", "Query (attending)", panels)
    for col, pattern in enumerate(patterns[layer], 1):
        hover = "query %{y}, key %{x}: %{z:.4f}<extra></extra>"
        figure.add_trace(go.Heatmap(z=pattern, coloraxis="coloraxis", hovertemplate=hover), 1, col)
    bar = {"title": {"text": "Weight", "side": "right"}, "thickness": 14}
    figure.update_layout(
        coloraxis={"colorscale": ATTENTION_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    )
    axis = _token_axis(task_of(model).alphabet.token_labels(string)) | {"tickfont_size": 12}
    figure.update_xaxes(**axis).update_yaxes(**axis, autorange="reversed")
    return note_if_empty(figure, "")
