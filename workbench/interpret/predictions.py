"""A model's judgments."""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.interpret.passes import BATCH, attached, by_length, eos_only, score_checks
from workbench.models.lstm import LSTMClassifier
from workbench.models.usable import device_of, finite, require_usable, task_of

_CHUNK = 50_000
"""Strings tokenised at once, which bounds memory."""


def margin_of(logits: Float[torch.Tensor, "batch d_vocab_out"]) -> Float[torch.Tensor, "batch"]:
    return finite((logits[:, 1] - logits[:, 0]).float().cpu(), "outputs")


@torch.no_grad()
def margins(model: nn.Module, strings: Iterable[object]) -> Float[torch.Tensor, "batch"]:
    """The True logit minus the False logit. Unlike the probability, it does not saturate."""
    require_usable(model, "Prediction")
    valid = task_of(model).alphabet.checked(strings)
    starts = range(0, len(valid) or 1, _CHUNK)
    return torch.cat([_margins(model, valid[start : start + _CHUNK]) for start in starts])


def _margins(model: nn.Module, strings: list[str]) -> Float[torch.Tensor, "batch"]:
    tokens = task_of(model).alphabet.encode(strings)
    result = torch.empty(len(tokens), dtype=torch.float32)
    if isinstance(model, LSTMClassifier):
        for start in range(0, len(tokens), BATCH):
            batch = torch.from_numpy(tokens[start : start + BATCH]).long().to(device_of(model))
            result[start : start + BATCH] = margin_of(model(batch))
        return result
    assert isinstance(model, HookedTransformer)
    with attached(model, eos_only(model) + score_checks(model)):
        for rows, batch in by_length(tokens, device_of(model)):
            result[rows] = margin_of(model(batch)[:, -1])
    return result


def predict(model: nn.Module, strings: Iterable[object]) -> Float[torch.Tensor, "batch"]:
    """P(True) for each string, with whatever hooks are attached to the model."""
    return margins(model, strings).sigmoid()
