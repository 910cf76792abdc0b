"""The tables of `analysis` that a report draws from, and offers as CSV."""

import pandas as pd

from workbench import analysis
from workbench.analysis.ablation import usual_convention
from workbench.analysis.runs import shares_strings
from workbench.analysis.thresholds import min_layers_to_compare
from workbench.population.population import Population
from workbench.viz.dynamics import has_history
from workbench.viz.rules import seed_triples

Tables = dict[str, pd.DataFrame]
"""Tables by name. The name is also that of the CSV file."""


def with_final_heads_only(pop: Population) -> Population:
    """The population without the heads of earlier checkpoints, which most tables would sift out.

    `pop.curves` and `pop.ablations` are read now, so that all such copies share those tables.
    """
    return pop.with_tables(heads=pop.final_heads, curves=pop.curves, ablations=pop.ablations)


def _ablation_effects(pop: Population) -> pd.DataFrame:
    """`analysis.ablation_effects`, in which a run that never learned the task is not `lost_task`.

    The page counts such runs apart, and the tables must agree with the page.
    """
    effects = analysis.ablation_effects(pop)
    return effects.assign(lost_task=effects["lost_task"] & effects["learned"])


def analysis_tables(with_history: Population) -> Tables:
    """The report's general tables, as far as the population can fill them.

    The map of models, the papers' claims and the forecasts are slow, and are added later.
    """
    pop = with_final_heads_only(with_history)
    tables = {
        "runs": pop.runs,
        "head_census": analysis.head_census(pop, usual_convention(pop)),
        "ablation_effects": _ablation_effects(pop),
        "targeted_summary": analysis.targeted_summary(pop),
    }
    if shares_strings(pop):
        tables["baselines"] = pop.baselines
    if not pop.has_ood:
        return tables
    if has_history(pop, "ood"):
        timing = analysis.head_emergence if pop.task.head_types else analysis.convergence_times
        tables["convergence_and_head_emergence"] = timing(with_history)
    return tables | {
        "factor_tests": analysis.factor_tests(pop),
        "seed_ranges": seed_triples(pop),
        "role_changes": analysis.role_changes(pop),
        "threshold_sweep": analysis.threshold_sweep(pop, min_layers=min_layers_to_compare(pop)),
        "effect_correlations": analysis.effect_correlations(pop),
    }
