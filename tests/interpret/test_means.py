import numpy as np
import pytest
import torch

import workbench as wb
from workbench.interpret.attention import mean_patterns

LOOKS = {
    "first": lambda size: torch.eye(size)[min(1, size - 1)],
    "last": lambda size: torch.eye(size)[max(size - 2, 0)],
    "flat": lambda size: torch.ones(size) / size,
}


def close(a, b):
    torch.testing.assert_close(a, b, atol=1e-5, rtol=1e-4)


def drawn(lengths):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(["(", ")"], length)) for length in lengths]


def test_the_mean_matches_its_definition(model):
    reference = drawn([3] * 5 + [6] * 7 + [9] * 2)
    patterns = [wb.attention_patterns(model, string)[1, 0] for string in reference]
    expected = torch.zeros(8, 8)
    for query in range(7):
        rows = [p[query, : query + 1] for p in patterns if query < len(p) - 1]
        expected[query, : query + 1] = torch.stack(rows).mean(0)
    expected[7] = torch.stack([p[-1] for p in patterns if len(p) == 8]).mean(0)
    for given in reference, mean_patterns(model, reference):
        with wb.ablate(model, [(1, 0)], "mean", given):
            close(wb.attention_patterns(model, "((()))")[1, 0], expected)


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("lengths", [range(4, 20), [7], [2] * 9 + [30] * 9])
def test_a_head_that_ignores_the_symbols_is_its_own_mean_at_any_length(model, look, lengths):
    def fix(pattern, hook):
        for query in range(pattern.shape[-1]):
            pattern[:, 0, query, : query + 1] = LOOKS[look](query + 1)

    with model.hooks([("blocks.0.attn.hook_pattern", fix)]):
        means = mean_patterns(model, drawn(lengths))
        expected = wb.margins(model, texts := drawn(range(1, 41)))
    with wb.ablate(model, [(0, 0)], "mean", means):
        close(wb.margins(model, texts), expected)
    for table in means.tables(42):
        close(table.sum(-1), torch.ones(2, 2, 42))
        assert not table.triu(1).any()


def test_a_rare_length_is_pooled_with_the_nearest_until_there_are_five(model):
    def mark(pattern, hook):  # Strings of 4 brackets look at BOS, and all others at EOS.
        size = pattern.shape[-1]
        pattern[:, :, -1] = torch.eye(size)[0 if size == 6 else -1]

    with model.hooks([("blocks.0.attn.hook_pattern", mark)]):
        eos = mean_patterns(model, drawn([4] * 2 + [5] * 2 + [6] + [7] * 5)).eos
    assert eos[0, 0, [5, 8], 0].tolist() == pytest.approx([2 / 5, 0])


def test_mean_patterns_must_fit_the_mode_and_the_model(model):
    means = mean_patterns(model, ["()"])
    with pytest.raises(wb.WorkbenchError, match="are for mode 'mean'"):
        wb.Ablation(None, "padded_mean", means)
    with pytest.raises(wb.WorkbenchError, match="other layers or heads"):
        wb.ablate(wb.build_model(2, 4), None, "mean", means).__enter__()
