import os
import re
from functools import cache

import nbclient
import nbconvert
import nbformat
import pytest
from conftest import PAPER, ROOT
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALLER = {
    "5-forecasting": ("known.run_id[:40]", "known.run_id[:16]"),
    "6-your-own-experiment": ("examples=40_000", "examples=20_000, workers=1"),
    "7-your-own-task": ("wb.sweep(**settings", "wb.sweep(workers=1, **settings"),
    "8-why-ablation-helps": ("STRINGS = 8, 4, 150", "STRINGS = 3, 1, 100"),
}


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, so that TransformerLens is imported once."""
    manager = AsyncKernelManager()
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)()


@pytest.fixture(scope="module")
def executed(kernel, tmp_path_factory):
    @cache
    def execute(path):
        text = path.read_text()
        if path.stem in SMALLER:
            assert SMALLER[path.stem][0] in text
            text = text.replace(*SMALLER[path.stem])
        notebook = nbformat.reads(text, 4)
        anew = f"%reset -f\n%cd -q {tmp_path_factory.mktemp('notebook')}"
        notebook.cells.insert(0, nbformat.v4.new_code_cell(anew))
        client = nbclient.NotebookClient(notebook, kernel, timeout=600)
        try:
            return client.execute(env={**os.environ, "WORKBENCH_POPULATION": str(PAPER)})
        finally:
            client.kc.stop_channels()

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
