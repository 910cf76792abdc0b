"""ID strings sorted into groups that pull the rules' ingredients apart.

No ID string has a violation with equal counts. But among the negatives, some have a violation and
some do not at the same count gap, and among the positives some come closer to one than others.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.linalg import orth

from workbench.data.dataset import Dataset
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.tasks import brackets

OPEN, CLOSE = brackets.alphabet.encode(["()"])[0, 1:3].tolist()
GROUPS = {
    "positive": ("gap == 0", 300),
    "low_positive": ("gap == 0 and mean_depth < 1.3", 100),
    "open_clean": ("gap == 2 and least >= 0", 150),
    "open_violating": ("gap == 2 and least < 0", 300),
    "close_late": ("gap == -2 and violating < 0.25", 150),
    "close_early": ("gap == -2 and violating >= 0.25", 200),
    "open_far": ("gap == 4", 100),
    "close_far": ("gap == -4", 100),
}
"""Each group's condition, and the most strings that it takes."""
_USUALLY_ENOUGH = 20_000


def _depths(tokens: Int[np.ndarray, "batch pos"]) -> Int[np.ndarray, "batch pos"]:
    steps = (tokens == OPEN).astype(np.int8) - (tokens == CLOSE)
    return steps.cumsum(1, dtype=np.int16)


def describe(tokens: Int[np.ndarray, "batch pos"]) -> pd.DataFrame:
    """A row per string: its count gap, least and mean depth, share of violations, and its ends."""
    symbols, depth = tokens >= OPEN, _depths(tokens)
    length = symbols.sum(1)
    return pd.DataFrame(
        {
            "length": length,
            "gap": depth[:, -1].astype(int),
            "least": depth.min(1).astype(int),
            "mean_depth": (depth * symbols).sum(1) / np.maximum(length, 1),
            "violating": ((depth < 0) & symbols).sum(1) / np.maximum(length, 1),
            "starts_closed": tokens[:, 1] == CLOSE,
            "ends_open": tokens[np.arange(len(tokens)), length] == OPEN,
        }
    )


@dataclass(frozen=True, eq=False)
class Probes:
    """The strings that a forecast may run. Refuses any on which the two rules disagree."""

    strings: list[str]
    groups: np.ndarray
    validation: list[str]
    """The ID validation set, which the authors' predictors use."""
    alphabet: Alphabet = brackets.alphabet

    def __post_init__(self) -> None:
        facts = describe(self.alphabet.encode(self.strings + self.validation))
        if ((facts["gap"] == 0) & (facts["least"] < 0)).any():
            raise WorkbenchError("A forecast may read only ID strings, but one of these is OOD.")

    def __getitem__(self, group: str) -> Bool[np.ndarray, "_"]:
        mask: np.ndarray = self.groups == group
        return mask

    @cached_property
    def tokens(self) -> Int[np.ndarray, "_ pos"]:
        return self.alphabet.encode(self.strings)

    @cached_property
    def facts(self) -> pd.DataFrame:
        return describe(self.tokens)

    def columns(self, names: list[str]) -> Float[np.ndarray, "_ _"]:
        """Some of `facts`, without the cost of indexing a table for every model."""
        return np.column_stack([self._arrays[name] for name in names])

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: self.facts[name].to_numpy(float) for name in self.facts}

    @cached_property
    def violations(self) -> tuple[Bool[np.ndarray, "_ pos"], Bool[np.ndarray, "_ pos"]]:
        """The token positions that are violations, and the other brackets."""
        symbols, below = self.tokens >= OPEN, _depths(self.tokens) < 0
        return symbols & below, symbols & ~below

    @cached_property
    def near_misses(self) -> Bool[np.ndarray, "_"]:
        """The strings with a violation that are one bracket from equal counts."""
        mask: np.ndarray = self.facts.eval("least < 0 and abs(gap) == 2").to_numpy()
        return mask

    @cached_property
    def paths(self) -> Float[np.ndarray, "_ _"]:
        """How each string's depth runs. Depth over position is what even attention would see."""
        depth, symbols = _depths(self.tokens), self.tokens >= OPEN
        length, share = self.facts["length"].to_numpy(), self.facts["violating"].to_numpy()
        places = np.maximum(np.arange(depth.shape[1]), 1)
        means = (
            (values * symbols).sum(1) / length
            for values in (depth == 0, depth.clip(min=0) / places, depth.clip(max=0) / places)
        )
        early = (self.violations[0] / places).sum(1) / np.log(length + 1)
        starts_closed = self.facts["starts_closed"]
        return np.column_stack([share, share**2, share**0.5, *means, early, starts_closed])

    @cached_property
    def bases(self) -> list[Float[np.ndarray, "_ _"]]:
        """Orthonormal designs: length; with the counts; then with nesting, or the first bracket."""
        facts, gaps = self.facts, pd.get_dummies(self.facts["gap"]).drop(columns=0)
        length = [np.ones(len(facts)), facts["length"]]
        counts = [*length, gaps, gaps.mul(facts["length"], axis=0)]
        nesting = [facts["violating"], facts["least"], facts["least"] < 0]
        designs = length, counts, [*counts, *nesting], [*counts, facts["starts_closed"]]
        return [orth(np.column_stack(design).astype(float)) for design in designs]

    @cached_property
    def fingerprint(self) -> str:
        text = "\n".join([*self.strings, *self.groups, *self.validation])
        return hashlib.sha256(text.encode()).hexdigest()


def choose_probes(data: Dataset) -> Probes:
    """The first training strings of each group."""
    start = describe(data.train.take(range(len(data.train))[:_USUALLY_ENOUGH]).tokens)
    whole, strings, groups = cache(lambda: describe(data.train.tokens)), list[str](), list[str]()
    for name, (condition, size) in GROUPS.items():
        if len(rows := start.query(condition).index[:size]) < size:
            rows = whole().query(condition).index[:size]
        if len(rows) < 5:
            raise WorkbenchError(
                f"The training set is too small for forecasting: only {len(rows)} strings have "
                f"{condition}."
            )
        strings += [data.train.strings[row] for row in rows]
        groups += [name] * len(rows)
    return Probes(strings, np.array(groups), data.id.strings, (data.task or brackets).alphabet)
