"""A model's judgments."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.classes import chosen_class
from workbench.data.outputs import Outputs, log_probabilities, margins_of, outputs_of
from workbench.data.tokens import as_strings
from workbench.interpret.passes import BATCH, attached, batches, eos_only, score_checks
from workbench.models.lstm import LSTMClassifier
from workbench.models.usable import device_of, finite, require_usable, task_of

_CHUNK = 50_000
"""Strings tokenised at once, which bounds memory."""


def blank_outputs(model: nn.Module, count: int) -> Outputs:
    return outputs_of(np.zeros((count, len(task_of(model).classes)), np.float32))


def outputs_from(model: nn.Module, logits: Float[torch.Tensor, "batch d_vocab_out"]) -> Outputs:
    """From the logits where the answer is read. The classes are the first of them."""
    found = outputs_of(logits[:, : len(task_of(model).classes)].cpu().numpy())
    return finite(torch.from_numpy(found).float(), "outputs").numpy()


@torch.no_grad()
def outputs(model: nn.Module, strings: Iterable[object]) -> Outputs:
    """With two classes each string's margin, and with more its logits."""
    require_usable(model, "Prediction")
    valid = task_of(model).alphabet.checked(strings)
    starts = range(0, len(valid) or 1, _CHUNK)
    return np.concatenate([_outputs(model, valid[start : start + _CHUNK]) for start in starts])


def _outputs(model: nn.Module, strings: list[str]) -> Outputs:
    result = blank_outputs(model, len(strings))
    if isinstance(model, LSTMClassifier):
        tokens = task_of(model).alphabet.encode(strings)
        for start in range(0, len(tokens), BATCH):
            batch = torch.from_numpy(tokens[start : start + BATCH]).long().to(device_of(model))
            result[start : start + BATCH] = outputs_from(model, model(batch))
        return result
    assert isinstance(model, HookedTransformer)
    with attached(model, eos_only(model) + score_checks(model)):
        for rows, batch in batches(model, strings):
            result[rows] = outputs_from(model, model(batch)[:, -1])
    return result


def margins(
    model: nn.Module, strings: Iterable[object], of: object = None
) -> Float[torch.Tensor, "batch"]:
    """The log odds of the class `of` against the rest. Unlike a probability, they do not saturate.

    With two classes `of` may be left out: the margin is then the True logit minus the False logit.
    """
    chosen = chosen_class(of, task_of(require_usable(model, "Prediction")).classes)
    return torch.from_numpy(margins_of(outputs(model, strings), chosen)).float()


def predict(
    model: nn.Module, strings: Iterable[object], of: object = None
) -> Float[torch.Tensor, "batch"]:
    """Each string's probability of the class `of`, with whatever hooks are attached to the model.

    With two classes `of` may be left out, for P(True).
    """
    return margins(model, strings, of).sigmoid()


def probabilities(model: nn.Module, strings: Iterable[object]) -> pd.DataFrame:
    """A row per string and a column per class, with whatever hooks are attached to the model."""
    texts = as_strings(strings)
    values = np.exp(log_probabilities(outputs(model, texts)))
    return pd.DataFrame(values, pd.Index(texts, name="string"), list(task_of(model).classes))
