"""The kernel's buffers, all allocated once. Their widths are padded as the parameters' are."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int64
from numpy.lib.stride_tricks import as_strided

from workbench.engines.kernel.parameters import aligned, padded_widths, round_up
from workbench.engines.kernel.simd import LANES
from workbench.models.config import ModelConfig


class Batch(NamedTuple):
    """A batch as rows of a matrix. See `packing`."""

    examples: Int64[np.ndarray, "batch"]
    lengths: Int64[np.ndarray, "batch"]
    shared: Int64[np.ndarray, "batch"]
    """How many leading tokens a string has in common with the one before it."""
    paths: Int64[np.ndarray, "2 batch pos"]
    """The slot (0) and the node (1) of each token."""
    eos_rows: Int64[np.ndarray, "2 batch"]
    node_slot: Int64[np.ndarray, "row"]
    slot_keys: Int64[np.ndarray, "2 row"]
    """The token (0) and position (1) of each slot."""
    slot_table: Int64[np.ndarray, "pos bucket"]
    """For each position, a hash table of its slots by token. Its size is a power of two."""


class Stream(NamedTuple):
    """The residual stream, or its gradient, by slot, by node, and at each string's EOS."""

    slots: Float32[np.ndarray, "row d_model"]
    nodes: Float32[np.ndarray, "row d_model"]
    eos: Float32[np.ndarray, "batch d_model"]


class Norms(NamedTuple):
    """For LayerNorms: 2 * layer before attention, 2 * layer + 1 before the MLP, -1 the final."""

    out: Float32[np.ndarray, "norm row d_model"]
    saved: Float32[np.ndarray, "norm row d_model+1"]
    d_out: Float32[np.ndarray, "row d_model"]
    width: int
    """Without the padding."""


class Mlps(NamedTuple):
    post: Float32[np.ndarray, "layer row d_mlp"]
    slope: Float32[np.ndarray, "layer row d_mlp"]
    d_post: Float32[np.ndarray, "row d_mlp"]


class Attention(NamedTuple):
    """For every layer but the last. `local` holds one string's rows side by side."""

    qkv: Float32[np.ndarray, "layer row 3*d_attn"]
    patterns: Float32[np.ndarray, "layer batch block head key lane"]
    """With fewer blocks than a string has, the last is reused. Block 0 holds EOS."""
    z: Float32[np.ndarray, "layer row d_attn"]
    d_z: Float32[np.ndarray, "row d_attn"]
    """In the same memory as `Norms.d_out`."""
    local: Float32[np.ndarray, "pos 3*d_attn"]
    d_local: Float32[np.ndarray, "pos 3*d_attn"]
    d_scores: Float32[np.ndarray, "key lane"]
    d_qkv: Float32[np.ndarray, "row 3*d_attn"]
    scale: float


class EosAttention(NamedTuple):
    """For the last layer. Index 0 of a leading pair is the value, and 1 its gradient."""

    x: Float32[np.ndarray, "2 batch d_model"]
    query: Float32[np.ndarray, "2 batch d_attn"]
    folded: Float32[np.ndarray, "2 batch head d_model"]
    pattern: Float32[np.ndarray, "2 batch head key"]
    mixed: Float32[np.ndarray, "2 batch head d_model"]
    z: Float32[np.ndarray, "2 batch d_attn"]
    local: Float32[np.ndarray, "2 pos d_model"]
    scale: float


class Workspace(NamedTuple):
    batch: Batch
    resid: Stream
    d_resid: Stream
    norms: Norms
    mlps: Mlps
    attention: Attention
    eos: EosAttention
    logits: Float32[np.ndarray, "batch classes"]
    scratch: Float32[np.ndarray, "inner lane"]


def _padded(*shape: int) -> Float32[np.ndarray, "..."]:
    """Rows a little apart: at a stride of a power of two they would evict each other."""
    return aligned(*shape[:-1], shape[-1] // LANES * LANES + LANES)[..., : shape[-1]]


def _overlaid(count: int, *shape: int) -> Float32[np.ndarray, "..."]:
    """`count` arrays in one place, for values that are used as soon as they are made."""
    one = _padded(*shape)
    return as_strided(one, (count, *shape), (0, *one.strides))


def workspace(
    config: ModelConfig,
    batch_size: int,
    d_vocab: int,
    n_ctx: int,
    n_classes: int,
    training: bool = True,
) -> Workspace:
    """Buffers for batches of up to `batch_size` strings.

    Unless `training`, nothing is kept for a backward pass, and layers write over each other.
    """
    n, h, (d, d_attn, d_mlp) = config.n_layers, config.heads, padded_widths(config)
    b = batch_size
    rows, keys, local_rows = b * n_ctx + LANES, round_up(n_ctx), n_ctx + LANES
    per_layer, d_rows, blocks = (_padded, rows, keys // LANES) if training else (_overlaid, 2, 2)
    slope = _padded(n, rows, d_mlp)
    if not training:
        slope = as_strided(slope, strides=(0, 0, slope.itemsize))
    d_z, scale = _padded(d_rows, d_attn), config.d_head**-0.5
    buckets = 1 << (min(d_vocab, 2 * b) - 1).bit_length()
    indices = [(b,), (b,), (b,), (2, b, n_ctx), (2, b), (rows,), (2, rows), (n_ctx, buckets)]
    return Workspace(
        Batch(*(np.zeros(shape, np.int64) for shape in indices)),
        Stream(_padded(rows, d), _padded(rows, d), _padded(b, d)),
        Stream(_padded(d_rows, d), _padded(d_rows, d), _padded(b, d)),
        Norms(
            out=per_layer(2 * n + 1, rows, d),
            saved=per_layer(2 * n + 1, rows, d + 1),
            d_out=d_z[:, :d],
            width=config.d_model,
        ),
        Mlps(per_layer(n, rows, d_mlp), slope, _padded(d_rows, d_mlp)),
        Attention(
            qkv=per_layer(n - 1 or 1, rows, 3 * d_attn),
            patterns=aligned(n - 1, b, blocks, h, n_ctx, LANES),
            z=per_layer(n - 1 or 1, rows, d_attn),
            d_z=d_z,
            local=_padded(local_rows, 3 * d_attn),
            d_local=_padded(local_rows, 3 * d_attn),
            d_scores=aligned(n_ctx, LANES),
            d_qkv=_padded(d_rows, 3 * d_attn),
            scale=scale,
        ),
        EosAttention(
            x=aligned(2, b, d),
            query=aligned(2, b, d_attn),
            folded=aligned(2, b, h, d),
            pattern=aligned(2, b, h, keys),
            mixed=aligned(2, b, h, d),
            z=aligned(2, b, d_attn),
            local=aligned(2, keys, d),
            scale=scale,
        ),
        aligned(b, n_classes),
        aligned(max(rows, d_mlp, 3 * d_attn), LANES),
    )
