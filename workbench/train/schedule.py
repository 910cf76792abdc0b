"""Which examples a run sees, in what order, and when it is measured."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Int

N_CHECKPOINTS = 5
EARLY_HEAD_SCORES = (10_000, 20_000, 50_000, 100_000)


@lru_cache(maxsize=16)
def pass_order(shuffle_seed: int, number: int, size: int) -> Int[np.ndarray, "example"]:
    """One pass's order. It sorts PCG64's raw output, which NumPy promises never to change."""
    keys = np.random.PCG64([shuffle_seed, number]).random_raw(size)
    return np.argsort(keys, kind="stable")


@dataclass(frozen=True)
class Schedule:
    """Times are in examples seen.

    Each pass is cut into batches from its start, so only the last batch of a pass or of the run
    can be short. Measuring never cuts a batch: it waits for the batch's end.
    """

    examples: int
    batch_size: int
    n_train: int

    def _at_batch_ends(self, times: Iterable[int]) -> list[int]:
        def batch_end(time: int) -> int:
            passes, into = divmod(time, self.n_train)
            end = passes * self.n_train + min(into + -into % self.batch_size, self.n_train)
            return min(end, self.examples)

        return sorted({batch_end(time) for time in times if time <= self.examples})

    @cached_property
    def checkpoints(self) -> list[int]:
        parts = range(1, N_CHECKPOINTS + 1)
        return self._at_batch_ends(-(-self.examples * part // N_CHECKPOINTS) for part in parts)

    @cached_property
    def head_scores(self) -> list[int]:
        return self._at_batch_ends([*EARLY_HEAD_SCORES, *self.checkpoints])

    @cached_property
    def evaluations(self) -> list[int]:
        early, late = range(0, 20_000, 2_000), range(20_000, self.examples, 10_000)
        return self._at_batch_ends([*early, *late, *self.head_scores])

    def next_checkpoint(self, seen: int) -> int:
        return next(time for time in self.checkpoints if time > seen)

    def orders(self, shuffle_seed: int, start: int, stop: int) -> Iterator[np.ndarray]:
        """The examples from `start` to `stop`, in one piece per pass."""
        while start < stop:
            number, into = divmod(start, self.n_train)
            piece = pass_order(shuffle_seed, number, self.n_train)[into : into + stop - start]
            yield piece
            start += len(piece)
