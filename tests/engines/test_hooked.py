"""The reference engine against a loop written out here, with the user's hooks and settings."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import workbench as wb
from workbench.engines.base import Optimiser
from workbench.engines.hooked import HookedEngine
from workbench.models.build import weights_of

ORDER = np.arange(80)[None]


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_hooked_is_the_plain_loop(data, kind):
    ours, plain = wb.build_model(2, 2), wb.build_model(2, 2)
    optimiser = Optimiser(decay=0.01, decoupled=kind is torch.optim.AdamW)
    HookedEngine(ours, optimiser, data.train).train(ORDER)
    plain.b_U.requires_grad_(False)
    adam = kind(plain.parameters(), lr=1e-4, weight_decay=0.01)
    tokens, labels = wb.tokenize(data.train.strings), torch.tensor(data.train.labels).long()
    for batch in ORDER.reshape(10, 8):
        rows = tokens[batch][:, (tokens[batch] != 1).any(0)]
        adam.zero_grad()
        cross_entropy(plain(rows)[rows == 2], labels[batch]).backward()
        adam.step()
    np.testing.assert_equal(weights_of(ours), weights_of(plain))


def edit_the_last_position(resid, hook=None):
    return torch.cat([resid[:, :-1], resid[:, -1:].flip(-1)], dim=1)


@pytest.mark.parametrize("attach", ["lens", "torch"])
def test_position_minus_one_is_eos_as_in_predict(model, data, attach):
    strings, labels = data.train.strings[:16], torch.tensor(data.train.labels[:16]).long()
    intact = wb.margins(model, strings)
    if attach == "lens":
        model.add_hook("blocks.0.hook_resid_post", edit_the_last_position)
    else:
        model.blocks[0].register_forward_hook(lambda _, __, out: edit_the_last_position(out))
    margins = wb.margins(model, strings)
    assert (margins - intact).abs().mean() > 0.1
    alone = torch.cat([model(wb.tokenize([s])[:, : len(s) + 2])[:, -1] for s in strings])
    (loss := cross_entropy(alone, labels)).backward()
    expected = {name: p.grad.clone() for name, p in model.named_parameters()}

    engine = HookedEngine(model, Optimiser(batch_size=16), data.train)
    (logits,) = engine.logits(data.train.batch.take(range(16)))
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], margins, atol=1e-5)
    assert engine.train(ORDER[:, :16]).item() == pytest.approx(loss.item(), abs=1e-5)
    for name, gradient in engine.gradients()[0].items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-5, err_msg=name)


def test_training_under_an_ablation_is_the_padded_loop_to_rounding(model, data):
    tokens, labels = wb.tokenize(data.train.strings[:8]), torch.tensor(data.train.labels[:8]).long()
    engine = HookedEngine(model, Optimiser(), data.train)
    with wb.ablate(model, [(1, 0)]):
        cross_entropy(model(tokens)[tokens == 2], labels).backward()
        expected = {name: p.grad.clone() for name, p in model.named_parameters()}
        engine.train(ORDER[:, :8])
    (gradients,) = engine.gradients()
    assert not gradients["blocks.1.attn.W_Q"][0].any() and gradients["blocks.1.attn.W_Q"][1].any()
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_refused_with_advice_that_works(model, data, dtype):
    with pytest.raises(wb.WorkbenchError, match=r"model.to\(torch.float32\)"):
        HookedEngine(model.to(dtype), Optimiser(), data.train)
    losses = HookedEngine(model.to(torch.float32), Optimiser(), data.train).train(ORDER[:, :16])
    assert np.isfinite(losses).all()


def test_tensors_made_under_inference_mode_are_refused(model, data):
    with torch.inference_mode():
        copied, gain = copy.deepcopy(model), torch.ones(64)
    with pytest.raises(wb.WorkbenchError, match="copy the model outside"):
        HookedEngine(copied, Optimiser(), data.train)
    model.add_hook("hook_embed", lambda x, hook: x * gain)
    with pytest.raises(wb.WorkbenchError, match="Make the hook outside"):
        HookedEngine(model, Optimiser(), data.train).train(ORDER)
