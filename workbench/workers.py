"""Worker processes on this machine: one thread each, and gone when their parent is."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from itertools import islice
from typing import Any, Protocol

from workbench.errors import WorkbenchError

_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # glibc otherwise hands each large tensor back to the system and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class WorkerLost(WorkbenchError):
    """The process doing a task died. The task may be submitted again."""


class Pool(Protocol):
    """Somewhere to run functions."""

    def capacity(self) -> int:
        """How many tasks should be under way at once."""

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]: ...

    def close(self) -> None:
        """Stop at once, dropping unfinished tasks."""


def worker_count(requested: int | None) -> int:
    """By default, a worker per core that this process may use."""
    if requested is None:
        import loky

        return int(loky.cpu_count(only_physical_cores=True))
    if not isinstance(requested, int) or requested < 1:
        raise WorkbenchError(f"workers must be a whole number of at least 1, not {requested!r}.")
    return requested


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.

    def leave_with_parent() -> None:
        import psutil

        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


class LocalPool:
    """Each worker has an executor to itself, so that one's death takes no other's work with it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._all: list[Any] = []
        self._idle: list[Any] = []

    def capacity(self) -> int:
        return self._size

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        from loky import BrokenProcessPool, ProcessPoolExecutor

        if self._idle:
            executor = self._idle.pop()
        else:
            executor = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=(os.getpid(),), env=_ENVIRONMENT
            )
            self._all.append(executor)
        result: Future[Any] = Future()

        def finish(task: Future[Any]) -> None:
            error = task.exception()
            if isinstance(error, BrokenProcessPool):
                lost = "its worker process died, perhaps killed for lack of memory"
                result.set_exception(WorkerLost(lost))
                return
            self._idle.append(executor)
            if error:
                result.set_exception(error)
            else:
                result.set_result(task.result())

        try:
            executor.submit(function, argument).add_done_callback(finish)
        except BrokenProcessPool:  # It died while idle.
            return self.submit(function, argument)
        return result

    def close(self) -> None:
        for executor in self._all:
            executor.shutdown(wait=True, kill_workers=True)


def run_all(
    function: Callable[[Any], Any], arguments: Iterable[Any], workers: int
) -> Iterator[tuple[int, Future[Any]]]:
    """Each argument's index and finished future, as they finish. Arguments are taken lazily."""
    waiting, running = enumerate(arguments), dict[Future[Any], int]()
    with closing(LocalPool(workers)) as pool:
        while True:
            for index, argument in islice(waiting, workers - len(running)):
                running[pool.submit(function, argument)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future
