"""A pretrained decoder's layers, for strings whose rows lie end to end, without padding.

It computes what TransformerLens does, with its norms, MLPs and rotations, but less of it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, einsum

from workbench.data.batch import Batch
from workbench.engines.tuned.halves import Ablated, Attention, Halves, Rows, padded
from workbench.models.tuning import SCALE, DecoderTuning, matrix, own

Real = Bool[Tensor, "batch pos"]
"""Which places of a padded batch hold a token."""


class Layer:
    """One block, and its adapters if `weights` has any.

    In einsums, b is a string, q and p are a query's and a key's position, k is a head of keys and
    values, g is one of the query heads that share it, d is d_model, e is d_head and r is the rank.
    """

    def __init__(self, block: Any, weights: Mapping[str, Tensor], ablate: Ablated | None) -> None:
        self._block, self._attn, self._cfg = block, block.attn, block.cfg
        layer, (self._mode, heads) = block.attn.layer_id, ablate or ("", ())
        self._ablated = [head for at, head in heads if at == layer]
        self._adapters = {
            letter: (weights[f"{name}.down"], SCALE * weights[f"{name}.up"])
            for letter in "QKVO"
            if f"{(name := f'blocks.{layer}.attn.{letter}')}.up" in weights
        }
        self._groups = len(own(block.attn, "W_K"))
        self._rotary = self._cfg.positional_embedding_type == "rotary"

    def _linear(self, x: Tensor, letter: str) -> Tensor:
        out = torch.addmm(own(self._attn, f"b_{letter}").flatten(), x, matrix(self._attn, letter))
        if not self._adapters:
            return out
        down, up = self._adapters[letter]
        return torch.addmm(out, x @ down, up)

    def _placed(self, rows: Tensor, real: Real, rotate: bool) -> Tensor:
        """Queries, keys or values as [batch, pos, head, d_head]."""
        heads = padded(rows, real).unflatten(2, (-1, self._cfg.d_head))
        return self._attn.apply_rotary(heads) if rotate and self._rotary else heads

    def _pattern(self, scores: Tensor, seen: Tensor) -> Tensor:
        """From scores [batch, k, g, ...], and which keys each query may see."""
        pattern = (scores / self._attn.attn_scale).masked_fill(~seen, -torch.inf).softmax(-1)
        if self._mode == "uniform":
            even = (seen / seen.sum(-1, keepdim=True)).expand_as(pattern).flatten(1, 2)
            pattern = pattern.contiguous()
            pattern.flatten(1, 2)[:, self._ablated] = even[:, self._ablated]
        return pattern

    def _after(self, resid: Rows, z: Tensor) -> Rows:
        z = z.reshape(len(resid), self._cfg.n_heads, -1)
        if self._mode == "zero":
            z[:, self._ablated] = 0
        mid = resid + self._linear(z.flatten(1), "O")
        read = resid if self._cfg.parallel_attn_mlp else mid
        return mid + self._block.mlp(self._block.ln2(read[None]))[0]

    def everywhere(self, resid: Rows, real: Real) -> tuple[Rows, Float[Tensor, "batch head pos"]]:
        """The stream after this layer, and attention from each string's last position."""
        x = self._block.ln1(resid[None])[0]
        q, k, v = (self._placed(self._linear(x, name), real, name != "V") for name in "QKV")
        scores = einsum("bqkge,bpke->bkgqp", q.unflatten(2, (self._groups, -1)), k)
        pattern = self._pattern(scores, real.new_ones(scores.shape[-2:]).tril())
        z = einsum("bkgqp,bpke->bqkge", pattern, v)[real]
        last = pattern.flatten(1, 2)[torch.arange(len(real)), :, real.sum(1) - 1]
        return self._after(resid, z), last

    def at_the_end(self, resid: Rows, real: Real) -> tuple[Rows, Float[Tensor, "batch head pos"]]:
        """The same for a tuned layer, but the stream only at each string's last position.

        With one query a string, inputs are mixed before V is applied; and unless keys are rotated,
        the query is folded through K. So neither is applied at every position.
        """
        lengths, rows = real.sum(1), self._block.ln1(resid[None])[0]
        ends, x, heads = lengths.cumsum(0) - 1, padded(rows, real), (self._groups, -1)
        q = self._linear(rows[ends], "Q")
        if self._rotary:
            last = real & ~torch.nn.functional.pad(real[:, 1:], (0, 1))
            q = self._placed(q, last, True)[last].unflatten(1, heads)
            k = self._placed(self._linear(rows, "K"), real, True)
            scores = einsum("bkge,bpke->bkgp", q, k)
        else:  # K's bias adds the same to each of a head's scores, and so has no effect.
            q, (down, up) = q.view(len(q), *heads, self._cfg.d_head), self._adapters["K"]
            folded = einsum("bkge,kde->bkgd", q, own(self._attn, "W_K"))
            folded = folded + einsum("bkge,rke->bkgr", q, up.unflatten(1, heads)) @ down.T
            scores = einsum("bkgd,bpd->bkgp", folded, x)
        pattern = self._pattern(scores, real[:, None, None])
        mixed, (down, up) = einsum("bkgp,bpd->bkgd", pattern, x), self._adapters["V"]
        z = einsum("bkgd,kde->bkge", mixed, own(self._attn, "W_V"))
        z = z + einsum("bkgr,rke->bkge", mixed @ down, up.unflatten(1, heads))
        z = z + own(self._attn, "b_V")[:, None]
        return self._after(resid[ends], z), pattern.flatten(1, 2)


class DecoderHalves(Halves):
    def __init__(
        self, tuning: DecoderTuning, weights: Mapping[str, Tensor], ablate: Ablated | None
    ) -> None:
        super().__init__(weights, tuning.device, ablate)
        self._model = tuning.model
        self._tuned_layers = tuning.tuned_layers

    def frozen(self, batch: Batch) -> tuple[Rows, list[Attention]]:
        real = self._mask(batch)
        stream = self._model.W_E[torch.tensor(batch.ids[batch.mask], device=self._device)]
        if self._model.cfg.positional_embedding_type == "standard":
            stream = stream + self._model.W_pos[real.nonzero()[:, 1]]
        attention = []
        for block in self._model.blocks[: self._tuned_layers.start]:
            stream, from_the_end = Layer(block, {}, None).everywhere(stream, real)
            attention.append(from_the_end)
        return stream, attention

    def tuned(self, batch: Batch, stream: Rows) -> tuple[Tensor, list[Attention]]:
        real = self._mask(batch)
        attention = []
        for index in self._tuned_layers:
            layer = Layer(self._model.blocks[index], self._weights, self._ablate)
            run = layer.at_the_end if index == self._tuned_layers[-1] else layer.everywhere
            stream, from_the_end = run(stream, real)
            attention.append(from_the_end)
        normalised = self._model.ln_final(stream[None])[0]
        return normalised @ self._weights["unembed.W_U"] + self._weights["unembed.b_U"], attention
