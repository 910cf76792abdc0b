import copy
import pickle

import numpy as np
import pytest
import torch
from conftest import sharpen
from torch import nn
from transformer_lens import HookedTransformer, HookedTransformerConfig

import workbench as wb
from workbench.models.build import from_weights, weights_of
from workbench.models.description import describe
from workbench.models.fold import folded

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")


def close(a, b):
    torch.testing.assert_close(a, b, atol=5e-5, rtol=1e-4)


def task_over(symbols, name="mine"):
    return wb.Task(name, symbols, 6, {"a": bool, "b": bool})


def foreign(**changes):
    sizes = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_ctx": 42, "d_vocab": 5}
    cfg = HookedTransformerConfig(**{**sizes, "act_fn": "gelu_new", "device": "cpu", **changes})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = sharpen(HookedTransformer(cfg))
    model.b_U.data[:2] = torch.tensor([0.3, -0.8])
    model.task = wb.tasks.brackets
    return model


@pytest.mark.parametrize(
    ("symbols", "texts"),
    [
        (list("()"), ["", "(()", "))()(("]),
        (list("BOS \n$é😀"), ["BOS", " \n$", "é😀 "]),
        (["the", "EOS", "<BOS>", "$A", "x:1"], ["the EOS", " <BOS>  $A\x1fx:1", ""]),
    ],
)
def test_the_tokenizer_gives_our_tokens_also_in_copies(symbols, texts):
    task = task_over(symbols)
    built = wb.build_model(1, 1, d_model=4, task=task)
    for model in built, copy.deepcopy(built), pickle.loads(pickle.dumps(built)):
        tokens = model.to_tokens(texts)
        assert torch.equal(tokens, wb.tokenize(texts, task)[:, : tokens.shape[1]])
        for text in texts:
            assert model.to_str_tokens(text)[1:-1] == task.alphabet.split(text)
        close(wb.at_eos(model(texts), tokens).diff()[:, 0], wb.margins(model, texts))
        with pytest.raises(wb.WorkbenchError, match="'PAD' at position 1|'P' at position 1"):
            model.to_tokens("PAD")
        with pytest.raises(wb.WorkbenchError, match="the limit is 6"):
            model(task.alphabet.join(symbols[:1] * 7))


def test_a_models_config_and_tokenizer_build_another(model):
    with torch.random.fork_rng():
        other = HookedTransformer(copy.deepcopy(model.cfg), model.tokenizer)
    assert other.W_E.std().item() == pytest.approx(0.02, rel=0.3)
    assert other.to_str_tokens("()") == ["BOS", "(", ")", "EOS"]


def test_at_eos_refuses_what_it_cannot_index():
    tokens = wb.tokenize(["()", "("])
    assert wb.at_eos(torch.arange(42).expand(2, -1), tokens).tolist() == [3, 2]
    with pytest.raises(wb.WorkbenchError, match="transpose"):
        wb.at_eos(torch.zeros(2, 4, 42, 42), tokens)
    with pytest.raises(wb.WorkbenchError, match="Row 0 .* 0 EOS"):
        wb.at_eos(torch.zeros(2, 3), tokens[:, :3])


def test_folding_keeps_margins_attention_and_ablations(model, strings):
    before = weights_of(model)
    with torch.inference_mode():
        fold = folded(model)
    np.testing.assert_equal(weights_of(model), before)
    assert (model.cfg.normalization_type, fold.cfg.normalization_type) == ("LN", "LNPre")
    assert fold.task is model.task and not fold.W_E.is_inference()
    for centred in fold.W_E, fold.W_pos, fold.W_O, fold.W_out, fold.W_U:
        assert centred.mean(-1).abs().max() < 1e-6
    close(wb.eos_attention(fold, strings), wb.eos_attention(model, strings))
    close(wb.margins(folded(fold), strings), wb.margins(model, strings))
    for mode in "uniform", "zero":
        with wb.ablate(fold, [(0, 1)], mode), wb.ablate(model, [(0, 1)], mode):
            close(wb.margins(fold, strings), wb.margins(model, strings))


def test_describing_one_of_ours_changes_no_bit(model):
    for original in model, wb.build_lstm(2, 8):
        config, weights = describe(original)
        np.testing.assert_equal(weights, weights_of(original))
        assert type(from_weights(config, weights)) is type(original)


@pytest.mark.parametrize(
    "make",
    [
        lambda: folded(foreign()),
        lambda: foreign().double(),
        lambda: foreign(n_ctx=50, d_mlp=10, use_attn_scale=False),
        lambda: foreign(attn_only=True, act_fn=None, scale_attn_by_inverse_layer_idx=True),
    ],
)
def test_a_described_model_keeps_its_margins(make, strings):
    original = make()
    config, weights = describe(original)
    assert not weights["unembed.b_U"].any()
    close(wb.margins(from_weights(config, weights), strings), wb.margins(original, strings))


@pytest.mark.parametrize(
    "change",
    [
        {"act_fn": "relu"},
        {"d_mlp": 100},
        {"normalization_type": "RMS"},
        {"positional_embedding_type": "rotary"},
        {"eps": 0.1},
        {"d_head": 4, "n_heads": 2},
    ],
)
def test_what_our_format_cannot_hold_is_named(change):
    with pytest.raises(wb.WorkbenchError, match=f"cannot hold this model: {next(iter(change))}"):
        describe(foreign(**change))


def test_blends_folds_and_copies_carry_their_parents():
    a, b, c = (wb.build_model(1, 1, d_model=4, seed=seed) for seed in range(3))
    a.parents, b.parents = ("2:3",), ("0:1",)
    blend = wb.interpolate(wb.interpolate(c, a, 0.5), wb.interpolate(a, b, 0.5), 0.5)
    assert folded(copy.deepcopy(blend)).parents == ("0:1", "2:3")
    assert a.parents == ("2:3",)


def test_a_replaced_module_is_noticed(model):
    model.blocks[0].mlp = nn.Identity()
    with pytest.raises(wb.WorkbenchError, match="margins that differ"):
        describe(model)


@pytest.mark.parametrize("keep", [describe, folded, lambda m: wb.interpolate(m, m, 0.5)])
def test_whatever_keeps_only_weights_refuses_hooks(model, keep):
    with wb.ablate(model, [(1, 0)]), pytest.raises(wb.WorkbenchError, match="blocks.1.attn"):
        keep(model)
    model.blocks[0].mlp.register_forward_hook(lambda *_: None)
    with pytest.raises(wb.WorkbenchError, match="attached to blocks.0.mlp"):
        keep(model)


@pytest.mark.parametrize("build", [wb.build_model, lambda seed: wb.build_lstm(1, 8, seed=seed)])
def test_interpolation_is_linear_in_every_weight(build):
    a, b = sharpen(build(seed=1), 1), sharpen(build(seed=2), 2)
    start, end = weights_of(a), weights_of(b)
    for name, weight in weights_of(wb.interpolate(a, b, 0.25)).items():
        np.testing.assert_allclose(weight, 0.75 * start[name] + 0.25 * end[name], atol=1e-6)
    np.testing.assert_equal(weights_of(wb.interpolate(a, b, 1)), end)
    np.testing.assert_equal(weights_of(wb.interpolate(a, b, 0)), start)
    np.testing.assert_equal(weights_of(a), start)


@pytest.mark.parametrize(
    ("other", "share", "message"),
    [
        (lambda: wb.build_model(2, 4), 0.5, "n_heads is 2 in one and 4"),
        (lambda: wb.build_lstm(2, 8), 0.5, "architecture"),
        (lambda: wb.build_model(task=task_over("ab")), 0.5, "'brackets' and 'mine'"),
        (lambda: folded(wb.build_model()), 0.5, "Fold both"),
        (wb.build_model, float("nan"), "finite number"),
        (lambda: "run", 0.5, "not str"),
    ],
)
def test_bad_interpolations_are_refused(model, other, share, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.interpolate(model, other(), share)
