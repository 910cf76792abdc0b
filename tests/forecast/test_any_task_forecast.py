"""Forecasts on a task that has no hand-built features."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from own_tasks import sweep, vowels
from transformer_lens import HookedTransformer

import workbench as wb
from workbench.forecast import __main__ as command
from workbench.forecast.calls import cached_scores
from workbench.forecasting import activations, blind, observation
from workbench.forecasting.estimator import OUTSIDE, UNUSUAL
from workbench.forecasting.evidence import families
from workbench.forecasting.known import Known
from workbench.interpret.hooks import muted

pytestmark = pytest.mark.filterwarnings("ignore::workbench.errors.WorkbenchWarning")
QUIET = {"workers": 1, "progress": False}
VOWELS = vowels(
    max_length=9, sample=lambda rng: "".join(rng.choice(list("aeiobcd"), rng.integers(6, 10)))
)


@pytest.fixture(scope="module", autouse=True)
def few_strings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(activations, "STRINGS", 150)
        yield


@pytest.fixture(scope="module")
def pop(tmp_path_factory):
    grid = {"layers": [1, 2], "heads": [2], "weight_decay": [0], "replicates": 12}
    recipe = {"d_model": 16, "examples": 4000, "learning_rate": 1e-3, "checkpoints": []}
    data = {"n_train": 4000, "n_id": 100, "n_ood": 160}
    out = tmp_path_factory.mktemp("vowels")
    return sweep(out, task=VOWELS, data=data, **grid, **recipe)


@pytest.fixture(scope="module")
def known(pop):
    return pop.query("replicate < 8")


@pytest.fixture(scope="module")
def new(pop):
    return pop.query("replicate >= 8")


@pytest.fixture(scope="module")
def forecaster(known):
    return wb.fit_forecaster(known, **QUIET)


@pytest.fixture
def stranger(new):
    return new.model(new.runs.run_id.iloc[-1])


def test_it_forecasts_new_models_better_than_the_known_mean(forecaster, known, new):
    models = {run_id: new.model(run_id) for run_id in new.runs.run_id}
    ranked = forecaster.rank(models)
    assert ranked.ood_accuracy.is_monotonic_decreasing
    quick = forecaster.rank(new).set_index("name").ood_accuracy[ranked.name]
    np.testing.assert_allclose(quick, ranked.ood_accuracy, atol=1e-3)
    truth = new.runs.set_index("run_id").ood_accuracy[ranked.name].to_numpy()
    plain = np.abs(known.runs.ood_accuracy.mean() - truth).mean()
    assert np.abs(ranked.ood_accuracy - truth).mean() < plain / 2
    said = np.array([forecaster.predict_strings(model) for model in models.values()])
    given = (ranked.high - ranked.low < 1).set_axis(ranked.name)[list(models)].to_numpy()
    assert said.shape == (8, 160) and np.isnan(said[~given]).all()
    said, answers = said[given], new.margins().to_numpy()[given] > 0
    assert 0 <= said.min() <= said.max() <= 1
    vote = (known.margins() > 0).mean().to_numpy() > 0.5
    assert np.mean((said > 0.5) == answers) > np.mean(vote == answers)


def test_it_runs_only_id_strings_and_asks_no_rule(known, stranger, forecaster, monkeypatch):
    expected, seen, real = (
        forecaster.explain(stranger).ood_accuracy,
        set(),
        HookedTransformer.forward,
    )
    for owner, name in (wb.Task, "says"), (wb.HeadType, "marks"), (wb.HeadType, "masks"):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("it asked the task"))
    without_heads = known.with_tables(heads=known.heads[:0], ablations=known.ablations[:0])
    monkeypatch.setattr(activations, "BLIND_VERSION", "not cached")
    again = wb.fit_forecaster(without_heads, cache=False, **QUIET)

    def forward(self, tokens):
        seen.update("".join(VOWELS.symbols[t - 3] for t in row[1:-1]) for row in tokens.tolist())
        logits = real(self, tokens)
        with muted(self):  # No hook has changed anything.
            torch.testing.assert_close(logits[:, -1], real(self, tokens)[:, -1])
        return logits

    monkeypatch.setattr(HookedTransformer, "forward", forward)
    assert again.explain(stranger).ood_accuracy == pytest.approx(expected)
    again.predict_strings(stranger)
    assert len(seen) == 150 and seen <= {*known.data.train, *known.data.id}


def test_a_model_is_read_the_same_in_any_state_and_is_left_alone(forecaster, new, stranger):
    expected = forecaster.explain(stranger).ood_accuracy
    assert all(p.grad is None for p in stranger.parameters())
    folded = new.model(new.runs.run_id.iloc[-1], fold=True).requires_grad_(False)
    del vars(folded)["task"]
    with torch.inference_mode():
        assert forecaster.explain(folded).ood_accuracy == pytest.approx(expected, abs=2e-3)
    assert not hasattr(folded, "task")


def test_the_evidence_adds_up_to_the_forecast(forecaster, known, stranger):
    forecast = forecaster.explain(stranger)
    assert forecast.interval[0] <= forecast.ood_accuracy <= forecast.interval[1]
    total = known.runs.ood_accuracy.mean() + forecast.evidence.contribution.sum()
    assert total == pytest.approx(forecast.ood_accuracy)
    assert forecast.similar_runs.weight.sum() == pytest.approx(1)
    assert "This very model" not in repr(forecast)


def test_a_known_model_gets_the_forecast_of_a_forecaster_that_never_saw_it(forecaster, known):
    fit, test = Known.of(known).folds()[1]
    model = known.model(run_id := known.runs.run_id[test[0]], fold=True)
    own = forecaster.explain(model)
    without = wb.fit_forecaster(known.select(known.runs.run_id[fit]), **QUIET).explain(model)
    assert (own.ood_accuracy, own.interval) == (without.ood_accuracy, without.interval)
    assert run_id not in set(own.similar_runs.run_id) and "This very model" in repr(own)


def test_a_model_that_never_learned_gets_no_number(forecaster):
    untrained = wb.build_model(3, 4, d_model=24, task=VOWELS)
    with pytest.warns(wb.WorkbenchWarning, match="has not learned"):
        assert np.isnan(forecaster.predict(untrained))
    assert forecaster.explain(untrained).interval == (0, 1)
    with pytest.raises(wb.WorkbenchError, match="'other'.*vowels.*brackets"):
        forecaster.rank({"other": wb.build_model()})


@pytest.fixture(scope="module")
def reader(known):
    return activations.Reader.choose(known.data)


def test_activations_match_a_plain_cache(reader, stranger):
    tokens = torch.from_numpy(reader.probes.tokens).long()
    with torch.no_grad():
        _, cache = stranger.run_with_cache(tokens)
    stream, margins, attention = observation.at_last_attention(stranger, reader.probes)
    plain = wb.at_eos(cache["resid_mid", 1], tokens)
    np.testing.assert_allclose(stream, plain - plain.mean(1, keepdim=True), atol=1e-5)
    np.testing.assert_allclose(margins, wb.margins(stranger, reader.probes), atol=1e-5)
    heads = wb.eos_attention(stranger, reader.probes)
    np.testing.assert_allclose(attention, heads.mean((1, 2)), atol=1e-6)


def test_held_out_corrections_equal_fitting_again():
    rng, rows = np.random.default_rng(0), np.arange(16)
    x, errors, folds = rng.normal(size=(16, 5)), rng.normal(size=16), np.array_split(rows, 3)
    kernel = x @ x.T + np.eye(16)
    misses = blind.misses(np.linalg.inv(kernel), errors, folds)
    for test in folds:
        fit = np.setdiff1d(rows, test)
        guess = kernel[np.ix_(test, fit)] @ np.linalg.solve(kernel[np.ix_(fit, fit)], errors[fit])
        np.testing.assert_allclose(misses[test], errors[test] - guess, atol=1e-8)


def test_one_plain_model_in_ten_is_unusual_and_gets_the_widest_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 1)) + rng.normal(size=(700, 8)) / 3
    odd = np.array([1.0, -1] * 4)  # Each number is usual, but not together.
    rows = [dict(zip("abcdefgh", row, strict=True)) for row in (*x, odd)]
    runs = pd.DataFrame({"init_seed": range(300), "ood_accuracy": (0.5 + x[:300, 0] / 9).clip(0)})
    fit = families(wb.Features(dict, calibrate=False))["features"].fit
    estimator = fit(rows[:300], Known(runs, [], np.zeros((300, 1, 2), bool)))
    doubts, guess = np.array(estimator.doubts(rows[300:])), estimator.guess(rows[300:])
    assert 0.03 < np.mean(doubts == UNUSUAL) < 0.16 and np.mean(doubts == OUTSIDE) < 0.02
    assert doubts[-1] == OUTSIDE
    assert ((guess.high - guess.low == 1) == (doubts != "")).all()


def test_a_damaged_cache_is_read_again(reader, known, monkeypatch):
    first = reader.of_runs(known, **QUIET)
    path = known.path / "derived/activations" / f"{reader.keys(known)[known.runs.run_id[0]]}"
    path.with_suffix(".safetensors").write_bytes(b"cut short")
    np.testing.assert_array_equal(reader.of_runs(known, **QUIET)[0]["stream"], first[0]["stream"])
    monkeypatch.setattr(observation, "observe", lambda *_: pytest.fail("read again"))
    assert len(reader.of_runs(known, **QUIET)) == len(known)


def test_own_features_and_measured_columns_are_the_same_evidence(pop, stranger):
    strings = pop.data.id.strings

    def first_letter(model):
        return {"first": wb.eos_attention(model, strings)[:, 0, :, 1].mean()}

    measured = pop.measure(first_letter, **QUIET)
    known = measured.query("replicate < 8")
    by_function = wb.fit_forecaster(known, features=first_letter, **QUIET)
    by_column = wb.fit_forecaster(known, "first")
    assert by_function.explain(stranger).interval == pytest.approx(
        by_column.explain(measured.runs.iloc[-1]).interval
    )
    assert by_column.rank(measured.query("replicate == 11")).shape[0] == 2
    with pytest.raises(wb.WorkbenchError, match="reads the columns first"):
        by_column.predict(stranger)


def test_a_forecast_from_noise_says_that_it_is_not_worth_having(pop):
    rng = np.random.default_rng(0)
    pop = pop.measure(lambda model: rng.random(), "noise", **QUIET)
    with pytest.warns(wb.WorkbenchWarning, match="no forecast worth having"):
        forecaster = wb.fit_forecaster(pop, "noise")
    assert "no forecast worth having" in repr(forecaster.explain({"noise": 0.5}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evidence": "both"}, "Unknown evidence 'both' for task 'vowels'"),
        ({"evidence": "ood_accuracy"}, "not a measured column"),
        ({"evidence": "blind", "features": dict}, "one or the other"),
        ({"features": ["first"]}, "must be a function"),
        ({"features": lambda model: 3}, "dict of numbers"),
        ({"features": lambda model: {"x": np.nan}}, "'x' must be one finite number"),
        ({"features": lambda model: {f"x{model.cfg.n_layers}": 1}}, "the same features"),
    ],
)
def test_bad_evidence_is_named(pop, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.fit_forecaster(pop.query("replicate < 3"), **arguments, **QUIET)


def test_given_models_can_be_known_models(known, new, stranger, tmp_path):
    a, b = (known.model(run_id) for run_id in known.runs.run_id[[0, 2]])
    blends = {f"blend {n}": wb.interpolate(a, b, n / 20) for n in range(1, 4)}
    joined = wb.concat([known, wb.Population.from_models(blends, known, tmp_path, **QUIET)])
    forecaster = wb.fit_forecaster(joined, **QUIET)
    assert len(list(tmp_path.glob("derived/activations/*.safetensors"))) == 3
    assert np.isfinite([forecaster.skill.error, *forecaster.skill.gain]).all()
    family = {*blends, *known.runs.run_id[[0, 2]]}
    for _, test in Known.of(joined).folds():
        assert len(family.intersection(joined.runs.run_id[test])) in (0, 5)
    assert forecaster.skill.scheme == "init seeds"
    assert family.isdisjoint(forecaster.explain(blends["blend 2"]).similar_runs.run_id)


def test_one_population_is_scored_on_another(forecaster, known, new, monkeypatch, capsys):
    shutil.rmtree(new.path / "derived/scores", ignore_errors=True)
    assert cached_scores(known, new) is None
    line = [known.path, "--where", "replicate < 8", "--test", new.path, "--test-where"]
    monkeypatch.setattr(sys, "argv", ["forecast", *map(str, line), "replicate >= 8"])
    command.main()
    assert "ours: blind" in capsys.readouterr().out
    scores = cached_scores(known, new)
    assert cached_scores(known, new.query("replicate > 8")) is None
    table = scores.table.query("models == 'all'").set_index(["scheme", "predictor"])
    assert list(table.index.unique(0)) == [
        "new models",
        "within settings",
        "within unseen settings",
    ]
    assert {"setting's mean", "largest vowel score", "weight statistics"} < {*table.index.unique(1)}
    ranked = forecaster.rank(new).set_index("name").loc[scores.forecasts.run_id]
    np.testing.assert_allclose(scores.forecasts.forecast, ranked.ood_accuracy, atol=1e-6)
    row = table.loc["new models", "ours: blind"]
    assert row.mae == pytest.approx(
        (scores.forecasts.forecast - new.runs.ood_accuracy).abs().mean()
    )
    estimator = forecaster._estimator
    said = estimator.guess(forecaster._reader.of_runs(new, **QUIET)).strings[..., 1] > 0.5
    assert row.strings_right == pytest.approx(np.mean(said == (new.margins().to_numpy() > 0)))
    figure = wb.viz.forecast_scores(scores, "mae")
    assert list(figure.data[0].x) == table.mae["new models"].tolist()
    with pytest.raises(wb.WorkbenchError, match="no test"):
        wb.score_forecasts(known, test=known.query("replicate == 0"))


def test_a_population_is_scored_on_itself(pop):
    table = wb.score_forecasts(pop, **QUIET).table
    assert cached_scores(pop).table.equals(table)
    errors = table.query("models == 'all' and scheme == 'unseen init seed'").set_index("predictor")
    assert errors.mae.idxmin() == "ours: blind"


def test_features_with_other_options_do_not_get_the_cached_scores(known):
    def size(model):
        return {"size": model.W_U.norm()}

    def predictors(**options):
        features = wb.Features(size, key=["size"], **options)
        return set(wb.score_forecasts(known, features=features, **QUIET).table.predictor)

    assert "only size" not in predictors()
    assert "only size" in predictors(baselines={"only size": "size"})


def test_an_added_set_is_what_is_forecast(known, stranger, monkeypatch, tmp_path, capsys):
    half = known.data.ood.take(np.arange(80))
    forecaster = wb.fit_forecaster(added := known.with_ood(half), **QUIET)
    assert forecaster.predict_strings(stranger).shape == (80,)
    pd.DataFrame({"text": half.strings, "label": half.labels}).to_csv(path := tmp_path / "a.csv")
    line = [known.path, "--where", "replicate < 8", "--ood", path, "--workers", 1]
    monkeypatch.setattr(sys, "argv", ["forecast", *map(str, line)])
    command.main()
    assert "ours: blind" in capsys.readouterr().out and cached_scores(known) is None
    measured = cached_scores(added).forecasts.ood_accuracy
    assert measured.tolist() == added.runs.ood_accuracy.tolist()
