"""The FIRST-SYMBOL shortcut through training."""

import numpy as np
import pandas as pd

from workbench.analysis.dynamics import trajectories
from workbench.analysis.runs import base
from workbench.data.behaviour import CONVERGED, FOLLOWS_LATER_RULE
from workbench.errors import WorkbenchError
from workbench.population.population import Population
from workbench.tasks.brackets.rules import first_symbol

BAND = 0.01
"""Half the width of the paper's band of accuracies that look like FIRST-SYMBOL."""


def first_symbol_accuracy(pop: Population) -> float:
    """The OOD accuracy of FIRST-SYMBOL itself on this population's strings."""
    return float(np.mean([not first_symbol(string) for string in pop.data.ood.strings]))


def in_band(pop: Population, ood_accuracy: pd.Series) -> pd.Series:
    return (ood_accuracy - first_symbol_accuracy(pop)).abs().round(9) <= BAND


def first_symbol_phases(pop: Population) -> pd.DataFrame:
    """How many evaluations of each run follow FIRST-SYMBOL on OOD strings.

    `n_following` counts those with ID accuracy of 99% whose judgments agree with the rule, from
    `first_seen` to `last_seen`. `n_in_band` counts by accuracy instead, as the paper had to, and
    `n_following_early` drops the demand on ID accuracy.
    """
    if "first-symbol" not in pop.task.later_rules:
        raise WorkbenchError(f"FIRST-SYMBOL is a rule of brackets, not of {pop.task.name!r}.")
    steps = trajectories(pop)
    converged = steps["id_accuracy"] >= CONVERGED
    agrees = steps["first_symbol_agreement"] >= FOLLOWS_LATER_RULE
    groups = steps.assign(
        following=converged & agrees,
        band=converged & in_band(pop, steps["ood_accuracy"]),
        agrees=agrees,
        when=steps["examples_seen"].where(converged & agrees),
    ).groupby("run_id", as_index=False)
    counts = groups.agg(
        n_following=("following", "sum"),
        first_seen=("when", "min"),
        last_seen=("when", "max"),
        n_in_band=("band", "sum"),
        n_following_early=("agrees", "sum"),
    )
    return base(pop).merge(counts, on="run_id")
