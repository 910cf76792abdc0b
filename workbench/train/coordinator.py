"""Handing jobs to workers and storing what comes back. Only this process writes to the folder."""

import sys
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from workbench.console import progress_bar
from workbench.errors import reason_for
from workbench.store.writer import Writer
from workbench.train.jobs import Job, Run, schedule_of
from workbench.train.plan import Plan
from workbench.workers import Pool, WorkerLost

_MAX_ATTEMPTS = 3
"""A job that loses this many workers is probably what kills them."""
_POLL_SECONDS = 1
"""How often the pool is asked for its capacity, since workers may join a cluster at any time."""


def do_job(job: Job) -> list[Run]:
    """What workers call. `stage` imports torch, so only a process that does a job imports it."""
    from workbench.train.stage import advance

    if job.cache is None:  # This is a Dask worker, whose folder Dask deletes when it ends.
        from distributed import get_worker

        job = replace(job, cache=Path(get_worker().local_directory, "frozen"))
    return advance(job)


class Coordinator:
    """Takes a plan's unfinished `runs` to their end, a job at a time."""

    def __init__(self, plan: Plan, writer: Writer, runs: list[Run], progress: bool) -> None:
        self._plan = plan
        self._writer = writer
        self._progress = progress
        self._waiting = deque(self._jobs_for(runs))
        self._n_finished = len(plan.engines) - len(runs)
        self._lost_attempts: Counter[tuple[str, int]] = Counter()
        """How many workers each job has lost, by its first run's id and examples seen."""
        self._failures: dict[str, str] = {}
        self._bar = progress_bar(self._label(), self._seconds_left(runs), progress)
        for run in runs:
            if run.seen:
                self._say(f"{run.spec.run_id} continues from {run.seen:,} examples.")

    def _say(self, line: str) -> None:
        if self._progress:
            tqdm.write(line)
            sys.stdout.flush()

    def _label(self) -> str:
        return f"{self._n_finished}/{len(self._plan.engines)} runs"

    def _seconds_left(self, runs: Iterable[Run]) -> float:
        """The core seconds that these runs still need, by estimate. A failed run needs none."""
        seconds = 0.0
        for run in runs:
            if not run.failure:
                share_left = 1 - run.seen / self._plan.recipe.examples
                seconds += share_left * self._plan.cost(run.spec)
        return seconds

    def _jobs_for(self, runs: Iterable[Run]) -> list[Job]:
        """Runs share a job if their engine trains them at once, and they are at the same point."""
        groups: dict[Hashable, list[Run]] = {}
        for run in runs:
            # A run that has stopped at a checkpoint at 0 examples has started, unlike a new one.
            has_started = run.state is not None
            key = self._plan.job_of(run.spec), run.seen, has_started
            groups.setdefault(key, []).append(run)
        return [self._job(group) for group in groups.values()]

    def _job(self, runs: list[Run]) -> Job:
        plan = self._plan
        spec = runs[0].spec
        return Job(
            runs=tuple(runs),
            recipe=spec.recipe_under(plan.recipe),
            parcel=self._writer.parcel,
            engine=plan.engines[spec],
            device=plan.device,
            cache=None if plan.scheduler else plan.store.frozen.resolve(),
        )

    def run(self, pool: Pool) -> dict[str, str]:
        """Work until nothing is left. Returns, by run id, why each failed run failed."""
        running: dict[Future[list[Run]], Job] = {}
        with self._bar:
            while self._waiting or running:
                capacity = pool.capacity()  # On a cluster, this is also what notices lost workers.
                while self._waiting and len(running) < capacity:
                    job = self._waiting.popleft()
                    running[pool.submit(do_job, job)] = job
                if not running:  # The cluster has no workers yet.
                    time.sleep(_POLL_SECONDS)
                ended, _ = wait(running, timeout=_POLL_SECONDS, return_when=FIRST_COMPLETED)
                for future in ended:
                    self._collect(running.pop(future), future)
        return self._failures

    def _collect(self, job: Job, future: Future[list[Run]]) -> None:
        """Store what an ended job gave, and queue the next job of each run that goes on.

        A job whose worker was lost is queued again while it has tries left. Any other error of the
        job fails all of its runs.
        """
        error = future.exception()
        if isinstance(error, WorkerLost):
            if self._try_again(job, error):
                return
            error = WorkerLost(f"{error}, {_MAX_ATTEMPTS} times. Free some memory, and run again.")
        if error:
            runs = [replace(run, failure=reason_for(error)) for run in job.runs]
        else:
            runs = future.result()

        unfinished = []
        for run in runs:
            if run.failure:
                self._failures[run.spec.run_id] = run.failure
                self._say(f"{run.spec.run_id} FAILED: {run.failure}")
            elif run.seen < job.recipe.examples:
                self._store_unfinished(run, job)
                unfinished.append(run)
            else:
                self._store_finished(run, job)
        # Started runs go first, so that runs finish in the order of the grid.
        self._waiting.extendleft(self._jobs_for(unfinished))
        self._bar.set_description(self._label(), refresh=False)
        self._bar.update(self._seconds_left(job.runs) - self._seconds_left(runs))

    def _try_again(self, job: Job, error: WorkerLost) -> bool:
        """Queue a lost job again and return True; or return False if it has had all its tries."""
        first_run = job.runs[0]
        run_id = first_run.spec.run_id
        self._lost_attempts[run_id, first_run.seen] += 1
        if self._lost_attempts[run_id, first_run.seen] >= _MAX_ATTEMPTS:
            return False
        self._say(f"{run_id}: {error}. Trying again from its last checkpoint.")
        self._waiting.appendleft(job)
        return True

    def _store_unfinished(self, run: Run, job: Job) -> None:
        """Save the state that the run goes on from, and its weights if this is a checkpoint."""
        assert run.state is not None
        schedule = schedule_of(job.recipe, len(self._writer.data.train))
        if run.seen in schedule.checkpoints:
            self._writer.save_checkpoint(run.spec, run.seen, run.state.weights)
        self._writer.save_progress(run.spec, *run.pack())

    def _store_finished(self, run: Run, job: Job) -> None:
        """Save the run at the recipe's precision, count it, and with `progress` print a line."""
        assert run.state is not None
        precision = job.recipe.precision
        weights = {name: array.astype(precision) for name, array in run.state.weights.items()}
        self._writer.save_run(run.spec, weights, run.record)
        self._writer.save_progress(run.spec, *run.pack())  # So that it can be trained further.
        self._n_finished += 1

        behaviour = run.record.behaviour
        line = f"[{self._label()}] {run.spec.run_id:<28} ID {behaviour['id_accuracy']:.3f}"
        if "ood_accuracy" in behaviour:
            line += f"  OOD {behaviour['ood_accuracy']:.3f}"
            # On a user's data set, the rule depends on the accuracy that counts as having learned
            # the task, and that is known only once all the runs are finished.
            strings_are_drawn = job.recipe.data is not None
            if strings_are_drawn:
                line += f"  {behaviour['rule']}"
        self._say(line)
