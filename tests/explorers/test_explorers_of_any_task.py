"""The explorers away from brackets: words, awkward names, no code, no head types, given models."""

# ruff: noqa: F811
import base64

import numpy as np
import pytest
from browsers import Wired
from explored import MARKUP, NEW, QUICK, TASK, own, reviews  # noqa: F401
from own_tasks import sweep
from playwright.sync_api import expect
from tiny_bases import task_for, tiny_base

import workbench as wb
from workbench.explorers import panel
from workbench.models.build import from_weights, initial_weights
from workbench.models.config import ModelConfig
from workbench.models.pretrained import find_base


@pytest.fixture
def plain(own, tmp_path_factory):
    """From strings alone, and other ones."""
    data = wb.make_dataset(wb.DataConfig(seed=5, n_train=200, n_id=20, n_ood=20), task=TASK)
    bare = wb.Dataset(*(wb.Split(s.strings, s.labels) for s in (data.train, data.id, data.ood)))
    out = tmp_path_factory.mktemp("plain")
    return sweep(out=out, dataset=bare, layers=[1], examples=80, **QUICK)


def test_words_with_and_without_the_code(own):
    explorer = wb.AttentionExplorer(own, string=" $x$   <b>é ")
    assert [rule["says"] for rule in explorer.view["rules"]] == [False, True]
    assert (explorer.view["symbols"], explorer.view["profile"]) == (NEW.split(), [-1, 0])
    titles = [entry["title"] for entry in explorer.setup["filters"]]
    assert titles[:3] == ["Layers", "Learning rate", "Rule"]
    (before,) = explorer.view["models"]
    assert explorer.view["marks"] == ["01"]
    explorer.string = ""  # The rules raise on it.
    assert explorer.view["models"] and "Not every rule" in explorer.view["note"]

    stored = wb.AttentionExplorer(wb.load_population(own.path))
    assert [rule["says"] for rule in stored.view["rules"]] in ([True, False], [False, True])
    stored.string = NEW
    assert stored.view["models"][0]["probability"] == before["probability"]
    assert {rule["says"] for rule in stored.view["rules"]} == {None}
    assert "stored strings" in stored.view["note"]
    assert stored.figure().data[-1].x == (1, 2)


def test_the_slider_shows_a_checkpoint_with_its_own_numbers(own):
    explorer = wb.AttentionExplorer(own, run_id := own.runs.run_id[3], string=NEW)
    assert explorer.facts[0]["checkpoints"] == own.checkpoints(run_id) == [80, 240, 400]
    explorer.toggle(0, 1)
    explorer.seek(80)
    model, (facts,), (view,) = own.model(run_id, 80), explorer.facts, explorer.view["models"]
    assert view["intact_probability"] == pytest.approx(wb.predict(model, [NEW]).item())
    effect = wb.effects(model, {"": wb.Ablation([(0, 1)])}, own.data).iloc[0]
    assert explorer.accuracies[0]["ood"] == effect.ood_accuracy
    assert facts["id_accuracy"] == pytest.approx(effect.id_accuracy - effect.id_change)
    assert "after 80 examples" in explorer.figure().layout.title.subtitle.text.replace("<br>", "")
    with pytest.raises(wb.WorkbenchError, match="no checkpoint at 81"):
        explorer.seek(81)
    explorer.seek(400)
    assert explorer.panels == [{"run_id": run_id, "ablated": [(0, 1)]}]


def test_the_slider_in_a_browser(own, page):
    explorer = wb.AttentionExplorer(own)
    wired = Wired(page, explorer)
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator(".wb-checkpoints").first).to_contain_text("240 examples seen")
    wired.deliver("seek")
    assert explorer.facts[0]["examples_seen"] == 240
    expect(page.locator(".wb-kernel")).to_contain_text("No answer", timeout=120_000)


def test_a_data_set_alone_and_its_model(plain):
    explorer = wb.PopulationExplorer(plain)
    assert explorer.message.value.startswith("1 of 1")
    assert explorer.children[2].children == (explorer.filters["rule"],)
    assert not any(explorer.attention.facts[0]["types"].values())
    assert explorer.attention.view["rules"] == [] and explorer.attention.view["label"]
    assert len(explorer.figure().layout.annotations) == 2  # No map.
    assert wb.AttentionExplorer(plain.model(explorer.run_id)).string == "Type any text here."


def test_given_measured_and_joined_models(own, tmp_path):
    a, b = (own.model(run_id) for run_id in own.query("n_layers == 1").runs.run_id)
    blends = {f"{MARKUP} {share}": wb.interpolate(a, b, share) for share in (0, 0.5, 1)}
    quiet = {"workers": 1, "progress": False}
    given = wb.Population.from_models(
        blends, own, tmp_path / "a", columns={"t": [0, 0.5, 1]}, **quiet
    )
    data = {"seed": 3, "n_train": 100, "n_id": 10, "n_ood": 10}
    other = sweep(out=tmp_path / "b", task=TASK, layers=[1], examples=16, data=data, **QUICK)
    pop = wb.concat({"own": own, "given": given, "other": other})
    explorer = wb.PopulationExplorer(pop, last := list(blends)[-1], x="t", colour="source")
    assert [x for trace in explorer.scatter.data[:-1] for x in trace.x].count(0.5) == 1
    assert "5 of 8 models lack a finite value" in explorer.scatter.layout.title.subtitle.text
    assert not explorer.map.data  # They were tested on different strings.
    assert explorer.curve.data[0].mode == "markers" and explorer.attention.view["models"]
    for column in "rule", "init_seed", "weight_decay", "source":
        explorer.x.value = explorer.colour.value = column
        assert explorer.message.value.startswith("8 of 8"), column
    explorer.filters["weight_decay"].label = "unknown"
    assert explorer.message.value.startswith("3 of 8") and explorer.run_id == last
    explorer.choose(other.runs.run_id[0])
    explorer.attention.step("ood")
    assert explorer.attention.example == "OOD 1 of 10"
    assert wb.export_explorer(pop, tmp_path / "joined.html").stat().st_size < 5e6


def test_any_text_in_three_classes_with_no_ood_set(reviews):
    overview = wb.PopulationExplorer(reviews)
    explorer, model = overview.attention, reviews.model(overview.run_id)
    assert overview.message.value.startswith("2 of 2") and overview.split.value == "id"
    for column in overview.x.options[1:]:
        overview.x.label = overview.colour.label = column[0]
        assert overview.message.value.startswith("2 of 2"), column
    explorer.string = text = "Ünseen WORDS, 好吃 🍜!"
    explorer.toggle(0, 0)
    explorer.mode = "mean"
    with wb.ablate(model, [(0, 0)], "mean", reviews.data.id):
        expected = wb.probabilities(model, [text]).iloc[0]
        right = wb.probabilities(model, reviews.data.id).idxmax(axis=1) == reviews.data.id.labels
    assert explorer.view["models"][0]["probability"] == expected.tolist()
    assert explorer.accuracies[0]["id"] == right.mean() and "ood" not in explorer.accuracies[0]
    assert f"P({expected.idxmax()})" in explorer.figure().layout.title.subtitle.text
    with pytest.raises(wb.WorkbenchError, match="Cannot step through 'ood'"):
        explorer.step("ood")


def test_an_added_set_takes_the_place_of_the_old(own):
    strings = [" ".join([word] * 2) for word in TASK.symbols]
    added = own.with_ood(wb.Split(strings, [True, True, False, False]))
    overview = wb.PopulationExplorer(added, added.runs.run_id[0])
    explorer = overview.attention
    assert explorer.string in strings and overview.message.value.startswith("4 of 4")
    assert explorer.accuracies[0]["ood"] == added.runs.ood_accuracy[0]
    explorer.step("ood", -1)
    assert (explorer.string, explorer.example) == (strings[-1], "OOD 4 of 4")
    explorer.seek(80)
    right = (wb.margins(own.model(overview.run_id, 80), strings).numpy() > 0) == [1, 1, 0, 0]
    assert explorer.accuracies[0]["ood"] == right.mean()


def test_a_slow_model_is_ablated_on_fewer_strings_and_says_so(own, monkeypatch):
    monkeypatch.setattr(panel, "SLOW_WEIGHTS", 0)
    monkeypatch.setattr(panel, "MAX_STRINGS_IF_SLOW", 14)
    explorer, test = wb.AttentionExplorer(own, run_id := own.runs.run_id[3]), own.data.id
    assert explorer.accuracies[0]["id"] == own.runs.id_accuracy[3]
    explorer.toggle(0, 0)
    before = (wb.margins(model := own.model(run_id), test).numpy() > 0) == test.labels
    with wb.ablate(model, [(0, 0)]):
        after = (wb.margins(model, test).numpy() > 0) == test.labels
    expected = f"ID accuracy on 14 strings {before[::3].mean():.3f} → {after[::3].mean():.3f}"
    assert expected in explorer.figure().layout.title.subtitle.text.replace(" <br>", " ")


def test_capitals_and_a_full_stop_get_a_hint():
    model = wb.build_model(task="agreement")
    explorer = wb.AttentionExplorer(model)
    explorer.string = (plain := explorer.string).capitalize() + "."
    assert explorer.message.endswith(f"Without capitals and punctuation it can be read: {plain!r}.")


def test_a_pretrained_model_shows_one_layer_at_a_time(page, tmp_path):
    sizes = {"num_hidden_layers": 9, "num_attention_heads": 8, "max_position_embeddings": 256}
    base = find_base(tiny_base(tmp_path, **sizes))
    config, task = ModelConfig(pretrained=base, tune_layers=1), task_for(base, list("abcdefg"))
    model = from_weights(config, initial_weights(config, 0, task), task)
    explorer = wb.AttentionExplorer(model, string=(text := " ".join(["the food"] * 50)))
    explorer.layer = 2
    explorer.toggle(8, 7)
    (view,), count = explorer.view["models"], len(explorer.view["symbols"])
    patterns = np.frombuffer(base64.b64decode(view["patterns"]), "<f4")
    np.testing.assert_array_equal(patterns, wb.attention_patterns(model, text)[2].flatten())
    assert count >= 100 and len(view["heads"]) == 72
    Wired(page, explorer)
    expect(page.locator(".wb-head")).to_have_text([f"2.{head} on" for head in range(8)])
    expect(page.locator(".wb-symbol")).to_have_count(count)
    expect(page.locator(".wb-panel")).to_contain_text("8 of 72 heads. Off: 8.7")
    expect(page.locator(".wb-figure")).to_have_count(5)
    expect(page.locator(".wb-panel")).to_contain_text(f"Scroll sideways for all {count} pieces")
    assert page.errors == []


def test_a_model_that_never_learned_is_not_said_to_lose_the_task(own):
    explorer = wb.AttentionExplorer(own, own.query("not learned").runs.run_id[0])
    explorer.mode = "zero"
    explorer.toggle(0, 0)
    explorer.toggle(0, 1)
    note = explorer.figure().layout.title.subtitle.text.replace(" <br>", " ")
    assert "has not learned the task" in note and "loses" not in note
