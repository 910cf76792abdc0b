"""Training an audit's challengers, back and forth, and keeping them in its folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.audit.candidates import splices
from workbench.audit.challengers import Arena, Said
from workbench.audit.disputes import Behaviour, Probabilities
from workbench.console import duration
from workbench.data.outputs import log_probabilities
from workbench.engines.choice import frozen_seconds, resolve_device
from workbench.errors import StoreError
from workbench.population.evaluation import all_outputs
from workbench.population.given import Given
from workbench.population.mapping import each_member
from workbench.population.measurer import Subject
from workbench.population.member import Member
from workbench.population.population import Population, given_population
from workbench.store.cache import key_of
from workbench.store.files import read_sealed_tensors, write_sealed_tensors
from workbench.store.folder import PathLike, Store
from workbench.workers import worker_count

_ROUNDS, _ROUNDS_AFTER_TOPICS, _VERSION = 6, 4, 5
_TOPIC_PRESSURE = 5.0
"""Every splice is a conflict, unlike most edits, so contradicting them all costs little."""


class _Entrant(NamedTuple):
    parent: Member
    """The run that it is, or descends from."""
    model: Subject


class _Job(NamedTuple):
    start: _Entrant
    arena: Arena
    against: Subject | Said
    """A model to contradict, or answers to the arena's unlabelled strings."""


def classify(
    pop: Population, run_ids: list[str], strings: list[str], progress: bool = False
) -> Probabilities:
    found = all_outputs(pop.select(run_ids), strings, "Searching", None, progress)
    return np.exp([log_probabilities(found[run_id]) for run_id in run_ids]).astype(np.float32)


def _ends(runs: Population, behaviour: Behaviour) -> list[Member]:
    """The runs at the two ends of the main axis, of those that are deep enough to change rule."""
    members, place = list(runs.members.values()), behaviour.places[:, 0]
    depths = np.array([m.run.spec.model.n_layers - m.run.spec.model.frozen_layers for m in members])
    deep = np.flatnonzero(depths >= min(2, depths.max()))
    return [members[n] for n in deep[[place[deep].argmin(), place[deep].argmax()]]]


def _recorded(path: Path, key: str) -> tuple[dict[str, np.ndarray], float] | None:
    """A challenger that an earlier call trained. A damaged file is trained again."""
    with suppress(StoreError):
        weights, note = read_sealed_tensors(path)
        return (weights, note["id_accuracy"]) if note["key"] == key else None
    return None


def challenge(
    runs: Population,
    behaviour: Behaviour,
    unlabelled: Sequence[str],
    out: PathLike | None,
    seed: int,
    progress: bool,
) -> tuple[Population | None, pd.DataFrame]:
    """The challengers that keep the task, and a row for each of the others.

    In text, the first ones each follow one topic, against the rest of a spliced string. Then two
    lines start from the models that differ most. In a line, each challenger contradicts the one
    before, and goes on from the one before that.
    """
    arena, ends = Arena(runs.data, list(unlabelled), runs.learned_bar), _ends(runs, behaviour)
    train = runs.data.train
    topics = splices(train, runs.task.alphabet, np.random.default_rng([seed, 3]))
    training = train.strings, train.targets.tolist(), list(unlabelled)
    key = key_of(_VERSION, seed, [member.checksum for member in ends], training)
    store = Store(Path("checkpoints", "audit") if out is None else out)
    store = Store(store.root / f"challengers-{key[:8]}")
    large, config = ends[0].large, ends[0].run.spec.model
    device = resolve_device("auto") if large else "cpu"
    workers = 1 if large else min(worker_count(None), len(ends))
    rounds = _ROUNDS_AFTER_TOPICS if topics else _ROUNDS
    count = rounds * len(ends) + len(topics) - len(list(store.local.glob("trained/challenger-*")))
    if progress and count > 0:
        seconds = count * arena.seconds(config, device)
        seconds += frozen_seconds(config, 30) * (len(unlabelled) + sum(map(len, topics))) * large
        wait = duration(15 + seconds / min(worker_count(None), 2))
        print(f"Training {count} challengers in {store.root}. Estimated time: {wait}.")
    kept, failed = list[Given](), list[tuple[str, str, float]]()

    def trained(job: tuple[int, str, _Job]) -> tuple[Subject, float]:
        number, name, (start, where, against) = job
        path = store.local / "trained" / f"{name}.safetensors"
        if known := _recorded(path, key):
            return replace(start.model, weights=known[0]), known[1]
        theirs = where.said(against) if isinstance(against, Subject) else against
        model, accuracy = where.challenger(
            start.model, theirs, np.random.default_rng([seed, 1, number])
        )
        write_sealed_tensors(path, model.weights, {"key": key, "id_accuracy": accuracy})
        return model, accuracy

    def round_of(jobs: dict[str, _Job], label: str) -> list[_Entrant]:
        named = {f"challenger-{name}-{key[:4]}": job for name, job in jobs.items()}
        numbers = enumerate(named, len(kept) + len(failed))
        work = {name: (number, name, named[name]) for number, name in numbers}
        results, entrants = each_member(work, trained, label, workers, progress, threads=True), []
        for name, (model, accuracy) in results.items():
            parent = named[name].start.parent
            entrants.append(_Entrant(parent, model))
            if accuracy < arena.bar:
                failed.append((name, "challenger", accuracy))
                continue
            spec = parent.run.spec.model_copy(update={"name": name})
            notes = {"parents": " ".join(parent.parents)}
            kept.append(Given(spec, lambda _, w=dict(model.weights): {0: w}, notes))  # type: ignore[misc]
        return entrants

    field = [_Entrant(member, replace(member.subject(), device=device)) for member in ends]
    if topics:
        labels = np.eye(len(train.classes), dtype=np.float32)
        jobs = {
            f"t{n + 1}": _Job(
                field[n % 2],
                replace(arena, unlabelled=made.strings, pressure=_TOPIC_PRESSURE),
                labels[made.targets],
            )
            for n, made in enumerate(topics)
        }
        field += round_of(jobs, "Challengers of one topic")
        field = [field[n] for n in Behaviour(np.stack([arena.said(e.model) for e in field])).ends]
    lines = {"a": field[::-1], "b": field}
    for step in range(1, rounds + 1):
        # One that goes on from a challenger has found its rule, and can bear to be pressed to it.
        where = replace(arena, pressure=3.0, rate=arena.rate / 2) if step > 2 else arena
        jobs = {
            f"{name}{step}": _Job(line[-2], where, line[-1].model) for name, line in lines.items()
        }
        found = round_of(jobs, f"Challengers, round {step} of {rounds}")
        lines = {name: [*line, new] for (name, line), new in zip(lines.items(), found, strict=True)}
    rivals = given_population(kept, runs, store.root, {}, None, progress) if kept else None
    return rivals, pd.DataFrame(failed, columns=["run_id", "role", "id_accuracy"])
