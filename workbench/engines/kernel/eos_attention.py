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
    for head in range(len(scores)):
        top, total = splat(MASKED), splat(0.0)
        for key in range(0, length, LANES):
            score = if_less(lane_numbers() + key, length, load(scores, head, key) * scale, MASKED)
            store(scores, head, key, score)
            top = if_less(top, score, score, top)
        highest = lane_max(top)
        for key in range(0, length, LANES):
            weight = exp(load(scores, head, key) - highest)
            store(scores, head, key, weight)
            total += weight
        share = 1 / lane_sum(total)
        for key in range(0, length, LANES):
            store(scores, head, key, load(scores, head, key) * share)


@jit
def _softmax_backward(gradient: Matrix, pattern: Matrix, scale: float) -> None:
    for head in range(len(pattern)):
        total = splat(0.0)
        for key in range(0, pattern.shape[1], LANES):
            total += load(gradient, head, key) * load(pattern, head, key)
        mean = lane_sum(total)
        for key in range(0, pattern.shape[1], LANES):
            centred = load(gradient, head, key) - mean
            store(gradient, head, key, centred * load(pattern, head, key) * scale)


@jit
def eos_attention_forward(
    x: Matrix, kind: int, strings: int, qkv: Matrix, batch: Batch, e: EosAttention, scratch: Matrix
) -> None:
    """From the normalised rows `x`, by slot or by node as `kind` says, to `e.z[0]`."""
    heads, d, d_attn = e.folded.shape[2], x.shape[1], e.z.shape[2]
    d_head, local = d_attn // heads, e.local[0]
    query, folded, mixed = e.query[0, :strings], e.folded[0, :strings], e.mixed[0, :strings]
    gather(e.x[0], x, batch.eos_rows[kind, :strings])
    multiply(query, e.x[0, :strings], qkv[:, :d_attn], False, scratch)
    for head in range(heads):
        left, right = head * d_head, (head + 1) * d_head
        w_k = qkv[:d, d_attn + left : d_attn + right]
        multiply_transposed(folded[:, head], query[:, left:right], w_k, False, scratch)
    for string in range(strings):
        length, pattern = batch.lengths[string], e.pattern[0, string]
        gather(local, x, batch.paths[kind, string, :length])
        multiply_transposed(
            pattern, folded[string], local[: length + -length % LANES], False, scratch
        )
        _softmax_forward(pattern, length, e.scale)
        multiply(mixed[string], pattern[:, :length], local[:length], False, scratch)
    for head in range(heads):
        left, right = 2 * d_attn + head * d_head, 2 * d_attn + (head + 1) * d_head
        multiply(e.z[0, :, head * d_head :], mixed[:, head], qkv[:, left:right], False, scratch)


@jit
def eos_attention_backward(
    d_x: Matrix,
    d_qkv: Matrix,
    x: Matrix,
    kind: int,
    strings: int,
    qkv: Matrix,
    batch: Batch,
    e: EosAttention,
    scratch: Matrix,
) -> None:
    """From `e.z[1]` to the gradients of the rows and of the layer's weights."""
    heads, d, d_attn = e.folded.shape[2], x.shape[1], e.z.shape[2]
    d_head, local, d_local = d_attn // heads, e.local[0], e.local[1]
    query, folded, mixed = e.query[0, :strings], e.folded[0, :strings], e.mixed[0, :strings]
    d_query, d_folded, d_mixed = e.query[1, :strings], e.folded[1, :strings], e.mixed[1, :strings]
    for head in range(heads):
        left, right = 2 * d_attn + head * d_head, 2 * d_attn + (head + 1) * d_head
        d_z = e.z[1, :strings, head * d_head : (head + 1) * d_head]
        w_v, d_w_v = qkv[:, left:right], d_qkv[:, left:right]
        linear_backward(d_mixed[:, head], d_w_v, d_z, mixed[:, head], w_v, scratch)
    clear(d_x)
    for string in range(strings):
        length = batch.lengths[string]
        path = batch.paths[kind, string, :length]
        pattern, d_scores = e.pattern[0, string, :, :length], e.pattern[1, string, :, :length]
        gather(local, x, path)
        padded = local[: length + -length % LANES]
        multiply_transposed(d_scores, d_mixed[string], padded, False, scratch)
        _softmax_backward(d_scores, pattern, e.scale)
        multiply(d_folded[string], d_scores, local[:length], False, scratch)
        multiply(d_local, pattern.T, d_mixed[string], False, scratch)
        multiply(d_local, d_scores.T, folded[string], True, scratch)
        scatter_add(d_x, d_local, path)
    for head in range(heads):
        left, right = head * d_head, (head + 1) * d_head
        multiply(
            d_query[:, left:],
            d_folded[:, head],
            qkv[:d, d_attn + left : d_attn + right],
            False,
            scratch,
        )
        multiply(
            d_qkv[:, d_attn + left :], d_folded[:, head].T, query[:, left:right], False, scratch
        )
    linear_backward(e.x[1], d_qkv, d_query, e.x[0, :strings], qkv[:, :d_attn], scratch)
    scatter_add(d_x, e.x[1], batch.eos_rows[kind, :strings])
