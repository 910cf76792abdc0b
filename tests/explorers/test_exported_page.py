"""The exported page, opened from a file with the network blocked."""

import numpy as np
import pytest
from conftest import command
from playwright.sync_api import expect

import workbench as wb
from workbench.explorers.default_runs import varied_runs

RUNS = ["L3-H2-wd0-i495-s161", "L1-H4-wd0-i365-s220", "L2-H2-wd0-i109-s161"]
RUN = """([strings, mode]) => strings.map((string) => {
    explorer.set("mode", mode);
    explorer.set("string", string);
    const [{ logits, patterns }] = explorer.get("view").models;
    return [logits, Array.from(patterns)];
})"""


@pytest.fixture(scope="module")
def sample():
    return wb.sample_population()


@pytest.fixture(scope="module")
def file(sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "a page.html"
    done = command("explorer", sample.path, "--out", path, *(f"--run={run}" for run in RUNS))
    assert f"Wrote {path}" in done.stdout, done.stderr
    return path


@pytest.fixture
def opened(page, file):
    page.context.set_offline(True)
    page.goto(file.as_uri())
    page.locator(".wb-strips").wait_for()
    expect.set_options(timeout=120_000)
    yield page
    assert page.errors == page.blocked == []


def test_the_browser_computes_what_transformer_lens_does(opened, sample, strings):
    strings = [*strings[:8], "()" * 19, "()" * 19 + ")"]  # The last ones reuse a prefix.
    for run_id, heads in zip(RUNS, ([(0, 1), (2, 0)], [(0, 2)], [(1, 0), (1, 1)]), strict=True):
        model, tokens = sample.model(run_id), wb.tokenize(strings)
        opened.locator("select[name=Model]").first.select_option(run_id)
        for mode, ablated in ("uniform", []), ("uniform", heads), ("zero", heads), ("mean", heads):
            for layer, head in ablated * (mode == "uniform"):
                opened.get_by_title(f"Ablate head {layer}.{head}").click()
            found = opened.evaluate(RUN, [strings, mode])
            reference = sample.data.ood.strings if mode == "mean" else None
            with wb.ablate(model, ablated, mode, reference):
                logits = wb.at_eos(model(tokens), tokens).detach()
                patterns = wb.attention_patterns(model, strings[-1]).flatten()
            np.testing.assert_allclose([row for row, _ in found], logits, rtol=0, atol=1e-3)
            np.testing.assert_allclose(found[-1][1], patterns, rtol=0, atol=1e-4)


def test_the_page_shows_what_the_widget_does(opened, sample):
    widget, panel = wb.AttentionExplorer(sample, RUNS[1]), opened.locator(".wb-panel").first
    panel.locator("select[name=Model]").select_option(RUNS[1])
    opened.locator("select[name=Ablation]").select_option("zero")
    widget.mode = "zero"
    for heads, lost in ([0, 3], None), ([1, 2], True):  # The browser counts; then it is stored.
        for head in heads:
            panel.get_by_title(f"Ablate head 0.{head}").click()
            widget.toggle(0, head)
        opened.wait_for_function("'id' in explorer.get('accuracies')[0]")
        assert opened.evaluate("explorer.get('accuracies')") == widget.accuracies
        assert lost in (None, widget.accuracies[0]["lost_task"])
    expect(panel.locator(".wb-lost")).to_contain_text("loses the task")

    panel.locator("select[name=Model]").select_option(RUNS[2])
    widget.show(RUNS[2])
    opened.locator("select[name=Examples]").select_option("misjudged")
    widget.step("misjudged")
    expect(opened.locator(".wb-example")).to_have_text(widget.example)
    view = opened.evaluate("explorer.get('view')")
    assert all(view[key] == widget.view[key] for key in ("string", "rules", "profile"))
    for ours, theirs in zip(
        view["models"][0]["heads"], widget.view["models"][0]["heads"], strict=True
    ):
        assert (ours["types"], ours["favours"]) == (theirs["types"], theirs["favours"])

    opened.get_by_text("Compare two models").click()
    expect(opened.locator(".wb-strips")).to_have_count(2)
    for text, cause in ("(x", "'x' at position 2"), ("(" * 41, "41 brackets"):
        opened.locator(".wb-string").fill(text)
        expect(opened.locator(".wb-message")).to_contain_text(cause)
        expect(opened.locator(".wb-strips")).to_have_count(0)


def test_the_scatter_has_every_model_and_opens_those_carried(opened, sample):
    scatter = opened.locator(".wb-plot").first
    expect(scatter.locator(".scatterlayer .point")).to_have_count(len(sample) + len(RUNS) + 1)
    place = scatter.locator(".scatterlayer .trace").nth(-2).locator(".point").first.bounding_box()
    opened.mouse.click(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2, delay=50)
    expect(opened.locator("select[name=Model]").first).to_have_value(RUNS[1])
    expect(opened.locator(".wb-title", has_text=RUNS[1])).to_be_visible()


def test_the_usual_choice_has_every_rule(paper):
    assert set(paper.select(varied_runs(paper, 6)).runs.rule) == set(paper.runs.rule)
