"""The `tuned` engine and its cache, against the plain model with hook points."""

from functools import partial

import numpy as np
import pytest
import torch
from conftest import DEVICES
from tiny_bases import ARCHITECTURES, ENCODERS, END, framed_encoder, task_for, texts, tiny_base

import workbench as wb
from workbench.engines import choice
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.batches import check_batch
from workbench.engines.choice import choose_engine, start_engine
from workbench.engines.tuned import cache
from workbench.engines.tuned.engine import tuned_outputs
from workbench.errors import WorkbenchWarning
from workbench.models.attending import family_of, layers_of
from workbench.models.build import from_weights, initial_weights
from workbench.models.config import ModelConfig
from workbench.models.families import WITHOUT_FINAL_BIAS
from workbench.models.pretrained import find_base
from workbench.models.readout import batch_logits
from workbench.models.tuning import SCALE, matrix, own

STRINGS = ["", f"good {END} food", "bad " * 30, *texts(21)]
PAIRS = list(zip(STRINGS, STRINGS[::-1], strict=True))
KINDS = [*ARCHITECTURES, *ENCODERS, "mean"]


@pytest.fixture(autouse=True)
def restart():
    """Returns a function that forgets what is in memory, as a new process would."""
    cache.MEMORY.clear()
    return cache.MEMORY.clear


@pytest.fixture
def computed(monkeypatch):
    """The texts that have gone through the frozen layers."""
    seen, compute = [], cache.FrozenLayers._compute

    def counting(self, batch):
        seen.extend(batch.texts)
        return compute(self, batch)

    monkeypatch.setattr(cache.FrozenLayers, "_compute", counting)
    return seen


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    new = tmp_path_factory.mktemp
    folders = {name: tiny_base(new(name), name) for name in ARCHITECTURES}
    folders |= {name: framed_encoder(new(name), name, None) for name in ENCODERS}
    folders["mean"] = framed_encoder(new("mean"), "modernbert", None, classifier_pooling="mean")
    return {name: find_base(folder) for name, folder in folders.items()}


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
    return config, task, weights, Examples(task.alphabet.batch(strings), fits, counts)


def one_by_one(model, batch):
    """Each string alone and unpadded: the logits, and attention from where the model answers."""
    logits = torch.cat([batch_logits(model, batch.take([n])) for n in range(len(batch))])
    return logits, wb.eos_attention(model, batch.texts).numpy()


def merged_gradients(model, tuned_layers):
    """By our names: the head's gradients, and those of the matrices that have adapters."""
    if isinstance(model, wb.HookedEncoder):
        classifier, family = model.classifier, family_of(model.classifier)
        last = classifier.get_submodule(family.last_layer)
        head = {f"head.{name}": weight.grad for name, weight in classifier.named_parameters()}
        head |= {"unembed.W_U": last.weight.grad.T, "unembed.b_U": last.bias.grad}
        layers = layers_of(classifier)
        return head, {
            f"blocks.{n}.attn.{letters}": layers[n].get_submodule(path).weight.grad.T
            for n in tuned_layers
            for letters, path in family.projections.items()
        }
    head = {name: model.get_parameter(name).grad for name in ("unembed.W_U", "unembed.b_U")}
    for block in model.blocks:
        for letter in "QKVO":
            weight = own(block.attn, f"W_{letter}")
            weight.data = weight.grad
    return head, {
        f"blocks.{n}.attn.{letter}": matrix(model.blocks[n].attn, letter).detach()
        for n in tuned_layers
        for letter in "QKVO"
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("tune_layers", "strings"), [(1, STRINGS), (2, PAIRS), (3, STRINGS)])
@pytest.mark.parametrize("kind", KINDS)
def test_logits_attention_and_gradients_are_the_plain_models(
    kind, tune_layers, strings, device, bases
):
    config, task, weights, data = problem(bases[kind], tune_layers, strings)
    model = from_weights(config, weights, task)
    logits, attention = one_by_one(model, data.batch)
    for rows in [1], np.arange(len(data))[::-2], np.arange(len(data)):
        ours, seen = tuned_outputs(config, weights, data.batch.take(rows), True, device=device)
        np.testing.assert_allclose(ours, logits.detach().numpy()[rows], atol=1e-4)
        np.testing.assert_allclose(seen, attention[rows], atol=1e-4)

    fit = (logits.softmax(1) * torch.tensor(data.fits)).sum(1)
    (loss := -(torch.tensor(data.weights) * fit.log()).mean()).backward()
    optimiser = Optimiser(batch_size=99)
    engine = start_engine("auto", config, [optimiser], [State(weights)], data, device)
    np.testing.assert_allclose(engine.logits(data.batch)[0], logits.detach(), atol=1e-4)
    assert engine.train(np.arange(len(data))[None]).item() == pytest.approx(loss.item(), abs=1e-5)

    head, matrices = merged_gradients(model, range(3 - tune_layers, 3))
    expected = {name: head[name].numpy() for name in weights if name in head}
    if kind in WITHOUT_FINAL_BIAS:
        del expected["unembed.b_U"]
    for name, gradient in matrices.items():  # By the chain rule.
        expected[f"{name}.down"] = SCALE * gradient.numpy() @ weights[f"{name}.up"].T
        expected[f"{name}.up"] = SCALE * weights[f"{name}.down"].T @ gradient.numpy()
    (gradients,) = engine.gradients()
    assert gradients.keys() == expected.keys()
    for name, gradient in expected.items():
        np.testing.assert_allclose(gradients[name], gradient, atol=1e-3 * abs(gradient).max())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["uniform", "zero"])
@pytest.mark.parametrize("kind", KINDS)
def test_ablations_are_those_of_the_hooks(kind, mode, device, bases):
    config, task, weights, data = problem(bases[kind], 2, STRINGS[:8])
    model, intact = from_weights(config, weights, task), tuned_outputs(config, weights, data.batch)
    for heads in [(2, 1)], [(1, 2)], [(1, 0), (1, 3), (2, 2)]:
        with wb.ablate(model, heads, mode):
            logits, attention = one_by_one(model, data.batch)
        ours, seen = tuned_outputs(config, weights, data.batch, True, (mode, heads), device)
        np.testing.assert_allclose(ours, logits.detach(), atol=1e-4)
        np.testing.assert_allclose(seen, attention, atol=1e-4)
        assert np.abs(ours - intact[0]).max() > 0.001


@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_run_answers_alike_in_transformers(kind, bases, tmp_path):
    import transformers

    config, task, weights, _ = problem(bases[kind], 2)
    if kind in WITHOUT_FINAL_BIAS:
        weights["unembed.b_U"][:] = 0
    model = from_weights(config, weights, task)
    folder = wb.export_model(model, tmp_path)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert list(classifier.config.id2label.values()) == list("abc")
    for examples in [*STRINGS, " Two  spaces\n", "good " * 99], PAIRS:
        if kind == "qwen2":  # As the folder's README says.
            examples = task.alphabet.checked(examples)
        inputs = tokenizer(examples, padding=True, truncation=True, return_tensors="pt")
        theirs = classifier(**inputs).logits.softmax(1).detach()
        np.testing.assert_allclose(theirs, wb.probabilities(model, examples), atol=1e-4)


def test_the_trial_of_a_device_runs_the_engine_that_will_be_used(bases, monkeypatch):
    started = []

    def starting(name, *arguments):
        started.append(name)
        return start_engine(name, *arguments)

    monkeypatch.setattr(choice, "start_engine", starting)
    config = ModelConfig(pretrained=bases["bert"], tune_layers=2)
    assert choice._disagreement_on("cpu", config) is None
    assert started == ["tuned", "tuned"]


@pytest.mark.parametrize("name", ["distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"])
def test_a_published_model_is_the_same_on_the_fast_path(name):
    strings = ["The Food was GREAT 🙂", "Slow, rude service; never again.", END]
    config, task, weights, data = problem(find_base(name), 1, strings, spread=0.01)
    assert sum(w.nbytes for w in weights.values()) < 700_000
    logits, attention = one_by_one(from_weights(config, weights, task), data.batch)
    ours, seen = tuned_outputs(config, weights, data.batch, keep_attention=True)
    np.testing.assert_allclose(ours, logits.detach(), atol=1e-4)
    np.testing.assert_allclose(seen, attention, atol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_resuming_is_bit_identical_and_the_rate_falls_to_zero(kind, bases, restart, tmp_path):
    config, _, weights, data = problem(bases[kind], 2)
    optimisers = [Optimiser(0.01, 0.1, 8, True, 6)]
    start = partial(start_engine, "tuned", config, optimisers, data=data, cache=tmp_path)
    whole, order = start([State(weights)]), np.arange(24)[None]
    first = whole.train(order)
    restart()
    with torch.inference_mode():
        resumed = start(whole.states())
        resumed.train(order)
    assert whole.train(order).mean() < first.mean()
    np.testing.assert_equal(vars(resumed.states()[0]), vars(whole.states()[0]))
    resumed.train(order)
    np.testing.assert_equal(resumed.states()[0].weights, whole.states()[0].weights)


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_frozen_layers_run_once_for_a_string(kind, bases, restart, computed, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 10_000)
    config, task, weights, data = problem(bases[kind])
    before = tuned_outputs(config, weights, data.batch, cache=tmp_path)[0]
    assert 0 < cache.MEMORY.size <= 10_000
    restart()
    engine = start_engine("auto", config, [Optimiser()], [State(weights)], data, cache=tmp_path)
    engine.train(np.arange(24)[None])
    batch = task.alphabet.batch(["new " * 9, *STRINGS])
    mixed = tuned_outputs(config, weights, batch, cache=tmp_path)[0]
    assert len(computed) == len(STRINGS) + 1
    np.testing.assert_allclose(mixed[1:], before, atol=1e-5)


def test_another_base_depth_or_segment_has_results_of_its_own(bases, tmp_path, computed):
    other = find_base(tiny_base(tmp_path / "other", seed=1))
    for base, tune_layers in (bases["gpt2"], 1), (bases["gpt2"], 2), (other, 1):
        config, _, weights, data = problem(base, tune_layers)
        tuned_outputs(config, weights, data.batch)
    assert len(computed) == 3 * len(STRINGS)
    config, task, weights, _ = problem(bases["bert"])
    one, pair = (task.alphabet.batch([text]) for text in ("good [SEP] food", ("good", "food")))
    assert np.array_equal(one.ids, pair.ids)
    assert (
        np.abs(
            tuned_outputs(config, weights, one)[0] - tuned_outputs(config, weights, pair)[0]
        ).max()
        > 1e-3
    )


def test_damaged_files_are_computed_again(bases, restart, computed, tmp_path):
    config, _, weights, data = problem(bases["gpt2"])
    outputs = partial(tuned_outputs, config, weights, data.batch, cache=tmp_path)
    before = outputs()[0]
    short, changed, empty, *_ = tmp_path.iterdir()
    short.write_bytes(short.read_bytes()[:-4])
    changed.write_bytes(changed.read_bytes()[:-4] + b"junk")
    empty.write_bytes(b"")
    restart()
    np.testing.assert_allclose(outputs()[0], before, atol=1e-5)
    assert len(computed) == len(STRINGS) + 3


def test_the_folder_is_bounded(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "DISK_BYTES", 100_000)
    folder = cache.Folder(tmp_path)
    for n in range(400):
        folder.put(str(n), bytes(500))
    assert 80_000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 100_000
    assert folder.get("399") == bytes(500) and folder.get("0") is None


def test_with_nowhere_to_write_the_answers_are_the_same(bases, restart, tmp_path):
    config, _, weights, data = problem(bases["gpt2"])
    before = tuned_outputs(config, weights, data.batch)[0]
    (tmp_path / "file").touch()
    restart()
    with pytest.warns(WorkbenchWarning, match="the frozen layers will run again"):
        after = tuned_outputs(config, weights, data.batch, cache=tmp_path / "file")[0]
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("ablate", [("zero", [(1, 0)]), ("mean", [(2, 0)])])
def test_an_ablation_that_the_cache_cannot_serve_is_refused(ablate, bases):
    config, _, weights, data = problem(bases["gpt2"])
    with pytest.raises(wb.WorkbenchError, match="Only uniform and zero .* layers 2 to 2"):
        tuned_outputs(config, weights, data.batch, ablate=ablate)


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
