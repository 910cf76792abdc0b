"""Replicates, axes, checkpoints, and users' tasks and data sets."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from conftest import PAPER, SMALL_DATA, command, python, weight_files
from hypothesis import given, settings
from hypothesis import strategies as st
from own_tasks import GRID, SMALL, inline, sweep, vowels

import workbench as wb
from workbench.store.folder import Store
from workbench.train.config import PRESETS


def seeds(config):
    recipe = config.recipe
    return {
        (*run.setting(recipe).values(), run.replicate(recipe)): (run.init_seed, run.shuffle_seed)
        for run in config.runs()
    }


def test_fresh_is_the_papers_settings_with_seeds_of_their_own():
    fresh, paper = PRESETS["fresh"], PRESETS["paper"]
    runs = fresh.runs()
    assert fresh.recipe == paper.recipe
    used = {seed for run in runs for seed in (run.init_seed, run.shuffle_seed)}
    assert len(used) == 288 and used.isdisjoint(paper.init_seeds + paper.shuffle_seeds)
    assert [run.replicate(fresh.recipe) for run in runs] == [n // 18 for n in range(144)]
    assert tuple(runs) == Store(PAPER.with_name("fresh")).manifest().planned


def test_seeds_stay_when_the_grid_grows():
    small = wb.SweepConfig(replicates=2, layers=[2], learning_rate=3e-4)
    grown = small.replace(
        replicates=5,
        layers=[1, 2],
        learning_rate=[1e-3, 3e-4],
        disambiguate=[0.1, 0],
        d_model=[32, 64],
    )
    assert seeds(small).items() < seeds(grown).items()
    assert len({run.run_id for run in grown.runs()}) == len(set(seeds(grown).values())) == 480


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 2, "init_seeds": [1]}, "leave out init_seeds"),
        ({"preset": "fresh", "shuffle_seeds": [161, 231, 220]}, "leave out init_seeds"),
        ({"learning_rate": [1e-4, 0]}, "learning_rate = 0"),
        ({"batch_size": 10**9}, "batch_size = 1000000000"),
        ({"batch_size": 60_000, "d_model": 4096}, "needs about .* GB"),
        ({"data": {"pool_size": 10**12}}, "pool_size"),
        ({"replicates": 90_000}, "the limit is 100,000"),
        ({"checkpoints": [10**7]}, "beyond the run's"),
        ({"checkpoints": "all"}, '"log"'),
        ({"disambiguate": [1e-9]}, "less than one of the"),
        ({"disambiguate": [0.1], "teach": "nestd"}, "Did you mean 'nested'"),
        ({"runs": ["nobody"]}, "No run 'nobody'"),
    ],
)
def test_bad_grids_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.sweep(out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    axes = {"learning_rate": [1e-4, 3e-3], "disambiguate": [0, 0.1], "replicates": 1}
    folder = tmp_path_factory.mktemp("own") / "vowels"
    return sweep(
        folder, task=vowels(), data=SMALL, preset="quick", checkpoints="log", **GRID, **axes
    )


@pytest.fixture
def folder(mine, tmp_path):
    return shutil.copytree(mine.path, tmp_path / "copy")


def test_settings_that_vary_are_columns_and_factors(mine):
    assert mine.factors == ["learning_rate", "disambiguate"]
    assert mine.runs[mine.factors].to_numpy().tolist() == [
        [1e-4, 0],
        [1e-4, 0.1],
        [3e-3, 0],
        [3e-3, 0.1],
    ]
    assert mine.recipe.learning_rate == (1e-4, 3e-3)
    assert mine.query("learning_rate > 1e-3").recipe.learning_rate == 3e-3
    assert set(wb.analysis.factor_tests(mine).factor) == set(mine.factors)
    assert mine.checkpoints(mine.runs.run_id[0], available=True) == [0, 200, 400]


def test_a_run_is_trained_with_its_own_settings_and_strings(mine):
    run = mine.runs.iloc[-1]
    train, data = mine.training_set(run.run_id), mine.data
    taught = set(train) - set(data.train)
    assert len(train) == 400 and len(taught) == 40 and taught.isdisjoint(data.ood)
    assert train.labels.tolist() == mine.task.labels("mostly_vowels", train).tolist()
    model = wb.build_model(1, 2, seed=int(run.init_seed), d_model=16, task=mine.task)
    assert (
        wb.margins(model, data.id).tolist()
        == wb.margins(mine.model(run.run_id, 0), data.id).tolist()
    )
    options = {"shuffle_seed": run.shuffle_seed, "learning_rate": 3e-3, "progress": False}
    curves = wb.train_model(model, wb.Dataset(train, data.id, data.ood), 400, **options)
    assert curves.examples_seen.unique().tolist() == [0, 80, 160, 240, 320, 400]
    np.testing.assert_allclose(wb.margins(model, data.ood), mine.margins().iloc[-1], atol=0.02)


def test_teach_labels_by_another_rule(tmp_path):
    options = {"disambiguate": 0.5, "teach": "starts_with_one", "replicates": 1}
    pop = sweep(tmp_path, task=vowels(), data=SMALL, **GRID, **options)
    train = pop.training_set(pop.runs.run_id[0])
    assert train.labels.tolist() == [s[0] in "aeio" for s in train]


def test_a_folder_opens_and_resumes_without_its_code(mine, folder):
    lost = mine.runs.run_id[3]
    shutil.rmtree(folder / "runs" / lost)
    pop = sweep(resume=folder)
    assert weight_files(folder) == weight_files(mine.path)
    for name in "curves", "heads", "ablations":
        pd.testing.assert_frame_equal(getattr(pop, name), getattr(mine, name))
    assert wb.head_scores(pop.model(lost), pop.data.id).vowel.notna().all()
    with pytest.warns(wb.WorkbenchWarning, match="rules' columns are left out"):
        assert wb.predict_all(pop, ["ab"]).shape == (1, 5)
    table = wb.predict_all(wb.load_population(folder, task=vowels()), ["ab"])
    assert table.iloc[0, :3].tolist() == ["ab", False, True]
    with pytest.raises(wb.WorkbenchError, match="not the one that the population was made with"):
        wb.load_population(folder, task="agreement")


def test_resuming_never_crosses_the_seeds(mine, folder):
    assert len(wb.plan_sweep(resume=folder, device="cpu").engines) == 4
    grown = wb.plan_sweep(resume=folder, layers=[1, 2], replicates=2, device="cpu")
    assert (len(grown.engines), len(grown.finished)) == (16, 4)
    with pytest.raises(wb.WorkbenchError, match="leave out init_seeds"):
        wb.plan_sweep(resume=folder, init_seeds=[1])


def test_an_edited_task_cannot_join_its_old_folder(folder):
    shorter = vowels(sample=lambda rng: "".join(rng.choice(list("aeiobcd"), 7)))
    options = {"preset": "quick", "data": SMALL, "checkpoints": "log", "replicates": 1, **GRID}
    with pytest.raises(wb.StoreError, match="other strings than this task gives now"):
        sweep(folder, task=shorter, **options)
    with pytest.raises(wb.StoreError, match="the task is 'vowels', not 'brackets'"):
        sweep(folder, **options)


def test_a_damaged_task_file_is_made_again_from_the_code(mine, folder):
    (folder / "task.json").write_bytes((folder / "population.json").read_bytes())
    with pytest.raises(wb.StoreError, match="task.json is not this population's task"):
        sweep(resume=folder)
    assert len(sweep(resume=folder, task=vowels())) == 4
    assert (folder / "task.json").read_bytes() == (mine.path / "task.json").read_bytes()


def test_training_further_equals_training_that_far(mine, folder, capsys):
    run_id, before = mine.runs.run_id[3], weight_files(folder)
    further = sweep(resume=folder, examples=800, runs=[run_id], progress=True)
    assert "continues from 400 examples" in capsys.readouterr().out
    assert further.path.name == "copy-800" and weight_files(folder) == before
    assert further.checkpoints(run_id, available=True) == [0, 200, 400, 800]
    shutil.rmtree(folder / "local")
    afresh = sweep(folder.with_name("afresh"), resume=folder, examples=800, runs=[run_id])
    assert weight_files(afresh.path) == weight_files(further.path)


def test_remade_checkpoints_are_kept_only_if_the_run_ends_the_same(mine, folder):
    shutil.rmtree(folder / "local")
    pop, run_id = wb.load_population(folder), mine.runs.run_id[3]
    with inline(), pytest.warns(wb.WorkbenchWarning, match="ended elsewhere"):
        other = wb.remake_checkpoints(pop, run_id, engine="hooked", progress=False)
    assert not other.identical and pop.checkpoints(run_id, available=True) == [400]
    with inline():
        assert wb.remake_checkpoints(pop, run_id, progress=False).identical
    np.testing.assert_equal(pop.weights(run_id, 200), mine.weights(run_id, 200))


def test_a_checkpoint_in_anothers_place_is_refused(mine, folder):
    first, second = (folder / "local" / run_id for run_id in mine.runs.run_id[:2])
    shutil.copy(second / "200.safetensors", first / "200.safetensors")
    shutil.copy(second / "200.safetensors", second / "0.safetensors")
    for run, seen in (first, 200), (second, 0):
        with pytest.raises(wb.StoreError, match=f"holds run {second.name} at 200 examples"):
            wb.load_population(folder).weights(run.name, seen)


def test_a_point_in_a_flags_whole_number_is_refused():
    with pytest.raises(wb.WorkbenchError, match="no point"):
        wb.SweepConfig(checkpoints=("200.000",))
    assert list(wb.SweepConfig(checkpoints=("200_000",)).checkpoints) == [200_000]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_an_error_of_one_line(folder):
    line = [sys.executable, "-m", "workbench.train", "--resume", folder, "--drop-unfinished"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: [Errno 28] No space left on device\n")


def test_a_mistyped_grid_can_be_forgotten(folder):
    with suppress(KeyboardInterrupt):
        sweep(resume=folder, layers=[11], jobs=0)
    with pytest.warns(wb.PopulationWarning, match="--drop-unfinished"):
        wb.load_population(folder)
    refused = command("train", "--resume", folder, "--drop-unfinished", "--run", "L11")
    assert refused.returncode == 2 and "no other flag" in refused.stderr
    assert "Forgot 4" in command("train", "--resume", folder, "--drop-unfinished").stdout
    assert not wb.load_population(folder).missing


@pytest.mark.parametrize("engine", ["hooked", "stacked", "lstm"])
def test_every_engine_trains_a_data_set_of_words(tmp_path, engine):
    drawn = wb.make_dataset(wb.DataConfig(**SMALL), wb.tasks.agreement)
    data = wb.Dataset(
        *(wb.Split(s.strings, s.labels.tolist()) for s in (drawn.train, drawn.id, drawn.ood))
    )
    how = {"architecture": "lstm", "hidden": 8} if engine == "lstm" else {"engine": engine}
    pop = sweep(tmp_path, dataset=data, replicates=2, **{**GRID, "examples": 80}, **how)
    assert pop.data.fingerprint == drawn.fingerprint and pop.head_types == []
    assert pop.task.alphabet.split("the old cats") == ["the", " old", " cats"]
    table = wb.evaluate(wb.load_population(tmp_path), data.ood, progress=False)
    assert table.accuracy.tolist() == pop.runs.ood_accuracy.tolist()
    assert len(pop.ablations) == (0 if engine == "lstm" else 12)


def test_longer_brackets_are_stored_and_reopened(tmp_path):
    data = {**SMALL_DATA, "ood_lengths": (50, 60)}
    sweep(tmp_path, data=data, replicates=1, **GRID)
    pop = wb.load_population(tmp_path)
    assert wb.predict_all(pop, ["()" * 30]).nested.item()
    assert pop.model(pop.runs.run_id[0]).cfg.n_ctx == 62


@settings(max_examples=5)
@given(st.integers(2, 30), st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_any_small_task_resumes_to_the_same_population(
    tmp_path_factory, n_words, n_heads, batch, stop, log
):
    words = [f"w{n}" for n in range(n_words)]
    task = wb.Task(
        "random",
        words,
        12,
        {"first": lambda s: s.startswith("w0 "), "last": lambda s: s.endswith(" w1")},
        lambda rng: " ".join([words[n] for n in rng.integers([2, *[n_words] * 10, 2])]),
    )
    options = {**GRID, "examples": 250, "d_model": 6 * n_heads, "heads": n_heads, "replicates": 2}
    options |= {"batch_size": batch, "checkpoints": "log" if log else None}
    options |= {"task": task, "data": {"n_train": 100, "n_id": 10, "n_ood": 10}}
    whole, folder = (
        sweep(tmp_path_factory.mktemp("whole"), **options),
        tmp_path_factory.mktemp("cut"),
    )
    with pytest.raises(KeyboardInterrupt):
        sweep(folder, jobs=stop, **options)
    sweep(resume=folder)
    assert weight_files(folder) == weight_files(whole.path)
    for name in "curves", "heads", "ablations":
        pd.testing.assert_frame_equal(
            getattr(wb.load_population(folder), name), getattr(whole, name)
        )


def test_a_task_file_trains_by_command_and_reports_without_it(tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import workbench as wb\n"
        "rules = {'=<b>sum': lambda s: s.count('+') > 4, 'lead': lambda s: s[0] == '+'}\n"
        "task = wb.Task('signs', '+-=', 9, rules, lambda rng: ''.join(rng.choice(list('+-='), 9)))"
    )
    lines = ["task = 'mine.py'", "layers = 1", "examples = 80", "[data]"]
    (tmp_path / "c.toml").write_text("\n".join(lines + [f"{k} = {v}" for k, v in SMALL.items()]))
    flags = "--replicates", 1, "--disambiguate", 0.01, "--checkpoints", 16, "--workers", 1
    done = command("train", "--config", "c.toml", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "s.txt").write_text("+++++-\n")
    done = command("classify", "checkpoints/c", "s.txt", "--task", path, cwd=tmp_path)
    assert done.stdout.startswith("string,'=<b>sum,lead,") and "\n'+++++-,True,True," in done.stdout
    path.unlink()
    python(
        "import workbench as wb; wb.write_report(wb.load_population('checkpoints/c'))", cwd=tmp_path
    )
    assert "=&lt;b&gt;sum" in (text := (tmp_path / "report.html").read_text()).lower()
    assert "=<b>sum" not in text.lower()
