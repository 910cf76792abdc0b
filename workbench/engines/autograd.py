"""Training by autograd and torch's optimiser, whatever computes the logits."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from workbench.engines.base import Engine, Examples, Optimiser, State
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.errors import WorkbenchError


def example_losses(
    logits: Float[Tensor, "*batch classes"],
    fits: Float[Tensor, "*batch classes"],
    weights: Float[Tensor, "*batch"],
) -> Float[Tensor, "*batch"]:
    """`-weight * log(p . fits)`. For one-hot `fits`, torch's cross-entropy, rounded alike."""
    log_terms = logits.log_softmax(-1) + fits.log()
    return -weights * log_terms.logsumexp(-1)


class AutogradEngine(Engine):
    """One run, which changes the `trained` tensors in place."""

    def __init__(
        self,
        trained: Mapping[str, Tensor],
        optimiser: Optimiser,
        data: Examples,
        state: State | None,
    ) -> None:
        self._trained = trained
        self._optimiser = optimiser
        self._data = data
        adam = torch.optim.AdamW if optimiser.decoupled else torch.optim.Adam
        self._adam = adam(trained.values(), lr=optimiser.rate, weight_decay=optimiser.decay)
        self._steps = state.steps if state else 0
        if state and state.steps:
            for name, parameter in trained.items():
                self._adam.state[parameter] = {
                    "step": torch.tensor(float(state.steps)),
                    "exp_avg": torch.tensor(state.mean[name]).to(parameter),
                    "exp_avg_sq": torch.tensor(state.square[name]).to(parameter),
                }

    @abstractmethod
    def _passes(self, examples: Int[np.ndarray, "_"]) -> Iterator[tuple[np.ndarray, Tensor]]:
        """The batch in one part or several: each part's examples, and their logits."""

    def _backward(self, batch: Int[np.ndarray, "batch"]) -> float:
        """Leaves the gradient of the batch's mean loss, and returns that loss."""
        self._adam.zero_grad()
        batch_loss = 0.0
        for part, logits in self._passes(batch):
            fits = torch.tensor(self._data.fits[part]).to(logits)
            weights = torch.tensor(self._data.weights[part]).to(logits)
            share_of_batch = len(part) / len(batch)
            loss = example_losses(logits, fits, weights).mean() * share_of_batch
            loss.backward()
            batch_loss += loss.item()
        return batch_loss

    def train(self, orders: Int[np.ndarray, "1 example"]) -> Float[np.ndarray, "1 step"]:
        losses = []
        batch_size = self._optimiser.batch_size
        with flushed_denormals(), _with_autograd():
            for start in range(0, orders.shape[1], batch_size):
                batch = orders[0, start : start + batch_size]
                losses.append(self._backward(batch))
                self._adam.param_groups[0]["lr"] = self._optimiser.rates(
                    self._steps, count=1
                ).item()
                self._adam.step()
                self._steps += 1
        return np.array([losses])

    def gradients(self) -> list[dict[str, np.ndarray]]:
        return [_copies({name: p.grad for name, p in self._trained.items() if p.grad is not None})]

    def _moments(self, key: str) -> dict[str, np.ndarray]:
        """One of Adam's running means, for each weight that has had a step."""
        moments = {}
        for name, parameter in self._trained.items():
            state = self._adam.state.get(parameter)
            if state:
                moments[name] = state[key]
        return _copies(moments)

    def states(self) -> list[State]:
        mean = self._moments("exp_avg")
        square = self._moments("exp_avg_sq")
        return [State(_copies(self._trained), mean, square, self._steps)]


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


@contextmanager
def _with_autograd() -> Iterator[None]:
    """Switch gradients on, even inside `no_grad` or `inference_mode`.

    Torch's error about a tensor that was made in inference mode becomes a `WorkbenchError`.
    """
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
