"""The card of each cue: its numbers, and a real text before and after."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workbench.auditing.cues.cue import COMPARED, PUT_IN, Pair
from workbench.auditing.cues.trials import ASSOCIATED, USED, Trial
from workbench.auditing.marking import Stretch, marked, shortened
from workbench.auditing.page.report import Report, classes_named
from workbench.data.examples import n_characters

_N_CLEAR_CASES = 4
"""The example of a cue that is used is the shortest of this many of its largest effects."""
_MIN_SHARED_GAP = 0.05
"""Less than this much accuracy, shared with another cue, is not worth a sentence."""


class Line(NamedTuple):
    """One text of an example, and what the classifiers make of it."""

    caption: str
    stretches: list[Stretch]
    answer: str
    probability: float
    """Of the classes that the cue points to."""


def _example_place(trial: Trial) -> int:
    """The number of the pair to show: the shortest of a few candidates.

    For a used or associated cue, the candidates are the largest moves. For any other cue, they are
    the moves nearest to the median.
    """
    moves = trial.moves(trial.tie.favoured).mean(axis=0)
    if trial.verdict in (USED, ASSOCIATED):
        order = np.argsort(-moves, kind="stable")
        order = order[moves[order] >= moves.max() / 2] if moves.max() > 0 else order
    else:
        order = np.argsort(np.abs(moves - np.median(moves)), kind="stable")
    if not trial.is_experiment:  # Texts of the cue's own classes show a style best.
        targets = np.array([trial.pairs[place].target for place in order])
        of_own_class = order[np.isin(targets, trial.tie.favoured)]
        order = of_own_class if len(of_own_class) else order[:1]
    candidates = order[:_N_CLEAR_CASES]
    return int(min(candidates, key=lambda place: n_characters(trial.pairs[place].original)))


def _captioned(pair: Pair, label: str) -> list[tuple[str, str, str]]:
    """For each text to show: its caption, the text, and the text against which it is marked.

    A compared text is marked against itself, so that nothing in it is marked.
    """
    if pair.how == COMPARED:
        return [
            (f"A real “{label}” text without the cue", pair.control, pair.control),
            (f"A real “{label}” text with the cue", pair.with_cue, pair.with_cue),
        ]
    real = f"A real “{label}” text"
    if pair.how != PUT_IN:
        return [
            (real, pair.original, pair.control),
            ("With the cue taken out or replaced", pair.control, pair.original),
        ]
    lines = [
        (real, pair.original, pair.with_cue),
        ("With the cue put in", pair.with_cue, pair.original),
    ]
    if pair.control != pair.original:
        lines.append(("With a control instead", pair.control, pair.original))
    return lines


def _example(trial: Trial, report: Report) -> list[Line]:
    """The texts of one of the trial's pairs, with the tested classifiers' mean answer to each."""
    inputs = report.scores.inputs
    classes = inputs.data.classes
    pair = trial.pairs[_example_place(trial)]
    captioned = _captioned(pair, classes[pair.target])
    texts = [text for _, text, _ in captioned]
    probabilities = report.scores.tested_panel.probabilities(texts).mean(axis=0)
    lines = []
    for (caption, text, other), by_class in zip(captioned, probabilities, strict=True):
        stretches = shortened(marked(text, other, by_character=not inputs.alphabet.words))
        favoured_probability = by_class[list(trial.tie.favoured)].sum()
        lines.append(Line(caption, stretches, classes[by_class.argmax()], favoured_probability))
    return lines


def _shares_gap_with(row: dict[Any, Any], cues: pd.DataFrame) -> str | None:
    """The cue under which much of this row's loss on the test rows is counted, or None.

    That is the used or associated cue with the largest `gap`. It is named only if this row's cue is
    used or associated too, and has a `gap` well under its `gap_alone`.
    """
    if "gap" not in row or row["verdict"] not in (USED, ASSOCIATED):
        return None
    if row["gap_alone"] - row["gap"] < _MIN_SHARED_GAP:
        return None
    # The leading cue is the one that keeps its whole part.
    could_lead = cues["verdict"].isin([USED, ASSOCIATED]) & (cues["gap"] == cues["gap_alone"])
    leaders = cues[could_lead & (cues["gap_low"] > 0)]
    return str(leaders["cue"][leaders["gap"].idxmax()])


def cue_cards(report: Report) -> list[dict[str, Any]]:
    """Each row of `Audit.cues`, with what else its card shows."""
    classes = report.scores.inputs.data.classes
    cards = []
    for row in report.cues.to_dict("records"):
        trial = report.trials[row["cue"]]
        has_label = bool(trial.tie.favoured)
        label_size = report.plan.table.class_sizes[classes.index(row["label"])] if has_label else 0
        cards.append(
            row
            | {
                "is_tied": trial.tie.evidence > 0,
                "classes": classes_named(row["label"], row["other_labels"]),
                "moved": trial.towards(trial.tie.favoured),
                "by_model": trial.moves(trial.tie.favoured).mean(axis=1) if trial.pairs else [],
                "label_size": label_size,
                "shares_gap_with": _shares_gap_with(row, report.cues),
                "details": trial.tie.cue.details,
                "is_users": trial.tie.is_users,
                "is_experiment": trial.is_experiment,
                "inside": report.insides.get(row["cue"]),
                "example": _example(trial, report) if trial.pairs else [],
            }
        )
    return cards
