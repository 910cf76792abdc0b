"""The unit of work: runs taken from one stop to the next.

A job carries all that it needs but a pretrained model's own files, so any process on any machine
can do it. Doing it twice gives the same result.
"""

import math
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
    """A run at a checkpoint, or before its start."""

    spec: RunSpec
    seen: int = 0
    state: State | None = None
    record: Record = field(default_factory=Record)
    failure: str | None = None

    def pack(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """As tensors and JSON."""
        state, record = self.state, self.record
        assert state is not None
        groups = {"weights": state.weights, "mean": state.mean, "square": state.square}
        tensors = {
            f"{group}:{name}": array
            for group, arrays in {**groups, "outputs": record.outputs}.items()
            for name, array in arrays.items()
        }
        note = {"tables": record.tables, "provenance": record.provenance}
        return tensors, {"seen": self.seen, "steps": state.steps, **note}

    @staticmethod
    def unpack(spec: RunSpec, tensors: dict[str, np.ndarray], note: dict[str, Any]) -> "Run":
        def group(name: str) -> dict[str, np.ndarray]:
            items = ((key.split(":"), array) for key, array in tensors.items())
            return {key: array for (owner, key), array in items if owner == name}

        state = State(group("weights"), group("mean"), group("square"), note["steps"])
        record = Record(note["tables"], group("outputs"), {}, note["provenance"])
        return Run(spec, note["seen"], state, record)


@dataclass(frozen=True)
class Job:
    """Runs that differ only in decay and seeds, all at the same point."""

    runs: tuple[Run, ...]
    recipe: Recipe
    """With these runs' own values."""
    parcel: Parcel
    engine: str
    device: str
    cache: Path | None = None
    """Where a pretrained model's frozen layers keep their results. None on a cluster."""


def schedule_of(recipe: Recipe, n_train: int) -> Schedule:
    return Schedule(recipe.examples, recipe.batch_size, n_train, recipe.checkpoints)


def optimiser_of(recipe: Recipe, weight_decay: float | None, n_train: int) -> Optimiser:
    passes, rest = divmod(recipe.examples, n_train)
    steps = passes * math.ceil(n_train / recipe.batch_size) + math.ceil(rest / recipe.batch_size)
    settings = recipe.learning_rate, weight_decay or 0.0, recipe.batch_size
    return Optimiser(*settings, recipe.optimizer == "adamw", steps if recipe.schedule else None)
