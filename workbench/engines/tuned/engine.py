"""Training and running a pretrained model's tuned half."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from workbench.data.batch import Batch
from workbench.data.outputs import Outputs, outputs_of
from workbench.engines.autograd import AutogradEngine
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.batches import check_batch
from workbench.engines.tuned.cache import FrozenLayers, Kept, batches_of
from workbench.engines.tuned.decoder import DecoderHalves
from workbench.engines.tuned.encoder import EncoderHalves
from workbench.engines.tuned.halves import Ablated, Attention, Halves
from workbench.errors import WorkbenchError
from workbench.models.build import OUTPUT_BIAS, checked_adapters
from workbench.models.config import ModelConfig
from workbench.models.families import WITHOUT_FINAL_BIAS
from workbench.models.tuning import DecoderTuning, EncoderTuning


class _Network:
    """One run's whole model, whose lower half answers from the cache."""

    def __init__(
        self,
        config: ModelConfig,
        weights: Mapping[str, Tensor],
        device: str,
        cache: Path | None,
        ablate: Ablated | None = None,
    ) -> None:
        assert config.pretrained
        self.halves: Halves
        if config.pretrained.is_encoder:
            self.halves = EncoderHalves(EncoderTuning(config, device), weights, ablate)
        else:
            self.halves = DecoderHalves(DecoderTuning(config, device), weights, ablate)
        self.frozen = FrozenLayers(config, self.halves, cache)
        self._config = config
        self._device = device
        self._n_classes = len(weights[OUTPUT_BIAS])

    def run(self, batch: Batch) -> tuple[Tensor, Sequence[Kept], list[Attention]]:
        """The logits, what is kept of the frozen layers, and the tuned layers' attention."""
        with torch.autocast(torch.device(self._device).type, enabled=False):
            frozen_outputs = self.frozen(batch)
            # The strings lie end to end, unpadded. The columns past `d_model` hold attention.
            stream = np.concatenate([each[:, : self._config.d_model] for each in frozen_outputs])
            on_device = torch.from_numpy(stream).to(self._device)
            logits, attention = self.halves.tuned(batch.trimmed(), on_device)
        return logits, frozen_outputs, attention

    @torch.no_grad()
    def evaluate(
        self, whole: Batch, keep_attention: bool = False
    ) -> tuple[Float32[np.ndarray, "batch classes"], Float32[np.ndarray, "_ layer head pos"]]:
        """The logits, and every layer's attention from where the model answers.

        Without `keep_attention`, the attention has no rows.
        """
        config = self._config
        n_frozen = config.frozen_layers
        logits = np.empty((len(whole), self._n_classes), np.float32)
        n_attention_rows = len(whole) if keep_attention else 0
        shape = n_attention_rows, config.n_layers, config.heads, whole.ids.shape[1]
        attention = np.zeros(shape, np.float32)
        for rows in batches_of(whole.lengths):
            own_logits, kept, tuned_attention = self.run(whole.take(rows))
            logits[rows] = own_logits.cpu().numpy()
            if not keep_attention:
                continue
            of_tuned = torch.stack(tuned_attention, dim=1).cpu().numpy()
            attention[rows, n_frozen:, :, : of_tuned.shape[-1]] = of_tuned
            for row, by_position in zip(rows, kept, strict=True):
                length = len(by_position)
                by_head = by_position[:, config.d_model :].T  # The columns after the stream's.
                of_frozen = by_head.reshape(n_frozen, config.heads, length)
                attention[row, :n_frozen, :, :length] = of_frozen
        return logits, attention


def _checked_ablation(config: ModelConfig, ablate: Ablated) -> Ablated:
    """`ablate` with plain ints. Other modes, and heads outside the tuned layers, are refused."""
    mode, pairs = ablate
    heads = [(int(layer), int(head)) for layer, head in pairs]
    tuned = range(config.frozen_layers, config.n_layers)
    are_tuned = all(layer in tuned and 0 <= head < config.heads for layer, head in heads)
    if mode not in ("uniform", "zero") or not are_tuned:
        raise WorkbenchError(
            f"Only uniform and zero ablations of the heads of layers {tuned[0]} to {tuned[-1]} "
            "use the cache. For others, use wb.ablate on the model."
        )
    return mode, heads


def tuned_outputs(
    config: ModelConfig,
    weights: Mapping[str, np.ndarray],
    batch: Batch,
    keep_attention: bool = False,
    ablate: Ablated | None = None,
    device: str = "cpu",
    cache: Path | None = None,
) -> tuple[Outputs, Float32[np.ndarray, "_ layer head pos"]]:
    """Each row's outputs, and every head's attention from where the model answers.

    Without `keep_attention`, the attention has no rows. `ablate` is a mode, `uniform` or `zero`,
    with (layer, head) pairs in the tuned layers.
    """
    ablate = ablate and _checked_ablation(config, ablate)
    network = _Network(config, checked_adapters(config, weights, device), device, cache, ablate)
    logits, attention = network.evaluate(batch, keep_attention)
    if not np.isfinite(logits).all():
        raise WorkbenchError("This model's outputs are not finite: its weights are too large.")
    return outputs_of(logits), attention


class TunedEngine(AutogradEngine):
    """One run. Its state is the head and the adapters alone."""

    @torch.inference_mode(False)
    def __init__(
        self,
        config: ModelConfig,
        optimiser: Optimiser,
        state: State,
        data: Examples,
        device: str,
        cache: Path | None,
    ) -> None:
        assert config.pretrained
        if device == "cpu":
            check_batch("tuned", config, optimiser.batch_size, data.batch.ids.shape)
        self._weights = checked_adapters(config, state.weights, device)
        data.check_classes(len(self._weights[OUTPUT_BIAS]))
        trained = dict(self._weights)
        # Here the output bias is trained too, unless the model could not be exported with one.
        if config.pretrained.architecture in WITHOUT_FINAL_BIAS:
            del trained[OUTPUT_BIAS]
        for weight in trained.values():
            weight.requires_grad_()
        super().__init__(trained, optimiser, data, state)
        self._network = _Network(config, self._weights, device, cache)
        with torch.autocast(torch.device(device).type, enabled=False):
            self._network.frozen.prepare(data.batch)

    def _passes(self, examples: Int[np.ndarray, "_"]) -> Iterator[tuple[np.ndarray, Tensor]]:
        batch = self._data.batch.take(examples)
        for rows in self._network.halves.parts(batch.lengths):
            logits, _, _ = self._network.run(batch.take(rows))
            yield examples[rows], logits

    def logits(self, batch: Batch) -> Float[np.ndarray, "1 batch _"]:
        logits, _ = self._network.evaluate(batch)
        return logits[None]

    def states(self) -> list[State]:
        """The run's state, whose weights include the output bias even if that is not trained."""
        (state,) = super().states()
        state.weights[OUTPUT_BIAS] = self._weights[OUTPUT_BIAS].detach().cpu().numpy().copy()
        return [state]
