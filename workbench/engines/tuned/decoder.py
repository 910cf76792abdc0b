"""A pretrained decoder's layers, for strings whose rows lie end to end, without padding.

It computes what TransformerLens does, with its norms, MLPs and rotations, but less of it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, einsum

from workbench.data.batch import Batch
from workbench.engines.tuned.halves import Ablated, Attention, Halves, Rows, ablated_heads, padded
from workbench.models.tuning import SCALE, DecoderTuning, matrix, own

Real = Bool[Tensor, "batch pos"]
"""Which places of a padded batch hold a token."""


class Layer:
    """One block, and its adapters if `weights` has any.

    In einsums, b is a string, q and p are a query's and a key's position, k is a head of keys and
    values, g is one of the query heads that share it, d is d_model, e is d_head and r is the rank.
    """

    def __init__(self, block: Any, weights: Mapping[str, Tensor], ablate: Ablated | None) -> None:
        self._block = block
        self._attn = block.attn
        self._cfg = block.cfg
        layer = block.attn.layer_id
        self._uniform_heads = ablated_heads(ablate, "uniform", layer)
        self._zeroed_heads = ablated_heads(ablate, "zero", layer)
        self._adapters: dict[str, tuple[Tensor, Tensor]] = {}
        for letter in "QKVO":
            name = f"blocks.{layer}.attn.{letter}"
            if f"{name}.up" in weights:
                self._adapters[letter] = weights[f"{name}.down"], SCALE * weights[f"{name}.up"]
        n_key_heads = len(own(block.attn, "W_K"))
        self._group_shape = n_key_heads, -1  # The shape that splits an axis of heads into k and g.
        self._is_rotary = self._cfg.positional_embedding_type == "rotary"

    def _linear(self, x: Tensor, letter: str) -> Tensor:
        """Apply Q, K, V or O to rows, with its bias and its adapter."""
        out = torch.addmm(own(self._attn, f"b_{letter}").flatten(), x, matrix(self._attn, letter))
        if not self._adapters:
            return out
        down, up = self._adapters[letter]
        return torch.addmm(out, x @ down, up)

    def _as_padded_heads(self, rows: Tensor, is_real: Real, rotate: bool) -> Tensor:
        """Queries, keys or values as [batch, pos, head, d_head].

        `rotate` applies the rotary embedding, and has no effect in a model without one.
        """
        heads = padded(rows, is_real).unflatten(2, (-1, self._cfg.d_head))
        return self._attn.apply_rotary(heads) if rotate and self._is_rotary else heads

    def _pattern(self, scores: Tensor, is_visible: Tensor) -> Tensor:
        """Attention weights, from scores [batch, k, g, ...] and which keys each query may see.

        A head under uniform ablation gives the same weight to all those keys.
        """
        pattern = (scores / self._attn.attn_scale).masked_fill(~is_visible, -torch.inf).softmax(-1)
        if self._uniform_heads:
            equal_shares = is_visible / is_visible.sum(-1, keepdim=True)
            uniform = equal_shares.expand_as(pattern).flatten(1, 2)
            pattern = pattern.contiguous()  # So that flattening gives a view to write to.
            pattern.flatten(1, 2)[:, self._uniform_heads] = uniform[:, self._uniform_heads]
        return pattern

    def _after_attention(self, resid: Rows, z: Tensor) -> Rows:
        """The stream after the layer, MLP included, from the stream before it and the heads' z.

        A head under zero ablation adds nothing.
        """
        z = z.reshape(len(resid), self._cfg.n_heads, -1)
        if self._zeroed_heads:
            z[:, self._zeroed_heads] = 0
        resid_mid = resid + self._linear(z.flatten(1), "O")
        mlp_input = resid if self._cfg.parallel_attn_mlp else resid_mid
        return resid_mid + self._block.mlp(self._block.ln2(mlp_input[None]))[0]

    def everywhere(
        self, resid: Rows, is_real: Real
    ) -> tuple[Rows, Float[Tensor, "batch head pos"]]:
        """The stream after this layer, and attention from each string's last position."""
        x = self._block.ln1(resid[None])[0]
        q = self._as_padded_heads(self._linear(x, "Q"), is_real, rotate=True)
        k = self._as_padded_heads(self._linear(x, "K"), is_real, rotate=True)
        v = self._as_padded_heads(self._linear(x, "V"), is_real, rotate=False)
        scores = einsum("bqkge,bpke->bkgqp", q.unflatten(2, self._group_shape), k)
        # Padding comes after a string, so the causal mask hides padding from every real query.
        causal_mask = is_real.new_ones(scores.shape[-2:]).tril()
        pattern = self._pattern(scores, causal_mask)
        z = einsum("bkgqp,bpke->bqkge", pattern, v)[is_real]
        last_positions = is_real.sum(1) - 1
        from_the_end = pattern.flatten(1, 2)[torch.arange(len(is_real)), :, last_positions]
        return self._after_attention(resid, z), from_the_end

    def _rotated_scores(self, q: Tensor, rows: Rows, is_real: Real) -> Tensor:
        """The scores of each string's last query, for queries and keys that are rotated."""
        is_followed = torch.nn.functional.pad(is_real[:, 1:], (0, 1))
        is_last = is_real & ~is_followed
        # Each query is put at its string's last position, to be rotated as it would be there.
        q = self._as_padded_heads(q, is_last, rotate=True)[is_last]
        q = q.unflatten(1, self._group_shape)
        k = self._as_padded_heads(self._linear(rows, "K"), is_real, rotate=True)
        return einsum("bkge,bpke->bkgp", q, k)

    def _folded_scores(self, q: Tensor, x: Tensor) -> Tensor:
        """The scores of each string's last query, in a model without rotation.

        The query goes back through K and its adapter, so no key need be computed.

        K's bias adds the same to each of a head's scores, and so has no effect.
        """
        q = q.view(len(q), *self._group_shape, self._cfg.d_head)
        down, up = self._adapters["K"]
        folded = einsum("bkge,kde->bkgd", q, own(self._attn, "W_K"))
        folded = folded + einsum("bkge,rke->bkgr", q, up.unflatten(1, self._group_shape)) @ down.T
        return einsum("bkgd,bpd->bkgp", folded, x)

    def _mixed_values(self, pattern: Tensor, x: Tensor) -> Tensor:
        """Each head's z. The inputs are mixed first, so V is applied once for each string."""
        mixed = einsum("bkgp,bpd->bkgd", pattern, x)
        down, up = self._adapters["V"]
        z = einsum("bkgd,kde->bkge", mixed, own(self._attn, "W_V"))
        z = z + einsum("bkgr,rke->bkge", mixed @ down, up.unflatten(1, self._group_shape))
        return z + own(self._attn, "b_V")[:, None]

    def at_the_end(
        self, resid: Rows, is_real: Real
    ) -> tuple[Rows, Float[Tensor, "batch head pos"]]:
        """As `everywhere`, for a tuned layer, but with the stream only at each string's end."""
        rows = self._block.ln1(resid[None])[0]
        x = padded(rows, is_real)
        last_rows = is_real.sum(1).cumsum(0) - 1
        q = self._linear(rows[last_rows], "Q")
        if self._is_rotary:
            scores = self._rotated_scores(q, rows, is_real)
        else:
            scores = self._folded_scores(q, x)
        pattern = self._pattern(scores, is_real[:, None, None])
        z = self._mixed_values(pattern, x)
        return self._after_attention(resid[last_rows], z), pattern.flatten(1, 2)


class DecoderHalves(Halves):
    def __init__(
        self, tuning: DecoderTuning, weights: Mapping[str, Tensor], ablate: Ablated | None
    ) -> None:
        super().__init__(weights, tuning.device, ablate)
        self._model = tuning.model
        self._tuned_layers = tuning.tuned_layers

    def frozen(self, batch: Batch) -> tuple[Rows, list[Attention]]:
        is_real = self._mask(batch)
        stream = self._model.W_E[torch.tensor(batch.ids[batch.mask], device=self._device)]
        if self._model.cfg.positional_embedding_type == "standard":
            positions = is_real.nonzero()[:, 1]
            stream = stream + self._model.W_pos[positions]
        attention = []
        for block in self._model.blocks[: self._tuned_layers.start]:
            layer = Layer(block, weights={}, ablate=None)
            stream, from_the_end = layer.everywhere(stream, is_real)
            attention.append(from_the_end)
        return stream, attention

    def tuned(self, batch: Batch, stream: Rows) -> tuple[Tensor, list[Attention]]:
        is_real = self._mask(batch)
        attention = []
        for index in self._tuned_layers:
            layer = Layer(self._model.blocks[index], self._weights, self._ablate)
            run = layer.at_the_end if index == self._tuned_layers[-1] else layer.everywhere
            stream, from_the_end = run(stream, is_real)
            attention.append(from_the_end)
        normalised = self._model.ln_final(stream[None])[0]
        return normalised @ self._weights["unembed.W_U"] + self._weights["unembed.b_U"], attention
