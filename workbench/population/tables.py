"""A population's long tables, from each run's part of them."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from workbench.data.criteria import chance_of, lost_task
from workbench.data.head_types import HeadType
from workbench.data.task import Task
from workbench.errors import WorkbenchWarning
from workbench.population.mapping import each_member
from workbench.population.measurer import Measurer
from workbench.population.member import Member
from workbench.store.records import HEAD_KEYS, schemas, stack

Members = Mapping[str, Member]


def joined_table(members: Members, task: Task, name: str) -> pd.DataFrame:
    """Stored parts are only read. On an added OOD set they are measured, or come from the cache."""
    added = any(member.source.added for member in members.values())
    read, label = partial(Member.table, name=name), f"Measuring {name}"
    parts = each_member(
        members, read, label, None if added else 1, added, threads=name != "ablations"
    )
    return stack(list(parts), list(parts.values()) or [schemas(task)[name].empty_table()])


def ablations_table(members: Members, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with `lost_task`, and without `ood_accuracy` if there are no OOD strings."""
    intact = {run_id: m.run.info["behaviour"]["id_accuracy"] for run_id, m in members.items()}
    chance = {source: chance_of(source.data.id) for source in {m.source for m in members.values()}}
    floor = {run_id: chance[member.source] for run_id, member in members.items()}
    before, level = (np.array([of[run_id] for run_id in rows["run_id"]]) for of in (intact, floor))
    rows = rows.assign(lost_task=lost_task(before, rows["id_accuracy"].to_numpy(float), level))
    return (
        rows
        if any(len(s.data.ood) for s in chance) or not chance
        else rows.drop(columns="ood_accuracy")
    )


def with_types(
    heads: pd.DataFrame,
    members: Members,
    types: Sequence[HeadType],
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`heads`, with the final models' scores for more head types."""
    names = [head_type.name for head_type in types]
    heads = heads.drop(columns=names, errors="ignore")
    if not names or not members:
        return heads.reindex(columns=[*heads, *names])
    measurers = {s: Measurer(s.data, types) for s in {m.source for m in members.values()}}

    def score(member: Member) -> pd.DataFrame:
        look, subject = measurers[member.source].look, member.subject()
        splits, seen = member.source.data.tested, member.checkpoints[-1]
        return pd.DataFrame(row for split in splits for row in look(seen, split, subject)[1])

    found = each_member(members, score, "Scoring heads", workers, progress, threads=True)
    scores = pd.concat(rows.assign(run_id=run_id) for run_id, rows in found.items())
    for (split, name), count in scores.groupby("split")[names].count().stack().items():
        if not count:
            message = f"No {split.upper()} string is eligible for {name!r}: those scores are NaN."
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
    return heads.merge(scores, on=HEAD_KEYS, how="left")
