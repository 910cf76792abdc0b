"""The challengers' folder. Each is saved once trained, so that a stopped audit continues."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.auditing.disputes.behaviour import Behaviour
from workbench.auditing.disputes.candidates import Searched
from workbench.auditing.disputes.challengers import Arena
from workbench.auditing.disputes.editors import is_text
from workbench.auditing.disputes.rounds import Entrant, Job, furthest_apart, n_challengers, play
from workbench.auditing.disputes.topics import splices
from workbench.console import duration
from workbench.data.dataset import Split
from workbench.engines.choice import frozen_seconds, resolve_device
from workbench.errors import StoreError
from workbench.population.given import Given
from workbench.population.mapping import each_member
from workbench.population.measurer import Subject
from workbench.population.member import Member
from workbench.population.population import Population, given_population
from workbench.store.cache import key_of
from workbench.store.files import read_sealed_tensors, write_sealed_tensors
from workbench.store.folder import PathLike, Store
from workbench.workers import worker_count

_METHOD_VERSION = 6
"""Raise it with any change to how challengers are trained, so that saved ones are not reused."""
_TYPICAL_TOKENS = 30
_SECONDS_TO_MEASURE = 15
"""For the estimate: the length of a text, and the time that storing the challengers takes."""


class _Trainer:
    """Trains rounds of challengers, and sorts them by whether they have kept the task."""

    def __init__(self, store: Store, key: str, seed: int, workers: int, progress: bool) -> None:
        self._folder = store.local / "trained"
        self._key = key
        self._seed = seed
        self._workers = workers
        self._progress = progress
        self.kept: list[Given] = []
        self.failed: list[tuple[str, str, float]] = []
        """The name, role and fair ID accuracy of each challenger that is under the bar."""

    def n_saved(self) -> int:
        return len(list(self._folder.glob("challenger-*")))

    def _train_one(self, task: tuple[int, str, Job]) -> tuple[Subject, float]:
        """The challenger and its ID accuracy: loaded if it was saved, else trained and saved."""
        number, name, job = task
        path = self._folder / f"{name}.safetensors"
        with suppress(StoreError):  # If its file is missing or damaged, it is trained.
            weights, note = read_sealed_tensors(path)
            if note["key"] == self._key:
                return replace(job.start.model, weights=weights), note["id_accuracy"]
        against = job.against
        rival_answers = job.arena.answers_of(against) if isinstance(against, Subject) else against
        rng = np.random.default_rng([self._seed, 1, number])
        model, accuracy = job.arena.challenger(job.start.model, rival_answers, rng)
        write_sealed_tensors(path, model.weights, {"key": self._key, "id_accuracy": accuracy})
        return model, accuracy

    def _keep(self, name: str, parent: Member, model: Subject) -> None:
        """Add the challenger to `kept`, as a run with its parent's settings and a new name."""
        spec = parent.run.spec.model_copy(update={"name": name})
        checkpoints = {0: dict(model.weights)}  # A given run's final weights go under 0 examples.
        parents = " ".join(parent.parents)
        self.kept.append(Given(spec, weights=lambda _: checkpoints, notes={"parents": parents}))

    def train_round(self, jobs: dict[str, Job], label: str) -> list[Entrant]:
        """Train a challenger for each job, and add it to `kept` or to `failed`.

        Every challenger is returned, even a failed one, since later rounds go on from it.
        """
        tasks = {}
        n_earlier = len(self.kept) + len(self.failed)
        # Each challenger's number seeds its order of examples.
        for number, (short_name, job) in enumerate(jobs.items(), start=n_earlier):
            name = f"challenger-{short_name}-{self._key[:4]}"
            tasks[name] = number, name, job
        results = each_member(
            tasks, self._train_one, label, self._workers, self._progress, threads=True
        )
        entrants = []
        for (name, (model, accuracy)), job in zip(results.items(), jobs.values(), strict=True):
            entrants.append(Entrant(job.start.parent, model))
            if accuracy >= job.arena.bar:
                self._keep(name, job.start.parent, model)
            else:
                self.failed.append((name, "challenger", accuracy))
        return entrants


def _estimated_seconds(count: int, start: Subject, arena: Arena, topics: list[Split]) -> float:
    seconds = count * arena.seconds(start.config, start.device)
    if start.config.pretrained:
        n_new_texts = len(arena.unlabelled) + sum(map(len, topics))
        seconds += n_new_texts * frozen_seconds(start.config, _TYPICAL_TOKENS)
    # The two lines of challengers train side by side.
    return _SECONDS_TO_MEASURE + seconds / min(worker_count(None), 2)


def train_challengers(
    runs: Population,
    behaviour: Behaviour,
    searched: Searched,
    out: PathLike | None,
    seed: int,
    progress: bool,
) -> tuple[Population | None, pd.DataFrame]:
    """Train challengers from the two runs that differ most, and store them under `out`.

    `behaviour` is that of `runs`, in the same order. Returns the challengers that keep the task, or
    None if none does; and a table of those that do not.
    """
    arena = Arena(runs.data, searched.unlabelled, runs.learned_bar)
    ends = furthest_apart(list(runs.members.values()), behaviour)
    topics = splices(runs.data.train, searched.editor, np.random.default_rng([seed, 3]))
    is_large = ends[0].large
    device = resolve_device("auto", ends[0].run.spec.model) if is_large else "cpu"
    starts = [Entrant(member, replace(member.subject(), device=device)) for member in ends]

    checksums = [member.checksum for member in ends]
    strings = runs.data.fingerprint, searched.unlabelled
    key = key_of(_METHOD_VERSION, seed, checksums, *strings, runs.learned_bar)
    parent_folder = Store(Path("checkpoints", "audit") if out is None else out).root
    store = Store(parent_folder / f"challengers-{key[:8]}")
    workers = 1 if is_large else min(worker_count(None), len(ends))
    trainer = _Trainer(store, key, seed, workers, progress)
    n_left = n_challengers(topics) - trainer.n_saved()
    if progress and n_left > 0:
        wait = duration(_estimated_seconds(n_left, starts[0].model, arena, topics))
        print(f"Training {n_left} challengers in {store.root}. Estimated time: {wait}.", flush=True)

    play(starts, arena, topics, trainer.train_round, is_text(searched.editor.alphabet))
    failed = pd.DataFrame(trainer.failed, columns=["run_id", "role", "id_accuracy"])
    if not trainer.kept:
        return None, failed
    challengers = given_population(
        trainer.kept, like=runs, out=store.root, columns={}, workers=None, progress=progress
    )
    return challengers, failed
