"""An audit's result, and what a few answers make of it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from workbench.auditing.answers import Answers, checked_labels, cue_named
from workbench.auditing.cue_table import cue_table, group_columns
from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.plan import Plan
from workbench.auditing.cues.trials import ASSOCIATED, USED, Trial
from workbench.auditing.disputes.behaviour import estimate_rule_place
from workbench.auditing.disputes.findings import OPPOSED_COLUMNS, Disputes
from workbench.auditing.inputs import Inputs
from workbench.auditing.inside import Inside, look_inside
from workbench.auditing.page.page import GROUP_COLOURS, write_comparison, write_page
from workbench.auditing.page.report import Report
from workbench.auditing.repair import Repaired, repaired
from workbench.auditing.retraining.stages import ROWS, Retraining
from workbench.auditing.reversal import ReversedSet, reversed_set
from workbench.auditing.scores import Scores
from workbench.classifiers.matching import Matched
from workbench.classifiers.panel import Panel, Probabilities
from workbench.data.dataset import Dataset, Split
from workbench.data.examples import Example, are_pairs, as_examples
from workbench.errors import WorkbenchError, expect
from workbench.population.population import Population
from workbench.settings import Seed, Settings, suggest
from workbench.spreadsheets import to_csv
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike

if TYPE_CHECKING:
    from workbench.explorers.attention import AttentionExplorer
    from workbench.models.usable import HookedModel

PAGE = "audit.html"
N_QUESTIONS = 40
"""On the page that an audit writes into its folder."""
COMPARISON = "before-and-after"
_N_CUES_LOOKED_INTO = 3
"""On the page. Looking into a cue takes as long as testing two more cues."""


class _Options(Settings):
    seed: Seed


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `wb.audit` found. Start with `cues`, or with the page that `write` makes.

    For a cue that should not matter, `test_set` gives texts where it misleads, `inside` says which
    heads read it, and `retrain` makes a model that ignores it.

    `found`, `strings`, `models`, `questions`, `rank` and `repair` are about classifiers that part
    ways, so they need a population or several classifiers.

    Attributes:
        population: The runs and their challengers, told apart by `role`. None for other models.
        left_out: The classifiers that did not learn or keep the task while others did, each with
            its `run_id`, `role` and `id_accuracy`. They take no part. For a challenger, that is
            its `analysis.fair_accuracy`.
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
    insides: dict[tuple[str, str], Inside] = field(default_factory=dict)
    """What `inside` has measured so far, by classifier and cue."""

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
        priority = table["priority"]
        if self.disputes and self.found:
            ties = [trial.tie for trial in self.trials]
            table = table.join(group_columns(ties, self.plan.table, self.disputes))
            # Among symbols every rule is a cue, so the cues that tell the groups apart come first.
            if not self.inputs.is_text:
                priority = priority + table["strength"]
        highest_first = np.argsort(-priority.to_numpy(float), kind="stable")
        return table.iloc[highest_first].reset_index(drop=True)

    def has(self, cue: str, strings: Iterable[str]) -> Bool[np.ndarray, "string"]:
        """Whether each string has the cue of this name.

        For a matter of degree, such as a length or a style, it is whether the string is on the side
        that points to the cue's `label`.
        """
        tie = self._trial(cue).tie
        if isinstance(strings, Split) and self.inputs.is_text and self.population is None:
            # Someone else's model was audited on the texts as they were written.
            strings = strings.untidied()
        examples = as_examples(strings)
        if examples and are_pairs(examples) != bool(self.inputs.fields):
            raise WorkbenchError("Of these texts and the training rows, only one has pairs.")
        return tie.cue.has(Corpus(examples))

    def _trial(self, cue: object) -> Trial:
        """The trial of the cue that a user names. An unknown name is refused."""
        expect(cue, str, "a cue's name, as in audit.cues.cue")
        by_name = {trial.tie.cue.name: trial for trial in self.trials}
        name = cue_named(str(cue), by_name)
        if name is None:
            hint = suggest(str(cue), by_name)
            raise WorkbenchError(f"{cue!r} is not one of the audit's cues.{hint}")
        return by_name[name]

    def _trials(self, cues: str | Iterable[str]) -> list[Trial]:
        """The trials of one or more cues, each once, in the order of their names."""
        expect(cues, str | Iterable, "a cue's name, or a list of them")
        trials = [self._trial(cue) for cue in ([cues] if isinstance(cues, str) else cues)]
        if not trials:
            raise WorkbenchError("Name at least one of the cues in audit.cues.")
        return sorted(set(trials), key=lambda trial: trial.tie.cue.name)

    def _member(self, name: str | None) -> Matched:
        """The user's classifier of this name, or by default the most accurate of those tested."""
        by_name = dict(zip(self.inputs.panel.names, self.inputs.panel.members, strict=True))
        if name is None:
            # With imbalanced classes, one that was left out may have the highest plain accuracy.
            tested = self.measured.classifiers[self.measured.is_tested]
            name = tested["run_id"][tested["id_accuracy"].idxmax()]
        if not isinstance(name, str) or name not in by_name:
            listed = ", ".join(list(by_name)[:5])
            raise WorkbenchError(
                f"`model=` is the name of an audited classifier, such as {listed}."
            )
        return by_name[name]

    def test_set(self, cues: str | Iterable[str], *, seed: int = 0) -> ReversedSet:
        """Up to about 400 held-out texts in which these cues go against the label.

        They are real ID rows, up to half of each class, and then edits of other ID rows.
        `.is_edited` and `.table` say which. `Population.with_ood` takes the set, and then no longer
        counts its real rows as ID. Your test rows are never used.
        """
        ties = [trial.tie for trial in self._trials(cues)]
        return reversed_set(ties, self.data, self.plan.table, _Options(seed=seed).seed)

    def inside(self, cue: str, model: str | None = None) -> Inside:
        """Which heads attend to a cue, and what ablating them does, beside other heads.

        `model` names one of several classifiers. By default it is the most accurate.
        """
        member = self._member(model)
        return self._inside(self._trial(cue), member, hooked=None)

    def _inside(self, trial: Trial, member: Matched, hooked: "HookedModel | None") -> Inside:
        """`look_inside`, measured once and kept in `insides`.

        `hooked` is the member with hook points. For None, the member is converted here.
        """
        key = member.name, trial.tie.cue.name
        if key not in self.insides:
            hooked = member.classifier.hooked() if hooked is None else hooked
            self.insides[key] = look_inside(hooked, member, trial)
        return self.insides[key]

    @cached_property
    def _report_with_insides(self) -> Report:
        """The report, with a look inside the default classifier for its first few relied-on cues.

        A look that fails is skipped: not every classifier has heads that can be read, and not every
        cue can be pointed at.
        """
        member = self._member(name=None)
        relied_on = self.cues["cue"][self.cues["verdict"].isin([USED, ASSOCIATED])]
        trials = [self._trial(cue) for cue in relied_on[:_N_CUES_LOOKED_INTO]]
        insides = {}
        with suppress(WorkbenchError):
            hooked = member.classifier.hooked() if trials else None
            for trial in trials:
                with suppress(WorkbenchError):
                    insides[trial.tie.cue.name] = self._inside(trial, member, hooked)
        return replace(self._report, insides=insides, looked_into=member.name)

    def _audit_of(self, member: Matched, progress: bool) -> "Audit":
        """An audit of this one classifier, with the same cues tested on the same texts."""
        panel = Panel([member], len(self.data.classes))
        inputs = replace(self.inputs, panel=panel, population=None, id_is_unseen=self.id_is_unseen)
        scores = Scores.measure(inputs, self.measured.splits, progress)
        plan = replace(self.plan, pairs={trial.tie: trial.pairs for trial in self.trials})
        trials = plan.run(panel, progress)
        none_left_out = self.left_out[:0]
        return Audit(
            inputs, scores, plan, trials, self.had_meanings, none_left_out, population=None
        )

    def retrain(
        self,
        cues: str | Iterable[str],
        out: PathLike = "better",
        *,
        model: str | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Train a copy of the classifier to ignore these cues, and compare it with the original.

        `out` becomes a folder that transformers loads. It also gets `before-and-after.html`, and
        the new model's own `audit.html`. The same call continues a retraining that was stopped. For
        a function, a scikit-learn estimator or an LSTM, nothing is trained, and `out` gets
        `rows.parquet`: texts, labels and weights to train on.

        Args:
            cues: The name of a cue that should not matter, or a list of them.
            out: A new or empty folder.
            model: Which of several classifiers to start from. By default the most accurate.
            seed: Of the edits, and of their order in training.
            progress: Whether to show progress, and to print the verdict.

        Returns:
            A row per `measure`: ordinary accuracy, accuracy where the cues mislead, accuracy on any
            test rows, and each cue's effect. It has the value `before`, `after`, and the `change`,
            each with a 95% interval. Without a new model, only `before` is known.
        """
        expect(out, str | os.PathLike, "the path of a folder")
        original = self._member(model)
        seed = _Options(seed=seed).seed
        retraining = Retraining(
            self.measured, self.plan, self._trials(cues), original, seed, progress
        )
        if not original.classifier.has_weights:
            folder = retraining.write_rows(out)
            if progress:
                print(
                    f"Wrote {folder / ROWS}. Train on it, with its weights, and audit the result."
                )
            return retraining.prove(new=None).table

        folder, retrained = retraining.train(out)
        proof = retraining.prove(retrained)
        old_audit = self if len(self.inputs.panel) == 1 else self._audit_of(original, progress)
        new_audit = self._audit_of(retrained, progress)
        new_audit.write(folder / PAGE)
        page = folder / f"{COMPARISON}.html"
        write_comparison(proof, old_audit._report, new_audit._report, retraining.cue_names, page)
        write_atomically(folder / f"{COMPARISON}.csv", to_csv(proof.table).encode("utf-8-sig"))
        if progress:
            print(f"{proof.verdict}. {proof.summary}\nThe model is in {folder}. Open {page}.")
        return proof.table

    def said(self, strings: list[str]) -> Probabilities:
        """The probabilities that `models` give to any strings, by classifier, string and class."""
        # `disputes` includes any challengers, as `models` does.
        classifiers = self.disputes or self.measured.tested_panel
        return classifiers.probabilities(as_examples(strings))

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
        """Up to `count` strings that are most worth a label; none if no classifiers were compared.

        They are all from the pool if it has `count` disputed strings, since real text is easier to
        judge.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise WorkbenchError(f"Ask for a whole number of questions, not {count!r}.")
        return self.disputes.questions(count) if self.disputes else []

    def _compared(self) -> Disputes:
        """The comparison of the classifiers. If there was none, the error says why."""
        if self.disputes is None:
            raise WorkbenchError(f"No classifiers were compared. {self._report.why_not_compared}")
        return self.disputes

    def _labelled(self, answers: Answers) -> Split:
        """The strings that have a label among the answers. It is an error if none has."""
        assert self.data.task
        own_texts = [*self.data.train, *self.data.id, *self.inputs.test, *self.inputs.pool]
        labelled = checked_labels(answers, self.data.task, own_texts)
        if not len(labelled):
            raise WorkbenchError("None of the questions has an answer yet.")
        return labelled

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
        labelled = self._labelled(answers)
        evidence = self._compared().evidence(labelled.strings)
        surprise = np.eye(len(labelled.classes))[labelled.targets] - evidence.mean
        # A ridge regression of the surprise on the axes' effects places the intended rule. A model
        # scores high if it departs from the average model in that direction.
        intended_place = estimate_rule_place(evidence.effects, surprise)
        score = evidence.alignment @ intended_place
        n_right = (evidence.answers == labelled.targets).sum(1)
        table = self.models.assign(right=n_right, n_answers=len(labelled), score=score)
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def repair(self, answers: Answers, *, seed: int = 0) -> Repaired:
        """A data set to train on: the old one, the answers, and model-labelled counterexamples.

        A counterexample is an edit of a training string on which the best classifiers by `rank`
        agree, and the worst gives another answer. `.added` lists what is new.
        """
        seed = _Options(seed=seed).seed
        disputes = self._compared()
        if not self.found:
            raise WorkbenchError("The classifiers do not part ways, so there is no counterexample.")
        labelled = self._labelled(answers)
        ranked = list(self.rank(labelled)["run_id"])
        return repaired(self.data, self.inputs.test, disputes, labelled, ranked, seed)

    def explore(
        self, string: Example | int = 0, *, cue: str | None = None, model: str | None = None
    ) -> "AttentionExplorer":
        """Open the attention explorer, on a cue or on a string.

        With `cue`, it opens on a text that has the cue, and on the head that attends to it most.
        `model` names one of several classifiers, as in `inside`.

        Otherwise it shows a string, or a row of `strings`. For a population there is a model of
        each group, in order: of the members that give a group's answer to this string, the one
        nearest to its middle.
        """
        from workbench.explorers.attention import AttentionExplorer

        member = self._member(model)
        if cue is not None:
            inside = self.inside(cue, model)
            shown_model: Any = self.population or member.classifier.hooked()
            run_id = member.name if self.population else None
            return AttentionExplorer(
                shown_model, run_id, string=inside.example, head=inside.first_head
            )
        is_row = isinstance(string, int | np.integer) and 0 <= string < len(self.strings)
        if not (is_row or isinstance(string, str | tuple)):
            raise WorkbenchError(
                f"Give a string, cue=, or a row below {len(self.strings)}, and not {string!r}."
            )
        shown: Any = self.strings["string"][string] if is_row else string
        if self.population is None:
            return AttentionExplorer(member.classifier.hooked(), string=shown)
        typical = self._typical_of_each_group(shown)
        first, *others = typical["run_id"]
        titles = [(f"Group {group}", GROUP_COLOURS[group - 1]) for group in typical["group"]]
        return AttentionExplorer(self.population, first, others, shown, titles=titles)

    def _typical_of_each_group(self, string: str) -> pd.DataFrame:
        """A row of `models` for each group: of the members that give the group's answer to this
        string, the one nearest to the group's centre. If no member gives it, the nearest of all.

        A group's answer is the class with the highest mean probability.
        """
        probabilities = self.said([string])[:, 0]
        groups = self.models["group"]
        group_probabilities = pd.DataFrame(probabilities).groupby(groups).transform("mean")
        dissents = probabilities.argmax(1) != group_probabilities.idxmax(axis=1)
        places = self.models.filter(like="axis_")
        centres = places.groupby(groups).transform("mean")
        squared_distances = (places - centres).pow(2).sum(axis=1)
        table = self.models.assign(dissents=dissents, distance=squared_distances)
        return table.sort_values(["group", "dissents", "distance"]).drop_duplicates("group")

    def write(self, path: str | os.PathLike[str] = "audit.html", questions: int = 20) -> Path:
        """One offline page, on which the reader answers the questions and downloads the answers.

        `questions` is how many strings it asks about, if classifiers part ways.
        """
        expect(path, str | os.PathLike, "the path of the page")
        asked = self.questions(questions) if self.found else []
        return write_page(self._report_with_insides, asked, Path(path).expanduser())
