"""The settings of a data set."""

from typing import Literal, Self

from pydantic import Field, model_validator

from workbench.settings import Count, Seed, Settings, optional

MAX_STRINGS = 2_000_000
MAX_POOL = 20_000_000
Kind = Literal["positive", "negative", "ood"]
"""The kinds of string: the first two rules both say True, both say False, or disagree."""


class DataConfig(Settings):
    """Everything that fixes a task's data set."""

    seed: Seed = 0
    n_train: Count = Field(200_000, le=MAX_STRINGS)
    n_id: Count = Field(1_000, le=MAX_STRINGS)
    n_ood: Count = Field(1_000, le=MAX_STRINGS)
    pool_size: Count = Field(500_000, le=MAX_POOL)
    """For a task whose `draw` fills pools: the distinct strings per class."""
    lengths: Literal["even", "binomial"] = "even"
    """For a task whose `draw` has a choice of length distributions."""
    max_length: Count | None = optional()
    """The most symbols in a training or ID string. By default the task's."""
    ood_lengths: tuple[Count, Count] | None = optional()
    """The fewest and the most symbols in an OOD string. By default as in training."""

    @model_validator(mode="after")
    def _require_consistent(self) -> Self:
        if self.n_train % 2 or self.n_id % 2:
            raise ValueError("n_train and n_id must be even, so that each set is half positive")
        if self.ood_lengths and self.ood_lengths[0] > self.ood_lengths[1]:
            raise ValueError("ood_lengths is the fewest symbols, then the most")
        return self
