"""How well the user's classifiers do, beside the plainest baselines, and where they err."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.metrics import f1_score

from workbench.auditing.inputs import Inputs
from workbench.classifiers.panel import Panel
from workbench.data.criteria import fair_accuracy, learned_bar
from workbench.data.dataset import Split, sampled, shuffled
from workbench.population.baselines import bag_of_words

MAX_ID_ROWS = 1_000
MAX_TEST_ROWS = 5_000
"""Larger sets are sampled, so that a larger table needs no more calls of the model."""
_ROWS_TO_CHECK_ORDER = 100
MAX_BASELINE_ROWS = 20_000
"""With many classes, fitting a bag of words on more would take longer than the rest of an audit."""


def rows_to_score(inputs: Inputs) -> dict[str, Split]:
    """The ID rows, and the test rows if there are any."""
    splits = {"id": sampled(inputs.data.id, MAX_ID_ROWS)}
    if len(inputs.test):
        splits["test"] = sampled(inputs.test, MAX_TEST_ROWS)
    return {name: shuffled(split) for name, split in splits.items()}


def _require_right_orders(
    inputs: Inputs, on_id: Split, answers: Int[np.ndarray, "model text"]
) -> None:
    """Refuse a classifier whose columns have no names, if their order is in doubt.

    Where there are too few ID rows to tell, some training rows are classified too.
    """
    n_lacking = _ROWS_TO_CHECK_ORDER - len(on_id)
    for member, own_answers in zip(inputs.panel.members, answers, strict=True):
        targets = on_id.targets
        if member.is_unnamed and n_lacking > 0:
            extra = shuffled(sampled(inputs.data.train, n_lacking))
            own_answers = np.append(own_answers, member.probabilities(extra.strings).argmax(1))
            targets = np.append(targets, extra.targets)
        member.require_right_order(own_answers, targets)


@dataclass(frozen=True, eq=False)
class Scores:
    inputs: Inputs
    splits: dict[str, Split]
    answers: dict[str, Int[np.ndarray, "model text"]]
    """By split, the class that each of the user's classifiers gives to each text."""

    @staticmethod
    def measure(inputs: Inputs, splits: dict[str, Split], progress: bool) -> "Scores":
        answers = {}
        for name, split in splits.items():
            label = f"Scoring the {'ID' if name == 'id' else name} rows" if progress else None
            answers[name] = inputs.panel.probabilities(split.strings, label).argmax(axis=2)
            if name == "id":
                _require_right_orders(inputs, split, answers[name])
        return Scores(inputs, splits, answers)

    @cached_property
    def _fair_accuracies(self) -> Float[np.ndarray, "model"]:
        return np.array([fair_accuracy(own, self.splits["id"]) for own in self.answers["id"]])

    @property
    def bar(self) -> float:
        """The `fair_accuracy` on the ID rows that a classifier needs, to have learned the task."""
        if self.inputs.population is not None:
            return self.inputs.population.learned_bar
        # A model that may know the ID rows by heart must not set the bar for the others. Without
        # rivals, the bar is only to beat the majority class clearly.
        rivals = self._fair_accuracies if self.inputs.id_is_unseen else np.zeros(0)
        return learned_bar(rivals, self.splits["id"])

    @cached_property
    def classifiers(self) -> pd.DataFrame:
        """A row per classifier: `run_id`, `role`, `id_accuracy`, and whether it has `learned`."""
        panel = self.inputs.panel
        roles = [member.classifier.role for member in panel.members]
        table = pd.DataFrame({"run_id": panel.names, "role": roles})
        if self.inputs.population is not None:  # It has measured its runs on all the ID strings.
            return table.merge(self.inputs.population.runs[["run_id", "id_accuracy", "learned"]])
        accuracies = (self.answers["id"] == self.splits["id"].targets).mean(axis=1)
        return table.assign(id_accuracy=accuracies, learned=self._fair_accuracies >= self.bar)

    @cached_property
    def is_tested(self) -> np.ndarray:
        """A mask of the classifiers that have learned the task, or of all if none has.

        Cues are tested on these.
        """
        learned = self.classifiers["learned"].to_numpy(bool)
        return learned if learned.any() else np.ones_like(learned)

    @property
    def tested_panel(self) -> Panel:
        return self.inputs.panel.select(self.classifiers["run_id"][self.is_tested])

    def correctness(self, split: str) -> Float[np.ndarray, "text"]:
        """For each text, the share of the tested classifiers that get it right."""
        is_right = self.answers[split][self.is_tested] == self.splits[split].targets
        return np.asarray(is_right.mean(axis=0))

    def _row(self, name: str, role: str, answers: Sequence[np.ndarray]) -> dict[str, object]:
        """A row of `table`, from one classifier's answers on each of `splits`, in order."""
        row: dict[str, object] = {"name": name, "role": role}
        for (split_name, split), predicted in zip(self.splits.items(), answers, strict=True):
            classes_present = np.unique(split.targets)
            row[f"{split_name}_accuracy"] = np.mean(predicted == split.targets)
            row[f"{split_name}_macro_f1"] = f1_score(
                split.targets, predicted, labels=classes_present, average="macro", zero_division=0
            )
        return row

    @cached_property
    def table(self) -> pd.DataFrame:
        """`Audit.scores`: a row per classifier, and then the two baselines, which it fits."""
        splits = self.splits.values()
        texts = [text for split in splits for text in split]
        rows = []
        for place, member in enumerate(self.inputs.panel.members):
            answers = [by_model[place] for by_model in self.answers.values()]
            row = self._row(member.name, member.classifier.role, answers)
            rows.append(row | {"n_cut": member.classifier.count_cut(texts)})

        train = shuffled(sampled(self.inputs.data.train, MAX_BASELINE_ROWS))
        commonest = np.bincount(self.inputs.data.train.targets).argmax()
        bag = bag_of_words(train)
        baselines = {
            "majority class": [np.full(len(split), commonest) for split in splits],
            "bag of words": [bag.predict(split.strings) for split in splits],
        }
        for name, answers in baselines.items():
            rows.append(self._row(name, role="baseline", answers=answers) | {"n_cut": 0})
        return pd.DataFrame(rows)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """`Audit.errors`, over the answers of all the tested classifiers together."""
        rows = []
        for name, split in self.splits.items():
            answers = self.answers[name][self.is_tested]
            for target in np.unique(split.targets):
                answers_in_class = answers[:, split.targets == target]
                counts = np.bincount(answers_in_class.ravel(), minlength=len(split.classes))
                shares = counts / answers_in_class.size
                accuracy = shares[target]
                # Only the mistakes are left.
                shares[target] = 0
                rows.append(
                    {
                        "split": name,
                        "label": split.classes[target],
                        "n_rows": answers_in_class.shape[1],
                        "accuracy": accuracy,
                        "mistaken_for": split.classes[shares.argmax()] if shares.any() else None,
                        "mistaken_share": shares.max(),
                    }
                )
        table = pd.DataFrame(rows).sort_values(["split", "accuracy"], kind="stable")
        return table.reset_index(drop=True)
