"""Models that were made outside a sweep, measured and stored like trained ones."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.data.task import Task
from workbench.errors import WorkbenchError, reason_for
from workbench.population.mapping import each_member
from workbench.population.measurer import measurer_of
from workbench.population.subject import Subject
from workbench.store import provenance
from workbench.store.parcel import Parcel
from workbench.store.records import Record, Row
from workbench.store.spec import SEEDS, Recipe, RunSpec, departures_from
from workbench.store.writer import Writer

Weights = dict[str, np.ndarray]
SPEC_COLUMNS = ["weight_decay", *SEEDS]
"""A user's columns of these names go into a run's `RunSpec`, and are not saved as columns."""


@dataclass(frozen=True)
class Given:
    """A model that was made elsewhere, and is to be stored as a run."""

    spec: RunSpec
    weights: Callable[[Task], Mapping[int, Weights]]
    """A function from the folder's task to the weights by examples seen, in rising order. The last
    weights are final. It is a function so that the workers can read files in parallel."""
    notes: Row = field(default_factory=dict)
    """What to add to the run's provenance, about where it came from."""

    @property
    def large(self) -> bool:
        """Whether it tunes a pretrained model. By default, `each_member` then uses one process."""
        return self.spec.model.pretrained is not None


class _Measured(NamedTuple):
    weights_by_seen: Mapping[int, Weights]
    record: Record


def _measure(parcel: Parcel, run: Given) -> _Measured:
    """Measure each of a run's checkpoints, as a sweep would have."""
    measurer = measurer_of(parcel)
    record = Record()
    weights_by_seen = run.weights(measurer.task)
    for seen, weights in weights_by_seen.items():
        subject = Subject(run.spec.model, weights, measurer.task)
        if seen < max(weights_by_seen):
            measurer.checkpoint(record, seen, subject)
        else:
            measurer.last_checkpoint(record, seen, subject, run.spec.run_id, parcel.modes)
    return _Measured(weights_by_seen, record)


def store_given(
    writer: Writer, runs: list[Given], workers: int | None, progress: bool
) -> dict[str, str]:
    """Measure and store each run. Returns the reason for each failure, by run id."""
    run_by_id = {run.spec.run_id: run for run in runs}

    def save(run_id: str, measured: _Measured) -> None:
        run = run_by_id[run_id]
        weights_by_seen, record = measured
        *earlier, last = weights_by_seen
        for seen in earlier:
            writer.save_checkpoint(run.spec, seen, weights_by_seen[seen])
        record.provenance = provenance.of(writer.manifest.origin) | run.notes
        writer.save_run(run.spec, weights_by_seen[last], record)

    errors: dict[str, BaseException] = {}
    measure = partial(_measure, writer.parcel)
    each_member(run_by_id, measure, "Measuring", workers, progress, failures=errors, then=save)
    return {run_id: reason_for(error) for run_id, error in errors.items()}


def _indexed_by_name(columns: Any, names: list[str]) -> pd.DataFrame:
    """A DataFrame or a dict of columns, as a DataFrame whose index is the models' names."""
    if isinstance(columns, pd.DataFrame):
        return columns.set_index("run_id") if "run_id" in columns else columns
    series_by_column = {}
    for column, values in columns.items():
        has_own_index = isinstance(values, Mapping | pd.Series)
        series_by_column[column] = pd.Series(values, index=None if has_own_index else names)
    return pd.DataFrame(series_by_column)


def column_table(columns: Any, names: list[str]) -> pd.DataFrame:
    """The `columns` of `from_models`, checked, with a row for each name. A gap is None."""
    try:
        table = _indexed_by_name(columns, names)
        has_each_name_once = set(table.index) == set(names) and table.index.is_unique
        if len(table.columns) and not has_each_name_once:
            raise ValueError(f"their rows are {list(table.index[:3])}, and so on")
    except (ValueError, TypeError, AttributeError) as error:
        raise WorkbenchError(
            f"`columns` needs one value for each model, by name: {error}."
        ) from None
    table = table.reindex(names).astype(object)
    for column in table:
        is_plain = table[column].dropna().map(lambda value: isinstance(value, int | float | str))
        if not isinstance(column, str) or not is_plain.all():
            raise WorkbenchError(
                f"Column {column!r} must have a text name, and hold numbers or text."
            )
    return table.where(table.notna(), None)


def _decay_and_seeds(row: pd.Series, parents: list[str]) -> dict[str, Any]:
    """The user's `SPEC_COLUMNS`, with None for a gap.

    If `row` has no `init_seed`, an edit of one trained run takes the seeds that it lacks from that
    run. Each of `parents` is "INIT:SHUFFLE", the two seeds of a run that the model was made from.
    """
    settings = {column: row.get(column) for column in SPEC_COLUMNS}
    if len(parents) == 1 and settings["init_seed"] is None:
        for column, parent_seed in zip(SEEDS, parents[0].split(":"), strict=True):
            is_known = parent_seed.isdigit()  # Otherwise it is a stand-in for an unknown seed.
            if is_known and settings[column] is None:
                settings[column] = int(parent_seed)
    return settings


def given_model(name: str, model: Any, task: Task, row: pd.Series) -> Given:
    """A user's torch model as a run to store. `row` is its row of the `column_table`."""
    from workbench.models.description import describe
    from workbench.models.usable import task_of

    try:
        if not isinstance(name, str):
            raise WorkbenchError("Its name must be text.")
        own_task = task if getattr(model, "task", None) is None else task_of(model)
        if own_task.symbols != task.symbols:
            raise WorkbenchError(f"It is for task {own_task.name!r}, not {task.name!r}.")
        if hasattr(model, "parameters"):  # `describe` refuses anything else.
            model = copy.copy(model)  # The user's own model keeps its task.
            vars(model)["task"] = task
        config, weights = describe(model)
        parents = list(getattr(model, "parents", ()))
        spec = RunSpec(
            model=config,
            name=name,
            **_decay_and_seeds(row, parents),
            **departures_from(Recipe(), {"d_model": config.d_model}),
        )
    except WorkbenchError as error:
        raise WorkbenchError(f"Model {name!r}: {error}") from None
    notes = {"parents": " ".join(parents)} if parents else {}
    return Given(spec, lambda _: {0: weights}, notes)  # Its one checkpoint is at 0 examples seen.
