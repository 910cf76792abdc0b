"""One data set: training, ID validation and perhaps OOD strings, with their labels."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from workbench.data.batch import Batch
from workbench.data.classes import TRUTH, Classes, as_classes, class_index
from workbench.data.examples import are_pairs, as_examples, on_one_line
from workbench.data.task import Task
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError

EVAL_SPLITS = ("id", "ood")
SPLITS = ("train", *EVAL_SPLITS)


class Split:
    """Labelled strings. It can be passed wherever strings are asked for.

    Args:
        strings: Characters, words with spaces between them, text, or pairs of texts as tuples; or
            a dict from each string to its label.
        labels: For each string, True or False, a whole number, or a class's name.
        alphabet: What `tokens` uses. A `Dataset` with a task sets it.

    Attributes:
        classes: The classes' names. If there are two and they mean no and yes, the yes counts as
            True. Of any other two, the second does, unless the first is named True.
        targets: Each string's class, as its place in `classes`.
        is_split_from_training: Whether this package set these strings aside from a table's training
            rows. A model that was trained elsewhere, on that whole table, has seen them.
        fields: For pairs that were read from a table, the names of their two columns.
        is_from_id: Whether the split was made from a data set's ID strings, as `Audit.test_set` is.
            A population that is tested on the split leaves those strings out of its ID set.
    """

    is_split_from_training = False
    fields: tuple[str, ...] = ()
    is_from_id = False

    def __init__(
        self, strings: object, labels: object = None, alphabet: Alphabet | None = None
    ) -> None:
        if isinstance(strings, set | frozenset):
            raise WorkbenchError("A set has no order to match labels by: give a list or a dict.")
        if isinstance(strings, Mapping) and labels is None:
            labels = list(strings.values())
        self.strings = as_examples(strings)
        self.alphabet = alphabet
        self.targets, self.classes = as_classes(labels, len(self.strings))
        # For each string that `tidied` changed, how it was first written.
        self._untidy: Mapping[Any, Any] = {}

    @staticmethod
    def of_targets(strings: object, targets: ArrayLike, classes: Sequence[str]) -> "Split":
        """A split whose labels are given as places in `classes`."""
        return Split([], [])._changed(
            strings=as_examples(strings), targets=np.asarray(targets, int), classes=tuple(classes)
        )

    def __len__(self) -> int:
        return len(self.strings)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.strings)

    def __repr__(self) -> str:
        if self.classes == TRUTH:
            return f"Split({len(self):,} strings, {int(self.targets.sum()):,} True)"
        counts = np.bincount(self.targets, minlength=len(self.classes))
        sizes = [f"{count:,} {name!r}" for count, name in zip(counts, self.classes, strict=True)]
        return f"Split({len(self):,} strings: {', '.join(sizes)})"

    @cached_property
    def labels(self) -> np.ndarray:
        """With two classes, True or False for each string; otherwise its class's name."""
        if len(self.classes) == 2:
            return np.asarray(self.targets == class_index(True, self.classes))
        return np.array(self.classes, object)[self.targets]

    @cached_property
    def batch(self) -> Batch:
        """The strings as a model reads them, for a split of a data set that has a task."""
        if self.alphabet is None:
            raise WorkbenchError("This split has no task: use wb.tokenize(split, task).")
        return self.alphabet.batch(self.strings)

    @property
    def tokens(self) -> Int[np.ndarray, "batch pos"]:
        """A row per string, padded on the right."""
        return self.batch.ids

    def _changed(self, **changes: object) -> "Split":
        """A copy with some attributes replaced, and without what was cached from the old ones."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        for cached in "labels", "batch":
            vars(changed).pop(cached, None)
        return changed

    def take(self, rows: ArrayLike) -> "Split":
        """Some of the strings, by number or by a bool for each."""
        # NumPy takes an empty list for floats, which cannot index.
        index = np.asarray(rows) if np.size(rows) else np.zeros(0, int)
        places = np.arange(len(self))[index]
        strings = [self.strings[place] for place in places]
        return self._changed(strings=strings, targets=self.targets[places])

    def as_held_out_here(self) -> "Split":
        return self._changed(is_split_from_training=True)

    def with_fields(self, names: Sequence[str]) -> "Split":
        return self._changed(fields=tuple(names))

    def tidied(self, tidy: Callable[[Any], Any]) -> "Split":
        """The same labels, with each string as `tidy` gives it. `untidied` undoes this."""
        strings = list(map(tidy, self.strings))
        written = self.untidied().strings
        untidy = {new: old for new, old in zip(strings, written, strict=True) if new != old}
        return self._changed(strings=strings, _untidy=untidy)

    def untidied(self) -> "Split":
        """The strings as they were written, with their line breaks and double spaces.

        Strings that were tidied into the same string all come back in one of their spellings.
        """
        strings = [self._untidy.get(string, string) for string in self.strings]
        return self._changed(strings=strings, _untidy={})

    def over(self, alphabet: Alphabet | None, classes: Classes) -> "Split":
        """The same strings and labels, with this alphabet's tokens and these classes' numbers.

        Each label that occurs must name a different one of `classes`.
        """
        if (alphabet, classes) == (self.alphabet, self.classes):
            return self
        names = self.classes
        if names == TRUTH and len(classes) > 2:
            names = ("0", "1")  # Among more classes, labels of 0 and 1 were numbers after all.
        old_targets, place_of_row = np.unique(self.targets, return_inverse=True)
        new_targets = np.array([class_index(names[old], classes) for old in old_targets], int)
        if len(set(new_targets)) < len(new_targets):
            raise WorkbenchError(f"The labels {self.classes} are not the classes {classes}.")
        return self._changed(alphabet=alphabet, classes=classes, targets=new_targets[place_of_row])


def shuffled(split: Split, seed: int = 0) -> Split:
    """The same rows, sorted by a hash of seed, label and string, whatever order they had."""
    keys = [
        hashlib.blake2b(f"{seed} {target} {string}".encode(errors="replace")).digest()
        for string, target in zip(split, split.targets.tolist(), strict=True)
    ]
    return split.take(sorted(range(len(split)), key=keys.__getitem__))


def sampled(split: Split, size: int, seed: int = 0) -> Split:
    """A seeded sample of about `size` rows, in shuffled order.

    Each class keeps its share, rounded up, so a rare class is never lost. A split with no more than
    `size` rows is returned as it is.
    """
    if len(split) <= size:
        return split
    split = shuffled(split, seed)
    is_kept = np.zeros(len(split), bool)
    for target in np.unique(split.targets):
        rows = np.flatnonzero(split.targets == target)
        quota = math.ceil(size * len(rows) / len(split))
        is_kept[rows[:quota]] = True
    return split.take(is_kept)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The strings that a whole population is trained and measured on.

    Args:
        train: What models learn from. Its labels name the classes.
        id: Held-out strings of the same kind. Without them, a sweep holds out a tenth of `train`.
        ood: Strings of a kind that training never shows, labelled as the intended rule has it.
            They may be left out, and added after training with `Population.with_ood`.
        task: The rules and head types, if there are any. Without a task, a sweep takes the
            symbols and the length from the strings.
    """

    train: Split
    id: Split = field(default_factory=lambda: Split([], []))
    ood: Split = field(default_factory=lambda: Split([], []))
    _: KW_ONLY
    task: Task | None = None

    def __post_init__(self) -> None:
        """Check the splits, and give each the data set's classes and the task's alphabet."""
        for name in SPLITS:
            split = getattr(self, name)
            if split is None and name != "train":
                split = Split([], [])
            if not isinstance(split, Split):
                raise WorkbenchError(
                    f"`{name}` must be a Split(strings, labels), not {type(split).__name__}."
                )
            alphabet = self.task.alphabet if self.task else split.alphabet
            try:  # `train` comes first in `SPLITS`, so it is checked before its classes are read.
                object.__setattr__(self, name, split.over(alphabet, self.classes))
            except WorkbenchError as error:
                raise WorkbenchError(f"In the {name} split: {error}") from None
            if len(split) and len(self.train) and are_pairs(split) != are_pairs(self.train):
                raise WorkbenchError(
                    f"Of the train and {name} splits, only one has pairs of texts."
                )

    def __getitem__(self, split: str) -> Split:
        if split not in SPLITS:
            raise WorkbenchError(f"Unknown split {split!r}: choose from {', '.join(SPLITS)}.")
        result: Split = getattr(self, split)
        return result

    @property
    def classes(self) -> Classes:
        """The classes' names, in the order of a model's logits."""
        return tuple(self.task.classes) if self.task else self.train.classes

    @property
    def tested(self) -> tuple[str, ...]:
        """The splits that models are measured on: `id`, and `ood` if it has strings."""
        return EVAL_SPLITS if len(self.ood) else EVAL_SPLITS[:1]

    def with_task(self, task: Task) -> "Dataset":
        """The same strings, for this task."""
        return replace(self, task=task)

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of every string and its class's number, in order. Class names are left out."""
        digest = hashlib.sha256()
        for name in SPLITS:
            lines = map(on_one_line, self[name].strings)
            digest.update("\n".join([name, *lines, ""]).encode())
            digest.update(self[name].targets.astype(np.uint8).tobytes())
        return digest.hexdigest()
