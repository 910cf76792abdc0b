import errno
import gc
import json
import os
import shlex
import shutil
import weakref

import numpy as np
import psutil
import pytest
from conftest import TINY, command, python, weight_files
from own_tasks import sweep

import workbench as wb
from workbench.population.ablation_plans import control_heads
from workbench.store import files, material
from workbench.train.config import PRESETS

SCORES = wb.tasks.brackets.type_names
RUN = "L2-H2-wd0.01-i365-s161"


def accuracies(pop, model):
    splits = pop.data.id, pop.data.ood
    return [np.mean((wb.predict(model, s.strings) > 0.5).numpy() == s.labels) for s in splits]


def assert_recomputes(pop, run_id, slack=0.0):
    """Every final number of a run, from its stored weights and the public functions."""
    model, run = pop.model(run_id), pop.select([run_id])
    stored = run.runs[["id_accuracy", "ood_accuracy"]].iloc[0].tolist()
    assert accuracies(pop, model) == pytest.approx(stored, abs=slack)
    assert run.curves.accuracy.tail(2).tolist() == stored
    for split, rows in run.final_heads.groupby("split"):
        scores = wb.head_scores(model, pop.data[split].strings)
        np.testing.assert_allclose(scores, rows[scores.columns], atol=10 * slack)
        margins = wb.margins(model, pop.data[split].strings)
        np.testing.assert_allclose(margins, run.margins(split).iloc[0], atol=slack or 1e-5)
    for row in run.ablations.drop_duplicates(["mode", "scope"]).itertuples():
        heads = [tuple(map(int, head.split("."))) for head in row.heads.split()]
        reference = {"mean": pop.data.id, "padded_mean": pop.data.ood}.get(row.mode)
        with wb.ablate(model, heads, row.mode, reference):
            assert accuracies(pop, model) == pytest.approx(
                [row.id_accuracy, row.ood_accuracy], abs=slack
            )


def test_stored_numbers_are_exactly_those_a_user_recomputes(tiny):
    assert_recomputes(tiny, RUN)


@pytest.mark.parametrize("n_layers", [1, 2, 3])
def test_shipped_numbers_recompute(paper, n_layers):
    """Another processor may round a judgment or a near tie the other way."""
    run_id = paper.query("n_layers == @n_layers and weight_decay == 0.001").runs.run_id[0]
    assert_recomputes(paper, run_id, slack=0.0011)


def test_shipped_lstms_recompute(lstm):
    for run in lstm.runs.itertuples():
        stored = [run.id_accuracy, run.ood_accuracy]
        assert accuracies(lstm, lstm.model(run.run_id)) == pytest.approx(stored, abs=0.0011)


def test_the_shipped_populations_are_whole(paper, lstm):
    assert set(paper.runs.run_id) == {spec.run_id for spec in PRESETS["paper"].runs()}
    assert set(lstm.runs.run_id) <= {spec.run_id for spec in PRESETS["lstm"].runs()}
    assert (len(paper), len(lstm)) == (270, 6)
    for pop in paper, lstm:
        assert not pop.missing
        assert set(pop.curves.groupby("run_id").examples_seen.max()) == {1_000_000}
    assert lstm.data.ood.strings == paper.data.ood.strings


def test_the_tables_have_the_promised_rows_and_columns(tiny):
    assert list(tiny.runs)[:9] == [
        *("run_id", "n_layers", "n_heads", "weight_decay", "init_seed", "shuffle_seed"),
        *("id_accuracy", "ood_accuracy", "rule"),
    ]
    assert list(tiny.curves)[:5] == ["run_id", "examples_seen", "split", "accuracy", "loss"]
    assert list(tiny.heads) == ["run_id", "examples_seen", "split", "layer", "head", *SCORES]
    assert set(tiny.runs.engine) == {"kernel"}
    assert set(tiny.runs.version) == {wb.__version__}
    assert tiny.checkpoints(RUN) == [600, 1200, 1800, 2400, 3000]
    assert sorted(set(tiny.curves.examples_seen)) == [0, 600, 1200, 1800, 2000, 2400, 3000]
    deep = tiny.query("n_layers > 1")
    assert len(deep) == 2
    assert set(deep.curves.run_id) == set(deep.heads.run_id) == set(deep.runs.run_id)
    counts = deep.select(RUN).ablations.scope.value_counts()
    assert (counts["all"], counts["layer"], counts["head"]) == (3, 2, 4)


def test_curves_agree_with_the_per_string_outputs(tiny):
    first = np.array([s[0] == "(" for s in tiny.data.ood.strings])
    for seen in tiny.checkpoints(RUN):
        p = tiny.probabilities("ood", seen).loc[RUN]
        point = tiny.curves.query("run_id == @RUN and examples_seen == @seen").iloc[1]
        assert point.accuracy == (p <= 0.5).mean()
        assert point.loss == pytest.approx(-np.log(1 - p).mean())
        assert point.first_symbol_agreement == ((p > 0.5) == first).mean()
        np.testing.assert_allclose(wb.predict(tiny.model(RUN, seen), list(p.index)), p, atol=1e-5)


def test_typed_and_control_ablations_follow_the_scores(paper):
    stored = paper.ablations.query("mode == 'zero' and scope in ('typed', 'control')")
    stored = stored.set_index(["run_id", "split", "head_type", "scope"]).heads.to_dict()
    expected_rows = 0
    for (run_id, split), rows in paper.final_heads.groupby(["run_id", "split"]):
        names = rows["layer"].astype(str) + "." + rows["head"].astype(str)
        for score in SCORES:
            typed = set(names[rows[score] >= 0.8])
            assert set(stored.get((run_id, split, score, "typed"), "").split()) == typed
            control = set(stored.get((run_id, split, score, "control"), "").split())
            assert len(control) == (len(typed) if 2 * len(typed) <= len(rows) else 0)
            assert not control & typed
            expected_rows += bool(typed) + bool(control)
    assert len(stored) == expected_rows > 0


def test_controls_are_fixed_per_run_and_spread_over_the_heads():
    heads = [(layer, head) for layer in range(2) for head in range(2)]
    chosen = [control_heads(f"run{n}", heads, [(1, 0)])[0] for n in range(300)]
    assert chosen[0] == control_heads("run0", heads, [(1, 0)])[0]
    assert all(70 < chosen.count(head) < 130 for head in [(0, 0), (0, 1), (1, 1)])


def test_a_new_process_loads_the_same_logits_and_cache_keys(tiny):
    code = (
        "import json, workbench as wb\n"
        f"model = wb.load_population({str(tiny.path)!r}).model({RUN!r})\n"
        "logits, cache = model.run_with_cache(wb.tokenize(['(())', '))((']))\n"
        "print(json.dumps([logits.tolist(), list(cache)]))"
    )
    logits, keys = json.loads(python(code))
    tokens = wb.tokenize(["(())", "))(("])
    np.testing.assert_allclose(logits, tiny.model(RUN)(tokens).detach(), atol=1e-6)
    assert keys == list(wb.build_model(2, 2).run_with_cache(tokens)[1])


def test_memory_levels_off_over_a_scan_of_270_models(tiny):
    resident = []
    for count in range(270):
        model = tiny.model(RUN)
        with wb.ablate(model):
            wb.eos_attention(model, ["(())"])
        if count in (89, 269):
            gc.collect()
            resident.append(psutil.Process().memory_info().rss)
    last = weakref.ref(model)
    del model
    gc.collect()
    assert last() is None
    assert resident[1] - resident[0] < 30e6  # Keeping 180 models would take over 100 MB.


def test_the_strings_do_not_depend_on_numpys_streams(copy_of_tiny, tiny, monkeypatch):
    other = wb.make_dataset(tiny.recipe.data.replace(seed=9))
    monkeypatch.setattr(material, "make_dataset", lambda config, task: other)
    assert wb.sweep(resume=copy_of_tiny, progress=False).data.ood.strings == tiny.data.ood.strings
    (copy_of_tiny / "data.parquet").unlink()
    with pytest.raises(wb.StoreError, match="NumPy draws other strings"):
        wb.sweep(resume=copy_of_tiny, progress=False)


def test_absent_checkpoints_say_how_to_retrain_and_the_command_works(copy_of_tiny, tiny, tmp_path):
    shutil.rmtree(copy_of_tiny / "local")
    with pytest.raises(wb.StoreError, match="To retrain this run") as caught:
        wb.load_population(copy_of_tiny).model(RUN, 600)
    arguments = shlex.split(str(caught.value).split("workbench.train ")[1])
    assert command("train", *arguments, cwd=tmp_path).returncode == 0
    assert weight_files(tmp_path / "checkpoints/retrained") == {RUN: weight_files(tiny.path)[RUN]}


def test_bad_requests_name_the_cause(tiny, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Did you mean"):
        tiny.model(RUN[:-1])
    with pytest.raises(wb.WorkbenchError, match="No run"):
        tiny.query("n_layers == 1").model(RUN)
    with pytest.raises(wb.WorkbenchError, match="no checkpoint at 5"):
        tiny.model(RUN, 5)
    with pytest.raises(wb.WorkbenchError, match="The columns are run_id"):
        tiny.query("depth > 1")
    with pytest.raises(wb.WorkbenchError, match="true or false"):
        tiny.query("n_layers")
    with pytest.raises(wb.StoreError, match="not a population"):
        wb.load_population(tmp_path)
    with pytest.raises(wb.StoreError, match="no folder"):
        wb.load_population(tmp_path / "absent")


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def alter(path):
    content = path.read_bytes()
    if path.suffix == ".json":
        path.write_bytes(content.replace(b"3000", b"3001", 1))
    else:
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])


@pytest.mark.parametrize("damage", [truncate, alter, os.remove])
@pytest.mark.parametrize("name", ["weights.safetensors", "heads.parquet", "run.json"])
def test_a_damaged_run_is_named_and_left_out(copy_of_tiny, name, damage):
    damage(copy_of_tiny / "runs" / RUN / name)
    with pytest.warns(wb.PopulationWarning, match=f"{name}.*--resume"):
        pop = wb.load_population(copy_of_tiny)
    assert list(pop.missing) == [RUN]
    assert len(pop) == 3 and RUN not in set(pop.curves.run_id)
    with pytest.raises(wb.StoreError, match=f"{name}.*--resume"):
        pop.model(RUN)


def test_a_rerun_repairs_everything_and_keeps_the_damaged_copies(copy_of_tiny, tiny):
    alter(copy_of_tiny / "runs" / RUN / "weights.safetensors")
    (copy_of_tiny / "local" / RUN / "progress.safetensors").write_bytes(b"cut short")
    shutil.rmtree(copy_of_tiny / "runs" / tiny.runs.run_id[0])
    truncate(copy_of_tiny / "data.parquet")
    with pytest.warns(wb.PopulationWarning), pytest.raises(wb.StoreError, match="data.parquet"):
        _ = wb.load_population(copy_of_tiny).data
    repaired = sweep(resume=copy_of_tiny)
    assert weight_files(copy_of_tiny) == weight_files(tiny.path)
    assert repaired.data.fingerprint == tiny.data.fingerprint
    assert len(list(copy_of_tiny.glob("local/damaged/*"))) == 3


def test_a_damaged_manifest_is_rebuilt_only_with_the_same_settings(copy_of_tiny):
    alter(copy_of_tiny / "population.json")
    with pytest.raises(wb.StoreError, match="population.json has been altered.*repeating"):
        wb.load_population(copy_of_tiny)
    truncate(copy_of_tiny / "data.parquet")
    with pytest.raises(wb.StoreError, match="conflict"):
        wb.sweep(out=copy_of_tiny, **{**TINY, "examples": 8})
    assert len(wb.sweep(out=copy_of_tiny, progress=False, **TINY)) == 4


def test_windows_line_ends_are_no_damage(copy_of_tiny):
    for path in copy_of_tiny.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert not wb.load_population(copy_of_tiny).missing


def test_a_newer_format_is_refused_untouched(copy_of_tiny):
    path = copy_of_tiny / "runs" / RUN / "run.json"
    path.write_text(path.read_text().replace('"format": 4', '"format": 5'))
    with pytest.warns(wb.PopulationWarning, match="format version 5.*Upgrade"):
        assert len(wb.load_population(copy_of_tiny)) == 3
    path = copy_of_tiny / "population.json"
    path.write_text(newer := path.read_text().replace('"format": 4', '"format": 5'))
    for attempt in wb.load_population, lambda out: wb.sweep(out=out, **TINY):
        with pytest.raises(wb.StoreError, match="format version 5.*Upgrade"):
            attempt(copy_of_tiny)
    assert path.read_text() == newer


@pytest.mark.parametrize(
    ("code", "message"), [(errno.ENOSPC, "disk is full. Free"), (errno.EROFS, "read-only. Make")]
)
def test_a_failed_write_names_the_cause_and_loses_nothing(copy_of_tiny, monkeypatch, code, message):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    before = {p: p.read_bytes() for p in copy_of_tiny.rglob("*") if p.is_file()}
    monkeypatch.setattr(files.os, "fsync", fail)
    with pytest.raises(wb.StoreError, match=f"Cannot write .*{copy_of_tiny.name}.*{message}"):
        wb.sweep(resume=copy_of_tiny, init_seeds=[5], progress=False)
    assert {p: p.read_bytes() for p in copy_of_tiny.rglob("*") if p.is_file()} == before
