"""The `tuned` engine and its cache, against a plain `HookedTransformer`."""

from functools import partial

import numpy as np
import pytest
import torch
from conftest import DEVICES
from tiny_bases import ARCHITECTURES, END, task_for, texts, tiny_base

import workbench as wb
from workbench.engines import residuals
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.batches import check_batch
from workbench.engines.choice import choose_engine, start_engine
from workbench.engines.tuned import tuned_outputs
from workbench.errors import WorkbenchWarning
from workbench.models.adapters import SCALE, own
from workbench.models.build import from_weights, initial_weights
from workbench.models.config import ModelConfig
from workbench.models.pretrained import find_base

STRINGS = ["", f"good {END} food", "bad " * 30, *texts(21)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Returns a function that forgets what is in memory, as a new process would."""
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))

    def restart():
        monkeypatch.setattr(residuals, "CACHE", residuals.Cache())

    restart()
    return restart


@pytest.fixture
def computed(monkeypatch):
    """The rows that have gone through the frozen layers."""
    seen, compute = [], residuals._compute

    def counting(config, rows, device):
        seen.extend(rows)
        return compute(config, rows, device)

    monkeypatch.setattr(residuals, "_compute", counting)
    return seen


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    return {a: find_base(tiny_base(tmp_path_factory.mktemp(a), a)) for a in ARCHITECTURES}


def problem(base, tune_layers=1, strings=STRINGS, spread=0.05):
    """Three classes, and adapters that are well away from 0."""
    config, task = (
        ModelConfig(pretrained=base, tune_layers=tune_layers),
        task_for(base, list("abc")),
    )
    rng = np.random.default_rng(0)
    weights = {
        name: w + spread * rng.standard_normal(w.shape, np.float32)
        for name, w in initial_weights(config, 0, task).items()
    }
    fits, counts = rng.random((len(strings), 3)), rng.random(len(strings))
    return config, task, weights, Examples(task.alphabet.encode(strings), fits, counts)


def one_by_one(model, tokens):
    """Each string alone and unpadded: the logits, and attention from the last position."""
    cfg, logits = model.cfg, []
    attention = np.zeros((len(tokens), cfg.n_layers, cfg.n_heads, tokens.shape[1]))
    for n, row in enumerate(tokens):
        out, seen = model.run_with_cache(torch.tensor(row[row >= 0]).long())
        logits.append(out[0, -1])
        attention[n, ..., : out.shape[1]] = seen.stack_activation("pattern")[:, 0, :, -1]
    return torch.stack(logits), attention


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tune_layers", [1, 2, 3])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_attention_and_gradients_are_transformer_lenss(
    architecture, tune_layers, device, bases
):
    config, task, weights, data = problem(bases[architecture], tune_layers)
    model = from_weights(config, weights, task)
    logits, attention = one_by_one(model, data.tokens)
    wide = np.pad(data.tokens, ((0, 0), (0, 5)), constant_values=-1)
    for rows in [1], np.arange(len(data))[::-2], np.arange(len(data)):
        ours, seen = tuned_outputs(config, weights, wide[rows], keep_attention=True, device=device)
        np.testing.assert_allclose(ours, logits.detach().numpy()[rows], atol=1e-4)
        np.testing.assert_allclose(seen[..., :-5], attention[rows], atol=1e-4)

    fit = (logits.softmax(1) * torch.tensor(data.fits)).sum(1)
    (loss := -(torch.tensor(data.weights) * fit.log()).mean()).backward()
    optimiser = Optimiser(batch_size=99)
    engine = start_engine("auto", config, [optimiser], [State(weights)], data, device)
    np.testing.assert_allclose(engine.logits(data.tokens)[0], logits.detach(), atol=1e-4)
    assert engine.train(np.arange(len(data))[None]).item() == pytest.approx(loss.item(), abs=1e-5)
    expected = {name: model.get_parameter(name).grad for name in ("unembed.W_U", "unembed.b_U")}
    for layer in range(3 - tune_layers, 3):
        for letter in "QKVO":  # By the chain rule, from the merged matrix's gradient.
            name, g = (
                f"blocks.{layer}.attn.{letter}",
                own(model.blocks[layer].attn, f"W_{letter}").grad,
            )
            g = SCALE * (g.flatten(0, 1) if letter == "O" else torch.cat(list(g), 1)).numpy()
            expected[f"{name}.down"] = g @ weights[f"{name}.up"].T
            expected[f"{name}.up"] = weights[f"{name}.down"].T @ g
    (gradients,) = engine.gradients()
    assert gradients.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(
            gradients[name], gradient, atol=1e-3 * float(abs(gradient).max())
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["uniform", "zero"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_ablations_are_those_of_the_hooks(architecture, mode, device, bases):
    config, task, weights, data = problem(bases[architecture], 2, STRINGS[:8])
    model, intact = from_weights(config, weights, task), tuned_outputs(config, weights, data.tokens)
    for heads in [(2, 1)], [(1, 2)], [(1, 0), (1, 3), (2, 2)]:
        with wb.ablate(model, heads, mode):
            logits, attention = one_by_one(model, data.tokens)
        ours, seen = tuned_outputs(config, weights, data.tokens, True, (mode, heads), device)
        np.testing.assert_allclose(ours, logits.detach(), atol=1e-4)
        np.testing.assert_allclose(seen, attention, atol=1e-4)
        assert np.abs(ours - intact[0]).max() > 0.01


def test_distilgpt2_is_the_same_on_the_fast_path():
    strings = ["The Food was GREAT 🙂", "Slow, rude service; never again.", END]
    config, task, weights, data = problem(find_base("distilgpt2"), 1, strings, spread=0.01)
    assert data.tokens[0, :3].tolist() == [50256, 464, 7318]
    assert sum(w.nbytes for w in weights.values()) < 120_000
    logits, attention = one_by_one(from_weights(config, weights, task), data.tokens)
    ours, seen = tuned_outputs(config, weights, data.tokens, keep_attention=True)
    np.testing.assert_allclose(ours, logits.detach(), atol=1e-4)
    np.testing.assert_allclose(seen, attention, atol=1e-4)


def test_resuming_is_bit_identical_and_the_rate_falls_to_zero(bases, cache):
    config, _, weights, data = problem(bases["llama"], 2)
    start = partial(start_engine, "tuned", config, [Optimiser(0.01, 0.1, 8, True, 6)], data=data)
    whole, order = start([State(weights)]), np.arange(24)[None]
    first = whole.train(order)
    cache()
    with torch.inference_mode():
        resumed = start(whole.states())
        resumed.train(order)
    assert whole.train(order).mean() < first.mean()
    np.testing.assert_equal(vars(resumed.states()[0]), vars(whole.states()[0]))
    resumed.train(order)
    np.testing.assert_equal(resumed.states()[0].weights, whole.states()[0].weights)


def test_frozen_layers_run_once_for_a_string(bases, cache, computed, monkeypatch):
    monkeypatch.setattr(residuals, "MEMORY_BYTES", 10_000)
    config, task, weights, data = problem(bases["gpt2"])
    before = tuned_outputs(config, weights, data.tokens)[0]
    assert 0 < sum(map(len, residuals.CACHE._recent.values())) <= 10_000
    cache()
    start_engine("auto", config, [Optimiser()], [State(weights)], data).train(np.arange(24)[None])
    mixed = tuned_outputs(config, weights, task.alphabet.encode(["new " * 9, *STRINGS]))[0]
    assert len(computed) == len(STRINGS) + 1
    np.testing.assert_allclose(mixed[1:], before, atol=1e-5)


def test_another_base_or_depth_has_residuals_of_its_own(bases, tmp_path, computed):
    other = find_base(tiny_base(tmp_path / "other", seed=1))
    for base, tune_layers in (bases["gpt2"], 1), (bases["gpt2"], 2), (other, 1):
        config, _, weights, data = problem(base, tune_layers)
        tuned_outputs(config, weights, data.tokens)
    assert len(computed) == 3 * len(STRINGS)


def test_damaged_files_are_computed_again(bases, cache, computed):
    config, _, weights, data = problem(bases["gpt2"])
    before = tuned_outputs(config, weights, data.tokens)[0]
    short, changed, empty, *_ = residuals.CACHE.folder.iterdir()
    short.write_bytes(short.read_bytes()[:-4])
    changed.write_bytes(changed.read_bytes()[:-4] + b"junk")
    empty.write_bytes(b"")
    cache()
    np.testing.assert_allclose(tuned_outputs(config, weights, data.tokens)[0], before, atol=1e-5)
    assert len(computed) == len(STRINGS) + 3


def test_the_folder_is_bounded(monkeypatch):
    monkeypatch.setattr(residuals, "DISK_BYTES", 100_000)
    for n in range(400):
        residuals.CACHE.put(str(n), bytes(500))
    assert 80_000 < sum(f.stat().st_size for f in residuals.CACHE.folder.iterdir()) <= 100_000
    assert residuals.Cache().get("399") == bytes(500) and residuals.Cache().get("0") is None


def test_with_nowhere_to_write_the_answers_are_the_same(bases, cache, tmp_path, monkeypatch):
    config, _, weights, data = problem(bases["gpt2"])
    before = tuned_outputs(config, weights, data.tokens)[0]
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "file"))
    cache()
    with pytest.warns(WorkbenchWarning, match="Set WORKBENCH_CACHE_DIR"):
        np.testing.assert_equal(tuned_outputs(config, weights, data.tokens)[0], before)


@pytest.mark.parametrize(
    ("tokens", "ablate", "message"),
    [
        ([[-1, 0, 5, 0]], None, "with any padding"),
        ([[0, 320, 0]], None, "tokens from 0 to 319"),
        ([[0] * 65], None, "1 to 64 tokens"),
        (np.array([[0, 3, 2, 1]], np.int16), None, "its own tokens"),
        ([[0, 0]], ("zero", [(1, 0)]), "heads of layers 2 to 2"),
        ([[0, 0]], ("mean", [(2, 0)]), "Only uniform and zero"),
    ],
)
def test_bad_input_is_refused(tokens, ablate, message, bases):
    config, _, weights, _ = problem(bases["gpt2"])
    with pytest.raises(wb.WorkbenchError, match=message):
        tuned_outputs(config, weights, tokens, ablate=ablate)


def test_only_tuned_trains_a_pretrained_model_and_it_counts_the_bases_memory(bases):
    config = ModelConfig(pretrained=bases["gpt2"], tune_layers=1)
    assert choose_engine("auto", config, "cpu") == choose_engine("auto", config, "cuda") == "tuned"
    with pytest.raises(wb.WorkbenchError, match="trains no pretrained models"):
        choose_engine("kernel", config, "cpu")
    with pytest.raises(wb.WorkbenchError, match="trains only pretrained models"):
        choose_engine("tuned", ModelConfig(n_layers=1, n_heads=2), "cpu")
    huge = config.replace(pretrained=bases["gpt2"].replace(n_layers=500, d_model=2**15))
    with pytest.raises(wb.WorkbenchError, match="Use a smaller model"):
        check_batch("tuned", huge, 1, (100, 20))
