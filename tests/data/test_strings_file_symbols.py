import string

import pytest

import workbench as wb
from workbench.readers.strings import find_strings

pytestmark = pytest.mark.filterwarnings("error")


def over(symbols):
    return wb.Task("mine", list(symbols), 20, {"some": bool, "none": lambda s: not s})


DIGITS, LETTERS, VOWELS = over(string.digits), over(string.ascii_lowercase), over("aeiobcd")
COMMAS, WORDS = over("ab1,"), over(["the", "cat", "text", ",", ".", '"'])


@pytest.fixture
def read(tmp_path):
    def read(text, task, column=None, name="s.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return wb.read_strings(tmp_path / name, column, task=task)

    return read


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        (DIGITS, "007\n1 0\n", ["007", "10"]),
        (DIGITS, ",string,label\n0,007,1\n1,10,0\n", ["007", "10"]),
        (DIGITS, "My set (v2);;\n\nNr;Text;P\n1;007;0,5\n;;\n2;10;1,5\n", ["007", "10"]),
        (DIGITS, "string label\n007 1\n10 0\n", ["007", "10"]),
        (LETTERS, "cab\nbad\n", ["cab", "bad"]),
        (LETTERS, "String\ncab\n", ["cab"]),
        (LETTERS, "string,label\ntext,1\nbad,0\n", ["text", "bad"]),
        (LETTERS, "mine,label\ncab,1\nbad,0\n", ["cab", "bad"]),
        (VOWELS, "id,sentence,note\na,cab,bad\nb,dab,odd\n", ["cab", "dab"]),
        (VOWELS, "cab,prompt\ndab,stimuli\n", ["cab", "dab"]),
        (COMMAS, "a,b\n,b,\nab\n", ["a,b", ",b,", "ab"]),
        (COMMAS, 'string\n"a,b"\nab\n', ["a,b", "ab"]),
        (COMMAS, 'string,label\n"a,b",1\nab,1\n', ["a,b", "ab"]),
        (COMMAS, "a,\t0\t0\n", ["a,"]),
        (over("ab "), "string,n\n a b,1\nab ,2\n", [" a b", "ab "]),
        (WORDS, "text .\nthe  cat , the cat \n", ["text .", "the cat , the cat"]),
        (WORDS, 'sentence,n\n""" cat "" , the",1\n', ['" cat " , the']),
        ("agreement", "Sentences\n\nsentence\nthe cat sleeps\n", ["the cat sleeps"]),
    ],
)
def test_strings_in_any_symbols(read, task, text, expected):
    assert read(text, task) == expected


def test_quotes_are_symbols_in_a_text_file(read):
    assert read('"a"\n"a\n', over('a"'), name="s.txt") == ['"a"', '"a']


@pytest.mark.parametrize(
    ("task", "text", "expected", "doubt"),
    [
        (LETTERS, "string\ncab\n", ["cab"], "line 1: 'string'"),
        (LETTERS, "cab\ntext\nbad\n", ["cab", "text", "bad"], "could be a header.*line 2"),
        (LETTERS, "Sentences\n\nstring\ncab\n", ["string", "cab"], "could be a header.*line 3"),
        (DIGITS, "0\n007\n", ["0", "007"], "could be a header.*line 1"),
        (VOWELS, "axyz\ncab\n", ["cab"], "line 1: 'axyz'"),
        ("agreement", "The Cat Sleeps\nthe cat runs\n", ["the cat runs"], "line 1: 'The Cat"),
        (COMMAS, "s,n\nab,1\n", ["ab,1"], "line 1: 's,n'"),
        (COMMAS, "ab,x\nba,y\n", ["ab", "ba"], "',' is taken to separate columns"),
        (None, ")oops(\n()\n", ["()"], "line 1"),
    ],
)
def test_a_header_and_data_are_never_confused_in_silence(read, task, text, expected, doubt):
    with pytest.warns(wb.WorkbenchWarning, match=doubt):
        assert read(text, task) == expected


def test_naming_the_column_settles_the_doubt(read):
    assert read("string\ntext\ncab\n", LETTERS, "string") == ["text", "cab"]
    assert read("mine\ncab\n", LETTERS, "mine") == ["cab"]
    assert read("n,s\n1,007\n", DIGITS, "s") == read("1,007\n", DIGITS, 2) == ["007"]


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        (DIGITS, "n,s\n1,007\n", "line 2: columns 'n' and 's'.*--column"),
        (over("01"), "0120,1\n0210,0\n", "line 1: columns number 1 and number 2"),
        (over("01"), "string,label\n222,1\n", "line 2: '222' has '2'"),
        (COMMAS, "string,label\na,b,1\nab,1\nba,1\n", "line 2: has 3 cells"),
        (VOWELS, "abxa\ncab\n", "line 1.*'x'"),
        ("agreement", "the cow sleeps\nthe cat runs\n", "line 1.*'cow'"),
        ("agreement", "sentence\n", "line 1: there are no strings"),
        (None, "(oops\n()\n", "line 1.*'o'"),
        (None, "(())\n((\0))\n", "not plain text: line 2"),
    ],
)
def test_refusals(read, task, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"s.csv.*{message}"):
        read(text, task)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["¬∧¬¬∧", "«»»«", "→←→→", "🙂🙃🙂", "猫犬", "AéÉaé"])
def test_symbols_that_look_like_no_language_are_decoded(read, text, encoding):
    assert read(f"{text}\n" * 3, over(sorted(set(text))), encoding=encoding) == [text] * 3


def test_where_the_strings_were(tmp_path):
    (path := tmp_path / "s.csv").write_text("title\nn;s\n1;(())\n")
    assert find_strings(path, None, False, None) == (["(())"], "column 's', from line 3")
