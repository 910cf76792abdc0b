"""Replacing heads' attention, or removing their output, inside a `with` block."""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError
from workbench.interpret.attention import mean_patterns
from workbench.interpret.hooks import Hook
from workbench.interpret.intervention import Intervention, intervene, suspended
from workbench.interpret.modes import MODES
from workbench.interpret.passes import pattern_hook_name
from workbench.models.usable import require_transformer

Head = tuple[int, int]


def all_heads(model: HookedTransformer) -> list[Head]:
    cfg = model.cfg
    return [(layer, head) for layer in range(cfg.n_layers) for head in range(cfg.n_heads)]


def as_heads(heads: Any) -> tuple[Head, ...] | None:
    if heads is None:
        return None
    try:
        return tuple((operator.index(layer), operator.index(head)) for layer, head in heads)
    except (TypeError, ValueError):
        raise WorkbenchError(
            f"heads must be a list of (layer, head) pairs, such as [(1, 0)], not {heads!r}."
        ) from None


def by_layer(heads: Iterable[Head]) -> dict[int, list[int]]:
    grouped: dict[int, list[int]] = {}
    for layer, head in heads:
        grouped.setdefault(layer, []).append(head)
    return grouped


def checked_heads(model: HookedTransformer, heads: Iterable[Any] | None) -> list[Head]:
    """Sorted distinct `(layer, head)` pairs of this model; None means all of them."""
    if (given := as_heads(heads)) is None:
        return all_heads(model)
    pairs = set(given)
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
    """Mean patterns with any enclosing intervention switched off."""
    with suspended(Intervention):
        return mean_patterns(model, reference)


def _replacement(
    visible: Bool[torch.Tensor, "batch query key"],
    means: Float[torch.Tensor, "head n_ctx n_ctx"] | None,
) -> Float[torch.Tensor, "batch #head query key"]:
    """A flat pattern, or the mean one, over the keys that each query may see."""
    if means is None:
        return (visible / visible.sum(-1, keepdim=True).clamp(min=1).double())[:, None]
    # A masked token takes up no position, as in TransformerLens's position embedding.
    keys = (visible.any(1).cumsum(-1) - 1).clamp(min=0)
    queries = keys[:, -visible.shape[1] :]
    chosen = means.to(visible.device)[:, queries[:, :, None], keys[:, None]]
    return chosen.transpose(0, 1) * visible[:, None]


def _pattern_hooks(
    layer: int, heads: list[int], means: Float[torch.Tensor, "head query key"] | None
) -> list[tuple[str, Hook]]:
    seen: list[torch.Tensor] = []

    def watch(scores: torch.Tensor, hook: object) -> None:
        visible = scores[:, 0] != -torch.inf  # The causal mask, and any `attention_mask`.
        seen[:] = [visible[:1] if (visible == visible[:1]).all() else visible]

    def replace(pattern: torch.Tensor, hook: object) -> torch.Tensor:
        pattern = pattern.clone()
        pattern[:, heads] = _replacement(seen.pop(), means).to(pattern)
        return pattern

    return [(f"blocks.{layer}.attn.hook_attn_scores", watch), (pattern_hook_name(layer), replace)]


def _zero_output(heads: list[int]) -> Hook:
    def zero(z: torch.Tensor, hook: object) -> torch.Tensor:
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
    hooks = []
    for layer, chosen in by_layer(heads).items():
        if mode == "zero":
            hooks.append((f"blocks.{layer}.attn.hook_z", _zero_output(chosen)))
        elif mode == "mean":
            assert means is not None
            hooks += _pattern_hooks(layer, chosen, means[layer, chosen])
        else:
            hooks += _pattern_hooks(layer, chosen, None)
    return hooks


@dataclass(frozen=True)
class Ablation(Intervention):
    """What `ablate` does, as a value. The arguments are those of `ablate`."""

    heads: Any = None
    mode: Any = "uniform"
    reference: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", as_heads(self.heads))
        check_mode(self.mode, self.reference)
        if self.reference is not None:
            object.__setattr__(self, "reference", tuple(as_strings(self.reference)))

    def hooks(self, model: HookedTransformer) -> list[tuple[str, Hook]]:
        heads = checked_heads(model, self.heads)
        means = None if self.reference is None else intact_mean_patterns(model, self.reference)
        return ablation_hooks(model, heads, self.mode, means)


@contextmanager
def ablate(
    model: nn.Module,
    heads: Iterable[Any] | None = None,
    mode: str = "uniform",
    reference: Iterable[object] | None = None,
) -> Iterator[HookedTransformer]:
    """Ablate heads for every pass inside the block, training included.

    Blocks nest, your own hooks see the ablation, and the model is intact afterwards even on an
    error. It is short for `intervene(model, Ablation(...))`.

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
    with intervene(transformer, Ablation(heads, mode, reference)):
        yield transformer
