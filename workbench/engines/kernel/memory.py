"""The kernel's arrays, all allocated once: one flat parameter vector, and the buffers."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int64

from workbench.engines.kernel.simd import LANES
from workbench.models.config import N_CLASSES, ModelConfig


class Parameters(NamedTuple):
    """Views of a flat vector. A linear map is (in + 1, out): its bias is its last row."""

    embed: Float32[np.ndarray, "d_vocab d_model"]
    position: Float32[np.ndarray, "pos d_model"]
    ln1: Float32[np.ndarray, "layer 2 d_model"]
    qkv: Float32[np.ndarray, "layer d_model+1 3*d_model"]
    attn_out: Float32[np.ndarray, "layer d_model+1 d_model"]
    ln2: Float32[np.ndarray, "layer 2 d_model"]
    mlp_in: Float32[np.ndarray, "layer d_model+1 d_mlp"]
    mlp_out: Float32[np.ndarray, "layer d_mlp+1 d_model"]
    ln_final: Float32[np.ndarray, "2 d_model"]
    unembed: Float32[np.ndarray, "2 d_model"]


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
    slot_table: Int64[np.ndarray, "d_vocab pos"]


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


class Mlps(NamedTuple):
    post: Float32[np.ndarray, "layer row d_mlp"]
    slope: Float32[np.ndarray, "layer row d_mlp"]
    d_post: Float32[np.ndarray, "row d_mlp"]


class Attention(NamedTuple):
    """For every layer but the last. `local` holds one string's rows side by side."""

    qkv: Float32[np.ndarray, "layer row 3*d_model"]
    patterns: Float32[np.ndarray, "layer batch block head key lane"]
    z: Float32[np.ndarray, "layer row d_model"]
    local: Float32[np.ndarray, "pos 3*d_model"]
    d_local: Float32[np.ndarray, "pos 3*d_model"]
    d_scores: Float32[np.ndarray, "key lane"]
    d_qkv: Float32[np.ndarray, "row 3*d_model"]


class EosAttention(NamedTuple):
    """For the last layer. Index 0 of a leading pair is the value, and 1 its gradient."""

    x: Float32[np.ndarray, "2 batch d_model"]
    query: Float32[np.ndarray, "2 batch d_model"]
    folded: Float32[np.ndarray, "2 batch head d_model"]
    pattern: Float32[np.ndarray, "2 batch head key"]
    mixed: Float32[np.ndarray, "2 batch head d_model"]
    z: Float32[np.ndarray, "2 batch d_model"]
    local: Float32[np.ndarray, "2 pos d_model"]


class Workspace(NamedTuple):
    batch: Batch
    resid: Stream
    d_resid: Stream
    norms: Norms
    mlps: Mlps
    attention: Attention
    eos: EosAttention
    logits: Float32[np.ndarray, "batch 2"]
    scratch: Float32[np.ndarray, "inner lane"]


def aligned(*shape: int) -> Float32[np.ndarray, "..."]:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    raw = np.zeros(size + LANES, np.float32)
    skip = -raw.ctypes.data % (4 * LANES) // 4
    return raw[skip : skip + size].reshape(shape)


def _padded(*shape: int) -> Float32[np.ndarray, "..."]:
    """Rows a little apart: at a stride of a power of two they would evict each other."""
    return aligned(*shape[:-1], shape[-1] + LANES)[..., : shape[-1]]


def flat_parameters(
    config: ModelConfig, d_vocab: int, n_ctx: int
) -> tuple[Float32[np.ndarray, "1 size"], Parameters]:
    """A zeroed flat vector, and its views."""
    n, d, d_mlp = config.n_layers, config.d_model, config.d_mlp
    attention = [(n, 2, d), (n, d + 1, 3 * d), (n, d + 1, d)]
    mlp = [(n, 2, d), (n, d + 1, d_mlp), (n, d_mlp + 1, d)]
    shapes = [(d_vocab, d), (n_ctx, d), *attention, *mlp, (2, d), (N_CLASSES, d)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    flat = aligned(1, int(ends[-1]))
    parts = zip(np.split(flat[0], ends[:-1]), shapes, strict=True)
    return flat, Parameters(*(part.reshape(shape) for part, shape in parts))


def named_views(parameters: Parameters, config: ModelConfig) -> dict[str, np.ndarray]:
    """Writable views with TransformerLens's names and axes. There is no output bias."""
    p, d, heads = parameters, config.d_model, (config.heads, config.d_head)
    views = {
        "embed.W_E": p.embed,
        "pos_embed.W_pos": p.position,
        "ln_final.w": p.ln_final[0],
        "ln_final.b": p.ln_final[1],
        "unembed.W_U": p.unembed.T,
    }
    for n in range(config.n_layers):
        layer = {"attn.W_O": p.attn_out[n, :-1].reshape(*heads, d), "attn.b_O": p.attn_out[n, -1]}
        qkv = p.qkv[n].reshape(d + 1, 3, *heads)
        for index, letter in enumerate("QKV"):
            layer[f"attn.W_{letter}"] = qkv[:-1, index].transpose(1, 0, 2)
            layer[f"attn.b_{letter}"] = qkv[-1, index]
        for name, linear in (("in", p.mlp_in[n]), ("out", p.mlp_out[n])):
            layer[f"mlp.W_{name}"], layer[f"mlp.b_{name}"] = linear[:-1], linear[-1]
        for name, norm in (("ln1", p.ln1[n]), ("ln2", p.ln2[n])):
            layer[f"{name}.w"], layer[f"{name}.b"] = norm
        views.update({f"blocks.{n}.{name}": view for name, view in layer.items()})
    return views


def workspace(config: ModelConfig, batch_size: int, d_vocab: int, n_ctx: int) -> Workspace:
    """Buffers for batches of up to `batch_size` strings."""
    n, h, d, d_mlp = config.n_layers, config.heads, config.d_model, config.d_mlp
    b = max(batch_size, 2)  # With one row NumPy calls a view contiguous: a new type to compile.
    rows, blocks = b * n_ctx + LANES, -(-n_ctx // LANES)
    keys, local_rows = blocks * LANES, n_ctx + LANES

    def stream() -> Stream:
        return Stream(_padded(rows, d), _padded(rows, d), _padded(b, d))

    indices = [(b,), (b,), (b,), (2, b, n_ctx), (2, b), (rows,), (2, rows), (d_vocab, n_ctx)]
    return Workspace(
        Batch(*(np.zeros(shape, np.int64) for shape in indices)),
        stream(),
        stream(),
        Norms(_padded(2 * n + 1, rows, d), aligned(2 * n + 1, rows, d + LANES), _padded(rows, d)),
        Mlps(_padded(n, rows, d_mlp), _padded(n, rows, d_mlp), _padded(rows, d_mlp)),
        Attention(
            qkv=_padded(n, rows, 3 * d),
            patterns=aligned(n, b, blocks, h, n_ctx, LANES),
            z=_padded(n, rows, d),
            local=_padded(local_rows, 3 * d),
            d_local=_padded(local_rows, 3 * d),
            d_scores=aligned(n_ctx, LANES),
            d_qkv=_padded(rows, 3 * d),
        ),
        EosAttention(
            x=aligned(2, b, d),
            query=aligned(2, b, d),
            folded=aligned(2, b, h, d),
            pattern=aligned(2, b, h, keys),
            mixed=aligned(2, b, h, d),
            z=aligned(2, b, d),
            local=aligned(2, keys, d),
        ),
        aligned(b, N_CLASSES),
        aligned(max(rows, d_mlp), LANES),
    )
