"""A model's judgments."""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from workbench.data.examples import Example
from workbench.data.outputs import Outputs, outputs_of
from workbench.interpret.hooks import attached
from workbench.interpret.passes import BATCH, batches, eos_only, run, score_checks
from workbench.models.lstm import LSTMClassifier
from workbench.models.readout import batch_logits
from workbench.models.usable import HookedModel, finite, require_usable, task_of

_CHUNK = 50_000
"""Strings tokenised at once, which bounds memory."""


def blank_outputs(model: nn.Module, count: int) -> Outputs:
    """Zeros, in the shape of this model's outputs for so many strings."""
    return outputs_of(np.zeros((count, len(task_of(model).classes)), np.float32))


def outputs_from(model: nn.Module, logits: Float[torch.Tensor, "batch d_vocab_out"]) -> Outputs:
    """Margins for two classes, or else the classes' logits, from the logits where a model answers.

    Logits beyond the task's classes are dropped. The result is float32, and NaN or infinity raises.
    """
    n_classes = len(task_of(model).classes)
    values = outputs_of(logits[:, :n_classes].cpu().numpy())
    return finite(torch.from_numpy(values).float(), "outputs").numpy()


@torch.no_grad()
def outputs(model: nn.Module, strings: Iterable[object]) -> Outputs:
    """With two classes each string's margin, and with more its logits."""
    require_usable(model, "Prediction")
    texts = task_of(model).alphabet.checked(strings)
    starts = range(0, max(len(texts), 1), _CHUNK)  # No strings make one empty chunk.
    chunks = [texts[start : start + _CHUNK] for start in starts]
    return np.concatenate([_chunk_outputs(model, chunk) for chunk in chunks])


def _chunk_outputs(model: nn.Module, strings: list[Example]) -> Outputs:
    result = blank_outputs(model, len(strings))
    if isinstance(model, LSTMClassifier):
        whole = task_of(model).alphabet.batch(strings)
        for start in range(0, len(whole), BATCH):
            rows = np.arange(start, min(start + BATCH, len(whole)))
            result[rows] = outputs_from(model, batch_logits(model, whole.take(rows)))
        return result
    assert isinstance(model, HookedModel)
    with attached(model, eos_only(model) + score_checks(model)):
        for rows, batch in batches(model, strings):
            result[rows] = outputs_from(model, run(model, batch))
    return result
