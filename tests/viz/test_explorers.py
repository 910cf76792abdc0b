import json
import os
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from conftest import PAPER, wait_until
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


@pytest.fixture
def lab(tmp_path, chromium, start):
    """The address of a notebook in a JupyterLab of our own."""
    code = f"import workbench as wb\nwb.PopulationExplorer(wb.load_population({str(PAPER)!r}))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    line = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    line += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    line += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    line += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    environment = {**os.environ, **dict.fromkeys(folders, str(tmp_path / ".jupyter"))}
    server = start(line, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL)
    wait_until(lambda: list(tmp_path.glob(".jupyter/jpserver-*-open.html")), server)
    info = json.loads(next(tmp_path.glob(".jupyter/jpserver-*.json")).read_text())
    return f"http://127.0.0.1:{info['port']}/lab/tree/explore.ipynb?token={info['token']}"


def test_in_real_jupyterlab(lab, page, paper):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    page.goto(lab)
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Control+Enter")

    box, panel = page.locator(".wb-string"), page.locator(".wb-panel").first
    box.fill("")
    box.press_sequentially("))((()")
    expect(box).to_have_value("))((()")
    expect(panel.locator(".wb-symbol")).to_have_text(list("))((()"))
    expect(panel.locator(".wb-symbol.wb-violation")).to_have_count(3)
    expect(panel.locator(".wb-circuitsvis:not(.wb-stale) canvas").first).to_be_visible()
    expect(panel.locator(".wb-patterns")).to_contain_text("Rows are queries")
    painted = """() => [...document.querySelectorAll('.wb-circuitsvis canvas')].some(c =>
        c.width && c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean))"""
    page.wait_for_function(painted)

    run_id = panel.locator("select[name=Model]").input_value()
    panel.get_by_title("Ablate head 1.0").click()
    stored = paper.select(run_id).ablations.query("scope == 'head' and heads == '1.0'")
    after = panel.locator(".wb-figure", has_text="OOD accuracy")
    expect(after).to_contain_text("→")
    expect(after.locator("b")).not_to_have_text("…")
    assert float(after.locator("b").inner_text()) == pytest.approx(
        stored.ood_accuracy.item(), abs=2e-3
    )

    box.press("End")
    box.press("x")
    expect(page.locator(".wb-message")).to_contain_text("'x' at position 7")
    expect(panel.locator(".wb-strips")).to_have_count(0)
    box.press("Backspace")

    point = page.locator(".js-plotly-plot").first.locator(".scatterlayer .point").first
    point.scroll_into_view_if_needed()
    place = point.bounding_box()
    page.mouse.move(x := place["x"] + place["width"] / 2, y := place["y"] + place["height"] / 2)
    clicked = page.locator(".hovertext tspan").first.text_content()
    assert clicked != run_id
    page.mouse.click(x, y)
    expect(panel.locator("select[name=Model]")).to_have_value(clicked)
    expect(page.locator(".gtitle", has_text=clicked)).to_be_visible()
    heads = paper.select(clicked).runs.n_heads.item()
    expect(panel.locator(".wb-circuitsvis canvas")).to_have_count(heads + 1)
    assert page.errors == page.blocked == []
