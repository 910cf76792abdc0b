"""Attention patterns, as the model uses them: after any ablation or hook of the user's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer, TransformerLensKeyValueCache

from workbench.data.batch import Batch
from workbench.data.examples import Example, as_examples
from workbench.data.tokens import PAD
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import attached, muted
from workbench.interpret.means import MeanPatterns, TwoWayMeans, aligned_means
from workbench.interpret.passes import (
    batch_size,
    batches,
    pattern_hook_name,
    run,
    running,
    score_checks,
)
from workbench.models.usable import (
    HookedModel,
    device_of,
    finite,
    hooked_parts,
    require_transformer,
    task_of,
)

Visit = Callable[[int, torch.Tensor], object]
"""A function of a layer's index and that layer's patterns, `[batch, head, query, key]`."""


class Finished(Exception):
    """A hook raises it to end a pass, since nothing after that hook is needed."""


@contextmanager
def _visiting(model: HookedModel, visit: Visit, to_the_end: bool = False) -> Iterator[None]:
    """A block for one pass, which calls `visit` for each layer's pattern.

    Unless `to_the_end`, the pass and the block end as soon as the last pattern has been seen.
    """

    def watch(layer: int, pattern: torch.Tensor, hook: object) -> None:
        visit(layer, finite(pattern, "attention weights"))
        if layer == model.cfg.n_layers - 1 and not to_the_end:
            raise Finished

    hooks = [(pattern_hook_name(n), partial(watch, n)) for n in range(model.cfg.n_layers)]
    with torch.no_grad(), attached(model, hooks + score_checks(model)), suppress(Finished):
        yield


def visit_patterns(
    model: HookedModel, batch: Batch, visit: Visit, to_the_end: bool = False
) -> torch.Tensor | None:
    """Call `visit` for each layer of one pass. Returns the logits if `to_the_end`, or else None."""
    with _visiting(model, visit, to_the_end):
        return run(model, batch)
    return None  # `_visiting` ended the pass early, and swallowed its `Finished`.


def eos_attention(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "batch layer head pos"]:
    """Each head's attention to every position, from where the model answers.

    A decoder answers at EOS, and an encoder at its first token. For an encoder that pools all its
    tokens, the attention is averaged over them. Position 0 is BOS, and padding gets 0. The `pos`
    axis has the task's whole context length, or for a pretrained model the longest string's length.
    """
    transformer = require_transformer(model, "eos_attention")
    texts = as_examples(strings)
    n_strings, n_positions = task_of(model).alphabet.encode(texts).shape
    shape = n_strings, transformer.cfg.n_layers, transformer.cfg.n_heads, n_positions
    attention = torch.zeros(shape, dtype=torch.float32)

    def keep(rows: np.ndarray, batch: Batch, layer: int, pattern: torch.Tensor) -> None:
        weights = batch.at_readout(pattern, axis=2)
        attention[rows, layer, :, : pattern.shape[-1]] = weights.float().cpu()

    for rows, batch in batches(transformer, texts):
        visit_patterns(transformer, batch, partial(keep, rows, batch))
    return attention


def attention_patterns(
    model: nn.Module, string: Example
) -> Float[torch.Tensor, "layer head query key"]:
    """Every head's whole pattern on one string, from BOS to EOS."""
    transformer = require_transformer(model, "attention_patterns")
    ((_, batch),) = batches(transformer, [string])
    layers: list[torch.Tensor] = []
    visit_patterns(transformer, batch, lambda _, pattern: layers.append(pattern[0].float().cpu()))
    return torch.stack(layers)


def mean_patterns(model: nn.Module, strings: Iterable[object], mode: str = "mean") -> MeanPatterns:
    """Every head's attention averaged over some strings, as an ablation of that mode uses it.

    Pass the result as the `reference` of many `Ablation`s, and the strings are run only once.
    """
    transformer = require_transformer(model, "mean_patterns")
    texts = as_examples(strings)
    alphabet = task_of(model).alphabet
    if not texts:
        raise WorkbenchError("A mean pattern needs at least one reference string.")
    if mode == "padded_mean":
        if alphabet.from_hub or not isinstance(transformer, HookedTransformer):
            raise WorkbenchError(
                'A pretrained model has no padded rows to average: use mode="mean".'
            )
        table = _padded_mean(transformer, texts)
        return MeanPatterns(mode, symbols=table, eos=table)
    if mode != "mean":
        raise WorkbenchError(f"Mode {mode!r} uses no mean patterns: choose mean or padded_mean.")
    if alphabet.readout == "last":
        return _one_way_means(transformer, texts)
    return _two_way_means(transformer, texts)


def _one_way_means(model: HookedModel, texts: list[Any]) -> MeanPatterns:
    """A decoder's means. The rows of EOS are added up apart from those of the tokens before it."""
    eos_positions = torch.from_numpy(task_of(model).alphabet.batch(texts).lengths - 1)
    n_ending_at = eos_positions.bincount()
    size = len(n_ending_at)
    shape = model.cfg.n_layers, model.cfg.n_heads, size, size
    symbol_sums = torch.zeros(shape, dtype=torch.float32)
    eos_sums = torch.zeros(shape, dtype=torch.float32)

    def add(layer: int, pattern: torch.Tensor) -> None:
        total = pattern.sum(0).cpu()
        end = pattern.shape[-1] - 1  # `batches` gives no padding, so each string's EOS is last.
        symbol_sums[layer, :, :end, : end + 1] += total[:, :end]
        eos_sums[layer, :, end, : end + 1] += total[:, end]

    for _, batch in batches(model, texts):
        visit_patterns(model, batch, add)
    return aligned_means(symbol_sums, eos_sums, n_ending_at)


def _two_way_means(model: HookedModel, texts: list[Any]) -> TwoWayMeans:
    """An encoder's means.

    Each token counts at its own position, except a string's last, which counts at the table's last.
    """
    size = int(task_of(model).alphabet.batch(texts).lengths.max())
    totals = torch.zeros(model.cfg.n_layers, model.cfg.n_heads, size, size, dtype=torch.float32)
    counts = torch.zeros(size, size)

    def add(places: torch.Tensor, layer: int, pattern: torch.Tensor) -> None:
        totals[layer][:, places[:, None], places] += pattern.sum(0).float().cpu()

    for _, batch in batches(model, texts):
        length = batch.ids.shape[1]  # Of every string, since `batches` gives no padding.
        places = torch.tensor([*range(length - 1), size - 1])
        counts[places[:, None], places] += len(batch)
        visit_patterns(model, batch, partial(add, places))
    table = totals / counts
    return TwoWayMeans("mean", symbols=table, eos=table)


def _padded_mean(
    model: HookedTransformer, strings: list[Any]
) -> Float[torch.Tensor, "layer head query key"]:
    """Patterns averaged by absolute position over whole padded rows, as the authors do.

    If the model has hooks, they see each string from BOS to EOS, as in every other pass. The
    padding is then run with the hooks off, and attends to the hooked pass's cached keys and values.
    """
    tokens = task_of(model).alphabet.encode(strings)
    device = device_of(model)
    cfg = model.cfg
    size = tokens.shape[1]
    total = torch.zeros(cfg.n_layers, cfg.n_heads, size, size, dtype=torch.float64)

    def add(layer: int, pattern: torch.Tensor) -> None:
        n_queries, n_keys = pattern.shape[-2:]  # With a cache, the queries are the last tokens.
        total[layer, :, n_keys - n_queries : n_keys, :n_keys] += pattern.sum(0).cpu()

    def add_pass(rows: torch.Tensor, **options: Any) -> None:
        with _visiting(model, add):
            model(rows, **options)

    if not hooked_parts(model):  # With no hook to mislead, whole padded rows run at once.
        for rows in torch.from_numpy(tokens).long().split(batch_size(model, size)):
            add_pass(rows.to(device))
        return (total / len(tokens)).float()
    for _, batch in batches(model, strings):
        cache = TransformerLensKeyValueCache.init_cache(cfg, device, len(batch))
        rows = torch.tensor(batch.ids, device=device).long()
        with running(batch):
            add_pass(rows, attention_mask=torch.ones_like(rows), past_kv_cache=cache)
        padding = rows.new_full((len(rows), size - rows.shape[1]), PAD)
        if padding.numel():
            with muted(model):
                add_pass(padding, attention_mask=torch.ones_like(padding), past_kv_cache=cache)
    return (total / len(tokens)).float()
