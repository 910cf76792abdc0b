"""Handing jobs to workers and storing what comes back. Only this process writes to the folder."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from workbench.console import progress_bar
from workbench.errors import WorkbenchError
from workbench.store.writer import Writer
from workbench.train.jobs import Job, Run, schedule_of
from workbench.train.plan import Plan
from workbench.workers import Pool, WorkerLost

_ATTEMPTS = 3


def do_job(job: Job) -> list[Run]:
    """What workers call. The heavy imports happen there, never in the coordinating process."""
    from workbench.train.stage import advance

    if job.cache is None:  # Dask deletes a worker's folder when the worker ends.
        from distributed import get_worker

        job = replace(job, cache=Path(get_worker().local_directory, "frozen"))
    return advance(job)


def _say(show: bool, line: str) -> None:
    if show:
        tqdm.write(line)
        sys.stdout.flush()


class Coordinator:
    def __init__(self, plan: Plan, writer: Writer, runs: list[Run], show: bool) -> None:
        self._plan, self._writer, self._parcel = plan, writer, writer.parcel
        self._waiting = deque(self._jobs(runs))
        self._done = len(plan.engines) - len(runs)
        self._losses: Counter[tuple[str, int]] = Counter()
        self._failures: dict[str, str] = {}
        self._say = partial(_say, show)
        self._bar = progress_bar(self._label(), sum(map(self._work_left, runs)), show)
        for run in runs:
            if run.seen:
                self._say(f"{run.spec.run_id} continues from {run.seen:,} examples.")

    def _label(self) -> str:
        return f"{self._done}/{len(self._plan.engines)} runs"

    def _work_left(self, run: Run) -> float:
        share = 0 if run.failure else 1 - run.seen / self._plan.recipe.examples
        return share * self._plan.cost(run.spec)

    def _jobs(self, runs: Iterable[Run]) -> list[Job]:
        groups = dict[object, list[Run]]()
        for run in runs:
            alike = self._plan.job_of(run.spec), run.seen, run.state is None
            groups.setdefault(alike, []).append(run)
        return [self._job(group) for group in groups.values()]

    def _job(self, runs: list[Run]) -> Job:
        plan, spec = self._plan, runs[0].spec
        recipe = spec.recipe_under(plan.recipe)
        cache = None if plan.scheduler else plan.store.frozen.resolve()
        return Job(tuple(runs), recipe, self._parcel, plan.engines[spec], plan.device, cache)

    def run(self, pool: Pool) -> dict[str, str]:
        """Work until nothing is left. Returns why each failed run failed."""
        running: dict[Future[list[Run]], Job] = {}
        with self._bar:
            while self._waiting or running:
                capacity = pool.capacity()
                while self._waiting and len(running) < capacity:
                    job = self._waiting.popleft()
                    running[pool.submit(do_job, job)] = job
                if not running:  # A cluster that has no workers yet.
                    time.sleep(1)
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    self._collect(running.pop(future), future)
        return self._failures

    def _collect(self, job: Job, future: Future[list[Run]]) -> None:
        name, error = job.runs[0].spec.run_id, future.exception()
        if isinstance(error, WorkerLost):
            self._losses[name, job.runs[0].seen] += 1
            if self._losses[name, job.runs[0].seen] < _ATTEMPTS:
                self._say(f"{name}: {error}. Trying again from its last checkpoint.")
                self._waiting.appendleft(job)
                return
            error = WorkerLost(f"{error}, {_ATTEMPTS} times. Run again, with fewer `workers=`.")
        if error:
            why = str(error) if isinstance(error, WorkbenchError) else repr(error)
            results = [replace(run, failure=why) for run in job.runs]
        else:
            results = future.result()
        going_on = [run for run in results if self._store(run)]
        # Started runs go first, so that runs finish in the order of the grid.
        self._waiting.extendleft(self._jobs(going_on))
        work = sum(map(self._work_left, job.runs)) - sum(map(self._work_left, results))
        self._bar.set_description(self._label(), refresh=False)
        self._bar.update(work)

    def _store(self, run: Run) -> bool:
        """Returns whether the run has further to go."""
        name = run.spec.run_id
        if run.failure:
            self._failures[name] = run.failure
            self._say(f"{name} FAILED: {run.failure}")
            return False
        assert run.state is not None
        recipe, weights = run.spec.recipe_under(self._plan.recipe), run.state.weights
        if run.seen < recipe.examples:
            if run.seen in schedule_of(recipe, len(self._writer.data.train)).checkpoints:
                self._writer.save_checkpoint(run.spec, run.seen, weights)
            self._writer.save_progress(run.spec, *run.pack())
            return True
        final = {name: array.astype(recipe.precision) for name, array in weights.items()}
        self._writer.save_run(run.spec, final, run.record)
        self._writer.save_progress(run.spec, *run.pack())  # So that it can be trained further.
        self._done += 1
        result = run.record.behaviour
        line = f"[{self._label()}] {name:<28} ID {result['id_accuracy']:.3f}"
        if "rule" in result:  # A data set's bar is not known until all of its runs are.
            line += f"  OOD {result['ood_accuracy']:.3f}  {result['rule'] if recipe.data else ''}"
        self._say(line.rstrip())
        return False
