"""Head types across the population."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis import ID_TYPED, Convention
from workbench.analysis.ablation import usual_convention
from workbench.analysis.heads import require_types, scored_types, type_names, unscored_runs
from workbench.analysis.thresholds import min_layers_to_compare
from workbench.data.criteria import FEWEST_RUNS
from workbench.data.head_types import HeadType
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.viz.layout import wrap
from workbench.viz.levels import Level, main_factor, run_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    add_note,
    add_swarm,
    canvas,
    mark_zero,
    note_if_empty,
    require_split,
)
from workbench.viz.theme import SHARE_RANGE, colours, column_title, label

Types = str | HeadType | Sequence[str | HeadType] | None
"""One head type or several. None stands for the figure's default, from `usual_types`."""
NO_TYPES = "No head type is scored here. Add your own with wb.score_heads."


class _Measure(NamedTuple):
    """How a panel of `threshold_curves` is labelled."""

    heading: str
    y_title: str


_THRESHOLD_MEASURES = {
    "n_with": _Measure("Frequency", "Models with such a head"),
    "rank_biserial": _Measure("Prediction", "Rank-biserial of OOD accuracy"),
    "decay_gap": _Measure("Decay", "Share with decay minus without"),
    "ood_change": _Measure("Ablation", "Mean change in OOD accuracy"),
    "id_change": _Measure("Ablation's cost", "Mean change in ID accuracy"),
    "n_lost": _Measure("Lost the task", "Models, left out of the OOD change"),
}
_SMALL_COUNT = 5
"""An axis of counts up to this gets a tick at each whole number. Plotly would mark halves."""


def usual_types(pop: Population, split: str) -> list[str]:
    """The head types that figures show by default.

    Only types that every run has scores for on this split count. Of these, the task's featured
    types are shown, or the first two if none is featured.
    """
    scored = scored_types(pop, split)
    return [name for name in pop.task.featured_types if name in scored] or scored[:2]


def _require_scores(pop: Population, name: str, split: str) -> None:
    """Refuse a head type that some run has no score for on this split."""
    unscored = unscored_runs(pop, split, name)
    if not unscored:
        return
    if len(unscored) == len(pop) and name in pop.head_types:
        raise WorkbenchError(
            f"No {split.upper()} string is eligible for the head type {name!r}, so it has no "
            "scores there. Type heads on the other split, or widen `eligible`."
        )
    raise WorkbenchError(
        f"{len(unscored)} of the {len(pop)} runs have no value of {name!r}, such as "
        f"{unscored[0]}. Leave them out, with query or select."
    )


def checked_types(
    pop: Population, types: Types, split: str, default_slice: slice = slice(None)
) -> list[str]:
    """The names of the head types that a figure was asked for, without repeats.

    A type that is unknown, or that some run has no scores for, is refused. With `types` None, the
    result is the `usual_types`, cut to `default_slice`.
    """
    pop.require_attention("A figure of heads")
    require_split(pop, split, "Typing heads on OOD strings")
    if types is None:
        return usual_types(pop, split)[default_slice]
    if isinstance(types, str | HeadType):
        types = [types]
    names = [each.name if isinstance(each, HeadType) else each for each in types]
    names = list(dict.fromkeys(names))
    require_types(pop, names)
    for name in names:
        _require_scores(pop, name, split)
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
    """OOD accuracy of models with a head of each type, beside that of the models without.

    `types` is by default the task's first featured type, and `by` names columns of `pop.runs` to
    make panels of.
    """
    pop.require_ood("accuracy_by_head_type")
    names = checked_types(pop, types, convention.split, default_slice=slice(0, 1))
    paints = type_colours(pop)
    panels = split_panels(pop, by, analysis.head_presence(pop, convention)) if names else {}
    title = f"OOD accuracy by type of head ({convention})"
    figure = canvas(title, "Type of head (models)", "OOD accuracy", list(panels))
    for col, runs in enumerate(panels.values(), 1):
        for name in names:
            text = label(name, pop.task)
            name_without = f"no {text}" if len(names) > 1 else "none"
            without = Level(name_without, paints["none"], runs[~runs[name]])
            with_type = Level(text, paints[name], runs[runs[name]])
            add_swarm(figure, without, "ood_accuracy", col)
            add_swarm(figure, with_type, "ood_accuracy", col)
    figure.update_yaxes(range=SHARE_RANGE)
    return note_if_empty(figure, NO_RUNS if names else NO_TYPES)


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
    names = checked_types(pop, types, convention.split)
    paints = type_colours(pop)
    factor = factor or main_factor(pop)
    table = analysis.head_presence(pop, convention)
    groups = {level.name: level.rows for level in run_levels(pop, factor, table) if len(level.rows)}

    title = f"Models with each type of head ({convention})"
    figure = canvas(title, f"{column_title(factor)} (models)", "Share of models")
    places = [f"{place}<br>({len(rows)})" for place, rows in groups.items()]
    if groups:
        for name in names:
            figure.add_bar(
                x=places,
                y=[rows[name].mean() for rows in groups.values()],
                text=[str(rows[name].sum()) for rows in groups.values()],
                textposition="outside",
                cliponaxis=False,
                name=wrap(label(name, pop.task), characters=30),
                marker_color=paints[name],
                hovertemplate="%{text} models, %{y:.0%}",
            )
    figure.update_layout(legend_title="Type", showlegend=True)
    figure.update_xaxes(type="category", categoryarray=places)
    figure.update_yaxes(tickformat=".0%", range=[0, 1.08])
    return note_if_empty(figure, NO_RUNS if names else NO_TYPES)


def _without_small_samples(sweep: pd.DataFrame) -> pd.DataFrame:
    """The threshold sweep, with NaN for each mean or effect that rests on too few models."""
    n_without = sweep["n_models"] - sweep["n_with"]
    n_learned = sweep["n_with"] - sweep["n_unlearned"]
    n_models_behind = {
        "rank_biserial": np.minimum(sweep["n_with"], n_without),
        "decay_gap": sweep["n_models"],
        "ood_change": n_learned - sweep["n_lost"],
        "id_change": n_learned,
    }
    sweep = sweep.copy()
    for column, n_models in n_models_behind.items():
        sweep[column] = sweep[column].where(n_models >= FEWEST_RUNS)
    return sweep


def _add_threshold_panel(
    figure: go.Figure, pop: Population, sweep: pd.DataFrame, names: list[str], column: str, col: int
) -> None:
    """A line for each head type, of one column of the sweep against the threshold."""
    figure.update_yaxes(title=_THRESHOLD_MEASURES[column].y_title, rangemode="tozero", col=col)
    is_count = column.startswith("n_")
    if is_count and sweep[column].max() <= _SMALL_COUNT:
        figure.update_yaxes(dtick=1, range=[-0.2, _SMALL_COUNT + 0.2], col=col)
    paints = type_colours(pop)
    for name in names:
        rows = sweep[sweep["head_type"] == name]
        if len(rows):
            line = go.Scatter(
                x=rows["threshold"].tolist(),
                y=rows[column].tolist(),
                text=rows["n_with"].tolist(),
                name=wrap(label(name, pop.task), characters=30),
                legendgroup=name,
                showlegend=col == 1,
                mode="lines+markers",
                marker={"color": paints[name], "size": 5},
                hovertemplate="%{x}: %{y:.3~f} (%{text} models)",
            )
            figure.add_trace(line, row=1, col=col)


def _why_no_head(pop: Population, sweep: pd.DataFrame, split: str) -> str:
    """A sentence to say that no head reaches the lowest threshold, and which heads were tried."""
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
    from `analysis.threshold_sweep`, saves computing that table again or gives other thresholds.
    """
    pop.require_ood("threshold_curves")
    names = checked_types(pop, types, split)
    if sweep is None:
        sweep = analysis.threshold_sweep(pop, splits=[split], min_layers=min_layers_to_compare(pop))
    table = sweep[(sweep["n_models"] > 0) & (sweep["split"] == split)]
    table = table[table["head_type"].isin(names)]
    why_empty = NO_RUNS if names else NO_TYPES
    if len(table) and not table["n_with"].any():
        why_empty = _why_no_head(pop, table, split)
        table = table[:0]
    table = _without_small_samples(table)

    columns = [column for column in _THRESHOLD_MEASURES if table[column].notna().any()]
    headings = [_THRESHOLD_MEASURES[column].heading for column in columns]
    title = f"Results by threshold, for heads typed on {split.upper()} strings"
    figure = canvas(title, x="Threshold", y="", panels=headings, shared_yaxes=False)
    for col, column in enumerate(columns, 1):
        _add_threshold_panel(figure, pop, table, names, column, col)

    if len(table):
        add_note(figure, f"A mean or an effect over fewer than {FEWEST_RUNS} models is not drawn.")
        n_counted = table["n_models"].max()
        if n_counted < len(pop):
            counted = f"{n_counted} of {len(pop)} models"
            add_note(figure, f"For the {counted} that have two or more layers.")
    figure.update_layout(legend_orientation="h", showlegend=True).update_xaxes(tickangle=0)
    return note_if_empty(mark_zero(figure), why_empty)
