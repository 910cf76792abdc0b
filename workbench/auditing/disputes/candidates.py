"""The new strings that classifiers are compared on: edits of ID strings, and the user's pool."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.auditing.disputes.editors import Editor, editor_for, is_text
from workbench.data.dataset import Dataset
from workbench.data.examples import are_pairs, as_examples
from workbench.data.formats.lookup import is_table
from workbench.data.strings_file import strings_in
from workbench.data.task import Task
from workbench.data.text_columns import Preferences
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.tasks.files import preferences_of

_MAX_POOL = 20_000
_MIN_POOL_TO_SHARE = 200
"""A smaller pool is all searched, and challengers learn from none of it."""


@dataclass(frozen=True)
class Searched:
    editor: Editor
    sources: dict[str, str | None]
    """Each string to search, and the ID string that it is an edit of; None for the pool's."""
    unlabelled: list[str]
    """Strings for challengers to learn from. None is searched, since what a challenger has
    memorised would look like a dispute."""

    @property
    def source_of_edits(self) -> dict[str, str]:
        return {string: source for string, source in self.sources.items() if source is not None}


def require_readable(strings: Iterable[object], alphabet: Alphabet) -> None:
    """Refuse a string that a model of this alphabet cannot read."""
    alphabet.require_readable(strings)


def read_pool(
    pool: Any, task: Task, prefer: Preferences | None = None, encoding: str | None = None
) -> list[Any]:
    """The pool's distinct strings, tidied and sorted. `pool` is a table, some strings, or None."""
    alphabet = task.alphabet
    if is_table(pool):
        pool = strings_in(pool, alphabet, encoding=encoding, prefer=preferences_of(task, prefer))
    strings = as_examples([] if pool is None else pool)
    if strings and are_pairs(strings) != bool(task.fields):
        raise WorkbenchError("Of the training rows and the pool, only one has pairs of texts.")
    if len(strings) > _MAX_POOL:
        raise WorkbenchError(f"The pool has {len(strings):,} strings; the limit is {_MAX_POOL:,}.")
    if not is_text(alphabet):  # A text that is too long is cut, for whichever model reads it.
        require_readable(strings, alphabet)
    return sorted(set(map(alphabet.tidy, strings)))


def strings_to_search(
    data: Dataset, alphabet: Alphabet, pool: list[str], seed: int, has_challengers: bool
) -> Searched:
    """Edits of ID strings, and the pool. For challengers, also other strings to learn from: edits
    of training strings, and half of a large pool."""
    editor = editor_for(data.train, alphabet)
    rng = np.random.default_rng([seed, 0])
    taken = {*data.train, *data.id}
    pool = [string for string in pool if string not in taken]
    pool = [pool[place] for place in rng.permutation(len(pool))]
    taken |= set(pool)
    n_taught = len(pool) // 2 if has_challengers and len(pool) > _MIN_POOL_TO_SHARE else 0

    id_edits = editor.edits(data.id.strings, editor.n_searched, taken, rng)
    sources = {**id_edits, **dict.fromkeys(pool[n_taught:])}
    if not has_challengers:
        return Searched(editor, sources, unlabelled=[])
    training_edits = editor.edits(data.train.strings, editor.n_taught, taken | set(sources), rng)
    readable = [string for string in pool[:n_taught] if not alphabet.fault_in(string)]
    return Searched(editor, sources, unlabelled=[*training_edits, *readable])
