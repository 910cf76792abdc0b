"""The rows of the tables that stand under figures."""

from collections.abc import Sequence

import pandas as pd

from workbench.population.population import Population
from workbench.report.plates import plain
from workbench.viz.levels import split_panels
from workbench.viz.theme import written

Groups = dict[str, pd.DataFrame]
"""Rows about runs, under the name that the page gives to each group."""


def grouped(pop: Population, by: Sequence[str], table: pd.DataFrame | None = None) -> Groups:
    """The rows of `table`, by default `pop.runs`, divided as a figure's panels would be."""
    panels = split_panels(pop, list(dict.fromkeys(by)), table)
    return {plain(name) or "all runs": rows for name, rows in panels.items()}


def with_labels(pop: Population, table: pd.DataFrame) -> pd.DataFrame:
    """The table, with its rules and head types written as the figures write them."""
    table = table.copy()
    for column in table.columns.intersection(["rule", "settled_rule", "head_type"]):
        table[column] = [written(name, pop.task) for name in table[column]]
    return table


def per_run(pop: Population, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Each run's id, the settings that vary, and those of these columns that the table has.

    `rule` is left out for a task that has no rules.
    """
    wanted = dict.fromkeys(["run_id", *pop.factors, *columns])
    table = with_labels(pop, table[[name for name in wanted if name in table]])
    return table if pop.task.has_rules else table.drop(columns="rule", errors="ignore")
