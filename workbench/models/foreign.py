"""Checkpoints made by minGPT, the format of the authors' released models."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformer_lens import HookedTransformer

from workbench.data.config import DataConfig
from workbench.data.dataset import Split
from workbench.data.task import Task
from workbench.errors import WorkbenchError
from workbench.models.build import Weights, check_shapes, from_weights
from workbench.models.config import ModelConfig
from workbench.models.mingpt import mingpt_shapes, to_lens_names
from workbench.models.readout import class_logits
from workbench.tasks.lookup import TaskLike, find_task, make_dataset

_WRAPPERS = ("model_state_dict", "state_dict", "model")
_PROBES = DataConfig(n_train=2, n_id=400, n_ood=1, pool_size=2_000)
_MOST_HEADS = 16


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
    check_shapes(tensors, mingpt_shapes(config, task.alphabet, len(task.classes)))
    renamed = to_lens_names(tensors, config, len(task.classes))
    return config, {name: t.numpy() for name, t in renamed.items()}


def read_mingpt(source: object, n_heads: int, task: Task) -> tuple[ModelConfig, Weights]:
    if not isinstance(source, str | os.PathLike):
        return _convert(source, n_heads, task)
    try:
        return _convert(_load(Path(source).expanduser()), n_heads, task)
    except WorkbenchError as error:
        raise WorkbenchError(f"{source}: {error}") from None


@torch.no_grad()
def check_heads(source: object, n_heads: int, task: Task, id_strings: Split) -> None:
    """Refuse a count of heads if another makes a quarter of its errors, and 3 in 100 fewer."""
    split = id_strings.take(range(min(len(id_strings), _PROBES.n_id)))
    tokens = torch.from_numpy(task.alphabet.encode(split)).long()

    def errors(count: int) -> float:
        model = from_weights(*read_mingpt(source, count, task), task)
        logits = torch.cat([class_logits(model, batch) for batch in tokens.split(32)])
        return float((logits.argmax(1).numpy() != split.targets).mean())

    given, width = errors(n_heads), read_mingpt(source, n_heads, task)[0].d_model
    if (bar := min(given / 4, given - 0.03)) < 0:
        return
    counts = [n for n in range(1, _MOST_HEADS + 1) if width % n == 0 and n != n_heads]
    if better := [str(count) for count in counts if errors(count) <= bar]:
        raise WorkbenchError(
            f"With n_heads={n_heads} this checkpoint gets {1 - given:.0%} of the ID strings of "
            f"{task.name!r} right, and far more with {' or '.join(better)}. Give the number of "
            "heads that it was trained with."
        )


def from_mingpt(
    path_or_state_dict: str | os.PathLike[str] | Mapping[str, Any],
    n_heads: int,
    task: TaskLike | None = None,
) -> HookedTransformer:
    """A minGPT classifier as a `HookedTransformer` on the CPU.

    Args:
        path_or_state_dict: A state dict, or a `.pt` file of one. Files are read with
            `weights_only`, so they cannot run code.
        n_heads: Heads per layer, which the weights do not show. It is refused if another count
            does far better on ID strings drawn from the task. Counts can do equally well there and
            differ OOD, so take it from your training config.
        task: What it was trained on, with our order of tokens.
    """
    task = find_task(task)
    model = from_weights(*read_mingpt(path_or_state_dict, n_heads, task), task)
    probes = None
    with suppress(WorkbenchError):  # Not every task can draw strings.
        probes = make_dataset(_PROBES, task).id
    if probes is not None:
        check_heads(path_or_state_dict, n_heads, task, probes)
    assert isinstance(model, HookedTransformer)
    return model
