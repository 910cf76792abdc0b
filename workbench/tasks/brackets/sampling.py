"""Uniform samplers for the three classes of string, and pools of distinct strings.

A string is held here as a row of bits, in which 1 is an open bracket, and then as a *code*: the
same bits packed into bytes, with a further 1 just after the last position to mark the length.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int64, Shaped

from workbench.data.config import DataConfig, Kind
from workbench.errors import WorkbenchError

Bits = Bool[np.ndarray, "batch _"]
Codes = Shaped[np.ndarray, "_"]
Lengths = Int64[np.ndarray, "batch"]

_USUAL_ROUND = 250_000
"""How many strings to draw at a time, unless the pool is much smaller or much larger."""
_MAX_DRAWS_PER_STRING = 200
"""A pool that would need more draws than this for each of its strings is given up."""
_BITS_PER_INTEGER = 62
"""How many random bits to take from one 64-bit integer, whose upper bound must also fit in one."""
_CODE_BITS = 64
"""A code is a multiple of this many bits. Codes of just this size are integers, which are fast."""


def encode(bits: Bits, lengths: Lengths, longest: int) -> Codes:
    """A code for each row of bits, wide enough for strings of `longest` brackets."""
    width = (longest // _CODE_BITS + 1) * _CODE_BITS
    marked = np.zeros((len(bits), width), bool)
    marked[:, : bits.shape[1]] = bits
    marked[np.arange(len(bits)), lengths] = True
    packed = np.packbits(marked, axis=1)
    code_type = np.uint64 if width == _CODE_BITS else f"V{packed.shape[1]}"
    return packed.view(code_type).ravel()


def decode(codes: Codes) -> list[str]:
    """The strings that the codes stand for."""
    packed = codes.view(np.uint8).reshape(len(codes), codes.itemsize)
    bits = np.unpackbits(packed, axis=1)
    characters = np.uint8(ord(")")) - bits  # In ASCII, "(" comes just before ")".
    rows = characters.view(f"S{bits.shape[1]}").ravel()
    # The padding now reads as closes, and the mark of the length as one open before them.
    marked_strings = [row.decode().rstrip(")") for row in rows.tolist()]
    return [string[:-1] for string in marked_strings]


def _walk(
    lengths: Lengths,
    rng: np.random.Generator,
    chance_to_close: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Bits, Bool[np.ndarray, "batch"]]:
    """Write strings left to right. Returns their bits, and whether each has a violation.

    `chance_to_close` is given each string's depth, and how many brackets it has still to get.
    """
    bits_by_position = np.zeros((lengths.max(initial=0), len(lengths)), bool)
    n_left = lengths.astype(np.int32)
    depth = np.zeros(len(lengths), np.int32)
    has_violation = np.zeros(len(lengths), bool)
    for is_open in bits_by_position:  # Each is a view of one position, which is filled in place.
        # The count is kept above 0 for finished strings, since `chance_to_close` divides by it.
        chances = chance_to_close(depth, np.maximum(n_left, 1))
        is_unfinished = n_left > 0
        is_open[:] = (rng.random(len(lengths)) >= chances) & is_unfinished
        depth += 2 * is_open.view(np.int8) - is_unfinished  # 1, -1, or 0 once it is finished.
        n_left -= 1
        has_violation |= depth < 0
    return bits_by_position.T, has_violation


def _by_rejection(
    lengths: Lengths, propose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> Bits:
    """Call `propose` until it has accepted a string of each of the lengths.

    `propose` is given lengths, and returns a string's bits for each and whether that string is
    accepted. A rejected string is drawn again at the same length, so that lengths keep their
    distribution.
    """
    bits = np.zeros((len(lengths), lengths.max(initial=0)), bool)
    pending = np.arange(len(lengths))
    while len(pending):
        proposed, is_accepted = propose(lengths[pending])
        bits[pending, : proposed.shape[1]] = proposed
        pending = pending[~is_accepted]
    return bits


def sample_positive(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """NESTED strings of the given even lengths, by Arnold and Sleep's method (1980)."""

    def chance_to_close(depth: np.ndarray, n_left: np.ndarray) -> np.ndarray:
        return np.asarray(depth * (n_left + depth + 2) / (2 * n_left * (depth + 1)))

    bits, _ = _walk(lengths, rng, chance_to_close)
    return bits


def _random_bits(counts: Lengths, rng: np.random.Generator) -> Bits:
    """A row for each count: that many random bits, then zeros up to `_BITS_PER_INTEGER` columns."""
    integers = rng.integers(np.int64(1) << counts)
    octets = integers.astype("<i8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=_BITS_PER_INTEGER, bitorder="little").view(bool)


def sample_negative(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """Strings of the given non-zero lengths with unequal counts."""

    def propose(lengths: Lengths) -> tuple[np.ndarray, np.ndarray]:
        longest = lengths.max()
        blocks = [
            _random_bits((lengths - start).clip(0, _BITS_PER_INTEGER), rng)
            for start in range(0, longest, _BITS_PER_INTEGER)
        ]
        bits = np.hstack(blocks)[:, :longest]
        has_unequal_counts = 2 * bits.sum(1) != lengths
        return bits, has_unequal_counts

    return _by_rejection(lengths, propose)


def sample_ood(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """Strings of the given even, non-zero lengths with equal counts and a violation."""

    def chance_to_close(depth: np.ndarray, n_left: np.ndarray) -> np.ndarray:
        # Closing in proportion to the closes still unused is a uniform shuffle of the symbols.
        return np.asarray((n_left + depth) / (2 * n_left))

    def propose(lengths: Lengths) -> tuple[np.ndarray, np.ndarray]:
        bits, has_violation = _walk(lengths, rng, chance_to_close)
        return bits, has_violation

    return _by_rejection(lengths, propose)


SAMPLERS = {"positive": sample_positive, "negative": sample_negative, "ood": sample_ood}


def _length_range(kind: Kind, config: DataConfig) -> tuple[int, int]:
    """The fewest brackets in a string of this kind, rounded up to be even, and the most."""
    assert config.max_length
    if kind == "ood" and config.ood_lengths:
        low, high = config.ood_lengths
    else:
        low, high = 2, config.max_length
    even_low = low + low % 2
    if even_low > high:
        raise WorkbenchError(f"Equal counts need an even length, and {low} to {high} has none.")
    return even_low, high


def draw_lengths(kind: Kind, config: DataConfig, count: int, rng: np.random.Generator) -> Lengths:
    """Draw `count` lengths, and drop any at which there is no string of this kind.

    For 40 brackets, `even` is 2 + 2 Binomial(19, 0.5), as in the authors' code. `binomial` is the
    paper's Binomial(40, 0.5), under which only negative strings can have an odd length. OOD strings
    with `ood_lengths` of their own are always drawn the `even` way.
    """
    low, high = _length_range(kind, config)
    if config.lengths == "even" or (kind == "ood" and config.ood_lengths):
        return low + 2 * rng.binomial((high - low) // 2, 0.5, count)
    lengths = rng.binomial(high, 0.5, count)
    lengths = lengths[lengths > 0]
    return lengths if kind == "negative" else lengths[lengths % 2 == 0]


def _distinct(codes: Codes) -> Codes:
    """Each code once, in the order in which they first occur."""
    if codes.dtype == np.uint64:
        return np.asarray(pd.unique(codes))
    return np.array(list(dict.fromkeys(codes.tolist())), codes.dtype)


def fill_pool(kind: Kind, config: DataConfig, rng: np.random.Generator) -> Codes:
    """The first `pool_size` distinct strings of a stream in which every draw has a fresh length."""
    size = config.pool_size
    _, longest = _length_range(kind, config)
    draws_per_round = max(size // 2, min(2 * size, _USUAL_ROUND))
    # An empty pool, with the type of code that this length needs.
    pool = encode(bits=np.zeros((0, 0), bool), lengths=np.zeros(0, np.int64), longest=longest)
    n_drawn = 0
    while len(pool) < size:
        lengths = draw_lengths(kind, config, draws_per_round, rng)
        codes = encode(SAMPLERS[kind](lengths, rng), lengths, longest)
        size_before = len(pool)
        pool = _distinct(np.concatenate([pool, codes]))
        n_drawn += draws_per_round

        # New strings only get rarer, so the last round's gain is the best to hope for.
        gain = max(len(pool) - size_before, 1)
        draws_left = max(_MAX_DRAWS_PER_STRING * size - n_drawn, 0)
        if len(pool) + gain * draws_left / draws_per_round < size:
            raise WorkbenchError(
                f"Cannot find {size:,} distinct {kind} strings of up to {longest} brackets, only "
                f"{len(pool):,} in {n_drawn:,} draws: lower pool_size."
            )
    return pool[:size]


def draw(kind: Kind, count: int, config: DataConfig, rng: np.random.Generator) -> list[str]:
    """Fill a pool with distinct strings of this kind, and choose `count` of them at random.

    A larger pool holds longer strings, since the short ones run out.
    """
    if config.pool_size < count:
        raise WorkbenchError(f"pool_size is {config.pool_size}, but the sets need {count} a class.")
    pool = fill_pool(kind, config, rng)
    return decode(rng.choice(pool, count, replace=False))
