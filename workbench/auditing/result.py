"""An audit's result, and what a few answers make of it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.auditing.answers import Answers, as_labels, cue_named
from workbench.auditing.cue_table import cue_table, group_columns
from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.plan import Plan
from workbench.auditing.cues.trials import Trial
from workbench.auditing.disputes.behaviour import intended
from workbench.auditing.disputes.findings import OPPOSED_COLUMNS, Disputes
from workbench.auditing.inputs import Inputs
from workbench.auditing.page.page import write_page
from workbench.auditing.page.report import Report
from workbench.auditing.repair import Repaired, repaired
from workbench.auditing.scores import Scores
from workbench.classifiers.panel import Probabilities
from workbench.data.dataset import Dataset, Split
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError, expect
from workbench.population.population import Population
from workbench.settings import Seed, Settings, suggest

if TYPE_CHECKING:
    from workbench.explorers.attention import AttentionExplorer


class _RepairOptions(Settings):
    seed: Seed


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `wb.audit` found. Start with `cues`, or with the page that `write` makes.

    `found`, `strings`, `models`, `questions`, `rank` and `repair` are about classifiers that part
    ways, so they need a population or several classifiers.

    Attributes:
        population: The runs and their challengers, told apart by `role`. None for other models.
        left_out: The classifiers that did not learn or keep the task while others did, each with
            its `run_id`, `role` and `id_accuracy`. They take no part.
    """

    inputs: Inputs
    measured: Scores
    plan: Plan
    trials: Sequence[Trial]
    had_meanings: bool
    left_out: pd.DataFrame
    population: Population | None
    disputes: Disputes | None = None
    awaits_challengers: bool = False

    def __repr__(self) -> str:
        return self.summary

    @property
    def data(self) -> Dataset:
        return self.inputs.data

    @cached_property
    def _report(self) -> Report:
        return Report(
            scores=self.measured,
            plan=self.plan,
            trials={trial.tie.cue.name: trial for trial in self.trials},
            cues=self.cues,
            had_meanings=self.had_meanings,
            disputes=self.disputes,
            n_left_out=len(self.left_out),
            awaits_challengers=self.awaits_challengers,
        )

    @property
    def summary(self) -> str:
        """What was found, in a few sentences."""
        return self._report.summary

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each of your classifiers, for the majority class and for a bag of words.

        Each has its accuracy and macro F1 on up to 1,000 ID rows, and on up to 5,000 test rows if
        there are any. `n_cut` counts the texts among those that were too long to be read whole.
        """
        return self.measured.table

    @property
    def id_is_unseen(self) -> bool:
        """Whether the ID rows are known to be new to the classifiers.

        They are if the table or the `Dataset` declared them, or if the classifiers are a
        population's. Otherwise they are a tenth of the table, which a model may have trained on.
        """
        return self.inputs.id_is_unseen

    @property
    def errors(self) -> pd.DataFrame:
        """A row per split and class, the worst first: its `accuracy` on `n_rows`, the class that it
        is most often `mistaken_for`, and the share of its rows that go there."""
        return self.measured.errors

    @cached_property
    def cues(self) -> pd.DataFrame:
        """A row per cue, the most worth a look first.

        `cue` names it, and `label` is the class that it points to. `effect` is how much probability
        it adds to that class, beyond a control, with a 95% interval. With several classifiers it is
        their mean, and it is NaN where no edit could test it. `verdict` is `used`, `not used`,
        `opposite`, `unclear`, `associated` or `untested`. The manual lists every column.
        """
        table = cue_table(self.trials, self.plan.table, self.measured)
        order = table["priority"]
        if self.disputes and self.found:
            ties = [trial.tie for trial in self.trials]
            table = table.join(group_columns(ties, self.plan.table, self.disputes))
            if not self.inputs.is_text:  # Any rule of symbols is a cue, and the disputed ones lead.
                order = order + table["strength"]
        return table.iloc[np.argsort(-order.to_numpy(float), kind="stable")].reset_index(drop=True)

    def has(self, cue: str, strings: Iterable[str]) -> Bool[np.ndarray, "string"]:
        """Whether each string has the cue of this name.

        For a matter of degree, such as a length or a style, it is whether the string is on the side
        that points to the cue's `label`.
        """
        expect(cue, str, "a cue's name, as in audit.cues.cue")
        by_name = {trial.tie.cue.name: trial.tie.cue for trial in self.trials}
        name = cue_named(cue, by_name)
        if name is None:
            raise WorkbenchError(f"{cue!r} is not one of the audit's cues.{suggest(cue, by_name)}")
        if isinstance(strings, Split) and self.inputs.is_text and self.population is None:
            strings = strings.untidied()
        return by_name[name].has(Corpus(as_strings(strings)))

    def said(self, strings: list[str]) -> Probabilities:
        """The probabilities that `models` give to any strings, by classifier, string and class."""
        classifiers = self.disputes or self.measured.tested_panel
        return classifiers.probabilities(as_strings(strings))

    @property
    def found(self) -> bool:
        """Whether classifiers part ways: two are sure of different answers on at least 20 searched
        strings, and on a share of them that is twice that of the ID strings, and 2 points more."""
        return self.disputes is not None and self.disputes.found

    @property
    def opposed(self) -> pd.DataFrame:
        """The counts behind `found`, for the searched strings and the ID strings. Of `n_strings`,
        the two differ on `n_different`, and are both sure on `n_opposed`, which is a `share`."""
        return self.disputes.opposed if self.disputes else pd.DataFrame(columns=OPPOSED_COLUMNS)

    @property
    def models(self) -> pd.DataFrame:
        """A row per classifier: `run_id`, `role`, `id_accuracy`, its place on each axis of
        behaviour, and its `group`. If they do not part ways, all are in group 1."""
        if self.disputes:
            return self.disputes.models
        tested = self.measured.classifiers[self.measured.is_tested].reset_index(drop=True)
        return tested.drop(columns="learned").assign(group=1)

    @property
    def strings(self) -> pd.DataFrame:
        """Up to 1,000 searched strings, most disputed first: `string`, the ID string that is its
        `source`, its `dispute`, and each group's answer.

        The dispute is four times the variance of the classifiers' probabilities, in the class where
        that is highest, so 1 is an even split of sure answers. The table keeps one edit of each
        source, and leaves out near copies.
        """
        if self.disputes:
            return self.disputes.strings
        return pd.DataFrame(columns=["string", "source", "dispute"])

    @property
    def disputed(self) -> pd.DataFrame:
        """The rows of `strings` that have at least half of the highest dispute."""
        return self.disputes.disputed if self.disputes else self.strings

    def questions(self, count: int = 10) -> list[str]:
        """The strings most worth a label. They are the pool's where it has enough disputed ones,
        since real text is easier to judge."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise WorkbenchError(f"Ask for a whole number of questions, not {count!r}.")
        return self.disputes.questions(count) if self.disputes else []

    def _compared(self) -> Disputes:
        if self.disputes is None:
            raise WorkbenchError(f"No classifiers were compared. {self._report.why_not_compared}")
        return self.disputes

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
        labelled = as_labels(answers, self.inputs.alphabet, self.data.classes)
        evidence = self._compared().evidence(labelled.strings)
        surprise = np.eye(len(labelled.classes))[labelled.targets] - evidence.mean
        score = evidence.slopes @ intended(evidence.effects, surprise)
        right = (evidence.answers == labelled.targets).sum(1)
        table = self.models.assign(right=right, n_answers=len(labelled), score=score)
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def repair(self, answers: Answers, *, seed: int = 0) -> Repaired:
        """A data set to train on: the old one, the answers, and model-labelled counterexamples.

        Those are edits of training strings on which the best classifier by `rank` is sure, and the
        worst is not with it. `.added` lists what is new.
        """
        seed = _RepairOptions(seed=seed).seed
        disputes = self._compared()
        if not self.found:
            raise WorkbenchError("The classifiers do not part ways, so there is no counterexample.")
        labelled = as_labels(answers, self.inputs.alphabet, self.data.classes)
        ranked = list(self.rank(labelled)["run_id"])
        return repaired(self.data, self.inputs.test, disputes, labelled, ranked, seed)

    def explore(self, string: str | int = 0) -> "AttentionExplorer":
        """A string, or a row of `strings`, in the attention explorer with a model of each group.

        The groups are in order. Of the members that give a group's answer to this string, the one
        nearest to its middle is shown.
        """
        from workbench.explorers.attention import AttentionExplorer

        if self.population is None:
            raise WorkbenchError("Only the runs of a population can be shown in the explorer.")
        is_row = isinstance(string, int | np.integer) and 0 <= string < len(self.strings)
        if not (is_row or isinstance(string, str)):
            raise WorkbenchError(
                f"Give a string, or a row below {len(self.strings)}, not {string!r}."
            )
        shown = str(self.strings["string"][string] if is_row else string)
        probabilities = self.said([shown])[:, 0]
        groups = self.models["group"]
        axes = self.models.filter(like="axis_")
        group_answers = pd.DataFrame(probabilities).groupby(groups).transform("mean").idxmax(axis=1)
        offsets = (axes - axes.groupby(groups).transform("mean")).pow(2).sum(axis=1)
        table = self.models.assign(
            dissents=probabilities.argmax(1) != group_answers, offset=offsets
        )
        table = table.sort_values(["group", "dissents", "offset"]).drop_duplicates("group")
        first, *others = table["run_id"]
        return AttentionExplorer(self.population, first, others, shown)

    def write(self, path: str | os.PathLike[str] = "audit.html", questions: int = 20) -> Path:
        """One offline page, on which the reader answers the questions and downloads the answers."""
        expect(path, str | os.PathLike, "the path of the page")
        asked = self.questions(questions) if self.found else []
        return write_page(self._report, asked, Path(path).expanduser())
