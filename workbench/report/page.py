"""Putting the page together."""

import base64
from pathlib import Path

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from workbench import __version__
from workbench.errors import WorkbenchError
from workbench.forecast.scoring import cached_scores
from workbench.papers.findings import findings
from workbench.population.files import write_atomically
from workbench.population.population import Population
from workbench.population.store import PathLike
from workbench.report.sections import sections
from workbench.report.tables import report_tables
from workbench.spreadsheets import to_csv


def _number(value: float, form: str = "{:.2f}") -> str:
    return "n/a" if pd.isna(value) else form.format(value)


def write_report(
    pop: Population,
    out: PathLike = "report.html",
    lstm: Population | None = None,
    csv: PathLike | None = None,
) -> pd.DataFrame:
    """Write one HTML file that needs no network, and return the findings in it.

    Args:
        pop: Transformers.
        out: The file to write.
        lstm: The baseline.
        csv: A folder to write every table to. The page offers them as downloads too.
    """
    if pop.recipe.architecture != "transformer":
        raise WorkbenchError(f"{pop.path} holds LSTMs. Give it as --lstm, beside transformers.")
    if not len(pop):
        raise WorkbenchError(f"{pop.path} has no finished run to report on. {pop.remedy}")
    claims = findings(pop, lstm)
    tables = report_tables(pop, claims)
    try:
        scores = cached_scores(pop)
    except WorkbenchError:  # The training set is too small to forecast from.
        scores = None
    if scores:
        tables |= {"forecast_scores": scores.table, "forecasts": scores.forecasts}
    files = {f"{name}.csv": to_csv(table).encode() for name, table in tables.items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = _number
    page = environment.get_template("page.html").render(
        pop=pop,
        name=pop.path.resolve().name,
        version=__version__,
        claims=claims,
        tables=tables,
        sections=list(sections(pop, lstm, tables, scores)),
        downloads={name: base64.b64encode(content).decode() for name, content in files.items()},
        plotly=get_plotlyjs(),
    )
    write_atomically(Path(out).expanduser(), page.encode(errors="replace"))
    if csv is not None:
        for name, content in files.items():
            write_atomically(Path(csv).expanduser() / name, content)
    return claims
