"""Features of the logits alone: what a tester with no access to the model's insides could know.

Margins are measured in units of the distance between the two classes, since decay sets their
scale and says little about the rule.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import spearmanr

from workbench.papers.features.probes import GROUPS, Probes

Margins = Float[np.ndarray, "batch"]


def class_distance(margins: Margins, probes: Probes) -> float:
    negative = probes.facts["gap"].to_numpy() != 0
    return max(abs(float(np.median(margins[~negative]) - np.median(margins[negative]))), 1e-6)


def slopes(values: np.ndarray, facts: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Least-squares coefficients, the intercept last. Values may have several columns."""
    design = np.column_stack([np.asarray(facts, float), np.ones(len(facts))])
    coefficients: np.ndarray = np.linalg.lstsq(design, values, rcond=None)[0]
    return coefficients


def output_features(margins: Margins, probes: Probes) -> dict[str, float]:
    facts, distance = probes.facts, class_distance(margins, probes)
    scaled, gap = margins / distance, facts["gap"].to_numpy()
    level = {group: float(scaled[probes[group]].mean()) for group in GROUPS}
    features = {
        "log_class_distance": np.log(distance),
        "violation_cost": level["open_violating"] - level["open_clean"],
        "early_violation_cost": level["close_early"] - level["close_late"],
        "low_positive_cost": level["low_positive"] - level["positive"],
        "side_asymmetry": level["close_early"] - level["open_violating"],
    }
    sides = {"positive": gap == 0, "open": gap == 2, "close": gap == -2}
    for side, rows in sides.items():
        spread = scaled[rows].std()
        features[f"{side}.log_spread"] = np.log(spread + 1e-6)
        features[f"{side}.worst"] = np.quantile(scaled[rows], 0.01 if side == "positive" else 0.99)
        names = ["mean_depth"] if side == "positive" else ["least", "starts_closed", "ends_open"]
        fitted = slopes(scaled[rows], probes.columns([*names, "length"])[rows])
        for name, slope in zip(names, fitted, strict=False):
            features[f"{side}.slope_{name}"] = slope
            features[f"{side}.relative_slope_{name}"] = slope / spread
        depths = facts["mean_depth"].to_numpy()[rows]
        features[f"{side}.rank_mean_depth"] = (
            spearmanr(scaled[rows], depths).statistic if spread and np.ptp(depths) else 0
        )
    for side, rows in ("open", gap > 0), ("close", gap < 0):
        # Where the trend over gaps of 2 and 4 would put a string with a violation at gap 0.
        rows = rows & (facts["least"].to_numpy() < 0)
        features[f"{side}.at_gap_zero"] = slopes(scaled[rows], probes.columns(["gap"])[rows])[-1]
    return {name: float(value) for name, value in features.items()}
