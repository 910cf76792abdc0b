import re

import pytest
import torch
from conftest import sharpen
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

import workbench as wb
from workbench.models.fold import folded

LETTERS = wb.Task("letters", list("BOS é"), 6, {"a": bool, "b": bool})


@pytest.mark.parametrize(
    ("task", "texts", "fold"),
    [
        ("brackets", ["", "(()", ")(" * 20], False),
        ("agreement", ["the cat sleeps", wb.tasks.agreement.example], True),
        (LETTERS, ["BOS", " é S "], False),
    ],
)
def test_an_export_loads_with_the_auto_classes_and_gives_our_logits(task, texts, fold, tmp_path):
    model = sharpen(wb.build_model(2, 4, d_model=16, task=task))
    model = folded(model) if fold else model
    folder = wb.export_model(model, tmp_path / "modèle" / "one")
    assert {path.suffix for path in folder.iterdir()} == {".json", ".md", ".safetensors"}

    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch, tokens = tokenizer(texts, padding=True, return_tensors="pt"), model.to_tokens(texts)
    assert torch.equal(batch["input_ids"], tokens)
    assert tokenizer.batch_decode(tokens, skip_special_tokens=True) == texts

    logits = model(tokens)
    classifier = AutoModelForSequenceClassification.from_pretrained(folder)
    with pytest.raises(IndexError):
        classifier(**tokenizer("x", return_tensors="pt"))
    torch.testing.assert_close(classifier(**batch).logits, wb.at_eos(logits, tokens))
    torch.testing.assert_close(
        AutoModelForCausalLM.from_pretrained(folder)(tokens)[0][..., :2], logits
    )


def test_the_code_in_an_exports_readme_is_right_for_left_padding(model, tmp_path):
    folder, strings = wb.export_model(model, tmp_path), ["()", "(())(("]
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    names = {"folder": folder, "strings": strings}
    exec(code.replace("padding=True", "padding=True, padding_side='left'"), names)
    assert names["batch"]["input_ids"][0, 0] == 1
    torch.testing.assert_close(names["logits"].diff()[:, 0], wb.margins(model, strings))


def test_an_export_can_be_repeated_after_a_full_disk_or_a_kill(model, tmp_path, monkeypatch):
    def full(*_):
        raise Exception("No space left on device (os error 28)")  # As tokenizers raises it.

    with monkeypatch.context() as patch, pytest.raises(wb.WorkbenchError, match="No space left"):
        patch.setattr(PreTrainedTokenizerFast, "save_pretrained", full)
        wb.export_model(model, tmp_path)
    assert not list(tmp_path.iterdir())
    whole = {file.name: file.read_bytes() for file in wb.export_model(model, tmp_path).iterdir()}
    (tmp_path / ".export-draft").mkdir()
    (tmp_path / "config.json").rename(tmp_path / ".export-draft" / "config.json")
    (tmp_path / "model.safetensors").write_text("of another model")
    assert {f.name: f.read_bytes() for f in wb.export_model(model, tmp_path).iterdir()} == whole
    with pytest.raises(wb.WorkbenchError, match="not empty"):
        wb.export_model(model, tmp_path)


def test_a_refused_export_writes_and_replaces_nothing(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path, message in [(tmp_path, "not empty"), (tmp_path / "notes.txt", "Cannot export")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.export_model(model, path)
    with pytest.raises(wb.WorkbenchError, match="an LSTM has none"):
        wb.export_model(wb.build_lstm(1, 8), tmp_path / "new")
    with wb.ablate(model), pytest.raises(wb.WorkbenchError, match="a hook is attached"):
        wb.export_model(model, tmp_path / "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
