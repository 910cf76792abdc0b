import copy
import pickle
from contextlib import ExitStack, suppress

import cloudpickle
import numpy as np
import pytest
import torch
from conftest import sharpen
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.interpret.attention import mean_patterns
from workbench.interpret.sites import PER_HEAD, STREAM
from workbench.models.fold import folded

SOURCE, TARGET = "(()())", "))((()"
TEXTS = [TARGET, "()", "(((())()"]
DIRECTION = np.sin(np.arange(16))


def small(seed=1, **options):
    return sharpen(wb.build_model(2, 2, d_model=16, seed=seed, **options), seed)


@pytest.fixture
def model():
    return small()


@pytest.fixture(scope="module")
def donor():
    return small(2)


def close(a, b):
    np.testing.assert_allclose(a, b, atol=3e-5, rtol=1e-4)


def plain(model, strings, hooks=(), side="right"):
    """Margins from one padded batch, with none of our shortcuts."""
    tokens = model.to_tokens(strings, padding_side=side)
    options = {"attention_mask": (tokens != 1).long()} if side == "left" else {}
    logits = model.run_with_hooks(tokens, fwd_hooks=list(hooks), **options)
    return wb.at_eos(logits, tokens).diff()[:, 0].detach()


def under(model, *interventions, strings=TEXTS):
    with wb.intervene(model, *interventions):
        return wb.margins(model, strings)


def traces(model):
    """All that an intervention could leave behind."""
    parts = [
        (set(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
    ]
    hooks = [len(point.fwd_hooks) for point in model.hook_dict.values()]
    return parts, hooks, model.cfg.use_attn_result, wb.margins(model, TEXTS).tolist()


def kinds(donor):
    return [
        wb.Ablation([(0, 1), (1, 0)]),
        wb.Ablation([(1, 0)], "zero"),
        wb.Ablation([(1, 1)], "mean", [SOURCE, "()"]),
        wb.Patch({s: s[::-1] for s in TEXTS}, "pattern", 1, head=0, positions=[1, -1]),
        wb.Patch({s: s[::-1] for s in TEXTS}, "resid_mid", 0, positions=-2),
        wb.Steering(DIRECTION, "resid_mid", 1, positions=-1),
        wb.Steering(DIRECTION[:8], "v", 0, head=1),
        wb.Focus([(1, 0)], lambda s: [c == "(" for c in s]),
        wb.Transplant(donor, 1, 0),
        wb.Transplant(donor, 0, into=1),
        wb.Ablation([(0, 1)], "padded_mean", [SOURCE, "()"]),
    ]


@pytest.mark.parametrize("kind", range(11))
def test_each_kind_acts_alike_on_any_padding_and_on_a_folded_model(model, donor, kind):
    intervention, fold = kinds(donor)[kind], folded(model)
    expected = under(model, intervention)
    assert (expected - wb.margins(model, TEXTS)).abs().max() > 1e-4
    close(under(fold, kinds(folded(donor))[kind]), expected)
    with wb.intervene(model, intervention):
        close(plain(model, TEXTS), expected)
        close(plain(model, TEXTS, side="left"), expected)
        close(wb.attribute(model, TEXTS).sum(axis=1), expected)
        model(TEXTS).sum().backward()
    with torch.inference_mode():
        close(under(model, intervention), expected)


@settings(max_examples=20)
@given(
    st.lists(st.integers(0, 10) | st.sampled_from(["leave", "copy", "reset", "fail"]), max_size=8)
)
def test_any_sequence_of_nested_interventions_leaves_the_model_intact(donor, steps):
    model, options = small(), kinds(donor)
    model.add_perma_hook("blocks.1.attn.hook_pattern", lambda pattern, hook: pattern * 0.9)
    before, copies, open_blocks = traces(model), [], []
    with suppress(KeyboardInterrupt), ExitStack() as outermost:
        for step in steps:
            if step == "fail":
                raise KeyboardInterrupt
            if step == "copy":
                copies.append(copy.deepcopy(copies[-1] if copies else model))
            elif step == "reset":
                model.reset_hooks()
            elif step != "leave":
                open_blocks.append((outermost.enter_context(ExitStack()), traces(model)))
                open_blocks[-1][0].enter_context(wb.intervene(model, options[step]))
            elif open_blocks:
                block, outside = open_blocks.pop()
                block.close()
                assert traces(model) == outside
    for each in model, *copies:
        assert traces(each) == before


def test_a_copy_shares_the_block_but_a_pickle_is_refused(model, donor):
    with wb.intervene(model, *kinds(donor)):
        twin = copy.deepcopy(model)
        assert torch.equal(wb.margins(twin, TEXTS), wb.margins(model, TEXTS))
        with pytest.raises(wb.WorkbenchError, match="cannot be pickled inside"):
            cloudpickle.dumps(model)
    assert traces(pickle.loads(pickle.dumps(twin))) == traces(model)
    sent = cloudpickle.loads(cloudpickle.dumps(kinds(donor)))
    assert torch.equal(under(model, *sent), under(model, *kinds(donor)))


def test_masked_keys_get_no_weight_in_an_ablation(model):
    tokens = model.to_tokens(["()", "(())"], padding_side="left")
    with wb.ablate(model):
        _, cache = model.run_with_cache(tokens, attention_mask=(tokens != 1).long())
    assert cache["pattern", 1][0, 0, -1].tolist() == [0, 0, 0.25, 0.25, 0.25, 0.25]
    assert not cache["pattern", 1][0, :, :2].any()


def test_an_earlier_hook_sees_the_ablation_and_the_inner_block_wins(model):
    seen = []
    model.add_hook("blocks.1.attn.hook_pattern", lambda p, hook: seen.append(p[0, 0, -1].tolist()))
    first = wb.Focus([(1, 0)], lambda s: [1, 0])
    under(model, first, wb.Ablation(), strings=["()"])
    under(model, wb.Ablation(), first, strings=["()"])
    assert seen == [[0.25] * 4, [0, 1, 0, 0]]


def test_position_minus_one_is_eos_in_the_pass_for_mean_patterns(model, strings):
    step, tokens = torch.tensor(DIRECTION).float(), wb.tokenize(strings)
    with model.hooks([("hook_embed", lambda x, hook: x + step * (tokens == 2)[..., None])]):
        expected = model.run_with_cache(tokens)[1].stack_activation("pattern").mean(1)

    def at_the_end(x, hook):
        x[:, -1] += step

    with model.hooks([("hook_embed", at_the_end)]):
        close(mean_patterns(model, strings, "padded_mean").eos, expected)
        with wb.ablate(model, [(1, 0)], "padded_mean", strings):
            close(wb.attention_patterns(model, "()")[1, 0], expected[1, 0, :4, :4])


def test_patching_the_whole_stream_gives_the_sources_margin(model):
    expected = wb.margins(model, [SOURCE])
    close(under(model, wb.Patch(SOURCE, "resid_pre", 0), strings=[TARGET]), expected)
    close(under(model, wb.Patch(SOURCE, "resid_post", 1, positions=-1), strings=[TARGET]), expected)
    one_symbol = wb.Patch(SOURCE, "resid_pre", 0, positions=1)
    close(under(model, one_symbol, strings=[TARGET]), wb.margins(model, ["()((()"]))


def test_a_source_is_read_under_an_ablation_but_not_under_another_patch(model):
    flat, end = wb.Ablation(), wb.Patch(SOURCE, "resid_post", 1)
    close(under(model, flat, end, strings=[TARGET]), under(model, flat, strings=[SOURCE]))
    other = wb.Patch("((((((", "resid_pre", 0)
    close(under(model, other, end, strings=[TARGET]), wb.margins(model, [SOURCE]))


@pytest.mark.parametrize("component", STREAM + PER_HEAD)
def test_the_patching_map_matches_patches_and_hooks_one_at_a_time(model, component):
    source, target = "(()", "))("
    table, (_, cache) = (
        wb.patching_map(model, source, target, component),
        model.run_with_cache(source),
    )
    assert len(table) == 2 * 5 * (1 if component in STREAM else 2)
    goal, start = wb.margins(model, [source, target]).tolist()
    close(start + table["recovered"] * (goal - start), table["margin"])
    for row in table.itertuples():
        head = getattr(row, "head", None)
        where = (0, row.position) if head is None else (0, row.position, head)
        where = (0, head, row.position) if component == "pattern" else where

        def by_hand(x, hook, where=where):
            x[where] = cache[hook.name][where]

        name = f"blocks.{row.layer}.{'' if head is None else 'attn.'}hook_{component}"
        close(plain(model, [target], [(name, by_hand)]), row.margin)
        if row.position == 2 or row.target_token == "EOS":
            patch = wb.Patch(source, component, row.layer, head=head, positions=row.position)
            close(under(model, patch, strings=[target]), row.margin)


def test_steering_equals_moving_a_bias_or_an_embedding(model):
    edited, step = copy.deepcopy(model), torch.tensor(DIRECTION).float()
    edited.blocks[0].mlp.b_out.data -= 2 * step
    edited.W_E.data[2] += step
    everywhere = wb.Steering(DIRECTION, "resid_post", 0, strength=-2)
    at_eos = wb.Steering(step, "resid_pre", 0, positions=[-1, -1])
    close(under(model, everywhere, at_eos), wb.margins(edited, TEXTS))


def test_focus_sets_only_the_eos_row_of_its_head(model):
    expected = wb.attention_patterns(model, "(()")
    with wb.intervene(model, wb.Focus([(1, 1)], lambda s: [3, 1, 0] if "(" in s else [0] * 3)):
        expected[1, 1, -1] = torch.tensor([0, 0.75, 0.25, 0, 0])
        assert torch.equal(wb.attention_patterns(model, "(()"), expected)
        unmarked = wb.margins(model, [")))"])
    own = wb.Focus([(1, 1)], {s: wb.attention_patterns(model, s)[1, 1, -1] for s in TEXTS}.get)
    close(under(model, own), wb.margins(model, TEXTS))
    assert torch.equal(unmarked, wb.margins(model, [")))"]))


def test_a_transplant_equals_copying_the_weights(model, donor):
    layer = copy.deepcopy(model)
    layer.blocks[0].load_state_dict(donor.blocks[1].state_dict())
    close(under(model, wb.Transplant(donor, 1, into=0)), wb.margins(layer, TEXTS))

    head, theirs = folded(model), folded(donor).blocks[0].attn
    for name in "W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_V":
        getattr(head.blocks[1].attn, name).data[1] = getattr(theirs, name)[0]
    moved = wb.Transplant(donor, 0, 0, into=(1, 1))
    close(under(model, moved, moved), wb.margins(head, TEXTS))
    close(under(model, moved, wb.Transplant(model, 1, 1)), wb.margins(model, TEXTS))
    halve = [("blocks.1.attn.hook_z", lambda z, hook: z / 2)]
    model.set_use_split_qkv_input(True)
    with wb.intervene(model, moved):
        close(plain(model, TEXTS, halve), plain(head, TEXTS, halve))
        close(wb.eos_attention(model, TEXTS), wb.eos_attention(head, TEXTS))
        close(wb.attribute(model, TEXTS).drop(columns="hooks"), wb.attribute(head, TEXTS))


def test_attribution_adds_up_and_matches_transformerlens_on_the_folded_model(model, strings):
    table, fold = wb.attribute(model, strings), folded(model)
    heads = ["L0H0", "L0H1", "L1H0", "L1H1"]
    assert list(table) == ["embed", "pos_embed", *heads[:2], "L0MLP", *heads[2:], "L1MLP", "bias"]
    assert list(table.index) == strings and wb.attribute(model, []).shape == (0, 9)
    close(table.sum(axis=1), plain(model, strings))
    close(wb.attribute(fold, strings), table)
    _, cache = fold.run_with_cache(strings[2])
    stack, names = cache.get_full_resid_decomposition(expand_neurons=False, return_labels=True)
    theirs = cache.logit_attrs(stack, 1, incorrect_tokens=0)[:, 0, -1].tolist()
    for name, value in zip(names, theirs, strict=True):
        column = f"L{name[0]}MLP" if "mlp" in name else name
        if column != "bias":
            close(table[column].iloc[2], value)


def test_attribution_keeps_what_hooks_add_apart(model):
    with wb.ablate(model, [(1, 0)], "zero"):
        close(wb.attribute(model, TEXTS)[["L1H0", "hooks"]], 0)
    with wb.intervene(model, wb.Steering(DIRECTION, "resid_post", 1)):
        assert wb.attribute(model, TEXTS)["hooks"].abs().min() > 1e-3


def test_effects_and_paths_give_id_beside_ood(model, donor, data):
    def accuracy(each):
        return [
            ((plain(each, s.strings) > 0).numpy() == s.labels).mean() for s in (data.id, data.ood)
        ]

    true = (model.W_U.diff()[:, 0] * model.ln_final.w).detach()
    push = {n: wb.Steering(true - true.mean(), "resid_post", 1, strength=n) for n in (-1e4, 1e4)}
    table = wb.effects(model, {**push, 0: []}, data).set_index("intervention")
    assert table[["id_accuracy", "ood_accuracy"]].to_numpy().tolist() == [
        *([0.5, 1], [0.5, 0]),
        accuracy(model),
    ]
    assert table["lost_task"].iloc[:2].all()
    close(table["ood_change"], table["ood_accuracy"] - accuracy(model)[1])
    path = wb.interpolation_path(model, donor, data, [0, 0.3, 1]).set_index("share")
    assert not table["learned"].any() and not path.pop("learned").any()
    close(path, [accuracy(m) for m in (model, wb.interpolate(model, donor, 0.3), donor)])


def test_interventions_work_on_words():
    model, task = small(task="agreement"), wb.tasks.agreement
    source, target = task.example, task.example.replace("cat ", "cats  ")
    table = wb.patching_map(model, source, target, "resid_pre").query("layer == 0")
    close(table["recovered"], (table["source_token"] != table["target_token"]).astype(float))
    patch = wb.Patch({target: source}, "resid_pre", 0)
    close(under(model, patch, strings=[target]), wb.margins(model, [source]))
    with wb.intervene(model, wb.Focus(None, task.head_types[0].favoured)):
        assert (wb.head_scores(model, [source])["subject"] == 1).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "zero", "Expected interventions"),
        (lambda: wb.Patch("()", "z", 0), "one length.* 2 brackets .* has 6"),
        (lambda: wb.Patch({"(": "()"}, "z", 0), "one length"),
        (lambda: wb.Patch({"()": ")("}, "z", 0), "no source for"),
        (lambda: wb.Patch([SOURCE], "z", 0), "one string, or a dict"),
        (lambda: wb.Patch("(x", "z", 0), "'x' at position 2"),
        (lambda: wb.Patch(SOURCE, "mlp", 0), "choose from resid_pre"),
        (lambda: wb.Patch(SOURCE, "z", 2), "No layer 2"),
        (lambda: wb.Patch(SOURCE, "z", 0, head=-1), "No head -1"),
        (lambda: wb.Patch(SOURCE, "z", 0, head=np.array([0, 1])), "one whole number"),
        (lambda: wb.Patch(SOURCE, "z", torch.tensor([0, 1])), "one whole number"),
        (lambda: wb.Patch(SOURCE, "z", 0, head=True), "one whole number"),
        (lambda: wb.Patch(SOURCE, np.array(["z", "v"]), 0), "Unknown component"),
        (lambda: wb.Patch(SOURCE, "z", 0, positions=np.eye(2, dtype=int)), "whole numbers"),
        (lambda: wb.Steering(DIRECTION, np.array(["z", "v"]), 0), "Unknown component"),
        (lambda: wb.Steering(DIRECTION, "resid_mid", 0, strength=1e20), "overflows"),
        (lambda: wb.Transplant(small(), np.array([0, 1])), "one whole number"),
        (lambda: wb.Focus(None, lambda s: dict.fromkeys(range(6), 1)), "got the dict"),
        (lambda: wb.Focus(None, {0: 1}), "must be a function"),
        (lambda: wb.Patch(SOURCE, "mlp_out", 0, head=0), "has no heads"),
        (lambda: wb.Patch(SOURCE, "z", 0, positions=8), "No position 8"),
        (lambda: wb.Patch(SOURCE, "z", 0, positions=[True, False]), "whole numbers"),
        (lambda: wb.Steering(DIRECTION, "z", 0), r"shape \[8\], not \[16\]"),
        (lambda: wb.Steering([np.nan], "z", 0), "NaN"),
        (lambda: wb.Steering("up", "z", 0), "must be numbers"),
        (lambda: wb.Steering(DIRECTION, "z", 0, strength=np.inf), "finite number"),
        (lambda: wb.Focus(None, lambda s: [1]), "per bracket"),
        (lambda: wb.Focus(None, lambda s: 1 / 0), "ZeroDivisionError"),
        (lambda: wb.Transplant(wb.build_model(), 0), "d_model is 16 in one and 64"),
        (lambda: wb.Transplant(small(task="agreement"), 0), "'brackets' and 'agreement'"),
        (lambda: wb.Transplant(small(), 0, 0, into=1), r"\(layer, head\) pair"),
    ],
)
def test_bad_interventions_are_refused_and_leave_the_model_intact(model, donor, make, message):
    before = traces(model)
    with pytest.raises(wb.WorkbenchError, match=message):
        under(model, wb.Transplant(donor, 1), make(), strings=[TARGET])
    assert traces(model) == before


def test_positions_are_not_guessed_in_a_pass_without_tokens(model):
    with wb.intervene(model, wb.Steering(DIRECTION, "resid_post", 1, positions=-1)):
        stream = model("()", stop_at_layer=1)
        for options in {}, {"stop_at_layer": 1}:
            model(")(", **options)
            with pytest.raises(wb.WorkbenchError, match="without start_at_layer"):
                model(stream, start_at_layer=1)


MEASUREMENTS = [
    lambda m: wb.predict(m, TEXTS),
    lambda m: wb.eos_attention(m, TEXTS),
    lambda m: wb.attention_patterns(m, TARGET),
    lambda m: wb.head_scores(m, TEXTS),
    lambda m: wb.attribute(m, TEXTS),
    lambda m: wb.patching_map(m, SOURCE, TARGET),
    lambda m: mean_patterns(m, TEXTS).eos,
]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: m.blocks[1].attn.W_Q.data[0, 0].fill_(np.nan), "attn.W_Q holds NaN"),
        (lambda m: m.W_U.data.fill_(np.inf), "W_U holds NaN or infinity"),
        (lambda m: m.add_hook("blocks.1.attn.hook_q", lambda q, hook: q * np.nan), "not finite"),
        (lambda m: m.add_hook("blocks.1.attn.hook_pattern", lambda p, hook: p / 0), "not finite"),
        (lambda m: delattr(m, "task"), "has no task.*model.task = "),
        (lambda m: m.half(), "full precision"),
        (lambda m: m.bfloat16(), "full precision"),
        (lambda m: setattr(m, "task", wb.tasks.agreement), "was built for others"),
    ],
)
def test_every_measurement_refuses_an_unusable_model(model, spoil, message):
    spoil(model)
    for measure in MEASUREMENTS:
        with pytest.raises(wb.WorkbenchError, match=message):
            measure(model)


def test_measurements_work_in_inference_mode_and_refuse_autocast(model):
    with torch.inference_mode():
        frozen = copy.deepcopy(model)
        inside = [measure(model) for measure in MEASUREMENTS]
    for measure, result in zip(MEASUREMENTS, inside, strict=True):
        assert str(measure(frozen)) == str(result) == str(measure(model))
        with torch.autocast("cpu"), pytest.raises(wb.WorkbenchError, match="autocast"):
            measure(model)


def test_a_stream_that_overflows_the_last_norm_is_refused(model):
    model.add_hook("blocks.1.hook_resid_post", lambda resid, hook: resid * 1e21)
    with pytest.raises(wb.WorkbenchError, match="activations are not finite"):
        wb.margins(model, TEXTS)


def test_effects_need_no_ood_strings_and_say_whether_the_task_was_learned(paper):
    run_id = paper.query("n_layers == 1 and id_accuracy == 1").runs["run_id"].iloc[0]
    model, data = paper.model(run_id), wb.Dataset(paper.data.id, paper.data.id.take(range(200)))
    table = wb.effects(model, {"none": [], "zero": wb.Ablation(None, "zero")}, data)
    assert list(table) == ["intervention", "id_accuracy", "id_change", "lost_task", "learned"]
    assert table[["lost_task", "learned"]].to_numpy().tolist() == [[False, True], [True, True]]
    untrained = wb.build_model(1, model.cfg.n_heads)
    path = wb.interpolation_path(model, untrained, data, [0, 1])
    assert list(path) == ["share", "id_accuracy", "learned"]
    assert path["learned"].tolist() == [True, False]


def test_an_lstm_gets_the_same_checks():
    lstm = wb.build_lstm(1, 8)
    lstm.task = wb.tasks.agreement
    with pytest.raises(wb.WorkbenchError, match="needs d_vocab"):
        wb.predict(lstm, ["the cat sleeps"])
    lstm.task, lstm.unembed.bias.data[0] = wb.tasks.brackets, np.nan
    with pytest.raises(wb.WorkbenchError, match="unembed.bias holds NaN"):
        wb.predict(lstm, ["()"])
