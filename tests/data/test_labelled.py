"""Users' labelled strings: their classes, their ID strings, and what is kept out of a test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.data.criteria import fair_accuracy, learned_bar
from workbench.data.dataset import sampled
from workbench.data.holdout import held_out
from workbench.data.labelled import prepared
from workbench.population.baselines import bag_of_words


def labelled(**splits):
    usual = {"train": {"ab": 1, "ba": 0}, "id": {"aa": 1, "bb": 0}, "ood": {"bbb": 0}}
    return wb.Dataset(**{name: wb.Split(v) for name, v in (usual | splits).items()})


@pytest.mark.parametrize(
    ("labels", "classes", "targets"),
    [
        ([1, 0.0, True], ("False", "True"), [1, 0, 1]),
        (["Positive", "negative ", "POSITIVE"], ("negative", "Positive"), [1, 0, 1]),
        (["dog", "Cat", "cat"], ("cat", "dog"), [1, 0, 0]),
        ([10, "2.0", 1], ("1", "2", "10"), [2, 1, 0]),
        ([1, 0, -1], ("-1", "0", "1"), [2, 1, 0]),
    ],
)
def test_labels_name_their_classes(labels, classes, targets):
    split = wb.Split(list("abc"), labels)
    assert (split.classes, split.targets.tolist()) == (classes, targets)
    assert wb.Split(split.strings, split.labels).over(None, classes).targets.tolist() == targets


@pytest.mark.parametrize("labels", [[1], [0, 1], ["1"], [5, 1]])
def test_a_test_set_with_few_of_the_classes_keeps_their_meaning(labels):
    train = wb.Split(list("abcd"), [0, 1, 3, 5])
    data = wb.Dataset(train, wb.Split(list("xy")[: len(labels)], labels))
    assert data.id.labels.tolist() == list(map(str, labels))


@pytest.mark.parametrize(
    ("strings", "labels", "message"),
    [
        ({"a", "b"}, [0, 1], "A set has no order"),
        (["a", "b"], [[0], [1, 0]], r"Label 0 is \[0\]"),
        (["a", "b"], [0.5, 1], "Label 0 is 0.5"),
        (["a", "b"], [1, float("nan")], "Label 1 is nan"),
        (["a", "b"], {"a": 1, "b": 0}, "must be a list"),
        (["a", "b"], [1], "2 strings but 1 labels"),
        (["a"] * 101, range(101), "101 classes"),
    ],
)
def test_labels_that_could_be_misread_are_refused(strings, labels, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Split(strings, labels)


def test_characters_are_symbols_and_words_are_text():
    task = prepared(labelled()).task
    assert (task.symbols, task.max_length, task.alphabet.words) == (("a", "b"), 3, False)
    assert task.rule_names == ["as-labelled", "opposite"]
    text = labelled(train={"a b": 1, "b a": 0}, id={"a a": 1, "b b": 0})
    assert prepared(text).task.alphabet.fault_in("The Food was GREAT 🍕") is None


def test_test_strings_that_occur_in_training_are_left_out_and_counted():
    with pytest.warns(wb.WorkbenchWarning, match="1 of the 3 ID strings also occur in training"):
        data = prepared(labelled(id={"ab": 1, "aa": 1, "bb": 0}))
    assert data.id.strings == ["aa", "bb"]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"id": {"aa": 1}}, "id split has only the label True"),
        ({"ood": {"aa": 1}}, "1 strings are both ID and OOD"),
        ({"ood": {"ab": 1}}, "Every OOD string also occurs in training"),
        ({"ood": {"ab": 0}}, "'ab' has two labels: True in train and False in ood"),
        ({"train": {"a": 1, "b": 1}}, "train split has only the label True"),
        ({"id": {"a": 2}}, "In the id split: '2' is not one of the classes"),
    ],
)
def test_bad_labelled_strings_are_refused(splits, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        prepared(labelled(**splits))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2), st.integers(0, 60)), min_size=1))
def test_a_held_out_tenth_splits_no_group_or_string_whatever_the_order(rows):
    def sides(rows):
        strings, labels, groups = zip(*rows, strict=True)
        return held_out(wb.Split([f"s{n}" for n in strings], [f"c{n}" for n in labels]), groups)

    train, on_id = sides(rows)
    assert len(train) + len(on_id) == len(rows) and set(train).isdisjoint(on_id)
    assert set(on_id.targets) <= set(train.targets)
    held = {group for string, _, group in rows if f"s{string}" in on_id.strings}
    assert all((f"s{string}" in on_id.strings) == (group in held) for string, _, group in rows)
    assert set(sides(rows[::-1])[1]) == set(on_id)


def test_texts_that_a_model_reads_alike_stay_on_one_side():
    texts = [f"wait{dots} {n}" for n in range(100) for dots in ("…", "...")]
    train, held = held_out(wb.Split(texts, [n // 2 % 2 for n in range(200)]))
    assert len(held) == 20
    assert not {text.split()[1] for text in train} & {text.split()[1] for text in held}


def test_a_test_text_that_a_model_reads_as_a_training_text_is_left_out():
    train = wb.Split({"wait… for it": 1, "go on": 0})
    test = wb.Split({"Wait... for it": 1, "wait here": 1, "go away": 0})
    with pytest.warns(wb.WorkbenchWarning, match="1 of the 3 ID strings also occur in training"):
        assert prepared(wb.Dataset(train, test)).id.strings == ["wait here", "go away"]


def test_a_tenth_of_each_class_is_held_out():
    split = wb.Split([f"s{n}" for n in range(300)], ["a"] * 200 + ["b"] * 90 + ["c"] * 10)
    assert np.bincount(held_out(split)[1].targets).tolist() == [20, 9, 1]


def test_the_bar_for_a_data_set_follows_the_majority_class_and_the_best_run():
    on = wb.Split(["s"] * 1000, [True] * 700 + [False] * 300)
    assert learned_bar([0.95, 0.93, 0.75], on) == pytest.approx(0.9)
    assert learned_bar([0.72, 0.70], on) == pytest.approx(0.7 + 3 * (0.21 / 1000) ** 0.5)
    assert learned_bar([1.0], on.take([0, 999])) == 0.99


def test_imbalanced_data_is_judged_by_class():
    def learned(answers, on):
        accuracies = [fair_accuracy(own, on) for own in answers]
        bar = learned_bar(accuracies, on)
        assert bar > max(on.labels.mean(), 1 - on.labels.mean())
        return [accuracy >= bar for accuracy in accuracies]

    rows, majority = np.arange(200), np.zeros(200, int)
    noise = wb.Split(["s"] * 200, rows < 2)
    assert learned([majority, (rows < 1).astype(int)], noise) == [False, False]
    three_flipped = wb.Split(["s"] * 200, rows < 13)
    assert learned([(rows < 10).astype(int), majority], three_flipped) == [True, False]


def test_a_sample_keeps_every_class_whatever_the_order_of_the_rows():
    labels = ["a", "b"] * 2_500 + ["rare"]
    split = wb.Split([f"s{n}" for n in range(len(labels))], labels)
    sample = sampled(split, 1_000)
    assert np.bincount(sample.targets).tolist() == [500, 500, 1]
    assert sampled(split.take(np.arange(len(split))[::-1]), 1_000).strings == sample.strings


def test_one_space_does_not_change_the_bag_of_words_on_chinese():
    rows = {f"{chr(0x4E00 + n)}{'好差'[n % 2]}{chr(0x5E00 + n)}": n % 2 for n in range(200)}
    test = wb.Split({"饭好吃": 0, "饭差吃": 1})
    for extra in {}, {"很 好": 0}:
        assert bag_of_words(wb.Split(rows | extra)).score(test.strings, test.targets) == 1


def test_a_table_has_no_rules_and_says_so():
    task = prepared(wb.Dataset(wb.Split({f"text {n}": n % 2 for n in range(40)}))).task
    assert task.rules == {} and task.outcomes[0] == "opposite"
    with pytest.raises(wb.RulesNeeded, match="labels and no rules"):
        task.says(task.first_rule, "text 1")


def test_a_data_set_needs_a_training_split():
    with pytest.raises(wb.WorkbenchError, match="`train` must be a Split"):
        wb.Dataset(None)
