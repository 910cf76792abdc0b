import json
import socket
import subprocess
import sys

from conftest import command, wait_until, weight_files, write_toml


def test_a_cluster_that_loses_a_worker_gives_the_local_weights(tmp_path, tiny, start, launch):
    out, elsewhere = tmp_path / "out", tmp_path / "workers"
    elsewhere.mkdir()

    def dask(*arguments):
        line = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1"]
        line += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return start(line, cwd=elsewhere, stderr=subprocess.DEVNULL)

    note = elsewhere / "scheduler.json"
    scheduler = dask("scheduler", "--port", 0, "--scheduler-file", note)
    wait_until(lambda: note.exists() and note.read_text().endswith("}"), scheduler)
    address = json.loads(note.read_text())["address"]
    workers = [dask("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(2)]

    sweep = launch(write_toml(tmp_path / "c.toml"), out, "--scheduler", address)
    wait_until(lambda: len(list(out.glob("local/*/600.safetensors"))) >= 2, sweep)
    workers[0].kill()
    assert len(weight_files(out)) < 4
    output = sweep.communicate()[0]
    assert sweep.returncode == 0, output
    assert weight_files(out) == weight_files(tiny.path)


def test_an_unreachable_scheduler_is_refused_before_any_work(tmp_path):
    with socket.socket() as ours:  # Bound, so that no one else is there, and not listening.
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        done = command("train", "--scheduler", address, cwd=tmp_path)
    assert done.returncode == 2
    assert f"Cannot reach a Dask scheduler at {address}" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
