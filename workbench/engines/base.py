"""What every engine takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

BETA_1, BETA_2, EPS = 0.9, 0.999, 1e-8
"""Torch's defaults for Adam."""


@dataclass(frozen=True)
class Optimiser:
    """Adam, whose decay is an L2 term in the gradient; or AdamW, if `decoupled`."""

    rate: float = 1e-4
    decay: float = 0.0
    batch_size: int = 8
    decoupled: bool = False


@dataclass(frozen=True)
class State:
    """All that a run needs to go on, by parameter name. Any engine can continue from it."""

    weights: dict[str, np.ndarray]
    mean: dict[str, np.ndarray] = field(default_factory=dict)
    """Adam's running mean of the gradient; empty before the first step."""
    square: dict[str, np.ndarray] = field(default_factory=dict)
    """Adam's running mean of its square."""
    steps: int = 0


class Engine(ABC):
    """Trains one run, or several of one shape at once. The `run` axis comes first either way."""

    @abstractmethod
    def train(self, orders: Int[np.ndarray, "run example"]) -> Float[np.ndarray, "run step"]:
        """Take these training examples in batches, the last maybe short. Returns the losses."""

    @abstractmethod
    def logits(self, tokens: Int[np.ndarray, "batch pos"]) -> Float[np.ndarray, "run batch 2"]:
        """The False and True logits under the current weights."""

    @abstractmethod
    def gradients(self) -> list[dict[str, np.ndarray]]:
        """The last step's gradient of the loss, without decay: how engines are compared."""

    @abstractmethod
    def states(self) -> list[State]:
        """Copies, which later training leaves alone."""
