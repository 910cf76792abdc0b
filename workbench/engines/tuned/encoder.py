"""A pretrained encoder in two halves. Both run in transformers' own modules, on its own weights.

Where the model answers from its first token, the top layer computes only that token's query,
output and MLP. That is a sixth of the layer's work.
"""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from workbench.data.batch import Batch, Readout
from workbench.engines.batches import parts_of_like_length
from workbench.engines.tuned.halves import Ablated, Attention, Halves, Rows, ablated_heads, padded
from workbench.models.attending import Heads, attend_with, family_of, layers_of, masked_scores
from workbench.models.encoder import inputs_of
from workbench.models.framing import readout_of
from workbench.models.tuning import SCALE, EncoderTuning


class _Reached(Exception):
    """Ends the lower half's pass, and carries the stream at that point."""


def _stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    raise _Reached(inputs[0])


class _Adapted(nn.Module):
    """A frozen linear map with an adapter."""

    def __init__(self, frozen: nn.Linear, down: Tensor, up: Tensor) -> None:
        super().__init__()
        self._frozen = frozen
        self._adapter = down, up

    def forward(self, inputs: Tensor) -> Tensor:
        down, up = self._adapter
        rows = inputs.flatten(0, 1)
        outputs = linear(rows, self._frozen.weight, self._frozen.bias)
        return torch.addmm(outputs, rows @ down, up, alpha=SCALE).unflatten(0, inputs.shape[:2])


class _FirstOnly(nn.Module):
    """Runs a module on the first position alone.

    The output has that one position, and is broadcast when it is added to the stream. With
    `must_keep_shape`, the output is repeated at every position instead.
    """

    def __init__(self, module: nn.Module, must_keep_shape: bool) -> None:
        super().__init__()
        self._module = module
        self._must_keep_shape = must_keep_shape

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._module(inputs[:, :1])
        return outputs.expand(-1, inputs.shape[1], -1) if self._must_keep_shape else outputs


def _sharing_weights(classifier: Any, layers: range) -> Any:
    """A copy of the classifier with only these layers, whose tensors are shared and not copied."""
    shared = {id(tensor): tensor for tensor in (*classifier.parameters(), *classifier.buffers())}
    unwanted = [layer for n, layer in enumerate(layers_of(classifier)) if n not in layers]
    # `deepcopy` takes what its memo has under an object's id, in place of copying the object.
    memo = shared | {id(layer): nn.Identity() for layer in unwanted}
    copied = copy.deepcopy(classifier, memo)
    kept = nn.ModuleList(layers_of(copied)[n] for n in layers)
    copied.base_model.set_submodule(family_of(copied).layers, kept)
    return copied


def _first_row(visible: Tensor | None) -> Tensor | None:
    """The attention mask of the first query alone. None, which masks nothing, stays None."""
    return None if visible is None else visible[:, :, :1]


class EncoderHalves(Halves):
    def __init__(
        self,
        tuning: EncoderTuning,
        weights: Mapping[str, Tensor],
        ablate: Ablated | None,
    ) -> None:
        super().__init__(weights, tuning.device, ablate)
        self._tuning = tuning
        self._readout: Readout = readout_of(tuning.model.config.to_dict())
        # These three belong to the pass that is running.
        self._is_real = torch.empty(0)
        self._stream = torch.empty(0)
        self._attention: list[Attention] = []

    def _from_readout(self, query: Heads, key: Heads, visible: Any, scaling: float) -> Attention:
        """Each head's attention from where the model answers: its first token, or a mean of all."""
        if self._readout == "first":
            scores = masked_scores(query[:, :, :1], key, _first_row(visible), scaling)
            return scores.softmax(-1)[:, :, 0]
        pattern = masked_scores(query, key, visible, scaling).softmax(-1)
        shares = self._is_real / self._is_real.sum(1, keepdim=True)
        return torch.einsum("bq,bhqk->bhk", shares, pattern)

    def _is_first_only(self, layer: int) -> bool:
        """Whether nothing reads this layer's output beyond the first position."""
        return self._readout == "first" and layer == self._tuning.tuned_layers[-1]

    def _attend(
        self, layer: int, query: Heads, key: Heads, value: Heads, visible: Any, scaling: float
    ) -> Heads:
        """Each head's z, under any ablation. It appends the layer's attention to `_attention`."""
        uniform_heads = ablated_heads(self._ablate, "uniform", layer)
        if uniform_heads:  # A query of zeros gives every key the same score.
            query = query.index_fill(1, torch.tensor(uniform_heads, device=self._device), 0)
        attention = self._from_readout(query, key, visible, scaling)
        self._attention.append(attention.detach())
        if self._is_first_only(layer):  # Every position gets the first one's z.
            mixed = (attention[:, :, None] @ value).expand_as(value)
        else:
            mixed = scaled_dot_product_attention(query, key, value, visible, scale=scaling)
        zeroed_heads = ablated_heads(self._ablate, "zero", layer)
        if zeroed_heads:
            mixed = mixed.index_fill(1, torch.tensor(zeroed_heads, device=self._device), 0)
        return mixed

    @cached_property
    def _lower(self) -> Any:
        """The frozen layers, and then the first tuned layer, whose entry raises `_Reached`."""
        n_frozen = self._tuning.tuned_layers.start
        lower = _sharing_weights(self._tuning.model, range(n_frozen + 1))
        for index, layer in enumerate(layers_of(lower)[:-1]):
            attend_with(lower, layer, partial(self._attend, index))
        layers_of(lower)[-1].register_forward_pre_hook(_stop)
        return lower

    def _adapt(self, layer: nn.Module, index: int) -> None:
        """Give a copied layer its adapters, and cut its work if only the first position is read."""
        for name, path in self._tuning.projections(index).items():
            frozen: Any = layer.get_submodule(path)
            adapter = self._weights[f"{name}.down"], self._weights[f"{name}.up"]
            layer.set_submodule(path, _Adapted(frozen, *adapter))
        if self._is_first_only(index):
            family = family_of(self._tuning.model)
            query = family.projections.get("Q")  # ModernBERT computes Q, K and V as one.
            for path in filter(None, (query, family.projections["O"], family.mlp_in)):
                module = layer.get_submodule(path)
                is_query = path == query  # Attention reshapes the queries to the input's length.
                layer.set_submodule(path, _FirstOnly(module, must_keep_shape=is_query))

    @cached_property
    def _upper(self) -> Any:
        """The model with only its tuned layers. Its embeddings are computed, and then replaced.

        `_stream` replaces the embeddings, so `_stream` must be set before each pass.
        """
        upper = _sharing_weights(self._tuning.model, self._tuning.tuned_layers)
        for index, layer in zip(self._tuning.tuned_layers, layers_of(upper), strict=True):
            self._adapt(layer, index)
            attend_with(upper, layer, partial(self._attend, index))
        first_layer = layers_of(upper)[0]
        first_layer.register_forward_pre_hook(lambda _, inputs: (self._stream, *inputs[1:]))
        return upper

    def frozen(self, batch: Batch) -> tuple[Rows, list[Attention]]:
        self._is_real = self._mask(batch)
        self._attention = []
        try:
            self._lower(**inputs_of(batch, self._device))
        except _Reached as reached:
            (padded_stream,) = reached.args
            return padded_stream[self._is_real], self._attention
        raise AssertionError("The pass did not come to the tuned layers.")

    def tuned(self, batch: Batch, stream: Rows) -> tuple[Tensor, list[Attention]]:
        self._is_real = self._mask(batch)
        self._stream = padded(stream, self._is_real)
        self._attention = []
        self._tuning.put_head(self._upper, self._weights)
        return self._upper(**inputs_of(batch, self._device)).logits, self._attention

    def parts(self, lengths: Int[np.ndarray, "batch"]) -> list[Int[np.ndarray, "_"]]:
        """On a CPU, short texts go apart from long ones, where that saves enough padding."""
        return parts_of_like_length(lengths) if self._device == "cpu" else super().parts(lengths)
