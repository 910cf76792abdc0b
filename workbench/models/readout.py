"""Where a model gives its answer."""

import torch
from jaxtyping import Float, Int
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.tokens import D_VOCAB, EOS, N_CTX
from workbench.errors import WorkbenchError
from workbench.models.config import N_CLASSES
from workbench.models.lstm import LSTMClassifier


def require_transformer(model: object, purpose: str) -> HookedTransformer:
    """The model, if it is a causal `HookedTransformer` for this task."""
    if isinstance(model, LSTMClassifier):
        raise WorkbenchError(f"{purpose} needs attention heads, and an LSTM has none.")
    if not isinstance(model, HookedTransformer):
        raise WorkbenchError(f"{purpose} needs a HookedTransformer, not {type(model).__name__}.")
    cfg = model.cfg
    fits = cfg.d_vocab == D_VOCAB and cfg.d_vocab_out >= N_CLASSES and cfg.n_ctx >= N_CTX
    if not fits or cfg.attention_dir != "causal":
        raise WorkbenchError(
            f"{purpose} needs a causal model with d_vocab {D_VOCAB}, n_ctx {N_CTX} and "
            f"{N_CLASSES} logits; this one is {cfg.attention_dir} with d_vocab {cfg.d_vocab}, "
            f"n_ctx {cfg.n_ctx} and d_vocab_out {cfg.d_vocab_out}."
        )
    return model


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def class_logits(
    model: nn.Module, tokens: Int[torch.Tensor, "batch pos"]
) -> Float[torch.Tensor, "batch 2"]:
    """The False and True logits: at EOS for a transformer, after the padding for an LSTM."""
    logits: torch.Tensor = model(tokens)
    if isinstance(model, LSTMClassifier):
        return logits
    return logits[tokens == EOS][:, :N_CLASSES]
