import json

import numpy as np
import pytest
from ipywidgets.widgets import widget as widget_module

import workbench as wb


@pytest.fixture
def explorer(paper):
    return wb.AttentionExplorer(paper)


def test_the_view_holds_the_public_functions_numbers(explorer, paper):
    run_id = explorer.panels[0]["run_id"]
    model, stored = paper.model(run_id), paper.select(run_id).ablations
    explorer.string = ") ( ( )"
    explorer.toggle(1, 0)
    (view,) = explorer.view["models"]
    assert view["intact_probability"] == pytest.approx(wb.predict(model, [")(()"]).item())
    with wb.ablate(model, [(1, 0)]):
        assert view["probability"] == pytest.approx(wb.predict(model, [")(()"]).item())
        attention = wb.eos_attention(model, [")(()"])[0, :, :, :6].flatten(0, 1)
    np.testing.assert_array_equal([head["weights"] for head in view["heads"]], attention)
    assert [rule["says"] for rule in explorer.view["rules"]] == [True, False, False]
    expected = stored.query("scope == 'head' and heads == '1.0'").ood_accuracy.item()
    assert explorer.accuracies[0]["ood"] == pytest.approx(expected, abs=0.0011)

    explorer.toggle(1, 0)
    explorer.step("misjudged")
    assert (explorer.view["models"][0]["probability"] > 0.5) != wb.nested(explorer.string)
    explorer.step("ood", -1)
    assert (explorer.string, explorer.example) == (paper.data.ood.strings[-1], "OOD 1000 of 1000")


def test_several_models_open_on_one_string(paper):
    first, *rest = runs = list(paper.runs.run_id[::60])
    explorer = wb.AttentionExplorer(paper, first, compare=paper.runs.run_id[60::60], string="())(")
    expected = [wb.predict(paper.model(run_id), ["())("]).item() for run_id in runs]
    assert [view["probability"] for view in explorer.view["models"]] == pytest.approx(expected)
    assert explorer.figure().data[-1].y[-1].startswith("E: ")
    explorer.show(None, 1)
    assert [facts["run_id"] for facts in explorer.facts] == [first, *rest[1:]]
    with pytest.raises(wb.WorkbenchError, match="Panel 0 takes"):
        explorer.show(first, 5)


@pytest.mark.parametrize(("string", "message"), [("(a", "'a' at position 2"), ("(" * 41, "41")])
def test_bad_input_shows_a_message_and_clears_the_plot(explorer, string, message):
    explorer.string = string
    assert message in explorer.message and explorer.view == {}
    explorer.string = ""
    assert explorer.message == "" and explorer.view["models"]


def test_an_error_in_a_callback_is_shown(explorer):
    explorer._handle_custom_msg({"action": "show", "arguments": ["nobody", 0]}, [])
    assert "No run 'nobody'" in explorer.message


def test_typing_resends_no_bundle_and_makes_no_widgets(explorer, monkeypatch):
    sizes, before = [], len(widget_module._instances)
    monkeypatch.setattr(
        explorer, "_send", lambda msg, buffers=None: sizes.append(len(json.dumps(msg)))
    )
    for count in range(200):
        explorer.string = "()" * (count % 20) + ")"
    assert len(sizes) >= 200 and max(sizes) < 200_000 < len(explorer._esm)
    assert len(widget_module._instances) == before


def test_the_population_explorer_filters_and_opens(paper):
    explorer = wb.PopulationExplorer(paper)
    before = len(widget_module._instances)
    explorer.filters["n_layers"].value = 3
    explorer.scope.value = "strongest"
    for figure in explorer.scatter, explorer.map:
        shown = {run_id for trace in figure.data[:-1] for run_id in trace.customdata}
        assert shown == set(paper.query("n_layers == 3").runs.run_id)
    trace = explorer.map.data[0]
    explorer.map._handle_custom_msg({"run_id": trace.customdata[0]}, [])
    assert explorer.run_id == trace.customdata[0]
    assert explorer.run_id in explorer.curve.layout.title.text
    assert explorer.map.data[-1].x == (trace.x[0],)
    explorer.filters["rule"].value = "equal-count"
    explorer.filters["n_layers"].value, explorer.filters["rule"].value = 1, "nested"
    assert explorer.message.value.startswith("0 of")
    assert len(widget_module._instances) == before


def test_examples_do_not_outlive_their_model(explorer, paper):
    explorer.step("misjudged", -1)
    assert explorer.example.startswith("misjudged")
    explorer.toggle(0, 0)
    explorer.show(paper.runs.run_id[0], panel=1)
    assert explorer.example.startswith("misjudged")
    explorer.show(paper.runs.run_id[0])
    assert explorer.example == ""
    explorer.step("misjudged")
    assert explorer.example.startswith("misjudged 1 of")


def test_an_ablation_that_breaks_the_model_is_said_to():
    sample = wb.sample_population()
    explorer = wb.AttentionExplorer(sample, run_id := "L1-H2-wd0-i365-s161")
    explorer.toggle(0, 0)
    assert explorer.accuracies[0]["lost_task"] is False
    explorer.mode = "zero"
    explorer.toggle(0, 1)
    stored = wb.analysis.ablation_effects(sample.select(run_id), mode="zero").iloc[0]
    expected = {"id": stored.id_ablated, "ood": stored.ood_ablated, "lost_task": True}
    assert explorer.accuracies == [expected]
    figure = explorer.figure()
    note = figure.layout.title.subtitle.text.replace(" <br>", " ")
    assert "ID accuracy 1.000 → 0.500" in note and "loses the task" in note
    weights = [head["weights"][1:-1] for head in explorer.view["models"][0]["heads"]]
    np.testing.assert_array_equal(figure.data[-1].customdata, weights)


def test_a_model_alone(model):
    other = wb.build_model(1, 4)
    explorer = wb.AttentionExplorer(model, compare=other)
    explorer.toggle(1, 1)
    with wb.ablate(model, [(1, 1)]):
        expected = [wb.predict(m, [explorer.string]).item() for m in (model, other)]
    assert [view["probability"] for view in explorer.view["models"]] == pytest.approx(expected)
    assert len(explorer.figure().data[-1].y) == 8
    explorer.mode = "mean"
    assert "from_models" in explorer.message
    with pytest.raises(wb.WorkbenchError, match="nothing to draw"):
        explorer.figure()
    for arguments, cause in (
        ([wb.build_lstm(1, 8)], "an LSTM has none"),
        ([wb.sample_population().path], "Open it with wb.load_population"),
        ([len], "no attention heads"),
        ([model, None, wb.build_model(task="agreement")], "one task"),
    ):
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.AttentionExplorer(*arguments)


def test_any_column_is_an_axis_and_broken_models_stand_apart(paper):
    lost = wb.analysis.ablation_effects(paper).query("lost_task").run_id
    pop = paper.select([*lost, *paper.query("n_layers == 3").runs.run_id[::10]])
    explorer = wb.PopulationExplorer(pop, x="init_seed", y="ood_change", colour="n_heads")
    assert list(explorer.filters) == ["n_layers", "n_heads", "weight_decay", "rule"]
    table = wb.analysis.ablation_effects(pop).set_index("run_id")
    assert table.lost_task.any()
    for figure in explorer.scatter, explorer.figure():
        traces = [t for t in figure.data if t.customdata and t.xaxis in (None, "x")]
        assert sum(len(trace.x) for trace in traces) == len(pop)
        for trace in traces:
            rows = table.loc[list(trace.customdata)]
            assert (trace.x, trace.y) == (tuple(rows.init_seed), tuple(rows.ood_change))
            assert set(rows.lost_task) == {trace.name.startswith("lost the task")}
            assert f"ablated {rows.id_ablated.iloc[0]:.3f}" in trace.text[0]
    explorer.colour.value = "ood_change"
    assert set(explorer.map.data[-2].customdata) == set(lost)
    explorer.scatter.update_layout(title="Mine")
    assert '"Mine"' in explorer.scatter.get_state()["drawn"]
    with pytest.raises(wb.WorkbenchError, match="Cannot open on 'depth'"):
        wb.PopulationExplorer(pop, x="depth")


def test_colours_keep_their_meaning_and_no_point_vanishes_uncounted():
    sample = wb.sample_population()
    pop = sample.with_tables(runs=sample.runs.assign(size=[np.inf, -np.inf, *range(6)]))
    explorer = wb.PopulationExplorer(
        pop, x="size", colour="n_heads", scope="last_layer", split="id"
    )
    assert "2 of 8 models lack a finite value" in explorer.scatter.layout.title.subtitle.text
    assert explorer.scatter.layout.yaxis.title.text == "ID accuracy, ablated"

    def paints():
        return {run: t.marker.color for t in explorer.map.data[:-1] for run in t.customdata}

    before = paints()
    explorer.filters["n_heads"].value = 4
    assert paints() and paints().items() < before.items()
