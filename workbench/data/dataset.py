"""One data set: training, ID validation and OOD strings, with their labels."""

import hashlib
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from workbench.data.task import Task
from workbench.data.tokens import Alphabet, as_strings
from workbench.defaults import default_task
from workbench.errors import WorkbenchError
from workbench.released import forwarder

__getattr__ = forwarder(__name__)

EVAL_SPLITS = ("id", "ood")
SPLITS = ("train", *EVAL_SPLITS)


def as_labels(labels: object, count: int) -> Bool[np.ndarray, "_"]:
    """The one check that an argument is a True or False for each of `count` strings."""
    values = np.asarray(list(labels) if isinstance(labels, Iterator) else labels)
    rule = f"labels must be {count} values, each True or False"
    if values.shape != (count,):
        raise WorkbenchError(f"Got {count} strings but {values.size} labels: {rule}.")
    if values.dtype != bool:
        for index, value in enumerate(values.tolist()):
            if not isinstance(value, int | float | np.bool_) or value not in (0, 1):
                raise WorkbenchError(f"Label {index} is {value!r}: {rule} (or 1 or 0).")
    return values.astype(bool)


class Split:
    """Labelled strings. It can be passed wherever strings are asked for.

    Args:
        strings: Characters, or words with spaces between them.
        labels: True or False for each, or 1 or 0.
        alphabet: What `tokens` uses. A `Dataset` with a task sets it.
    """

    def __init__(
        self, strings: object, labels: ArrayLike, alphabet: Alphabet | None = None
    ) -> None:
        self.strings, self.alphabet = as_strings(strings), alphabet
        self.labels = as_labels(labels, len(self.strings))

    def __len__(self) -> int:
        return len(self.strings)

    def __iter__(self) -> Iterator[str]:
        return iter(self.strings)

    def __repr__(self) -> str:
        return f"Split({len(self):,} strings, {int(self.labels.sum()):,} True)"

    @cached_property
    def tokens(self) -> Int[np.ndarray, "batch pos"]:
        alphabet: Alphabet = self.alphabet or default_task().alphabet
        return alphabet.encode(self.strings)

    def over(self, alphabet: Alphabet) -> "Split":
        """The same strings, with this alphabet's tokens."""
        return self if alphabet == self.alphabet else Split(self.strings, self.labels, alphabet)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The strings that a whole population is trained and measured on.

    Args:
        train: What models learn from.
        id: Held-out strings of the same kind.
        ood: Strings of a kind that training never shows, labelled as the intended rule has it.
        task: The rules and head types, if there are any. Without one, a sweep takes the symbols
            and the length from the strings.
    """

    train: Split
    id: Split
    ood: Split
    _: KW_ONLY
    task: Task | None = None

    def __post_init__(self) -> None:
        for name in SPLITS:
            if not isinstance(split := getattr(self, name), Split):
                raise WorkbenchError(
                    f"`{name}` must be a Split(strings, labels), not {type(split).__name__}."
                )
            if self.task:
                object.__setattr__(self, name, split.over(self.task.alphabet))

    def __getitem__(self, split: str) -> Split:
        if split not in SPLITS:
            raise WorkbenchError(f"Unknown split {split!r}: choose from {', '.join(SPLITS)}.")
        result: Split = getattr(self, split)
        return result

    def with_task(self, task: Task) -> "Dataset":
        return replace(self, task=task)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of every string and label, in order."""
        digest = hashlib.sha256()
        for name in SPLITS:
            digest.update("\n".join([name, *self[name].strings, ""]).encode())
            digest.update(self[name].labels.tobytes())
        return digest.hexdigest()
