"""What a change does OOD, always beside what it costs ID."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.criteria import CONVERGED, chance_of, fair_accuracy, learned_bar, lost_task
from workbench.data.dataset import Dataset, Split
from workbench.data.outputs import answers
from workbench.errors import WorkbenchError
from workbench.interpret.intervention import intervene
from workbench.interpret.predictions import outputs
from workbench.models.blend import interpolate
from workbench.models.usable import require_same_task, require_transformer, require_usable, task_of

_PATH_STEPS = 20
"""By default, the line between two models is measured at every 5% of the way."""


def _splits(model: object, data: object) -> dict[str, Split]:
    """The ID split and any OOD split, with the model's tokens and its numbers for the classes."""
    if not isinstance(data, Dataset):
        raise WorkbenchError(f"Expected a Dataset, such as pop.data, not {type(data).__name__}.")
    task = task_of(model)
    if data.task is not None:
        require_same_task(task, data.task, "Scoring a model on a data set")
    if not len(data.id):
        raise WorkbenchError("The data set has no ID strings to score on.")
    return {name: data[name].over(task.alphabet, tuple(task.classes)) for name in data.tested}


def _accuracies(model: Any, splits: Mapping[str, Split]) -> dict[str, float]:
    """Each split's `NAME_accuracy`; and `fair`, the ID accuracy that `_learned` judges by."""
    answers_by_split = {name: answers(outputs(model, split)) for name, split in splits.items()}
    accuracies = {
        f"{name}_accuracy": float(np.mean(answers_by_split[name] == split.targets))
        for name, split in splits.items()
    }
    return accuracies | {"fair": fair_accuracy(answers_by_split["id"], splits["id"])}


def _learned(model: object, fair_accuracies: np.ndarray, on: Split) -> np.ndarray:
    """Whether each accuracy is that of a model which has learned the task.

    A task with rules has a fixed bar. For a data set, the bar is near the best of these accuracies,
    but always clear of chance.
    """
    bar = CONVERGED if task_of(model).has_rules else learned_bar(fair_accuracies, on)
    return fair_accuracies >= bar


def effects(model: object, interventions: object, data: object) -> pd.DataFrame:
    """ID and OOD accuracy under each of several interventions.

    Args:
        model: A `HookedTransformer` or a `HookedEncoder`.
        interventions: A dict from a name or a number, such as a steering strength, to an
            intervention or a list of them to apply together.
        data: A `Dataset`, such as `pop.data`.

    Returns:
        A row for each entry: `intervention`, `id_accuracy`, `ood_accuracy`, and their changes from
        the intact model, `id_change` and `ood_change`. `lost_task` marks an intervention that
        breaks the model, whose OOD accuracy then says nothing of a rule. `learned` says whether the
        intact model had learned the task. With no OOD strings there are no OOD columns.
    """
    transformer = require_transformer(model, "An intervention")
    splits = _splits(model, data)
    if not isinstance(interventions, Mapping) or not interventions:
        raise WorkbenchError('Name the interventions in a dict: {"flat": wb.Ablation([(1, 0)])}.')
    intact = _accuracies(transformer, splits)
    rows = []
    for name, value in interventions.items():
        together = value if isinstance(value, list | tuple) else [value]
        with intervene(transformer, *together):
            rows.append({"intervention": name, **_accuracies(transformer, splits)})
    table = pd.DataFrame(rows).drop(columns="fair")
    for split in splits:
        table[f"{split}_change"] = table[f"{split}_accuracy"] - intact[f"{split}_accuracy"]
    after = table["id_accuracy"].to_numpy()
    before = np.full_like(after, intact["id_accuracy"])
    is_lost = lost_task(before, after, chance_of(splits["id"]))
    was_learned = _learned(model, np.full_like(after, intact["fair"]), splits["id"])
    return table.assign(lost_task=is_lost, learned=was_learned)


def interpolation_path(a: object, b: object, data: object, shares: object = None) -> pd.DataFrame:
    """ID and OOD accuracy along the straight line from one model's weights to another's.

    A row per share of the way, by default 21 from 0 to 1: `share`, `id_accuracy`, `ood_accuracy`
    if there are OOD strings, and `learned`: whether the model there has learned the task. Two
    models are *linearly connected* if that holds all along the line.
    """
    splits = _splits(require_usable(a, "Interpolation"), data)
    if shares is None:
        shares = np.arange(_PATH_STEPS + 1) / _PATH_STEPS
    if isinstance(shares, Iterable):
        shares = list(shares)
    if not isinstance(shares, list) or not shares:
        raise WorkbenchError(f"`shares` must be a list of numbers, not {shares!r}.")
    rows = [{"share": share, **_accuracies(interpolate(a, b, share), splits)} for share in shares]
    path = pd.DataFrame(rows)
    fair_accuracies = path.pop("fair").to_numpy()
    return path.assign(learned=_learned(a, fair_accuracies, splits["id"]))
