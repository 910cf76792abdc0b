"""What a forecast knows about a model: its weights, and its activations on ID strings.

A feature's name starts with its family: `outputs` uses only the intact model's logits,
`internals` looks inside, and `blind` is the authors' attention statistics, for their baseline.
`check.accuracy`, on the probe strings, only serves to refuse an untrained model.
"""

import numpy as np

from workbench.models.usable import require_decoder
from workbench.papers.features.blind import blind_features
from workbench.papers.features.internals import internal_features, observe
from workbench.papers.features.outputs import output_features
from workbench.papers.features.probes import Probes


def read_features(model: object, probes: Probes) -> dict[str, float]:
    """Every hand-built feature of a bracket transformer, whatever its depth and width."""
    transformer = require_decoder(model, "A forecast")
    with np.errstate(all="ignore"):  # An undefined feature becomes 0 in `_with_family_names`.
        observation = observe(transformer, probes)
        says_true = observation.margins > 0
        is_right = says_true == (probes.gap == 0)  # An ID string is True if its counts are equal.
        return _with_family_names(
            check={"accuracy": float(is_right.mean())},
            outputs=output_features(observation.margins, probes),
            internals=internal_features(transformer, observation, probes),
            blind=blind_features(transformer, probes.validation),
        )


def _with_family_names(**families: dict[str, float]) -> dict[str, float]:
    """One dict by `family.name`, to six figures. A feature that is undefined for a model is 0."""
    return {
        f"{family}.{name}": float(f"{value:.6g}") if np.isfinite(value) else 0.0
        for family, features in families.items()
        for name, value in features.items()
    }
