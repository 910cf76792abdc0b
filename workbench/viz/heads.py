"""Head types across the population."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis import ID_TYPED, Convention
from workbench.analysis.ablation import usual_convention
from workbench.analysis.heads import scored_types, type_names, unscored_runs
from workbench.analysis.thresholds import depths_with_types
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.head_types import HeadType
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.viz.layout import wrap
from workbench.viz.levels import Level, main_factor, run_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    accuracy_column,
    add_note,
    add_swarm,
    canvas,
    mark_zero,
    note_if_empty,
)
from workbench.viz.theme import SHARE_RANGE, colours, column_title, label

Types = str | HeadType | Sequence[str | HeadType] | None
"""One head type or several. None is those that the task features."""
NO_TYPES = "No head type is scored here. Add your own with wb.score_heads."


def usual_types(pop: Population, split: str) -> list[str]:
    """The task's featured types that the split can score; failing those, the first two that it
    can."""
    scored = scored_types(pop, split)
    return [name for name in pop.task.featured_types if name in scored] or scored[:2]


def checked_types(
    pop: Population, types: Types, split: str, usual: slice = slice(None)
) -> list[str]:
    """The names of these types; by default a slice of the `usual_types`."""
    pop.require_attention("A figure of heads")
    accuracy_column(pop, split, "Typing heads on OOD strings")
    if types is None:
        return usual_types(pop, split)[usual]
    given = [types] if isinstance(types, str | HeadType) else types
    names = list(dict.fromkeys(t.name if isinstance(t, HeadType) else t for t in given))
    type_names(pop, *names)
    for name in names:
        lacking = unscored_runs(pop, split, name)
        if lacking and len(lacking) == len(pop) and name in pop.head_types:
            raise WorkbenchError(
                f"No {split.upper()} string is eligible for the head type {name!r}, so it has no "
                "scores there. Type heads on the other split, or widen `eligible`."
            )
        if lacking:
            raise WorkbenchError(
                f"{len(lacking)} of the {len(pop)} runs have no value of {name!r}, such as "
                f"{lacking[0]}. Leave them out, with query or select."
            )
    return names


def type_colours(pop: Population) -> dict[str, str]:
    """A colour for each of the population's head types, the same in all its figures."""
    return colours([*type_names(pop), "none", "neither", "both", "several"], pop.task)


def accuracy_by_head_type(
    pop: Population,
    types: Types = None,
    convention: Convention = ID_TYPED,
    by: str | Sequence[str] = (),
) -> go.Figure:
    """OOD accuracy of models with a head of each type, beside that of all the others.

    `types` is by default the task's first featured one, and `by` names columns of `pop.runs` to
    make panels of.
    """
    pop.require_ood("accuracy_by_head_type")
    names, paints = checked_types(pop, types, convention.split, slice(1)), type_colours(pop)
    panels = split_panels(pop, by, analysis.head_presence(pop, convention)) if names else {}
    title = f"OOD accuracy by type of head ({convention})"
    figure = canvas(title, "Type of head (models)", "OOD accuracy", list(panels))
    for col, runs in enumerate(panels.values(), 1):
        for name in names:
            text = label(name, pop.task)
            without = Level(
                f"no {text}" if names[1:] else "none", paints["none"], runs[~runs[name]]
            )
            for level in without, Level(text, paints[name], runs[runs[name]]):
                add_swarm(figure, level, "ood_accuracy", col)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), NO_RUNS if names else NO_TYPES)


def head_census(
    pop: Population,
    types: Types = None,
    convention: Convention | None = None,
    factor: str | None = None,
) -> go.Figure:
    """The share of models with a head of each type, by a column, as in `accuracy_by_factor`.

    By default heads are typed on the OOD strings, if there are any.
    """
    convention = convention or usual_convention(pop)
    names, paints = checked_types(pop, types, convention.split), type_colours(pop)
    factor, table = factor or main_factor(pop), analysis.head_presence(pop, convention)
    groups = {name: rows for name, _, rows in run_levels(pop, factor, table) if len(rows)}
    title = f"Models with each type of head ({convention})"
    figure = canvas(title, f"{column_title(factor)} (models)", "Share of models")
    places = [f"{place}<br>({len(rows)})" for place, rows in groups.items()]
    for name in names if groups else ():
        figure.add_bar(
            x=places,
            y=[rows[name].mean() for rows in groups.values()],
            text=[str(rows[name].sum()) for rows in groups.values()],
            textposition="outside",
            cliponaxis=False,
            name=wrap(label(name, pop.task), 30),
            marker_color=paints[name],
            hovertemplate="%{text} models, %{y:.0%}",
        )
    figure.update_layout(legend_title="Type", showlegend=True)
    figure.update_xaxes(type="category", categoryarray=places)
    figure.update_yaxes(tickformat=".0%", range=[0, 1.08])
    return note_if_empty(figure, NO_RUNS if names else NO_TYPES)


def _why_no_head(pop: Population, sweep: pd.DataFrame, split: str) -> str:
    """Say just where it was that no head reached a threshold. Other heads may well have."""
    types = ", ".join(label(name, pop.task) for name in sweep["head_type"].unique())
    where = f"On {split.upper()} strings"
    if sweep["n_models"].max() < len(pop):
        where += ", in the models with two or more layers"
    head = "tuned head" if pop.recipe.pretrained else "head"
    return f"{where}, no {head} scores even {sweep['threshold'].min():g} for: {types}."


def threshold_curves(
    pop: Population, types: Types = None, split: str = "id", sweep: pd.DataFrame | None = None
) -> go.Figure:
    """How the head-type results move with the score that a type needs.

    One-layer models are left out if only deeper ones have the task's first type of head. `sweep`,
    from `analysis.threshold_sweep`, saves computing it again or gives other thresholds.
    """
    pop.require_ood("threshold_curves")
    names, paints = checked_types(pop, types, split), type_colours(pop)
    if sweep is None:
        sweep = analysis.threshold_sweep(pop, splits=[split], min_layers=depths_with_types(pop))
    table = sweep[(sweep["n_models"] > 0) & (sweep["split"] == split)]
    table, why = table[table["head_type"].isin(names)], NO_RUNS if names else NO_TYPES
    if len(table) and not table["n_with"].any():
        table, why = table[:0], _why_no_head(pop, table, split)
    measures = {
        "n_with": ("Frequency", "Models with such a head"),
        "rank_biserial": ("Prediction", "Rank-biserial of OOD accuracy"),
        "decay_gap": ("Decay", "Share with decay minus without"),
        "ood_change": ("Ablation", "Mean change in OOD accuracy"),
        "id_change": ("Ablation's cost", "Mean change in ID accuracy"),
        "n_lost": ("Lost the task", "Models, left out of the OOD change"),
    }
    counts = {
        "rank_biserial": np.minimum(table["n_with"], table["n_models"] - table["n_with"]),
        "decay_gap": table["n_models"],
        "ood_change": table["n_with"] - table["n_unlearned"] - table["n_lost"],
        "id_change": table["n_with"] - table["n_unlearned"],
    }
    table = table.assign(**{c: table[c].where(n >= FEWEST_RUNS) for c, n in counts.items()})
    measures = {c: titles for c, titles in measures.items() if table[c].notna().any()}
    title = f"Results by threshold, for heads typed on {split.upper()} strings"
    figure = canvas(title, "Threshold", "", [n for n, _ in measures.values()], shared_yaxes=False)
    for col, (column, (_, title)) in enumerate(measures.items(), 1):
        figure.update_yaxes(title=title, rangemode="tozero", col=col)
        if column.startswith("n_") and not table[column].max() > 5:
            figure.update_yaxes(dtick=1, range=[-0.2, 5.2], col=col)
        for name in names:
            if len(rows := table[table["head_type"] == name]):
                line = go.Scatter(
                    x=rows["threshold"].tolist(),
                    y=rows[column].tolist(),
                    text=rows["n_with"].tolist(),
                    name=wrap(label(name, pop.task), 30),
                    legendgroup=name,
                    showlegend=col == 1,
                    mode="lines+markers",
                    marker={"color": paints[name], "size": 5},
                    hovertemplate="%{x}: %{y:.3~f} (%{text} models)",
                )
                figure.add_trace(line, 1, col)
    if len(table):
        add_note(figure, f"A mean or an effect over fewer than {FEWEST_RUNS} models is not drawn.")
    if len(table) and (counted := table["n_models"].max()) < len(pop):
        add_note(figure, f"For the {counted} of {len(pop)} models that have two or more layers.")
    figure.update_layout(legend_orientation="h", showlegend=True).update_xaxes(tickangle=0)
    return note_if_empty(mark_zero(figure), why)
