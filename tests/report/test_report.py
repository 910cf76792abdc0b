import base64
import html
import io
import json
import re
import shutil

import numpy as np
import odd_populations as odd
import pandas as pd
import pytest
from conftest import PAPER, command
from overprint import FIND
from own_tasks import GRID, SMALL, sweep, vowels
from tiny_bases import framed_encoder
from viz.plain_data import reviews

import workbench as wb
from workbench.forecasting import activations
from workbench.report import csv_folder
from workbench.report.csv_folder import write_tables
from workbench.report.forecasts import find_scores
from workbench.spreadsheets import to_csv

GENERAL = ["What decides it", "Dynamics", "Heads", "Ablation", "Forecast"]


def opened(page, path):
    """The page's words, once every figure is drawn and found to be legible."""
    page.goto(path.as_uri())
    figures = page.locator("figure").count()
    page.wait_for_function(
        f"document.querySelectorAll('figure .svg-container').length == {figures}"
    )
    assert page.evaluate(f"[...document.querySelectorAll('.plot')].flatMap({FIND})") == []
    broken = "links => links.map(a => a.hash).filter(h => !document.getElementById(h.slice(1)))"
    assert page.eval_on_selector_all("a[href^='#']", broken) == []
    assert page.locator("figure .call").count() == figures > 0
    assert not page.locator(".modebar-btn[data-title^='Share']").count()
    text = page.inner_text("body")
    assert not re.search(r"\bnan\b|<NA>", text, re.IGNORECASE)
    assert page.errors == page.blocked == []
    return text


def test_a_second_process_changes_nothing_in_a_report(tmp_path, paper, monkeypatch, capfd):
    some = paper.select(paper.runs.run_id[::9])
    for name, fewest in ("one", 1000), ("two", 1):
        monkeypatch.setattr("workbench.report.page._WORTH_A_CORE", fewest)
        wb.write_report(some, tmp_path / name)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()
    assert not capfd.readouterr().err


def test_the_shipped_report_draws_offline(tmp_path, paper, lstm, page):
    out, tables = tmp_path / "report.html", tmp_path / "tables"
    wb.write_report(paper, out, lstm, tables, fresh=wb.load_population(PAPER.with_name("fresh")))
    text = opened(page, out)
    opening = ["The question", "The numbers", "Methods", "The papers' claims", "ID accuracy"]
    assert page.locator("h2").all_inner_texts() == [*opening, "Rules learned", *GENERAL, "Tables"]
    assert page.locator("#answer ~ ol > li").count() == 6
    assert " ".join(page.inner_text("#training-method").split()) == (
        "We trained 270 decoder-only transformers from scratch, with 1, 2 or 3 layers, 2 or 4 "
        "heads per layer and width 64. A model gives its answer at its last token. Training "
        "minimised cross-entropy over "
        "200,000 strings, for 1,000,000 examples in batches of 8. The optimiser was Adam (with "
        "weight decay as an L2 term), with weight decay 0, 0.001 or 0.01. The learning rate was "
        "0.0001, and was held constant. Final models were tested on 1,000 ID strings and 1,000 "
        "OOD strings."
    )
    for claim, figure in [
        ("ablation_hurts_id_typed", "ablation-id-typed"),
        ("ablation_hurts_violation", "ablation"),
        ("ablation_helps_twins", "ablation"),
    ]:
        said = page.inner_text(f"#claim-{claim} td:nth-child(3) .estimate")
        assert said in page.inner_text(f"#{figure} table").replace("+", "")
    headers = page.locator("thead tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    assert all(len(set(row)) == len(row) and "_" not in "".join(row) for row in headers)
    for column, name in (3, "findings"), (4, "findings_fresh"):
        claims, cells = pd.read_csv(tables / f"{name}.csv"), f".claims td:nth-child({column})"
        assert page.locator(f"{cells} .verdict").all_inner_texts() == claims.verdict.tolist()
        assert page.locator(f"{cells} .because").all_inner_texts() == claims.because.tolist()
    assert page.locator(".claims td:first-child a").count() == 28
    differing = pd.read_csv(tables / "findings.csv").query("verdict == 'differs'")
    assert page.locator("#differing a").all_inner_texts() == differing.claim.tolist() != []
    assert "scores 1.000, by always answering False. Every OOD string has the label False" in text
    assert "under 0.900, which is 80% of the way" in page.inner_text("#lost-bar")
    assert "0.055" in page.inner_text("#claim-id_heads_predict td:nth-child(3) .because")
    captions = " ".join(page.locator("figcaption").all_inner_texts())
    for source in ["2a", "2b", "3", "4a", "4b", *map(str, range(5, 20)), "W1", "W2", "W3", "W4"]:
        assert re.search(rf"After Figure (\w+, )?{source}[ ,]", captions), source
    assert "clean test" in captions
    assert "LSTMs, a sample" in text
    assert "They share 5 init seeds" in text and "No two share a seed" in text
    link = page.locator("a[download='runs.csv']").get_attribute("href")
    assert len(pd.read_csv(io.BytesIO(base64.b64decode(link.split(",")[1])))) == len(paper)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less the margins.
    edges = "found => found.map(element => element.getBoundingClientRect().right)"
    assert max(page.locator(".plot svg, table").evaluate_all(edges)) <= 688


def test_each_figure_is_what_its_call_draws(tmp_path_factory, tmp_path):
    pop = odd.hostile(tmp_path_factory)
    wb.write_report(pop, tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    found = re.findall(r'<script>draw\("[^"]*", (.*?)\)</script>.*?"call">(.*?)<', text, re.DOTALL)
    assert len(found) > 12
    for drawn, call in found:
        figure = eval(html.unescape(call), {"wb": wb, "pop": pop})
        assert json.loads(drawn) == json.loads(figure.to_json()), call


def pairs(count, length):
    """The last word of the second text gives the label."""
    rng = np.random.default_rng(length)
    words = ["the", "food", "service", "was", "and", "very", "not"]
    label_of = {}
    while len(label_of) < count:
        verdict = ["bad", "good"][len(label_of) % 2]
        first = " ".join(rng.choice(words, length))
        label_of[first, f"{rng.choice(words)} {verdict}"] = verdict
    return wb.Split(label_of)


@pytest.mark.parametrize("kind", ["encoder", "from scratch"])
def test_pairs_of_texts_get_a_report(kind, tmp_path, page):
    grid = GRID | {"heads": [2]}
    if kind == "encoder":
        base = framed_encoder(tmp_path / "base", "bert", classes=None)
        grid = {"pretrained": base, "tune_layers": [1], "examples": 400}
    data = wb.Dataset(pairs(200, 3), pairs(40, 4), pairs(30, 5))
    pop = sweep(tmp_path / "runs", dataset=data, replicates=4, learning_rate=0.01, **grid)
    pop = wb.score_heads(pop, wb.HeadType.of_words("verdict", ["good", "bad"]), progress=False)
    wb.write_report(pop, tmp_path / "r.html")
    text = opened(page, tmp_path / "r.html")

    first, second, split, label = page.locator("#examples tbody td").all_inner_texts()[:4]
    assert split == "ID" and (first, second) in data.id.strings and second.endswith(label)
    assert ("answer at its first token" in text) == (kind == "encoder")
    assert ("last token" in text) == (kind != "encoder")
    assert f"Mean ID accuracy is {pop.runs.id_accuracy.mean():.3f}, from " in text


def test_the_command_takes_a_test_set(tmp_path_factory, tmp_path):
    pop = reviews(tmp_path_factory)
    test = tmp_path / "test.csv"
    test.write_text("text,label\nso so so so so good,good\nso so so so so bad,bad\n")
    done = command("report", pop.path, "--ood", test, "--out", tmp_path / "r.html")
    assert done.returncode == 0, done.stderr
    text = (tmp_path / "r.html").read_text()
    assert "added after training" in text and "and 2 OOD strings" in text
    assert "as-labelled" not in text and 'id="section-training"' not in text


@pytest.mark.parametrize("wrong", [{"csv": True}, {"out": None}, {"out": 3}, {"fresh": "folder"}])
def test_wrong_arguments_are_named(tiny, wrong):
    with pytest.raises(wb.WorkbenchError, match=f"`{next(iter(wrong))}` must be a"):
        wb.write_report(tiny, **wrong)


@pytest.mark.parametrize("make", [odd.hostile, odd.sentences], ids=lambda f: f.__name__)
def test_another_task_gets_the_general_sections_in_its_own_words(
    make, tmp_path_factory, tmp_path, page
):
    pop = make(tmp_path_factory)
    assert wb.write_report(pop, tmp_path / "r.html", csv=tmp_path).empty
    text = opened(page, tmp_path / "r.html")
    assert page.locator("h2").all_inner_texts()[5:-1] == GENERAL
    assert all(name in text for name in [pop.task.name, *pop.head_types])
    assert all((name in text) == pop.task.has_rules for name in pop.task.rules)
    assert page.locator("u, s, h1 *").count() == 0
    assert not re.search("bracket|nested|violation|hierarchical|claim|papers", text, re.IGNORECASE)
    assert not (tmp_path / "findings.csv").exists()


@pytest.mark.parametrize("make", [odd.blends, odd.joined], ids=lambda f: f.__name__)
def test_given_models_open_and_their_columns_are_shown(make, tmp_path_factory, tmp_path, page):
    pop = make(tmp_path_factory)
    wb.write_report(pop, tmp_path / "r.html", csv=tmp_path)
    assert "<s>share against OOD accuracy" in opened(page, tmp_path / "r.html")
    found = wb.analysis.against_ood(pop, "<s>share")
    expected, sure = found.spearman, found.ci_low.notna()
    census = wb.analysis.head_census(pop.with_tables(runs=pop.runs.assign(share=1)), by="share")
    assert set(census.by_share) == {1} and census.share.max() < 1
    (table,) = tmp_path.glob("figure-column-*.csv")
    pd.testing.assert_series_equal(
        pd.read_csv(table).value, expected.where(sure), check_names=False
    )
    assert "How they were trained is not recorded" in page.inner_text("#training-method")
    assert ("Adam" in page.inner_text("#training-method")) == (make is odd.joined)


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
    assert "Beside these runs stand 4 with fresh seeds" in opened(page, tmp_path / "r.html")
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
    with pytest.warns(wb.WorkbenchWarning, match=r"changed: edited.csv\.$"):
        write_tables(tmp_path, {"a.csv": b"4"})
    left = {path.stem: path.read_text() for path in tmp_path.glob("*.csv")}
    assert left == {"a": "4"} | dict.fromkeys(["edited", "mine", "forecasts"], "my notes")


def test_a_report_that_was_killed_leaves_nothing_stale(tmp_path, monkeypatch):
    def dying(path, content):
        if path.name == "c.csv":
            path.with_name(".c.csv.123.tmp").write_bytes(content)
            raise KeyboardInterrupt
        write(path, content)

    write = csv_folder.write_atomically
    write_tables(tmp_path, {"a.csv": b"1", "c.csv": b"1"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(csv_folder, "write_atomically", dying)
        write_tables(tmp_path, {"a.csv": b"2", "b.csv": b"2", "c.csv": b"2"})
    write_tables(tmp_path, {"d.csv": b"3"})
    assert {path.name for path in tmp_path.iterdir()} == {"d.csv", ".workbench-report.json"}


def test_csv_text_cannot_run_as_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "plain"], "change": [-0.5, 1, 2]})
    assert to_csv(table).splitlines() == ["'=name,change", "'=1+1,-0.5", "'@x,1.0", "plain,2.0"]
