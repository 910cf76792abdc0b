import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from hypothesis import settings

import workbench as wb
from workbench.store import cache

ROOT = Path(__file__).parents[1]
PAPER = ROOT / "checkpoints" / "paper"
SMALL_DATA = {"n_train": 2000, "n_id": 100, "n_ood": 100, "pool_size": 5000}
TINY = {
    "layers": [1, 2],
    "heads": [2],
    "weight_decay": [0, 0.01],
    "init_seeds": [365],
    "shuffle_seeds": [161],
    "examples": 3000,
    "data": SMALL_DATA,
}

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
ENGINES = [("kernel", "cpu"), *(("stacked", device) for device in DEVICES)]
ENGINES += [("hooked", device) for device in DEVICES[1:]]
"""Each is compared with `hooked` on the CPU."""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def command(module, *arguments, **options):
    line = [sys.executable, "-m", f"workbench.{module}", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_toml(path, **changes):
    values = {**TINY, **changes}
    data = values.pop("data")
    lines = [f"{key} = {value!r}" for key, value in values.items()]
    path.write_text("\n".join([*lines, "[data]", *(f"{k} = {v!r}" for k, v in data.items())]))
    return path


def weight_files(folder):
    return {p.parent.name: p.read_bytes() for p in Path(folder).glob("runs/*/weights.safetensors")}


def sharpen(model, seed=0):
    """Move every weight well off its init, so that attention and biases matter."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name != "unembed.b_U":
                parameter += 0.15 * torch.randn(parameter.shape, generator=generator)
    return model


@pytest.fixture(scope="session", autouse=True)
def nothing_is_cached_in_the_checkout():
    def save(store, *arguments):
        if not store.root.resolve().is_relative_to(ROOT):
            real(store, *arguments)

    real = cache.save
    with mock.patch.object(cache, "save", save):
        yield


@pytest.fixture(scope="session")
def data():
    return wb.make_dataset(wb.DataConfig(**SMALL_DATA))


@pytest.fixture
def model():
    return sharpen(wb.build_model(2, 2, seed=1))


@pytest.fixture(scope="session")
def strings():
    rng = np.random.default_rng(0)
    drawn = ["".join(rng.choice(["(", ")"], length)) for length in rng.integers(1, 41, 30)]
    return ["", "(", "(())", "))((", "()" * 20, *drawn]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A real, small population. Copy it before changing it."""
    return wb.sweep(out=tmp_path_factory.mktemp("tiny"), workers=1, progress=False, **TINY)


@pytest.fixture(scope="session")
def paper():
    return wb.load_population(PAPER)


@pytest.fixture(scope="session")
def lstm():
    return wb.load_population(PAPER.with_name("lstm"))


@pytest.fixture(scope="session")
def chromium():
    names = (os.environ.get("BROWSER_PATH", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("no Chromium on PATH or in BROWSER_PATH, so nothing was checked in a browser")
    return path


@pytest.fixture
def copy_of_tiny(tiny, tmp_path):
    return Path(shutil.copytree(tiny.path, tmp_path / "données copiées"))


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """A page that blocks every outside request, and lists those and its errors."""
    page = browser.new_page(viewport={"width": 1400, "height": 2400})
    page.set_default_timeout(120_000)
    page.errors, page.blocked = [], []

    def block(route):
        page.blocked.append(route.request.url)
        route.abort()

    page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), block)
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda m: page.errors.append(m.text) if m.type == "error" else None)
    yield page
    page.close()


@pytest.fixture
def start():
    """`subprocess.Popen`, for a process that is killed after the test, with all that it started."""
    started = []

    def start(line, **options):
        started.append(subprocess.Popen(line, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.wait()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()


@pytest.fixture
def launch(start):
    """Starts a sweep in a process group of its own."""

    def launch(config, out, *more):
        line = [sys.executable, "-m", "workbench.train", "--config", config, "--out", out, *more]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A test run started in the background ignores Ctrl-C, and would pass that on.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return start(line, start_new_session=True, preexec_fn=listen, **streams)

    return launch


def wait_until(condition, process=None):
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.01)
