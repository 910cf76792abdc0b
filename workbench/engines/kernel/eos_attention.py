"""The last layer's attention, from EOS alone.

With one query per string, no key or value need be formed. The query is folded through W_K, giving
one direction per head to compare the inputs with, and W_V is applied after the inputs are mixed.
b_K adds the same to every score of a head, so it has no effect and no gradient.
"""

from workbench.engines.kernel.elementwise import MASKED, clear, exp, gather, scatter_add
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.matmul import linear_backward, multiply, multiply_transposed
from workbench.engines.kernel.memory import Batch, EosAttention
from workbench.engines.kernel.simd import (
    LANES,
    if_less,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    splat,
    store,
)


@jit
def _softmax_forward(scores: Matrix, length: int, scale: float) -> None:
    """Turn each head's first `length` scores into its pattern, in place. Keys go along lanes."""
    for head in range(len(scores)):
        top = splat(MASKED)
        total = splat(0.0)
        for key in range(0, length, LANES):
            score = if_less(lane_numbers() + key, length, load(scores, head, key) * scale, MASKED)
            store(scores, head, key, score)
            top = if_less(top, score, score, top)
        highest = lane_max(top)
        for key in range(0, length, LANES):
            weight = exp(load(scores, head, key) - highest)
            store(scores, head, key, weight)
            total += weight
        one_over_total = 1 / lane_sum(total)
        for key in range(0, length, LANES):
            store(scores, head, key, load(scores, head, key) * one_over_total)


@jit
def _softmax_backward(gradient: Matrix, pattern: Matrix, scale: float) -> None:
    """Turn the pattern's gradient into that of the scores, in place."""
    for head in range(len(pattern)):
        total = splat(0.0)
        # The last vector reads past the string's end, where the forward pass left a pattern of 0.
        for key in range(0, pattern.shape[1], LANES):
            total += load(gradient, head, key) * load(pattern, head, key)
        mean = lane_sum(total)
        for key in range(0, pattern.shape[1], LANES):
            centred = load(gradient, head, key) - mean
            store(gradient, head, key, centred * load(pattern, head, key) * scale)


@jit
def eos_attention_forward(
    x: Matrix,
    row_kind: int,
    n_strings: int,
    qkv: Matrix,
    batch: Batch,
    buffers: EosAttention,
    scratch: Matrix,
) -> None:
    """From the normalised rows `x`, by slot or by node as `row_kind` says, to `buffers.z[0]`.

    Index 0 of each buffer holds values, and index 1 their gradients.
    """
    n_heads = buffers.folded.shape[2]
    d_model = x.shape[1]
    d_attn = buffers.z.shape[2]
    d_head = d_attn // n_heads
    local = buffers.local[0]
    query = buffers.query[0, :n_strings]
    folded = buffers.folded[0, :n_strings]
    mixed = buffers.mixed[0, :n_strings]

    # Each string's query, folded through each head's W_K.
    gather(buffers.x[0], x, batch.eos_rows[row_kind, :n_strings])
    multiply(query, buffers.x[0, :n_strings], qkv[:, :d_attn], False, scratch)
    for head in range(n_heads):
        left = head * d_head
        right = (head + 1) * d_head
        w_k = qkv[:d_model, d_attn + left : d_attn + right]  # Without the last row, which is b_K.
        multiply_transposed(folded[:, head], query[:, left:right], w_k, False, scratch)

    # Each string's pattern, and its inputs mixed by that.
    for string in range(n_strings):
        length = batch.lengths[string]
        pattern = buffers.pattern[0, string]
        gather(local, x, batch.paths[row_kind, string, :length])
        padded = local[: length + -length % LANES]  # Up to a whole number of vectors.
        multiply_transposed(pattern, folded[string], padded, False, scratch)
        _softmax_forward(pattern, length, buffers.scale)
        multiply(mixed[string], pattern[:, :length], local[:length], False, scratch)

    # The mixed inputs, through each head's W_V. A pattern adds up to 1, so b_V is added just once.
    for head in range(n_heads):
        left = 2 * d_attn + head * d_head
        right = 2 * d_attn + (head + 1) * d_head
        multiply(
            buffers.z[0, :, head * d_head :], mixed[:, head], qkv[:, left:right], False, scratch
        )


@jit
def eos_attention_backward(
    d_x: Matrix,
    d_qkv: Matrix,
    x: Matrix,
    row_kind: int,
    n_strings: int,
    qkv: Matrix,
    batch: Batch,
    buffers: EosAttention,
    scratch: Matrix,
) -> None:
    """From `buffers.z[1]` to the gradients of the rows and of the layer's weights."""
    n_heads = buffers.folded.shape[2]
    d_model = x.shape[1]
    d_attn = buffers.z.shape[2]
    d_head = d_attn // n_heads
    local = buffers.local[0]
    d_local = buffers.local[1]
    query = buffers.query[0, :n_strings]
    folded = buffers.folded[0, :n_strings]
    mixed = buffers.mixed[0, :n_strings]
    d_query = buffers.query[1, :n_strings]
    d_folded = buffers.folded[1, :n_strings]
    d_mixed = buffers.mixed[1, :n_strings]

    # Back through W_V.
    for head in range(n_heads):
        left = 2 * d_attn + head * d_head
        right = 2 * d_attn + (head + 1) * d_head
        d_z = buffers.z[1, :n_strings, head * d_head : (head + 1) * d_head]
        w_v = qkv[:, left:right]
        d_w_v = d_qkv[:, left:right]
        linear_backward(d_mixed[:, head], d_w_v, d_z, mixed[:, head], w_v, scratch)

    # Back through the mixing and the scores, both of which read the rows.
    clear(d_x)
    for string in range(n_strings):
        length = batch.lengths[string]
        path = batch.paths[row_kind, string, :length]
        pattern = buffers.pattern[0, string, :, :length]
        d_scores = buffers.pattern[1, string, :, :length]
        gather(local, x, path)
        padded = local[: length + -length % LANES]
        multiply_transposed(d_scores, d_mixed[string], padded, False, scratch)
        _softmax_backward(d_scores, pattern, buffers.scale)
        multiply(d_folded[string], d_scores, local[:length], False, scratch)
        multiply(d_local, pattern.T, d_mixed[string], False, scratch)
        multiply(d_local, d_scores.T, folded[string], True, scratch)
        scatter_add(d_x, d_local, path)

    # Back through W_K, and then through W_Q to the rows of EOS.
    for head in range(n_heads):
        left = head * d_head
        right = (head + 1) * d_head
        w_k = qkv[:d_model, d_attn + left : d_attn + right]
        multiply(d_query[:, left:], d_folded[:, head], w_k, False, scratch)
        d_w_k = d_qkv[:, d_attn + left :]
        multiply(d_w_k, d_folded[:, head].T, query[:, left:right], False, scratch)
    linear_backward(
        buffers.x[1], d_qkv, d_query, buffers.x[0, :n_strings], qkv[:, :d_attn], scratch
    )
    scatter_add(d_x, buffers.x[1], batch.eos_rows[row_kind, :n_strings])
