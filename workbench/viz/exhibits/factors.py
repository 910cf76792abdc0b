"""Exhibits about what decides the rule: settings, seeds, and the user's own measurements."""

import pandas as pd

from workbench import analysis, viz
from workbench.population.population import Population
from workbench.viz.exhibits.base import (
    Exhibit,
    Section,
    column_name,
    in_words,
    listed,
    with_interval,
)
from workbench.viz.factors import lines_for
from workbench.viz.theme import written

_AS_SWARMS = ("weight_decay", "n_heads", "source")
_SUMMARY = ["n_models", "id_accuracy", "ood_accuracy", "ci_low", "ci_high", "lowest", "highest"]
SWARM = "Each dot is a model, and each box spans the middle half of its group."


def _clear(effects: pd.DataFrame) -> pd.DataFrame:
    """With a few pairs that all agree, the interval has no width: so p must be small too."""
    return effects[(effects["ci_low"] * effects["ci_high"] > 0) & (effects["p_value"] < 0.05)]


def _effects(pop: Population, table: pd.DataFrame) -> Exhibit:
    how = (
        "Each row compares two values of a setting, in pairs of runs whose other settings are "
        "equal. The point is the share of pairs in which the first value gives higher OOD "
        "accuracy, minus the share in which it gives lower. Opposite effects at two depths cancel "
        "here."
    )
    lead = "The interval leaves out 0, with p < 0.05, for "
    shows = listed(lead, map(column_name, _clear(table)["factor"]), ", ")
    shows = shows or "No effect has both an interval that leaves out 0, and p < 0.05."
    figure = viz.factor_effects(pop, table)
    return Exhibit("factor-effects", figure, how, shows, in_words(pop, table))


def _by_factor(pop: Population, factor: str, key: str, swarm: bool) -> Exhibit:
    if swarm:
        figure, how, by = viz.accuracy_by_factor(pop, factor), SWARM, ["n_layers"]
    else:
        figure, by = viz.accuracy_against(pop, factor), lines_for(pop, factor)
        how = (
            "Faint dots are single models. Where a dotted line drops, they have lost or never "
            "learned the task, and their OOD accuracy says little about a rule."
        )
    table = analysis.rule_counts(pop, [*by, factor])
    column = factor if f"by_{factor}" not in table else f"by_{factor}"
    table = table[[*by, column, *_SUMMARY]]
    known = table.dropna(subset=column)

    def change(rows: pd.DataFrame) -> str:
        ends = (
            f"{r['ood_accuracy']:.2f} at {written(r[column])}"
            for _, r in rows.iloc[[0, -1]].iterrows()
        )
        where = ", ".join(f"{column_name(name)} {written(rows[name].iloc[0])}" for name in by)
        return f"from {' to '.join(ends)}" + f" ({where})" * bool(by)

    lines = [rows for _, rows in known.groupby(by, dropna=False)] if by else [known]
    lead = f"By {column_name(factor)}, mean OOD accuracy goes "
    return Exhibit(key, figure, how, listed(lead, (change(r) for r in lines if len(r) > 1)), table)


def _seed_ranges(pop: Population, table: pd.DataFrame) -> Exhibit:
    how = (
        "Each dot is three runs that differ only in data order, or only in their initial weights. "
        "Its height is the gap between their highest and lowest OOD accuracy."
    )
    names, means = {"init_seed": "inits", "shuffle_seed": "data orders"}, table.groupby("varied")
    parts = (f"{rows['range'].mean():.2f} over {names[varied]}" for varied, rows in means)
    shows = listed("The mean gap is ", parts, " and ")
    return Exhibit("seed-ranges", viz.seed_ranges(pop), how, shows, table)


def correlations(table: pd.DataFrame) -> str:
    """The two rows of `against_ood`, as the end of a sentence."""
    overall, within = (with_interval(table.iloc[n], "spearman") for n in (0, 1))
    if table["n_settings"].iloc[0] == 1:
        return f"{overall}, all in one setting"
    if note := table["note"].iloc[1]:
        return f"{overall} over all runs; within settings there is none, as {note}"
    return f"{overall} over all runs, and {within} among runs with equal settings"


def against_ood(pop: Population, column: str, key: str) -> Exhibit:
    table = analysis.against_ood(pop, column)
    how = (
        "Each dot is a model. The second panel takes each setting's mean away, so a slope that is "
        "left there is not explained by the settings. The third gives both correlations."
    )
    shows = f"Spearman's correlation with OOD accuracy is {correlations(table)}."
    return Exhibit(key, viz.against_ood(pop, column), how, shows, table)


def _own_columns(pop: Population) -> list[Exhibit]:
    exhibits = []
    for n, column in enumerate((name for name in pop.measured if name in pop.runs), 1):
        numeric = pd.api.types.is_numeric_dtype(pop.runs[column])
        if numeric:
            exhibits.append(against_ood(pop, column, f"column-{n}"))
        if not (numeric and pop.factors):  # With no grid, such a column stands in for one.
            exhibits.append(_by_factor(pop, column, f"by-column-{n}", swarm=not numeric))
    return exhibits


def _answer(pop: Population, effects: pd.DataFrame) -> str:
    spans = pop.runs.groupby(pop.settings, dropna=False)["ood_accuracy"].agg(["min", "max"])
    low, high = spans.iloc[(spans["max"] - spans["min"]).argmax()]
    span = f"runs from {low:.2f} to {high:.2f}"
    if not len(effects := effects.dropna(subset="variance_explained")):
        return f"{'No setting varies, and ' * (not pop.factors)}OOD accuracy {span}."
    top = effects.loc[effects["variance_explained"].idxmax()]
    luck = f"; with the settings held equal, that accuracy still {span}" * bool(high > low)
    luck = ", though no setting's effect is clear of chance" * _clear(effects).empty + luck
    return (
        f"Of the settings that vary, {column_name(top['factor'])} explains the most variance in "
        f"OOD accuracy ({top['variance_explained']:.0%}){luck}."
    )


def section(pop: Population, ranges: pd.DataFrame) -> Section:
    effects = analysis.factor_effects(pop)
    factors = [name for name in pop.factors if name != "n_layers"] or pop.factors
    factors = factors + ["source"] * ("source" in pop.runs and "source" not in pop.measured)
    exhibits = [
        _effects(pop, effects),
        *(_by_factor(pop, name, f"by-{name}", name in _AS_SWARMS) for name in factors),
        _seed_ranges(pop, ranges),
        *_own_columns(pop),
    ]
    varying = listed("These settings vary: ", map(column_name, pop.factors), ", ")
    own = listed(" Your own columns follow: ", (n for n in pop.measured if n in pop.runs), ", ")
    introduction = (varying or "No setting varies among these runs.") + own
    return Section("factors", "What decides them", introduction, _answer(pop, effects), exhibits)
