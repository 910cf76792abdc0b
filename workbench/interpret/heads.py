"""Scoring heads against head types."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from torch import nn

from workbench.data.head_types import HeadType, as_head_types
from workbench.data.task import Task
from workbench.interpret.attention import eos_attention
from workbench.models.usable import require_transformer, task_of

Attention = Float[np.ndarray, "batch layer head pos"]


def favours(
    attention: Attention,
    inside: Bool[np.ndarray, "batch pos"],
    outside: Bool[np.ndarray, "batch pos"],
) -> Bool[np.ndarray, "batch layer head"]:
    """Whether the least weight inside is strictly above the greatest outside. A tie fails."""
    least = np.where(inside[:, None, None], attention, np.inf).min(-1)
    greatest = np.where(outside[:, None, None], attention, -np.inf).max(-1)
    result: np.ndarray = least > greatest
    return result


def share_of(
    attention: Attention,
    inside: Bool[np.ndarray, "batch pos"],
    outside: Bool[np.ndarray, "batch pos"],
) -> Float[np.ndarray, "batch layer head"]:
    """The weight inside, out of that on both sides; 0 where neither gets any."""
    part, whole = (np.einsum("blhp,bp->blh", attention, m) for m in (inside, inside | outside))
    return np.asarray(part / np.where(whole > 0, whole, 1))


class HeadScorer:
    """Head types applied to fixed strings once, to score any number of models on them."""

    def __init__(
        self,
        strings: Iterable[object],
        task: Task,
        types: HeadType | Iterable[HeadType] | None = None,
    ) -> None:
        self.strings = task.alphabet.checked(strings)
        chosen = task.head_types if types is None else as_head_types(types)
        self._masks = [(t, *t.masks(self.strings, task.alphabet)) for t in chosen]

    def __call__(self, model: nn.Module) -> pd.DataFrame:
        return self.score(eos_attention(model, self.strings).numpy())

    def score(self, attention: Attention) -> pd.DataFrame:
        """A row per head, from EOS attention on this scorer's strings."""
        layer, head = np.indices(attention.shape[1:3]).reshape(2, -1)
        columns = {"layer": layer, "head": head}
        for head_type, inside, outside in self._masks:
            eligible = inside.any(-1)
            rows, inside, outside = attention[eligible], inside[eligible], outside[eligible]
            if head_type.share:
                scores = share_of(rows, inside, outside)
            else:
                scores = favours(rows, inside, outside)
            if head_type.either_way:
                scores |= favours(rows, outside, inside)
            share = scores.mean(0, float) if eligible.any() else np.full(len(layer), np.nan)
            columns[head_type.name] = share.ravel()
        return pd.DataFrame(columns)


def head_scores(
    model: nn.Module, strings: Iterable[object], types: HeadType | Iterable[HeadType] | None = None
) -> pd.DataFrame:
    """A row per head, with `layer`, `head` and a score per type: by default the task's.

    A score is the share of eligible strings on which the head's EOS attention favours the type's
    positions, or the mean share of attention that they get (see `HeadType`). It is NaN if no
    string is eligible.
    """
    transformer = require_transformer(model, "head_scores")
    return HeadScorer(strings, task_of(model), types)(transformer)
