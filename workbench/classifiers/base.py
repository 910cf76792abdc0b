"""What every kind of classifier can do."""

from abc import ABC, abstractmethod

import pandas as pd


def placeholders(count: int) -> list[str]:
    """What transformers calls classes that nobody named."""
    return [f"LABEL_{place}" for place in range(count)]


class Classifier(ABC):
    role = "model"
    """What tables call this kind of classifier."""
    promises_order = False
    """Whether columns without names are meant to be in the order of the table's classes."""

    @abstractmethod
    def probabilities(self, texts: list[str]) -> pd.DataFrame:
        """A row per text, and a column per class, under the classifier's own name for it."""

    def count_cut(self, texts: list[str]) -> int:
        """How many of the texts are longer than it can read, so that it sees only their start."""
        return 0
