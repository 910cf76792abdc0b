"""Sentences about figures, from the same tables as the figures."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from workbench import analysis
from workbench.analysis import Convention
from workbench.analysis.stats import pearson
from workbench.interpret.modes import MODES
from workbench.population.population import Population

NOTHING = "This population has no models for this figure."


def _listed(lead: str, parts: Iterable[str]) -> str:
    text = "; ".join(parts)
    return f"{lead}: {text}." if text else NOTHING


def _name(head_type: str) -> str:
    return head_type.replace("_", "-")


def verdict(claim: pd.Series) -> str:
    if claim["verdict"] == "not testable":
        return f"Not testable: {claim['reason']}."
    return f"{claim['verdict'].capitalize()}: {claim['measured']}."


def depths(pop: Population) -> str:
    groups = pop.runs.groupby("n_layers")["rule"]
    parts = (
        f"{rules.mode()[0]} at depth {depth} ({rules.value_counts().max()} of {len(rules)})"
        for depth, rules in groups
    )
    return _listed("The commonest outcome", parts)


def phases(pop: Population) -> str:
    if not len(pop):
        return NOTHING
    passing = (analysis.first_symbol_phases(pop)["n_following"] > 0).sum()
    return (
        f"Of {len(pop)} one-layer runs without decay, {passing} follow FIRST-SYMBOL at some point "
        f"with 99% ID accuracy, and {(pop.runs['rule'] == 'first-symbol').sum()} end there."
    )


def emergence(pop: Population) -> str:
    table = analysis.head_emergence(pop).dropna(subset="appears")
    if not len(table):
        return "No run has an ID hierarchical head at any checkpoint."
    parts = [
        f"{len(table)} runs have an ID hierarchical head at some checkpoint, first at a median of "
        f"{table['appears'].median():,.0f} examples, and {table['kept'].sum()} end with one."
    ]
    for rule, runs in table.dropna(subset="ood_settled").groupby("settled_rule"):
        parts.append(
            f"Of the {len(runs)} that settle on {str(rule).upper()}, {runs['there_first'].sum()} "
            "have it at the last checkpoint up to then."
        )
    return " ".join(parts)


def census(pop: Population, convention: Convention) -> str:
    table = analysis.head_presence(pop, convention)
    names = ("violation", "non_violation", "open", "close") if len(table) else ()
    parts = (f"{_name(name)} {table[name].sum()}" for name in names)
    return _listed(f"Of {len(table)} models, those with a head of each type ({convention})", parts)


def medians(pop: Population, convention: Convention, names: list[str]) -> str:
    table = analysis.head_presence(pop, convention)
    groups = {f"with a {_name(name)} head": table[name] for name in names}
    groups["with none"] = ~table[names].any(axis=1)
    parts = (
        f"{table['ood_accuracy'][has].median():.2f} for the {has.sum()} {text}"
        for text, has in groups.items()
        if has.any()
    )
    return _listed("Median OOD accuracy of deeper models", parts)


def within_settings(pop: Population) -> str:
    if not len(pop):
        return NOTHING
    groups = analysis.head_presence(pop).groupby(["n_layers", "weight_decay", "hierarchical"])
    both = groups["ood_accuracy"].median().unstack().reindex(columns=[False, True]).dropna()
    return (
        f"Of the {len(both)} settings that have models of both kinds, those with an ID "
        f"hierarchical head have the higher median in {(both[True] > both[False]).sum()}."
    )


def thresholds(sweep: pd.DataFrame, split: str) -> str:
    table = sweep[(sweep["split"] == split) & (sweep["head_type"] == "hierarchical")]
    effect = table["rank_biserial"].dropna()
    if not len(effect):
        return f"No threshold divides the deeper models by {split.upper()} hierarchical heads."
    return (
        f"From threshold 0.5 to 0.95, deeper models with an {split.upper()} hierarchical head go "
        f"from {table['n_with'].iloc[0]} to {table['n_with'].iloc[-1]}, and the rank-biserial with "
        f"OOD accuracy stays between {effect.min():.2f} and {effect.max():.2f}."
    )


def changes(pop: Population, convention: Convention, scope: str = "all") -> str:
    groups = analysis.ablation_effects(pop, scope, convention=convention).groupby("subtype")
    # On OOD strings, twin-matching and favouring non-violations are the same thing.
    names = {"twin_matching": "non-violation"} if convention == analysis.WORKSHOP else {}
    parts = (
        f"{_name(names.get(name, name))} {group['ood_change'].mean():+.3f} ({len(group)} models)"
        for name, group in groups
    )
    return _listed("Mean change in OOD accuracy", parts)


def targeted(summary: pd.DataFrame) -> str:
    table = summary.query("split == 'ood' and mode == 'uniform'")
    parts = (
        f"{_name(row.head_type)} {row.typed_change:+.3f} against {row.control_change:+.3f} "
        f"({row.n_models} models, Wilcoxon p = {row.p_value:.2g})"
        for row in table.itertuples()
        if row.head_type in ("hierarchical", "violation", "twin_matching")
    )
    return _listed("Mean change in OOD accuracy, typed heads against controls", parts)


def modes(pop: Population) -> str:
    tables = {m: analysis.ablation_effects(pop, mode=m) for m in MODES}
    parts = (f"{m} {t['id_change'].mean():+.3f}" for m, t in tables.items() if len(t))
    r = pearson(*(tables[mode]["ood_change"].to_numpy() for mode in ("uniform", "mean")))
    likeness = "" if np.isnan(r) else f" The OOD effects of uniform and mean correlate at {r:.2f}."
    return _listed("Mean change in ID accuracy", parts) + likeness


def forecast_scores(table: pd.DataFrame, held_out: bool) -> str:
    shown = table[(table["held_out"] == held_out) & (table["models"] == "all")]
    parts = []
    for scheme, rows in shown.dropna(subset="auroc").groupby("scheme", sort=False):
        auroc = rows.set_index("predictor")["auroc"]
        best = auroc[~auroc.index.str.startswith("ours")].max()
        parts.append(f"{auroc['ours: both']:.2f} against {best:.2f} ({scheme})")
    text = _listed("AUROC of our forecaster against the best of the authors' predictors", parts)
    if held_out:
        return f"{text} This is the clean test: these init seeds had no part in our design."
    if table["held_out"].any():
        return f"{text} These schemes include the init seeds that we designed it on."
    return text


def forecast_errors(forecasts: pd.DataFrame) -> str:
    errors = (forecasts["forecast"] - forecasts["ood_accuracy"]).abs()
    groups = errors.groupby(forecasts["n_layers"])
    return _listed("Mean absolute error", (f"{g.mean():.3f} at depth {n}" for n, g in groups))
