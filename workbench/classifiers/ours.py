"""This package's own models: a run of a population, and a model that carries its task."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from workbench.classifiers.base import Classifier
from workbench.data.dataset import Split
from workbench.data.outputs import Outputs, log_probabilities
from workbench.data.task import Task
from workbench.population.member import Member


class _TaskClassifier(Classifier):
    """A text that is too long is cut. A string of symbols is not, as its end may decide it."""

    def __init__(self, task: Task) -> None:
        self._task = task

    @abstractmethod
    def _outputs(self, readable: list[str]) -> Outputs: ...

    def _cut(self, text: str) -> str:
        pieces = self._task.pieces
        if pieces is None:
            return text
        n_kept = pieces.max_length
        cut = text
        while cut and pieces.fault_in(cut):  # Its last word may now fall into other pieces.
            cut = pieces.join(pieces.split(text)[:n_kept])
            n_kept -= 1
        return cut

    def count_cut(self, texts: list[str]) -> int:
        return sum(self._cut(text) != text for text in texts)

    def probabilities(self, texts: list[str]) -> pd.DataFrame:
        outputs = self._outputs([self._cut(text) for text in texts])
        return pd.DataFrame(np.exp(log_probabilities(outputs)), columns=list(self._task.classes))


class RunClassifier(_TaskClassifier):
    def __init__(self, member: Member, role: str = "run") -> None:
        super().__init__(member.source.trained_task)
        self._subject = member.subject()
        self.role = role

    def _outputs(self, readable: list[str]) -> Outputs:
        unlabelled = Split(readable, np.zeros(len(readable), bool), self._task.alphabet)
        return self._subject.run(unlabelled)[0]


class ModelClassifier(_TaskClassifier):
    """A `HookedTransformer` or an LSTM, with whatever hooks are attached to it."""

    def __init__(self, model: Any) -> None:
        from workbench.models.usable import require_usable, task_of

        super().__init__(task_of(require_usable(model, "An audit")))
        self._model = model

    def _outputs(self, readable: list[str]) -> Outputs:
        from workbench.interpret.predictions import outputs

        return outputs(self._model, readable)
