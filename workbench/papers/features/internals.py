"""Features from inside the model: attention, the EOS residual stream, ablations and weights.

The model is only ever run on whole ID strings. Activations are read, never edited or mixed.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from transformer_lens import HookedTransformer

from workbench.classifiers.calls import margins
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import ablate
from workbench.interpret.attention import visit_patterns
from workbench.interpret.heads import favours
from workbench.interpret.hooks import Hook, attached
from workbench.interpret.passes import batches, eos_only
from workbench.interpret.predictions import outputs_from
from workbench.papers.features.geometry import geometry
from workbench.papers.features.outputs import class_distance
from workbench.papers.features.probes import Probes
from workbench.papers.features.trend import trend

ABLATED = slice(None, None, 3)
"""The probe strings that are also run under uniform attention."""


@dataclass(frozen=True)
class Observation:
    margins: Float[np.ndarray, "batch"]
    attention: Float[np.ndarray, "batch layer head pos"]
    sites: dict[str, Float[np.ndarray, "batch _"]]
    """At EOS: the last attention's output, every attention's summed, and the last MLP's neurons.
    Then that MLP's output, and the residual stream after it."""
    flat_margins: Float[np.ndarray, "_"]
    """Of the `ABLATED` strings."""


def observe(model: HookedTransformer, probes: Probes) -> Observation:
    """One pass over the probe strings, and one under uniform attention."""
    cfg, size = model.cfg, len(probes.strings)
    if cfg.attn_only:
        raise WorkbenchError("A forecast reads the last MLP, and this model has none.")
    last = f"blocks.{cfg.n_layers - 1}"
    points = [("attention", f"{last}.hook_attn_out"), ("neurons", f"{last}.mlp.hook_post")]
    points += [("mlp", f"{last}.hook_mlp_out"), ("stream", f"{last}.hook_resid_post")]
    points += [("all_attention", f"blocks.{n}.hook_attn_out") for n in range(cfg.n_layers)]
    widths = {"neurons": model.W_in.shape[-1]}
    seen = Observation(
        np.zeros(size),
        np.zeros((size, cfg.n_layers, cfg.n_heads, probes.alphabet.n_ctx), np.float32),
        {site: np.zeros((size, widths.get(site, cfg.d_model))) for site, _ in points},
        np.zeros(size)[ABLATED],
    )
    rows = np.arange(0)

    def keep_pattern(layer: int, pattern: torch.Tensor) -> None:
        seen.attention[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].cpu().numpy()

    def keeper(site: str) -> Hook:
        def keep(activation: torch.Tensor, hook: object) -> None:
            seen.sites[site][rows] += activation[:, -1].cpu().numpy()

        return keep

    with attached(model, eos_only(model) + [(name, keeper(site)) for site, name in points]):
        for rows, batch in batches(model, probes.strings):
            logits = visit_patterns(model, batch, keep_pattern, to_the_end=True)
            assert logits is not None
            seen.margins[rows] = outputs_from(model, logits)
    if not np.isfinite(seen.margins).all():
        raise WorkbenchError("This model's outputs are not finite, so it has no forecast.")
    with ablate(model):
        seen.flat_margins[:] = margins(model, probes.strings[ABLATED]).numpy()
    return seen


def _head_features(seen: Observation, probes: Probes) -> dict[str, float]:
    """Head scores, and how strongly heads prefer violations rather than whether they do."""
    features, (inside, outside) = {}, probes.violations
    mixed, gap = inside.any(1) & outside.any(1), probes.facts["gap"].to_numpy()
    for side, rows in ("open", mixed & (gap > 0)), ("close", mixed & (gap < 0)):
        weights, a, b = seen.attention[rows], inside[rows], outside[rows]
        on, off = ((weights * m[:, None, None]).sum(-1) / m.sum(-1)[:, None, None] for m in (a, b))
        contrast = np.nan_to_num((on - off) / (on + off)).mean(0)
        passes = (favours(weights, a, b) | favours(weights, b, a)).mean(0)
        features[f"heads.{side}.most_on_violations"] = contrast[-1].max()
        features[f"heads.{side}.least_on_violations"] = contrast[-1].min()
        features[f"heads.{side}.hierarchical_score"] = passes.max()
    brackets = (inside | outside)[:, None, None]
    even = (seen.attention * brackets).sum(-1, keepdims=True) / brackets.sum(-1, keepdims=True)
    unevenness = (np.abs(seen.attention - even) * brackets).sum(-1).mean(0)
    features["heads.first_layer_unevenness"] = unevenness[0].max()
    features["heads.last_layer_unevenness"] = unevenness[-1].max()
    return features


def _ablation_features(seen: Observation, probes: Probes) -> dict[str, float]:
    """What uniform attention does to the ID margins."""
    change = (seen.flat_margins - seen.margins[ABLATED]) / class_distance(seen.margins, probes)
    groups = ("positive", "open_clean", "open_violating", "close_late", "close_early")
    return {f"ablation.{group}": change[probes[group][ABLATED]].mean() for group in groups}


def internal_features(
    model: HookedTransformer, seen: Observation, probes: Probes
) -> dict[str, float]:
    features = {**_head_features(seen, probes), **_ablation_features(seen, probes)}
    sites = seen.sites
    for site in "attention", "neurons", "all_attention":
        features |= {f"{site}.{name}": v for name, v in geometry(sites[site], probes).items()}
    for site, x in ("before_mlp", sites["stream"] - sites["mlp"]), ("after_mlp", sites["stream"]):
        features |= {
            f"trend.{site}.{name}": v for name, v in trend(x, seen.margins, probes).items()
        }
    features["weights.n_layers"] = model.cfg.n_layers
    features["weights.log_mlp_size"] = model.W_in.detach().square().mean().log().item() / 2
    return {name: float(value) for name, value in features.items()}
