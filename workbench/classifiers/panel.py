"""Several classifiers that are asked about the same texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from workbench.classifiers.matching import Matched
from workbench.console import progress_bar
from workbench.data.examples import Example, n_characters

Probabilities = Float[np.ndarray, "model text classes"]

_CHARACTERS_PER_CALL = 20_000
"""A few seconds of a small transformer on a CPU, so that the progress bar moves."""


def _in_chunks(texts: list[Example]) -> list[list[Example]]:
    """The texts in order, cut into lists of about `_CHARACTERS_PER_CALL` characters."""
    call_numbers = np.cumsum([n_characters(text) for text in texts]) // _CHARACTERS_PER_CALL
    starts = [0, *(np.flatnonzero(np.diff(call_numbers)) + 1).tolist()]
    return [texts[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]


@dataclass(frozen=True)
class Panel:
    members: Sequence[Matched]
    n_classes: int

    def __len__(self) -> int:
        return len(self.members)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def select(self, names: Iterable[str]) -> "Panel":
        by_name = dict(zip(self.names, self.members, strict=True))
        return Panel([by_name[name] for name in names], self.n_classes)

    def joined(self, other: "Panel") -> "Panel":
        return Panel([*self.members, *other.members], self.n_classes)

    def require_answers(self, texts: Sequence[Example]) -> None:
        """Refuse a classifier that cannot give these texts probabilities of the table's classes."""
        self.probabilities(texts)

    def probabilities(self, texts: Sequence[Example], progress: str | None = None) -> Probabilities:
        """Each distinct text is classified once. `progress` is the label of a bar, if any."""
        if not texts:
            return np.zeros((len(self), 0, self.n_classes), np.float32)
        # Texts of like length batch well. The text breaks ties, since a set's order varies.
        distinct = sorted(set(texts), key=lambda text: (n_characters(text), text))
        by_chunk = []
        total_characters = len(self) * sum(map(n_characters, distinct))
        with progress_bar(progress or "", total_characters, progress is not None) as bar:
            for chunk in _in_chunks(distinct):
                by_member = []
                for member in self.members:
                    by_member.append(member.probabilities(chunk))
                    bar.update(sum(map(n_characters, chunk)))
                by_chunk.append(np.stack(by_member))
        row_of = {text: row for row, text in enumerate(distinct)}
        return np.concatenate(by_chunk, axis=1)[:, [row_of[text] for text in texts]]
