"""What the first release offered still works. That release made the two files beside this one."""

import hashlib
import importlib
import inspect
import json
import shutil
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import SMALL_DATA, command

import workbench as wb

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text())


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_keeps_its_module_arguments_and_members(name):
    entry = RELEASED["names"][name]
    found = getattr(importlib.import_module(entry["module"]), name.split(".")[-1])
    if name not in ("Dataset", "Split"):
        assert found is reduce(getattr, name.split("."), wb)
    assert all(hasattr(found, member) for member in entry.get("members", []))
    if inspect.isclass(found) and hasattr(found, "model_fields"):
        assert {key for key, _, _ in entry["parameters"]} <= set(found.model_fields)
    elif entry.get("parameters") and name != "Population":  # Only the loader makes one.
        now = inspect.signature(found).parameters
        for place, (key, kind, default) in enumerate(entry["parameters"]):
            if kind == "POSITIONAL_OR_KEYWORD":
                assert (list(now)[place], now[key].kind.name) == (key, kind)
            if default is not None:  # None stands for a default that now follows the task.
                assert repr(now[key].default) in (default, "None")


@pytest.mark.parametrize("module", RELEASED["flags"])
def test_a_command_keeps_its_flags(module):
    text = command(module, "--help").stdout
    for flag in set(RELEASED["flags"][module]) - {"population", "file", "source"}:
        assert f"--{flag.replace('_', '-')}" in text


def test_tables_keep_their_columns(paper):
    pop = paper.query("init_seed == 365 and shuffle_seed == 161")
    for name, columns in RELEASED["columns"].items():
        assert set(columns) <= set(getattr(wb.analysis, name)(pop)), name


def test_data_and_initial_weights_are_bit_identical(paper):
    def digest(model):
        weights = sorted(model.named_parameters())
        return hashlib.sha256(b"".join(w.detach().numpy().tobytes() for _, w in weights))

    assert digest(wb.build_model(2, 4, seed=365)).hexdigest()[:16] == "2b9228cf2e0db2a7"
    assert digest(wb.build_model(1, 2, seed=7, d_model=32)).hexdigest()[:16] == "0a1f860d818973ab"
    assert digest(wb.build_lstm(1, 8, seed=3)).hexdigest()[:16] == "6054723ea7fee14b"
    for lengths, expected in ("even", "3a70a4b5bab65eea"), ("binomial", "ab5472b3b47d2f15"):
        data = wb.make_dataset(wb.DataConfig(**SMALL_DATA, lengths=lengths))
        assert data.fingerprint[:16] == expected
    assert wb.make_dataset().fingerprint == paper.data_fingerprint


def test_an_unfinished_folder_resumes_and_stays_in_its_version(tmp_path):
    shutil.unpack_archive(HERE / "version-1.zip", tmp_path)
    folder, expected = tmp_path / "unfinished", wb.load_population(tmp_path / "finished")
    kept = {p: p.read_bytes() for p in [*folder.glob("runs/*/*"), folder / "population.json"]}
    done = command("train", "--resume", folder, "--engine", "hooked", "--workers", 1)
    assert "continues from 160 examples" in done.stdout, done.stderr
    assert {path: path.read_bytes() for path in kept} == kept
    pop = wb.load_population(folder)
    pd.testing.assert_frame_equal(pop.curves, expected.curves, atol=1e-4)
    for run_id in expected.runs.run_id:
        ours, theirs = pop.stored(run_id).info, expected.stored(run_id).info
        assert all(ours[key] == theirs[key] for key in ("format", "spec", "recipe", "checkpoints"))
        for name, array in expected.weights(run_id).items():
            np.testing.assert_allclose(pop.weights(run_id)[name], array, atol=1e-3)
    assert pop.model(pop.runs.run_id[1], 80).cfg.d_model == 16
