"""Figures for the claims that the papers make only in their text."""

import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.dynamics import rule_accuracy, trajectories
from workbench.analysis.heads import head_presence, role_changes
from workbench.analysis.runs import shares_strings
from workbench.data.criteria import FOLLOWS_LATER_RULE
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.papers.claims.dynamics import OUTSET
from workbench.papers.claims.heads import PUBLISHED_ROLES, PUBLISHED_SUBTYPES
from workbench.population.population import Population
from workbench.viz.exhibits.base import Exhibit, listed, per_run
from workbench.viz.exhibits.factors import SWARM
from workbench.viz.levels import Level, run_levels
from workbench.viz.parts import NO_RUNS, add_guide, add_runs, add_swarm, canvas, note_if_empty
from workbench.viz.theme import GREY, LEVELS, SHARE_RANGE, colour, written


def _level_line(figure: go.Figure, y: float) -> None:
    figure.add_hline(y, line={"color": GREY, "dash": "dash", "width": 1}, layer="below")


def outset(pop: Population) -> Exhibit:
    steps = trajectories(pop).query(f"0 < examples_seen <= {OUTSET}").drop_duplicates("run_id")
    title = "OOD strings called False at the first evaluation"
    figure = canvas(title, "Layers (models)", "Share called False")
    for level in run_levels(pop, "n_layers", steps):
        add_swarm(figure, level, "ood_accuracy")
    _level_line(figure, 0.5)
    how = f"{SWARM} Above the dashed line, a barely trained model calls most OOD strings False."
    shows = f"{(steps['ood_accuracy'] > 0.5).sum()} of {len(steps)} are above it."
    note_if_empty(figure.update_yaxes(range=SHARE_RANGE), "No run was evaluated so early.")
    return Exhibit(
        "outset", figure, how, shows, per_run(pop, steps, "examples_seen", "ood_accuracy")
    )


def lookalikes(pop: Population) -> Exhibit:
    x, y = "ood_accuracy", "first_symbol_agreement"
    saved = [(run_id, seen) for run_id in pop.runs["run_id"] for seen in pop.checkpoints(run_id)]
    steps = trajectories(pop).merge(pd.DataFrame(saved, columns=["run_id", "examples_seen"]))
    title = "The accuracy of FIRST-SYMBOL is not the rule itself"
    figure = canvas(title, "OOD accuracy", "Agreement with FIRST-SYMBOL")
    add_runs(figure, pop, steps, x, y, "n_layers")
    if shares_strings(pop):
        add_guide(figure, [rule_accuracy(pop, "first-symbol")] * 2, SHARE_RANGE)
    figure.update_traces(marker_size=6).update_xaxes(range=SHARE_RANGE)
    how = (
        "Each point is a saved checkpoint. Those on the dashed line have the OOD accuracy of "
        "FIRST-SYMBOL, but only those at the top judge the strings as it does."
    )
    follows = steps[y] >= FOLLOWS_LATER_RULE
    parts = (
        f"{level.rows[y].ge(FOLLOWS_LATER_RULE).sum()} at depth {level.name}"
        for level in run_levels(pop, "n_layers", steps)
    )
    shows = listed(f"{follows.sum()} agree with it on 95% of strings: ", parts, ", ")
    note_if_empty(figure.update_yaxes(range=SHARE_RANGE), NO_RUNS)
    return Exhibit("lookalikes", figure, how, shows, per_run(pop, steps, "examples_seen", x, y))


def layers(pop: Population) -> Exhibit:
    heads = pop.final_heads.query("split == 'id'")
    figure = canvas("Hierarchical heads, by layer", "Layer, from 0 (heads)", "Score on ID strings")
    for layer, rows in heads.groupby("layer"):
        add_swarm(figure, Level(str(layer), colour("hierarchical"), rows), "hierarchical")
    _level_line(figure, TYPE_THRESHOLD)
    scores = heads.groupby("layer")["hierarchical"]
    typed = scores.agg(lambda values: (values >= TYPE_THRESHOLD).sum()).astype(int)
    table = pd.DataFrame({"Heads": scores.size(), "Hierarchical": typed, "highest": scores.max()})
    how = "Each dot is one head of one model. On or above the dashed line, it is hierarchical."
    shows = listed("That is so for ", (f"{n} in layer {layer}" for layer, n in typed.items()), ", ")
    note_if_empty(figure.update_yaxes(range=SHARE_RANGE), NO_RUNS)
    return Exhibit("head-layers", figure, how, shows, table.reset_index())


def shares(pop: Population) -> Exhibit:
    models, heads = (
        head_presence(pop).query("hierarchical"),
        role_changes(pop).query("id_hierarchical"),
    )
    flags = {written(name): models["subtype"] == name for name in PUBLISHED_SUBTYPES}
    flags["stop being hierarchical"] = ~heads["ood_hierarchical"]
    flags["twin to violation"] = heads["ood_violation"][heads["id_twin_matching"]]
    table = pd.DataFrame(
        {
            "group": list(flags),
            "Published": [*PUBLISHED_SUBTYPES.values(), *PUBLISHED_ROLES],
            "Measured": [values.mean() for values in flags.values()],
            "Out of": [len(values) for values in flags.values()],
        }
    )
    panels = {"Subtypes that a model has, ID": table[:-2], "Heads that change role OOD": table[-2:]}
    figure = canvas("Subtypes of hierarchical heads", "", "Share", list(panels))
    for col, rows in enumerate(panels.values() if len(models) else (), 1):
        for name, paint in ("Published", GREY), ("Measured", LEVELS[2]):
            bars = go.Bar(
                x=rows["group"].tolist(), y=rows[name].tolist(), name=name, marker_color=paint
            )
            figure.add_trace(bars.update(showlegend=col == 1, legendgroup=name), 1, col)
        figure.update_xaxes(categoryarray=rows["group"].tolist(), col=col)
    how = (
        "Grey bars are the paper's shares, and blue ones this population's. On the left they are "
        "of models with an ID hierarchical head; on the right, of hierarchical and of "
        "twin-matching heads."
    )
    gap = (table["Measured"] - table["Published"]).abs().max()
    note_if_empty(figure.update_yaxes(tickformat=".0%"), "No model has an ID hierarchical head.")
    return Exhibit("subtypes", figure, how, f"The largest gap is {100 * gap:.0f} points.", table)
