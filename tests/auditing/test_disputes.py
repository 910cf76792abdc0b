"""Where classifiers part ways: runs that all learn one rule, functions, and text."""

import re
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import command, weight_files
from hypothesis import given
from hypothesis import strategies as st
from own_tasks import reviews, sweep, vowels
from tiny_bases import tiny_base

import workbench as wb
from workbench.auditing import stages
from workbench.auditing.disputes import rounds
from workbench.auditing.disputes.behaviour import NOISE, Behaviour, estimate_rule_place, opposed
from workbench.auditing.disputes.challengers import Arena
from workbench.auditing.disputes.editors import SymbolEditor, TextEditor
from workbench.auditing.disputes.topics import splices
from workbench.auditing.marking import marked
from workbench.classifiers.panel import Panel
from workbench.data.labelled import prepared
from workbench.data.pieces import Pieces

TASK = vowels(head_types=[])
MOSTLY, STARTS = TASK.rules.values()


@pytest.fixture(scope="module")
def pop(tmp_path_factory):
    grid = {"layers": 1, "weight_decay": 0, "replicates": 2, "d_model": 32, "examples": 3_000}
    data = {"n_train": 2_000, "n_id": 300, "n_ood": 200}
    return sweep(tmp_path_factory.mktemp("runs"), task=TASK, data=data, **grid)


@pytest.fixture(scope="module")
def audit(pop, tmp_path_factory):
    return wb.audit(pop, out=tmp_path_factory.mktemp("audit"), progress=False)


def answered(audit, rule):
    return {question: rule(question) for question in audit.questions(10)}


def test_it_finds_the_rule_that_no_run_learned(pop, audit):
    assert audit.found and pop.runs.ood_accuracy.min() > 0.7
    assert np.mean([MOSTLY(s) != STARTS(s) for s in audit.strings.string[:100]]) >= 0.9
    assert audit.strings.source.is_unique and set(audit.strings.source) <= set(pop.data.id)
    runs = audit.population.runs.set_index("run_id")
    assert runs.ood_accuracy[audit.rank(answered(audit, MOSTLY)).run_id[0]] >= 0.9
    assert runs.ood_accuracy[audit.rank(answered(audit, STARTS)).run_id[0]] <= 0.1
    assert (runs.role == "challenger").sum() + len(audit.left_out) == 12
    assert audit.models.id_accuracy.min() >= 0.99


@pytest.mark.parametrize(
    ("is_text", "parts_in", "n_rounds"),
    [
        (False, {"a": 1, "b": 1}, 6),
        (False, {"a": 2, "b": 9}, 9),
        (False, {"a": 1, "b": 99}, 14),
        (True, {"a": 99, "b": 99}, 6),
    ],
)
def test_rounds_go_on_until_both_lines_have_parted(monkeypatch, is_text, parts_in, n_rounds):
    """Here a model is only its answers. From its line's round on, it contradicts its rival."""
    monkeypatch.setattr(Arena, "answers_of", lambda self, model: model)
    arena = Arena(data=None, unlabelled=[], bar=0.99)
    start = rounds.Entrant(parent=None, model=np.tile([0.9, 0.1], (100, 1)))
    labels = []

    def train(jobs, label):
        labels.append(label)
        has_parted = {name: len(labels) >= parts_in[name[0]] for name in jobs}
        return [
            rounds.Entrant(None, 1 - job.against if has_parted[name] else job.against)
            for name, job in jobs.items()
        ]

    rounds.play([start, start], arena, topics=[], train=train, is_text=is_text)
    assert len(labels) == n_rounds


def test_cues_name_what_each_group_relies_on(audit):
    cues = audit.cues.set_index("cue")[:2]
    count = "the count of 'a', 'e', 'i', 'o' against that of 'b', 'c', 'd'"
    assert set(cues.index) == {"the first symbol", count}
    assert cues.group_2["the first symbol"] > 0.9 < cues.group_1[count]
    assert (
        cues.verdict[count] == "used" and cues.effect[count] > 2 * cues.effect["the first symbol"]
    )


def test_the_first_page_does_not_wait_for_the_challengers(pop, tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(stages, "train_challengers", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wb.audit(pop, out=tmp_path, progress=False)
    text = (tmp_path / "audit.html").read_text("utf-8")
    assert "go by the count of" in text and "still training" in text


def test_bad_calls_are_named(audit):
    with pytest.raises(wb.WorkbenchError, match="Give a string, cue=, or a row"):
        audit.explore([1])
    with pytest.raises(wb.WorkbenchError, match="seed = -1"):
        audit.repair({"baeioa": True}, seed=-1)
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'the first symbol'"):
        audit.has("the frist symbol", ["baeioa"])


def test_with_many_classes_a_clear_answer_counts_though_it_is_under_three_quarters():
    first, second, torn = np.full((3, 1, 77), 0.5 / 75)
    first[0, :2], second[0, :2], torn[0, :2] = (0.45, 0.05), (0.05, 0.45), (0.2, 0.3)
    assert opposed(first, second) and not opposed(first, torn) and not opposed(first, first)


def test_a_challenger_is_an_ordinary_run(audit):
    explorer = audit.explore(3)
    run_id = explorer.panels[1]["run_id"]
    assert wb.margins(audit.population.model(run_id), ["baeioa"]).item() < 0
    assert len(audit.population.select(run_id).ablations)
    assert explorer.string == audit.strings.string[3]


def test_the_explorer_shows_each_group_giving_its_answer(audit):
    members, said = audit.models.set_index("run_id").group, audit.said(list(audit.strings.string))
    split = said[members == 2].argmax(-1).std(0)
    for row in 0, *np.argsort(-split)[:8].tolist():
        shown = [panel["run_id"] for panel in audit.explore(row).panels]
        assert members[shown].tolist() == sorted(set(members))
        answers = said[[list(members.index).index(run_id) for run_id in shown], row].argmax(1)
        expected = audit.strings.filter(like="group_").iloc[row]
        assert [audit.data.classes[n] for n in answers] == expected.tolist()


def test_it_resumes_and_neither_rules_nor_ood_strings_change_it(pop, audit, tmp_path, monkeypatch):
    before, train = weight_files(pop.path), Arena.challenger
    data = wb.Dataset(*(wb.Split(s.strings, s.labels) for s in (pop.data.train, pop.data.id)))
    grid = {"layers": 1, "weight_decay": 0, "replicates": 2, "d_model": 32, "examples": 3_000}
    other = {"a": lambda s: False, "b": lambda s: False}
    with pytest.warns(wb.WorkbenchWarning, match="labels .* are not those of 'a'"):
        blind = sweep(
            tmp_path / "blind", task=vowels(rules=other, head_types=[]), dataset=data, **grid
        )
    calls = iter(range(3))

    def stopping(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return train(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Arena, "challenger", stopping)
        wb.audit(blind, out=tmp_path, progress=False)
    again = wb.audit(blind, out=tmp_path, progress=False)
    pd.testing.assert_frame_equal(again.strings, audit.strings)
    monkeypatch.setattr(Arena, "challenger", None)
    assert wb.audit(blind, out=tmp_path, progress=False).questions(5) == audit.questions(5)
    assert weight_files(pop.path) == before


def test_models_trained_on_the_repaired_data_follow_the_answers(pop, audit, tmp_path):
    answers = answered(audit, STARTS)
    data = audit.repair(answers | {audit.strings.string.iloc[-1]: "Cannot say"})
    assert data.train.strings[:2000] == pop.data.train.strings and data.id is pop.data.id
    assert data.added.origin.tolist() == ["answer"] * 10 + ["model-labelled"] * (
        len(data.added) - 10
    )
    assert np.mean(data.added.label == data.added.string.map(STARTS)) > 0.95
    with pytest.warns(wb.WorkbenchWarning):  # The two rules now disagree on training strings.
        again = sweep(tmp_path, dataset=data, layers=1, weight_decay=0, replicates=1, d_model=32)
    assert again.runs.ood_accuracy.item() <= 0.15


@pytest.mark.parametrize(
    "text",
    [
        "text,label\nbaeioa,True\nabbbbb,\n",
        "My answers\n\nText;Answer\nbaeioa;WAHR\nabbbbb;cannot say",
    ],
)
def test_answers_come_from_a_file_too(audit, tmp_path, text):
    (path := tmp_path / "answers.csv").write_text(text)
    pd.testing.assert_frame_equal(audit.rank(path), audit.rank({"baeioa": True}))


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"baeioa": "perhaps"}, "The answer for 'baeioa': 'perhaps' is not one of the classes"),
        ({"baeioa": None}, "None of the questions has an answer"),
        ({"xyz": True}, "has 'x' at position 1"),
        ([True, False], "Expected a dict"),
    ],
)
def test_bad_answers_are_named(audit, answers, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        audit.rank(answers)


def test_the_page_ranks_as_python_does_and_gives_the_answers_back(audit, page, tmp_path):
    page.goto(audit.write(tmp_path / "audit.html").as_uri())
    assert "2 groups" in page.inner_text("main") and page.locator("#parting-edit mark").count()
    questions, items = audit.questions(20), page.locator("#questions li")
    answers = {question: MOSTLY(question) for question in questions[:3]}
    for n, label in enumerate([*answers.values(), "cannot say"]):
        items.nth(n).get_by_label(str(label)).check()
    page.reload()
    assert page.locator(":checked").count() == 4
    shown = [row.split("\t") for row in page.locator("#ranking tbody tr").all_inner_texts()]
    expected = audit.rank(answers).set_index("run_id")
    assert [float(row[3]) for row in shown] == pytest.approx(list(expected.score[:8]), abs=0.001)
    assert [row[2] for row in shown] == [f"{expected.right[row[0]]} of 3" for row in shown]
    with page.expect_download() as download:
        page.click("#download")
    pd.testing.assert_frame_equal(audit.rank(download.value.path()), audit.rank(answers))
    assert not page.errors and not page.blocked


def as_functions(rules):
    return {name: lambda strings, f=f: list(map(f, strings)) for name, f in rules.items()}


def test_the_questions_tell_a_rule_from_many_copies_of_a_blend(pop):
    blends = {f"blend {n}": lambda s: STARTS(s) if len(s) > 10 else MOSTLY(s) for n in range(6)}
    audit = wb.audit(as_functions(blends | {"count": MOSTLY, "first": STARTS}), data=pop.data)
    assert audit.rank(answered(audit, MOSTLY)).run_id[0] == "count"
    assert audit.rank(answered(audit, blends["blend 0"])).run_id[0] == "blend 0"


def test_a_repair_spells_two_classes_as_the_data_does(pop):
    names = "few", "many"
    splits = (
        wb.Split(s.strings, [names[n] for n in s.targets]) for s in (pop.data.train, pop.data.id)
    )
    audit = wb.audit(as_functions({"count": MOSTLY, "first": STARTS}), data=wb.Dataset(*splits))
    added = audit.repair(answered(audit, lambda s: names[MOSTLY(s)])).added
    assert len(added) > 10 and added.label.tolist() == [names[MOSTLY(s)] for s in added.string]


def test_functions_are_audited_without_challengers(pop, tmp_path):
    rules = {"<b>count": MOSTLY, "first": STARTS, "constant": lambda s: True}
    named = as_functions(rules)
    audit = wb.audit(named, data=pop.data, pool=["baeioa", "aaaaaa"])
    assert audit.population is None and audit.left_out.run_id.tolist() == ["constant"]
    assert audit.rank({"baeioa": True}).run_id.tolist() == ["<b>count", "first"]
    assert audit.questions(1) == ["baeioa"]
    assert "<b>count" not in audit.write(tmp_path / "audit.html").read_text()
    same = wb.audit({"a": named["first"], "b": named["first"]}, data=pop.data)
    assert not same.found and "group_1" not in same.cues and set(same.models.group) == {1}
    text = same.write(tmp_path / "audit.html").read_text()
    assert "go by the first symbol" in text and "6,000 edits" in text and "may still differ" in text
    assert "would take 20 sure" in text and "would take" not in audit.summary
    with pytest.raises(wb.WorkbenchError, match="do not part ways"):
        same.repair({"baeioa": True})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda strings: np.ones((len(strings), 3)), "it has 3 classes"),
        (lambda strings: np.full((len(strings), 2), 3.0), "apply a softmax"),
        (lambda strings: 1 / 0, "'f' raised ZeroDivisionError"),
        (lambda strings: [not STARTS(s) for s in strings], "better in another order"),
    ],
)
def test_a_function_that_is_no_classifier_is_named(pop, function, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.audit({"f": function}, data=pop.data)


def test_the_errors_of_the_two_ends_do_not_hide_a_finding(audit):
    """Each end errs on its own tenth of the ID strings. The first departs on most of the rest."""
    count, n_id = len(audit.disputes.searched.sources), len(audit.data.id)

    def saying(size, *stretches):
        flips = [(a <= np.arange(size) / size) & (np.arange(size) / size < b) for a, b in stretches]
        return np.eye(2)[np.array(flips, int)]

    def looked_up(rows, strings):
        return rows[[audit.data.id.strings.index(string) for string in strings]]

    def finds(share):
        on_id = saying(n_id, (0, 0.1), (0.9, 1), (0, 0))
        members = [
            SimpleNamespace(name=name, probabilities=partial(looked_up, rows))
            for name, rows in zip("abc", on_id, strict=True)
        ]
        return replace(
            audit.disputes,
            entrants=pd.DataFrame({"run_id": list("abc"), "id_accuracy": [0.9, 0.9, 1]}),
            behaviour=Behaviour(saying(count, (0, share), (0.9, 1), (0, 0))),
            panel=Panel(members, 2),
        ).found

    assert finds(0.25) and not finds(0.15)


def test_a_clause_does_not_hide_the_plainer_cue_that_it_repeats():
    rng, topics = np.random.default_rng(0), {"bye": "parcel", "thanks": "refund"}
    fillers = ["hello", "my", "the", "is", "was", "not", "very", "again", "today", "still"]
    rows = {
        f"{' '.join(rng.permutation([*rng.choice(fillers, 5), topic]))}, {end}": topic
        for end, topic in [*topics.items()] * 300
    }
    rules = {"topic": lambda s: "refund" in s, "end": lambda s: s.endswith("thanks")}
    audit = wb.audit(as_functions(rules), data=wb.Dataset(wb.Split(rows)), meanings=None)
    closest = audit.cues.sort_values("strength").iloc[-1]
    assert audit.found and closest.kind == "word"
    assert closest.n_id == len(audit.data.id) and closest.tie == 1


def test_in_text_of_three_classes_a_cue_is_a_clause():
    data = prepared(wb.Dataset(wb.Split(*reviews(600, 3).to_numpy().T)))

    def reader(place):
        word = lambda text: text.split(" was ")[1:][place:][:1]  # noqa: E731
        key = lambda text: "".join(word(text))[:4]  # noqa: E731
        known = {key(s): label for s, label in zip(data.train, data.train.labels, strict=True)}
        return lambda strings: pd.DataFrame(
            [{name: known.get(key(s), "1") == name for name in "321"} for s in strings]
        )

    audit = wb.audit({"food": reader(0), "service": reader(-1)}, data=data, meanings=None)
    best = [audit.cues.cue[audit.cues[f"group_{n}"] > 0.9].tolist() for n in (1, 2)]
    assert "the words of the first clause" in best[0] and "the words of the last clause" in best[1]
    said = {"The soup was great, and the host was rude.": "3"}
    assert audit.rank(said).run_id[0] == "food"


def test_a_splice_takes_its_topic_from_another_class_and_keeps_its_label():
    words = {"up": ["good", "fine", "neat", "best"], "down": ["poor", "weak", "dull", "vile"]}
    rows = [
        (f"The screen is {a}, and the battery is {b}. It is {c}.", label)
        for label, some in words.items()
        for a, b, c in product(some, repeat=3)
    ]
    data = prepared(wb.Dataset(wb.Split(*zip(*rows, strict=True))))
    found = splices(
        data.train, TextEditor(data.train, data.task.alphabet), np.random.default_rng(0)
    )
    odd_ones = []
    for made in found:
        pairs = zip(made, np.array(made.classes)[made.targets], strict=True)
        kept = {tuple(w in words[label] for w in re.findall(r"is (\w+)", s)) for s, label in pairs}
        odd_ones += kept
    assert sorted(odd_ones) == [(False, True, True), (True, False, True)]


def test_a_pretrained_population_gets_challengers(tmp_path):
    data = wb.Dataset(wb.Split(*reviews(400, 2).to_numpy().T))
    options = {
        "pretrained": tiny_base(tmp_path / "base", max_position_embeddings=128),
        "tune_layers": 3,
    }
    pop = sweep(
        tmp_path / "runs", dataset=data, replicates=1, learning_rate=0.02, epochs=3, **options
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Arena, "examples", lambda *_: 128)
        patch.setattr(TextEditor, "n_searched", 100)
        patch.setattr(TextEditor, "n_taught", 100)
        patch.setattr(rounds, "_n_rounds", lambda topics: 1)
        audit = wb.audit(pop, out=tmp_path, meanings=None, progress=False)
    run_id = audit.models.query("role == 'challenger'").run_id.iloc[0]
    strings = list(audit.strings.string[:5])
    expected = wb.probabilities(audit.population.model(run_id), strings)
    np.testing.assert_allclose(
        audit.said(strings)[list(audit.models.run_id).index(run_id)], expected, atol=1e-4
    )


@pytest.mark.filterwarnings("ignore:.*also occur in training")
def test_the_command_keeps_answers_that_were_typed_into_its_questions(pop, audit):
    out = audit.population.sources[1].store.root.parent
    (questions := out / "questions.csv").write_text(typed := "text,label\nbaeioa,no\n")
    done = command("audit", pop.path, "--out", out, "--answers", questions)
    assert done.returncode == 0 and "Found 2 groups" in done.stdout, done.stderr
    assert questions.read_text() == typed and (out / "audit.html").exists()
    assert pd.read_csv(out / "ranking.csv").role[0] == "challenger"
    origins = pd.read_csv(out / "repaired.csv").origin
    assert set(origins) == {"data set", "answer", "model-labelled"}
    assert len(wb.read_dataset(out / "repaired.csv").train) > len(pop.data.train)
    assert f"with {(origins == 'model-labelled').sum():,} counterexamples" in done.stdout
    best = eval(re.search(r"The best is (.*)\.", done.stdout)[1])
    assert wb.predict(best, ["baeioa"])[0] < 0.5


@given(st.integers(0, 1_000))
def test_an_edit_has_only_lengths_and_runs_of_three_that_training_has(seed):
    rng, alphabet = np.random.default_rng(seed), wb.Alphabet(tuple("abc"), 7, False, "symbol")
    train = ["".join(rng.choice(list("abc"), rng.choice([4, 5, 7]))) for _ in range(12)]
    edits = SymbolEditor(wb.Split(train, [True] * 12), alphabet).edits(train, 5, set(train), rng)
    assert len(edits) == 5
    for edited, source in edits.items():
        assert edited not in train and len(edited) in map(len, train)
        padded = f"^{edited}^"
        assert all(any(padded[n : n + 3] in f"^{s}^" for s in train) for n in range(len(edited)))
        stretches = marked(edited, source, by_character=True)
        assert "".join(text for text, _ in stretches) == edited
        left = iter(source)
        assert all(c in left for text, is_changed in stretches if not is_changed for c in text)


def test_chinese_gets_edits_of_single_characters():
    missing, *texts = map("".join, product("这那", "菜饭", "很", "好差"))
    editor = TextEditor(wb.Split(texts, [text[-1] for text in texts]), Pieces.fitted(texts))
    assert missing in editor.edits(texts, 10, set(texts), np.random.default_rng(0))


def test_the_axes_give_what_a_gaussian_process_over_the_strings_gives():
    rng = np.random.default_rng(0)
    said = rng.dirichlet(np.ones(3), (6, 20))
    behaviour, centred = Behaviour(said), (said - said.mean(0)).reshape(6, -1)
    surprise, kernel = np.eye(3)[[0, 2, 1, 1]] - said.mean(0)[:4], centred.T @ centred / 6
    plain = kernel[:, :12] @ np.linalg.solve(
        kernel[:12, :12] + NOISE * np.eye(12), surprise.ravel()
    )
    effects = behaviour.effects(said)
    np.testing.assert_allclose(
        (effects @ estimate_rule_place(effects[:4], surprise)).ravel(), plain, atol=1e-9
    )
