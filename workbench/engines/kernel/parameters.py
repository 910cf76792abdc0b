"""The kernel's weights: one flat vector, with every width padded to a whole number of vectors.

The padding holds zeros, and its gradient is exactly zero, so it never changes a result.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from workbench.engines.kernel.simd import LANES
from workbench.models.config import ModelConfig


class Parameters(NamedTuple):
    """Views of a flat vector. A linear map is (in + 1, out): its bias is its last row."""

    embed: Float32[np.ndarray, "d_vocab d_model"]
    position: Float32[np.ndarray, "pos d_model"]
    ln1: Float32[np.ndarray, "layer 2 d_model"]
    qkv: Float32[np.ndarray, "layer d_model+1 3*d_attn"]
    attn_out: Float32[np.ndarray, "layer d_attn+1 d_model"]
    ln2: Float32[np.ndarray, "layer 2 d_model"]
    mlp_in: Float32[np.ndarray, "layer d_model+1 d_mlp"]
    mlp_out: Float32[np.ndarray, "layer d_mlp+1 d_model"]
    ln_final: Float32[np.ndarray, "2 d_model"]
    unembed: Float32[np.ndarray, "classes d_model"]


def aligned(*shape: int) -> Float32[np.ndarray, "..."]:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    raw = np.zeros(size + LANES, np.float32)
    skip = -raw.ctypes.data % (4 * LANES) // 4
    return raw[skip : skip + size].reshape(shape)


def round_up(width: int) -> int:
    return width + -width % LANES


def padded_widths(config: ModelConfig) -> tuple[int, int, int]:
    """Of the residual stream, of all heads side by side, and of the MLP."""
    return round_up(config.d_model), config.heads * round_up(config.d_head), round_up(config.d_mlp)


def sizes_of(weights: Mapping[str, np.ndarray]) -> tuple[int, int, int]:
    """How many tokens, positions and classes a model has; 0 where its tensor is missing."""
    names = "embed.W_E", "pos_embed.W_pos", "unembed.b_U"
    d_vocab, n_ctx, n_classes = (len(np.atleast_1d(weights.get(name, ()))) for name in names)
    return d_vocab, n_ctx, n_classes


def flat_parameters(
    config: ModelConfig, d_vocab: int, n_ctx: int, n_classes: int
) -> tuple[Float32[np.ndarray, "1 size"], Parameters]:
    """A zeroed flat vector, and its views."""
    n, (d, d_attn, d_mlp) = config.n_layers, padded_widths(config)
    attention = [(n, 2, d), (n, d + 1, 3 * d_attn), (n, d_attn + 1, d)]
    mlp = [(n, 2, d), (n, d + 1, d_mlp), (n, d_mlp + 1, d)]
    shapes = [(d_vocab, d), (n_ctx, d), *attention, *mlp, (2, d), (n_classes, d)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = aligned(1, int(ends[-1]))
    parts = zip(np.split(flat[0], ends[:-1]), shapes, strict=True)
    return flat, Parameters(*(part.reshape(shape) for part, shape in parts))


def named_views(parameters: Parameters, config: ModelConfig) -> dict[str, np.ndarray]:
    """Writable views with TransformerLens's names and shapes. There is no output bias."""
    p, d, d_head, d_mlp = parameters, config.d_model, config.d_head, config.d_mlp
    heads = config.heads, round_up(d_head)
    views = {
        "embed.W_E": p.embed[:, :d],
        "pos_embed.W_pos": p.position[:, :d],
        "ln_final.w": p.ln_final[0, :d],
        "ln_final.b": p.ln_final[1, :d],
        "unembed.W_U": p.unembed[:, :d].T,
    }
    for n in range(config.n_layers):
        layer = {
            "attn.W_O": p.attn_out[n, :-1].reshape(*heads, -1)[:, :d_head, :d],
            "attn.b_O": p.attn_out[n, -1, :d],
            "mlp.W_in": p.mlp_in[n, :d, :d_mlp],
            "mlp.b_in": p.mlp_in[n, -1, :d_mlp],
            "mlp.W_out": p.mlp_out[n, :d_mlp, :d],
            "mlp.b_out": p.mlp_out[n, -1, :d],
        }
        qkv = p.qkv[n].reshape(-1, 3, *heads)[..., :d_head]
        for index, letter in enumerate("QKV"):
            layer[f"attn.W_{letter}"] = qkv[:d, index].transpose(1, 0, 2)
            layer[f"attn.b_{letter}"] = qkv[-1, index]
        for name, norm in (("ln1", p.ln1[n]), ("ln2", p.ln2[n])):
            layer[f"{name}.w"], layer[f"{name}.b"] = norm[:, :d]
        views.update({f"blocks.{n}.{name}": view for name, view in layer.items()})
    return views
