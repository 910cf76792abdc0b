"""Which examples a run sees, in what order, and when it is measured."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from jaxtyping import Int

_LOG_CHECKPOINTS = (0, *(step * 10**power for power in range(2, 12) for step in (2, 4, 10)))
"""0, 200, 400, 1,000, 2,000 and so on."""
_EARLY_HEAD_SCORES = (10_000, 20_000, 50_000, 100_000)
"""The first checkpoint of a long run comes too late to show how its heads form."""
_EARLY_TRAINING = 20_000
_EARLY_INTERVAL = 2_000
_LATER_INTERVAL = 10_000
"""The curves get a point this often, and more often early on, when they change fastest."""


@lru_cache(maxsize=16)
def pass_order(shuffle_seed: int, pass_number: int, n_train: int) -> Int[np.ndarray, "example"]:
    """The order of the training strings in one pass over them.

    It sorts PCG64's raw output, which NumPy promises never to change.
    """
    keys = np.random.PCG64([shuffle_seed, pass_number]).random_raw(n_train)
    return np.argsort(keys, kind="stable")


@dataclass(frozen=True)
class Schedule:
    """When things happen in a run. A *time* is a number of examples seen.

    Each pass is cut into batches from its start, so only the last batch of a pass or of the run
    can be short. Measuring never cuts a batch: it waits for the batch's end.
    """

    examples: int
    batch_size: int
    n_train: int
    wanted_checkpoints: Literal["log"] | tuple[int, ...] | None = None
    """The recipe's `checkpoints`."""

    def _batch_end(self, time: int) -> int:
        """`time`, rounded up to the end of a batch, but not past the run's end. 0 stays 0."""
        n_passes, into_pass = divmod(time, self.n_train)
        n_batches = math.ceil(into_pass / self.batch_size)
        end_in_pass = min(n_batches * self.batch_size, self.n_train)
        return min(n_passes * self.n_train + end_in_pass, self.examples)

    def _at_batch_ends(self, times: Iterable[int]) -> list[int]:
        """The times that lie within the run, each moved to its batch's end: sorted, no repeats."""
        return sorted({self._batch_end(time) for time in times if time <= self.examples})

    @cached_property
    def _fifths(self) -> list[int]:
        """The end of each fifth of the run."""
        return self._at_batch_ends(math.ceil(self.examples * part / 5) for part in range(1, 6))

    @cached_property
    def checkpoints(self) -> list[int]:
        """When the weights are kept. The end of the run is always among these times."""
        if self.wanted_checkpoints is None:
            return self._fifths
        times = _LOG_CHECKPOINTS if self.wanted_checkpoints == "log" else self.wanted_checkpoints
        return self._at_batch_ends([*times, self.examples])

    @cached_property
    def stops(self) -> list[int]:
        """When a job ends, and so where an interrupted run goes on from."""
        return sorted({*self._fifths, *self.checkpoints})

    @cached_property
    def head_scores(self) -> list[int]:
        """When the attention heads are scored."""
        return self._at_batch_ends([*_EARLY_HEAD_SCORES, *self.checkpoints])

    @cached_property
    def evaluations(self) -> list[int]:
        """When the curves get a point. That includes every stop and every scoring of heads."""
        early = range(0, _EARLY_TRAINING, _EARLY_INTERVAL)
        later = range(_EARLY_TRAINING, self.examples, _LATER_INTERVAL)
        return self._at_batch_ends([*early, *later, *self.head_scores, *self.stops])

    def next_times(self, seen: int | None) -> list[int]:
        """The evaluations after the one at `seen`, up to and including the next stop.

        `seen` is None for a run that has not had its first evaluation, which is at 0.
        """
        after = -1 if seen is None else seen  # -1 lets the time 0 through.
        next_stop = next(time for time in self.stops if time > after)
        return [time for time in self.evaluations if after < time <= next_stop]

    def orders(self, shuffle_seed: int, start: int, stop: int) -> Iterator[np.ndarray]:
        """Which training strings a run sees from `start` to `stop`, as one array for each pass."""
        seen = start
        while seen < stop:
            pass_number, into_pass = divmod(seen, self.n_train)
            rest_of_pass = pass_order(shuffle_seed, pass_number, self.n_train)[into_pass:]
            order = rest_of_pass[: stop - seen]
            yield order
            seen += len(order)
