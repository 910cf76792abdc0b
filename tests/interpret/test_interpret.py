import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.interpret.heads import HeadScorer

SCORES = wb.tasks.brackets.type_names


def plain_margins(model, strings, hooks=()):
    """Whole padded rows, and none of our shortcuts."""
    logits = model.run_with_hooks(wb.tokenize(strings), fwd_hooks=list(hooks)).detach()
    return torch.stack([logits[n, len(s) + 1].diff()[0] for n, s in enumerate(strings)])


def close(a, b):
    torch.testing.assert_close(a, b, atol=3e-5, rtol=1e-4)


def hook_count(model):
    return sum(len(p.fwd_hooks) + len(p._forward_hooks) for p in model.hook_dict.values())


def scores_of(rows):
    """Scores of one head whose weights on each string's brackets are given."""
    attention = np.zeros((len(rows), 1, 1, 42), np.float32)
    for n, (string, weights) in enumerate(rows):
        attention[n, 0, 0, : len(string) + 2] = [99, *weights, 99]  # BOS and EOS do not count.
    table = HeadScorer([string for string, _ in rows], wb.tasks.brackets).score(attention)
    return table.iloc[0][list(SCORES)].to_dict()


def test_predict_matches_the_padded_model_alone_and_in_a_batch(model, strings):
    together = wb.predict(model, strings)
    assert not together.requires_grad
    close(together, plain_margins(model, strings).sigmoid())
    close(together, torch.cat([wb.predict(model, [s]) for s in strings]))
    assert wb.predict(model, []).shape == (0,)


def test_eos_attention_matches_the_cache(model, strings):
    _, cache = model.run_with_cache(wb.tokenize(strings))
    patterns = torch.stack([cache["pattern", layer] for layer in range(2)], 1)
    expected = torch.stack([patterns[n, :, :, len(s) + 1] for n, s in enumerate(strings)])
    close(wb.eos_attention(model, strings), expected)
    close(wb.attention_patterns(model, strings[3]), patterns[3, :, :, :6, :6])


@pytest.mark.parametrize(
    ("string", "weights", "passed"),
    [  # ())( has depths 1 0 -1 0, and ())) has 1 0 -1 -2.
        ("())(", [1, 2, 5, 1], {"violation", "hierarchical", "close"}),
        ("())(", [4, 2, 1, 3], {"non_violation", "hierarchical", "twin_matching", "open"}),
        ("()))", [2, 1, 3, 4], {"violation", "hierarchical", "twin_matching"}),
        ("()))", [3, 4, 1, 2], {"non_violation", "hierarchical"}),
        ("())(", [1, 1, 1, 1], set()),
        ("())(", [5, 1, 5, 1], set()),
    ],
)
def test_scores_worked_out_on_paper(string, weights, passed):
    assert scores_of([(string, weights)]) == {name: float(name in passed) for name in SCORES}


def test_only_eligible_strings_count():
    scores = scores_of([("()", [2, 1]), ("))", [1, 2]), ("", [])])
    assert (scores["open"], scores["close"]) == (1, 0)
    assert all(np.isnan(scores[name]) for name in SCORES[:4])
    scores = scores_of([(")(", [2, 1]), (")(", [1, 2]), (")(", [1, 1]), ("((", [2, 1])])
    assert scores["violation"] == pytest.approx(1 / 3)
    assert scores["hierarchical"] == pytest.approx(2 / 3)


@given(st.lists(st.lists(st.tuples(st.sampled_from("()"), st.integers(0, 3)), max_size=6)))
def test_scores_match_their_definition(drawn):
    rows = [("".join(c for c, _ in row), [w for _, w in row]) for row in drawn]
    results = {name: [] for name in SCORES}
    for string, weights in rows:

        def favours(marks, wanted, weights=weights):
            pairs = list(zip(weights, marks, strict=True))
            return all(a > b for a, x in pairs for b, y in pairs if x == wanted != y)

        marks = wb.violations(string)
        if len(set(marks)) == 2:
            results["violation"].append(favours(marks, True))
            results["non_violation"].append(favours(marks, False))
            results["hierarchical"].append(favours(marks, True) or favours(marks, False))
            results["twin_matching"].append(favours(marks, marks[-1]))
        if len(set(string)) == 2:
            results["open"].append(favours(string, "("))
            results["close"].append(favours(string, ")"))
    expected = {name: np.mean(r) if r else np.nan for name, r in results.items()}
    assert scores_of(rows) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("heads", [None, [(1, 0)], [(0, 1), (1, 1)], []])
@pytest.mark.parametrize(("mode", "zeroed"), [("uniform", ["W_Q", "b_Q"]), ("zero", ["W_O"])])
def test_ablation_equals_editing_the_weights(model, strings, heads, mode, zeroed):
    edited = copy.deepcopy(model)
    for layer, head in [(0, 0), (0, 1), (1, 0), (1, 1)] if heads is None else heads:
        for name in zeroed:
            getattr(edited.blocks[layer].attn, name).data[head] = 0
    with wb.ablate(model, heads, mode):
        close(wb.margins(model, strings), plain_margins(edited, strings))
        close(plain_margins(model, strings), plain_margins(edited, strings))


def test_padded_mean_ablation_uses_the_intact_models_padded_average(model, strings, data):
    reference = data.ood.strings
    _, cache = model.run_with_cache(wb.tokenize(reference))

    def to_mean(pattern, hook):
        pattern[:, 1] = cache[hook.name][:, 1].mean(0)

    hooks = [(f"blocks.{layer}.attn.hook_pattern", to_mean) for layer in range(2)]
    expected = plain_margins(model, strings, hooks)
    with wb.ablate(model, [(0, 1), (1, 1)], "padded_mean", reference):
        close(wb.margins(model, strings), expected)
    with (
        wb.ablate(model, [(0, 1)], "padded_mean", reference),
        wb.ablate(model, [(1, 1)], "padded_mean", reference),
    ):
        close(wb.margins(model, strings), expected)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_inside_ablate_leaves_the_model_intact(model, strings, error):
    baseline = wb.margins(model, strings)

    def fail(activation, hook):
        raise error

    with pytest.raises(error), wb.ablate(model), model.hooks([("blocks.1.attn.hook_q", fail)]):
        wb.head_scores(model, strings)
    assert hook_count(model) == 0
    assert torch.equal(wb.margins(model, strings), baseline)


def test_a_users_hooks_survive_and_see_every_position(model):
    widths = []
    model.add_hook("blocks.1.mlp.hook_post", lambda post, hook: widths.append(post.shape[1]))
    wb.eos_attention(model, ["()"]), wb.head_scores(model, ["()"])
    with wb.ablate(model, mode="mean", reference=["()"]):
        model.add_hook("hook_embed", lambda x, hook: widths.append("added inside"))
    widths.clear()
    wb.predict(model, ["(())"])
    assert widths == ["added inside", 6]


def test_ablations_nest_and_head_scores_see_them(model, strings):
    with wb.ablate(model, [(0, 0), (1, 1)]):
        both = wb.margins(model, strings)
    with wb.ablate(model, [(0, 0)]):
        outer = wb.margins(model, strings)
        with wb.ablate(model, [(1, 1)]):
            assert torch.equal(wb.margins(model, strings), both)
        model.run_with_cache(wb.tokenize(strings))
        model.reset_hooks()
        assert torch.equal(wb.margins(model, strings), outer)
    assert wb.head_scores(model, strings)[list(SCORES)].to_numpy().any()
    with wb.ablate(model):
        assert not wb.head_scores(model, strings)[list(SCORES)].to_numpy().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": [(2, 0)]}, r"No head \(2, 0\)"),
        ({"heads": [(-1, 0)]}, "counted from 0"),
        ({"heads": (1, 0)}, "pairs"),
        ({"mode": "flat"}, "uniform, mean, padded_mean, zero"),
        ({"mode": "mean"}, "needs reference"),
        ({"mode": "mean", "reference": []}, "at least one"),
        ({"reference": ["()"]}, "only by"),
    ],
)
def test_bad_ablations_are_refused(model, options, message):
    with pytest.raises(wb.WorkbenchError, match=message), wb.ablate(model, **options):
        pass
    assert hook_count(model) == 0


def test_head_types_may_come_from_a_generator(model):
    table = wb.head_scores(model, ["())("], (each for each in model.task.head_types))
    assert list(table) == ["layer", "head", *SCORES]


def test_a_stored_mean_ablation_is_reproduced(paper):
    rows = paper.query("n_layers == 2").ablations
    rows = rows[rows["mode"].str.endswith("mean") & (rows["scope"] == "all")]
    stored = rows.loc[rows["id_accuracy"].idxmin()]
    mean = {"mean": wb.Ablation(None, "padded_mean", paper.data.ood)}
    again = wb.effects(paper.model(stored["run_id"]), mean, paper.data).iloc[0]
    for column in "id_accuracy", "ood_accuracy":
        assert again[column] == stored[column]
