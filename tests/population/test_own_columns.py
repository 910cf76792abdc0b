"""Measuring, joining, and populations of models that users hold."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import PAPER, command
from own_tasks import GRID, SMALL, sweep, vowels

import workbench as wb
from workbench.store.files import write_atomically

QUIET = {"progress": False}
NOT_TABLES = (
    "against_ood",
    "seed_interval",
    "chance_of",
    "fair_accuracy",
    "learned_bar",
    "lost_task",
)


def norms(model):
    return {"q_norm": model.W_Q.norm(), "by_head": model.W_Q.norm(dim=(2, 3))}


def test_measured_columns_survive_choosing_joining_and_saving(copy_of_tiny, paper):
    pop = wb.load_population(copy_of_tiny).measure(norms, **QUIET)
    run_id = pop.runs.run_id[3]
    expected = {name: value.detach().numpy() for name, value in norms(pop.model(run_id)).items()}
    pop.save_columns()
    other = paper.query("index < 2")
    for later in pop.query("n_layers == 2"), wb.concat([pop, other]), wb.load_population(pop.path):
        run = later.select(run_id)
        assert run.runs.q_norm.item() == expected["q_norm"]
        assert run.runs.by_head_max.item() == expected["by_head"].max()
        assert run.final_heads.by_head.tolist() == 2 * expected["by_head"].ravel().tolist()
        assert "by_head" not in later.head_types and "q_norm" in wb.analysis.head_presence(later)
    pop.drop_columns("by_head", saved=True)
    assert wb.load_population(pop.path).measured == ["q_norm"]


def test_one_failing_model_is_named_and_costs_no_other_result(tiny):
    with pytest.warns(wb.WorkbenchWarning, match=f"(?s)2 of 4.*{tiny.runs.run_id[0]}: IndexError"):
        pop = tiny.measure(lambda model: model.W_Q[1].norm(), "second", **QUIET)
    assert pop.runs.second.isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model: {"rule": 1}, "'rule' is taken"),
        (lambda model: {"open": 1}, "'open' is taken"),
        (lambda model: "high", "gave str"),
        (lambda model: None, "gave NoneType"),
        (lambda model: model.W_E, r"gave shape \(5, 64\)"),
        (lambda model: {3: 1}, "keys must be text"),
        (lambda model: 1 / 0, "failed on every model"),
    ],
)
def test_bad_measurements_are_refused_by_name(tiny, function, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        tiny.measure(function, **QUIET)


def test_concat_keeps_ids_unique_and_finds_what_differs(tiny, paper):
    same_ids = paper.select(tiny.runs.run_id[:2])
    both = wb.concat({"short": tiny, "long": same_ids})
    assert both.runs.run_id.is_unique and both.runs.source.tolist() == ["short"] * 4 + ["long"] * 2
    assert {"examples", "data_n_train"} < set(both.factors)
    run_id = tiny.runs.run_id[0]
    np.testing.assert_equal(both.weights(f"long/{run_id}"), paper.weights(run_id))
    assert len(both.curves) == len(tiny.curves) + len(same_ids.curves)
    with pytest.raises(wb.WorkbenchError, match="different strings"):
        both.margins()
    assert both.query("source == 'long'").data.fingerprint == paper.data_fingerprint
    with pytest.raises(wb.WorkbenchError, match="given twice"):
        wb.concat([tiny, tiny])
    with pytest.raises(wb.WorkbenchError, match="differ in their architecture"):
        wb.concat([tiny, wb.load_population(PAPER.with_name("lstm"))])


def test_runs_on_other_strings_or_from_elsewhere_never_share_a_setting(tmp_path):
    grid, parts = GRID | {"heads": [2], "replicates": 1, "examples": 8}, {}
    for seed, name in enumerate("ab"):
        data = wb.make_dataset(wb.DataConfig(**SMALL, seed=seed), task=vowels())
        splits = (wb.Split(data[s].strings, data[s].labels) for s in ("train", "id", "ood"))
        parts[name] = sweep(tmp_path / name, dataset=wb.Dataset(*splits), **grid)
    assert wb.concat(parts).factors == ["data_set"]
    first = parts["a"]
    models, columns = {"copy": first.model(first.runs.run_id[0])}, {"weight_decay": [0]}
    given = wb.Population.from_models(models, first, tmp_path / "c", columns=columns, **QUIET)
    joined = wb.concat([first, given])
    assert joined.runs.run_origin.tolist() == ["trained", "given"]
    assert "run_origin" in joined.factors and "data_set" not in joined.runs


def test_a_run_without_scores_does_not_count_as_having_no_such_head(tiny):
    shallow, deep = (tiny.query(f"n_layers == {n}") for n in (1, 2))
    with pytest.raises(wb.WorkbenchError, match="differ in their head types"):
        wb.concat([wb.score_heads(shallow, wb.HeadType("mine", wb.violations), **QUIET), deep])
    partly = wb.concat([shallow.measure(norms, **QUIET), deep])
    with pytest.raises(wb.WorkbenchError, match="2 of the 4 runs have no value of 'by_head'"):
        wb.viz.accuracy_by_head_type(partly, "by_head")


def test_one_name_for_two_head_types_is_not_joined(tiny):
    def scored(n_layers, place):
        at_place = wb.HeadType("mine", lambda string: np.arange(len(string)) == place)
        return wb.score_heads(tiny.query(f"n_layers == {n_layers}"), at_place, **QUIET)

    assert "mine" in wb.concat([scored(1, place=0), scored(2, place=0)]).head_types
    with pytest.raises(wb.WorkbenchError, match="head type 'mine', which is defined in two ways"):
        wb.concat([scored(1, place=0), scored(2, place=1)])


def test_a_saved_column_never_mixes_two_measurements(copy_of_tiny):
    pop = wb.load_population(copy_of_tiny)

    def save(query, value):
        pop.query(query).measure(lambda model: value, "x", **QUIET).save_columns()
        return wb.load_population(copy_of_tiny).runs.x.fillna(0).tolist()

    assert save("n_layers == 1", 1) == [1, 1, 0, 0]
    assert save("n_layers == 2 or weight_decay == 0", 1) == [1, 1, 1, 1]
    with pytest.raises(wb.WorkbenchError, match="2 more runs would keep theirs"):
        save("n_layers == 2", 5)
    assert wb.load_population(copy_of_tiny).runs.x.tolist() == [1, 1, 1, 1]
    assert save("n_layers > 0", 5) == [5, 5, 5, 5]


def test_a_given_model_may_carry_its_task_by_name(tiny, tmp_path):
    run_id = tiny.runs.run_id[0]
    model = tiny.model(run_id)
    model.task = "brackets"
    pop = wb.Population.from_models({"named": model}, tiny, tmp_path, **QUIET)
    assert pop.runs.id_accuracy.item() == tiny.runs.id_accuracy[0]
    model.task = "agreement"
    with pytest.raises(wb.WorkbenchError, match="It is for task 'agreement'"):
        wb.Population.from_models({"other": model}, tiny, tmp_path, **QUIET)


def test_given_models_are_measured_like_trained_ones(tiny, tmp_path):
    a, b = (tiny.model(run_id) for run_id in tiny.runs.run_id[2:])
    models = {
        "as it was": a,
        "../25%": wb.interpolate(a, b, 0.25),
        "thin": wb.build_model(1, 1, d_model=8),
    }
    columns = {
        "share": [0, 0.25, None],
        "kind": {"thin": "new", "as it was": "old", "../25%": "old"},
    }
    pop = wb.Population.from_models(
        models, like=tiny, out=tmp_path / "out", columns=columns, **QUIET
    )
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    pop = wb.load_population(pop.path)
    assert pop.runs.run_id.tolist() == list(models)
    assert pop.runs.init_seed.fillna(0).tolist() == [365, 365, 0]
    assert pop.runs.parents.fillna("").tolist() == ["365:161", "365:161", ""]
    assert pop.recipe.learning_rate is None
    assert pop.runs.kind.tolist() == ["old", "old", "new"] and pop.runs.share[1] == 0.25
    assert pop.runs.d_model.tolist() == [64, 64, 8]
    ours, theirs = pop.select("as it was"), tiny.select(tiny.runs.run_id[2])
    np.testing.assert_array_equal(ours.margins(), theirs.margins())
    np.testing.assert_array_equal(
        ours.final_heads[tiny.head_types], theirs.final_heads[tiny.head_types]
    )
    assert torch.equal(pop.model("../25%").W_E, models["../25%"].W_E)
    for name in wb.analysis.__all__:
        if name.islower() and name not in NOT_TABLES:
            assert isinstance(getattr(wb.analysis, name)(pop), pd.DataFrame)
    assert len(wb.analysis.ablation_effects(pop)) == 3
    history = wb.analysis.head_emergence(pop, "open", wb.analysis.ID_TYPED.replace(threshold=1e-9))
    assert history.kept.any() and history[["id_converged", "appears"]].isna().all(axis=None)
    assert wb.analysis.effect_correlations(pop).decay.isna().all()
    gaps = [
        wb.analysis.threshold_sweep(runs, [0.01], min_layers=1).set_index(["split", "head_type"])
        for runs in (tiny, wb.concat([tiny, pop]))
    ]
    pd.testing.assert_series_equal(gaps[0].decay_gap, gaps[1].decay_gap)
    assert set(wb.findings(pop).verdict) == {"not testable"}

    assert len(wb.Population.from_models({"as it was": a, "b": b}, tiny, pop.path, **QUIET)) == 4
    for bad, message in (
        ({"thin": a}, "already holds another model called 'thin'"),
        ({"x": wb.build_model(task="agreement")}, "'x': It is for task 'agreement'"),
        ({"x": "a model"}, "'x'"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.Population.from_models(bad, tiny, pop.path, **QUIET)
    with pytest.raises(wb.WorkbenchError, match="'rule' is taken"):
        wb.Population.from_models({"c": a}, tiny, pop.path, columns={"rule": [1]})


def test_the_kernel_gives_what_transformerlens_gives(paper, strings):
    pop = paper.query("init_seed == 92 and shuffle_seed == 161 and weight_decay == 0.001")
    table = wb.predict_all(pop, strings, **QUIET)
    for run_id in pop.runs.run_id:
        np.testing.assert_allclose(table[run_id], wb.predict(pop.model(run_id), strings), atol=1e-4)


def test_a_copied_run_folder_is_no_missing_run(copy_of_tiny, tiny):
    run = copy_of_tiny / "runs" / tiny.runs.run_id[0]
    shutil.copytree(run, run.with_name(f"{run.name} - Copy"))
    with pytest.warns(wb.WorkbenchWarning, match="Ignored: .* - Copy"):
        assert not wb.load_population(copy_of_tiny).missing
    sweep(resume=copy_of_tiny)
    assert len(list(copy_of_tiny.glob("runs/*"))) == 4
    assert len(list(copy_of_tiny.glob("local/damaged/* - Copy*"))) == 1


def test_a_file_of_another_kind_is_named(copy_of_tiny, tiny):
    record = copy_of_tiny / "runs" / tiny.runs.run_id[0] / "run.json"
    manifest, saved = copy_of_tiny / "population.json", record.read_bytes()
    shutil.copy(manifest, record)
    with pytest.warns(wb.PopulationWarning, match="run.json is not a run's record"):
        wb.load_population(copy_of_tiny)
    manifest.write_bytes(saved)
    with pytest.raises(wb.StoreError, match="population.json is not a population's manifest"):
        wb.load_population(copy_of_tiny)


def test_writing_keeps_a_link_and_a_files_mode(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    write_atomically(link, b"new")
    assert link.is_symlink() and (target.read_text(), target.stat().st_mode & 0o777) == (
        "new",
        0o640,
    )


def test_objects_go_where_their_names_or_lists_do(tiny):
    first = wb.HeadType("has", lambda s: [j == 0 for j in range(len(s))])
    pop = wb.score_heads(tiny, [first], **QUIET)
    assert "has" in set(wb.analysis.head_census(pop).head_type)
    assert len(wb.analysis.head_emergence(pop, wb.HEAD_TYPES[0])) == 4
    assert len(pop.with_tables(runs=pop.runs[:1]).curves.run_id.unique()) == 1
    failure = pickle.loads(pickle.dumps(wb.RunsFailed({"a": "why"}, tiny)))
    assert failure.failures == {"a": "why"} and len(failure.population) == 4
    with pytest.raises(wb.StoreError, match="no folder.*clone") as caught:
        wb.load_population("nowhere/paper")
    assert "workbench.train" not in str(caught.value)


@pytest.mark.parametrize("query", ["", "n_layers ==", "rule.foo()", "@x"])
def test_classify_refuses_a_query_that_chooses_nothing_clearly(tiny, tmp_path, query):
    (tmp_path / "s.txt").write_text("()\n")
    done = command("classify", tiny.path, tmp_path / "s.txt", "--query", query)
    assert (done.returncode, done.stdout) == (2, "") and "Cannot run the query" in done.stderr


def test_an_edit_keeps_the_shuffle_seed_that_it_is_given(tiny, tmp_path):
    model = tiny.model(tiny.runs.run_id[2])
    pop = wb.Population.from_models(
        {"edit": model}, like=tiny, out=tmp_path / "out", columns={"shuffle_seed": [7]}, **QUIET
    )
    assert pop.runs.parents.item() == "365:161"
    assert (pop.runs.init_seed.item(), pop.runs.shuffle_seed.item()) == (365, 7)
