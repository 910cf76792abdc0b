"""Weights in, model out, and back."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from transformer_lens import HookedTransformer, HookedTransformerConfig

from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.models.config import LAYER_NORM_EPS, ModelConfig
from workbench.models.lens import empty_transformer
from workbench.models.lstm import LSTMClassifier, lstm_init
from workbench.models.mingpt import INIT_STD, mingpt_init, to_lens_names
from workbench.models.tokenizer import tokenizer_of
from workbench.models.tuning import tuning_of
from workbench.tasks.lookup import TaskLike, find_task

Weights = dict[str, np.ndarray]
Model = TypeVar("Model", bound=nn.Module)
OUTPUT_BIAS = "unembed.b_U"
"""A transformer's output bias. minGPT has none, so in training from scratch it stays 0."""


def _empty_transformer(
    config: ModelConfig, d_vocab: int, n_ctx: int, n_classes: int
) -> HookedTransformer:
    # No `seed`: TransformerLens would reseed torch, NumPy and `random` for the whole process.
    cfg = HookedTransformerConfig(
        n_layers=config.n_layers,
        n_heads=config.heads,
        d_model=config.d_model,
        d_head=config.d_head,
        d_mlp=config.d_mlp,
        n_ctx=n_ctx,
        d_vocab=d_vocab,
        d_vocab_out=n_classes,
        act_fn="gelu_new",
        normalization_type="LN",
        eps=LAYER_NORM_EPS,
        initializer_range=INIT_STD,
        device="cpu",
    )
    return empty_transformer(cfg)


def check_shapes(tensors: Mapping[str, Any], wanted: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse missing, unknown, misshapen and non-finite tensors by name."""
    missing = [name for name in wanted if name not in tensors]
    if missing:
        raise WorkbenchError(f"Missing tensors: {', '.join(missing)}.")
    unknown = [name for name in tensors if name not in wanted]
    if unknown:
        raise WorkbenchError(f"Unexpected tensors: {', '.join(unknown)}.")
    for name, wanted_shape in wanted.items():
        shape = tuple(tensors[name].shape)
        if shape != wanted_shape:
            raise WorkbenchError(f"Tensor {name} has shape {shape}; expected {wanted_shape}.")
        if not torch.as_tensor(tensors[name]).isfinite().all():
            raise WorkbenchError(f"Tensor {name} holds NaN or infinity.")


def checked_adapters(
    config: ModelConfig, weights: Mapping[str, np.ndarray], device: str = "cpu"
) -> dict[str, torch.Tensor]:
    """Float32 copies of a tuned run's head and adapters, checked against `config`'s shapes."""
    tensors = {
        name: torch.tensor(array, dtype=torch.float32, device=device)
        for name, array in weights.items()
    }
    check_shapes(tensors, tuning_of(config, device).shapes(_n_classes(weights)))
    return tensors


def _n_classes(weights: Mapping[str, np.ndarray]) -> int:
    """The size of a transformer's or an LSTM's output bias, or 2 if the weights have neither."""
    for name in OUTPUT_BIAS, "unembed.bias":
        if name in weights:
            return np.size(weights[name])
    return 2  # Any number will do: the check of the shapes then names the missing bias.


def initial_weights(config: ModelConfig, seed: int, task: Task | None = None) -> Weights:
    """The weights that a run starts from.

    From scratch, they are all the model's weights, and depend on the shapes and the seed alone.
    For a pretrained model they are only the head and the adapters. The head then starts from the
    base's own weights where those fit, and the rest depends on the seed.
    """
    task = find_task(task)
    alphabet = task.alphabet
    n_classes = len(task.classes)
    if config.pretrained:
        state = tuning_of(config).initial(seed, task.classes)
    elif config.architecture == "lstm":
        state = lstm_init(config, seed, alphabet.d_vocab, n_classes)
    else:
        mingpt_state = mingpt_init(config, seed, alphabet, n_classes)
        state = to_lens_names(mingpt_state, config, n_classes)
    return {name: tensor.numpy() for name, tensor in state.items()}


def module_of(
    config: ModelConfig, weights: Mapping[str, np.ndarray], d_vocab: int, n_ctx: int
) -> nn.Module:
    """A fresh float32 model on the CPU, for a `config` that is not pretrained.

    The model has no task, and so reads tokens but not strings.
    """
    n_classes = _n_classes(weights)
    with torch.inference_mode(False), torch.no_grad():
        if config.architecture == "lstm":
            model: nn.Module = LSTMClassifier(config, d_vocab, n_classes)
        else:
            model = _empty_transformer(config, d_vocab, n_ctx, n_classes)
        parameters = dict(model.named_parameters())
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        check_shapes(tensors, {name: tuple(p.shape) for name, p in parameters.items()})
        for name, parameter in parameters.items():
            parameter.copy_(tensors[name])
    return model


def from_weights(
    config: ModelConfig, weights: Mapping[str, np.ndarray], task: Task | None = None
) -> nn.Module:
    """A fresh float32 model on the CPU, with nothing folded or centred. It carries its `task`.

    For a pretrained `config`, `weights` are a head and adapters, which are merged into a copy of
    the base. By default the task is brackets.
    """
    task = find_task(task)
    alphabet = task.alphabet
    if alphabet.from_hub != bool(config.pretrained):
        raise WorkbenchError(f"This model does not read the tokens of task {task.name!r}.")
    n_classes = _n_classes(weights)
    if n_classes != len(task.classes):
        raise WorkbenchError(
            f"The weights have {n_classes} classes, and task {task.name!r} has {len(task.classes)}."
        )
    if config.pretrained:
        model: nn.Module = tuning_of(config).merged(checked_adapters(config, weights), task)
    else:
        model = module_of(config, weights, alphabet.d_vocab, alphabet.n_ctx)
    return with_task(model, task)


def with_task(model: Model, task: Task) -> Model:
    """Set `model.task`, and return the model. A `HookedTransformer` gets the task's tokenizer."""
    vars(model)["task"] = task
    if isinstance(model, HookedTransformer):
        model.set_tokenizer(tokenizer_of(task.alphabet))
    return model


def weights_of(model: nn.Module) -> Weights:
    """A copy of a model's parameters."""
    return {name: p.detach().cpu().numpy().copy() for name, p in model.named_parameters()}


def build_model(
    n_layers: int = 2,
    n_heads: int = 2,
    *,
    seed: int = 365,
    d_model: int = 64,
    task: TaskLike | None = None,
) -> HookedTransformer:
    """An untrained transformer with minGPT's architecture and initial weights."""
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads, d_model=d_model)
    task = find_task(task)
    model = from_weights(config, initial_weights(config, seed, task), task)
    assert isinstance(model, HookedTransformer)
    return model


def build_lstm(
    n_layers: int = 2, hidden: int = 128, *, seed: int = 365, task: TaskLike | None = None
) -> nn.Module:
    """An untrained LSTM baseline."""
    config = ModelConfig(architecture="lstm", n_layers=n_layers, hidden=hidden)
    task = find_task(task)
    return from_weights(config, initial_weights(config, seed, task), task)
