"""The explorers as one HTML file, in which the browser runs the models."""

import base64
import gzip
import warnings
from collections.abc import Iterable
from pathlib import Path

import jinja2
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workbench.analysis.ablation import SCOPES
from workbench.analysis.runs import shares_strings
from workbench.data.dataset import EVAL_SPLITS
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError, WorkbenchWarning
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import varied_runs
from workbench.explorers.page_model import MOST_STRINGS, carried, tests_of
from workbench.explorers.scatter import columns_of, places, scatter, with_ring
from workbench.population.population import Population
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.attention import example_string
from workbench.viz.dynamics import training_curve
from workbench.viz.rules import rule_map
from workbench.viz.theme import INK, written

MOST_BYTES, USUAL_COUNT = 10_000_000, 6
_MOST_MEAN_POSITIONS = 128
"""Mean patterns grow with the square of the length, so longer tasks go without mean ablation."""
_SQUARE = {"symbol": "square-open", "size": 15, "color": INK, "line": {"width": 1.3}}
_RUNNING = ("transformer.js", "page_model.js", "local_model.js", "page.js")


def _drawn(figure: go.Figure) -> Plain:
    return {"data": list(figure.data), "layout": figure.layout}


def _scatters(pop: Population) -> dict[str, go.Figure]:
    found = {f"ablating {text}": scatter(pop, scope) for scope, text in SCOPES.items()}
    found["ID cost of ablating all heads"] = scatter(pop, x="id_change", y="ood_change")
    titles = columns_of(pop)
    for column in [name for name in (*pop.measured, *pop.factors) if name in pop.runs]:
        found[f"OOD accuracy by {titles[column]}"] = scatter(pop, x=column, y="ood_accuracy")
    if len(pop) >= 4 and shares_strings(pop):
        found["map of OOD outputs"] = rule_map(pop)
    return found


def _marked(figure: go.Figure, run_ids: list[str]) -> Plain:
    look = {"mode": "markers", "marker": _SQUARE, "hoverinfo": "skip"}
    marked = go.Figure(figure).add_scatter(name="in this file", **places(figure, run_ids), **look)
    return _drawn(with_ring(marked))


def _known(pop: Population, run_id: str, strings: Iterable[str]) -> dict[str, Plain]:
    """What the task's code says of these strings, since the browser cannot run it."""
    task, found = pop.member(run_id).source.task, {}
    for string in strings:
        said, note = catalogue.answers(task, string)
        marks = (catalogue.marks_of(head_type, task, string) for head_type in task.head_types)
        texts = [None if m is None else "".join("01"[b] for b in m.tolist()) for m in marks]
        if not note:
            found[string] = {
                "says": said,
                "marks": texts,
                "profile": catalogue.profile_of(task, string),
            }
    return found


def _page(pop: Population, models: list[Plain], scatters: Plain, string: str) -> Plain:
    task, run_ids = pop.task, [model["facts"]["run_id"] for model in models]
    tests, known = dict[str, Plain](), dict[str, Plain]()
    for run_id, model in zip(run_ids, models, strict=True):
        data = pop.member(run_id).source.data
        if (key := pop.member(run_id).source.manifest.data_fingerprint) not in tests:
            tests[key] = tests_of(data)
            strings = [s for split in EVAL_SPLITS for s in tests[key][split]["strings"]]
            known |= _known(pop, run_id, [string, *strings])
        model["tests"] = list(tests).index(key)
    runs, _ = catalogue.runs_and_filters(pop.select(run_ids))
    setup = catalogue.setup(task, [], has_data=True)
    if "means" not in models[0]["network"]:
        setup["modes"].remove("mean")
    alphabet = task.alphabet
    return {
        "state": {"setup": setup, "catalogue": runs, "string": string},
        "opening": run_ids[:1],
        "alphabet": {"symbols": alphabet.symbols, "words": alphabet.words, "unit": alphabet.unit},
        "rules": [catalogue.named(rule, task) for rule in task.listed_rules],
        "types": [
            catalogue.named(t.name, task) | {"either_way": t.either_way} for t in task.head_types
        ],
        "models": models,
        "tests": list(tests.values()),
        "known": list(known.items()),
        "scatters": [{"name": n, "figure": _marked(f, run_ids)} for n, f in scatters.items()],
        "worker": scripts.static("transformer.js", "accuracy_worker.js"),
    }


def _html(pop: Population, page: Plain, title: str) -> bytes:
    ours = scripts.static("dom.js", "libraries.js", "plot.js", *scripts.ATTENTION, *_RUNNING)
    content = {"script": scripts.plotly() + scripts.circuitsvis() + ours, "page": page}
    packed = gzip.compress(to_json_plotly(content, engine="json").encode(), 6, mtime=0)
    sizes = (len(source.data[split]) for source in pop.sources for split in EVAL_SPLITS)
    text = jinja2.Template(scripts.static("page.html"), autoescape=True).render(
        title=title,
        task=pop.task,
        first=written(pop.task.first_rule, pop.task),
        second=written(pop.task.second_rule, pop.task),
        count=len(pop),
        carried=len(page["models"]),
        sampled=f"{MOST_STRINGS:,}" * (max(sizes) > MOST_STRINGS),
        css=scripts.static("explorer.css"),
        content=base64.b64encode(packed).decode(),
    )
    return text.encode(errors="replace")


def export_explorer(
    pop: Population,
    path: PathLike = "explorer.html",
    runs: str | Iterable[str] | None = None,
    *,
    string: str | None = None,
    title: str | None = None,
) -> Path:
    """Write one HTML file that needs neither Python nor a network, and return its path.

    It shows the whole population's scatter, and carries a few models, which the browser runs.

    Args:
        pop: Transformers.
        path: The file to write.
        runs: The ids of the models to carry. The page opens on the first. By default up to six
            that differ in rule and head types, and fewer if the file would pass 10 MB.
        string: The string shown first; by default the task's example.
        title: The page's heading.
    """
    if not isinstance(pop, Population):
        raise WorkbenchError(f"export_explorer needs a population, not {type(pop).__name__}.")
    pop.require_attention("The explorer")
    if not len(pop):
        raise WorkbenchError("There is no run to explore: the population is empty.")
    chosen = varied_runs(pop, USUAL_COUNT) if runs is None else runs
    run_ids = list(dict.fromkeys(as_strings([chosen] if isinstance(chosen, str) else chosen)))
    if not run_ids:
        raise WorkbenchError("`runs` is empty: name a run, or leave it out to have some chosen.")
    longest = max(source.task.alphabet.n_ctx for source in pop.select(run_ids).sources)
    first = pop.select(run_ids[0])
    string = first.task.alphabet.tidy(example_string(first) if string is None else string)
    if fault := first.task.alphabet.fault_in(string):
        raise WorkbenchError(f"The string {fault}.")
    models = [
        carried(pop, run_id, longest <= _MOST_MEAN_POSITIONS)
        | {"curve": _drawn(training_curve(pop, run_id))}
        for run_id in run_ids
    ]
    scatters, title = (
        _scatters(pop),
        title or f"Which rule did each model learn? Task: {pop.task.name}",
    )
    while len(content := _html(pop, _page(pop, models, scatters, string), title)) > MOST_BYTES:
        if runs is not None:
            break
        if len(models) == 1:
            message = f"The page takes {len(content) / 1e6:.0f} MB, even with one model."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
            break
        del models[max(1, len(models) * MOST_BYTES // len(content)) :]
    write_atomically(path := Path(path).expanduser(), content)
    return path
