"""The columns that say which run a row is about."""

import pandas as pd

from workbench.population.population import Population
from workbench.store.spec import SEEDS


def settings_of(pop: Population) -> list[str]:
    """The columns that tell runs apart: the settings, then the two seeds."""
    return [*pop.settings, *SEEDS]


def base(pop: Population) -> pd.DataFrame:
    """A row per run: its id, settings, final results, parents, and the user's own columns."""
    rest = ("id_accuracy", "ood_accuracy", "rule", "learned", "parents", "source", *pop.measured)
    return pop.runs[["run_id", *settings_of(pop), *(n for n in rest if n in pop.runs)]].copy()


def setting_numbers(runs: pd.DataFrame, settings: list[str]) -> pd.Series:
    """A number per row that is the same for rows that are equal in all of these columns."""
    if not settings:
        return pd.Series(0, runs.index)
    return runs.groupby(settings, dropna=False).ngroup()


def change(after: pd.Series, before: pd.Series) -> pd.Series:
    """A difference of accuracies, rounded so that equal counts of strings tie in rank tests."""
    return (after - before).round(12)


def shares_strings(pop: Population) -> bool:
    """Whether the runs have one data set. Those of joined folders may not."""
    return len({source.fingerprint for source in pop.sources}) == 1
