"""The explorers away from brackets: words, awkward names, no code, no head types, given models."""

import numpy as np
import pytest
from own_tasks import sweep
from playwright.sync_api import expect

import workbench as wb
from workbench.explorers import page as exporting
from workbench.explorers import page_model

WORDS = ["</script>", "<b>é", "__proto__", "$x$"]
MARKUP = "<img src=x onerror=alert(1)>"
TASK = wb.Task(
    name=MARKUP,
    symbols=WORDS,
    max_length=7,
    rules={
        "<i>first": lambda s: s.split()[0] in WORDS[:2],
        "last & least": lambda s: s.split()[-1] in WORDS[:2],
    },
    sample=lambda rng: " ".join(rng.choice(WORDS, rng.integers(3, 8))),
    head_types=[wb.HeadType("<u>end", lambda s: [w == s.split()[-1] for w in s.split()])],
    profile=wb.Profile("size", lambda s: [len(word) - 4 for word in s.split()], "short"),
)
QUICK = {"heads": [2], "weight_decay": [0], "replicates": 1, "d_model": 18, "engine": "hooked"}
NEW = "$x$ <b>é"
DRAW = """async ([script, state]) => {
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    const sent = (window.sent = []), model = { get: (name) => state[name], on() {} };
    model.send = (message) => sent.push(message);
    (await import(url)).default.render({ model, el: document.body });
}"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    grid = {"layers": [1, 2], "learning_rate": [3e-3, 1e-2], "checkpoints": [80, 240]}
    data = {"n_train": 400, "n_id": 40, "n_ood": 40}
    out = tmp_path_factory.mktemp("own")
    return sweep(out=out, task=TASK, examples=400, data=data, **grid, **QUICK)


@pytest.fixture(scope="module")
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
    scores = wb.head_scores(own.model(explorer.panels[0]["run_id"]), [NEW])["<u>end"]
    assert [head["favours"] for head in before["heads"]] == [["<u>end"] * int(s) for s in scores]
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
    assert view["intact_probability"] == wb.predict(model, [NEW]).item()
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
    page.set_content(f"<style>{explorer._css}</style>")
    page.evaluate(DRAW, [explorer._esm, explorer.get_state()])
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator(".wb-checkpoints").first).to_contain_text("240 examples seen")
    sent = page.wait_for_function("sent.find(({ action }) => action === 'seek')").json_value()
    explorer._handle_custom_msg(sent, [])
    assert explorer.facts[0]["examples_seen"] == 240
    expect(page.locator(".wb-kernel")).to_contain_text("No answer", timeout=120_000)


def test_a_data_set_alone_and_its_model(plain):
    explorer = wb.PopulationExplorer(plain)
    assert explorer.message.value.startswith("1 of 1")
    assert explorer.children[2].children == (explorer.filters["rule"],)
    assert explorer.attention.view["models"][0]["heads"][0]["types"] == []
    assert len(explorer.figure().layout.annotations) == 2  # No map.
    assert wb.AttentionExplorer(plain.model(explorer.run_id)).string in plain.data.ood.strings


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
    assert "5 of 8 models lack a value" in explorer.scatter.layout.title.subtitle.text
    assert "different strings" in explorer.map.layout.annotations[0].text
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


def test_the_page_keeps_text_as_text_and_runs_an_odd_width(own, page, tmp_path, monkeypatch):
    monkeypatch.setattr(page_model, "MOST_STRINGS", 14)
    pop, run_id = wb.load_population(own.path), own.runs.run_id[3]
    page.goto(wb.export_explorer(pop, tmp_path / "own.html", run_id).as_uri())
    expect(page.locator(".wb-symbol")).to_have_text(
        own.data.ood.strings[0].split(), timeout=120_000
    )
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator(".wb-rules")).to_contain_text("<i>first says")
    page.locator(".wb-string").fill(NEW)
    page.get_by_title("Ablate head 0.1").click()
    expect(page.locator(".wb-rules")).to_contain_text("only for its examples")
    page.wait_for_function("'id' in explorer.get('accuracies')[0]")
    with wb.ablate(model := own.model(run_id), [(0, 1)]):
        expected = model(wb.tokenize([NEW], task=TASK))[0, 3].detach()
        right = (wb.margins(model, own.data.id).numpy() > 0) == own.data.id.labels
    np.testing.assert_allclose(
        page.evaluate("explorer.get('view').models[0].logits"), expected, atol=1e-3
    )
    assert page.evaluate("explorer.get('accuracies')[0].id") == right[::3].mean()
    assert page.locator("body img, body u, #models i").count() == 0
    assert page.errors == page.blocked == []


def test_fewer_models_are_carried_to_stay_within_the_size(own, tmp_path, monkeypatch):
    whole = wb.export_explorer(own, tmp_path / "all.html")
    monkeypatch.setattr(exporting, "MOST_BYTES", whole.stat().st_size - 1)
    assert "carries 4 of" in whole.read_text()
    assert "carries 3 of" in wb.export_explorer(own, tmp_path / "fewer.html").read_text()
    for options, cause in (
        ({"runs": []}, "empty"),
        ({"runs": "x"}, "No run"),
        ({"string": "x"}, "'x'"),
    ):
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.export_explorer(own, tmp_path / "none.html", **options)
    assert not (tmp_path / "none.html").exists()
