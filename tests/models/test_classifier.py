"""`from_transformers`, against the model that it was given."""

import copy
import sys
from functools import partial

import numpy as np
import peft
import pytest
import torch
import transformers
from tiny_bases import ARCHITECTURES, END, PAD, texts, tiny_base, tiny_model, tiny_tokenizer
from tokenizers import processors
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import workbench as wb
from workbench.models.classifier import from_transformers

STRINGS = ["  Good   food,\nbad service ", "🙂", *texts(6)]
CLASSES = ("pos", "neg", "mixed")
classifier = partial(
    tiny_model, kind=AutoModelForSequenceClassification, id2label=dict(enumerate(CLASSES))
)


@torch.no_grad()
def assert_same(ours, model, tokenizer):
    theirs = torch.cat([model(**tokenizer(s, return_tensors="pt")).logits for s in STRINGS])
    tokens = wb.tokenize(STRINGS, ours.task)
    torch.testing.assert_close(
        wb.at_eos(ours(tokens), tokens, ours.task), theirs, atol=1e-4, rtol=0
    )
    np.testing.assert_allclose(wb.probabilities(ours, STRINGS), theirs.softmax(1), atol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_folder_and_a_model_give_the_same_logits(architecture, tmp_path):
    model = classifier(architecture, pad_token_id=2)
    model.save_pretrained(tmp_path), tiny_tokenizer(architecture).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for ours in from_transformers(tmp_path), from_transformers(model.train(), tokenizer):
        assert ours.task.classes == CLASSES and not ours.task.has_rules
        assert_same(ours, copy.deepcopy(model).eval(), tokenizer)
    assert model.training


@pytest.mark.parametrize(("pad", "closing"), [(END, ()), (PAD, (0,)), (None, (0,))])
def test_a_closing_mark_is_read_unless_it_is_also_the_padding(pad, closing):
    tokenizer = tiny_tokenizer("gpt2")
    tokenizer.pad_token = pad
    frame = processors.TemplateProcessing(f"$A {END}", None, [(END, 0)])
    tokenizer.backend_tokenizer.post_processor = frame
    model = classifier(pad_token_id=tokenizer.pad_token_id)
    ours = from_transformers(model, tokenizer)
    assert ours.task.alphabet.closing == closing
    assert_same(ours, model, tokenizer)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_pefts_adapters_are_merged(architecture, tmp_path, monkeypatch):
    base = tiny_base(tmp_path / "base", architecture)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
        lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
        model, tokenizer = peft.get_peft_model(model, lora), AutoTokenizer.from_pretrained(base)
        for parameter in (p for p in model.eval().parameters() if p.requires_grad):
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "tuned")
    before = copy.deepcopy(model.state_dict())
    for source in model, tmp_path / "tuned":
        assert_same(from_transformers(source, classes=CLASSES), model, tokenizer)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(wb.WorkbenchError, match="pip install peft"):
        from_transformers(tmp_path / "tuned")


def test_the_true_class_is_the_one_so_named_and_keys_may_be_text():
    model = classifier(id2label={0: "positive", 1: "negative"})
    ours = from_transformers(model, tiny_tokenizer("gpt2"))
    positive = wb.probabilities(ours, STRINGS)["positive"]
    for of in None, True, "yes", "positive":
        np.testing.assert_allclose(wb.predict(ours, STRINGS, of=of), positive, atol=1e-6)
    names = [f"class {n}" for n in range(12)]
    model = classifier(id2label=dict(enumerate(names)))
    model.config.id2label = {str(n): name for n, name in enumerate(names)}
    assert list(from_transformers(model, tiny_tokenizer("gpt2")).task.classes) == names


def test_what_is_no_classifier_is_refused(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
    bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    prompt = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    for source, message in [
        (bert, "pass its tokenizer="),
        (tiny_base(tmp_path), "is not a classifier"),
        (tiny_model(), "not a sequence classifier"),
        (peft.get_peft_model(classifier(), prompt), "cannot be merged"),
        (classifier(problem_type="multi_label_classification"), "must choose one"),
        (classifier(), "pass its tokenizer="),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            from_transformers(source)
    with pytest.raises(wb.WorkbenchError, match="Give 3 different names"):
        from_transformers(classifier(), tiny_tokenizer("gpt2"), ["a", "b"])
