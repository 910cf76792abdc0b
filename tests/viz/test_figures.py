import json
import re

import numpy as np
import odd_populations as odd
import pytest
from conftest import PAPER
from viz.plain_data import reviews

import workbench as wb
from workbench import analysis, viz
from workbench.viz.theme import colour, colours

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


def plotted(figure, traces=None):
    """Each run's point."""
    return {
        run_id: (x, y)
        for trace in (figure.data if traces is None else traces)
        for run_id, x, y in zip(trace.customdata, trace.x, trace.y, strict=True)
    }


def swarmed(figure, axis=None):
    """Each run's height in the swarms, crosses included."""
    traces = [trace for trace in figure.data if axis in (None, trace.xaxis)]
    return {run: y for trace in traces for run, y in zip(trace.text, trace.y, strict=True)}


def by_run(table, *columns):
    values = table[list(columns)].itertuples(index=False, name=None)
    return {run: v if len(v) > 1 else v[0] for run, v in zip(table.run_id, values, strict=True)}


def ends(trace, axis="y"):
    values, bars = np.array(trace[axis]), trace[f"error_{axis}"]
    return np.c_[values, values - bars.arrayminus, values + bars.array]


def note(figure):
    return figure.layout.title.subtitle.text.replace("<br>", "")


@pytest.fixture(scope="module")
def deep(paper):
    return paper.query("n_layers > 1 and n_heads == 2 and shuffle_seed == 161")


@pytest.mark.parametrize("draw", OF_A_POPULATION, ids=lambda draw: draw.__name__)
def test_axes_are_labelled_and_hovering_names_runs(draw, deep):
    figure = draw(deep)
    assert figure.layout.xaxis.title.text and figure.layout.yaxis.title.text
    assert figure.data
    assert any(run_id in figure.to_json() for run_id in deep.runs.run_id)
    assert not draw(deep.query("n_layers > 9")).to_json().count("-i365-")


def test_the_scatter_shows_the_stored_numbers(paper):
    after = paper.ablations.query("scope == 'all' and mode == 'uniform'").ood_accuracy
    expected = by_run(paper.runs.assign(after=after.to_numpy()), "ood_accuracy", "after")
    assert plotted(viz.ablation_scatter(paper)) == expected


def test_ablation_figures_show_their_tables(deep):
    table, figure = analysis.ablation_effects(deep), viz.ablation_changes(deep)
    assert swarmed(figure, "x") == by_run(table, "id_change")
    assert swarmed(figure, "x2") == by_run(table, "ood_change")
    assert plotted(viz.effect_scatter(deep)) == by_run(table, "id_change", "ood_change")
    mean = analysis.ablation_effects(deep, mode="padded_mean")
    assert swarmed(viz.ablation_modes(deep), "x2") == by_run(mean, "ood_change")


def test_broken_models_are_crosses_and_their_cost_is_beside_them(paper):
    figure = viz.targeted_ablation(paper, "twin_matching", mode="zero")
    summary = analysis.targeted_summary(paper).set_index(["split", "head_type", "mode"])
    row = summary.loc["ood", "twin_matching", "zero"]
    box, crosses = figure.data[:2]
    assert (crosses.name, len(crosses.y)) == ("lost the task", row.n_lost) and row.n_lost > 30
    assert np.mean(box.y) == pytest.approx(row.typed_change)
    cost = r"<br>ID [-+][\d.]+" * (len(box.y) >= 5)
    assert re.search(rf"\({len(box.y)}\){cost}<br>{row.n_lost:.0f} lost$", box.x[0])
    (only,) = viz.ablation_scatter(paper, mode="zero").data
    assert only.name.startswith("lost the task (270), ID -0.49")


def test_advice_on_targeted_ablation_fits_the_cause(paper):
    def advice(pop):
        return viz.targeted_ablation(pop, "violation").layout.annotations[-1].text

    assert advice(paper.query("n_layers == 1")).startswith("No model has a violation head")
    assert "ablate_typed" in advice(paper.with_tables(ablations=paper.ablations[:0]))


def test_counts_are_those_of_the_tables(paper):
    assert sum(sum(trace.y) for trace in viz.accuracy_histograms(paper).data) == len(paper)
    bars = {trace.name.split()[0].lower(): list(trace.x) for trace in viz.rule_counts(paper).data}
    table = analysis.rule_counts(paper)
    assert bars == {rule: table[f"n_{rule}"].tolist() for rule in set(paper.runs.rule)}
    census = analysis.head_census(paper, analysis.OOD_TYPED, "weight_decay")
    drawn = viz.head_census(paper).data
    assert [trace.name for trace in drawn] == ["hierarchical", "violation", "twin-matching"]
    assert list(drawn[1].y) == census.query("head_type == 'violation'").share.tolist()


def test_lines_and_intervals_are_those_of_the_tables(deep):
    lines = [t for t in viz.accuracy_against(deep, "weight_decay").data if t.error_y.array]
    table = analysis.rule_counts(deep, ["n_layers", "weight_decay"])
    drawn = np.vstack([ends(line) for line in lines])
    np.testing.assert_allclose(drawn, table[["ood_accuracy", "ci_low", "ci_high"]], atol=1e-12)
    effects = analysis.factor_effects(deep)[["rank_biserial", "ci_low", "ci_high"]]
    np.testing.assert_allclose(ends(viz.factor_effects(deep).data[0], "x"), effects, atol=1e-12)
    sweep = analysis.threshold_sweep(deep, [0.6, 0.8], ["id"]).query("head_type == 'hierarchical'")
    columns = ["n_with", "rank_biserial", "decay_gap", "ood_change", "id_change", "n_lost"]
    curves = viz.threshold_curves(deep, "hierarchical", sweep=sweep).data
    np.testing.assert_array_equal([curve.y for curve in curves], sweep[columns].T)


def test_no_statistic_is_drawn_from_a_few_runs(paper):
    few = paper.select(paper.runs.run_id[:4])
    assert not viz.factor_effects(few).data
    assert np.isnan(viz.against_ood(few, "hierarchical").data[-1].y).all()
    assert "Bars" not in note(viz.accuracy_against(few, "weight_decay"))
    assert not any("ID" in trace.name for trace in viz.ablation_scatter(few).data)


def test_each_head_type_is_compared_with_all_the_other_models(deep):
    names, table = ["violation", "twin_matching"], analysis.head_presence(deep)
    drawn = [set(box.text) for box in viz.accuracy_by_head_type(deep, names).data]
    assert drawn == [set(table.run_id[table[n] == has]) for n in names for has in (False, True)]


def test_luck_is_drawn_for_runs_that_share_no_seed():
    pop = wb.load_population(PAPER.with_name("fresh")).query("n_layers == 2 and n_heads == 2")
    (box,) = viz.seed_ranges(pop).data
    accuracy = pop.runs.set_index("run_id").ood_accuracy
    assert list(box.y) == [np.ptp(accuracy[ids.split()]) for ids in box.text] != []


def test_without_an_ood_set_figures_show_id_or_say_how_to_add_one(tmp_path_factory):
    pop = reviews(tmp_path_factory)
    run_id, everyone = pop.runs.run_id[0], set(pop.runs.run_id)
    assert [trace.name for trace in viz.training_curve(pop, run_id).data] == ["ID accuracy"]
    assert swarmed(viz.accuracy_by_factor(pop, split="id")) == by_run(pop.runs, "id_accuracy")
    assert set(plotted(viz.ablation_scatter(pop, split="id"))) == everyone
    assert set(swarmed(viz.ablation_changes(pop))) == everyone
    (lines,) = viz.learning_curves(pop).data
    np.testing.assert_array_equal(lines.y[~np.isnan(lines.y)], pop.curves.accuracy)
    for draw in {*OF_A_POPULATION, viz.rule_counts, viz.factor_effects} - {viz.ablation_changes}:
        with pytest.raises(wb.WorkbenchError, match="with_ood"):
            draw(pop)


def test_strips_name_the_class_of_their_probability(tmp_path_factory):
    pop = reviews(tmp_path_factory)
    model, text = pop.model(pop.runs.run_id[0]), pop.data.id.strings[0]
    chances = wb.probabilities(model, [text]).iloc[0]
    for of, name in (None, chances.idxmax()), ("bad", "bad"):
        title = viz.attention_strips(model, text, of=of).layout.title.text
        assert title == f"P({name}) = {chances[name]:.3f}"
    figure = viz.attribution(wb.attribute(model, [text], of="bad"), of="bad")
    assert "margin of bad" in figure.layout.xaxis.title.text


def test_the_heatmap_hides_only_evaluations_under_99_percent(deep):
    cells, steps = viz.training_heatmap(deep).data[0], analysis.trajectories(deep)
    run = steps[steps.run_id == cells.y[3]]
    expected = run.ood_accuracy.where(run.id_accuracy >= 0.99)
    np.testing.assert_allclose(cells.z[3], expected, rtol=1e-6)


def test_a_time_of_zero_is_drawn_at_a_tick_that_says_zero(paper):
    figure, times = viz.convergence(paper), analysis.convergence_times(paper).dropna()
    ticks = dict(zip(figure.layout.yaxis.ticktext, figure.layout.yaxis.tickvals, strict=True))
    assert (times.ood_settled == 0).any() and "1k" not in ticks
    times["ood_settled"] = times.ood_settled.replace(0, ticks["0"])
    assert plotted(figure) == by_run(times, "id_converged", "ood_settled")
    assert f"{len(paper) - len(times)} of 270" in note(figure)


def test_a_number_that_only_tracks_depth_is_seen_to(paper):
    pop = paper.with_tables(runs=paper.runs.assign(size=paper.runs.n_layers * 0.1))
    figure, table = viz.against_ood(pop, "size"), analysis.against_ood(pop, "size")
    overall, within = ([t for t in figure.data if t.xaxis == axis] for axis in ("x", "x2"))
    assert plotted(figure, overall) == by_run(pop.runs, "size", "ood_accuracy")
    assert {x for x, _ in plotted(figure, within).values()} == {0}
    assert figure.layout.legend.title.text == "Layers" and "fix 100%" in note(figure)
    assert figure.data[-1].y[0] == table.spearman[0] > 0.3 and np.isnan(figure.data[-1].y[1])
    assert figure.data[-1].error_y.array[0] == table.ci_high[0] - table.spearman[0]


def test_many_values_and_missing_ones_lose_no_run(deep):
    seeds = np.where(np.arange(len(deep)) < 3, np.nan, np.arange(len(deep)) * 1e8)
    pop, everyone = deep.with_tables(runs=deep.runs.assign(init_seed=seeds)), set(deep.runs.run_id)
    for column in "init_seed", "run_id":
        swarms, points = viz.accuracy_by_factor(pop, column), viz.effect_scatter(pop, colour=column)
        assert swarmed(swarms) == by_run(pop.runs, "ood_accuracy")
        assert set(plotted(points)) == everyone and len(points.data) <= 14
    assert "3 of 30 runs have no value" in note(viz.accuracy_against(pop, "init_seed"))
    with pytest.raises(wb.WorkbenchError, match="No column 'nope'"):
        viz.accuracy_by_factor(pop, "nope")


@pytest.mark.parametrize("make", [odd.hostile, odd.sentences, odd.joined], ids=lambda f: f.__name__)
def test_any_population_is_drawn_whole_and_its_names_stay_text(make, tmp_path_factory):
    pop = make(tmp_path_factory)
    everyone, column = set(pop.runs.run_id), "source" if "source" in pop.runs else "init_seed"
    figures = [
        by_factor := viz.accuracy_by_factor(pop),
        by_column := viz.accuracy_by_factor(pop, column),
        scatter := viz.ablation_scatter(pop),
        counts := viz.rule_counts(pop),
        viz.accuracy_against(pop, "weight_decay"),
        viz.training_curve(pop, pop.runs.run_id.iloc[-1]),
        viz.attention_strips(pop.model(pop.runs.run_id[0]), pop.data.train.strings[0]),
    ]
    assert set(swarmed(by_factor)) == set(swarmed(by_column)) == set(plotted(scatter)) == everyone
    assert sum(sum(trace.x) for trace in counts.data) == len(pop)
    text = "".join(json.dumps(json.loads(figure.to_json())) for figure in figures)
    assert not any(mark in text for mark in ["<b>most", "<i>", "<u>", "<em>", "$x$", "bracket"])


def test_runs_on_different_strings_have_no_map_and_keep_the_rest(tiny, deep):
    pop = wb.concat({"tiny": tiny, "deep": deep})
    assert "different strings" in viz.rule_map(pop).layout.annotations[-1].text
    assert sum(len(cells.y) for cells in viz.training_heatmap(pop, "source").data) == len(pop)


def test_any_number_of_rules_and_head_types_get_distinct_colours():
    for task in wb.tasks.brackets, wb.tasks.agreement:
        names = [*task.rules, *task.type_names, "intermediate", *map(str, range(40))]
        paints = colours(names, task)
        assert len(set(paints.values())) == len(paints)
        assert all(colour(name, task) == paints[name] for name in task.type_names)
    assert colour("nested") == "#E69F00"


def test_static_views_of_one_model(model):
    strips = viz.attention_strips(model, "())(")
    weights = wb.eos_attention(model, ["())("])[0, :, :, 1:5].reshape(4, 4)
    np.testing.assert_allclose(strips.data[-1].customdata, weights)
    assert (strips.data[0].name, strips.data[0].x) == ("violation", (3,))
    assert viz.attention_strips(model, "").data
    figure = viz.pattern_heatmaps(model, "())(")
    np.testing.assert_allclose(figure.data[1].z, wb.attention_patterns(model, "())(")[1, 1])
    assert "Key" in figure.layout.xaxis.title.text and "Query" in figure.layout.yaxis.title.text


def test_strips_of_a_new_sentence_need_no_rules(tmp_path_factory):
    pop = odd.sentences(tmp_path_factory)
    figure = viz.attention_strips(pop.model(pop.runs.run_id[0]), " the  cat the ")
    ticks = [tick.strip() for tick in figure.layout.xaxis.ticktext]
    assert ticks == ["BOS", "the", "cat", "the", "EOS"] and not note(figure)


def test_each_example_head_shows_its_type_on_the_string(paper):
    string = paper.task.example
    (strips,) = (t for t in wb.viz.head_examples(paper).data if t.type == "heatmap")
    marks, opens = np.array(wb.violations(string)), np.array(list(string)) == "("
    run_id, head = re.search(r"<br>(.*)<br>head (\d.\d)", strips.y[0]).groups()
    slow = wb.eos_attention(paper.model(run_id), [string])[0, int(head[0]), int(head[2])]
    np.testing.assert_allclose(strips.customdata[0], slow[1 : len(string) + 1], atol=1e-5)
    for row, favoured in zip(np.array(strips.z), (marks, ~marks, opens, ~opens), strict=True):
        assert row[favoured].min() > row[~favoured].max()
