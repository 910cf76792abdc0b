"""Matrix products for small matrices, where a BLAS call spends much of its time on setting up.

The right operand is taken 16 columns (a *panel*) at a time. A tile of 6 or 4 rows of the result
stays in registers while the inner index runs, so each number loaded is used many times. The left
operand is read one number at a time, and may have any strides: transposing it is free.
"""

from workbench.engines.kernel.jit import Matrix, inlined, jit
from workbench.engines.kernel.simd import (
    LANES,
    Vector,
    load,
    splat,
    spread,
    store,
    transpose_8x8,
)

_WORTH_COPYING = 48
"""From this many result rows on, a panel is copied together so that it stays in the L1 cache."""


@inlined
def _tile_6(
    out: Matrix, column: int, i: int, a: Matrix, panel: Matrix, bias: Vector, add: bool
) -> None:
    """Five or six rows of the result from row `i` on, each in a variable, to stay in registers."""
    # Past the last row the tile repeats that row, and stores the same result twice.
    i5 = min(i + 5, a.shape[0] - 1)
    c0 = c1 = c2 = c3 = c4 = c5 = bias
    for k in range(a.shape[1]):
        b = load(panel, k, 0)
        c0 += spread(a, i, k) * b
        c1 += spread(a, i + 1, k) * b
        c2 += spread(a, i + 2, k) * b
        c3 += spread(a, i + 3, k) * b
        c4 += spread(a, i + 4, k) * b
        c5 += spread(a, i5, k) * b
    if add:
        c0 += load(out, i, column)
        c1 += load(out, i + 1, column)
        c2 += load(out, i + 2, column)
        c3 += load(out, i + 3, column)
        c4 += load(out, i + 4, column)
        c5 += load(out, i5, column)
    store(out, i, column, c0)
    store(out, i + 1, column, c1)
    store(out, i + 2, column, c2)
    store(out, i + 3, column, c3)
    store(out, i + 4, column, c4)
    store(out, i5, column, c5)


@inlined
def _tile_4(
    out: Matrix, column: int, i: int, a: Matrix, panel: Matrix, bias: Vector, add: bool
) -> None:
    """As `_tile_6`, for up to four rows."""
    last = a.shape[0] - 1
    i1 = min(i + 1, last)
    i2 = min(i + 2, last)
    i3 = min(i + 3, last)
    c0 = c1 = c2 = c3 = bias
    for k in range(a.shape[1]):
        b = load(panel, k, 0)
        c0 += spread(a, i, k) * b
        c1 += spread(a, i1, k) * b
        c2 += spread(a, i2, k) * b
        c3 += spread(a, i3, k) * b
    if add:
        c0 += load(out, i, column)
        c1 += load(out, i1, column)
        c2 += load(out, i2, column)
        c3 += load(out, i3, column)
    store(out, i, column, c0)
    store(out, i1, column, c1)
    store(out, i2, column, c2)
    store(out, i3, column, c3)


@inlined
def _fill_columns(
    out: Matrix, column: int, a: Matrix, panel: Matrix, bias: Vector, add: bool
) -> None:
    """`a @ panel + bias`, written or added to 16 columns of `out`, a tile at a time."""
    row = 0
    while row < a.shape[0]:
        rows_left = a.shape[0] - row
        # For 7 or 8 rows, two tiles of 4 waste less than one of each size.
        if rows_left <= 4 or 7 <= rows_left <= 8:
            _tile_4(out, column, row, a, panel, bias, add)
            row += 4
        else:
            _tile_6(out, column, row, a, panel, bias, add)
            row += 6


@jit
def multiply(out: Matrix, a: Matrix, b: Matrix, add: bool, scratch: Matrix) -> None:
    """`out = a @ b`, or `+=` if `add`. If `b` has one row too many, that row is a bias.

    `a` and `b` set the size of the result, so `out` need only start in the right place.
    """
    inner = a.shape[1]
    for column in range(0, b.shape[1], LANES):
        bias = load(b, inner, column) if b.shape[0] > inner else splat(0.0)
        panel = b[:, column:]
        if a.shape[0] >= _WORTH_COPYING:
            for k in range(inner):
                store(scratch, k, 0, load(b, k, column))
            panel = scratch
        _fill_columns(out, column, a, panel, bias, add)


@jit
def multiply_transposed(out: Matrix, a: Matrix, b: Matrix, add: bool, scratch: Matrix) -> None:
    """`out = a @ b.T`, or `+=` if `add`. Both of `b`'s sizes must be multiples of 16."""
    for column in range(0, b.shape[0], LANES):
        rows = b[column:]
        for k in range(0, b.shape[1], 8):
            transpose_8x8(scratch, rows, 0, k)
            transpose_8x8(scratch, rows, 8, k)
        _fill_columns(out, column, a, scratch, splat(0.0), add)


@jit
def linear_backward(
    d_x: Matrix, d_weights: Matrix, d_out: Matrix, x: Matrix, weights: Matrix, scratch: Matrix
) -> None:
    """Gradients of `multiply(out, x, weights)`, where the last row of `weights` is the bias."""
    inner = x.shape[1]
    for column in range(0, d_out.shape[1], LANES):
        total = splat(0.0)
        for row in range(d_out.shape[0]):
            value = load(d_out, row, column)
            store(scratch, row, 0, value)  # `scratch` becomes a panel of `d_out`.
            total += value
        store(d_weights, inner, column, total)
        _fill_columns(d_weights, column, x.T, scratch, splat(0.0), False)
    multiply_transposed(d_x, d_out, weights[:inner], False, scratch)
