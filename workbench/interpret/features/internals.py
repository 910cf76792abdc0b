"""Features from inside the model: attention, the EOS residual stream, ablations and weights.

The model is only ever run on whole ID strings. Activations are read, never edited or mixed.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from transformer_lens import HookedTransformer

from workbench.data.probes import Probes
from workbench.data.tokens import N_CTX
from workbench.errors import WorkbenchError
from workbench.interpret.ablation import ablate
from workbench.interpret.attention import visit_patterns
from workbench.interpret.features.outputs import class_distance, slopes
from workbench.interpret.heads import favours
from workbench.interpret.predictions import margin_of, margins
from workbench.interpret.running import Hook, attached, by_length, eos_only
from workbench.models.readout import device_of

Activations = Float[np.ndarray, "batch width"]
_ABLATION_STRIDE = 3


@dataclass(frozen=True)
class Observation:
    margins: Float[np.ndarray, "batch"]
    attention: Float[np.ndarray, "batch layer head pos"]
    sites: dict[str, Float[np.ndarray, "batch _"]]
    """At EOS in the last layer: attention's output, and the MLP's neurons."""


def observe(model: HookedTransformer, probes: Probes) -> Observation:
    """One pass over the probe strings."""
    cfg, size = model.cfg, len(probes.strings)
    if cfg.attn_only:
        raise WorkbenchError("A forecast reads the last MLP, and this model has none.")
    last = f"blocks.{cfg.n_layers - 1}"
    names = {"attention": f"{last}.hook_attn_out", "neurons": f"{last}.mlp.hook_post"}
    seen = Observation(
        np.zeros(size),
        np.zeros((size, cfg.n_layers, cfg.n_heads, N_CTX), np.float32),
        {
            "attention": np.zeros((size, cfg.d_model)),
            "neurons": np.zeros((size, model.W_in.shape[-1])),
        },
    )
    rows = np.arange(0)

    def keep_pattern(layer: int, pattern: torch.Tensor) -> None:
        seen.attention[rows, layer, :, : pattern.shape[-1]] = pattern[:, :, -1].cpu().numpy()

    def keeper(site: str) -> Hook:
        def keep(activation: torch.Tensor, hook: object) -> None:
            seen.sites[site][rows] = activation[:, -1].cpu().numpy()

        return keep

    with attached(model, eos_only(model) + [(name, keeper(site)) for site, name in names.items()]):
        for rows, tokens in by_length(probes.tokens, device_of(model)):
            logits = visit_patterns(model, tokens, keep_pattern, to_the_end=True)
            assert logits is not None
            seen.margins[rows] = margin_of(logits[:, -1]).numpy()
    if not np.isfinite(seen.margins).all():
        raise WorkbenchError("This model's outputs are not finite, so it has no forecast.")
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


def _geometry(x: Activations, probes: Probes) -> dict[str, float]:
    """Where a violation moves the representation, against where each kind of negative lies.

    A model that rejects close-heavy strings for their violations, and not for their counts, moves
    open-heavy strings with a violation the same way.
    """
    facts = probes.facts
    gap = facts["gap"].to_numpy()
    origin = x[probes["positive"]].mean(0)
    toward_open = x[probes["open_clean"]].mean(0) - origin
    toward_close = x[probes["close_early"]].mean(0) - origin
    size = np.linalg.norm(toward_close)
    # Each string's place on the two axes, where the positives are at 0 and each group at 1.
    axes = np.column_stack([toward_open, toward_close])
    gram = axes.T @ axes
    opens, closes = np.linalg.solve(
        gram + np.eye(2) * (1e-2 * gram.trace() + 1e-30), ((x - origin) @ axes).T
    )
    moved = x[probes["open_violating"]].mean(0) - origin - toward_open
    middle = (toward_open + moved + toward_close) / 2
    features = {
        "sides_cosine": toward_open @ toward_close / (np.linalg.norm(toward_open) * size),
        "sides_log_ratio": np.log(np.linalg.norm(toward_open) / size),
        "violation_shift": np.linalg.norm(moved) / size,
        "violation_toward_close": moved @ toward_close / size**2,
        "violation_cosine": moved @ toward_close / (np.linalg.norm(moved) * size),
        "violating_off_line": np.linalg.norm(middle) / size,
        "violating_as_close": closes[probes["open_violating"]].mean(),
        "violating_as_open": opens[probes["open_violating"]].mean(),
        "late_as_close": closes[probes["close_late"]].mean(),
        "low_positive_as_close": closes[probes["low_positive"]].mean(),
        "far_as_close": closes[probes["close_far"]].mean(),
    }
    # Along the close axis: a violation's pull in units of the count's, on each side.
    along = (x - origin) @ toward_close / size**2
    for side, rows in ("open", gap > 0), ("close", gap < 0):
        names = ["mean_depth", "starts_closed", "ends_open", "gap"]
        for name, slope in zip(
            names, slopes(along[rows], facts.loc[rows, [*names, "length"]]), strict=False
        ):
            features[f"{side}.pull_of_{name}"] = slope
    rows = gap == 0
    features["positive.pull_of_mean_depth"] = slopes(
        along[rows], facts.loc[rows, ["mean_depth", "length"]]
    )[0]
    features["violation_probe"] = _probe_accuracy(
        x[gap == 2], facts["least"].to_numpy()[gap == 2] < 0
    )
    return features


def _probe_accuracy(x: Activations, target: np.ndarray) -> float:
    """A ridge probe fitted on every other string and scored on the rest.

    The penalty is large on purpose: a faint trace of violations is in nearly every model.
    """
    centred, signs = x - x[::2].mean(0), np.where(target, 1.0, -1.0)
    gram = centred[::2].T @ centred[::2]
    penalty = np.eye(len(gram)) * (0.05 * gram.trace() + 1e-30)
    weights = np.linalg.solve(gram + penalty, centred[::2].T @ signs[::2])
    return float(np.mean((centred[1::2] @ weights + signs[::2].mean() > 0) == target[1::2]))


def _ablation_features(
    model: HookedTransformer, seen: Observation, probes: Probes
) -> dict[str, float]:
    """What uniform attention does to the ID margins."""
    some = slice(None, None, _ABLATION_STRIDE)
    with ablate(model):
        ablated = margins(model, probes.strings[some]).numpy()
    change = (ablated - seen.margins[some]) / class_distance(seen.margins, probes)
    groups = ("positive", "open_clean", "open_violating", "close_late", "close_early")
    return {f"ablation.{group}": change[probes[group][some]].mean() for group in groups}


def internal_features(
    model: HookedTransformer, seen: Observation, probes: Probes
) -> dict[str, float]:
    features = {**_head_features(seen, probes), **_ablation_features(model, seen, probes)}
    for site, activations in seen.sites.items():
        features |= {f"{site}.{name}": v for name, v in _geometry(activations, probes).items()}
    features["weights.n_layers"] = model.cfg.n_layers
    features["weights.log_mlp_size"] = model.W_in.detach().square().mean().log().item() / 2
    return {name: float(value) for name, value in features.items()}
