import string

import pytest

import workbench as wb
from workbench.data.pieces import Pieces
from workbench.data.strings_file import strings_in
from workbench.data.text_columns import Preferences
from workbench.tasks.lookup import find_task

pytestmark = pytest.mark.filterwarnings("error")


def over(symbols):
    return wb.Task("mine", list(symbols), 20, {"some": bool, "none": lambda s: not s})


DIGITS, LETTERS, VOWELS = over(string.digits), over(string.ascii_lowercase), over("aeiobcd")
COMMAS, WORDS = over("ab1,"), over(["the", "cat", "text", ",", ".", '"'])
TEXT = Pieces.fitted(["good food"])


@pytest.fixture
def read(tmp_path):
    def read(text, task, column=None, name="s.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        alphabet = task if task is TEXT else find_task(task).alphabet
        return strings_in(tmp_path / name, alphabet, column)

    return read


@pytest.mark.parametrize(
    ("task", "text", "expected"),
    [
        (DIGITS, "007\n1 0\n", ["007", "10"]),
        (DIGITS, ",string,label\n0,007,1\n1,10,0\n", ["007", "10"]),
        (DIGITS, "My set (v2);;\n\nNr;Text;P\n1;007;0,5\n;;\n2;10;1,5\n", ["007", "10"]),
        (over("ab"), "aab\nabb\n", ["aab", "abb"]),
        (LETTERS, "string\ntext\ncab\n", ["text", "cab"]),
        (LETTERS, "String\ncab\n", ["cab"]),
        (LETTERS, "string,label\ntext,1\nbad,0\n", ["text", "bad"]),
        (VOWELS, "id,sentence,note\na,cab,bad\nb,dab,odd\n", ["cab", "dab"]),
        (VOWELS, "cab,prompt\ndab,stimuli\n", ["cab", "dab"]),
        (COMMAS, "a,b\n,b,\nab\n", ["a,b", ",b,", "ab"]),
        (COMMAS, 'string\n"a,b"\nab\n', ["a,b", "ab"]),
        (COMMAS, 'string,label\n"a,b",1\nab,1\n', ["a,b", "ab"]),
        (COMMAS, "a,\t0\t0\n", ["a,"]),
        (over("ab "), "string,n\n a b,1\nab ,2\n", [" a b", "ab "]),
        (WORDS, "text .\nthe  cat , the cat \n", ["text .", "the cat , the cat"]),
        (WORDS, 'sentence,n\n""" cat "" , the",1\n', ['" cat " , the']),
        ("agreement", "My probes\n\nsentence\nthe cat sleeps\n", ["the cat sleeps"]),
        ("agreement", "Sentences;\nNr;Sentence\n1;the cat sleeps\n", ["the cat sleeps"]),
        (
            "agreement",
            'text\n"the cat\nsleeps"\nthe dogs sleep\n',
            ["the cat sleeps", "the dogs sleep"],
        ),
        (TEXT, 'text\n"Good, but\nslow."\nFine, thanks\n', ["Good, but slow.", "Fine, thanks"]),
        (
            TEXT,
            'Pool\n\n,text\n0,"Good, but\nslow, too"\n1,text\n',
            ["Good, but slow, too", "text"],
        ),
        (TEXT, 'review\nGood food.\n""\n"Slow, though."\n', ["Good food.", "Slow, though."]),
        (TEXT, "Review,Stars,weight\nGood food.,5,0.5\n", ["Good food."]),
        (TEXT, "text,text_pair\nA man eats.,He is hungry.\n", [("A man eats.", "He is hungry.")]),
        (TEXT, "It was good.\nSlow, though.\n", ["It was good.", "Slow, though."]),
    ],
)
def test_strings_in_any_symbols(read, task, text, expected):
    assert read(text, task) == expected


def test_quotes_are_symbols_in_a_text_file(read):
    assert read('"a"\n"a\n', over('a"'), name="s.txt") == ['"a"', '"a']


@pytest.mark.parametrize(
    ("task", "text", "name"),
    [
        (LETTERS, "code\ncab\n", "s.txt"),
        (LETTERS, "mine\ncab\n", "s.csv"),
        (LETTERS, "mine,label\ncab,1\nbad,0\n", "s.csv"),
        (LETTERS, "cab\ntext\nbad\n", "s.txt"),
        (DIGITS, "0\n007\n", "s.csv"),
        (TEXT, "Customer comment\nGood food.\n", "s.csv"),
        (TEXT, "Verdict,Stars\nGood food.,5\n", "s.csv"),
    ],
)
def test_a_first_line_that_could_be_a_header_or_a_string_is_refused(read, task, text, name):
    with pytest.raises(wb.WorkbenchError, match="line 1: this (may|could) be .*data"):
        read(text, task, name=name)


def test_a_text_file_has_a_string_on_each_line(read):
    assert read("cab\nbad\n", LETTERS, name="s.txt") == ["cab", "bad"]
    lines = ["Good, but slow.", '"Fresh" fish, they said; no.', "Très bon, 👍"]
    assert read("\n".join(lines), TEXT, name="s.txt") == lines


def test_pairs_are_read_from_two_columns_and_never_by_halves(read):
    pairs = [("A man eats soup.", "He is not hungry."), ("A dog runs home.", "It is in a hurry.")]
    lines = "".join(f"{n},{first},{second}\n" for n, (first, second) in enumerate(pairs, 1))
    named = "id,question,sentence\n" + lines
    assert read(named, TEXT, ["question", "sentence"]) == read(lines, TEXT, ("2", "3")) == pairs
    for text in named, lines:
        with pytest.raises(wb.WorkbenchError, match="columns .* hold.*`column=`"):
            read(text, TEXT)


def test_a_pool_takes_the_training_tables_column_if_it_has_it(tmp_path):
    path = tmp_path / "pool.csv"
    for text in "text,said\nno,good food\n", "text\ngood food\n":
        path.write_text(text)
        assert strings_in(path, TEXT, prefer=Preferences("said")) == ["good food"]


def test_naming_the_column_settles_the_doubt(read):
    assert read("string\ntext\ncab\n", LETTERS, "string") == ["text", "cab"]
    assert read("mine\ncab\n", LETTERS, "mine") == ["cab"]
    assert read("Review,Stars\nGood food.,5\n", TEXT, "review") == ["Good food."]
    assert read("n,s\n1,007\n", DIGITS, "s") == read("1,007\n", DIGITS, 2) == ["007"]


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        (DIGITS, "n,s\n1,007\n", "line 1: columns 'n' and 's'.*column="),
        (over("01"), "0120,1\n0210,0\n", "columns 1 and 2"),
        (over("01"), "string,label\n222,1\n", "line 2: '222' has '2'"),
        (COMMAS, "string,label\na,b,1\nab,1\nba,1\n", "line 2: too many cells"),
        (VOWELS, "abxa\ncab\n", "line 1.*'x'"),
        ("agreement", "the cow sleeps\nthe cat runs\n", "line 1.*'cow'"),
        ("agreement", "sentence\n", "line 1: there are no strings"),
        ("agreement", "The Cat Sleeps\nthe cat runs\n", "line 1.*'The'"),
        (VOWELS, "axyz\ncab\n", "line 1.*'x'"),
        (None, "(oops\n()\n", "line 1.*'o'"),
        (None, "(())\n((\0))\n", "not plain text"),
    ],
)
def test_refusals(read, task, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"s.csv.*{message}"):
        read(text, task)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["¬∧¬¬∧", "«»»«", "→←→→", "🙂🙃🙂", "猫犬", "AéÉaé"])
def test_symbols_that_look_like_no_language_are_decoded(read, text, encoding):
    assert read(f"{text}\n" * 3, over(sorted(set(text))), encoding=encoding) == [text] * 3
