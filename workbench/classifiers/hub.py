"""A sequence classifier of the transformers library, run by that library."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from workbench.classifiers.base import LogitClassifier
from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.models.loading import class_names, merged_copy, require_single_label

if TYPE_CHECKING:
    from workbench.models.usable import HookedModel

_TOKENS_PER_BATCH = 2_048
"""Larger batches are no faster on a CPU, and need more memory."""
_NO_LIMIT = 1_000_000
"""The context length of a model that states none. Its tokenizer reports a far larger number."""


def context_length(model: Any, tokenizer: Any) -> int:
    """The most tokens that the model reads, its special tokens included."""
    limits = [_NO_LIMIT, tokenizer.model_max_length]
    n_positions = getattr(model.config, "max_position_embeddings", None)
    if n_positions and n_positions > 0:
        limits.append(n_positions)
    for name, module in model.named_modules():
        padding_index = getattr(module, "padding_idx", None)
        embeds_positions = isinstance(module, nn.Embedding) and name.endswith("position_embeddings")
        if embeds_positions and padding_index is not None:
            # RoBERTa counts positions from after the padding index.
            limits.append(module.num_embeddings - padding_index - 1)
    return int(min(limits))


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Without dropout or gradients. The model is left in the mode that it was in."""
    was_training = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in was_training.items():
            module.training = training


class HubClassifier(LogitClassifier):
    """Only texts of one length share a batch, so padding can never change an answer."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        require_single_label(model.config)
        self._model = model
        self._tokenizer = tokenizer
        self._limit = context_length(model, tokenizer)

    def count_cut(self, texts: Sequence[Example]) -> int:
        # One token over the limit is enough to show that a text is too long.
        encoded = self._tokenizer(list(texts), truncation=True, max_length=self._limit + 1)
        return sum(len(tokens) > self._limit for tokens in encoded["input_ids"])

    def _batches(self, token_rows: list[list[int]]) -> Iterator[list[int]]:
        """The row numbers of each batch. Its rows all have the same number of tokens."""
        rows_by_length = defaultdict(list)
        for row, tokens in enumerate(token_rows):
            rows_by_length[len(tokens)].append(row)
        # A decoder that names no padding token refuses a batch of several texts.
        takes_batches = getattr(self._model.config, "pad_token_id", None) is not None
        for length, rows in rows_by_length.items():
            size = max(1, _TOKENS_PER_BATCH // max(length, 1)) if takes_batches else 1
            for start in range(0, len(rows), size):
                yield rows[start : start + size]

    def log_probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        names = class_names(self._model.config)
        if not len(texts):  # The tokenizer would fail.
            return pd.DataFrame(columns=names, dtype=float)
        encoded = self._tokenizer(list(texts), truncation=True, max_length=self._limit)
        values = np.zeros((len(texts), len(names)))
        with _evaluating(self._model):
            for rows in self._batches(encoded["input_ids"]):
                inputs = {
                    key: torch.tensor([column[row] for row in rows], device=self._model.device)
                    for key, column in encoded.items()
                }
                logits = getattr(self._model(**inputs), "logits", None)
                if logits is None or logits.shape != (len(rows), len(names)):
                    raise WorkbenchError(
                        f"This {type(self._model).__name__} does not give one class to a whole "
                        "text. Load it with AutoModelForSequenceClassification."
                    )
                values[rows] = logits.cpu().double().log_softmax(dim=1).numpy()
        return pd.DataFrame(values, columns=names)

    def hooked(self) -> "HookedModel":
        from workbench.models.classifier import from_transformers  # TransformerLens takes seconds.

        return from_transformers(self._model, self._tokenizer)

    def in_transformers(self) -> tuple[Any, Any]:
        return merged_copy(self._model), self._tokenizer
