"""What a change does OOD, always beside what it costs ID."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.criteria import chance_of, lost_task
from workbench.data.dataset import EVAL_SPLITS, Dataset
from workbench.errors import WorkbenchError
from workbench.interpret.intervention import intervene
from workbench.interpret.predictions import margins
from workbench.models.blend import interpolate
from workbench.models.usable import require_same_task, require_transformer, require_usable, task_of


def _checked(model: object, data: object) -> Dataset:
    if not isinstance(data, Dataset):
        raise WorkbenchError(f"Expected a Dataset, such as pop.data, not {type(data).__name__}.")
    if data.task is not None:
        require_same_task(task_of(model), data.task, "Scoring a model on a data set")
    if empty := [split for split in EVAL_SPLITS if not len(data[split])]:
        raise WorkbenchError(f"The data set has no {empty[0].upper()} strings to score on.")
    return data


def _accuracies(model: Any, data: Dataset) -> dict[str, float]:
    right = {s: (margins(model, data[s]).numpy() > 0) == data[s].labels for s in EVAL_SPLITS}
    return {f"{split}_accuracy": float(marks.mean()) for split, marks in right.items()}


def effects(model: object, interventions: object, data: object) -> pd.DataFrame:
    """ID and OOD accuracy under each of several interventions.

    Args:
        model: A `HookedTransformer`.
        interventions: A dict from a name or a number, such as a steering strength, to an
            intervention or a list of them to apply together.
        data: A `Dataset`, such as `pop.data`.

    Returns:
        A row for each: `intervention`, `id_accuracy`, `ood_accuracy`, and their changes from the
        model without it, `id_change` and `ood_change`. `lost_task` marks one that breaks the model,
        whose OOD accuracy then says nothing of a rule.
    """
    transformer = require_transformer(model, "An intervention")
    data = _checked(model, data)
    if not isinstance(interventions, Mapping) or not interventions:
        raise WorkbenchError('Name the interventions in a dict: {"flat": wb.Ablation([(1, 0)])}.')
    intact, rows = _accuracies(transformer, data), []
    for name, each in interventions.items():
        with intervene(transformer, *(each if isinstance(each, list | tuple) else [each])):
            rows.append({"intervention": name, **_accuracies(transformer, data)})
    table = pd.DataFrame(rows)
    for split in EVAL_SPLITS:
        table[f"{split}_change"] = table[f"{split}_accuracy"] - intact[f"{split}_accuracy"]
    after = table["id_accuracy"].to_numpy()
    before = np.full_like(after, intact["id_accuracy"])
    return table.assign(lost_task=lost_task(before, after, chance_of(data.id)))


def interpolation_path(a: object, b: object, data: object, shares: object = None) -> pd.DataFrame:
    """ID and OOD accuracy along the straight line from one model's weights to another's.

    A row per share of the way, by default 21 from 0 to 1: `share`, `id_accuracy`, `ood_accuracy`.
    Two models are *linearly connected* if ID accuracy holds all along the line.
    """
    data = _checked(require_usable(a, "Interpolation"), data)
    shares = np.arange(21) / 20 if shares is None else shares
    if not isinstance(shares, Iterable) or not (shares := list(shares)):
        raise WorkbenchError(f"`shares` must be a list of numbers, not {shares!r}.")
    return pd.DataFrame({"share": s, **_accuracies(interpolate(a, b, s), data)} for s in shares)
