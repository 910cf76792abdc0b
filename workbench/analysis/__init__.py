"""Statistics over a population. Most functions take a `Population` and return a tidy table."""

from workbench.analysis.ablation import (
    ablation_effects,
    ablation_summary,
    effect_correlations,
    targeted_effects,
    targeted_summary,
)
from workbench.analysis.association import against_ood
from workbench.analysis.dynamics import (
    convergence_times,
    first_symbol_phases,
    head_emergence,
    trajectories,
)
from workbench.analysis.factors import factor_effects, factor_tests, rule_counts
from workbench.analysis.heads import (
    ID_TYPED,
    OOD_TYPED,
    WORKSHOP,
    Convention,
    head_census,
    head_presence,
    role_changes,
    typed_heads,
)
from workbench.analysis.intervals import seed_interval
from workbench.analysis.rules import rule_clusters, seed_ranges
from workbench.analysis.thresholds import threshold_sweep
from workbench.data.criteria import FEWEST_RUNS, fair_accuracy, learned_bar, lost_task

__all__ = [
    "FEWEST_RUNS",
    "ID_TYPED",
    "OOD_TYPED",
    "WORKSHOP",
    "Convention",
    "ablation_effects",
    "ablation_summary",
    "against_ood",
    "convergence_times",
    "effect_correlations",
    "factor_effects",
    "factor_tests",
    "fair_accuracy",
    "first_symbol_phases",
    "head_census",
    "head_emergence",
    "head_presence",
    "learned_bar",
    "lost_task",
    "role_changes",
    "rule_clusters",
    "rule_counts",
    "seed_interval",
    "seed_ranges",
    "targeted_effects",
    "targeted_summary",
    "threshold_sweep",
    "trajectories",
    "typed_heads",
]
