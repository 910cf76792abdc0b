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
    bytes_to_next_line = -raw.ctypes.data % (LANES * raw.itemsize)
    skip = bytes_to_next_line // raw.itemsize
    return raw[skip : skip + size].reshape(shape)


def round_up(width: int) -> int:
    """`width`, rounded up to a whole number of vectors."""
    return width + -width % LANES


def padded_widths(config: ModelConfig) -> tuple[int, int, int]:
    """The padded widths of the residual stream, of all heads side by side, and of the MLP."""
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
    n_layers = config.n_layers
    d_model, d_attn, d_mlp = padded_widths(config)
    shapes = {
        "embed": (d_vocab, d_model),
        "position": (n_ctx, d_model),
        "ln1": (n_layers, 2, d_model),
        "qkv": (n_layers, d_model + 1, 3 * d_attn),
        "attn_out": (n_layers, d_attn + 1, d_model),
        "ln2": (n_layers, 2, d_model),
        "mlp_in": (n_layers, d_model + 1, d_mlp),
        "mlp_out": (n_layers, d_mlp + 1, d_model),
        "ln_final": (2, d_model),
        "unembed": (n_classes, d_model),
    }
    flat = aligned(1, sum(math.prod(shape) for shape in shapes.values()))
    views = {}
    start = 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        views[name] = flat[0, start:stop].reshape(shape)
        start = stop
    return flat, Parameters(**views)


def _layer_views(parameters: Parameters, layer: int, config: ModelConfig) -> dict[str, np.ndarray]:
    d_model = config.d_model
    d_head = config.d_head
    d_mlp = config.d_mlp
    padded_heads = config.heads, round_up(d_head)
    out_by_head = parameters.attn_out[layer, :-1].reshape(*padded_heads, -1)
    views = {
        "attn.W_O": out_by_head[:, :d_head, :d_model],
        "attn.b_O": parameters.attn_out[layer, -1, :d_model],
        "mlp.W_in": parameters.mlp_in[layer, :d_model, :d_mlp],
        "mlp.b_in": parameters.mlp_in[layer, -1, :d_mlp],
        "mlp.W_out": parameters.mlp_out[layer, :d_mlp, :d_model],
        "mlp.b_out": parameters.mlp_out[layer, -1, :d_model],
    }
    qkv = parameters.qkv[layer].reshape(-1, 3, *padded_heads)[..., :d_head]
    for index, letter in enumerate("QKV"):
        views[f"attn.W_{letter}"] = qkv[:d_model, index].transpose(1, 0, 2)
        views[f"attn.b_{letter}"] = qkv[-1, index]
    for name, norm in (("ln1", parameters.ln1[layer]), ("ln2", parameters.ln2[layer])):
        views[f"{name}.w"] = norm[0, :d_model]
        views[f"{name}.b"] = norm[1, :d_model]
    return views


def named_views(parameters: Parameters, config: ModelConfig) -> dict[str, np.ndarray]:
    """Writable views, without the padding, in TransformerLens's names and shapes.

    There is no output bias.
    """
    d_model = config.d_model
    views = {
        "embed.W_E": parameters.embed[:, :d_model],
        "pos_embed.W_pos": parameters.position[:, :d_model],
        "ln_final.w": parameters.ln_final[0, :d_model],
        "ln_final.b": parameters.ln_final[1, :d_model],
        "unembed.W_U": parameters.unembed[:, :d_model].T,
    }
    for layer in range(config.n_layers):
        for name, view in _layer_views(parameters, layer, config).items():
            views[f"blocks.{layer}.{name}"] = view
    return views
