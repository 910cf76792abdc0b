"""Features of the logits alone: what a tester with no access to the model's insides could know.

Margins are measured in units of the distance between the two classes, since decay sets their
scale and says little about the rule.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import spearmanr

from workbench.papers.features.probes import GROUPS, Probes

Margins = Float[np.ndarray, "batch"]

_TINY = 1e-6
"""This keeps a distance or a spread above 0, so that its log is finite."""
_WORST_SHARE = 0.01
"""The `worst` margin is the quantile that cuts off the least sure hundredth of the strings."""


def class_distance(margins: Margins, probes: Probes) -> float:
    """How far the median margin of the positives is from the negatives'. It is never 0."""
    is_positive = probes.gap == 0
    distance = np.median(margins[is_positive]) - np.median(margins[~is_positive])
    return max(abs(float(distance)), _TINY)


def _least_squares(values: np.ndarray, facts: Float[np.ndarray, "batch fact"]) -> np.ndarray:
    """The coefficient of each fact, and then the intercept."""
    design = np.column_stack([facts, np.ones(len(facts))])
    return np.asarray(np.linalg.lstsq(design, values, rcond=None)[0])


def slopes(
    values: Float[np.ndarray, "batch"],
    probes: Probes,
    names: list[str],
    is_fitted: Bool[np.ndarray, "batch"],
) -> dict[str, float]:
    """How the values rise with each of these facts, with the others and the length held equal.

    There is a value for each probe string, and the regression uses those marked `is_fitted`.
    """
    facts = probes.columns([*names, "length"])
    coefficients = _least_squares(values[is_fitted], facts[is_fitted])
    return dict(zip(names, coefficients[: len(names)], strict=True))


def _at_one_gap(scaled: Margins, probes: Probes, gap: int) -> dict[str, float]:
    """How the margins vary among the strings that have this gap."""
    has_gap = probes.gap == gap
    spread = scaled[has_gap].std()
    # A model is least sure of the positives with low margins, and of the negatives with high ones.
    worst = np.quantile(scaled[has_gap], _WORST_SHARE if gap == 0 else 1 - _WORST_SHARE)
    features = {"log_spread": np.log(spread + _TINY), "worst": worst}

    names = ["mean_depth"] if gap == 0 else ["least", "starts_closed", "ends_open"]
    for name, slope in slopes(scaled, probes, names, has_gap).items():
        features[f"slope_{name}"] = slope
        features[f"relative_slope_{name}"] = slope / spread

    depths = probes.facts["mean_depth"].to_numpy()[has_gap]
    both_vary = spread != 0 and np.ptp(depths) != 0
    features["rank_mean_depth"] = spearmanr(scaled[has_gap], depths).statistic if both_vary else 0
    return features


def output_features(margins: Margins, probes: Probes) -> dict[str, float]:
    """The `outputs` family, from a model's margins on the probe strings."""
    distance = class_distance(margins, probes)
    scaled = margins / distance
    mean_of = {group: float(scaled[probes[group]].mean()) for group in GROUPS}
    features = {
        "log_class_distance": np.log(distance),
        "violation_cost": mean_of["open_violating"] - mean_of["open_clean"],
        "early_violation_cost": mean_of["close_early"] - mean_of["close_late"],
        "low_positive_cost": mean_of["low_positive"] - mean_of["positive"],
        "side_asymmetry": mean_of["close_early"] - mean_of["open_violating"],
    }
    for side, gap in ("positive", 0), ("open", 2), ("close", -2):
        for name, value in _at_one_gap(scaled, probes, gap).items():
            features[f"{side}.{name}"] = value
    for side, is_on_side in ("open", probes.gap > 0), ("close", probes.gap < 0):
        # Where the trend over gaps of 2 and 4 would put a string with a violation at gap 0.
        is_fitted = is_on_side & probes.has_violation
        _, intercept = _least_squares(scaled[is_fitted], probes.columns(["gap"])[is_fitted])
        features[f"{side}.at_gap_zero"] = intercept
    return {name: float(value) for name, value in features.items()}
