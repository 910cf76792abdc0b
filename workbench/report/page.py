"""Putting the page together."""

import base64
from functools import partial

import jinja2
import pandas as pd
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from workbench import __version__, analysis
from workbench.analysis.intervals import shares_seeds
from workbench.analysis.runs import shares_strings
from workbench.data import criteria
from workbench.data.head_types import TYPE_THRESHOLD
from workbench.errors import WorkbenchError
from workbench.papers.figures import FIGURES
from workbench.papers.findings import findings
from workbench.papers.replication import Replication, replicate
from workbench.population.population import Population
from workbench.report import background, estimates, sections
from workbench.report.csv_folder import write_tables
from workbench.report.forecasts import find_scores
from workbench.report.plates import Named, Plate, plain
from workbench.spreadsheets import to_csv
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.layout import USUAL_WIDTH
from workbench.viz.saving import path_of
from workbench.viz.tables import HEADERS, readable
from workbench.viz.theme import HTML_CONFIG, written
from workbench.workers import meanwhile, seldom_collecting

_WORTH_A_CORE = 100
"""Runs. An added OOD set never is, since both processes would measure it."""


def _check(pop: Population, lstm: Population | None, fresh: Population | None) -> None:
    for name, given in {"pop": pop, "lstm": lstm, "fresh": fresh}.items():
        if given is None and name != "pop":
            continue
        if not isinstance(given, Population):
            raise WorkbenchError(f"`{name}` must be a population: open it with wb.load_population.")
        if name != "lstm" and given.architecture != "transformer":
            raise WorkbenchError(
                f"{given.path} holds LSTMs. Give it as --lstm, beside transformers."
            )
        if name == "lstm" and given.architecture != "lstm":
            raise WorkbenchError(f"`lstm` must be a population of LSTMs, but {given.path} is not.")
        if name != "lstm" and not len(given):
            raise WorkbenchError(f"{given.path} has no finished run to report on. {given.remedy}")
        if given.has_ood != pop.has_ood:
            raise WorkbenchError(f"Only one of {pop.path} and {given.path} has an OOD set.")
        if (given.task.symbols, list(given.task.rules)) != (pop.task.symbols, list(pop.task.rules)):
            raise WorkbenchError(
                f"{given.path} is for task {given.task.name!r}, whose symbols or rules are not "
                f"those of {pop.path}."
            )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"readable": readable, "written": written, "plain": plain}
    environment.filters["plotly_json"] = to_json_plotly  # It escapes what could end a script.
    environment.globals |= {"background": background, "estimates": estimates, "sections": sections}
    environment.globals |= {"criteria": criteria, "threshold": TYPE_THRESHOLD, "headers": HEADERS}
    environment.globals |= {"shares_seeds": shares_seeds, "sources": FIGURES}
    environment.globals |= {"version": __version__, "width": USUAL_WIDTH, "config": HTML_CONFIG}
    return environment.get_template("page.html")


@seldom_collecting()
def _slowest(
    pop: Population, lstm: Population | None, fresh: Population | None
) -> tuple[sections.Tables, Replication | None]:
    """The map of models, and the papers' claims."""
    mapped = pop.has_ood and shares_strings(pop)
    tables = {"rule_clusters": analysis.rule_clusters(pop)} if mapped else {}
    return tables, replicate(pop, lstm, fresh) if background.has_own_ood(pop) else None


def _plates(pop: Population, tables: sections.Tables) -> dict[str, Plate]:
    """Every figure that needs no more than `sections.tables`."""
    who = Named("pop", sections.final(pop))
    plates = dict(sections.accuracy(who)) | dict(sections.ablation(who, tables))
    if pop.head_types:
        plates |= sections.heads(who, tables)
    if pop.has_ood:
        plates |= sections.factors(who, tables)
    if "convergence_and_head_emergence" in tables:
        plates |= sections.training(Named("pop", pop), tables)
    return plates


@seldom_collecting()
def write_report(
    pop: Population,
    out: PathLike = "report.html",
    lstm: Population | None = None,
    csv: PathLike | None = None,
    *,
    fresh: Population | None = None,
) -> pd.DataFrame:
    """Write one HTML file that needs no network, and return the findings in it.

    It shows what is known: with no OOD set, ID accuracy, heads and what ablation costs. The papers'
    task, on its own OOD strings, gets their claims and figures too. Otherwise the returned table
    has no rows.

    Args:
        pop: Transformers.
        out: The file to write.
        lstm: The papers' baseline.
        csv: A folder to write every table to. The page offers them as downloads too. Tables that
            an earlier report left there are deleted, and no other file is.
        fresh: More runs of the same task, with other seeds. Each claim is tested on them as well,
            and so is a forecaster that was fitted on `pop`.
    """
    _check(pop, lstm, fresh)
    page, folder = path_of(out, "out"), None if csv is None else path_of(csv, "csv")
    large = len(pop) >= _WORTH_A_CORE and background.has_own_ood(pop)
    with meanwhile(partial(_slowest, pop, lstm, fresh), large) as slowest:
        tables, forecasts = sections.tables(pop), {}
        plates = _plates(pop, tables)
        clusters, replication = slowest()
    tables |= clusters
    if pop.has_ood:
        plates |= sections.behaviour(Named("pop", sections.final(pop)), tables)
    if fresh is not None and "rule-counts" in plates:
        plates["fresh-rule-counts"] = sections.rule_counts(Named("fresh", fresh))
    tests = {"": None} | ({"_fresh": fresh} if fresh else {})
    for end, test in tests.items() if pop.has_ood else ():
        scores, _ = forecasts[end] = find_scores(pop, test)
        if scores:
            tables |= {f"forecast_scores{end}": scores.table, f"forecasts{end}": scores.forecasts}
            who = Named(f"wb.score_forecasts(pop{', test=fresh' * bool(test)})", scores)
            plates |= sections.forecast("forecast" + end.replace("_", "-"), pop, who)
    if replication:
        claims = replication.claims.drop(columns=["exhibit", "cited"])
        tables = {"findings": claims, **tables}
        if replication.fresh is not None:
            tables["findings_fresh"] = replication.fresh
        if shares_strings(pop):
            tables["first_symbol_phases"] = analysis.first_symbol_phases(pop)
        if replication.tests_any:
            plates |= sections.papers(Named("pop", sections.final(pop)), lstm, tables)
    else:
        claims = findings(pop.select([]))[:0]
    drawn = {f"figure-{key}": plate.table for key, plate in plates.items() if not plate.why_empty}
    every = {name: table for name, table in (tables | drawn).items() if len(table)}
    files = {f"{name}.csv": to_csv(table).encode() for name, table in every.items()}
    text = _template().render(
        pop=pop,
        fresh=fresh,
        replication=replication,
        tables=tables,
        plates=plates,
        forecasts=forecasts,
        downloads={name: base64.b64encode(content).decode() for name, content in files.items()},
        plotly=get_plotlyjs(),
    )
    write_atomically(page, text.encode(errors="replace"))
    if folder is not None:
        write_tables(folder, files)
    return claims
