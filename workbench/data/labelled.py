"""A user's own labelled strings, checked and given a task."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from workbench.data.config import MAX_STRINGS
from workbench.data.dataset import EVAL_SPLITS, SPLITS, Dataset, Split
from workbench.data.stored_task import StoredRule
from workbench.data.task import Task
from workbench.data.tokens import MAX_LENGTH
from workbench.errors import WorkbenchError, WorkbenchWarning

AS_LABELLED, OPPOSITE = "as-labelled", "opposite"
"""The two rules of a data set without a task: its labels, and their opposite on OOD strings."""


def prepared(data: Dataset, task: Task | None = None, name: str = "dataset") -> Dataset:
    """The data set as a sweep takes it: tidied, checked, and with a task.

    Without `task` or one of its own, it gets a task called `name` that knows only these strings.
    """
    if not isinstance(data, Dataset):
        raise WorkbenchError(f"Expected a Dataset or a file's path, not {type(data).__name__}.")
    for split in SPLITS:
        if not 0 < len(data[split]) <= MAX_STRINGS:
            raise WorkbenchError(
                f"The {split} split has {len(data[split]) or 'no'} strings. Each of "
                f"{', '.join(SPLITS)} needs 1 to {MAX_STRINGS:,}."
            )
    task = task or data.task
    words = task.alphabet.words if task else any(len(s.split()) > 1 for s in _strings(data))

    def tidied(split: Split) -> Split:
        tidy = task.alphabet.tidy if task else lambda s: (" " * words).join(s.split())
        return Split(map(tidy, split), split.labels)

    data = Dataset(tidied(data.train), tidied(data.id), tidied(data.ood))
    labels = _label_of_each(data)
    if len(set(data.train.labels.tolist())) < 2:
        raise WorkbenchError(f"Every training string is labelled {data.train.labels[0]}.")
    task = task or _task_of(data, labels, name, words)
    for split in SPLITS:
        try:
            task.alphabet.checked(data[split])
        except WorkbenchError as error:
            raise WorkbenchError(f"In the {split} split: {error}") from None
    data = data.with_task(task)
    for doubt in _doubts(data, task):
        warnings.warn(doubt, WorkbenchWarning, stacklevel=3)
    return data


def _strings(data: Dataset) -> list[str]:
    return [string for split in SPLITS for string in data[split]]


def _label_of_each(data: Dataset) -> dict[str, bool]:
    labels, first_in = dict[str, bool](), dict[str, str]()
    for split in SPLITS:
        for string, label in zip(data[split], data[split].labels.tolist(), strict=True):
            if labels.setdefault(string, label) != label:
                raise WorkbenchError(
                    f"{string[:60]!r} has two labels: {not label} in {first_in[string]} and "
                    f"{label} in {split}."
                )
            first_in.setdefault(string, split)
    return labels


def _task_of(data: Dataset, labels: Mapping[str, bool], name: str, words: bool) -> Task:
    rows = {string: string.split() if words else list(string) for string in labels}
    longest = max(rows, key=lambda string: len(rows[string]))
    if len(rows[longest]) > MAX_LENGTH:
        raise WorkbenchError(
            f"{longest[:60]!r}... has {len(rows[longest]):,} symbols; the limit is {MAX_LENGTH:,}."
        )
    opposite = {**labels, **{string: not labels[string] for string in data.ood}}
    return Task(
        name,
        sorted({symbol for row in rows.values() for symbol in row}),
        len(rows[longest]),
        {AS_LABELLED: StoredRule(name, labels), OPPOSITE: StoredRule(name, opposite)},
        words=words,
    )


def _doubts(data: Dataset, task: Task) -> list[str]:
    doubts, trained, alphabet = [], set(data.train), task.alphabet
    for split in EVAL_SPLITS:
        if seen := sum(string in trained for string in data[split]):
            doubts.append(
                f"{seen:,} of the {len(data[split]):,} {split.upper()} strings also occur in "
                "training, so they test memory."
            )
    spaced = [string for string in _strings(data) if " " in string]
    if task.first_rule == AS_LABELLED and 0 < 2 * len(spaced) < sum(len(data[s]) for s in SPLITS):
        doubts.append(
            f"Strings are read as words, though only {len(spaced):,} of them have a space, such as "
            f"{spaced[0][:60]!r}. If the symbols are characters, remove the spaces or give a task."
        )
    known = Counter(symbol for string in trained for symbol in alphabet.split(string))
    tested = (alphabet.split(string) for split in EVAL_SPLITS for string in data[split])
    if new := sorted({symbol for row in tested for symbol in row if symbol not in known}):
        doubts.append(
            f"{len(new):,} {alphabet.unit}s of the test strings never occur in training, so models "
            f"cannot learn them: {', '.join(map(repr, new[:8]))}{', ...' * (len(new) > 8)}."
        )
    for split in SPLITS:
        first, second = (task.labels(r, data[split]) for r in (task.first_rule, task.second_rule))
        if wrong := np.count_nonzero(first != data[split].labels):
            doubts.append(
                f"{wrong:,} labels of the {split} split are not those of {task.first_rule!r}. "
                "Accuracies use your labels."
            )
        odd = np.count_nonzero((first == second) == (split == "ood"))
        if odd and task.first_rule != AS_LABELLED:
            verb = "agree" if split == "ood" else "disagree"
            doubts.append(f"The two rules {verb} on {odd:,} strings of the {split} split.")
    return doubts


def held_out(labelled: Split, groups: Sequence[object] | None = None) -> tuple[Split, Split]:
    """Training and ID strings: a seeded tenth of each class is held out.

    Rows of one group stay on one side, and so do repeats of a string. The choice does not depend
    on the rows' order.
    """
    texts = pd.factorize(np.array([" ".join(s.split()) for s in labelled], object), sort=True)[0]
    named = texts if groups is None else pd.factorize(np.array(groups, object), sort=True)[0]
    size = len(labelled)
    links = coo_matrix((np.ones(size), (texts, size + named)), shape=(2 * size, 2 * size))
    units = connected_components(links, directed=False)[1][texts]
    counts = np.zeros((units.max(initial=0) + 1, len(labelled.classes)), int)
    np.add.at(counts, (units, labelled.targets), 1)
    left, wanted = counts.sum(0), np.ceil(counts.sum(0) / 10)
    held = np.zeros(len(counts), bool)
    for unit in np.argsort(np.random.PCG64(0).random_raw(len(counts)), kind="stable"):
        has = counts[unit] > 0
        if wanted @ counts[unit] > 0 and (left > counts[unit])[has].all():
            held[unit], wanted, left = True, wanted - counts[unit], left - counts[unit]
    return labelled.take(~held[units]), labelled.take(held[units])
