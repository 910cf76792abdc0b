"""Mean attention patterns, which the mean ablations put in the place of a head's own."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch.nn.functional import normalize, pad

FEWEST_STRINGS = 5
"""An EOS row is the mean of at least this many strings, if the reference has that many."""

Table = Float[torch.Tensor, "*heads query key"]


def _aligned(rows: Float[torch.Tensor, "*heads key"], size: int) -> Float[torch.Tensor, "*heads _"]:
    """Stretch or shrink rows of attention to `size` keys, with each half kept at its own end.

    When a row stretches, the gap in the middle gets the row's median weight. When a row shrinks,
    the keys in the middle merge and keep their greatest weight. So a flat row stays flat, and a
    peak stays one peak. Each new row adds up to 1.
    """
    old_size = rows.shape[-1]
    keys = torch.arange(old_size)
    counted_from_front = keys.clamp(max=(size - 1) // 2)
    counted_from_back = (keys + size - old_size).clamp(min=size // 2)
    new_keys = torch.where(2 * keys < old_size, counted_from_front, counted_from_back)
    medians = rows.median(-1, keepdim=True).values.expand(*rows.shape[:-1], size)
    new_rows = medians.scatter_reduce(
        -1, new_keys.expand_as(rows), rows, "amax", include_self=False
    )
    return normalize(new_rows, p=1, dim=-1)


def _resized(table: Table, size: int) -> Float[torch.Tensor, "*heads _ _"]:
    """The table for `size` tokens. Any rows that it lacks are its last row, stretched."""
    old_size = table.shape[-1]
    if size <= old_size:
        return table[..., :size, :size]
    grown = pad(table, (0, size - old_size, 0, size - old_size))
    for query in range(old_size, size):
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

    def tables(self, size: int, *index: int | list[int]) -> tuple[Table, Table]:
        """`symbols` and `eos`, cut or stretched for rows of `size` tokens.

        `index` picks from their first axes, as in `tables(size, layer, heads)`. By default all.
        """
        symbols = self.symbols[..., :size, :size][index]
        eos = self.eos[..., :size, :size][index]
        return _resized(symbols, size), _resized(eos, size)


def _pooled_eos_rows(eos_sums: Table, n_ending_at: Int[torch.Tensor, "query"]) -> Table:
    """For an EOS at each position, the mean EOS row of the strings that end there or nearby.

    The mean is over the `FEWEST_STRINGS` nearest strings, or all if there are fewer, and any others
    that are as near. Their rows are first stretched or shrunk to this position's number of keys.
    Row `q` of `eos_sums` is the sum over the `n_ending_at[q]` strings that end at `q`.
    """
    pooled = torch.zeros_like(eos_sums)
    ends = n_ending_at.nonzero()[:, 0]
    for query in range(len(n_ending_at)):
        distances = (ends - query).abs()
        distance_of_each_string = distances.repeat_interleave(n_ending_at[ends])
        nearest_distances = distance_of_each_string.sort().values[:FEWEST_STRINGS]
        reach = nearest_distances.max()
        for end in ends[distances <= reach].tolist():
            # `_aligned` scales the row to add up to 1, so it is weighted by its number of strings.
            mean_row = _aligned(eos_sums[..., end, : end + 1], query + 1)
            pooled[..., query, : query + 1] += n_ending_at[end] * mean_row
    return normalize(pooled, p=1, dim=-1)


def aligned_means(
    symbol_sums: Table, eos_sums: Table, n_ending_at: Int[torch.Tensor, "query"]
) -> MeanPatterns:
    """A decoder's means, from the sums of each kind of row and how many strings end where."""
    size = len(n_ending_at)
    # No symbol stands at the last position, so `_resized` makes that row from the row before. At
    # size 1 there is no row before, since every string is a single token, so the EOS row serves.
    seen_rows = symbol_sums[..., :-1, :-1] if size > 1 else eos_sums
    # Each string's row adds up to 1, so normalising a sum of rows gives their mean.
    mean_rows = normalize(seen_rows, p=1, dim=-1)
    symbols = _resized(mean_rows, size)
    return MeanPatterns("mean", symbols, _pooled_eos_rows(eos_sums, n_ending_at))


@dataclass(frozen=True, eq=False)
class TwoWayMeans(MeanPatterns):
    """An encoder's attention, averaged over some strings. Both tables are one.

    The first and last tokens often get most of the attention. So the table's last row and column
    are those of each string's last token, wherever it stood, and the rest go by position.
    """

    def pattern(self, length: int, layer: int, heads: list[int]) -> Float[torch.Tensor, "head _ _"]:
        """The mean pattern for a string of this many tokens.

        The first and last key get their mean weights. The other keys share what is left, in
        proportion to the mean weights of their positions.
        """
        table = self.symbols[layer, heads]
        last = table.shape[-1] - 1
        # Positions beyond the longest reference string reuse that string's last position but one.
        places = torch.arange(length).clamp(max=max(last - 1, 0))
        places[-1] = last
        pattern = table[:, places][:, :, places]
        for_the_rest = (1 - pattern[..., :1] - pattern[..., -1:]).clamp(min=0)
        pattern[..., 1:-1] = normalize(pattern[..., 1:-1], p=1, dim=-1) * for_the_rest
        return pattern
