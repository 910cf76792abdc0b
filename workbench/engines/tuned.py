"""The `tuned` engine: a head and adapters on a pretrained model, whose lower layers are cached.

Tokens are rows as `Pieces.encode` gives them: the hub's ids, and then -1.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from workbench.data.outputs import Outputs, outputs_of
from workbench.data.tokens import HUB_PAD, HUB_TOKEN_TYPE
from workbench.engines.autograd import AutogradEngine
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.batches import check_batch
from workbench.engines.layers import Ablated, Layer, real_places
from workbench.engines.residuals import Kept, Row, batches_of, prepare, residuals
from workbench.errors import WorkbenchError
from workbench.models.adapters import base_of
from workbench.models.build import checked_adapters
from workbench.models.config import ModelConfig


def _rows(config: ModelConfig, tokens: Int[np.ndarray, "batch pos"], device: str) -> list[Row]:
    cfg, tokens = base_of(config, device).cfg, np.asarray(tokens)
    if tokens.ndim != 2 or tokens.dtype.kind != "i" or tokens.itemsize < 4:
        raise WorkbenchError("A pretrained model reads its own tokens, a row per string.")
    rows = [row[:n] for row, n in zip(tokens, (tokens != HUB_PAD).sum(1), strict=True)]
    for index, row in enumerate(rows):
        if not 0 < len(row) <= cfg.n_ctx or not 0 <= row.min() <= row.max() < cfg.d_vocab:
            raise WorkbenchError(
                f"Row {index} must be 1 to {cfg.n_ctx:,} tokens from 0 to {cfg.d_vocab - 1:,}, "
                f"with any padding ({HUB_PAD}) after them."
            )
    return [row.astype(HUB_TOKEN_TYPE) for row in rows]


def _top(
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    kept: Sequence[Kept],
    device: str,
    ablate: Ablated | None = None,
) -> tuple[Float[Tensor, "batch classes"], Float[Tensor, "batch layer head pos"]]:
    """The logits, and the tuned layers' attention from the last position."""
    model, real = base_of(config, device), real_places([len(k) for k in kept], device)
    resid = torch.from_numpy(np.concatenate([k[:, : config.d_model] for k in kept])).to(device)
    attention = []
    for index in range(config.frozen_layers, config.n_layers):
        layer = Layer(model.blocks[index], weights, ablate)
        run = layer.at_the_end if index == config.n_layers - 1 else layer.everywhere
        resid, last = run(resid, real)
        attention.append(last)
    logits = model.ln_final(resid[None])[0] @ weights["unembed.W_U"] + weights["unembed.b_U"]
    return logits, torch.stack(attention, 1)


@torch.no_grad()
def _evaluate(
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    tokens: Int[np.ndarray, "batch pos"],
    device: str,
    keep_attention: bool = False,
    ablate: Ablated | None = None,
) -> tuple[Float32[np.ndarray, "batch classes"], Float32[np.ndarray, "_ layer head pos"]]:
    rows, frozen = _rows(config, tokens, device), config.frozen_layers
    logits = np.empty((len(rows), len(weights["unembed.b_U"])), np.float32)
    shape = len(rows) * keep_attention, config.n_layers, config.heads, np.shape(tokens)[1]
    attention = np.zeros(shape, np.float32)
    for batch in batches_of(rows):
        kept = residuals(config, [rows[n] for n in batch], device)
        with torch.autocast(torch.device(device).type, enabled=False):
            found, tuned = (t.cpu().numpy() for t in _top(config, weights, kept, device, ablate))
        logits[batch] = found
        if keep_attention:
            attention[batch, frozen:, :, : tuned.shape[-1]] = tuned
            for n, part in zip(batch, kept, strict=True):
                below = part[:, config.d_model :].T.reshape(frozen, config.heads, len(part))
                attention[n, :frozen, :, : len(part)] = below
    return logits, attention


def tuned_outputs(
    config: ModelConfig,
    weights: Mapping[str, np.ndarray],
    tokens: Int[np.ndarray, "batch pos"],
    keep_attention: bool = False,
    ablate: Ablated | None = None,
    device: str = "cpu",
) -> tuple[Outputs, Float32[np.ndarray, "_ layer head pos"]]:
    """Each row's outputs, and every head's attention from its last position if that is kept.

    `ablate` is `uniform` or `zero`, and (layer, head) pairs in the tuned layers.
    """
    if ablate is not None:
        ablate = mode, heads = ablate[0], [(int(layer), int(head)) for layer, head in ablate[1]]
        tuned = range(config.frozen_layers, config.n_layers)
        within = all(layer in tuned and 0 <= head < config.heads for layer, head in heads)
        if mode not in ("uniform", "zero") or not within:
            raise WorkbenchError(
                f"Only uniform and zero ablations of the heads of layers {tuned[0]} to {tuned[-1]} "
                "use the cache. For others, use wb.ablate on the model."
            )
    adapters = checked_adapters(config, weights, device)
    logits, attention = _evaluate(config, adapters, tokens, device, keep_attention, ablate)
    if not np.isfinite(logits).all():
        raise WorkbenchError("This model's outputs are not finite: its weights are too large.")
    return outputs_of(logits), attention


class TunedEngine(AutogradEngine):
    """One run. Its state is the head and the adapters alone."""

    @torch.inference_mode(False)
    def __init__(
        self, config: ModelConfig, optimiser: Optimiser, state: State, data: Examples, device: str
    ) -> None:
        if device == "cpu":
            check_batch("tuned", config, optimiser.batch_size, data.tokens.shape)
        adapters = checked_adapters(config, state.weights, device)
        data.check_classes(len(adapters["unembed.b_U"]))
        super().__init__(
            {n: w.requires_grad_() for n, w in adapters.items()}, optimiser, data, state
        )
        self._config, self._device, self._rows = config, device, _rows(config, data.tokens, device)
        prepare(config, self._rows, device)

    def _passes(self, batch: Int[np.ndarray, "batch"]) -> Iterator[tuple[np.ndarray, Tensor]]:
        rows = [self._rows[n] for n in batch]
        kept = residuals(self._config, rows, self._device)
        yield batch, _top(self._config, self._trained, kept, self._device)[0]

    def logits(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[np.ndarray, "1 batch _"]:
        return _evaluate(self._config, self._trained, tokens, self._device)[0][None]
