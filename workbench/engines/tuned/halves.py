"""A pretrained model in two halves: the frozen layers, and the tuned ones with the head."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from workbench.data.batch import Batch

Ablated = tuple[str, Sequence[tuple[int, int]]]
"""`uniform` or `zero`, and (layer, head) pairs."""
Rows = Float[Tensor, "row d_model"]
"""The stream at every real token of a batch. Its strings lie end to end, without padding."""
Attention = Float[Tensor, "batch head pos"]
"""One layer's attention, from where the model answers."""


def padded(rows: Tensor, mask: Tensor) -> Tensor:
    """From a row for each real token to `[batch, pos, ...]`, with zeros as padding."""
    return rows.new_zeros(*mask.shape, *rows.shape[1:]).index_put_((mask,), rows)


def ablated_heads(ablate: Ablated | None, mode: str, layer: int) -> list[int]:
    """The heads of this layer that are ablated in this mode."""
    if ablate is None:
        return []
    ablated_mode, heads = ablate
    return [head for its_layer, head in heads if its_layer == layer and ablated_mode == mode]


class Halves(ABC):
    """For one run, whose weights may be being trained, and perhaps with some heads ablated."""

    def __init__(self, weights: Mapping[str, Tensor], device: str, ablate: Ablated | None) -> None:
        self._weights = weights
        self._device = device
        self._ablate = ablate

    def _mask(self, batch: Batch) -> Tensor:
        return torch.tensor(batch.mask, device=self._device)

    @abstractmethod
    def frozen(self, batch: Batch) -> tuple[Rows, list[Attention]]:
        """The stream after the frozen layers, and the attention of each."""

    @abstractmethod
    def tuned(
        self, batch: Batch, stream: Rows
    ) -> tuple[Float[Tensor, "batch classes"], list[Attention]]:
        """From that stream to the logits, and the attention of each tuned layer."""

    def parts(self, lengths: Int[np.ndarray, "batch"]) -> list[Int[np.ndarray, "_"]]:
        """How to split a training batch so that it runs fastest. By default it stays whole."""
        return [np.arange(len(lengths))]
