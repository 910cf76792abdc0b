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

    In an encoder, the queries that change are those at which the encoder answers.

    >>> Focus([(1, 0)], lambda s: [j == 0 for j in range(len(s))])  # Only the first symbol.

    Args:
        heads: `(layer, head)` pairs. None means every head.
        weights: Given a string, a bool or a weight for each symbol, as a `HeadType`'s `favoured`
            does. BOS and EOS get none, unless there are two more weights, at the ends. Weights are
            scaled to add up to 1, and where all are zero the head is left alone. In text they are
            per word, and each piece of a word takes that word's weight.
    """

    heads: Any
    weights: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", as_heads(self.heads))
        if not callable(self.weights):
            raise WorkbenchError(f"`weights` must be a function of a string, not {self.weights!r}.")

    def _word_weights(self, string: Any, n_words: int, alphabet: Alphabet) -> np.ndarray:
        """The user's weights, checked: one for BOS, one for each word or symbol, one for EOS.

        If the function gives none for BOS and EOS, those are 0.
        """
        with blaming("The function of a Focus", string):
            answer = self.weights(string)
            if isinstance(answer, Mapping | Set | str):
                raise WorkbenchError(
                    f"A Focus needs a list of weights in the string's order, but for {string!r} "
                    f"it got the {type(answer).__name__} {answer!r}."
                )
            weights = np.array(list(answer), float)
        are_valid = np.isfinite(weights).all() and (weights >= 0).all()
        if weights.shape not in ((n_words,), (n_words + 2,)) or not are_valid:
            raise WorkbenchError(
                f"A Focus needs a bool or a weight of at least 0 per {alphabet.marked_unit}, "
                f"but for {string!r} it got {weights.tolist()}."
            )
        return np.pad(weights, 1) if len(weights) == n_words else weights

    def _token_weights(self, string: Any, alphabet: Alphabet) -> np.ndarray:
        """A weight for each of the string's tokens, with those of its frame."""
        word_of_piece, n_words = alphabet.places(string)
        on_bos, *on_words, on_eos = self._word_weights(string, n_words, alphabet)
        if (on_bos and not alphabet.opening) or (on_eos and not alphabet.closing):
            raise WorkbenchError("A Focus gives weight to a BOS or an EOS that this model lacks.")
        # A piece of no word, such as the mark between a pair's texts, has the index -1 in
        # `word_of_piece`, and so gets the 0 at the end.
        on_pieces = np.array([*on_words, 0])[word_of_piece]
        on_opening = np.full(len(alphabet.opening), on_bos)
        on_closing = np.full(len(alphabet.closing), on_eos)
        return np.concatenate([on_opening, on_pieces, on_closing])

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        alphabet = task_of(model).alphabet

        def edit(heads: list[int], by_query: torch.Tensor, rows: list[Row]) -> None:
            """Change a pattern in place. `by_query` is `[batch, query, head, key]`."""
            attention = np.zeros((len(rows), by_query.shape[-1]))
            places = []  # The (row, query) pairs to change. There may be none.
            for row in rows:
                weights = self._token_weights(row.string, alphabet)
                if weights.any():
                    attention[row.index, row.span] = weights / weights.sum()
                    places += [(row.index, query) for query in row.answering]
            row_indices, queries = torch.tensor(places, dtype=torch.long).reshape(-1, 2).T
            new_rows = torch.from_numpy(attention)[row_indices].to(by_query)
            for head in heads:
                by_query[row_indices, queries, head] = new_rows

        hooks = []
        for layer, heads in by_layer(checked_heads(model, self.heads)).items():
            hooks += with_rows(model, pattern_hook_name(layer), partial(edit, heads))
        return hooks
