"""Where a model gives its answer."""

import torch
from jaxtyping import Float, Int, Shaped
from torch import nn

from workbench.data.tokens import EOS
from workbench.errors import WorkbenchError
from workbench.models.config import N_CLASSES
from workbench.models.lstm import LSTMClassifier
from workbench.models.usable import device_of, require_transformer, task_of

__all__ = ["at_eos", "class_logits", "device_of", "require_transformer", "task_of"]


def at_eos(
    values: Shaped[torch.Tensor, "..."], tokens: Int[torch.Tensor, "..."]
) -> Shaped[torch.Tensor, "..."]:
    """Each row's logits or activations at its EOS, where the class is read.

    In a padded batch `values[:, -1]` is at a PAD token, and means nothing.

    Args:
        values: `[batch, pos, ...]`. The result is `[batch, ...]`, and keeps its gradient.
        tokens: `[batch, pos]`, padded on either side.
    """
    if not isinstance(values, torch.Tensor) or not isinstance(tokens, torch.Tensor):
        kinds = f"{type(values).__name__} and {type(tokens).__name__}"
        raise WorkbenchError(f"at_eos needs two tensors, values and tokens, not {kinds}.")
    if tokens.ndim != 2 or values.shape[:2] != tokens.shape:
        raise WorkbenchError(
            f"at_eos needs values [batch, pos, ...] and tokens [batch, pos], but got "
            f"{list(values.shape)} and {list(tokens.shape)}. For an attention pattern, pass "
            "pattern.transpose(1, 2)."
        )
    ends = tokens == EOS
    if (odd := ends.sum(1) != 1).any():
        row = int(odd.nonzero()[0])
        raise WorkbenchError(f"Row {row} of the tokens has {int(ends[row].sum())} EOS, not one.")
    return values[ends.to(values.device)]


def class_logits(
    model: nn.Module, tokens: Int[torch.Tensor, "batch pos"]
) -> Float[torch.Tensor, "batch 2"]:
    """The False and True logits: at EOS for a transformer, after the padding for an LSTM."""
    logits: torch.Tensor = model(tokens)
    if isinstance(model, LSTMClassifier):
        return logits
    return at_eos(logits, tokens)[:, :N_CLASSES]
