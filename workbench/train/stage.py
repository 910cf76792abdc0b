"""Inside a worker: train to the next stop, measuring on the way."""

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
from workbench.population.measurer import Diverged, Measurer, Subject, measurer_of
from workbench.store import provenance
from workbench.store.parcel import Parcel
from workbench.store.records import Record
from workbench.train.jobs import Job, Run, optimiser_of, schedule_of


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums split over threads round differently, and results must not depend on the machine's."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@lru_cache(maxsize=4)
def _training_set(parcel: Parcel, share: float | None) -> Examples:
    return Examples.of(with_taught(measurer_of(parcel).data.train, parcel.taught(), share))


def prepare(parcel: Parcel, share: float | None) -> None:
    """Fill the caches that a first job would."""
    _training_set(parcel, share)
    _ = measurer_of(parcel).scorers
    with flushed_denormals():  # Its first use starts Numba.
        pass


def advance(job: Job) -> list[Run]:
    """The job's runs at their next stop. A diverged run has `failure` set."""
    measurer = measurer_of(job.parcel)
    schedule = schedule_of(job.recipe, len(measurer.data.train))
    runs = [replace(run, record=copy.deepcopy(run.record)) for run in job.runs]
    specs, seen = [run.spec for run in runs], runs[0].seen
    times = schedule.next_times(seen if runs[0].state else None)
    seconds = {"train_seconds": 0.0, "measure_seconds": 0.0}
    with _one_thread():
        engine = start_engine(
            job.engine,
            specs[0].model,
            [optimiser_of(job.recipe, spec.weight_decay, schedule.n_train) for spec in specs],
            [
                run.state
                or State(initial_weights(run.spec.model, run.spec.init_seed or 0, measurer.task))
                for run in runs
            ],
            _training_set(job.parcel, specs[0].disambiguate),
            job.device,
            job.cache,
        )
        for now in times:
            started = time.process_time()
            pieces = (schedule.orders(spec.shuffle_seed or 0, seen, now) for spec in specs)
            for orders in zip(*pieces, strict=True):
                engine.train(np.stack(orders))
            trained, seen = time.process_time(), now
            runs = _measure(runs, engine, now, job, measurer)
            seconds["train_seconds"] += (trained - started) / len(runs)
            seconds["measure_seconds"] += (time.process_time() - trained) / len(runs)
            if all(run.failure for run in runs):
                break
    for run in runs:
        _note_provenance(run.record, job, seconds)
    return runs


def _measure(runs: list[Run], engine: Engine, now: int, job: Job, measurer: Measurer) -> list[Run]:
    schedule = schedule_of(job.recipe, len(measurer.data.train))
    keep, last = now in schedule.checkpoints, now == job.recipe.examples
    look = keep or (now in schedule.head_scores and job.recipe.architecture == "transformer")
    states = engine.states() if look or now in schedule.stops else []
    splits = () if look else measurer.data.tested
    logits = {split: engine.logits(measurer.data[split].batch) for split in splits}

    def measure(index: int, run: Run) -> Run:
        points = (measurer.curve_point(now, s, outputs_of(logits[s][index])) for s in splits)
        run.record.tables["curves"] += points
        if not states:
            return run
        with np.errstate(over="ignore"):  # The last is measured from its weights as stored.
            precision = job.recipe.precision if last else "float32"
            weights = {name: w.astype(precision) for name, w in states[index].weights.items()}
        if not all(np.isfinite(w).all() for w in weights.values()):
            raise Diverged(f"diverged: its weights are not finite after {now:,} examples")
        subject = Subject(run.spec.model, weights, measurer.task, job.device, job.cache)
        if last:
            measurer.last_checkpoint(run.record, now, subject, run.spec.run_id, job.parcel.modes)
        elif look:
            with flushed_denormals():
                measurer.checkpoint(run.record, now, subject, keep)
        return replace(run, seen=now, state=states[index])

    results = []
    for index, run in enumerate(runs):
        try:
            results.append(run if run.failure else measure(index, run))
        except WorkbenchError as error:
            results.append(
                replace(run, failure=f"{str(error).rstrip('.')}. Try a lower learning rate.")
            )
    return results


def _note_provenance(record: Record, job: Job, seconds: dict[str, float]) -> None:
    """A run resumed under another engine or commit lists each, joined by commas."""
    notes = record.provenance
    facts = {"engine": job.engine, "device": job.device, "version": __version__}
    for key, value in {**facts, "commit": provenance.commit() or "unknown"}.items():
        earlier = notes[key].split(",") if key in notes else []
        notes[key] = ",".join(dict.fromkeys([*earlier, value]))
    for key, spent in seconds.items():
        notes[key] = round(notes.get(key, 0) + spent, 2)
    notes["libraries"] = provenance.libraries()
