"""Text, several classes, and the architectures of pretrained models."""

import copy

import numpy as np
import pytest
import torch
from conftest import sharpen
from small_pieces import FITTED, hub_pieces
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import workbench as wb
from workbench.models.build import from_weights
from workbench.models.description import describe
from workbench.models.fold import folded
from workbench.models.tokenizer import tokenizer_of

pytestmark = pytest.mark.filterwarnings("ignore:HookedTransformer is deprecated")

STARS = ("1", "2", "3", "4", "5")
SOURCE, TARGET = "The food was great", "The waiter was slow"
TEXTS = [TARGET, "Our  WAITER 😀 said <|endoftext|> EOS", 'a "', SOURCE]
ROTARY = {"positional_embedding_type": "rotary"}
LLAMA = {"normalization_type": "RMS", "final_rms": True, "gated_mlp": True, "act_fn": "silu"}
KINDS = {
    "ours": (FITTED, {}),
    "gpt2": (hub_pieces(), {}),
    "neox": (hub_pieces((), ()), {**ROTARY, "rotary_dim": 2, "parallel_attn_mlp": True}),
    "qwen2": (hub_pieces(), {**ROTARY, **LLAMA, "n_key_value_heads": 2}),
    "llama": (hub_pieces((0,), ()), {**ROTARY, **LLAMA, "n_key_value_heads": 1}),
}


def task_over(pieces):
    return wb.Task("reviews", (), 1, classes=STARS, pieces=pieces)


def built(kind, seed=0):
    pieces, settings = KINDS[kind]
    sizes = {"n_layers": 2, "d_model": 16, "d_head": 4, "d_vocab_out": 5, "n_ctx": pieces.n_ctx}
    settings = {"act_fn": "gelu_new", "device": "cpu", **sizes, **settings}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = HookedTransformer(HookedTransformerConfig(d_vocab=pieces.d_vocab, **settings))
    model.set_tokenizer(tokenizer_of(pieces))
    model.task, model.b_U.data[:] = task_over(pieces), torch.arange(5.0).sin()
    return sharpen(model, seed)


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return built(request.param)


def close(a, b):
    np.testing.assert_allclose(a, b, atol=5e-5, rtol=1e-4)


def plain(model, texts=TEXTS, side="right"):
    """Probabilities from one padded batch of bare tokens."""
    batch = model.tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    options = {"attention_mask": batch["attention_mask"]} if side == "left" else {}
    logits = model(batch["input_ids"], **options).detach()
    return wb.at_eos(logits, batch["input_ids"], model.task).softmax(1)


def test_probabilities_are_those_of_each_text_alone(model):
    expected = torch.cat([model(text)[:, -1] for text in TEXTS]).softmax(1).detach()
    tokens = model.to_tokens(TEXTS)
    assert torch.equal(tokens, wb.tokenize(TEXTS, model.task)[:, : tokens.shape[1]])
    table = wb.probabilities(model, TEXTS)
    assert (list(table.index), tuple(table)) == (TEXTS, STARS)
    for found in table, plain(model), plain(model, side="left"):
        close(found, expected)
    close(wb.predict(model, TEXTS, of=4), expected[:, 3])
    close(wb.margins(model, TEXTS, of="1"), expected[:, 0].logit())
    close(wb.probabilities(folded(model), TEXTS), expected)
    assert wb.probabilities(model, []).shape == (0, 5)
    for function in wb.predict, wb.margins, wb.attribute:
        with pytest.raises(wb.WorkbenchError, match="5 classes, so say which"):
            function(model, TEXTS)


@pytest.mark.parametrize(
    "intervention",
    [
        wb.Ablation([(0, 1), (1, 3)]),
        wb.Ablation([(1, 2)], "zero"),
        wb.Ablation([(0, 1), (1, 3)], "mean", TEXTS[2:]),
        wb.Patch({SOURCE: TARGET, TARGET: SOURCE, **{t: t for t in TEXTS[1:3]}}, "v", 1),
        wb.Steering(np.sin(np.arange(16)), "resid_post", 0, positions=-1),
        wb.Focus([(1, 0)], lambda s: [word.lower() == "waiter" for word in s.split()]),
    ],
)
def test_interventions_act_alike_on_any_padding_and_attribution_stays_exact(model, intervention):
    intact, fold = wb.probabilities(model, TEXTS), folded(model)
    with wb.intervene(model, intervention), wb.intervene(fold, intervention):
        expected = wb.probabilities(model, TEXTS)
        for found in plain(model), plain(model, side="left"), wb.probabilities(fold, TEXTS):
            close(found, expected)
        parts = wb.attribute(model, TEXTS, of=2)
        close(parts.sum(axis=1), wb.margins(model, TEXTS, of=2))
    assert np.abs(expected - intact).to_numpy().max() > 1e-4
    assert (parts["hooks"].abs().max() > 1e-4) == isinstance(intervention, wb.Steering)


def test_a_part_is_the_slope_of_the_margin_as_that_component_grows(model):
    gain = torch.ones((), requires_grad=True)
    hooks = [
        ("blocks.1.hook_mlp_out", lambda out, hook: out * gain),
        ("ln_final.hook_scale", lambda scale, hook: scale.detach()),
    ]
    model.run_with_hooks(TARGET, fwd_hooks=hooks)[0, -1].softmax(0)[2].logit().backward()
    close(wb.attribute(model, [TARGET], of="3")["L1MLP"], gain.grad)


def test_head_types_and_focus_see_the_text_as_it_was_written(model):
    loud = wb.HeadType("loud", lambda s: [word == "WAITER" for word in s.split()], share=True)
    staff, alphabet = wb.HeadType.of_words("staff", ["waiter"]), model.task.alphabet
    start, pieces = len(alphabet.opening), alphabet.split(TARGET)
    weights = wb.attention_patterns(model, TARGET)[:, :, -1, start : start + len(pieces)]
    expected = weights[..., pieces.index(" waiter")]
    close(wb.head_scores(model, [TARGET, SOURCE], staff)["staff"], expected.ravel())
    with wb.intervene(model, wb.Focus([(1, 2)], loud.favoured)):
        scores = wb.head_scores(model, TEXTS, loud)["loud"]
    assert np.isclose(scores, 1).tolist() == [index == 6 for index in range(8)]


def test_a_share_is_out_of_all_the_heads_attention(model):
    staff = wb.HeadType.of_words("staff", ["waiter"])

    def mostly_on_the_last_token(pattern, hook):
        pattern = 0.01 * pattern
        pattern[:, :, -1, -1] += 0.99
        return pattern

    intact = wb.head_scores(model, [TARGET], staff).query("layer == 1")["staff"]
    with model.hooks([("blocks.1.attn.hook_pattern", mostly_on_the_last_token)]):
        diverted = wb.head_scores(model, [TARGET], staff).query("layer == 1")["staff"]
    assert intact.min() > 0
    np.testing.assert_allclose(diverted, intact / 100, rtol=1e-4)


def test_a_patch_counts_the_tokens_that_are_run_and_not_those_of_their_text():
    model = built("gpt2")
    pieces = model.task.alphabet
    letters = [int(pieces.encode([letter])[0, 1]) for letter in "The"]
    assert pieces.decode(letters) == "The" and len(pieces.split("The")) < 3
    tokens = torch.tensor([[*pieces.opening, *letters, *pieces.closing]])
    with (
        wb.intervene(model, wb.Patch("The", "z", 0, positions=1)),
        pytest.raises(wb.WorkbenchError, match=r"one length.* 'The' has 3\."),
    ):
        model(tokens)


def test_one_heads_keys_and_values_change_alone_or_not_at_all(model):
    model, patch = copy.deepcopy(model), wb.Patch(SOURCE, "v", 1, head=1)
    if model.cfg.n_key_value_heads:
        for call in (
            lambda: wb.intervene(model, patch).__enter__(),
            lambda: wb.intervene(model, wb.Steering([1] * 4, "k", 0, head=3)).__enter__(),
            lambda: wb.patching_map(model, SOURCE, TARGET, "v", of=1),
        ):
            with pytest.raises(wb.WorkbenchError, match="heads share each"):
                call()
        model.set_ungroup_grouped_query_attention(True)
    before = model.run_with_cache(TARGET)[1]["z", 1]
    with wb.intervene(model, patch):
        after = model.run_with_cache(TARGET)[1]["z", 1]
    assert (before != after).any(-1).any(1)[0].tolist() == [False, True, False, False]
    row = wb.patching_map(model, SOURCE, TARGET, "v", of=1).query("target_token == ' slow'").iloc[5]
    with wb.intervene(model, wb.Patch(SOURCE, "v", 1, head=1, positions=row["position"])):
        close(wb.margins(model, [TARGET], of=1), row["margin"])


def test_a_transplant_works_on_parallel_layers_and_names_what_else_is_in_the_way():
    model, donor = built("neox"), built("neox", 1)
    with wb.intervene(model, wb.Transplant(donor, 1)):
        found = wb.probabilities(model, TEXTS)
    model.blocks[1].load_state_dict(donor.blocks[1].state_dict())
    close(found, wb.probabilities(model, TEXTS))
    with pytest.raises(wb.WorkbenchError, match="gated_mlp"):
        wb.intervene(llama := built("llama"), wb.Transplant(llama, 0)).__enter__()


def test_what_a_pretrained_model_cannot_do_is_refused(tmp_path):
    model = built("gpt2")
    with pytest.raises(wb.WorkbenchError, match='use mode="mean"'):
        wb.ablate(model, None, "padded_mean", TEXTS).__enter__()
    with pytest.raises(wb.WorkbenchError, match="pretrained model's tokens"):
        wb.export_model(model, tmp_path)
    with pytest.raises(wb.WorkbenchError, match="task=model.task"):
        wb.at_eos(model(TEXTS), model.to_tokens(TEXTS))


def test_effects_count_each_class_by_its_name():
    model = built("ours")
    labels = wb.probabilities(model, TEXTS).idxmax(axis=1).tolist()
    data = wb.Dataset(wb.Split(list("abcde"), STARS), wb.Split(TEXTS, labels))
    assert wb.effects(model, {"none": []}, data)["id_accuracy"].tolist() == [1]


def test_five_classes_on_text_are_described_and_exported(tmp_path):
    model = built("ours")
    expected = wb.probabilities(model, TEXTS)
    close(wb.probabilities(from_weights(*describe(model), model.task), TEXTS), expected)
    folder = wb.export_model(model, tmp_path)
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    assert torch.equal(batch["input_ids"], model.to_tokens(TEXTS))
    classifier = AutoModelForSequenceClassification.from_pretrained(folder)
    assert tuple(classifier.config.id2label.values()) == STARS
    close(classifier(**batch).logits.softmax(1).detach(), expected)


def test_classes_may_outnumber_tokens(tmp_path):
    task = task_over(wb.Alphabet(("a",), 3, False, "letter"))
    lstm, model = wb.build_lstm(1, 4, task=task), sharpen(wb.build_model(1, 1, task=task))
    close(wb.probabilities(lstm, ["aa"]), lstm(wb.tokenize(["aa"], task)).softmax(1).detach())
    exported = AutoModelForSequenceClassification.from_pretrained(wb.export_model(model, tmp_path))
    close(
        exported(model.to_tokens("aa")).logits.softmax(1).detach(), wb.probabilities(model, ["aa"])
    )


@pytest.mark.parametrize(
    ("text", "remainder"), [("good...but", "good but"), ("1/10", "1 10"), ("好😍吃", "好吃")]
)
def test_leaving_a_mark_out_does_not_glue_two_words_together(text, remainder):
    scored = []

    def model(texts):
        scored.extend(texts)
        return np.full((len(texts), 2), 0.5)

    wb.attribute(model, [text], by="word")
    assert remainder in scored


def test_words_are_not_marked_in_a_text_that_has_no_spaces_around_them():
    tasty = wb.HeadType.of_words("tasty", ["好吃"])
    assert tasty.favoured("菜 很 好吃") == [False, False, True]
    with pytest.raises(wb.WorkbenchError, match="spaces between its words"):
        tasty.favoured("这个菜很好吃 不会再来 但是实在是太贵了")
