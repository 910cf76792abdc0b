import os
import signal
import threading
import time
from contextlib import closing
from multiprocessing.connection import Connection

import psutil
import pytest
from conftest import python, wait_until

import workbench as wb
from workbench.workers import LocalPool, WorkerLost, meanwhile, outcomes

MORE_THAN_A_PIPE_HOLDS = 1 << 22


@pytest.fixture
def pool():
    with closing(LocalPool(2)) as pool:
        yield pool


def call(pool, function, argument=None):
    return pool.submit(function, argument).result(timeout=60)


def worker_of(pool):
    return psutil.Process(call(pool, lambda _: os.getpid()))


def test_work_begun_meanwhile_is_done_here_if_it_cannot_be_done_there(monkeypatch):
    monkeypatch.setattr("workbench.workers.worker_count", lambda _: 2)
    here, lock = os.getpid(), threading.Lock()
    for function, worth_it, elsewhere in [
        (os.getpid, True, True),
        (os.getpid, False, False),
        (lambda: lock and os.getpid(), True, False),  # It cannot be pickled.
        (lambda: here if os.getpid() == here else os._exit(1), True, False),
    ]:
        with meanwhile(function, worth_it) as result:
            assert (result() != here) == elsewhere
    with meanwhile(lambda: 1 / 0, True) as result, pytest.raises(ZeroDivisionError):
        result()


def test_results_match_a_plain_loop():
    arguments = [bytes([n]) * 4**n for n in range(12)]
    for workers, threads in (1, False), (2, False), (2, True):
        found = outcomes(lambda b: b + b"!", arguments, workers, threads)
        assert {i: f.result() for i, f in found} == {i: b + b"!" for i, b in enumerate(arguments)}


def test_a_worker_that_dies_halfway_through_its_result_is_lost(pool):
    def die_answering(size):
        send = Connection._send

        def send_half(self, data):
            send(self, data[: size // 2])
            if len(data) >= size:
                os.kill(os.getpid(), signal.SIGKILL)

        Connection._send = send_half
        return bytes(size)

    with pytest.raises(WorkerLost):
        call(pool, die_answering, MORE_THAN_A_PIPE_HOLDS)
    assert call(pool, abs, -1) == 1


@pytest.mark.parametrize("how", ["killed", "pool closed"])
def test_a_worker_that_goes_before_reading_its_task_is_lost(pool, how):
    worker = worker_of(pool)
    worker.suspend()
    future = pool.submit(len, bytes(MORE_THAN_A_PIPE_HOLDS))
    worker.kill() if how == "killed" else pool.close()
    assert isinstance(future.exception(timeout=60), WorkerLost)


def test_a_worker_that_died_idle_is_replaced_and_costs_no_task(pool):
    worker = worker_of(pool)
    worker.kill()
    wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    assert worker_of(pool) != worker


def test_one_death_leaves_the_other_workers_task_alone(pool, tmp_path):
    def wait_for(path):
        while not path.exists():
            time.sleep(0.01)
        return "done"

    waiting = pool.submit(wait_for, tmp_path / "go")
    with pytest.raises(WorkerLost):
        call(pool, os._exit, 1)
    (tmp_path / "go").touch()
    assert waiting.result(timeout=60) == "done"


def test_errors_come_back_with_their_traceback_and_the_worker_goes_on(pool):
    class NeedsTwo(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def fail(_):
        raise NeedsTwo(1, 2)

    worker = worker_of(pool)
    with pytest.raises(ZeroDivisionError) as caught:
        call(pool, lambda x: 1 / x, 0)
    assert "in <lambda>" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match="NeedsTwo.*1 and 2"):
        call(pool, fail)
    with pytest.raises(TypeError, match="cannot pickle"):
        call(pool, str, threading.Lock())
    with pytest.raises(TypeError, match="cannot pickle"):
        call(pool, lambda _: threading.Lock())
    assert worker_of(pool) == worker


def test_a_failed_scan_leaves_no_worker_behind(tiny):
    def fail(run_id, model):
        raise KeyError(os.getpid())

    with pytest.raises(KeyError) as caught:
        wb.map_models(tiny.select(tiny.runs.run_id[0]), fail, workers=2, progress=False)
    assert not psutil.pid_exists(caught.value.args[0])


def test_a_script_runs_once_and_exits_even_if_it_leaves_its_pool_busy(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import time\n"
        "from workbench.workers import LocalPool\n"
        "pool = LocalPool(1)\n"
        "print(pool.submit(lambda x: x + 1, 1).result())\n"
        "pool.submit(time.sleep, 1000)\n"
    )
    assert python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')") == "2\n"
