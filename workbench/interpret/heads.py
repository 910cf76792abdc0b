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
    attention: Attention, inside: Bool[np.ndarray, "batch pos"]
) -> Float[np.ndarray, "batch layer head"]:
    """The share of each head's whole attention, BOS and EOS included, that falls `inside`."""
    return np.asarray(np.einsum("blhp,bp->blh", attention, inside))


def _mean_scores(
    head_type: HeadType,
    attention: Attention,
    inside: Bool[np.ndarray, "batch pos"],
    outside: Bool[np.ndarray, "batch pos"],
) -> Float[np.ndarray, "layer head"]:
    """Each head's score for one type, over the eligible strings. NaN if there are none.

    `inside` marks the positions that the type favours, and `outside` the string's other symbols.
    """
    is_eligible = inside.any(-1)  # `HeadType.masks` marks nothing in any other string.
    if not is_eligible.any():
        return np.full(attention.shape[1:3], np.nan)
    attention = attention[is_eligible]
    inside = inside[is_eligible]
    outside = outside[is_eligible]
    if head_type.share:
        scores = share_of(attention, inside)
    elif head_type.either_way:
        scores = favours(attention, inside, outside) | favours(attention, outside, inside)
    else:
        scores = favours(attention, inside, outside)
    return np.asarray(scores.mean(axis=0, dtype=float))


class HeadScorer:
    """Head types applied to fixed strings once, to score any number of models on them."""

    def __init__(
        self,
        strings: Iterable[object],
        task: Task,
        types: HeadType | Iterable[HeadType] | None = None,
    ) -> None:
        self.strings = task.alphabet.checked(strings)
        self._types = task.head_types if types is None else as_head_types(types)
        self._masks = [head_type.masks(self.strings, task.alphabet) for head_type in self._types]

    def __call__(self, model: nn.Module) -> pd.DataFrame:
        return self.score(eos_attention(model, self.strings).numpy())

    def score(self, attention: Attention) -> pd.DataFrame:
        """A row per head, from EOS attention on this scorer's strings."""
        layer, head = np.indices(attention.shape[1:3]).reshape(2, -1)
        columns = {"layer": layer, "head": head}
        for head_type, (inside, outside) in zip(self._types, self._masks, strict=True):
            columns[head_type.name] = _mean_scores(head_type, attention, inside, outside).ravel()
        return pd.DataFrame(columns)


def head_scores(
    model: nn.Module, strings: Iterable[object], types: HeadType | Iterable[HeadType] | None = None
) -> pd.DataFrame:
    """A row per head, with `layer`, `head` and a score per type: by default the task's.

    A score is the share of eligible strings on which the head's EOS attention favours the type's
    positions. For a type with `share=True`, a score is the mean share of the EOS attention that
    those positions get (see `HeadType`). A score is NaN if no string is eligible.
    """
    transformer = require_transformer(model, "head_scores")
    return HeadScorer(strings, task_of(model), types)(transformer)
