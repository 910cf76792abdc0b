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
from workbench.models.head_count import heads_fall_in_two
from workbench.models.mingpt import mingpt_shapes, to_lens_names
from workbench.models.readout import class_logits
from workbench.tasks.lookup import TaskLike, find_task, make_dataset

_WRAPPERS = ("model_state_dict", "state_dict", "model")
"""The keys under which training scripts often keep the weights."""
_PROBES = DataConfig(n_train=2, n_id=400, n_ood=1, pool_size=2_000)
"""The ID strings on which counts of heads are compared."""
_MOST_HEADS = 16
"""No larger count is tried."""
_ERROR_RATIO = 4
"""One count does far better than another if the other makes this many times its errors..."""
_ERROR_GAP = 0.03
"""...and errs on this much larger a share of the strings, so that a few strings cannot decide."""
_BATCH = 32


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


def _tensors_in(checkpoint: Any) -> dict[str, torch.Tensor]:
    """A checkpoint's weights under minGPT's own names, in float32."""
    if not isinstance(checkpoint, Mapping):
        raise WorkbenchError(f"Expected a state dict, not {type(checkpoint).__name__}.")
    wrapped = [checkpoint[key] for key in _WRAPPERS if isinstance(checkpoint.get(key), Mapping)]
    state = wrapped[0] if wrapped else checkpoint
    tensors = {}
    for key, value in state.items():
        name = re.sub(r"^(module\.|_orig_mod\.)+", "", str(key))  # DataParallel, torch.compile
        if not isinstance(value, torch.Tensor):
            raise WorkbenchError(f"{key} is {type(value).__name__}, not a tensor.")
        if not name.endswith(".attn.bias"):  # The causal mask.
            tensors[name] = value.detach().to("cpu", torch.float32)
    return tensors


def _config_of(tensors: Mapping[str, torch.Tensor], n_heads: int) -> ModelConfig:
    """The depth and the width that the names and the shapes suggest.

    If the tensors suggest none, any default will do: `check_shapes` then names what is missing.
    """
    matches = [re.search(r"transformer\.h\.(\d+)\.", name) for name in tensors]
    last_layer = max((int(match[1]) for match in matches if match), default=0)
    # The commonest width is taken, so that a single wrong tensor is the one that gets named.
    widths = [
        tensor.shape[-1]
        for name, tensor in tensors.items()
        if tensor.ndim and re.search("ln_|wte|wpe", name)
    ]
    d_model = max(widths, key=widths.count, default=64)
    return ModelConfig(n_layers=last_layer + 1, n_heads=n_heads, d_model=d_model)


def _convert(checkpoint: Any, n_heads: int, task: Task) -> tuple[ModelConfig, Weights]:
    tensors = _tensors_in(checkpoint)
    config = _config_of(tensors, n_heads)
    check_shapes(tensors, mingpt_shapes(config, task.alphabet, len(task.classes)))
    renamed = to_lens_names(tensors, config, len(task.classes))
    return config, {name: tensor.numpy() for name, tensor in renamed.items()}


def read_mingpt(source: object, n_heads: int, task: Task) -> tuple[ModelConfig, Weights]:
    """A state dict, or a file of one, as our config and weights."""
    if not isinstance(source, str | os.PathLike):
        return _convert(source, n_heads, task)
    try:
        return _convert(_load(Path(source).expanduser()), n_heads, task)
    except WorkbenchError as error:
        raise WorkbenchError(f"{source}: {error}") from None


@torch.no_grad()
def _error_rate(source: object, n_heads: int, task: Task, id_strings: Split) -> float:
    """The checkpoint's share of errors on the first ID strings, when read with so many heads."""
    split = id_strings.take(range(min(len(id_strings), _PROBES.n_id)))
    tokens = torch.from_numpy(task.alphabet.encode(split)).long()
    config, weights = read_mingpt(source, n_heads, task)
    model = from_weights(config, weights, task)
    logits = torch.cat([class_logits(model, batch) for batch in tokens.split(_BATCH)])
    return float((logits.argmax(1).numpy() != split.targets).mean())


def _far_better_rate(error_rate: float) -> float:
    """The highest rate that counts as far better than `error_rate`; negative if no rate could."""
    return min(error_rate / _ERROR_RATIO, error_rate - _ERROR_GAP)


def _require_no_better_count(
    source: object, config: ModelConfig, task: Task, id_strings: Split
) -> None:
    """Refuse the config's count of heads if the checkpoint does far better with another."""
    error_rate = _error_rate(source, config.heads, task, id_strings)
    far_better_rate = _far_better_rate(error_rate)
    if far_better_rate < 0:
        return
    other_counts = [
        count
        for count in range(1, _MOST_HEADS + 1)
        if config.d_model % count == 0 and count != config.heads
    ]
    better_counts = [
        str(count)
        for count in other_counts
        if _error_rate(source, count, task, id_strings) <= far_better_rate
    ]
    if better_counts:
        raise WorkbenchError(
            f"With n_heads={config.heads} this checkpoint gets {1 - error_rate:.0%} of the ID "
            f"strings of {task.name!r} right, and far more with {' or '.join(better_counts)}. Give "
            "the number of heads that it was trained with."
        )


def _breaks_when_split(source: object, config: ModelConfig, task: Task, id_strings: Split) -> bool:
    """Whether the checkpoint does far worse with twice as many heads. False if `d_head` is odd."""
    if config.d_head % 2:
        return False
    when_whole = _error_rate(source, config.heads, task, id_strings)
    when_split = _error_rate(source, 2 * config.heads, task, id_strings)
    return when_whole <= _far_better_rate(when_split)


def check_heads(source: object, n_heads: int, task: Task, id_strings: Split | None) -> None:
    """Refuse a count of heads if another count does far better, or if the weights show more heads.

    The weights are judged by the permutation test of `heads_fall_in_two`, which is overruled if the
    checkpoint does far worse with its heads split. Without `id_strings`, only that test is made.
    """
    config, weights = read_mingpt(source, n_heads, task)
    if id_strings is not None:
        _require_no_better_count(source, config, task, id_strings)
    if not heads_fall_in_two(weights, config.n_layers):
        return
    # Heads that were written or rearranged by hand can seem to fall in two, yet work only whole.
    if id_strings is not None and _breaks_when_split(source, config, task, id_strings):
        return
    raise WorkbenchError(
        f"With n_heads={n_heads}, the two halves of this checkpoint's heads have learned different "
        f"things, so it was trained with more heads, such as {2 * n_heads}. Give that number."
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
        n_heads: Heads per layer, from your training config, since a checkpoint does not record
            them. The count is refused if another does far better on ID strings drawn from the task,
            or if the weights show that they were trained as more heads. These checks catch about 7
            in 10 counts that are half the true count, and few counts that are too high.
        task: What the model was trained on, with our order of tokens. By default brackets.
    """
    task = find_task(task)
    config, weights = read_mingpt(path_or_state_dict, n_heads, task)
    model = from_weights(config, weights, task)
    probes = None
    with suppress(WorkbenchError):  # Not every task can draw strings.
        probes = make_dataset(_PROBES, task).id
    check_heads(path_or_state_dict, n_heads, task, probes)
    assert isinstance(model, HookedTransformer)
    return model
