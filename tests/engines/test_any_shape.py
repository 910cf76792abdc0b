"""The engines agree whatever the widths, the vocabulary, the lengths and the batch."""

import numpy as np
import pytest
from conftest import ENGINES
from hypothesis import example, given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.data.dataset import Split
from workbench.engines.base import Optimiser, State
from workbench.engines.choice import start_engine
from workbench.engines.inference import kernel_eos_attention, kernel_margins
from workbench.engines.kernel.parameters import flat_parameters, named_views
from workbench.models.build import from_weights, initial_weights
from workbench.models.config import ModelConfig


def random_problem(config, symbols, length, count, rng):
    words = [f"w{n}" for n in range(symbols)]
    rules = {"always": lambda _: True, "never": lambda _: False}
    task = wb.Task(name="any", symbols=words, max_length=length, rules=rules, sample=lambda _: "w0")
    rows = [list(rng.choice(words, n)) for n in rng.integers(0, length + 1, count)]
    rows[0], rows[-1] = [words[-1]] * length, rows[1][: len(rows[1]) // 2]
    split = Split([" ".join(row) for row in rows], rng.random(count) < 0.5, task.alphabet)
    weights = initial_weights(config, 0, task)
    for name in sorted(weights.keys() - {"unembed.b_U"}):
        weights[name] = weights[name] + 0.15 * rng.standard_normal(weights[name].shape, np.float32)
    return task, split, weights


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(3, 35)),
    symbols=st.integers(1, 300),
    length=st.integers(1, 70),
    batch_size=st.integers(1, 12),
    decoupled=st.booleans(),
)
@example(shape=(2, 2, 32), symbols=4096, length=254, batch_size=4, decoupled=False)
@example(shape=(2, 1, 10), symbols=32_000, length=1022, batch_size=1, decoupled=True)
@example(shape=(3, 20, 1), symbols=2, length=14, batch_size=12, decoupled=False)
def test_engines_agree(shape, symbols, length, batch_size, decoupled):
    n_layers, n_heads, d_head = shape
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads, d_model=n_heads * d_head)
    rng, count = np.random.default_rng([*shape, symbols, length]), 2 * batch_size + 1
    task, split, weights = random_problem(config, symbols, length, count, rng)
    optimiser = Optimiser(1e-4, 0.01, batch_size, decoupled)

    def observe(name, device):
        runs = 2 if name == "stacked" else 1
        states = [State({key: 0 * w for key, w in weights.items()}), State(weights)][-runs:]
        engine = start_engine(name, config, [optimiser] * runs, states, split, device)
        orders = np.tile(np.arange(count), (runs, 1))
        logits = engine.logits(split.batch)[-1]
        engine.train(orders[:, :batch_size])
        return logits, engine.gradients()[-1], engine.train(orders)[-1]

    logits, gradients, losses = observe("hooked", "cpu")
    largest = max(np.abs(gradient).max() for gradient in gradients.values())
    for ours in (observe(*engine) for engine in ENGINES):
        np.testing.assert_allclose(ours[0], logits, atol=1e-4)
        for name, expected in gradients.items():
            np.testing.assert_allclose(ours[1][name], expected, atol=1e-4 * largest, err_msg=name)
        np.testing.assert_allclose(ours[2], losses, atol=1e-3)
    margins = kernel_margins(config, weights, split.tokens)
    np.testing.assert_allclose(margins, logits[:, 1] - logits[:, 0], atol=1e-4)
    attention = wb.eos_attention(from_weights(config, weights, task), split.strings)
    np.testing.assert_allclose(
        kernel_eos_attention(config, weights, split.tokens), attention, atol=1e-4
    )


@pytest.mark.parametrize("d_model", [3, 21, 51])
def test_padding_stays_zero(d_model):
    config = ModelConfig(n_layers=3, n_heads=3, d_model=d_model)
    _, split, weights = random_problem(config, 5, 20, 200, np.random.default_rng(0))
    engine = start_engine("kernel", config, [Optimiser(1e-2, 0.01)], [State(weights)], split)
    engine.train(np.arange(200)[None])
    flat, parameters = flat_parameters(config, 8, 22, 2)
    for view in named_views(parameters, config).values():
        view[...] = 1
    assert (flat == 0).any()
    assert not any(vector[flat == 0].any() for vector in engine._flat)
