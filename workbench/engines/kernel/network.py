"""The layers in order, forwards and backwards, and the loops over batches."""

import numpy as np
from jaxtyping import Float32, Float64

from workbench.engines.kernel.adam import adam_step
from workbench.engines.kernel.attention import attention_backward, attention_forward
from workbench.engines.kernel.elementwise import clear, gather, scatter_add
from workbench.engines.kernel.eos_attention import (
    eos_attention_backward,
    eos_attention_forward,
)
from workbench.engines.kernel.jit import Indices, Matrix, entry, jit
from workbench.engines.kernel.layer_norm import layer_norm_backward, layer_norm_forward
from workbench.engines.kernel.matmul import linear_backward, multiply
from workbench.engines.kernel.memory import Batch, Workspace
from workbench.engines.kernel.mlp import mlp_backward, mlp_forward
from workbench.engines.kernel.packing import NODES, SLOTS, Tokens, pack
from workbench.engines.kernel.parameters import Parameters
from workbench.engines.kernel.readout import mean_loss, unembed_backward, unembed_forward
from workbench.engines.kernel.simd import LANES, load, store


@jit
def forward(
    params: Parameters, work: Workspace, n_strings: int, n_slots: int, n_nodes: int
) -> None:
    """Leaves the packed batch's logits in `work.logits`.

    The residual stream has a row for each slot until the first attention, then one for each node,
    and after the last attention one for each string. See `packing`.
    """
    batch = work.batch
    norms = work.norms
    attention = work.attention
    scratch = work.scratch
    last = len(params.ln1) - 1

    # The embeddings.
    resid = work.resid.slots[:n_slots]
    for slot in range(n_slots):
        token = batch.slot_keys[0, slot]
        position = batch.slot_keys[1, slot]
        for column in range(0, resid.shape[1], LANES):
            row = load(params.embed, token, column) + load(params.position, position, column)
            store(resid, slot, column, row)

    # Every layer but the last.
    for layer in range(last):
        x = norms.out[2 * layer, : len(resid)]
        layer_norm_forward(x, norms.saved[2 * layer], resid, params.ln1[layer], norms.width)
        multiply(attention.qkv[layer], x, params.qkv[layer], False, scratch)
        attention_forward(layer, n_strings, batch, attention, scratch)
        if layer == 0:
            gather(work.resid.nodes, resid, batch.node_slot[:n_nodes])
            resid = work.resid.nodes[:n_nodes]
        multiply(resid, attention.z[layer, :n_nodes], params.attn_out[layer], True, scratch)
        mlp_forward(resid, layer, params, norms, work.mlps, scratch)

    # The last layer, for EOS alone. If it is the only one, the rows are still slots.
    row_kind = NODES if last else SLOTS
    x = norms.out[2 * last]
    eos = work.resid.eos[:n_strings]
    layer_norm_forward(x, norms.saved[2 * last], resid, params.ln1[last], norms.width)
    eos_attention_forward(x, row_kind, n_strings, params.qkv[last], batch, work.eos, scratch)
    gather(eos, resid, batch.eos_rows[row_kind, :n_strings])
    multiply(eos, work.eos.z[0, :n_strings], params.attn_out[last], True, scratch)
    mlp_forward(eos, last, params, norms, work.mlps, scratch)
    layer_norm_forward(norms.out[-1], norms.saved[-1], eos, params.ln_final, norms.width)
    unembed_forward(work.logits, norms.out[-1, :n_strings], params.unembed)


@jit
def backward(
    params: Parameters,
    grads: Parameters,
    work: Workspace,
    n_strings: int,
    n_slots: int,
    n_nodes: int,
) -> None:
    """From the logits' gradient, in `work.logits`, to every parameter's in `grads`."""
    batch = work.batch
    norms = work.norms
    attention = work.attention
    scratch = work.scratch
    last = len(params.ln1) - 1

    # From the logits back to the last layer's attention, at EOS alone.
    d_eos = work.d_resid.eos[:n_strings]
    d_x = norms.d_out[:n_strings]
    d_slots = work.d_resid.slots[:n_slots]
    d_nodes = work.d_resid.nodes[:n_nodes]
    clear(d_eos)
    unembed_backward(d_x, grads.unembed, work.logits, norms.out[-1, :n_strings], params.unembed)
    layer_norm_backward(d_eos, grads.ln_final, d_x, norms.saved[-1], params.ln_final, norms.width)
    mlp_backward(d_eos, last, params, grads, norms, work.mlps, scratch)
    z = work.eos.z[0, :n_strings]
    d_z = work.eos.z[1]
    linear_backward(d_z, grads.attn_out[last], d_eos, z, params.attn_out[last], scratch)

    # The last attention spreads the gradient over every row: the slots, if there is one layer.
    row_kind = NODES if last else SLOTS
    d_resid = d_nodes if last else d_slots
    x = norms.out[2 * last]
    d_x = norms.d_out[: len(d_resid)]
    eos_attention_backward(
        d_x, grads.qkv[last], x, row_kind, n_strings, params.qkv[last], batch, work.eos, scratch
    )
    clear(d_resid)
    scatter_add(d_resid, d_eos, batch.eos_rows[row_kind, :n_strings])
    layer_norm_backward(
        d_resid, grads.ln1[last], d_x, norms.saved[2 * last], params.ln1[last], norms.width
    )

    # The earlier layers.
    for layer in range(last - 1, -1, -1):
        mlp_backward(d_nodes, layer, params, grads, norms, work.mlps, scratch)
        z = attention.z[layer, :n_nodes]
        linear_backward(
            attention.d_z, grads.attn_out[layer], d_nodes, z, params.attn_out[layer], scratch
        )
        if layer == 0:
            d_resid = d_slots
            clear(d_slots)
            scatter_add(d_slots, d_nodes, batch.node_slot[:n_nodes])
        n_rows = len(d_resid)
        x = norms.out[2 * layer, :n_rows]
        d_x = norms.d_out[:n_rows]
        d_qkv = attention.d_qkv[:n_rows]
        attention_backward(d_qkv, layer, n_strings, batch, attention, scratch)
        linear_backward(d_x, grads.qkv[layer], d_qkv, x, params.qkv[layer], scratch)
        layer_norm_backward(
            d_resid, grads.ln1[layer], d_x, norms.saved[2 * layer], params.ln1[layer], norms.width
        )

    # The embeddings.
    clear(grads.embed)
    clear(grads.position)
    scatter_add(grads.embed, d_slots, batch.slot_keys[0, :n_slots])
    scatter_add(grads.position, d_slots, batch.slot_keys[1, :n_slots])


@entry
def train_steps(
    params: Parameters,
    grads: Parameters,
    flat: tuple[Matrix, Matrix, Matrix, Matrix],
    work: Workspace,
    data: tuple[Tokens, Indices, Matrix, Float32[np.ndarray, "example"]],
    order: Indices,
    batch_size: int,
    steps_done: int,
    optimiser: tuple[Float64[np.ndarray, "step"], float, float],
    losses: Float64[np.ndarray, "step"],
) -> None:
    """Train on `order`, a batch at a time. `flat` is the weights, gradient and Adam's moments.

    `optimiser` is each step's rate, Adam's decay and AdamW's.
    """
    tokens, ends, fits, weights = data
    rates, l2, decay = optimiser
    for step in range(len(losses)):
        examples = order[step * batch_size : (step + 1) * batch_size]
        n_strings = len(examples)
        n_slots, n_nodes = pack(work.batch, tokens, ends, examples)
        forward(params, work, n_strings, n_slots, n_nodes)
        # This also turns `work.logits` into their gradient, which `backward` starts from.
        losses[step] = mean_loss(work.logits, fits, weights, work.batch.examples[:n_strings])
        backward(params, grads, work, n_strings, n_slots, n_nodes)
        adam_step(*flat, steps_done + step + 1, rates[step], l2, 1 - rates[step] * decay)


@jit
def _keep_eos_attention(
    out: Float32[np.ndarray, "example layer head pos"],
    n_strings: int,
    batch: Batch,
    earlier: Float32[np.ndarray, "layer batch block head key lane"],
    last: Float32[np.ndarray, "batch head key"],
) -> None:
    """Copy each string's attention from EOS out of the patterns that the forward pass left.

    In the `earlier` layers, EOS is the last used lane of block 0. A string that repeats the one
    before it has no patterns of its own there, and takes those of the first copy, `source`.
    """
    source = lane = 0
    for string in range(n_strings):
        example = batch.examples[string]
        length = batch.lengths[string]
        if length > batch.shared[string]:  # Otherwise it repeats the string before it.
            source = string
            lane = min(length - batch.shared[string], LANES) - 1
        for head in range(out.shape[2]):
            for key in range(length):
                for layer in range(len(earlier)):
                    out[example, layer, head, key] = earlier[layer, source, 0, head, key, lane]
                out[example, len(earlier), head, key] = last[string, head, key]


@entry
def evaluate(
    params: Parameters,
    work: Workspace,
    tokens: Tokens,
    ends: Indices,
    order: Indices,
    logits: Float32[np.ndarray, "example classes"],
    attention: Float32[np.ndarray, "example layer head pos"],
) -> None:
    """Fill `logits`, and `attention` unless it is empty. A sorted `order` shares the most rows."""
    batch_size = len(work.batch.examples)
    for start in range(0, len(order), batch_size):
        examples = order[start : start + batch_size]
        n_slots, n_nodes = pack(work.batch, tokens, ends, examples)
        forward(params, work, len(examples), n_slots, n_nodes)
        for string in range(len(examples)):  # `pack` has sorted them, into `work.batch.examples`.
            for label in range(logits.shape[1]):
                logits[work.batch.examples[string], label] = work.logits[string, label]
        if len(attention):
            patterns = work.attention.patterns, work.eos.pattern[0]
            _keep_eos_attention(attention, len(examples), work.batch, *patterns)
