"""Forecasts on a task that has no hand-built features."""

import copy
import shutil
import sys

import numpy as np
import pytest
import torch
from own_tasks import sweep, vowels
from transformer_lens import HookedTransformer

import workbench as wb
from workbench.forecast import __main__ as command
from workbench.forecast import activations, blind, extrapolation, observing, scoring
from workbench.forecast.known import Known
from workbench.forecast.novelty import Novelty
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
    assert said.shape == (8, 160) and 0 <= said.min() <= said.max() <= 1
    answers, vote = new.margins().to_numpy() > 0, (known.margins() > 0).mean().to_numpy() > 0.5
    assert np.mean((said > 0.5) == answers) > np.mean(vote == answers)


def test_it_runs_only_id_strings_and_asks_no_rule(known, stranger, forecaster, monkeypatch):
    expected, seen, real = forecaster.predict(stranger), set(), HookedTransformer.forward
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
    expected = forecaster.predict(stranger)
    assert all(p.grad is None for p in stranger.parameters())
    folded = new.model(new.runs.run_id.iloc[-1], fold=True).requires_grad_(False)
    del vars(folded)["task"]
    with torch.inference_mode():
        assert forecaster.predict(folded) == pytest.approx(expected, abs=2e-3)
    assert not hasattr(folded, "task")


def test_the_evidence_names_strings_and_similar_models(forecaster, known, stranger):
    forecast = forecaster.explain(stranger)
    assert forecast.interval[0] <= forecast.ood_accuracy <= forecast.interval[1]
    assert forecast.evidence.string[0] in repr(forecast)
    assert forecast.similar_runs.weight.sum() == pytest.approx(1)
    assert "this very model" not in repr(forecast)
    run_id = known.runs.run_id[3]
    own = forecaster.explain(known.model(run_id))
    assert own.similar_runs.run_id[0] == run_id and "this very model" in repr(own)
    with pytest.warns(wb.WorkbenchWarning, match="means little"):
        assert 0 <= forecaster.predict(wb.build_model(3, 4, d_model=24, task=VOWELS)) <= 1
    with pytest.raises(wb.WorkbenchError, match="'other'.*vowels.*brackets"):
        forecaster.rank({"other": wb.build_model()})


@pytest.fixture(scope="module")
def parts(known):
    reader = activations.Reader.choose(known.data)
    models = reader.of_runs(known, **QUIET)
    return reader, models, blind.BlindEstimator(reader, models, Known.of(known))


def test_activations_match_a_plain_cache(parts, stranger):
    tokens = torch.from_numpy(parts[0].tokens).long()
    with torch.no_grad():
        _, cache = stranger.run_with_cache(tokens)
    stream, margins, attention = observing.at_last_attention(stranger, parts[0].tokens)
    plain = wb.at_eos(cache["resid_mid", 1], tokens)
    np.testing.assert_allclose(stream, plain - plain.mean(1, keepdim=True), atol=1e-5)
    np.testing.assert_allclose(margins, wb.margins(stranger, parts[0].strings), atol=1e-5)
    heads = wb.eos_attention(stranger, parts[0].strings)
    np.testing.assert_allclose(attention, heads.mean((1, 2)), atol=1e-6)


def test_the_streamlined_pass_reads_what_transformer_lens_does(parts, known):
    reader, quick, _ = parts
    for row in 0, -1:
        for name, plain in reader.of_model(known.model(known.runs.run_id.iloc[row])).items():
            if name not in ("whitener", "readout"):  # Signs are free, and weights ill-conditioned.
                np.testing.assert_allclose(quick[row][name], plain, rtol=2e-3, atol=2e-3)


def test_held_out_corrections_equal_fitting_again(parts):
    estimator, rng = parts[2], np.random.default_rng(0)
    x, errors = rng.normal(size=(16, 5)), rng.normal(size=16)
    inverse, misses = estimator._fit_correction(x @ x.T, errors)
    kernel = np.linalg.inv(inverse)
    for fit, test in estimator._folds:
        guess = kernel[np.ix_(test, fit)] @ np.linalg.solve(kernel[np.ix_(fit, fit)], errors[fit])
        np.testing.assert_allclose(misses[test], errors[test] - guess, atol=1e-8)


def test_slopes_match_differences(parts):
    model, mixture = parts[1][0], parts[2]._mixture.astype(float)
    step = np.random.default_rng(0).normal(size=mixture.shape) * 1e-6
    change = np.subtract(*(extrapolation.extrapolate(model, mixture + s * step) for s in (1, -1)))
    expected = (extrapolation.slopes(model, mixture) * (step @ model["stream"])).sum(1)
    np.testing.assert_allclose(change / 2, expected, rtol=1e-3, atol=1e-10)


def test_one_plain_model_in_ten_is_called_unlike():
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(700, 1)) + rng.normal(size=(700, 8)) / 3, np.arange(300)
    novelty = Novelty(x[rows], [(rows[rows % 5 != n], rows[n::5]) for n in range(5)])
    assert 0.03 < np.mean([bool(novelty.doubts(row)) for row in x[300:]]) < 0.16
    assert novelty.doubts(np.array([1.0, -1] * 4))  # Each number is usual, but not together.


def test_a_damaged_cache_is_read_again(parts, known, monkeypatch):
    reader, first, _ = parts
    path = known.path / "derived/activations" / f"{reader.keys(known)[known.runs.run_id[0]]}"
    path.with_suffix(".safetensors").write_bytes(b"cut short")
    np.testing.assert_array_equal(reader.of_runs(known, **QUIET)[0]["stream"], first[0]["stream"])
    monkeypatch.setattr(observing, "observe", lambda *_: pytest.fail("read again"))
    assert len(reader.of_runs(known, **QUIET)) == len(known)


def test_own_features_and_measured_columns_are_the_same_evidence(pop, stranger):
    strings = pop.data.id.strings

    def first_letter(model):
        return {"first": wb.eos_attention(model, strings)[:, 0, :, 1].mean()}

    measured = pop.measure(first_letter, **QUIET)
    known = measured.query("replicate < 8")
    by_function = wb.fit_forecaster(known, features=first_letter, **QUIET)
    by_column = wb.fit_forecaster(known, "first")
    assert by_function.predict(stranger) == pytest.approx(by_column.predict(measured.runs.iloc[-1]))
    assert by_column.rank(measured.query("replicate == 11")).shape[0] == 2
    with pytest.raises(wb.WorkbenchError, match="reads the columns first"):
        by_column.predict(stranger)


def test_a_forecast_from_noise_says_that_it_is_not_worth_having(pop):
    noise = np.random.default_rng(0).random(len(pop))
    pop = copy.copy(pop.with_tables(runs=pop.runs.assign(noise=noise)))
    pop.measured = ["noise"]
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
    assert forecaster.explain(blends["blend 2"]).similar_runs.run_id[0] == "blend 2"


def test_one_population_is_scored_on_another(forecaster, known, new, monkeypatch, capsys):
    shutil.rmtree(new.path / "derived/scores", ignore_errors=True)
    assert scoring.cached_test_scores(known, new) is None
    line = [known.path, "--where", "replicate < 8", "--test", new.path, "--test-where"]
    monkeypatch.setattr(sys, "argv", ["forecast", *map(str, line), "replicate >= 8"])
    command.main()
    assert "ours: blind" in capsys.readouterr().out
    scores = scoring.cached_test_scores(known, new)
    assert scoring.cached_test_scores(known, new.query("replicate > 8")) is None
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
    said = [forecaster.predict_strings(new.model(run_id)) > 0.5 for run_id in new.runs.run_id]
    assert row.strings_right == pytest.approx(np.mean(said == (new.margins().to_numpy() > 0)))
    figure = wb.viz.forecast_scores(scores, "mae")
    assert list(figure.data[0].x) == table.mae["new models"].tolist()
    with pytest.raises(wb.WorkbenchError, match="no test"):
        wb.score_forecasts(known, test=known.query("replicate == 0"))


def test_a_population_is_scored_on_itself(pop):
    table = wb.score_forecasts(pop, **QUIET).table
    assert scoring.cached_scores(pop).table.equals(table)
    errors = table.query("models == 'all' and scheme == 'unseen init seed'").set_index("predictor")
    assert errors.mae.idxmin() == "ours: blind"
