"""The widgets in real JupyterLab. The tests share one server, kernel and page, and run in order."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version

import nbformat
import pytest
from conftest import wait_until
from packaging.version import Version
from playwright.sync_api import expect

import workbench as wb

CELLS = [
    "import workbench as wb\npop = wb.sample_population()\n"
    "pop = pop.with_tables(runs=pop.runs.assign(size=[float('inf'), *range(7)]))",
    "wb.PopulationExplorer(pop)",
]
WIDE = {"width": 1400, "height": 2600}
LATE = "[anywidget] Failed to initialize model."
IMPATIENT = "void (AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 0))"
"""Every widget then misses anywidget's time limit for loading, as some do on a slow machine."""
PAINTED = """() => [...document.querySelectorAll('.wb-pattern canvas')].some(c =>
    c.width && c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some(Boolean))"""


@pytest.fixture(scope="module")
def sample():
    return wb.sample_population()


@pytest.fixture(scope="module")
def address(tmp_path_factory, chromium):
    """Of a notebook in a JupyterLab of our own."""
    folder = tmp_path_factory.mktemp("lab")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "explore.ipynb")
    homes = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    line = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    line += [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--expose-app-in-browser",
    ]
    line += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    line += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    environment = {**os.environ, **dict.fromkeys(homes, str(folder / ".jupyter"))}
    with subprocess.Popen(line, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: list(folder.glob(".jupyter/jpserver-*-open.html")), server)
            info = json.loads(next(folder.glob(".jupyter/jpserver-*.json")).read_text())
            yield f"http://127.0.0.1:{info['port']}/lab/tree/explore.ipynb?token={info['token']}"
        finally:
            server.terminate()  # It stops its kernels.


def do(lab, command, **arguments):
    lab.evaluate("([c, a]) => { jupyterapp.commands.execute(c, a) }", [command, arguments])


@pytest.fixture(scope="module")
def lab(browser, address):
    """The page after Run All, which ran with the browser's CPU slowed."""
    expect.set_options(timeout=240_000)
    page = browser.new_page(viewport=WIDE)
    page.set_default_timeout(240_000)
    page.errors = []
    page.route(
        re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda r: page.errors.append(r.request.url)
    )
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.goto(address)
    page.get_by_text("| Idle").wait_for()
    page.evaluate(IMPATIENT)
    tools = page.context.new_cdp_session(page)
    do(page, "notebook:run-all-cells")
    page.locator(".jp-InputPrompt", has_text="[1]").wait_for()
    tools.send("Emulation.setCPUThrottlingRate", {"rate": 4})
    page.locator(".wb-plot .main-svg").first.wait_for()
    tools.send("Emulation.setCPUThrottlingRate", {"rate": 1})
    yield page
    page.close()


def expect_plots(lab, models):
    scatter, rule_map, curve = (lab.locator(".wb-plot").nth(n) for n in range(3))
    for plot in scatter, rule_map:
        expect(plot.locator(".scatterlayer .point")).to_have_count(models + 1)  # And the ring.
    expect(curve.locator(".scatterlayer .js-line")).to_have_count(3)
    assert set(lab.errors) <= {LATE}


def test_run_all_on_a_slow_machine_draws_everything(lab):
    expect_plots(lab, 8)
    lab.wait_for_function(PAINTED)
    if Version(version("anywidget")) >= Version("0.11"):  # The floor has no such time limit.
        assert LATE in lab.errors
    expect(lab.locator(".wb-kernel:visible")).to_have_count(0)


def test_typing_draws_the_string_and_moves_nothing(lab):
    box, panel = lab.locator(".wb-string"), lab.locator(".wb-panel").first
    chart = lab.locator(".wb-pattern canvas")

    def places():
        expect(lab.locator(".wb-circuitsvis:not(.wb-stale)")).to_have_count(1)
        top, found = box.bounding_box()["y"], chart.bounding_box()
        return pytest.approx(
            [found["y"] - top, found["width"], panel.bounding_box()["height"]], abs=1
        )

    before = places().expected
    box.fill("")
    expect(panel.locator(".wb-symbol")).to_have_count(0)
    assert places() == before
    box.press_sequentially("))((()x")
    expect(lab.locator(".wb-answers .wb-message")).to_contain_text("'x' at position 7")
    expect(panel.locator(".wb-strips")).to_have_count(0)
    assert panel.bounding_box()["height"] == pytest.approx(before[2], abs=1)
    box.press("Backspace")
    expect(box).to_have_value("))((()")
    expect(panel.locator(".wb-symbol")).to_have_text(list("))((()"))
    expect(panel.locator(".wb-symbol.wb-negative")).to_have_count(3)
    assert places() == before and before[1] > 400
    expect(lab.locator(".wb-patterns")).to_contain_text("Rows are queries")
    assert lab.locator(".wb-thumbnail canvas").first.bounding_box()["width"] >= 100
    lab.wait_for_function(PAINTED)


def test_the_keyboard_keeps_its_place_and_steps(lab, sample):
    box, panel = lab.locator(".wb-string"), lab.locator(".wb-panel").first
    switch, after = panel.locator(".wb-head").nth(2), panel.locator(".wb-figure", has_text="OOD")
    switch.focus()
    lab.keyboard.press("Enter")
    expect(switch).to_have_text("1.0 off")
    expect(after).to_contain_text(re.compile(r"→ \d"))
    stored = sample.select(panel.locator("select[name=Model]").input_value()).ablations
    expected = stored.query("scope == 'head' and heads == '1.0'").ood_accuracy.item()
    assert float(after.locator("b").inner_text()) == pytest.approx(expected, abs=2e-3)
    for key, at in ("ArrowRight", 0), ("ArrowDown", 1), ("ArrowLeft", 0):
        lab.keyboard.press(key)
        expect(box).to_have_value(sample.data.ood.strings[at])
    lab.keyboard.type("dd ")  # The first two would delete the cell, if JupyterLab got them.
    expect(switch).to_have_text("1.0 on")
    expect(switch).to_be_focused()
    box.press("ArrowDown")
    expect(lab.locator(".wb-example")).to_have_text("OOD 2 of 1000")
    expect(box).to_be_focused()


def test_a_click_opens_a_model(lab, sample):
    panel = lab.locator(".wb-panel").first
    point = lab.locator(".wb-plot .scatterlayer .point").first
    point.scroll_into_view_if_needed()
    place = point.bounding_box()
    lab.mouse.move(x := place["x"] + place["width"] / 2, y := place["y"] + place["height"] / 2)
    clicked = lab.locator(".hovertext tspan").first.text_content()
    assert clicked != panel.locator("select[name=Model]").input_value()
    expect(lab.locator(".hovertext")).to_contain_text("ID accuracy")
    lab.mouse.click(x, y)
    expect(panel.locator("select[name=Model]")).to_have_value(clicked)
    expect(lab.locator(".wb-title", has_text=clicked)).to_be_visible()
    heads = sample.select(clicked).runs.n_heads.item()
    expect(lab.locator(".wb-circuitsvis canvas")).to_have_count(heads + 1)


def test_undo_in_the_box_leaves_the_cell_alone(lab):
    code, box = lab.locator(".cm-content").nth(1), lab.locator(".wb-string")
    code.click()
    lab.keyboard.press("End")
    lab.keyboard.type("  # mine")
    box.fill("")
    box.press_sequentially("(())")
    expect(lab.locator(".wb-symbol")).to_have_count(4)
    box.press("ControlOrMeta+z")
    expect(box).to_have_value("(()")
    box.press("ControlOrMeta+Shift+z")
    expect(box).to_have_value("(())")
    for _ in range(8):  # Further back than the typing goes.
        box.press("ControlOrMeta+z")
    expect(code).to_contain_text("# mine")


def test_a_zoom_and_a_hidden_group_outlast_a_click(lab):
    plot = lab.locator(".wb-plot .js-plotly-plot").first
    view = "(plot) => [plot.layout.xaxis.range, plot.data.map((trace) => trace.visible ?? true)]"
    whole, area = plot.evaluate(view), plot.locator(".nsewdrag").bounding_box()
    plot.locator(".legendtoggle").first.click()
    expect(plot.locator(".legend .traces").first).to_have_css("opacity", "0.5")
    lab.mouse.move(area["x"] + area["width"] * 0.3, area["y"] + 2)
    lab.mouse.down()
    lab.mouse.move(area["x"] + area["width"] - 2, area["y"] + area["height"] - 2, steps=5)
    lab.mouse.up()
    lab.wait_for_function(
        "(x) => document.querySelector('.js-plotly-plot').layout.xaxis.range[0] > x",
        arg=whole[0][0],
    )
    changed, model = plot.evaluate(view), lab.locator("select[name=Model]").first
    chosen = model.input_value()
    lab.wait_for_timeout(500)  # Plotly takes a press so soon after the last for a double click.
    place = plot.locator(".scatterlayer .trace:not(:last-child) .point").last.bounding_box()
    lab.mouse.click(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2, delay=50)
    expect(model).not_to_have_value(chosen)
    ringed = """([plot, run]) => plot.data.some(({ customdata, x }) =>
        x[customdata?.indexOf(run)] === plot.data.at(-1).x[0])"""
    lab.wait_for_function(ringed, arg=[plot.element_handle(), model.input_value()])
    assert plot.evaluate(view) == changed and changed[1][0] == "legendonly"
    plot.locator(".legendtoggle").first.click()
    plot.locator(".modebar-btn").last.click()
    expect_plots(lab, 8)


def test_a_filter_that_matches_nothing_leaves_no_points(lab):
    controls, plots = lab.locator(".wb-controls"), lab.locator(".wb-plots").first
    controls.get_by_label("Layers").select_option("3")
    controls.get_by_label("Rule").select_option("FIRST-SYMBOL")
    expect(lab.locator(".wb-population")).to_contain_text("0 of 8 models. None passes")
    expect(plots.locator(".scatterlayer .point")).to_have_count(0)
    for name in "Layers", "Rule":
        controls.get_by_label(name).select_option("any")
    expect_plots(lab, 8)
    expect(plots.locator(".annotation", has_text="Nothing")).to_have_count(0)


def test_a_filter_keeps_the_colours_and_infinity_is_counted(lab):
    controls, rule_map = lab.locator(".wb-controls"), lab.locator(".wb-plot").nth(1)
    paints = "(points) => [...new Set(points.map((point) => point.style.fill))]"
    controls.get_by_label("Colour").select_option("Heads per layer")
    expect(rule_map.locator(".legendtitletext")).to_have_text("Heads per layer")
    _, four = rule_map.locator(".legend .scatterpts").evaluate_all(paints)
    controls.get_by_label("Heads per layer", exact=True).select_option("4")
    expect(rule_map.locator(".legend .scatterpts")).to_have_count(1)
    assert rule_map.locator(".legend .scatterpts").evaluate_all(paints) == [four]
    controls.get_by_label("Heads per layer", exact=True).select_option("any")
    controls.get_by_label("x", exact=True).select_option("size")
    expect(lab.locator(".wb-note").first).to_contain_text("1 of 8 models lack a finite value")
    controls.get_by_label("x", exact=True).select_option("accuracy, intact")


def test_a_reload_shows_the_same(lab):
    plots, chosen = (
        lab.locator(".wb-plots").first,
        lab.locator("select[name=Model]").first.input_value(),
    )
    lab.locator(".wb-controls").get_by_label("Colour").select_option("Weight decay")
    expect(plots.locator(".legendtitletext")).to_have_text(["Weight decay"] * 2)
    do(lab, "docmanager:save")
    expect(lab.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    lab.reload()
    expect_plots(lab, 8)
    expect(plots.locator(".legendtitletext")).to_have_text(["Weight decay"] * 2)
    expect(lab.locator("select[name=Model]").first).to_have_value(chosen)
    lab.locator(".wb-string").fill("(()")
    expect(lab.locator(".wb-symbol")).to_have_text(list("(()"))


def test_a_narrow_dark_window_cuts_off_and_covers_nothing(lab):
    do(lab, "apputils:change-theme", theme="JupyterLab Dark")
    lab.set_viewport_size({"width": 700, "height": 3400})
    expect(lab.locator(".wb-plot .xtitle").first).to_have_css("fill", "rgb(238, 238, 238)")
    lab.wait_for_function(
        """() => {
        const edge = document.querySelector('.wb-population').getBoundingClientRect().right;
        const parts = '.wb-plot :is(.main-svg, text), .wb-panel, .wb-string, .wb-pattern canvas';
        const boxes = [...document.querySelectorAll(parts)].map(e => e.getBoundingClientRect());
        return edge < 700 && boxes.every(box => box.right <= edge + 1);
        }"""
    )
    expect_plots(lab, 8)


def test_a_restart_is_announced_at_once_and_in_sight(lab):
    lab.set_viewport_size({"width": 1400, "height": 700})
    lab.locator(".wb-pattern").first.scroll_into_view_if_needed()
    do(lab, "kernelmenu:restart")
    lab.locator(".jp-Dialog .jp-mod-accept").click()
    expect(lab.locator(".wb-kernel:visible")).to_have_text([re.compile("Run its cell again")] * 2)
    expect(lab.locator(".wb-explorer .wb-kernel")).to_be_in_viewport(ratio=1)
    expect(lab.locator(".wb-plots").first).to_have_css("opacity", "0.35")
    lab.get_by_text("| Idle").wait_for()  # The server cannot stop in the middle of a restart.
