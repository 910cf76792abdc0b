"""One model's attention on one string: the static forms of the attention explorer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

import workbench as wb
from workbench.data.tokens import checked, token_labels
from workbench.population.population import Population
from workbench.tasks.brackets.rules import RULES, depths, violations
from workbench.viz.heads import checked_types
from workbench.viz.parts import canvas, note_if_empty
from workbench.viz.theme import ATTENTION_SCALE, GREY, TEMPLATE, colour, label

EXAMPLE = "(()))(()())(()"
_CANDIDATES = 12
_FLAT = 0.001
"""A head with less spread than this is called flat, and drawn faintly."""


def _token_axis(string: str) -> dict[str, Any]:
    tokens = token_labels(string)
    return {"tickvals": list(range(len(tokens))), "ticktext": tokens, "showgrid": False}


def _strips(
    title: str, string: str, names: list[str], rows: np.ndarray, stretch: bool
) -> go.Figure:
    """The depth profile above a strip per row of weights on the brackets."""
    height = (42 if "<br>" in names[0] else 30) * len(names)
    figure = make_subplots(2, 1, True, row_heights=[90, height], vertical_spacing=8 / (98 + height))
    places, marks = list(range(1, len(string) + 1)), violations(string)
    for name, wanted, paint in (
        ("violation", True, colour("violation")),
        ("no violation", False, GREY),
    ):
        chosen = [j for j, mark in enumerate(marks) if mark == wanted]
        trace = go.Scatter(
            x=[places[j] for j in chosen],
            y=[depths(string)[j] for j in chosen],
            mode="markers",
            marker={"color": paint, "size": 9},
            name=name,
            zorder=1,
            hovertemplate="depth %{y}<extra></extra>",
        )
        figure.add_trace(trace, 1, 1)
    line = {"color": GREY, "width": 1}
    figure.add_scatter(
        x=places, y=depths(string), mode="lines", line=line, showlegend=False, hoverinfo="skip"
    )
    high, low = rows.max(1, keepdims=True, initial=1e-30), rows.min(1, keepdims=True, initial=1)
    spreads = (1 - low / high).ravel()
    names = [
        f"{name}, {'flat' if spread < _FLAT else f'spread {spread:.1%}'}"
        for name, spread in zip(names, spreads, strict=True)
    ]
    shades = rows / high
    if stretch:
        shades = (
            (rows - low)
            / np.maximum(high - low, 1e-30)
            * np.where(spreads < _FLAT, 0.15, 1)[:, None]
        )
    cells = go.Heatmap(
        z=shades,
        customdata=rows,
        x=places,
        y=names,
        colorscale=ATTENTION_SCALE,
        zmin=0,
        zmax=1,
        xgap=1,
        ygap=3,
        colorbar={
            "title": {"text": "Weight<br>&nbsp;", "font": {"size": 12}},
            "thickness": 12,
            "len": 0.65,
        }
        | {"y": 0, "yanchor": "bottom", "tickvals": [0, 1]}
        | {"ticktext": ["row's lowest" if stretch else "0", "row's highest"]},
        hovertemplate="%{y}<br>weight %{customdata:.4f}<extra></extra>",
    )
    figure.add_trace(cells, 2, 1)
    figure.update_xaxes(**_token_axis(string), range=[0.5, len(string) + 0.5], tickangle=0)
    figure.update_xaxes(title="Key: the bracket that EOS attends to", tickfont_size=17, row=2)
    figure.update_xaxes(visible=False, row=1)
    figure.update_yaxes(title="Depth", zeroline=True, zerolinecolor=GREY, tickformat="d", row=1)
    figure.update_yaxes(
        tickvals=sorted({min([0, *depths(string)]), 0, max([0, *depths(string)])}), row=1
    )
    figure.update_yaxes(autorange="reversed", showgrid=False, type="category", row=2)
    return figure.update_layout(template=TEMPLATE, title=title, height=230 + height)


def attention_strips(model: Any, string: str, stretch: bool = True) -> go.Figure:
    """Every head's EOS attention on one string, under its depth profile (Figures 4a and W1).

    Inside `with ablate(...)` it shows the ablated model. Head types depend only on the order of
    the weights, so by default each row is shaded from its lowest to its highest, and labelled with
    its *spread*: highest minus lowest, over the highest. `stretch=False` shades from zero.
    """
    attention = wb.eos_attention(model, [string])[0].numpy()
    names = [f"head {layer}.{head}" for layer, head in np.ndindex(attention.shape[:2])]
    answers = ", ".join(f"{label(name)} {rule(string)}" for name, rule in RULES.items())
    title = f"P(True) = {wb.predict(model, [string]).item():.3f}<br><sub>{answers}</sub>"
    return _strips(
        title, string, names, attention.reshape(len(names), -1)[:, 1 : len(string) + 1], stretch
    )


def head_examples(
    pop: Population,
    string: str = EXAMPLE,
    types: Sequence[str] = ("violation", "non_violation", "open", "close"),
) -> go.Figure:
    """An example of each type (Figures 4a and W1): of the last-layer heads with the highest OOD
    scores, the one that shows the type on this string and whose attention is least even."""
    pop.require_attention("head_examples")
    checked([string])
    heads = pop.final_heads.merge(pop.runs[["run_id", "n_layers"]])
    heads = heads[(heads["split"] == "ood") & (heads["layer"] == heads["n_layers"] - 1)]
    names, rows = [], []
    for name in checked_types(pop, types, "ood"):
        best = heads[heads[name] >= max(heads[name].max() - 0.05, wb.analysis.WORKSHOP.threshold)]
        options = []
        for head in best.nlargest(_CANDIDATES, name).to_dict("records"):
            model, place = pop.model(head["run_id"]), (head["layer"], head["head"])
            weights = wb.eos_attention(model, [string]).numpy()[0][place][1 : len(string) + 1]
            if (
                wb.head_scores(model, [string]).set_index(["layer", "head"]).loc[place].get(name)
                == 0
            ):
                continue  # A high score does not make it pass on this string.
            where = f"{head['run_id']}, head {head['layer']}.{head['head']}"
            options.append((weights, f"<b>{label(name)}</b>, score {head[name]:.2f}<br>{where}"))
        if options and string:
            weights, text = max(options, key=lambda o: np.ptp(o[0]) / max(o[0].max(), 1e-30))
            rows.append(weights)
            names.append(text)
    title = "A clear example of each type of head"
    if not rows:
        return note_if_empty(
            canvas(title, "", ""),
            "No last-layer head scores 0.5 and shows its type on this string.",
        )
    return _strips(title, string, names, np.stack(rows), stretch=True)


def pattern_heatmaps(model: Any, string: str, layer: int = -1) -> go.Figure:
    """The whole pattern of each head of one layer, by default the last."""
    patterns = wb.attention_patterns(model, string).numpy()
    if not -len(patterns) <= layer < len(patterns):
        raise wb.WorkbenchError(f"No layer {layer}: this model has {len(patterns)}, from 0.")
    layer %= len(patterns)
    panels = [f"head {layer}.{head}" for head in range(patterns.shape[1])]
    figure = canvas("Attention patterns", "Key (attended to)", "Query (attending)", panels)
    for col, pattern in enumerate(patterns[layer], 1):
        hover = "query %{y}, key %{x}: %{z:.4f}<extra></extra>"
        figure.add_trace(go.Heatmap(z=pattern, coloraxis="coloraxis", hovertemplate=hover), 1, col)
    axis = {"colorscale": ATTENTION_SCALE, "cmin": 0, "cmax": 1}
    figure.update_layout(coloraxis={**axis, "colorbar": {"title": "Weight", "thickness": 14}})
    figure.update_xaxes(**_token_axis(string), tickangle=0, tickfont_size=10)
    return figure.update_yaxes(**_token_axis(string), autorange="reversed", tickfont_size=10)
