"""The Python side of the kernel: state in, compiled loops, state out."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int

from workbench.data.batch import Batch
from workbench.engines.base import Engine, Examples, Optimiser, State, checked_tokens
from workbench.engines.batches import check_batch
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.engines.kernel.evaluation import forward_pass
from workbench.engines.kernel.memory import workspace
from workbench.engines.kernel.network import train_steps
from workbench.engines.kernel.parameters import flat_parameters, named_views, sizes_of
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig


class KernelEngine(Engine):
    """One run on one core."""

    def __init__(
        self, config: ModelConfig, optimiser: Optimiser, state: State, data: Examples
    ) -> None:
        d_vocab, n_ctx, n_classes = sizes = sizes_of(state.weights)
        data.check_classes(n_classes)
        check_batch("kernel", config, optimiser.batch_size, data.batch.ids.shape, d_vocab=d_vocab)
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
        self._data = *checked_tokens(data.batch.ids, d_vocab, n_ctx), data.fits, data.weights

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        (order,) = np.ascontiguousarray(orders, np.int64)
        if len(order) and not 0 <= order.min() <= order.max() < len(self._data[0]):
            raise IndexError("The order names an example that the training set does not have.")
        o = self._optimiser
        l2, decay = (0.0, o.decay) if o.decoupled else (o.decay, 0.0)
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
                (o.rates(self._steps, len(losses)), float(l2), float(decay)),
                losses,
            )
        self._steps += len(losses)
        return losses[None]

    def logits(self, batch: Batch) -> Float[np.ndarray, "1 batch _"]:
        return forward_pass(self._config, self._parts[0], batch.ids)[0][None]

    def gradients(self) -> list[dict[str, np.ndarray]]:
        return [_copy(self._gradient)]

    def states(self) -> list[State]:
        weights = {**_copy(self._weights), **_copy(self._frozen)}
        return [State(weights, _copy(self._mean), _copy(self._square), self._steps)]


def _copy(views: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: view.copy() for name, view in views.items()}
