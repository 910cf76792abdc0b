"""The `hooked` engine: the model itself, autograd and torch's optimiser. It is the reference."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import nn
from transformer_lens import HookedTransformer

from workbench.data.dataset import Split
from workbench.data.tokens import eos_positions
from workbench.engines.base import Engine, Examples, Optimiser, State
from workbench.engines.batches import check_batch, evaluation_batches, rows_by_length
from workbench.engines.denormals import flushed_denormals
from workbench.engines.loss import example_losses
from workbench.errors import WorkbenchError
from workbench.models.build import FROZEN, weights_of
from workbench.models.config import ModelConfig
from workbench.models.lstm import LSTMClassifier
from workbench.models.readout import device_of


class HookedEngine(Engine):
    """Trains `model` in place, on its device, with whatever hooks are attached to it.

    Hooks see strings of one length at a time, without padding, so position -1 is always EOS.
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
            check_batch("hooked", _size_of(model), optimiser.batch_size, data.tokens.shape)
        self._model, self._data, self._optimiser = model, data, optimiser
        self._n_classes = data.fits.shape[1]
        self._trained = {name: p for name, p in model.named_parameters() if name != FROZEN}
        adam = torch.optim.AdamW if optimiser.decoupled else torch.optim.Adam
        self._adam = adam(self._trained.values(), lr=optimiser.rate, weight_decay=optimiser.decay)
        self._steps = state.steps if state else 0
        if state and state.steps:
            for name, parameter in self._trained.items():
                self._adam.state[parameter] = {
                    "step": torch.tensor(float(state.steps)),
                    "exp_avg": torch.tensor(state.mean[name]).to(parameter),
                    "exp_avg_sq": torch.tensor(state.square[name]).to(parameter),
                }

    def _forward(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[torch.Tensor, "batch _"]:
        model, ends = self._model, eos_positions(tokens)
        rows = torch.from_numpy(tokens).long().to(device_of(model))
        if isinstance(model, HookedTransformer):  # No EOS sees what follows it.
            logits = model(rows[:, : ends.max() + 1])[np.arange(len(ends)), ends, : self._n_classes]
        else:
            logits = model(rows)
        self._data.check_classes(logits.shape[1])
        return logits

    def _backward(self, batch: Int[np.ndarray, "batch"], hooked: bool) -> float:
        """Leaves the gradient of the batch's mean loss, and returns that loss."""
        tokens, total = self._data.tokens[batch], 0.0
        self._model.zero_grad()
        for rows in rows_by_length(tokens) if hooked else [np.arange(len(batch))]:
            logits = self._forward(tokens[rows])
            fits, weights = (
                torch.from_numpy(part[batch[rows]]).to(logits)
                for part in (self._data.fits, self._data.weights)
            )
            loss = example_losses(logits, fits, weights).mean() * (len(rows) / len(batch))
            loss.backward()
            total += loss.item()
        return total

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        losses, hooked, size = [], _has_hooks(self._model), self._optimiser.batch_size
        with flushed_denormals(), _with_autograd():
            for start in range(0, orders.shape[1], size):
                losses.append(self._backward(orders[0, start : start + size], hooked))
                self._adam.param_groups[0]["lr"] = self._optimiser.rates(self._steps, 1).item()
                self._adam.step()
                self._steps += 1
        return np.array([losses])

    @torch.no_grad()
    def logits(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[np.ndarray, "1 batch _"]:
        result = np.empty((1, len(tokens), self._n_classes), np.float32)
        with flushed_denormals():
            for rows in evaluation_batches(tokens, one_length=_has_hooks(self._model)):
                result[0, rows] = self._forward(tokens[rows]).float().cpu().numpy()
        return result

    def gradients(self) -> list[dict[str, np.ndarray]]:
        trained = self._trained.items()
        return [{name: p.grad.cpu().numpy().copy() for name, p in trained if p.grad is not None}]

    def states(self) -> list[State]:
        def moment(key: str) -> dict[str, np.ndarray]:
            known = ((name, self._adam.state.get(p)) for name, p in self._trained.items())
            return {name: state[key].cpu().numpy().copy() for name, state in known if state}

        weights = weights_of(self._model)
        return [State(weights, moment("exp_avg"), moment("exp_avg_sq"), self._steps)]


@contextmanager
def _with_autograd() -> Iterator[None]:
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    except RuntimeError as error:
        if "inference tensor" not in str(error).lower():
            raise
        raise WorkbenchError(
            "A hook uses a tensor that was made under torch.inference_mode(), so nothing can be "
            "trained through it. Make the hook outside that block."
        ) from error


def _check_trainable(model: nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if parameter.element_size() < 4:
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
    if isinstance(model, LSTMClassifier):
        lstm = model.lstm
        sizes = {"n_layers": lstm.num_layers, "hidden": lstm.hidden_size}
        return ModelConfig(architecture="lstm", d_model=lstm.input_size, **sizes)
    assert isinstance(model, HookedTransformer)
    cfg = model.cfg
    return ModelConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.n_heads * cfg.d_head)


def _has_hooks(model: nn.Module) -> bool:
    """TransformerLens's hooks are torch's, so this finds both. An LSTM reads its padding."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    found = any(getattr(module, kind) for module in model.modules() for kind in kinds)
    return found and isinstance(model, HookedTransformer)
