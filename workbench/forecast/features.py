"""Every model's features, kept in the population's `derived/` folder."""

from typing import Any

import pandas as pd

from workbench.papers.features.probes import Probes, choose_probes
from workbench.population import derived
from workbench.population.each_model import map_models
from workbench.population.population import Population
from workbench.population.store import WEIGHTS

FEATURES_VERSION = 2
"""Raise this with any change to what `interpret.features` computes: it is part of the cache key."""


def feature_keys(pop: Population, probes: Probes) -> dict[str, str]:
    """By run: a hash of the weights, the head count, the strings and the features' version."""
    stored = (pop.stored(run_id) for run_id in pop.runs["run_id"])
    return {
        run.spec.run_id: derived.key_of(
            FEATURES_VERSION, probes.fingerprint, run.info["files"][WEIGHTS], run.spec.model.n_heads
        )
        for run in stored
    }


def forecast_features(
    pop: Population, *, workers: int | None = None, progress: bool = True
) -> pd.DataFrame:
    """A row per run and a column per feature. What is not cached yet is computed and cached."""
    pop.require_attention("A forecast")
    probes, store = choose_probes(pop.data), pop.store
    keys = feature_keys(pop, probes)
    rows = {run_id: derived.load(store, "features", key) for run_id, key in keys.items()}

    def compute(run_id: str, model: Any) -> dict[str, float]:
        from workbench.papers.features import model_features

        features = model_features(model, probes, blind=True)
        derived.save(store, "features", keys[run_id], features)
        return features

    if absent := [run_id for run_id, row in rows.items() if row is None]:
        derived.warn_if_read_only(store)
        options: dict[str, Any] = {"workers": workers, "progress": progress}
        rows |= map_models(pop.select(absent), compute, label="Forecast features", **options)
    return pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="run_id"))
