"""What a setting, or any other number, has to do with OOD accuracy."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.association import centred_values, leading_factor
from workbench.analysis.factors import accuracy_summary, checked_columns
from workbench.data.criteria import FEWEST_RUNS
from workbench.population.population import Population
from workbench.viz.levels import is_continuous, run_levels, split_panels
from workbench.viz.parts import (
    NO_RUNS,
    add_note,
    add_runs,
    canvas,
    error_bars,
    note_if_empty,
    points,
)
from workbench.viz.tables import withheld
from workbench.viz.theme import (
    GREY,
    INK,
    LEVELS,
    QUIET,
    SHARE_RANGE,
    column_title,
    endless,
    escape,
    label,
)

_MOST_LINES = 4
_SIGNED_RANGE = (-1.08, 1.08)
_NEEDS = f"needs {FEWEST_RUNS} runs to compare, and an interval"


def lines_for(pop: Population, factor: str) -> list[str]:
    """The other settings that vary, if they make few lines; or else depth, if it varies."""
    others = [name for name in pop.factors if name != factor]
    few = len(pop.runs[others].drop_duplicates()) <= _MOST_LINES or not others
    return others if few else [name for name in others if name == "n_layers"]


def accuracy_against(
    pop: Population, factor: str, by: str | Sequence[str] | None = None
) -> go.Figure:
    """Mean OOD accuracy against one column of `pop.runs`, with 95% intervals and a dot per run.

    Dotted lines give ID accuracy, since a setting that stops models from learning moves OOD
    accuracy too. Up to twelve values are spaced evenly, and more are drawn to scale.

    Args:
        pop: Every run counts, converged or not.
        factor: Such as `disambiguate` or `learning_rate`.
        by: Columns whose values each get a line. By default the other settings that vary, if that
            makes at most four lines; otherwise depth. `[]` gives one line.
    """
    pop.require_ood("accuracy_against")
    checked_columns(pop, factor)
    by, values = lines_for(pop, factor) if by is None else by, pop.runs[factor]
    title = f"OOD accuracy against {column_title(factor, lower=True)}"
    figure, step = canvas(title, column_title(factor), "Accuracy"), 0.0
    if is_continuous(values):
        places = values.astype(float)
    else:
        levels = [level for level in run_levels(pop, factor) if len(level.rows)]
        found = {n: place for place, level in enumerate(levels) for n in level.rows.index}
        places, step = pd.Series(found, pop.runs.index, float), 0.07
        ticks = {"tickvals": list(range(len(levels))), "ticktext": [level.name for level in levels]}
        figure.update_xaxes(**ticks, range=[-0.4, len(levels) - 0.6], showgrid=False)
    lines = split_panels(pop, by, pop.runs[places.notna()])
    for n, ((name, runs), paint) in enumerate(
        zip(lines.items(), endless(LEVELS[2 * (len(lines) == 1) :]), strict=False)
    ):
        runs = runs.assign(_place=places + step * (n - (len(lines) - 1) / 2))
        means = pd.DataFrame(
            {"place": place, **accuracy_summary(rows, pop)}
            for place, rows in runs.groupby("_place")
        )
        name, x = f"{name or 'mean OOD accuracy'} ({len(runs)})", means["place"].tolist()
        dots = points(runs, "_place", "ood_accuracy", name, color=paint, size=5, opacity=0.35)
        figure.add_trace(dots.update(showlegend=False, hovertemplate="%{text}: %{y:.3f}"))
        common = {"x": x, "legendgroup": name, "hovertemplate": "%{y:.3f}"}
        figure.add_scatter(
            y=means["ood_accuracy"].tolist(),
            error_y=error_bars(withheld(means, "ood_accuracy"), "ood_accuracy"),
            name=name,
            mode="lines+markers",
            marker={"color": paint, "size": 8},
            **common,
        )
        line = {"color": paint, "dash": "dot", "width": 1.5}
        look = {"line": line, "mode": "lines+markers", "marker": {"size": 3}, "showlegend": False}
        figure.add_scatter(y=means["id_accuracy"].tolist(), name="ID accuracy", **look, **common)
    add_note(figure, "Solid: mean OOD accuracy. Dotted: mean ID accuracy.")
    if any(pd.notna(list(trace.error_y.array or ())).any() for trace in figure.data):
        add_note(figure, f"Bars: 95% intervals over seeds and strings, from {FEWEST_RUNS} runs.")
    if missing := places.isna().sum():
        add_note(figure, f"{missing} of {len(pop)} runs have no value, and are not drawn.")
    figure.update_yaxes(range=SHARE_RANGE).update_layout(showlegend=True)
    return note_if_empty(figure, NO_RUNS)


def factor_effects(pop: Population, effects: pd.DataFrame | None = None) -> go.Figure:
    """Each setting's effect on OOD accuracy, among runs that are equal in every other setting.

    `effects`, from `analysis.factor_effects`, saves computing them again.
    """
    pop.require_ood("factor_effects")
    table = withheld(analysis.factor_effects(pop) if effects is None else effects, "rank_biserial")
    x = "Effect on OOD accuracy (rank-biserial)"
    figure = canvas("What each setting does, with the others held equal", x, "")
    names = [
        f"{column_title(row.factor)} ({row.n_models})<br>" + escape(f"{row.high} against {row.low}")
        for row in table.itertuples()
    ]
    if (known := table["rank_biserial"].notna()).any():
        figure.add_scatter(
            x=table["rank_biserial"].tolist(),
            y=names,
            error_x=error_bars(table, "rank_biserial"),
            mode="markers",
            marker={"color": LEVELS[2], "size": 10},
            hovertemplate="%{x:.2f}<extra></extra>",
        )
        add_note(figure, "Bars are 95% intervals over seeds. In brackets: the runs compared.")
        if not known.all():
            add_note(figure, f"A point {_NEEDS}.")
    figure.update_xaxes(range=_SIGNED_RANGE, zeroline=True, zerolinecolor=GREY)
    figure.update_yaxes(type="category", categoryarray=names, range=[len(names) - 0.5, -0.5])
    figure.update_layout(height=150 + 48 * len(names))
    return note_if_empty(figure, f"An effect {_NEEDS}." if names else "No setting varies.")


def against_ood(pop: Population, column: str, colour: str | None = None) -> go.Figure:
    """A column against OOD accuracy: over all runs, within settings, and both correlations.

    The second panel takes each setting's mean from its runs. A number that only tracks depth or
    decay slopes in the first panel, and not in the second.

    Args:
        pop: Every run counts, converged or not.
        column: Numbers in `pop.runs`; or in `pop.heads`, where a model's highest on ID counts.
        colour: A column of `pop.runs`. By default the setting that explains most of `column`.
    """
    pop.require_ood("against_ood")
    table = withheld(analysis.against_ood(pop, column), "spearman")
    runs = centred_values(pop, column)
    name, panels = column_title(column), ["All runs", "Within settings", "Correlation"]
    if column not in pop.runs:
        name = f"Highest {label(column, pop.task)}" + " score" * (column in pop.head_types)
    figure = canvas(f"{name} against OOD accuracy", "", "OOD accuracy", panels, shared_yaxes=False)
    if not len(runs):
        return note_if_empty(figure, "No run has a value.")
    colour = colour or leading_factor(pop, column) or "n_layers"
    add_runs(figure, pop, runs, "value", "ood_accuracy", colour)
    add_runs(figure, pop, runs, "value_centred", "ood_centred", colour, 2)
    figure.update_traces(marker_size=6).update_layout(legend_orientation="h")
    places = [
        f"{place} ({row.n_models})<br>{'none' if pd.isna(row.spearman) else f'{row.spearman:z.2f}'}"
        for place, row in zip(["all", "within"], table.itertuples(), strict=True)
    ]
    estimates = go.Scatter(
        x=places,
        y=table["spearman"].tolist(),
        error_y=error_bars(table, "spearman"),
        mode="markers",
        marker={"color": INK, "size": 9},
        showlegend=False,
        hovertemplate="%{y:.3f}<extra></extra>",
    )
    figure.add_trace(estimates, 1, 3)
    zero = {"zeroline": True, "zerolinecolor": QUIET}
    figure.update_layout(
        xaxis={"title_text": name},
        yaxis={"range": SHARE_RANGE},
        xaxis2={"title": f"{name}, minus its setting's mean", **zero},
        yaxis2={"title": "OOD accuracy, minus its setting's mean", **zero},
        xaxis3={"type": "category", "categoryarray": places, "range": [-0.5, 1.5]},
        yaxis3={"title": "Spearman, with 95% interval over seeds", "range": _SIGNED_RANGE, **zero},
    )
    overall = table.iloc[0]
    if overall["n_settings"] > 1 and pd.notna(overall["spearman"]):
        add_note(figure, f"The settings fix {overall['set_by_settings']:.0%} of its variance.")
    for row in table[table["spearman"].isna()].itertuples():
        add_note(figure, f"{row.scope.capitalize()}: {row.note or f'a correlation {_NEEDS}'}.")
    if missing := len(pop) - len(runs):
        add_note(figure, f"{missing} of {len(pop)} runs have no value, and are not drawn.")
    return note_if_empty(figure, NO_RUNS)
