"""The Python side of the forward pass alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int

from workbench.engines.base import checked_tokens
from workbench.engines.denormals import flushed_denormals
from workbench.engines.kernel.memory import Workspace, workspace
from workbench.engines.kernel.network import evaluate
from workbench.engines.kernel.packing import NODES
from workbench.engines.kernel.parameters import Parameters, padded_widths
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig

_ROWS = 768
"""Positions in a batch. More would share more prefixes, but leave the processor's cache."""


def forward_pass(
    config: ModelConfig,
    parameters: Parameters,
    tokens: Int[np.ndarray, "batch pos"],
    keep_attention: bool = False,
    visit: Callable[[np.ndarray, Workspace], None] | None = None,
) -> tuple[Float32[np.ndarray, "batch classes"], Float32[np.ndarray, "_ layer head pos"]]:
    """The logits, and attention from EOS if it is kept. No row's result depends on another's.

    `visit` gets each batch's row numbers, and buffers that still hold every layer.
    """
    d_vocab, n_classes = len(parameters.embed), len(parameters.unembed)
    rows, ends = checked_tokens(tokens, d_vocab, len(parameters.position))
    logits = np.empty((len(rows), n_classes), np.float32)
    shape = len(rows) * keep_attention, config.n_layers, config.heads, np.shape(tokens)[1]
    attention = np.zeros(shape, np.float32)
    longest = int(ends.max(initial=0)) + 1
    size = -(-_ROWS // longest)
    buffers = workspace(config, size, d_vocab, longest, n_classes, training=visit is not None)
    order = np.argsort(rows.view(f"S{rows.shape[1] * rows.itemsize}")[:, 0])
    p, w = pinned(parameters), pinned(buffers)
    with flushed_denormals():
        for part in np.split(order, range(size, len(order), size)) if visit else [order]:
            evaluate(p, w, rows, ends, part, logits, attention)
            if visit:
                visit(buffers.batch.examples[: len(part)], buffers)
    return logits, attention


class AtEos(NamedTuple):
    """One pass, at each string's EOS. `neurons`, `mlp_out` and `stream` are the last layer's."""

    logits: Float32[np.ndarray, "batch classes"]
    attention: Float32[np.ndarray, "batch layer head pos"]
    attn_out: Float32[np.ndarray, "layer batch d_model"]
    neurons: Float32[np.ndarray, "batch d_mlp"]
    mlp_out: Float32[np.ndarray, "batch d_model"]
    stream: Float32[np.ndarray, "batch d_model"]


def eos_activations(
    config: ModelConfig, parameters: Parameters, tokens: Int[np.ndarray, "batch pos"]
) -> AtEos:
    """The kernel adds a layer's output straight to the stream, so it is made again here."""
    d, d_attn, d_mlp = padded_widths(config)
    z = np.zeros((config.n_layers, len(tokens), d_attn), np.float32)
    neurons, stream = (np.zeros((len(tokens), width), np.float32) for width in (d_mlp, d))

    def keep(rows: np.ndarray, w: Workspace) -> None:
        count = len(rows)
        z[:-1, rows] = w.attention.z[: len(z) - 1, w.batch.eos_rows[NODES, :count]]
        z[-1, rows] = w.eos.z[0, :count]
        neurons[rows], stream[rows] = w.mlps.post[-1, :count], w.resid.eos[:count]

    def written(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        out: np.ndarray = x @ weights[..., :-1, :] + weights[..., -1:, :]
        return out[..., : config.d_model]

    return AtEos(
        *forward_pass(config, parameters, tokens, True, keep),
        attn_out=written(z, parameters.attn_out),
        neurons=neurons[:, : config.d_mlp],
        mlp_out=written(neurons, parameters.mlp_out[-1]),
        stream=stream[:, : config.d_model],
    )
