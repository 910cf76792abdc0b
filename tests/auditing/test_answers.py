"""Reading a user's answers."""

from importlib.resources import files

import numpy as np
import pytest
from planted import audit, goes_by, put, table

import workbench as wb
from workbench.auditing.answers import cue_answers_in, labels_in, refuse_foreign
from workbench.auditing.cues.own import as_cues
from workbench.auditing.disputes.editors import TextEditor
from workbench.auditing.example import example_data
from workbench.auditing.files import FileOfAnswers, write_files
from workbench.data.pieces import Pieces
from workbench.spreadsheets import guarded

TEXT = Pieces.fitted(["good food"])
CLASSES = "bad", "good"


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "answers.csv").write_text(text, "utf-8")
        return tmp_path / "answers.csv"

    return saved


def test_a_question_mark_is_an_answer_only_if_it_is_a_class(saved):
    path = saved("text,label\nis it,?\nit is,good\nunanswered\n")
    assert labels_in(path, TEXT, CLASSES).strings == ["it is"]
    assert labels_in(path, TEXT, ("?", "good")).targets.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\na,good\nb,godo\n", "line 3: The answer for 'b': 'godo' is not one of"),
        ("text,label\na,good\na,bad\n", "line 3: 'a' has two different answers"),
        ("text,mine,cue,matters\na,good,,\n", "line 1.*there is no label"),
        ("review,label,cue,matters\na,good,,\n", "line 1.*there is no text"),
        ("text,label,cue,important\n,,a,no\n", "line 1.*there is no matters"),
        ("text,label,cue,matters\n,no,a,\n", "line 2: the column label has 'no'.*no text"),
        ("text,label,cue,matters,\na,,,,good\nb,,,,\nc,,,,\n", "line 2.*a cell under no name"),
        ("a,b\nc,d\n", "line 1: answers need the columns"),
    ],
)
def test_no_answer_is_dropped_in_silence(saved, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"answers.csv, {message}"):
        labels_in(saved(text), TEXT, CLASSES)


def test_either_kind_of_answer_may_come_alone(saved):
    path = saved("Cue;Matters\n“a”;No\n")
    assert (len(labels_in(path, TEXT, CLASSES)), cue_answers_in(path)) == (0, {"“a”": False})
    assert cue_answers_in(saved("text,label\na,good\n")) == {}


def test_pairs(saved):
    def read(answers):
        return labels_in(answers, TEXT, CLASSES, are_pairs=True).strings

    assert read(saved("text,label\none ‖ two,good\n")) == [("one", "two")]
    assert read(saved("text,text_pair,label\none,two,good\n")) == [("one", "two")]
    assert read({("one", "two"): "good"}) == [("one", "two")]
    with pytest.raises(wb.WorkbenchError, match="line 2: 'one' is one text"):
        read(saved("text,label\none,good\n"))


def test_answers_about_another_data_set_are_refused():
    data = example_data()
    own_texts = [*data.train, *data.id]
    editor = TextEditor(data.train, data.task.alphabet)
    edits = list(editor.edits(data.id.strings, 10, set(own_texts), np.random.default_rng(0)))
    foreign = ["The film was awful and far too long.", "Where is my new card?"]
    refuse_foreign(wb.Split(edits, ["good"] * 10), own_texts, "answers.csv")
    refuse_foreign(wb.Split(foreign, CLASSES), own_texts + foreign, "answers.csv")
    with pytest.raises(wb.WorkbenchError, match="answers.csv.*another data set.*'The film"):
        refuse_foreign(wb.Split(foreign, CLASSES), own_texts, "answers.csv")


def test_the_page_guards_text_as_python_does(page):
    script = (files("workbench.auditing.page") / "answers.js").read_text("utf-8")
    page.set_content("<p></p>")
    page.add_script_tag(content=f"const audit = {{}};\n{script}")
    texts = ["@a", "-1", "-1+1", "+1", "=a", " =a", "'a", "'=a", "''-1", "' @a", "a\n=b", "-0"]
    cells = page.evaluate("(texts) => texts.map(guarded)", texts)
    assert cells == list(map(guarded, texts))
    assert page.evaluate("(cells) => cells.map(unguarded)", cells) == texts


def test_labels_for_texts_do_not_stop_a_retraining_where_nothing_parts_ways(tmp_path):
    data = example_data()

    def by_signature(texts):
        return ["good" if "phone" in text else "bad" for text in texts]

    result = wb.audit(by_signature, data=data, meanings=None, progress=False)
    answers = FileOfAnswers(data.id.take([0]), {"sent from my phone": False})
    write_files(result, tmp_path, answers, seed=0)
    assert (tmp_path / "better/rows.parquet").is_file()


def test_a_repeated_suspicion_counts_once_in_strings_of_symbols():
    assert len(as_cues(["a", "a"], has_words=False)) == 1


def test_two_spellings_of_one_cue_may_not_get_different_answers(tmp_path):
    rows = table(put("zebra"))
    result = audit(goes_by(lambda text: "zebra" in text), rows)
    answers = FileOfAnswers(wb.Split([], []), {"zebra": True, "“zebra”": False})
    with pytest.raises(wb.WorkbenchError, match="both yes and no for “zebra”"):
        write_files(result, tmp_path, answers, seed=0)
