import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from transformer_lens import HookedTransformer

import workbench as wb
from workbench.forecasting.forest import Forest
from workbench.papers.features import model_features
from workbench.papers.features.blind import blind_features, head_statistics
from workbench.papers.features.probes import Probes, choose_probes, describe
from workbench.papers.features.trend import at_gap_zero, trend
from workbench.store import cache


@pytest.fixture(scope="module")
def forecaster(paper):
    return wb.fit_forecaster(paper.query("init_seed == 365"), progress=False)


@pytest.fixture(scope="module")
def stranger(paper):
    return paper.query("init_seed == 495 and n_layers == 2 and weight_decay == 0.01").runs.iloc[0]


def test_a_forecast_runs_only_whole_unedited_id_strings(forecaster, paper, stranger, monkeypatch):
    model, seen = paper.model(stranger.run_id), set()
    real_forward = HookedTransformer.forward

    def forward(self, tokens, **options):
        assert self is model and tokens.dtype == torch.int64 and not options
        for row in tokens.tolist():
            assert (row[0], row[-1]) == (0, 2)
            seen.add("".join("()"[token - 3] for token in row[1:-1]))
        return real_forward(self, tokens)

    def watch(point):
        """A hook may read, keep only the last position, or make a pattern uniform."""
        real_add = point.add_hook

        def add_hook(function, **options):
            def checked(activation, hook):
                before, after = activation.clone(), function(activation, hook=hook)
                assert torch.equal(activation, before)
                if after is not None and hook.name.endswith("hook_pattern"):
                    flat = torch.ones_like(before).tril()
                    torch.testing.assert_close(after, flat / flat.sum(-1, keepdim=True))
                elif after is not None:
                    assert torch.equal(after, before[:, -1:])
                return after

            real_add(checked, **options)

        point.add_hook = add_hook

    monkeypatch.setattr(HookedTransformer, "forward", forward)
    for point in model.hook_dict.values():
        watch(point)
    forecaster.explain(model)
    assert len(seen) > 1000
    assert seen <= {*paper.data.train, *paper.data.id}
    assert all(wb.nested(s) == wb.equal_count(s) for s in seen)
    with pytest.raises(wb.WorkbenchError, match="only ID strings"):
        Probes([")("], np.array(["positive"]), [])


def test_the_forecast_and_its_evidence_agree(forecaster, paper, stranger):
    model = paper.model(stranger.run_id)
    forecast = forecaster.explain(model)
    assert forecaster.predict(model) == forecast.ood_accuracy
    assert forecast.interval[0] <= forecast.ood_accuracy <= forecast.interval[1]
    assert forecast.rule_probabilities.sum() == pytest.approx(1)
    mean = paper.query("init_seed == 365").runs.ood_accuracy.mean()
    assert mean + forecast.evidence.contribution.sum() == pytest.approx(forecast.ood_accuracy)
    assert abs(forecast.ood_accuracy - stranger.ood_accuracy) < abs(mean - stranger.ood_accuracy)
    assert not forecast.caveats


def test_forecasts_that_mean_little_say_so(forecaster, paper):
    assert forecaster.skill.scheme == "runs" and "share an init seed" in repr(forecaster)
    assert "This very model" in repr(forecaster.explain(paper.model(paper.runs.run_id[7])))
    with pytest.warns(UserWarning, match="has not learned"):
        assert np.isnan(forecaster.predict(wb.build_model(4, 8, d_model=32)))
    with pytest.raises(wb.WorkbenchError, match="an LSTM has none"):
        forecaster.predict(wb.build_lstm(1, 8))


def test_cached_features_are_what_the_code_computes(paper, stranger):
    """If this fails after a change to the features, raise FEATURES_VERSION."""
    cached = wb.forecast_features(paper.select(stranger.run_id), progress=False).iloc[0]
    model, probes = paper.model(stranger.run_id), choose_probes(paper.data)
    assert cached.to_dict() == pytest.approx(model_features(model, probes), rel=0.02, abs=0.01)


def test_the_cache_follows_content_and_survives_damage(copy_of_tiny, monkeypatch):
    shutil.rmtree(copy_of_tiny / "derived", ignore_errors=True)
    pop = wb.load_population(copy_of_tiny).query("n_layers == 1")
    first = wb.forecast_features(pop, progress=False)
    files = sorted(copy_of_tiny.glob("derived/features/*.json"))
    assert len(files) == 2
    content = json.loads(files[0].read_text())
    content["value"]["outputs.violation_cost"] = 99
    files[0].write_text(json.dumps(content))
    pd.testing.assert_frame_equal(wb.forecast_features(pop, progress=False), first)
    monkeypatch.setattr(cache, "save", lambda *_: pytest.fail("computed again"))
    pd.testing.assert_frame_equal(wb.forecast_features(pop, progress=False), first)


def test_descriptions_match_the_rules(strings):
    for string, row in zip(
        strings[1:],
        describe(wb.tasks.brackets.alphabet.encode(strings[1:])).itertuples(),
        strict=True,
    ):
        depths = wb.depths(string)
        assert (row.gap, row.least) == (depths[-1], min(0, *depths))
        assert row.mean_depth == pytest.approx(np.mean(depths))
        assert (row.starts_closed, row.ends_open) == (string[0] == ")", string[-1] == "(")


def test_paths_match_the_rules(paper):
    probes = choose_probes(paper.data)
    for row in range(0, len(probes.strings), 37):
        depths = np.array(wb.depths(string := probes.strings[row]))
        places, share = np.arange(1, len(string) + 1), np.mean(depths < 0)
        means = [
            np.mean(v)
            for v in (depths == 0, depths.clip(0) / places, depths.clip(None, 0) / places)
        ]
        early = (1 / places[depths < 0]).sum() / np.log(len(string) + 1)
        expected = [share, share**2, share**0.5, *means, early, string[0] == ")"]
        np.testing.assert_allclose(probes.paths[row], expected)
        assert probes.near_misses[row] == (share > 0 and abs(depths[-1]) == 2)


@pytest.mark.parametrize(("pull", "rejects"), [(0.1, False), (30, True)])
def test_the_trend_finds_what_a_violation_does_in_a_planted_stream(paper, pull, rejects):
    probes = choose_probes(paper.data)
    facts, axes = probes.facts, np.kron(np.eye(3), [1, -1])
    share, gap = facts.violating.to_numpy(), facts.gap.to_numpy()
    alone = np.outer(1 - pull * share, axes[0]) + np.outer(share * pull, axes[2])
    x = alone + np.outer(40 * gap / facts.length, axes[1])
    found = at_gap_zero(x, probes, np.ones(len(x), bool))
    np.testing.assert_allclose(found, alone[probes.near_misses], atol=0.03 + 0.01 * pull)
    features = trend(x, np.where(gap == 0, 5.0, -5.0), probes)
    for name in "turned", "probe_says_false", "nearer_a_negative":
        assert features[f"both.{name}"] == pytest.approx(float(rejects), abs=0.1)


def test_the_authors_statistics_on_paper(model):
    rows = [[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 1, 0, 0], [0.1, 0.2, 0.3, 0.4]]
    found = head_statistics(torch.tensor([[rows]]), wb.tokenize([")("])[:, :4])
    expected = {"eos_on_open": 0.3, "eos_on_first": 0.2, "eos_centre": 2 / 3, "eos_bin_5": 0.3}
    expected |= {"on_self": 0.3, "on_previous": 0.6, "on_bos": 0.2, "eos_entropy": 0.92322}
    assert {name: found[name].item() for name in expected} == pytest.approx(expected, abs=1e-5)
    assert len(blind_features(model, ["()", "(()("])) == 144


def test_forest_weights_give_scikit_learns_prediction():
    rng = np.random.default_rng(0)
    x, y, new = rng.random((40, 5)), rng.random(40), rng.random((7, 5))
    forest = Forest(x, y)
    np.testing.assert_allclose(forest.guess(new).accuracy, forest.trees.predict(new))


def test_every_feature_has_a_sentence_of_its_own(forecaster, paper, stranger):
    evidence = forecaster.explain(paper.model(stranger.run_id)).evidence
    words = evidence.meaning.str.rsplit(":", n=1).str[0]
    assert words.is_unique and not words.str.contains(r"[._{]").any()


def test_a_blend_that_fools_the_features_gets_an_interval_that_holds(forecaster, paper):
    a, b = (paper.model(f"L3-H2-wd{decay}-i105-s161") for decay in (0.001, 0))
    assert "unusual" not in repr(forecaster.explain(a))
    forecast = forecaster.explain(wb.interpolate(a, b, 0.25))
    assert forecast.ood_accuracy < 0.6 and forecast.interval == (0, 1)  # It scores 0.85.


def test_probes_from_the_first_strings_are_those_from_all(paper, monkeypatch):
    quick = choose_probes(paper.data)
    for enough in 900, len(paper.data.train):
        monkeypatch.setattr("workbench.papers.features.probes._USUALLY_ENOUGH", enough)
        assert choose_probes(paper.data).fingerprint == quick.fingerprint
