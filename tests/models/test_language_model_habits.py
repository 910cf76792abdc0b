"""What docs/transformerlens.md warns of. Its code blocks assert what works instead."""

import pytest
import torch

import workbench as wb
from workbench.models.fold import folded


def test_there_is_no_next_token_loss_and_no_single_token(model):
    with pytest.raises(RuntimeError, match="out of bounds"):
        model("()", return_type="loss")
    with pytest.raises(AssertionError, match="not a single token"):
        model.get_token_position("(", "()")


def test_the_last_position_and_unmasked_left_padding_give_other_logits(model):
    texts = ["()", "(())"]
    answer = model(texts[0])[0, -1]
    torch.testing.assert_close(wb.at_eos(model(texts), model.to_tokens(texts))[0], answer)
    for side in "left", "right":
        last = model(model.to_tokens(texts, padding_side=side))[0, -1]
        assert (last - answer).abs().max() > 0.01


def test_logit_attrs_is_exact_only_when_folded(model):
    def error(each):
        _, cache = each.run_with_cache("(())")
        direct = cache.logit_attrs(cache["mlp_out", 1][None], 1, incorrect_tokens=0)[0, 0, -1]
        return abs(direct.item() - wb.attribute(model, ["(())"])["L1MLP"].item())

    assert error(folded(model)) < 1e-5 < 1e-3 < error(model)
