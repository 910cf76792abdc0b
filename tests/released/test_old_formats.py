"""What a release stored still opens and resumes. Each release made its archive here."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import SMALL_DATA
from own_tasks import reviews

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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_unfinished_folder_resumes_and_stays_in_its_version(tmp_path, version, capsys):
    shutil.unpack_archive(HERE / f"version-{version}.zip", tmp_path)
    folder, expected = tmp_path / "unfinished", wb.load_population(tmp_path / "finished")
    kept = {p: p.read_bytes() for p in [*folder.glob("runs/*/*"), folder / "population.json"]}
    wb.sweep(resume=folder, engine="hooked", workers=1)
    assert "continues from 160 examples" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in kept} == kept
    pop = wb.load_population(folder)
    # The stored runs were trained on another processor, which rounds differently.
    pd.testing.assert_frame_equal(pop.curves, expected.curves, atol=1e-4, rtol=1e-3)
    pd.testing.assert_frame_equal(pop.ablations, expected.ablations)
    mean_mode = "padded_mean" if version < 3 else "mean"
    assert set(pop.ablations["mode"]) == {"uniform", mean_mode, "zero"}
    for run_id in expected.runs.run_id:
        ours, theirs = pop.stored(run_id).info, expected.stored(run_id).info
        assert ours["format"] == version
        assert "padded_mean" not in set(
            pd.read_parquet(pop.stored(run_id).folder / "ablations.parquet")["mode"]
        )
        assert all(ours[key] == theirs[key] for key in ("format", "spec", "recipe", "checkpoints"))
        for name, array in expected.weights(run_id).items():
            if not name.endswith("b_K"):  # It changes no output, so only rounding moves it.
                np.testing.assert_allclose(pop.weights(run_id)[name], array, atol=1e-3)
    assert pop.model(pop.runs.run_id[1], 80).cfg.d_model == 16


def test_version_2_keeps_its_saved_columns_and_its_own_symbols(tmp_path):
    shutil.unpack_archive(HERE / "version-2.zip", tmp_path)
    pop = wb.load_population(tmp_path / "finished")
    norm = pop.model(pop.runs.run_id[0]).W_Q.norm().item()
    assert pop.runs.q_norm[0] == pytest.approx(norm) and pop.final_heads.per_head.notna().all()
    words = wb.load_population(tmp_path / "labelled")
    assert words.task.alphabet.split("the cats sleep") == ["the", "cats", "sleep"]
    stored, flipped = words.data.ood, wb.Split(words.data.ood.strings, ~words.data.ood.labels)
    assert words.with_ood(flipped).runs.ood_accuracy[0] == pytest.approx(
        1 - words.runs.ood_accuracy[0]
    )
    splits = (wb.Split(s.strings, s.labels) for s in (words.data.train, words.data.id, stored))
    grown = wb.sweep(resume=words.path, dataset=wb.Dataset(*splits), replicates=2, workers=1)
    assert len(grown) == 2 and grown.task.symbols == words.task.symbols


def test_version_3_keeps_its_tokenizer_its_classes_and_its_ood_set(tmp_path):
    shutil.unpack_archive(HERE / "version-3.zip", tmp_path)
    pop = wb.load_population(tmp_path / "reviews", ood="conflict")
    assert pop.classes == ("1", "2", "3")
    assert pop.data.ood.strings == reviews(30, 3, conflict=True).text.tolist()
    as_released = [-0.526526, -0.542318, -0.542060]
    np.testing.assert_allclose(pop.margins("ood", of="2").iloc[0, :3], as_released, atol=1e-4)
    recomputed = wb.margins(pop.model(pop.runs.run_id[0]), pop.data.id, of="2")
    np.testing.assert_allclose(recomputed, pop.margins("id", of="2").iloc[0], atol=1e-4)


@pytest.mark.parametrize("repeats_first_call", [False, True])
def test_version_3_of_free_text_resumes_unchanged(tmp_path, repeats_first_call, capsys):
    shutil.unpack_archive(HERE / "version-3.zip", tmp_path)
    folder = tmp_path / "reviews-unfinished"
    kept = {path: path.read_bytes() for path in folder.glob("*.*")}
    options = {"resume": folder}
    if repeats_first_call:
        data = wb.Dataset(wb.Split(*reviews(150, 3).to_numpy().T))
        options = {"out": folder, "dataset": data, "replicates": 1, "layers": 1, "weight_decay": 0}
        options |= {"d_model": 8, "examples": 320, "learning_rate": 0.01}
    pop = wb.sweep(engine="hooked", workers=1, **options)
    assert "continues from 128 examples" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in kept} == kept
    assert pop.stored(pop.runs.run_id[0]).info["format"] == 3
    expected = wb.load_population(tmp_path / "reviews")
    pd.testing.assert_frame_equal(pop.curves, expected.curves, atol=1e-4, rtol=1e-3)
