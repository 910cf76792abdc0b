"""Attention patterns, as the model uses them: after any ablation or hook of the user's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import torch
from jaxtyping import Float
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.tokens import N_CTX, encode
from workbench.errors import WorkbenchError
from workbench.interpret.running import BATCH, attached, by_length, pattern_hook_name
from workbench.models.readout import device_of, require_transformer


class _Finished(Exception):
    """Ends a pass at its last pattern, since nothing after it is needed."""


@torch.no_grad()
def visit_patterns(
    model: HookedTransformer,
    tokens: torch.Tensor,
    visit: Callable[[int, torch.Tensor], object],
) -> None:
    """Call `visit(layer, pattern)` for each layer of one pass."""

    def watch(layer: int, pattern: torch.Tensor, hook: object) -> None:
        visit(layer, pattern)
        if layer == model.cfg.n_layers - 1:
            raise _Finished

    hooks = [(pattern_hook_name(n), partial(watch, n)) for n in range(model.cfg.n_layers)]
    with attached(model, hooks), suppress(_Finished):
        model(tokens)


def eos_attention(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "batch layer head pos"]:
    """Each head's attention from EOS to every position. Position 0 is BOS; padding gets 0."""
    transformer = require_transformer(model, "eos_attention")
    tokens = encode(strings)
    shape = (len(tokens), transformer.cfg.n_layers, transformer.cfg.n_heads, N_CTX)
    result = torch.zeros(shape, dtype=torch.float32)

    def keep(rows: object, layer: int, pattern: torch.Tensor) -> None:
        result[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].float().cpu()  # type: ignore[index]

    for rows, batch in by_length(tokens, device_of(model)):
        visit_patterns(transformer, batch, partial(keep, rows))
    return result


def attention_patterns(
    model: nn.Module, string: str
) -> Float[torch.Tensor, "layer head query key"]:
    """Every head's whole pattern on one string, from BOS to EOS."""
    transformer = require_transformer(model, "attention_patterns")
    ((_, batch),) = by_length(encode([string]), device_of(model))
    layers: list[torch.Tensor] = []
    visit_patterns(transformer, batch, lambda _, pattern: layers.append(pattern[0].float().cpu()))
    return torch.stack(layers)


def mean_patterns(
    model: nn.Module, strings: Iterable[object]
) -> Float[torch.Tensor, "layer head query key"]:
    """Patterns averaged by absolute position over whole padded rows, as the authors do."""
    transformer = require_transformer(model, "mean_patterns")
    tokens = torch.from_numpy(encode(strings)).long()
    if not len(tokens):
        raise WorkbenchError("A mean pattern needs at least one reference string.")
    cfg = transformer.cfg
    total = torch.zeros(cfg.n_layers, cfg.n_heads, N_CTX, N_CTX, dtype=torch.float64)
    for batch in tokens.split(BATCH):
        visit_patterns(
            transformer,
            batch.to(device_of(model)),
            lambda layer, pattern: total[layer].add_(pattern.sum(0).cpu()),
        )
    return (total / len(tokens)).float()
