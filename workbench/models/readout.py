"""Where a model gives its answer."""

import torch
from jaxtyping import Float, Int
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.task import Task
from workbench.data.tokens import EOS
from workbench.errors import WorkbenchError
from workbench.models.config import N_CLASSES
from workbench.models.lstm import LSTMClassifier
from workbench.tasks.finding import find_task


def task_of(model: object) -> Task:
    """The task that a model carries as `model.task`. One that carries none has the default."""
    return find_task(getattr(model, "task", None))


def require_transformer(model: object, purpose: str) -> HookedTransformer:
    """The model, if it is a causal `HookedTransformer` that fits its task."""
    if isinstance(model, LSTMClassifier):
        raise WorkbenchError(f"{purpose} needs attention heads, and an LSTM has none.")
    if not isinstance(model, HookedTransformer):
        raise WorkbenchError(f"{purpose} needs a HookedTransformer, not {type(model).__name__}.")
    cfg, task = model.cfg, task_of(model)
    d_vocab, n_ctx = task.alphabet.d_vocab, task.alphabet.n_ctx
    fits = cfg.d_vocab == d_vocab and cfg.d_vocab_out >= N_CLASSES and cfg.n_ctx >= n_ctx
    if not fits or cfg.attention_dir != "causal":
        raise WorkbenchError(
            f"{purpose} on {task.name!r} needs a causal model with d_vocab {d_vocab}, n_ctx "
            f"{n_ctx} and {N_CLASSES} logits; this one is {cfg.attention_dir} with d_vocab "
            f"{cfg.d_vocab}, n_ctx {cfg.n_ctx} and d_vocab_out {cfg.d_vocab_out}. If it is for "
            "another task, set model.task = task."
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
