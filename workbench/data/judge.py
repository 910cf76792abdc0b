"""From a model's outputs to its accuracies and its rule."""

from collections.abc import Mapping

import numpy as np

from workbench.data.criteria import CONVERGED, fair_accuracy, rule_of
from workbench.data.dataset import Dataset
from workbench.data.outputs import Outputs, accuracy, answers, loss
from workbench.data.task import Task, agreement_column


class Judge:
    """A task's rules applied to the ID and OOD strings once, to judge any number of models."""

    def __init__(self, task: Task, data: Dataset) -> None:
        self._task, self._data = task, data
        self._labels = {
            split: {rule: task.labels(rule, data[split]) for rule in task.rules}
            for split in data.tested
        }

    def _later(self, outputs: Outputs, split: str) -> dict[str, float]:
        said, labels = answers(outputs), self._labels[split]
        rules = self._task.later_rules
        return {agreement_column(rule): float(np.mean(said == labels[rule])) for rule in rules}

    def _agreements(self, outputs: Outputs) -> dict[str, float]:
        """On the OOD strings that tell the first two rules apart."""
        if not (labels := self._labels["ood"]):
            right = accuracy(outputs, self._data.ood)
            return {self._task.first_rule: right, self._task.second_rule: 1 - right}
        first, second, *_ = labels.values()
        rows, said = (first != second) | (first == second).all(), answers(outputs)
        return {rule: float(np.mean((said == labels[rule])[rows])) for rule in labels}

    def point(self, outputs: Outputs, split: str) -> dict[str, float]:
        """One point of a curve."""
        scores = {f.__name__: f(outputs, self._data[split]) for f in (accuracy, loss)}
        return scores | self._later(outputs, split)

    def behaviour(
        self, outputs: Mapping[str, Outputs], bar: float = CONVERGED
    ) -> dict[str, float | str]:
        """A model's headline numbers, and its rule if there are OOD strings."""
        on_id = accuracy(outputs["id"], self._data.id)
        if "ood" not in self._data.tested:
            return {"id_accuracy": on_id}
        fair = fair_accuracy(answers(outputs["id"]), self._data.id)
        return {
            "id_accuracy": on_id,
            "ood_accuracy": accuracy(outputs["ood"], self._data.ood),
            "rule": rule_of(fair, self._agreements(outputs["ood"]), bar),
            **self._later(outputs["ood"], "ood"),
        }
