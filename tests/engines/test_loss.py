"""Every engine's loss and rate, for any number of classes, against a loop written out here."""

import numpy as np
import pytest
import torch
from conftest import sharpen

import workbench as wb
from workbench.data.tokens import batch_of_rows
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.choice import start_engine
from workbench.engines.inference import kernel_margins, kernel_outputs
from workbench.models.build import module_of, weights_of
from workbench.models.config import ModelConfig

CONFIG = ModelConfig(n_layers=2, n_heads=2, d_model=16)
ENGINES = ["hooked", "kernel", "stacked"]
ORDER = np.arange(40)[None]


def problem(data, n_classes):
    """Every other example is a label, and the rest contradict some other model."""
    rng = np.random.default_rng(n_classes)
    weights = weights_of(sharpen(wb.build_model(2, 2, d_model=16)))
    weights["unembed.W_U"] = 0.3 * rng.standard_normal((16, n_classes), np.float32)
    weights["unembed.b_U"] = np.zeros(n_classes, np.float32)
    fits = np.eye(n_classes)[rng.integers(n_classes, size=40)]
    fits[::2] = 1.05 - rng.dirichlet(np.ones(n_classes), 20)
    return weights, Examples(data.train.batch.take(range(40)), fits, np.tile([0.3, 1], 20))


@pytest.mark.parametrize("n_classes", [2, 5, 100])
@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_is_the_plain_loop_with_a_falling_rate(name, n_classes, data):
    weights, examples = problem(data, n_classes)
    plain, tokens = module_of(CONFIG, weights, 5, 42), torch.tensor(examples.batch.ids).long()
    plain.b_U.requires_grad_(False)
    adam, losses = torch.optim.AdamW(plain.parameters(), lr=0.003, weight_decay=0.5), []
    falling = torch.optim.lr_scheduler.LinearLR(adam, 1.0, 0.0, total_iters=4)
    for rows in ORDER.reshape(5, 8):
        p = plain(tokens[rows])[tokens[rows] == 2].softmax(1)
        fit = (p * torch.tensor(examples.fits[rows])).sum(1)
        loss = -(torch.tensor(examples.weights[rows]) * fit.log()).mean()
        adam.zero_grad(), loss.backward(), adam.step(), falling.step()
        losses.append(loss.item())

    optimisers = [Optimiser(0.003, 0.5, 8, True, last_step=4)]
    engine = start_engine(name, CONFIG, optimisers, [State(weights)], examples)
    first = engine.train(ORDER[:, :16])
    engine = start_engine(name, CONFIG, optimisers, engine.states(), examples)
    np.testing.assert_allclose(np.c_[first, engine.train(ORDER[:, 16:])][0], losses, atol=1e-4)
    for key, gradient in engine.gradients()[0].items():
        np.testing.assert_allclose(gradient, plain.get_parameter(key).grad, atol=1e-4, err_msg=key)
    (logits,) = engine.logits(examples.batch)
    np.testing.assert_allclose(logits, plain(tokens)[tokens == 2].detach(), atol=1e-3)
    engine.train(ORDER)
    np.testing.assert_equal(engine.logits(examples.batch)[0], logits)


@pytest.mark.parametrize("name", ENGINES)
def test_a_label_that_a_model_rules_out_has_a_finite_loss(name, data):
    weights, examples = problem(data, 5)
    weights["unembed.W_U"] *= 1000
    engine = start_engine(name, CONFIG, [Optimiser()], [State(weights)], examples)
    assert 100 < engine.train(ORDER).max() < np.inf
    assert all(np.isfinite(w).all() for w in engine.states()[0].weights.values())


@pytest.mark.parametrize("name", ENGINES)
def test_examples_of_more_classes_than_the_model_has_are_refused(name, data):
    state, examples = State(problem(data, 2)[0]), problem(data, 5)[1]
    with pytest.raises(wb.WorkbenchError, match="examples have 5 classes, and the model has 2"):
        start_engine(name, CONFIG, [Optimiser()], [state], examples).train(ORDER)


@pytest.mark.parametrize(
    ("fits", "weights"), [([[0, 0]], [1]), ([[1, -1]], [1]), ([[1, 0]], [np.nan]), ([[1, 0]], [])]
)
def test_examples_without_a_loss_are_refused(fits, weights):
    with pytest.raises(ValueError, match=r"must|needs"):
        Examples(batch_of_rows(np.array([[0, 2]])), fits, weights)


def test_the_kernel_gives_every_logit_of_more_than_two_classes(data):
    weights, examples = problem(data, 5)
    weights["unembed.b_U"] += np.arange(5)
    tokens = torch.tensor(examples.batch.ids).long()
    expected = module_of(CONFIG, weights, 5, 42)(tokens)[tokens == 2].detach()
    outputs, attention = kernel_outputs(CONFIG, weights, examples.batch.ids)
    np.testing.assert_allclose(outputs, expected, atol=1e-4)
    assert not len(attention)
    with pytest.raises(wb.WorkbenchError, match="5 classes: use kernel_outputs"):
        kernel_margins(CONFIG, weights, examples.batch.ids)
