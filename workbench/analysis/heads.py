"""Which models have heads of which type."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from workbench.analysis.runs import base
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.settings import Settings

_KEYS = ["run_id", "examples_seen", "split", "layer", "head"]


class Convention(Settings):
    """When a head has a type. Adjust one with `.replace(threshold=0.6)`."""

    split: Literal["id", "ood"]
    threshold: Annotated[float, Field(gt=0, le=1)] = TYPE_THRESHOLD
    last_layer: bool = False

    def __str__(self) -> str:
        where = ", last layer" if self.last_layer else ""
        return f"{self.split.upper()} score ≥ {self.threshold:g}{where}"


ID_TYPED = Convention(split="id")
OOD_TYPED = Convention(split="ood")
WORKSHOP = Convention(split="ood", threshold=0.5, last_layer=True)


def type_names(pop: Population, *wanted: str) -> list[str]:
    """The population's head types, users' own included. Refuses a wanted one that it lacks."""
    names = [name for name in pop.heads if name not in _KEYS]
    if unknown := [name for name in wanted if name not in names]:
        raise WorkbenchError(
            f"No head type {unknown[0]!r}: this population has {', '.join(names)}. Add your own "
            "with `pop = wb.score_heads(pop, head_type)`."
        )
    return names


def scored_types(pop: Population, split: str) -> list[str]:
    """The types that the split can score. If no string is eligible, nobody knows who has one."""
    scores = pop.heads.loc[pop.heads["split"] == split, type_names(pop)]
    return [name for name in scores if scores.empty or scores[name].notna().any()]


def subtype(table: pd.DataFrame) -> np.ndarray:
    """`violation`, `twin_matching`, `both` or `neither`, from those two columns of flags."""
    violation, twin = table["violation"], table["twin_matching"]
    cases = [violation & twin, violation, twin]
    return np.select(cases, ["both", "violation", "twin_matching"], "neither")


def typed_heads(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per head of each final model, with a flag per type."""
    pop.require_attention("Typing heads")
    heads, names = pop.final_heads, type_names(pop)
    heads = heads[heads["split"] == convention.split]
    flags = heads[names] >= convention.threshold
    if convention.last_layer:
        flags.loc[heads["layer"] < heads.groupby("run_id")["layer"].transform("max")] = False
    return heads[["run_id", "layer", "head"]].join(flags).reset_index(drop=True)


def head_presence(pop: Population, convention: Convention = ID_TYPED) -> pd.DataFrame:
    """A row per run, with a flag for each type that it has a head of, and its `subtype`."""
    flags = typed_heads(pop, convention).groupby("run_id", as_index=False)[type_names(pop)].any()
    table = base(pop).merge(flags, on="run_id")
    return table.assign(subtype=subtype(table))


def head_census(
    pop: Population,
    convention: Convention = ID_TYPED,
    by: tuple[str, ...] = ("n_layers", "weight_decay"),
) -> pd.DataFrame:
    """How many models in each group have a head of each type that the split can score."""
    names = scored_types(pop, convention.split)
    long = head_presence(pop, convention).melt(list(by), names, "head_type", "has")
    groups = long.astype({"has": bool}).groupby([*by, "head_type"])["has"]
    return groups.agg(n_models="size", n_with="sum", share="mean").reset_index()


def role_changes(pop: Population, threshold: float = TYPE_THRESHOLD) -> pd.DataFrame:
    """A row per head, with its flags on ID strings (`id_...`) and on OOD strings (`ood_...`)."""
    table = base(pop).drop(columns=["id_accuracy", "ood_accuracy"])
    for split in "id", "ood":
        heads = typed_heads(pop, Convention(split=split, threshold=threshold))
        table = table.merge(heads.rename(columns={n: f"{split}_{n}" for n in type_names(pop)}))
    return table
