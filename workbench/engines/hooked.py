"""The `hooked` engine: the model itself, autograd and torch's optimiser. It is the reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.batch import Batch
from workbench.data.dataset import Split
from workbench.engines.autograd import AutogradEngine
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.batches import check_batch, evaluation_batches
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.errors import WorkbenchError
from workbench.models.build import OUTPUT_BIAS, weights_of
from workbench.models.config import ModelConfig
from workbench.models.lstm import LSTMClassifier
from workbench.models.readout import batch_logits
from workbench.models.usable import HookedModel, device_of


class HookedEngine(AutogradEngine):
    """Trains `model` in place, on its device, with whatever hooks are attached to it.

    A transformer's hooks see strings of one length at a time, without padding, so position -1 is
    always EOS. `state` gives only Adam's moments and the step count: the weights are the model's.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        optimiser: Optimiser,
        data: Split | Examples,
        state: State | None = None,
    ) -> None:
        _check_trainable(model)
        data = Examples.of(data)
        if device_of(model).type == "cpu":
            check_batch("hooked", _size_of(model), optimiser.batch_size, data.batch.ids.shape)
        trained = {name: p for name, p in model.named_parameters() if name != OUTPUT_BIAS}
        super().__init__(trained, optimiser, data, state)
        self._model = model
        self._n_classes = data.fits.shape[1]

    def _forward(self, batch: Batch) -> Float[torch.Tensor, "batch _"]:
        """The batch's logits. A model that cannot give a logit for each class is refused."""
        logits = batch_logits(self._model, batch)
        if isinstance(self._model, HookedTransformer):  # It may have more logits than classes.
            logits = logits[:, : self._n_classes]
        self._data.check_classes(logits.shape[1])
        return logits

    def _passes(self, examples: Int[np.ndarray, "_"]) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        batch = self._data.batch.take(examples)
        parts = batch.rows_by_length() if _has_hooks(self._model) else [np.arange(len(batch))]
        for rows in parts:
            yield examples[rows], self._forward(batch.take(rows))

    @torch.no_grad()
    def logits(self, batch: Batch) -> Float[np.ndarray, "1 batch _"]:
        result = np.empty((1, len(batch), self._n_classes), np.float32)
        with flushed_denormals():
            for rows in evaluation_batches(batch, one_length=_has_hooks(self._model)):
                result[0, rows] = self._forward(batch.take(rows)).float().cpu().numpy()
        return result

    def states(self) -> list[State]:
        """The run's state, whose weights also include the output bias, which is not trained."""
        return [replace(state, weights=weights_of(self._model)) for state in super().states()]


def _check_trainable(model: nn.Module) -> None:
    """Refuse weights that are narrower than float32, or were made in inference mode."""
    for name, parameter in model.named_parameters():
        if parameter.element_size() < torch.float32.itemsize:
            raise WorkbenchError(
                f"{name} is {parameter.dtype}, in which Adam's small steps are lost. Call "
                "model.to(torch.float32) before training."
            )
        if parameter.is_inference():
            raise WorkbenchError(
                f"{name} was made under torch.inference_mode(), so it cannot be trained. Make or "
                "copy the model outside that block."
            )


def _size_of(model: nn.Module) -> ModelConfig:
    """A config of about the model's sizes, which is good only for estimating its memory."""
    if isinstance(model, LSTMClassifier):
        return model.config
    assert isinstance(model, HookedModel)
    cfg = model.cfg
    return ModelConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.n_heads * cfg.d_head)


def _has_hooks(model: nn.Module) -> bool:
    """Whether a transformer has any hook, TransformerLens's or torch's. False for an LSTM."""
    if not isinstance(model, HookedModel):  # An LSTM always reads its padding.
        return False
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return any(getattr(module, kind) for module in model.modules() for kind in kinds)
