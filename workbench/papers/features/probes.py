"""ID strings sorted into groups that pull the rules' ingredients apart.

A string's *depth* at a position is its opens so far minus its closes. Its *gap* is the depth at
its end, and a *violation* is a position where the depth is below zero. A *positive* has gap zero.

No ID string has a violation with equal counts. But among the negatives, some have a violation and
some do not at the same count gap, and among the positives some come nearer to a violation.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.linalg import orth

from workbench.data.dataset import Dataset
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.tasks import brackets

OPEN, CLOSE = brackets.alphabet.encode(["()"])[0, 1:3].tolist()  # The two ids after BOS.


class Group(NamedTuple):
    condition: str
    """A query on the columns of `describe`."""
    max_strings: int


GROUPS = {
    "positive": Group("gap == 0", max_strings=300),
    "low_positive": Group("gap == 0 and mean_depth < 1.3", max_strings=100),
    "open_clean": Group("gap == 2 and least >= 0", max_strings=150),
    "open_violating": Group("gap == 2 and least < 0", max_strings=300),
    "close_late": Group("gap == -2 and violating < 0.25", max_strings=150),
    "close_early": Group("gap == -2 and violating >= 0.25", max_strings=200),
    "open_far": Group("gap == 4", max_strings=100),
    "close_far": Group("gap == -4", max_strings=100),
}
_MIN_GROUP_SIZE = 5
"""The mean over fewer strings would say little about a group."""
_USUALLY_ENOUGH = 20_000
"""Describing a whole training set is slow, and this many strings usually fill every group."""


class Bases(NamedTuple):
    """Orthonormal bases of some facts about the probe strings. Each has a row for each string."""

    length: np.ndarray
    counts: np.ndarray
    """The length, and for each count gap an offset and a slope in length."""
    counts_and_violations: np.ndarray
    counts_and_first_symbol: np.ndarray


def _depths(tokens: Int[np.ndarray, "batch pos"]) -> Int[np.ndarray, "batch pos"]:
    """The depth at each position. From EOS on, it stays at the string's gap."""
    steps = (tokens == OPEN).astype(np.int8) - (tokens == CLOSE)
    return steps.cumsum(1, dtype=np.int16)


def describe(tokens: Int[np.ndarray, "batch pos"]) -> pd.DataFrame:
    """A row per string: its `length`, its `gap`, and how it starts and ends.

    `least` is its lowest depth, and `violating` the share of its brackets that are violations.
    """
    is_bracket = tokens >= OPEN  # The special tokens have lower ids than the brackets.
    depth = _depths(tokens)
    length = is_bracket.sum(1)
    return pd.DataFrame(
        {
            "length": length,
            "gap": depth[:, -1].astype(int),
            "least": depth.min(1).astype(int),
            "mean_depth": (depth * is_bracket).sum(1) / np.maximum(length, 1),
            "violating": ((depth < 0) & is_bracket).sum(1) / np.maximum(length, 1),
            # BOS is at position 0, so the brackets are at 1 to `length`.
            "starts_closed": tokens[:, 1] == CLOSE,
            "ends_open": tokens[np.arange(len(tokens)), length] == OPEN,
        }
    )


@dataclass(frozen=True, eq=False)
class Probes:
    """The strings that a forecast may run. Refuses any on which the two rules disagree."""

    strings: list[str]
    groups: np.ndarray
    """The name of each string's group. A string that is in two groups is listed twice."""
    validation: list[str]
    """The ID validation set, which the authors' predictors use."""
    alphabet: Alphabet = brackets.alphabet

    def __post_init__(self) -> None:
        facts = describe(self.alphabet.encode(self.strings + self.validation))
        if ((facts["gap"] == 0) & (facts["least"] < 0)).any():
            raise WorkbenchError("A forecast may read only ID strings, but one of these is OOD.")

    def __getitem__(self, group: str) -> Bool[np.ndarray, "_"]:
        """Which strings are in the group of this name."""
        mask: np.ndarray = self.groups == group
        return mask

    @cached_property
    def tokens(self) -> Int[np.ndarray, "_ pos"]:
        return self.alphabet.encode(self.strings)

    @cached_property
    def facts(self) -> pd.DataFrame:
        """A row for each string, as `describe` gives it."""
        return describe(self.tokens)

    @cached_property
    def gap(self) -> Int[np.ndarray, "_"]:
        """Each string's opens minus its closes."""
        return np.asarray(self.facts["gap"])

    @cached_property
    def has_violation(self) -> Bool[np.ndarray, "_"]:
        return np.asarray(self.facts["least"] < 0)

    def columns(self, names: list[str]) -> Float[np.ndarray, "_ _"]:
        """Some of `facts`, without the cost of indexing a table for every model."""
        return np.column_stack([self._arrays[name] for name in names])

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: self.facts[name].to_numpy(float) for name in self.facts}

    @cached_property
    def violations_and_others(self) -> tuple[Bool[np.ndarray, "_ pos"], Bool[np.ndarray, "_ pos"]]:
        """Two masks over token positions: of the violations, and of the other brackets."""
        is_bracket = self.tokens >= OPEN
        is_below_zero = _depths(self.tokens) < 0
        return is_bracket & is_below_zero, is_bracket & ~is_below_zero

    @cached_property
    def near_misses(self) -> Bool[np.ndarray, "_"]:
        """Which strings have a violation, and would have equal counts with one bracket flipped."""
        return np.asarray(self.has_violation & (np.abs(self.gap) == 2))

    @cached_property
    def paths(self) -> Float[np.ndarray, "_ _"]:
        """For each string, some numbers that say how its depth runs."""
        depth = _depths(self.tokens)
        is_bracket = self.tokens >= OPEN
        is_violation, _ = self.violations_and_others
        length = self.facts["length"].to_numpy()
        violating_share = self.facts["violating"].to_numpy()
        # Depth divided by position is what a head with uniform attention would see.
        positions = np.maximum(np.arange(depth.shape[1]), 1)

        def mean_over_brackets(values: np.ndarray) -> np.ndarray:
            return np.asarray((values * is_bracket).sum(1) / length)

        earliness_of_violations = (is_violation / positions).sum(1) / np.log(length + 1)
        return np.column_stack(
            [
                violating_share,
                violating_share**2,
                violating_share**0.5,
                mean_over_brackets(depth == 0),
                mean_over_brackets(depth.clip(min=0) / positions),
                mean_over_brackets(depth.clip(max=0) / positions),
                earliness_of_violations,
                self.facts["starts_closed"],
            ]
        )

    @cached_property
    def bases(self) -> Bases:
        """Bases for regressions: what projecting on a basis leaves, its facts do not explain."""
        facts = self.facts
        one_hot_gaps = pd.get_dummies(facts["gap"]).drop(columns=0)  # Gap 0 is the reference.
        length_terms = [np.ones(len(facts)), facts["length"]]
        count_terms = [*length_terms, one_hot_gaps, one_hot_gaps.mul(facts["length"], axis=0)]
        violation_terms = [facts["violating"], facts["least"], facts["least"] < 0]

        def basis(*columns: Any) -> np.ndarray:
            return np.asarray(orth(np.column_stack(columns).astype(float)))

        return Bases(
            length=basis(*length_terms),
            counts=basis(*count_terms),
            counts_and_violations=basis(*count_terms, *violation_terms),
            counts_and_first_symbol=basis(*count_terms, facts["starts_closed"]),
        )

    @cached_property
    def fingerprint(self) -> str:
        text = "\n".join([*self.strings, *self.groups, *self.validation])
        return hashlib.sha256(text.encode()).hexdigest()


def choose_probes(data: Dataset) -> Probes:
    """The first training strings of each group. A training set that leaves a group too small is
    refused."""
    train = data.train
    facts = describe(train.take(range(min(len(train), _USUALLY_ENOUGH))).tokens)
    strings: list[str] = []
    groups: list[str] = []
    for name, (condition, max_strings) in GROUPS.items():
        rows = facts.query(condition).index[:max_strings]
        if len(rows) < max_strings and len(facts) < len(train):
            # The first strings did not fill this group, so the whole training set is described.
            facts = describe(train.tokens)
            rows = facts.query(condition).index[:max_strings]
        if len(rows) < _MIN_GROUP_SIZE:
            raise WorkbenchError(
                f"The training set is too small for forecasting: only {len(rows)} strings have "
                f"{condition}."
            )
        strings += [train.strings[row] for row in rows]
        groups += [name] * len(rows)
    return Probes(strings, np.array(groups), data.id.strings, (data.task or brackets).alphabet)
