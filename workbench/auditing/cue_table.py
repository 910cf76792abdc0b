"""The table of an audit's cues: a row for each, with the priority by which `Audit` sorts them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import PUT_IN, TAKEN_OUT, Labelled
from workbench.auditing.cues.gap import Rows, gap_accounted
from workbench.auditing.cues.readings import MIN_STRINGS
from workbench.auditing.cues.suspicion import reach_of
from workbench.auditing.cues.ties import Tie, counts_of
from workbench.auditing.cues.trials import ASSOCIATED, USED, Estimate, Trial
from workbench.auditing.disputes.findings import Disputes
from workbench.auditing.scores import Scores
from workbench.data.criteria import chance_of

COLUMNS = [
    *("cue", "label", "verdict", "effect", "effect_low", "effect_high"),
    *("kind", "n_train", "n_label", "label_share", "other_share"),
    *("n_pairs", "put_in", "taken_out", "changed", "effect_min", "effect_max"),
    *("association", "association_low", "association_high"),
    *("other_labels", "joint_effect", "joint_effect_low", "joint_effect_high", "priority"),
]
_CLEAR_SPLIT = 0.4
"""A cue that no edit can test, and that splits the classes less than this, is hardly a shortcut
that anyone could act on."""
_PRESUMED_EFFECT_BY_SPLIT = {_CLEAR_SPLIT: 0.0, 0.8: 0.5}
"""Comparing texts that a model knows by heart shows little. So a cue that no edit can test is
ranked as if it had an effect, which rises from 0 to 0.5 with its `_split_of_classes`."""
_FEW_CLASSES = 4
"""With more classes, each has its own way of putting things, so a smaller effect is presumed."""
_WEIGHT_OF_ASSOCIATION = 0.5
"""Texts that are only compared also differ in other ways, so their difference counts for less."""
_WEIGHT_IF_NOT_SHOWN = 0.1
"""For a cue that is neither used nor associated. It is above 0, so that such cues keep an order."""


def _interval(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _counts(trial: Trial, table: Labelled) -> dict[str, float]:
    """The columns on how common the cue is in training: in all, and in its class if it has one."""
    counts = counts_of(table.has(trial.tie.cue), table)
    sizes = table.class_sizes
    if not trial.tie.favoured:
        return {"n_train": counts.sum()}
    label = trial.tie.favoured[0]
    return {
        "n_train": counts.sum(),
        "n_label": counts[label],
        "label_share": counts[label] / max(sizes[label], 1),
        "other_share": (counts.sum() - counts[label]) / max(sizes.sum() - sizes[label], 1),
    }


def _effects(trial: Trial) -> dict[str, float]:
    """The columns on what the cue does to the model. Without edits, only the association."""
    to_label = trial.towards(trial.tie.favoured[:1])
    if not trial.is_experiment:
        return _interval("association", to_label)
    moves = trial.moves(trial.tie.favoured[:1])
    row = _interval("effect", to_label)
    for column, how in ("put_in", PUT_IN), ("taken_out", TAKEN_OUT):
        is_this_edit = np.array([pair.how == how for pair in trial.pairs])
        row[column] = moves[:, is_this_edit].mean() if is_this_edit.any() else np.nan
    return row | {
        "changed": trial.changed_share,
        "effect_min": moves.mean(axis=1).min(),
        "effect_max": moves.mean(axis=1).max(),
        **_interval("joint_effect", trial.towards(trial.tie.favoured)),
    }


def _split_of_classes(has_cue: np.ndarray, table: Labelled) -> float:
    """1 for a cue that is in half of the texts, and in each class is in all of them or none.

    It is the correlation ratio of the cue with the class, marked down for a lopsided cue.
    """
    rates = counts_of(has_cue, table) / np.maximum(table.class_sizes, 1)
    correlation_ratio = rates[table.targets].std() / has_cue.std()
    balance = 4 * has_cue.var()  # 1 if half of the texts have it, and 0 if all or none do.
    return float(correlation_ratio * balance)


def priority_of(trial: Trial, table: Labelled) -> float:
    """The product of how far the cue moves the model, its reach, and how suspicious it looks.

    The move is marked down unless the verdict is `used`. A tied cue that no edit can test also gets
    a presumed move.
    """
    tie = trial.tie
    has_cue = table.has(tie.cue)
    # A user's cue that is tied to no class is not marked down for that.
    class_split = _split_of_classes(has_cue, table) if tie.evidence else _CLEAR_SPLIT
    # `fmax` also turns the NaN of a cue without pairs into 0.
    moved = np.fmax(trial.towards(tie.favoured).mean, 0)
    if trial.verdict == ASSOCIATED:
        moved *= _WEIGHT_OF_ASSOCIATION * min(1, class_split / _CLEAR_SPLIT) ** 2
    elif trial.verdict != USED:
        moved *= _WEIGHT_IF_NOT_SHOWN
    if not trial.is_experiment and tie.evidence:
        splits, effects = zip(*_PRESUMED_EFFECT_BY_SPLIT.items(), strict=True)
        presumed = np.interp(class_split, splits, effects)
        moved += presumed * min(1, _FEW_CLASSES / len(table.classes))
    return float(moved * reach_of(has_cue) * tie.suspicion)


def _gaps(trials: Sequence[Trial], table: Labelled, scores: Scores) -> pd.DataFrame:
    """Each cue's part of the gap to the test rows, and in `gap_alone` its part if no other counted.

    The *leader* is the used or associated cue with the largest part, among those whose part is
    clearly above 0. Every other cue gets only what it adds to the leader, or anything that comes
    with a shortcut would seem to account for the gap as well. With no leader, `gap` is `gap_alone`.
    """
    corpora = {}
    targets = {"train": table.targets}
    for name, split in scores.splits.items():
        corpora[name] = Corpus(split)
        targets[name] = split.targets
    has_by_trial = []
    for trial in trials:
        by_split = {name: trial.tie.cue.has(corpus) for name, corpus in corpora.items()}
        has_by_trial.append(by_split | {"train": table.has(trial.tie.cue)})

    def gap(has_cue: dict[str, np.ndarray], strata: dict[str, np.ndarray]) -> Estimate:
        n_strata = 2 * len(table.classes)  # Each class, with the leading cue and without it.
        sizes = np.bincount(strata["train"], minlength=n_strata)
        rates = np.bincount(strata["train"], has_cue["train"], n_strata) / np.maximum(sizes, 1)
        rates[sizes == 0] = np.nan  # `gap_accounted` skips such a stratum.
        test, on_id = (
            Rows(strata[name], has_cue[name], scores.correctness(name)) for name in ("test", "id")
        )
        # The same draws for every cue, so that its interval does not depend on the others.
        return gap_accounted(rates, test, on_id, np.random.default_rng(0))

    alone = [gap(has_cue, targets) for has_cue in has_by_trial]
    could_lead = [
        place
        for place, trial in enumerate(trials)
        if trial.verdict in (USED, ASSOCIATED) and alone[place].low > 0
    ]
    gaps = alone
    if could_lead:
        leader = max(could_lead, key=lambda place: alone[place].mean)
        strata = {name: 2 * targets[name] + has_by_trial[leader][name] for name in targets}
        gaps = [gap(has_cue, strata) for has_cue in has_by_trial]
        gaps[leader] = alone[leader]
    columns = pd.DataFrame(gaps, columns=["gap", "gap_low", "gap_high"])
    return columns.assign(gap_alone=[estimate.mean for estimate in alone])


def cue_table(trials: Sequence[Trial], table: Labelled, scores: Scores) -> pd.DataFrame:
    """`Audit.cues`, in the order of `trials`, without the columns about groups."""
    rows = []
    for trial in trials:
        labels = [table.classes[target] for target in trial.tie.favoured]
        rows.append(
            {
                "cue": trial.tie.cue.name,
                "label": labels[0] if labels else None,
                "verdict": trial.verdict,
                "kind": trial.tie.cue.kind,
                "n_pairs": len(trial.pairs),
                "other_labels": tuple(labels[1:]),
                "priority": priority_of(trial, table),
                **_counts(trial, table),
                **_effects(trial),
            }
        )
    cues = pd.DataFrame(rows, columns=COLUMNS)
    if "test" in scores.splits:
        cues = cues.join(_gaps(trials, table, scores))
    if scores.inputs.pool:
        pool = Corpus(scores.inputs.pool)
        cues["pool_share"] = [trial.tie.cue.has(pool).mean() for trial in trials]
    return cues


def group_columns(
    ties: Sequence[Tie],
    table: Labelled,
    disputes: Disputes,
) -> pd.DataFrame:
    """Each cue as a tiny classifier: how right it is, and how far each group answers as it does.

    `tie` is its accuracy on the `n_id` ID strings that it answers. A group's column is how often
    its members agree with the cue, on the `n_strings` disputed strings that it answers. `strength`
    is high for an accurate cue that answers many disputed strings, and that groups follow
    unequally. If either count is under `MIN_STRINGS`, `strength` is 0, and `tie` and the groups'
    columns are NaN.
    """
    on_id = disputes.on_id
    votes = disputes.votes()
    id_corpus = Corpus(on_id)
    disputed_corpus = Corpus(disputes.disputed["string"])
    group_names = [f"group_{number}" for number in range(1, len(votes) + 1)]
    rows = []
    for tie in ties:
        id_answers = tie.answers(id_corpus, table)
        answers = tie.answers(disputed_corpus, table)
        is_id_answered = id_answers >= 0  # -1 is no answer.
        answered_rows = np.flatnonzero(answers >= 0)
        row = {"n_id": is_id_answered.sum(), "n_strings": len(answered_rows), "strength": 0.0}
        if min(is_id_answered.sum(), len(answered_rows)) >= MIN_STRINGS:
            accuracy = np.mean((id_answers == on_id.targets)[is_id_answered])
            # A cue that always gives one class cannot beat the majority class of the strings that
            # it answers. So it is compared with the majority class of all the ID strings.
            is_one_sided = len(set(id_answers[is_id_answered])) == 1
            chance = chance_of(on_id if is_one_sided else on_id.take(is_id_answered))
            reliance = votes[:, answered_rows, answers[answered_rows]].mean(axis=1)
            lead = max(accuracy - chance, 0) / max(1 - chance, 1e-9)
            coverage = len(answered_rows) / len(answers)
            strength = lead * np.ptp(reliance) * coverage**0.5
            row |= {"tie": accuracy, "strength": strength}
            row |= dict(zip(group_names, reliance, strict=True))
        rows.append(row)
    return pd.DataFrame(rows, columns=["tie", "n_id", *group_names, "n_strings", "strength"])
