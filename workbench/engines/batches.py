"""How many strings go through a model at once."""

import numpy as np
import psutil
from jaxtyping import Int

from workbench.data.batch import Batch
from workbench.errors import WorkbenchError
from workbench.models.config import ModelConfig

_EVAL_STRINGS, _EVAL_POSITIONS = 128, 64
# Floats kept per position and layer: for each unit of width, and for each head and key.
_KEPT = {"kernel": (24, 1), "stacked": (28, 4), "hooked": (56, 4)}
_LSTM_KEPT, _TOP_KEPT = 20, 10
_COPIES = 8
"""Of the weights: as given; with their gradient and Adam's two moments; and in a `State`."""
_TOKENS_WORTH_A_PASS = 100
"""On a CPU, one more pass of a pretrained model costs about as much as this much padding."""


def parts_of_like_length(lengths: Int[np.ndarray, "batch"]) -> list[Int[np.ndarray, "_"]]:
    """A batch's rows, with short texts apart from long ones wherever that saves enough padding."""
    waiting = [np.argsort(lengths, kind="stable")]
    parts = []
    while waiting:
        rows = waiting.pop()
        saved_by_cutting_after = np.arange(1, len(rows) + 1) * (lengths[rows[-1]] - lengths[rows])
        if saved_by_cutting_after.max() > _TOKENS_WORTH_A_PASS:
            waiting += np.split(rows, [saved_by_cutting_after.argmax() + 1])
        else:
            parts.append(rows)
    return parts


def evaluation_batches(batch: Batch, one_length: bool = False) -> list[Int[np.ndarray, "_"]]:
    """Row numbers in batches of similar lengths, or of one. Long strings go in smaller batches."""
    width = max(batch.ids.shape[1], _EVAL_POSITIONS)
    size = max(_EVAL_STRINGS * _EVAL_POSITIONS**2 // width**2, 1)
    groups = batch.rows_by_length() if one_length else [np.argsort(batch.lengths, kind="stable")]
    return [rows[start : start + size] for rows in groups for start in range(0, len(rows), size)]


def _floats(engine: str, model: ModelConfig, positions: int, d_vocab: int) -> tuple[int, int]:
    """Roughly what a run holds whatever its batch, and what each position of a batch adds."""
    d, layers = model.d_model, model.n_layers
    if model.tune_layers:  # The base, twice while it loads. Its top layer keeps only its inputs.
        per_unit, per_key = _KEPT["stacked"]
        lower = (model.tune_layers - 1) * (per_unit * d + per_key * model.heads * positions)
        return 2 * (12 * d * layers + d_vocab) * d, lower + _TOP_KEPT * d
    if model.hidden is not None:
        weights = 4 * model.hidden * (d + (2 * layers - 1) * model.hidden)
        kept = _LSTM_KEPT * model.hidden + 2 * d
    else:
        weights = 12 * d * d * layers + positions * d
        per_unit, per_key = _KEPT[engine]
        kept = per_unit * d + per_key * model.heads * positions
    return _COPIES * (weights + d_vocab * d), kept * layers


def check_batch(
    engine: str,
    model: ModelConfig,
    batch_size: int,
    shape: tuple[int, ...],
    at_once: int = 1,
    d_vocab: int = 0,
) -> None:
    """Refuse a model and batch that would take more than half of this machine's memory.

    `shape` is that of the training tokens, and `at_once` how many runs train side by side.
    """
    strings, positions = shape
    held, kept = _floats(engine, model, positions, d_vocab)
    fixed, each = 4 * held * at_once, 4 * kept * positions * at_once
    memory = psutil.virtual_memory().total
    if (needed := fixed + min(batch_size, strings) * each) > memory / 2:
        fits = (memory // 2 - fixed) // each
        subject, advice = f"A batch_size of {batch_size:,}", f"a batch_size of {fits:,} or less"
        if fits < 1:
            subject = "This model, with its optimiser's state and a batch,"
            advice = "a smaller model" + " or fewer workers" * (at_once > 1)
        raise WorkbenchError(
            f"{subject} needs about {needed / 1e9:,.0f} GB"
            f"{f' for {at_once} runs at once' * (at_once > 1)}, and this machine has "
            f"{memory / 1e9:,.0f} GB, of which training may take half. Use {advice}."
        )
