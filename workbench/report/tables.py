"""The report's tables as CSV."""

import pandas as pd

from workbench import analysis
from workbench.population.population import Population


def report_tables(pop: Population, findings: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        "findings": findings,
        "runs": pop.runs,
        "rule_clusters": analysis.rule_clusters(pop),
        "factor_tests": analysis.factor_tests(pop),
        "seed_ranges": analysis.seed_ranges(pop),
        "convergence_and_head_emergence": analysis.head_emergence(pop),
        "first_symbol_phases": analysis.first_symbol_phases(pop),
        "head_census": analysis.head_census(pop, analysis.OOD_TYPED),
        "role_changes": analysis.role_changes(pop),
        "threshold_sweep": analysis.threshold_sweep(pop),
        "ablation_effects": analysis.ablation_effects(pop),
        "effect_correlations": analysis.effect_correlations(pop),
        "targeted_summary": analysis.targeted_summary(pop),
    }
