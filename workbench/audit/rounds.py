"""Training an audit's challengers, back and forth, and keeping them in its folder."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.audit.challengers import Arena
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

_ROUNDS, _VERSION = 4, 1


def classify(
    pop: Population, run_ids: list[str], strings: list[str], progress: bool = False
) -> Probabilities:
    found = all_outputs(pop.select(run_ids), strings, "Searching", None, progress)
    return np.exp([log_probabilities(found[run_id]) for run_id in run_ids]).astype(np.float32)


def _starts(runs: Population, behaviour: Behaviour) -> list[tuple[Member, Member]]:
    """Two lines of descent. Each is a run at an end of the main axis, which the first challenger
    contradicts, and the run that it starts from: the furthest from that end that is deep enough."""
    members, place = list(runs.members.values()), behaviour.places[:, 0]
    depths = np.array([m.run.spec.model.n_layers - m.run.spec.model.frozen_layers for m in members])
    deep = np.flatnonzero(depths >= min(2, depths.max()))
    low, high = (members[n] for n in deep[[place[deep].argmin(), place[deep].argmax()]])
    return [(low, high), (high, low)]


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

    In a line, each challenger contradicts the one before, and goes on from the one before that.
    """
    arena, lines = Arena(runs.data, list(unlabelled), runs.learned_bar), _starts(runs, behaviour)
    training = runs.data.train.strings, runs.data.train.targets.tolist(), list(unlabelled)
    key = key_of(_VERSION, seed, [m.checksum for line in lines for m in line], training)
    store = Store(Path("checkpoints", "audit") if out is None else out)
    store = Store(store.root / f"challengers-{key[:8]}")
    first = lines[0][0]
    device = resolve_device("auto") if first.large else "cpu"
    workers = 1 if first.large else min(worker_count(None), len(lines))
    if progress:
        config = first.run.spec.model
        seconds = _ROUNDS * len(lines) * arena.seconds(config, device)
        seconds += frozen_seconds(config, 30) * len(unlabelled) if first.large else 0
        wait = duration(15 + seconds / min(worker_count(None), 2))
        print(
            f"Training {_ROUNDS * len(lines)} challengers in {store.root}. Estimated time: {wait}."
        )

    def train(job: tuple[Subject, Subject, str, list[int]]) -> tuple[Subject, float]:
        start, opponent, name, entropy = job
        path = store.local / "trained" / f"{name}.safetensors"
        if known := _recorded(path, key):
            return replace(start, weights=known[0]), known[1]
        model, accuracy = arena.challenger(start, opponent, np.random.default_rng(entropy))
        write_sealed_tensors(path, model.weights, {"key": key, "id_accuracy": accuracy})
        return model, accuracy

    history = [[(m, replace(m.subject(), device=device)) for m in line[::-1]] for line in lines]
    kept, failed = list[Given](), []
    for step in range(_ROUNDS):
        names = [f"challenger-{'ab'[n]}{step + 1}-{key[:4]}" for n in range(len(lines))]
        jobs = {
            name: (line[-2][1], line[-1][1], name, [seed, 1, step, n])
            for n, (name, line) in enumerate(zip(names, history, strict=True))
        }
        label = f"Challengers, round {step + 1} of {_ROUNDS}"
        found = each_member(jobs, train, label, workers, progress, threads=True)
        for (name, (model, accuracy)), line in zip(found.items(), history, strict=True):
            line.append((parent := line[-2][0], model))
            if accuracy < arena.bar:
                failed.append((name, "challenger", accuracy))
                continue
            spec = parent.run.spec.model_copy(update={"name": name})
            notes = {"parents": " ".join(parent.parents)}
            kept.append(Given(spec, lambda _, w=dict(model.weights): {0: w}, notes))  # type: ignore[misc]
    rivals = given_population(kept, runs, store.root, {}, None, progress) if kept else None
    return rivals, pd.DataFrame(failed, columns=["run_id", "role", "id_accuracy"])
