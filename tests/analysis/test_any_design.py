"""Statistics that hold for any task, factors and seeds."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from made_up import make_up
from scipy import stats as scipy_stats

import workbench as wb
from workbench.analysis import stats
from workbench.analysis.intervals import families, seed_interval


def test_independent_runs_get_students_interval_over_runs():
    values = np.random.default_rng(0).normal(0.5, 0.1, 20)
    expected = tuple(scipy_stats.ttest_1samp(values, 0).confidence_interval())
    for seeds in np.arange(20), pd.array([None] * 20, "Int64"):
        table = pd.DataFrame({"init_seed": seeds, "shuffle_seed": seeds[::-1], "v": values})
        assert seed_interval(table, lambda t: stats.mean(t.v)) == pytest.approx(expected)


def test_claims_fit_a_design_without_shared_seeds(tmp_path):
    pop = make_up(tmp_path, 1, replicates=4)
    rows = wb.findings(pop).set_index("key")
    assert rows.verdict["seeds_matter_equally"] == "not testable"
    assert "crossed" in rows.reason["seeds_matter_equally"]
    assert rows.ci_low["false_at_the_outset"] < 0.7 < rows.ci_high["false_at_the_outset"]
    twins = wb.analysis.ablation_effects(pop).query("subtype == 'twin_matching'").run_id
    five = pop.select({*pop.runs.run_id} - {*twins[5:]})
    reason = wb.findings(five).set_index("key").reason["ablation_helps_twins"]
    assert "needs 6 or more" in reason and "has 5" in reason
    six = pop.select({*pop.runs.run_id} - {*twins[6:]})
    before = six.ablations.run_id.map(six.runs.set_index("run_id").ood_accuracy)
    for still, verdict in (0, "replicates"), (1, "not testable"), (4, "differs"):
        after = before + 0.005 * ~six.ablations.run_id.isin(twins[:still])
        found = wb.findings(six.with_tables(ablations=six.ablations.assign(ood_accuracy=after)))
        assert found.set_index("key").verdict["ablation_helps_twins"] == verdict


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=8))
def test_wilcoxon_counts_every_choice_of_signs(changes):
    moved = np.array([change for change in changes if change])
    ranks = scipy_stats.rankdata(np.abs(moved))
    signs = 1 - 2 * (np.arange(2 ** len(moved))[:, None] >> np.arange(len(moved)) & 1)
    expected = np.mean(np.abs(signs @ ranks) >= abs(np.sign(moved) @ ranks))
    assert stats.wilcoxon(np.array(changes)) == pytest.approx(expected)


def test_a_number_that_tracks_only_the_settings_is_seen_to(paper):
    noise = np.random.default_rng(0).normal(0, 0.01, len(paper))
    runs = paper.runs
    by_setting = runs.groupby(paper.settings).ood_accuracy.transform("mean")
    pop = paper.with_tables(runs=runs.assign(proxy=by_setting + noise, true=runs.ood_accuracy**2))
    overall, within = wb.analysis.against_ood(pop, "proxy").itertuples()
    assert overall.spearman == pytest.approx(pop.runs.proxy.corr(runs.ood_accuracy, "spearman"))
    assert overall.ci_low > 0.6 and within.ci_low < 0 < within.ci_high
    assert overall.set_by_settings > 0.99 and within.n_settings == 18
    assert wb.analysis.against_ood(pop, "true").spearman.tolist() == pytest.approx([1, 1])
    flat = wb.analysis.against_ood(pop, "n_layers").iloc[1]
    assert np.isnan(flat.spearman) and "does not vary" in flat.note
    assert len(wb.analysis.against_ood(pop, "hierarchical", each=True)) == 20
    assert "fewer than 5" in wb.analysis.against_ood(pop.select([]), "hierarchical").note[0]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'proxy'"):
        wb.analysis.against_ood(pop, "proxi")


def test_factors_are_compared_with_all_else_equal(paper):
    runs = paper.runs.assign(ood_accuracy=paper.runs.n_layers / 4 - paper.runs.n_heads / 100)
    pop = paper.with_tables(runs=runs)
    effects = wb.analysis.factor_effects(pop).set_index("factor").rank_biserial
    assert effects.to_dict() == {"n_layers": 1, "n_heads": -1, "weight_decay": 0}
    counts = wb.analysis.rule_counts(paper, "n_layers")
    assert counts.n_nested.tolist() == (runs.rule == "nested").groupby(runs.n_layers).sum().tolist()


def test_a_model_ablated_into_answering_false_is_no_gain(paper):
    keys = "split == 'ood' and head_type == 'twin_matching'"
    zeroed = wb.analysis.targeted_effects(paper).query(f"{keys} and mode == 'zero'")
    run = zeroed.query("scope == 'typed' and ood_ablated == 1 and id_ablated == 0.5").iloc[0]
    heads = [tuple(map(int, head.split("."))) for head in run.heads.split()]
    with wb.ablate(model := paper.model(run.run_id), heads, "zero"):
        assert torch.all(wb.margins(model, paper.data.id.strings[:200]) <= 0)
    assert run.ood_change > 0 and run.lost_task

    alone = wb.analysis.targeted_summary(paper.select(run.run_id)).query(keys).set_index("mode")
    assert np.isnan(alone.typed_change["zero"]) and alone.n_lost["zero"] == 1
    assert alone.typed_id_change["zero"] == -0.5
    whole = wb.analysis.targeted_summary(paper).query(keys).set_index("mode")
    assert whole.n_lost["zero"] >= 38 and whole.n_lost["uniform"] == 0
    everything = wb.analysis.ablation_summary(paper, mode="zero").iloc[0]
    assert everything.n_lost == 270 and np.isnan(everything.ood_change)


@pytest.mark.parametrize("count", [30, 50, 200, 600])
def test_wilcoxon_with_many_ties_is_the_sign_test(count):
    rises = count // 2 + round(count**0.5)
    changes = np.where(np.arange(count) < rises, 0.001, -0.001)
    exact = scipy_stats.binomtest(rises, count).pvalue
    assert stats.wilcoxon(changes) == pytest.approx(exact, rel=1e-9 if count <= 500 else 0.1)


def test_edits_of_the_same_runs_are_not_independent():
    unknown = dict.fromkeys(["init_seed", "shuffle_seed"], pd.array([None] * 12, "Int64"))
    values = np.repeat([0.1, 0.5, 0.6], 4)
    edits = pd.DataFrame({**unknown, "v": values, "parents": np.repeat(["1:7", "2:8", "3:9"], 4)})
    expected = scipy_stats.ttest_1samp([0.1, 0.5, 0.6], 0).confidence_interval()
    assert seed_interval(edits, lambda t: stats.mean(t.v), (-9, 9)) == pytest.approx(expected)
    blends = edits.assign(parents="1:7 2:8")
    assert np.isnan(seed_interval(blends, lambda t: stats.mean(t.v))).all()
    chain = edits[:4].assign(parents=["1:7 2:8", "2:8 3:9", "4:1", None])
    assert families(chain).tolist() == [0, 0, 1, 2]


def test_the_interval_of_ood_accuracy_covers_the_strings_too(paper):
    pop = paper.with_tables(runs=paper.runs.assign(ood_accuracy=0.5))
    (row,) = wb.analysis.rule_counts(pop, []).itertuples()
    assert row.ci_high - 0.5 == pytest.approx(1.96 * (0.25 / 1000) ** 0.5, rel=1e-3)


def test_runs_that_never_learned_are_counted_apart(paper):
    pop = paper.query("n_layers == 2 and weight_decay == 0.01")
    rest = pop.select(pop.runs.run_id[3:])
    pop = pop.with_tables(runs=pop.runs.assign(learned=pop.runs.index >= 3))
    for table in wb.analysis.ablation_summary, wb.analysis.effect_correlations:
        found, expected = table(pop).iloc[0], table(rest).iloc[0]
        assert (found.n_unlearned, found.n_models) == (3, expected.n_models + 3)
        counts = ["n_unlearned", "n_models"]
        pd.testing.assert_series_equal(found.drop(counts), expected.drop(counts))


def test_a_correlation_needs_enough_runs_that_share_a_setting(paper):
    one_each = paper.runs.drop_duplicates(paper.settings).run_id
    alike = paper.runs.query("n_layers == 3 and n_heads == 2 and weight_decay == 0").run_id
    pop = paper.select([*one_each, *alike[:3]])
    overall, within = wb.analysis.against_ood(pop, "hierarchical").itertuples()
    assert np.isfinite(overall.spearman) and overall.n_models == 20
    assert np.isnan([within.spearman, within.ci_low]).all() and within.n_models == 3
