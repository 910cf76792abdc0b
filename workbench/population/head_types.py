"""Users' own head types, scored and ablated over a population."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd
import pyarrow as pa

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.head_types import HEAD_TYPES, SCORES, TYPE_THRESHOLD, HeadType
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.interpret.ablation import Head, all_heads
from workbench.interpret.heads import HeadScorer
from workbench.interpret.modes import MODES
from workbench.population.each_model import map_models
from workbench.population.measure import AblationMeter, typed_and_control
from workbench.population.population import Population
from workbench.population.records import SCHEMAS, Row, stack


def score_heads(
    pop: Population, *types: HeadType, workers: int | None = None, progress: bool = True
) -> Population:
    """The population with a column in `heads` for each of these types.

    Final models are scored on the ID and OOD strings; rows of earlier checkpoints get NaN. The
    result goes to the analyses and figures, which take a type by name. The folder is unchanged.
    """
    pop.require_attention("score_heads")
    if not types or not all(isinstance(head_type, HeadType) for head_type in types):
        raise WorkbenchError("Give one or more HeadType objects: score_heads(pop, first, second).")
    names = [head_type.name for head_type in types]
    if taken := set(names).intersection(SCORES):
        raise WorkbenchError(f"{min(taken)!r} is a built-in head type: choose another name.")
    scorers = {split: HeadScorer(pop.data[split].strings, types) for split in EVAL_SPLITS}

    def score(run_id: str, model: Any) -> pd.DataFrame:
        return pd.concat(s(model).assign(split=split) for split, s in scorers.items())

    found = map_models(pop, score, label="Scoring heads", workers=workers, progress=progress)
    tables = [t.assign(run_id=r, examples_seen=pop.checkpoints(r)[-1]) for r, t in found.items()]
    for split, name in product(EVAL_SPLITS, names):
        if tables and tables[0].loc[tables[0]["split"] == split, name].isna().all():
            message = f"No {split.upper()} string is eligible for {name!r}: those scores are NaN."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
    heads = pop.heads.drop(columns=names, errors="ignore")
    heads = (
        heads.merge(pd.concat(tables), how="left")
        if tables
        else heads.reindex(columns=[*heads, *names])
    )
    # Ablations made under an earlier definition of these names no longer apply.
    changed = [name for name in names if not heads[name].equals(pop.heads.get(name))]
    ablations = pop.ablations[~pop.ablations["head_type"].isin(changed)].reset_index(drop=True)
    return pop.with_tables(heads=heads, ablations=ablations)


def ablate_typed(
    pop: Population,
    head_type: str | HeadType,
    *,
    split: str | None = None,
    threshold: float = TYPE_THRESHOLD,
    modes: Sequence[str] = MODES,
    workers: int | None = None,
    progress: bool = True,
) -> Population:
    """The population with `typed` and `control` rows in `ablations` for this type.

    They replace any that were there. The folder is unchanged.

    Args:
        pop: Transformers.
        head_type: A column of `pop.heads`, or a `HeadType`, which is scored first.
        split: The strings that heads are typed on, `id` or `ood`; by default each in turn.
        threshold: The score at which a head has the type.
        modes: Any of `uniform`, `mean` and `zero`.
        workers: Processes; see `map_models`.
        progress: Whether to show a progress bar.
    """
    pop.require_attention("ablate_typed")
    if split not in (None, *EVAL_SPLITS) or not 0 < threshold <= 1 or not set(modes) <= set(MODES):
        raise WorkbenchError(
            f"Expected a split in {EVAL_SPLITS}, a threshold above 0 and at most 1, and modes "
            f"among {MODES}; got {split!r}, {threshold} and {modes!r}."
        )
    name = head_type.name if isinstance(head_type, HeadType) else head_type
    if isinstance(head_type, HeadType) and head_type not in HEAD_TYPES:
        pop = score_heads(pop, head_type, workers=workers, progress=progress)
    if name not in pop.heads.columns[5:]:
        raise WorkbenchError(f"No head type {name!r}: add it with score_heads first.")
    splits, heads = [split] if split else EVAL_SPLITS, pop.final_heads
    typed: dict[str, dict[str, list[Head]]] = {}
    for row in heads[heads["split"].isin(splits) & (heads[name] >= threshold)].itertuples():
        typed.setdefault(row.run_id, {}).setdefault(row.split, []).append((row.layer, row.head))
    data = Dataset(Split([], pop.data.train.labels[:0]), pop.data.id, pop.data.ood)

    def measure(run_id: str, model: Any) -> list[Row]:
        meter, rows = AblationMeter(model, data), []
        for typed_on, chosen in typed[run_id].items():
            labels = {"split": typed_on, "head_type": name}
            entries = typed_and_control(run_id, all_heads(model), chosen, labels)
            rows += [meter.row(mode, *entry) for entry in entries for mode in modes]
        return rows

    found = map_models(
        pop.select(typed), measure, label="Ablating", workers=workers, progress=progress
    )
    pieces = [pa.Table.from_pylist(rows, SCHEMAS["ablations"]) for rows in found.values()]
    old = pop.ablations
    kept = old[~((old["head_type"] == name) & old["split"].isin(splits))]
    new = stack("ablations", list(found), pieces)
    return pop.with_tables(ablations=pd.concat([kept, new], ignore_index=True))
