"""Handing jobs to workers and storing what comes back. Only this process writes to the folder."""

import time
from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from workbench.console import Meter
from workbench.errors import WorkbenchError
from workbench.population.writer import Writer
from workbench.train.jobs import Job, Run, do_job
from workbench.train.plan import Plan
from workbench.workers import Pool, WorkerLost

_ATTEMPTS = 3


class Coordinator:
    def __init__(self, plan: Plan, writer: Writer, runs: list[Run], show: bool) -> None:
        self._plan, self._writer, self._data = plan, writer, writer.data_bytes()
        self._waiting = deque(self._jobs(runs))
        self._done = len(plan.engines) - len(runs)
        self._losses: Counter[str] = Counter()
        self._failures: dict[str, str] = {}
        self._meter = Meter(self._label(), sum(map(self._work_left, runs)), show)
        for run in runs:
            if run.seen:
                self._meter.say(f"{run.spec.run_id} continues from {run.seen:,} examples.")

    def _label(self) -> str:
        return f"{self._done}/{len(self._plan.engines)} runs"

    def _work_left(self, run: Run) -> float:
        share = 0 if run.failure else 1 - run.seen / self._plan.recipe.examples
        return share * self._plan.cost(run.spec)

    def _jobs(self, runs: Iterable[Run]) -> list[Job]:
        """A job per run; for `stacked`, a job per shape and checkpoint."""
        plan, groups = self._plan, dict[object, list[Run]]()
        for run in runs:
            stacked = plan.engines[run.spec] == "stacked"
            groups.setdefault((run.spec.model, run.seen) if stacked else run.spec, []).append(run)
        return [
            Job(tuple(group), plan.recipe, self._data, plan.engines[group[0].spec], plan.device)
            for group in groups.values()
        ]

    def run(self, pool: Pool) -> dict[str, str]:
        """Work until nothing is left. Returns why each failed run failed."""
        running: dict[Future[list[Run]], Job] = {}
        with self._meter:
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
            self._losses[name] += 1
            if self._losses[name] < _ATTEMPTS:
                self._meter.say(f"{name}: {error}. Trying again from its last checkpoint.")
                self._waiting.appendleft(job)
                return
            error = WorkerLost(f"{error}, {_ATTEMPTS} times. Run again, with fewer --workers.")
        if error:
            why = str(error) if isinstance(error, WorkbenchError) else repr(error)
            results = [replace(run, failure=why) for run in job.runs]
        else:
            results = future.result()
        going_on = [run for run in results if self._store(run)]
        # Started runs go first, so that runs finish in the order of the grid.
        self._waiting.extendleft(self._jobs(going_on))
        work = sum(map(self._work_left, job.runs)) - sum(map(self._work_left, results))
        self._meter.advance(work, self._label())

    def _store(self, run: Run) -> bool:
        """Returns whether the run has further to go."""
        name = run.spec.run_id
        if run.failure:
            self._failures[name] = run.failure
            self._meter.say(f"{name} FAILED: {run.failure}")
            return False
        assert run.state is not None
        if run.seen < self._plan.recipe.examples:
            self._writer.save_checkpoint(run.spec, run.seen, run.state.weights)
            self._writer.save_progress(run.spec, *run.pack())
            return True
        self._writer.save_run(run.spec, run.state.weights, run.record)
        self._done += 1
        result = run.record.behaviour
        self._meter.say(
            f"[{self._label()}] {name:<28} ID {result['id_accuracy']:.3f}  "
            f"OOD {result['ood_accuracy']:.3f}  {result['rule']}"
        )
        return False
