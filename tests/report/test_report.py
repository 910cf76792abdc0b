import base64
import io
import re
import shutil

import odd_populations as odd
import pandas as pd
import pytest
from conftest import PAPER, command
from overprint import FIND
from own_tasks import GRID, SMALL, sweep, vowels

import workbench as wb
from workbench.forecast import activations
from workbench.report.csv_folder import write_tables
from workbench.report.forecasts import find_scores
from workbench.spreadsheets import to_csv

GENERAL = ["Rules learned", "What decides them", "Dynamics", "Heads", "Ablation", "Forecast"]


def opened(page, path):
    """The page's words, once every figure is drawn and found to be legible."""
    page.goto(path.as_uri())
    figures = page.locator("figure").count()
    page.wait_for_function(
        f"document.querySelectorAll('figure .svg-container').length == {figures}"
    )
    assert (
        page.evaluate(f"[...document.querySelectorAll('.plotly-graph-div')].flatMap({FIND})") == []
    )
    broken = "links => links.map(a => a.hash).filter(h => !document.getElementById(h.slice(1)))"
    assert page.eval_on_selector_all("a[href^='#']", broken) == []
    assert page.locator("figure table").count() == figures > 0
    text = page.inner_text("body")
    assert not re.search(r"\bnan\b|<NA>", text, re.IGNORECASE)
    assert page.errors == page.blocked == []
    return text


def test_the_shipped_report_draws_offline(tmp_path, paper, lstm, page):
    out, tables, fresh = tmp_path / "report.html", tmp_path / "tables", PAPER.with_name("fresh")
    others = "--lstm", lstm.path, "--fresh", fresh, "--task", "brackets"
    done = command("report", PAPER, "--out", out, "--csv", tables, *others)
    assert done.returncode == 0, done.stderr
    text = opened(page, out)
    opening = ["The question", "The answer", "The papers' claims"]
    assert page.locator("h2").all_inner_texts() == [*opening, *GENERAL, "Tables"]
    assert page.locator("#answer + ol li").count() == 5
    for column, name in (3, "findings"), (4, "findings_fresh"):
        claims, cells = pd.read_csv(tables / f"{name}.csv"), f".claims td:nth-child({column})"
        assert page.locator(f"{cells} .verdict").all_inner_texts() == claims.verdict.tolist()
        assert page.locator(f"{cells} .because").all_inner_texts() == claims.because.tolist()
    assert page.locator(".claims td:first-child a").count() == 28
    assert "0.055" in page.inner_text("#claim-id_heads_predict td:nth-child(3) .because")
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for source in ["2a", "2b", "3", "4a", "4b", *map(str, range(5, 20)), "W1", "W2", "W3", "W4"]:
        assert re.search(rf"After Figure (\w+, )?{source}[ ,]", captions), source
    assert "clean test" in captions
    assert "LSTMs, a sample" in text
    assert "They share 5 init seeds" in text and "No two share a seed" in text
    link = page.locator("a[download='runs.csv']").get_attribute("href")
    assert len(pd.read_csv(io.BytesIO(base64.b64decode(link.split(",")[1])))) == len(paper)


@pytest.mark.parametrize("make", [odd.hostile, odd.sentences], ids=lambda f: f.__name__)
def test_another_task_gets_the_general_sections_in_its_own_words(
    make, tmp_path_factory, tmp_path, page
):
    pop = make(tmp_path_factory)
    assert wb.write_report(pop, tmp_path / "r.html", csv=tmp_path).empty
    text = opened(page, tmp_path / "r.html")
    assert page.locator("h2").all_inner_texts()[2:-1] == GENERAL
    assert all(name in text for name in [pop.task.name, *pop.task.rules, *pop.head_types])
    assert page.locator("u, s, h1 *").count() == 0
    assert not re.search("bracket|nested|violation|hierarchical|claim|papers", text, re.IGNORECASE)
    assert not (tmp_path / "findings.csv").exists()


@pytest.mark.parametrize("make", [odd.blends, odd.joined], ids=lambda f: f.__name__)
def test_given_models_open_and_their_columns_are_shown(make, tmp_path_factory, tmp_path, page):
    pop = make(tmp_path_factory)
    wb.write_report(pop, tmp_path / "r.html", csv=tmp_path)
    assert "<s>share against OOD accuracy" in opened(page, tmp_path / "r.html")
    expected = wb.analysis.against_ood(pop, "<s>share").spearman
    census = wb.analysis.head_census(pop.with_tables(runs=pop.runs.assign(share=1)), by="share")
    assert set(census.by_share) == {1} and census.share.max() < 1
    (table,) = tmp_path.glob("figure-column-*.csv")
    pd.testing.assert_series_equal(pd.read_csv(table).spearman, expected)


@pytest.mark.parametrize("query", ["n_layers == 1", "index == 3"])
def test_a_tiny_population_gets_a_report_and_its_name_stays_text(tiny, tmp_path, query):
    folder = shutil.copytree(tiny.path, tmp_path / "<i>R&D")
    findings = wb.write_report(wb.load_population(folder).query(query), tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    assert set(findings.verdict) == {"not testable"}
    assert "<code>&lt;i&gt;R&amp;D</code>" in text and "<i>R&D" not in text
    assert "Scoring forecasts needs 10 runs" in text


def test_slow_forecasts_are_not_made_and_the_advice_fits(paper):
    assert find_scores(paper)[0].predictor == "ours: both"
    scores, advice = find_scores(paper.query("n_layers == 1"))
    assert scores is None and "wb.score_forecasts(pop)" in advice


def test_a_small_population_is_forecast_on_the_spot_and_on_fresh_runs(tmp_path, page, monkeypatch):
    monkeypatch.setattr(activations, "STRINGS", 100)
    grid = GRID | {"task": vowels(), "data": SMALL, "heads": [2], "learning_rate": 0.01}
    everyone = sweep(tmp_path / "runs", replicates=7, disambiguate=[0, 0.2], **grid)
    pop, fresh = everyone.query("replicate < 5"), everyone.query("replicate >= 5")
    wb.write_report(pop, tmp_path / "r.html", csv=tmp_path, fresh=fresh)
    assert "for 4 runs with fresh seeds" in opened(page, tmp_path / "r.html")
    assert "This is the clean test" in page.inner_text("#forecast-fresh")
    for name, scored in ("forecasts", pop), ("forecasts_fresh", fresh):
        assert set(pd.read_csv(tmp_path / f"{name}.csv").run_id) == set(scored.runs.run_id)


def test_fresh_runs_that_are_few_stale_or_foreign_are_named(tiny, copy_of_tiny, tmp_path_factory):
    shutil.rmtree(copy_of_tiny / "runs" / tiny.runs.run_id[0])
    with pytest.warns(wb.PopulationWarning):
        fresh, out = wb.load_population(copy_of_tiny), copy_of_tiny / "r.html"
    wb.write_report(tiny, out, fresh=fresh)
    assert "Fresh seeds (3 of 4 runs)" in out.read_text() and "not all fresh" in out.read_text()
    with pytest.raises(wb.WorkbenchError, match="symbols or rules are not those"):
        wb.write_report(tiny, out, fresh=odd.hostile(tmp_path_factory))


def test_only_tables_that_a_report_wrote_are_deleted(tmp_path):
    write_tables(tmp_path, {"a.csv": b"1", "stale.csv": b"2", "edited.csv": b"3"})
    for name in "edited.csv", "mine.csv", "forecasts.csv":
        (tmp_path / name).write_text("my notes")
    with pytest.warns(wb.WorkbenchWarning, match=r"yours: edited.csv, forecasts.csv\.$"):
        write_tables(tmp_path, {"a.csv": b"4"})
    left = {path.stem: path.read_text() for path in tmp_path.glob("*.csv")}
    assert left == {"a": "4"} | dict.fromkeys(["edited", "mine", "forecasts"], "my notes")


def test_csv_text_cannot_run_as_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "plain"], "change": [-0.5, 1, 2]})
    assert to_csv(table).splitlines() == ["'=name,change", "'=1+1,-0.5", "'@x,1.0", "plain,2.0"]
