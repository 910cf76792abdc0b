"""Scoring heads against head types."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from torch import nn

from workbench.data.head_types import HEAD_TYPES, HeadType
from workbench.data.tokens import checked
from workbench.errors import WorkbenchError
from workbench.interpret.attention import eos_attention
from workbench.models.readout import require_transformer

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


class HeadScorer:
    """Head types applied to fixed strings once, to score any number of models on them."""

    def __init__(self, strings: Iterable[object], types: Sequence[HeadType] = HEAD_TYPES) -> None:
        names = [head_type.name for head_type in types]
        if len(set(names)) < len(names):
            raise WorkbenchError(f"Head types need distinct names, but got {names}.")
        self.strings = checked(strings)
        self._masks = {head_type: head_type.masks(self.strings) for head_type in types}

    def __call__(self, model: nn.Module) -> pd.DataFrame:
        return self.score(eos_attention(model, self.strings).numpy())

    def score(self, attention: Attention) -> pd.DataFrame:
        """A row per head, from EOS attention on this scorer's strings."""
        layer, head = np.indices(attention.shape[1:3]).reshape(2, -1)
        columns = {"layer": layer, "head": head}
        for head_type, (inside, outside) in self._masks.items():
            eligible = inside.any(-1)
            rows, inside, outside = attention[eligible], inside[eligible], outside[eligible]
            passed = favours(rows, inside, outside)
            if head_type.either_way:
                passed |= favours(rows, outside, inside)
            share = passed.mean(0) if eligible.any() else np.full(len(layer), np.nan)
            columns[head_type.name] = share.ravel()
        return pd.DataFrame(columns)


def head_scores(
    model: nn.Module, strings: Iterable[object], types: Sequence[HeadType] = HEAD_TYPES
) -> pd.DataFrame:
    """A row per head, with `layer`, `head` and a score per type.

    A score is the share of eligible strings on which the head's EOS attention favours the type's
    positions (see `HeadType`), and NaN if no string is eligible.
    """
    return HeadScorer(strings, types)(require_transformer(model, "head_scores"))
