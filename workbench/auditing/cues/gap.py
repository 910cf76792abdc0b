"""How much of the fall in accuracy on the test rows a cue accounts for.

Within each class, the test rows are reweighted until the cue is as common among them as it was in
training. The rise in accuracy is the cue's part of the gap.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from workbench.auditing.cues.trials import Estimate

_MIN_ROWS_IN_CELL = 5
"""With fewer test rows of a class that have the cue, or that lack it, ID rows are added."""
_N_RESAMPLES = 300


class Rows(NamedTuple):
    strata: Int[np.ndarray, "text"]
    """Rows are compared only within a stratum: a class, or a class with or without another cue."""
    has_cue: Bool[np.ndarray, "text"]
    correctness: Float[np.ndarray, "text"]
    """The share of the classifiers that get the text right."""

    def by_cell(self, weights: np.ndarray, n_strata: int) -> tuple[np.ndarray, np.ndarray]:
        """How many rows there are, and how many are right, with each row counted `weights` times.

        Each array has a row per stratum. Column 0 is without the cue, and column 1 is with it.
        """
        cells = 2 * self.strata + self.has_cue
        counts = np.bincount(cells, weights, minlength=2 * n_strata)
        n_right = np.bincount(cells, weights * self.correctness, minlength=2 * n_strata)
        return counts.reshape(n_strata, 2), n_right.reshape(n_strata, 2)


def _accounted(
    training_rates: Float[np.ndarray, "strata"],
    test: tuple[np.ndarray, np.ndarray],
    on_id: tuple[np.ndarray, np.ndarray],
) -> float:
    """How much the test accuracy would rise if each stratum had the cue at its training rate.

    `test` and `on_id` are from `Rows.by_cell`. A stratum adds nothing if its rate is NaN, or if it
    has no row with the cue or none without, even after ID rows are borrowed.
    """
    test_counts, test_right = test
    id_counts, id_right = on_id
    borrows_id_rows = test_counts < _MIN_ROWS_IN_CELL
    counts = test_counts + borrows_id_rows * id_counts
    accuracies = (test_right + borrows_id_rows * id_right) / np.maximum(counts, 1)
    gain_from_cue = np.where(counts.all(axis=1), accuracies[:, 1] - accuracies[:, 0], 0)
    missing_rows_with_cue = training_rates * test_counts.sum(axis=1) - test_counts[:, 1]
    return float(np.nansum(missing_rows_with_cue * gain_from_cue) / max(test_counts.sum(), 1))


def gap_accounted(
    training_rates: Float[np.ndarray, "strata"], test: Rows, on_id: Rows, rng: np.random.Generator
) -> Estimate:
    """The rise in test accuracy if the cue were at its training rate, with a bootstrap interval.

    `training_rates` is the share of each stratum's training texts that have the cue, or NaN for a
    stratum without training texts.
    """

    def cells(rows: Rows, resample: bool) -> tuple[np.ndarray, np.ndarray]:
        size = len(rows.strata)
        # A Poisson bootstrap: a row's weight is how often it was drawn.
        weights = rng.poisson(1, size) if resample else np.ones(size)
        return rows.by_cell(weights, len(training_rates))

    mean = _accounted(training_rates, cells(test, resample=False), cells(on_id, resample=False))
    resampled = [
        _accounted(training_rates, cells(test, resample=True), cells(on_id, resample=True))
        for _ in range(_N_RESAMPLES)
    ]
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return Estimate(mean, low, high)
