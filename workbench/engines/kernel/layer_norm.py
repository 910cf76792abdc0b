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
    """Normalise the rows of `x` into `out`.

    For the backward pass, each row of `saved` gets the centred input, followed by 1 / standard
    deviation.
    """
    n_rows, padded_width = x.shape
    one_over_width = np.float32(1 / width)
    # The means, the variances and the output get a short loop each, and not one long one, so that
    # the processor overlaps many rows' slow sums. A row's mean is kept in the last column of
    # `saved`, until the second loop puts the row's scale there.
    for row in range(n_rows):
        total = splat(0.0)
        for column in range(0, padded_width, LANES):
            total += load(x, row, column)
        saved[row, padded_width] = lane_sum(total) * one_over_width
    for row in range(n_rows):
        mean = saved[row, padded_width]
        total = splat(0.0)
        for column in range(0, padded_width, LANES):
            centred = _first(width - column, load(x, row, column) - mean)
            store(saved, row, column, centred)
            total += centred * centred
        variance = lane_sum(total) * one_over_width
        saved[row, padded_width] = np.float32(1) / np.sqrt(variance + np.float32(LAYER_NORM_EPS))
    for row in range(n_rows):
        scale = saved[row, padded_width]
        for column in range(0, padded_width, LANES):
            unit = load(saved, row, column) * scale
            store(out, row, column, unit * load(weights, 0, column) + load(weights, 1, column))


@jit
def layer_norm_backward(
    d_x: Matrix, d_weights: Matrix, d_out: Matrix, saved: Matrix, weights: Matrix, width: int
) -> None:
    """Overwrites `d_weights`, and adds to `d_x`, which holds the gradient of the residual path.

    `unit` is the normalised row. Its gradient loses its mean and its part along `unit`, since the
    norm removes any change in those two directions, and is then scaled as the row was.
    """
    n_rows, padded_width = d_out.shape
    one_over_width = np.float32(1 / width)
    clear(d_weights)
    for row in range(n_rows):
        scale = saved[row, padded_width]
        total = splat(0.0)
        along = splat(0.0)
        for column in range(0, padded_width, LANES):
            d_y = load(d_out, row, column)
            unit = load(saved, row, column) * scale
            store(d_weights, 0, column, load(d_weights, 0, column) + d_y * unit)
            store(d_weights, 1, column, load(d_weights, 1, column) + d_y)
            d_unit = d_y * load(weights, 0, column)
            total += d_unit
            along += d_unit * unit
        mean = lane_sum(total) * one_over_width
        slope = lane_sum(along) * one_over_width * scale
        for column in range(0, padded_width, LANES):
            d_unit = load(d_out, row, column) * load(weights, 0, column)
            d_centred = _first(width - column, d_unit - mean - load(saved, row, column) * slope)
            store(d_x, row, column, load(d_x, row, column) + d_centred * scale)
