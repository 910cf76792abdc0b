"""The blind forecaster on text with more than two classes, and on models that are not our own."""

import numpy as np
import pytest
import torch
from own_tasks import sweep
from transformer_lens import HookedTransformer, HookedTransformerConfig

import workbench as wb
from workbench.data.pieces import Pieces
from workbench.data.task import AS_LABELLED
from workbench.forecast import observation, views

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


def test_a_wide_rotary_model_with_a_hubs_tokens_is_read_at_each_strings_end():
    split, fitted = reviews(12, 0, 0), Pieces.fitted(reviews(99, 1, 0))
    alphabet = Pieces.of_hub(fitted.tokenizer, 64, [0], [0], 0, fitted.d_vocab)
    split = split.over(alphabet, CLASSES)
    sizes = {"n_layers": 2, "d_model": 64, "d_head": 16, "n_ctx": 66, "d_vocab_out": 3}
    kinds = {"normalization_type": "RMS", "positional_embedding_type": "rotary", "act_fn": "silu"}
    with torch.random.fork_rng():
        config = HookedTransformerConfig(d_vocab=alphabet.d_vocab, seed=0, **sizes, **kinds)
        model = HookedTransformer(config, move_to_device=False)
    rules = dict.fromkeys([AS_LABELLED, "otherwise"], bool)
    model.task = wb.Task("hub", ["a"], 64, rules, classes=CLASSES, pieces=alphabet)
    stream, outputs, _ = observation.at_last_attention(model, split)
    for row, tokens in enumerate(split.tokens):
        logits, cache = model.run_with_cache(torch.tensor(tokens[tokens >= 0]).long()[None])
        np.testing.assert_allclose(stream[row], cache["resid_mid", 1][0, -1], atol=1e-4)
        np.testing.assert_allclose(outputs[row], logits[0, -1].detach(), atol=1e-4)
    found = observation.observe(model, split, 5, split.take([0, 1]))
    assert found["whitener"].shape == (64, 12) and found["readout"].shape == (12, 3)


def test_the_thin_whitener_gives_the_products_of_the_full_one():
    x, other = np.split(np.random.default_rng(0).normal(size=(14, 30)), [10])
    full = np.linalg.inv(x.T @ x / 10 + 0.01 * np.square(x).sum() / 10 * np.eye(30))
    thin = views.whitener(x)
    expected = other @ full @ x.T / np.trace(x @ full @ x.T / 10)
    np.testing.assert_allclose(other @ thin @ (x @ thin).T, expected, atol=1e-9)
