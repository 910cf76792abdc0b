"""A function from texts to probabilities, and a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.classifiers.base import Classifier
from workbench.data.classes import TRUTH, Classes, class_index
from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.models.pretrained import placeholders


def _one_hot(labels: Sequence[object], classes: Sequence[object]) -> pd.DataFrame:
    places = [list(classes).index(label) for label in labels]
    return pd.DataFrame(np.eye(len(classes))[places], columns=list(classes))


class FunctionClassifier(Classifier):
    """The function takes a list of texts, and gives one of these:

    - a DataFrame with a column per class;
    - an array with a column per class, in the table's order;
    - with two classes, the probability of the second;
    - the name of each text's class.
    """

    role = "function"
    promises_order = True

    def __init__(self, function: Callable[[list[Any]], Any], classes: Classes | None) -> None:
        self._function = function
        self._classes = classes or TRUTH
        self._knows_classes = classes is not None

    def _are_names(self, values: np.ndarray) -> bool:
        """Whether a function's answers, one per text, name classes and are not probabilities.

        Strings do. Integers do if there are over two classes, or if the two are called by any pair
        of numbers but (0, 1). Otherwise an integer is the probability of the second class.
        """
        is_numbered = all(name.lstrip("-").isdecimal() for name in self._classes)
        if values.dtype.kind in "iu":
            return len(self._classes) > 2 or (is_numbered and self._classes != ("0", "1"))
        return values.dtype.kind == "U"

    def probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        """Columns that the function does not name are called `LABEL_0` and so on."""
        result = self._function(list(texts))
        if isinstance(result, pd.DataFrame):
            return result
        values = np.array(result.tolist() if hasattr(result, "tolist") else list(result))
        if values.ndim == 1 and self._are_names(values):
            if not self._knows_classes:
                raise WorkbenchError("The function must give probabilities, and it gave names.")
            names = [self._classes[class_index(label, self._classes)] for label in values.tolist()]
            return _one_hot(names, self._classes)
        if values.dtype.kind not in "biuf":  # Neither booleans nor numbers.
            raise WorkbenchError(f"it gave {result[0]!r:.60}, and not probabilities.")
        if values.ndim == 1 and len(self._classes) == 2:
            p_second = values.astype(float)
            values = np.stack([1 - p_second, p_second], axis=1)
        if values.ndim != 2:
            raise WorkbenchError(
                f"it gave shape {values.shape}, and not a column for each of the "
                f"{len(self._classes)} classes."
            )
        return pd.DataFrame(values, columns=placeholders(values.shape[1]))


class EstimatorClassifier(Classifier):
    """An estimator that has no `predict_proba` gives its answer a probability of 1."""

    role = "estimator"

    def __init__(self, estimator: Any) -> None:
        if not hasattr(estimator, "classes_"):
            raise WorkbenchError(
                f"This {type(estimator).__name__} is not a fitted classifier: it has no classes_."
            )
        self._estimator = estimator

    def probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        classes = np.asarray(self._estimator.classes_).tolist()
        if hasattr(self._estimator, "predict_proba"):
            return pd.DataFrame(self._estimator.predict_proba(list(texts)), columns=classes)
        return _one_hot(self._estimator.predict(list(texts)).tolist(), classes)
