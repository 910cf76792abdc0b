"""Head types: for each string, the positions that a head of the type attends to most."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from workbench.data.rules import violations
from workbench.data.tokens import N_CTX
from workbench.errors import WorkbenchError

TYPE_THRESHOLD = 0.8
"""The score at which the full paper gives a head a type."""
_RESERVED = (  # Columns of the tables that a type's column is joined to.
    *("run_id", "examples_seen", "split", "layer", "head", "heads", "n_layers", "n_heads"),
    *("weight_decay", "init_seed", "shuffle_seed", "id_accuracy", "ood_accuracy", "rule"),
    *("mode", "scope", "subtype", "id_ablated", "ood_ablated", "id_change", "ood_change"),
)


@dataclass(frozen=True)
class HeadType:
    """A kind of EOS attention pattern.

    A head *favours* a set of positions on a string if its least weight inside the set is strictly
    above its greatest weight on the other brackets. Its score for the type is the share of
    eligible strings on which it does.

    >>> last = HeadType("last", favoured=lambda s: [j == len(s) - 1 for j in range(len(s))])

    Args:
        name: The score's column name.
        favoured: Given a string, one bool per bracket.
        eligible: Which strings count; by default all. A string on which `favoured` marks every
            position or none is never eligible, since there is nothing to compare.
        either_way: Also pass a head that favours exactly the other positions.
    """

    name: str
    favoured: Callable[[str], Iterable[object]]
    eligible: Callable[[str], object] | None = None
    either_way: bool = False

    def __post_init__(self) -> None:
        if not self.name or self.name in _RESERVED:
            raise WorkbenchError(f"{self.name!r} cannot name a head type: choose another name.")

    def _admits(self, string: str) -> bool:
        answer = True if self.eligible is None else self.eligible(string)
        if isinstance(answer, list | tuple | np.ndarray | Iterator):
            raise WorkbenchError(
                f"Head type {self.name!r}: `eligible` must give one bool for the whole string, "
                f"but for {string!r} it gave {answer!r}."
            )
        return bool(answer)

    def masks(
        self, strings: Sequence[str]
    ) -> tuple[Bool[np.ndarray, "batch pos"], Bool[np.ndarray, "batch pos"]]:
        """The favoured brackets and the others, by token position. Empty where not eligible."""
        inside, outside = np.zeros((2, len(strings), N_CTX), bool)
        for row, string in enumerate(strings):
            if not string or not self._admits(string):
                continue
            marks = np.array(list(self.favoured(string)))
            if marks.shape != (len(string),) or marks.dtype != bool:
                raise WorkbenchError(
                    f"Head type {self.name!r}: `favoured` must give one bool per bracket, but for "
                    f"{string!r} it gave {marks.tolist()}."
                )
            if 0 < np.count_nonzero(marks) < len(string):
                inside[row, 1 : len(string) + 1] = marks
                outside[row, 1 : len(string) + 1] = ~marks
        return inside, outside


def _like_the_last(string: str) -> list[bool]:
    marks = violations(string)
    return [mark == marks[-1] for mark in marks]


HEAD_TYPES = (
    HeadType("violation", violations),
    HeadType("non_violation", lambda string: [not mark for mark in violations(string)]),
    HeadType("hierarchical", violations, either_way=True),
    HeadType("twin_matching", _like_the_last),
    HeadType("open", lambda string: [symbol == "(" for symbol in string]),
    HeadType("close", lambda string: [symbol == ")" for symbol in string]),
)
SCORES = tuple(head_type.name for head_type in HEAD_TYPES)
