import numpy as np
import pandas as pd
import pytest
from conftest import SMALL_DATA
from hypothesis import given
from hypothesis import strategies as st
from made_up import make_up
from scipy.stats import mannwhitneyu, ttest_1samp

import workbench as wb
from workbench.analysis import stats
from workbench.analysis.dynamics import holds_from
from workbench.analysis.intervals import SHARE, seed_interval
from workbench.papers.claims.base import Study
from workbench.papers.claims.dynamics import nested_settles_later
from workbench.papers.claims.heads import id_heads_predict
from workbench.store.folder import Store
from workbench.store.records import Record
from workbench.store.writer import open_writer


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return make_up(tmp_path_factory.mktemp("planted"), 1)


def verdicts(pop, **options):
    table = wb.findings(pop, **options)
    tested = table.verdict != "not testable"
    assert len(table) == 28
    assert np.isfinite(table.effect_size[tested]).all()
    assert not table.measured.str.contains(r"\bnan\b").any()
    assert (table.reason[~tested] != "").all() and (table.reason[tested] == "").all()
    assert (table.because.str.contains("criterion needs") == (table.verdict == "differs")).all()
    assert table.because[tested].str.contains(r"\d").all()
    assert not table.because.str.contains(r"\bnan\b").any()
    return table.set_index("key").verdict


def keys_with(results, verdict):
    return set(results.index[results == verdict])


def test_planted_effects_replicate(planted):
    results = verdicts(planted)
    assert keys_with(results, "not testable") == {"lstms_lean_nested"}
    assert keys_with(results, "differs") == set()


@pytest.mark.parametrize("world", [0, -1], ids=["none", "reversed"])
def test_absent_and_reversed_effects_differ(tmp_path, world):
    results = verdicts(make_up(tmp_path, world))
    # These say that something makes no difference, or describe heads that every world has.
    unchanged = {"head_count_does_not", "seeds_matter_equally", "subtype_shares", "roles_change"}
    unchanged |= {"clusters"} if world else set()  # Reversed, the rules only change places.
    assert keys_with(results, "replicates") <= unchanged
    assert len(keys_with(results, "differs")) >= 19


def test_a_claim_that_differs_gives_only_the_number_that_decided_it(paper):
    evidence = id_heads_predict.judge(Study(paper))
    assert [bool(check.holds) for check in evidence.checks] == [True, True, True, False]
    assert evidence.because.endswith("0.22 (p = 0.055), but the criterion needs p < 0.05.")
    assert "e-11" in evidence.measured and "e-11" not in evidence.because


def test_claims_of_no_difference_can_fail(planted):
    pop = planted.query("n_layers > 0")
    pop.runs["ood_accuracy"] = 0.2 * pop.runs.n_heads + pop.runs.init_seed / 5000
    pop.heads = pop.heads.rename(
        columns={"violation": "twin_matching", "twin_matching": "violation"}
    )
    expected = {"head_count_does_not", "seeds_matter_equally", "subtype_shares", "roles_change"}
    assert keys_with(verdicts(pop), "differs") >= expected


@pytest.mark.parametrize(
    "query",
    [
        "n_layers == 1",
        "n_layers == 3",
        "weight_decay == 0.01 and n_heads == 2",
        "init_seed == 365 and shuffle_seed == 161",
        "index < 1",
        "index < 23",
        "n_layers > 3",
    ],
)
def test_small_and_one_sided_populations_are_not_testable(planted, query):
    results = verdicts(planted.query(query))
    assert results["decay_shifts_accuracy"] == "not testable"
    if len(planted.query(query)) <= 18:
        assert set(results) == {"not testable"}


def test_claims_about_timing_need_whole_curves(planted):
    thin = planted.with_tables(curves=planted.curves.query("examples_seen % 200_000 == 0"))
    timing = {"all_converge", "pass_through_first_symbol", "nested_settles_later"}
    assert keys_with(verdicts(thin), "not testable") >= timing


def test_seed_ranges_keep_lstm_sizes_apart(planted):
    pop = planted.query("n_layers == 1")
    sizes = pop.runs.n_heads * 64
    pop.runs = pop.runs.assign(hidden=sizes, n_heads=None, ood_accuracy=sizes / 1000)
    pop.settings.append("hidden")
    assert set(wb.analysis.seed_ranges(pop)["range"]) == {0}


@pytest.mark.parametrize(("lowest", "verdict"), [(0.61, "replicates"), (0.6, "differs")])
def test_only_converged_lstms_count(tmp_path, lowest, verdict):
    grid = {"layers": 2, "hidden": 8, "weight_decay": 0, "shuffle_seeds": 1}
    config = wb.SweepConfig(architecture="lstm", data=SMALL_DATA, **grid)
    ends = [(1, 0.9), (1, 0.8), (1, 1.0), (1, lowest), (0.5, 0.0)]
    with open_writer(Store(tmp_path), config.recipe, config.runs(), "trained", print) as writer:
        for spec, (on_id, on_ood) in zip(config.runs(), ends, strict=True):
            record = Record(outputs={"30000/id": np.zeros(1)})
            record.behaviour = {"id_accuracy": on_id, "ood_accuracy": on_ood, "rule": "nested"}
            for split, value in ("id", on_id), ("ood", on_ood):
                record.tables["curves"] += [
                    {"examples_seen": 30_000, "split": split, "accuracy": value}
                ]
            writer.save_run(spec, {}, record)
    row = wb.findings(wb.load_population(tmp_path)).set_index("key").loc["lstms_lean_nested"]
    assert (row.verdict, row.n_models) == (verdict, 4)
    assert row.measured.startswith("a sample")


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=2, max_size=20))
def test_rank_biserial_matches_scipy(pairs):
    values, group = map(np.array, zip(*pairs, strict=True))
    if group.all() or not group.any():
        assert np.isnan(stats.rank_biserial(values, group))
    else:
        u = mannwhitneyu(values[group], values[~group]).statistic
        expected = 2 * u / (group.sum() * (~group).sum()) - 1
        assert stats.rank_biserial(values, group) == pytest.approx(expected)


@pytest.mark.parametrize(
    "spreads",
    [(1, 0, 0.3), (0, 1, 0.3), (1, 1, 1), (0, 0, 1)],
    ids=["init", "order", "both", "noise"],
)
def test_intervals_cover_the_truth_whichever_seed_matters(spreads):
    rng, (init, order, _) = np.random.default_rng(0), np.indices((5, 3, 6)).reshape(3, -1)
    seeds, covered = pd.DataFrame({"init_seed": init, "shuffle_seed": order}), 0
    for _ in range(300):
        luck = rng.normal(size=5)[init], rng.normal(size=3)[order], rng.normal(size=len(init))
        values = np.dot(spreads, luck) / 100
        low, high = seed_interval(seeds.assign(v=values), lambda t: stats.mean(t.v))
        covered += low < 0 < high
    assert covered / 300 > 0.91


def test_with_one_shuffle_seed_the_interval_is_students_over_init_seeds():
    values = np.random.default_rng(0).normal(0.5, 0.1, (5, 4))
    table = pd.DataFrame({"init_seed": np.repeat(range(5), 4), "shuffle_seed": 1, "v": values.flat})
    found = seed_interval(table, lambda t: stats.mean(t.v))
    assert found == pytest.approx(tuple(ttest_1samp(values.mean(1), 0).confidence_interval()))
    assert seed_interval(table.assign(v=table.init_seed > 0), lambda t: t.v.mean(), SHARE)[1] == 1


def test_what_rests_on_one_init_seed_gets_no_interval_and_no_verdict(planted):
    runs = planted.runs
    assert np.isnan(seed_interval(runs.query("init_seed == 92"), lambda t: 0.0)).all()
    gap = seed_interval(runs, lambda t: stats.mean_gap(t.ood_accuracy, t.init_seed == 92))
    assert np.isnan(gap).all()
    lopsided = planted.query("n_layers > 1 or weight_decay == 0 or init_seed == 92")
    row = wb.findings(lopsided).set_index("key").loc["shallow_decay_counts"]
    assert row.verdict == "not testable" and "one init seed" in row.reason


def test_a_direction_needs_the_mean_and_the_ranks_to_agree():
    outlier = np.array([-0.9, 0, *np.linspace(0.01, 0.05, 20)])
    assert outlier.mean() < 0 and stats.wilcoxon(outlier) < 0.05
    found = [
        stats.shift_direction(changes)
        for changes in (outlier, outlier[1:], -outlier[1:], outlier * 0)
    ]
    assert found == [0, 1, -1, 0]


def test_the_stratified_test_compares_only_within_strata():
    rng = np.random.default_rng(0)
    values, group, strata = rng.integers(6, size=60), rng.random(60) < 0.4, rng.integers(3, size=60)
    plain = mannwhitneyu(values[group], values[~group], use_continuity=False).pvalue
    assert stats.stratified_rank_biserial(values, group, strata * 0)[1] == pytest.approx(plain)
    signs = np.sign(values[group, None] - values[~group])[strata[group, None] == strata[~group]]
    assert stats.stratified_rank_biserial(values + 9 * strata, group, strata)[0] == pytest.approx(
        signs.mean()
    )
    assert np.isnan(stats.stratified_rank_biserial(values, strata == 0, strata)).all()


def test_a_head_that_came_and_went_was_not_there_when_the_run_settled(planted):
    pop = planted.query("n_layers == 2 and weight_decay > 0")
    final = pop.heads.assign(hierarchical=0.0)
    early = final.assign(examples_seen=2000, hierarchical=1.0)
    for between, there in (final, False), (early, True):
        heads = pd.concat([early, between.assign(examples_seen=40_000), final], ignore_index=True)
        table = wb.analysis.head_emergence(pop.with_tables(heads=heads))
        assert (table.appears == 2000).all() and not table.kept.any()
        assert set(table.there_first) == {there}


def test_the_settling_times_of_one_depth_stand_beside_the_pooled_ones(paper):
    runs = wb.analysis.convergence_times(paper).query("n_layers == 3")
    times = runs.groupby("settled_rule").ood_settled.agg(["median", "size"])
    nested, counting = (
        "{:,.0f} ({:.0f})".format(*times.loc[rule]) for rule in ("nested", "equal-count")
    )
    measured = nested_settles_later.judge(Study(paper)).measured
    assert f"depth 3 alone: {nested} against {counting}" in measured


def test_models_that_ablation_breaks_are_set_aside_in_the_text_alone(planted):
    ablations = planted.ablations.copy()
    broken = ablations.run_id.isin(planted.runs.run_id[:9])
    ablations.loc[broken, ["id_accuracy", "lost_task"]] = 0.5, True
    row = wb.findings(planted.with_tables(ablations=ablations)).set_index("key")
    row = row.loc["id_barely_moves"]
    rest = wb.analysis.ablation_effects(planted).id_change[9:].mean()
    assert f"({rest:+.2%} without the 9 whose ID accuracy falls" in row.measured
    assert row.verdict == "differs"


def test_a_head_arose_between_two_scorings(planted):
    pop = planted.query("n_layers == 2")
    heads = pd.concat(
        pop.heads.assign(examples_seen=seen, hierarchical=score)
        for seen, score in [(2000, 0.0), (10_000, 0.79), (40_000, 0.8), (1_000_000, 1.0)]
    )
    table = wb.analysis.head_emergence(pop.with_tables(heads=heads.reset_index(drop=True)))
    assert set(zip(table.absent_at, table.appears, strict=True)) == {(10_000, 40_000)}


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(0, 2))
def test_convergence_matches_its_definition(flags, forgiven):
    allowed = forgiven if len(flags) >= 20 else 0
    starts = (n for n, flag in enumerate(flags) if flag and flags[n:].count(False) <= allowed)
    np.testing.assert_equal(
        holds_from(np.arange(len(flags)), np.array(flags), forgiven), next(starts, np.nan)
    )


def test_effects_match_the_stored_rows(paper):
    for scope in "all", "last_layer", "strongest":
        table = wb.analysis.ablation_effects(paper, scope)
        assert table.run_id.tolist() == paper.runs.run_id.tolist()
        for row in table[::7].itertuples():
            rows = paper.ablations.query("run_id == @row.run_id and mode == 'uniform'")
            wanted = {"all": "scope == 'all'", "strongest": "scope == 'head'"}
            rows = rows.query(
                wanted.get(scope, f"scope == 'layer' and layer == {row.n_layers - 1}")
            )
            changes = rows.ood_accuracy - row.ood_accuracy
            assert abs(row.ood_change) == pytest.approx(changes.abs().max())
            assert row.ood_ablated in rows.ood_accuracy.tolist()


@pytest.mark.parametrize("convention", [wb.analysis.ID_TYPED, wb.analysis.WORKSHOP], ids=str)
def test_head_presence_matches_a_plain_loop(paper, convention):
    table = wb.analysis.head_presence(paper, convention).set_index("run_id")
    expected = set()
    for row in paper.heads.itertuples():
        final = row.examples_seen == 1_000_000 and row.split == convention.split
        placed = not convention.last_layer or row.layer == table.n_layers[row.run_id] - 1
        if final and placed and row.open >= convention.threshold:
            expected.add(row.run_id)
    assert set(table.index[table.open]) == expected != set()


def test_a_correlation_that_rests_on_one_model_has_no_p_value(planted):
    pop = planted.query("n_layers == 2 and weight_decay > 0")
    assert wb.analysis.effect_correlations(pop).p_value.notna().all()
    alone = 1 - 0.1 * (pop.ablations.run_id == pop.runs.run_id[0])
    table = wb.analysis.effect_correlations(
        pop.with_tables(ablations=pop.ablations.assign(id_accuracy=alone))
    )
    assert table.pearson_r.notna().all() and table.p_value.isna().all()


def test_seed_ranges_and_pair_gaps_agree(planted):
    ranges = wb.analysis.seed_ranges(planted).groupby("varied")["range"]
    assert ranges.size().to_dict() == {"init_seed": 18 * 3 * 10, "shuffle_seed": 18 * 5}
    effect = wb.findings(planted).set_index("key").effect_size["seeds_matter_equally"]
    assert effect == pytest.approx(-ranges.mean().diff().iloc[1])


def test_tables_beyond_the_papers(planted):
    sweep = wb.analysis.threshold_sweep(planted).query(
        "split == 'id' and head_type == 'hierarchical'"
    )
    assert (sweep.n_with > 0).tolist() == [True] * 9 + [False]  # The planted score is 0.9.
    (row,) = wb.analysis.targeted_summary(planted).query("mode == 'zero'").itertuples()
    assert row.control_change == 0
    assert row.ci_low < row.typed_change < row.ci_high < 0
    emergence = wb.analysis.head_emergence(planted)
    has = wb.analysis.head_presence(planted).hierarchical
    pd.testing.assert_series_equal(emergence.appears.notna(), has, check_names=False)


def test_claims_are_not_tested_on_an_added_set(tiny):
    table = wb.findings(tiny.with_ood(wb.Split(["()()(())()(()"], [False])))
    assert set(table.verdict) == {"not testable"} and table.reason.str.contains("OOD strings").all()
