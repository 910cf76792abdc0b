"""The exponential, and moving rows about."""

from workbench.engines.kernel.jit import Indices, Matrix, inlined, jit
from workbench.engines.kernel.simd import (
    LANES,
    Vector,
    bits_to_exponent,
    if_less,
    load,
    splat,
    store,
)

MASKED = -1e30
"""An attention score that softmax turns into exactly 0."""
_ROUNDER = 1.5 * 2**23 + 127
"""Adding this leaves the nearest integer, plus the exponent bias, in a float's lowest bits."""


@inlined
def exp(x: Vector) -> Vector:
    """e ** x within a few float32 roundings. It is 0 below -88, and levels off above 88.

    With x = n ln 2 + r and |r| <= ln 2 / 2, e ** x is 2 ** n times a polynomial in r: the
    degree-6 Chebyshev interpolant of e ** r, whose error is 3e-9.
    """
    x = if_less(x, -88.0, -88.0, x)
    x = if_less(88.0, x, 88.0, x)
    biased = x * 1.4426950408889634 + _ROUNDER  # x / ln 2, rounded to an integer
    n = biased - _ROUNDER
    r = x - n * 0.693145751953125 - n * 1.4286068203094173e-06  # ln 2 in two parts
    tail = ((r * 0.00139411085 + 0.0083751264) * r + 0.0416663529) * r + 0.166664155
    return (((tail * r + 0.500000005) * r + 1.0) * r + 1.0) * bits_to_exponent(biased)


@jit
def clear(out: Matrix) -> None:
    for row in range(out.shape[0]):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, splat(0.0))


@jit
def gather(out: Matrix, source: Matrix, rows: Indices) -> None:
    """`out[: len(rows)] = source[rows]`."""
    for index in range(len(rows)):
        row = rows[index]
        for column in range(0, source.shape[1], LANES):
            store(out, index, column, load(source, row, column))


@jit
def scatter_add(out: Matrix, source: Matrix, rows: Indices) -> None:
    """The backward pass of `gather`: `out[rows] += source`, with repeated rows adding up."""
    for index in range(len(rows)):
        row = rows[index]
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(out, row, column) + load(source, index, column))
