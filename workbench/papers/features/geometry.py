"""How one site's activations at EOS are arranged over the groups of ID strings."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from workbench.papers.features.outputs import slopes
from workbench.papers.features.probes import Probes

Activations = Float[np.ndarray, "_ _"]


def _placement(x: Activations, probes: Probes) -> dict[str, float]:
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
            names, slopes(along[rows], probes.columns([*names, "length"])[rows]), strict=False
        ):
            features[f"{side}.pull_of_{name}"] = slope
    rows = gap == 0
    features["positive.pull_of_mean_depth"] = slopes(
        along[rows], probes.columns(["mean_depth", "length"])[rows]
    )[0]
    return features


def ridge(x: Activations, target: np.ndarray, penalty: float) -> Callable[[np.ndarray], np.ndarray]:
    """A linear probe. The penalty is relative to the activations' variance, and large on purpose:
    a faint trace of violations is in nearly every model."""
    centre = x.mean(0)
    gram = (x - centre).T @ (x - centre)
    gram += np.eye(len(gram)) * (penalty * gram.trace() + 1e-30)
    weights = np.linalg.solve(gram, (x - centre).T @ target.astype(float))
    return lambda new: (new - centre) @ weights + target.mean()


def _probes(x: Activations, probes: Probes) -> dict[str, float]:
    """Can a violation be read off at a fixed gap? Do the probes for negatives fire on one?"""
    gap, violated = probes.facts["gap"].to_numpy(), probes.facts["least"].to_numpy() < 0
    fit, test = (np.flatnonzero(gap == 2)[start::2] for start in (0, 1))
    said = ridge(x[fit], violated[fit], 0.05)(x[test]) > 0.5
    features = {"violation_probe": float(np.mean(said == violated[test]))}
    for side, negative in ("open", gap == 2), ("close", gap == -2):
        rows = negative | (gap == 0)
        output = ridge(x[rows], negative[rows], 0.01)(x)
        for name, more, less in (
            ("violation", "open_violating", "open_clean"),
            ("early_violation", "close_early", "close_late"),
        ):
            features[f"{side}_probe.{name}"] = (
                output[probes[more]].mean() - output[probes[less]].mean()
            )
    return features


def _variance_shares(x: Activations, probes: Probes) -> dict[str, float]:
    """How much of the representation the counts explain, and how much more violations do."""
    centred = x - x.mean(0)
    total, beyond_counts, beyond_nesting, beyond_first = (
        np.square(centred).sum() - np.square(basis.T @ centred).sum() for basis in probes.bases
    )
    return {
        "share_of_counts": 1 - beyond_counts / total,
        "share_of_violations": (beyond_counts - beyond_nesting) / total,
        "share_of_first_symbol": (beyond_counts - beyond_first) / total,
    }


def geometry(x: Activations, probes: Probes) -> dict[str, float]:
    return {**_placement(x, probes), **_probes(x, probes), **_variance_shares(x, probes)}
