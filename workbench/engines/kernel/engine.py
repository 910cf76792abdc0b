"""The Python side of the kernel: state in, compiled loops, state out."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from workbench.data.dataset import Split
from workbench.engines.base import Engine, Optimiser, State, checked_tokens
from workbench.engines.batches import check_batch
from workbench.engines.denormals import flushed_denormals
from workbench.engines.kernel.evaluation import forward_pass
from workbench.engines.kernel.memory import workspace
from workbench.engines.kernel.network import train_steps
from workbench.engines.kernel.parameters import flat_parameters, named_views
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig


class KernelEngine(Engine):
    """One run on one core."""

    def __init__(
        self, config: ModelConfig, optimiser: Optimiser, state: State, data: Split
    ) -> None:
        check_batch("kernel", config, optimiser.batch_size, data.tokens.shape)
        sizes = len(state.weights["embed.W_E"]), len(state.weights["pos_embed.W_pos"])
        self._optimiser, self._steps = optimiser, state.steps
        self._flat, self._parts = zip(
            *(flat_parameters(config, *sizes) for _ in range(4)), strict=True
        )
        self._weights, self._gradient, self._mean, self._square = (
            named_views(parts, config) for parts in self._parts
        )
        for name, view in self._weights.items():
            view[...] = state.weights[name]
            if state.steps:
                self._mean[name][...] = state.mean[name]
                self._square[name][...] = state.square[name]
        self._pinned = pinned(self._parts[0]), pinned(self._parts[1])
        self._frozen = {n: w for n, w in state.weights.items() if n not in self._weights}
        self._config, self._workspace = (
            config,
            lru_cache(1)(lambda n: pinned(workspace(config, n, *sizes))),
        )
        tokens, ends = checked_tokens(data.tokens, *sizes)
        self._data = tokens, ends, data.labels.astype(np.int64)

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        (order,) = np.ascontiguousarray(orders, np.int64)
        if len(order) and not 0 <= order.min() <= order.max() < len(self._data[0]):
            raise IndexError("The order names an example that the training set does not have.")
        o = self._optimiser
        l2, shrink = (0.0, 1 - o.rate * o.decay) if o.decoupled else (o.decay, 1.0)
        size = min(o.batch_size, max(len(order), len(self._data[0]), 1))
        losses = np.empty(-(-len(order) // size))
        with flushed_denormals():
            train_steps(
                *self._pinned,
                self._flat,
                self._workspace(size),
                self._data,
                order,
                size,
                self._steps,
                (float(o.rate), float(l2), float(shrink)),
                losses,
            )
        self._steps += len(losses)
        return losses[None]

    def logits(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[np.ndarray, "1 batch 2"]:
        return forward_pass(self._config, self._parts[0], tokens)[0][None]

    def gradients(self) -> list[dict[str, np.ndarray]]:
        return [_copy(self._gradient)]

    def states(self) -> list[State]:
        weights = {**_copy(self._weights), **_copy(self._frozen)}
        return [State(weights, _copy(self._mean), _copy(self._square), self._steps)]


def _copy(views: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: view.copy() for name, view in views.items()}
