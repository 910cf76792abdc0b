"""Causal attention from every node, for all layers but the last.

A string's queries go in blocks of 16, one per lane, against all keys up to the block's end. A
pattern is stored as (key, query), so that softmax runs down the rows and never across lanes.
Blocks are counted back from EOS, which leaves the short block where there are few keys.
"""

from workbench.engines.kernel.elementwise import MASKED, clear, exp, gather, scatter_add
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.matmul import multiply, multiply_transposed
from workbench.engines.kernel.memory import Attention, Batch
from workbench.engines.kernel.packing import NODES, SLOTS
from workbench.engines.kernel.simd import LANES, if_less, lane_numbers, load, splat, store


@jit
def _softmax_forward(scores: Matrix, first_query: int, scale: float) -> None:
    """Turn a block's scores into its pattern, in place. A query cannot see the keys after it."""
    queries = lane_numbers() + first_query
    top = splat(MASKED)
    total = splat(0.0)
    for key in range(len(scores)):
        score = if_less(queries, key, MASKED, load(scores, key, 0) * scale)
        store(scores, key, 0, score)
        top = if_less(top, score, score, top)
    for key in range(len(scores)):
        weight = exp(load(scores, key, 0) - top)
        store(scores, key, 0, weight)
        total += weight
    one_over_total = 1.0 / total
    for key in range(len(scores)):
        store(scores, key, 0, load(scores, key, 0) * one_over_total)


@jit
def _softmax_backward(gradient: Matrix, pattern: Matrix, scale: float) -> None:
    """Turn the pattern's gradient into that of the scores, in place."""
    mean = splat(0.0)
    for key in range(len(pattern)):
        mean += load(gradient, key, 0) * load(pattern, key, 0)
    for key in range(len(pattern)):
        store(gradient, key, 0, (load(gradient, key, 0) - mean) * load(pattern, key, 0) * scale)


@jit
def attention_forward(
    layer: int, n_strings: int, batch: Batch, buffers: Attention, scratch: Matrix
) -> None:
    """From `buffers.qkv[layer]`, which is by slot in layer 0, to `buffers.z[layer]` by node.

    Each string's rows are first gathered into `local`. The positions that a string shares with the
    previous string are done already, and serve only as keys and values.
    """
    n_blocks = buffers.patterns.shape[2]
    n_heads = buffers.patterns.shape[3]
    d_attn = buffers.z.shape[2]
    d_head = d_attn // n_heads
    local = buffers.local
    for string in range(n_strings):
        length = batch.lengths[string]
        n_shared = batch.shared[string]
        gather(local, buffers.qkv[layer], batch.paths[NODES if layer else SLOTS, string, :length])
        for block, stop in enumerate(range(length, n_shared, -LANES)):
            start = max(n_shared, stop - LANES)
            node = batch.paths[NODES, string, start]  # The block's other nodes follow it in order.
            for head in range(n_heads):
                left = head * d_head
                right = (head + 1) * d_head
                q = local[start : start + LANES, left:right]
                k = local[:stop, d_attn + left : d_attn + right]
                v = local[:stop, 2 * d_attn + left : 2 * d_attn + right]
                # Outside training there are only two blocks, and the second is reused.
                pattern = buffers.patterns[layer, string, min(block, n_blocks - 1), head, :stop]
                multiply_transposed(pattern, k, q, False, scratch)
                _softmax_forward(pattern, start, buffers.scale)
                z = buffers.z[layer, node:, left:right]
                multiply(z, pattern[:, : stop - start].T, v, False, scratch)


@jit
def attention_backward(
    d_qkv: Matrix,
    layer: int,
    n_strings: int,
    batch: Batch,
    buffers: Attention,
    scratch: Matrix,
) -> None:
    """From `buffers.d_z` to `d_qkv`, in the same blocks as the forward pass.

    `d_z` has 15 rows to spare after its last node, which a short block's idle lanes read.
    """
    n_heads = buffers.patterns.shape[3]
    d_attn = buffers.z.shape[2]
    d_head = d_attn // n_heads
    local = buffers.local
    d_local = buffers.d_local
    clear(d_qkv)
    for string in range(n_strings):
        length = batch.lengths[string]
        n_shared = batch.shared[string]
        path = batch.paths[NODES if layer else SLOTS, string, :length]
        gather(local, buffers.qkv[layer], path)
        clear(d_local[:length])
        for block, stop in enumerate(range(length, n_shared, -LANES)):
            start = max(n_shared, stop - LANES)
            node = batch.paths[NODES, string, start]
            n_queries = stop - start
            for head in range(n_heads):
                left = head * d_head
                right = (head + 1) * d_head
                q = local[start:stop, left:right]
                k = local[:stop, d_attn + left : d_attn + right]
                v = local[:stop, 2 * d_attn + left : 2 * d_attn + right]
                d_out = buffers.d_z[node : node + LANES, left:right]
                pattern = buffers.patterns[layer, string, block, head, :stop]
                multiply_transposed(buffers.d_scores, v, d_out, False, scratch)
                _softmax_backward(buffers.d_scores, pattern, buffers.scale)
                d_scores = buffers.d_scores[:stop, :n_queries]
                d_q = d_local[start:, left:]
                multiply(d_q, d_scores.T, k, False, scratch)
                # Keys and values serve several blocks, so their gradients are added up.
                d_k = d_local[:, d_attn + left :]
                multiply(d_k, d_scores, q, True, scratch)
                d_v = d_local[:, 2 * d_attn + left :]
                multiply(d_v, pattern[:, :n_queries], d_out[:n_queries], True, scratch)
        scatter_add(d_qkv, d_local, path)
