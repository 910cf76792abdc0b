"""The two logits, and their cross-entropy."""

import numpy as np

from workbench.engines.kernel.elementwise import clear
from workbench.engines.kernel.jit import Indices, Matrix, jit
from workbench.engines.kernel.simd import LANES, lane_sum, load, splat, store


@jit
def unembed_forward(logits: Matrix, x: Matrix, weights: Matrix) -> None:
    for string in range(len(x)):
        for label in range(len(weights)):
            total = splat(0.0)
            for column in range(0, x.shape[1], LANES):
                total += load(x, string, column) * load(weights, label, column)
            logits[string, label] = lane_sum(total)


@jit
def unembed_backward(
    d_x: Matrix, d_weights: Matrix, d_logits: Matrix, x: Matrix, weights: Matrix
) -> None:
    clear(d_x)
    clear(d_weights)
    for string in range(len(x)):
        for label in range(len(weights)):
            d_logit = d_logits[string, label]
            for column in range(0, x.shape[1], LANES):
                to_x = load(weights, label, column) * d_logit
                to_weights = load(x, string, column) * d_logit
                store(d_x, string, column, load(d_x, string, column) + to_x)
                store(d_weights, label, column, load(d_weights, label, column) + to_weights)


@jit
def cross_entropy(logits: Matrix, labels: Indices, examples: Indices) -> float:
    """The mean loss. Overwrites the logits with their gradient.

    It rounds as torch does, in float32 and through the log-probabilities. That matters late in
    training: the right class's probability rounds to 1 and its gradient to 0, while the wrong
    class's does not, and Adam scales whatever is left back up.
    """
    loss, size = 0.0, np.float32(len(examples))
    for string in range(len(examples)):
        top = max(logits[string, 0], logits[string, 1])
        log_total = np.log(np.exp(logits[string, 0] - top) + np.exp(logits[string, 1] - top))
        for label in range(2):
            log_probability = logits[string, label] - top - log_total
            right = label == labels[examples[string]]
            logits[string, label] = (np.exp(log_probability) - np.float32(right)) / size
            if right:
                loss -= log_probability
    return loss / len(examples)
