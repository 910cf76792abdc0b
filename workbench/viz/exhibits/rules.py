"""Exhibits about which rule each model learned."""

import pandas as pd

from workbench import analysis, viz
from workbench.analysis.runs import shares_strings
from workbench.data.criteria import CONVERGED, FOLLOWS, FOLLOWS_LATER_RULE
from workbench.data.task import INTERMEDIATE, UNCONVERGED
from workbench.population.population import Population
from workbench.viz.exhibits.base import Exhibit, Section, counted, listed, per_run
from workbench.viz.rules import BINS, accuracy_bins
from workbench.viz.theme import written

_VERBS = {INTERMEDIATE: ("are", "intermediate"), UNCONVERGED: ("have", "not learned the task")}


def outcomes(pop: Population) -> str:
    order = [*pop.task.listed_rules, INTERMEDIATE, UNCONVERGED]
    counts = pop.runs["rule"].value_counts().reindex(order, fill_value=0)
    words = {name: ("follow", written(name, pop.task)) for name in order} | _VERBS
    parts = (
        f"{counted(counts[name], verb)} {rest}"
        for name, (verb, rest) in words.items()
        if counts[name] or name in (pop.task.first_rule, pop.task.second_rule)
    )
    return listed(f"Of the {len(pop)} models, ", parts, ", ")


def _counts_table(pop: Population) -> pd.DataFrame:
    """`rule_counts`, with a column for each rule that some run learned."""
    names = {f"n_{rule}": written(rule, pop.task) for rule in pop.task.outcomes}
    table = analysis.rule_counts(pop)
    return table.drop(columns=[n for n in names if not table[n].any()]).rename(columns=names)


def rule_counts(pop: Population, key: str = "rule-counts", which: str = "") -> Exhibit:
    kinds = pop.runs.groupby(pop.settings, dropna=False)["rule"].nunique()
    shows = outcomes(pop)
    if 1 < len(kinds) < len(pop):
        shows += (
            f" In {(kinds > 1).sum()} of {len(kinds)} settings, the runs did not all end alike."
        )
    how = "Each bar is one setting, and its colours count its runs by the rule that they follow."
    figure = viz.rule_counts(pop)
    figure.layout.title.text += which
    return Exhibit(key, figure, how, shows, _counts_table(pop))


def clusters_of(pop: Population) -> pd.DataFrame:
    """`rule_clusters`, with no rows if the runs were tested on different strings."""
    return analysis.rule_clusters(pop) if shares_strings(pop) else pop.runs[:0].assign(x=0.0, y=0.0)


def rule_map(pop: Population, clusters: pd.DataFrame) -> Exhibit:
    how = (
        "Each point is a model, and models that judge the OOD strings alike lie close together. "
        "The axes mean nothing. Look for colours that keep to themselves: those are groups of "
        "models that agree string by string, and not only in accuracy."
    )
    table = per_run(pop, clusters, "rule", "ood_accuracy", "x", "y")
    return Exhibit("rule-map", viz.rule_map(pop, "rule", clusters), how, "", table)


def bin_counts(groups: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row per bar of a histogram of OOD accuracy, and a column per group of runs."""
    table = {"OOD accuracy": [f"{n / BINS:g} to {(n + 1) / BINS:g}" for n in range(BINS)]}
    counts = {name: accuracy_bins(runs).value_counts() for name, runs in groups.items()}
    return pd.DataFrame(
        table | {n: c.reindex(range(BINS), fill_value=0) for n, c in counts.items()}
    )


def histograms(pop: Population) -> Exhibit:
    first, second = (written(rule, pop.task) for rule in list(pop.task.rules)[:2])
    depths = dict(list(pop.runs.groupby("n_layers")))
    how = f"Bars count models by their final OOD accuracy: {second} gives 0, and {first} gives 1."
    table = bin_counts({f"Depth {depth}": runs for depth, runs in depths.items()})
    parts = (
        f"{table.iloc[counts.argmax(), 0]} at {name.lower()} ({counts.max()} of {counts.sum()})"
        for name, counts in list(table.items())[1:]
    )
    shows = listed("The tallest bar is ", parts)
    return Exhibit("histograms", viz.accuracy_histograms(pop), how, shows, table)


def section(pop: Population, clusters: pd.DataFrame) -> Section:
    later = f" A later rule needs {FOLLOWS_LATER_RULE:.0%}." * bool(pop.task.later_rules)
    introduction = (
        f"A model has learned the task if its ID accuracy is at least {CONVERGED:.0%}; otherwise "
        f"it is {UNCONVERGED}. It follows one of the first two rules if it also agrees with that "
        f"rule on {FOLLOWS:.0%} of the OOD strings.{later} An {INTERMEDIATE} model has learned the "
        "task and follows no rule. A setting is a group of runs that differ only in their seeds."
    )
    exhibits = [rule_counts(pop), rule_map(pop, clusters), histograms(pop)]
    return Section("rules", "Rules learned", introduction, outcomes(pop), exhibits)
