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
from workbench.forecasting.views import squared_distances

Arrays = Mapping[str, np.ndarray]
"""What was read from one model. `observation.observe` lists the names."""
Mixture = Float[np.ndarray, "ood id"]
"""The weight of each ID string in each OOD string's sum."""
Products = Float[np.ndarray, "id_then_ood id"]
"""The dot product of each string's whitened stream with each ID string's, summed over models."""

_MIXTURE_PENALTY = 3e-3
"""The mixture's ridge penalty, as a share of an ID string's mean product with itself."""
_READOUT_PENALTY = 3e-3
"""The readout's ridge penalty, beside a kernel whose diagonal is 1."""
_N_ANCHORS = 400
"""The readout is fitted on this many ID strings. Its cost grows with their cube."""
_BANDWIDTH = 0.6
"""The width of the readout's Gaussian kernel, as a share of the anchors' total variance."""
_MODELS_AT_ONCE = 32
"""So many models' streams are multiplied together, which bounds the memory."""


def _whitened_streams(model: Arrays) -> Float[np.ndarray, "id_then_ood direction"]:
    streams = np.vstack([model["stream"], model["ood_stream"]], dtype=np.float32)
    return np.asarray(streams @ model["whitener"])


def products(models: Sequence[Arrays]) -> Products:
    """All that `fit_mixture` needs from these known models. Two groups' products can be added."""
    n_id = len(models[0]["stream"])
    total = np.zeros(())  # A scalar, which takes its shape from the first sum.
    for start in range(0, len(models), _MODELS_AT_ONCE):
        group = models[start : start + _MODELS_AT_ONCE]
        # With the models' directions side by side, one product sums over the models too.
        streams = np.hstack([_whitened_streams(model) for model in group])
        total = total + streams @ streams[:n_id].T
    return total


def fit_mixture(total: Products) -> Mixture:
    """Ridge regression of the OOD strings' streams on the ID strings' streams.

    Each direction of each known model is one example.
    """
    n_id = total.shape[1]
    id_with_id = total[:n_id]
    ood_with_id = total[n_id:]
    penalty = _MIXTURE_PENALTY * id_with_id.diagonal().mean() + 1e-9
    weights: np.ndarray = solve(id_with_id + penalty * np.eye(n_id), ood_with_id.T, assume_a="pos")
    return weights.T.astype(np.float32)


def _directions(model: Arrays, stream: np.ndarray) -> Float[np.ndarray, "string d_model"]:
    """The streams with their mean put back, at length 1, since the next norm discards length."""
    uncentred = stream.astype(float) + model["centre"]
    return np.asarray(uncentred / (np.linalg.norm(uncentred, axis=1, keepdims=True) + 1e-30))


def _closeness(model: Arrays, stream: np.ndarray) -> Float[np.ndarray, "string anchor"]:
    """A Gaussian kernel between these streams and the anchors, which are the first ID strings."""
    anchors = _directions(model, model["stream"][:_N_ANCHORS])
    width = _BANDWIDTH * anchors.var(0).sum() + 1e-12
    distances = squared_distances(_directions(model, stream), anchors)
    return np.asarray(np.exp(-distances / width))


def _with_unit_lead(outputs: Outputs) -> Outputs:
    """The outputs, scaled so that the leading class is ahead of the next by 1 on average.

    With more than two classes, each string's logits are centred too.
    """
    if outputs.ndim == 1:  # With two classes, an output is the margin between them.
        leads = np.abs(outputs)
    else:
        top_two = np.sort(outputs)[:, -2:]
        leads = np.diff(top_two)
        outputs = outputs - outputs.mean(1, keepdims=True)
    return np.asarray(outputs / (leads.mean() + 1e-30))


def fit_readout(model: Arrays) -> Float[np.ndarray, "anchor *classes"]:
    """The anchors' weights in a kernel ridge regression from a stream's direction to the outputs.

    The outputs are first scaled by `_with_unit_lead`.
    """
    kernel = _closeness(model, model["stream"][:_N_ANCHORS])
    targets = _with_unit_lead(model["margins"][:_N_ANCHORS])
    return np.asarray(np.linalg.solve(kernel + _READOUT_PENALTY * np.eye(len(kernel)), targets))


def extrapolate(model: Arrays, mixture: Mixture) -> Outputs:
    """The model's estimated outputs on the OOD strings, in units of its mean lead on ID strings."""
    ood_stream = mixture @ model["stream"]
    return np.asarray(_closeness(model, ood_stream) @ model["readout"])
