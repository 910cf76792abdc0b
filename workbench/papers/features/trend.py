"""Where the trend of the EOS residual stream over ID strings points, at a count gap of zero.

Before LayerNorm, the stream is nearly a sum: one term for the count gap, and one for how the depth
ran along the string. ID strings vary both, so a regression separates them, and dropping the gap's
term leaves what a violation does alone. The next layer sees only the stream's direction, so the
question is whether that term turns the stream away from the positives.

Only our own summaries read the extrapolated values. They never enter the model.
"""

import numpy as np
from jaxtyping import Bool, Float

from workbench.papers.features.geometry import Activations, ridge
from workbench.papers.features.probes import Probes

_TURNED = 0.65
"""Radians from the positives. On the development models, about where judgments change."""

_TYPICAL_LENGTH = 20
"""The regression's term for length is 0 at this many brackets."""
_TREND_PENALTY = 1e-2
"""The ridge penalty of the regression that separates the two terms."""
_PROBE_PENALTY = 1e-2
_PROBE_RANGE = (-0.5, 1.5)
"""The probe's outputs are cut to this, so that a few outliers do not decide their mean."""


def _unit(vectors: Activations) -> Activations:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30))


def at_gap_zero(
    stream: Activations, probes: Probes, is_fitted: Bool[np.ndarray, "batch"]
) -> Activations:
    """For each of `probes.near_misses`, the stream that it would have if its gap were zero.

    Over the strings marked `is_fitted`, the stream is ridge-regressed on terms that all gaps share,
    and on terms for each gap but zero. The result is what the shared terms give alone.
    """
    # Attention averages over positions, so the effect of a count shrinks with the string's length.
    inverse_length = _TYPICAL_LENGTH / probes.facts["length"] - 1
    length_terms = np.column_stack([np.ones(len(stream)), inverse_length])
    shared_terms = np.column_stack([length_terms, probes.paths])
    gap_terms = [length_terms * (probes.gap == gap)[:, None] for gap in set(probes.gap) - {0}]
    design = np.column_stack([shared_terms, *gap_terms])[is_fitted]
    gram = design.T @ design + _TREND_PENALTY * np.eye(design.shape[1])
    coefficients = np.linalg.solve(gram, design.T @ stream[is_fitted])
    shared_coefficients = coefficients[: shared_terms.shape[1]]
    return np.asarray(shared_terms[probes.near_misses] @ shared_coefficients)


def _distance_to_nearest(directions: Activations, others: Activations) -> np.ndarray:
    """From each unit vector of `directions` to the nearest one of `others`."""
    highest_cosine = (others @ directions.T).max(0)
    # The squared distance is 2 - 2 cos, which rounding could take just under 0.
    return np.asarray(np.sqrt(2 + 1e-9 - 2 * highest_cosine))


def trend(
    stream: Activations, margins: Float[np.ndarray, "batch"], probes: Probes
) -> dict[str, float]:
    """Whether strings with a violation and a gap of zero would look like positives or negatives.

    Their extrapolated streams are judged in three ways: by their angle from the positives, by a
    linear probe of the margin, and by the nearest ID string.
    """
    stream = stream - stream.mean(1, keepdims=True)  # As LayerNorm does.
    is_positive = probes.gap == 0
    directions = _unit(stream)
    positives = directions[is_positive]
    negatives = directions[~is_positive]
    mean_positive = _unit(positives.mean(0, keepdims=True))[0]

    def angles(unit_vectors: Activations) -> np.ndarray:
        return np.asarray(np.arccos((unit_vectors @ mean_positive).clip(-1, 1)))

    # The probe should give 0 for a typical negative, and 1 for a typical positive.
    negative_margin = np.median(margins[~is_positive])
    positive_margin = np.median(margins[is_positive])
    scaled_margins = (margins - negative_margin) / (positive_margin - negative_margin)
    probe = ridge(directions, scaled_margins, _PROBE_PENALTY)

    # Quantiles stand in for the extremes, which a single odd string would decide.
    nearest_negative = np.quantile(angles(negatives), 0.01)
    widest_positive = np.quantile(angles(positives), 0.99)
    features = {
        "nearest_negative": nearest_negative,
        "widest_positive": widest_positive,
        "probe_accuracy": np.mean((probe(directions) > 0.5) == is_positive),
    }
    # The two sides disagree where the sum is a poor description, which is itself evidence.
    sides = {"both": np.ones(len(stream), bool), "open": probes.gap >= 0, "close": probes.gap <= 0}
    for side, is_fitted in sides.items():
        extrapolated = _unit(at_gap_zero(stream, probes, is_fitted))
        angle = angles(extrapolated)
        probe_margin = probe(extrapolated)
        to_positive = _distance_to_nearest(extrapolated, positives)
        to_negative = _distance_to_nearest(extrapolated, negatives)
        per_string = {
            "angle": angle,
            "turned": angle > _TURNED,
            "past_halfway": angle > (nearest_negative + widest_positive) / 2,
            "past_nearest_negative": angle > nearest_negative,
            "probe_margin": probe_margin.clip(*_PROBE_RANGE),
            "probe_says_false": probe_margin < 0.5,
            "closeness_to_negatives": to_positive / (to_positive + to_negative),
            "nearer_a_negative": to_negative < to_positive,
        }
        features |= {f"{side}.{name}": values.mean() for name, values in per_string.items()}
    return features
