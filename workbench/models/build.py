"""Weights in, model out, and back."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from transformer_lens import HookedTransformer, HookedTransformerConfig

from workbench.data.tokens import D_VOCAB, N_CTX
from workbench.errors import WorkbenchError
from workbench.models.config import LAYER_NORM_EPS, N_CLASSES, ModelConfig
from workbench.models.lstm import LSTMClassifier, lstm_init
from workbench.models.mingpt import mingpt_init, to_lens_names

Weights = dict[str, np.ndarray]
FROZEN = "unembed.b_U"
"""minGPT has no output bias, so this parameter is never trained and stays 0."""


def _empty_transformer(config: ModelConfig) -> HookedTransformer:
    # No `seed`: TransformerLens would reseed torch, NumPy and `random` for the whole process.
    cfg = HookedTransformerConfig(
        n_layers=config.n_layers,
        n_heads=config.heads,
        d_model=config.d_model,
        d_head=config.d_head,
        d_mlp=config.d_mlp,
        n_ctx=N_CTX,
        d_vocab=D_VOCAB,
        d_vocab_out=N_CLASSES,
        act_fn="gelu_new",
        normalization_type="LN",
        eps=LAYER_NORM_EPS,
        init_weights=False,
        device="cpu",
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        return HookedTransformer(cfg)


def check_shapes(found: Mapping[str, Any], wanted: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse missing, unknown, misshapen and non-finite tensors by name."""
    if missing := [name for name in wanted if name not in found]:
        raise WorkbenchError(f"Missing tensors: {', '.join(missing)}.")
    if unknown := [name for name in found if name not in wanted]:
        raise WorkbenchError(f"Unexpected tensors: {', '.join(unknown)}.")
    for name, shape in wanted.items():
        if (actual := tuple(found[name].shape)) != shape:
            raise WorkbenchError(f"Tensor {name} has shape {actual}; expected {shape}.")
        if not torch.as_tensor(found[name]).isfinite().all():
            raise WorkbenchError(f"Tensor {name} holds NaN or infinity.")


def initial_weights(config: ModelConfig, seed: int) -> Weights:
    """The weights that a run starts from. They depend on the shape and the seed alone."""
    if config.architecture == "lstm":
        state = lstm_init(config, seed)
    else:
        state = to_lens_names(mingpt_init(config, seed), config)
    return {name: tensor.numpy() for name, tensor in state.items()}


def from_weights(config: ModelConfig, weights: Mapping[str, np.ndarray]) -> nn.Module:
    """A fresh float32 model on the CPU, with nothing folded or centred."""
    model = LSTMClassifier(config) if config.architecture == "lstm" else _empty_transformer(config)
    parameters = dict(model.named_parameters())
    tensors = {name: torch.tensor(array) for name, array in weights.items()}
    check_shapes(tensors, {name: tuple(p.shape) for name, p in parameters.items()})
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(tensors[name])
    return model


def weights_of(model: nn.Module) -> Weights:
    """A copy of a model's parameters."""
    return {name: p.detach().cpu().numpy().copy() for name, p in model.named_parameters()}


def build_model(
    n_layers: int = 2, n_heads: int = 2, *, seed: int = 365, d_model: int = 64
) -> HookedTransformer:
    """An untrained transformer with minGPT's architecture and initial weights."""
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads, d_model=d_model)
    model = from_weights(config, initial_weights(config, seed))
    assert isinstance(model, HookedTransformer)
    return model


def build_lstm(n_layers: int = 2, hidden: int = 128, *, seed: int = 365) -> nn.Module:
    """An untrained LSTM baseline."""
    config = ModelConfig(architecture="lstm", n_layers=n_layers, hidden=hidden)
    return from_weights(config, initial_weights(config, seed))
