"""The `hooked` engine: the model itself, autograd and torch's optimiser. It is the reference."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import nn
from torch.nn.functional import cross_entropy
from transformer_lens import HookedTransformer

from workbench.data.dataset import Split
from workbench.data.tokens import eos_positions
from workbench.engines.base import Engine, Optimiser, State
from workbench.engines.denormals import flushed_denormals
from workbench.models.build import FROZEN, weights_of
from workbench.models.readout import class_logits, device_of

_EVAL_BATCH = 128


class HookedEngine(Engine):
    """Trains `model` in place, on its device, with whatever hooks are attached to it."""

    def __init__(
        self, model: nn.Module, optimiser: Optimiser, data: Split, state: State | None = None
    ) -> None:
        self._model, self._data, self._batch_size = model, data, optimiser.batch_size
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

    def _forward(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[torch.Tensor, "batch 2"]:
        model = self._model
        if isinstance(model, HookedTransformer) and not _has_hooks(model):
            tokens = tokens[:, : eos_positions(tokens).max() + 1]  # No EOS sees what follows it.
        return class_logits(model, torch.from_numpy(tokens).long().to(device_of(model)))

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        losses = []
        with flushed_denormals(), torch.enable_grad():
            for start in range(0, orders.shape[1], self._batch_size):
                batch = orders[0, start : start + self._batch_size]
                logits = self._forward(self._data.tokens[batch])
                labels = torch.from_numpy(self._data.labels[batch]).long().to(logits.device)
                loss = cross_entropy(logits, labels)
                self._model.zero_grad()
                loss.backward()
                self._adam.step()
                self._steps += 1
                losses.append(loss.item())
        return np.array([losses])

    @torch.no_grad()
    def logits(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[np.ndarray, "1 batch 2"]:
        result = np.empty((1, len(tokens), 2), np.float32)
        by_length = np.argsort(eos_positions(tokens), kind="stable")
        with flushed_denormals():
            for start in range(0, len(tokens), _EVAL_BATCH):
                rows = by_length[start : start + _EVAL_BATCH]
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


def _has_hooks(model: HookedTransformer) -> bool:
    """A user's hook may count on the padding."""
    return any(point.fwd_hooks or point.bwd_hooks for point in model.hook_dict.values())
