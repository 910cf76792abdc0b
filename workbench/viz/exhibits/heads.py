"""Exhibits about head types."""

import html

import pandas as pd

from workbench import analysis, viz
from workbench.analysis import ID_TYPED, OOD_TYPED, Convention
from workbench.analysis.factors import accuracy_summary
from workbench.analysis.heads import scored_types
from workbench.analysis.thresholds import depths_with_types
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.population.population import Population
from workbench.viz.exhibits.base import Exhibit, Section, column_name, in_words, listed
from workbench.viz.exhibits.factors import SWARM, against_ood, correlations
from workbench.viz.heads import usual_types
from workbench.viz.levels import main_factor, split_panels
from workbench.viz.theme import written


def _examples(pop: Population) -> Exhibit:
    figure, unit = viz.head_examples(pop), pop.task.alphabet.unit
    how = (
        "Each row is one head of one model, reading the string along the bottom. The darker a "
        f"{unit}, the more the head attends to it when the model gives its answer. These are the "
        "clearest heads of their types, not typical ones. Spread is how far the lowest weight in a "
        "row lies under the highest."
    )
    if pop.task.profile:
        how += f" The line on top is the string's own {pop.task.profile.name} at each {unit}."
    table = pd.DataFrame()
    if figure.data:
        strips, symbols = figure.data[-1], next(figure.select_xaxes(lambda x: x.ticktext)).ticktext
        names = [html.unescape(y.split("</b>")[0].removeprefix("<b>")) for y in strips.y]
        table = pd.DataFrame(strips.customdata.T, columns=names)
        table.insert(0, unit.capitalize(), list(map(html.unescape, symbols)), allow_duplicates=True)
    return Exhibit("head-examples", figure, how, "", table)


def _having(pop: Population, name: str) -> str:
    return "with no such head" if name == "none" else f"with type {written(name, pop.task)}"


def by_type(
    pop: Population,
    key: str,
    names: list[str],
    convention: Convention = ID_TYPED,
    by: tuple[str, ...] = (),
    whose: str = "",
) -> Exhibit:
    """OOD accuracy with and without each type. `whose` is a sentence on which models these are."""
    rows, parts = [], []
    for panel, runs in split_panels(pop, by, analysis.head_presence(pop, convention)).items():
        groups = {"none": runs[~runs[names].any(axis=1)]} | {n: runs[runs[n]] for n in names}
        medians = {name: g["ood_accuracy"].median() for name, g in groups.items() if len(g)}
        where = {"Panel": html.unescape(panel)} if by else {}
        rows += [
            where | {"group": n, "median": m} | accuracy_summary(groups[n])
            for n, m in medians.items()
        ]
        told = ", ".join(f"{m:.2f} {_having(pop, name)}" for name, m in medians.items())
        parts.append(told + f" ({html.unescape(panel)})" * bool(by))
    shows = listed("Median OOD accuracy is ", parts)
    if len(parts) > 3 and len(names) == 1:
        both = pd.DataFrame(rows).pivot(index="Panel", columns="group", values="median")
        both = both.reindex(columns=["none", *names]).dropna()
        higher = (both[names[0]] > both["none"]).sum()
        shows = (
            f"Of the {len(both)} panels with both kinds, such a head has the higher median in "
            f"{higher}."
        )
    how = f"{SWARM} Heads are typed on {convention.split.upper()} strings. {whose}"
    how += " A model with several of the types is drawn under each." * (len(names) > 1)
    figure = viz.accuracy_by_head_type(pop, names, convention, by)
    return Exhibit(key, figure, how, shows, in_words(pop, pd.DataFrame(rows)))


def census(
    pop: Population, key: str, names: list[str], convention: Convention = OOD_TYPED, whose: str = ""
) -> Exhibit:
    factor = main_factor(pop)
    table = analysis.head_census(pop, convention, by=factor)
    table = table[table["head_type"].isin(names)]
    how = (
        "Each bar is the share of models with at least one head of a type, by "
        f"{column_name(factor)}, and the number over it counts them. {whose}"
    )
    totals = table.groupby("head_type")["n_with"].sum()
    parts = (f"{written(name, pop.task)} {totals[name]}" for name in names if name in totals)
    shows = listed("Models in all: ", parts, ", ")
    return Exhibit(key, viz.head_census(pop, names, convention), how, shows, in_words(pop, table))


def _thresholds(pop: Population, sweep: pd.DataFrame, split: str) -> Exhibit:
    names = usual_types(pop, split)
    table = sweep[(sweep["split"] == split) & sweep["head_type"].isin(names)].drop(columns="split")
    how = (
        f"A head needs a score of {TYPE_THRESHOLD:g} to have a type. Each panel repeats one result "
        "for other thresholds: a level line is a result that does not hang on that choice. "
        "Prediction is positive if models with such a head have higher OOD accuracy than the rest."
    )
    effects = table.dropna(subset="rank_biserial").groupby("head_type", sort=False)["rank_biserial"]
    spans = {name: dict.fromkeys(f"{v:.2f}" for v in (e.min(), e.max())) for name, e in effects}
    parts = (f"{' to '.join(ends)} for {written(name, pop.task)}" for name, ends in spans.items())
    shows = listed("Under Prediction, the values are ", parts)
    figure = viz.threshold_curves(pop, split=split, sweep=sweep)
    return Exhibit(f"thresholds-{split}", figure, how, shows, in_words(pop, table))


def section(pop: Population, sweep: pd.DataFrame) -> Section:
    if not pop.head_types:
        introduction = "This task has no head types. wb.score_heads adds your own to a population."
        return Section("heads", "Heads", introduction, "")
    compared = pop.query(f"n_layers >= {depths_with_types(pop)}")
    whose = f"These are the {len(compared)} models with two or more layers." * (
        len(compared) < len(pop)
    )
    usual, exhibits, answer = usual_types(pop, "id"), [_examples(pop)], ""
    leading = [name for name in usual if name not in pop.task.contrasted_types] or usual
    if leading:
        name, score = written(leading[0], pop.task), against_ood(compared, leading[0], "head-score")
        score.how = f"{score.how} Scores are taken on ID strings. {whose}"
        exhibits += [by_type(compared, "head-types", leading, whose=whose), score]
        answer = (
            f"A {'deeper ' * bool(whose)}model's highest {name} head score, taken on ID strings "
            f"alone, correlates with its OOD accuracy at {correlations(score.table)}."
        )
        if score.table["spearman"].isna().all():
            answer = (
                f"The {name} head score predicts nothing here: it, or OOD accuracy, does not vary."
            )
    scored = scored_types(pop, "ood")
    added = [name for name in scored if name not in pop.task.type_names]
    counted = list(
        dict.fromkeys([*usual_types(pop, "ood"), *(added if pop.task.featured else scored)])
    )
    exhibits.append(census(compared, "head-census", counted, whose=whose))
    exhibits += [_thresholds(pop, sweep, split) for split in ("id", "ood")]
    unit = pop.task.alphabet.unit
    introduction = (
        f"A model gives its answer at the last token, EOS. A head type marks some {unit}s of each "
        "string, and a head's score is the share of strings on which, from EOS, it attends more to "
        f"every marked {unit} than to any other. A score of {TYPE_THRESHOLD:g} gives it the type. "
    )
    introduction += listed("The types are ", (written(n, pop.task) for n in pop.head_types), ", ")
    return Section("heads", "Heads", introduction, answer, exhibits)
