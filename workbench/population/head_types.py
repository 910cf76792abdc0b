"""Users' own head types, scored and ablated over a population."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd
import pyarrow as pa

from workbench.data.dataset import EVAL_SPLITS
from workbench.data.head_types import TYPE_THRESHOLD, HeadType, as_head_types
from workbench.errors import WorkbenchError, expect
from workbench.interpret.modes import MODES
from workbench.population.ablation_plans import typed_ablations
from workbench.population.mapping import each_member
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
    # Each argument may be a list of types.
    flattened = (head_type for argument in types for head_type in as_head_types(argument))
    types = as_head_types(flattened)  # This refuses a name that occurs twice.
    names = [head_type.name for head_type in types]
    if not names:
        raise WorkbenchError("Give one or more HeadType objects: score_heads(pop, first, second).")
    clashes = set(names).intersection([*pop.task.type_names, *pop.runs, *pop.measured])
    if clashes:
        raise WorkbenchError(
            f"{min(clashes)!r} is a built-in head type or a column of `runs`: choose another name."
        )
    heads = with_types(pop.heads, pop.members, types, workers, progress)
    scored = pop.with_tables(heads=heads)
    earlier_types = [head_type for head_type in pop._types if head_type.name not in names]
    scored._types = (*earlier_types, *types)
    # Only a table that has been loaded can hold ablations for an earlier definition of a name.
    if "ablations" in vars(pop):
        redefined = [name for name in names if not heads[name].equals(pop.heads.get(name))]
        is_stale = pop.ablations["head_type"].isin(redefined)
        scored.ablations = pop.ablations[~is_stale].reset_index(drop=True)
    return scored


def _check_options(split: str | None, threshold: float, modes: list[str]) -> None:
    are_valid = split in (None, *EVAL_SPLITS) and 0 < threshold <= 1 and set(modes) <= set(MODES)
    if not are_valid:
        raise WorkbenchError(
            f"Expected a split in {EVAL_SPLITS}, a threshold above 0 and at most 1, and modes "
            f"among {MODES}; got {split!r}, {threshold} and {modes!r}."
        )


def _ablate_one_run(
    type_name: str, modes: list[str], threshold: float, job: tuple[Member, list[Row]]
) -> pa.Table:
    """A run's `typed` and `control` ablations. `job` is the run, and its typed heads' scores.

    Unlike in the stored ablations, a tuned model's frozen heads can be typed and be controls.
    """
    member, scores = job
    subject = member.subject()
    all_heads = list(product(range(subject.config.n_layers), range(subject.config.heads)))
    run_id = member.run.spec.run_id
    plan = typed_ablations(run_id, all_heads, scores, [type_name], modes, threshold)
    rows = member.source.measurer.ablations(subject, plan)
    return pa.Table.from_pylist(rows, ABLATIONS)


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

    The new rows replace that type's earlier rows for these splits, whatever their mode. The folder
    is unchanged.

    Args:
        pop: A population of transformers.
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
    _check_options(split, threshold, modes)
    name = head_type.name if isinstance(head_type, HeadType) else head_type
    if isinstance(head_type, HeadType) and head_type not in pop.task.head_types:
        pop = score_heads(pop, head_type, workers=workers, progress=progress)
    if name not in pop.heads.columns.difference(HEAD_KEYS):
        raise WorkbenchError(f"No head type {name!r}: add it with score_heads first.")
    if split == "ood":
        pop.require_ood('split="ood"')

    splits = [split] if split else EVAL_SPLITS
    heads = pop.final_heads
    typed_heads = heads[heads["split"].isin(splits) & (heads[name] >= threshold)]
    jobs = {
        run_id: (pop.member(run_id), scores.to_dict("records"))
        for run_id, scores in typed_heads.groupby("run_id", sort=False)
    }
    ablate = partial(_ablate_one_run, name, modes, threshold)
    part_by_run = each_member(jobs, ablate, "Ablating", workers, progress)
    parts = list(part_by_run.values()) or [ABLATIONS.empty_table()]
    new_rows = ablations_table(pop.members, stack(list(part_by_run), parts))

    old_rows = pop.ablations
    is_replaced = (old_rows["head_type"] == name) & old_rows["split"].isin(splits)
    return pop.with_tables(
        ablations=pd.concat([old_rows[~is_replaced], new_rows], ignore_index=True)
    )
