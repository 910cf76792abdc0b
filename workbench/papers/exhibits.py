"""What the papers add to a report's sections, and which figure bears on each claim."""

import pandas as pd

from workbench import viz
from workbench.analysis import ID_TYPED, OOD_TYPED
from workbench.analysis.dynamics import converged_lstms, first_symbol_phases
from workbench.analysis.heads import WORKSHOP
from workbench.analysis.runs import shares_strings
from workbench.data.criteria import CONVERGED
from workbench.papers import figures
from workbench.population.population import Population
from workbench.viz.exhibits import ablation, heads
from workbench.viz.exhibits.base import Exhibit, Section, listed, per_run
from workbench.viz.exhibits.rules import bin_counts
from workbench.viz.exhibits.training import HEATMAP
from workbench.viz.theme import written

_FIGURES = {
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
"""By exhibit: the papers' figure that it redraws, and the claims that point to it."""
EXHIBIT_OF = {claim: key for key, (_, claims) in _FIGURES.items() for claim in claims.split()}
_TYPES = (
    " A violation is a position where closes outnumber opens so far. A hierarchical head attends "
    "most to violations, or most to non-violations. A twin-matching head attends most to "
    "violations if the last bracket is one, and otherwise to the rest. Open and close heads are "
    "together called bracket heads. The workshop paper (W) types only the last layer, on OOD "
    "strings, with a threshold of 0.5."
)


def _depth_map(pop: Population, clusters: pd.DataFrame) -> Exhibit:
    parts = (
        f"{written(rules.mode()[0])} at depth {depth} ({rules.value_counts().max()} of "
        f"{len(rules)})"
        for depth, rules in pop.runs.groupby("n_layers")["rule"]
    )
    how = "The map of models again, coloured by depth: see which depths make up each group."
    figure, table = (
        viz.rule_map(pop, "n_layers", clusters),
        per_run(pop, clusters, "rule", "x", "y"),
    )
    return Exhibit("depth-map", figure, how, listed("The commonest outcome is ", parts), table)


def _architectures(pop: Population, lstm: Population | None) -> Exhibit:
    groups = {"transformers": pop.runs[pop.runs["id_accuracy"] >= CONVERGED]}
    if lstm is not None:
        groups["LSTMs"] = converged_lstms(lstm)
    parts = (
        f"{name} from {runs['ood_accuracy'].min():.2f} to {runs['ood_accuracy'].max():.2f}"
        for name, runs in groups.items()
        if len(runs)
    )
    how = "Bars count the models that learned the task, by their final OOD accuracy."
    figure, shows = (
        viz.accuracy_by_architecture(pop, lstm),
        listed("OOD accuracy runs for ", parts, ", and for "),
    )
    return Exhibit("architectures", figure, how, shows, bin_counts(groups))


def _shallow_training(shallow: Population) -> Exhibit:
    table, shows = shallow.runs[["run_id"]], ""
    if len(shallow) and shares_strings(shallow):
        phases = first_symbol_phases(shallow)
        table = per_run(shallow, phases, "rule", "n_following", "first_seen", "last_seen")
        shows = (
            f"{(phases['n_following'] > 0).sum()} of {len(phases)} follow FIRST-SYMBOL at some "
            f"point, and {(phases['rule'] == 'first-symbol').sum()} end there."
        )
    how = f"{HEATMAP} These are the one-layer runs without decay, where grey can be FIRST-SYMBOL."
    return Exhibit("shallow-training", viz.training_heatmap(shallow), how, shows, table)


def extend(
    sections: list[Section], pop: Population, lstm: Population | None, clusters: pd.DataFrame
) -> None:
    """Add the papers' other figures to the general sections, and say which each redraws."""
    deep, shallow = pop.query("n_layers > 1"), pop.query("n_layers == 1 and weight_decay == 0")
    deeper, sides = "These are the models with two or more layers.", ["violation", "non_violation"]
    typed, few = ["hierarchical"], "These are the one-layer models without decay."
    few += " EQUAL-COUNT models lie near 0, and FIRST-SYMBOL ones near 0.5."
    added = {
        "rules": [_depth_map(pop, clusters), _architectures(pop, lstm)],
        "training": [_shallow_training(shallow), figures.outset(pop), figures.lookalikes(pop)],
        "heads": [
            heads.by_type(deep, "types-by-depth", typed, by=("n_layers",)),
            heads.by_type(deep, "types-by-setting", typed, by=("n_layers", "weight_decay")),
            heads.by_type(deep, "ood-types", pop.task.contrasted_types, OOD_TYPED, whose=deeper),
            figures.layers(pop),
            figures.shares(pop),
            heads.by_type(deep, "workshop-types", sides, WORKSHOP, whose=deeper),
            heads.census(deep, "workshop-census", [*sides, "open", "close"], WORKSHOP, deeper),
            heads.by_type(shallow, "bracket-heads", ["open", "close"], WORKSHOP, whose=few),
        ],
        "ablation": [
            ablation.changes(pop, "ablation-id-typed", ID_TYPED),
            ablation.scatter(pop, "workshop-ablation", "last_layer", WORKSHOP, sides),
        ],
    }
    for section in sections:
        section.exhibits += added.get(section.key, [])
        section.introduction += _TYPES * (section.key == "heads")
        for exhibit in section.exhibits:
            exhibit.source = _FIGURES.get(exhibit.key, ("",))[0]


def tables(pop: Population) -> dict[str, pd.DataFrame]:
    return {"first_symbol_phases": first_symbol_phases(pop)} if shares_strings(pop) else {}
