"""Checkpoints made by minGPT, the format of the authors' released models."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformer_lens import HookedTransformer

from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.models.build import Weights, check_shapes, from_weights
from workbench.models.config import ModelConfig
from workbench.models.mingpt import mingpt_shapes, to_lens_names
from workbench.tasks.lookup import TaskLike, find_task

_WRAPPERS = ("model_state_dict", "state_dict", "model")


def _load(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise WorkbenchError(f"It cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # Damaged archives and pickles fail in many different ways.
        raise WorkbenchError(
            f"It is damaged, or holds more than tensors ({type(error).__name__}). Only weights "
            "are loaded: save it with torch.save(model.state_dict(), path)."
        ) from None


def _convert(state: Any, n_heads: int, task: Task) -> tuple[ModelConfig, Weights]:
    if not isinstance(state, Mapping):
        raise WorkbenchError(f"Expected a state dict, not {type(state).__name__}.")
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    tensors = {}
    for key, value in state.items():
        name = re.sub(r"^(module\.|_orig_mod\.)+", "", str(key))  # DataParallel, torch.compile
        if not isinstance(value, torch.Tensor):
            raise WorkbenchError(f"{key} is {type(value).__name__}, not a tensor.")
        if not name.endswith(".attn.bias"):  # The causal mask.
            tensors[name] = value.detach().to("cpu", torch.float32)
    layers = [int(m[1]) for key in state if (m := re.search(r"transformer\.h\.(\d+)\.", str(key)))]
    # The commonest width, so that a single wrong tensor is the one that gets named.
    widths = [
        t.shape[-1] for name, t in tensors.items() if t.ndim and re.search("ln_|w[tp]e", name)
    ]
    config = ModelConfig(
        n_layers=max(layers, default=0) + 1,
        n_heads=n_heads,
        d_model=max(widths, key=widths.count, default=64),
    )
    check_shapes(tensors, mingpt_shapes(config, task.alphabet))
    return config, {name: t.numpy() for name, t in to_lens_names(tensors, config).items()}


def read_mingpt(source: object, n_heads: int, task: Task) -> tuple[ModelConfig, Weights]:
    if not isinstance(source, str | os.PathLike):
        return _convert(source, n_heads, task)
    try:
        return _convert(_load(Path(source).expanduser()), n_heads, task)
    except WorkbenchError as error:
        raise WorkbenchError(f"{source}: {error}") from None


def from_mingpt(
    path_or_state_dict: str | os.PathLike[str] | Mapping[str, Any],
    n_heads: int,
    task: TaskLike | None = None,
) -> HookedTransformer:
    """A minGPT classifier as a `HookedTransformer` on the CPU.

    Args:
        path_or_state_dict: A state dict, or a `.pt` file of one. Files are read with
            `weights_only`, so they cannot run code.
        n_heads: Heads per layer. The weights do not show it, and a wrong value that divides the
            width gives a different model without any error.
        task: What it was trained on, with our order of tokens.
    """
    task = find_task(task)
    model = from_weights(*read_mingpt(path_or_state_dict, n_heads, task), task)
    assert isinstance(model, HookedTransformer)
    return model
