import json
from types import SimpleNamespace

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
    assert not explorer.message
    (view,) = explorer.view["models"]
    assert view["intact_probability"] == wb.predict(model, [")(()"]).item()
    with wb.ablate(model, [(1, 0)]):
        assert view["probability"] == wb.predict(model, [")(()"]).item()
        attention = wb.eos_attention(model, [")(()"])[0, :, :, :6].flatten(0, 1)
        tracking = wb.head_scores(model, [")(()"]).hierarchical == 1
    np.testing.assert_array_equal([head["weights"] for head in view["heads"]], attention)
    assert [head["tracks"] is not None for head in view["heads"]] == tracking.tolist()
    assert [rule["says"] for rule in explorer.view["rules"]] == [True, False, False]
    expected = stored.query("scope == 'head' and heads == '1.0'").ood_accuracy.item()
    assert explorer.accuracies[0]["ood"] == pytest.approx(expected, abs=0.0011)

    explorer.toggle(1, 0)
    explorer.step("misjudged")
    assert (explorer.view["models"][0]["probability"] > 0.5) != wb.nested(explorer.string)
    explorer.step("ood", -1)
    assert (explorer.string, explorer.example) == (paper.data.ood.strings[-1], "OOD 1000 of 1000")
    explorer.show(paper.runs.run_id[0], panel=1)
    assert len(explorer.view["models"]) == len(explorer.accuracies) == 2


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
    trace._dispatch_on_click(SimpleNamespace(point_inds=[0]), None)
    assert explorer.run_id == trace.customdata[0]
    assert explorer.run_id in explorer.curve.layout.title.text
    assert explorer.map.data[-1].x == (trace.x[0],)
    explorer.filters["rule"].value = "equal-count"
    explorer.filters["n_layers"].value, explorer.filters["rule"].value = 1, "nested"
    assert explorer.message.value.startswith("0 of")
    assert len(widget_module._instances) == before
