"""This package's own models: a run of a population, and a model that carries its task."""

import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.classifiers.base import LogitClassifier
from workbench.data.dataset import Split
from workbench.data.examples import Example
from workbench.data.outputs import Outputs, log_probabilities
from workbench.data.task import Task
from workbench.population.member import Member

if TYPE_CHECKING:
    from workbench.models.usable import HookedModel


class _TaskClassifier(LogitClassifier):
    def __init__(self, task: Task) -> None:
        self._task = task

    @abstractmethod
    def _outputs(self, texts: Sequence[Example]) -> Outputs: ...

    @abstractmethod
    def _model(self) -> Any: ...

    def count_cut(self, texts: Sequence[Example]) -> int:
        return self._task.alphabet.count_cut(texts)

    def log_probabilities(self, texts: Sequence[Example]) -> pd.DataFrame:
        values = log_probabilities(self._outputs(texts))
        return pd.DataFrame(values, columns=list(self._task.classes))

    def hooked(self) -> "HookedModel":
        from workbench.models.usable import require_transformer

        return require_transformer(self._model(), "Looking inside")

    def in_transformers(self) -> tuple[Any, Any]:
        from workbench.models.export import export_model
        from workbench.models.loading import merged_copy, read_classifier, tokenizer_for

        with tempfile.TemporaryDirectory() as name:
            folder = export_model(self._model(), name)
            model = merged_copy(read_classifier(folder))  # A copy no longer needs the files.
            return model, tokenizer_for(model, folder)


class RunClassifier(_TaskClassifier):
    """A run of a population. It answers by the fastest code that suits the run, such as the kernel,
    or a pretrained model's cached lower layers."""

    def __init__(self, member: Member, role: str = "run") -> None:
        super().__init__(member.source.trained_task)
        self._member = member
        self._subject = member.subject()
        self.role = role
        self.has_weights = self._subject.config.architecture == "transformer"

    def _outputs(self, texts: Sequence[Example]) -> Outputs:
        placeholder_labels = np.zeros(len(texts), bool)
        unlabelled = Split(texts, placeholder_labels, self._task.alphabet)
        outputs, _ = self._subject.run(unlabelled)
        return outputs

    def _model(self) -> Any:
        return self._member.model()


class ModelClassifier(_TaskClassifier):
    """A model with hook points, or an LSTM, with whatever hooks are attached to it."""

    def __init__(self, model: Any) -> None:
        from workbench.models.lstm import LSTMClassifier
        from workbench.models.usable import require_usable, task_of

        super().__init__(task_of(require_usable(model, "Prediction")))
        self._module = model
        self.has_weights = not isinstance(model, LSTMClassifier)

    def _outputs(self, texts: Sequence[Example]) -> Outputs:
        from workbench.interpret.predictions import outputs

        return outputs(self._module, texts)

    def _model(self) -> Any:
        return self._module
