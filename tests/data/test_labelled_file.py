import pytest

import workbench as wb
from workbench.data.labelled_file import read_labelled
from workbench.data.text_columns import Preferences

pytestmark = pytest.mark.filterwarnings("ignore:.*never occur in training")
PLAIN = "split,string,label\ntrain,a b,1\ntrain,b a,0\nid,a a b,1\nid,b a a,0\nood,b b a,0\n"
ROWS = [
    ("train", "a b", True),
    ("train", "b a", False),
    ("id", "a a b", True),
    ("id", "b a a", False),
    ("ood", "b b a", False),
]
REVIEWS = {f"the set was fine, take {n}": str(n % 3 + 1) for n in range(30)}


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        (path := tmp_path / "mine.csv").write_bytes(text.encode(encoding))
        return path

    return saved


def rows(data):
    splits = ((name, data[name]) for name in ("train", "id", "ood"))
    return [(name, *row) for name, s in splits for row in zip(s, s.labels.tolist(), strict=True)]


def reviews(top, row='"{text}",{label}'):
    lines = (row.format(n=n, text=t, label=REVIEWS[t]) for n, t in enumerate(REVIEWS))
    return top + "\n".join(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "Pilot, week 2\t\t\r\n\r\n" + PLAIN.replace(",", "\t").replace("\n", "\r\n") + "\t\t\r\n",
        "sep=;\nLabel (0/1);Sentence;Set\n1,0;a  b ;TRAIN\n0,0;b a;Training\n"
        "WAHR;a a b;val\nno;b a a;dev\nno;b b a;O.O.D.",
        ',text,y,split,note\n0,a b,1E+00,train,"two\nlines"\n1,b a,-1,train\n'
        "2,a a b,+1,id,\n3,b a a,-1,id,\n4,b b a,-1.0,ood,x\n",
        PLAIN.replace("ood,", "split,string,label\nood,"),
        PLAIN.replace(",", " | "),
        PLAIN.replace("\n", ",\n"),
        '"Pilot" data\nText,,Values\n' + PLAIN,
    ],
)
def test_data_sets_as_people_save_them(saved, text, encoding):
    data = wb.read_dataset(saved(text, encoding))
    assert rows(data) == ROWS and data.task.name == "mine"


def test_strings_stay_text(saved):
    data = read_labelled(saved("split,text,label\ntrain,007,1\ntrain,NA,0\nid,1e5,1\nood,True,0"))
    assert [row[1] for row in rows(data)] == ["007", "NA", "1e5", "True"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (reviews("text,label\n"), {}),
        (reviews("Review,Stars\n"), {}),
        (reviews("text,Stars\n"), {}),
        (reviews("text,label,weight\n", '"{text}",{label},0.{label}'), {}),
        (reviews("Review,Stars,weight\n", '"{text}",{label},0.{label}'), {}),
        (reviews("", '{label},Title of no. {n},"{text}"'), {"text": 3, "label": 1}),
        (reviews("", '{label},Title of no. {n},"{text}"'), {"text": ("3",), "label": "1"}),
        (reviews("My reviews\n\n", "{n};{text};{label}"), {"text": 2}),
        (reviews("Review,2020\n"), {"text": "Review", "label": "2020"}),
        (reviews(""), {}),
        (reviews("My reviews\t\n\nStars\tReview\n", "{label}\t{text}"), {}),
        (reviews(",Review,Stars\n", '{n},"{text}",{label}'), {}),
        (reviews("Nr,Review,Stars,Note\n", '{n},"{text}",{label},checked'), {}),
        (
            reviews("text;Review;Stars\n", "{n};{text};{label}"),
            {"text": "review", "label": "Stars"},
        ),
        (reviews("set;text;class\n", "{label};{text};x"), {"label": "set"}),
    ],
)
def test_a_text_and_a_label_column_are_enough(saved, text, names):
    data = read_labelled(saved(text), **names)
    assert {string: label for _, string, label in rows(data)} == REVIEWS
    assert (data.classes, len(data.train), len(data.ood)) == (("1", "2", "3"), 27, 0)
    assert sorted(data.id.labels) == ["1", "2", "3"]


def test_reading_says_what_it_took(saved, capsys):
    wb.read_dataset(saved(reviews("Review,Stars\n")))
    assert capsys.readouterr().out == (
        "From mine.csv, read 27 training and 3 held-out ID rows: text in column 'Review', "
        "label in column 'Stars'; classes '1' 10, '2' 10, '3' 10.\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "id,b,2", "line 7: the label is '2'. No row whose split is train"),
        (PLAIN + "train,b,n/a", "line 7: the label is 'n/a'.*missing"),
        (PLAIN + "train,b,#DIV/0!", "line 7: the label is '#DIV/0!'"),
        (PLAIN + "train,b,about 1", "line 7: the label is 'about 1'.*mistyped"),
        (reviews("text,label\n") + "\nTotal,60", "line 32: the label is '60'.*a total"),
        ("text,label\na,good\nb,bad\nc,good.\nd,good\n", "line 4: the label is 'good.'.*'good'"),
        (PLAIN + ",b,1", "line 7: the split is empty"),
        ("text,label\na,\nb,", "line 2: the label is empty, in this row and in all the others"),
        ("text,label\na,yes\nb,no\nc,?\nd,?", r"line 4: the label is '\?'.*missing"),
        ("text\tlabel\na\t1\nb\t2\nc\t1,2\n", "line 4: the label is '1,2'.*one label a row"),
        ("text\tlabel\na\t1\nb\t2\nc\t2,0\n", "line 4: the label is '2,0'.*one label a row"),
        ("text,label\na,joy\nb,fear\nc,joy|fear\n", "line 4.*one label a row"),
        (reviews("v1,v2,,\n", '{label},"{text}",,') + "\n1,Nice, but cold,", "line 32.*no name"),
        ("text,label,,\na,1,,\nb,0,,\nNice, but cold,0,", "line 4: it has a cell under no name"),
        ("text,label\n,1\n,0", "line 2: the text is empty"),
        (PLAIN + "test,b,1", "line 7: the split is 'test'. Other rows are the OOD test set"),
        (PLAIN + "extra,b,1", "line 7: the split is 'extra'"),
        (PLAIN + "ood,a  b,0", "'a b' has two labels"),
        (PLAIN + "id,a, b,1", "line 7: too many cells: 4, not 3"),
        ("nr,label,text\n1,1,a good film\n2,0,not a\ngood film\n", "line 4: too few cells"),
        (PLAIN + 'id,"a,1\nid,b",0', "line 7: broken quoting.*takes in other rows"),
        (PLAIN + 'id,"a,1\n', "line 7: broken quoting"),
        ("id,b,1\n" + PLAIN, "line 1: this could be data"),
        ("text,food,service\na,1,0\n", "line 1.*as the label.*'text', 'food', 'service'.*label="),
        (reviews("Review;Food;Wine\n", "{text};{label};{label}"), "line 1.*'Wine'.*label="),
        (reviews("Title;Review;Stars\n", "No. {n};{text};{label}"), "line 1.*'Title'.*text="),
        (reviews("Nr,Review\n", '{n},"{text}"'), "line 1.*`text=` and `label=`"),
        (reviews("Nr,Stars\n", "{n},{label}"), "line 1.*`text=` and `label=`"),
        (reviews("Pilot, week 2\nReview,Stars\n"), "line 2 may be a header.*'Stars'.*text="),
        (reviews("Review,Stars\nSo so,NaN\n"), "line 2 may be a header or a slip.*'NaN'"),
        ("text,class,Label (predicted)\na,1,0\n", "line 1: columns 2 .* and 3 .*label="),
        ("text,gold,Label (predicted)\na,1,0\n", "line 1: no column is named as the label"),
        ("split,text,sentence,label\n", "line 1: columns 2 .* and 3 .* could be the text"),
        ("text,label\n", "line 1: there are no rows"),
        ("", "is empty"),
    ],
)
def test_refusals(saved, text, message):
    with pytest.raises(wb.WorkbenchError, match=f"mine.csv.*{message}"):
        wb.read_dataset(saved(text))


def test_a_named_column_must_exist(saved):
    with pytest.raises(wb.WorkbenchError, match="line 1: there is no column 'Rating'.*'Stars'"):
        read_labelled(saved(reviews("Review,Stars\n")), label="Rating")
    with pytest.raises(wb.WorkbenchError, match="the text and the label are one column"):
        read_labelled(saved(PLAIN), text="label", label="label")


def test_quoted_line_breaks_and_commas_are_text(saved):
    split = wb.read_split(
        saved('text,label\n"Late,cold and dear\nnever again",0\n"Hot, good\nyes",1')
    )
    assert split.strings == ["Late,cold and dear never again", "Hot, good yes"]


def test_groups_stay_on_one_side(saved):
    lines = "".join(f"text {n // 4} {n},{n % 2},{n // 4}\n" for n in range(80))
    data = read_labelled(saved("text,label,Author\n" + lines), group="author")
    trained, held = ({string.split()[1] for string in data[s]} for s in ("train", "id"))
    assert (len(trained), len(held), len(data.id)) == (18, 2, 8)
    text = "split,text,label,by\ntrain,a,1,Ann\ntrain,b,0,Bo\nid,c,1,Cy\nid,d,0,Bo\n"
    with pytest.raises(wb.WorkbenchError, match="line 3: the group is 'Bo'.*both"):
        read_labelled(saved(text), group="by")


def test_a_split_column_may_lack_id_rows(saved):
    data = read_labelled(
        saved(reviews("split,text,label\n", 'train,"{text}",{label}') + "\nood,x,2")
    )
    assert (len(data.train), len(data.id), rows(data)[-1]) == (27, 3, ("ood", "x", "2"))


def test_a_given_task_checks_each_line(saved):
    text = "split,string,label\ntrain,( ),1\ntrain,((,0\nid,(()),1\nid,(((,0\nood,)(,0\n"
    data = wb.read_dataset(saved(text), "brackets")
    assert data.task is wb.tasks.brackets and data.train.strings == ["()", "(("]
    for read in wb.read_dataset, wb.read_split:
        with pytest.raises(wb.WorkbenchError, match="line 7.*'x' at position 2"):
            read(saved(text + "id,(x,0"), "brackets")


def test_a_test_set(saved):
    split = wb.read_split(saved("text,label\ngood,Positive\nbad,negative\nfine,positive\n"))
    assert (split.strings, split.labels.tolist()) == (["good", "bad", "fine"], [True, False, True])
    assert wb.read_split(saved(PLAIN)).strings == ["b b a"]
    assert wb.read_split(saved("split,text,label\ntest,a,1\nTest,b,0\n")).strings == ["a", "b"]
    with pytest.raises(wb.WorkbenchError, match="no row's split is ood"):
        wb.read_split(saved(PLAIN.replace("ood,", "id,")))


def test_rows_with_no_text_are_left_out_and_counted(tmp_path, capsys):
    (path := tmp_path / "test.csv").write_text("text,label\ngood food,1\n,0\n  ,1\nbad food,0\n")
    assert wb.read_split(path).strings == ["good food", "bad food"]
    assert "left out 2 with no text" in capsys.readouterr().out


def test_rows_with_no_label_are_left_out_and_counted(saved, capsys):
    assert wb.read_split(saved("text,label\na,1\nb,\nc,0\n")).strings == ["a", "c"]
    assert "left out 1 with no label" in capsys.readouterr().out
    snli = saved("text,gold_label\na,neutral\nb,-\nc,entailment\n")
    assert wb.read_split(snli, label="gold_label").strings == ["a", "c"]


def test_a_test_split_is_the_test_set(saved):
    path = saved(PLAIN.replace("ood,", "test,").replace("id,", "validation,"))
    assert rows(wb.read_dataset(path)) == ROWS
    assert wb.read_split(path).strings == ["b b a"]


@pytest.mark.parametrize("classes", [("?", "statement"), ("!", ".", "?"), ("0", "+", "-")])
def test_a_mark_can_be_a_class(saved, classes):
    lines = "".join(f"text {n},{name}\n" for n, name in enumerate(classes * 2))
    assert wb.read_split(saved("text,label\n" + lines)).classes == classes


@pytest.mark.parametrize(
    ("top", "columns", "message"),
    [
        ("text,label\n", {"text": 1, "label": 2}, "line 1: this looks like a header"),
        ("What they said,Stars\n", {"text": 1, "label": 2}, "line 1: this looks like a header"),
        ("", {"text": 0, "label": 1}, "no column 0: the numbers are 1 to 2"),
        ("", {"text": 1, "label": 3}, "no column 3: the numbers are 1 to 2"),
        ("Review,Stars\n", {"text": "Review", "label": 2}, "no column '2'.*do not mix"),
        ("", {"text": next(iter(REVIEWS)), "label": "1"}, "line 1: this looks like data"),
    ],
)
def test_no_row_is_lost_or_gained_by_a_wrong_choice(saved, top, columns, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read_labelled(saved(reviews(top)), **columns)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Lovely" is what we all said', "plain", '"All in quotes"'],
        ['"It opens here', "plain", 'and ends at 5"'],
        ['"It never closes', "plain", "too"],
    ],
)
def test_quotes_in_tsv_without_quoting_are_text(saved, texts):
    lines = "".join(f"{n % 2}\t{text}\n" for n, text in enumerate(texts))
    assert wb.read_split(saved("label\ttext\n" + lines)).strings == texts


def test_a_slip_in_tsv_with_quoting_is_refused(saved):
    with pytest.raises(wb.WorkbenchError, match="line 3: broken quoting"):
        wb.read_split(saved('label\ttext\n1\t"a ""b"" c"\n0\t"d" e\n'))


def test_a_comma_in_each_line_of_a_text_joins_no_rows(saved):
    split = wb.read_split(saved('text,label\n"It cost 1,000\nfor two",0\n"Hot,good\nyes",1'))
    assert split.strings == ["It cost 1,000 for two", "Hot,good yes"]


def pairs(header):
    """Each first text occurs three times, as a premise does."""
    lines = [f"a man eats dish {n // 3},he likes it {n} times,{n % 2}\n" for n in range(30)]
    return header + "".join(lines)


@pytest.mark.parametrize(
    ("header", "columns", "fields"),
    [
        ("text,text_pair,label\n", {}, ("text", "text_pair")),
        ("a,b,gold\n", {"text": ["a", "b"], "label": "gold"}, ("a", "b")),
        ("a,b,gold\n", {"text": ("a", "b")}, ("a", "b")),
        ("", {"text": [1, 2], "label": 3}, ("column 1", "column 2")),
    ],
)
def test_pairs(saved, header, columns, fields):
    split = wb.read_split(saved(pairs(header)), **columns)
    assert split.strings[4] == ("a man eats dish 1", "he likes it 4 times")
    assert (len(split), split.fields) == (30, fields)


@pytest.mark.parametrize(
    "header",
    ["sentence1,sentence2,label", "question,sentence,label", "text,hypothesis,label", "a,b,label"],
)
def test_half_of_a_pair_is_not_read_unasked(saved, header):
    path = saved(pairs(header + "\n"))
    with pytest.raises(wb.WorkbenchError, match="hold texts.*`text=`"):
        wb.read_split(path)
    assert wb.read_split(path, text=header.split(",")[1]).strings[4] == "he likes it 4 times"


def test_other_text_beside_a_column_called_text_is_named(saved, capsys):
    assert wb.read_split(saved(pairs("title,text,label\n"))).strings[4] == "he likes it 4 times"
    assert "passed over the other text in column 'title'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "prefer"),
    [
        ("text,Said,Felt\nx,good food,1\ny,bad food,0", Preferences("said", "felt")),
        ("text,label\ngood food,1\nbad food,0", Preferences("said", "felt")),
        ("Said,label\ngood food,1\nbad food,0", Preferences(("said",), "felt")),
        ("1,x,good food\n0,y,bad food", Preferences("3", "1")),
        ("id,text,label\n7,good food,1\n8,bad food,0", Preferences("3", "1")),
        ("Review,Stars\ngood food,1\nbad food,0", Preferences("2", "1", ("0", "1"))),
        ("good food,1\nbad food,0", Preferences(classes=("0", "1"))),
    ],
)
def test_the_training_tables_columns_apply_where_a_test_set_has_them(saved, text, prefer):
    split = wb.read_split(saved(text), prefer=prefer)
    assert (split.strings, split.labels.tolist()) == (["good food", "bad food"], [True, False])


def test_a_fault_in_a_preferred_column_is_not_evaded(saved):
    path = saved("text,label,felt\ngood,1,1\nbad,0,n/a\n")
    with pytest.raises(wb.WorkbenchError, match="line 3: the label is 'n/a'"):
        wb.read_split(path, prefer=Preferences(label="felt"))


def test_a_task_knows_its_small_test_set(saved):
    task = wb.read_dataset(saved(reviews("Review,Stars\n"))).task
    split = wb.read_split(saved("Review,Stars\nso so,2\nvery good,3\n"), task)
    assert (split.strings, split.classes) == (["so so", "very good"], ("2", "3"))
    task = wb.read_dataset(saved(pairs("a,b,gold\n")), text=["a", "b"]).task
    assert wb.read_split(saved("gold,b,a\n1,second,first"), task).strings == [("first", "second")]
