"""Features from inside the model: attention, the EOS residual stream, ablations and weights.

The model is only ever run on whole ID strings. Activations are read, never edited or mixed.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from transformer_lens import HookedTransformer

from workbench.classifiers.calls import margins
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import ablate
from workbench.interpret.attention import visit_patterns
from workbench.interpret.heads import favours
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only
from workbench.interpret.predictions import outputs_from
from workbench.papers.features.geometry import geometry
from workbench.papers.features.outputs import class_distance
from workbench.papers.features.probes import Probes
from workbench.papers.features.trend import trend

_EVERY_THIRD = slice(None, None, 3)
"""The probe strings that are also run under uniform attention."""


@dataclass(frozen=True)
class Observation:
    """What a model does on the probe strings."""

    margins: Float[np.ndarray, "batch"]
    attention: Float[np.ndarray, "batch layer head pos"]
    """Each head's attention from EOS."""
    sites: dict[str, Float[np.ndarray, "batch _"]]
    """The activations at EOS, under the names of `_hook_points_by_site`."""
    ablated_margins: Float[np.ndarray, "_"]
    """The margins of every third string, under uniform attention."""


def _hook_points_by_site(n_layers: int) -> dict[str, list[str]]:
    """A site's activation is the sum of those at its hook points."""
    last = f"blocks.{n_layers - 1}"
    return {
        "attention": [f"{last}.hook_attn_out"],
        "neurons": [f"{last}.mlp.hook_post"],
        "mlp": [f"{last}.hook_mlp_out"],
        "stream": [f"{last}.hook_resid_post"],
        "all_attention": [f"blocks.{layer}.hook_attn_out" for layer in range(n_layers)],
    }


def observe(model: HookedTransformer, probes: Probes) -> Observation:
    """One pass over the probe strings, and one over some of them under uniform attention."""
    cfg = model.cfg
    if cfg.attn_only:
        raise WorkbenchError("A forecast reads the last MLP, and this model has none.")
    n_strings = len(probes.strings)
    intact_margins = np.zeros(n_strings)
    attention = np.zeros((n_strings, cfg.n_layers, cfg.n_heads, probes.alphabet.n_ctx), np.float32)
    sites: dict[str, np.ndarray] = {}
    rows = np.arange(0)  # The hooks read `rows`, which the loop below sets for each batch.

    def keep_pattern(layer: int, pattern: torch.Tensor) -> None:
        attention[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].cpu().numpy()

    def add_to_site(site: str, activation: torch.Tensor, hook: object) -> None:
        sites[site][rows] += activation[:, -1].cpu().numpy()

    # A batch has no padding, so the hooks find EOS at the last position.
    hooks = eos_only(model)  # It only saves time, by dropping the other positions after attention.
    for site, points in _hook_points_by_site(cfg.n_layers).items():
        width = model.W_in.shape[-1] if site == "neurons" else cfg.d_model
        sites[site] = np.zeros((n_strings, width))
        hooks += [(point, partial(add_to_site, site)) for point in points]
    with attached(model, hooks):
        for rows, batch in batches(model, probes.strings):
            logits = visit_patterns(model, batch, keep_pattern, to_the_end=True)
            assert logits is not None
            intact_margins[rows] = outputs_from(model, logits)  # Of two classes, the margin.
    if not np.isfinite(intact_margins).all():
        raise WorkbenchError("This model's outputs are not finite, so it has no forecast.")

    with ablate(model):
        ablated_margins = margins(model, probes.strings[_EVERY_THIRD]).numpy().astype(float)
    return Observation(intact_margins, attention, sites, ablated_margins)


def _mean_weight(
    attention: Float[np.ndarray, "batch layer head pos"], marked: Bool[np.ndarray, "batch pos"]
) -> Float[np.ndarray, "batch layer head"]:
    """Each head's mean attention weight on the marked positions."""
    total_weight = (attention * marked[:, None, None]).sum(-1)
    n_marked = marked.sum(-1)
    return np.asarray(total_weight / n_marked[:, None, None])


def _preference_features(observation: Observation, probes: Probes) -> dict[str, float]:
    """How heads weigh violations against other brackets, on the strings that have both."""
    all_violations, all_others = probes.violations_and_others
    has_both = all_violations.any(1) & all_others.any(1)
    features = {}
    for side, is_on_side in ("open", probes.gap > 0), ("close", probes.gap < 0):
        is_used = has_both & is_on_side
        attention = observation.attention[is_used]
        violations = all_violations[is_used]
        others = all_others[is_used]

        # The preference runs from -1, for no weight on violations, to 1, for none on the others.
        on_violations = _mean_weight(attention, violations)
        on_others = _mean_weight(attention, others)
        preference = np.nan_to_num((on_violations - on_others) / (on_violations + on_others))
        in_last_layer = preference.mean(0)[-1]  # For each head, the mean over strings.
        features[f"heads.{side}.most_on_violations"] = in_last_layer.max()
        features[f"heads.{side}.least_on_violations"] = in_last_layer.min()

        # A head separates a string if every weight on one kind is above every weight on the other.
        separates = favours(attention, violations, others) | favours(attention, others, violations)
        features[f"heads.{side}.hierarchical_score"] = separates.mean(0).max()
    return features


def _unevenness_features(observation: Observation, probes: Probes) -> dict[str, float]:
    """How far attention to the brackets is from uniform, in a layer's most uneven head."""
    violations, others = probes.violations_and_others
    is_bracket = violations | others
    uniform = _mean_weight(observation.attention, is_bracket)[..., None]
    deviations = np.abs(observation.attention - uniform) * is_bracket[:, None, None]
    unevenness: Float[np.ndarray, "layer head"] = deviations.sum(-1).mean(0)
    return {
        "heads.first_layer_unevenness": unevenness[0].max(),
        "heads.last_layer_unevenness": unevenness[-1].max(),
    }


def _ablation_features(observation: Observation, probes: Probes) -> dict[str, float]:
    """What uniform attention does to each group's margins, in units of the class distance."""
    change = observation.ablated_margins - observation.margins[_EVERY_THIRD]
    change = change / class_distance(observation.margins, probes)
    groups = ("positive", "open_clean", "open_violating", "close_late", "close_early")
    return {f"ablation.{group}": change[probes[group][_EVERY_THIRD]].mean() for group in groups}


def internal_features(
    model: HookedTransformer, observation: Observation, probes: Probes
) -> dict[str, float]:
    """The `internals` family."""
    features = {
        **_preference_features(observation, probes),
        **_unevenness_features(observation, probes),
        **_ablation_features(observation, probes),
    }
    sites = observation.sites
    for site in "attention", "neurons", "all_attention":
        for name, value in geometry(sites[site], probes).items():
            features[f"{site}.{name}"] = value
    streams = {"before_mlp": sites["stream"] - sites["mlp"], "after_mlp": sites["stream"]}
    for site, stream in streams.items():
        for name, value in trend(stream, observation.margins, probes).items():
            features[f"trend.{site}.{name}"] = value
    features["weights.n_layers"] = model.cfg.n_layers
    # Half the log of the mean square is the log of the root mean square.
    features["weights.log_mlp_size"] = model.W_in.detach().square().mean().log().item() / 2
    return {name: float(value) for name, value in features.items()}
