"""Ways to compare two models, whatever their depth, width and basis: each has a number per pair of
ID strings, or per token."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

VIEWS = ("arrangement", "attention", "saliency")
_PAIRED = 120
"""Strings of each class whose pairs are compared."""
_FAINT = 1e-2
"""A direction with less than this share of the variance is not scaled up in full."""


def whitener(x: Float[np.ndarray, "batch d_model"]) -> Float[np.ndarray, "d_model _"]:
    """The map that evens out centred activations' directions, and gives them a mean length of 1."""
    _, sizes, directions = np.linalg.svd(x, full_matrices=False)
    variances = sizes**2 / len(x)
    scales = 1 / (variances + _FAINT * variances.sum() + 1e-12)
    result: np.ndarray = directions.T * np.sqrt(scales / (variances @ scales + 1e-12))
    return result


def arrangement(
    stream: Float[np.ndarray, "batch d_model"], targets: Int[np.ndarray, "batch"]
) -> Float[np.ndarray, "_"]:
    """How alike each two strings of one class are, in the whitened stream."""
    parts = []
    for side in (stream[targets == target] for target in np.unique(targets)[::-1]):
        centred = side - side.mean(0)
        x = centred[:_PAIRED] @ whitener(centred)
        pairs = (x @ x.T)[np.triu_indices(len(x))]
        parts.append(pairs / np.sqrt(np.mean(pairs**2) + 1e-12))
    return np.concatenate(parts)


def squared_distances(
    a: Float[np.ndarray, "a width"], b: Float[np.ndarray, "b width"]
) -> Float[np.ndarray, "a b"]:
    lengths = [np.einsum("ij,ij->i", x, x) for x in (a, b)]
    distances: np.ndarray = (lengths[0][:, None] + lengths[1] - 2 * (a @ b.T)).clip(0)
    return distances


class View:
    """Distances to the known models, in units of the median between two of them."""

    def __init__(self, name: str, known: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._name, self._known = name, np.array([model[name] for model in known], np.float32)
        self._centre = self._known.mean(0)
        self._known -= self._centre
        distances = squared_distances(self._known, self._known)
        self._unit = float(np.median(distances[np.triu_indices(len(known), 1)])) + 1e-6
        self.among_known = distances.astype(float) / self._unit

    def distances(self, new: Sequence[Mapping[str, np.ndarray]]) -> Float[np.ndarray, "new known"]:
        x = np.array([model[self._name] for model in new], np.float32) - self._centre
        return squared_distances(x, self._known).astype(float) / self._unit
