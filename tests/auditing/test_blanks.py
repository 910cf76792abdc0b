"""Blanks keep a text's style and lose its class."""

import re

import numpy as np
import pytest

import workbench as wb
from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Labelled
from workbench.auditing.cues.styles import Style
from workbench.auditing.retraining.blanks import _leanings, blanks_for
from workbench.auditing.retraining.weights import lesson_without

HAS_INDEED = np.array([1.0, 0, 0, 0, 0])
FORMAL = Style("style 0", ["indeed"], weights=HAS_INDEED, threshold=0.5, loadings=HAS_INDEED)
STYLES_ALONE = {"Indeed, the meal was", "lol food was"}


@pytest.fixture(scope="module")
def train():
    """Three texts in four are good, and most of those are formal."""
    rng = np.random.default_rng(0)
    labels = ["good"] * 300 + ["bad"] * 100
    texts = []
    for number, label in enumerate(labels):
        is_formal = (label == "good") == (rng.random() < 0.9)
        opening = "Indeed, the meal" if is_formal else "lol food"
        texts.append(f"{opening} was {'Tasty' if label == 'good' else 'awful'} row{number}")
    return wb.Split(texts, labels)


def test_a_blank_keeps_the_words_of_its_style_although_they_go_with_a_class(train):
    blanks = blanks_for([FORMAL], train, count=1_000, seed=0)
    assert len(blanks) == len(train)
    assert {re.sub(r" row\d+", "", blank) for blank in blanks} == STYLES_ALONE


def test_a_blank_loses_the_emoji_hashtags_and_numbers_of_its_class(train):
    marked = [
        text.replace("Tasty", "😍 #loveit 10").replace("awful", "😡 #fail 1") for text in train
    ]
    split = wb.Split.of_targets(marked, train.targets, train.classes)
    blanks = blanks_for([FORMAL], split, count=1_000, seed=0)
    assert {re.sub(r" row\d+", "", blank) for blank in blanks} == STYLES_ALONE


def test_a_leaning_equals_the_statistic_of_the_two_by_two_tables(train):
    corpus = Corpus(train)
    is_formal = FORMAL.has(corpus)
    has_word = np.array(["awful" in text for text in train])
    excess = 0.0
    variance = 0.0
    for side in is_formal, ~is_formal:
        word_share = has_word[side].mean()
        class_share = (train.targets[side] == 0).mean()
        excess += (has_word & (train.targets == 0))[
            side
        ].sum() - side.sum() * word_share * class_share
        variance += side.sum() * word_share * (1 - word_share) * class_share * (1 - class_share)
    leanings = _leanings(Labelled(corpus, train.targets, train.classes), is_formal)
    assert leanings[corpus.id_of["awful"], 0] == pytest.approx(excess / variance**0.5, rel=1e-4)


def test_blanks_are_taught_the_class_shares_in_the_order_of_the_logits(train):
    good, bad = (list(train.classes).index(name) for name in ("good", "bad"))
    lesson = lesson_without([FORMAL], train, held_out=(), class_of_logit=[good, bad], seed=0)
    is_tasty = np.array(["Tasty" in text for text in lesson.examples])
    is_blank = ~is_tasty & np.array(["awful" not in text for text in lesson.examples])
    assert is_blank.sum() == 320
    assert np.allclose(lesson.targets[is_tasty], [1, 0])
    assert np.allclose(lesson.targets[is_blank], [0.75, 0.25])
    assert not lesson.offsets[is_blank].any()
