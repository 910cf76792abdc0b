"""What a setting, or any other number, has to do with OOD accuracy."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from workbench import analysis
from workbench.analysis.association import centred_values, leading_factor
from workbench.analysis.factors import accuracy_summary, require_column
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
"""More lines than this, each with its dots and its ID line, hide one another."""
_LINE_SHIFT = 0.07
"""Lines are shifted sideways by this share of a step, so that their intervals do not overlap."""
_SIGNED_RANGE = (-1.08, 1.08)
_WHAT_A_STATISTIC_NEEDS = f"needs {FEWEST_RUNS} runs to compare, and an interval"


def lines_for(pop: Population, factor: str) -> list[str]:
    """The columns whose values each get a line in `accuracy_against`, by default.

    The columns are the other settings that vary. If these make too many lines, depth alone is used;
    or no column, if depth is `factor` or does not vary.
    """
    others = [name for name in pop.factors if name != factor]
    if len(pop.runs[others].drop_duplicates()) <= _MOST_LINES:
        return others
    return ["n_layers"] if "n_layers" in others else []


def _space_evenly(figure: go.Figure, pop: Population, factor: str) -> pd.Series:
    """Give each level of the factor a tick, at 0, 1 and so on. Returns each run's place."""
    levels = [level for level in run_levels(pop, factor) if len(level.rows)]
    figure.update_xaxes(
        tickvals=list(range(len(levels))),
        ticktext=[level.name for level in levels],
        range=[-0.4, len(levels) - 0.6],
        showgrid=False,
    )
    place_by_row = {row: place for place, level in enumerate(levels) for row in level.rows.index}
    return pd.Series(place_by_row, index=pop.runs.index, dtype=float)


def _add_accuracy_lines(
    figure: go.Figure, pop: Population, runs: pd.DataFrame, name: str, paint: str
) -> None:
    """A dot for each run at its `_place`, and lines through the mean OOD and ID accuracies."""
    dots = points(runs, "_place", "ood_accuracy", name, color=paint, size=5, opacity=0.35)
    figure.add_trace(dots.update(showlegend=False, hovertemplate="%{text}: %{y:.3f}"))

    means = pd.DataFrame(
        {"place": place, **accuracy_summary(rows, pop)} for place, rows in runs.groupby("_place")
    )
    common_to_both_lines = {
        "x": means["place"].tolist(),
        "mode": "lines+markers",
        "legendgroup": name,
        "hovertemplate": "%{y:.3f}",
    }
    figure.add_scatter(
        y=means["ood_accuracy"].tolist(),
        error_y=error_bars(withheld(means, "ood_accuracy"), "ood_accuracy"),
        name=name,
        marker={"color": paint, "size": 8},
        **common_to_both_lines,
    )
    figure.add_scatter(
        y=means["id_accuracy"].tolist(),
        name="ID accuracy",
        line={"color": paint, "dash": "dot", "width": 1.5},
        marker={"size": 3},
        showlegend=False,
        **common_to_both_lines,
    )


def _note_runs_without_value(figure: go.Figure, n_missing: int, n_runs: int) -> None:
    if n_missing:
        add_note(figure, f"{n_missing} of {n_runs} runs have no value, and are not drawn.")


def accuracy_against(
    pop: Population, factor: str, by: str | Sequence[str] | None = None
) -> go.Figure:
    """Mean OOD accuracy against one column of `pop.runs`, with 95% intervals and a dot per run.

    Dotted lines give ID accuracy, since a setting that stops models from learning moves OOD
    accuracy too. Values are spaced evenly, but over twelve different numbers are drawn to scale.

    Args:
        pop: Every run counts, converged or not.
        factor: Such as `disambiguate` or `learning_rate`.
        by: Columns whose values each get a line. By default the other settings that vary, if that
            makes at most four lines; otherwise depth. `[]` gives one line.
    """
    pop.require_ood("accuracy_against")
    require_column(pop, factor)
    if by is None:
        by = lines_for(pop, factor)
    title = f"OOD accuracy against {column_title(factor, lower=True)}"
    figure = canvas(title, column_title(factor), "Accuracy")
    if is_continuous(pop.runs[factor]):
        places = pop.runs[factor].astype(float)
        shift = 0.0
    else:
        places = _space_evenly(figure, pop, factor)
        shift = _LINE_SHIFT

    runs_by_line = split_panels(pop, by, pop.runs[places.notna()])
    # A single line is dark blue, which is easier to see than the first of the colours.
    paints = endless(LEVELS[2:] if len(runs_by_line) == 1 else LEVELS)
    middle = (len(runs_by_line) - 1) / 2
    for number, (heading, runs) in enumerate(runs_by_line.items()):
        placed = runs.assign(_place=places + shift * (number - middle))
        name = f"{heading or 'mean OOD accuracy'} ({len(runs)})"
        _add_accuracy_lines(figure, pop, placed, name, next(paints))

    add_note(figure, "Solid: mean OOD accuracy. Dotted: mean ID accuracy.")
    bar_lengths = [length for trace in figure.data for length in trace.error_y.array or ()]
    if pd.notna(bar_lengths).any():
        add_note(figure, f"Bars: 95% intervals over seeds and strings, from {FEWEST_RUNS} runs.")
    _note_runs_without_value(figure, places.isna().sum(), len(pop))
    figure.update_yaxes(range=SHARE_RANGE).update_layout(showlegend=True)
    return note_if_empty(figure, NO_RUNS)


def factor_effects(pop: Population, effects: pd.DataFrame | None = None) -> go.Figure:
    """Each setting's effect on OOD accuracy, among runs that are equal in every other setting.

    `effects`, from `analysis.factor_effects`, saves computing that table again.
    """
    pop.require_ood("factor_effects")
    if effects is None:
        effects = analysis.factor_effects(pop)
    table = withheld(effects, "rank_biserial")
    x_title = "Effect on OOD accuracy (rank-biserial)"
    figure = canvas("What each setting does, with the others held equal", x=x_title, y="")
    names = [
        f"{column_title(row.factor)} ({row.n_models})<br>" + escape(f"{row.high} against {row.low}")
        for row in table.itertuples()
    ]
    has_effect = table["rank_biserial"].notna()
    if has_effect.any():
        figure.add_scatter(
            x=table["rank_biserial"].tolist(),
            y=names,
            error_x=error_bars(table, "rank_biserial"),
            mode="markers",
            marker={"color": LEVELS[2], "size": 10},
            hovertemplate="%{x:.2f}<extra></extra>",
        )
        add_note(figure, "Bars are 95% intervals over seeds. In brackets: the runs compared.")
        if not has_effect.all():
            add_note(figure, f"A point {_WHAT_A_STATISTIC_NEEDS}.")
    figure.update_xaxes(range=_SIGNED_RANGE, zeroline=True, zerolinecolor=GREY)
    figure.update_yaxes(type="category", categoryarray=names, range=[len(names) - 0.5, -0.5])
    figure.update_layout(height=150 + 48 * len(names))
    why_empty = f"An effect {_WHAT_A_STATISTIC_NEEDS}." if names else "No setting varies."
    return note_if_empty(figure, why_empty)


def _value_title(pop: Population, column: str) -> str:
    """What to call a column of `pop.runs`, or a model's highest value in one of `pop.heads`."""
    if column in pop.runs:
        return column_title(column)
    highest = f"Highest {label(column, pop.task)}"
    return f"{highest} score" if column in pop.head_types else highest


def _add_correlations(figure: go.Figure, table: pd.DataFrame, col: int) -> list[str]:
    """A point for each of the two rows of `analysis.against_ood`. Returns their x labels."""
    places = []
    for scope, row in zip(["all", "within"], table.itertuples(), strict=True):
        value = "none" if pd.isna(row.spearman) else f"{row.spearman:z.2f}"
        places.append(f"{scope} ({row.n_models})<br>{value}")
    estimates = go.Scatter(
        x=places,
        y=table["spearman"].tolist(),
        error_y=error_bars(table, "spearman"),
        mode="markers",
        marker={"color": INK, "size": 9},
        showlegend=False,
        hovertemplate="%{y:.3f}<extra></extra>",
    )
    figure.add_trace(estimates, row=1, col=col)
    return places


def _note_correlations(figure: go.Figure, table: pd.DataFrame) -> None:
    """Say how much the settings explain, and why any correlation is missing."""
    overall = table.iloc[0]
    if overall["n_settings"] > 1 and pd.notna(overall["spearman"]):
        share = overall["set_by_settings"]
        add_note(figure, f"The settings fix {share:.0%} of this measure's variance.")
    for row in table[table["spearman"].isna()].itertuples():
        why = row.note or f"a correlation {_WHAT_A_STATISTIC_NEEDS}"
        add_note(figure, f"{row.scope.capitalize()}: {why}.")


def against_ood(pop: Population, column: str, colour: str | None = None) -> go.Figure:
    """A column against OOD accuracy: over all runs, within settings, and both correlations.

    The second panel subtracts each setting's mean. A number that only tracks depth or
    decay slopes in the first panel, and not in the second.

    Args:
        pop: Every run counts, converged or not.
        column: Numbers in `pop.runs`; or in `pop.heads`, where a model's highest on ID counts.
        colour: A column of `pop.runs`. By default the setting that explains most of `column`.
    """
    pop.require_ood("against_ood")
    table = withheld(analysis.against_ood(pop, column), "spearman")
    runs = centred_values(pop, column)
    name = _value_title(pop, column)
    panels = ["All runs", "Within settings", "Correlation"]
    figure = canvas(
        f"{name} against OOD accuracy", x="", y="OOD accuracy", panels=panels, shared_yaxes=False
    )
    if not len(runs):
        return note_if_empty(figure, "No run has a value.")
    colour = colour or leading_factor(pop, column) or "n_layers"
    add_runs(figure, pop, runs, "value", "ood_accuracy", colour)
    add_runs(figure, pop, runs, "value_centred", "ood_centred", colour, col=2)
    figure.update_traces(marker_size=6).update_layout(legend_orientation="h")
    places = _add_correlations(figure, table, col=3)

    zero = {"zeroline": True, "zerolinecolor": QUIET}
    figure.update_layout(
        xaxis={"title_text": name},
        yaxis={"range": SHARE_RANGE},
        xaxis2={"title": f"{name}, minus its setting's mean", **zero},
        yaxis2={"title": "OOD accuracy, minus its setting's mean", **zero},
        xaxis3={"type": "category", "categoryarray": places, "range": [-0.5, 1.5]},
        yaxis3={"title": "Spearman, with 95% interval over seeds", "range": _SIGNED_RANGE, **zero},
    )
    _note_correlations(figure, table)
    _note_runs_without_value(figure, len(pop) - len(runs), len(pop))
    return note_if_empty(figure, NO_RUNS)
