"""The kernel's buffers, all allocated once. Their widths are padded as the parameters' are."""

from collections.abc import Callable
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
    """Which example each string is, after sorting."""
    lengths: Int64[np.ndarray, "batch"]
    shared: Int64[np.ndarray, "batch"]
    """How many leading tokens a string has in common with the one before it."""
    paths: Int64[np.ndarray, "2 batch pos"]
    """The slot (0) and the node (1) of each token."""
    eos_rows: Int64[np.ndarray, "2 batch"]
    """The slot (0) and the node (1) of each string's EOS."""
    node_slot: Int64[np.ndarray, "row"]
    """The slot of each node's last token."""
    slot_keys: Int64[np.ndarray, "2 row"]
    """The token (0) and position (1) of each slot."""
    slot_table: Int64[np.ndarray, "pos bucket"]
    """For each position, a hash table of slots by token, with -1 in an empty bucket. The number
    of buckets is a power of two."""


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
    """Each neuron's activation, the GELU's derivative there, and the activation's gradient."""

    post: Float32[np.ndarray, "layer row d_mlp"]
    slope: Float32[np.ndarray, "layer row d_mlp"]
    d_post: Float32[np.ndarray, "row d_mlp"]


class Attention(NamedTuple):
    """For every layer but the last. `local` holds one string's rows of `qkv`, by position."""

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
    """Zeros with a gap after each row.

    At a stride of a power of two, rows would evict each other from the processor's cache.
    """
    return aligned(*shape[:-1], shape[-1] // LANES * LANES + LANES)[..., : shape[-1]]


def _overlaid(count: int, *shape: int) -> Float32[np.ndarray, "..."]:
    """`count` arrays in one place, for values that are used as soon as they are made."""
    one = _padded(*shape)
    return as_strided(one, (count, *shape), (0, *one.strides))


def _empty_batch(batch_size: int, n_rows: int, n_ctx: int, d_vocab: int) -> Batch:
    # A position holds at most `batch_size` tokens, so twice as many buckets stay half empty. No
    # more are needed than the vocabulary has tokens. The number is rounded up to a power of two.
    fewest_buckets = min(d_vocab, 2 * batch_size)
    n_buckets = 1 << (fewest_buckets - 1).bit_length()
    return Batch(
        examples=np.zeros(batch_size, np.int64),
        lengths=np.zeros(batch_size, np.int64),
        shared=np.zeros(batch_size, np.int64),
        paths=np.zeros((2, batch_size, n_ctx), np.int64),
        eos_rows=np.zeros((2, batch_size), np.int64),
        node_slot=np.zeros(n_rows, np.int64),
        slot_keys=np.zeros((2, n_rows), np.int64),
        slot_table=np.zeros((n_ctx, n_buckets), np.int64),
    )


def _empty_stream(n_rows: int, batch_size: int, d_model: int) -> Stream:
    return Stream(
        slots=_padded(n_rows, d_model),
        nodes=_padded(n_rows, d_model),
        eos=_padded(batch_size, d_model),
    )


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
    n_layers = config.n_layers
    n_heads = config.heads
    d_model, d_attn, d_mlp = padded_widths(config)
    scale = config.d_head**-0.5
    # A block of queries may read up to a vector's worth of rows beyond the last.
    n_rows = batch_size * n_ctx + LANES
    n_local_rows = n_ctx + LANES
    n_keys = round_up(n_ctx)
    n_norms = 2 * n_layers + 1
    n_early_layers = max(n_layers - 1, 1)

    slope = _padded(n_layers, n_rows, d_mlp)
    if training:
        per_layer: Callable[..., np.ndarray] = _padded
        n_gradient_rows = n_rows
        n_blocks = n_keys // LANES
    else:
        per_layer = _overlaid
        n_gradient_rows = 2  # No gradient is computed, so these buffers are never used.
        n_blocks = 2  # One that holds EOS, and one that all the others reuse.
        slope = as_strided(slope, strides=(0, 0, slope.itemsize))  # Every row is the same row.
    d_z = _padded(n_gradient_rows, d_attn)

    return Workspace(
        batch=_empty_batch(batch_size, n_rows, n_ctx, d_vocab),
        resid=_empty_stream(n_rows, batch_size, d_model),
        d_resid=_empty_stream(n_gradient_rows, batch_size, d_model),
        norms=Norms(
            out=per_layer(n_norms, n_rows, d_model),
            saved=per_layer(n_norms, n_rows, d_model + 1),
            d_out=d_z[:, :d_model],
            width=config.d_model,
        ),
        mlps=Mlps(
            post=per_layer(n_layers, n_rows, d_mlp),
            slope=slope,
            d_post=_padded(n_gradient_rows, d_mlp),
        ),
        attention=Attention(
            qkv=per_layer(n_early_layers, n_rows, 3 * d_attn),
            patterns=aligned(n_layers - 1, batch_size, n_blocks, n_heads, n_ctx, LANES),
            z=per_layer(n_early_layers, n_rows, d_attn),
            d_z=d_z,
            local=_padded(n_local_rows, 3 * d_attn),
            d_local=_padded(n_local_rows, 3 * d_attn),
            d_scores=aligned(n_ctx, LANES),
            d_qkv=_padded(n_gradient_rows, 3 * d_attn),
            scale=scale,
        ),
        eos=EosAttention(
            x=aligned(2, batch_size, d_model),
            query=aligned(2, batch_size, d_attn),
            folded=aligned(2, batch_size, n_heads, d_model),
            pattern=aligned(2, batch_size, n_heads, n_keys),
            mixed=aligned(2, batch_size, n_heads, d_model),
            z=aligned(2, batch_size, d_attn),
            local=aligned(2, n_keys, d_model),
            scale=scale,
        ),
        logits=aligned(batch_size, n_classes),
        scratch=aligned(max(n_rows, d_mlp, 3 * d_attn), LANES),
    )
