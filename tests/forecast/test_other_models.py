"""The blind forecaster on text with more than two classes, and on pretrained models."""

import numpy as np
import pytest
import torch
from own_tasks import sweep
from tiny_bases import WORDS, framed_encoder, tiny_base

import workbench as wb
from workbench.forecasting import observation, views

pytestmark = pytest.mark.filterwarnings("ignore::workbench.errors.WorkbenchWarning")
CLASSES = ("bad", "fair", "good")
FOOD, SERVICE = ("Awful", "okay", "GREAT"), ("rude", "polite", "charming")
FILLER = ["we", "came", "on", "a", "Friday,", "and", "it", "rained.", "☔"]


def reviews(count, seed, shift):
    """The label is the food's. The service agrees with it, unless `shift`."""
    rng, rows = np.random.default_rng(seed), {}
    for target in rng.integers(3, size=count):
        words = [*rng.choice(FILLER, rng.integers(5, 9)), FOOD[target], SERVICE[target - shift]]
        rows[" ".join(rng.permutation(words))] = CLASSES[target]
    return wb.Split(rows)


def test_text_with_three_classes_is_forecast_and_scored(tmp_path):
    data = wb.Dataset(reviews(300, 0, 0), reviews(60, 1, 0), reviews(60, 2, 1))
    grid = {"layers": [1], "heads": [2], "weight_decay": [0], "replicates": 20, "d_model": 16}
    pop = sweep(tmp_path, dataset=data, examples=2000, learning_rate=3e-3, checkpoints=[], **grid)
    known, new = pop.query("replicate < 14"), pop.query("replicate >= 14")
    table = wb.score_forecasts(known, test=new, workers=1, progress=False).table
    rows = table.query("scheme == 'new models'").set_index("predictor")
    assert rows.mae["ours: blind"] < rows.mae["setting's mean"]
    forecaster, model = wb.fit_forecaster(known, workers=1), new.model(new.runs.run_id[0])
    assert forecaster.predict_strings(model, of="good").shape == (len(pop.data.ood),)
    with pytest.raises(wb.WorkbenchError, match="of="):
        forecaster.predict_strings(model)


@pytest.mark.parametrize(("architecture", "point"), [("llama", "mid"), ("gpt_neox", "post")])
def test_pretrained_models_are_read_at_each_strings_end(tmp_path, architecture, point):
    data = wb.Dataset(reviews(40, 0, 0), reviews(20, 1, 0), reviews(20, 2, 1))
    base = tiny_base(tmp_path / "base", architecture, max_position_embeddings=128)
    pop = sweep(tmp_path / "tuned", dataset=data, pretrained=base, epochs=1, replicates=10)
    model, split = pop.model(pop.runs.run_id[0]), pop.data.id.take([0, 1, 2])
    stream, outputs, _ = observation.at_last_attention(model, split)
    for row, (tokens, length) in enumerate(zip(split.tokens, split.batch.lengths, strict=True)):
        logits, cache = model.run_with_cache(torch.tensor(tokens[:length]).long()[None])
        plain = cache[f"resid_{point}", -1][0, -1]
        centred = plain if architecture == "llama" else plain - plain.mean()
        np.testing.assert_allclose(stream[row], centred, atol=1e-4)
        np.testing.assert_allclose(outputs[row], logits[0, -1].detach(), atol=1e-4)
    scored = wb.score_forecasts(pop, workers=1, progress=False).forecasts.set_index("run_id")
    own = wb.fit_forecaster(pop, workers=1).explain(model)
    assert own.ood_accuracy == pytest.approx(scored.forecast[pop.runs.run_id[0]], abs=1e-4)


def pairs(count, seed):
    """The label says whether the second text has "good". Each length costs a pass, so few occur."""
    rng = np.random.default_rng(seed)
    labels = {}
    for length in rng.integers(3, 5, count):
        first = " ".join(rng.choice(WORDS[:-1], length))
        second = " ".join(rng.choice(WORDS[:-1], 5))
        labels[first, second] = "good" in second
    return wb.Split(labels)


def test_tuned_encoders_are_forecast_on_pairs_of_texts(tmp_path):
    data = wb.Dataset(pairs(40, 0), pairs(20, 1), pairs(20, 2))
    base = framed_encoder(tmp_path / "base", "bert", classes=None)
    pop = sweep(tmp_path / "tuned", dataset=data, pretrained=base, epochs=1, replicates=10)
    run_id = pop.runs.run_id[0]
    model = pop.model(run_id)

    split = pop.data.id.take([0, 1, 2])
    seen = observation.at_last_attention(model, split)
    for row, pair in enumerate(split):
        logits, cache = model.run_with_cache(pair)
        first_token = cache["resid_mid", model.cfg.n_layers - 1][0, 0]
        np.testing.assert_allclose(seen.stream[row], first_token - first_token.mean(), atol=1e-4)
        assert seen.outputs[row] == pytest.approx((logits[0, 1] - logits[0, 0]).item(), abs=1e-4)
    np.testing.assert_allclose(observation.saliency(model, split).sum(1), 1)

    scored = wb.score_forecasts(pop, workers=1, progress=False).forecasts.set_index("run_id")
    forecaster = wb.fit_forecaster(pop, workers=1)
    ranked = forecaster.rank(pop).set_index("name").loc[scored.index]
    np.testing.assert_allclose(ranked.ood_accuracy, scored.forecast, atol=1e-4)
    forecast = forecaster.explain(model)
    assert forecast.ood_accuracy == pytest.approx(scored.forecast[run_id], abs=1e-4)
    assert forecaster.predict_strings(model).shape == (len(data.ood),)


def test_the_thin_whitener_gives_the_products_of_the_full_one():
    x, other = np.split(np.random.default_rng(0).normal(size=(14, 30)), [10])
    full = np.linalg.inv(x.T @ x / 10 + 0.01 * np.square(x).sum() / 10 * np.eye(30))
    thin = views.whitener(x)
    expected = other @ full @ x.T / np.trace(x @ full @ x.T / 10)
    np.testing.assert_allclose(other @ thin @ (x @ thin).T, expected, atol=1e-9)
