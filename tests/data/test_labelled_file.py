import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*never occur in training")
PLAIN = "split,string,label\ntrain,a b,1\ntrain,b a,0\nid,a a b,1\nood,b b a,0\n"
ROWS = [
    ("train", "a b", True),
    ("train", "b a", False),
    ("id", "a a b", True),
    ("ood", "b b a", False),
]


@pytest.fixture
def read(tmp_path):
    def read(text, task=None, encoding="utf-8"):
        (path := tmp_path / "mine.csv").write_bytes(text.encode(encoding))
        return wb.read_dataset(path, task)

    return read


def rows(data):
    splits = ((name, data[name]) for name in ("train", "id", "ood"))
    return [(name, *row) for name, s in splits for row in zip(s, s.labels.tolist(), strict=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "Pilot, week 2\t\t\r\n\r\n" + PLAIN.replace(",", "\t").replace("\n", "\r\n") + "\t\t\r\n",
        "sep=;\nLabel (0/1);Sentence;Set\n1,0;a  b ;TRAIN\n0,0;b a;Training\n"
        "WAHR;a a b;val\nno;b b a;O.O.D.",
        ',text,y,split,note\n0,a b,1E+00,train,"two\nlines"\n1,b a,-1,train\n'
        "2,a a b,+1,id,\n3,b b a,-1.0,ood,x\n",
        PLAIN.replace("id,", "split,string,label\nid,"),
        PLAIN.replace(",", " | "),
    ],
)
def test_data_sets_as_people_save_them(read, text, encoding):
    data = read(text, encoding=encoding)
    assert rows(data) == ROWS
    assert (data.task.name, data.task.symbols, data.task.max_length) == ("mine", ("a", "b"), 3)


def test_strings_stay_text(read):
    data = read("split,string,label\ntrain,007,1\ntrain,NA,0\nid,1e5,1\nood,True,0\n")
    assert [row[1] for row in rows(data)] == ["007", "NA", "1e5", "True"]
    assert not data.task.alphabet.words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "id,b,2", "line 6: the label is '2'. Labels are two classes"),
        (PLAIN + "id,b,0.5", "line 6: the label is '0.5'"),
        (PLAIN + "id,b,-1", "line 6: line 3 has the label 0 and line 6 has -1"),
        (PLAIN + "id,b,", "line 6: the label is empty"),
        (PLAIN + "id,,1", "line 6: the string is empty"),
        (PLAIN + "test,b,1", "line 6: the split is 'test'"),
        (PLAIN + "ood,a  b,0", "line 6: 'a b' has two labels: False here and True on line 2"),
        (PLAIN + "id,a, b,1", "line 6: 4 cells under 3 names"),
        (PLAIN + 'id,"a,1\nid,b",0', "line 6: broken quoting.*up to line 7"),
        (PLAIN + "id," + "a " * 1023 + ",1", "line 6.*over 1,022 words"),
        ("id,b,1\n" + PLAIN, "line 1: a row of data is above the header"),
        (PLAIN.replace("ood,", "id,"), "The ood split has no strings"),
        (PLAIN.replace("label", "ok"), "lacks the columns label.*line 1.*'split', 'string', 'ok'"),
        ("split,text,sentence,label\n", "line 1: columns 2 .* and 3 .* could be string"),
        ("", "is empty"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"mine.csv.*{message}"):
        read(text)


def test_a_given_task_checks_each_line(read):
    text = "split,string,label\ntrain,( ),1\ntrain,((,0\nid,(()),1\nood,)(,0\n"
    data = read(text, "brackets")
    assert data.task is wb.tasks.brackets and data.train.strings == ["()", "(("]
    with pytest.raises(wb.WorkbenchError, match="line 6.*'x' at position 2"):
        read(text + "id,(x,0", "brackets")


def test_warnings(read):
    with pytest.warns(wb.WorkbenchWarning, match="1 of the 2 ID strings also occur in training"):
        read(PLAIN + "id,a b,1")
    with pytest.warns(wb.WorkbenchWarning, match="only 1 of them have a space, such as 'ab a'"):
        read("split,string,label\ntrain,ab,1\ntrain,ba,0\nid,ab a,1\nood,bb,0\n")
