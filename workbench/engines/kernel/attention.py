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
    queries = lane_numbers() + first_query
    top, total = splat(MASKED), splat(0.0)
    for key in range(len(scores)):
        score = if_less(queries, key, MASKED, load(scores, key, 0) * scale)
        store(scores, key, 0, score)
        top = if_less(top, score, score, top)
    for key in range(len(scores)):
        weight = exp(load(scores, key, 0) - top)
        store(scores, key, 0, weight)
        total += weight
    share = 1.0 / total
    for key in range(len(scores)):
        store(scores, key, 0, load(scores, key, 0) * share)


@jit
def _softmax_backward(gradient: Matrix, pattern: Matrix, scale: float) -> None:
    mean = splat(0.0)
    for key in range(len(pattern)):
        mean += load(gradient, key, 0) * load(pattern, key, 0)
    for key in range(len(pattern)):
        store(gradient, key, 0, (load(gradient, key, 0) - mean) * load(pattern, key, 0) * scale)


@jit
def attention_forward(
    layer: int, strings: int, batch: Batch, a: Attention, scratch: Matrix
) -> None:
    """From `a.qkv[layer]`, which is by slot in layer 0, to `a.z[layer]` by node."""
    blocks, heads, d = a.patterns.shape[2], a.patterns.shape[3], a.z.shape[2]
    d_head, local = d // heads, a.local
    for string in range(strings):
        length, shared = batch.lengths[string], batch.shared[string]
        gather(local, a.qkv[layer], batch.paths[NODES if layer else SLOTS, string, :length])
        for block, stop in enumerate(range(length, shared, -LANES)):
            start = max(shared, stop - LANES)
            node = batch.paths[NODES, string, start]
            for head in range(heads):
                left, right = head * d_head, (head + 1) * d_head
                q = local[start : start + LANES, left:right]
                k = local[:stop, d + left : d + right]
                v = local[:stop, 2 * d + left : 2 * d + right]
                pattern = a.patterns[layer, string, min(block, blocks - 1), head, :stop]
                multiply_transposed(pattern, k, q, False, scratch)
                _softmax_forward(pattern, start, a.scale)
                z = a.z[layer, node:, left:right]
                multiply(z, pattern[:, : stop - start].T, v, False, scratch)


@jit
def attention_backward(
    d_qkv: Matrix,
    layer: int,
    strings: int,
    batch: Batch,
    a: Attention,
    scratch: Matrix,
) -> None:
    """From `a.d_z`, which has 15 rows to spare after its last node: idle lanes read them."""
    heads, d = a.patterns.shape[3], a.z.shape[2]
    d_head, local, d_local = d // heads, a.local, a.d_local
    clear(d_qkv)
    for string in range(strings):
        length, shared = batch.lengths[string], batch.shared[string]
        path = batch.paths[NODES if layer else SLOTS, string, :length]
        gather(local, a.qkv[layer], path)
        clear(d_local[:length])
        for block, stop in enumerate(range(length, shared, -LANES)):
            start = max(shared, stop - LANES)
            node, count = batch.paths[NODES, string, start], stop - start
            for head in range(heads):
                left, right = head * d_head, (head + 1) * d_head
                q = local[start:stop, left:right]
                k = local[:stop, d + left : d + right]
                v = local[:stop, 2 * d + left : 2 * d + right]
                d_out = a.d_z[node : node + LANES, left:right]
                pattern = a.patterns[layer, string, block, head, :stop]
                multiply_transposed(a.d_scores, v, d_out, False, scratch)
                _softmax_backward(a.d_scores, pattern, a.scale)
                d_scores = a.d_scores[:stop, :count]
                multiply(d_local[start:, left:], d_scores.T, k, False, scratch)
                multiply(d_local[:, d + left :], d_scores, q, True, scratch)
                d_v = d_local[:, 2 * d + left :]
                multiply(d_v, pattern[:, :count], d_out[:count], True, scratch)
        scatter_add(d_qkv, d_local, path)
