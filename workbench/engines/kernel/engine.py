"""The Python side of the kernel: state in, compiled loops, state out."""

import math
from functools import lru_cache, partial

import numpy as np
from jaxtyping import Float, Int

from workbench.data.batch import Batch
from workbench.engines.base import Engine, Examples, Optimiser, State, checked_tokens
from workbench.engines.batches import check_batch
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.engines.kernel.evaluation import forward_pass
from workbench.engines.kernel.memory import Workspace, workspace
from workbench.engines.kernel.network import train_steps
from workbench.engines.kernel.parameters import flat_parameters, named_views, sizes_of
from workbench.engines.kernel.pinning import pinned
from workbench.models.config import ModelConfig


class KernelEngine(Engine):
    """One run on one core."""

    def __init__(
        self, config: ModelConfig, optimiser: Optimiser, state: State, data: Examples
    ) -> None:
        d_vocab, n_ctx, n_classes = sizes_of(state.weights)
        data.check_classes(n_classes)
        check_batch("kernel", config, optimiser.batch_size, data.batch.ids.shape, d_vocab=d_vocab)
        self._config = config
        self._optimiser = optimiser
        self._steps = state.steps
        self._n_examples = len(data)

        # Each of these four is one flat vector for Adam, and is seen by layer and by name.
        zeros = partial(flat_parameters, config, d_vocab, n_ctx, n_classes)
        flat_weights, self._parameters = zeros()
        flat_gradient, gradient = zeros()
        flat_mean, mean = zeros()
        flat_square, square = zeros()
        self._flat = flat_weights, flat_gradient, flat_mean, flat_square
        self._weights = named_views(self._parameters, config)
        self._gradient = named_views(gradient, config)
        self._mean = named_views(mean, config)
        self._square = named_views(square, config)
        for name, view in self._weights.items():
            view[...] = state.weights[name]
            if state.steps:
                self._mean[name][...] = state.mean[name]
                self._square[name][...] = state.square[name]
        # The output bias, which stays 0 and which the kernel does not have.
        self._frozen = {
            name: array for name, array in state.weights.items() if name not in self._weights
        }
        self._pinned_parameters = pinned(self._parameters)
        self._pinned_gradient = pinned(gradient)

        @lru_cache(maxsize=1)
        def workspace_for(batch_size: int) -> Workspace:
            return pinned(workspace(config, batch_size, d_vocab, n_ctx, n_classes))

        self._workspace_for = workspace_for
        tokens, ends = checked_tokens(data.batch.ids, d_vocab, n_ctx)
        self._data = tokens, ends, data.fits, data.weights

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        (order,) = np.ascontiguousarray(orders, np.int64)
        if len(order) and not 0 <= order.min() <= order.max() < self._n_examples:
            raise IndexError("The order names an example that the training set does not have.")
        optimiser = self._optimiser
        l2 = 0.0 if optimiser.decoupled else float(optimiser.decay)
        decoupled_decay = float(optimiser.decay) if optimiser.decoupled else 0.0
        # The buffers grow with the batch size, so it is cut to the most examples there could be.
        batch_size = min(optimiser.batch_size, max(len(order), self._n_examples, 1))
        n_steps = math.ceil(len(order) / batch_size)
        rates = optimiser.rates(self._steps, n_steps)
        losses = np.empty(n_steps)
        with flushed_denormals():
            train_steps(
                self._pinned_parameters,
                self._pinned_gradient,
                self._flat,
                self._workspace_for(batch_size),
                self._data,
                order,
                batch_size,
                self._steps,
                (rates, l2, decoupled_decay),
                losses,
            )
        self._steps += n_steps
        return losses[None]

    def logits(self, batch: Batch) -> Float[np.ndarray, "1 batch _"]:
        logits, _ = forward_pass(self._config, self._parameters, batch.ids)
        return logits[None]

    def gradients(self) -> list[dict[str, np.ndarray]]:
        return [_copy(self._gradient)]

    def states(self) -> list[State]:
        weights = {**_copy(self._weights), **_copy(self._frozen)}
        return [State(weights, _copy(self._mean), _copy(self._square), self._steps)]


def _copy(views: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: view.copy() for name, view in views.items()}
