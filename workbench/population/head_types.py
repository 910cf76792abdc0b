"""Users' own head types, scored and ablated over a population."""

from collections.abc import Sequence
from itertools import product

import pandas as pd
import pyarrow as pa

from workbench.data.dataset import EVAL_SPLITS
from workbench.data.head_types import TYPE_THRESHOLD, HeadType, as_head_types
from workbench.errors import WorkbenchError, expect
from workbench.interpret.modes import MODES
from workbench.population.mapping import each_member
from workbench.population.measurer import typed_ablations
from workbench.population.member import Member
from workbench.population.population import POPULATION, Population
from workbench.population.tables import ablations_table, with_types
from workbench.store.records import ABLATIONS, HEAD_KEYS, Row, stack


def score_heads(
    pop: Population, *types: HeadType, workers: int | None = None, progress: bool = True
) -> Population:
    """The population with a column in `heads` for each of these types.

    Final models are scored on the ID and OOD strings; rows of earlier checkpoints get NaN. The
    result goes to the analyses and figures, which take a type by name. The folder is unchanged.
    """
    expect(pop, Population, POPULATION)
    pop.require_attention("score_heads")
    types = as_head_types(t for given in types for t in as_head_types(given))
    if not (names := [head_type.name for head_type in types]):
        raise WorkbenchError("Give one or more HeadType objects: score_heads(pop, first, second).")
    if taken := set(names).intersection([*pop.task.type_names, *pop.runs, *pop.measured]):
        raise WorkbenchError(
            f"{min(taken)!r} is a built-in head type or a column of `runs`: choose another name."
        )
    heads = with_types(pop.heads, pop.members, types, workers, progress)
    scored = pop.with_tables(heads=heads)
    scored._types = (*(old for old in pop._types if old.name not in names), *types)
    if "ablations" in vars(pop):  # Those of an earlier definition of these names no longer apply.
        changed = [name for name in names if not heads[name].equals(pop.heads.get(name))]
        kept = ~pop.ablations["head_type"].isin(changed)
        scored.ablations = pop.ablations[kept].reset_index(drop=True)
    return scored


def ablate_typed(
    pop: Population,
    head_type: str | HeadType,
    *,
    split: str | None = None,
    threshold: float = TYPE_THRESHOLD,
    modes: Sequence[str] = ("uniform", "mean", "zero"),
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
        modes: Any of `uniform`, `mean`, `padded_mean` and `zero`.
        workers: Processes; see `map_models`.
        progress: Whether to show a progress bar.
    """
    expect(pop, Population, POPULATION)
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
    if split == "ood":
        pop.require_ood('split="ood"')
    splits, heads = [split] if split else EVAL_SPLITS, pop.final_heads
    typed = heads[heads["split"].isin(splits) & (heads[name] >= threshold)].groupby(
        "run_id", sort=False
    )
    jobs = {run_id: (pop.member(run_id), rows.to_dict("records")) for run_id, rows in typed}

    def measure(job: tuple[Member, list[Row]]) -> pa.Table:
        member, subject = job[0], job[0].subject()
        every = list(product(range(subject.config.n_layers), range(subject.config.heads)))
        plan = typed_ablations(member.run.spec.run_id, every, job[1], [name], modes, threshold)
        return pa.Table.from_pylist(member.source.measurer.ablations(subject, plan), ABLATIONS)

    found, old = each_member(jobs, measure, "Ablating", workers, progress), pop.ablations
    kept = old[~((old["head_type"] == name) & old["split"].isin(splits))]
    new = ablations_table(
        pop.members, stack(list(found), [*found.values()] or [ABLATIONS.empty_table()])
    )
    return pop.with_tables(ablations=pd.concat([kept, new], ignore_index=True))
