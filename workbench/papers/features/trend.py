"""Where the trend of the EOS residual stream over ID strings points, at a count gap of zero.

Before LayerNorm, the stream is nearly a sum: one term for the count gap, and one for how the depth
ran along the string. ID strings vary both, so a regression separates them, and dropping the gap's
term leaves what a violation does alone. The next layer sees only the stream's direction, so the
question is whether that term turns it away from the positives.

Only our own summaries read the extrapolated values. They never enter the model.
"""

import numpy as np
from jaxtyping import Bool, Float

from workbench.papers.features.geometry import Activations, ridge
from workbench.papers.features.probes import Probes

_TURNED = 0.65
"""Radians from the positives. On the development models, about where judgments change."""


def _unit(x: Activations) -> Activations:
    unit: np.ndarray = x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-30)
    return unit


def at_gap_zero(x: Activations, probes: Probes, rows: Bool[np.ndarray, "batch"]) -> Activations:
    """For each near miss, the fitted activations less the term for its gap. Fitted on `rows`."""
    gap = probes.facts["gap"].to_numpy()
    # Attention averages, so a count's effect shrinks with length.
    scales = np.column_stack([np.ones(len(gap)), 20 / probes.facts["length"] - 1])
    shared = np.column_stack([scales, probes.paths])
    design = np.column_stack([shared, *(scales * (gap == g)[:, None] for g in set(gap) - {0})])[
        rows
    ]
    gram = design.T @ design + 1e-2 * np.eye(design.shape[1])
    fitted: np.ndarray = np.linalg.solve(gram, design.T @ x[rows])[: shared.shape[1]]
    return shared[probes.near_misses] @ fitted


def trend(x: Activations, margins: Float[np.ndarray, "batch"], probes: Probes) -> dict[str, float]:
    """Three readings of the extrapolation: its angle, a probe of the margin, and its neighbours."""
    gap = probes.facts["gap"].to_numpy()
    x, positive = x - x.mean(1, keepdims=True), gap == 0
    known = _unit(x)
    pole = _unit(known[positive].mean(0, keepdims=True))[0]
    low, high = np.median(margins[~positive]), np.median(margins[positive])
    probe = ridge(known, (margins - low) / (high - low), 1e-2)

    def angles(directions: Activations) -> np.ndarray:
        radians: np.ndarray = np.arccos((directions @ pole).clip(-1, 1))
        return radians

    nearest = np.quantile(angles(known[~positive]), 0.01)
    widest = np.quantile(angles(known[positive]), 0.99)
    features = {
        "nearest_negative": nearest,
        "widest_positive": widest,
        "probe_accuracy": np.mean((probe(known) > 0.5) == positive),
    }
    kinds = known[positive], known[~positive]
    # The two sides disagree where the sum is a poor description, which is itself evidence.
    for side, rows in ("both", np.ones(len(x), bool)), ("open", gap >= 0), ("close", gap <= 0):
        guessed = _unit(at_gap_zero(x, probes, rows))
        turn, said = angles(guessed), probe(guessed)
        to_positive, to_negative = (
            np.sqrt(2 + 1e-9 - 2 * (kind @ guessed.T).max(0)) for kind in kinds
        )
        found = {
            "angle": turn,
            "turned": turn > _TURNED,
            "past_halfway": turn > (nearest + widest) / 2,
            "past_nearest_negative": turn > nearest,
            "probe_margin": said.clip(-0.5, 1.5),
            "probe_says_false": said < 0.5,
            "closeness_to_negatives": to_positive / (to_positive + to_negative),
            "nearer_a_negative": to_negative < to_positive,
        }
        features |= {f"{side}.{name}": values.mean() for name, values in found.items()}
    return features
