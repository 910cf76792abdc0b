"""Which of a classifier's columns is which of a table's classes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom

from workbench.classifiers.base import Classifier
from workbench.data.classes import TRUTH, Classes, cannot_tell_true, class_index
from workbench.data.examples import Example, on_one_line
from workbench.errors import WorkbenchError, blaming
from workbench.models.pretrained import placeholders

_SWAP_P_VALUE = 0.001
"""How seldom luck alone may make another order of the columns fit better."""
_SUM_TOLERANCE = 0.01
"""Probabilities that were rounded, or computed in half precision, do not add up exactly."""


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names))


def best_order(
    chosen_columns: Int[np.ndarray, "text"], targets: Int[np.ndarray, "text"], n_classes: int
) -> Int[np.ndarray, "column"]:
    """The class for each column under which the most answers are right."""
    agreements = 0.5 * np.eye(n_classes)  # A column that is never chosen keeps its place.
    np.add.at(agreements, (chosen_columns, targets), 1)
    _, class_of_column = linear_sum_assignment(agreements, maximize=True)
    return np.asarray(class_of_column)


def fits_better_reordered(
    chosen_columns: Int[np.ndarray, "text"], targets: Int[np.ndarray, "text"], n_classes: int
) -> bool:
    """Whether the answers are clearly more often right with the columns in another order.

    The order is chosen on half of the texts, and must then win a sign test on the other half.
    """
    if len(set(chosen_columns)) < 2:  # One answer to everything says nothing of the order.
        return False
    order = best_order(chosen_columns[::2], targets[::2], n_classes)
    was_right = chosen_columns[1::2] == targets[1::2]
    is_right = order[chosen_columns[1::2]] == targets[1::2]
    n_gained = np.sum(is_right & ~was_right)
    n_lost = np.sum(was_right & ~is_right)
    return bool(binom.sf(n_gained - 1, n_gained + n_lost, 0.5) < _SWAP_P_VALUE)


class Matched:
    """A classifier whose probabilities are checked, and put in the order of a table's classes.

    Args:
        name: What messages and tables call it.
        classifier: The classifier.
        classes: The table's classes.
        column_names: The class of each of its columns, if the user has said so.
    """

    def __init__(
        self,
        name: str,
        classifier: Classifier,
        classes: Classes,
        column_names: Sequence[object] | None = None,
    ) -> None:
        self.name = name
        self.classifier = classifier
        self._classes = classes
        self._column_names = column_names
        self.is_unnamed = False
        """Whether nothing names its columns. That is known only once it has answered."""

    def with_classifier(self, classifier: Classifier, name: str | None = None) -> "Matched":
        """Another classifier, whose columns are in the same order as this one's."""
        return Matched(name or self.name, classifier, self._classes, self._column_names)

    def _fault(self, cause: str) -> WorkbenchError:
        return WorkbenchError(f"The {self.classifier.role} {self.name!r}: {cause}")

    def _places(self, own_names: list[object]) -> list[int]:
        """The table's class for each column. It also sets `is_unnamed`.

        The user's names decide, or else the classifier's own. `LABEL_0`, `LABEL_1`, ... and 0, 1,
        ... count as no names. Columns without any names are taken in the table's order.
        """
        n_classes = len(self._classes)
        if len(own_names) != n_classes:
            raise self._fault(
                f"it has {len(own_names)} classes ({_listed(own_names)}), and the table has "
                f"{n_classes} ({_listed(self._classes)})."
            )
        numbers = [str(place) for place in range(n_classes)]
        has_names = list(map(str, own_names)) not in (placeholders(n_classes), numbers)
        if self._column_names is None:
            self.is_unnamed = not has_names
            return self._places_by_name(own_names) if has_names else list(range(n_classes))
        places = self._places_by_name(self._column_names)
        own_places = self._places_if_matching(own_names) if has_names else None
        if own_places is not None and own_places != places:
            raise self._fault(
                f"`classes=` contradicts its own names for its classes, {_listed(own_names)}."
            )
        return places

    def _places_if_matching(self, names: Sequence[object]) -> list[int] | None:
        """The table's class for each name; or None, unless they name each class exactly once."""
        if cannot_tell_true(names, self._classes):
            return None
        try:
            places = [class_index(name, self._classes) for name in names]
        except WorkbenchError:
            return None
        return places if sorted(places) == list(range(len(self._classes))) else None

    def _places_by_name(self, names: Sequence[object]) -> list[int]:
        """The table's class for each name. Names that do not match the table's are refused."""
        places = self._places_if_matching(names)
        if places is None:
            raise self._fault(
                f"its classes ({_listed(names)}) are not the table's ({_listed(self._classes)}). "
                "Give the table's name for each of its classes, in its order, as `classes=`."
            )
        return places

    def places(self, example: Example) -> list[int]:
        """The table's class for each column. The example is classified only to see the columns."""
        return self._places(list(self.classifier.probabilities([example]).columns))

    def probabilities(self, texts: Sequence[Example]) -> Float[np.ndarray, "text classes"]:
        """With the columns in the order of the table's classes. `texts` must not be empty."""
        owner = f"The {self.classifier.role} {self.name!r}"
        with blaming(owner, f"{on_one_line(texts[0])[:40]}... and {len(texts) - 1:,} more"):
            try:
                table = self.classifier.probabilities(texts)
            except WorkbenchError as error:
                raise self._fault(str(error)) from None
            values = table.to_numpy(np.float32)
        places = self._places(list(table.columns))
        if len(values) != len(texts):
            raise self._fault(f"it gave {len(values):,} rows for {len(texts):,} texts.")
        if not ((values >= 0).all() and np.allclose(values.sum(1), 1, atol=_SUM_TOLERANCE)):
            raise self._fault(
                "it must give probabilities that add up to 1 for each text. If these are logits, "
                "apply a softmax."
            )
        column_of_class = np.argsort(places)
        return np.asarray(values[:, column_of_class])

    def require_right_order(
        self, answers: Int[np.ndarray, "text"], targets: Int[np.ndarray, "text"]
    ) -> None:
        """Refuse columns without names, which were taken in the table's order, if that is in doubt.

        The order is trusted if the table's classes are False and True or the numbers from 0, or if
        the classifier `promises_order`; but never if `answers` clearly fit `targets` better in
        another order. The classifier must have answered already, since that sets `is_unnamed`.
        """
        if not self.is_unnamed:
            return
        n_classes = len(self._classes)
        is_numbered = self._classes in (TRUTH, tuple(map(str, range(n_classes))))
        if fits_better_reordered(answers, targets, n_classes):
            cause = "its columns have no names, and fit the labels better in another order"
        elif not (is_numbered or self.classifier.promises_order):
            cause = "its classes have numbers and no names"
        else:
            return
        best_names = [self._classes[place] for place in best_order(answers, targets, n_classes)]
        raise self._fault(
            f"{cause}. Name them in its own order with `classes=`. Its answers fit best as "
            f"{_listed(best_names)}."
        )
