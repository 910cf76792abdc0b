"""A test set is a value: training without one, and adding one afterwards."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import command
from own_tasks import GRID, SMALL, reviews, sweep, vowels

import workbench as wb
from workbench.data.criteria import KEPT_LEAD, chance_of
from workbench.population.measurer import Subject


def by_hand(model, split):
    return np.mean(wb.probabilities(model, split).to_numpy().argmax(1) == split.targets)


def assert_is_as_by_hand(pop, split):
    for run in pop.runs.itertuples():
        model, one = pop.model(run.run_id), pop.select(run.run_id)
        assert run.ood_accuracy == by_hand(model, split)
        margins = wb.margins(model, split, of=pop.classes[0])
        np.testing.assert_allclose(one.margins(of=pop.classes[0]).iloc[0], margins, atol=1e-4)
        assert one.curves.query("split == 'ood'").accuracy.tolist() == [run.ood_accuracy]
        scores, types = one.heads.query("split == 'ood'"), [*pop.task.head_types, *pop._types]
        np.testing.assert_allclose(
            scores.iloc[:, 3:], wb.head_scores(model, split, types), atol=0.02
        )
        for row in one.ablations.itertuples():
            heads = [tuple(map(int, head.split("."))) for head in row.heads.split()]
            with wb.ablate(
                model, heads, row.mode, {"mean": pop.data.id, "padded_mean": split}.get(row.mode)
            ):
                assert (row.id_accuracy, row.ood_accuracy) == (
                    by_hand(model, pop.data.id),
                    by_hand(model, split),
                )


@pytest.fixture(scope="module", params=[2, 3], ids=["two classes", "three classes"])
def table(request, tmp_path_factory):
    """A population from a two-column table, and a test set for it."""
    folder = tmp_path_factory.mktemp("table")
    reviews(300, request.param).to_csv(folder / "reviews.csv", index=False)
    reviews(40, request.param, conflict=True).to_csv(folder / "food.csv", index=False)
    grid = GRID | {"replicates": 2, "examples": 2_000, "learning_rate": 0.01}
    return sweep(folder / "pop", dataset=folder / "reviews.csv", **grid), folder / "food.csv"


def test_without_ood_strings_their_columns_are_absent(table):
    pop = wb.load_population(table[0].path)
    assert pop.classes in (("negative", "positive"), ("1", "2", "3"))
    assert not pop.has_ood and pop.runs.learned.all()
    assert {"ood_accuracy", "rule"}.isdisjoint([*pop.runs, *pop.ablations])
    assert set(pop.curves.split) == set(pop.heads.split) == {"id"}
    assert pop.baselines.id_accuracy.tolist() == [pytest.approx(1 / len(pop.classes), abs=0.1), 1]
    with pytest.raises(wb.WorkbenchError, match="needs OOD strings.*with_ood"):
        pop.margins("ood", of=pop.classes[0])


def test_an_added_set_gives_the_numbers_of_running_the_models_by_hand(table):
    pop, food = table[0], wb.read_split(table[1])
    words = wb.HeadType.of_words("dish", ["soup", "fish"])
    added = wb.score_heads(pop, words, progress=False).with_ood(food)
    assert_is_as_by_hand(added, food)
    assert wb.evaluate(pop, food).accuracy.tolist() == added.runs.ood_accuracy.tolist()
    assert added.data.ood.strings == food.strings and not pop.has_ood
    pd.testing.assert_frame_equal(
        added.curves.query("split == 'id'").reset_index(drop=True), pop.curves
    )


def test_a_named_set_is_kept_and_results_are_cached(table, tmp_path, monkeypatch):
    pop = wb.load_population(shutil.copytree(table[0].path, tmp_path / "copy"))
    food = wb.read_split(table[1])
    first = pop.with_ood(food, name="Food")
    tables = first.runs, first.heads, first.ablations
    monkeypatch.setattr(Subject, "run", None)
    for ood in "Food", table[1]:
        again = wb.load_population(pop.path, ood=ood)
        for ours, theirs in zip(tables, (again.runs, again.heads, again.ablations), strict=True):
            pd.testing.assert_frame_equal(ours, theirs)
    with pytest.raises(wb.WorkbenchError, match="keeps other strings as 'Food'"):
        pop.with_ood(food.take(range(9)), name="Food")
    with pytest.raises(wb.WorkbenchError, match="no OOD set of that name.*keeps Food"):
        wb.load_population(pop.path, ood="service")
    with pytest.raises(wb.WorkbenchError, match="cannot name an OOD set"):
        pop.with_ood(food, name="../x")


def test_training_strings_never_count_and_id_strings_are_refused(table):
    pop, food = table[0], wb.read_split(table[1])
    train = pop.data.train.take(range(5))
    leaky = wb.Split([*food, *map(str.upper, train)], [*food.labels, *train.labels])
    with pytest.warns(wb.WorkbenchWarning, match="5 of the 45 OOD strings also occur in training"):
        assert pop.with_ood(leaky).data.ood.strings == food.strings
    scores = wb.evaluate(pop, dict(zip(leaky, leaky.labels, strict=True)))
    assert scores.accuracy.tolist() == wb.evaluate(pop, food).accuracy.tolist()
    assert set(scores.n_seen) == {5}
    assert wb.evaluate(pop, train, keep_seen=True).accuracy.min() == 1
    with pytest.raises(wb.WorkbenchError, match="both ID and OOD"):
        pop.with_ood(pop.data.id)


def test_predict_all_names_the_class_where_there_are_several(table):
    pop, strings = table[0], ["The soup was GREAT. 🍕", "awful"]
    run_id, last = pop.runs.run_id[0], pop.classes[-1]
    expected = wb.probabilities(pop.model(run_id), strings)
    np.testing.assert_allclose(
        wb.predict_all(pop, strings, of=last)[run_id], expected[last], atol=1e-5
    )
    if len(pop.classes) > 2:
        assert wb.predict_all(pop, strings)[run_id].tolist() == expected.idxmax(axis=1).tolist()


def test_another_set_leaves_nothing_of_the_stored_one(copy_of_tiny, tiny):
    pop = wb.load_population(copy_of_tiny).query("n_layers == 2 and weight_decay == 0")
    other = wb.make_dataset(tiny.recipe.data.replace(seed=1, ood_lengths=(30, 40))).ood
    added = pop.with_ood(other)
    assert_is_as_by_hand(added, other)
    assert added.task.first_rule == "nested" and added.data_fingerprint != pop.data_fingerprint
    early = wb.margins(pop.model(pop.runs.run_id[0], 600), other)
    np.testing.assert_allclose(added.margins("ood", 600).iloc[0], early, atol=1e-4)
    pd.testing.assert_frame_equal(added.with_ood(pop.data.ood).curves, pop.curves)
    agreeing = ["(" * n + ")" * n for n in range(17, 21)] + ["(" * 39]
    assert pop.with_ood(wb.Split(agreeing, [1, 1, 1, 1, 0])).task.first_rule == "as-labelled"


def test_without_a_tasks_code_new_strings_get_no_rule_and_no_head_score(tmp_path):
    pop = sweep(tmp_path, task=vowels(), data=SMALL, replicates=1, **GRID)
    other = wb.make_dataset(wb.DataConfig(**SMALL, seed=1), vowels()).ood
    with pytest.warns(wb.WorkbenchWarning, match="Without the code"):
        blind = wb.load_population(tmp_path).with_ood(other)
    assert blind.heads.query("split == 'ood'").vowel.isna().all()
    assert pop.with_ood(other).heads.vowel.notna().all()
    assert blind.runs.ood_accuracy.tolist() == pop.with_ood(other).runs.ood_accuracy.tolist()


def test_the_command_trains_from_a_table_whose_columns_it_is_told(tmp_path):
    table = reviews(100, 2).set_axis(["said", "felt"], axis=1).assign(who=np.arange(100) // 4)
    table.assign(note="none at all").to_csv(tmp_path / "t.csv", index=False, encoding="utf-16")
    flags = "--text", "said", "--label", "felt", "--group", "who", "--encoding", "utf-16"
    grid = "--layers", 1, "--weight-decay", 0, "--replicates", 1, "--epochs", 2
    done = command("train", "--dataset", "t.csv", *flags, *grid, cwd=tmp_path)
    assert "bag of words" in done.stdout, done.stderr
    pop = wb.load_population(tmp_path / "checkpoints/t-quick")
    assert pop.recipe.examples == 2 * len(pop.data.train) and len(pop.data.id) % 4 == 0


def test_ablations_are_judged_against_the_id_strings_that_are_left(tiny):
    pop = tiny.select(tiny.runs.run_id[0])
    is_wrong = (pop.margins("id").iloc[0] > 0).to_numpy() != pop.data.id.labels
    errors = pop.data.id.take(is_wrong)
    errors.is_from_id = True
    pop = pop.with_ood(errors)
    assert pop.runs.id_accuracy[0] == 1
    chance = chance_of(pop.data.id)
    keeps_lead = pop.ablations.id_accuracy - chance >= KEPT_LEAD * (1 - chance) - 1e-9
    assert (pop.ablations.lost_task == ~keeps_lead).all()
    assert pop.member(pop.runs.run_id[0]).id_accuracy() == 1
