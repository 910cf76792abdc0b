"""Which models have heads of which type."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from workbench.analysis.factors import checked_columns, with_keys
from workbench.analysis.runs import base
from workbench.data.head_types import TYPE_THRESHOLD, HeadType
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.settings import Settings
from workbench.store.records import HEAD_KEYS


class Convention(Settings):
    """When a head has a type: on which split it is scored, and what score it needs.

    With `last_layer`, heads of other layers have no type. To adjust a convention, use
    `.replace(threshold=0.6)`.
    """

    split: Literal["id", "ood"]
    threshold: Annotated[float, Field(gt=0, le=1)] = TYPE_THRESHOLD
    last_layer: bool = False

    def __str__(self) -> str:
        where = ", last layer" if self.last_layer else ""
        return f"{self.split.upper()} score ≥ {self.threshold:g}{where}"

    def check(self, pop: Population) -> None:
        """Refuse a population whose heads cannot be typed this way."""
        pop.require_attention("Typing heads")
        if self.split == "ood":
            pop.require_ood("Typing heads on OOD strings")


ID_TYPED = Convention(split="id")
OOD_TYPED = Convention(split="ood")
WORKSHOP = Convention(split="ood", threshold=0.5, last_layer=True)


def type_names(pop: Population) -> list[str]:
    """The population's head types, and the values per head that users have measured."""
    return [name for name in pop.heads if name not in HEAD_KEYS]


def require_types(pop: Population, wanted: list[str]) -> None:
    """Refuse any name that is not among `type_names`."""
    names = type_names(pop)
    for name in wanted:
        if name not in names:
            raise WorkbenchError(
                f"No head type {name!r}: this population has {', '.join(names) or 'none'}. "
                "Add your own with `pop = wb.score_heads(pop, head_type)`."
            )


def chosen_type(pop: Population, head_type: str | HeadType | None) -> str:
    """The name of one of the population's head types.

    None stands for the task's first featured type, or else the population's first type.
    """
    if head_type is None:
        candidates = pop.task.featured_types or pop.head_types
        if not candidates:
            raise WorkbenchError(
                f"Task {pop.task.name!r} has no head types. Add your own with "
                "`pop = wb.score_heads(pop, head_type)`."
            )
        head_type = candidates[0]
    name = head_type.name if isinstance(head_type, HeadType) else head_type
    require_types(pop, [name])
    return name


def _score_counts(pop: Population, split: str, names: list[str]) -> pd.DataFrame:
    """A row per run, with how many scores it has on this split in each of these columns."""
    heads = pop.heads.loc[pop.heads["split"] == split, ["run_id", *names]]
    return heads.groupby("run_id", sort=False).count()


def unscored_runs(pop: Population, split: str, name: str) -> list[str]:
    """The ids of the runs whose heads on this split are all NaN in this column of `heads`."""
    counts = _score_counts(pop, split, [name])[name]
    return list(counts.index[counts == 0])


def scored_types(pop: Population, split: str) -> list[str]:
    """The types that have scores on this split in every run.

    A type has no scores if no string of the split is eligible for it.
    """
    counts = _score_counts(pop, split, list(pop.head_types))
    return [name for name in counts if counts[name].all()]


def subtype(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """For each row, which of two head types it is flagged with: a name, `both` or `neither`."""
    flags = [table[name].to_numpy(bool) for name in names]
    has_both = np.sum(flags, axis=0) > 1 if flags else np.zeros(len(table), bool)
    return np.select([has_both, *flags], ["both", *names], default="neither")


def type_groups(table: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Divide rows by which of these types they are flagged with: none, just one, or several.

    With two types, "none" and "several" are called "neither" and "both". The group for several is
    left out if it is empty. With no types, all rows make one group. That group is called "kept the
    task", since an ablation figure draws the broken models apart, though no row is dropped here.
    """
    if not names:
        return {"kept the task": table}
    is_two_types = len(names) == 2
    n_types = table[list(names)].sum(axis=1)
    groups = {"neither" if is_two_types else "none": table[n_types == 0]}
    for name in names:
        groups[name] = table[table[name] & (n_types == 1)]
    if (n_types > 1).any():
        groups["both" if is_two_types else "several"] = table[n_types > 1]
    return groups


def own_heads(pop: Population, split: str, final: bool = True) -> pd.DataFrame:
    """The rows of `heads` on one split, for the heads that the runs trained.

    A pretrained model's frozen heads are left out: they are alike in all runs, so a frozen head
    with a high score would hide whatever tuning did.

    Unless `final`, earlier checkpoints are included.
    """
    heads = pop.final_heads if final else pop.heads
    runs = pop.runs
    if "tune_layers" in runs:
        # The last `tune_layers` layers are tuned. The column is NaN if a run trains every layer.
        n_frozen_layers = (runs["n_layers"] - runs["tune_layers"]).fillna(0)
        first_tuned_by_run = n_frozen_layers.set_axis(runs["run_id"])
        heads = heads[heads["layer"] >= first_tuned_by_run[heads["run_id"]].to_numpy(int)]
    return heads[heads["split"] == split]


def in_last_layer(heads: pd.DataFrame) -> pd.Series:
    """Whether each row of `heads` is about the last layer that its run has in this table."""
    return heads["layer"] == heads.groupby("run_id")["layer"].transform("max")


def typed_heads(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per head of each final model, with a flag per type. Frozen heads are left out.

    A head without a score is flagged False. A value per head that a user has measured gets a flag
    too, by the same threshold.
    """
    convention.check(pop)
    heads = own_heads(pop, convention.split)
    flags = heads[type_names(pop)] >= convention.threshold
    if convention.last_layer:
        flags.loc[~in_last_layer(heads)] = False
    return heads[["run_id", "layer", "head"]].join(flags).reset_index(drop=True)


def head_presence(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per run, with a flag for each type that it has a head of.

    `subtype` says which of the task's two contrasted types the run has: a type's name, `both` or
    `neither`.
    """
    runs = base(pop)
    flags = typed_heads(pop, convention).groupby("run_id")[type_names(pop)].any()
    flags = flags.reindex(runs["run_id"], fill_value=False).reset_index(drop=True)
    runs = runs.drop(columns=list(flags), errors="ignore")  # A flag replaces a column of its name.
    table = runs.reset_index(drop=True).join(flags)
    return table.assign(subtype=subtype(table, pop.task.contrasted_types))


def head_census(
    pop: Population,
    convention: Convention = ID_TYPED,
    by: str | Sequence[str] = ("n_layers", "weight_decay"),
) -> pd.DataFrame:
    """How many models in each group have a head of each type that the split can score."""
    names = sorted(scored_types(pop, convention.split))
    keys = pop.runs[checked_columns(pop, by)]
    presence = head_presence(pop, convention)
    if names:
        per_type = [keys.assign(head_type=name, has=presence[name].to_numpy()) for name in names]
        per_run_and_type = pd.concat(per_type)
    else:  # No rows, but the columns that the grouping below needs.
        per_run_and_type = keys[:0].assign(head_type="", has=False)
    groups = per_run_and_type.groupby([*keys, "head_type"], dropna=False)["has"]
    counts = groups.agg(n_models="size", n_with="sum", share="mean")
    return with_keys(counts.index.to_frame(), counts)


def role_changes(pop: Population, threshold: float = TYPE_THRESHOLD) -> pd.DataFrame:
    """A row per trained head, with its type flags on ID (`id_...`) and OOD strings (`ood_...`)."""
    pop.require_ood("Comparing heads' roles")
    table = base(pop).drop(columns=["id_accuracy", "ood_accuracy"])
    for split in "id", "ood":
        heads = typed_heads(pop, Convention(split=split, threshold=threshold))
        prefixed = {name: f"{split}_{name}" for name in type_names(pop)}
        # The first merge is on the run. The second is on its layer and head too.
        table = table.merge(heads.rename(columns=prefixed))
    return table
