"""Figures for the claims that the papers make only in their text."""

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.dynamics import rule_accuracy, trajectories
from workbench.analysis.heads import head_presence, role_changes
from workbench.analysis.runs import shares_strings
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.papers.claims.dynamics import OUTSET
from workbench.papers.claims.heads import PUBLISHED_ROLES, PUBLISHED_SUBTYPES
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

FIGURES = {
    "rule-counts": ("", "first_symbol_needs_no_decay"),
    "rule-map": ("2a", "clusters"),
    "histograms": ("8", "nested_needs_depth perfect_count_is_shallow"),
    "depth-map": ("9", ""),
    "architectures": ("6", "lstms_lean_nested"),
    "by-weight_decay": ("2b", "decay_shifts_accuracy shallow_decay_counts"),
    "by-n_heads": ("7", "head_count_does_not"),
    "seed-ranges": ("10", "seeds_matter_equally"),
    "training": ("12", "pass_through_first_symbol"),
    "convergence": ("11", "all_converge nested_settles_later"),
    "shallow-training": ("3", ""),
    "outset": ("", "false_at_the_outset"),
    "lookalikes": ("", "deep_lookalikes"),
    "head-examples": ("4a, W1", ""),
    "head-types": ("4b", ""),
    "head-census": ("13", "decay_promotes_twins"),
    "types-by-depth": ("15", ""),
    "types-by-setting": ("16", "id_heads_predict"),
    "ood-types": ("14", "ood_heads_predict"),
    "head-layers": ("", "none_in_first_layer"),
    "subtypes": ("", "subtype_shares roles_change"),
    "workshop-types": ("W2", ""),
    "workshop-census": ("W4", ""),
    "bracket-heads": ("", "counting_needs_no_bracket_heads bracket_heads_and_first_symbol"),
    "ablation": ("5", "ablation_hurts_violation ablation_helps_twins"),
    "ablation-changes": ("19", "id_barely_moves"),
    "ablation-strongest": ("17", "single_head_agrees"),
    "ablation-id-ood": ("", "effects_correlate_weakly"),
    "ablation-id-typed": ("18", "ablation_hurts_id_typed"),
    "workshop-ablation": ("W3", ""),
}
"""By a report's figure: the papers' figure that it redraws, and the claims that point to it."""
EXHIBIT_OF = {claim: key for key, (_, claims) in FIGURES.items() for claim in claims.split()}


def first_evaluations(pop: Population) -> pd.DataFrame:
    return trajectories(pop).query(f"0 < examples_seen <= {OUTSET}").drop_duplicates("run_id")


def outset(pop: Population) -> go.Figure:
    """The share of OOD strings that each barely trained model calls False."""
    title = "OOD strings called False at the first evaluation"
    figure = canvas(title, "Layers (models)", "Share called False")
    for level in run_levels(pop, "n_layers", first_evaluations(pop)):
        add_swarm(figure, level, "ood_accuracy")
    add_level_line(figure, 0.5)
    return note_if_empty(figure.update_yaxes(range=SHARE_RANGE), "No run was evaluated so early.")


def saved_steps(pop: Population) -> pd.DataFrame:
    saved = [(run_id, seen) for run_id in pop.runs["run_id"] for seen in pop.checkpoints(run_id)]
    return trajectories(pop).merge(pd.DataFrame(saved, columns=["run_id", "examples_seen"]))


def lookalikes(pop: Population) -> go.Figure:
    """Each checkpoint's OOD accuracy against its agreement with FIRST-SYMBOL."""
    title = "Checkpoints: OOD accuracy, and agreement with FIRST-SYMBOL"
    figure = canvas(title, "OOD accuracy", "Agreement with FIRST-SYMBOL")
    add_runs(figure, pop, saved_steps(pop), "ood_accuracy", "first_symbol_agreement", "n_layers")
    if shares_strings(pop):
        add_guide(figure, [rule_accuracy(pop, "first-symbol")] * 2, SHARE_RANGE)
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
    """Models by the subtypes of their hierarchical heads, then two counts of heads' roles."""
    models = head_presence(pop).query("hierarchical")
    heads = role_changes(pop).query("id_hierarchical")
    flags = {written(name): models["subtype"] == name for name in PUBLISHED_SUBTYPES}
    flags["stop being hierarchical"] = ~heads["ood_hierarchical"]
    flags["twin to violation"] = heads["ood_violation"][heads["id_twin_matching"]]
    rows = [(name, values.sum(), len(values)) for name, values in flags.items()]
    table = pd.DataFrame(rows, columns=["Group", "Count", "Out of"])
    return table.assign(Published=[*PUBLISHED_SUBTYPES.values(), *PUBLISHED_ROLES])


def subtypes(pop: Population) -> go.Figure:
    """The shares of `subtype_counts`, beside the paper's."""
    table = subtype_counts(pop)
    table["Measured"] = table["Count"] / table["Out of"]
    panels = {"Subtypes that a model has, ID": table[:-2], "Heads that change role OOD": table[-2:]}
    figure = canvas("Subtypes of hierarchical heads", "", "Share", list(panels))
    for col, rows in enumerate(panels.values() if table["Out of"].any() else (), 1):
        places = [f"{name}<br>({n} of {of})" for name, n, of in rows.iloc[:, :3].to_numpy()]
        for name, paint in ("Published", GREY), ("Measured", LEVELS[2]):
            bars = go.Bar(x=places, y=rows[name].tolist(), name=name, marker_color=paint)
            figure.add_trace(bars.update(showlegend=col == 1, legendgroup=name), 1, col)
    figure.update_yaxes(tickformat=".0%")
    return note_if_empty(figure, "No model has an ID hierarchical head.")
