"""Worker processes on this machine: one thread each, and gone when their parent is."""

import gc
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

import cloudpickle
from tqdm import tqdm

from workbench.errors import WorkbenchError

Result = TypeVar("Result")
_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # glibc otherwise hands each large tensor back to the system and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_WORTH_WORKERS = 30
"""Starting a worker takes several seconds, which fewer models than this do not repay."""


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


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """For importing, compiling and drawing, which make millions of objects that stay. Searching
    them for garbage as often as Python would takes a tenth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(500_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _leave_with(parent: int) -> None:
    import psutil

    try:
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        os._exit(1)


def _answer(task: bytes) -> tuple[bytes, str | None]:
    """The pickled result, or else the pickled error and its traceback."""
    try:
        function, argument = pickle.loads(task)
        return cloudpickle.dumps(function(argument)), None
    except BaseException as error:
        try:
            pickle.loads(pickled := cloudpickle.dumps(error))
        except Exception:  # Not every exception can be pickled and built again.
            pickled = pickle.dumps(RuntimeError(repr(error)))
        return pickled, traceback.format_exc()


def _serve(pipe: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed worker would leak.
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_answer(pipe.recv_bytes()))


class _Worker:
    """A process, and a pipe whose far end only that process holds.

    So its death, at any moment, reads as the end of the pipe. The executors of loky and of the
    standard library keep both ends, and wait for ever if a worker dies halfway through a result.
    """

    def __init__(self) -> None:
        # Unlike `spawn`, loky's processes do not run the user's script again.
        from loky.backend import get_context

        self._pipe, far_end = Pipe()
        with far_end:
            self._process = get_context("loky").Process(
                target=_serve, args=(far_end, os.getpid()), daemon=True, env=_ENVIRONMENT
            )
            self._process.start()

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        task = cloudpickle.dumps((function, argument))
        try:
            self._pipe.send_bytes(task)
            pickled, trace = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerLost("its worker process died, perhaps killed for lack of memory") from None
        if trace is None:
            return pickle.loads(pickled)
        raise pickle.loads(pickled) from RuntimeError(f"In a worker process:\n{trace}")

    def kill(self) -> None:
        import psutil

        if self.is_alive():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self._process.pid).kill()
        self._process.join()


class LocalPool:
    """Workers share nothing, so one's death takes no other's work with it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []

    def capacity(self) -> int:
        return self._size

    def _free_worker(self) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).is_alive():
                return worker
        self._all.append(worker := _Worker())
        return worker

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        worker, result = self._free_worker(), Future[Any]()

        def attend() -> None:
            try:
                value = worker.call(function, argument)
            except BaseException as error:
                if not isinstance(error, WorkerLost):
                    self._idle.append(worker)
                result.set_exception(error)
            else:
                self._idle.append(worker)
                result.set_result(value)

        # Never joined: Ctrl-C can leave the caller holding the lock that `result` needs.
        threading.Thread(target=attend, daemon=True).start()
        return result

    def close(self) -> None:
        for worker in self._all:
            worker.kill()


class InlinePool:
    """This process as the one worker, which saves starting another."""

    def capacity(self) -> int:
        return 1

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        result = Future[Any]()
        try:
            result.set_result(function(argument))
        except Exception as error:
            result.set_exception(error)
        return result

    def close(self) -> None:
        pass


@contextmanager
def meanwhile(function: Callable[[], Result], worth_it: bool) -> Iterator[Callable[[], Result]]:
    """Start a function on a spare core, and give a call that waits for its result. If it was not
    started, or failed there, that call runs it here."""
    with closing(LocalPool(1)) as helper:
        early = None
        if worth_it and worker_count(None) > 1:
            with suppress(Exception):  # Pickled now, since the caller goes on using what it holds.
                early = helper.submit(lambda b: pickle.loads(b)(), cloudpickle.dumps(function))
        yield lambda: early.result() if early and not early.exception() else function()


class _ThreadPool(ThreadPoolExecutor):
    def close(self) -> None:
        self.shutdown(cancel_futures=True)


def outcomes(
    function: Callable[[Any], Any], arguments: Sequence[Any], workers: int | None, threads: bool
) -> Generator[tuple[int, Future[Any]], None, None]:
    """Each argument's index and finished future, as they finish. Closing it stops the workers.

    With one worker, as by default for few arguments, the calls are made in this process.
    """
    few = workers is None and len(arguments) < _WORTH_WORKERS and not threads
    size = 1 if few else worker_count(workers)
    pool: Any = InlinePool() if size < 2 else (_ThreadPool if threads else LocalPool)(size)
    waiting, running = enumerate(arguments), dict[Future[Any], int]()
    with closing(pool):
        while True:
            for index, argument in islice(waiting, size - len(running)):
                running[pool.submit(function, argument)] = index
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future
