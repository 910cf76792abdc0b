"""One step of `torch.optim.Adam` or `AdamW` over the flat vector."""

from workbench.engines.base import BETA_1, BETA_2, EPS
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.simd import LANES, load, sqrt, store


@jit
def adam_step(
    weights: Matrix,
    gradient: Matrix,
    mean: Matrix,
    square: Matrix,
    step: int,
    rate: float,
    l2: float,
    shrink: float,
) -> None:
    """`step` counts from 1. Adam's decay is `l2`; AdamW's multiplies the weights by `shrink`."""
    # The two running means start at 0, and these factors make up for that.
    step_size = rate / (1 - BETA_1 ** float(step))
    correction = (1 - BETA_2 ** float(step)) ** -0.5
    for index in range(0, weights.shape[1], LANES):
        w = load(weights, 0, index)
        g = load(gradient, 0, index) + w * l2
        m = load(mean, 0, index)
        m += (g - m) * (1 - BETA_1)
        v = load(square, 0, index) * BETA_2 + g * g * (1 - BETA_2)
        store(mean, 0, index, m)
        store(square, 0, index, v)
        store(weights, 0, index, w * shrink - m * step_size / (sqrt(v) * correction + EPS))
