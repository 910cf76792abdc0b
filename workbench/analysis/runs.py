"""The columns that say which run a row is about."""

import pandas as pd

from workbench.population.population import Population

SETTINGS = ["n_layers", "n_heads", "weight_decay", "init_seed", "shuffle_seed"]


def settings_of(pop: Population) -> list[str]:
    """The columns that tell runs apart: the model's settings, then the two seeds."""
    return [*SETTINGS[:2], *["hidden"] * ("hidden" in pop.runs), *SETTINGS[2:]]


def base(pop: Population) -> pd.DataFrame:
    """A row per run: its id, settings, final accuracies and rule."""
    return pop.runs[["run_id", *settings_of(pop), "id_accuracy", "ood_accuracy", "rule"]].copy()


def change(after: pd.Series, before: pd.Series) -> pd.Series:
    """A difference of accuracies, rounded so that equal counts of strings tie in rank tests."""
    return (after - before).round(12)
