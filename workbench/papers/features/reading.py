"""What a forecast knows about a model: its weights, and its activations on ID strings.

A feature's name starts with its family: `outputs` uses only the intact model's logits,
`internals` looks inside, and `blind` is the authors' attention statistics, for their baseline.
`check.accuracy`, on the probe strings, only serves to warn about an untrained model.
"""

import numpy as np
from transformer_lens import HookedTransformer

from workbench.forecast.streamlining import streamlined
from workbench.models.build import weights_of
from workbench.models.config import ModelConfig
from workbench.models.readout import require_transformer, task_of
from workbench.papers.features.blind import blind_features
from workbench.papers.features.internals import (
    FlatMargins,
    flat_margins,
    internal_features,
    observe,
)
from workbench.papers.features.outputs import output_features
from workbench.papers.features.probes import Probes


def read_features(
    model: object, probes: Probes, flat: FlatMargins = flat_margins
) -> dict[str, float]:
    """The features of any model."""
    transformer = require_transformer(model, "A forecast")
    with np.errstate(all="ignore"):
        seen = observe(transformer, probes)
        accuracy = float(np.mean((seen.margins > 0) == (probes.facts["gap"] == 0)))
        return _named(
            check={"accuracy": accuracy},
            outputs=output_features(seen.margins, probes),
            internals=internal_features(transformer, seen, probes, flat),
        )


def _flat_in_kernel(model: HookedTransformer, strings: list[str]) -> np.ndarray:
    """Without queries, every head's attention is uniform."""
    from workbench.engines.inference import kernel_margins

    cfg = model.cfg
    config = ModelConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.d_model)
    weights = {name: w * (not name.endswith("_Q")) for name, w in weights_of(model).items()}
    return kernel_margins(config, weights, task_of(model).alphabet.encode(strings))


def read_run(model: HookedTransformer, probes: Probes) -> dict[str, float]:
    """Those of a population's model, with the authors' statistics."""
    with streamlined(model):
        features = read_features(model, probes, _flat_in_kernel)
    with streamlined(model, whole_patterns=True):
        return features | _named(blind=blind_features(model, probes.validation))


def _named(**families: dict[str, float]) -> dict[str, float]:
    """Rounded to six figures. A feature that is undefined for this model is 0."""
    return {
        f"{family}.{name}": float(f"{value:.6g}") if np.isfinite(value) else 0.0
        for family, features in families.items()
        for name, value in features.items()
    }
