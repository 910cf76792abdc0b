"""Estimating a model's answers to OOD strings from its residual stream on ID strings.

In the known models, each OOD string's stream is close to one weighted sum of the ID strings'
streams. Such a sum holds in any basis, so it carries over to a new model. A regression, fitted on
that model's ID strings, then reads a margin from the sum. The sum never enters the model.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve

from workbench.data.outputs import Outputs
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


def _closeness(model: Arrays, stream: np.ndarray) -> Float[np.ndarray, "_ anchor"]:
    """To the first ID strings, by the directions that the next norm would leave."""
    wholes = (x.astype(float) + model["centre"] for x in (stream, model["stream"][:_ANCHORS]))
    directions, anchors = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-30) for x in wholes)
    width = _BANDWIDTH * anchors.var(0).sum() + 1e-12
    return np.asarray(np.exp(-squared_distances(directions, anchors) / width))


def fit_readout(model: Arrays) -> Float[np.ndarray, "anchor *classes"]:
    """Kernel ridge regression from the stream's direction to the outputs, scaled so that the
    leading class is ahead by 1 on average."""
    kernel, outputs = _closeness(model, model["stream"][:_ANCHORS]), model["margins"][:_ANCHORS]
    leads = np.abs(outputs)
    if outputs.ndim > 1:
        outputs, leads = outputs - outputs.mean(1, keepdims=True), np.diff(np.sort(outputs)[:, -2:])
    target = outputs / (leads.mean() + 1e-30)
    return np.asarray(np.linalg.solve(kernel + _READOUT_PENALTY * np.eye(len(kernel)), target))


def extrapolate(model: Arrays, mixture: Mixture) -> Outputs:
    """The estimated outputs on the OOD strings."""
    return np.asarray(_closeness(model, mixture @ model["stream"]) @ model["readout"])
