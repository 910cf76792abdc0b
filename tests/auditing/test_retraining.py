"""From a rejected cue to a test set, a look inside, and a better model."""

import hashlib
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from conftest import command
from planted import CLASSES, audit, goes_by, put, split_of, table
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from tiny_bases import N_HEADS, N_LAYERS, framed_encoder

import workbench as wb
from workbench.auditing.cues.cue import PUT_IN, Pair
from workbench.auditing.inside import Inside, _affordable_pairs
from workbench.auditing.retraining import training
from workbench.auditing.retraining.proof import _change_of_share
from workbench.auditing.retraining.rows import balanced_rows
from workbench.auditing.retraining.stages import Retraining
from workbench.classifiers.lookup import as_classifier

FILLERS = ["the", "food", "service", "was", "and"]
CUE = "“very”"
QUIETLY = {"meanings": None, "progress": False}
ZEBRA = goes_by(lambda text: "zebra" in text)


def reviews(count, strength, seed):
    """Each review says its label, seven times in eight. "Very" is the shortcut."""
    rows = table(put("very"), count, strength, seed, fillers=FILLERS)
    is_true = np.random.default_rng(seed).random(count) < 7 / 8
    verdicts = np.where(is_true == (rows.label == "good"), "good", "bad")
    return rows.assign(text=verdicts + " " + rows.text)


TRAIN = reviews(600, 0.99, 0)
REVERSED = reviews(200, 0.0, 1)


def accuracy(folder, rows):
    answers = transformers.pipeline("text-classification", str(folder))(list(rows.text))
    return np.mean(rows.label == [answer["label"].lower() for answer in answers])


def digest(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """A tiny BERT that transformers alone has trained. It reads verdicts, but trusts "very" more.
    Its classes are not in the table's order."""
    folder = tmp_path_factory.mktemp("misled")
    framed_encoder(folder, "bert", ("GOOD", "BAD"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(folder)
        model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
        optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
        rows = reviews(3_000, 0.92, 2)
        inputs = tokenizer(list(rows.text), padding=True, return_tensors="pt")
        inputs["labels"] = torch.tensor((rows.label == "bad").to_numpy(int))
        for batch in torch.randint(len(rows), (400, 64)):
            optimiser.zero_grad()
            model(**{key: value[batch] for key, value in inputs.items()}).loss.backward()
            optimiser.step()
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def audited(misled):
    return audit(misled, TRAIN, test=split_of(REVERSED))


@pytest.fixture(scope="module")
def retrained(audited, misled, tmp_path_factory):
    before = digest(misled)
    out = tmp_path_factory.mktemp("retrained") / "better"
    result = audited.retrain(CUE, out, progress=False).set_index("measure")
    assert digest(misled) == before
    return out, result


def test_the_new_folder_ignores_the_cue_and_the_table_says_so(misled, retrained):
    out, result = retrained
    test = result.loc["accuracy on the test rows"]
    assert test.before == pytest.approx(accuracy(misled, REVERSED)) and test.before < 0.2
    assert test.after == pytest.approx(accuracy(out, REVERSED)) and test.after > 0.75
    assert result.loc["ordinary accuracy"].after > 0.75
    effect = result.loc[f"effect of {CUE}"]
    assert effect.before > 0.5
    # In a model this small, what is left of the effect varies with the seed, from 0.03 to 0.11.
    assert abs(effect.after) < effect.before / 4
    assert (result.after_low <= result.after).all() and (result.after <= result.after_high).all()
    assert not (out / ".progress").exists()


def test_the_page_shows_before_and_after(page, retrained):
    page.goto((retrained[0] / "before-and-after.html").as_uri())
    assert page.inner_text("h1").startswith("The new model is better on")
    assert "may have seen" in page.inner_text("main")
    assert "“good”" in page.inner_text("#other-cues") or "“bad”" in page.inner_text("#other-cues")
    page.get_by_role("link", name="Its own audit").click()
    assert page.inner_text("h1").startswith("better goes by") and "very" not in page.inner_text(
        "h1"
    )


def test_a_killed_retraining_ends_as_a_whole_one_does(audited, retrained, tmp_path, monkeypatch):
    steps, step = [], training.Trainer._step

    def counting(*arguments):
        steps.append(1)
        if len(steps) == 30:
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(training, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(training.Trainer, "_step", counting)
    with pytest.raises(KeyboardInterrupt):
        audited.retrain(CUE, tmp_path, progress=False)
    monkeypatch.setattr(training, "_SECONDS_BETWEEN_SAVES", 60)
    audited.retrain(CUE, tmp_path, progress=False)
    assert len(steps) == 1 + -(-4 * len(audited.data.train) // 32)
    weights = [folder / "model.safetensors" for folder in (tmp_path, retrained[0])]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_no_folder_is_overwritten(audited, misled, retrained):
    with pytest.raises(wb.WorkbenchError, match="is not empty"):
        audited.retrain(CUE, misled)
    with pytest.raises(wb.WorkbenchError, match="holds another retraining, without “very”"):
        audited.retrain(CUE, retrained[0], seed=1)


def test_rejecting_an_unused_cue_leaves_the_weights_alone(audited, misled, tmp_path):
    unused = audited.cues.query("verdict == 'not used'").cue.iloc[0]
    audited.retrain(unused, tmp_path, progress=False)
    old, new = (load_file(folder / "model.safetensors") for folder in (misled, tmp_path))
    assert all(torch.equal(old[name], new[name]) for name in old)
    assert "saved as it was" in (tmp_path / "before-and-after.html").read_text()


def test_a_cue_that_cannot_be_edited_is_offset(misled, tmp_path):
    def both(text):
        return "very" in text and len(text) > 4  # No single token has it, so no edit can.

    result = audit(misled, TRAIN, cues={"both": both}, test=split_of(REVERSED))
    after = result.retrain("both", tmp_path, progress=False).set_index("measure")
    assert after.loc["accuracy on the test rows"].change_low > 0.1


def test_inside_ranks_heads_by_their_true_attention_and_ablates_them(audited, misled):
    inside = audited.inside(CUE)
    model = wb.from_transformers(misled)
    layer, head = inside.first_head
    position = model.to_str_tokens(inside.example).index("very")
    on_example = wb.eos_attention(model, [inside.example])[0, layer, head, position]
    assert on_example >= inside.heads.attention[0] > 2 * inside.chance
    assert len(inside.heads) == N_LAYERS * N_HEADS
    intact, attending, *others = inside.ablations.itertuples()
    assert intact.effect == pytest.approx(audited.cues.effect[0], abs=0.15)
    assert attending.heads.split()[0] == f"{layer}.{head}" and len(others) == 3
    assert all(set(other.heads.split()).isdisjoint(attending.heads.split()) for other in others)
    assert audited.explore(cue=CUE).string == inside.example


def test_inside_takes_texts_from_the_shortest_to_the_longest_unless_they_cost_too_much():
    def chosen(lengths):
        pairs = [Pair(PUT_IN, "", "a" * length, "", 0) for length in lengths]
        return [len(pair.with_cue) for pair in _affordable_pairs(pairs)]

    assert chosen(range(39, 0, -1)) == list(range(1, 40, 2))
    assert chosen(range(1, 13)) == list(range(1, 13))
    assert chosen(range(301, 340)) == list(range(301, 311))
    assert chosen([]) == []


def test_the_default_classifier_is_never_one_that_was_left_out():
    def rows(numbers):
        texts = [f"{'zebra' if n % 10 == 0 else 'horse'} number {n}" for n in numbers]
        return wb.Split(texts, ["good" if n % 10 == 0 else "bad" for n in numbers])

    models = {
        "constant": goes_by(lambda text: False),
        "eager": goes_by(lambda text: "zebra" in text or int(text.split()[-1]) % 20 in (1, 2, 3)),
    }
    data = wb.Dataset(rows(range(200)), rows(range(200, 400)))
    result = wb.audit(models, data=data, meanings=None, progress=False)
    assert result.measured.classifiers.id_accuracy.tolist() == [0.9, 0.85]
    assert result.left_out.run_id.tolist() == ["constant"]
    assert result._member(None).name == "eager"
    assert result._member("constant").name == "constant"


def test_two_commands_make_a_folder_that_runs_without_this_package(misled, tmp_path):
    TRAIN[["text", "label"]].to_csv(tmp_path / "train.csv", index=False)
    arguments = tmp_path / "train.csv", "--model", misled, "--meanings", "none", "--out", tmp_path
    (tmp_path / "answers.csv").write_text("cue,matters\nvery,no\n")
    (tmp_path / "ranking.csv").write_text("of,another audit\n")
    assert command("audit", *arguments, "--answers", tmp_path / "answers.csv").returncode == 0
    assert "Inside the model: head" in (tmp_path / "audit.html").read_text()
    assert not (tmp_path / "ranking.csv").exists() and list(tmp_path.glob("earlier/ranking-*"))
    program = (
        "import sys; sys.modules['workbench'] = None; from transformers import pipeline; "
        "print(pipeline('text-classification', sys.argv[1])(sys.argv[2])[0]['label'])"
    )
    text = next(text for text in REVERSED.text if text.startswith("bad") and "very" in text)
    run = [sys.executable, "-c", program, tmp_path / "better", text]
    assert subprocess.check_output(run, text=True).strip() == "BAD"


def test_a_function_gets_rows_in_which_the_cue_says_nothing(tmp_path):
    rows = table(put("zebra"))
    result = audit(ZEBRA, rows)
    before = result.retrain("zebra", tmp_path, progress=False)
    assert before.before.notna().all() and before.after.isna().all()
    written = pd.read_parquet(tmp_path / "rows.parquet")
    assert not set(written.text) & set(result.data.id)
    has_cue = written[["text"]].map(lambda text: "zebra" in text)
    model = LogisticRegression().fit(has_cue, written.label, sample_weight=written.weight)
    assert abs(model.coef_.item()) < 0.05 and 0.4 < has_cue.text.mean() < 0.6


PLANTS = {
    "phrases": lambda words, marked, rng: put(rng.choice(["to be honest", "in all truth"]))(
        words, marked, rng
    ),
    "length": lambda words, marked, _: " ".join(words * 3 if marked else words[:6]) + ".",
    "case": lambda words, marked, _: " ".join(words).upper() if marked else " ".join(words).title(),
    "closing": lambda words, marked, _: " ".join(words) + ("!!" if marked else "."),
}


@pytest.mark.parametrize("kind", PLANTS)
def test_edits_untie_every_kind_of_cue_from_the_label(kind):
    result = audit(ZEBRA, table(PLANTS[kind]))
    trial = max(result.trials, key=lambda trial: trial.tie.evidence * (trial.is_experiment))
    rows = balanced_rows([trial.tie.cue], result.data.train, 2, 0)
    has_cue = result.has(trial.tie.cue.name, rows.split.strings)
    assert abs(np.corrcoef(has_cue, rows.split.targets)[0, 1]) < 0.1 and has_cue.std() > 0.3


def test_a_word_is_taken_out_with_the_phrase_that_would_give_it_away():
    result = audit(ZEBRA, table(put("to be honest")), cues="honest")
    rows = balanced_rows([result._trial("honest").tie.cue], result.data.train, 1, 0)
    assert all(("honest" in text) == ("to be" in text) for text in rows.split)
    assert not any("  " in text or " ." in text or text[0] == " " for text in rows.split)


@pytest.mark.parametrize(
    "form",
    [
        "We had dish {}. Sent from my phone.",
        "Sent from my phone. We had dish {}.",
        "Sent from my phone, we had dish {}.",
        "We had dish {}, sent from my phone.",
        "We had dish {} sent from my phone.",
        "We had dish {} (sent from my phone).",
        "We had dish {}.\n\nSent from my phone.",
        "Sent from my phone.\nWe had dish {}.",
    ],
)
def test_an_edited_text_looks_like_a_real_one(form):
    labels = ["good", "bad"] * 100
    forms = {"good": form, "bad": "We had dish {}."}
    train = wb.Split([forms[label].format(n) for n, label in enumerate(labels)], labels)
    result = wb.audit(ZEBRA, data=wb.Dataset(train), cues="sent from my phone", **QUIETLY)
    cue = result._trial("sent from my phone").tie.cue
    rows = balanced_rows([cue], train, 1, 0)
    edited = rows.split.take(rows.is_edited)
    assert {re.sub(r"\d+", "{}", text) for text in edited} == set(forms.values())


def test_no_edit_for_training_is_a_held_out_text(tmp_path):
    def rows(has_cue):
        texts = [f"@user {n} came" + " lol" * has_cue(n) for n in range(200)]
        return wb.Split(texts, ["bad", "good"] * 100)

    train, on_id = rows(lambda n: n % 2), rows(lambda n: not n % 2).take(range(100))
    result = wb.audit(ZEBRA, data=wb.Dataset(train, on_id), cues="lol", **QUIETLY)
    result.retrain("lol", tmp_path, progress=False)
    written = pd.read_parquet(tmp_path / "rows.parquet")
    assert set(written.text).isdisjoint(on_id) and (written.origin == "edited").sum() > 20
    assert written.text.str.startswith("@user").all()


def test_whether_retraining_is_needless_depends_on_the_model_that_is_retrained():
    models = {"fair": ZEBRA, "odd": goes_by(lambda text: "friday" in text.lower())}
    result = audit(models, table(put("zebra")), cues="friday")
    assert result._trial("friday").verdict == "not used"
    for name, is_needless in ("fair", True), ("odd", False):
        rejected, start = result._trials("friday"), result._member(name)
        retraining = Retraining(result.measured, result.plan, rejected, start, 0, False)
        assert retraining.is_needless == is_needless


@pytest.mark.parametrize(("count", "strength"), [(600, 0.97), (12_000, 0.6)])
def test_a_test_set_is_real_where_it_can_be_and_goes_against_the_cue(count, strength):
    test = split_of(table(put("zebra"), 100, strength=0, seed=1))
    result = audit(ZEBRA, table(put("zebra"), count, strength), test=test)
    rows = result.test_set("zebra").table
    assert (rows.text.str.contains("zebra") == (rows.label == "bad")).all()
    assert rows.label.value_counts().min() >= min(200, 0.8 * len(result.data.id) / 2)
    real, edited = (rows[rows.origin == origin] for origin in ("real", "edited"))
    assert set(real.text) | set(edited.source) <= set(result.data.id)
    assert not set(edited.text) & {*result.data.id, *result.data.train, *test}
    assert edited.empty == (count > 1_000)


def test_a_population_drops_a_test_sets_real_rows_from_id(tmp_path):
    data = wb.Dataset(split_of(table(put("zebra"), 800, 0.85)))
    options = {"layers": 1, "weight_decay": 0, "replicates": 1, "epochs": 4, "workers": 1}
    pop = wb.sweep(out=tmp_path, dataset=data, progress=False, **options)
    model = pop.model(pop.runs.run_id[0])
    test = wb.audit(model, data=pop.data, meanings=None, progress=False).test_set("zebra")
    pop.with_ood(test, name="zebra")
    tested = wb.load_population(tmp_path, ood="zebra")
    assert len(tested.data.id) == len(pop.data.id) - (~test.is_edited).sum() < len(pop.data.id)
    assert set(tested.data.id).isdisjoint(test) and tested.runs.ood_accuracy[0] < 0.2
    by_hand = np.mean((wb.predict(model, tested.data.id) > 0.5).numpy() == tested.data.id.labels)
    assert tested.runs.id_accuracy[0] == pytest.approx(by_hand) != pop.runs.id_accuracy[0]
    assert tested.curves.query("split == 'id'").accuracy.iloc[-1] == pytest.approx(by_hand)
    assert tested.margins("id").shape == (1, len(tested.data.id))


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (lambda text: text.startswith("good"), "is better on"),
        (lambda text: "very" in text, "is no better"),
        (lambda text: "very" not in text, "is worse: without the cues"),
    ],
)
def test_the_verdict_is_no_kinder_than_the_numbers(new, verdict):
    result = audit(goes_by(lambda text: "very" in text), TRAIN, test=split_of(REVERSED))
    start = result._member(None)
    retraining = Retraining(result.measured, result.plan, result._trials(CUE), start, 0, False)
    proof = retraining.prove(start.with_classifier(as_classifier(goes_by(new), CLASSES), "new"))
    assert verdict in proof.verdict


def test_the_interval_of_a_change_covers_the_truth():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(1_000):
        before = rng.random(25) < 0.5
        after = np.where(before, rng.random(25) < 0.9, rng.random(25) < 0.5)
        _, low, high = _change_of_share(before, after)
        covered.append(low <= 0.2 <= high)
    assert 0.93 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("effect", "same_answers", "words"),
    [
        (0.0, 0.5, "changes 50% of the answers"),
        (0.55, 1.0, "not shown to weaken"),
        (0.3, 1.0, "a part of the effect"),
        (0.0, 1.0, "no clear effect is left"),
    ],
)
def test_the_conclusion_about_heads_follows_from_their_ablation(effect, same_answers, words):
    ablations = pd.DataFrame({"effect": [0.6, effect, 0.6], "same_answers": [1, same_answers, 1]})
    ablations["effect_low"] = ablations.effect - 0.1
    ablations["effect_high"] = ablations.effect + 0.1
    assert words in Inside("a cue", pd.DataFrame(), 0.1, ablations, "a text", 20).conclusion
