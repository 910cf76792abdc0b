"""Head types across the population."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis import ID_TYPED, OOD_TYPED, Convention
from workbench.analysis.heads import scored_types, type_names
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.viz.parts import add_swarm, canvas, mark_zero, note_if_empty, split_panels
from workbench.viz.theme import SHARE_RANGE, colour, label

SUBTYPES = ("violation", "twin_matching")


def checked_types(pop: Population, types: str | Sequence[str], split: str) -> list[str]:
    names = [types] if isinstance(types, str) else list(types)
    type_names(pop, *names)
    scored = scored_types(pop, split)
    if unknown := [name for name in names if name not in scored]:
        raise WorkbenchError(
            f"No {split.upper()} string is eligible for the head type {unknown[0]!r}, so it has no "
            "scores there. Type heads on the other split, or widen `eligible`."
        )
    return names


def accuracy_by_head_type(
    pop: Population,
    types: str | Sequence[str] = "hierarchical",
    convention: Convention = ID_TYPED,
    by: Sequence[str] = (),
) -> go.Figure:
    """OOD accuracy of models with a head of each type, and with none (Figures 4b, 14 to 16, W2).

    A model with several of the types is drawn under each. `by` names settings to make panels of.
    The papers draw `pop.query("n_layers > 1")`.
    """
    names, table = (
        checked_types(pop, types, convention.split),
        analysis.head_presence(pop, convention),
    )
    panels = split_panels(table, [by] if isinstance(by, str) else by)
    title = f"OOD accuracy by type of head ({convention})"
    crowded = len(panels) > 3
    x = "" if crowded else "Type of head (models)"
    figure = canvas(title, x, "OOD accuracy", [p.replace(", ", "<br>") for p in panels])
    for col, runs in enumerate(panels.values(), 1):
        add_swarm(
            figure, "none", runs[~runs[names].any(axis=1)], "ood_accuracy", colour("none"), col
        )
        for name in names:
            text = "has one" if crowded and len(names) == 1 else label(name)
            add_swarm(figure, text, runs[runs[name]], "ood_accuracy", colour(name), col)
    if crowded:
        figure.update_layout(margin_t=92, margin_b=72, title_y=0.96)
        place = {"x": 0.5, "y": 0, "xref": "paper", "yref": "paper", "yshift": -66}
        what = " or ".join(map(label, names))
        figure.add_annotation(text=f"Head of type {what} (models)", showarrow=False, **place)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), "No runs to show.")


def head_census(
    pop: Population,
    types: str | Sequence[str] = ("hierarchical", *SUBTYPES),
    convention: Convention = OOD_TYPED,
) -> go.Figure:
    """The share of models with a head of each type, by decay (Figures 13 and W4)."""
    table = analysis.head_census(pop, convention, by=("weight_decay",))
    title = f"Models with each type of head ({convention})"
    figure = canvas(title, "Weight decay", "Share of models")
    for name in checked_types(pop, types, convention.split):
        if len(rows := table[table["head_type"] == name]):
            figure.add_bar(
                x=rows["weight_decay"].map(label).tolist(),
                y=rows["share"].tolist(),
                text=[f"{row.n_with}/{row.n_models}" for row in rows.itertuples()],
                textposition="outside",
                cliponaxis=False,
                name=label(name),
                marker_color=colour(name),
                hovertemplate="%{text} models",
            )
    figure.update_layout(legend_title="Type", showlegend=True, xaxis_type="category")
    figure.update_yaxes(tickformat=".0%", rangemode="tozero")
    return note_if_empty(figure, "No runs to show.")


def threshold_curves(
    pop: Population,
    types: str | Sequence[str] = ("hierarchical", *SUBTYPES),
    split: str = "id",
    sweep: pd.DataFrame | None = None,
) -> go.Figure:
    """How the head-type results for deeper models move with the threshold.

    `sweep`, from `analysis.threshold_sweep`, saves computing it again or gives other thresholds.
    """
    table = analysis.threshold_sweep(pop, splits=[split]) if sweep is None else sweep
    table = table[(table["n_models"] > 0) & (table["split"] == split)]
    measures = {
        "n_with": ("Frequency", "Models with such a head"),
        "rank_biserial": ("Prediction", "Rank-biserial of OOD accuracy"),
        "ood_change": ("Ablation", "Mean change in OOD accuracy"),
        "decay_gap": ("Decay", "Share with decay minus without"),
    }
    figure = canvas(
        f"Results by threshold, for heads typed on {split.upper()} strings",
        "Threshold",
        "",
        [name for name, _ in measures.values()],
        shared_yaxes=False,
        horizontal_spacing=0.1,
    )
    for col, (column, (_, title)) in enumerate(measures.items(), 1):
        figure.update_yaxes(title=title, rangemode="tozero", col=col)
        for name in checked_types(pop, types, split):
            if len(rows := table[table["head_type"] == name]):
                line = go.Scatter(
                    x=rows["threshold"].tolist(),
                    y=rows[column].tolist(),
                    text=rows["n_with"].tolist(),
                    name=label(name),
                    legendgroup=name,
                    showlegend=col == 1,
                    mode="lines+markers",
                    marker={"color": colour(name), "size": 5},
                    hovertemplate="%{x}: %{y:.3~f} (%{text} models)",
                )
                figure.add_trace(line, 1, col)
    figure.update_layout(legend={"orientation": "h", "y": -0.22}).update_xaxes(tickangle=0)
    return note_if_empty(mark_zero(figure), "Needs models of two or more layers.")
