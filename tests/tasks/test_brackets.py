import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from conftest import SMALL_DATA
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import workbench as wb
from workbench.data.criteria import rule_of
from workbench.tasks.brackets import sampling


def every_string(length):
    return map("".join, itertools.product("()", repeat=length))


def cancels_to_nothing(string):
    while "()" in string:
        string = string.replace("()", "")
    return not string


def sampled(kind, lengths, seed):
    bits = sampling.SAMPLERS[kind](lengths, np.random.default_rng(seed))
    return sampling.decode(sampling.encode(bits, lengths, lengths.max()))


def kind_of(string):
    if string.count("(") != string.count(")"):
        return "negative"
    return "positive" if cancels_to_nothing(string) else "ood"


def test_rules_match_brute_force_on_every_short_string():
    for string in itertools.chain.from_iterable(map(every_string, range(13))):
        assert wb.nested(string) == cancels_to_nothing(string)
        assert wb.equal_count(string) == (string.count("(") == string.count(")"))
        assert wb.first_symbol(string) == (string[:1] == "(")
        prefixes = [string[: j + 1] for j in range(len(string))]
        assert wb.violations(string) == [p.count(")") > p.count("(") for p in prefixes]


@pytest.mark.parametrize("length", [2, 6, 10])
@pytest.mark.parametrize("kind", sampling.SAMPLERS)
def test_each_sampler_is_uniform_on_its_class(kind, length):
    members = [s for s in every_string(length) if kind_of(s) == kind]
    counts = Counter(sampled(kind, np.full(40_000, length), 0))
    assert set(counts) == set(members)
    assert len(members) == 1 or stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("kind", sampling.SAMPLERS)
@pytest.mark.parametrize("longest", [40, 64, 200])
def test_rejection_keeps_the_lengths(kind, longest):
    lengths = 2 * np.random.default_rng(0).integers(1, longest // 2 + 1, 2000)
    drawn = sampled(kind, lengths, 1)
    assert [len(s) for s in drawn] == lengths.tolist()
    assert {kind_of(s) for s in drawn} == {kind}


def test_splits_are_disjoint_balanced_and_rightly_labelled(data):
    everything = data.train.strings + data.id.strings + data.ood.strings
    assert len(set(everything)) == len(everything) == 2200
    for split in data.train, data.id:
        assert split.labels.mean() == 0.5
        assert [kind_of(s) for s in split.strings] == [
            "positive" if label else "negative" for label in split.labels
        ]
    assert {kind_of(s) for s in data.ood.strings} == {"ood"}
    assert not data.ood.labels.any()


def test_one_seed_one_data_set(data):
    assert wb.make_dataset(wb.DataConfig(**SMALL_DATA)).fingerprint == data.fingerprint
    assert wb.make_dataset(wb.DataConfig(**SMALL_DATA, seed=1)).fingerprint != data.fingerprint


def test_the_default_data_has_the_authors_statistics():
    data = wb.make_dataset()
    lengths = np.array([len(s) for s in data.train.strings])
    assert (len(data.train), len(data.id), len(data.ood)) == (200_000, 1000, 1000)
    assert not (lengths % 2).any()
    assert lengths[data.train.labels].mean() == pytest.approx(25.5, abs=0.1)
    assert lengths[~data.train.labels].mean() == pytest.approx(21.9, abs=0.1)
    assert np.mean([len(s) for s in data.ood.strings]) == pytest.approx(23, abs=0.4)
    assert np.mean([s[0] == ")" for s in data.ood.strings]) == pytest.approx(0.54, abs=0.05)


def test_the_papers_length_law_gives_odd_negatives_only():
    train = wb.make_dataset(wb.DataConfig(**SMALL_DATA, lengths="binomial")).train
    odd = np.array([len(s) % 2 for s in train.strings])
    assert not odd[train.labels].any()
    assert 0.4 < odd[~train.labels].mean() < 0.6


@given(st.lists(st.text("()", max_size=40), max_size=5))
def test_tokens_match_the_plain_definition(strings):
    tokens = wb.tokenize(strings)
    rows = [[0, *(3 if c == "(" else 4 for c in s), 2, *[1] * (40 - len(s))] for s in strings]
    assert tokens.dtype == torch.int64
    assert tokens.shape == (len(strings), 42)
    assert tokens.tolist() == rows


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (["()", "(x)"], "String 1.*'x' at position 2"),
        (["(" * 41], "41 brackets"),
        ("(())", "list of strings"),
        ([None], "not a string"),
        (["(\0"], "position 2"),
    ],
)
def test_bad_strings_are_named(bad, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.tokenize(bad)


@pytest.mark.parametrize(
    ("numbers", "rule"),
    [
        ((0.989, 0.0, 1.0), "unconverged"),
        ((0.99, 0.55, 0.95), "first-symbol"),
        ((1.0, 0.55, 0.949), "intermediate"),
        ((1.0, 0.2, 0.5), "equal-count"),
        ((1.0, 0.201, 0.5), "intermediate"),
        ((1.0, 0.8, 0.5), "nested"),
    ],
)
def test_rule_boundaries(numbers, rule):
    on_id, on_ood, first = numbers
    shares = {"nested": on_ood, "equal-count": 1 - on_ood, "first-symbol": first}
    assert rule_of(on_id, shares) == rule
