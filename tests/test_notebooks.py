import re

import nbclient
import nbconvert
import nbformat
import pytest
from conftest import PAPER, ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    done = {}

    def execute(path):
        if path not in done:
            where = {"metadata": {"path": tmp_path_factory.mktemp("notebook")}}
            client = nbclient.NotebookClient(nbformat.read(path, 4), timeout=600, resources=where)
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("WORKBENCH_POPULATION", str(PAPER))
                done[path] = client.execute()
        return done[path]

    return execute


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_runs_and_draws(path, executed):
    assert path.stat().st_size < 1_000_000
    assert not re.search(r"L\d-H\d-wd", path.read_text()), "choose models by query, not by id"
    outputs = [output for cell in executed(path).cells for output in cell.get("outputs", [])]
    assert any("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs)


def test_an_html_export_keeps_its_figures(executed, tmp_path, page):
    html, _ = nbconvert.HTMLExporter().from_notebook_node(executed(NOTEBOOKS[2]))
    (tmp_path / "export.html").write_text(html)
    page.goto((tmp_path / "export.html").as_uri())
    page.wait_for_function("document.querySelectorAll('.svg-container').length >= 5")
    assert page.locator(".boxlayer .point").count() > 0
