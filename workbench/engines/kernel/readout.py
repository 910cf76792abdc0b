"""The logits, and their loss."""

import numpy as np
from jaxtyping import Float32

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
def mean_loss(
    logits: Matrix, fits: Matrix, weights: Float32[np.ndarray, "_"], examples: Indices
) -> float:
    """The mean of `-weight * log(p . fits)`. Overwrites the logits with their gradient.

    It rounds as torch does, in float32 and through the log-probabilities. That matters late in
    training: the right class's probability rounds to 1 and its gradient to 0, while the wrong
    class's does not, and Adam scales whatever is left back up.
    """
    loss = 0.0
    n_examples = np.float32(len(examples))
    n_classes = logits.shape[1]
    for string in range(len(examples)):
        row = logits[string]
        fit = fits[examples[string]]
        weight = weights[examples[string]]
        # The greatest of all the logits, and of those that fit. Each is taken off before its own
        # sum of exponentials, so that neither sum overflows or vanishes.
        top = top_fitting = np.float32(-np.inf)
        for label in range(n_classes):
            top = max(top, row[label])
            top_fitting = max(top_fitting, row[label]) if fit[label] else top_fitting
        # Below, `min` changes only a class that does not fit, and keeps 0 * inf from giving NaN.
        total = fitting_total = np.float32(0)
        for label in range(n_classes):
            total += np.exp(row[label] - top)
            fitting_total += fit[label] * np.exp(min(row[label], top_fitting) - top_fitting)
        log_total = np.log(total)
        loss -= weight * (top_fitting - top - log_total + np.log(fitting_total))
        for label in range(n_classes):
            # The gradient is the class's probability, less its share of the probability that fits.
            wanted = fit[label] * np.exp(min(row[label], top_fitting) - top_fitting) / fitting_total
            row[label] = weight * (np.exp(row[label] - top - log_total) - wanted) / n_examples
    return loss / len(examples)
