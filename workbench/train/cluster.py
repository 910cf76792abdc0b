"""A Dask cluster as a pool of workers. Jobs and results travel over the network, not a disk.

Each job is pinned to one worker. Dask would otherwise try a job that kills workers on several
more, for each of our own tries.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.models.pretrained import Base
from workbench.store.provenance import installation
from workbench.workers import WorkerLost

CONNECT_SECONDS = 5
SILENT_SECONDS = 60
"""How long the scheduler may take to answer before the sweep gives up on it."""


class _Assignment(NamedTuple):
    worker: str
    """The worker's address."""
    task: Any
    """Dask's future. Dask cancels a task that nothing refers to."""


Inspection = tuple[dict[str, str], str | None]
"""A worker's installed versions, and its error on reading the pretrained model, or else None."""


def _inspector(base: Base | None) -> Callable[[], Inspection]:
    """A function for a worker to run, which shows whether the worker could do this sweep's jobs.

    A local function travels whole, so a worker can unpickle it without this package. For the
    same reason, the pretrained model travels as a plain dict.
    """
    base_values = base.model_dump() if base else None

    def inspect() -> Inspection:
        import workbench.train.stage  # If this works, a job could start.
        from workbench.models import pretrained

        versions = workbench.store.provenance.installation()
        try:
            if base_values:  # A hub model is downloaded now, if the worker lacks it.
                pretrained.folder_of(pretrained.Base(**base_values))
        except workbench.errors.WorkbenchError as error:
            return versions, str(error)
        return versions, None

    return inspect


def _faults_shown_by(inspection: Any, base: Base | None) -> list[str]:
    """Why a worker cannot be used, from its finished inspection. Empty for a usable worker."""
    try:
        versions, base_error = inspection.result(timeout=SILENT_SECONDS)
    except Exception as error:
        return [f"its installation is broken ({error!r})"]
    faults = [
        f"its {name} is {versions.get(name)}, not {our_version}"
        for name, our_version in installation().items()
        if versions.get(name) != our_version
    ]
    if base and base_error and Path(base.name).is_absolute():
        faults.append(
            f"it does not have the pretrained model at {base.name}, and every worker needs a copy "
            "of that folder at that path"
        )
    elif base_error:
        faults.append(f"it cannot get the pretrained model ({base_error})")
    return faults


def _mark_lost(result: Future[Any]) -> None:
    with suppress(InvalidStateError):  # The task may have ended just now.
        result.set_exception(WorkerLost("the cluster lost its worker"))


class ClusterPool:
    """A `Pool` of those workers of a cluster that can do a sweep's jobs.

    They must have the same installation as ours, and be able to read the pretrained model `base`.
    Only `capacity` notices that workers have joined or left, so call `capacity` before `submit`,
    and again and again while waiting for results.
    """

    def __init__(
        self, address: str, say: Callable[[str], object] = print, base: Base | None = None
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise WorkbenchError(
                '`scheduler=` needs Dask. In the checkout, run: pip install ".[cluster]"'
            ) from None
        self._address = address
        self._say = say
        self._base = base
        self._had_workers = True  # So that a cluster that starts empty is mentioned.
        # These three are by a worker's address.
        self._inspections: dict[str, Any] = {}
        self._faults: dict[str, list[str]] = {}  # Absent until inspected, and empty if usable.
        self._usable_threads: dict[str, int] = {}
        self._running: dict[Future[Any], _Assignment] = {}
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise WorkbenchError(
                f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and "
                "that `dask scheduler` is running there."
            ) from None

    def _threads_by_worker(self) -> dict[str, int]:
        """Ask the scheduler which workers it has just now."""
        try:
            ask = self._client.scheduler.ncores
            return dict(self._client.sync(ask, callback_timeout=SILENT_SECONDS))
        except Exception as error:  # Dask has no one class for a broken connection.
            is_silent = isinstance(error, TimeoutError)
            reason = f"no answer in {SILENT_SECONDS} s" if is_silent else error
            raise WorkbenchError(
                f"Lost the Dask scheduler at {self._address} ({reason}). Start it again, and the "
                "same command continues from the last checkpoints."
            ) from None

    def _start_on(self, worker: str, function: Callable[[], Any]) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # A job carries its data.
            return self._client.submit(function, workers=[worker], pure=False)

    def _vet(self, worker: str) -> None:
        """Start inspecting a new worker. If it has answered, record and announce its faults."""
        if worker not in self._inspections:
            self._inspections[worker] = self._start_on(worker, _inspector(self._base))
        inspection = self._inspections[worker]
        if not inspection.done():
            return
        faults = _faults_shown_by(inspection, self._base)
        self._faults[worker] = faults
        if faults:
            self._say(f"The worker at {worker} is left out: {'; '.join(faults)}.")

    def _forget_ended_tasks(self, workers: set[str]) -> None:
        """Stop tracking the tasks that are done, and those whose worker is not among `workers`.

        The latter would wait for their worker for ever, so their results fail with `WorkerLost`.
        """
        for result, assignment in list(self._running.items()):
            if not result.done() and assignment.worker not in workers:
                _mark_lost(result)
                assignment.task.release()
            if result.done():
                del self._running[result]

    def capacity(self) -> int:
        """How many threads the usable workers have just now, whether or not they are busy.

        The call also vets new workers, which count as 0 until they have answered, and fails the
        tasks of workers that have left. It raises if there are workers and every one has a fault.
        """
        threads_by_worker = self._threads_by_worker()
        workers = set(threads_by_worker)
        self._forget_ended_tasks(workers)
        for worker in workers.difference(self._faults):
            self._vet(worker)
        all_are_faulty = all(self._faults.get(worker) for worker in workers)
        if workers and all_are_faulty:
            example = min(workers)
            raise WorkbenchError(
                f"No worker of the cluster can be used. The one at {example} is left out because "
                f"{'; '.join(self._faults[example])}."
            )
        if self._had_workers and not workers:
            self._say(f"Waiting for a worker to join: dask worker {self._address} --nthreads 1")
        self._had_workers = bool(workers)
        self._usable_threads = {
            worker: n_threads
            for worker, n_threads in threads_by_worker.items()
            if worker in self._faults and not self._faults[worker]
        }
        return sum(self._usable_threads.values())

    def _least_busy_worker(self) -> str:
        """The worker with the fewest tasks per thread, of those `capacity` last found usable."""
        n_tasks = Counter(
            assignment.worker for result, assignment in self._running.items() if not result.done()
        )
        threads = self._usable_threads
        return min(threads, key=lambda worker: n_tasks[worker] / threads[worker])

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        """Start `function(argument)` on the least busy worker.

        `capacity` must have been called first, and have last returned more than 0, since that is
        what finds the workers to choose from.
        """
        from distributed import KilledWorker

        result: Future[Any] = Future()

        def pass_on_outcome(task: Any) -> None:
            with suppress(InvalidStateError):  # `result` may be marked as lost already.
                try:
                    result.set_result(task.result())
                except (KilledWorker, CancelledError):
                    _mark_lost(result)
                except Exception as error:
                    result.set_exception(error)

        worker = self._least_busy_worker()
        # Bound in a closure, so that Dask does not take the job apart to look for its own futures.
        task = self._start_on(worker, lambda: function(argument))
        self._running[result] = _Assignment(worker, task)
        task.add_done_callback(pass_on_outcome)
        return result

    def close(self) -> None:
        with suppress(Exception):  # A scheduler that has stopped answering is reported elsewhere.
            self._client.close(timeout=CONNECT_SECONDS)
