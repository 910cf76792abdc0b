"""How many strings go through a model at once."""

from typing import NamedTuple

import numpy as np
import psutil
from jaxtyping import Int

from workbench.data.batch import Batch
from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig

_EVAL_STRINGS = 128
"""Strings in a batch that is only evaluated, if they are short."""
_EVAL_POSITIONS = 64
"""Beyond this length, batches shrink so that their attention patterns stay the same size."""


class _Kept(NamedTuple):
    """The floats that an engine keeps for the backward pass, for each position and layer."""

    per_unit: int
    """For each unit of the model's width."""
    per_key: int
    """For each head and key."""


_KEPT = {"kernel": _Kept(24, 1), "stacked": _Kept(28, 4), "hooked": _Kept(56, 4)}
_LSTM_KEPT = 20
"""The floats kept for each position, layer and hidden unit of an LSTM."""
_TOP_KEPT = 10
"""The floats kept for each position and unit of a tuned top layer, which keeps only its inputs."""
_COPIES = 8
"""Copies of the weights: as given; with their gradient and Adam's two moments; and in a `State`."""
_BASE_COPIES = 2
"""A pretrained model's weights are held twice while it loads."""
_BYTES_PER_FLOAT = 4
_TOKENS_WORTH_A_PASS = 100
"""On a CPU, one more pass of a pretrained model costs about as much as this much padding."""


def parts_of_like_length(lengths: Int[np.ndarray, "batch"]) -> list[Int[np.ndarray, "_"]]:
    """A batch's rows, with short texts apart from long ones wherever that saves enough padding."""
    waiting = [np.argsort(lengths, kind="stable")]
    parts = []
    while waiting:
        rows = waiting.pop()
        # The rows are shortest first. A cut after a row saves its padding for each row so far.
        padding = lengths[rows[-1]] - lengths[rows]
        n_rows_so_far = np.arange(1, len(rows) + 1)
        saved_by_cutting_after = n_rows_so_far * padding
        if saved_by_cutting_after.max() > _TOKENS_WORTH_A_PASS:
            waiting += np.split(rows, [saved_by_cutting_after.argmax() + 1])
        else:
            parts.append(rows)
    return parts


def evaluation_batches(batch: Batch, one_length: bool = False) -> list[Int[np.ndarray, "_"]]:
    """Row numbers, in batches of strings of similar lengths, or with `one_length` of equal lengths.

    All the batches have the same limit on their size, which is lower if `batch` is wide.
    """
    width = max(batch.ids.shape[1], _EVAL_POSITIONS)
    size = max(_EVAL_STRINGS * _EVAL_POSITIONS**2 // width**2, 1)
    groups = batch.rows_by_length() if one_length else [np.argsort(batch.lengths, kind="stable")]
    return [rows[start : start + size] for rows in groups for start in range(0, len(rows), size)]


def _fixed_floats(model: ModelConfig, n_positions: int, d_vocab: int) -> int:
    """Roughly how many floats a run holds, whatever its batch."""
    d_model = model.d_model
    embedding = d_vocab * d_model
    if model.hidden is not None:  # Only an LSTM has this size.
        # Its four gates read their layer's input, and its hidden state.
        layers = 4 * model.hidden * (d_model + (2 * model.n_layers - 1) * model.hidden)
        return _COPIES * (layers + embedding)
    layers = 12 * d_model**2 * model.n_layers  # Attention has four such matrices, and an MLP eight.
    if model.tune_layers:  # Only small adapters train, so gradients and Adam's state are left out.
        return _BASE_COPIES * (layers + embedding)
    return _COPIES * (layers + n_positions * d_model + embedding)


def _floats_per_position(engine: str, model: ModelConfig, n_positions: int) -> int:
    """Roughly how many floats each position of each string in a batch adds."""
    if model.hidden is not None:  # An LSTM.
        return (_LSTM_KEPT * model.hidden + 2 * model.d_model) * model.n_layers
    # Tuned layers below the top one keep about as much as the stacked engine's.
    kept = _KEPT["stacked" if model.tune_layers else engine]
    per_layer = kept.per_unit * model.d_model + kept.per_key * model.heads * n_positions
    if model.tune_layers:
        return (model.tune_layers - 1) * per_layer + _TOP_KEPT * model.d_model
    return model.n_layers * per_layer


def check_batch(
    engine: str,
    model: ModelConfig,
    batch_size: int,
    shape: tuple[int, ...],
    at_once: int = 1,
    d_vocab: int = 0,
) -> None:
    """Refuse a model and batch that would take more than half of this machine's memory.

    `shape` is that of the training tokens, and `at_once` how many runs train side by side. With a
    `d_vocab` of 0, the token embedding is not counted.
    """
    n_strings, n_positions = shape
    floats_per_string = n_positions * _floats_per_position(engine, model, n_positions)
    bytes_per_string = _BYTES_PER_FLOAT * at_once * floats_per_string
    fixed_bytes = _BYTES_PER_FLOAT * at_once * _fixed_floats(model, n_positions, d_vocab)
    needed = fixed_bytes + min(batch_size, n_strings) * bytes_per_string
    memory = psutil.virtual_memory().total
    if needed <= memory / 2:
        return

    largest_batch = (memory // 2 - fixed_bytes) // bytes_per_string
    if largest_batch >= 1:
        subject = f"A batch_size of {batch_size:,}"
        advice = f"a batch_size of {largest_batch:,} or less"
    else:
        subject = "This model, with its optimiser's state and a batch,"
        advice = "a smaller model or fewer workers" if at_once > 1 else "a smaller model"
    for_runs = f" for {at_once} runs at once" if at_once > 1 else ""
    raise WorkbenchError(
        f"{subject} needs about {needed / 1e9:,.0f} GB{for_runs}, and this machine has "
        f"{memory / 1e9:,.0f} GB, of which training may take half. Use {advice}."
    )
