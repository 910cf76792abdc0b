"""The Python side of the forward pass alone."""

import math

import numpy as np
from jaxtyping import Float32, Int

from workbench.engines.base import checked_tokens
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.engines.kernel.memory import workspace
from workbench.engines.kernel.network import evaluate
from workbench.engines.kernel.parameters import Parameters
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig

_ROWS = 768
"""Positions in a batch. More would share more prefixes, but leave the processor's cache."""


def forward_pass(
    config: ModelConfig,
    parameters: Parameters,
    tokens: Int[np.ndarray, "batch pos"],
    keep_attention: bool = False,
) -> tuple[Float32[np.ndarray, "batch classes"], Float32[np.ndarray, "_ layer head pos"]]:
    """The logits, and attention from EOS, which has no rows without `keep_attention`.

    No row's result depends on the other rows.
    """
    d_vocab = len(parameters.embed)
    n_classes = len(parameters.unembed)
    rows, ends = checked_tokens(tokens, d_vocab, len(parameters.position))
    logits = np.empty((len(rows), n_classes), np.float32)
    n_attention_rows = len(rows) if keep_attention else 0
    shape = n_attention_rows, config.n_layers, config.heads, np.shape(tokens)[1]
    attention = np.zeros(shape, np.float32)
    longest = int(ends.max(initial=0)) + 1
    batch_size = math.ceil(_ROWS / longest)
    buffers = workspace(config, batch_size, d_vocab, longest, n_classes, training=False)
    # Sorted as strings of bytes, rows that start alike fall into one batch, and share their work.
    as_bytes = rows.view(f"S{rows.shape[1] * rows.itemsize}")[:, 0]
    order = np.argsort(as_bytes)
    with flushed_denormals():
        evaluate(pinned(parameters), pinned(buffers), rows, ends, order, logits, attention)
    return logits, attention
