"""The columns that say which run a row is about."""

import pandas as pd

from workbench.population.population import Population
from workbench.store.spec import SEEDS

_RESULTS_AND_ORIGIN = ("id_accuracy", "ood_accuracy", "rule", "learned", "parents", "source")


def settings_of(pop: Population) -> list[str]:
    """The columns that tell runs apart: the settings, then the two seeds."""
    return [*pop.settings, *SEEDS]


def base(pop: Population) -> pd.DataFrame:
    """A copy of the columns of `pop.runs` that most tables start from.

    They are each run's id, settings, seeds, final results and parents, and the user's own columns.
    """
    present = [name for name in (*_RESULTS_AND_ORIGIN, *pop.measured) if name in pop.runs]
    return pop.runs[["run_id", *settings_of(pop), *present]].copy()


def setting_numbers(runs: pd.DataFrame, settings: list[str]) -> pd.Series:
    """Number the rows, so that rows which are equal in all of these columns share a number."""
    if not settings:
        return pd.Series(0, index=runs.index)
    return runs.groupby(settings, dropna=False).ngroup()


def change(after: pd.Series, before: pd.Series) -> pd.Series:
    """A difference of accuracies, rounded so that equal counts of strings tie in rank tests."""
    return (after - before).round(12)


def shares_strings(pop: Population) -> bool:
    """Whether all the runs have one data set. The runs of joined folders may not."""
    return len({source.fingerprint for source in pop.sources}) == 1
