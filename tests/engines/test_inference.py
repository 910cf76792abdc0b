import numpy as np
import pytest
from conftest import PAPER, python, sharpen
from safetensors.numpy import load_file

import workbench as wb
from workbench.engines.inference import kernel_eos_attention, kernel_margins
from workbench.models.build import from_weights, initial_weights, weights_of
from workbench.models.config import ModelConfig
from workbench.tasks import brackets

CONFIG = ModelConfig(n_layers=2, n_heads=2)
TOKENS = brackets.alphabet.encode(["()", "(()("])


def assert_same_answers(config, weights, strings):
    model, tokens = from_weights(config, weights), brackets.alphabet.encode(strings)
    margins = kernel_margins(config, weights, tokens)
    assert margins.dtype == np.float32
    np.testing.assert_allclose(margins, wb.margins(model, strings), atol=1e-4, rtol=0)
    attention = kernel_eos_attention(config, weights, tokens)
    np.testing.assert_allclose(attention, wb.eos_attention(model, strings), atol=1e-4, rtol=0)
    assert not attention.transpose(0, 3, 1, 2)[tokens == 1].any()


@pytest.mark.parametrize(
    ("n_layers", "n_heads", "d_model"), [(1, 2, 64), (3, 4, 64), (2, 3, 21), (3, 8, 40), (2, 2, 2)]
)
def test_answers_match_transformer_lens(n_layers, n_heads, d_model, strings):
    weights = weights_of(sharpen(wb.build_model(n_layers, n_heads, d_model=d_model)))
    weights["unembed.b_U"][:] = 0.5, -1
    config = ModelConfig(n_layers=n_layers, n_heads=n_heads, d_model=d_model)
    assert_same_answers(config, weights, strings + strings[:9] * 2)


def test_a_shipped_model_in_float16(strings):
    weights = load_file(PAPER / "runs" / "L3-H4-wd0.01-i365-s161" / "weights.safetensors")
    assert weights["embed.W_E"].dtype == np.float16
    assert_same_answers(ModelConfig(n_layers=3, n_heads=4), weights, strings)


def test_a_margin_does_not_depend_on_the_other_strings(model, strings):
    weights, tokens = weights_of(model), brackets.alphabet.encode(strings)
    alone = [kernel_margins(CONFIG, weights, row[None].astype(int))[0] for row in tokens]
    np.testing.assert_equal(kernel_margins(CONFIG, weights, tokens), alone)
    assert kernel_margins(CONFIG, weights, tokens[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("changes", "tokens", "message"),
    [
        ({"ln_final.b": np.full(64, np.nan)}, TOKENS, "ln_final.b holds NaN"),
        ({"unembed.b_U": np.array([0, np.inf])}, TOKENS, "b_U holds NaN or infinity"),
        ({"ln_final.b": np.full(64, 3e38), "unembed.W_U": np.ones((64, 2))}, TOKENS, "not finite"),
        ({"ln_final.b": np.zeros(1)}, TOKENS, r"shape \(1,\); expected \(64,\)"),
        ({"blocks.2.ln1.w": np.zeros(64)}, TOKENS, "Unexpected tensors: blocks.2"),
        ({"embed.W_E": None}, TOKENS, "Missing tensors: embed.W_E"),
        ({}, [[0, 5, 2]], "none is 5"),
        ({}, [[0, -1, 2]], "none is -1"),
        ({}, [[0, 2**16 + 3, 2]], "none is 65539"),
        ({}, [[0, 3, 2], [0, 3, 3]], "Row 1 has no EOS"),
        ({}, [[0, *[3] * 41, 2]], "no EOS in the model's 42 positions"),
        ({}, [[0.0, 2.0]], "whole numbers"),
    ],
)
def test_bad_input_is_refused(changes, tokens, message):
    weights = {**initial_weights(CONFIG, 0), **changes}
    with pytest.raises(wb.WorkbenchError, match=message):
        kernel_margins(CONFIG, {k: w for k, w in weights.items() if w is not None}, tokens)


def test_predicting_needs_neither_torch_nor_the_backward_pass():
    python(f"""
import sys
from safetensors.numpy import load_file
from workbench.engines.inference import kernel_margins
from workbench.engines.kernel import network
from workbench.models.config import ModelConfig
weights = load_file({str(PAPER / "runs" / "L1-H2-wd0-i365-s161" / "weights.safetensors")!r})
assert kernel_margins(ModelConfig(n_layers=1, n_heads=2), weights, [[0, 4, 2]]) < 0
assert not {{"torch", "transformer_lens"}} & sys.modules.keys()
assert not network.train_steps.signatures
""")
