"""Users' own head types, scored and ablated over a population."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
import pyarrow as pa

from workbench.data.dataset import EVAL_SPLITS, Dataset, Split
from workbench.data.head_types import TYPE_THRESHOLD, HeadType, as_head_types
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.interpret.ablation import Head, all_heads
from workbench.interpret.heads import HeadScorer
from workbench.interpret.modes import MODES
from workbench.population.each_model import each_in_threads, map_models
from workbench.population.measure import AblationMeter, typed_and_control
from workbench.population.member import Member
from workbench.population.population import Population
from workbench.store.records import ABLATIONS, HEAD_KEYS, Row, stack


def score_heads(
    pop: Population, *types: HeadType, workers: int | None = None, progress: bool = True
) -> Population:
    """The population with a column in `heads` for each of these types.

    Final models are scored on the ID and OOD strings; rows of earlier checkpoints get NaN. The
    result goes to the analyses and figures, which take a type by name. The folder is unchanged.
    """
    pop.require_attention("score_heads")
    types = as_head_types(t for given in types for t in as_head_types(given))
    if not (names := [head_type.name for head_type in types]):
        raise WorkbenchError("Give one or more HeadType objects: score_heads(pop, first, second).")
    if taken := set(names).intersection([*pop.task.type_names, *pop.runs, *pop.measured]):
        raise WorkbenchError(
            f"{min(taken)!r} is a built-in head type or a column of `runs`: choose another name."
        )
    scorers = {split: HeadScorer(pop.data[split], pop.task, types) for split in EVAL_SPLITS}

    from workbench.engines.inference import kernel_eos_attention

    tokens = {split: pop.data[split].tokens for split in EVAL_SPLITS}

    def score(member: Member) -> pd.DataFrame:
        attention = partial(kernel_eos_attention, member.run.spec.model, member.weights())
        return pd.concat(s.score(attention(tokens[n])).assign(split=n) for n, s in scorers.items())

    found = dict(each_in_threads(pop, score, "Scoring heads", workers, progress))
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
    modes = [modes] if isinstance(modes, str) else list(modes)
    if split not in (None, *EVAL_SPLITS) or not 0 < threshold <= 1 or not set(modes) <= set(MODES):
        raise WorkbenchError(
            f"Expected a split in {EVAL_SPLITS}, a threshold above 0 and at most 1, and modes "
            f"among {MODES}; got {split!r}, {threshold} and {modes!r}."
        )
    name = head_type.name if isinstance(head_type, HeadType) else head_type
    if isinstance(head_type, HeadType) and head_type not in pop.task.head_types:
        pop = score_heads(pop, head_type, workers=workers, progress=progress)
    if name not in pop.heads.columns.difference(HEAD_KEYS):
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
    pieces = [pa.Table.from_pylist(rows, ABLATIONS) for rows in found.values()]
    old = pop.ablations
    kept = old[~((old["head_type"] == name) & old["split"].isin(splits))]
    new = stack(list(found), pieces or [ABLATIONS.empty_table()])
    return pop.with_tables(ablations=pd.concat([kept, new], ignore_index=True))
