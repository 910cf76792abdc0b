"""Populations that tune a pretrained model."""

import shutil

import numpy as np
import pandas as pd
import pytest
import transformers
from conftest import weight_files
from own_tasks import reviews, sweep
from tiny_bases import N_HEADS, N_LAYERS, framed_encoder, texts, tiny_base

import workbench as wb
from workbench.analysis.association import values_by_run
from workbench.train.request import new_request


def split(count, **options):
    return wb.Split(*reviews(count, 3, **options).to_numpy().T)


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    base = tiny_base(tmp_path_factory.mktemp("base"), "qwen2")
    grid = {"tune_layers": [1, 2], "epochs": 2, "replicates": 1}
    return {"dataset": wb.Dataset(split(90)), "pretrained": base, **grid}


@pytest.fixture(scope="module")
def tuned(options, tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("tuned"), **options)


def test_a_frozen_head_does_not_hide_what_tuning_did(tuned):
    pop = tuned.with_ood(split(20, conflict=True))
    # Layer 0 is frozen in both runs, and layer 1 only in the first.
    pop = pop.with_tables(heads=pop.heads.assign(mine=pop.heads.layer.map({0: 1, 1: 0.9, 2: 0.1})))
    assert wb.analysis.head_presence(pop).mine.tolist() == [False, True]
    assert values_by_run(pop, "mine").value.tolist() == [0.1, 0.9]
    model = pop.model(pop.runs.run_id[0])
    top, every = (wb.viz.attention_strips(model, "Soup.", layer=n).data[-1] for n in (-1, None))
    assert len(top.y) == N_HEADS and list(top.y) == list(every.y)[-N_HEADS:]


def test_a_run_stores_only_its_adapters_and_measures_like_the_plain_model(tuned):
    dish = wb.HeadType.of_words("dish", ["soup", "fish"])
    pop = wb.score_heads(wb.load_population(tuned.path), dish).with_ood(split(20, conflict=True))
    assert pop.runs.tune_layers.tolist() == [1, 2] and pop.factors == ["tune_layers"]
    run = pop.select(run_id := pop.runs.run_id[1])
    assert all(name.endswith(("down", "up", "_U")) for name in pop.weights(run_id))
    model = pop.model(run_id)
    assert type(model).__name__ == "HookedTransformer" and model.cfg.d_vocab_out == 3
    for name in "id", "ood":
        expected = wb.margins(model, pop.data[name], of="2")
        np.testing.assert_allclose(run.margins(name, of="2").iloc[0], expected, atol=1e-4)
        scores = wb.head_scores(model, pop.data[name], dish).dish
        np.testing.assert_allclose(run.final_heads.query("split == @name").dish, scores, atol=1e-4)
    assert run.ablations.query("scope == 'head'").layer.unique().tolist() == [1, 2]
    assert len(run.final_heads) == 2 * N_LAYERS * N_HEADS
    rows = wb.ablate_typed(run, "dish", split="ood", threshold=scores.quantile(0.6)).ablations
    assert set(rows["mode"]) == {"uniform", "mean", "zero"}
    for row in rows.drop_duplicates(["mode", "scope"]).itertuples():
        heads = [tuple(map(int, head.split("."))) for head in row.heads.split()]
        with wb.ablate(model, heads, row.mode, pop.data.id if row.mode == "mean" else None):
            said = wb.probabilities(model, pop.data.ood).idxmax(axis=1)
        assert row.ood_accuracy == np.mean(said == pop.data.ood.labels)


def test_a_stopped_sweep_resumes_to_the_same_weights(tuned, options, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, jobs=7, **options)
    assert len(sweep(resume=tmp_path)) == 2
    assert weight_files(tmp_path) == weight_files(tuned.path)
    assert not wb.plan_sweep(out=tmp_path, **options).to_train


def test_a_changed_base_is_named_and_loses_nothing(options, tmp_path):
    base = shutil.copytree(options["pretrained"], tmp_path / "base")
    pop = sweep(tmp_path / "pop", **options | {"pretrained": base, "tune_layers": 1, "epochs": 0.2})
    tiny_base(base, "qwen2", seed=1)
    with pytest.raises(wb.WorkbenchError, match="has changed since these runs were tuned"):
        sweep(resume=pop.path, replicates=2)
    assert len(wb.load_population(pop.path).ablations) == len(pop.ablations)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": [2]}, "`layers=` does not apply"),
        ({"preset": "paper"}, "`preset=` does not apply"),
        ({"tune_layers": 9}, "has 3 layers"),
        ({"pretrained": None}, "only to a `pretrained` model"),
        ({"dataset": None}, "needs strings"),
    ],
)
def test_what_cannot_be_tuned_is_refused_before_any_work(options, tmp_path, changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        sweep(tmp_path / "out", **options | changes)
    assert not list(tmp_path.iterdir())


def test_a_task_can_be_taught_to_a_pretrained_model(options, tmp_path):
    base = tiny_base(tmp_path / "base", max_position_embeddings=128)
    data = {"n_train": 40, "n_id": 20, "n_ood": 20}
    pop = sweep(
        tmp_path / "p", task="agreement", pretrained=base, data=data, epochs=1, replicates=1
    )
    again = wb.load_population(pop.path, task="agreement")
    assert again.heads.verb.notna().all() and again.task.says(
        "subject", "the cat near the dogs runs"
    )


@pytest.fixture(scope="module")
def pairs():
    """The label is in the second text. Some texts are longer than the model's context."""
    seconds = [f"{text} {'good' if n % 2 else 'bad'}" for n, text in enumerate(texts(90, 1))]
    firsts = ["food " * 80, *texts(89, 2)]
    return wb.Dataset(wb.Split(list(zip(firsts, seconds, strict=True)), ["no", "yes"] * 45))


def test_an_encoder_sweep_on_pairs_resumes_and_keeps_its_cache_with_its_runs(
    pairs, tmp_path, capsys
):
    base = framed_encoder(tmp_path / "base", "bert", None)
    options = {"dataset": pairs, "pretrained": base, "epochs": 2, "replicates": 2}
    whole = wb.sweep(out=tmp_path / "whole", workers=1, **options)
    assert "longer than the model's 64 tokens, and are cut: 1." in capsys.readouterr().out
    assert len(list((whole.path / "local/frozen").iterdir())) == 90
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path / "stopped", jobs=7, **options)
    resumed = sweep(resume=tmp_path / "stopped")
    for run_id in whole.runs.run_id:
        for name, weight in whole.weights(run_id).items():
            np.testing.assert_allclose(resumed.weights(run_id)[name], weight, atol=2e-3)

    test = wb.Split({("the food", "was good"): "yes", ("the food", "was bad"): "no"})
    whole.with_ood(test, name="new")
    pop = wb.load_population(whole.path, ood="new")
    assert pop.data.ood.strings == test.strings and isinstance(pop.data.train.strings[0], tuple)
    expected = wb.predict(pop.model(pop.runs.run_id[0]), test)
    np.testing.assert_allclose(pop.probabilities().iloc[0], expected, atol=1e-4)
    np.testing.assert_allclose(wb.predict_all(pop, test).iloc[:, 1], expected, atol=1e-4)


def test_pairs_are_learned_from_scratch_too(pairs, tmp_path):
    pop = sweep(tmp_path, dataset=pairs, layers=1, weight_decay=0, replicates=1, epochs=3)
    model = pop.model(pop.runs.run_id[0])
    np.testing.assert_allclose(pop.margins("id").iloc[0], wb.margins(model, pop.data.id), atol=1e-4)
    assert len(set(wb.margins(model, [("good", "bad"), ("good bad", "")]).tolist())) == 2


@pytest.mark.parametrize("architecture", ["distilbert", "roberta", "gpt2"])
def test_runs_start_as_the_users_classifier_whatever_its_order_of_classes(
    architecture, pairs, tmp_path
):
    if architecture == "gpt2":
        import transformers

        kind = transformers.AutoModelForSequenceClassification
        base = tiny_base(tmp_path / "base", kind=kind, id2label={0: "YES", 1: "NO"}, pad_token_id=2)
    else:
        base = framed_encoder(tmp_path / "base", architecture, ("YES", "NO"))
    options = {"epochs": 1, "replicates": 1, "checkpoints": [0]}
    pop = sweep(tmp_path / "pop", dataset=pairs, pretrained=base, **options)
    expected = wb.probabilities(base, pop.data.id)["YES"]
    np.testing.assert_allclose(pop.probabilities("id", 0).iloc[0], expected, atol=1e-4)


def test_a_model_that_does_not_know_the_script_is_refused(tmp_path):
    data = wb.Dataset(wb.Split({f"这道菜{'好' * n}吃": n % 2 for n in range(40)}))
    with pytest.raises(wb.WorkbenchError, match="does not know 100% .*multilingual"):
        sweep(
            tmp_path / "pop", dataset=data, pretrained=framed_encoder(tmp_path / "b", classes=None)
        )


def test_a_config_that_trains_from_scratch_refuses_a_pretrained_model(tmp_path):
    from_scratch = wb.SweepConfig(layers=1, replicates=1)
    data = wb.Dataset(wb.Split(*reviews(40).to_numpy().T))
    base = tiny_base(tmp_path / "base")
    with pytest.raises(wb.WorkbenchError, match="trains from scratch, so `pretrained=`"):
        wb.plan_sweep(from_scratch, tmp_path / "out", dataset=data, pretrained=base)


def test_a_config_with_a_pretrained_model_reads_texts_with_its_tokens(tmp_path):
    data = wb.Dataset(wb.Split(*reviews(40).to_numpy().T))
    named = new_request(None, None, None, data, {"pretrained": tiny_base(tmp_path)}, None)
    from_config = new_request(named.settings, None, None, data, {}, None)
    assert from_config.dataset.train.tokens.tolist() == named.dataset.train.tokens.tolist()


def test_a_base_that_reads_white_space_is_scored_on_the_texts_as_written(tmp_path, capsys):
    base = framed_encoder(tmp_path / "base", "roberta", ("bad", "good"))
    written = [text.replace(" ", "\n\n", 1) + f" {n}" for n, text in enumerate(texts(60))]
    table = pd.DataFrame({"text": written, "label": ["bad", "good"] * 30})
    pop = wb.sweep(out=tmp_path / "runs", dataset=table[:40], pretrained=base, replicates=1)
    assert "it has seen the ID rows" in capsys.readouterr().out
    pop = pop.with_ood(wb.read_split(table[40:]))
    for name in "train", "id", "ood":
        assert set(pop.data[name]) <= set(written)
        assert any("\n\n" in text for text in pop.data[name])


def test_a_run_from_scratch_that_was_exported_keeps_its_head_as_a_base(tmp_path):
    data = wb.Dataset(split(90))
    scratch = sweep(tmp_path / "scratch", dataset=data, layers=1, weight_decay=0, replicates=1)
    model = scratch.model(scratch.runs.run_id[0])
    base = wb.export_model(model, tmp_path / "base")
    options = {"pretrained": base, "replicates": 1, "epochs": 1, "learning_rate": 1e-9}
    tuned = sweep(tmp_path / "tuned", dataset=data, **options)
    strings = scratch.data.id.strings
    after = wb.probabilities(tuned.model(tuned.runs.run_id[0]), strings)
    np.testing.assert_allclose(after, wb.probabilities(model, strings), atol=1e-3)
    assert wb.probabilities(base, []).shape == (0, 3)
    assert wb.probabilities(base, ["good food " * 1_000]).shape == (1, 3)


def test_a_loaded_model_needs_no_weights_in_the_folder_that_it_came_from(tmp_path):
    base = framed_encoder(tmp_path, "bert")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    expected = wb.probabilities(base, ["good"])
    (tmp_path / "model.safetensors").unlink()
    pd.testing.assert_frame_equal(wb.probabilities(model, ["good"]), expected)
