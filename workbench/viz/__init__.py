"""Figures. They draw the tables of `workbench.analysis` and compute no statistics.

Every figure is a plotly `Figure`: show it, restyle it, or `save` it as PNG, SVG, PDF or HTML.
"""

from workbench.viz.ablation import (
    ablation_changes,
    ablation_modes,
    ablation_scatter,
    effect_scatter,
    targeted_ablation,
)
from workbench.viz.attention import attention_strips, head_examples, pattern_heatmaps
from workbench.viz.dynamics import (
    convergence,
    head_emergence,
    learning_curves,
    training_curve,
    training_heatmap,
)
from workbench.viz.factors import accuracy_against, against_ood, factor_effects
from workbench.viz.forecast import forecast_scatter, forecast_scores
from workbench.viz.heads import accuracy_by_head_type, head_census, threshold_curves
from workbench.viz.interventions import (
    attribution,
    interpolation_path,
    intervention_effects,
    patching_map,
)
from workbench.viz.rules import (
    accuracy_by_architecture,
    accuracy_by_factor,
    accuracy_histograms,
    rule_counts,
    rule_map,
    seed_ranges,
)
from workbench.viz.saving import save
from workbench.viz.tables import to_latex
from workbench.viz.theme import TEMPLATE

__all__ = [
    "TEMPLATE",
    "ablation_changes",
    "ablation_modes",
    "ablation_scatter",
    "accuracy_against",
    "accuracy_by_architecture",
    "accuracy_by_factor",
    "accuracy_by_head_type",
    "accuracy_histograms",
    "against_ood",
    "attention_strips",
    "attribution",
    "convergence",
    "effect_scatter",
    "factor_effects",
    "forecast_scatter",
    "forecast_scores",
    "head_census",
    "head_emergence",
    "head_examples",
    "interpolation_path",
    "intervention_effects",
    "learning_curves",
    "patching_map",
    "pattern_heatmaps",
    "rule_counts",
    "rule_map",
    "save",
    "seed_ranges",
    "targeted_ablation",
    "threshold_curves",
    "to_latex",
    "training_curve",
    "training_heatmap",
]
