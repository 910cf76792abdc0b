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

from workbench.data.tokens import PAD, as_strings, eos_positions
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import attached, muted
from workbench.interpret.means import MeanPatterns, aligned_means
from workbench.interpret.passes import (
    batch_size,
    batches,
    pattern_hook_name,
    score_checks,
)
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


def eos_attention(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "batch layer head pos"]:
    """Each head's attention from EOS to every position. Position 0 is BOS; padding gets 0.

    A pretrained model's positions end with the longest string's.
    """
    transformer, texts = require_transformer(model, "eos_attention"), as_strings(strings)
    (count, size), cfg = task_of(model).alphabet.encode(texts).shape, transformer.cfg
    attention = torch.zeros(count, cfg.n_layers, cfg.n_heads, size, dtype=torch.float32)

    def keep(rows: np.ndarray, layer: int, pattern: torch.Tensor) -> None:
        attention[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].float().cpu()

    for rows, batch in batches(transformer, texts):
        visit_patterns(transformer, batch, partial(keep, rows))
    return attention


def attention_patterns(
    model: nn.Module, string: str
) -> Float[torch.Tensor, "layer head query key"]:
    """Every head's whole pattern on one string, from BOS to EOS."""
    transformer = require_transformer(model, "attention_patterns")
    ((_, batch),) = batches(transformer, [string])
    layers: list[torch.Tensor] = []
    visit_patterns(transformer, batch, lambda _, pattern: layers.append(pattern[0].float().cpu()))
    return torch.stack(layers)


def mean_patterns(model: nn.Module, strings: Iterable[object], mode: str = "mean") -> MeanPatterns:
    """Every head's attention averaged over some strings, as an ablation of that mode uses it.

    Pass it as the `reference` of many `Ablation`s, and the strings are run only once.
    """
    transformer, texts = require_transformer(model, "mean_patterns"), as_strings(strings)
    if not texts:
        raise WorkbenchError("A mean pattern needs at least one reference string.")
    if mode == "padded_mean":
        table = _padded_mean(transformer, texts)
        return MeanPatterns(mode, table, table)
    if mode != "mean":
        raise WorkbenchError(f"Mode {mode!r} uses no mean patterns: choose mean or padded_mean.")
    ends = torch.from_numpy(eos_positions(task_of(model).alphabet.encode(texts))).bincount()
    shape = (2, transformer.cfg.n_layers, transformer.cfg.n_heads, len(ends), len(ends))
    symbols, eos = torch.zeros(shape, dtype=torch.float32)

    def add(layer: int, pattern: torch.Tensor) -> None:
        total, end = pattern.sum(0).cpu(), pattern.shape[-1] - 1
        symbols[layer, :, :end, : end + 1] += total[:, :end]
        eos[layer, :, end, : end + 1] += total[:, end]

    for _, batch in batches(transformer, texts):
        visit_patterns(transformer, batch, add)
    return aligned_means(symbols, eos, ends)


def _padded_mean(
    model: HookedTransformer, strings: list[str]
) -> Float[torch.Tensor, "layer head query key"]:
    """Patterns averaged by absolute position over whole padded rows, as the authors do.

    Hooks see each string from BOS to EOS, as in every other pass. The padding is then run without
    them, and attends to the keys and values that they left.
    """
    if (alphabet := task_of(model).alphabet).from_hub:
        raise WorkbenchError('A pretrained model has no padded rows to average: use mode="mean".')
    tokens, device = alphabet.encode(strings), device_of(model)
    cfg, size = model.cfg, tokens.shape[1]
    total = torch.zeros(cfg.n_layers, cfg.n_heads, size, size, dtype=torch.float64)

    def add(layer: int, pattern: torch.Tensor) -> None:
        queries, keys = pattern.shape[-2:]
        total[layer, :, keys - queries : keys, :keys] += pattern.sum(0).cpu()

    if not hooked_parts(model):
        for batch in torch.from_numpy(tokens).long().split(batch_size(size)):
            visit_patterns(model, batch.to(device), add)
        return (total / len(tokens)).float()
    for _, batch in batches(model, strings):
        cache = TransformerLensKeyValueCache.init_cache(cfg, device, len(batch))
        run = partial(visit_patterns, model, visit=add, past_kv_cache=cache)
        run(batch, attention_mask=torch.ones_like(batch))
        if (padding := batch.new_full((len(batch), size - batch.shape[1]), PAD)).numel():
            with muted(model):
                run(padding, attention_mask=torch.ones_like(padding))
    return (total / len(tokens)).float()
