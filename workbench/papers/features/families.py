"""What a forecast knows about a model: its weights, and its activations on ID strings.

A feature's name starts with its family: `outputs` uses only the intact model's logits,
`internals` looks inside, and `blind` is the authors' attention statistics, for their baseline.
`check.accuracy`, on the probe strings, only serves to refuse an untrained model.
"""

import numpy as np

from workbench.models.usable import require_transformer
from workbench.papers.features.blind import blind_features
from workbench.papers.features.internals import internal_features, observe
from workbench.papers.features.outputs import output_features
from workbench.papers.features.probes import Probes


def read_features(model: object, probes: Probes) -> dict[str, float]:
    """The features of any model."""
    transformer = require_transformer(model, "A forecast")
    with np.errstate(all="ignore"):
        seen = observe(transformer, probes)
        accuracy = float(np.mean((seen.margins > 0) == (probes.facts["gap"] == 0)))
        return _named(
            check={"accuracy": accuracy},
            outputs=output_features(seen.margins, probes),
            internals=internal_features(transformer, seen, probes),
            blind=blind_features(transformer, probes.validation),
        )


def _named(**families: dict[str, float]) -> dict[str, float]:
    """Rounded to six figures. A feature that is undefined for this model is 0."""
    return {
        f"{family}.{name}": float(f"{value:.6g}") if np.isfinite(value) else 0.0
        for family, features in families.items()
        for name, value in features.items()
    }
