import unicodedata

import pytest

import workbench as wb
from workbench.data import text_file
from workbench.data.text_file import decode_file, encoding_for, normalized

RUSSIAN = "\n".join(["text,label", "очень вкусная еда,1", "очень медленный официант,0"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mine.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_mark_says_which_form_of_unicode_it_is(path, encoding):
    path.write_bytes(f"\ufeff{RUSSIAN}".encode(encoding))
    assert decode_file(path) == RUSSIAN


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "вкусная еда"), ("cp1252", "très bon"), ("shift_jis", "料理"), ("gbk", "好吃的菜")],
)
def test_any_other_encoding_must_be_named(path, encoding, text):
    path.write_bytes(("text,label\r\n" + "plain,0\r\n" * 400 + f"{text},1").encode(encoding))
    with pytest.raises(wb.WorkbenchError, match="mine.csv: line 402 is not UTF-8.*`encoding=`"):
        wb.read_split(path)
    assert wb.read_split(path, encoding=encoding).strings[-1] == text


def test_one_stray_byte_garbles_nothing(path):
    path.write_bytes("text,label\nthe café,1\n".encode() + b"it cost \xa35,0\n")
    with pytest.raises(wb.WorkbenchError, match="line 3 is not UTF-8"):
        wb.read_split(path)


@pytest.mark.parametrize("wrong", ["klingon", 8])
def test_an_unknown_encoding_is_named(path, wrong):
    path.write_text("text")
    with pytest.raises(wb.WorkbenchError, match=f"mine.csv as {wrong!r}"):
        decode_file(path, wrong)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1251"])
def test_one_encoding_for_several_files_spares_those_in_unicode(path, encoding):
    path.write_bytes(RUSSIAN.encode(encoding))
    assert decode_file(path, encoding_for(path, "cp1251")) == RUSSIAN


def test_line_ends_accents_and_invisible_marks(path):
    path.write_bytes(unicodedata.normalize("NFD", "\ufeffé\r\nb\u200b\rc\n").encode())
    assert normalized(decode_file(path)) == "é\nb\nc\n"


def test_what_is_no_text_file(path, monkeypatch):
    with pytest.raises(wb.WorkbenchError, match="Cannot read .*mine.csv"):
        decode_file(path)
    with pytest.raises(wb.WorkbenchError, match="is a folder"):
        decode_file(path.parent)
    with pytest.raises(wb.WorkbenchError, match="a file's path, not list"):
        decode_file(["()"])
    monkeypatch.setattr(text_file, "MAX_BYTES", 10)
    path.write_text("()\n" * 5)
    with pytest.raises(wb.WorkbenchError, match="15 bytes; the limit is 10"):
        decode_file(path)
