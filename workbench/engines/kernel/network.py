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
def forward(p: Parameters, w: Workspace, strings: int, slots: int, nodes: int) -> None:
    """Leaves the packed batch's logits in `w.logits`."""
    batch, norms, a, scratch, last = w.batch, w.norms, w.attention, w.scratch, len(p.ln1) - 1
    resid = w.resid.slots[:slots]
    for slot in range(slots):
        token, position = batch.slot_keys[0, slot], batch.slot_keys[1, slot]
        for column in range(0, resid.shape[1], LANES):
            row = load(p.embed, token, column) + load(p.position, position, column)
            store(resid, slot, column, row)

    for layer in range(last):
        x = norms.out[2 * layer, : len(resid)]
        layer_norm_forward(x, norms.saved[2 * layer], resid, p.ln1[layer], norms.width)
        multiply(a.qkv[layer], x, p.qkv[layer], False, scratch)
        attention_forward(layer, strings, batch, a, scratch)
        if layer == 0:
            gather(w.resid.nodes, resid, batch.node_slot[:nodes])
            resid = w.resid.nodes[:nodes]
        multiply(resid, a.z[layer, :nodes], p.attn_out[layer], True, scratch)
        mlp_forward(resid, layer, p, norms, w.mlps, scratch)

    kind, x, eos = NODES if last else SLOTS, norms.out[2 * last], w.resid.eos[:strings]
    layer_norm_forward(x, norms.saved[2 * last], resid, p.ln1[last], norms.width)
    eos_attention_forward(x, kind, strings, p.qkv[last], batch, w.eos, scratch)
    gather(eos, resid, batch.eos_rows[kind, :strings])
    multiply(eos, w.eos.z[0, :strings], p.attn_out[last], True, scratch)
    mlp_forward(eos, last, p, norms, w.mlps, scratch)
    layer_norm_forward(norms.out[-1], norms.saved[-1], eos, p.ln_final, norms.width)
    unembed_forward(w.logits, norms.out[-1, :strings], p.unembed)


@jit
def backward(
    p: Parameters, g: Parameters, w: Workspace, strings: int, slots: int, nodes: int
) -> None:
    """From the logits' gradient, in `w.logits`, to every parameter's in `g`."""
    batch, norms, a, scratch, last = w.batch, w.norms, w.attention, w.scratch, len(p.ln1) - 1
    d_eos, d_x = w.d_resid.eos[:strings], norms.d_out[:strings]
    d_slots, d_nodes = w.d_resid.slots[:slots], w.d_resid.nodes[:nodes]
    clear(d_eos)
    unembed_backward(d_x, g.unembed, w.logits, norms.out[-1, :strings], p.unembed)
    layer_norm_backward(d_eos, g.ln_final, d_x, norms.saved[-1], p.ln_final, norms.width)
    mlp_backward(d_eos, last, p, g, norms, w.mlps, scratch)
    z, d_z = w.eos.z[0, :strings], w.eos.z[1]
    linear_backward(d_z, g.attn_out[last], d_eos, z, p.attn_out[last], scratch)

    kind, d_resid = (NODES, d_nodes) if last else (SLOTS, d_slots)
    x, d_x = norms.out[2 * last], norms.d_out[: len(d_resid)]
    eos_attention_backward(d_x, g.qkv[last], x, kind, strings, p.qkv[last], batch, w.eos, scratch)
    clear(d_resid)
    scatter_add(d_resid, d_eos, batch.eos_rows[kind, :strings])
    layer_norm_backward(d_resid, g.ln1[last], d_x, norms.saved[2 * last], p.ln1[last], norms.width)

    for layer in range(last - 1, -1, -1):
        mlp_backward(d_nodes, layer, p, g, norms, w.mlps, scratch)
        z = a.z[layer, :nodes]
        linear_backward(a.d_z, g.attn_out[layer], d_nodes, z, p.attn_out[layer], scratch)
        if layer == 0:
            d_resid = d_slots
            clear(d_slots)
            scatter_add(d_slots, d_nodes, batch.node_slot[:nodes])
        rows = len(d_resid)
        x, d_x, d_qkv = norms.out[2 * layer, :rows], norms.d_out[:rows], a.d_qkv[:rows]
        attention_backward(d_qkv, layer, strings, batch, a, scratch)
        linear_backward(d_x, g.qkv[layer], d_qkv, x, p.qkv[layer], scratch)
        layer_norm_backward(
            d_resid, g.ln1[layer], d_x, norms.saved[2 * layer], p.ln1[layer], norms.width
        )

    clear(g.embed)
    clear(g.position)
    scatter_add(g.embed, d_slots, batch.slot_keys[0, :slots])
    scatter_add(g.position, d_slots, batch.slot_keys[1, :slots])


@entry
def train_steps(
    p: Parameters,
    g: Parameters,
    flat: tuple[Matrix, Matrix, Matrix, Matrix],
    w: Workspace,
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
    (tokens, ends, fits, weights), (rates, l2, decay) = data, optimiser
    for step in range(len(losses)):
        examples = order[step * batch_size : (step + 1) * batch_size]
        strings = len(examples)
        slots, nodes = pack(w.batch, tokens, ends, examples)
        forward(p, w, strings, slots, nodes)
        losses[step] = mean_loss(w.logits, fits, weights, w.batch.examples[:strings])
        backward(p, g, w, strings, slots, nodes)
        adam_step(*flat, steps_done + step + 1, rates[step], l2, 1 - rates[step] * decay)


@jit
def _keep_eos_attention(
    out: Float32[np.ndarray, "example layer head pos"],
    strings: int,
    batch: Batch,
    earlier: Float32[np.ndarray, "layer batch block head key lane"],
    last: Float32[np.ndarray, "batch head key"],
) -> None:
    source = lane = 0
    for string in range(strings):
        example, length = batch.examples[string], batch.lengths[string]
        if length > batch.shared[string]:  # Otherwise it repeats the string before it.
            source, lane = string, min(length - batch.shared[string], LANES) - 1
        for head in range(out.shape[2]):
            for key in range(length):
                for layer in range(len(earlier)):
                    out[example, layer, head, key] = earlier[layer, source, 0, head, key, lane]
                out[example, len(earlier), head, key] = last[string, head, key]


@entry
def evaluate(
    p: Parameters,
    w: Workspace,
    tokens: Tokens,
    ends: Indices,
    order: Indices,
    logits: Float32[np.ndarray, "example classes"],
    attention: Float32[np.ndarray, "example layer head pos"],
) -> None:
    """Fill `logits`, and `attention` unless it is empty. A sorted `order` shares the most rows."""
    size = len(w.batch.examples)
    for start in range(0, len(order), size):
        examples = order[start : start + size]
        slots, nodes = pack(w.batch, tokens, ends, examples)
        forward(p, w, len(examples), slots, nodes)
        for string in range(len(examples)):
            for label in range(logits.shape[1]):
                logits[w.batch.examples[string], label] = w.logits[string, label]
        if len(attention):
            patterns = w.attention.patterns, w.eos.pattern[0]
            _keep_eos_attention(attention, len(examples), w.batch, *patterns)
