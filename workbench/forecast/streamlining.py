"""A quicker pass for the models of a population, whose architecture is known and which have no
hooks of the user's. Any other model is run by TransformerLens itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch.nn import functional
from transformer_lens import HookedTransformer

Stream = Float[torch.Tensor, "batch _ d_model"]


def _normalised(norm: Any, x: Stream) -> Stream:
    return functional.layer_norm(x, x.shape[-1:], norm.w, norm.b, norm.eps)


def _per_head(x: Stream, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    flat = functional.linear(x, weight.transpose(1, 2).flatten(0, 1), bias.flatten())
    return flat.unflatten(-1, bias.shape).transpose(1, 2)


def _pattern(attn: Any, scores: torch.Tensor) -> torch.Tensor:
    pattern: torch.Tensor = attn.hook_pattern(attn.hook_attn_scores(scores).softmax(-1))
    return pattern


def _attend(attn: Any, x: Stream) -> Stream:
    q = _per_head(x, attn.W_Q / attn.attn_scale, attn.b_Q / attn.attn_scale)
    future = torch.full((x.shape[1],) * 2, -torch.inf).triu(1)
    pattern = _pattern(attn, (q @ _per_head(x, attn.W_K, attn.b_K).mT).add_(future))
    return (pattern @ _per_head(x, attn.W_V, attn.b_V)).transpose(1, 2).flatten(2)


def _attend_from_last(attn: Any, x: Stream) -> Stream:
    """With one query, no key or value need be made. The keys' bias moves all scores alike."""
    q = _per_head(x[:, -1:], attn.W_Q, attn.b_Q)[:, :, 0] / attn.attn_scale
    scores = torch.einsum("bhd,hmd->bhm", q, attn.W_K) @ x.mT
    mixed = _pattern(attn, scores[:, :, None])[:, :, 0] @ x
    z: Stream = torch.einsum("bhm,hmd->bhd", mixed, attn.W_V) + attn.b_V
    return z.flatten(1)[:, None]


def _block(block: Any, last_only: bool, resid: Stream, **_: object) -> Stream:
    attn, mlp = block.attn, block.mlp
    z = (_attend_from_last if last_only else _attend)(attn, _normalised(block.ln1, resid))
    written = block.hook_attn_out(functional.linear(z, attn.W_O.flatten(0, 1).T, attn.b_O))
    resid = block.hook_resid_mid(resid[:, -z.shape[1] :] + written)
    pre = functional.linear(_normalised(block.ln2, resid), mlp.W_in.T, mlp.b_in)
    post = mlp.hook_post(functional.gelu(pre, approximate="tanh"))
    written = block.hook_mlp_out(functional.linear(post, mlp.W_out.T, mlp.b_out))
    result: Stream = block.hook_resid_post(resid + written)
    return result


@contextmanager
def streamlined(model: HookedTransformer, whole_patterns: bool = False) -> Iterator[None]:
    """Blocks use torch's fused operations, and call only the hooks that forecasts need. Unless
    `whole_patterns`, the last block computes only the last position."""
    for block in model.blocks:
        last_only = block is model.blocks[-1] and not whole_patterns
        vars(block)["forward"] = partial(_block, block, last_only)
    try:
        yield
    finally:
        for block in model.blocks:
            del vars(block)["forward"]
