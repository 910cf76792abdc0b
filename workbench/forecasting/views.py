"""Ways to compare two models, whatever their depth, width and basis.

A view of a model has a number for each pair of ID strings, or for each of their tokens. So every
model's view has the same size.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

VIEWS = ("arrangement", "attention", "saliency")
_PAIRED_PER_CLASS = 120
"""Pairs grow with the square of this number of strings, and every pair is stored."""
_FAINT_SHARE = 1e-2
"""A direction with less than this share of the variance may be noise, and is scaled up less."""


def whitener(centred: Float[np.ndarray, "batch d_model"]) -> Float[np.ndarray, "d_model _"]:
    """The linear map that gives these activations about the same variance in every direction, and
    a mean squared length of 1."""
    _, singular_values, directions = np.linalg.svd(centred, full_matrices=False)
    variances = singular_values**2 / len(centred)
    gains = 1 / (variances + _FAINT_SHARE * variances.sum() + 1e-12)
    total_after_gains = variances @ gains + 1e-12
    return np.asarray(directions.T * np.sqrt(gains / total_after_gains))


def arrangement(
    stream: Float[np.ndarray, "batch d_model"], targets: Int[np.ndarray, "batch"]
) -> Float[np.ndarray, "pair"]:
    """For each two strings of one class, the dot product of their whitened streams.

    Each class is centred and whitened by itself. Only its first `_PAIRED_PER_CLASS` strings are
    paired, each with itself too, and the class's products are scaled to a mean square of 1.
    """
    by_class = []
    for target in np.unique(targets)[::-1]:
        of_class = stream[targets == target]
        centred = of_class - of_class.mean(0)
        whitened = centred[:_PAIRED_PER_CLASS] @ whitener(centred)
        products = (whitened @ whitened.T)[np.triu_indices(len(whitened))]
        by_class.append(products / np.sqrt(np.mean(products**2) + 1e-12))
    return np.concatenate(by_class)


def squared_distances(
    a: Float[np.ndarray, "a width"], b: Float[np.ndarray, "b width"]
) -> Float[np.ndarray, "a b"]:
    """The squared Euclidean distance from each row of `a` to each row of `b`."""
    a_squares = np.einsum("ij,ij->i", a, a)
    b_squares = np.einsum("ij,ij->i", b, b)
    return np.asarray((a_squares[:, None] + b_squares - 2 * (a @ b.T)).clip(0))


class View:
    """Squared distances to the known models in one of the `VIEWS`.

    The unit is the median between two known models, so that different views can be averaged.
    """

    def __init__(self, name: str, known: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._name = name
        self._known = np.array([model[name] for model in known], np.float32)
        self._centre = self._known.mean(0)
        self._known -= self._centre  # Uncentred, single precision would lose the differences.
        distances = squared_distances(self._known, self._known)
        between_two = distances[np.triu_indices(len(known), k=1)]
        self._unit = float(np.median(between_two)) + 1e-6
        self.among_known = distances.astype(float) / self._unit

    def distances(self, new: Sequence[Mapping[str, np.ndarray]]) -> Float[np.ndarray, "new known"]:
        centred = np.array([model[self._name] for model in new], np.float32) - self._centre
        return squared_distances(centred, self._known).astype(float) / self._unit
