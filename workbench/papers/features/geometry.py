"""How one site's activations at EOS are arranged over the groups of ID strings."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from workbench.papers.features.outputs import slopes
from workbench.papers.features.probes import GROUPS, Probes

Activations = Float[np.ndarray, "_ _"]
"""A row for each string."""

# Ridge penalties, as shares of the total variance. They are large on purpose: a faint trace of
# violations is in nearly every model, and a probe should find only a strong trace.
_VIOLATION_PROBE_PENALTY = 0.05
_NEGATIVE_PROBE_PENALTY = 0.01
_AXES_PENALTY = 1e-2
"""This keeps coordinates finite where the two kinds of negative lie in nearly one direction."""
_TINY = 1e-30
"""This keeps a regression solvable where the activations do not vary at all."""


class _Axes(NamedTuple):
    """The positives' mean activation, and the steps from it to the two kinds of negative."""

    origin: np.ndarray
    toward_open: np.ndarray
    """To the strings with two extra opens and no violation."""
    toward_close: np.ndarray
    """To the strings with two extra closes that violate early."""


def _axes(activations: Activations, probes: Probes) -> _Axes:
    origin = activations[probes["positive"]].mean(0)
    toward_open = activations[probes["open_clean"]].mean(0) - origin
    toward_close = activations[probes["close_early"]].mean(0) - origin
    return _Axes(origin, toward_open, toward_close)


def _violation_shift(activations: Activations, probes: Probes, axes: _Axes) -> dict[str, float]:
    """Where a violation moves the representation, against where each kind of negative lies.

    A model that rejects close-heavy strings for their violations, and not for their counts, moves
    open-heavy strings with a violation the same way.
    """
    origin, toward_open, toward_close = axes
    open_length = np.linalg.norm(toward_open)
    close_length = np.linalg.norm(toward_close)
    shift = activations[probes["open_violating"]].mean(0) - origin - toward_open
    shift_length = np.linalg.norm(shift)
    between_violating_kinds = (toward_open + shift + toward_close) / 2
    return {
        "sides_cosine": toward_open @ toward_close / (open_length * close_length),
        "sides_log_ratio": np.log(open_length / close_length),
        "violation_shift": float(shift_length / close_length),
        "violation_toward_close": shift @ toward_close / close_length**2,
        "violation_cosine": shift @ toward_close / (shift_length * close_length),
        "violating_off_line": float(np.linalg.norm(between_violating_kinds) / close_length),
    }


def _coordinates(activations: Activations, probes: Probes, axes: _Axes) -> dict[str, float]:
    """Where other groups lie on the two axes, by ridge regression.

    The positives are at 0. An axis's end is just under 1, or lower if the axis is short or the two
    nearly align.
    """
    directions = np.column_stack([axes.toward_open, axes.toward_close])
    gram = directions.T @ directions
    gram += np.eye(2) * (_AXES_PENALTY * gram.trace() + _TINY)
    projections = (activations - axes.origin) @ directions
    as_open, as_close = np.linalg.solve(gram, projections.T)
    return {
        "violating_as_close": as_close[probes["open_violating"]].mean(),
        "violating_as_open": as_open[probes["open_violating"]].mean(),
        "late_as_close": as_close[probes["close_late"]].mean(),
        "low_positive_as_close": as_close[probes["low_positive"]].mean(),
        "far_as_close": as_close[probes["close_far"]].mean(),
    }


def _pulls(activations: Activations, probes: Probes, axes: _Axes) -> dict[str, float]:
    """For each fact about a string, the regression slope of its place on the `toward_close` axis.

    Each slope holds the length and the other facts equal. Strings with extra opens, with extra
    closes and with equal counts are fitted separately.
    """
    close_length = np.linalg.norm(axes.toward_close)
    along_axis = (activations - axes.origin) @ axes.toward_close / close_length**2
    facts_of_negatives = ["mean_depth", "starts_closed", "ends_open", "gap"]
    features = {}
    for side, is_on_side, names in (
        ("open", probes.gap > 0, facts_of_negatives),
        ("close", probes.gap < 0, facts_of_negatives),
        ("positive", probes.gap == 0, ["mean_depth"]),
    ):
        for name, slope in slopes(along_axis, probes, names, is_on_side).items():
            features[f"{side}.pull_of_{name}"] = slope
    return features


def ridge(
    activations: Activations, target: np.ndarray, penalty: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a ridge regression, and return the function that applies it to new activations.

    The penalty is a share of the activations' total variance.
    """
    centre = activations.mean(0)
    gram = (activations - centre).T @ (activations - centre)
    gram += np.eye(len(gram)) * (penalty * gram.trace() + _TINY)
    weights = np.linalg.solve(gram, (activations - centre).T @ target.astype(float))
    return lambda new: (new - centre) @ weights + target.mean()


def _violation_probe_accuracy(activations: Activations, probes: Probes) -> float:
    """A probe's accuracy at finding violations, among the strings with a gap of 2.

    The probe is fitted on every other such string, and tested on the rest.
    """
    rows = np.flatnonzero(probes.gap == 2)
    fit_rows = rows[0::2]
    test_rows = rows[1::2]
    probe = ridge(activations[fit_rows], probes.has_violation[fit_rows], _VIOLATION_PROBE_PENALTY)
    says_violation = probe(activations[test_rows]) > 0.5
    return float(np.mean(says_violation == probes.has_violation[test_rows]))


def _negative_probes(activations: Activations, probes: Probes) -> dict[str, float]:
    """How much a violation excites a probe that tells one kind of negative from the positives."""
    features = {}
    for side, gap in ("open", 2), ("close", -2):
        is_negative = probes.gap == gap
        is_fitted = is_negative | (probes.gap == 0)
        probe = ridge(activations[is_fitted], is_negative[is_fitted], _NEGATIVE_PROBE_PENALTY)
        outputs = probe(activations)
        mean_of = {group: outputs[probes[group]].mean() for group in GROUPS}
        features[f"{side}_probe.violation"] = mean_of["open_violating"] - mean_of["open_clean"]
        features[f"{side}_probe.early_violation"] = mean_of["close_early"] - mean_of["close_late"]
    return features


def _variance_shares(activations: Activations, probes: Probes) -> dict[str, float]:
    """Of the variance that length leaves, the share that the counts explain, and the further
    shares that violations or the first bracket do."""
    centred = activations - activations.mean(0)

    def unexplained(basis: np.ndarray) -> np.floating:
        """The sum of squares left after a regression on this basis, which is orthonormal."""
        return np.float64(np.square(centred).sum() - np.square(basis.T @ centred).sum())

    bases = probes.bases
    beyond_length = unexplained(bases.length)
    beyond_counts = unexplained(bases.counts)
    by_violations = beyond_counts - unexplained(bases.counts_and_violations)
    by_first_symbol = beyond_counts - unexplained(bases.counts_and_first_symbol)
    return {
        "share_of_counts": float(1 - beyond_counts / beyond_length),
        "share_of_violations": float(by_violations / beyond_length),
        "share_of_first_symbol": float(by_first_symbol / beyond_length),
    }


def geometry(activations: Activations, probes: Probes) -> dict[str, float]:
    """Every feature of one site, from its activations on the probe strings."""
    axes = _axes(activations, probes)
    return {
        **_violation_shift(activations, probes, axes),
        **_coordinates(activations, probes, axes),
        **_pulls(activations, probes, axes),
        "violation_probe": _violation_probe_accuracy(activations, probes),
        **_negative_probes(activations, probes),
        **_variance_shares(activations, probes),
    }
