"""One table gives one result, in whichever format it comes."""

import datasets
import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.auditing.answers import labels_in
from workbench.data.formats.lookup import is_table
from workbench.data.formats.sheet import cell_of
from workbench.data.labelled_file import read_labelled
from workbench.data.pieces import Pieces
from workbench.data.strings_file import strings_in

TEXT = Pieces.fitted(["good food"])
TEXTS = ["007", "NA", 'a "café", she said', "two\nlines", "=1+1", "1e5"]
TIDY = [" ".join(text.split()) for text in TEXTS]
TABLE = pd.DataFrame({"text": [*TEXTS, None], "label": [1, -1, 1, -1, 1, -1, 1], "weight": 0.5})


def to_workbook(path, sheets, **options):
    with pd.ExcelWriter(path) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, **options)
            for row in writer.sheets[name].iter_rows():
                for cell in row:
                    if cell.data_type == "f":  # openpyxl takes a text with = for a formula.
                        cell.data_type = "s"


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path, orient="records", indent=1),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: to_workbook(path, {"Sheet1": table}),
}


@pytest.fixture(params=[*WRITERS, "DataFrame", "datasets"])
def in_format(request, tmp_path):
    def in_format(table):
        if request.param == "DataFrame":
            return table
        if request.param == "datasets":
            return datasets.Dataset.from_pandas(table)
        path = tmp_path / f"mine.{request.param}"
        WRITERS[request.param](table, path)
        return path

    return in_format


def test_test_sets_pools_and_answers(in_format, capsys):
    source = in_format(TABLE)
    assert is_table(source)
    split = wb.read_split(source)
    assert (split.strings, split.untidied().strings) == (TIDY, TEXTS)
    assert (split.classes, split.labels.tolist()) == (("-1", "1"), [True, False] * 3)
    assert strings_in(source, TEXT) == TIDY
    assert capsys.readouterr().out.count("left out 1 with no text") == 2
    with pytest.warns(wb.WorkbenchWarning, match="left out 1 answers with no text"):
        answers = labels_in(source, TEXT, split.classes)
    assert (answers.strings, answers.labels.tolist()) == (TIDY, [True, False] * 3)


def test_a_data_set_of_pairs_with_splits(in_format):
    table = pd.DataFrame({"a": [f"first {n}" for n in range(8)], "b": list("stuvwxyz")})
    table["gold"] = ["same", "other"] * 4
    table["split"] = ["train"] * 4 + ["validation"] * 2 + ["test"] * 2
    data = wb.read_dataset(in_format(table), text=["a", "b"], label="gold")
    assert data.ood.strings == [("first 6", "y"), ("first 7", "z")]
    assert (len(data.train), len(data.id), data.task.fields) == (4, 2, ("a", "b"))


def test_columns_are_found_by_their_values(in_format):
    table = pd.DataFrame({"Review": [f"dish {n} was fine" for n in range(12)], "Stars": [1, 5] * 6})
    source = in_format(table)
    assert wb.read_split(source).strings == strings_in(source, TEXT) == list(table["Review"])


def test_a_bad_label_is_refused_with_its_place(in_format):
    table = pd.DataFrame({"text": list("abcd"), "label": ["good", "bad", "n/a", "good"]})
    with pytest.raises(wb.WorkbenchError, match=r"(line|row|item) [34]: the label is 'n/a'"):
        wb.read_split(in_format(table))


@pytest.mark.parametrize("value", [None, ["a.csv"], pd.Series(["a"]), wb.Split(["a"], [1])])
def test_what_is_no_table(value):
    assert not is_table(value)
    with pytest.raises(wb.WorkbenchError, match="Expected a file's path, a DataFrame"):
        wb.read_dataset(value)


def test_numbers_choose_columns_that_have_no_names(tmp_path):
    table = pd.DataFrame([[1, "x", "good food"], [0, "y", "bad food"]])
    to_workbook(tmp_path / "mine.xlsx", {"Sheet1": table}, header=False)
    for source in table, tmp_path / "mine.xlsx":
        assert wb.read_split(source, text=3, label=1).strings == ["good food", "bad food"]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["World", "Sports", "Business"], ("World", "Sports", "Business")),
        (["unacceptable", "acceptable"], ("unacceptable", "acceptable")),
        (["pos", "neg"], ("neg", "pos")),
    ],
)
def test_a_class_label_names_the_classes_and_the_unlabelled(tmp_path, capsys, names, classes):
    numbers = [*range(len(names))] * 2 + [-1]
    split = datasets.Dataset.from_dict({"text": list("abcdefg")[: len(numbers)], "label": numbers})
    split = split.cast_column("label", datasets.ClassLabel(names=names))
    split = split.select(range(1, len(numbers)))
    split.to_parquet(tmp_path / "mine.parquet")
    for source in split, tmp_path / "mine.parquet":
        read = wb.read_split(source)
        assert read.classes == classes
        assert [classes[target] for target in read.targets] == (names * 2)[1:]
        assert "left out 1 with no label" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [float, np.float16, np.float32, np.float64])
def test_a_float_is_spelled_alike_in_any_precision(kind):
    assert [cell_of(kind(value)) for value in (1, 0.5, "nan", "inf")] == ["1", "0.5", "", "inf"]


def test_a_list_is_refused_only_in_a_column_that_is_read():
    table = pd.DataFrame({"text": ["a", "b"], "labels": [[3], [4]], "tokens": [[1, 2], [3, 4]]})
    assert wb.read_split(table).classes == ("3", "4")
    with pytest.raises(wb.WorkbenchError, match="row 2: the label is a list.*one label a row"):
        wb.read_split(table.assign(labels=[[3], [3, 4]]))
    with pytest.raises(wb.WorkbenchError, match="row 1: the text is a list"):
        wb.read_split(table, text="tokens")


def test_a_workbook_may_have_titles_and_notes_but_one_table(tmp_path):
    path = tmp_path / "mine.xlsx"
    notes = pd.DataFrame({"About": ["Made on Monday"]})
    to_workbook(path, {"Notes": notes, "Data": TABLE}, startrow=2, startcol=1)
    assert wb.read_split(path).strings == TIDY
    to_workbook(path, {"train": TABLE, "test": TABLE[:2]})
    with pytest.raises(wb.WorkbenchError, match="several sheets, such as 'train' and 'test'"):
        wb.read_split(path)


def test_fasttext(tmp_path):
    path = tmp_path / "mine.txt"
    path.write_text("__label__good tasty, hot soup\n\n__label__bad cold soup\n")
    split = wb.read_split(path)
    assert (split.strings, split.classes) == (["tasty, hot soup", "cold soup"], ("bad", "good"))
    path.write_text("__label__good hot soup\n__label__good __label__bad warm soup\n")
    with pytest.raises(wb.WorkbenchError, match="line 2.*one label a row"):
        wb.read_split(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b",\n', "line 3: this is not valid"),
        ("a.jsonl", '{"text": "a", "label": 1}\n"b"\n', "line 2: expected an object"),
        ("a.json", "[]", "is empty"),
        ("a.parquet", "text,label\n", "as Parquet"),
        ("a.xlsx", "text,label\n", "as a workbook"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(wb.WorkbenchError, match=f"{name}.*{message}"):
        read_labelled(tmp_path / name)


def test_a_text_that_looks_like_a_list_is_a_text():
    rows = pd.DataFrame({"text": ["[...]", "A fine film."], "label": ["bad", "good"]})
    assert wb.read_split(rows).strings == ["[...]", "A fine film."]


@pytest.mark.parametrize("cell", ["[8, 20]", "[8 20]", "[ 8 20]", "['joy' 'fear']"])
def test_a_list_of_labels_is_refused_as_python_or_numpy_writes_it(cell):
    rows = pd.DataFrame({"text": ["A fine film.", "A dull film."], "label": ["[3]", cell]})
    with pytest.raises(wb.WorkbenchError, match="looks like several"):
        wb.read_split(rows)
