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
from typing import Any, NamedTuple, Protocol, TypeVar

import cloudpickle
from tqdm import tqdm

from workbench.errors import WorkbenchError

Result = TypeVar("Result")
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc otherwise hands each large tensor back to the system and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}
_MIN_CALLS_FOR_PROCESSES = 30
"""Starting a worker takes several seconds, which fewer models than this do not repay."""
_SELDOM_COLLECTING_THRESHOLD = 500_000
"""New objects between two collections. Python's default is 700."""
_PARENT_POLL_SECONDS = 0.5


class WorkerLost(WorkbenchError):
    """The process doing a task died. The task may be submitted again."""


class Pool(Protocol):
    """Somewhere to run functions."""

    def capacity(self) -> int:
        """How many tasks should be under way at once."""

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        """Start `function(argument)`."""

    def close(self) -> None:
        """Stop at once, dropping unfinished tasks."""


def worker_count(requested: int | None) -> int:
    """The requested number of workers, checked; or by default, one per usable physical core."""
    if requested is None:
        import loky

        return int(loky.cpu_count(only_physical_cores=True))
    if not isinstance(requested, int) or requested < 1:
        raise WorkbenchError(f"workers must be a whole number of at least 1, not {requested!r}.")
    return requested


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Collect garbage less often, while importing, compiling or drawing.

    Such work makes millions of objects that stay. Searching them for garbage as often as Python
    would takes a tenth of the work's time.
    """
    usual_thresholds = gc.get_threshold()
    gc.set_threshold(_SELDOM_COLLECTING_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*usual_thresholds)


def _exit_with_parent(parent_pid: int) -> None:
    """Wait until the parent process has died, however it dies, and then end this one."""
    import psutil

    try:
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    finally:
        os._exit(1)


class _Reply(NamedTuple):
    pickled: bytes
    """The task's result, or the error that it raised."""
    error_trace: str | None
    """None if the task succeeded."""


def _pickled_error(error: BaseException) -> bytes:
    """The error as a pickle, or a `RuntimeError` that describes it if that would not load."""
    try:
        pickled: bytes = cloudpickle.dumps(error)
        pickle.loads(pickled)  # A trial, so that the parent does not fail when it loads the error.
    except Exception:  # Not every exception can be pickled and built again.
        return pickle.dumps(RuntimeError(repr(error)))
    return pickled


def _do_task(pickled_task: bytes) -> _Reply:
    try:
        function, argument = pickle.loads(pickled_task)
        return _Reply(cloudpickle.dumps(function(argument)), None)
    except BaseException as error:
        return _Reply(_pickled_error(error), traceback.format_exc())


def _serve(pipe: Connection, parent_pid: int) -> None:
    """The whole life of a worker process: do each task that arrives, until the pipe is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    tqdm.set_lock(threading.RLock())  # tqdm's own lock is a semaphore, which a killed worker leaks.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(_do_task(pipe.recv_bytes()))


class _Worker:
    """A process, and a pipe whose far end only that process holds.

    So the process's death, at any moment, reads as the end of the pipe. The executors of loky and
    of the standard library keep both ends, and wait for ever if a worker dies halfway through a
    result.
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
        """Have the process run `function(argument)`, and wait. Its error is raised here."""
        task = cloudpickle.dumps((function, argument))
        try:
            self._pipe.send_bytes(task)
            reply: _Reply = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerLost("its worker process died, perhaps killed for lack of memory") from None
        if reply.error_trace is None:
            return pickle.loads(reply.pickled)
        cause = RuntimeError(f"In a worker process:\n{reply.error_trace}")
        raise pickle.loads(reply.pickled) from cause

    def kill(self) -> None:
        import psutil

        if self.is_alive():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self._process.pid).kill()
        self._process.join()


class LocalPool:
    """Worker processes that share nothing, so that one's death takes no other's work with it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []

    def capacity(self) -> int:
        return self._size

    def _take_worker(self) -> _Worker:
        """An idle worker that is still alive, or else a new one."""
        while self._idle:
            worker = self._idle.pop()
            if worker.is_alive():
                return worker
        worker = _Worker()
        self._all.append(worker)
        return worker

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        """Start the call at once. There is no queue: the caller keeps within `capacity`."""
        worker = self._take_worker()
        result: Future[Any] = Future()

        def wait_for_worker() -> None:
            try:
                value = worker.call(function, argument)
            except BaseException as error:
                if not isinstance(error, WorkerLost):
                    self._idle.append(worker)
                result.set_exception(error)
            else:
                self._idle.append(worker)
                result.set_result(value)

        # The thread is never joined: Ctrl-C can leave the caller holding the lock of `result`.
        threading.Thread(target=wait_for_worker, daemon=True).start()
        return result

    def close(self) -> None:
        for worker in self._all:
            worker.kill()


class InlinePool:
    """This process as the one worker, which saves starting another."""

    def capacity(self) -> int:
        return 1

    def submit(self, function: Callable[[Any], Any], argument: Any) -> Future[Any]:
        result: Future[Any] = Future()
        try:
            result.set_result(function(argument))
        except Exception as error:
            result.set_exception(error)
        return result

    def close(self) -> None:
        pass


def _call_pickled(pickled_function: bytes) -> Any:
    return pickle.loads(pickled_function)()


@contextmanager
def meanwhile(function: Callable[[], Result], worth_it: bool) -> Iterator[Callable[[], Result]]:
    """Start `function` in a worker process, and yield a getter that waits for its result.

    The worker is started only if that is `worth_it` and the machine has several cores. If no worker
    was started, or `function` failed in the worker, the getter runs `function` in this process.
    Leaving the block kills the worker.
    """
    with closing(LocalPool(1)) as helper:
        future = None
        if worth_it and worker_count(None) > 1:
            with suppress(Exception):  # Not every function can be pickled.
                # Pickle now, since the caller goes on using what the function holds.
                future = helper.submit(_call_pickled, cloudpickle.dumps(function))

        def get_result() -> Result:
            if future is None or future.exception():  # `exception` waits for the call to end.
                return function()
            result: Result = future.result()
            return result

        yield get_result


class _ThreadPool(ThreadPoolExecutor):
    def close(self) -> None:
        self.shutdown(cancel_futures=True)


def outcomes(
    function: Callable[[Any], Any], arguments: Sequence[Any], workers: int | None, threads: bool
) -> Generator[tuple[int, Future[Any]], None, None]:
    """Call a function on each argument. As each call ends, yield its index and its future.

    The calls are made in `workers` processes, or with `threads` in that many threads. By default
    there is one worker for each core, or just one if processes would have under 30 calls to share.
    A single worker is this process itself. Closing the generator kills the processes, or waits for
    the threads' current calls.
    """
    is_little_work = len(arguments) < _MIN_CALLS_FOR_PROCESSES
    defaults_to_inline = workers is None and is_little_work and not threads
    n_workers = 1 if defaults_to_inline else worker_count(workers)
    pool: Any
    if n_workers == 1:
        pool = InlinePool()
    elif threads:
        pool = _ThreadPool(n_workers)
    else:
        pool = LocalPool(n_workers)

    waiting = enumerate(arguments)
    index_of_running: dict[Future[Any], int] = {}
    with closing(pool):
        while True:
            n_free = n_workers - len(index_of_running)
            for index, argument in islice(waiting, n_free):
                index_of_running[pool.submit(function, argument)] = index
            if not index_of_running:
                return
            ended, _ = wait(index_of_running, return_when=FIRST_COMPLETED)
            for future in ended:
                yield index_of_running.pop(future), future
