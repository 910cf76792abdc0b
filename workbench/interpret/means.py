"""Mean attention patterns, which the mean ablations put in the place of a head's own."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch.nn.functional import normalize, pad

FEWEST_STRINGS = 5
"""An EOS row is the mean of at least this many strings, if the reference has that many."""

Table = Float[torch.Tensor, "*heads query key"]


def _aligned(rows: Float[torch.Tensor, "*heads key"], size: int) -> Float[torch.Tensor, "*heads _"]:
    """Rows of another size that add up to 1, with each half kept at its own end.

    A gap in the middle gets the median weight, and a middle that is cut leaves its greatest. So
    a flat row stays flat, and a peak stays one peak.
    """
    old = rows.shape[-1]
    keys = torch.arange(old)
    front, back = keys.clamp(max=(size - 1) // 2), (keys + size - old).clamp(min=size // 2)
    places = torch.where(2 * keys < old, front, back).expand_as(rows)
    gaps = rows.median(-1, keepdim=True).values.expand(*rows.shape[:-1], size)
    return normalize(gaps.scatter_reduce(-1, places, rows, "amax", include_self=False), 1, -1)


def _resized(table: Table, size: int) -> Float[torch.Tensor, "*heads _ _"]:
    """Cut, or continued with its last row."""
    known = table.shape[-1]
    if size <= known:
        return table[..., :size, :size]
    grown = pad(table, (0, size - known, 0, size - known))
    for query in range(known, size):
        grown[..., query, : query + 1] = _aligned(table[..., -1, :], query + 1)
    return grown


@dataclass(frozen=True, eq=False)
class MeanPatterns:
    """One model's attention, averaged over some strings. It serves as an `Ablation`'s `reference`.

    Both tables are `[layer, head, query, key]`, as large as the longest string needs. Row `q` of
    `symbols` is for BOS or a symbol at position `q`, and row `q` of `eos` for an EOS there. With
    mode `padded_mean` they are one table.
    """

    mode: str
    symbols: torch.Tensor = field(repr=False)
    eos: torch.Tensor = field(repr=False)

    def tables(self, size: int, *heads: int | list[int]) -> tuple[Table, Table]:
        """`symbols` and `eos` for rows of `size` tokens; given a layer and heads, only theirs."""
        symbols, eos = (t[..., :size, :size][heads] for t in (self.symbols, self.eos))
        return _resized(symbols, size), _resized(eos, size)


def aligned_means(symbols: Table, eos: Table, ends: Int[torch.Tensor, "query"]) -> MeanPatterns:
    """From the sums of each kind of row, and how many strings end at each position."""
    size, pooled = len(ends), torch.zeros_like(eos)
    found = ends.nonzero()[:, 0]
    for query in range(size):
        away = (found - query).abs()
        reach = away.repeat_interleave(ends[found]).sort().values[:FEWEST_STRINGS][-1]
        for end in found[away <= reach].tolist():
            row = _aligned(eos[..., end, : end + 1], query + 1)
            pooled[..., query, : query + 1] += ends[end] * row
    seen = symbols[..., :-1, :-1] if size > 1 else eos  # No symbol is at the last position.
    return MeanPatterns("mean", _resized(normalize(seen, 1, -1), size), normalize(pooled, 1, -1))


@dataclass(frozen=True, eq=False)
class TwoWayMeans(MeanPatterns):
    """An encoder's attention, averaged over some strings. Both tables are one.

    The first and last tokens often get most of the attention. So the table's last row and column
    are those of each string's last token, wherever it stood, and the rest go by position.
    """

    def pattern(self, length: int, layer: int, heads: list[int]) -> Float[torch.Tensor, "head _ _"]:
        """For a string of this many tokens. Its first and last token get their mean weights, and
        the others share the rest as their positions do."""
        table = self.symbols[layer, heads]
        last = table.shape[-1] - 1
        places = torch.arange(length).clamp(max=max(last - 1, 0))
        places[-1] = last
        pattern = table[:, places][:, :, places]
        for_the_rest = (1 - pattern[..., :1] - pattern[..., -1:]).clamp(min=0)
        pattern[..., 1:-1] = normalize(pattern[..., 1:-1], 1, -1) * for_the_rest
        return pattern
