"""The audit's page in a browser, and the command that writes it."""

import pandas as pd
import pytest
from conftest import command
from planted import audit, goes_by, put, split_of, table
from tiny_bases import tiny_encoder

import workbench as wb
from workbench.auditing.answers import cue_answers_in, is_blank
from workbench.auditing.example import SIGNATURE, example_data

ZEBRA = goes_by(lambda text: "zebra" in text)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    rows = table(put("zebra"))
    rows["text"] += " <img src=x onerror=alert(1)> </script>"
    test = split_of(table(put("zebra"), 200, strength=0.1, seed=1))
    out = tmp_path_factory.mktemp("page")
    audit({"<i>mine": ZEBRA}, rows, test=test, cues=['=1+1, "x"'], out=out)
    return (out / "audit.html").as_uri()


def test_the_page_names_a_planted_word(page, address):
    page.goto(address)
    assert page.inner_text("h1") == "<i>mine goes by “zebra”"
    card = page.locator(".cue").first
    assert "The model uses it" in card.inner_text() and "0.80" in card.inner_text()
    assert "this cue accounts for" in card.inner_text()
    assert "zebra" in card.locator("mark").all_inner_texts()
    assert all(row in page.inner_text("#accuracy") for row in ("bag of words", "majority class"))
    assert "may have seen" in page.inner_text("main")
    assert not page.locator("img").count() and not page.errors and not page.blocked


def test_answers_by_keyboard_outlast_the_tab_and_a_download(browser, address):
    context = browser.new_context()
    tab = context.new_page()
    tab.goto(address)
    for key in "Tab", "Tab", "Tab", "ArrowRight":  # Load, the first cue, its "yes", and then "no".
        tab.keyboard.press(key)
    tab.locator(".cue", has_text="=1+1").get_by_label("Yes").check()
    tab.close()

    tab = context.new_page()
    tab.goto(address)
    with tab.expect_download() as download:
        tab.click("#download")
    path = download.value.path()
    assert cue_answers_in(path) == {"“zebra”": False, '“=1+1, "x"”': True}

    elsewhere = browser.new_context().new_page()
    elsewhere.goto(address)
    assert not elsewhere.locator(":checked").count()
    elsewhere.set_input_files("#answer-file", path)
    elsewhere.get_by_text("Answers so far: 2").wait_for()
    assert elsewhere.locator(".cue").first.get_by_label("No, it").is_checked()


def test_the_page_fits_a_phone(page, address):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(address)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_table_without_cues_gets_a_page_that_says_what_is_known(page, tmp_path):
    audit(ZEBRA, table(put("zebra"), strength=0.5), out=tmp_path)
    page.goto((tmp_path / "audit.html").as_uri())
    assert "does not clearly beat" in page.inner_text("h1")
    assert "no cue to test" in page.inner_text("main") and not page.errors


def test_only_declared_rows_count_as_unseen(tmp_path):
    rows = table(put("zebra"))
    rows[["text", "label"]].to_csv(tmp_path / "whole.csv", index=False)
    rows.assign(split=["dev"] * 100 + ["train"] * 500).to_csv(tmp_path / "split.csv", index=False)
    for name, is_unseen in ("whole.csv", False), ("split.csv", True):
        result = wb.audit(ZEBRA, data=wb.read_dataset(tmp_path / name), meanings=None)
        assert result.id_is_unseen == is_unseen
        assert ("may have been seen" in result.summary) != is_unseen


def test_the_example_has_its_shortcut_and_reverses_it():
    data = example_data()
    result = wb.audit(goes_by(lambda text: SIGNATURE in text), data=data, meanings=None)
    assert result.cues.cue[0] == "“sent from my phone”" and result.cues.gap[0] > 0.85


@pytest.mark.parametrize(
    ("content", "blank"),
    [
        ("text,label,cue,matters\nsome text,,,\n,,“a”,\n", True),
        ("text,label\nsome text,\n", True),
        ("text,label,cue,matters\n,,“a”,no\n", False),
        ("text,label,mine\nsome text,,good\n", False),
        ("text,label\nsome text,,good\n", False),
        ("text;label\nsome text;\n", False),
    ],
)
def test_a_changed_file_of_questions_is_not_blank(tmp_path, content, blank):
    (tmp_path / "questions.csv").write_text(content, "utf-8-sig")
    assert is_blank(tmp_path / "questions.csv") == blank


def test_the_command_audits_a_folder(tmp_path):
    table(put("zebra"), 200)[["text", "label"]].to_csv(
        tmp_path / "train.tsv", sep="\t", index=False
    )
    table(put("zebra"), 50, seed=1)[["text", "label"]].to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "answers.csv").write_text("Cue;Matters\n“zebra”;No\n", "utf-8")
    model = tiny_encoder(tmp_path / "mine")
    flags = ["--model", model, "--test", "test.csv", "--answers", "answers.csv"]
    flags += ["--cue", "very good", "--cue", "bad", "--meanings", model, "--classes", "good", "bad"]
    done = command("audit", "train.tsv", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Estimated time" in done.stdout and "should not matter: “zebra”" in done.stdout
    cues = pd.read_csv(tmp_path / "audit/cues.csv").set_index("cue")
    assert {"“zebra”", "“very good”", "“bad”"} <= set(cues.index) and "gap" in cues
    assert "“zebra”" in (tmp_path / "audit/audit.html").read_text("utf-8")
    assert is_blank(tmp_path / "audit/questions.csv")
