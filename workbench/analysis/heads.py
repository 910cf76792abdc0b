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
    """When a head has a type. Adjust one with `.replace(threshold=0.6)`."""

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


def type_names(pop: Population, *wanted: str) -> list[str]:
    """The population's head types, and the values per head that users have measured.

    Refuses a wanted one that it lacks.
    """
    names = [name for name in pop.heads if name not in HEAD_KEYS]
    if unknown := [name for name in wanted if name not in names]:
        raise WorkbenchError(
            f"No head type {unknown[0]!r}: this population has {', '.join(names) or 'none'}. "
            "Add your own with `pop = wb.score_heads(pop, head_type)`."
        )
    return names


def chosen_type(pop: Population, head_type: str | HeadType | None) -> str:
    """The name of one of the population's types. None is the one that stands for its task."""
    if head_type is None and not (pop.task.featured_types or pop.head_types):
        raise WorkbenchError(
            f"Task {pop.task.name!r} has no head types. Add your own with "
            "`pop = wb.score_heads(pop, head_type)`."
        )
    given = (pop.task.featured_types or pop.head_types)[0] if head_type is None else head_type
    type_names(pop, name := given.name if isinstance(given, HeadType) else given)
    return name


def _score_counts(pop: Population, split: str, names: list[str]) -> pd.DataFrame:
    heads = pop.heads.loc[pop.heads["split"] == split, ["run_id", *names]]
    return heads.groupby("run_id", sort=False).count()


def unscored_runs(pop: Population, split: str, name: str) -> list[str]:
    """The runs that have no value of this column of `heads`, and so may have such a head or not."""
    counts = _score_counts(pop, split, [name])[name]
    return list(counts.index[counts == 0])


def scored_types(pop: Population, split: str) -> list[str]:
    """The types that the split scores in every run. If no string is eligible, nobody knows who has
    one."""
    counts = _score_counts(pop, split, list(pop.head_types))
    return [name for name in counts if counts[name].all()]


def subtype(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Which of two head types a row is flagged with: one's name, `both` or `neither`."""
    flags = [table[name].to_numpy(bool) for name in names]
    both = np.sum(flags, axis=0) > 1 if flags else np.zeros(len(table), bool)
    return np.select([both, *flags], ["both", *names], "neither")


def type_groups(table: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Flagged rows, each under one name: that of its only type among these, or none, or several."""
    if not names:
        return {"kept the task": table}
    none, several = ("neither", "both") if len(names) == 2 else ("none", "several")
    count = table[list(names)].sum(axis=1)
    groups = {none: table[count == 0]} | {name: table[table[name] & (count == 1)] for name in names}
    return groups | {several: table[count > 1]} if (count > 1).any() else groups


def own_heads(pop: Population, split: str, final: bool = True) -> pd.DataFrame:
    """The rows of `heads` that tell runs apart. A pretrained model's frozen heads are alike in all
    runs, so one of them with a high score would hide whatever tuning did."""
    heads, runs = pop.final_heads if final else pop.heads, pop.runs
    if "tune_layers" in runs:
        frozen = (runs["n_layers"] - runs["tune_layers"]).fillna(0).set_axis(runs["run_id"])
        heads = heads[heads["layer"] >= frozen[heads["run_id"]].to_numpy(int)]
    return heads[heads["split"] == split]


def typed_heads(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per head of each final model, with a flag per type. Frozen heads are left out."""
    convention.check(pop)
    heads, names = own_heads(pop, convention.split), type_names(pop)
    flags = heads[names] >= convention.threshold
    if convention.last_layer:
        flags.loc[heads["layer"] < heads.groupby("run_id")["layer"].transform("max")] = False
    return heads[["run_id", "layer", "head"]].join(flags).reset_index(drop=True)


def head_presence(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per run, with a flag for each type that it has a head of, and its `subtype`:
    which of the task's two contrasted types it has."""
    heads, table = typed_heads(pop, convention), base(pop)
    flags = heads.groupby("run_id")[type_names(pop)].any()
    flags = flags.reindex(table["run_id"], fill_value=False).reset_index(drop=True)
    table = table.drop(columns=list(flags), errors="ignore").reset_index(drop=True).join(flags)
    return table.assign(subtype=subtype(table, pop.task.contrasted_types))


def head_census(
    pop: Population,
    convention: Convention = ID_TYPED,
    by: str | Sequence[str] = ("n_layers", "weight_decay"),
) -> pd.DataFrame:
    """How many models in each group have a head of each type that the split can score."""
    names = scored_types(pop, convention.split)
    by, table = checked_columns(pop, by), head_presence(pop, convention)
    rows = [
        pop.runs[by].assign(head_type=name, has=table[name].to_numpy()) for name in sorted(names)
    ]
    long = pd.concat(rows) if rows else pop.runs[by][:0].assign(head_type="", has=False)
    groups = long.groupby([*by, "head_type"], dropna=False)["has"]
    counts = groups.agg(n_models="size", n_with="sum", share="mean")
    return with_keys(counts.index.to_frame(), counts)


def role_changes(pop: Population, threshold: float = TYPE_THRESHOLD) -> pd.DataFrame:
    """A row per head, with its flags on ID strings (`id_...`) and on OOD strings (`ood_...`)."""
    pop.require_ood("Comparing heads' roles")
    table = base(pop).drop(columns=["id_accuracy", "ood_accuracy"])
    for split in "id", "ood":
        heads = typed_heads(pop, Convention(split=split, threshold=threshold))
        table = table.merge(heads.rename(columns={n: f"{split}_{n}" for n in type_names(pop)}))
    return table
