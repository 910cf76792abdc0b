"""The part of the page on where classifiers part ways."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.readings import Reading
from workbench.auditing.disputes.behaviour import NOISE
from workbench.auditing.disputes.findings import Disputes
from workbench.auditing.marking import marked, shortened
from workbench.auditing.page.report import Report

_N_EDITS_CONSIDERED = 50
_CLEARLY_RIGHT = 0.75
"""Above this probability for the true class, one example is as good as another."""


def _closest_cue(cues: pd.DataFrame, group: int) -> pd.Series | None:
    """The row of the cue that best describes this group, or None.

    The group must agree with the cue clearly more than half of the time, and no other group more
    often. Among such cues, it has the highest product of `strength` and that agreement.
    """
    reliance = cues[f"group_{group}"].astype(float)
    # Two standard errors of a share of one half.
    two_errors = cues["n_strings"].clip(lower=1).astype(float) ** -0.5
    is_most_reliant = reliance == cues.filter(like="group_").max(axis=1)
    merits = (cues["strength"] * reliance)[is_most_reliant & (reliance > 0.5 + two_errors)]
    return cues.loc[merits.idxmax()] if merits.any() else None


def _cue_answers(report: Report, name: str, strings: list[str]) -> np.ndarray:
    return report.trials[name].tie.answers(Corpus(strings), report.plan.table)


def group_cards(report: Report, disputes: Disputes) -> list[dict[str, Any]]:
    """For each group: its members' roles and ID accuracies, and any cue that it follows."""
    disputed = list(disputes.disputed["string"])
    answers = disputes.probabilities(disputed).argmax(axis=2)
    cards = []
    for number, members in disputes.models.groupby("group"):
        card = {
            "number": number,
            "roles": members["role"].value_counts(sort=False).items(),
            "accuracies": (members["id_accuracy"].min(), members["id_accuracy"].max()),
        }
        cue = _closest_cue(report.cues, number)
        if cue is not None:
            card["cue"] = cue["cue"]
            # Such a cue's name does not say which reading gives which label.
            if cue["kind"] == Reading.kind:
                card["details"] = report.trials[cue["cue"]].tie.cue.details
            card["n_strings"] = cue["n_strings"]
            cue_answers = _cue_answers(report, cue["cue"], disputed)
            agrees = answers[members.index] == cue_answers  # The index is a place in the panel.
            is_answered = cue_answers >= 0
            reliance = agrees[:, is_answered].mean(axis=1)
            by_role = members.assign(reliance=reliance).groupby("role", sort=False)["reliance"]
            card["reliance"] = by_role.mean().items()  # The user's own, apart from challengers.
        cards.append(card)
    return cards


def featured_edit(
    report: Report, disputes: Disputes, cards: list[dict[str, Any]]
) -> dict[str, Any] | None:
    """The plainest of the most disputed edits, and what each group says before and after it.

    It is None if only the pool's strings are disputed.
    """
    edits = disputes.disputed.dropna(subset="source")[:_N_EDITS_CONSIDERED]
    if edits.empty:
        return None
    sources = list(edits["source"])
    strings = list(edits["string"])
    before = disputes.behaviour.by_group(disputes.probabilities(sources))
    after = disputes.behaviour.by_group(disputes.probabilities(strings))
    targets = disputes.on_id.targets[[disputes.on_id.strings.index(text) for text in sources]]
    by_character = not report.scores.inputs.alphabet.words
    sides = [
        (marked(source, string, by_character), marked(string, source, by_character))
        for source, string in zip(sources, strings, strict=True)
    ]
    n_against_cues = np.zeros(len(strings))
    for card, probabilities in zip(cards, after, strict=True):
        if "cue" in card:  # A cue that says nothing about a string counts as against it.
            n_against_cues += _cue_answers(report, card["cue"], strings) != probabilities.argmax(1)

    def obscurity(place: int) -> tuple[float, ...]:
        """A sort key. In order of importance, the plainest edit is one where:

        1. the groups give different answers after the edit;
        2. the fewest groups answer against their cues;
        3. even the least right group is clearly right before the edit;
        4. the edit makes the fewest changes;
        5. the edited text is shortest.
        """
        are_alike = len(set(after[:, place].argmax(axis=1))) == 1
        rightness = min(before[:, place, targets[place]].min(), _CLEARLY_RIGHT)
        n_stretches = sum(map(len, sides[place]))
        return are_alike, n_against_cues[place], -rightness, n_stretches, len(strings[place])

    place = min(range(len(strings)), key=obscurity)
    return {
        "sides": [shortened(side) for side in sides[place]],
        "probabilities": [before[:, place], after[:, place]],
        "label": disputes.on_id.classes[targets[place]],
    }


def ranking_data(disputes: Disputes, questions: list[str]) -> dict[str, Any]:
    """What the page's script needs, to rank the classifiers as `Audit.rank` does."""
    evidence = disputes.evidence(questions)._asdict()
    models = disputes.models[["run_id", "group"]].to_dict("records")
    rounded = {name: np.round(array.astype(float), 6).tolist() for name, array in evidence.items()}
    return {**rounded, "models": models, "noise": NOISE}
