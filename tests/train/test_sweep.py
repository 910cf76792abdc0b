import glob
import os
import signal

import pandas as pd
import psutil
import pytest
from conftest import TINY, command, wait_until, weight_files, write_toml
from own_tasks import sweep

import workbench as wb
from workbench.store.folder import Store
from workbench.store.writer import open_writer
from workbench.train.config import PRESETS


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_presets():
    paper, quick = PRESETS["paper"], PRESETS["quick"]
    runs = paper.runs()
    assert len({run.run_id for run in runs}) == 270
    assert {(run.init_seed, run.shuffle_seed) for run in runs[:18]} == {(365, 161)}
    assert (paper.batch_size, paper.learning_rate, paper.optimizer) == (8, 1e-4, "adam")
    assert quick.recipe.replace(examples=paper.examples) == paper.recipe
    assert len(PRESETS["lstm"].runs()) == 180


def test_dry_run_counts_estimates_and_writes_nothing(tmp_path):
    done = command("train", "--preset", "paper", "--layers", 1, 2, "--dry-run", cwd=tmp_path)
    assert done.returncode == 0
    assert "180 runs of 1,000,000 examples" in done.stdout
    assert "Estimated time" in done.stdout
    assert not list(tmp_path.iterdir())


def test_more_workers_do_not_shorten_the_estimate_for_one_stack(tmp_path):
    grid = {"out": tmp_path, "layers": 2, "weight_decay": 0, "replicates": 2, "engine": "stacked"}
    one, two = (str(wb.plan_sweep(**grid, device="cpu", workers=n)).split(": ")[-1] for n in (1, 2))
    assert one == two


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (config := tmp_path / "c.toml").write_text(
        'preset = "paper"\nlayers = 2\nexamples = 5\n[data]\nseed = 3'
    )
    plan = wb.plan_sweep(out=tmp_path / "out", config=config, examples=7)
    assert (len(plan.engines), plan.recipe.examples) == (90, 7)
    assert len(wb.plan_sweep(out=tmp_path / "out", architecture="lstm").engines) == 16
    assert plan.recipe.data == wb.DataConfig(seed=3)


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        (["--heads", "3"], "", "3 heads do not divide the width, 64"),
        (["--weight-decay", "-0.1"], "", "weight_decay = -0.1"),
        (["--weight-decay", "nan"], "", "weight_decay = nan"),
        (["--examples", "0"], "", "examples = 0"),
        (["--hidden", "64"], "", "does not apply to the transformer"),
        (["--workers", "0", "--device", "cpu"], "", "at least 1"),
        (["--device", "abacus"], "", "Cannot use device 'abacus'"),
        ([], "layer = [1]", "Unknown setting 'layer'. Did you mean 'layers'?"),
        ([], "weight-decay = [0]", "Unknown setting 'weight-decay'. Did you mean 'weight_decay'?"),
        ([], "[data]\nn_trian = 4", "Did you mean 'n_train'?"),
        ([], "layers = [", "not valid TOML"),
        ([], "layers = []", "layers = []"),
    ],
)
def test_bad_values_are_refused_before_any_work(tmp_path, arguments, toml, message):
    (tmp_path / "c.toml").write_text(toml)
    done = command("train", "--config", "c.toml", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == ["c.toml"]


def test_kill_ctrl_c_and_a_dead_worker_lose_nothing(tmp_path, tiny, launch):
    config, out = write_toml(tmp_path / "c.toml"), tmp_path / "résumé of a sweep"

    def saved():
        # Unlike Path.glob, this passes over a folder that the sweep removes while it looks.
        return len(glob.glob("local/*/[0-9]*.safetensors", root_dir=out))

    process = launch(config, out, "--workers", "1")
    wait_until(lambda: saved() >= 6, process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    wait_until(lambda: not any(map(alive, children)))

    before, process = saved(), launch(config, out, "--workers", "1")
    wait_until(lambda: saved() >= before + 3, process)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130
    assert "1 finished, 3 to train" in output
    assert "continues from" in output
    assert "Traceback" not in output

    before, process = saved(), launch(config, out, "--workers", "2")
    wait_until(lambda: saved() > before, process)
    for child in psutil.Process(process.pid).children():
        if "popen_loky" in " ".join(child.cmdline()):
            child.kill()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "worker process died" in output
    assert "mean OOD" in output
    assert "\x1b" not in output

    assert weight_files(out) == weight_files(tiny.path)
    again = wb.load_population(out)
    for name in "curves", "heads", "ablations":
        pd.testing.assert_frame_equal(getattr(again, name), getattr(tiny, name), check_exact=True)


def test_adding_seeds_trains_only_the_new_runs(copy_of_tiny):
    stamps = {p: p.stat().st_mtime_ns for p in copy_of_tiny.glob("runs/*/*")}
    changes = {"layers": [1], "weight_decay": [0], "init_seeds": [365, 2]}
    grown = sweep(copy_of_tiny, **{**TINY, **changes})
    assert len(grown) == 5
    assert {p: p.stat().st_mtime_ns for p in stamps} == stamps
    assert not wb.plan_sweep(resume=copy_of_tiny).to_train


def test_conflicting_settings_and_foreign_folders_are_refused(copy_of_tiny, tmp_path):
    with pytest.raises(wb.StoreError, match="examples is 3000, not 4000"):
        wb.sweep(out=copy_of_tiny, **{**TINY, "examples": 4000})
    with pytest.raises(wb.StoreError, match="data.seed is 0, not 1"):
        wb.sweep(resume=copy_of_tiny, data={"seed": 1})
    with pytest.raises(wb.StoreError, match="not a population, and is not empty"):
        wb.sweep(out=tmp_path)


def test_a_second_sweep_on_one_folder_is_refused(copy_of_tiny, tiny):
    with open_writer(Store(copy_of_tiny), tiny.recipe, [], "trained", print):
        done = command("train", "--resume", copy_of_tiny, "--device", "cpu")
    assert done.returncode == 2
    assert "Another sweep is already running" in done.stderr
    assert f"delete {copy_of_tiny / 'local' / 'lock'}" in done.stderr


@pytest.mark.parametrize("engine", ["kernel", "stacked"])
def test_a_diverged_run_fails_alone(tmp_path, engine):
    # AdamW multiplies the weights by 1 - rate * decay each step, which here is -99.
    changes = {"layers": [1], "weight_decay": [1e6, 0], "optimizer": "adamw", "examples": 800}
    config, out = write_toml(tmp_path / "c.toml", **changes), tmp_path / "out"
    done = command("train", "--config", config, "--out", out, "--engine", engine, "--workers", 1)
    assert done.returncode == 1
    assert "wd1000000-i365-s161: diverged" in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.warns(wb.PopulationWarning, match="1 of the 2 runs"):
        runs = wb.load_population(out).runs
    assert runs[["weight_decay", "engine"]].to_numpy().tolist() == [[0, engine]]


def test_an_lstm_sweep(tmp_path):
    grid = {"layers": [1], "hidden": [8], "weight_decay": [0], "init_seeds": [1]}
    options = {**grid, "shuffle_seeds": [1], "examples": 200, "data": TINY["data"]}
    pop = sweep(tmp_path, preset="lstm", **options)
    (run,) = pop.runs.itertuples()
    assert (run.engine, run.hidden) == ("hooked", 8)
    assert pop.heads.empty and pop.ablations.empty
    margins = wb.margins(pop.model(run.run_id), pop.data.ood.strings)
    assert margins.tolist() == pytest.approx(pop.margins().iloc[0].tolist(), abs=1e-6)
