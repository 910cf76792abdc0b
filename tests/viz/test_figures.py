import numpy as np
import pytest

import workbench as wb
from workbench import viz

OF_A_POPULATION = [
    viz.ablation_changes,
    viz.ablation_modes,
    viz.ablation_scatter,
    viz.accuracy_by_architecture,
    viz.accuracy_by_factor,
    viz.accuracy_by_head_type,
    viz.accuracy_histograms,
    viz.convergence,
    viz.effect_scatter,
    viz.head_emergence,
    viz.rule_map,
    viz.seed_ranges,
    viz.targeted_ablation,
    viz.training_heatmap,
]


@pytest.mark.parametrize("draw", OF_A_POPULATION, ids=lambda draw: draw.__name__)
def test_axes_are_labelled_and_hovering_names_runs(draw, paper):
    figure = draw(paper)
    assert figure.layout.xaxis.title.text and figure.layout.yaxis.title.text
    assert figure.data
    assert any(run_id in figure.to_json() for run_id in paper.runs.run_id)
    assert not draw(paper.query("n_layers > 9")).to_json().count("-i365-")


def test_the_scatter_shows_the_stored_numbers(paper):
    drawn = {
        run_id: (x, y)
        for trace in viz.ablation_scatter(paper).data
        for run_id, x, y in zip(trace.customdata, trace.x, trace.y, strict=True)
    }
    after = paper.ablations.query("scope == 'all' and mode == 'uniform'").ood_accuracy
    runs = paper.runs
    assert drawn == dict(zip(runs.run_id, zip(runs.ood_accuracy, after, strict=True), strict=True))


def test_histograms_count_every_run(paper):
    assert sum(sum(trace.y) for trace in viz.accuracy_histograms(paper).data) == len(paper)


def test_static_views_of_one_model(model):
    strips = viz.attention_strips(model, "())(")
    weights = wb.eos_attention(model, ["())("])[0, :, :, 1:5].reshape(4, 4)
    np.testing.assert_allclose(strips.data[-1].customdata, weights)
    assert (strips.data[0].name, strips.data[0].x) == ("violation", (3,))
    assert viz.attention_strips(model, "").data
    layout = viz.pattern_heatmaps(model, "())(").layout
    assert "Key" in layout.xaxis.title.text and "Query" in layout.yaxis.title.text


@pytest.mark.parametrize(("kind", "mark"), [("png", b"PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")])
def test_export(tiny, tmp_path, chromium, monkeypatch, kind, mark):
    monkeypatch.setenv("BROWSER_PATH", chromium)
    viz.save(viz.ablation_scatter(tiny), path := tmp_path / f"figure.{kind}")
    assert mark in path.read_bytes()[:10] and path.stat().st_size > 3000


def test_each_example_head_shows_its_type_on_the_string(paper):
    string = paper.task.example
    (strips,) = (t for t in wb.viz.head_examples(paper).data if t.type == "heatmap")
    marks, opens = np.array(wb.violations(string)), np.array(list(string)) == "("
    for row, favoured in zip(np.array(strips.z), (marks, ~marks, opens, ~opens), strict=True):
        assert row[favoured].min() > row[~favoured].max()
