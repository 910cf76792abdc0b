import ast
import errno
import os
import shutil
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile
from own_tasks import GRID, SMALL, sweep, vowels

from workbench.engines.kernel import cache, elementwise, network
from workbench.engines.kernel.jit import entry
from workbench.train import warm_up
from workbench.train.plan import Plan

KERNEL = Path(cache.__file__).parent


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_FOLDER", str(tmp_path))
    return tmp_path


def run_afresh():
    """Run a kernel function as a new process would. Returns whether its code was cached."""
    clear, ones = entry(elementwise.clear), np.ones((2, 16), np.float32)
    clear(ones)
    assert not ones.any()
    return bool(clear.stats.cache_hits)


def test_a_first_sweep_waits_for_the_very_code_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(Plan, "compiles", True)
    sweep(tmp_path, task=vowels(), data=SMALL, replicates=1, **GRID)
    entries = network.train_steps, network.evaluate
    needed = [list(function.signatures) for function in entries]
    warm_up._compile()
    assert all(needed) and needed == [function.signatures for function in entries]
    assert cache.is_cached()
    monkeypatch.setattr(cache, "CACHE_FOLDER", str(tmp_path))
    assert not cache.is_cached()


def test_another_install_is_not_taken_for_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    ours = cache._cache_folder()
    shutil.copytree(KERNEL, tmp_path / "kernel")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "kernel/cache.py"))
    elsewhere = cache._cache_folder()
    assert elsewhere == cache._cache_folder()
    (tmp_path / "kernel/network.py").touch()  # As installing again does.
    assert len({ours, elsewhere, cache._cache_folder()}) == 3


def test_only_kernels_that_have_long_been_unused_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    ours = Path(cache._cache_folder())
    days_unused = {ours.name: 90, "kernel-" + "a" * 16: 90, "kernel-" + "b" * 16: 7, "kernel-x": 90}
    for name, days in days_unused.items():
        (tmp_path / name / "code").mkdir(parents=True)
        then = time.time() - days * 24 * 3600
        os.utime(tmp_path / name, (then, then))
    assert cache._cache_folder() == str(ours)
    kept = {code.parent.name for code in tmp_path.glob("*/code")}
    assert kept == days_unused.keys() - {"kernel-" + "a" * 16}


def test_compiled_code_is_cached_outside_the_install():
    assert not cache.CACHE_FOLDER.startswith(str(KERNEL))
    assert network.evaluate.stats.cache_path.startswith(cache.CACHE_FOLDER)


@pytest.mark.filterwarnings("error")
def test_the_kernel_compiles_with_nowhere_to_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(cache, "CACHE_FOLDER", cache._cache_folder())
    assert not run_afresh() and not run_afresh()


@pytest.mark.parametrize("kept", [0, 0.6])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_cut_short_is_compiled_and_cached_again(folder, suffix, kept):
    assert not run_afresh()
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert not run_afresh()
    assert run_afresh()


def test_a_full_disk_means_no_cache(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_afresh()
    next(folder.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert not run_afresh() and not run_afresh()


def test_the_key_covers_every_constant_that_compiled_code_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    trees = [ast.parse(text) for p in KERNEL.glob("*.py") if "\n@jit" in (text := p.read_text())]
    imported = {
        alias.name
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("workbench")
        for alias in node.names
        if ".kernel" not in node.module
    }
    assert "BETA_1" in imported
    folders = {cache._cache_folder()}
    for name in imported:
        monkeypatch.setattr(cache, name, 0.5)
        folders.add(cache._cache_folder())
    assert len(folders) == 1 + len(imported)
