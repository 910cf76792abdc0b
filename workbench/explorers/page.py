"""The explorers as one HTML file, in which the browser runs the models."""

import base64
import gzip
from collections.abc import Iterable
from pathlib import Path

import jinja2
import numpy as np
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workbench.analysis.ablation import SCOPES
from workbench.data.pieces import Pieces
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import tested_splits, varied_runs
from workbench.explorers.panel import LARGE, RunPanel, packed, spaced
from workbench.explorers.scatter import Scatters, columns_of, map_places, places, with_ring
from workbench.population.population import Population
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.attention import example_string
from workbench.viz.dynamics import training_curve
from workbench.viz.theme import INK, written

MOST_BYTES, USUAL_COUNT = 10_000_000, 6
STORED_STRINGS = 12
"""Of each split, where the browser cannot run the models."""
_MOST_MEAN_POSITIONS = 128
"""Mean patterns grow with the square of the length, so longer tasks go without mean ablation."""
_SQUARE = {"symbol": "square-open", "size": 15, "color": INK, "line": {"width": 1.3}}
_RUNNING = ("transformer.js", "page_model.js", "local_model.js", "page.js")


def _scatters(pop: Population, split: str) -> dict[str, go.Figure]:
    found = {f"ablating {text}": Scatters(pop, s).scatter(split) for s, text in SCOPES.items()}
    scatters, titles, y = Scatters(pop), columns_of(pop), f"{split}_accuracy"
    if pop.has_ood:
        found["ID cost of ablating all heads"] = scatters.scatter(split, "id_change", "ood_change")
    for column in [name for name in (*pop.measured, *pop.factors) if name in pop.runs]:
        found[f"{titles[y]} by {titles[column]}"] = scatters.scatter(split, column, y)
    if (clusters := map_places(pop)) is not None:
        found["map of OOD outputs"] = scatters.map(clusters)
    return found


def _marked(figure: go.Figure, run_ids: list[str]) -> go.Figure:
    look = {"mode": "markers", "marker": _SQUARE, "hoverinfo": "skip"}
    marked = go.Figure(figure).add_scatter(name="in this file", **places(figure, run_ids), **look)
    return with_ring(marked)


def _running(pop: Population, panel: RunPanel, with_means: bool) -> Plain:
    """What the browser needs to run a model, and the ablations that it need not compute."""
    cfg, facts = panel.model.cfg, panel.facts
    tables = panel.means("mean").tables(cfg.n_ctx) if with_means else ()
    network = {
        "weights": {name: packed(array.detach()) for name, array in panel.model.named_parameters()},
        "means": dict(zip(("symbols", "eos"), map(packed, tables), strict=False)),
        **{"layers": cfg.n_layers, "heads": cfg.n_heads, "positions": cfg.n_ctx, "eps": cfg.eps},
    }
    whole = all(sample["count"] == sample["of"] for sample in facts["sample"].values())
    rows = pop.select(facts["run_id"]).ablations.to_dict("records") if whole else []
    stored = {
        f"{r['mode']} {r['heads']}": {s: r[f"{s}_accuracy"] for s in panel.tests} for r in rows
    }
    possible = np.linspace(0, 1, len(panel.tests["id"]) + 1)
    least_kept = float(possible[~panel.loses_task(possible)].min(initial=2)) - 1e-9
    return {"network": network, "ablations": stored, "least_kept": least_kept}


def _content(pop: Population, panels: list[RunPanel], string: str) -> Plain:
    """The models, and what the task's code says of their strings, since a browser cannot run it."""
    alphabet, splits = panels[0].task.alphabet, tuple(panels[0].tests)
    running = not alphabet.from_hub and all(panel.size <= LARGE for panel in panels)
    setup = catalogue.setup(panels[0].task, [], splits)
    setup["typing"] = running and not isinstance(alphabet, Pieces)
    if max(panel.model.cfg.n_ctx for panel in panels) > _MOST_MEAN_POSITIONS:
        setup["modes"].remove("mean")
    setup["modes"] *= running
    models, known = list[Plain](), dict[str, Plain]()
    for panel in panels:
        tests = {
            split: test if running else test.take(spaced(len(test), STORED_STRINGS))
            for split, test in panel.tests.items()
        }
        strings = [text for test in tests.values() for text in test]
        for text in [text for text in (string, *strings) if text not in known]:
            known[text] = catalogue.reading(panel.task, text) | {"label": panel.labels.get(text)}
            row = panel.task.alphabet.encode([text])[0]
            known[text]["tokens"] = row[1 : len(known[text]["symbols"]) + 1].tolist()
        wrong = set(panel.examples["misjudged"])
        model = {
            "facts": panel.facts | {"checkpoints": []},
            "tests": {
                n: {"strings": t.strings, "targets": t.targets.tolist()} for n, t in tests.items()
            },
            "misjudged": [text for text in strings if text in wrong],
            "curve": training_curve(pop, panel.facts["run_id"]),
        }
        models.append(model | (_running(pop, panel, "mean" in setup["modes"]) if running else {}))
    for panel, model in zip(panels, models * (not running), strict=False):
        model["views"] = [
            (text, panel.view(text, [], "uniform") | {"patterns": None}) for text in known
        ]
    runs, _ = catalogue.runs_and_filters(pop.select(p.facts["run_id"] for p in panels), splits)
    return {
        "state": {"setup": setup, "catalogue": runs, "string": string},
        "symbols": alphabet.symbols if setup["typing"] else None,
        "models": models,
        "known": list(known.values()),
        "worker": scripts.static("transformer.js", "accuracy_worker.js"),
    }


def _html(pop: Population, page: Plain, scatters: dict[str, go.Figure], title: str) -> bytes:
    run_ids = [model["facts"]["run_id"] for model in page["models"]]
    page["scatters"] = [{"name": n, "figure": _marked(f, run_ids)} for n, f in scatters.items()]
    ours = scripts.static("dom.js", "libraries.js", "plot.js", *scripts.ATTENTION, *_RUNNING)
    content = {"script": scripts.plotly() + scripts.circuitsvis() + ours, "page": page}
    zipped = gzip.compress(to_json_plotly(content, engine="json").encode(), 6, mtime=0)
    text = jinja2.Template(scripts.static("page.html"), autoescape=True).render(
        title=title,
        task=pop.task,
        rules=[written(rule, pop.task) for rule in pop.task.rules],
        opposed=not any(source.added for source in pop.sources),
        count=len(pop),
        carried=len(run_ids),
        setup=page["state"]["setup"],
        css=scripts.static("explorer.css"),
        content=base64.b64encode(zipped).decode(),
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

    It shows the whole population's scatter, and carries a few models, which the browser runs. Of
    pretrained or large models, it carries the attention on a few stored strings instead.

    Args:
        pop: Transformers.
        path: The file to write.
        runs: The ids of the models to carry. The page opens on the first. By default up to six
            that differ in rule and head types, and fewer if the file would pass 10 MB.
        string: The string shown first; by default the task's example.
        title: The page's heading.
    """
    split = tested_splits(pop, "export_explorer")[-1]
    chosen = varied_runs(pop, USUAL_COUNT, split) if runs is None else runs
    run_ids = list(dict.fromkeys(as_strings([chosen] if isinstance(chosen, str) else chosen)))
    if not run_ids:
        raise WorkbenchError("`runs` is empty: name a run, or leave it out to have some chosen.")
    first = pop.select(run_ids[0])
    string = catalogue.readable(first.task, example_string(first) if string is None else string)
    panels, scatters = [RunPanel(pop, run_id) for run_id in run_ids], _scatters(pop, split)
    question = (
        "Which rule did each model learn?" if pop.has_ood else "What do the models attend to?"
    )
    title = title or f"{question} Task: {pop.task.name}"
    while len(content := _html(pop, _content(pop, panels, string), scatters, title)) > MOST_BYTES:
        if runs is not None or len(panels) == 1:
            break
        del panels[max(1, len(panels) * MOST_BYTES // len(content)) :]
    write_atomically(path := Path(path).expanduser(), content)
    return path
