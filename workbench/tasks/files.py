"""Users' files of strings, read for a task that may be given by name."""

from workbench.readers.datasets import read_dataset
from workbench.readers.strings import read_strings

__all__ = ["read_dataset", "read_strings"]
