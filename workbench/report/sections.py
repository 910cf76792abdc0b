"""The figures and numbers of each section. The words around them are in `sections.html`."""

from collections.abc import Iterator, Sequence

import pandas as pd

from workbench import analysis, viz
from workbench.analysis import ID_TYPED, OOD_TYPED, WORKSHOP, Convention
from workbench.analysis.ablation import usual_convention
from workbench.analysis.heads import scored_types
from workbench.analysis.runs import base, shares_strings
from workbench.analysis.thresholds import depths_with_types
from workbench.forecasting.scores import ForecastScores
from workbench.papers import figures
from workbench.population.population import Population
from workbench.report.estimates import Estimate, from_row, means
from workbench.report.plates import Named, Plate, draw, plain
from workbench.viz.ablation import CONTRASTED, by_type, stored_modes
from workbench.viz.dynamics import has_history, settled
from workbench.viz.factors import lines_for
from workbench.viz.heads import checked_types, usual_types
from workbench.viz.levels import main_factor, split_panels
from workbench.viz.rules import seed_triples
from workbench.viz.theme import COLUMN_TITLES, written

Plates = Iterator[tuple[str, Plate]]
Tables = dict[str, pd.DataFrame]
ALL = "all runs"
_AS_SWARMS = ("weight_decay", "n_heads", "source")


def final(pop: Population) -> Population:
    """Without the heads of earlier checkpoints, which each table would sift out again. The other
    tables are read now, so that each such copy shares them."""
    return pop.with_tables(heads=pop.final_heads, curves=pop.curves, ablations=pop.ablations)


def tables(whole: Population) -> Tables:
    """Those of `analysis` that the population can fill, but the map. Each is offered as CSV."""
    pop = final(whole)
    found = {
        "runs": pop.runs,
        "head_census": analysis.head_census(pop, usual_convention(pop)),
        "ablation_effects": analysis.ablation_effects(pop),
        "targeted_summary": analysis.targeted_summary(pop),
    }
    if shares_strings(pop):
        found["baselines"] = pop.baselines
    if not pop.has_ood:
        return found
    if has_history(pop, "ood"):
        timing = analysis.head_emergence if pop.task.head_types else analysis.convergence_times
        found["convergence_and_head_emergence"] = timing(whole)
    return found | {
        "factor_tests": analysis.factor_tests(pop),
        "seed_ranges": seed_triples(pop),
        "role_changes": analysis.role_changes(pop),
        "threshold_sweep": analysis.threshold_sweep(pop, min_layers=depths_with_types(pop)),
        "effect_correlations": analysis.effect_correlations(pop),
    }


def _groups(pop: Population, by: Sequence[str], table: pd.DataFrame | None = None) -> Tables:
    panels = split_panels(pop, list(dict.fromkeys(by)), table)
    return {plain(name) or ALL: rows for name, rows in panels.items()}


def _per_run(pop: Population, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    names = dict.fromkeys(["run_id", *pop.factors, *columns])
    table = table[[name for name in names if name in table]]
    named = table.columns.intersection(["rule", "settled_rule", "head_type"])
    table = table.assign(**{n: [written(value, pop.task) for value in table[n]] for n in named})
    return table if pop.task.has_rules else table.drop(columns="rule", errors="ignore")


def accuracy(who: Named) -> Plates:
    pop = who.value
    by = ["n_layers", main_factor(pop)]
    numbers = means(pop, "id_accuracy", _groups(pop, [name for name in by if name in pop.factors]))
    yield "id-accuracy", draw(viz.accuracy_by_factor, who, split="id").of(numbers)
    if not has_history(pop, "ood"):
        rows = _per_run(pop, pop.runs, "id_accuracy", "learned")
        yield "learning", draw(viz.learning_curves, who).of(rows)


def rule_counts(who: Named) -> Plate:
    pop, table = who.value, analysis.rule_counts(who.value)
    names = {f"n_{rule}": written(rule, pop.task) for rule in pop.task.outcomes}
    table = table[[*table.columns[: len(pop.factors)], "n_models", *names]]
    return draw(viz.rule_counts, who).of(table.rename(columns=names))


def _map(who: Named, colour: str, found: Tables) -> Plate:
    clusters = found.get("rule_clusters")
    rows = base(who.value) if clusters is None else clusters
    plate = draw(viz.rule_map, who, colour, clusters=Named("", clusters))
    return plate.of(_per_run(who.value, rows, "rule", "ood_accuracy", "x", "y"))


def behaviour(who: Named, found: Tables) -> Plates:
    pop = who.value
    if pop.task.has_rules:
        yield "rule-counts", rule_counts(who)
    yield "rule-map", _map(who, "rule" if pop.task.has_rules else "ood_accuracy", found)
    numbers = means(pop, "ood_accuracy", _groups(pop, ["n_layers"]))
    yield "histograms", draw(viz.accuracy_histograms, who).of(numbers)


def _correlations(who: Named, column: str) -> Plate:
    rows = analysis.against_ood(who.value, column).to_dict("records")
    numbers = [from_row("spearman", row["scope"], row, "spearman") for row in rows]
    return draw(viz.against_ood, who, column).of(numbers)


def _by_factor(who: Named, factor: str, swarm: bool) -> Plate:
    pop = who.value
    by = ["n_layers"] if swarm else lines_for(pop, factor)
    numbers = means(pop, "ood_accuracy", _groups(pop, [*by, factor]))
    return draw(viz.accuracy_by_factor if swarm else viz.accuracy_against, who, factor).of(numbers)


def factors(who: Named, found: Tables) -> Plates:
    pop, effects = who.value, analysis.factor_effects(who.value)
    numbers = []
    for row in effects.to_dict("records"):
        name = f"{COLUMN_TITLES.get(row['factor'], row['factor'])}, {row['high']} against "
        numbers.append(from_row("rank_biserial", name + row["low"], row, "rank_biserial"))
    yield "factor-effects", draw(viz.factor_effects, who, effects=Named("", effects)).of(numbers)
    names = [name for name in pop.factors if name != "n_layers"] or pop.factors
    for name in names + ["source"] * ("source" in pop.runs and "source" not in pop.measured):
        yield f"by-{name}", _by_factor(who, name, name in _AS_SWARMS)
    for n, column in enumerate((name for name in pop.measured if name in pop.runs), 1):
        if numeric := pd.api.types.is_numeric_dtype(pop.runs[column]):
            yield f"column-{n}", _correlations(who, column)
        if not (numeric and pop.factors):  # With no grid, such a column stands in for one.
            yield f"by-column-{n}", _by_factor(who, column, swarm=not numeric)
    triples = found["seed_ranges"]
    plate = draw(viz.seed_ranges, who, triples=Named("", triples))
    yield "seed-ranges", plate.of(triples.replace({"varied": COLUMN_TITLES}))


def training(who: Named, found: Tables) -> Plates:
    pop, times = who.value, found["convergence_and_head_emergence"]
    rows = _per_run(pop, times, "id_accuracy", "ood_accuracy")
    yield "training", draw(viz.training_heatmap, who).of(rows)
    if pop.task.has_rules:
        by_rule = settled(pop, times).groupby("settled_rule")
        groups = {f"settle on {written(rule, pop.task)}": runs for rule, runs in by_rule}
        numbers = means(pop, "id_converged", groups) + means(pop, "ood_settled", groups)
        yield "convergence", draw(viz.convergence, who).of(numbers)
    if pop.task.has_rules and pop.task.head_types:
        rows = _per_run(
            pop, settled(pop, times, "appears"), "appears", "ood_settled", "settled_rule"
        )
        yield "head-emergence", draw(viz.head_emergence, who).of(rows)


def _by_type(who: Named, names: list[str], convention: Convention, *by: str) -> Plate:
    pop, groups = who.value, Tables()
    for panel, runs in _groups(pop, by, analysis.head_presence(pop, convention)).items():
        for name in names:
            kind = f"{written(name, pop.task)} head" + f" ({panel})" * bool(by)
            groups |= {f"no {kind}": runs[~runs[name]], f"with {kind}": runs[runs[name]]}
    plate = draw(viz.accuracy_by_head_type, who, names, convention, *[list(by)] * bool(by))
    return plate.of(means(pop, "ood_accuracy", groups))


def _census(who: Named, names: list[str], convention: Convention) -> Plate:
    pop = who.value
    table = analysis.head_census(pop, convention, main_factor(pop))
    table = table[table["head_type"].isin(names)].drop(columns="share")
    table["head_type"] = [written(name, pop.task) for name in table["head_type"]]
    return draw(viz.head_census, who, names, convention).of(table)


def leading_types(pop: Population) -> list[str]:
    """The head types that the report tests as predictors."""
    usual = usual_types(pop, "id")
    return [name for name in usual if name not in pop.task.contrasted_types] or usual


def heads(who: Named, found: Tables) -> Plates:
    pop, convention = who.value, usual_convention(who.value)
    yield "head-examples", draw(viz.head_examples, who)
    compared = who.query("n_layers > 1") if depths_with_types(pop) > 1 else who
    if pop.has_ood and (leading := leading_types(pop)):
        yield "head-types", _by_type(compared, leading, ID_TYPED)
        yield "head-score", _correlations(compared, leading[0])
    scored = scored_types(pop, convention.split)
    others = [n for n in scored if n not in pop.task.type_names or not pop.task.featured]
    names = list(dict.fromkeys([*usual_types(pop, convention.split), *others]))
    yield "head-census", _census(compared, names, convention)
    for split in ("id", "ood") if pop.has_ood else ():
        sweep = found["threshold_sweep"]
        plate = draw(viz.threshold_curves, who, split=split, sweep=Named("", sweep))
        rows = sweep[(sweep["split"] == split) & sweep["head_type"].isin(usual_types(pop, split))]
        rows = rows.assign(head_type=[written(name, pop.task) for name in rows["head_type"]])
        yield (
            f"thresholds-{split}",
            plate.of(rows[["head_type", "threshold", "n_models", "n_with"]]),
        )


def changes(pop: Population, groups: Tables) -> list[Estimate]:
    """What ablation does to the models of each group that keep the task."""
    columns = ["id_change", "ood_change"][: 1 + pop.has_ood]
    kept = ({name: rows[rows["kept_task"]]} for name, rows in groups.items())
    return [estimate for one in kept for column in columns for estimate in means(pop, column, one)]


def _by_group(
    pop: Population, scope: str, convention: Convention, types: list[str] | None = None
) -> list[Estimate]:
    names = checked_types(pop, types, convention.split, CONTRASTED)
    groups = by_type(pop, analysis.ablation_effects(pop, scope, convention=convention), names)
    return changes(pop, {plain(level.name): level.rows for level in groups})


def ablation(who: Named, found: Tables) -> Plates:
    pop, convention = who.value, usual_convention(who.value)
    split, numbers = convention.split, _by_group(pop, "all", convention)
    rows = _per_run(pop, found["ablation_effects"], "id_change", "ood_change", "lost_task")
    yield "ablation", draw(viz.ablation_scatter, who, split=split).of(numbers)
    yield "ablation-changes", draw(viz.ablation_changes, who).of(rows)
    numbers = _by_group(pop, "strongest", convention)
    yield "ablation-strongest", draw(viz.ablation_scatter, who, "strongest", split).of(numbers)
    if pop.has_ood:
        yield "ablation-id-ood", draw(viz.effect_scatter, who).of(rows)
    if pop.has_ood and pop.head_types:
        table = analysis.targeted_effects(pop).query("split == 'ood' and mode == 'uniform'")
        table = table[table["paired"] & table["head_type"].isin(usual_types(pop, "ood"))]
        lost = table.groupby(["run_id", "head_type"])["lost_task"].transform("any")
        pairs = table.assign(kept_task=table["learned"] & ~lost).groupby(["head_type", "scope"])
        groups = {f"{written(name, pop.task)}, {scope}": rows for (name, scope), rows in pairs}
        yield "ablation-targeted", draw(viz.targeted_ablation, who).of(changes(pop, groups))
    modes = {m.replace("_", " "): analysis.ablation_effects(pop, mode=m) for m in stored_modes(pop)}
    yield "ablation-modes", draw(viz.ablation_modes, who, split).of(changes(pop, modes))


def forecast(key: str, pop: Population, who: Named) -> Plates:
    scores: ForecastScores = who.value
    for held_out, table in scores.table[scores.table["models"] == "all"].groupby("held_out"):
        measure = "auroc" if table["auroc"].notna().any() else "mae"
        table = table.rename(columns={f"{measure}_low": "ci_low", f"{measure}_high": "ci_high"})
        rows = table.dropna(subset=measure).to_dict("records")
        numbers = [from_row(measure, f"{r['scheme']}: {r['predictor']}", r, measure) for r in rows]
        plate = draw(viz.forecast_scores, who, measure, held_out=bool(held_out))
        yield key + "-held-out" * (bool(held_out) and key == "forecast"), plate.of(numbers)
    rows = _per_run(pop, scores.forecasts, "rule", "ood_accuracy", "forecast", "low", "high")
    yield f"{key}-models", draw(viz.forecast_scatter, who).of(rows)


def contests(found: list[Estimate], ours: str) -> Iterator[tuple[str, Estimate, Estimate]]:
    """Under each scheme: its name, our forecaster's score and the best baseline's, if given."""
    for own in (estimate for estimate in found if estimate.group.endswith(f": {ours}")):
        scheme = own.group.removesuffix(f": {ours}")
        others = [e for e in found if e.group.startswith(f"{scheme}: ") and ": ours" not in e.group]
        if not own.withheld and (others := [e for e in others if not e.withheld]):
            yield scheme, own, (min if own.measure == "mae" else max)(others, key=lambda e: e.value)


def papers(who: Named, lstm: Population | None, found: Tables) -> Plates:
    """The papers' figures that the general sections lack."""
    pop, sides, typed = who.value, ["violation", "non_violation"], ["hierarchical"]
    deep, shallow = who.query("n_layers > 1"), who.query("n_layers == 1 and weight_decay == 0")
    yield "depth-map", _map(who, "n_layers", found)
    both = [who] if lstm is None else [who, Named("lstm", lstm)]
    yield "architectures", draw(viz.accuracy_by_architecture, *both)
    phases = found.get("first_symbol_phases", base(pop))
    phases = phases[phases["run_id"].isin(shallow.value.runs["run_id"])]
    rows = _per_run(pop, phases, "rule", "n_following", "first_seen", "last_seen")
    yield "shallow-training", draw(viz.training_heatmap, shallow).of(rows)
    rows = _per_run(pop, figures.first_evaluations(pop), "examples_seen", "ood_accuracy")
    yield "outset", draw(figures.outset, who).of(rows)
    columns = "examples_seen", "ood_accuracy", "first_symbol_agreement"
    rows = _per_run(pop, figures.saved_steps(pop), *columns)
    yield "lookalikes", draw(figures.lookalikes, who).of(rows)
    yield "types-by-depth", _by_type(deep, typed, ID_TYPED, "n_layers")
    yield "types-by-setting", _by_type(deep, typed, ID_TYPED, "n_layers", "weight_decay")
    yield "ood-types", _by_type(deep, pop.task.contrasted_types, OOD_TYPED)
    yield "head-layers", draw(figures.layers, who)
    yield "subtypes", draw(figures.subtypes, who).of(figures.subtype_counts(pop))
    yield "workshop-types", _by_type(deep, sides, WORKSHOP)
    yield "workshop-census", _census(deep, [*sides, "open", "close"], WORKSHOP)
    yield "bracket-heads", _by_type(shallow, ["open", "close"], WORKSHOP)
    table, names = analysis.ablation_effects(pop, convention=ID_TYPED), pop.task.contrasted_types
    groups = {f"any {written(name)} head": table[table[name]] for name in names}
    numbers = changes(pop, groups | {"either": table[table[names].any(axis=1)]})
    yield "ablation-id-typed", draw(viz.ablation_changes, who, ID_TYPED).of(numbers)
    plate = draw(viz.ablation_scatter, who, "last_layer", "ood", WORKSHOP, sides)
    yield "workshop-ablation", plate.of(_by_group(pop, "last_layer", WORKSHOP, sides))
