import base64
import io
import re
import shutil

import pandas as pd
import pytest
from conftest import PAPER, command

import workbench as wb
from workbench.spreadsheets import to_csv


def test_the_shipped_report_draws_offline(tmp_path, paper, lstm, page):
    out = tmp_path / "report.html"
    done = command("report", PAPER, "--out", out, "--csv", tmp_path / "tables", "--lstm", lstm.path)
    assert done.returncode == 0, done.stderr
    page.goto(out.as_uri())
    assert page.locator("h2").first.inner_text() == "Verdicts"
    verdicts = pd.read_csv(tmp_path / "tables/findings.csv").verdict.tolist()
    assert page.locator("td .verdict").all_inner_texts() == verdicts
    figures = page.locator("figure").count()
    page.wait_for_function(
        f"document.querySelectorAll('figure .svg-container').length == {figures}"
    )
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for source in ["2a", "2b", "3", "4a", "4b", *map(str, range(5, 20)), "W1", "W2", "W3", "W4"]:
        assert re.search(rf"After Figure (\w+, )?{source}[.,]", captions), source
    assert "This is the clean test" in captions
    assert "LSTMs, a sample" in page.inner_text("body")
    assert not re.search(r"\bnan\b", page.inner_text("body"), re.IGNORECASE)
    link = page.locator("a[download='runs.csv']").get_attribute("href")
    assert len(pd.read_csv(io.BytesIO(base64.b64decode(link.split(",")[1])))) == len(paper)
    assert page.errors == page.blocked == []


@pytest.mark.parametrize("query", ["n_layers == 1", "index == 3"])
def test_a_tiny_population_gets_a_report_and_its_name_stays_text(tiny, tmp_path, query):
    folder = shutil.copytree(tiny.path, tmp_path / "<i>R&D")
    findings = wb.write_report(wb.load_population(folder).query(query), tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    assert set(findings.verdict) == {"not testable"}
    assert "<h1>&lt;i&gt;R&amp;D</h1>" in text and "<i>R&D" not in text
    assert "python -m workbench.forecast" in text


def test_csv_text_cannot_run_as_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "plain"], "change": [-0.5, 1, 2]})
    assert to_csv(table).splitlines() == ["'=name,change", "'=1+1,-0.5", "'@x,1.0", "plain,2.0"]
