"""Choosing where a head's EOS query looks, to test what its pattern is for."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, blaming
from workbench.interpret.ablation import as_heads, by_layer, checked_heads
from workbench.interpret.hooks import Hook
from workbench.interpret.intervention import Intervention
from workbench.interpret.passes import pattern_hook_name
from workbench.interpret.sites import Row, with_rows
from workbench.models.usable import HookedModel, task_of


@dataclass(frozen=True, eq=False)
class Focus(Intervention):
    """Set the attention from EOS to the symbols that a function marks. Other queries keep theirs.

    In an encoder, it is the attention from where that answers.

    >>> Focus([(1, 0)], lambda s: [j == 0 for j in range(len(s))])  # Only the first symbol.

    Args:
        heads: `(layer, head)` pairs. None means every head.
        weights: Given a string, a bool or a weight for each symbol, as a `HeadType`'s `favoured`
            does. BOS and EOS get none, unless there are two more weights, at the ends. Weights are
            scaled to add up to 1, and where all are zero the head is left alone. In text they are
            per word, and each piece of a word takes the word's.
    """

    heads: Any
    weights: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", as_heads(self.heads))
        if not callable(self.weights):
            raise WorkbenchError(f"`weights` must be a function of a string, not {self.weights!r}.")

    def _weights(self, string: Any, alphabet: Alphabet) -> np.ndarray:
        with blaming("The function of a Focus", string):
            given = self.weights(string)
            if isinstance(given, Mapping | Set | str):
                raise WorkbenchError(
                    f"A Focus needs a list of weights in the string's order, but for {string!r} "
                    f"it got the {type(given).__name__} {given!r}."
                )
            weights = np.array(list(given), float)
        places, length = alphabet.places(string)
        usable = np.isfinite(weights).all() and (weights >= 0).all()
        if weights.shape not in ((length,), (length + 2,)) or not usable:
            raise WorkbenchError(
                f"A Focus needs a bool or a weight of at least 0 per {alphabet.marked_unit}, "
                f"but for {string!r} it got {weights.tolist()}."
            )
        first, *middle, last = np.pad(weights, int(len(weights) == length))
        if (first and not alphabet.opening) or (last and not alphabet.closing):
            raise WorkbenchError("A Focus gives weight to a BOS or an EOS that this model lacks.")
        before, after = [first] * len(alphabet.opening), [last] * len(alphabet.closing)
        by_piece = np.array([*middle, 0])[places]  # The mark within a pair has place -1.
        return np.concatenate([before, by_piece, after])

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        alphabet = task_of(model).alphabet

        def edit(heads: list[int], pattern: torch.Tensor, rows: list[Row]) -> None:
            new, places = np.zeros((len(rows), pattern.shape[-1])), []
            for row in rows:
                if (weights := self._weights(row.string, alphabet)).any():
                    new[row.index, row.start : row.end + 1] = weights / weights.sum()
                    places += [(row.index, query) for query in row.answering]
            index, query = torch.tensor(places, dtype=torch.long).reshape(-1, 2).T
            for head in heads:
                pattern[index, query, head] = torch.from_numpy(new)[index].to(pattern)

        return [
            pair
            for layer, heads in by_layer(checked_heads(model, self.heads)).items()
            for pair in with_rows(model, pattern_hook_name(layer), partial(edit, heads))
        ]
