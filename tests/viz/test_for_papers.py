import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from overprint import draw

import workbench as wb
from workbench import viz
from workbench.viz.saving import laid_out


@pytest.mark.parametrize(("kind", "mark"), [("png", b"PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_a_saved_figure_is_a_column_wide(tiny, tmp_path, chromium, monkeypatch, kind, mark):
    monkeypatch.setenv("BROWSER_PATH", chromium)
    viz.save(viz.ablation_scatter(tiny), path := tmp_path / f"figure.{kind}", "one-column")
    content = path.read_bytes()
    assert mark in content[:10] and len(content) > 3000
    if kind == "png":
        inches = int.from_bytes(content[16:20]) / 300
    elif kind == "svg":
        inches = float(re.search(rb'width="([\d.]+)"', content)[1]) / 96
    else:
        inches = float(re.search(rb"MediaBox \[0 0 ([\d.]+)", content)[1]) / 72
        assert b"/Font" in content and b"/Subtype /Image" not in content
    assert inches == pytest.approx(3.25, abs=0.03)


def test_no_text_is_overprinted_or_cut_off_at_any_width(paper, model, page):
    pop = paper.query("shuffle_seed == 161 and n_heads == 2")
    figures = {
        "scatter": viz.ablation_scatter(pop),
        "modes": viz.ablation_modes(pop),
        "panels": viz.accuracy_by_head_type(pop, by=["n_layers", "weight_decay"]),
        "heatmap": viz.training_heatmap(pop),
        "against": viz.against_ood(pop, "hierarchical"),
        "strips": viz.attention_strips(model, paper.task.example),
        "patterns": viz.pattern_heatmaps(model, "(())"),
    }
    widths = "one-column", 500, "two-column"
    fitted = {(name, w): laid_out(figure, w) for name, figure in figures.items() for w in widths}
    squeezed = go.Figure(figures["panels"]).update_layout(width=406)
    names = {"close": "attends_to_the_closing_brackets", "open": "attends to any open bracket"}
    wordy = pop.with_tables(heads=pop.heads.rename(columns=names))
    fitted["long names"] = laid_out(
        viz.accuracy_by_head_type(wordy, list(names.values()), by="n_layers"), 700
    )
    assert list(draw(page, fitted | {"squeezed": squeezed})) == ["squeezed"]


def test_a_template_in_a_name_stays_text_and_nothing_offers_to_upload(tiny, tmp_path, page):
    figure = viz.accuracy_by_factor(tiny.with_tables(runs=tiny.runs.assign(**{"%{y}": 1})), "%{y}")
    viz.save(figure, tmp_path / "saved.html")
    figure.write_html(tmp_path / "shown.html")
    go.Figure(go.Bar(y=[1])).write_html(tmp_path / "plain.html", {"showSendToCloud": True})
    for name in "saved", "shown", "plain":
        page.goto((tmp_path / f"{name}.html").as_uri())
        page.wait_for_selector(".modebar-btn")
        assert page.locator(".modebar-btn[data-title^='Share']").count() == (name == "plain")
        assert name == "plain" or page.locator(".gtitle").text_content().endswith("and %{y}")


def test_laying_out_leaves_the_figure_alone_and_can_be_undone(tiny):
    figure = viz.accuracy_by_factor(tiny)
    before, narrow = figure.to_dict(), laid_out(figure, 250)
    assert figure.to_dict() == before and narrow.layout.height > figure.layout.height
    again = laid_out(narrow.update_layout(width=None))
    assert again.update_layout(width=None).to_dict() == figure.to_dict()


def test_an_explorer_is_saved_as_its_figure(tiny, tmp_path):
    viz.save(SimpleNamespace(figure=lambda: viz.rule_counts(tiny)), tmp_path / "view.html")
    assert "The rule that each model learned" in (tmp_path / "view.html").read_text()
    with pytest.raises(wb.WorkbenchError, match="a figure or an explorer, not Population"):
        viz.save(tiny, tmp_path / "view.html")
    with pytest.raises(wb.WorkbenchError, match="'one-column' or 'two-column'; not 'wide'"):
        viz.save(go.Figure(), tmp_path / "view.html", "wide")


def test_latex_keeps_text_as_text(tmp_path):
    table = pd.DataFrame(
        {
            "a_b & c": [r"\input{x} 5% #1 $y$", "[1] ~^\nz"],
            "ood_change": [-0.2244, np.nan],
            "ci_low": [-0.27, np.nan],
            "ci_high": [-0.177, np.nan],
            "p_value": [1.4e-9, 0.055],
            "weight_decay": [0.0001, 0],
        }
    )
    assert viz.to_latex(table, tmp_path / "t.tex", digits=2).splitlines() == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r"a\_b \& c & Change in OOD accuracy & 95\% interval & p & Weight decay \\",
        r"\midrule",
        r"{\textbackslash input\{x\} 5\% \#1 \$y\$} & $-0.22$ & $[-0.27, -0.18]$ & $< 0.001$ & "
        r"$0.0001$ \\",
        r"{[1] \textasciitilde \textasciicircum \space z} & n/a & n/a & $0.055$ & $0$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert (tmp_path / "t.tex").read_text() == viz.to_latex(table, digits=2)


def test_latex_has_no_raw_headers(tiny):
    header = viz.to_latex(wb.analysis.rule_counts(tiny)).splitlines()[2]
    assert "_" not in header and " nested & " in header and "Lowest OOD accuracy" in header
    for table in wb.analysis.ablation_summary(tiny), wb.analysis.factor_effects(tiny):
        assert "_" not in viz.to_latex(table).splitlines()[2]
