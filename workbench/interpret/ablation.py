"""Replacing heads' attention, or removing their output, inside a `with` block."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import nn
from torch.nn.functional import normalize

from workbench.data.examples import as_examples
from workbench.errors import WorkbenchError
from workbench.interpret.attention import mean_patterns
from workbench.interpret.hooks import Hook
from workbench.interpret.intervention import Intervention, intervene, suspended
from workbench.interpret.means import MeanPatterns, TwoWayMeans
from workbench.interpret.modes import MEAN_MODES, MODES
from workbench.interpret.passes import pattern_hook_name
from workbench.interpret.sites import Row, as_index, by_position, with_rows
from workbench.models.usable import HookedModel, require_transformer

Head = tuple[int, int]


def all_heads(model: HookedModel) -> list[Head]:
    cfg = model.cfg
    return [(layer, head) for layer in range(cfg.n_layers) for head in range(cfg.n_heads)]


def as_heads(heads: Any) -> tuple[Head, ...] | None:
    if heads is None:
        return None
    try:
        return tuple((as_index(layer), as_index(head)) for layer, head in heads)
    except (TypeError, ValueError):
        raise WorkbenchError(
            f"heads must be a list of (layer, head) pairs, such as [(1, 0)], not {heads!r}."
        ) from None


def by_layer(heads: Iterable[Head]) -> dict[int, list[int]]:
    grouped: dict[int, list[int]] = {}
    for layer, head in heads:
        grouped.setdefault(layer, []).append(head)
    return grouped


def checked_heads(model: HookedModel, heads: Iterable[Any] | None) -> list[Head]:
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


def check_mode(mode: object, reference: object) -> None:
    if not isinstance(mode, str) or mode not in MODES:
        raise WorkbenchError(f"Unknown ablation mode {mode!r}: choose from {', '.join(MODES)}.")
    if mode in MEAN_MODES and reference is None:
        raise WorkbenchError(f'mode="{mode}" needs reference=strings to average the patterns over.')
    if mode not in MEAN_MODES and reference is not None:
        raise WorkbenchError(f"reference is used only by the mean modes, but mode is {mode!r}.")
    if isinstance(reference, MeanPatterns) and reference.mode != mode:
        raise WorkbenchError(f"These mean patterns are for mode {reference.mode!r}, not {mode!r}.")


def intact_mean_patterns(
    model: HookedModel, reference: Iterable[object], mode: str = "mean"
) -> MeanPatterns:
    """Mean patterns with any enclosing intervention switched off."""
    with suspended(Intervention):
        return mean_patterns(model, reference, mode)


def _placed(
    table: Float[torch.Tensor, "head key key"], visible: Bool[torch.Tensor, "batch query key"]
) -> Float[torch.Tensor, "batch head query key"]:
    """A table of rows by position, over the keys that each query may see."""
    # A masked token takes up no position, as in TransformerLens's position embedding.
    keys = (visible.any(1).cumsum(-1) - 1).clamp(min=0)
    queries = keys[:, -visible.shape[1] :]
    chosen = table.to(visible.device)[:, queries[:, :, None], keys[:, None]]
    return chosen.transpose(0, 1) * visible[:, None]


def _pattern_hooks(
    model: HookedModel, layer: int, heads: list[int], means: MeanPatterns | None
) -> list[tuple[str, Hook]]:
    name = pattern_hook_name(layer)
    seen: list[torch.Tensor] = []

    def watch(scores: torch.Tensor, hook: object) -> None:
        visible = scores[:, 0] != -torch.inf  # The causal mask, and any `attention_mask`.
        seen[:] = [visible[:1] if (visible == visible[:1]).all() else visible]

    def by_place(pattern: torch.Tensor, hook: object) -> torch.Tensor:
        pattern, visible = pattern.clone(), seen.pop()
        if means is None:
            pattern[:, heads] = normalize(visible.to(pattern), 1, -1)[:, None]
        else:
            table, _ = means.tables(visible.shape[-1], layer, heads)
            pattern[:, heads] = _placed(table, visible).to(pattern)
        return pattern

    def by_length(view: torch.Tensor, rows: list[Row]) -> None:
        assert means is not None
        visible, ends = seen.pop(), torch.tensor([row.end for row in rows], device=view.device)
        symbols, eos = (_placed(t, visible) for t in means.tables(view.shape[1], layer, heads))
        is_eos = torch.arange(view.shape[1], device=view.device) == ends[:, None]
        is_eos = is_eos[:1] if (ends == ends[:1]).all() else is_eos
        new = torch.where(is_eos[:, None, :, None], eos, symbols).to(view)
        by_position(name, view)[:, heads] = normalize(new, 1, -1)

    def both_ways(view: torch.Tensor, rows: list[Row]) -> None:
        assert isinstance(means, TwoWayMeans)
        visible = seen.pop().expand(len(view), -1, -1)
        for row in rows:
            span = slice(row.start, row.end + 1)
            mean = means.pattern(len(row.tokens), layer, heads).to(view)
            within_reach = normalize(mean * visible[row.index, span, span], 1, -1)
            by_position(name, view)[row.index, heads, span, span] = within_reach

    if isinstance(means, TwoWayMeans):
        replace = with_rows(model, name, both_ways)
    elif means is not None and means.mode == "mean":
        replace = with_rows(model, name, by_length)
    else:
        replace = [(name, by_place)]
    return [(f"blocks.{layer}.attn.hook_attn_scores", watch), *replace]


def _zero_output(heads: list[int]) -> Hook:
    def zero(z: torch.Tensor, hook: object) -> torch.Tensor:
        z = z.clone()
        z[:, :, heads] = 0
        return z

    return zero


@dataclass(frozen=True)
class Ablation(Intervention):
    """What `ablate` does, as a value. The arguments are those of `ablate`."""

    heads: Any = None
    mode: Any = "uniform"
    reference: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", as_heads(self.heads))
        check_mode(self.mode, self.reference)
        if not isinstance(self.reference, MeanPatterns | None):
            object.__setattr__(self, "reference", tuple(as_examples(self.reference)))

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        heads, means = checked_heads(model, self.heads), self.reference
        if isinstance(means, tuple):
            means = intact_mean_patterns(model, means, self.mode)
        if means is not None and means.eos.shape[:2] != (model.cfg.n_layers, model.cfg.n_heads):
            raise WorkbenchError("These mean patterns are of a model with other layers or heads.")
        hooks = []
        for layer, chosen in by_layer(heads).items():
            if self.mode == "zero":
                hooks.append((f"blocks.{layer}.attn.hook_z", _zero_output(chosen)))
            else:
                hooks += _pattern_hooks(model, layer, chosen, means)
        return hooks


@contextmanager
def ablate(
    model: nn.Module,
    heads: Iterable[Any] | None = None,
    mode: str = "uniform",
    reference: Iterable[object] | MeanPatterns | None = None,
) -> Iterator[HookedModel]:
    """Ablate heads for every pass inside the block, training included.

    Blocks nest, your own hooks see the ablation, and the model is intact afterwards even on an
    error. It is short for `intervene(model, Ablation(...))`.

    Args:
        model: A `HookedTransformer` or a `HookedEncoder`.
        heads: `(layer, head)` pairs. None means every head, and an empty list none.
        mode: `uniform` makes query i attend 1 / (i + 1) to each of keys 0..i. The head still moves
            information, but no longer chooses from where. `mean` uses the intact model's pattern
            averaged over `reference`: a symbol's row by its position, and EOS's row among strings
            of the same length, or of the nearest lengths if there are fewer than 5. `padded_mean`
            is the authors' version, which averages padded rows by position alone and so mixes EOS
            with symbols and padding. `zero` removes the head's output, and leaves its pattern. In
            an encoder a query sees the keys after it too, so `uniform` and `mean` reach those too.
        reference: For the mean modes, the strings to average over, or their `mean_patterns`.
    """
    transformer = require_transformer(model, "Ablation")
    with intervene(transformer, Ablation(heads, mode, reference)):
        yield transformer
