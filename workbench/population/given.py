"""Models that were made outside a sweep, measured and stored like trained ones."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.population.mapping import each_member
from workbench.population.measurer import Subject, measurer_of
from workbench.store import provenance
from workbench.store.parcel import Parcel
from workbench.store.records import Record, Row
from workbench.store.spec import SEEDS, Recipe, RunSpec, departures_from
from workbench.store.writer import Writer

Weights = dict[str, np.ndarray]
KNOWN_SETTINGS = ["weight_decay", *SEEDS]


@dataclass(frozen=True)
class Given:
    """A run to store."""

    spec: RunSpec
    weights: Callable[[Task], Mapping[int, Weights]]
    """By examples seen, the last being final. A worker calls it, with the folder's task."""
    notes: Row = field(default_factory=dict)
    """Where it came from."""

    @property
    def large(self) -> bool:
        return self.spec.model.pretrained is not None


def _measured(parcel: Parcel, run: Given) -> tuple[Mapping[int, Weights], Record]:
    measurer, record = measurer_of(parcel), Record()
    for seen, weights in (found := run.weights(measurer.task)).items():
        subject = Subject(run.spec.model, weights, measurer.task)
        if seen < max(found):
            measurer.checkpoint(record, seen, subject)
        else:
            measurer.last_checkpoint(record, seen, subject, run.spec.run_id, parcel.modes)
    return found, record


def store_given(
    writer: Writer, runs: list[Given], workers: int | None, progress: bool
) -> dict[str, str]:
    """Measure and store each run. Returns why each failed one failed."""
    by_id, failures = {run.spec.run_id: run for run in runs}, dict[str, BaseException]()

    def save(run_id: str, result: tuple[Mapping[int, Weights], Record]) -> None:
        (weights, record), run = result, by_id[run_id]
        *earlier, last = weights
        for seen in earlier:
            writer.save_checkpoint(run.spec, seen, weights[seen])
        record.provenance = provenance.of(writer.manifest.origin) | run.notes
        writer.save_run(run.spec, weights[last], record)

    measure = partial(_measured, writer.parcel)
    each_member(by_id, measure, "Measuring", workers, progress, failures=failures, then=save)
    return {n: str(e) if isinstance(e, WorkbenchError) else repr(e) for n, e in failures.items()}


def column_table(columns: Any, names: list[str]) -> pd.DataFrame:
    """A row per model, in order."""
    try:
        if isinstance(columns, pd.DataFrame):
            table = columns.set_index("run_id") if "run_id" in columns else columns
        else:
            by_name = Mapping | pd.Series
            table = pd.DataFrame(
                {
                    k: pd.Series(v, None if isinstance(v, by_name) else names)
                    for k, v in columns.items()
                }
            )
        if table.shape[1] and (set(table.index) != set(names) or not table.index.is_unique):
            raise ValueError(f"their rows are {list(table.index[:3])}, and so on")
    except (ValueError, TypeError, AttributeError) as error:
        raise WorkbenchError(
            f"`columns` needs one value for each model, by name: {error}."
        ) from None
    table = table.reindex(names).astype(object)
    for name in table:
        plain = table[name].dropna().map(lambda value: isinstance(value, int | float | str))
        if not isinstance(name, str) or not plain.all():
            raise WorkbenchError(
                f"Column {name!r} must have a text name, and hold numbers or text."
            )
    return table.where(table.notna(), None)


def given_model(name: str, model: Any, task: Task, row: pd.Series) -> Given:
    """An edit of one trained run has that run's seeds, unless `row` gives others."""
    from workbench.models.build import from_weights
    from workbench.models.description import describe

    try:
        if not isinstance(name, str):
            raise WorkbenchError("Its name must be text.")
        if (own := getattr(model, "task", task)).symbols != task.symbols:
            raise WorkbenchError(f"It is for task {own.name!r}, not {task.name!r}.")
        if hasattr(model, "parameters"):
            vars(model := copy.copy(model))["task"] = task
        config, weights = describe(model)
        from_weights(config, weights, task)  # Refuses the shapes of another task.
        known, parents = (
            {s: row.get(s) for s in KNOWN_SETTINGS},
            list(getattr(model, "parents", ())),
        )
        if len(parents) == 1 and known["init_seed"] is None:
            seeds = zip(SEEDS, parents[0].split(":"), strict=True)
            known |= {seed: int(value) for seed, value in seeds if value.isdigit()}
        sized = departures_from(Recipe(), {"d_model": config.d_model})
        spec = RunSpec(model=config, name=name, **known, **sized)
    except WorkbenchError as error:
        raise WorkbenchError(f"Model {name!r}: {error}") from None
    return Given(spec, lambda _: {0: weights}, {"parents": " ".join(parents)} if parents else {})
