"""A data set that is mended by a user's answers, and by counterexamples that follow from them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from workbench.auditing.disputes.behaviour import is_sure
from workbench.auditing.disputes.findings import Disputes
from workbench.data.classes import TRUTH
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.stored_task import has_code

MODEL_LABELLED = "model-labelled"
_MAX_EDITS = 60_000
_N_JUDGES = 4
"""One classifier has quirks of its own, above all on edits that are not well formed. Where several
of the best agree, they are far more often right."""


@dataclass(frozen=True, eq=False)
class Repaired(Dataset):
    """A data set whose training strings end with those in `added`: `string`, `label`, and `origin`,
    which is `answer` or `model-labelled`."""

    added: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """Every row, as `read_dataset` reads it, with its `origin`."""
        rows = [
            (name, string, self.classes[target])
            for name in SPLITS
            for string, target in zip(self[name], self[name].targets, strict=True)
        ]
        table = pd.DataFrame(rows, columns=["split", "text", "label"]).assign(origin="data set")
        first_added = len(self.train) - len(self.added)
        table.loc[first_added + self.added.index, "origin"] = list(self.added["origin"])
        return table


def _counterexamples(
    data: Dataset, disputes: Disputes, ranked: list[str], avoid: set[str], seed: int
) -> Split:
    """Edits of training strings on which the judges agree, labelled with the judges' answer.

    The judges are those of the first `_N_JUDGES` in `ranked` that are in the best classifier's
    group. An edit is kept only if the best classifier is sure that the worst one's answer is wrong.
    """
    editor = disputes.searched.editor
    count = min(_MAX_EDITS, editor.n_repairs_per_string * len(data.train))
    edits = list(editor.edits(data.train.strings, count, avoid, np.random.default_rng([seed, 2])))
    group_of = disputes.models.set_index("run_id")["group"]
    judges = [name for name in ranked[:_N_JUDGES] if group_of[name] == group_of[ranked[0]]]
    *by_judge, by_worst = disputes.panel.select([*judges, ranked[-1]]).probabilities(edits)
    by_best = by_judge[0]
    targets = by_best.argmax(1)
    are_agreed = np.all([judge.argmax(1) == targets for judge in by_judge], axis=0)
    labelled = Split.of_targets(edits, targets, data.classes)
    return labelled.take(are_agreed & is_sure(by_best, by_worst.argmax(1)))


def repaired(
    data: Dataset, test: Split, disputes: Disputes, answers: Split, ranked: list[str], seed: int
) -> Repaired:
    """The data set, with the answers and some counterexamples added to its training strings.

    No ID, OOD or test string enters training. An answer about a training string corrects its label.
    `ranked` names the classifiers, the best first.
    """
    existing = {*data.train, *data.id, *data.ood, *test}
    new_answers = answers.take([string not in existing for string in answers])
    counterexamples = _counterexamples(data, disputes, ranked, existing | set(answers), seed)

    answer_of = dict(zip(answers, answers.targets, strict=True))
    old_targets = zip(data.train, data.train.targets, strict=True)
    corrected_targets = [answer_of.get(string, target) for string, target in old_targets]
    corrected = Split.of_targets(data.train, corrected_targets, data.classes)

    parts = corrected, new_answers, counterexamples
    targets = np.concatenate([part.targets for part in parts])
    train = Split.of_targets([string for part in parts for string in part], targets, data.classes)
    labels = train.labels if data.classes == TRUTH else np.array(data.classes)[targets]
    added = pd.DataFrame({"string": train.strings, "label": labels})[len(data.train) :]
    added["origin"] = ["answer"] * len(new_answers) + [MODEL_LABELLED] * len(counterexamples)
    # The task is kept only if its rules can label the new strings too.
    task = data.task if data.task and has_code(data.task) else None
    return Repaired(train, data.id, data.ood, added=added.reset_index(drop=True), task=task)
