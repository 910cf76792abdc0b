"""The notebooks run, on the shipped population and on others, or stop and say what they need."""

import re
import shutil
from functools import cache

import nbclient
import nbconvert
import nbformat
import pytest
from conftest import PAPER, ROOT
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from own_tasks import GRID, SMALL, reviews, sweep, vowels
from tiny_bases import tiny_base

import workbench as wb

NOTEBOOKS = {path.stem.partition("-")[2]: path for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
FIGURE = "application/vnd.plotly.v1+json"
SMALLER = {
    "real-text": {"RUNS = 6": "RUNS = 2", "replicates=RUNS": "replicates=RUNS, workers=1"},
    "rules-heads-ablation": {"RUNS = None": "RUNS = 30"},
    "why-ablation-helps": {"= 8, 6, 150": "= 5, 1, 40"},
    "your-own-task": {
        "N_TRAIN = 10_000": "N_TRAIN = 2_000",
        '"replicates": 5': '"replicates": 2',
        "[0, 0.001, 0.01, 0.03]": "[0, 0.03]",
    },
}
RENAMED = {
    "most": lambda s: 2 * sum(c in "aeio" for c in s) > len(s),
    "$1st": lambda s: s[0] in "aeio",
}
ANEW = """import gc
gc.freeze()  # Or the reset searches all that was imported for garbage.
%reset -f
%cd -q {folder}
import os
for name in ("POPULATION", "OOD", "TASK", "TABLE", "MODEL", "PRETRAINED"):
    os.environ.pop(f"WORKBENCH_{{name}}", None)
os.environ.update({variables!r})
del os, name"""


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, so that TransformerLens is imported once."""
    manager = AsyncKernelManager()
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)()


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Copies of the shipped folders' listings, so that nothing is cached in them."""
    root = tmp_path_factory.mktemp("checkout")
    (root / "notebooks").mkdir()
    for folder in PAPER, PAPER.with_name("fresh"):
        (copy := root / "checkpoints" / folder.name).mkdir(parents=True)
        for path in folder.iterdir():
            if path.name == "derived":
                shutil.copytree(path, copy / path.name)
            elif path.name != "local":
                (copy / path.name).symlink_to(path)
    return root


@pytest.fixture(scope="module")
def run(kernel, checkout):
    @cache
    def run(name, edits=(), **variables):
        """`edits` are pairs of old and new code, as a reader might change it."""
        notebook = nbformat.read(NOTEBOOKS[name], 4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for old, new in [*SMALLER.get(name, {}).items(), *edits]:
            assert sum(cell.source.count(old) for cell in code) == 1
            for cell in code:
                cell.source = cell.source.replace(old, new)
        variables = {f"WORKBENCH_{key.upper()}": str(value) for key, value in variables.items()}
        anew = ANEW.format(folder=checkout / "notebooks", variables=variables)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(anew))
        client = nbclient.NotebookClient(notebook, kernel, timeout=600)
        try:
            return client.execute()
        finally:
            client.kc.stop_channels()

    return run


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A user's task with no head types, whose code the notebooks are not given."""
    grid = {"layers": 1, "weight_decay": 0, "replicates": 2, "d_model": 32, "examples": 3_000}
    data, task = {"n_train": 2_000, "n_id": 300, "n_ood": 200}, vowels(rules=RENAMED, head_types=[])
    return sweep(tmp_path_factory.mktemp("own"), task=task, data=data, **grid).path


@pytest.fixture(scope="module")
def untested(tmp_path_factory):
    """Labelled texts alone: no rules, and no OOD set."""
    data = wb.Dataset(wb.Split(dict(reviews(200).to_numpy())))
    return sweep(tmp_path_factory.mktemp("untested"), dataset=data, replicates=1, **GRID).path


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown(notebook, kind):
    return [output.data[kind] for output in outputs(notebook) if kind in output.get("data", {})]


def said(notebook):
    printed = [output.text for output in outputs(notebook) if output.get("name") == "stdout"]
    return "\n".join([*printed, *shown(notebook, "text/plain")])


@pytest.mark.parametrize("path", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_each_is_stored_bare_says_what_it_needs_and_links_to_real_files(path):
    notebook = nbformat.read(path, 4)
    assert not outputs(notebook)
    assert not re.search(r"L\d-H\d-wd", path.read_text()), "choose models by query, not by id"
    assert "\n*Needs " in notebook.cells[0].source
    assert path.name in (ROOT / "docs/notebooks.md").read_text()
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for name, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (path.parent / name).read_text())
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]


@pytest.mark.parametrize(
    "name", ["tour", "rules-heads-ablation", "why-ablation-helps", "your-own-task"]
)
def test_it_runs_as_shipped(name, run):
    assert len(shown(run(name), FIGURE)) >= 3


def test_the_ablation_scatter_is_the_one_that_opens_a_model(run):
    assert "PopulationExplorer(" in said(run("rules-heads-ablation"))


@pytest.mark.parametrize("name", ["tour", "rules-heads-ablation"])
def test_two_runs_of_another_task_get_no_interval(name, run, own):
    pages = shown(run(name, population=own), "text/html")
    tables = [page for page in pages if "<th>95% interval</th>" in page]
    assert tables and all("under 5 runs" in table and "[" not in table for table in tables)


def test_a_head_type_of_ones_own_reaches_every_later_figure(run, own):
    for notebook in run("rules-heads-ablation"), run("rules-heads-ablation", population=own):
        sources = [cell.source for cell in notebook.cells]
        start = next(n for n, source in enumerate(sources) if "wb.score_heads(" in source)
        drawing = [cell for cell in notebook.cells[start:] if "wb.viz." in cell.source]
        assert len(drawing) == 6
        for cell in drawing:
            figures = [
                output.data[FIGURE] for output in cell.outputs if FIGURE in output.get("data", {})
            ]
            assert "No head type is scored" not in str(figures)
            assert "first_position" in str(figures) or "head_examples" in cell.source, cell.source


def test_ablating_a_type_that_no_head_has_says_so(run, own):
    no_head_has = ("[place == 0 for", "[place % 2 == 0 for")
    text = said(run("rules-heads-ablation", (no_head_has,), population=own))
    assert "No model has a first_position head on OOD strings, so there is none to ablate" in text


def test_a_rule_about_length_runs_and_a_stubborn_task_gets_a_next_step(run):
    edits = (
        ('name="vowels"', 'name="long"'),
        ('"starts_with_one": lambda s: s[0] in "aeio"', '"long": lambda s: len(s) > 9'),
        ("[0, 0.03]", "[0, 0.001]"),
    )
    text = said(run("your-own-task", edits))
    assert "length alone gives the label away" in text and "Add larger shares to SHARES" in text


def test_a_changed_grid_is_not_pooled_with_the_old(run):
    run("your-own-task")
    for edit, new, old in [
        (('"layers": 1', '"layers": 2'), "L2-", "L1-"),
        (("[0, 0.03]", "[0, 0.02]"), "disambiguate 0.02", "disambiguate 0.03"),
    ]:
        tables = "".join(shown(run("your-own-task", (edit,)), "text/plain"))
        assert new in tables and old not in tables


def test_forecasting_runs_on_ten_runs_of_one_setting(run, tmp_path):
    pop = sweep(tmp_path, task=vowels(rules=RENAMED), data=SMALL, replicates=10, **GRID)
    notebook = run("forecasting", population=pop.path)
    assert len(shown(notebook, FIGURE)) == 3 and "Expected OOD accuracy" in said(notebook)


def test_the_audit_asks_the_user_where_no_rule_can_answer(run, own, checkout):
    text = said(run("audit", population=own))
    assert "groups that pass the same test" in text and "There are no answers yet" in text
    assert (checkout / "notebooks/my-audit/audit.html").is_file()


def test_the_audit_ranks_and_repairs_by_the_first_rule(run, own, tmp_path):
    code = f"import sys\nsys.path.append({str(ROOT / 'tests')!r})\nfrom own_tasks import vowels\n"
    code += f"rules = dict(zip({list(RENAMED)}, vowels().rules.values()))\n"
    (tmp_path / "task.py").write_text(f"{code}task = vowels(rules=rules, head_types=[])")
    text = said(run("audit", population=own, task=tmp_path / "task.py"))
    assert "answer of most" in text and "model-labelled" in text


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_base(tmp_path_factory.mktemp("base"))


def test_the_text_notebook_says_when_its_reviews_are_made_up(run, base):
    notebook = run("real-text", pretrained=base)
    assert "made-up reviews" in said(notebook) and len(shown(notebook, FIGURE)) == 1
    assert "accuracy where the cues mislead" in "".join(shown(notebook, "text/html"))


def test_the_text_notebook_retrains_on_a_table_with_three_classes(run, base, checkout, tmp_path):
    table = reviews(150, n_classes=3)
    table.assign(text=table.text.replace("rude|slow|kind|quick", "so", regex=True)).drop_duplicates(
        "text"
    ).to_csv(tmp_path / "mine.csv", index=False)
    text = said(run("real-text", pretrained=base, table=tmp_path / "mine.csv"))
    assert "made-up" not in text
    assert list(checkout.glob("notebooks/my-text/mine-*/without-cue-1/model.safetensors"))


@pytest.mark.parametrize(
    ("name", "population", "reason"),
    [
        ("tour", "untested", "This notebook needs OOD strings"),
        ("rules-heads-ablation", "untested", "This notebook needs OOD strings"),
        ("forecasting", "untested", "This notebook needs OOD strings"),
        ("forecasting", "own", "needs 10 runs; there are 2"),
        ("why-ablation-helps", "own", "needs bracket models"),
    ],
)
def test_one_whose_needs_are_not_met_stops_in_its_first_cell(
    name, population, reason, run, request
):
    with pytest.raises(nbclient.exceptions.CellExecutionError) as stopped:
        run(name, population=request.getfixturevalue(population))
    assert stopped.value.ename == "WorkbenchError" and reason in stopped.value.evalue
    assert "import workbench as wb" in stopped.value.traceback


def test_an_html_export_keeps_its_figures(run, tmp_path, page):
    html, _ = nbconvert.HTMLExporter().from_notebook_node(run("tour"))
    (tmp_path / "export.html").write_text(html)
    page.goto((tmp_path / "export.html").as_uri())
    page.wait_for_function("document.querySelectorAll('.svg-container').length >= 3")
    assert page.locator(".boxlayer .point").count() > 0
