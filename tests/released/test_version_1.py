"""What a release stored still opens and resumes. Each release made its archive here."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from conftest import SMALL_DATA, command

import workbench as wb

HERE = Path(__file__).parent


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
