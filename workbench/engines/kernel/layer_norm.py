"""LayerNorm. Row 0 of its `weights` is the gain and row 1 the bias.

Rows are padded with zeros from `width` on, and stay so.
"""

import numpy as np

from workbench.engines.kernel.elementwise import clear
from workbench.engines.kernel.jit import Matrix, inlined, jit
from workbench.engines.kernel.simd import (
    LANES,
    Vector,
    if_less,
    lane_numbers,
    lane_sum,
    load,
    splat,
    store,
)
from workbench.models.config import LAYER_NORM_EPS


@inlined
def _first(count: int, vector: Vector) -> Vector:
    """The first `count` lanes, and zeros in any others."""
    return vector if count >= LANES else if_less(lane_numbers(), count, vector, 0.0)


@jit
def layer_norm_forward(out: Matrix, saved: Matrix, x: Matrix, weights: Matrix, width: int) -> None:
    """Each row of `saved` gets the centred input, followed by 1 / standard deviation."""
    rows, padded = x.shape
    share = np.float32(1 / width)
    # Three short loops, not one long one: the processor then overlaps many rows' slow sums.
    for row in range(rows):
        total = splat(0.0)
        for column in range(0, padded, LANES):
            total += load(x, row, column)
        saved[row, padded] = lane_sum(total) * share
    for row in range(rows):
        mean, total = saved[row, padded], splat(0.0)
        for column in range(0, padded, LANES):
            centred = _first(width - column, load(x, row, column) - mean)
            store(saved, row, column, centred)
            total += centred * centred
        variance = lane_sum(total) * share
        saved[row, padded] = np.float32(1) / np.sqrt(variance + np.float32(LAYER_NORM_EPS))
    for row in range(rows):
        scale = saved[row, padded]
        for column in range(0, padded, LANES):
            unit = load(saved, row, column) * scale
            store(out, row, column, unit * load(weights, 0, column) + load(weights, 1, column))


@jit
def layer_norm_backward(
    d_x: Matrix, d_weights: Matrix, d_out: Matrix, saved: Matrix, weights: Matrix, width: int
) -> None:
    """Adds to `d_x`, which already holds the gradient of the residual path."""
    rows, padded = d_out.shape
    share = np.float32(1 / width)
    clear(d_weights)
    for row in range(rows):
        scale = saved[row, padded]
        total, along = splat(0.0), splat(0.0)
        for column in range(0, padded, LANES):
            d_y, unit = load(d_out, row, column), load(saved, row, column) * scale
            store(d_weights, 0, column, load(d_weights, 0, column) + d_y * unit)
            store(d_weights, 1, column, load(d_weights, 1, column) + d_y)
            d_unit = d_y * load(weights, 0, column)
            total += d_unit
            along += d_unit * unit
        mean, slope = lane_sum(total) * share, lane_sum(along) * share * scale
        for column in range(0, padded, LANES):
            d_unit = load(d_out, row, column) * load(weights, 0, column)
            d_centred = _first(width - column, d_unit - mean - load(saved, row, column) * slope)
            store(d_x, row, column, load(d_x, row, column) + d_centred * scale)
