"""The explorers on text: encoders, pairs, and the words and heads behind an answer."""

# ruff: noqa: F811
import base64
import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from browsers import Wired
from explored import MARKUP, encoder_pairs  # noqa: F401
from playwright.sync_api import expect
from tiny_bases import N_HEADS, N_LAYERS, framed_encoder, tiny_base

import workbench as wb
from workbench.explorers.panel import Panel

TEXT = "the food was not good"
PAIR = ("the food", "was very bad")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return framed_encoder(tmp_path_factory.mktemp("encoder") / "my-bert")


@pytest.fixture(scope="module")
def encoder(folder):
    return wb.from_transformers(folder)


def strips_of(explorer):
    return np.array([head["weights"] for head in explorer.view["models"][0]["heads"]])


def patterns_in_transformers(folder, example):
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(folder, attn_implementation="eager")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)([example], return_tensors="pt")
    with torch.no_grad():
        return torch.cat(model(**inputs, output_attentions=True).attentions).numpy()


@pytest.mark.parametrize("example", [TEXT, PAIR])
def test_an_encoder_is_read_from_its_first_token(folder, example):
    explorer = wb.AttentionExplorer(folder, string=example)
    expected = patterns_in_transformers(folder, example)
    strips = expected[:, :, 0].reshape(N_LAYERS * N_HEADS, -1)
    np.testing.assert_allclose(strips_of(explorer), strips, atol=1e-5)
    patterns = np.frombuffer(base64.b64decode(explorer.view["models"][0]["patterns"]), "<f4")
    np.testing.assert_allclose(patterns, expected[-1].ravel(), atol=1e-5)
    assert explorer.facts[0]["run_id"] == "my-bert"

    # In the static figures too, the frame is drawn and each cell's shade is its true weight.
    model = wb.from_transformers(folder)
    names = model.to_str_tokens(example)
    is_frame = np.isin(names, ["[CLS]", "[SEP]"])
    for figure in explorer.figure(), wb.viz.attention_strips(model, example):
        np.testing.assert_allclose(figure.data[-1].z, strips, atol=1e-5)
        assert [name.strip() for name in figure.layout.xaxis.ticktext] == names
        assert figure.data[-1].y[0] == f"head 0.0, {strips[0, is_frame].sum():.0%} on [CLS] [SEP]"
        assert "that [CLS] attends to" in figure.layout.xaxis.title.text
    stretched = wb.viz.attention_strips(model, example, stretch=True).data[-1].z
    assert np.isnan(stretched[:, is_frame]).all() and (stretched[:, ~is_frame].max(1) == 1).all()
    heatmaps = wb.viz.pattern_heatmaps(model, example)
    np.testing.assert_allclose(heatmaps.data[1].z, expected[-1, 1], atol=1e-5)
    assert [name.strip() for name in heatmaps.layout.xaxis.ticktext] == names


def test_an_encoder_that_pools_is_read_from_every_token(tmp_path):
    folder = framed_encoder(tmp_path, "modernbert", classifier_pooling="mean")
    explorer = wb.AttentionExplorer(folder, string=TEXT)
    expected = patterns_in_transformers(folder, TEXT).mean(2).reshape(N_LAYERS * N_HEADS, -1)
    np.testing.assert_allclose(strips_of(explorer), expected, atol=1e-5)
    assert explorer.setup["readout"] == "the average token"


def test_a_transformers_model_or_pipeline_opens(folder, encoder):
    pipeline = transformers.pipeline("text-classification", folder, device="cpu")
    explorer = wb.AttentionExplorer(pipeline, compare=[pipeline.model, encoder], string=TEXT)
    shown = [view["probability"] for view in explorer.view["models"]]
    assert shown == pytest.approx([wb.predict(pipeline, [TEXT]).item()] * 3, abs=1e-5)
    assert [facts["run_id"] for facts in explorer.facts] == ["my-bert", "my-bert (2)", "model 3"]


@pytest.mark.parametrize("mode", ["uniform", "mean", "zero"])
def test_a_population_of_encoders_on_pairs(encoder_pairs, mode):
    overview = wb.PopulationExplorer(encoder_pairs)
    assert overview.message.value.startswith("2 of 2")
    explorer = overview.attention
    model = encoder_pairs.model(overview.run_id)
    test = encoder_pairs.data.id
    explorer.step("id", 2)
    assert explorer.string == test.strings[1]
    assert explorer.view["label"] == test.classes[test.targets[1]]
    explorer.toggle(1, 2)
    explorer.mode = mode
    with wb.ablate(model, [(1, 2)], mode, test if mode == "mean" else None):
        expected = wb.predict(model, test).numpy()
    assert explorer.view["models"][0]["probability"] == pytest.approx(expected[1], abs=1e-5)
    assert explorer.accuracies[0]["id"] == np.mean((expected > 0.5) == test.labels)
    explorer.string = "the food ‖ was bad"
    assert explorer.string == ("the food", "was bad")


def test_an_encoders_example_head_is_drawn_by_its_true_weights(encoder_pairs):
    pop = encoder_pairs.with_tables(heads=encoder_pairs.heads.assign(mine=1.0))
    cells = wb.viz.head_examples(pop, PAIR, types=["mine"]).data[-1]
    run_id, layer, head = re.search(r"<br>(.*)<br>head (\d)\.(\d)", cells.y[0]).groups()
    expected = wb.attention_patterns(pop.model(run_id), PAIR)[int(layer), int(head), 0]
    np.testing.assert_allclose(cells.z[0], expected, atol=1e-4)


@pytest.mark.parametrize("example", [TEXT, PAIR])
def test_words_are_weighed_under_the_current_ablation(encoder, example):
    explorer = wb.AttentionExplorer(encoder, string=example)
    intact = explorer.weigh_words()
    explorer.mode = "zero"
    explorer.toggle(0, 1)
    assert explorer.words == [None]
    with wb.ablate(encoder, [(0, 1)], "zero"):
        expected = wb.attribute(encoder, [example], by="word")
    pd.testing.assert_frame_equal(explorer.weigh_words(), expected)
    assert not np.allclose(intact.effect, expected.effect)
    assert [row["effect"] for row in explorer.words[0]["rows"]] == expected.effect.tolist()
    explorer.string = "bad"
    assert explorer.words == [None]


def test_words_that_cannot_be_left_out_do_not_clear_the_strips(tmp_path, model):
    kind = transformers.AutoModelForSequenceClassification
    explorer = wb.AttentionExplorer(tiny_base(tmp_path, kind=kind), string="good")
    assert explorer.setup["readout"] == "the last token"
    explorer._handle_custom_msg({"action": "weigh_words", "arguments": [0]}, [])
    assert [row["word"] for row in explorer.words[0]["rows"]] == ["good"]
    with mock.patch.object(Panel, "word_effects", side_effect=wb.WorkbenchError("It cannot.")):
        explorer._handle_custom_msg({"action": "weigh_words", "arguments": [0]}, [])
    assert explorer.words[0]["error"] == "It cannot." and explorer.view["models"]
    with pytest.raises(wb.WorkbenchError, match="this model reads brackets"):
        wb.AttentionExplorer(model).weigh_words()


def test_heads_are_ranked_by_the_fall_in_the_answers_log_odds(tmp_path):
    model = wb.from_transformers(framed_encoder(tmp_path, classes="abc"))
    explorer = wb.AttentionExplorer(model, string=TEXT)
    explorer.mode = "zero"
    explorer.toggle(0, 0)
    table = explorer.rank_heads()
    with wb.ablate(model, [(0, 0)], "zero"):
        answer = wb.probabilities(model, [TEXT]).iloc[0].idxmax()
        before = wb.margins(model, [TEXT], answer).item()
    assert len(table) == N_LAYERS * N_HEADS - 1 and table.effect.is_monotonic_decreasing
    for row in table.to_dict("records"):
        with wb.ablate(model, [(0, 0), (row["layer"], row["head"])], "zero"):
            after = wb.margins(model, [TEXT], answer)
        assert row["label"] == answer
        assert row["effect"] == pytest.approx(before - after.item(), abs=1e-5)
        assert row["without"] == pytest.approx(after.sigmoid().item(), abs=1e-5)

    explorer.toggle(1, 1)
    assert explorer.rankings[0]["rows"] == table.to_dict("records")
    explorer.mode = "uniform"
    assert explorer.rankings == [None]
    explorer.rank_heads()
    explorer.string = "bad"
    assert explorer.rankings == [None]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"head": (9, 0)}, "No head"),
        ({"head": 1}, "must be a .layer, head. pair"),
        ({"string": ("a", "b", "c")}, "one string or a pair"),
        ({"titles": "Mine"}, "one title for each model"),
        ({"titles": [("Mine", "url(x)")]}, "a text and a colour"),
    ],
)
def test_bad_arguments_are_refused(encoder, options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.AttentionExplorer(encoder, **options)


def test_titles_stay_with_their_models(encoder_pairs, page):
    first, second = encoder_pairs.runs.run_id
    titles = [(MARKUP, "#0072b2"), "Group 2"]
    explorer = wb.AttentionExplorer(encoder_pairs, first, second, titles=titles)
    explorer.toggle(0, 0, panel=1)
    Wired(page, explorer)
    expect(page.locator(".wb-panel-title")).to_have_text([MARKUP, "Group 2"])
    expect(page.locator(".wb-panel").first).to_have_css("border-top-color", "rgb(0, 114, 178)")
    expect(page.locator(".wb-field > span")).to_have_text(["subject", MARKUP])
    expect(page.locator(".wb-pair")).to_be_hidden()
    assert "B: Group 2" in explorer.figure().layout.title.subtitle.text
    explorer.show(second, 0)
    assert ["title" in facts for facts in explorer.facts] == [False, True]
    assert page.errors == []


def test_finding_the_word_and_the_head_in_a_browser(encoder, page):
    explorer = wb.AttentionExplorer(encoder, string=TEXT, head=(1, 3))
    wired = Wired(page, explorer)
    chosen_pattern = page.locator(".wb-thumbnail[aria-pressed=true]")
    expect(page.locator(".wb-highlighted")).to_have_text("1.3 on")
    expect(chosen_pattern).to_have_text("head 1.3")
    top_right = (
        "(canvas) => canvas.getContext('2d').getImageData(canvas.width - 1, 0, 1, 1).data[3]"
    )
    assert chosen_pattern.locator("canvas").evaluate(top_right) > 0

    shades = page.locator(".wb-head + .wb-cells > div").evaluate_all(
        "(cells) => cells.map((cell) => Number(cell.className.split('-').at(-1)) / 63)"
    )
    np.testing.assert_allclose(shades, np.sqrt(strips_of(explorer)).ravel(), atol=0.01)

    wired.deliver("weigh_words")  # Nobody pressed anything.
    expect(page.locator(".wb-word > span")).to_have_text(TEXT.split())

    page.get_by_text("Rank the heads behind").click()
    wired.deliver("rank_heads")
    top = explorer.rankings[0]["rows"][0]
    head = (top["layer"], top["head"])
    name = "{}.{}".format(*head)
    page.locator(".wb-ranked").first.click()
    wired.deliver("toggle")
    assert (explorer.head, explorer.layer, explorer.panels[0]["ablated"]) == (head, head[0], [head])
    expect(page.locator(".wb-highlighted")).to_have_text(f"{name} off")
    expect(page.locator(".wb-ranked").first).to_have_text(f"{name} off")
    expect(chosen_pattern).to_have_text(f"head {name}")
    answer = page.locator(".wb-figure", has_text=f"P({top['label']})")
    expect(answer).to_contain_text(f"{top['probability']:.3f} → {top['without']:.3f}")

    page.get_by_text("Add a second text").click()
    page.get_by_label("the second text").fill(" ".join(["bad"] * 70))
    wired.deliver("set")
    assert explorer.string[0] == TEXT and len(explorer.string[1].split()) == 70
    expect(page.locator(".wb-frame-token")).to_have_text(["[CLS]", "[SEP]", "[SEP]"])
    expect(page.locator(".wb-rules")).to_contain_text("too long")
    expect(page.locator(".wb-word, .wb-ranked")).to_have_count(0)
    page.get_by_text("Show which words drive").click()
    wired.deliver("weigh_words")
    expect(page.locator(".wb-word")).to_have_count(75)
    assert page.errors == []
