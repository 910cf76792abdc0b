"""Inside a worker: train a job's runs to their next stop, and measure them on the way."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from workbench import __version__
from workbench.data.outputs import outputs_of
from workbench.data.taught import with_taught
from workbench.engines.base import Engine, Examples, State
from workbench.engines.choice import start_engine
from workbench.engines.kernel.denormals import flushed_denormals
from workbench.errors import WorkbenchError
from workbench.models.build import initial_weights
from workbench.population.measurer import Diverged, measurer_of
from workbench.population.subject import Subject
from workbench.store import provenance
from workbench.store.parcel import Parcel
from workbench.store.records import Record
from workbench.train.jobs import Job, Run, optimiser_of, schedule_of


@contextmanager
def _one_thread() -> Iterator[None]:
    """Run torch on one thread. Otherwise the rounding of sums would depend on the core count."""
    usual_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual_threads)


@lru_cache(maxsize=4)
def _training_set(parcel: Parcel, disambiguate: float | None) -> Examples:
    """The training strings, of which the share `disambiguate` tell the rules apart."""
    train = measurer_of(parcel).data.train
    return Examples.of(with_taught(train, parcel.taught(), disambiguate))


def prepare(parcel: Parcel, disambiguate: float | None) -> None:
    """Fill the caches that this process's first job would otherwise wait for."""
    _training_set(parcel, disambiguate)
    _ = measurer_of(parcel).scorers  # Reading this property computes and keeps it.
    with flushed_denormals():  # Its first use starts Numba.
        pass


class _Stage:
    """One job in progress. The job itself is left as it was, so that it can be tried again."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._measurer = measurer_of(job.parcel)
        self.schedule = schedule_of(job.recipe, len(self._measurer.data.train))
        self.runs = [replace(run, record=copy.deepcopy(run.record)) for run in job.runs]
        self._engine = self._start_engine()

    def _start_engine(self) -> Engine:
        job = self._job
        optimisers = []
        states = []
        for run in job.runs:
            spec = run.spec
            optimisers.append(optimiser_of(job.recipe, spec.weight_decay, self.schedule.n_train))
            if run.state:
                states.append(run.state)
            else:
                weights = initial_weights(spec.model, spec.init_seed or 0, self._measurer.task)
                states.append(State(weights))
        first_spec = job.runs[0].spec  # The runs differ only in decay and seeds.
        examples = _training_set(job.parcel, first_spec.disambiguate)
        return start_engine(
            job.engine, first_spec.model, optimisers, states, examples, job.device, job.cache
        )

    def train(self, start: int, stop: int) -> None:
        """Take each run from `start` to `stop` examples seen, in its own order of the data."""
        orders_by_run = [
            self.schedule.orders(run.spec.shuffle_seed or 0, start, stop) for run in self.runs
        ]
        for orders_in_one_pass in zip(*orders_by_run, strict=True):
            self._engine.train(np.stack(orders_in_one_pass))

    def _measures_in_full_at(self, seen: int) -> bool:
        """Whether more than the curves is measured: at a checkpoint, or to score heads."""
        has_heads = self._job.recipe.architecture == "transformer"
        scores_heads = has_heads and seen in self.schedule.head_scores
        return scores_heads or seen in self.schedule.checkpoints

    def measure(self, seen: int) -> None:
        """Add what the schedule asks for at this point to each run's record, or fail the run.

        At a stop, and wherever `_measures_in_full_at` holds, each of `runs` is also replaced by a
        copy with the engine's current state and this `seen`.
        """
        data = self._measurer.data
        measures_in_full = self._measures_in_full_at(seen)
        needs_states = measures_in_full or seen in self.schedule.stops
        states = self._engine.states() if needs_states else []
        # Measuring in full gives the curves' points too. Otherwise the engine's own logits do.
        logits_by_split = {}
        if not measures_in_full:
            for split in data.tested:
                logits_by_split[split] = self._engine.logits(data[split].batch)

        for index, run in enumerate(self.runs):
            if run.failure:
                continue
            try:
                for split, logits in logits_by_split.items():
                    point = self._measurer.curve_point(seen, split, outputs_of(logits[index]))
                    run.record.tables["curves"].append(point)
                if needs_states:
                    self._measure_weights(run, states[index], seen)
                    self.runs[index] = replace(run, seen=seen, state=states[index])
            except WorkbenchError as error:
                failure = f"{str(error).rstrip('.')}. Try a lower learning rate."
                self.runs[index] = replace(run, failure=failure)

    def _measure_weights(self, run: Run, state: State, seen: int) -> None:
        """Raise `Diverged` unless the weights are finite. Then add to `run.record` whatever
        measurements of them the schedule asks for."""
        job = self._job
        is_final = seen == job.recipe.examples
        # The final model is measured from its weights as they will be stored.
        precision = job.recipe.precision if is_final else "float32"
        with np.errstate(over="ignore"):  # An overflow gives infinity, which is refused below.
            weights = {name: array.astype(precision) for name, array in state.weights.items()}
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise Diverged(f"diverged: its weights are not finite after {seen:,} examples")

        measurer = self._measurer
        subject = Subject(run.spec.model, weights, measurer.task, job.device, job.cache)
        if is_final:
            measurer.last_checkpoint(run.record, seen, subject, run.spec.run_id, job.parcel.modes)
        elif self._measures_in_full_at(seen):
            keep_outputs = seen in self.schedule.checkpoints
            with flushed_denormals():
                measurer.checkpoint(run.record, seen, subject, keep_outputs)


def advance(job: Job) -> list[Run]:
    """The job's runs at their next stop. A run that has diverged has its `failure` set."""
    seen = job.runs[0].seen
    has_started = job.runs[0].state is not None
    train_seconds = 0.0
    measure_seconds = 0.0
    with _one_thread():
        stage = _Stage(job)
        for next_seen in stage.schedule.next_times(seen if has_started else None):
            started_at = time.process_time()
            stage.train(seen, next_seen)
            seen = next_seen
            trained_at = time.process_time()
            stage.measure(seen)
            train_seconds += trained_at - started_at
            measure_seconds += time.process_time() - trained_at
            if all(run.failure for run in stage.runs):
                break
    n_runs = len(stage.runs)
    for run in stage.runs:
        _note_provenance(run.record, job, train_seconds / n_runs, measure_seconds / n_runs)
    return stage.runs


def _note_provenance(
    record: Record, job: Job, train_seconds: float, measure_seconds: float
) -> None:
    """Add how this job was done to a run's record.

    A run that is resumed under another engine, device or commit lists each, joined by commas.
    """
    notes = record.provenance
    facts = {
        "engine": job.engine,
        "device": job.device,
        "version": __version__,
        "commit": provenance.commit() or "unknown",
    }
    for name, value in facts.items():
        earlier_values = notes[name].split(",") if name in notes else []
        if value not in earlier_values:
            notes[name] = ",".join([*earlier_values, value])
    notes["train_seconds"] = round(notes.get("train_seconds", 0) + train_seconds, 2)
    notes["measure_seconds"] = round(notes.get("measure_seconds", 0) + measure_seconds, 2)
    notes["libraries"] = provenance.libraries()
