"""A restyled text keeps its class, and has the style of another text."""

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.styles import Style
from workbench.auditing.retraining.restyling import _grafted, _leanings, restyled
from workbench.auditing.retraining.weights import lesson_without
from workbench.classifiers.lookup import as_classifier
from workbench.classifiers.matching import Matched

# A style's features are its tokens, and then four measures, of which the first is the length.
BY_TOKEN = np.array([1.0, 0, 0, 0, 0])
BY_LENGTH = np.array([0, 1.0, 0, 0, 0])
CHATTY = Style("style 0", ["lol"], weights=BY_TOKEN, threshold=0.5, loadings=BY_TOKEN)
WORDY = Style("style 0", ["lol"], weights=BY_LENGTH, threshold=np.log(8), loadings=BY_LENGTH)
OPENINGS = {
    CHATTY: ("lol food was", "food was"),
    WORDY: ("Having dined here upon several occasions, we deem everything", "food was"),
}


def reviews(style, good_word="Tasty", bad_word="awful"):
    """Three texts in four are good, and most of those have the style."""
    rng = np.random.default_rng(0)
    labels = ["good"] * 600 + ["bad"] * 200
    texts = []
    for number, label in enumerate(labels):
        has_style = (label == "good") == (rng.random() < 0.9)
        opening = OPENINGS[style][0 if has_style else 1]
        texts.append(f"{opening} {good_word if label == 'good' else bad_word} row{number}")
    return wb.Split(texts, labels)


def reader(good_word="tasty", bad_word="awful"):
    """A model that knows the two verdicts, and goes by “lol” too."""
    p_good_of = {good_word: 0.99, bad_word: 0.01, "lol": 0.9}

    def classify(words):
        p_good = np.array([p_good_of.get(word, 0.5) for word in words])
        return np.column_stack([p_good, 1 - p_good])

    return classify


def style_gap(style, texts):
    """How much commoner the style is among the good texts than among the bad."""
    has_style = style.has(Corpus(texts))
    return has_style[:600].mean() - has_style[600:].mean()


@pytest.mark.parametrize("style", [CHATTY, WORDY], ids=["in markers", "in the whole text"])
def test_the_verdict_stays_and_two_thirds_of_the_tie_to_the_style_go(style):
    train = reviews(style)
    texts = restyled(train.strings, [style], train, reader(), seed=0)
    assert all("Tasty" in text and "awful" not in text for text in texts[:600])
    assert all("awful" in text and "Tasty" not in text for text in texts[600:])
    assert style_gap(style, texts) == pytest.approx(style_gap(style, train) / 3, abs=0.1)


def test_a_style_that_lies_in_markers_changes_nothing_else():
    train = reviews(CHATTY)
    texts = restyled(train.strings, [CHATTY], train, reader(), seed=0)
    for text, original in zip(texts, train, strict=True):
        assert text.replace("lol", "").split() == original.replace("lol", "").split()


def test_emoji_and_hashtags_show_a_class_as_words_do():
    train = reviews(WORDY, "😍", "#fail")
    texts = restyled(train.strings, [WORDY], train, reader("😍", "#fail"), seed=0)
    assert ["😍" in text for text in texts] == [True] * 600 + [False] * 200
    assert ["#fail" in text for text in texts] == [False] * 600 + [True] * 200
    assert style_gap(WORDY, texts) < 0.4


def test_texts_stay_as_they_are_if_no_word_shows_a_class():
    train = reviews(WORDY)
    indifferent = lambda words: np.full((len(words), 2), 0.5)  # noqa: E731
    assert restyled(train.strings, [WORDY], train, indifferent, seed=0) == train.strings


@pytest.mark.parametrize("seed", range(5))
def test_grafts_keep_their_order_and_their_script(seed):
    rng = np.random.default_rng(seed)
    words = _grafted("a bad b c", "Not x good!", {"not", "good", "bad"}, rng).split()
    assert [word for word in words if len(word) == 1] == ["a", "b", "c"]
    assert [word for word in words if len(word) > 1] == ["Not", "good!"]
    assert sorted(_grafted("饭很差", "茶真好", {"好", "差"}, rng)) == sorted("饭很好")


def test_a_leaning_equals_the_statistic_of_the_two_by_two_tables():
    train = reviews(CHATTY)
    corpus = Corpus(train)
    is_chatty = CHATTY.has(corpus)
    has_word = np.array(["awful" in text for text in train])
    excess = 0.0
    variance = 0.0
    for side in is_chatty, ~is_chatty:
        word_share = has_word[side].mean()
        class_share = (train.targets[side] == 0).mean()
        n_together = (has_word & (train.targets == 0))[side].sum()
        excess += n_together - side.sum() * word_share * class_share
        variance += side.sum() * word_share * (1 - word_share) * class_share * (1 - class_share)
    leanings = _leanings(corpus, train.targets, is_chatty)
    assert leanings[corpus.id_of["awful"], 0] == pytest.approx(excess / variance**0.5, rel=1e-4)


def lesson_on(train, held_out=()):
    """For a model whose classes are not in the table's order."""

    def model(words):
        return pd.DataFrame(reader()(words), columns=["good", "bad"])

    assert list(train.classes) == ["bad", "good"]
    start = Matched("model", as_classifier(model), train.classes)
    return lesson_without([WORDY], train, held_out, start, seed=0)


def test_a_lesson_has_the_classes_and_offsets_of_the_originals_in_the_order_of_the_logits():
    train = reviews(WORDY)
    lesson = lesson_on(train)
    is_tasty = np.array(["Tasty" in text for text in lesson.examples])
    assert np.array_equal(lesson.targets, np.column_stack([is_tasty, ~is_tasty]))
    was_wordy = np.tile(WORDY.has(Corpus(train)), 4)
    assert np.array_equal(lesson.offsets[:, 0] > lesson.offsets[:, 1], was_wordy)


def test_a_restyled_text_that_is_held_out_is_not_trained_on():
    train = reviews(WORDY)
    held_out = set(lesson_on(train).examples) - set(train)
    assert len(held_out) > 1_000
    assert set(lesson_on(train, held_out).examples) <= set(train)
