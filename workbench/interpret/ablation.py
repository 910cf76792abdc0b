"""Replacing heads' attention, or removing their output, inside a `with` block."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.interpret.attention import mean_patterns
from workbench.interpret.modes import MODES
from workbench.interpret.running import Hook, attached, pattern_hook_name
from workbench.models.readout import require_transformer

Head = tuple[int, int]

_suspended = ContextVar("ablations_suspended", default=False)


def all_heads(model: HookedTransformer) -> list[Head]:
    cfg = model.cfg
    return [(layer, head) for layer in range(cfg.n_layers) for head in range(cfg.n_heads)]


def checked_heads(model: HookedTransformer, heads: Iterable[Any] | None) -> list[Head]:
    """Sorted distinct `(layer, head)` pairs of this model; None means all of them."""
    if heads is None:
        return all_heads(model)
    try:
        pairs = {(operator.index(layer), operator.index(head)) for layer, head in heads}
    except (TypeError, ValueError):
        raise WorkbenchError(
            f"heads must be a list of (layer, head) pairs, such as [(1, 0)], not {heads!r}."
        ) from None
    if unknown := pairs.difference(all_heads(model)):
        raise WorkbenchError(
            f"No head {min(unknown)}: this model has {model.cfg.n_layers} layers of "
            f"{model.cfg.n_heads} heads, counted from 0."
        )
    return sorted(pairs)


def check_mode(mode: str, reference: object) -> None:
    if mode not in MODES:
        raise WorkbenchError(f"Unknown ablation mode {mode!r}: choose from {', '.join(MODES)}.")
    if mode == "mean" and reference is None:
        raise WorkbenchError('mode="mean" needs reference=strings to average the patterns over.')
    if mode != "mean" and reference is not None:
        raise WorkbenchError(f'reference is used only by mode="mean", but mode is {mode!r}.')


def intact_mean_patterns(
    model: HookedTransformer, reference: Iterable[object]
) -> Float[torch.Tensor, "layer head query key"]:
    """Mean patterns with any enclosing ablation switched off."""
    token = _suspended.set(True)
    try:
        return mean_patterns(model, reference)
    finally:
        _suspended.reset(token)


def _set_pattern(heads: list[int], replacement: Float[torch.Tensor, "head query key"]) -> Hook:
    def replace(pattern: torch.Tensor, hook: object) -> torch.Tensor | None:
        if _suspended.get():
            return None
        queries, keys = pattern.shape[-2:]
        pattern = pattern.clone()
        pattern[:, heads] = replacement[heads, keys - queries : keys, :keys].to(pattern)
        return pattern

    return replace


def _zero_output(heads: list[int]) -> Hook:
    def zero(z: torch.Tensor, hook: object) -> torch.Tensor | None:
        if _suspended.get():
            return None
        z = z.clone()
        z[:, :, heads] = 0
        return z

    return zero


def ablation_hooks(
    model: HookedTransformer,
    heads: Iterable[Head],
    mode: str,
    means: Float[torch.Tensor, "layer head query key"] | None = None,
) -> list[tuple[str, Hook]]:
    """The `(hook name, function)` pairs of an ablation. Mode `mean` uses `means`."""
    by_layer: dict[int, list[int]] = {}
    for layer, head in heads:
        by_layer.setdefault(layer, []).append(head)
    if mode == "zero":
        return [(f"blocks.{n}.attn.hook_z", _zero_output(h)) for n, h in by_layer.items()]
    if mode == "mean":
        assert means is not None
        patterns = means
    else:
        size = model.cfg.n_ctx
        causal = torch.ones(size, size, dtype=torch.float64).tril()
        flat = causal / causal.sum(-1, keepdim=True)
        patterns = flat.expand(model.cfg.n_layers, model.cfg.n_heads, -1, -1)
    return [(pattern_hook_name(n), _set_pattern(h, patterns[n])) for n, h in by_layer.items()]


@contextmanager
def ablate(
    model: nn.Module,
    heads: Iterable[Any] | None = None,
    mode: str = "uniform",
    reference: Iterable[object] | None = None,
) -> Iterator[HookedTransformer]:
    """Ablate heads for every pass inside the block, training included.

    Blocks nest, other hooks stay attached, and the model is intact afterwards even on an error.

    Args:
        model: A `HookedTransformer`.
        heads: `(layer, head)` pairs. None means every head, and an empty list none.
        mode: `uniform` makes query i attend 1 / (i + 1) to each of keys 0..i. The head still moves
            information, but no longer chooses from where. `mean` uses the intact model's pattern
            averaged over `reference` by position. `zero` removes the head's output, and leaves
            its pattern as it was.
        reference: The strings to average over, for `mean` only.
    """
    transformer = require_transformer(model, "Ablation")
    chosen = checked_heads(transformer, heads)
    check_mode(mode, reference)
    means = None if reference is None else intact_mean_patterns(transformer, reference)
    with attached(transformer, ablation_hooks(transformer, chosen, mode, means)):
        yield transformer
