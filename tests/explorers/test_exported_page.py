"""The exported page, opened from a file with no network, in Chromium and in Firefox."""

# ruff: noqa: F811
import re
import shutil

import numpy as np
import pytest
from browsers import Tab, firefox
from conftest import command
from explored import MARKUP, NEW, TASK, encoder_pairs, own, reviews, scratch_pairs  # noqa: F401

import workbench as wb
from workbench.explorers import page as exporting
from workbench.explorers import page_content, panel
from workbench.explorers.default_runs import varied_runs

RUNS = ["L3-H2-wd0-i495-s161", "L1-H4-wd0-i365-s220", "L2-H2-wd0-i109-s161"]
MODEL, BOX = "select[name=Model]", ".wb-string"
RUN = """([strings, mode]) => strings.map((string) => {
    explorer.set("mode", mode);
    explorer.set("string", string);
    const [{ logits, patterns }] = explorer.get("view").models;
    return [logits, Array.from(patterns)];
})"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def window(request, tmp_path_factory):
    if request.param == "firefox":
        if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
            pytest.skip("no Firefox on PATH, so the page was not checked in it")
        with firefox(program, tmp_path_factory.mktemp("profile")) as page:
            yield page
        return
    page = request.getfixturevalue("browser").new_page(offline=True)
    page.set_default_timeout(120_000)
    page.errors, page.blocked = [], []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("console", lambda m: m.type == "error" and page.errors.append(m.text))
    page.on("request", lambda r: r.url.startswith("http") and page.blocked.append(r.url))
    yield page
    page.close()


@pytest.fixture
def tab(window):
    del window.errors[:], window.blocked[:]
    yield Tab(window)
    assert window.errors == window.blocked == []


@pytest.fixture(scope="module")
def sample():
    return wb.sample_population()


@pytest.fixture(scope="module")
def file(sample, tmp_path_factory):
    return wb.export_explorer(sample, tmp_path_factory.mktemp("page") / "a page.html", RUNS)


def switch(layer, head):
    return f"[title$=' head {layer}.{head}']"


def test_the_browser_computes_what_transformer_lens_does(tab, file, sample, strings):
    tab.open(file)
    strings = [*strings[:8], "()" * 19, "()" * 19 + ")"]  # The last ones reuse a prefix.
    for run_id, heads in zip(RUNS, ([(0, 1), (2, 0)], [(0, 2)], [(1, 0), (1, 1)]), strict=True):
        model, tokens = sample.model(run_id), wb.tokenize(strings)
        tab.enter(MODEL, run_id)
        for mode, ablated in ("uniform", []), ("uniform", heads), ("zero", heads), ("mean", heads):
            for head in ablated * (mode == "uniform"):
                tab.click(switch(*head))
            found = tab.evaluate(RUN, [strings, mode])
            reference = sample.data.id.strings if mode == "mean" else None
            with wb.ablate(model, ablated, mode, reference):
                logits = wb.at_eos(model(tokens), tokens).detach()
                patterns = wb.attention_patterns(model, strings[-1])[-1].flatten()
            np.testing.assert_allclose([row for row, _ in found], logits, rtol=0, atol=1e-3)
            np.testing.assert_allclose(found[-1][1], patterns, rtol=0, atol=1e-4)


def test_the_page_shows_what_the_widget_does(tab, file, sample):
    tab.open(file)
    widget = wb.AttentionExplorer(sample, RUNS[1])
    tab.enter(MODEL, RUNS[1])
    assert "average pattern over the ID strings" in tab.text(".wb-help")
    tab.enter("select[name=Ablation]", "zero")
    widget.mode = "zero"
    for heads in [0, 3], [1, 2]:  # The browser counts; then it is stored.
        for head in heads:
            tab.click(switch(0, head))
            widget.toggle(0, head)
        assert tab.accuracies() == widget.accuracies
    assert "loses the task" in tab.text(".wb-lost")

    tab.enter(MODEL, RUNS[2])
    widget.show(RUNS[2])
    tab.enter("select[name=Examples]", "misjudged")
    widget.step("misjudged")
    assert tab.text(".wb-example") == widget.example
    view = tab.state("view")
    assert all(view[key] == widget.view[key] for key in ("string", "rules", "profile", "marks"))
    assert tab.state("facts")[0]["types"] == widget.facts[0]["types"]
    scores = wb.head_scores(sample.model(RUNS[2]), [view["string"]])
    labels = {t["name"]: t["label"] for t in widget.setup["types"]}
    favoured = [[labels[n] for n in labels if row[n] == 1] for _, row in scores.iterrows()]
    assert any(favoured)
    assert tab.texts(".wb-here b") == [f"here: {', '.join(f)}" * bool(f) for f in favoured]

    tab.click(".wb-compare")
    assert len(tab.texts(".wb-strips")) == 2
    for text, cause in ("(x", "'x' at position 2"), ("(" * 41, "41 brackets"):
        tab.enter(BOX, text)
        assert cause in tab.text(".wb-message") and not tab.texts(".wb-strips")


def test_the_scatter_has_every_model_and_says_which_is_open(tab, file, sample):
    tab.open(file)
    assert (
        len(tab.texts(".wb-plot:first-child .scatterlayer .point")) == len(sample) + len(RUNS) + 1
    )
    assert (
        tab.evaluate("() => document.querySelector('.js-plotly-plot')._context.showSendToCloud")
        is False
    )
    tab.click(".scatterlayer .trace:nth-last-child(2) .point")
    tab.until("(run) => explorer.get('facts')[0].run_id === run", RUNS[1])
    assert f"{RUNS[1]} is open below" in tab.text("#population")
    tab.until("(run) => document.querySelectorAll('.wb-title')[1].innerText.includes(run)", RUNS[1])
    tab.enter(MODEL, RUNS[2])
    assert re.findall(r"(\S+) is open below", tab.text("#population .wb-quiet")) == [RUNS[2]]


def test_on_a_phone_two_models_share_a_screen(tab, file):
    tab.open(file, 390, 844)
    tab.click(".wb-compare")
    first, second = tab.evaluate(
        """() => [...document.querySelectorAll('.wb-strips')].map(
            (strips) => strips.getBoundingClientRect().toJSON())"""
    )
    assert first["top"] > 0 and second["bottom"] <= 844
    assert tab.evaluate("() => document.documentElement.scrollWidth") <= 390

    # Each strip keeps its spread in sight, and one with less spread is paler.
    rows = tab.evaluate(
        """() => [...document.querySelectorAll('.wb-head + .wb-cells')].map((strip) => [
            strip.nextSibling.innerText.trim(), Number(getComputedStyle(strip).opacity)])"""
    )
    heads = [head for view in tab.state("view")["models"] for head in view["heads"]]
    spreads = [1 - min(head["weights"][1:-1]) / max(head["weights"][1:-1]) for head in heads]
    shown = [0 if text == "flat" else float(text.removesuffix("%")) / 100 for text, _ in rows]
    assert shown == pytest.approx(spreads, abs=0.0051)
    opacities = np.array([opacity for _, opacity in rows])[np.argsort(spreads)]
    assert (np.diff(opacities) >= 0).all() and opacities[0] < opacities[-1] - 0.2


def test_text_stays_text_and_an_odd_width_runs(tab, own, tmp_path, monkeypatch):
    monkeypatch.setattr(panel, "MAX_STRINGS", 14)
    pop, run_id = wb.load_population(own.path), own.runs.run_id[3]
    tab.open(wb.export_explorer(pop, tmp_path / "own.html", run_id))
    assert tab.texts(".wb-symbol") == own.data.ood.strings[0].split()
    assert MARKUP in tab.text("h1") and "<i>first says" in tab.text(".wb-rules")
    tab.enter(BOX, "__PROTO__.")
    assert tab.text(".wb-message").endswith("it can be read: '__proto__'.")
    tab.enter(BOX, NEW)
    tab.click(switch(0, 1))
    assert "only for its examples" in tab.text(".wb-rules")
    with wb.ablate(model := own.model(run_id), [(0, 1)]):
        expected = model(wb.tokenize([NEW], task=TASK))[0, 3].detach()
        right = (wb.margins(model, own.data.id).numpy() > 0) == own.data.id.labels
    np.testing.assert_allclose(tab.state("view")["models"][0]["logits"], expected, atol=1e-3)
    assert tab.accuracies()[0]["id"] == right[::3].mean()
    assert "on 14 of 40 ID and 14 of 40 OOD strings" in tab.text(".wb-verdict")
    assert not tab.texts("body img, body u, #models i")


def test_text_in_three_classes_with_no_ood_set(tab, reviews, tmp_path):
    tab.open(wb.export_explorer(reviews, tmp_path / "reviews.html"))
    assert "OOD" not in tab.text("body > p, .wb-explorer, #population")
    widget = wb.AttentionExplorer(reviews)
    tab.click("[title='Next example']")
    tab.click(switch(0, 1))
    tab.enter("select[name=Ablation]", "mean")
    widget.step("id")
    widget.toggle(0, 1)
    widget.mode = "mean"
    assert tab.accuracies() == widget.accuracies
    assert tab.text(".wb-rules") == f"Labelled {reviews.data.id.labels[0]}"
    (ours,), (theirs,) = tab.state("view")["models"], widget.view["models"]
    np.testing.assert_allclose(ours["probability"], theirs["probability"], atol=1e-4)
    assert tab.texts(".wb-figure > div")[:3] == [f"P({name})" for name in reviews.classes]


def awkward_texts(count):
    """Texts that try each step of the tokenizer."""
    parts = ["the", " ", "  ", "\n", "\x1c", "\x85", "\ufeff", "\xa0", "soup", "WAITER", "Visit"]
    parts += ["crème", "cre\u0300me", "ΟΔΟΣ", "İ", "ﬁ", "½", "¨", "好吃", "🙁", "👩‍🍳", "'s", "'LL"]
    parts += ["12", "٣", "!", "...", "EOS", "__proto__", "constructor", "\xad", "\x00", "‖"]
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 25, count)
    return ["".join(parts[n] for n in rng.integers(len(parts), size=length)) for length in lengths]


def typed_into(tab, examples):
    """The page's view of each example."""
    views = """(examples) => examples.map((example) => {
        explorer.set("string", example);
        const { tokens, symbols, note, models } = explorer.get("view");
        return { tokens, symbols, note, probability: models[0].probability };
    })"""
    return tab.evaluate(views, examples)


def test_typed_text_is_read_as_python_reads_it(tab, reviews, tmp_path):
    run_id = reviews.runs.run_id[0]
    tab.open(wb.export_explorer(reviews, tmp_path / "reviews.html", run_id))
    model = reviews.model(run_id)
    alphabet = model.task.alphabet
    assert not tab.evaluate("() => document.querySelector('.wb-string').readOnly")
    text = "The Crème brûlée, 好吃, was Great!"
    tab.enter(BOX, text)
    assert tab.texts(".wb-symbol") == alphabet.split(text)

    texts = [text, "", " ", "the soup " * 200, *awkward_texts(150)]
    views = typed_into(tab, texts)
    assert [view["tokens"] for view in views] == [list(alphabet.row(t)[0][1:-1]) for t in texts]
    expected = wb.probabilities(model, texts)
    np.testing.assert_allclose([view["probability"] for view in views], expected, atol=1e-4)
    assert views[3]["note"] == wb.AttentionExplorer(model, string=texts[3]).view["note"] != ""


def test_typed_pairs_are_read_as_python_reads_them(tab, scratch_pairs, tmp_path):
    tab.open(wb.export_explorer(scratch_pairs, tmp_path / "pairs.html"))
    model = scratch_pairs.model(scratch_pairs.runs.run_id[0])
    assert tab.texts(".wb-field > span") == ["subject", MARKUP] and not tab.texts("body img")
    tab.enter(".wb-field:last-child .wb-string", "was new")
    assert tab.state("view")["string"] == [scratch_pairs.data.id.strings[0][0], "was new"]

    texts = awkward_texts(40)
    pairs = [("", ""), ("food " * 99, "bad " * 99), *zip(texts[::2], texts[1::2], strict=True)]
    views = typed_into(tab, [list(pair) for pair in pairs])
    rows = [list(model.task.alphabet.row(pair)[0][1:-1]) for pair in pairs]
    assert [view["tokens"] for view in views] == rows
    expected = wb.predict(model, pairs)
    np.testing.assert_allclose([view["probability"] for view in views], expected, atol=1e-4)

    widget = wb.AttentionExplorer(scratch_pairs)
    tab.click(switch(0, 1))
    widget.toggle(0, 1)
    tab.enter("select[name=Ablation]", "mean")
    widget.mode = "mean"
    assert tab.accuracies() == widget.accuracies


def test_an_encoder_on_pairs_is_shown_on_stored_examples(tab, encoder_pairs, tmp_path):
    run_id = encoder_pairs.runs.run_id[0]
    tab.open(wb.export_explorer(encoder_pairs, tmp_path / "encoder.html", run_id))
    tab.click("[title='Previous example']")
    widget = wb.AttentionExplorer(encoder_pairs, run_id)
    widget.step("id", -1)
    boxes = """() => [...document.querySelectorAll('.wb-string')].map(
        (box) => [box.value, box.readOnly, getComputedStyle(box).borderTopStyle])"""
    assert tab.evaluate(boxes) == [[text, True, "dashed"] for text in widget.string]
    assert "wb.AttentionExplorer(pop) in a notebook" in tab.text(".wb-closed")
    assert tab.texts(".wb-frame-token") == ["[CLS]", "[SEP]", "[SEP]"]
    assert tab.text(".wb-rules") == f"Labelled {widget.view['label']}"
    assert tab.state("view")["models"][0]["heads"] == widget.view["models"][0]["heads"]


def test_a_model_too_large_to_carry_is_shown_on_stored_examples(tab, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(page_content, "MAX_RUNNING_WEIGHTS", 1000)
    tab.open(wb.export_explorer(sample, tmp_path / "large.html", RUNS[:2]))
    assert "as stored examples only" in tab.text("body > p")
    assert not tab.texts(".wb-head:enabled, select[name=Ablation]")
    tab.click(".wb-compare")
    tab.click("[title='Previous example']")
    assert tab.text(".wb-example") == "OOD 12 of 12"
    for run_id, view in zip(RUNS, tab.state("view")["models"], strict=False):
        expected = wb.predict(sample.model(run_id), sample.data.ood.strings[-1:]).item()
        assert view["probability"] == pytest.approx(expected)


def test_fewer_models_are_carried_to_stay_within_the_size(own, tmp_path, monkeypatch):
    whole = wb.export_explorer(own, tmp_path / "all.html")
    monkeypatch.setattr(exporting, "MAX_BYTES", whole.stat().st_size - 1)
    assert "carries 4 of" in whole.read_text()
    assert "carries 3 of" in wb.export_explorer(own, tmp_path / "fewer.html").read_text()
    for options, cause in (
        ({"runs": []}, "empty"),
        ({"runs": "x"}, "No run"),
        ({"string": "x"}, "'x'"),
        ({"string": ["x"]}, "one string"),
    ):
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.export_explorer(own, tmp_path / "none.html", **options)
    assert not (tmp_path / "none.html").exists()


def test_the_command_shows_an_added_set(reviews, tmp_path):
    (tmp_path / "new.csv").write_text("text,label\nWhat a dreadful soup,bad\nSo so,fair\n")
    path = tmp_path / "page.html"
    done = command("explorer", reviews.path, "--out", path, "--ood", tmp_path / "new.csv")
    assert f"Wrote {path}" in done.stdout, done.stderr
    assert "<b>OOD</b>" in path.read_text()


def test_the_usual_choice_has_every_rule(paper):
    assert set(paper.select(varied_runs(paper, 6, "ood")).runs.rule) == set(paper.runs.rule)
