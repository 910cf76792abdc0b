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
from workbench.store.records import HEAD_KEYS, Row, schemas, stack

Members = Mapping[str, Member]


def joined_table(members: Members, task: Task, name: str) -> pd.DataFrame:
    """The `curves`, `heads` or `ablations` of all these runs."""
    # Stored parts are only read. On an added OOD set, each model has to be run.
    must_run_models = any(member.source.added for member in members.values())
    part_by_run = each_member(
        members,
        partial(Member.table, name=name),
        label=f"Measuring {name}",
        workers=None if must_run_models else 1,
        progress=must_run_models,
        threads=name != "ablations",  # Some ablations need torch, and so a process each.
    )
    parts = list(part_by_run.values()) or [schemas(task)[name].empty_table()]
    return stack(list(part_by_run), parts)


def ablations_table(members: Members, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of ablations as users see them.

    The rows get the column `lost_task`, and lose `ood_accuracy` if there are no OOD strings.
    """
    sources = {member.source for member in members.values()}
    chance_by_source = {source: chance_of(source.data.id) for source in sources}
    intact_by_run = {run_id: member.id_accuracy() for run_id, member in members.items()}
    intact = np.array([intact_by_run[run_id] for run_id in rows["run_id"]])
    chance = np.array([chance_by_source[members[run_id].source] for run_id in rows["run_id"]])
    ablated = rows["id_accuracy"].to_numpy(float)
    rows = rows.assign(lost_task=lost_task(intact, ablated, chance))
    if sources and not any(len(source.data.ood) for source in sources):
        return rows.drop(columns="ood_accuracy")
    return rows


def with_types(
    heads: pd.DataFrame,
    members: Members,
    types: Sequence[HeadType],
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`heads`, with a column of the final models' scores for each of these head types.

    A column that has a type's name is replaced. Earlier checkpoints get NaN.
    """
    names = [head_type.name for head_type in types]
    heads = heads.drop(columns=names, errors="ignore")
    if not names or not members:
        return heads.reindex(columns=[*heads, *names])
    sources = {member.source for member in members.values()}
    measurer_by_source = {source: Measurer(source.data, types) for source in sources}

    def score(member: Member) -> pd.DataFrame:
        measurer = measurer_by_source[member.source]
        subject = member.subject()
        rows: list[Row] = []
        for split in member.source.data.tested:
            rows += measurer.head_scores(member.checkpoints[-1], split, subject)
        return pd.DataFrame(rows)

    scores_by_run = each_member(members, score, "Scoring heads", workers, progress, threads=True)
    scores = pd.concat(rows.assign(run_id=run_id) for run_id, rows in scores_by_run.items())
    score_counts = scores.groupby("split")[names].count().stack()  # NaN is not counted.
    for (split, name), n_scores in score_counts.items():
        if not n_scores:
            message = f"No {split.upper()} string is eligible for {name!r}: those scores are NaN."
            warnings.warn(message, WorkbenchWarning, stacklevel=3)
    return heads.merge(scores, on=HEAD_KEYS, how="left")
