import unicodedata

import pytest

import workbench as wb
from workbench.data import text_file
from workbench.data.text_file import read_text

RUSSIAN = "\n".join(["text,label", "очень вкусная еда,1", "очень медленный официант,0"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.csv"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((encoding, RUSSIAN) for encoding in ("cp1251", "utf-8", "utf-8-sig", "utf-16", "utf-32")),
        ("cp1252", "text,label\nLe café était très bon,1\nUn garçon à éviter,0\n"),
        ("cp1250", "text,label\nPříliš pomalá obsluha,0\nVýborné jídlo a skvělá večeře,1\n"),
        ("shift_jis", "text,label\n料理はとてもおいしかった,1\nサービスが遅かったです,0\n"),
        ("gbk", "text,label\n这家餐厅的菜非常好吃,1\n服务员的态度很不好,0\n"),
    ],
)
def test_the_encoding_is_detected(path, encoding, text):
    path.write_bytes(text.encode(encoding))
    assert read_text(path)[0] == text


def test_a_late_accent_is_seen(path):
    path.write_bytes((text := "plain words\n" * 30_000 + "très\n").encode())
    assert read_text(path)[0] == text


def test_a_given_encoding_overrules_detection(path):
    path.write_bytes(RUSSIAN.encode("koi8-r"))
    assert wb.read_split(path, encoding="koi8-r").strings[0] == "очень вкусная еда"
    for wrong in "utf-8", "klingon", 8:
        with pytest.raises(wb.WorkbenchError, match=f"mine.csv as {wrong!r}"):
            read_text(path, wrong)


def test_line_ends_accents_and_invisible_marks(path):
    path.write_bytes(unicodedata.normalize("NFD", "\ufeffé\r\nb\u200b\rc\n").encode())
    assert read_text(path)[0] == "é\nb\nc\n"


def test_what_is_no_text_file(path, monkeypatch):
    with pytest.raises(wb.WorkbenchError, match="Cannot read .*mine.csv"):
        read_text(path)
    with pytest.raises(wb.WorkbenchError, match="is a folder"):
        read_text(path.parent)
    with pytest.raises(wb.WorkbenchError, match="a file's path, not list"):
        read_text(["()"])
    monkeypatch.setattr(text_file, "MAX_BYTES", 10)
    path.write_text("()\n" * 5)
    with pytest.raises(wb.WorkbenchError, match="15 bytes; the limit is 10"):
        read_text(path)
