"""Uniform samplers for the three classes of string, and pools of distinct strings.

A string is held here as one integer, its *code*: bit j is 1 if position j is an open bracket,
and a further 1 just above the last position marks the length.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int64

from workbench.data.tokens import MAX_LENGTH
from workbench.errors import WorkbenchError

Codes = Int64[np.ndarray, "batch"]
Lengths = Int64[np.ndarray, "batch"]
Kind = Literal["positive", "negative", "ood"]
LengthLaw = Literal["even", "binomial"]

_DRAW = 250_000
_MAX_DRAWS_PER_STRING = 200


def decode(codes: Codes) -> list[str]:
    """The strings that the codes stand for."""
    symbols = str.maketrans("10", "()")
    return [f"{code:b}"[:0:-1].translate(symbols) for code in codes.tolist()]


def _walk(
    lengths: Lengths,
    rng: np.random.Generator,
    chance_to_close: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Codes, Bool[np.ndarray, "batch"]]:
    """Write strings left to right. Returns their codes, and whether each has a violation."""
    codes = np.int64(1) << lengths
    depth = np.zeros_like(lengths)
    violated = np.zeros(len(lengths), bool)
    for position in range(lengths.max(initial=0)):
        active = position < lengths
        left = np.maximum(lengths - position, 1)
        opens = rng.random(len(lengths)) >= chance_to_close(depth, left)
        codes |= (opens & active).astype(np.int64) << position
        depth += np.where(opens, 1, -1) * active
        violated |= depth < 0
    return codes, violated


def _by_rejection(
    lengths: Lengths, propose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> Codes:
    """Redraw each rejected string at the same length, so that lengths keep their distribution."""
    codes = np.zeros_like(lengths)
    pending = np.arange(len(lengths))
    while len(pending):
        codes[pending], accepted = propose(lengths[pending])
        pending = pending[~accepted]
    return codes


def sample_positive(lengths: Lengths, rng: np.random.Generator) -> Codes:
    """NESTED strings of the given even lengths, by Arnold and Sleep's method (1980)."""
    return _walk(lengths, rng, lambda d, left: d * (left + d + 2) / (2 * left * (d + 1)))[0]


def sample_negative(lengths: Lengths, rng: np.random.Generator) -> Codes:
    """Strings of the given non-zero lengths with unequal counts."""

    def propose(n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bits = rng.integers(np.int64(1) << n)
        return bits | (np.int64(1) << n), 2 * np.bitwise_count(bits) != n

    return _by_rejection(lengths, propose)


def sample_ood(lengths: Lengths, rng: np.random.Generator) -> Codes:
    """Strings of the given even, non-zero lengths with equal counts and a violation."""
    # Closing in proportion to the closes still unused is a uniform shuffle of the symbols.
    return _by_rejection(lengths, lambda n: _walk(n, rng, lambda d, left: (left + d) / (2 * left)))


SAMPLERS = {"positive": sample_positive, "negative": sample_negative, "ood": sample_ood}


def draw_lengths(kind: Kind, law: LengthLaw, count: int, rng: np.random.Generator) -> Lengths:
    """Draw `count` lengths and keep those at which the class has strings."""
    if law == "even":
        return 2 + 2 * rng.binomial(MAX_LENGTH // 2 - 1, 0.5, count)
    lengths = rng.binomial(MAX_LENGTH, 0.5, count)
    return lengths[(lengths > 0) & ((lengths % 2 == 0) | (kind == "negative"))]


def fill_pool(kind: Kind, law: LengthLaw, size: int, rng: np.random.Generator) -> Codes:
    """The first `size` distinct strings of a stream in which every draw has a fresh length."""
    pool = np.empty(0, np.int64)
    drawn = 0
    while len(pool) < size:
        if drawn > _MAX_DRAWS_PER_STRING * size:
            raise WorkbenchError(f"Cannot find {size:,} distinct {kind} strings: lower pool_size.")
        count = max(size // 2, min(2 * size, _DRAW))
        fresh = SAMPLERS[kind](draw_lengths(kind, law, count, rng), rng)
        stream = np.concatenate([pool, fresh])
        pool = stream[np.sort(np.unique(stream, return_index=True)[1])]
        drawn += count
    return pool[:size]
