"""What every kind of classifier can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.data.examples import Example
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.models.usable import HookedModel

_SMALLEST_PROBABILITY = 1e-12
"""Stands for 0, so that a classifier that gives only its answer still has finite log odds."""


class Classifier(ABC):
    """Every classifier gives probabilities. Some also have heads to read, or weights to tune."""

    role = "model"
    """What tables call this kind of classifier."""
    promises_order = False
    """Whether columns without names are meant to be in the order of the table's classes."""
    has_weights = False
    """Whether `in_transformers` works."""

    @abstractmethod
    def probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        """A row per text, and a column per class, under the classifier's own name for it."""

    def log_probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        return np.log(self.probabilities(texts).astype(float).clip(lower=_SMALLEST_PROBABILITY))

    def count_cut(self, texts: Sequence[Example]) -> int:
        """How many texts are too long for the classifier to read whole. 0 if that is unknown."""
        return 0

    def hooked(self) -> "HookedModel":
        """The classifier as a model that has hook points."""
        raise WorkbenchError(f"This is a {self.role}, which has no attention heads to look into.")

    def in_transformers(self) -> tuple[Any, Any]:
        """A trainable copy of the classifier as a transformers model, and its tokenizer."""
        raise WorkbenchError(f"This is a {self.role}, which has no weights that we can tune.")


class LogitClassifier(Classifier):
    """A classifier that computes logits, so its log probabilities are exact however sure it is."""

    has_weights = True

    @abstractmethod
    def log_probabilities(self, texts: Sequence[Example]) -> pd.DataFrame: ...

    def probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        return np.exp(self.log_probabilities(texts))
