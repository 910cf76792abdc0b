import warnings

import workbench as wb
from workbench.papers.sample import FOLDER, write_sample


def contents(folder):
    files = [folder / "data.parquet", folder / "population.json", *folder.glob("runs/*/*")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_the_sample_is_small_and_what_the_makefile_would_copy(paper, tmp_path):
    write_sample(paper.path, tmp_path)
    assert contents(tmp_path) == contents(FOLDER)
    assert sum(map(len, contents(FOLDER).values())) < 5e6


def test_the_sample_is_varied_and_runs_without_a_warning_or_a_write():
    before = {path: path.stat().st_mtime_ns for path in FOLDER.rglob("*")}
    with warnings.catch_warnings():
        warnings.simplefilter("error", wb.WorkbenchWarning)
        pop = wb.sample_population()
        model = pop.model(pop.query("n_layers == 2 and rule == 'nested'").runs.run_id[0])
        answers = wb.predict(model, ["(()(()))()(())", "(()))(()())(()"]) > 0.5
        assert wb.PopulationExplorer(pop).message.value.startswith("8 of 8")
    assert answers.tolist() == [True, False]
    assert set(pop.runs.rule) == {"nested", "intermediate", "equal-count", "first-symbol"}
    types = wb.analysis.head_presence(pop, wb.analysis.OOD_TYPED)
    assert types.violation.any() and types.twin_matching.any()
    assert {path: path.stat().st_mtime_ns for path in FOLDER.rglob("*")} == before
