"""A model's outputs, as they are stored and scored.

With two classes, an output is a *margin*: the True logit minus the False logit. With more, it is
every class's logit, on a last axis.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, logsumexp

from workbench.data.dataset import Split

Outputs = Float[np.ndarray, "batch *classes"]


def outputs_of(logits: Float[np.ndarray, "batch classes"]) -> Outputs:
    """The margins if there are two classes, and otherwise the logits themselves."""
    if logits.shape[1] != 2:
        return logits
    with np.errstate(invalid="ignore", over="ignore"):  # A diverged run has infinite logits.
        return logits[:, 1] - logits[:, 0]


def log_probabilities(outputs: Outputs) -> Float[np.ndarray, "batch _"]:
    """A column for each class. Margins give two columns: False, then True."""
    values = outputs.astype(float)
    if values.ndim == 1:
        # The log of the sigmoid: of minus the margin for False, and of the margin for True.
        return -np.logaddexp(0, np.stack([values, -values], 1))
    return np.asarray(log_softmax(values, axis=1))


def margins_of(outputs: Outputs, of: int) -> Float[np.ndarray, "batch"]:
    """The log odds of the class with index `of` against the rest."""
    if outputs.ndim == 1:
        return outputs if of else -outputs
    other_logits = np.delete(outputs, of, axis=1)
    return np.asarray(outputs[:, of] - logsumexp(other_logits, axis=1))


def answers(outputs: Outputs) -> Int[np.ndarray, "batch"]:
    """The class given to each string. A margin of exactly 0 is False, as argmax would have it."""
    return (outputs > 0).astype(int) if outputs.ndim == 1 else outputs.argmax(1)


def accuracy(outputs: Outputs, split: Split) -> float:
    return float(np.mean(answers(outputs) == split.targets))


def loss(outputs: Outputs, split: Split) -> float:
    """The mean cross-entropy, in nats."""
    of_right_class = log_probabilities(outputs)[np.arange(len(split)), split.targets]
    return float(-of_right_class.mean())
