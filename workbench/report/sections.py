"""The report's sections, and the tables behind them."""

import pandas as pd

from workbench import analysis
from workbench.analysis.thresholds import depths_with_types
from workbench.population.population import Population
from workbench.report.forecasts import find_scores
from workbench.viz.exhibits import ablation, factors, forecast, heads, rules, training
from workbench.viz.exhibits.base import Section


def general_tables(pop: Population) -> dict[str, pd.DataFrame]:
    timing = analysis.head_emergence if pop.task.head_types else analysis.convergence_times
    return {
        "runs": pop.runs,
        "rule_clusters": rules.clusters_of(pop),
        "factor_tests": analysis.factor_tests(pop),
        "seed_ranges": analysis.seed_ranges(pop),
        "convergence_and_head_emergence": timing(pop),
        "head_census": analysis.head_census(pop, analysis.OOD_TYPED),
        "role_changes": analysis.role_changes(pop),
        "threshold_sweep": analysis.threshold_sweep(pop, min_layers=depths_with_types(pop)),
        "ablation_effects": analysis.ablation_effects(pop),
        "effect_correlations": analysis.effect_correlations(pop),
        "targeted_summary": analysis.targeted_summary(pop),
    }


def general_sections(
    pop: Population, fresh: Population | None, tables: dict[str, pd.DataFrame]
) -> list[Section]:
    """The forecast's tables are added to `tables`."""
    scores, lacking = find_scores(pop)
    clean, lacking_clean = (None, "") if fresh is None else find_scores(pop, fresh)
    for found, end in (scores, ""), (clean, "_fresh"):
        if found:
            tables |= {f"forecast_scores{end}": found.table, f"forecasts{end}": found.forecasts}
    learned = rules.section(pop, tables["rule_clusters"])
    if fresh is not None:
        again = rules.rule_counts(fresh, "fresh-rule-counts", " with fresh seeds")
        learned.exhibits.insert(1, again)
    return [
        learned,
        factors.section(pop, tables["seed_ranges"]),
        training.section(pop),
        heads.section(pop, tables["threshold_sweep"]),
        ablation.section(pop, tables["targeted_summary"]),
        forecast.section(pop, scores, clean, "" if clean else f"{lacking} {lacking_clean}"),
    ]
