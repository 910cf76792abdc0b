"""Which examples a run sees, in what order, and when it is measured."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from jaxtyping import Int

LOG_TIMES = (0, *(step * 10**power for power in range(2, 12) for step in (2, 4, 10)))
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
    wanted: Literal["log"] | tuple[int, ...] | None = None
    """The recipe's `checkpoints`."""

    def _at_batch_ends(self, times: Iterable[int]) -> list[int]:
        def batch_end(time: int) -> int:
            passes, into = divmod(time, self.n_train)
            end = passes * self.n_train + min(into + -into % self.batch_size, self.n_train)
            return min(end, self.examples)

        return sorted({batch_end(time) for time in times if time <= self.examples})

    @cached_property
    def _fifths(self) -> list[int]:
        return self._at_batch_ends(-(-self.examples * part // 5) for part in range(1, 6))

    @cached_property
    def checkpoints(self) -> list[int]:
        """Where weights are kept. The end is always one."""
        if self.wanted is None:
            return self._fifths
        times = LOG_TIMES if self.wanted == "log" else self.wanted
        return self._at_batch_ends([*times, self.examples])

    @cached_property
    def stops(self) -> list[int]:
        """Where a job ends, and so where an interrupted run goes on from."""
        return sorted({*self._fifths, *self.checkpoints})

    @cached_property
    def head_scores(self) -> list[int]:
        return self._at_batch_ends([*EARLY_HEAD_SCORES, *self.checkpoints])

    @cached_property
    def evaluations(self) -> list[int]:
        early, late = range(0, 20_000, 2_000), range(20_000, self.examples, 10_000)
        return self._at_batch_ends([*early, *late, *self.head_scores, *self.stops])

    def next_times(self, seen: int | None) -> list[int]:
        """The evaluations up to the next stop. `seen` is None before the first, which is at 0."""
        after = -1 if seen is None else seen
        stop = next(time for time in self.stops if time > after)
        return [time for time in self.evaluations if after < time <= stop]

    def orders(self, shuffle_seed: int, start: int, stop: int) -> Iterator[np.ndarray]:
        """The examples from `start` to `stop`, in one piece per pass."""
        while start < stop:
            number, into = divmod(start, self.n_train)
            piece = pass_order(shuffle_seed, number, self.n_train)[into : into + stop - start]
            yield piece
            start += len(piece)
