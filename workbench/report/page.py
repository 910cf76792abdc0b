"""Putting the page together."""

import base64
from pathlib import Path

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from workbench import __version__
from workbench.errors import WorkbenchError
from workbench.papers import exhibits as papers
from workbench.papers.findings import findings
from workbench.papers.replication import replicate
from workbench.population.population import Population
from workbench.report import opening
from workbench.report.csv_folder import write_tables
from workbench.report.sections import general_sections, general_tables
from workbench.spreadsheets import to_csv
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.fitting import USUAL_WIDTH
from workbench.viz.tables import readable
from workbench.viz.theme import written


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
    environment.filters |= {"readable": readable, "written": written}
    return environment.get_template("page.html")


def write_report(
    pop: Population,
    out: PathLike = "report.html",
    lstm: Population | None = None,
    csv: PathLike | None = None,
    *,
    fresh: Population | None = None,
) -> pd.DataFrame:
    """Write one HTML file that needs no network, and return the findings in it.

    Any task gets the general sections. The task of the papers gets their claims and figures too;
    for another, the returned table has no rows.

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
    tables, replication = general_tables(pop), replicate(pop, lstm, fresh)
    sections = general_sections(pop, fresh, tables)
    claims = (
        replication.claims.drop(columns=["exhibit", "cited"]) if replication else findings(pop)[:0]
    )
    if replication:
        tables = {"findings": claims, **tables, **papers.tables(pop)}
        if replication.fresh is not None:
            tables["findings_fresh"] = replication.fresh
        if replication.tests_any:
            papers.extend(sections, pop, lstm, tables["rule_clusters"])
    drawn = [
        exhibit for section in sections for exhibit in section.exhibits if not exhibit.why_empty
    ]
    every = tables | {f"figure-{exhibit.key}": exhibit.table for exhibit in drawn}
    files = {f"{name}.csv": to_csv(table).encode() for name, table in every.items()}
    page = _template().render(
        pop=pop,
        fresh=fresh,
        opening=opening,
        version=__version__,
        replication=replication,
        tables=tables,
        sections=sections,
        numbers={exhibit.key: number for number, exhibit in enumerate(drawn, 1)},
        width=USUAL_WIDTH,
        downloads={name: base64.b64encode(content).decode() for name, content in files.items()},
        plotly=get_plotlyjs(),
    )
    write_atomically(Path(out).expanduser(), page.encode(errors="replace"))
    if csv is not None:
        write_tables(Path(csv).expanduser(), files)
    return claims
