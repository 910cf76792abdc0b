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
from workbench.interpret.sites import Row, as_index, with_rows
from workbench.models.usable import HookedModel, require_transformer

Head = tuple[int, int]
Visible = Bool[torch.Tensor, "batch query key"]
"""Which keys each query may attend to."""
ByQuery = Float[torch.Tensor, "batch query head key"]
"""A view of a pattern, as `with_rows` gives it. What is written to it replaces the pattern."""


def all_heads(model: HookedModel) -> list[Head]:
    cfg = model.cfg
    return [(layer, head) for layer in range(cfg.n_layers) for head in range(cfg.n_heads)]


def as_heads(heads: Any) -> tuple[Head, ...] | None:
    """A user's `heads` argument as pairs of whole numbers. None, for every head, stays None."""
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
    requested = as_heads(heads)
    if requested is None:
        return all_heads(model)
    pairs = set(requested)
    unknown = pairs.difference(all_heads(model))
    if unknown:
        raise WorkbenchError(
            f"No head {min(unknown)}: this model has {model.cfg.n_layers} layers of "
            f"{model.cfg.n_heads} heads, counted from 0."
        )
    return sorted(pairs)


def check_mode(mode: object, reference: object) -> None:
    """Refuse an unknown mode, and a reference that is missing, needless or for another mode."""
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


def _looked_up(
    table: Float[torch.Tensor, "head key key"], visible: Visible
) -> Float[torch.Tensor, "batch head query key"]:
    """Each query's weight on each key, read from `table` by position. A hidden key gets 0."""
    # A masked token takes up no position, as in TransformerLens's position embedding.
    is_real = visible.any(1)  # Some query sees each key that is not masked.
    key_positions = (is_real.cumsum(-1) - 1).clamp(min=0)
    n_queries = visible.shape[1]  # With a key-value cache, the queries are the last tokens.
    query_positions = key_positions[:, -n_queries:]
    weights = table.to(visible.device)[:, query_positions[:, :, None], key_positions[:, None]]
    return weights.transpose(0, 1) * visible[:, None]


def _once_if_all_alike(masks: torch.Tensor) -> torch.Tensor:
    """The masks; or if all are equal, only the first, which broadcasts and so saves work."""
    return masks[:1] if (masks == masks[:1]).all() else masks


class _PatternAblation:
    """Replaces the attention of some heads in one layer: by `means`, or else by equal weights.

    A pattern does not show which keys were masked, so a first hook reads the mask from the scores.
    """

    def __init__(self, layer: int, heads: list[int], means: MeanPatterns | None) -> None:
        self._layer = layer
        self._heads = heads
        self._means = means
        self._name = pattern_hook_name(layer)
        self._visible: list[Visible] = []  # It holds one mask, from the scores to the pattern.

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        replacing: list[tuple[str, Hook]]
        if self._means is None:
            replacing = [(self._name, self._uniform)]
        elif self._means.mode == "padded_mean":
            replacing = [(self._name, self._padded_mean)]
        elif isinstance(self._means, TwoWayMeans):
            replacing = with_rows(model, self._name, self._two_way_mean)
        else:
            replacing = with_rows(model, self._name, self._one_way_mean)
        return [(f"blocks.{self._layer}.attn.hook_attn_scores", self._read_mask), *replacing]

    def _read_mask(self, scores: torch.Tensor, hook: object) -> None:
        # The causal mask and any `attention_mask` are the same for all heads, so the first is read.
        visible = scores[:, 0] != -torch.inf
        self._visible[:] = [_once_if_all_alike(visible)]

    def _uniform(self, pattern: torch.Tensor, hook: object) -> torch.Tensor:
        visible = self._visible.pop().to(pattern)
        pattern = pattern.clone()
        pattern[:, self._heads] = normalize(visible, p=1, dim=-1)[:, None]
        return pattern

    def _padded_mean(self, pattern: torch.Tensor, hook: object) -> torch.Tensor:
        assert self._means is not None
        visible = self._visible.pop()
        n_keys = visible.shape[-1]
        # In this mode the table for symbols and the table for EOS are the same. Its rows are not
        # normalised again, so the weight that the mean gives to padding is lost.
        table, _ = self._means.tables(n_keys, self._layer, self._heads)
        pattern = pattern.clone()
        pattern[:, self._heads] = _looked_up(table, visible).to(pattern)
        return pattern

    def _one_way_mean(self, by_query: ByQuery, rows: list[Row]) -> None:
        """For a decoder. EOS takes its row from the EOS table, and other queries from `symbols`."""
        assert self._means is not None
        visible = self._visible.pop()
        n_positions = by_query.shape[1]
        symbol_table, eos_table = self._means.tables(n_positions, self._layer, self._heads)
        ends = torch.tensor([row.end for row in rows], device=by_query.device)
        positions = torch.arange(n_positions, device=by_query.device)
        is_eos = _once_if_all_alike(positions == ends[:, None])
        as_eos = _looked_up(eos_table, visible)
        as_symbol = _looked_up(symbol_table, visible)
        mean = torch.where(is_eos[:, None, :, None], as_eos, as_symbol)
        pattern = by_query.transpose(1, 2)
        pattern[:, self._heads] = normalize(mean.to(pattern), p=1, dim=-1)

    def _two_way_mean(self, by_query: ByQuery, rows: list[Row]) -> None:
        """For an encoder. Each string gets the mean pattern for its length."""
        assert isinstance(self._means, TwoWayMeans)
        pattern = by_query.transpose(1, 2)
        visible = self._visible.pop().expand(len(pattern), -1, -1)  # One mask may stand for all.
        for row in rows:
            mean = self._means.pattern(len(row.tokens), self._layer, self._heads).to(pattern)
            # A sliding window may hide some keys.
            within_reach = mean * visible[row.index, row.span, row.span]
            new_pattern = normalize(within_reach, p=1, dim=-1)
            pattern[row.index, self._heads, row.span, row.span] = new_pattern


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
        heads = checked_heads(model, self.heads)
        means = self.reference
        if isinstance(means, tuple):  # These are still the reference strings.
            means = intact_mean_patterns(model, means, self.mode)
        if means is not None and means.eos.shape[:2] != (model.cfg.n_layers, model.cfg.n_heads):
            raise WorkbenchError("These mean patterns are of a model with other layers or heads.")
        hooks = []
        for layer, layer_heads in by_layer(heads).items():
            if self.mode == "zero":
                hooks.append((f"blocks.{layer}.attn.hook_z", _zero_output(layer_heads)))
            else:
                hooks += _PatternAblation(layer, layer_heads, means).hooks(model)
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
            an encoder a query also sees the keys after it, and `uniform` and `mean` include them.
        reference: For the mean modes, the strings to average over, or their `mean_patterns`.
    """
    transformer = require_transformer(model, "Ablation")
    with intervene(transformer, Ablation(heads, mode, reference)):
        yield transformer
