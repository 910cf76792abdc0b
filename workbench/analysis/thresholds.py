"""How the head-type results move with the score that a type needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.analysis.ablation import ablation_effects, tally
from workbench.analysis.heads import Convention, head_presence, own_heads, scored_types
from workbench.analysis.stats import mann_whitney, mean, rank_biserial
from workbench.data.criteria import FEWEST_RUNS
from workbench.population.population import Population

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
_COLUMNS = [
    *("split", "threshold", "head_type", "n_models", "n_with", "rank_biserial", "p_value"),
    *("ood_change", "decay_gap", "id_change", "n_lost", "n_unlearned"),
]


def min_layers_to_compare(pop: Population) -> int:
    """The fewest layers that a model should have to be compared by its head types.

    The result is 2 if only deeper models have a head of the task's main type on ID strings, because
    the effect of depth would then pass for the head's. Otherwise it is 1.
    """
    runs = head_presence(pop)
    main_type_if_any = (pop.task.featured_types or pop.head_types)[:1]
    has_main_type = runs[main_type_if_any].any(axis=1)
    depths = runs.loc[has_main_type, "n_layers"]
    return 2 if len(depths) and depths.min() > 1 else 1


def _results(effects: pd.DataFrame, has_head: Bool[np.ndarray, "run"]) -> dict[str, Any]:
    """One row of `threshold_sweep`. `has_head` has a flag for each row of `effects`.

    The ablation results are of the runs with the head. `rank_biserial` and `p_value` compare those
    runs' OOD accuracy with the other runs', and are left out if there are too few runs in all.
    """
    accuracy = effects["ood_accuracy"].to_numpy()
    decay = effects["weight_decay"].to_numpy()
    results = tally(effects[has_head])
    results["n_models"] = len(has_head)  # `tally` counted only those with the head.
    results["n_with"] = has_head.sum()
    results["decay_gap"] = mean(has_head[decay > 0]) - mean(has_head[decay == 0])
    if len(has_head) >= FEWEST_RUNS:
        results["rank_biserial"] = rank_biserial(accuracy, has_head)
        results["p_value"] = mann_whitney(accuracy, has_head)
    return results


def _require_valid_threshold(threshold: float) -> None:
    """Refuse a threshold that a `Convention` would refuse, with the same message."""
    Convention(split="id", threshold=threshold)


def threshold_sweep(
    pop: Population,
    thresholds: Sequence[float] = THRESHOLDS,
    splits: Sequence[str] = ("id", "ood"),
    *,
    min_layers: int = 2,
) -> pd.DataFrame:
    """A row per split, threshold and head type, over the models with at least `min_layers`.

    `n_with` counts the models that have such a head. `rank_biserial` and `p_value` compare their
    OOD accuracy with the others'. `ood_change` is their mean change under uniform ablation of all
    heads. That mean leaves out the `n_unlearned` that never learned the task and the `n_lost` that
    lose the task, while `id_change` includes the `n_lost`. `decay_gap` is the share of models with
    decay that have such a head, minus that share among the models without decay.
    """
    pop.require_ood("Relating head types to OOD accuracy")
    deep_enough = pop.query(f"n_layers >= {min_layers}")
    rows = []
    for split in splits:
        names = scored_types(pop, split)
        effects = ablation_effects(deep_enough, convention=Convention(split=split))
        heads = own_heads(deep_enough, split)
        best_scores = heads.groupby("run_id")[names].max().reindex(effects["run_id"])
        for threshold in thresholds:
            _require_valid_threshold(threshold)
            for name in names:
                has_head = best_scores[name].to_numpy() >= threshold
                keys = {"split": split, "threshold": threshold, "head_type": name}
                rows.append(keys | _results(effects, has_head))
    return pd.DataFrame(rows, columns=_COLUMNS)
