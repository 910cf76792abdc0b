"""What an audit has to say, in the words that its page and its summary share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from workbench.auditing.cues.plan import Plan
from workbench.auditing.cues.trials import ASSOCIATED, UNTESTED, USED, Trial
from workbench.auditing.disputes.findings import Disputes
from workbench.auditing.inside import Inside
from workbench.auditing.scores import Scores
from workbench.console import counted
from workbench.data.criteria import weighing

_N_CUES_IN_SUMMARY = 3


def classes_named(label: str, other_labels: Sequence[str]) -> str:
    """The classes that a cue points to."""
    if len(other_labels) > 1:
        return f"“{label}” or {len(other_labels)} other classes"
    return " or ".join(f"“{name}”" for name in (label, *other_labels))


@dataclass(frozen=True, eq=False)
class Report:
    scores: Scores
    plan: Plan
    trials: Mapping[str, Trial]
    """By the name of the cue."""
    cues: pd.DataFrame
    had_meanings: bool
    disputes: Disputes | None
    n_left_out: int
    awaits_challengers: bool
    insides: Mapping[str, Inside] = field(default_factory=dict)
    """By the name of the cue, for a few of them."""
    looked_into: str = ""
    """The name of the classifier that `insides` are about."""

    @property
    def own(self) -> pd.DataFrame:
        """The rows of `Audit.scores` for the user's classifiers."""
        return self.scores.table.query("role != 'baseline'")

    def baseline(self, name: str) -> pd.DataFrame:
        baselines = self.scores.table.query("role == 'baseline'")
        return baselines[baselines["name"] == name]

    @property
    def tested(self) -> pd.DataFrame:
        """The rows of `Audit.scores` for the classifiers that the cues were tested on."""
        return self.own[self.scores.is_tested]

    @property
    def is_plural(self) -> bool:
        return len(self.tested) > 1

    @property
    def subject(self) -> str:
        """What a sentence calls the tested classifiers: by name if there is only one."""
        if not self.is_plural:
            return str(self.tested["name"].iloc[0])
        return f"the {counted(len(self.tested), 'model')}"

    @property
    def has_learned(self) -> bool:
        """Whether at least one of the classifiers has learned the task."""
        return bool(self.scores.classifiers["learned"].any())

    @property
    def needed_accuracy(self) -> str:
        return f"{self.scores.bar:.1%} accuracy{weighing(self.scores.splits['id'])}"

    @property
    def found(self) -> bool:
        return self.disputes is not None and self.disputes.found

    @property
    def relied_on(self) -> pd.DataFrame:
        """The cues that move the classifiers, or that go with their answers."""
        return self.cues[self.cues["verdict"].isin([USED, ASSOCIATED])]

    @property
    def headline(self) -> str:
        subject = self.subject.replace("the", "The", 1) if self.is_plural else self.subject
        if not self.has_learned:
            verb = "do" if self.is_plural else "does"
            how = weighing(self.scores.splits["id"])
            return f"{subject} {verb} not clearly beat always giving the commonest label{how}"
        if len(self.relied_on):
            first = self.relied_on.iloc[0]
            if first["verdict"] == ASSOCIATED:
                return f"The answers of {self.subject} go with {first['cue']}"
            verb = "go" if self.is_plural else "goes"
            return f"{subject} {verb} by {self.trials[first['cue']].tie.cue.as_object}"
        if len(self.cues):
            return f"No cue is shown to move {self.subject}, of {len(self.cues)} listed"
        return f"No single cue in the table gives away the label to {self.subject}"

    @property
    def why_not_compared(self) -> str:
        if self.awaits_challengers:
            return "The challengers are still training. Reload this page when the audit has ended."
        has_challengers = self.scores.inputs.population is not None
        if not has_challengers and len(self.scores.classifiers) == 1:
            return "That takes two or more classifiers, or a population."
        n_needed = 1 if has_challengers else 2
        if self.scores.classifiers["learned"].sum() < n_needed:
            return f"Too few have learned the task, for which they need {self.needed_accuracy}."
        return "No edit of an ID string gave a new string. A pool of unlabelled strings would do."

    def _accuracy_sentence(self, split: str, noun: str) -> str:
        column = f"{split}_accuracy"
        majority = self.baseline("majority class")[column].item()
        bag = self.baseline("bag of words")[column].item()
        return (
            f"{'Mean accuracy' if self.is_plural else 'Accuracy'} is "
            f"{self.tested[column].mean():.1%} on {len(self.scores.splits[split]):,} {noun}, where "
            f"the majority class gets {majority:.1%} and a bag of words {bag:.1%}."
        )

    def _cue_sentence(self, cue: pd.Series) -> str:
        """A line of the summary, for a row of `cues` that is used, associated or untested."""
        classes = classes_named(cue["label"], cue["other_labels"])
        if cue["verdict"] == UNTESTED:
            return f"- {cue['cue']}: goes with the label {classes}, but could not be tested."
        if cue["verdict"] == ASSOCIATED:
            return f"- {cue['cue']}: goes with the answer {classes}, but no edit can test it."
        return (
            f"- {cue['cue']}: adds {cue['joint_effect']:.2f} ({cue['joint_effect_low']:.2f} to "
            f"{cue['joint_effect_high']:.2f}) to the probability of {classes}."
        )

    @property
    def summary(self) -> str:
        is_unseen = self.scores.inputs.id_is_unseen
        id_rows = "held-out rows" if is_unseen else "rows that may have been seen in training"
        lines = [f"{self.headline}.", self._accuracy_sentence("id", id_rows)]
        if "test" in self.scores.splits:
            lines.append(self._accuracy_sentence("test", "test rows"))
        n_cut = self.tested["n_cut"].max()
        if n_cut:
            lines.append(f"Of those texts, {n_cut:,} had to be cut to fit the model.")
        n_used = (self.cues["verdict"] == USED).sum()
        lines.append(f"Cues listed: {len(self.cues)}. Shown to be used: {n_used}.")
        for _, cue in self.cues[:_N_CUES_IN_SUMMARY].iterrows():
            is_tied = self.trials[cue["cue"]].tie.evidence > 0
            if cue["verdict"] in (USED, ASSOCIATED) or (cue["verdict"] == UNTESTED and is_tied):
                lines.append(self._cue_sentence(cue))
        if self.disputes:
            lines.append(self.disputes.summary)
        if self.n_left_out:
            lines.append(f"Left out for too low an ID accuracy: {self.n_left_out:,}.")
        return "\n".join(lines)
