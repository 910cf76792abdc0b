"""The explorers as one HTML file, in which the browser runs the models."""

import base64
import gzip
from collections.abc import Iterable
from pathlib import Path

import jinja2
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workbench.analysis.ablation import SCOPES
from workbench.data.examples import Example
from workbench.data.tokens import as_strings
from workbench.errors import WorkbenchError
from workbench.explorers import catalogue, scripts
from workbench.explorers.catalogue import Plain
from workbench.explorers.default_runs import tested_splits, varied_runs
from workbench.explorers.page_content import page_content
from workbench.explorers.panel import RunPanel
from workbench.explorers.scatter import Scatters, columns_of, map_places, places, with_ring
from workbench.population.population import Population
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.attention import example_string
from workbench.viz.saving import path_of
from workbench.viz.theme import INK, written

MAX_BYTES = 10_000_000
"""A page of this size can still be sent by email."""
_DEFAULT_N_RUNS = 6
"""Enough to show each rule with and without its type of head."""
_SQUARE = {"symbol": "square-open", "size": 15, "color": INK, "line": {"width": 1.3}}


def _scatters(pop: Population, split: str) -> dict[str, go.Figure]:
    """The figures of the whole population, by their names in the page's drop-down."""
    figures = {}
    for scope, heads in SCOPES.items():
        figures[f"ablating {heads}"] = Scatters(pop, scope).scatter(split)

    scatters = Scatters(pop)
    if pop.has_ood:
        changes = scatters.scatter(split, x="id_change", y="ood_change")
        figures["ID cost of ablating all heads"] = changes

    titles = columns_of(pop)
    accuracy = f"{split}_accuracy"
    for column in (*pop.measured, *pop.factors):
        if column in pop.runs:
            name = f"{titles[accuracy]} by {titles[column]}"
            figures[name] = scatters.scatter(split, x=column, y=accuracy)

    clusters = map_places(pop)
    if clusters is not None:
        figures["map of OOD outputs"] = scatters.map(clusters)
    return figures


def _with_squares(figure: go.Figure, run_ids: list[str]) -> go.Figure:
    """A copy of the figure, with a square around each of these runs, and then an empty ring."""
    marked = go.Figure(figure).add_scatter(
        **places(figure, run_ids),
        name="in this file",
        mode="markers",
        marker=_SQUARE,
        hoverinfo="skip",
    )
    return with_ring(marked)


def _html(pop: Population, content: Plain, scatters: dict[str, go.Figure], title: str) -> bytes:
    """The bytes of the HTML file, which holds the script and the data, zipped."""
    run_ids = [model["facts"]["run_id"] for model in content["models"]]
    figures = [
        {"name": name, "figure": _with_squares(figure, run_ids)}
        for name, figure in scatters.items()
    ]
    script = scripts.plotly() + scripts.circuitsvis() + scripts.static(*scripts.PAGE)
    payload = {"script": script, "page": content | {"scatters": figures}}
    encoded = to_json_plotly(payload, engine="json").encode()
    zipped = gzip.compress(encoded, compresslevel=6, mtime=0)

    template = jinja2.Template(scripts.static("page.html"), autoescape=True)
    text = template.render(
        title=title,
        task=pop.task,
        rules=[written(rule, pop.task) for rule in pop.task.rules],
        # The rules need not disagree on OOD strings that a user has added.
        opposed=not any(source.added for source in pop.sources),
        count=len(pop),
        carried=len(run_ids),
        setup=content["state"]["setup"],
        css=scripts.static("explorer.css"),
        content=base64.b64encode(zipped).decode(),
    )
    return text.encode(errors="replace")


def _chosen_runs(pop: Population, runs: str | Iterable[str] | None, split: str) -> list[str]:
    if runs is None:
        return varied_runs(pop, _DEFAULT_N_RUNS, split)
    run_ids = as_strings([runs] if isinstance(runs, str) else runs)
    if not run_ids:
        raise WorkbenchError("`runs` is empty: name a run, or leave it out to have some chosen.")
    return list(dict.fromkeys(run_ids))


def _default_title(pop: Population) -> str:
    if pop.has_ood:
        return f"Which rule did each model learn? Task: {pop.task.name}"
    return f"What do the models attend to? Task: {pop.task.name}"


def export_explorer(
    pop: Population,
    path: PathLike = "explorer.html",
    runs: str | Iterable[str] | None = None,
    *,
    string: Example | None = None,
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
        string: The string or pair of texts shown first; by default the task's example.
        title: The page's heading.
    """
    file = path_of(path, "path")
    split = tested_splits(pop, "export_explorer")[-1]  # OOD if there is one, or else ID.
    run_ids = _chosen_runs(pop, runs, split)
    first = pop.select(run_ids[0])
    typed = example_string(first) if string is None else string
    example = catalogue.checked_example(first.task, typed)
    panels = [RunPanel(pop, run_id) for run_id in run_ids]
    scatters = _scatters(pop, split)
    title = title or _default_title(pop)

    html = _html(pop, page_content(pop, panels, example), scatters, title)
    while runs is None and len(html) > MAX_BYTES and len(panels) > 1:
        n_fitting = len(panels) * MAX_BYTES // len(html)
        panels = panels[: max(1, n_fitting)]
        html = _html(pop, page_content(pop, panels, example), scatters, title)

    write_atomically(file, html)
    return file
