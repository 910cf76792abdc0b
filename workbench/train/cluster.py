"""A Dask cluster as a pool of workers. Jobs and results travel over the network, not a disk."""

import concurrent.futures
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.errors import WorkbenchError
from workbench.workers import WorkerLost

CONNECT_SECONDS = 5


class ClusterPool:
    def __init__(self, address: str, say: Callable[[str], object] = print) -> None:
        try:
            import distributed
        except ImportError:
            raise WorkbenchError(
                '--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
            ) from None
        self._address, self._say, self._had_workers = address, say, True
        self._tasks: set[Any] = set()
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise WorkbenchError(
                f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and "
                "that `dask scheduler` is running there."
            ) from None

    def capacity(self) -> int:
        """The cluster's threads just now: workers may join and leave during a sweep."""
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:  # Dask has no one class for a broken connection.
            raise WorkbenchError(
                f"Lost the Dask scheduler at {self._address} ({error}). Start it again, and the "
                "same command continues from the last checkpoints."
            ) from None
        if self._had_workers and not threads:
            self._say(f"Waiting for a worker to join: dask worker {self._address} --nthreads 1")
        self._had_workers = threads > 0
        return int(threads)

    def submit(
        self, function: Callable[[Any], Any], argument: Any
    ) -> concurrent.futures.Future[Any]:
        from distributed import KilledWorker

        result: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def finish(task: Any) -> None:
            try:
                result.set_result(task.result())
            except (KilledWorker, concurrent.futures.CancelledError):
                result.set_exception(WorkerLost("the cluster lost its worker"))
            except Exception as error:
                result.set_exception(error)
            with suppress(KeyError):
                self._tasks.remove(task)

        # Bound in a closure, so that Dask does not take the job apart to look for its own futures.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = self._client.submit(lambda: function(argument), pure=False)
        self._tasks.add(task)  # Dask cancels a task that nothing refers to.
        task.add_done_callback(finish)
        return result

    def close(self) -> None:
        self._client.close()
