"""The docs' Python blocks run, their links lead somewhere, and their generated tables are fresh."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from own_tasks import inline

from workbench.forecasting import activations

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks_of(page):
    return [code for skip, code in BLOCK.findall(page.read_text(encoding="utf-8")) if not skip]


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    """On copies of the shipped folders' listings, so that nothing is written into them."""
    for folder in ROOT.glob("checkpoints/*/"):
        (copy := tmp_path / "checkpoints" / folder.name).mkdir(parents=True)
        for path in folder.iterdir():
            if path.name == "derived":
                shutil.copytree(path, copy / path.name)
            elif path.name != "local":
                (copy / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(activations, "STRINGS", 150)
    names = {"__name__": "__main__"}
    with inline():
        for code in blocks_of(page):
            exec(compile(code, str(page), "exec"), names)
    assert "wb" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_no_generated_table_is_stale():
    line = [sys.executable, ROOT / "docs/refresh.py", "--check"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
