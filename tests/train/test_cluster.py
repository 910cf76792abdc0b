import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from unittest import mock

import pytest
from conftest import command, wait_until, weight_files, write_toml
from own_tasks import GRID, SMALL, reviews, sweep, vowels
from tiny_bases import tiny_base

import workbench as wb
from workbench.store.provenance import installation
from workbench.train import cluster as pools
from workbench.workers import InlinePool, WorkerLost


@pytest.fixture
def cluster(tmp_path, start):
    """A scheduler of our own: its process, its address, and a way to add workers."""
    (elsewhere := tmp_path / "workers").mkdir()

    def dask(*arguments, **options):
        line = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
        line += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return start(line, cwd=elsewhere, stderr=subprocess.DEVNULL, **options)

    note = elsewhere / "scheduler.json"
    scheduler = dask("scheduler", "--port", 0, "--scheduler-file", note)
    wait_until(lambda: note.exists() and note.read_text().endswith("}"), scheduler)
    address = json.loads(note.read_text())["address"]
    return scheduler, address, partial(dask, "worker", address, "--nthreads", 1, "--no-nanny")


def test_a_cluster_with_a_lost_and_a_broken_worker_gives_the_local_weights(
    tmp_path, tiny, cluster, launch
):
    out, (_, address, add_worker) = tmp_path / "out", cluster
    workers = [add_worker() for _ in range(2)]
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/torch.py").write_text("raise ImportError('a broken torch')")
    paths = os.pathsep.join([str(tmp_path / "broken"), os.environ.get("PYTHONPATH", "")])
    add_worker(env={**os.environ, "PYTHONPATH": paths})

    process = launch(write_toml(tmp_path / "c.toml"), out, "--scheduler", address)
    wait_until(lambda: len(list(out.glob("local/*/600.safetensors"))) >= 2, process)
    workers[0].kill()
    assert len(weight_files(out)) < 4
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "is left out: its installation is broken" in output
    assert weight_files(out) == weight_files(tiny.path)


def test_a_deadly_job_costs_one_worker_a_try_and_a_frozen_scheduler_is_named(cluster, monkeypatch):
    scheduler, address, add_worker = cluster
    workers = [add_worker() for _ in range(2)]
    monkeypatch.setattr(pools, "_inspector", lambda base: lambda: (installation(), None))
    with closing(pools.ClusterPool(address)) as pool:
        wait_until(lambda: pool.capacity() == 2)
        result = pool.submit(os._exit, 1)
        wait_until(lambda: pool.capacity() < 2 and result.done())
        assert isinstance(result.exception(), WorkerLost)
        assert pool.submit(abs, -3).result() == 3
        assert sum(worker.poll() is None for worker in workers) == 1

        monkeypatch.setattr(pools, "SILENT_SECONDS", 1)
        scheduler.send_signal(signal.SIGSTOP)
        with pytest.raises(wb.WorkbenchError, match="no answer in 1 s"):
            pool.capacity()


def test_a_worker_that_lacks_the_pretrained_folder_is_named_before_any_job(cluster, tmp_path):
    _, address, add_worker = cluster
    add_worker()
    base = tiny_base(tmp_path / "base")
    data = wb.Dataset(wb.Split(*reviews(40).to_numpy().T))
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path / "pop", jobs=0, dataset=data, pretrained=base, epochs=1, replicates=1)
    options = {"resume": tmp_path / "pop", "scheduler": address, "progress": False}

    os.rename(base, tmp_path / "elsewhere")
    with pytest.raises(wb.WorkbenchError, match="No worker .*base, and every worker needs a copy"):
        wb.sweep(**options)
    os.rename(tmp_path / "elsewhere", base)
    assert len(wb.sweep(**options)) == 1


def test_tries_are_counted_for_each_job(tmp_path):
    class Flaky(InlinePool):
        calls = 0

        def submit(self, function, argument):
            self.calls += 1
            if self.calls % 3 == 0:
                return super().submit(function, argument)
            (lost := Future()).set_exception(WorkerLost("lost"))
            return lost

    with mock.patch("workbench.train.sweep._open_pool", lambda plan: Flaky()):
        options = {"task": vowels(), "data": SMALL, "replicates": 1, "progress": False}
        assert len(wb.sweep(out=tmp_path, **options, **GRID)) == 1


def test_an_unreachable_scheduler_is_refused_before_any_work(tmp_path):
    with socket.socket() as ours:  # Bound, so that no one else is there, and not listening.
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        done = command("train", "--scheduler", address, cwd=tmp_path)
    assert done.returncode == 2
    assert f"Cannot reach a Dask scheduler at {address}" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
