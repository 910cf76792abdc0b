"""`kernel` and `stacked` against `hooked`, and `hooked` against a loop written out here."""

import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from conftest import DEVICES, ENGINES, sharpen
from llvmlite import binding

import workbench as wb
from workbench.data.dataset import Split
from workbench.engines.base import Optimiser, State
from workbench.engines.batches import check_batch
from workbench.engines.choice import (
    choose_engine,
    resolve_device,
    seconds_per_example,
    start_engine,
)
from workbench.engines.kernel.denormals import flush_bits, flushed_denormals
from workbench.engines.stacked import StackedEngine
from workbench.errors import WorkbenchWarning
from workbench.models.build import initial_weights, weights_of
from workbench.models.config import ModelConfig
from workbench.train.schedule import Schedule

SHAPES = [ModelConfig(n_layers=n, n_heads=h) for n in (1, 2, 3) for h in (2, 4)]
DECAYS = (0.0, 0.01)


@pytest.fixture(scope="module")
def train(data):
    """Starts with the hard cases: lengths 0 and 40, a repeat, and one string inside another."""
    edge = ["", "()" * 20, ")" * 40, "(())", "(())", "(())()", "("]
    strings = edge + data.train.strings
    return Split(strings, np.array([wb.nested(s) for s in strings]), data.train.alphabet)


def start(name, config, optimiser, state, split, device="cpu"):
    return start_engine(name, config, [optimiser], [state], split, device)


def assert_same_gradient(ours, reference):
    assert ours.keys() == reference.keys()
    largest = max(np.abs(g).max() for g in reference.values())
    assert largest > 1e-3
    for name, expected in reference.items():
        assert np.abs(ours[name] - expected).max() <= 1e-4 * largest, name


@pytest.mark.parametrize("trained", [False, True], ids=["initial", "trained"])
@pytest.mark.parametrize("config", SHAPES, ids=lambda c: f"L{c.n_layers}H{c.n_heads}")
def test_engines_match_hooked(config, trained, train, paper):
    optimisers = [Optimiser(decay=decay) for decay in DECAYS]
    states = [State(initial_weights(config, seed)) for seed in (365, 495)]
    probe = train
    if trained:
        shape = paper.query("n_layers == @config.n_layers and n_heads == @config.n_heads").runs
        ids = [shape.run_id[shape.weight_decay == decay].iloc[0] for decay in DECAYS]
        states = [State(weights_of(paper.model(run_id))) for run_id in ids]
        probe = Split(
            train.strings, ~train.labels, train.alphabet
        )  # The true loss is at rounding level.
    # 200 steps, the last of 3 examples, in a different order for each run.
    orders = np.stack([np.arange(1595), np.r_[np.arange(8), 1594:7:-1]])

    def observe(engine_for, rows, examples=None):
        first, short, long = engine_for(probe), engine_for(probe), engine_for(train)
        logits = first.logits(train.batch.take(range(40)))
        first.train(orders[rows, :8]), short.train(orders[rows, :3])
        losses = long.train(orders[rows, :examples])
        return list(zip(logits, first.gradients(), short.gradients(), losses, strict=True))

    def alone(name, n, examples=None):
        engine_for = partial(start, name, config, optimisers[n], states[n])
        return observe(engine_for, [n], examples)[0]

    stacks = [
        observe(partial(start_engine, "stacked", config, optimisers, states, device=device), [0, 1])
        for device in DEVICES
    ]
    for n in range(2):
        # `hooked` is slow. In each shape it goes all the way once per decay and once per start.
        steps = 200 if n == (trained + config.n_heads // 2) % 2 else 10
        logits, gradient, short_gradient, losses = alone("hooked", n, 8 * steps)
        kernel = alone("kernel", n)
        assert len(losses) == steps and len(kernel[3]) == 200
        for stacked in stacks:
            np.testing.assert_allclose(kernel[3], stacked[n][3], atol=1e-3, rtol=1e-2)
        for ours in kernel, *(stacked[n] for stacked in stacks):
            np.testing.assert_allclose(ours[0], logits, atol=1e-4, rtol=1e-4)
            assert_same_gradient(ours[1], gradient)
            assert_same_gradient(ours[2], short_gradient)
            np.testing.assert_allclose(ours[3][:steps], losses, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize(("name", "device"), ENGINES)
@pytest.mark.parametrize(
    ("n_heads", "d_model", "optimiser"),
    [
        (2, 64, Optimiser(decay=0.01)),
        (1, 48, Optimiser(rate=1e-3, decay=0.5, batch_size=1, decoupled=True)),
        (5, 35, Optimiser(decay=0.01)),
        (3, 96, Optimiser(decay=0.1, batch_size=21)),
    ],
)
def test_every_tensor_moves_as_under_hooked(name, device, n_heads, d_model, optimiser, train):
    """Each tensor against its own scale, so that a small one cannot hide behind a large one."""
    config = ModelConfig(n_layers=3, n_heads=n_heads, d_model=d_model)
    state = State(weights_of(sharpen(wb.build_model(3, n_heads, d_model=d_model))))
    ours = start(name, config, optimiser, state, train, device)
    hooked = start("hooked", config, optimiser, state, train)
    for engine in ours, hooked:
        engine.train(np.arange(5 * optimiser.batch_size)[None])
    (after,), (expected,) = ours.states(), hooked.states()
    assert not after.weights["unembed.b_U"].any() and not expected.weights["unembed.b_U"].any()
    for key in (key for key in expected.mean if "b_K" not in key):  # Its gradient is only noise.
        move = expected.weights[key] - state.weights[key]
        error = after.weights[key] - expected.weights[key]
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(move), key
        error = after.mean[key] - expected.mean[key]
        assert np.linalg.norm(error) < 0.001 * np.linalg.norm(expected.mean[key]), key


@pytest.mark.parametrize("name", ["hooked", "kernel", "stacked"])
def test_resuming_is_bit_identical(name, train):
    config, optimiser, order = SHAPES[3], Optimiser(decay=0.001), np.arange(160)[None]
    whole = start(name, config, optimiser, State(initial_weights(config, 1)), train)
    whole.train(order[:, :80])
    resumed = start(name, config, optimiser, whole.states()[0], train)
    whole.logits(train.batch.take(range(50)))
    whole.train(order[:, 80:]), resumed.train(order[:, 80:])
    np.testing.assert_equal(vars(resumed.states()[0]), vars(whole.states()[0]))


def test_auto_picks_the_fastest_engine_that_fits(monkeypatch):
    narrow = ModelConfig(n_layers=1, n_heads=8)
    lstm = ModelConfig(architecture="lstm", n_layers=1, hidden=8)
    assert choose_engine("auto", SHAPES[0], "cpu") == "kernel"
    assert choose_engine("auto", SHAPES[0], "cuda:1") == "stacked"
    assert choose_engine("auto", narrow, "cpu") == "kernel"
    assert choose_engine("auto", lstm, "cuda") == "hooked"
    with pytest.raises(wb.WorkbenchError, match="only transformers"):
        choose_engine("kernel", lstm, "cpu")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resolve_device("auto") == "cpu"


@pytest.mark.parametrize(("gain", "device"), [(1, "cuda"), (1.1, "cpu"), (np.nan, "cpu")])
def test_auto_takes_a_gpu_only_if_it_trains_as_the_cpu_does(gain, device, monkeypatch, recwarn):
    def on_a_pretend_gpu(self, array):
        assert self._device == "cuda"
        return torch.tensor(array) * (gain if array.dtype.kind == "f" else 1)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("workbench.engines.choice._fault_of", lambda _: None)
    monkeypatch.setattr(StackedEngine, "_tensor", on_a_pretend_gpu)
    assert resolve_device("auto") == device
    assert any("differ from the CPU's" in str(w.message) for w in recwarn) == (device == "cpu")


@pytest.mark.parametrize(
    ("options", "device"),
    [
        ({}, "cpu"),
        ({"preset": "paper"}, "cuda"),
        ({"preset": "paper", "workers": 16}, "cpu"),
        ({"preset": "paper", "engine": "kernel"}, "cpu"),
        ({"layers": 2, "d_model": 512, "workers": 16}, "cuda"),
        ({"architecture": "lstm"}, "cuda"),
        ({"engine": "stacked"}, "cuda"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_auto_leaves_a_gpu_idle_if_the_kernel_is_quicker(options, device, monkeypatch, tmp_path):
    def with_a_gpu(requested, model):
        return requested.replace("auto", "cuda")

    monkeypatch.setattr("workbench.train.plan.resolve_device", with_a_gpu)
    monkeypatch.setattr("loky.cpu_count", lambda **_: 16)
    assert wb.plan_sweep(out=tmp_path, **{"workers": 2} | options).device == device


@pytest.mark.parametrize(
    ("config", "d_vocab"),
    [
        (ModelConfig(n_layers=1, n_heads=2, d_model=16384), 5),
        (ModelConfig(n_layers=1, n_heads=2, d_model=4096), 32_000),
        (ModelConfig(architecture="lstm", n_layers=2, hidden=8192), 5),
    ],
)
def test_weights_and_the_optimisers_state_count_as_memory(config, d_vocab, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * 10**9))
    with pytest.raises(wb.WorkbenchError, match=r"optimiser's state .* Use a smaller model"):
        check_batch("hooked", config, 1, (100, 42), d_vocab=d_vocab)


def test_flushing_is_for_the_processor_that_python_was_built_for(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "ARM64")
    monkeypatch.setattr(binding, "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    assert flush_bits() == 0x8040


def test_auto_falls_back_from_a_broken_cuda(monkeypatch):
    def broken(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", broken)
    with pytest.warns(WorkbenchWarning, match="the CPU is used: CUDA error: no kernel image"):
        assert resolve_device("auto") == "cpu"
    with pytest.raises(wb.WorkbenchError, match="Cannot use device 'cuda'"):
        resolve_device("cuda")


@pytest.mark.parametrize("name", ["hooked", "kernel", "stacked"])
def test_a_huge_batch_is_refused_or_is_the_whole_training_set(name, train, monkeypatch):
    state, few = State(initial_weights(SHAPES[2], 1)), train.take(range(9))
    huge, exact = (start(name, SHAPES[2], Optimiser(batch_size=n), state, few) for n in (10**12, 9))
    assert huge.train(np.arange(9)[None]) == exact.train(np.arange(9)[None])
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    with pytest.raises(wb.WorkbenchError, match=r"batch_size of 2,000 needs .* of \d+ or less"):
        start(name, SHAPES[2], Optimiser(batch_size=2000), state, train)


@pytest.mark.parametrize("name", ["hooked", "kernel", "stacked"])
def test_engines_train_under_inference_mode(name, train):
    def weights():
        engine = start(name, SHAPES[2], Optimiser(), State(initial_weights(SHAPES[2], 1)), train)
        engine.train(np.arange(16)[None])
        resumed = start(name, SHAPES[2], Optimiser(), engine.states()[0], train)
        resumed.train(np.arange(16)[None])
        return resumed.states()[0].weights

    np.testing.assert_equal(torch.inference_mode()(weights)(), weights())


def test_denormals_are_flushed_only_inside_the_block():
    tiny = torch.tensor(1e-40)
    with flushed_denormals():
        with flushed_denormals():
            pass
        product = tiny * 2
    assert product == 0 and tiny * 2 > 0


def test_estimates_grow_with_the_work():
    def seconds(config=SHAPES[2], engine="kernel", **work):
        return seconds_per_example(engine, config, **work)

    usual = seconds()
    assert seconds(tokens=8) < seconds(batch_size=64) < usual < seconds(d_vocab=4096)
    assert seconds(tokens=256) > 256 / 22 * seconds(batch_size=64)  # Attention is quadratic.
    assert seconds(SHAPES[0]) < usual < seconds(SHAPES[4])
    assert usual < seconds(engine="stacked") < seconds(engine="hooked")


def test_the_kernels_estimate_is_of_the_order_of_its_time(train):
    config = SHAPES[2]
    engine = start("kernel", config, Optimiser(), State(initial_weights(config, 1)), train)
    order = np.arange(800)[None]
    engine.train(order)  # It may have to be compiled first.
    started = time.thread_time()
    engine.train(order)
    measured = (time.thread_time() - started) / order.size
    estimated = seconds_per_example("kernel", config, train.batch.lengths.mean())
    assert 1 / 10 < measured / estimated < 10


def test_stacked_never_reads_from_its_device_between_steps(train):
    """Tensors on the meta device have no values, so any synchronisation raises."""
    state = State(initial_weights(SHAPES[2], 1))
    engine = start_engine("stacked", SHAPES[2], [Optimiser()] * 2, [state] * 2, train, "meta")
    with pytest.raises(NotImplementedError, match="meta"):
        engine.train(np.arange(48).reshape(2, 24))
    assert engine._steps == 3


def test_the_papers_schedule():
    schedule = Schedule(1_000_000, 8, 200_000)
    assert schedule.checkpoints == [200_000, 400_000, 600_000, 800_000, 1_000_000]
    assert schedule.head_scores == [10_000, 20_000, 50_000, 100_000, *schedule.checkpoints]
    assert schedule.evaluations == [*range(0, 20_000, 2000), *range(20_000, 1_000_001, 10_000)]
    passes = list(schedule.orders(161, 0, 1_000_000))
    assert all(np.array_equal(np.sort(order), np.arange(200_000)) for order in passes)
    assert len({order.tobytes() for order in passes}) == 5


def test_measuring_never_cuts_a_batch():
    schedule = Schedule(examples=253, batch_size=7, n_train=100)
    ends = {*range(0, 100, 7), *range(100, 200, 7), *range(200, 253, 7), 253}
    assert set(schedule.evaluations) <= ends
    assert schedule.checkpoints == [56, 107, 156, 207, 253]
