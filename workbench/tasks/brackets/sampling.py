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

_DRAW = 250_000
_MAX_DRAWS_PER_STRING = 200
_WORD = 62
"""Bits that one random integer gives."""


def encode(bits: Bits, lengths: Lengths, longest: int) -> Codes:
    marked = np.zeros((len(bits), (longest // 64 + 1) * 64), bool)
    marked[:, : bits.shape[1]] = bits
    marked[np.arange(len(bits)), lengths] = True
    packed = np.packbits(marked, axis=1)
    return packed.view(np.uint64 if longest < 64 else f"V{packed.shape[1]}").ravel()


def decode(codes: Codes) -> list[str]:
    """The strings that the codes stand for."""
    bits = np.unpackbits(codes.view(np.uint8).reshape(len(codes), codes.itemsize), axis=1)
    rows = (np.uint8(ord(")")) - bits).view(f"S{bits.shape[1]}").ravel()
    return [row.decode().rstrip(")")[:-1] for row in rows.tolist()]


def _walk(
    lengths: Lengths,
    rng: np.random.Generator,
    chance_to_close: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Bits, Bool[np.ndarray, "batch"]]:
    """Write strings left to right. Returns their bits, and whether each has a violation."""
    bits = np.zeros((lengths.max(initial=0), len(lengths)), bool)
    left, depth = lengths.astype(np.int32), np.zeros(len(lengths), np.int32)
    violated = np.zeros(len(lengths), bool)
    for opens in bits:
        chances, active = chance_to_close(depth, np.maximum(left, 1)), left > 0
        opens[:] = (rng.random(len(lengths)) >= chances) & active
        depth += 2 * opens.view(np.int8) - active
        left -= 1
        violated |= depth < 0
    return bits.T, violated


def _by_rejection(
    lengths: Lengths, propose: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> Bits:
    """Redraw each rejected string at the same length, so that lengths keep their distribution."""
    bits = np.zeros((len(lengths), lengths.max(initial=0)), bool)
    pending = np.arange(len(lengths))
    while len(pending):
        proposed, accepted = propose(lengths[pending])
        bits[pending, : proposed.shape[1]] = proposed
        pending = pending[~accepted]
    return bits


def sample_positive(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """NESTED strings of the given even lengths, by Arnold and Sleep's method (1980)."""
    return _walk(lengths, rng, lambda d, left: d * (left + d + 2) / (2 * left * (d + 1)))[0]


def sample_negative(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """Strings of the given non-zero lengths with unequal counts."""

    def word(sizes: np.ndarray) -> np.ndarray:
        octets = rng.integers(np.int64(1) << sizes).astype("<i8").view(np.uint8).reshape(-1, 8)
        return np.unpackbits(octets, axis=1, count=_WORD, bitorder="little").view(bool)

    def propose(n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        words = [word((n - start).clip(0, _WORD)) for start in range(0, n.max(), _WORD)]
        bits = np.hstack(words)[:, : n.max()]
        return bits, 2 * bits.sum(1) != n

    return _by_rejection(lengths, propose)


def sample_ood(lengths: Lengths, rng: np.random.Generator) -> Bits:
    """Strings of the given even, non-zero lengths with equal counts and a violation."""
    # Closing in proportion to the closes still unused is a uniform shuffle of the symbols.
    return _by_rejection(lengths, lambda n: _walk(n, rng, lambda d, left: (left + d) / (2 * left)))


SAMPLERS = {"positive": sample_positive, "negative": sample_negative, "ood": sample_ood}


def _span(kind: Kind, config: DataConfig) -> tuple[int, int]:
    """The fewest and the most brackets in a string of this kind."""
    assert config.max_length
    low, high = (kind == "ood" and config.ood_lengths) or (2, config.max_length)
    if low + low % 2 > high:
        raise WorkbenchError(f"Equal counts need an even length, and {low} to {high} has none.")
    return low + low % 2, high


def draw_lengths(kind: Kind, config: DataConfig, count: int, rng: np.random.Generator) -> Lengths:
    """Draw `count` lengths and keep those at which the class has strings.

    For 40 brackets, `even` is 2 + 2 Binomial(19, 0.5), as in the authors' code. `binomial` is the
    paper's Binomial(40, 0.5), under which an odd length gives a negative away.
    """
    low, high = _span(kind, config)
    if config.lengths == "even" or (kind == "ood" and config.ood_lengths):
        return low + 2 * rng.binomial((high - low) // 2, 0.5, count)
    lengths = rng.binomial(high, 0.5, count)
    return lengths[(lengths > 0) & ((lengths % 2 == 0) | (kind == "negative"))]


def fill_pool(kind: Kind, config: DataConfig, rng: np.random.Generator) -> Codes:
    """The first `pool_size` distinct strings of a stream in which every draw has a fresh length."""
    size, longest, drawn = config.pool_size, _span(kind, config)[1], 0
    pool = encode(np.zeros((0, 0), bool), np.zeros(0, np.int64), longest)
    while len(pool) < size:
        count, before = max(size // 2, min(2 * size, _DRAW)), len(pool)
        lengths = draw_lengths(kind, config, count, rng)
        stream = np.concatenate([pool, encode(SAMPLERS[kind](lengths, rng), lengths, longest)])
        pool = (
            pd.unique(stream)
            if longest < 64
            else np.array([*dict.fromkeys(stream.tolist())], stream.dtype)
        )
        drawn += count
        # New strings only get rarer, so the last draw's rate is the best to hope for.
        hope = max(len(pool) - before, 1) * (_MAX_DRAWS_PER_STRING * size - drawn) / count
        if len(pool) + max(hope, 0) < size:
            raise WorkbenchError(
                f"Cannot find {size:,} distinct {kind} strings of up to {longest} brackets, only "
                f"{len(pool):,} in {drawn:,} draws: lower pool_size."
            )
    return pool[:size]


def draw(kind: Kind, count: int, config: DataConfig, rng: np.random.Generator) -> list[str]:
    """Fill the class's pool, and sample from it. Larger pools hold longer strings, as short ones
    run out."""
    if config.pool_size < count:
        raise WorkbenchError(f"pool_size is {config.pool_size}, but the sets need {count} a class.")
    return decode(rng.choice(fill_pool(kind, config, rng), count, replace=False))
