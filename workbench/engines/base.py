"""What every engine takes and gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from workbench.data.batch import Batch
from workbench.data.dataset import Split
from workbench.data.tokens import EOS, TOKEN_TYPE, eos_positions
from workbench.errors import WorkbenchError

BETA_1 = 0.9
BETA_2 = 0.999
EPS = 1e-8
"""Torch's defaults for Adam."""


@dataclass(frozen=True)
class Optimiser:
    """Adam, whose decay is an L2 term in the gradient; or AdamW, if `decoupled`."""

    rate: float = 1e-4
    decay: float = 0.0
    batch_size: int = 8
    decoupled: bool = False
    last_step: int | None = None
    """If set, the rate falls linearly, and is 0 once this many steps are done."""

    def rates(self, done: int, count: int) -> Float[np.ndarray, "step"]:
        """The rate of each of the `count` steps that follow the first `done`."""
        steps = np.arange(done, done + count)
        share_done = steps / (self.last_step or np.inf)  # Always 0 without a `last_step`.
        return self.rate * np.maximum(1 - share_done, 0)


@dataclass(frozen=True, eq=False)
class Examples:
    """What engines learn from: rows of tokens, and for each how well each class fits it.

    Where a model's probabilities are p, an example's loss is `-weight * log(p . fits)`, and a
    batch's is the mean. An ordinary label is a one-hot `fits` of weight 1.
    """

    batch: Batch
    fits: Float[np.ndarray, "example classes"]
    weights: Float[np.ndarray, "example"]

    def __post_init__(self) -> None:
        # The kernel is compiled for contiguous, writable arrays.
        fits = np.require(self.fits, np.float32, ["C", "W"])
        weights = np.require(self.weights, np.float32, ["C", "W"])
        n_examples = len(self.batch)
        if fits.ndim != 2 or len(fits) != n_examples or weights.shape != (n_examples,):
            raise ValueError("Each example needs a row of tokens, a row of fits and a weight.")
        if not all((np.isfinite(a) & (a >= 0)).all() for a in (fits, weights)):
            raise ValueError("Fits and weights must be finite, and not negative.")
        if not fits.any(1).all():
            raise ValueError("Each example must fit some class.")
        vars(self).update(fits=fits, weights=weights)  # A frozen dataclass refuses assignment.

    def __len__(self) -> int:
        return len(self.batch)

    @staticmethod
    def of(data: "Split | Examples") -> "Examples":
        """A split's strings, with one-hot labels of weight 1. `Examples` stay as they are."""
        if isinstance(data, Examples):
            return data
        one_hot = np.eye(len(data.classes), dtype=np.float32)[data.targets]
        return Examples(data.batch, one_hot, np.ones(len(data)))

    def check_classes(self, count: int) -> None:
        """Refuse a model that has `count` classes, if the examples have another number."""
        n_classes = self.fits.shape[1]
        if n_classes != count:
            raise WorkbenchError(
                f"The examples have {n_classes} classes, and the model has {count}."
            )


@dataclass(frozen=True)
class State:
    """All that a run needs to go on, by parameter name. Engines share this format."""

    weights: dict[str, np.ndarray]
    mean: dict[str, np.ndarray] = field(default_factory=dict)
    """Adam's running mean of the gradient; empty before the first step."""
    square: dict[str, np.ndarray] = field(default_factory=dict)
    """Adam's running mean of the gradient's square."""
    steps: int = 0


class Engine(ABC):
    """Trains one run, or several of one shape at once. The `run` axis comes first either way."""

    @abstractmethod
    def train(self, orders: Int[np.ndarray, "run example"]) -> Float[np.ndarray, "run step"]:
        """Train on the examples with these numbers, in order. Returns each step's mean loss.

        They are cut into batches, of which the last may be short.
        """

    @abstractmethod
    def logits(self, batch: Batch) -> Float[np.ndarray, "run batch _"]:
        """Each class's logit under the current weights."""

    @abstractmethod
    def gradients(self) -> list[dict[str, np.ndarray]]:
        """The last step's gradient of the loss, without decay: how engines are compared."""

    @abstractmethod
    def states(self) -> list[State]:
        """Each run's current state, as a copy that later training leaves alone."""


def checked_tokens(
    tokens: Int[np.ndarray, "batch pos"], d_vocab: int, n_ctx: int
) -> tuple[Int[np.ndarray, "batch _"], Int[np.ndarray, "batch"]]:
    """The rows as a contiguous array cut to `n_ctx`, and the position of each one's EOS.

    It refuses a token outside the vocabulary, and a row with no EOS in those positions.
    """
    tokens = np.asarray(tokens)
    if tokens.ndim != 2 or not tokens.shape[1] or tokens.dtype.kind not in "iu":
        raise WorkbenchError(
            f"Tokens must be whole numbers, a row per string, not {tokens.dtype} of shape "
            f"{tokens.shape}."
        )
    for token in tokens.min(initial=0), tokens.max(initial=0):
        if not 0 <= token < min(d_vocab, np.iinfo(TOKEN_TYPE).max):
            raise WorkbenchError(f"The model has tokens 0 to {d_vocab - 1}, and none is {token}.")
    tokens = np.require(tokens[:, :n_ctx], TOKEN_TYPE, ["C", "W"])
    ends = eos_positions(tokens)
    end_tokens = tokens[np.arange(len(tokens)), ends]
    unended_rows = np.flatnonzero(end_tokens != EOS)
    if len(unended_rows):
        raise WorkbenchError(f"Row {unended_rows[0]} has no EOS in the model's {n_ctx} positions.")
    return tokens, ends
