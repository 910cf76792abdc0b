"""Figures for the claims that the papers make only in their text."""

from typing import NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.dynamics import rule_accuracy, trajectories
from workbench.analysis.heads import head_presence, role_changes
from workbench.analysis.runs import shares_strings
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.papers.claims import dynamics
from workbench.papers.claims.heads import (
    PUBLISHED_STOPPING,
    PUBLISHED_SUBTYPES,
    PUBLISHED_SWITCHING,
)
from workbench.population.population import Population
from workbench.viz.levels import Level, run_levels
from workbench.viz.parts import (
    NO_RUNS,
    add_guide,
    add_level_line,
    add_runs,
    add_swarm,
    canvas,
    note_if_empty,
)
from workbench.viz.theme import GREY, LEVELS, SHARE_RANGE, colour, written


class Exhibit(NamedTuple):
    """What one figure of the report has to do with the papers."""

    redraws: str = ""
    """The number of the papers' figure that is redrawn, if any. `W` marks the workshop paper."""
    claims: tuple[str, ...] = ()
    """The keys of the claims that the figure bears on."""


FIGURES = {
    "rule-counts": Exhibit(claims=("first_symbol_needs_no_decay",)),
    "rule-map": Exhibit(redraws="2a", claims=("clusters",)),
    "histograms": Exhibit(redraws="8", claims=("nested_needs_depth", "perfect_count_is_shallow")),
    "depth-map": Exhibit(redraws="9"),
    "architectures": Exhibit(redraws="6", claims=("lstms_lean_nested",)),
    "by-weight_decay": Exhibit(
        redraws="2b", claims=("decay_shifts_accuracy", "shallow_decay_counts")
    ),
    "by-n_heads": Exhibit(redraws="7", claims=("head_count_does_not",)),
    "seed-ranges": Exhibit(redraws="10", claims=("seeds_matter_equally",)),
    "training": Exhibit(redraws="12", claims=("pass_through_first_symbol",)),
    "convergence": Exhibit(redraws="11", claims=("all_converge", "nested_settles_later")),
    "shallow-training": Exhibit(redraws="3"),
    "outset": Exhibit(claims=("false_at_the_outset",)),
    "lookalikes": Exhibit(claims=("deep_lookalikes",)),
    "head-examples": Exhibit(redraws="4a, W1"),
    "head-types": Exhibit(redraws="4b"),
    "head-census": Exhibit(redraws="13", claims=("decay_promotes_twins",)),
    "types-by-depth": Exhibit(redraws="15"),
    "types-by-setting": Exhibit(redraws="16", claims=("id_heads_predict",)),
    "ood-types": Exhibit(redraws="14", claims=("ood_heads_predict",)),
    "head-layers": Exhibit(claims=("none_in_first_layer",)),
    "subtypes": Exhibit(claims=("subtype_shares", "roles_change")),
    "workshop-types": Exhibit(redraws="W2"),
    "workshop-census": Exhibit(redraws="W4"),
    "bracket-heads": Exhibit(
        claims=("counting_needs_no_bracket_heads", "bracket_heads_and_first_symbol")
    ),
    "ablation": Exhibit(redraws="5", claims=("ablation_hurts_violation", "ablation_helps_twins")),
    "ablation-changes": Exhibit(redraws="19", claims=("id_barely_moves",)),
    "ablation-strongest": Exhibit(redraws="17", claims=("single_head_agrees",)),
    "ablation-id-ood": Exhibit(claims=("effects_correlate_weakly",)),
    "ablation-id-typed": Exhibit(redraws="18", claims=("ablation_hurts_id_typed",)),
    "workshop-ablation": Exhibit(redraws="W3"),
}
"""By the key of each figure of the report."""
EXHIBIT_OF = {claim: key for key, exhibit in FIGURES.items() for claim in exhibit.claims}
"""From the key of a claim to the key of the figure that bears on the claim."""


def first_evaluations(pop: Population) -> pd.DataFrame:
    """Each run's first evaluation after training starts, if it is within 10,000 examples."""
    return dynamics.first_evaluations(trajectories(pop))


def outset(pop: Population) -> go.Figure:
    """The share of OOD strings that each barely trained model calls False."""
    title = "OOD strings called False at the first evaluation"
    figure = canvas(title, "Layers (models)", "Share called False")
    for level in run_levels(pop, "n_layers", first_evaluations(pop)):
        add_swarm(figure, level, "ood_accuracy")  # Every OOD string's label is False.
    add_level_line(figure, y=0.5)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), "No run was evaluated so early.")


def saved_steps(pop: Population) -> pd.DataFrame:
    """The evaluations at which a run's weights were saved."""
    return dynamics.at_checkpoints(pop, trajectories(pop))


def lookalikes(pop: Population) -> go.Figure:
    """Each checkpoint's OOD accuracy against its agreement with FIRST-SYMBOL."""
    title = "Checkpoints: OOD accuracy, and agreement with FIRST-SYMBOL"
    figure = canvas(title, "OOD accuracy", "Agreement with FIRST-SYMBOL")
    add_runs(figure, pop, saved_steps(pop), "ood_accuracy", "first_symbol_agreement", "n_layers")
    if shares_strings(pop):
        accuracy = rule_accuracy(pop, "first-symbol")
        add_guide(figure, [accuracy, accuracy], SHARE_RANGE)
    figure.update_traces(marker_size=6).update_xaxes(range=SHARE_RANGE)
    figure.update_layout(legend_title="Layers (checkpoints)")
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), NO_RUNS)


def layers(pop: Population) -> go.Figure:
    """Every head's hierarchical score on ID strings, by layer."""
    figure = canvas("Hierarchical heads, by layer", "Layer, from 0 (heads)", "Score on ID strings")
    for layer, rows in pop.final_heads.query("split == 'id'").groupby("layer"):
        add_swarm(figure, Level(str(layer), colour("hierarchical"), rows), "hierarchical")
    add_level_line(figure, TYPE_THRESHOLD)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), NO_RUNS)


def subtype_counts(pop: Population) -> pd.DataFrame:
    """Our counts beside the published shares.

    The first rows count models by the subtypes of their hierarchical heads. The last two count
    heads that change role between ID and OOD strings.
    """
    models = head_presence(pop).query("hierarchical")
    heads = role_changes(pop).query("id_hierarchical")
    twin_heads = heads[heads["id_twin_matching"]]

    def row(group: str, is_member: pd.Series, published: float) -> tuple[str, int, int, float]:
        return group, is_member.sum(), len(is_member), published

    rows = [
        row(written(subtype), models["subtype"] == subtype, published)
        for subtype, published in PUBLISHED_SUBTYPES.items()
    ]
    rows.append(row("stop being hierarchical", ~heads["ood_hierarchical"], PUBLISHED_STOPPING))
    rows.append(row("twin to violation", twin_heads["ood_violation"], PUBLISHED_SWITCHING))
    return pd.DataFrame(rows, columns=["Group", "Count", "Out of", "Published"])


def _add_share_bars(figure: go.Figure, rows: pd.DataFrame, col: int) -> None:
    """In panel `col`, a published and a measured bar for each of these rows of `subtype_counts`."""
    places = [
        f"{group}<br>({count} of {total})"
        for group, count, total in zip(rows["Group"], rows["Count"], rows["Out of"], strict=True)
    ]
    measured = rows["Count"] / rows["Out of"]
    for name, shares, paint in (
        ("Published", rows["Published"], GREY),
        ("Measured", measured, LEVELS[2]),
    ):
        bars = go.Bar(x=places, y=shares.tolist(), name=name, marker_color=paint)
        figure.add_trace(bars.update(showlegend=col == 1, legendgroup=name), row=1, col=col)


def subtypes(pop: Population) -> go.Figure:
    """The shares of `subtype_counts`, beside the paper's."""
    table = subtype_counts(pop)
    panels = ["Subtypes that a model has, ID", "Heads that change role OOD"]
    figure = canvas("Subtypes of hierarchical heads", x="", y="Share", panels=panels)
    if table["Out of"].any():
        n_subtypes = len(PUBLISHED_SUBTYPES)
        _add_share_bars(figure, table[:n_subtypes], col=1)
        _add_share_bars(figure, table[n_subtypes:], col=2)
    figure.update_yaxes(tickformat=".0%")
    return note_if_empty(figure, "No model has an ID hierarchical head.")
