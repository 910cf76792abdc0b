"""Seeded properties: what we write reads back the same, and the order of rows changes nothing."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from planted import put, table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import workbench as wb
from workbench.auditing.answers import cue_answers_in, labels_in
from workbench.data.examples import on_one_line
from workbench.data.labelled_file import read_labelled
from workbench.data.pieces import Pieces
from workbench.data.strings_file import strings_in
from workbench.spreadsheets import to_csv

TEXT = Pieces.fitted(["good food"])
STARTS = ["", "@", "-", "=", "+", "'", "''", "'=", "' -", "'@", '"', "#", "-1", "'-1"]
PARTS = ["good", "1", "é", "好", " ", ", ", ",", ";", "|", "\t", "\n", " \n", '"', "'", "=A1", "-"]
CLASSES = [("-1", "1"), ("-1", "0", "1"), ("+", "-"), ("'=a", "=b", "@c"), ("?", "no question")]


def random_text(rng, number):
    return f"{rng.choice(STARTS)}{''.join(rng.choice(PARTS, rng.integers(6)))}x{number}".strip()


def random_table(seed):
    """Odd seeds give pairs."""
    rng = np.random.default_rng(seed)
    texts = [random_text(rng, number) for number in range(60)]
    examples = list(zip(texts[:30], texts[30:], strict=True)) if seed % 2 else texts[:30]
    classes = CLASSES[seed % len(CLASSES)]
    return examples, [classes[n % len(classes)] for n in range(30)]


def written(folder, rows):
    content = to_csv(rows)
    for cells in csv.reader(io.StringIO(content)):
        for cell in cells:
            assert not re.match(r"\s*[=+@-]", cell) or cell in ("-1", "-0.5")
    (folder / "ours.csv").write_bytes(content.encode("utf-8-sig"))
    return folder / "ours.csv"


def names_of(split):
    return [split.classes[target] for target in split.targets]


@pytest.mark.parametrize("seed", range(40))
def test_a_data_set_reads_back(tmp_path, seed):
    examples, labels = random_table(seed)
    rows = pd.DataFrame({"split": ["train"] * 20 + ["id"] * 10, "text": examples, "label": labels})
    rows = rows.assign(origin="data set", weight=-0.5)
    for source in written(tmp_path, rows), rows:
        data = read_labelled(source)
        assert [*data.train.untidied(), *data.id.untidied()] == examples
        assert names_of(data.train) + names_of(data.id) == labels


@pytest.mark.parametrize("seed", range(40))
def test_classified_strings_and_answers_read_back(tmp_path, seed):
    examples, labels = random_table(seed)
    examples = list(map(TEXT.tidy, examples))
    assert strings_in(written(tmp_path, pd.DataFrame({"string": examples})), TEXT) == examples

    lines = list(map(on_one_line, examples))
    rows = [{"text": line, "label": label} for line, label in zip(lines, labels, strict=True)]
    rows += [{"cue": line, "matters": "no"} for line in lines]
    path = written(tmp_path, pd.DataFrame(rows))
    answers = labels_in(path, TEXT, CLASSES[seed % len(CLASSES)], are_pairs=bool(seed % 2))
    assert (answers.strings, names_of(answers)) == (examples, labels)
    assert list(cue_answers_in(path)) == lines


def test_a_carriage_return_stays_in_its_cell(tmp_path):
    rows = pd.DataFrame({"text": ["one\r=two", "three\r\nfour"], "label": [1, 0]})
    assert wb.read_split(written(tmp_path, rows)).strings == ["one =two", "three four"]


def test_a_label_that_was_guarded_is_still_a_number(tmp_path):
    (tmp_path / "old.csv").write_text("text,label\n'@you,1\n'-me,'-1\n")
    split = wb.read_split(tmp_path / "old.csv")
    assert (split.strings, split.labels.tolist()) == (["@you", "-me"], [True, False])


@pytest.mark.parametrize("classes", [("bad", "good"), ("no", "yes")])
def test_the_first_row_does_not_decide_how_a_class_is_spelled(classes):
    labels = [classes[1].upper(), *classes, classes[1]]
    assert wb.Split(list("abcd"), labels).classes == classes


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_rows_changes_no_split_and_no_cue(seed):
    rows = table(put("zebra"), 300, seed=seed)[["text", "label"]]
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(rows["text"], rows["label"])
    first = wb.read_dataset(rows)
    cues = wb.audit(model, data=first, meanings=None, progress=False).cues
    assert cues["cue"][0] == "“zebra”"
    for reordered in rows.sample(frac=1, random_state=seed), rows.sort_values(["label", "text"]):
        data = wb.read_dataset(reordered)
        assert set(data.id) == set(first.id)
        pd.testing.assert_frame_equal(
            wb.audit(model, data=data, meanings=None, progress=False).cues, cues
        )
