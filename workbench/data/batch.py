"""Examples as a model reads them: rows of tokens, and all that goes with those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from workbench.data.examples import Example

Readout = Literal["last", "first", "mean"]
"""Where a model answers: a decoder at its last token, and an encoder at its first token or from
the mean of all of them."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of tokens, padded on the right. A token's id never says whether it is padding."""

    ids: Int[np.ndarray, "batch pos"]
    lengths: Int[np.ndarray, "batch"]
    """Each row's number of real tokens, with the marks before and after its text."""
    readout: Readout = "last"
    segments: Int[np.ndarray, "batch pos"] | None = None
    """1 at the tokens of a pair's second text, and 0 elsewhere. None unless the model takes segment
    ids, as BERT does."""
    texts: Sequence[Example] | None = field(default=None, repr=False)
    """What each row was made from. Tokens can lose a text's letter case and spacing."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def mask(self) -> Bool[np.ndarray, "batch pos"]:
        """True at the real tokens, and False at the padding."""
        return np.arange(self.ids.shape[1]) < self.lengths[:, None]

    def take(self, rows: ArrayLike) -> "Batch":
        """The rows with these indices. Unlike `Split.take`, this does not take a boolean mask."""
        places = np.asarray(rows, int)
        segments = None if self.segments is None else self.segments[places]
        texts = None if self.texts is None else [self.texts[place] for place in places]
        return Batch(self.ids[places], self.lengths[places], self.readout, segments, texts)

    def trimmed(self) -> "Batch":
        """Without the padding that every row has."""
        width = self.lengths.max(initial=1)
        segments = None if self.segments is None else self.segments[:, :width]
        return replace(self, ids=self.ids[:, :width], segments=segments)

    def rows_by_length(self) -> list[Int[np.ndarray, "_"]]:
        """The rows' indices, in a group for each length, the shortest first.

        So a group, once it is `trimmed`, has no padding.
        """
        return [np.flatnonzero(self.lengths == length) for length in np.unique(self.lengths)]

    def at_readout(self, values: Any, axis: int = 1) -> Any:
        """An array's or a tensor's values where the model answers. Rows must have no padding."""
        return at_readout(values, self.readout, axis)


def at_readout(values: Any, readout: Readout, axis: int) -> Any:
    """Reduce the positions of an array or a tensor, on `axis`: to the last, first or mean."""
    if readout == "mean":
        return values.mean(axis)
    position = 0 if readout == "first" else -1
    index: list[slice | int] = [slice(None)] * values.ndim
    index[axis] = position
    return values[tuple(index)]
