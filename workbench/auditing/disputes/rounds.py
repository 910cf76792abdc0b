"""Which challengers are trained, from which model, and against which.

In text, the first ones each follow one topic, against the rest of a spliced string. Then two lines
start from the models that differ most. In a line, each challenger contradicts the one before, and
goes on from the one before that. On strings of symbols, there are more rounds for as long as the
last two challengers of either line hardly differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.auditing.disputes.behaviour import Behaviour, opposed
from workbench.auditing.disputes.challengers import Answers, Arena
from workbench.data.dataset import Split
from workbench.population.measurer import Subject
from workbench.population.member import Member

_ROUNDS = 6
_ROUNDS_AFTER_TOPICS = 4
_MOST_ROUNDS = 14
"""A harder rule can take ten rounds to emerge. In text, challengers are too slow for so many."""
_MIN_PARTED_SHARE = 0.05
"""Two challengers that follow two rules oppose each other on over a tenth of the edits in our toy
tasks. Where they differ only in small exceptions, it is a few hundredths."""
_TOPIC_PRESSURE = 5.0
"""Every splice is a conflict, unlike most edits, so contradicting them all costs little."""
_LATE_PRESSURE = 3.0
"""A challenger that starts from an earlier one has found its rule, and can bear more pressure."""


class Entrant(NamedTuple):
    parent: Member
    """The run that it is, or descends from."""
    model: Subject


class Job(NamedTuple):
    start: Entrant
    arena: Arena
    against: Subject | Answers
    """A model to contradict, or answers to the arena's unlabelled strings."""


TrainRound = Callable[[dict[str, Job], str], list[Entrant]]
"""Given the jobs by name, and a label for the progress bar."""


def furthest_apart(members: Sequence[Member], behaviour: Behaviour) -> list[Member]:
    """The runs at the two ends of the main axis, of those that are deep enough to change rule."""
    configs = [member.run.spec.model for member in members]
    trained_depths = np.array([config.n_layers - config.frozen_layers for config in configs])
    # Two trained layers are enough. If no run has two, the deepest are taken.
    deep_members = np.flatnonzero(trained_depths >= min(2, trained_depths.max()))
    places = behaviour.places[deep_members, 0]
    return [members[deep_members[places.argmin()]], members[deep_members[places.argmax()]]]


def _n_rounds(topics: Sequence[Split]) -> int:
    return _ROUNDS_AFTER_TOPICS if topics else _ROUNDS


def n_challengers(topics: Sequence[Split]) -> int:
    """How many are trained at least."""
    return len(topics) + 2 * _n_rounds(topics)


def _has_parted(line: Sequence[Entrant], arena: Arena) -> bool:
    """Whether the line's last two challengers differ enough to follow two rules."""
    last_but_one, last = (arena.answers_of(entrant.model) for entrant in line[-2:])
    return bool(opposed(last_but_one, last).mean() >= _MIN_PARTED_SHARE)


def _topic_jobs(starts: list[Entrant], arena: Arena, topics: Sequence[Split]) -> dict[str, Job]:
    """A job for each topic: to contradict the old labels of its spliced texts, and so follow the
    clauses that were spliced in. The two `starts` take turns."""
    jobs = {}
    for number, spliced in enumerate(topics):
        own_arena = replace(arena, unlabelled=spliced.strings, pressure=_TOPIC_PRESSURE)
        old_labels = np.eye(len(spliced.classes), dtype=np.float32)[spliced.targets]
        jobs[f"t{number + 1}"] = Job(starts[number % 2], own_arena, against=old_labels)
    return jobs


def play(
    starts: list[Entrant], arena: Arena, topics: Sequence[Split], train: TrainRound, is_text: bool
) -> None:
    """Train all the rounds from two `starts`. It is up to `train` to keep the challengers."""
    if topics:
        entrants = starts + train(_topic_jobs(starts, arena, topics), "Challengers of one topic")
        behaviour = Behaviour(np.stack([arena.answers_of(entrant.model) for entrant in entrants]))
        starts = [entrants[place] for place in behaviour.ends]
    # A job starts from its line's last model but one, and contradicts the last. So the two lines
    # begin with the same two models, in opposite orders.
    lines = {"a": starts[::-1], "b": list(starts)}
    late_arena = replace(arena, pressure=_LATE_PRESSURE, rate=arena.rate / 2)
    n_planned = _n_rounds(topics)
    n_allowed = n_planned if is_text else _MOST_ROUNDS
    for step in range(1, n_allowed + 1):
        is_extra = step > n_planned
        if is_extra and all(_has_parted(line, arena) for line in lines.values()):
            return
        # From the third step on, a job starts from an earlier challenger of its line.
        own_arena = late_arena if step > 2 else arena
        jobs = {
            f"{name}{step}": Job(start=line[-2], arena=own_arena, against=line[-1].model)
            for name, line in lines.items()
        }
        total = f"at most {n_allowed}, as they hardly differ yet" if is_extra else n_planned
        trained = train(jobs, f"Challengers, round {step} of {total}")
        for line, entrant in zip(lines.values(), trained, strict=True):
            line.append(entrant)
