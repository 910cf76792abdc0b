import pytest

import workbench as wb
from workbench.data import strings_file

STRINGS = ["(())", "))((", "()("]


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "mes chaînes.txt").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "(())\n))((\n()(\n",
        "(())\r\n\r\n ) ) ( ( \r\n()(",
        "(())\r))((\r()(\r",
        '"(())" \n"))(("\n"()("',
        "string\n(())\n))((\n()(",
        "Probes (final), week 2\n\n(())\n))((\n()(",
        ",text,ok\n0,(()),True\n1,))((,False\n2,()(,False\n",
        "string,P(T),n (%)\n(()),1,1\n))((,0,1\n()(,0,1\n",
        "Probes,,\nDate,2024,\nstring,a,b\n(()),x,y\n))((,x,y\n()(,x,y\n",
        "0,1\n(()),1\n))((,0\n()(,0\n",
        ",0\n0,(())\n1,))((\n2,()(\n",
        "# Exported: today\n# By: me\nstring\n(())\n))((\n()(\n",
        "Liste für Übung;;\n\nNr;Text ;Wert\n1;(());0,5\n2;))((;1,5\n;;\n3;()(;2,0\n",
        "1\t(())\n2\t))((\n3\t()(\n",
        "(()) | yes\n))(( | no\n()( | no\n",
        'sep=;\nnote;s\n"two\nlines";(())\nx (y);))((\n;()(\n',
        "string,ok,note\n(()),1,a\n))((,0\n()(,0,,,\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert wb.read_strings(saved(tmp_path, text, encoding)) == STRINGS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(())\n))x(\n", "line 2.*'x' at position 3"),
        ("))x(\n(())\n", "line 1.*'x'"),
        ("a(b)c\n(())\n", "line 1.*'a'"),
        ("[[]]\n(())\n", r"line 1.*'\['"),
        ("(())\nthe end\n", "line 2.*'t'"),
        ("n,s\n1,oops\n2,(())\n", "line 2.*'o'"),
        ("()\n\n" + "(" * 41, "line 3.*41 brackets"),
        ("(())\n((,x\n()\n", "line 2.*','"),
        ("(()) ))((\n", "line 1.*one string or 2"),
        ("before,after\n(()),))((\n", "line 1.*'before' and 'after'.*column="),
        ("(),\n(),\n(),)(\n", "columns 1 and 2"),
        ('s,note\n(),"open\n)(,x\n', "line 2.*broken quoting"),
        ("name,string\na,oops\nb,()\n", "line 2.*'o'"),
        (",string\na,TODO\nb,()\n", "line 2.*'T'"),
        ("(()) 1\n() 0\n", "line 1.*'1'"),
        ("BOS ( ) EOS\n(())", "line 1.*'B'"),
        ("(())\nstring\n()\n", "line 1: this could be data"),
        ("string,note\n((\n)),x\n", "line 2: too few cells"),
        ('"1" "()" ")("\n', "line 1: broken quoting"),
        ("id\tstring\n1\n2\t(())", "line 2: too few cells"),
        (" 1\n() 1\n)( 0\n", "line 1.*'1'"),
        ("string\nNaN\n()\n", "line 2.*'N'"),
        ("string\n()abcde\n()\n", "line 2.*'a'"),
        ("(()) # balanced\n()\n", "line 1.*'#'"),
        ('s,note\n(),"hard\n(()),x\n(),5"\n((,x', "line 2.*takes in other rows"),
        ("", "is empty"),
        ("string\n", "line 1: there are no strings"),
        ("PK\x03\x04\x14\0\0\0\x08\0", "not plain text"),
    ],
)
def test_refusals_name_the_file_line_and_cause(tmp_path, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"mes chaînes.txt.*{message}"):
        wb.read_strings(saved(tmp_path, text))


def test_choosing_a_column_and_keeping_empty_strings(tmp_path):
    path = saved(tmp_path, "before,After\n(()),))((\n(),\n")
    assert wb.read_strings(path, "before") == wb.read_strings(path, 1) == ["(())", "()"]
    assert wb.read_strings(path, "after", keep_empty=True) == ["))((", ""]
    with pytest.raises(wb.WorkbenchError, match="no column 'x'.*'before', 'After'"):
        wb.read_strings(path, "x")


@pytest.mark.parametrize(
    "text", ["n,s\n1,\n2,()\n", "name,string\nempty,\npair,()\n", 'string\n""\n()\n']
)
def test_rows_with_no_text_are_left_out_and_counted(tmp_path, capsys, text):
    assert wb.read_strings(saved(tmp_path, text)) == ["()"]
    assert "left out 1 with no text" in capsys.readouterr().out


def test_a_header_with_too_few_names_is_not_trusted(tmp_path):
    path = saved(tmp_path, '"a"\t"b"\n"1"\t"(())"\t"()"\n"2"\t"))(("\t"(("\n')  # From R.
    with pytest.raises(wb.WorkbenchError, match="line 2: too many cells: 3, not 2"):
        wb.read_strings(path, "b")
    with pytest.raises(wb.WorkbenchError, match="line 1: too few cells: 2, not 3"):
        wb.read_strings(path, 3)


@pytest.mark.parametrize(
    "top", ["", "n;s\n", ";s\n", "Mine;\n\nn;text (raw)\n", "Mine\nn;s\n", ";Mine\n\nn;s\n"]
)
def test_titles_and_headers_of_any_name(tmp_path, top):
    assert wb.read_strings(saved(tmp_path, top + "1;(())\n2;)(")) == ["(())", ")("]


def test_reading_says_what_it_took(tmp_path, capsys):
    wb.read_strings(saved(tmp_path, "title\nn;s\n1;(())\n2;()\n"))
    said = "From mes chaînes.txt, read 2 strings: column 's', from line 3.\n"
    assert capsys.readouterr().out == said


def test_too_many_strings(tmp_path, monkeypatch):
    monkeypatch.setattr(strings_file, "MAX_STRINGS", 5000)
    assert len(wb.read_strings(saved(tmp_path, "s\n" + "()\n\n" * 5000))) == 5000
    for line in "()\n", '"()"\n':
        with pytest.raises(wb.WorkbenchError, match="over 5,000 rows"):
            wb.read_strings(saved(tmp_path, line * 5001))
