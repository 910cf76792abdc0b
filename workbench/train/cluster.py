"""A Dask cluster as a pool of workers. Jobs and results travel over the network, not a disk.

Each job is pinned to one worker. Dask would otherwise try a job that kills workers on several
more, for each of our own tries.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from typing import Any

from workbench.errors import WorkbenchError
from workbench.store.provenance import installation
from workbench.workers import WorkerLost

CONNECT_SECONDS = 5
SILENT_SECONDS = 60
"""How long the scheduler may take to answer before the sweep gives up on it."""


def _inspector() -> Callable[[], dict[str, str]]:
    """A local function travels whole, so even a worker that lacks this package can start it."""

    def inspect() -> dict[str, str]:
        import workbench.train.stage  # It shows that a job could start.

        return workbench.store.provenance.installation()

    return inspect


class ClusterPool:
    def __init__(self, address: str, say: Callable[[str], object] = print) -> None:
        try:
            import distributed
        except ImportError:
            raise WorkbenchError(
                '--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
            ) from None
        self._address, self._say, self._had_workers = address, say, True
        self._inspections: dict[str, Any] = {}
        self._fit: dict[str, bool] = {}
        self._threads: dict[str, int] = {}
        self._running: dict[Future[Any], tuple[str, Any]] = {}
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise WorkbenchError(
                f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and "
                "that `dask scheduler` is running there."
            ) from None

    def _workers(self) -> dict[str, int]:
        try:
            ask = self._client.scheduler.ncores
            return dict(self._client.sync(ask, callback_timeout=SILENT_SECONDS))
        except Exception as error:  # Dask has no one class for a broken connection.
            why = f"no answer in {SILENT_SECONDS} s" if isinstance(error, TimeoutError) else error
            raise WorkbenchError(
                f"Lost the Dask scheduler at {self._address} ({why}). Start it again, and the "
                "same command continues from the last checkpoints."
            ) from None

    def _pinned(self, function: Callable[[], Any], worker: str) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, workers=[worker], pure=False)

    def _vet(self, worker: str) -> None:
        """Compare a new worker's installation with ours, once it has answered."""
        if worker not in self._inspections:
            self._inspections[worker] = self._pinned(_inspector(), worker)
        if not (inspection := self._inspections[worker]).done():
            return
        try:
            theirs = inspection.result(timeout=SILENT_SECONDS)
            pairs = ((name, theirs.get(name), ours) for name, ours in installation().items())
            faults = [f"its {name} is {a}, not {b}" for name, a, b in pairs if a != b]
        except Exception as error:
            faults = [f"its installation is broken ({error!r})"]
        self._fit[worker] = not faults
        if faults:
            self._say(f"The worker at {worker} is left out: {'; '.join(faults)}.")

    def capacity(self) -> int:
        """The fit workers' threads just now: workers may join and leave during a sweep."""
        workers = self._workers()
        for result, (worker, task) in list(self._running.items()):
            if not result.done() and worker not in workers:
                self._lose(result)
                task.release()
            if result.done():
                del self._running[result]
        for worker in workers.keys() - self._fit.keys():
            self._vet(worker)
        if workers and all(self._fit.get(worker) is False for worker in workers):
            raise WorkbenchError("No worker of the cluster has the same installation as this one.")
        if self._had_workers and not workers:
            self._say(f"Waiting for a worker to join: dask worker {self._address} --nthreads 1")
        self._had_workers = bool(workers)
        self._threads = {worker: n for worker, n in workers.items() if self._fit.get(worker)}
        return sum(self._threads.values())

    @staticmethod
    def _lose(result: Future[Any]) -> None:
        with suppress(InvalidStateError):
            result.set_exception(WorkerLost("the cluster lost its worker"))

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        from distributed import KilledWorker

        result: Future[Any] = Future()

        def finish(task: Any) -> None:
            with suppress(InvalidStateError):
                try:
                    result.set_result(task.result())
                except (KilledWorker, CancelledError):
                    self._lose(result)
                except Exception as error:
                    result.set_exception(error)

        busy = Counter(worker for other, (worker, _) in self._running.items() if not other.done())
        worker = min(self._threads, key=lambda name: busy[name] / self._threads[name])
        # Bound in a closure, so that Dask does not take the job apart to look for its own futures.
        task = self._pinned(lambda: function(argument), worker)
        self._running[result] = worker, task  # Dask cancels a task that nothing refers to.
        task.add_done_callback(finish)
        return result

    def close(self) -> None:
        with suppress(Exception):  # A scheduler that has stopped answering is reported elsewhere.
            self._client.close(timeout=CONNECT_SECONDS)
