"""How the head-type results move with the score that a type needs."""

from collections.abc import Sequence

import pandas as pd

from workbench.analysis.ablation import ablation_effects, tally
from workbench.analysis.heads import Convention, head_presence, own_heads, scored_types
from workbench.analysis.stats import mann_whitney, mean, rank_biserial
from workbench.data.criteria import FEWEST_RUNS
from workbench.population.population import Population

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
_COLUMNS = ["n_models", "n_with", "rank_biserial", "p_value", "ood_change", "decay_gap"]
_COLUMNS += ["id_change", "n_lost", "n_unlearned"]


def depths_with_types(pop: Population) -> int:
    """The fewest layers worth comparing by head type: 2 if only deeper models have a head of the
    task's first type, since the effect of depth would otherwise pass for the head's."""
    table, first = head_presence(pop), (pop.task.featured_types or pop.head_types)[:1]
    depths = table.loc[table[first].any(axis=1), "n_layers"]
    return 2 if len(depths) and depths.min() > 1 else 1


def threshold_sweep(
    pop: Population,
    thresholds: Sequence[float] = THRESHOLDS,
    splits: Sequence[str] = ("id", "ood"),
    *,
    min_layers: int = 2,
) -> pd.DataFrame:
    """A row per split, threshold and head type, over the models with at least `min_layers`.

    `n_with` have such a head. `rank_biserial` and `p_value` compare their OOD accuracy with the
    others'. `ood_change` is their mean change under uniform ablation of all heads, without the
    `n_unlearned` that never learned the task and the `n_lost` that lose it; `id_change` includes
    the latter. `decay_gap` is the share that has one with decay, minus the share without.
    """
    pop.require_ood("Relating head types to OOD accuracy")
    deep, rows = pop.query(f"n_layers >= {min_layers}"), []
    for split in splits:
        names = scored_types(pop, split)
        table = ablation_effects(deep, convention=Convention(split=split))
        accuracy, decay = (table[name].to_numpy() for name in ("ood_accuracy", "weight_decay"))
        heads = own_heads(deep, split)
        best = heads.groupby("run_id")[names].max().reindex(table["run_id"])
        for threshold in thresholds:
            Convention(split=split, threshold=threshold)  # Refuses one that is out of range.
            for name in names:
                has = best[name].to_numpy() >= threshold
                row = {"split": split, "threshold": threshold, "head_type": name}
                row |= tally(table[has]) | {"n_models": len(has), "n_with": has.sum()}
                if len(has) >= FEWEST_RUNS:
                    row["rank_biserial"] = rank_biserial(accuracy, has)
                    row["p_value"] = mann_whitney(accuracy, has)
                rows.append(row | {"decay_gap": mean(has[decay > 0]) - mean(has[decay == 0])})
    return pd.DataFrame(rows, columns=["split", "threshold", "head_type", *_COLUMNS])
