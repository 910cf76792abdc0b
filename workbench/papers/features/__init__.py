"""The hand-built forecast features for brackets. `forecasting/` takes them like a user's own."""

from functools import partial
from typing import Any

from workbench.data.dataset import Dataset
from workbench.forecasting.features import Features
from workbench.papers.features.meanings import meaning
from workbench.papers.features.probes import Probes, choose_probes

FEATURES_VERSION = 2
"""Raise this with any change to the features' values: it is part of the cache key."""
DEVELOPMENT_SEEDS = (365, 495, 109)
"""The only init seeds that features and estimator were chosen on. That choice is frozen."""
HELD_OUT_SEEDS = (92, 105)


def model_features(model: Any, probes: Probes) -> dict[str, float]:
    """`read_features`, imported only when a model is read, since it needs torch."""
    from workbench.papers.features.families import read_features

    return read_features(model, probes)


def bracket_features(data: Dataset) -> Features:
    """The hand-built features, measured on strings chosen from this data set."""
    probes = choose_probes(data)
    return Features(
        partial(model_features, probes=probes),
        key=(FEATURES_VERSION, probes.fingerprint),
        meaning=meaning,
        families={
            "outputs": ("outputs.",),
            "internals": ("internals.",),
            "both": ("internals.", "outputs."),
        },
        baselines={"attention statistics": "blind."},
        design_seeds=(DEVELOPMENT_SEEDS, HELD_OUT_SEEDS),
        calibrate=False,
    )
