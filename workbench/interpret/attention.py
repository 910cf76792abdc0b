"""Attention patterns, as the model uses them: after any ablation or hook of the user's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer, TransformerLensKeyValueCache

from workbench.data.tokens import PAD
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import attached, muted
from workbench.interpret.passes import (
    batch_size,
    by_length,
    eos_only,
    pattern_hook_name,
    score_checks,
)
from workbench.interpret.predictions import margin_of
from workbench.models.usable import device_of, finite, hooked_parts, require_transformer, task_of


class _Finished(Exception):
    """Ends a pass at its last pattern, since nothing after it is needed."""


@torch.no_grad()
def visit_patterns(
    model: HookedTransformer,
    tokens: torch.Tensor,
    visit: Callable[[int, torch.Tensor], object],
    to_the_end: bool = False,
    **options: Any,
) -> torch.Tensor | None:
    """Call `visit(layer, pattern)` for each layer of one pass. Returns logits if `to_the_end`."""

    def watch(layer: int, pattern: torch.Tensor, hook: object) -> None:
        visit(layer, finite(pattern, "attention weights"))
        if layer == model.cfg.n_layers - 1 and not to_the_end:
            raise _Finished

    hooks = [(pattern_hook_name(n), partial(watch, n)) for n in range(model.cfg.n_layers)]
    with attached(model, hooks + score_checks(model)), suppress(_Finished):
        logits: torch.Tensor = model(tokens, **options)
        return logits
    return None


def _eos_pass(
    model: HookedTransformer, strings: Iterable[object], to_the_end: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    tokens = task_of(model).alphabet.encode(strings)
    shape = (len(tokens), model.cfg.n_layers, model.cfg.n_heads, tokens.shape[1])
    attention = torch.zeros(shape, dtype=torch.float32)
    margins = torch.zeros(len(tokens), dtype=torch.float32)

    def keep(rows: np.ndarray, layer: int, pattern: torch.Tensor) -> None:
        attention[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].float().cpu()

    with attached(model, eos_only(model)):
        for rows, batch in by_length(tokens, device_of(model)):
            logits = visit_patterns(model, batch, partial(keep, rows), to_the_end)
            if logits is not None:
                margins[rows] = margin_of(logits[:, -1])
    return margins, attention


def eos_attention(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "batch layer head pos"]:
    """Each head's attention from EOS to every position. Position 0 is BOS; padding gets 0."""
    return _eos_pass(require_transformer(model, "eos_attention"), strings, False)[1]


def margins_and_attention(
    model: nn.Module, strings: Iterable[object]
) -> tuple[Float[torch.Tensor, "batch"], Float[torch.Tensor, "batch layer head pos"]]:
    """`margins` and `eos_attention` from one pass."""
    return _eos_pass(require_transformer(model, "eos_attention"), strings, True)


def attention_patterns(
    model: nn.Module, string: str
) -> Float[torch.Tensor, "layer head query key"]:
    """Every head's whole pattern on one string, from BOS to EOS."""
    transformer = require_transformer(model, "attention_patterns")
    ((_, batch),) = by_length(task_of(model).alphabet.encode([string]), device_of(model))
    layers: list[torch.Tensor] = []
    visit_patterns(transformer, batch, lambda _, pattern: layers.append(pattern[0].float().cpu()))
    return torch.stack(layers)


def mean_patterns(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "layer head query key"]:
    """Patterns averaged by absolute position over whole padded rows, as the authors do.

    Hooks see each string from BOS to EOS, as in every other pass. The padding is then run without
    them, and attends to the keys and values that they left.
    """
    transformer = require_transformer(model, "mean_patterns")
    tokens, device = task_of(model).alphabet.encode(strings), device_of(model)
    if not len(tokens):
        raise WorkbenchError("A mean pattern needs at least one reference string.")
    cfg, size = transformer.cfg, tokens.shape[1]
    total = torch.zeros(cfg.n_layers, cfg.n_heads, size, size, dtype=torch.float64)

    def add(layer: int, pattern: torch.Tensor) -> None:
        queries, keys = pattern.shape[-2:]
        total[layer, :, keys - queries : keys, :keys] += pattern.sum(0).cpu()

    if not hooked_parts(model):
        for batch in torch.from_numpy(tokens).long().split(batch_size(size)):
            visit_patterns(transformer, batch.to(device), add)
        return (total / len(tokens)).float()
    for _, batch in by_length(tokens, device):
        cache = TransformerLensKeyValueCache.init_cache(cfg, device, len(batch))
        run = partial(visit_patterns, transformer, visit=add, past_kv_cache=cache)
        run(batch, attention_mask=torch.ones_like(batch))
        if (padding := batch.new_full((len(batch), size - batch.shape[1]), PAD)).numel():
            with muted(model):
                run(padding, attention_mask=torch.ones_like(padding))
    return (total / len(tokens)).float()
