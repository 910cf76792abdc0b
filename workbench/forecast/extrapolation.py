"""Estimating a model's answers to OOD strings from its residual stream on ID strings.

In the known models, each OOD string's stream is close to one weighted sum of the ID strings'
streams. Such a sum holds in any basis, so it carries over to a new model. A regression, fitted on
that model's ID strings, then reads a margin from the sum. The sum never enters the model.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve

from workbench.forecast.views import squared_distances

Arrays = Mapping[str, np.ndarray]
Mixture = Float[np.ndarray, "ood string"]
"""The weight of each ID string in each OOD string's sum."""
_MIXTURE_PENALTY, _READOUT_PENALTY = 3e-3, 3e-3
_ANCHORS, _BANDWIDTH = 400, 0.6
_CHUNK = 32


def products(known: Sequence[Arrays]) -> Float[np.ndarray, "id_then_ood string"]:
    """Every string's whitened stream times every ID string's, summed over these models."""
    total = np.zeros(())
    for start in range(0, len(known), _CHUNK):
        x = np.hstack(
            [
                np.vstack([m["stream"], m["ood_stream"]], dtype=np.float32) @ m["whitener"]
                for m in known[start : start + _CHUNK]
            ]
        )
        total = total + x @ x[: len(known[0]["stream"])].T
    return total


def fit_mixture(total: Float[np.ndarray, "id_then_ood string"]) -> Mixture:
    """Ridge regression, in which each direction of each known model is one example."""
    among_id, across = np.split(total, [total.shape[1]])
    penalty = _MIXTURE_PENALTY * among_id.diagonal().mean() + 1e-9
    weights: np.ndarray = solve(
        among_id + penalty * np.eye(len(among_id)), across.T, assume_a="pos"
    )
    return weights.T.astype(np.float32)


def _directions(model: Arrays, stream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors that the next LayerNorm would leave, and the lengths that it would drop."""
    whole = stream.astype(float) + model["centre"]
    lengths = np.linalg.norm(whole, axis=1, keepdims=True) + 1e-30
    return whole / lengths, lengths


def _anchors(model: Arrays) -> tuple[np.ndarray, float]:
    anchors = _directions(model, model["stream"][:_ANCHORS])[0]
    return anchors, _BANDWIDTH * anchors.var(0).sum() + 1e-12


def _closeness(model: Arrays, stream: np.ndarray) -> Float[np.ndarray, "_ anchor"]:
    anchors, width = _anchors(model)
    return np.exp(-squared_distances(_directions(model, stream)[0], anchors) / width)


def fit_readout(model: Arrays) -> Float[np.ndarray, "anchor"]:
    """Kernel ridge regression from the stream's direction to the margin, scaled to a size of 1."""
    kernel, margins = _closeness(model, model["stream"][:_ANCHORS]), model["margins"][:_ANCHORS]
    target = margins / (np.abs(margins).mean() + 1e-30)
    weights: np.ndarray = np.linalg.solve(kernel + _READOUT_PENALTY * np.eye(len(kernel)), target)
    return weights


def extrapolate(model: Arrays, mixture: Mixture) -> Float[np.ndarray, "ood"]:
    """The estimated margins."""
    margins: np.ndarray = _closeness(model, mixture @ model["stream"]) @ model["readout"]
    return margins


def slopes(model: Arrays, mixture: Mixture) -> Float[np.ndarray, "ood d_model"]:
    """The gradient of each estimated margin with respect to its sum."""
    stream, (anchors, width) = mixture @ model["stream"], _anchors(model)
    directions, lengths = _directions(model, stream)
    pull = (_closeness(model, stream) * model["readout"]) @ anchors * 2 / width
    across: np.ndarray = pull - directions * (pull * directions).sum(1, keepdims=True)
    return across / lengths
