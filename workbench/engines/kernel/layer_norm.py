"""LayerNorm. Row 0 of its `weights` is the gain and row 1 the bias."""

import numpy as np

from workbench.engines.kernel.elementwise import clear
from workbench.engines.kernel.jit import Matrix, jit
from workbench.engines.kernel.simd import LANES, lane_sum, load, splat, store
from workbench.models.config import LAYER_NORM_EPS


@jit
def layer_norm_forward(out: Matrix, saved: Matrix, x: Matrix, weights: Matrix) -> None:
    """Each row of `saved` gets the centred input, followed by 1 / standard deviation."""
    rows, width = x.shape
    share = np.float32(1 / width)
    # Three short loops, not one long one: the processor then overlaps many rows' slow sums.
    for row in range(rows):
        total = splat(0.0)
        for column in range(0, width, LANES):
            total += load(x, row, column)
        saved[row, width] = lane_sum(total) * share
    for row in range(rows):
        mean, total = saved[row, width], splat(0.0)
        for column in range(0, width, LANES):
            centred = load(x, row, column) - mean
            store(saved, row, column, centred)
            total += centred * centred
        variance = lane_sum(total) * share
        saved[row, width] = np.float32(1) / np.sqrt(variance + np.float32(LAYER_NORM_EPS))
    for row in range(rows):
        scale = saved[row, width]
        for column in range(0, width, LANES):
            unit = load(saved, row, column) * scale
            store(out, row, column, unit * load(weights, 0, column) + load(weights, 1, column))


@jit
def layer_norm_backward(
    d_x: Matrix, d_weights: Matrix, d_out: Matrix, saved: Matrix, weights: Matrix
) -> None:
    """Adds to `d_x`, which already holds the gradient of the residual path."""
    rows, width = d_out.shape
    share = np.float32(1 / width)
    clear(d_weights)
    for row in range(rows):
        scale = saved[row, width]
        total, along = splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            d_y, unit = load(d_out, row, column), load(saved, row, column) * scale
            store(d_weights, 0, column, load(d_weights, 0, column) + d_y * unit)
            store(d_weights, 1, column, load(d_weights, 1, column) + d_y)
            d_unit = d_y * load(weights, 0, column)
            total += d_unit
            along += d_unit * unit
        mean, slope = lane_sum(total) * share, lane_sum(along) * share * scale
        for column in range(0, width, LANES):
            d_unit = load(d_out, row, column) * load(weights, 0, column)
            d_centred = d_unit - mean - load(saved, row, column) * slope
            store(d_x, row, column, load(d_x, row, column) + d_centred * scale)
