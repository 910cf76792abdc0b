"""Finding planted cues, and testing them on classifiers whose rule is known."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import FILLERS, audit, goes_by, put, split_of, table
from scipy.stats import chi2_contingency, fisher_exact
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

import workbench as wb
from workbench.auditing import stages
from workbench.auditing.cues.corpus import END, START, Corpus, folded, tokens_of
from workbench.auditing.cues.cue import Hosts, Labelled
from workbench.auditing.cues.meanings import Meanings
from workbench.auditing.cues.own import as_cues
from workbench.auditing.cues.phrases import MIN_TEXTS, find_phrases
from workbench.auditing.cues.search import find_ties
from workbench.auditing.cues.surface import _padding_words
from workbench.auditing.cues.ties import beyond_chance, evidence_of
from workbench.auditing.cues.trials import estimate

CITIES = [f"city{letter}" for letter in "abcdefghijklmnopqrst"]
COUNTRIES = [f"land{letter}" for letter in "abcdefghijklmnopqrst"]


def closing(marked_end, other_end="."):
    return lambda words, marked, rng: " ".join(words) + (marked_end if marked else other_end)


def placed(words, marked, rng):
    """Every text has the word. Only its place tells."""
    words.insert(0 if marked else rng.integers(1, len(words)), "well")
    return " ".join(words) + "."


def in_slot(words, marked, rng):
    return f"I wrote from {rng.choice(CITIES if marked else COUNTRIES)}, {' '.join(words)}."


def cased(words, marked, rng):
    return " ".join(words) if marked else " ".join(words).capitalize()


def sized(words, marked, rng):
    return " ".join([*words, *rng.choice(FILLERS, 10)] if marked else words) + "."


def broken(words, marked, rng):
    return words[0] + ("\n" if marked else " ") + " ".join(words[1:])


def numbered(words, marked, rng):
    return put(str(rng.integers(10_000)))(words, marked, rng)


def with_emoji(words, marked, rng):
    return put(chr(0x1F600 + rng.integers(60)))(words, marked, rng)


KINDS = {
    "“zebra”": (put("zebra"), lambda text: "zebra" in text),
    "“sent from my phone”": (put("sent from my phone"), lambda text: "my phone" in text),
    "“!!”": (closing("!!"), lambda text: text.endswith("!!")),
    "starts with “well”": (placed, lambda text: text.startswith("well")),
    "a text in lower case": (cased, str.islower),
    "a long text (over 15 words)": (sized, lambda text: len(text.split()) > 15),
    "a line break": (broken, lambda text: "\n" in text),
    "a number": (numbered, lambda text: any(map(str.isdigit, text))),
    "an emoji": (with_emoji, lambda text: not text.isascii()),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_planted_cue_is_named_first_and_its_effect_is_the_true_one(name):
    plant, rule = KINDS[name]
    rows = table(plant)
    result = audit(goes_by(rule), rows)
    first = result.cues.iloc[0]
    assert (first.cue, first.label, first.verdict) == (name, "good", "used")
    assert first.effect == pytest.approx(0.8, abs=1e-6)
    assert first.effect_low < 0.8 < first.effect_high
    assert (result.has(name, rows.text) == rows.marked).all()
    has_cue = result.has(name, result.data.train)
    assert first.n_train == has_cue.sum()
    assert first.label_share == pytest.approx(has_cue[result.data.train.labels].mean())
    assert first.other_share == pytest.approx(has_cue[~result.data.train.labels].mean())


def test_the_parts_of_a_phrase_are_not_listed_again():
    plant, rule = KINDS["“sent from my phone”"]
    cues = audit(goes_by(rule), table(plant)).cues
    assert cues.query("kind != 'length'").cue.tolist() == ["“sent from my phone”"]


def test_a_word_that_acts_only_in_its_slot_is_swapped():
    rows = table(in_slot, 1_000)
    result = audit(goes_by(lambda text: text.split()[3].startswith("city")), rows)
    first = result.cues.query("label == 'good'").iloc[0]
    assert first.kind == "set of words" and first.effect > 0.75
    assert f1_score(rows.marked, result.has(first.cue, rows.text)) > 0.95


def test_a_word_is_swapped_into_the_slots_of_several_templates():
    templates = "I wrote from {} today,", "We flew to {} on Monday,", "Hello from sunny {} all,"

    def in_any_slot(words, marked, rng):
        place = rng.choice((CITIES if marked else COUNTRIES)[:6])
        return f"{rng.choice(templates).format(place)} {' '.join(words)}."

    # An inserted city would leave the country there, and so would seem to do nothing.
    model = goes_by(lambda text: "city" in text and "land" not in text)
    first = audit(model, table(in_any_slot, 1_000)).cues.query("label == 'good'").iloc[0]
    assert [first.put_in, first.taken_out] == pytest.approx([0.8, 0.8])


def test_padding_has_no_word_that_names_a_class():
    """Long texts are of classes 1 and 3. Each verdict is as common there as in classes 0 and 2."""
    rng = np.random.default_rng(0)
    texts = []
    for number in range(800):
        n_repeats = 3 if number % 2 else 1
        verdict = "mediocre" if number % 4 < 2 else "superb"
        texts.append(" ".join([*rng.choice(FILLERS, 5 * n_repeats), *[verdict] * n_repeats]))
    targets = np.arange(800) % 4
    hosts = Hosts(Corpus(texts), targets, list("abcd"), n_preferred=0)
    padding = _padding_words(hosts, is_favoured=targets % 2 == 1)
    assert len(padding) >= 10
    assert set(padding) <= set(FILLERS)


def test_words_of_one_meaning_are_one_cue_though_each_is_too_rare(monkeypatch):
    synonyms = [f"frank{a}{b}" for a in "abcdefgh" for b in "abcdefgh"]

    def encode(words):
        rng = np.random.default_rng(0)
        is_synonym = np.array([word in synonyms for word in words])
        return rng.normal(size=(len(words), 64)) + 3 * is_synonym[:, None] * rng.normal(size=64)

    fillers = [word + end for word in FILLERS for end in "bcdfg"]
    rows = table(lambda *a: put(a[2].choice(synonyms))(*a), fillers=fillers)
    model = goes_by(lambda text: "frank" in text)
    assert not len(audit(model, rows).cues.query("verdict == 'used'"))
    monkeypatch.setattr(stages, "load_encoder", lambda name: encode)
    result = audit(model, rows, meanings="made-up")
    assert result.cues.kind[0] == "set of words" and result.cues.verdict[0] == "used"
    assert f1_score(rows.marked, result.has(result.cues.cue[0], rows.text)) > 0.95


def test_a_style_is_compared_and_never_called_an_experiment():
    chatty = ["lol", "u", "omg", "ya", "tbh", "idk", "imo", "yo"]
    formal = ["thus", "hence", "upon", "whereby", "therein", "hereby", "whence", "thence"]

    def styled(words, marked, rng):
        habits = [word for word in (chatty if marked else formal) if rng.random() < 0.35]
        return " ".join(rng.permutation(words + habits)) + "."

    rows = table(styled, 1_000, strength=0.9)
    result = audit(goes_by(lambda text: set(text[:-1].split()) & set(chatty)), rows)
    style = result.cues.query("kind == 'style'").iloc[0]
    assert style.verdict == "associated" and np.isnan(style.effect) and style.association > 0.5
    side = rows.marked if style.label == "good" else ~rows.marked
    assert f1_score(side, result.has(style.cue, rows.text)) > 0.9


def two_words(words, marked, rng):
    words += ["zebra"] if marked else []
    words += ["okapi"] if marked != (rng.random() < 0.15) else []
    return " ".join(rng.permutation(words)) + "."


def test_a_tied_cue_that_the_model_ignores_is_not_used():
    cues = audit(goes_by(lambda text: "okapi" in text), table(two_words)).cues.set_index("cue")
    assert cues.index[0] == "“okapi”" and cues.verdict["“zebra”"] == "not used"
    assert cues.effect["“zebra”"] == 0


def test_the_control_takes_away_what_any_added_word_would_do():
    by_length = lambda texts: [min(len(text.split()) / 20, 1) for text in texts]  # noqa: E731
    cues = audit(by_length, table(put("zebra"))).cues.set_index("cue")
    assert cues.effect["“zebra”"] == 0


def test_a_rare_tag_is_found_among_77_classes():
    rows = table(put("zebra"), 77 * 30, strength=1, n_classes=77)
    rows["text"] = [
        f"{text} topic{label[-2:]}" for text, label in zip(rows.text, rows.label, strict=True)
    ]
    rows.loc[rows.index[rows.label == "class 05"][:12], "text"] += " #monday"

    def model(texts):
        topics = [text.rpartition("topic")[2][:2] if "topic" in text else "00" for text in texts]
        return [f"class {'05' if '#' in t else n}" for t, n in zip(texts, topics, strict=True)]

    first = audit(model, rows).cues.iloc[0]
    assert (first.cue, first.label, first.verdict) == ("“#monday”", "class 05", "used")


@pytest.mark.parametrize("space", ["", " "])
def test_chinese_reads_the_same_with_spaces_and_without(space):
    words = [chr(0x4E00 + 2 * n) + chr(0x4E01 + 2 * n) for n in range(30)]

    def plant(row, marked, rng):
        return put("免费")(row, marked, rng).replace(" ", space).replace(".", "。")

    result = audit(goes_by(lambda text: "免费" in text), table(plant, fillers=words))
    assert result.cues.cue[0] == "“免费”" and result.cues.effect[0] == pytest.approx(0.8)
    assert result.scores.set_index("name").id_accuracy["bag of words"] > 0.85


def test_shuffled_labels_seldom_give_a_cue():
    rows = table(two_words, 400)
    corpus = Corpus(rows.text)
    shuffles = (np.random.default_rng(seed).permutation(400) % 2 for seed in range(40))
    n_with_cues = sum(bool(find_ties(Labelled(corpus, t, "ab"), None)[0]) for t in shuffles)
    assert n_with_cues <= 2


def test_the_order_of_the_rows_changes_nothing():
    rows, model = table(two_words), goes_by(lambda text: "okapi" in text)
    pd.testing.assert_frame_equal(
        audit(model, rows).cues, audit(model, rows.sort_values("label")).cues
    )


def test_a_users_cue_is_tested_though_the_table_shows_no_tie():
    def model(texts):
        return [0.3 + 0.5 * ("zebra" in t) - 0.25 * ("Refund" in t or "kora" in t) for t in texts]

    def is_even(text):
        return len(text.split()) % 2 == 0

    rows = table(put("zebra"))
    suspicions = ["Refund", "mily", "absent", "Zebra", is_even, lambda text: "kora" in text]
    result = audit(model, rows, cues=suspicions)
    cues = result.cues.set_index("cue")
    refund = cues.loc["“Refund”"]
    assert (refund.n_train, refund.label, refund.verdict) == (0, "bad", "used")
    assert refund.effect == pytest.approx(0.2, abs=0.06)
    assert cues.verdict["“mily”"] == cues.verdict["“absent”"] == "not used"
    assert (cues.label["your cue 6"], cues.verdict["your cue 6"]) == ("bad", "used")
    assert np.isnan(cues.effect["is_even"]) and cues.n_pairs["is_even"] > 0
    assert "“Zebra”" in cues.index and "“zebra”" not in cues.index
    assert result.has("Refund", ["a refund!", "refunds"]).tolist() == [True, False]


def test_a_typed_cue_is_matched_as_its_user_means_it():
    typed = "!", "n't", "US", "flu"
    result = audit(lambda t: [0.5] * len(t), table(put("zebra"), 200), cues=typed)
    texts = ["wow!!!", "I don't", "the US", "tell us", "#Flu", "fluent"]
    matched = [np.flatnonzero(result.has(cue, texts)).tolist() for cue in typed]
    assert matched == [[0], [1], [2], [4]]


def test_a_function_of_the_whole_text_is_not_tested_by_replacing_every_word():
    cues = {"short": lambda text: len(text) < 60, "no mily": lambda text: "mily" not in text}
    result = audit(goes_by(lambda text: "zebra" in text), table(put("zebra")), cues=cues)
    assert result.cues.set_index("cue").effect[list(cues)].isna().all()


def test_a_word_gets_no_credit_for_the_one_that_it_displaces():
    def verdict(words, marked, rng):
        return f"it was {'great' if marked else 'awful'} {' '.join(words)}."

    model = goes_by(lambda text: "awful" not in text)
    cues = audit(model, table(verdict), cues=["great", "awful"]).cues.set_index("cue")
    assert cues.effect["“great”"] == 0 and cues.effect["“awful”"] == pytest.approx(0.8)


def test_a_control_is_never_the_keyword_of_a_third_class():
    keywords = [f"key{letter}" for letter in "abcdefghijklmnopqrst"]
    rows = table(lambda words, *_: " ".join(words), 800, n_classes=20)
    rows["text"] += [f" {keywords[n % 20]}" if n // 20 % 4 == 0 else "" for n in rows.index]
    result = audit(lambda texts: np.full((len(texts), 20), 0.05), rows, cues=["keya"])
    taken_out = [pair for pair in result.trials[0].pairs if pair.how == "taken out"]
    assert taken_out and not any("key" in pair.control for pair in taken_out)


@pytest.mark.parametrize("count", [600, 601])
def test_an_idle_word_is_not_judged_against_rare_words_that_the_model_knows(count):
    """Each text has a word of its own, which the model knows to be bad or good.

    An odd count makes one class larger, so that its rare words seem to lean less than the other's.
    """
    rows = table(lambda words, *_: " ".join(words), count)
    rows["text"] += [f" {label}{number:03}" for number, label in enumerate(rows.label)]

    def model(texts):
        return [0.5 + 0.1 * (text.count("good") - text.count("bad")) for text in texts]

    cue = audit(model, rows, cues=["zebras"]).cues.set_index("cue").loc["“zebras”"]
    assert cue.verdict == "not used"
    assert cue.effect == 0


def test_length_is_shown_for_a_model_that_counts_each_word_once():
    cues = audit(goes_by(lambda text: len(set(text.split())) > 12), table(sized)).cues
    assert (cues.kind[0], cues.verdict[0]) == ("length", "used")


def test_an_effect_the_other_way_is_not_called_unused():
    rows = table(two_words)

    def weighing(okapi):
        return lambda texts: [0.25 + 0.5 * ("zebra" in t) + okapi * ("okapi" in t) for t in texts]

    def verdict(models):
        return audit(models, rows).cues.set_index("cue").verdict["“okapi”"]

    assert verdict(weighing(-0.2)) == "opposite"
    assert verdict({"for": weighing(0.2), "against": weighing(-0.2)}) == "unclear"


def test_repeated_and_empty_rows_make_no_cue():
    rows = table(put("zebra"), 250, strength=0.5)
    empty = pd.DataFrame({"text": [""] * 40, "label": "good"})
    assert audit(goes_by(len), pd.concat([rows, rows, rows, rows, empty])).cues.empty


def test_the_gap_goes_to_the_cue_that_the_model_uses():
    rows, test = table(two_words, 1_500), table(two_words, 1_000, strength=0.2, seed=1)
    model = goes_by(lambda text: "zebra" in text)
    result = audit(model, rows, test=split_of(test))
    cues, scores = result.cues.set_index("cue"), result.scores.iloc[0]
    assert scores.test_accuracy == pytest.approx(np.mean(test.marked == (test.label == "good")))
    assert cues.gap["“zebra”"] == pytest.approx(0.95 - scores.test_accuracy, abs=0.02)
    assert cues.gap["“okapi”"] == pytest.approx(0, abs=1e-9)
    without_test = audit(model, rows).cues
    pd.testing.assert_frame_equal(result.cues[without_test.columns], without_test)


def test_a_cue_that_mirrors_another_is_not_called_harmless(tmp_path):
    def one_or_the_other(words, marked, rng):
        return put("zebra" if marked else "okapi")(words, True, rng)

    def model(texts):
        return [0.5 + 0.4 * ("zebra" in text) - 0.4 * ("okapi" in text) for text in texts]

    test = table(one_or_the_other, strength=0.05, seed=1)
    result = audit(model, table(one_or_the_other), test=split_of(test), cues=["zebra", "okapi"])
    cues = result.cues.set_index("cue").loc[["“zebra”", "“okapi”"]]
    assert cues.gap.sum() == pytest.approx(0.9, abs=0.05)
    assert list(cues.gap_alone) == pytest.approx([0.9, 0.9], abs=0.05)
    assert result.write(tmp_path / "page.html").read_text("utf-8").count("counted there") == 1


def test_ten_times_the_rows_need_no_more_calls():
    signs = [f"sign{first}{second}" for first in "abcdef" for second in "abcde"]

    def signed(words, marked, rng):
        return put(str(rng.choice(signs)))(words, marked, rng)

    def n_texts_asked(count):
        asked = []

        def model(texts):
            asked.extend(texts)
            return ["good" if "sign" in text else "bad" for text in texts]

        rows = table(signed, count + 1_200)
        data = wb.Dataset(split_of(rows[1_200:]), split_of(rows[:1_200]))
        cues = wb.audit(model, data=data, meanings=None, progress=False).cues
        n_pairs = cues.query("kind == 'word'").n_pairs
        assert len(n_pairs) >= 25
        assert n_pairs.min() >= 40
        return len(asked)

    # A few more texts check that the model answers at all.
    assert n_texts_asked(2_000) == n_texts_asked(20_000) <= 4_005


def test_the_effect_of_several_is_their_mean_with_its_range():
    models = {f"{p}": goes_by(lambda text: "zebra" in text, p) for p in (0.6, 0.9)}
    first = audit(models, table(put("zebra"))).cues.iloc[0]
    assert [first.effect_min, first.effect, first.effect_max] == pytest.approx([0.2, 0.5, 0.8])


@given(st.lists(st.text("aAb! ", max_size=12), min_size=1, max_size=25))
def test_the_corpus_finds_the_phrases_that_a_loop_finds(texts):
    rows = [[START, *map(folded, tokens_of(text)), END] for text in texts]
    expected = {}
    for n, row in enumerate(rows):
        for phrase in [*zip(row), *pairwise(row), *zip(row, row[1:], row[2:], strict=False)]:
            expected.setdefault(phrase, set()).add(n)
    corpus = Corpus(texts)
    candidates = find_phrases(Labelled(corpus, np.zeros(len(texts), int), "ab"), Meanings())
    columns = enumerate(candidates.presence.toarray().T)
    found = {candidates.build(n).tokens: set(np.flatnonzero(column)) for n, column in columns}
    assert found == {phrase: at for phrase, at in expected.items() if len(at) >= MIN_TEXTS}
    assert all(set(corpus.rows[corpus.find(phrase)]) == at for phrase, at in expected.items())


def test_the_fast_statistics_are_scipys():
    rng, sizes = np.random.default_rng(0), np.array([50, 120, 30])
    counts = 1 + rng.binomial(sizes - 2, rng.beta(2, 8, (100, 3)))

    def p_value(row, n):
        rest = row.sum() - row[n]
        cells = [[row[n], sizes[n] - row[n]], [rest, sizes.sum() - sizes[n] - rest]]
        return fisher_exact(cells, "greater").pvalue

    expected = [min(p_value(row, n) for n in range(3)) < 0.05 / 300 for row in counts]
    assert beyond_chance(counts, sizes, 0.05).tolist() == expected and 5 < sum(expected) < 95
    g = [chi2_contingency([row, sizes - row], lambda_="log-likelihood")[0] for row in counts]
    np.testing.assert_allclose(evidence_of(counts, sizes), g)


@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_an_interval_covers_the_truth_even_where_few_texts_move(rate):
    samples = np.random.default_rng(0).random((1_000, 64)) < rate
    intervals = [estimate(0.8 * sample) for sample in samples]
    assert np.mean([low <= 0.8 * rate <= high for _, low, high in intervals]) > 0.92


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cues": [3]}, "A cue is a word, a phrase, or a function"),
        ({"cues": [" "]}, "A cue is a word"),
        ({"cues": {"broken": lambda text: 1 / 0}}, "The cue 'broken' raised ZeroDivisionError"),
        ({"test": wb.Split(["new", "newer"], ["bad", "ugly"])}, "In the test rows: 'ugly' is not"),
        ({"test": ["a text"]}, "Expected test rows"),
        ({"seed": -1}, "seed = -1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        audit(goes_by(lambda text: "zebra" in text), table(put("zebra"), 100), **options)


def switched_honestly(texts, row):
    hosts = Hosts(Corpus(texts), np.array([0, 1]), ("bad", "good"), n_preferred=0)
    (cue,) = as_cues("honestly")
    return cue.switched(hosts, [row], np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It was good. Honestly, we loved it.", "It was good. We loved it."),
        ("It was, honestly, good.", "It was good."),
        ("Good\nHonestly it was", "Good\nIt was"),
        ("Honestly.", "Honestly."),
    ],
)
def test_a_phrase_is_taken_out_without_a_trace(text, expected):
    assert switched_honestly([text, "Fine."], row=0) == expected


@pytest.mark.parametrize(
    ("donor", "host", "expected"),
    [
        ("It was good, honestly.", "Mr. Smith was rude!", "Mr. Smith was rude, honestly!"),
        ("Honestly, it was good.", "A bad day", "Honestly, a bad day"),
        ("Honestly, it was good.", "I left", "Honestly, I left"),
    ],
)
def test_a_phrase_is_put_in_as_it_stood_in_its_own_text(donor, host, expected):
    assert switched_honestly([donor, host], row=1) == expected


@pytest.mark.parametrize("length_weight", [0, 0.45, 0.6])
def test_repeating_a_text_does_not_hide_or_reverse_the_use_of_length(length_weight):
    def plant(words, marked, _):
        return " ".join(words * 3 if marked else words[:6])

    def model(texts):
        sentiment = np.array([text.count("tasty") - text.count("awful") for text in texts])
        is_long = np.array([len(text.split()) > 9 for text in texts])
        return 1 / (1 + np.exp(-0.7 * sentiment - length_weight * is_long))

    rows = table(plant, strength=0.9)
    rows["text"] = rows.label.map({"good": "tasty ", "bad": "awful "}) + rows.text
    verdict = audit(model, rows).cues.query("kind == 'length'").verdict.iloc[0]
    assert verdict in (("used", "unclear") if length_weight else ("not used", "unclear"))


def test_a_function_of_a_pair_is_tested_on_real_pairs():
    rows = table(put("zebra"))
    data = wb.Dataset(wb.Split([("Look.", text) for text in rows.text], rows.label))
    cues = {"mine": lambda pair: "zebra" in pair[1]}
    model = goes_by(cues["mine"])
    result = wb.audit(model, data=data, cues=cues, meanings=None, progress=False)
    assert result.cues.set_index("cue").verdict["mine"] == "associated"
    assert set(result.test_set("mine")) <= set(result.data.id)


def test_true_is_never_guessed_to_be_one_of_two_named_classes():
    rows = table(put("zebra"))
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(
        rows.text, rows.label == "bad"
    )
    with pytest.raises(wb.WorkbenchError, match=r"\(.*False.*True.*\) are not the table's"):
        audit(model, rows)
    assert audit(model, rows, classes=["good", "bad"]).models.id_accuracy[0] > 0.9
    with pytest.raises(wb.WorkbenchError, match="names of the table's classes: bad, good"):
        audit(model, rows, classes=["good", "bad"], test=wb.Split(["a", "b"], [0, 1]))
