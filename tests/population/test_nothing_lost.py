"""Kills, races and awkward names lose nothing, and wrong arguments are named."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from own_tasks import GRID, SMALL, sweep, vowels

import workbench as wb
from workbench.store.writer import Writer

QUIET = {"progress": False}


def test_columns_that_are_saved_at_once_all_arrive(copy_of_tiny):
    pop = wb.load_population(copy_of_tiny).measure(lambda model: 1, "x", **QUIET)
    for _ in range(10):
        shutil.rmtree(copy_of_tiny / "measured", ignore_errors=True)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda run_id: pop.select(run_id).save_columns(), pop.runs.run_id))
        assert wb.load_population(copy_of_tiny).runs.x.tolist() == [1] * 4


def test_a_damaged_column_is_moved_aside_and_a_newer_one_is_left_alone(copy_of_tiny):
    pop = wb.load_population(copy_of_tiny).measure(lambda model: 1, "x", **QUIET)
    pop.save_columns()
    (path,) = copy_of_tiny.glob("measured/*")
    path.write_text(newer := path.read_text().replace('"format": 4', '"format": 9'))
    with pytest.raises(wb.StoreError, match="format version 9.*ood-workbench"):
        pop.save_columns()
    assert path.read_text() == newer
    path.write_text("half a fi")
    with pytest.warns(wb.WorkbenchWarning, match="moved to"):
        pop.save_columns()
    assert [p.read_text() for p in copy_of_tiny.glob("local/damaged/*")] == ["half a fi"]


def test_a_killed_from_models_says_what_is_missing_and_names_suit_any_system(
    tiny, tmp_path, monkeypatch
):
    names = ["A", "a", "CON", "nul.txt", "a.", "é", "e\u0301"]
    models, save = {name: wb.build_model(1, 1, d_model=4) for name in names}, Writer.save_run

    def save_one(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Writer, "save_run", save_one)
        wb.Population.from_models(models, tiny, tmp_path, columns={"n": range(7)}, **QUIET)
    with pytest.warns(wb.PopulationWarning, match="6 of the 7 runs"):
        assert wb.load_population(tmp_path).runs.n.tolist() == [0]
    pop = wb.Population.from_models(models, tiny, tmp_path, **QUIET)
    assert pop.runs.run_id.tolist() == names and pop.runs.n.tolist() == list(range(7))
    folders = {path.name.casefold().rstrip(".") for path in tmp_path.glob("runs/*")}
    assert len(folders) == 7 and not {name.split(".")[0] for name in folders} & {"con", "nul"}


def test_concat_gives_every_folder_a_name_of_its_own(tiny, tmp_path):
    folders = [shutil.copytree(tiny.path, tmp_path / name) for name in ("x/run", "y/run", "run-1")]
    joined = wb.concat(map(wb.load_population, folders))
    assert len(joined) == 12 and joined.runs.source.unique().tolist() == ["run-2", "run-3", "run-1"]
    assert joined.stored(joined.runs.run_id[4]).folder.is_relative_to(folders[1])


def test_concat_refuses_other_rules_of_the_same_names(tmp_path):
    other = {**vowels().rules, "starts_with_one": lambda s: s[-1] in "aeio"}
    tasks = {"a": vowels(), "b": vowels(rules=other)}
    grid = GRID | {"examples": 8, "replicates": 1, "data": SMALL}
    parts = [sweep(tmp_path / name, task=task, **grid) for name, task in tasks.items()]
    with pytest.raises(wb.WorkbenchError, match="differ in their rule 'starts_with_one'"):
        wb.concat(parts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pop: wb.predict_all("folder", ["()"]), "Expected a Population, .* not str"),
        (lambda pop: wb.evaluate(wb.build_model(), ["()"]), "not HookedTransformer"),
        (lambda pop: wb.evaluate(pop, {"()", "("}, [1, 0]), "A set has no order"),
        (lambda pop: wb.score_heads(None, wb.HEAD_TYPES[0]), "Expected a Population"),
        (lambda pop: wb.concat(None), "Expected a list of populations"),
        (lambda pop: wb.sweep(resume=True), "Expected the path of a population's folder"),
        (lambda pop: wb.sweep(batch_size=65537), "^batch_size = 65537: [^=]*65536.$"),
        (lambda pop: wb.sweep(text="said"), "how to read a file"),
        (lambda pop: pop.with_ood(["()"]), "Expected a Split"),
        (lambda pop: pop.save_columns(["x"]), "each as an argument of its own"),
        (lambda pop: wb.sweep(resume=pop.path, examples=8), "^(?!.*--).*`out=`"),
    ],
)
def test_a_wrong_argument_is_named_in_one_line(tiny, call, message):
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        call(tiny)
    assert "Traceback" not in "".join(caught.value._render_traceback_())
