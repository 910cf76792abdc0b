"""Levels are told apart by their names, so two with one name would lose runs from a figure."""

import numpy as np
import pandas as pd
import pytest

from workbench.viz.levels import levels


def names_of(values):
    found = levels(pd.DataFrame({"column": values}), "column")
    assert sum(len(level.rows) for level in found) == len(values)
    return [level.name for level in found]


def test_ranges_of_large_seeds_are_named_in_full():
    names = names_of(range(100_000, 100_020))
    assert names[0] == "100000 to 100003"
    assert names[-1] == "100016 to 100019"


def test_ranges_of_fractions_get_only_the_digits_that_they_need():
    assert names_of(np.arange(1, 21) / 3)[0] == "0.3333 to 1.333"
    assert names_of(1 + np.arange(1, 21) / 1e6)[0] == "1.000001 to 1.000004"


@pytest.mark.parametrize(
    "values",
    [
        ["unknown", "known", None],
        ["all others"] * 2 + list("abcdefghijklmn"),
        [*range(20), np.inf],
        list(2**62 + np.arange(20)),
    ],
)
def test_no_two_levels_share_a_name(values):
    names = names_of(values)
    assert len(set(names)) == len(names) > 1
