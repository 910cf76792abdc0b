"""Models that are easy to misread, against what transformers and peft themselves answer."""

import shutil

import numpy as np
import peft
import pytest
import torch
from tiny_bases import (
    ARCHITECTURES,
    END,
    PAD,
    START,
    framed_encoder,
    texts,
    tiny_base,
    tiny_model,
    tiny_tokenizer,
)
from tokenizers import processors
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import workbench as wb
from workbench.models.export import save_classifier
from workbench.models.loading import read_merged
from workbench.models.pretrained import find_base

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::peft.utils.PeftWarning")
TEXTS = [f"good {END} food", f"bad{END}", f"{START}good{PAD}", END, PAD + PAD, *texts(3)]
PAIRS = [("good", "bad food"), (f"good{END}", f"{END} bad"), ("good", END), (f"bad{END}", "")]
N_TOKENS = len(tiny_tokenizer("gpt2"))
FRAMES = {
    "bare": ("$A", "$A $B"),
    "start": (f"{START} $A", f"{START} $A {START} $B"),
    "end": (f"$A {END}", f"$A {END} $B {END}"),
}


def classifier(architecture="gpt2", **settings):
    return tiny_model(architecture, AutoModelForSequenceClassification, **settings)


def framed_tokenizer(single, pair):
    tokenizer = tiny_tokenizer("gpt2")
    tokenizer.pad_token = END
    marks = [(END, 0), (START, 1)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(single, pair, marks)
    return tokenizer


@torch.no_grad()
def assert_same(ours, model, tokenizer, examples=TEXTS):
    """Each example goes to transformers alone, as it must where the config names no padding."""
    rows = [torch.tensor(tokenizer([example]).input_ids) for example in examples]
    expected = torch.cat([model(input_ids=row).logits for row in rows]).softmax(1)
    np.testing.assert_allclose(wb.probabilities(ours, examples), expected, atol=1e-4)


def test_the_true_class_is_found_by_name_wherever_it_stands():
    model = classifier(id2label={0: "positive", 1: "negative"})
    tokenizer = tiny_tokenizer("gpt2")
    ours = wb.from_transformers(model, tokenizer)
    logits = model(**tokenizer("good food", return_tensors="pt")).logits[0].detach()
    assert abs(logits[0] - logits[1]) > 0.1
    for of in None, True, "positive":
        predicted = wb.predict(ours, ["good food"], of=of)
        np.testing.assert_allclose(predicted, logits.softmax(0)[:1], atol=1e-5)
        margin = float(logits[0] - logits[1])
        assert float(wb.margins(ours, ["good food"], of=of)) == pytest.approx(margin, abs=1e-4)
        parts = wb.attribute(ours, ["good food"], of=of)
        assert parts.to_numpy().sum() == pytest.approx(margin, abs=1e-3)


def test_twelve_classes_under_keys_that_are_text_keep_their_columns():
    names = [f"class {n}" for n in range(12)]
    model = classifier(id2label=dict(enumerate(names)))
    model.config.id2label = {key: names[int(key)] for key in sorted(map(str, range(12)))}
    tokenizer = tiny_tokenizer("gpt2")
    ours = wb.from_transformers(model, tokenizer)
    assert list(wb.probabilities(ours, TEXTS).columns) == names
    assert_same(ours, model, tokenizer)


@pytest.mark.parametrize("pad_token_id", [None, 0, 2])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_special_tokens_in_a_text_or_a_pair_are_read_as_transformers_reads_them(
    architecture, pad_token_id
):
    model = classifier(architecture, pad_token_id=pad_token_id)
    for single, pair in FRAMES.values():
        tokenizer = framed_tokenizer(single, pair)
        ours = wb.from_transformers(model, tokenizer)
        for examples in TEXTS, PAIRS:
            assert_same(ours, model, tokenizer, examples)
            pieces = ours.task.alphabet
            lengths = [len(pieces.token_labels(example)) for example in examples]
            assert lengths == pieces.batch(examples).lengths.tolist()


def test_a_tokenizer_that_frames_only_single_texts_reads_those_and_refuses_pairs():
    model = classifier()
    tokenizer = framed_tokenizer(f"{START} $A {END}", None)
    ours = wb.from_transformers(model, tokenizer)
    assert_same(ours, model, tokenizer)
    with pytest.raises(wb.WorkbenchError, match="is a pair, for which"):
        wb.probabilities(ours, PAIRS)


def test_an_encoder_finds_a_pairs_second_text_from_bare_tokens(tmp_path):
    model = wb.from_transformers(framed_encoder(tmp_path))
    for examples in [("good food", "very bad"), ("bad", "the food was not good")], texts(3):
        torch.testing.assert_close(model(model.to_tokens(examples)), model(examples))


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("gpt_neox", {"attention_bias": False}),
        ("llama", {"attention_bias": True}),
        ("llama", {"attention_bias": True, "num_key_value_heads": 4}),
    ],
)
def test_attention_may_have_biases_or_lack_them(architecture, settings):
    model = classifier(architecture, **settings)
    tokenizer = tiny_tokenizer("gpt2")
    assert_same(wb.from_transformers(model, tokenizer), model, tokenizer)


def test_biases_in_a_gated_mlp_are_refused_by_name():
    with pytest.raises(wb.WorkbenchError, match="gated MLPs have biases"):
        wb.from_transformers(classifier("llama", mlp_bias=True), tiny_tokenizer("gpt2"))


def adapted(base, folder, adds_pad=False, **lora):
    """A peft classifier of three classes whose trained weights have moved, saved in `folder`."""
    tokenizer = AutoTokenizer.from_pretrained(base)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_pretrained(
            base, num_labels=3, ignore_mismatched_sizes=True
        )
        if adds_pad:
            tokenizer.add_special_tokens({"pad_token": "<new pad>"})
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            model.config.pad_token_id = tokenizer.pad_token_id
            assert model.config.vocab_size == N_TOKENS + 1
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, **lora))
        for parameter in model.eval().parameters():
            if parameter.requires_grad:
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"layer_replication": [(0, 2), (1, 3)]}),
        ("llama", {"init_lora_weights": "pissa"}),
        ("llama", {"lora_bias": True}),
        ("qwen2", {"lora_bias": True, "target_modules": ["k_proj", "o_proj"]}),
        ("gpt2", {"lora_bias": True}),
        ("gpt2", {"adds_pad": True}),
        ("llama", {"adds_pad": True}),
    ],
)
def test_a_peft_folder_answers_as_the_unmerged_model(architecture, options, tmp_path):
    base = tiny_base(tmp_path / "base", architecture, vocab_size=N_TOKENS)
    model, tokenizer = adapted(base, tmp_path / "tuned", **options)
    for source in model, tmp_path / "tuned":
        ours = wb.from_transformers(source, tokenizer if source is model else None)
        assert_same(ours, model, tokenizer)
    assert find_base(tmp_path / "tuned").n_layers == ours.cfg.n_layers


def test_adapters_may_sit_on_a_classifier_of_other_classes(tmp_path):
    base = tiny_base(tmp_path / "base", kind=AutoModelForSequenceClassification, num_labels=5)
    model, tokenizer = adapted(base, tmp_path / "tuned")
    assert_same(wb.from_transformers(tmp_path / "tuned"), model, tokenizer)


def test_a_config_beside_the_adapters_names_the_classes_and_the_kind_of_head(tmp_path):
    folder = tmp_path / "tuned"
    base = tiny_base(tmp_path / "base", vocab_size=N_TOKENS)
    model, tokenizer = adapted(base, folder, adds_pad=True)
    model.config.id2label = {0: "low", 1: "mid", 2: "high"}
    model.config.save_pretrained(folder)
    ours = wb.from_transformers(folder)
    assert ours.task.classes == ("low", "mid", "high")
    assert_same(ours, model, tokenizer, [*TEXTS, "good<new pad>"])
    model.config.problem_type = "regression"
    model.config.save_pretrained(folder)
    with pytest.raises(wb.WorkbenchError, match="must choose one"):
        wb.from_transformers(folder)


def test_adapters_go_on_the_revision_that_they_name(tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--someone--tiny"
    commits = {"old": "a" * 40, "main": "b" * 40}
    (repository / "refs").mkdir(parents=True)
    for seed, (revision, commit) in enumerate(commits.items()):
        tiny_base(repository / "snapshots" / commit, seed=seed)
        (repository / "refs" / revision).write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    base = shutil.copytree(repository / "snapshots" / commits["old"], tmp_path / "base")
    model, tokenizer = adapted(base, tmp_path / "tuned", revision="old")
    model.peft_config["default"].base_model_name_or_path = "someone/tiny"
    model.peft_config["default"].save_pretrained(tmp_path / "tuned")
    assert_same(wb.from_transformers(tmp_path / "tuned"), model, tokenizer)


def test_a_random_start_that_was_not_saved_is_refused(tmp_path):
    base = tiny_base(tmp_path / "base", "llama")
    model, tokenizer = adapted(base, tmp_path / "tuned", init_lora_weights="pissa_niter_1")
    with pytest.raises(wb.WorkbenchError, match="pissa_niter_1.*Give the trained model"):
        wb.from_transformers(tmp_path / "tuned")
    assert_same(wb.from_transformers(model, tokenizer), model, tokenizer)


def test_a_bias_that_transformers_would_drop_is_not_saved_in_silence(tmp_path):
    base = tiny_base(tmp_path / "base", "qwen2")
    _, tokenizer = adapted(base, tmp_path / "tuned", lora_bias=True, target_modules=["o_proj"])
    with pytest.raises(wb.WorkbenchError, match="no place for .*o_proj.bias"):
        save_classifier(read_merged(tmp_path / "tuned"), tokenizer, 64, tmp_path)
