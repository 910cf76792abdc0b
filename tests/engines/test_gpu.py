"""Whole jobs on a GPU, against the CPU. The tests beside these compare single engines there."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from conftest import DEVICES, TINY, sharpen
from tiny_bases import texts, tiny_base

import workbench as wb
from workbench.engines.base import Optimiser
from workbench.engines.hooked import HookedEngine
from workbench.forecasting.observation import observe
from workbench.models.build import weights_of
from workbench.papers.features import bracket_features

pytestmark = pytest.mark.skipif("cuda" not in DEVICES, reason="no GPU, so nothing ran on one")
GPU = "cuda"
QUIET = {"workers": 1, "progress": False}
SOURCE, TARGET = "(())()", "())(()"


def assert_close(ours, expected, atol=1e-4):
    if isinstance(expected, dict):
        assert ours.keys() == expected.keys()
        for key in expected:
            np.testing.assert_allclose(ours[key], expected[key], 1e-3, atol, err_msg=key)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, expected, rtol=1e-3, atol=atol)
    else:
        np.testing.assert_allclose(ours, expected, 1e-3, atol)


def on_the_gpu(model):
    return copy.deepcopy(model).to(GPU)


def other():
    return sharpen(wb.build_model(2, 2, seed=2))


READINGS = {
    "margins": lambda model, data: wb.margins(model, data.ood.strings),
    "probabilities": lambda model, data: wb.probabilities(model, data.ood.strings),
    "eos_attention": lambda model, data: wb.eos_attention(model, data.ood.strings),
    "attention_patterns": lambda model, _: wb.attention_patterns(model, SOURCE),
    "head_scores": lambda model, data: wb.head_scores(model, data.ood.strings),
    "attribute": lambda model, data: wb.attribute(model, data.ood.strings),
    "patching_map": lambda model, _: wb.patching_map(model, SOURCE, TARGET),
    "interpolation": lambda model, data: wb.interpolation_path(model, other(), data),
    "blind features": lambda model, data: observe(model, data.id, 20, data.ood),
    "hand-built features": lambda model, _: bracket_features(wb.sample_population().data).read(
        model
    ),
}


@pytest.mark.parametrize("name", READINGS)
def test_a_model_on_the_gpu_reads_the_same(name, model, data):
    assert_close(READINGS[name](on_the_gpu(model), data), READINGS[name](model, data), atol=1e-3)


@pytest.mark.parametrize(
    "intervention",
    [
        lambda: wb.Ablation([(1, 0)]),
        lambda: wb.Ablation(None, "zero"),
        lambda: wb.Ablation(None, "mean", [SOURCE, TARGET, "()"]),
        lambda: wb.Ablation(None, "padded_mean", [SOURCE, TARGET, "()"]),
        lambda: wb.Patch("((()))", "z", 0),
        lambda: wb.Steering(np.linspace(-1, 1, 64), "resid_mid", 1),
        lambda: wb.Focus([(1, 0)], lambda string: [j == 0 for j in range(len(string))]),
        lambda: wb.Transplant(other(), 1, 0),
        lambda: wb.Transplant(on_the_gpu(other()), 1),
    ],
)
def test_interventions_do_the_same(intervention, model):
    def margins(model):
        with wb.intervene(model, intervention()):
            return wb.margins(model, [SOURCE, TARGET])

    assert_close(margins(on_the_gpu(model)), margins(model))
    assert abs(margins(model) - wb.margins(model, [SOURCE, TARGET])).max() > 1e-3


def test_an_lstm_keeps_full_precision(data):
    """Left alone, cuDNN computes it in TF32, with 10 bits of each mantissa."""
    there = on_the_gpu(here := sharpen(wb.build_lstm()))
    margins = [wb.margins(model, data.ood.strings) for model in (there, here)]
    np.testing.assert_allclose(*margins, atol=2e-5)
    engines = [HookedEngine(model, Optimiser(), data.train) for model in (there, here)]
    for engine in engines:
        engine.train(np.arange(8)[None])
    (ours,), (expected,) = (engine.gradients() for engine in engines)
    for name, gradient in expected.items():
        assert np.linalg.norm(ours[name] - gradient) < 2e-5 * np.linalg.norm(gradient), name


def test_a_model_on_the_gpu_trains_under_hooks_and_is_stored(model, data, tiny, tmp_path):
    def curves(model):
        with wb.ablate(model, [(0, 1)]):
            return wb.train_model(model, data, 80, progress=False)

    assert_close(curves(there := on_the_gpu(model)), curves(model))
    pop = wb.Population.from_models({"mine": there}, tiny, tmp_path / "stored", **QUIET)
    np.testing.assert_equal(weights_of(pop.model("mine")), weights_of(there))
    wb.export_model(there, tmp_path / "exported")
    assert (tmp_path / "exported" / "model.safetensors").exists()


@pytest.mark.parametrize("engine", ["stacked", "hooked", "tuned"])
def test_a_sweep_takes_the_gpu_and_gives_the_cpus_runs(engine, tmp_path):
    grid = {**TINY, "examples": 800}
    if engine == "hooked":
        grid |= {"architecture": "lstm", "hidden": [16]}
        del grid["heads"]
    if engine == "tuned":
        splits = (sorted(set(texts(300)))[n::3] for n in range(3))
        data = wb.Dataset(*(wb.Split(some, ["good" in s for s in some]) for some in splits))
        grid = {"dataset": data, "pretrained": tiny_base(tmp_path / "base"), "replicates": 2}
    there = wb.sweep(out=tmp_path / "there", engine=engine, **grid, **QUIET)
    here = wb.sweep(out=tmp_path / "here", device="cpu", **grid, **QUIET)
    for run_id in here.runs.run_id:
        notes = json.loads((there.path / "runs" / run_id / "run.json").read_text())["provenance"]
        assert (notes["engine"], notes["device"]) == (engine, GPU)
        ours, expected = (wb.margins(p.model(run_id), here.data.ood.strings) for p in (there, here))
        assert_close(ours, expected, atol=0.01)
    assert_close(there.curves, here.curves, atol=0.02)
