"""What a forecast knows about a model: its weights, and its activations on ID strings.

A feature's name starts with its family: `outputs` uses only the intact model's logits,
`internals` looks inside, and `blind` is the authors' attention statistics, for their baseline.
`check.accuracy`, on the probe strings, only serves to warn about an untrained model.
"""

from collections.abc import Callable

import numpy as np
from transformer_lens import HookedTransformer

from workbench.forecast.streamlining import streamlined
from workbench.models.build import weights_of
from workbench.models.config import ModelConfig
from workbench.models.readout import require_transformer
from workbench.papers.features.blind import blind_features
from workbench.papers.features.internals import ABLATED, Observation, internal_features, observe
from workbench.papers.features.outputs import output_features
from workbench.papers.features.probes import Probes


def read_features(
    model: object,
    probes: Probes,
    look: Callable[[HookedTransformer, Probes], Observation] = observe,
) -> dict[str, float]:
    """The features of any model."""
    transformer = require_transformer(model, "A forecast")
    with np.errstate(all="ignore"):
        seen = look(transformer, probes)
        accuracy = float(np.mean((seen.margins > 0) == (probes.facts["gap"] == 0)))
        return _named(
            check={"accuracy": accuracy},
            outputs=output_features(seen.margins, probes),
            internals=internal_features(transformer, seen, probes),
        )


def _observe_in_kernel(model: HookedTransformer, probes: Probes) -> Observation:
    """`observe`, for a model of our own architecture that has no hooks."""
    from workbench.engines.inference import kernel_at_eos, kernel_margins

    cfg, weights = model.cfg, weights_of(model)
    config = ModelConfig(n_layers=cfg.n_layers, n_heads=cfg.n_heads, d_model=cfg.d_model)
    found = kernel_at_eos(config, weights, probes.tokens)
    sites = {"attention": found.attn_out[-1], "all_attention": found.attn_out.sum(0, float)}
    sites |= {"neurons": found.neurons, "mlp": found.mlp_out, "stream": found.stream}
    # Without queries, every head's attention is uniform.
    flat = {name: w * (not name.endswith("_Q")) for name, w in weights.items()}
    return Observation(
        (found.logits[:, 1] - found.logits[:, 0]).astype(float),
        found.attention,
        {name: x.astype(float) for name, x in sites.items()},
        kernel_margins(config, flat, probes.tokens[ABLATED]).astype(float),
    )


def read_run(model: HookedTransformer, probes: Probes) -> dict[str, float]:
    """Those of a population's model, with the authors' statistics."""
    features = read_features(model, probes, _observe_in_kernel)
    with streamlined(model, whole_patterns=True):
        return features | _named(blind=blind_features(model, probes.validation))


def _named(**families: dict[str, float]) -> dict[str, float]:
    """Rounded to six figures. A feature that is undefined for this model is 0."""
    return {
        f"{family}.{name}": float(f"{value:.6g}") if np.isfinite(value) else 0.0
        for family, features in families.items()
        for name, value in features.items()
    }
