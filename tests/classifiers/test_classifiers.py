"""Every kind of classifier gives its own probabilities, under the table's classes."""

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from planted import audit, put, table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from tiny_bases import texts, tiny_encoder, tiny_model, tiny_tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import workbench as wb
from workbench.classifiers.lookup import as_classifier, name_of
from workbench.classifiers.matching import Matched
from workbench.classifiers.panel import Panel

CLASSES = ("bad", "good")
TEXTS = ["good </s> food", "🙂", " ".join(["very bad"] * 200), *texts(20)]


def matched(model, classes=CLASSES, column_names=None):
    return Matched("it", as_classifier(model, classes), classes, column_names)


@torch.no_grad()
def one_at_a_time(model, tokenizer, limit):
    encoded = (tokenizer(t, truncation=True, max_length=limit, return_tensors="pt") for t in TEXTS)
    return torch.cat([model(**inputs).logits for inputs in encoded]).softmax(1).numpy()


@pytest.mark.parametrize(
    ("architecture", "limit"), [("bert", 64), ("distilbert", 64), ("roberta", 61), ("gpt2", 64)]
)
def test_a_folder_a_model_and_a_pipeline_answer_as_transformers_does(tmp_path, architecture, limit):
    pad = None if architecture == "gpt2" else 2
    names = {0: "Good", 1: "BAD"}
    folder = tiny_encoder(tmp_path, architecture, id2label=names, pad_token_id=pad)
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    expected = one_at_a_time(model, tokenizer, limit)[:, ::-1]
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer)
    model.train()
    for source in folder, model, pipeline:
        ours = matched(source)
        np.testing.assert_allclose(Panel([ours], 2).probabilities(TEXTS)[0], expected, atol=1e-5)
        assert ours.classifier.count_cut(TEXTS) == 1 and name_of(source) == tmp_path.name
    assert model.training


def test_peft_loads_an_encoders_adapters_and_their_class_names(tmp_path):
    base = tiny_encoder(tmp_path / "base", "distilbert", kind=transformers.AutoModel)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        names = dict(enumerate("cab"))
        model = AutoModelForSequenceClassification.from_pretrained(base, id2label=names)
        targets = {"target_modules": ["q_lin", "v_lin"], "init_lora_weights": False}
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", **targets)).eval()
    model.save_pretrained(tmp_path / "tuned"), model.config.save_pretrained(tmp_path / "tuned")
    expected = one_at_a_time(model, AutoTokenizer.from_pretrained(base), 64)[:, [1, 2, 0]]
    for source in model, tmp_path / "tuned":
        ours = matched(source, tuple("abc")).probabilities(TEXTS)
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_what_does_not_choose_one_class_is_refused(tmp_path):
    tagger = tiny_encoder(tmp_path / "tags", kind=transformers.AutoModelForTokenClassification)
    for source, message in [
        (tiny_encoder(tmp_path / "bare", kind=transformers.AutoModel), "no trained head"),
        (tiny_encoder(tmp_path / "score", num_labels=1), "must choose one"),
        (tiny_encoder(tmp_path / "three", num_labels=3), "it has 3 classes"),
        (transformers.AutoModelForTokenClassification.from_pretrained(tagger), "a whole text"),
        (transformers.pipeline("token-classification", tagger), "no text-classification"),
        (LogisticRegression(), "not a fitted classifier"),
        (3, "Expected a classifier"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            matched(source).probabilities(["good food"])


def test_unnamed_classes_need_names_unless_the_table_numbers_them(tmp_path):
    folder, rows = tiny_encoder(tmp_path), table(put("zebra"), 100)
    with pytest.raises(wb.WorkbenchError, match="numbers and no names.*`classes=`"):
        audit(folder, rows)
    expected = matched(folder).probabilities(TEXTS)
    np.testing.assert_allclose(
        audit(folder, rows, classes=["good", "bad"]).said(TEXTS)[0], expected[:, ::-1], atol=1e-6
    )
    numbered = rows.assign(label=(rows.label == "good").astype(int))
    np.testing.assert_allclose(audit(folder, numbered).said(TEXTS)[0], expected, atol=1e-6)
    with pytest.raises(wb.WorkbenchError, match="are not the table's"):
        audit(folder, rows, classes=["good", "ugly"])


def test_an_estimators_classes_are_matched_by_name_and_a_swapped_array_is_refused():
    """scikit-learn sorts capitals first, and a table's classes are sorted without letter case."""
    rows = table(put("zebra"), 900, n_classes=3)
    rows["label"] = ["Billing", "iOS", "Login"] * 300
    rows["text"] += " " + rows.label
    fitted = make_pipeline(CountVectorizer(), LogisticRegression()).fit(rows.text, rows.label)
    margins = make_pipeline(CountVectorizer(), LinearSVC()).fit(rows.text, rows.label)
    for model in fitted, fitted.predict_proba, margins:
        assert audit(model, rows).scores.id_accuracy[0] == 1
    bare = lambda strings: fitted.predict_proba(strings)  # noqa: E731
    with pytest.raises(wb.WorkbenchError, match="fit best as 'Billing', 'Login', 'iOS'"):
        audit(bare, rows)
    assert audit(bare, rows, classes=fitted.classes_).scores.id_accuracy[0] == 1


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        (("0", "1"), (1, 0)),
        (("no", "yes"), (True, False)),
        (("neg", "pos"), ("POSITIVE", "NEGATIVE")),
    ],
)
def test_a_data_frames_columns_are_taken_by_name(classes, columns):
    function = lambda strings: pd.DataFrame(dict(zip(columns, ([0.9], [0.1]), strict=True)))  # noqa: E731
    assert matched(function, classes).probabilities(["a"])[0] == pytest.approx([0.1, 0.9])


def test_texts_past_any_context_are_read_cut_and_counted(tmp_path):
    rows = table(put("zebra"), 100)[["text", "label"]].assign(split=["id"] * 20 + ["train"] * 80)
    rows.loc[[0, 1, 50], "text"] += " very bad" * 1_000
    rows.to_csv(tmp_path / "long.csv", index=False)
    sizes = {"max_position_embeddings": 128, "id2label": dict(enumerate(CLASSES))}
    model = tiny_model(kind=AutoModelForSequenceClassification, **sizes)
    hooked = wb.from_transformers(model, tiny_tokenizer("gpt2"))
    data = wb.read_dataset(tmp_path / "long.csv")
    result = wb.audit(hooked, data=data, meanings=None, progress=False)
    assert result.scores.n_cut[0] == 2 and "2 had to be cut" in result.summary
    assert data.train.tokens.shape[1] <= 1_024  # As a sweep from scratch would read them.


def test_an_empty_dict_is_refused():
    with pytest.raises(wb.WorkbenchError, match="nothing to audit"):
        audit({}, table(put("zebra"), 100))


def test_classes_may_not_contradict_a_models_own_names():
    function = lambda strings: pd.DataFrame({"bad": [0.9], "good": [0.1]})  # noqa: E731
    with pytest.raises(wb.WorkbenchError, match="contradicts its own names"):
        matched(function, column_names=["good", "bad"]).probabilities(["a"])


def test_a_function_may_give_numbered_classes():
    for classes in ("1", "2"), ("0", "1", "2"):
        answers = matched(lambda strings: [2, 1], classes).probabilities(["a", "b"]).argmax(1)
        assert [classes[place] for place in answers] == ["2", "1"]


def test_a_swap_is_seen_even_with_few_id_rows():
    with pytest.raises(wb.WorkbenchError, match="better in another order"):
        audit(lambda strings: ["zebra" not in s for s in strings], table(put("zebra"), 100))
