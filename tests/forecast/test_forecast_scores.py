import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import workbench as wb
from workbench.forecast.calls import cached_scores
from workbench.forecasting import baselines, schemes
from workbench.forecasting.baselines import Predictor
from workbench.forecasting.known import Known, conformal
from workbench.forecasting.metrics import summarise
from workbench.forecasting.scores import cross_validate
from workbench.papers.features import DEVELOPMENT_SEEDS, HELD_OUT_SEEDS

SETTINGS = ["n_layers", "n_heads", "weight_decay"]


def made_up(**grid):
    runs = pd.DataFrame(spec.columns() for spec in wb.SweepConfig(**grid).runs())
    rng = np.random.default_rng(0)
    runs["ood_accuracy"] = rng.random(len(runs))
    return Known(runs, SETTINGS, rng.random((len(runs), 9, 2)) < 0.5)


@pytest.fixture(scope="module")
def grid():
    return made_up()


def plan_of(grid):
    return schemes.random_folds(grid) + schemes.folds(grid, (DEVELOPMENT_SEEDS, HELD_OUT_SEEDS))


def test_folds_hold_out_what_they_say(grid):
    names = []
    for scheme, train, test in plan_of(grid):
        names.append(scheme)
        known, new = grid.runs.iloc[train], grid.runs.iloc[test]
        assert not set(train) & set(test)
        if scheme == "random splits":
            assert (len(train), len(test)) == (150, 120)
        if "unseen setting" in scheme:
            keys = ["n_layers", "weight_decay"]
            assert len(new[keys].drop_duplicates()) == 1
            assert known[keys].merge(new[keys]).empty
        if "seed" in scheme:
            assert not set(known.init_seed) & set(new.init_seed)
        if "held-out" in scheme:
            assert set(new.init_seed) == {92, 105}
    assert pd.Series(names).value_counts(sort=False).tolist() == [50, 9, 5, 1, 9]


@pytest.mark.parametrize("seeds_known", [True, False])
def test_independent_runs_make_five_folds_that_each_have_every_setting(seeds_known):
    models = made_up(replicates=5)
    if not seeds_known:
        models.runs["init_seed"] = pd.array([None] * len(models), "Int64")
    tests = [test for name, _, test in schemes.folds(models) if name == "unseen init seed"]
    assert [sorted(models.setting[test]) for test in tests] == [list(range(18))] * 5


def test_a_new_population_is_never_fitted_on():
    models = made_up(replicates=4)
    plan = schemes.folds_across(models, 36)
    assert len(plan) == 10
    for scheme, train, test in plan:
        assert train.max() < 36 <= test.min()
        if "unseen" in scheme:
            assert not set(models.setting[train]) & set(models.setting[test])


def test_the_shipped_scores_are_those_of_the_public_forecaster(paper):
    """Another processor may round a feature across a few of the trees' splits."""
    scores = cached_scores(paper)
    assert set(scores.forecasts.run_id) == set(paper.runs.run_id)
    forecaster = wb.fit_forecaster(paper.query("init_seed != 105"), progress=False)
    runs = scores.forecasts.query("init_seed == 105").set_index("run_id")
    ranked = forecaster.rank(paper.select(runs.index[3::20])).set_index("name")
    for ours, shipped in ("ood_accuracy", "forecast"), ("low", "low"), ("high", "high"):
        np.testing.assert_allclose(ranked[ours], runs.loc[ranked.index, shipped], atol=0.02)
    row = scores.table.set_index(["scheme", "predictor", "models"]).loc[
        "unseen init seed", "ours: both", "all"
    ]
    folds = [fold for _, fold in scores.forecasts.groupby("init_seed")]
    assert row.auroc == pytest.approx(
        np.mean([roc_auc_score(f.ood_accuracy >= 0.5, f.forecast) for f in folds])
    )


def test_scores_match_scikit_learn(grid):
    runs = grid.runs
    hint = (grid.accuracy + np.random.default_rng(1).normal(0, 0.3, 270)).round(1)
    cheap = {
        "settings": Predictor(runs[SETTINGS].to_numpy(), baselines.hyperparameters, True),
        "hint": Predictor(hint, baselines.one_number),
    }
    guesses = cross_validate(grid, cheap, plan_of(grid)[30:], progress=False)
    table = summarise(grid, guesses).set_index(["scheme", "predictor", "models"])
    assert table.n_models[:, "settings", "all"].tolist() == [270, 270, 270, 108, 108]
    assert table.held_out[:, "settings", "all"].tolist() == [False] * 3 + [True] * 2
    guesses["truth"] = grid.accuracy[guesses.row]
    deep = guesses[runs.n_layers.to_numpy()[guesses.row] == 3]
    for key, part in deep.groupby(["scheme", "predictor"]):
        folds = [fold for _, fold in part.groupby("fold")]
        row = table.loc[(*key, "3-layer")]
        assert row.auroc == pytest.approx(
            np.mean([roc_auc_score(f.truth >= 0.5, f.score) for f in folds])
        )
        assert row.mae == pytest.approx(
            np.mean([(f.truth - f.accuracy).abs().mean() for f in folds])
        )
        assert row.mae_low < row.mae < row.mae_high
    assert table.auroc["random splits", "settings", "all"] < 0.6  # The labels are noise to it.
    assert table.spearman[:, "settings", "all"].isna().all()
    assert (table.spearman_low[:, "hint", "all"][:3] > 0.3).all()


def test_folds_keep_a_seed_together_unless_most_runs_share_it(grid):
    for query, by_seed in ("init_seed in (92, 105)", True), ("init_seed == 92 or index < 9", False):
        some = grid[grid.runs.query(query).index.to_numpy()]
        seeds = some.runs.init_seed
        assert some.by_seed == by_seed
        assert all({*seeds[fit]}.isdisjoint(seeds[test]) for fit, test in some.folds()) == by_seed


def test_the_settings_mean_votes_within_a_setting_or_else_among_all():
    runs = pd.DataFrame({"ood_accuracy": [0.0, 0.5, 1.0]})
    known = Known(runs, [], np.eye(2, dtype=bool)[[[0, 0], [0, 1], [1, 1]]])
    guess = baselines.setting_mean(np.array([0, 0, 1]), known, np.array([0, 1, 7]))
    assert guess.accuracy.tolist() == [0.25, 1, 0.5]
    np.testing.assert_allclose(guess.strings[..., 1], [[0, 0.5], [1, 1], [1 / 3, 2 / 3]])


def test_a_conformal_bound_holds_four_times_in_five():
    draws = np.random.default_rng(0).exponential(size=(4000, 20))
    assert np.mean([row[0] <= conformal(row[1:]) for row in draws]) == pytest.approx(0.8, abs=0.02)
