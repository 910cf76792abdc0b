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
        self._task = task
        self._data = data
        self._labels = {
            split: {rule: task.labels(rule, data[split]) for rule in task.rules}
            for split in data.tested
        }

    def _later_rule_agreements(self, outputs: Outputs, split: str) -> dict[str, float]:
        """By column name, how often the model agrees with each rule after the first two."""
        predicted = answers(outputs)
        return {
            agreement_column(rule): float(np.mean(predicted == self._labels[split][rule]))
            for rule in self._task.later_rules
        }

    def _agreements(self, outputs: Outputs) -> dict[str, float]:
        """How often the model agrees with each rule, on the OOD strings where the first two differ.

        If they differ on no string, all the OOD strings count. A task without rules has two
        stand-in names, whose shares are the OOD accuracy and the OOD error rate.
        """
        if not self._task.has_rules:
            ood_accuracy = accuracy(outputs, self._data.ood)
            return {self._task.first_rule: ood_accuracy, self._task.second_rule: 1 - ood_accuracy}
        labels = self._labels["ood"]
        is_counted = labels[self._task.first_rule] != labels[self._task.second_rule]
        if not is_counted.any():
            is_counted[:] = True
        predicted = answers(outputs)[is_counted]
        return {rule: float(np.mean(predicted == labels[rule][is_counted])) for rule in labels}

    def point(self, outputs: Outputs, split: str) -> dict[str, float]:
        """A model's scores on one split, as one point of its training curve."""
        return {
            "accuracy": accuracy(outputs, self._data[split]),
            "loss": loss(outputs, self._data[split]),
            **self._later_rule_agreements(outputs, split),
        }

    def behaviour(
        self, outputs: Mapping[str, Outputs], bar: float = CONVERGED
    ) -> dict[str, float | str]:
        """A model's headline numbers, and its rule if there are OOD strings.

        `outputs` are by split. The rule is "unconverged" if the `fair_accuracy` on the ID strings
        is under `bar`. The `id_accuracy` that is returned is always the plain accuracy.
        """
        id_accuracy = accuracy(outputs["id"], self._data.id)
        if "ood" not in self._data.tested:
            return {"id_accuracy": id_accuracy}
        fair_id_accuracy = fair_accuracy(answers(outputs["id"]), self._data.id)
        return {
            "id_accuracy": id_accuracy,
            "ood_accuracy": accuracy(outputs["ood"], self._data.ood),
            "rule": rule_of(fair_id_accuracy, self._agreements(outputs["ood"]), bar),
            **self._later_rule_agreements(outputs["ood"], "ood"),
        }
