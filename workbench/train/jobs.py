"""The unit of work: runs taken from one stop of their `Schedule` to the next.

A job carries all that it needs but a pretrained model's own files, so any process on any machine
can do it. Doing it twice gives the same result.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench.engines.base import Optimiser, State
from workbench.store.parcel import Parcel
from workbench.store.records import Record
from workbench.store.spec import Recipe, RunSpec
from workbench.train.schedule import Schedule


@dataclass(frozen=True)
class Run:
    """A run at one of its stops, or before its start."""

    spec: RunSpec
    seen: int = 0
    """How many examples it has been trained on."""
    state: State | None = None
    """Its weights and its optimiser's state. None before its start."""
    record: Record = field(default_factory=Record)
    failure: str | None = None
    """Why the run has failed, or None if it has not."""

    def pack(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The run as tensors, each named `GROUP:NAME`, and a note of JSON values."""
        assert self.state is not None
        groups = {
            "weights": self.state.weights,
            "mean": self.state.mean,
            "square": self.state.square,
            "outputs": self.record.outputs,
        }
        tensors = {
            f"{group}:{name}": array
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }
        note = {
            "seen": self.seen,
            "steps": self.state.steps,
            "tables": self.record.tables,
            "provenance": self.record.provenance,
        }
        return tensors, note

    @staticmethod
    def unpack(spec: RunSpec, tensors: dict[str, np.ndarray], note: dict[str, Any]) -> "Run":
        """The run that `pack` was called on, without its `failure` or its record's `behaviour`."""
        groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for key, array in tensors.items():
            group, name = key.split(":")
            groups[group][name] = array
        state = State(groups["weights"], groups["mean"], groups["square"], note["steps"])
        record = Record(note["tables"], groups["outputs"], provenance=note["provenance"])
        return Run(spec, note["seen"], state, record)


@dataclass(frozen=True)
class Job:
    """Runs that differ only in decay and seeds, all at the same point."""

    runs: tuple[Run, ...]
    recipe: Recipe
    """The folder's recipe, with these runs' own values."""
    parcel: Parcel
    engine: str
    device: str
    cache: Path | None = None
    """Where a pretrained model's frozen layers keep their results. On a cluster this is None,
    and `do_job` chooses a folder on the worker."""


def schedule_of(recipe: Recipe, n_train: int) -> Schedule:
    return Schedule(recipe.examples, recipe.batch_size, n_train, recipe.checkpoints)


def optimiser_of(recipe: Recipe, weight_decay: float | None, n_train: int) -> Optimiser:
    """The optimiser of a run with this recipe, on `n_train` strings. A decay of None means 0."""
    # Each pass over the data is cut into batches by itself, so its last batch may be short.
    n_whole_passes, n_in_last_pass = divmod(recipe.examples, n_train)
    steps_per_pass = math.ceil(n_train / recipe.batch_size)
    n_steps = n_whole_passes * steps_per_pass + math.ceil(n_in_last_pass / recipe.batch_size)
    return Optimiser(
        rate=recipe.learning_rate,
        decay=weight_decay or 0.0,
        batch_size=recipe.batch_size,
        decoupled=recipe.optimizer == "adamw",
        last_step=n_steps if recipe.schedule else None,  # A constant rate is stored as None.
    )
