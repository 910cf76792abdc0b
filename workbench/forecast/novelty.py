"""Whether a model is unlike the known ones, as most edited models are."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from workbench.forecast.views import squared_distances

FALSE_ALARMS = 0.1
"""The share of new models, trained like the known ones, that are called unlike them."""
_NEIGHBOURS = 3
UNLIKE = (
    f"This model is more unusual than {1 - FALSE_ALARMS:.0%} of the known ones, as edited and "
    "fine-tuned models tend to be. The forecast and its interval may not hold."
)


class Novelty:
    """The distance to the nearest known models, with each number replaced by the normal score of
    its rank. The bar comes from the known models, each measured without its fold."""

    def __init__(
        self, x: Float[np.ndarray, "known number"], folds: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self._x = x
        held_out = np.concatenate([_distances(x[fit], x[test]) for fit, test in folds])
        self._bar = np.quantile(held_out, 1 - FALSE_ALARMS, method="higher")

    def doubts(self, x: Float[np.ndarray, "number"]) -> list[str]:
        return [UNLIKE] if _distances(self._x, x[None])[0] > self._bar + 1e-9 else []


def _distances(known: np.ndarray, new: np.ndarray) -> Float[np.ndarray, "new"]:
    both, columns = np.vstack([known, new]), np.sort(known, axis=0).T
    ranks = [
        column.searchsorted(values) + column.searchsorted(values, "right") + 1
        for column, values in zip(columns, both.T, strict=True)
    ]
    old, fresh = np.split(ndtri(np.transpose(ranks) / (2 * len(known) + 2)), [len(known)])
    nearest: np.ndarray = np.sort(squared_distances(fresh, old))[:, :_NEIGHBOURS].mean(1)
    return nearest


def unconverged(accuracy: float) -> list[str]:
    """Probe strings may be harder than the validation set, so the bar is lower than for a rule."""
    text = f"This model gets only {accuracy:.0%} of the ID probes right: the forecast means little."
    return [text] if accuracy < 0.9 else []
