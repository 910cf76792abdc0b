"""An audit's result, and what a few answers make of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench.audit.answers import as_answers
from workbench.audit.candidates import is_text
from workbench.audit.disputes import SURE, intended
from workbench.audit.findings import Findings
from workbench.audit.page import write_page
from workbench.data.classes import TRUTH
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.stored_task import has_code
from workbench.errors import WorkbenchError, expect

if TYPE_CHECKING:
    from workbench.explorers.attention import AttentionExplorer

MODEL_LABELLED = "model-labelled"
Answers = Mapping[str, object] | Split | str | os.PathLike[str]
_MOST_EDITS = 60_000


@dataclass(frozen=True, eq=False)
class Repaired(Dataset):
    """A data set whose training strings end with those in `added`: `string`, `label`, and `origin`,
    which is `answer` or `model-labelled`."""

    added: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """Every row, as `read_dataset` reads it, with its `origin`."""
        rows = [
            (name, s, self.classes[n])
            for name in SPLITS
            for s, n in zip(self[name], self[name].targets, strict=True)
        ]
        table = pd.DataFrame(rows, columns=["split", "text", "label"]).assign(origin="data set")
        table.loc[len(self.train) - len(self.added) + self.added.index, "origin"] = list(
            self.added["origin"]
        )
        return table


class Audit(Findings):
    """What `wb.audit` found. Only classifiers that have learned the task take part.

    Attributes:
        population: The runs and their challengers, told apart by `role`. None for functions.
        left_out: The runs, challengers and functions that did not learn or keep the task, each
            with its `run_id`, `role` and `id_accuracy`.
    """

    def rank(self, answers: Answers) -> pd.DataFrame:
        """`models`, best first, with how many of the `n_answers` each gets `right`, and a `score`.

        The answers place the intended rule on the axes of behaviour. The score is how far a
        classifier departs from the average one in that rule's direction, on all of `strings`, so it
        also orders those that get the same answers right. Agreeing with the majority earns nothing:
        that would put many near copies of a blend of two rules above the rule itself.

        Args:
            answers: A dict from string to label, or a file such as a filled-in `questions.csv`.
                None, an empty cell and "cannot say" are no answer.
        """
        given = as_answers(answers, self.alphabet, self.data.classes)
        known = self.evidence(given.strings)
        surprise = np.eye(len(given.classes))[given.targets] - known["mean"]
        score = known["slopes"] @ intended(known["effects"], surprise)
        right = (known["answers"] == given.targets).sum(1)
        table = self.models.assign(right=right, n_answers=len(given), score=score)
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def repair(self, answers: Answers, *, seed: int = 0) -> Repaired:
        """A data set to train on: the old one, the answers, and model-labelled counterexamples.

        Those are edits of training strings on which the best classifier by `rank` is sure, and the
        worst is not with it. `.added` lists what is new.
        """
        if not self.found:
            raise WorkbenchError("The audit found nothing, so there are no counterexamples to add.")
        given, data = as_answers(answers, self.alphabet, self.data.classes), self.data
        ranked = list(self.rank(given)["run_id"])
        known, rng = {*data.train, *data.id}, np.random.default_rng([seed, 2])
        count = min(_MOST_EDITS, len(data.train) * (1 if is_text(self.alphabet) else 5))
        edits = list(self.editor.edits(data.train.strings, count, known | set(given), rng))
        best, worst = self.classify([ranked[0], ranked[-1]], edits)
        counter = (best.max(1) >= SURE) & (best.argmax(1) != worst.argmax(1))
        found = Split.of_targets(edits, best.argmax(1), data.classes).take(counter)
        parts = data.train, given.take([string not in known for string in given]), found
        targets = np.concatenate([part.targets for part in parts])
        train = Split.of_targets([s for part in parts for s in part], targets, data.classes)
        labels = train.labels if data.classes == TRUTH else np.array(data.classes)[targets]
        added = pd.DataFrame({"string": train.strings, "label": labels})[len(data.train) :]
        added["origin"] = ["answer"] * len(parts[1]) + [MODEL_LABELLED] * len(found)
        task = data.task if data.task and has_code(data.task) else None
        return Repaired(train, data.id, data.ood, added.reset_index(drop=True), task=task)

    def explore(self, string: str | int = 0) -> "AttentionExplorer":
        """A string, or a row of `strings`, in the attention explorer with a model of each group.

        The groups are in order. Of the members that give a group's answer to this string, the one
        nearest to its middle is shown.
        """
        from workbench.explorers.attention import AttentionExplorer

        if self.population is None:
            raise WorkbenchError("Functions have no attention to show.")
        if not isinstance(string, str) and string not in self.strings.index:
            raise WorkbenchError(
                f"Give a string, or a row below {len(self.strings)}, not {string!r}."
            )
        shown = string if isinstance(string, str) else self.strings["string"][string]
        said, axes = self.said([shown])[:, 0], self.models.filter(like="axis_")
        groups = self.models["group"]
        answers = pd.DataFrame(said).groupby(groups).transform("mean").idxmax(axis=1)
        offsets = (axes - axes.groupby(groups).transform("mean")).pow(2).sum(axis=1)
        table = self.models.assign(dissents=said.argmax(1) != answers, offset=offsets)
        table = table.sort_values(["group", "dissents", "offset"]).drop_duplicates("group")
        first, *others = table["run_id"]
        return AttentionExplorer(self.population, first, others, shown)

    def write(self, path: Any = "audit.html", questions: int = 20) -> Path:
        """One offline page, on which the reader answers the questions and downloads the answers."""
        expect(path, str | os.PathLike, "the path of the page")
        return write_page(self, Path(path).expanduser(), questions)
