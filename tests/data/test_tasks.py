import itertools
import json

import numpy as np
import pytest
from conftest import SMALL_DATA
from hypothesis import given
from hypothesis import strategies as st
from own_tasks import SMALL, vowels

import workbench as wb
from workbench.data.criteria import lost_task, rule_of
from workbench.data.draws import disambiguating_strings
from workbench.data.stored_task import from_record, matched, to_record
from workbench.tasks.lookup import find_task

CONFIG = wb.DataConfig(**SMALL)


@pytest.mark.parametrize("task", [vowels(), wb.tasks.agreement], ids=lambda task: task.name)
def test_splits_are_distinct_balanced_and_labelled_by_the_rules(task):
    data, (first, second) = wb.make_dataset(CONFIG, task), list(task.rules.values())[:2]
    assert len({*data.train, *data.id, *data.ood}) == 520
    for split, agree in (data.train, True), (data.id, True), (data.ood, False):
        assert split.labels.mean() == 0.5
        assert split.labels.tolist() == [first(s) for s in split]
        assert {first(s) == second(s) for s in split} == {agree}
    assert wb.make_dataset(CONFIG, task).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("sentence", "labels"),
    [
        ("the cat near the dogs sleeps", [True, False, True]),
        ("the cat near the dogs sleep", [False, True, False]),
        ("near the dogs the old cat behind the birds near the fox sleeps", [True, True, False]),
        ("the cat", [False, False, False]),
        ("", [False, False, False]),
    ],
)
def test_agreement_worked_out_on_paper(sentence, labels):
    task = wb.tasks.agreement
    assert [task.says(rule, sentence) for rule in task.rules] == labels


@given(st.lists(st.lists(st.integers(0, 4095), max_size=6), max_size=4))
def test_tokens_follow_the_order_of_any_number_of_words(rows):
    alphabet = wb.Alphabet(tuple(f"w{n}" for n in range(4096)), 6, True, "word")
    tokens = alphabet.encode("  ".join(f"w{n}" for n in row) for row in rows)
    assert tokens.tolist() == [[0, *(n + 3 for n in r), 2, *[1] * (6 - len(r))] for r in rows]


def flips():
    answers = itertools.cycle([True, False, False])
    return lambda s: next(answers)


def starts(s):
    return s[0] in "aeio"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rules": {"a": starts, "b": starts}}, "never disagree.*20,000 draws"),
        ({"rules": {"a": starts, "b": lambda s: not starts(s)}}, "never agree"),
        ({"rules": {"a": starts, "b": lambda s: False}}, "never both say True"),
        ({"rules": {"a": starts, "b": lambda s: 1 / 0}}, "Rule 'b' raised ZeroDivisionError"),
        ({"rules": {"a": starts, "b": flips()}}, "'b' is not deterministic"),
        ({"rules": {"a": starts, "b": len}}, "True or False.*two classes"),
        ({"rules": {"a": starts}}, "two or more"),
        ({"rules": {"a-b": starts, "a_b": starts}}, "'a_b' cannot name a rule"),
        ({"rules": {"intermediate": starts, "b": starts}}, "cannot name a rule"),
        ({"sample": lambda rng: "abx"}, "`sample` gave 'abx', which has 'x' at position 3"),
        ({"sample": lambda rng: "a" * 13}, "13 symbols; the limit is 12"),
        ({"sample": lambda rng: ["a"]}, "must give strings"),
        ({"sample": lambda rng: "".join(rng.choice(list("ab"), 4))}, "too few.*4 of 230"),
        ({"sample": None}, "no `sample`"),
        ({"draw": lambda kind, n, config, rng: ["a"] * n}, "1 are distinct"),
        ({"symbols": list("aab")}, "'a' is listed twice"),
        ({"symbols": ["a b", "cc"]}, "one word"),
        ({"symbols": set("ab")}, "not a set"),
        ({"max_length": 5000}, "1 to 1,022"),
    ],
)
def test_a_bad_task_is_refused_with_the_cause(changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.make_dataset(CONFIG, vowels(**changes))


def test_ood_strings_may_be_longer_than_training_ones():
    config = wb.DataConfig(**SMALL_DATA, max_length=70, ood_lengths=(81, 100))
    data = wb.make_dataset(config)
    assert 40 < max(map(len, data.train)) <= 70 and min(map(len, data.ood)) >= 82
    assert data.ood.tokens.shape == (100, 102)
    data = wb.make_dataset(CONFIG.replace(max_length=8, ood_lengths=(11, 12)), vowels())
    assert (max(map(len, data.train)), min(map(len, data.ood))) == (8, 11)


@pytest.mark.parametrize("task", [vowels(), wb.tasks.brackets], ids=lambda task: task.name)
def test_disambiguating_strings_are_new_and_only_grow(task):
    config = wb.DataConfig(**SMALL_DATA)
    ood = wb.make_dataset(config, task).ood
    few, more = (disambiguating_strings(task, config, size, ood) for size in (5, 450))
    assert more[:5] == few and len(set(more) - set(ood)) == 450
    assert (task.labels(task.first_rule, more) != task.labels(task.second_rule, more)).all()


def test_a_stored_task_answers_as_its_code_did():
    drawn = wb.make_dataset(CONFIG, task := vowels())
    stored = from_record(json.loads(json.dumps(to_record(task, drawn))), drawn)
    strings = [*drawn.train, *drawn.id, *drawn.ood]
    for rule in task.rules:
        assert stored.labels(rule, strings).tolist() == task.labels(rule, strings).tolist()
    masks = (t.head_types[0].masks(drawn.ood.strings, task.alphabet) for t in (task, stored))
    np.testing.assert_array_equal(*masks)
    with pytest.raises(wb.RulesNeeded, match="'ab' is new"):
        stored.says("mostly_vowels", "ab")
    assert matched(task, stored, drawn) is task
    for changes, message in (
        ({"symbols": list("bcdaeio")}, "symbols"),
        ({"rules": {**task.rules, "starts_with_one": lambda s: s[0] == "a"}}, "differs on"),
        ({"head_types": [wb.HeadType("vowel", lambda s: [c == "a" for c in s])]}, "marks other"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            matched(vowels(**changes), stored, drawn)


def test_a_later_rule_that_resembles_the_first_does_not_take_its_models():
    assert rule_of(1.0, {"subject": 1.0, "nearest": 0.0, "first-noun": 0.96}) == "subject"
    assert rule_of(1.0, {"subject": 0.95, "nearest": 0.05, "first-noun": 1.0}) == "first-noun"


def test_losing_the_task_is_measured_from_chance():
    before, after = np.array([[1, 0.9], [1, 0.899], [0.85, 0.8], [0.55, 0.5], [0.5, 0.5]]).T
    assert lost_task(before, after, 0.5).tolist() == [False, True, False, True, True]


def test_a_task_is_found_by_name_or_file(tmp_path):
    assert find_task("Agreement") is wb.tasks.agreement
    (path := tmp_path / "mine.py").write_text("from own_tasks import vowels\nmine = vowels()")
    assert find_task(path).name == "vowels"
    for text, message in ("x = 1", "It has none"), ("1 / 0", "mine.py failed: ZeroDivision"):
        path.write_text(text)
        with pytest.raises(wb.WorkbenchError, match=message):
            find_task(path)
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'agreement'"):
        find_task("agrement")
