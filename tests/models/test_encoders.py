"""Encoders with hook points, against transformers itself."""

import copy
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from tiny_bases import ENCODERS, N_CTX, N_HEADS, N_LAYERS, framed_encoder, texts, tiny_encoder

import workbench as wb
from workbench.models.attending import family_of, layers_of

TEXTS = [*texts(12), "", "good [SEP] bad [PAD] food [CLS]", "Very  good!\n", "bad food " * N_CTX]
PAIRS = [
    *pairwise(TEXTS[:12]),
    ("good [SEP] food", "bad [SEP]"),
    ("good " * N_CTX, "bad food"),
    ("not bad", "good " * N_CTX),
    ("good " * N_CTX, "bad " * (N_CTX - 1)),
    ("good " * 40, "bad " * 40),
]
KINDS = {name: (name, {}) for name in ENCODERS}
KINDS["modernbert, mean"] = "modernbert", {"classifier_pooling": "mean"}


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    architecture, settings = KINDS[request.param]
    return framed_encoder(tmp_path_factory.mktemp("encoder"), architecture, "abc", **settings)


@pytest.fixture(scope="module")
def model(folder):
    return wb.from_transformers(folder)


def plain(folder):
    kind = transformers.AutoModelForSequenceClassification
    return kind.from_pretrained(folder, attn_implementation="eager")


def padded(folder, model, examples):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"padding": True, "truncation": True, "max_length": model.cfg.n_ctx}
    return tokenizer(examples, return_tensors="pt", **options)


@pytest.mark.parametrize("examples", [TEXTS, PAIRS])
@torch.no_grad()
def test_answers_are_those_of_transformers(folder, model, examples):
    inputs = padded(folder, model, examples)
    expected = plain(folder)(**inputs).logits
    assert expected.std(0).min() > 0.01
    torch.testing.assert_close(model(**inputs), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model(examples), expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(wb.probabilities(model, examples), expected.softmax(1), atol=1e-4)
    np.testing.assert_allclose(wb.probabilities(folder, examples), expected.softmax(1), atol=1e-4)


@torch.no_grad()
def test_the_cache_holds_transformers_own_activations(folder, model):
    inputs = padded(folder, model, PAIRS[:4])
    expected = plain(folder)(**inputs, output_attentions=True, output_hidden_states=True)
    _, cache = model.run_with_cache(PAIRS[:4])
    is_real = inputs["attention_mask"].bool()
    assert cache.keys() == model.hook_dict.keys()
    for layer in range(N_LAYERS):
        ours, theirs = cache["pattern", layer], expected.attentions[layer]
        torch.testing.assert_close(ours.transpose(1, 2)[is_real], theirs.transpose(1, 2)[is_real])
        ours, theirs = cache["resid_pre", layer], expected.hidden_states[layer]
        torch.testing.assert_close(ours[is_real], theirs[is_real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("mode", ["zero", "uniform"])
@torch.no_grad()
def test_an_ablation_is_the_same_edit_made_by_hand(folder, model, mode):
    edited = plain(folder)
    layer = layers_of(edited)[1]
    paths = family_of(edited).projections
    head = slice(2 * model.cfg.d_head, 3 * model.cfg.d_head)
    if mode == "zero":
        layer.get_submodule(paths["O"]).weight[:, head] = 0
    else:
        for weight in layer.get_submodule(paths.get("Q") or paths["QKV"]).parameters():
            weight[head] = 0
    inputs = padded(folder, model, PAIRS)
    expected = edited(**inputs).logits
    assert (model(PAIRS) - expected).abs().max() > 1e-3
    with wb.ablate(model, [(1, 2)], mode):
        torch.testing.assert_close(model(**inputs), expected, atol=1e-4, rtol=0)
        np.testing.assert_allclose(wb.probabilities(model, PAIRS), expected.softmax(1), atol=1e-4)


def test_a_mean_of_one_text_changes_nothing_on_it_and_much_on_another(model):
    one, other = "the food was good", "not very bad and not very good"
    before = wb.margins(model, [one, other], of="a").tolist()
    with wb.ablate(model, mode="mean", reference=[one]):
        after = wb.margins(model, [one, other], of="a").tolist()
        patterns = wb.attention_patterns(model, other)
    assert after[0] == pytest.approx(before[0], abs=1e-4) and abs(after[1] - before[1]) > 1e-3
    torch.testing.assert_close(patterns.sum(-1), torch.ones(patterns.shape[:-1]))


@pytest.mark.parametrize("component", ["resid_pre", "resid_mid", "resid_post"])
def test_patching_a_whole_stream_gives_the_sources_answer(model, component):
    source, target = ("good food", "the service"), ("bad food", "very good")
    with wb.intervene(model, wb.Patch(source, component, 1)):
        patched = wb.margins(model, [target], of="a")
    torch.testing.assert_close(patched, wb.margins(model, [source], of="a"), atol=1e-4, rtol=0)


def test_a_patching_map_is_one_patch_after_another(model):
    table = wb.patching_map(model, "good food", "bad food", of="b")
    assert list(table.target_token[:4]) == ["[CLS]", "bad", " food", "[SEP]"]
    row = table.loc[table.change.abs().idxmax()]
    patch = wb.Patch("good food", "z", row.layer, head=row["head"], positions=row.position)
    with wb.intervene(model, patch):
        assert wb.margins(model, ["bad food"], of="b").item() == pytest.approx(row.margin, abs=1e-4)


def test_attention_is_read_and_set_where_the_model_answers(model):
    pair = "the food", "was good"
    patterns = wb.attention_patterns(model, pair)
    is_mean = model.task.alphabet.readout == "mean"
    expected = patterns.mean(2) if is_mean else patterns[:, :, 0]
    torch.testing.assert_close(wb.eos_attention(model, [pair])[0], expected)
    praise = wb.HeadType.of_words("praise", ["good"])
    with wb.intervene(model, wb.Focus([(2, 1)], praise.favoured)):
        assert wb.eos_attention(model, [pair])[0, 2, 1, -2] == pytest.approx(1)
        scores = wb.head_scores(model, [pair], praise)
    assert len(scores) == N_LAYERS * N_HEADS and scores.praise.idxmax() == 2 * N_HEADS + 1


def test_a_components_effect_is_what_removing_it_does(model):
    table = wb.attribute(model, TEXTS[:3], of="c")
    with wb.ablate(model, [(1, 3)], "zero"):
        without = wb.margins(model, TEXTS[:3], of="c")
    np.testing.assert_allclose(
        table.L1H3, wb.margins(model, TEXTS[:3], of="c") - without, atol=1e-5
    )


@torch.no_grad()
def test_copies_and_exports_answer_alike(model, tmp_path):
    expected = model(PAIRS)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        torch.testing.assert_close(twin(PAIRS), expected)
    classify = transformers.pipeline("text-classification", str(wb.export_model(model, tmp_path)))
    answers = classify([{"text": a, "text_pair": b} for a, b in PAIRS], truncation=True)
    assert [answer["label"] for answer in answers] == ["abc"[n] for n in expected.argmax(1)]
    scores = [answer["score"] for answer in answers]
    np.testing.assert_allclose(scores, expected.softmax(1).max(1).values, atol=1e-4)


@pytest.mark.parametrize("architecture", ["deberta-v2", "mpnet"])
def test_an_architecture_without_hooks_is_refused_by_name_and_still_answers(architecture, tmp_path):
    folder = tiny_encoder(tmp_path, architecture)
    with pytest.raises(wb.WorkbenchError, match=f"is a {architecture} model.*still be audited"):
        wb.from_transformers(folder)
    assert list(wb.attribute(folder, ["good food"], by="word").word) == ["good", "food"]


def test_a_words_effect_is_what_leaving_it_out_does(model):
    table = wb.attribute(model, [("The food isn't bad, not very", "good!!")], of="b", by="word")
    assert list(table.word) == ["The", "food", "isn't", "bad", ",", "not", "very", "good", "!!"]
    by_hand = {
        "The": ("food isn't bad, not very", "good!!"),
        "bad": ("The food isn't, not very", "good!!"),
        ",": ("The food isn't bad not very", "good!!"),
        "!!": ("The food isn't bad, not very", "good"),
    }
    whole, *shortened = wb.margins(model, [table.string[0], *by_hand.values()], of="b").tolist()
    effects = table.set_index("word").effect[list(by_hand)]
    np.testing.assert_allclose(effects, whole - np.array(shortened), atol=1e-5)


def test_a_function_has_words_too():
    def classify(strings):
        return [0.9 if "好" in string else 0.2 for string in strings]

    table = wb.attribute(classify, ["菜很好吃"], by="word")
    assert list(table.word[table.effect > 0]) == ["好"]
    assert list(table.without.round(2)) == [0.9, 0.9, 0.2, 0.9]


def test_classes_in_a_set_are_refused_since_they_have_no_order(tmp_path):
    """It runs in a process of its own, since here the tests' type checker refuses a set first."""
    folder = framed_encoder(tmp_path, classes="ab")
    code = "import sys, workbench; workbench.from_transformers(sys.argv[1], classes={'a', 'b'})"
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True)
    assert "WorkbenchError: `classes` is a set" in done.stderr
