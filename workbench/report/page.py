"""Putting the page together."""

import base64
from dataclasses import dataclass, field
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
from workbench.report import background, estimates
from workbench.report.csv_folder import write_tables
from workbench.report.forecasts import Scoring, find_scores
from workbench.report.plates import Plate, ValueWithCode, plain
from workbench.report.sections.ablation import ablation_plates, mean_changes
from workbench.report.sections.accuracy import id_plates, ood_plates, rule_counts_plate
from workbench.report.sections.factors import factor_plates
from workbench.report.sections.forecast import against_best_baseline, forecast_plates
from workbench.report.sections.heads import head_plates, leading_types
from workbench.report.sections.papers import paper_plates
from workbench.report.sections.training import training_plates
from workbench.report.tables import Tables, analysis_tables, with_final_heads_only
from workbench.spreadsheets import to_csv
from workbench.store.files import write_atomically
from workbench.store.folder import PathLike
from workbench.viz.ablation import stored_modes
from workbench.viz.layout import USUAL_WIDTH
from workbench.viz.saving import path_of
from workbench.viz.tables import HEADERS, readable
from workbench.viz.theme import HTML_CONFIG, written
from workbench.workers import meanwhile, seldom_collecting

_WORTH_A_CORE = 100
"""With this many runs, a second process computes the slowest tables meanwhile."""


@dataclass
class _Contents:
    """Everything that the templates show."""

    pop: Population
    fresh: Population | None
    tables: Tables
    plates: dict[str, Plate] = field(default_factory=dict)
    forecasts: dict[str, Scoring] = field(default_factory=dict)
    """The scores within the population, as `own`, and those on the fresh runs, as `fresh`."""
    replication: Replication | None = None


def _check_population(name: str, population: Population) -> None:
    """Refuse an argument of `write_report` that is not the kind of population it should be."""
    if not isinstance(population, Population):
        raise WorkbenchError(f"`{name}` must be a population: open it with wb.load_population.")
    path = population.path
    if name == "lstm":
        if population.architecture != "lstm":
            raise WorkbenchError(f"`lstm` must be a population of LSTMs, but {path} is not.")
    elif population.architecture != "transformer":
        raise WorkbenchError(f"{path} holds LSTMs. Give it as --lstm, beside transformers.")
    elif not len(population):
        raise WorkbenchError(f"{path} has no finished run to report on. {population.remedy}")


def _check_comparable(pop: Population, other: Population) -> None:
    """Refuse two populations that differ in symbols, in rules, or in having an OOD set."""
    if other.has_ood != pop.has_ood:
        raise WorkbenchError(f"Only one of {pop.path} and {other.path} has an OOD set.")
    if other.task.symbols != pop.task.symbols or list(other.task.rules) != list(pop.task.rules):
        raise WorkbenchError(
            f"{other.path} is for task {other.task.name!r}, whose symbols or rules are not "
            f"those of {pop.path}."
        )


def _check_populations(pop: Population, lstm: Population | None, fresh: Population | None) -> None:
    _check_population("pop", pop)
    for name, other in {"lstm": lstm, "fresh": fresh}.items():
        if other is not None:
            _check_population(name, other)
            _check_comparable(pop, other)


@seldom_collecting()
def _map_and_claims(
    pop: Population, lstm: Population | None, fresh: Population | None
) -> tuple[Tables, Replication | None]:
    """The two slowest parts: the table behind the map of models, and the papers' claims.

    Without a map, the tables are empty. Where the claims do not apply, the replication is None.
    """
    tables = {}
    if pop.has_ood and shares_strings(pop):
        tables["rule_clusters"] = analysis.rule_clusters(pop)
    replication = replicate(pop, lstm, fresh) if background.has_own_ood(pop) else None
    return tables, replication


def _add_general_plates(contents: _Contents) -> None:
    """Draw every figure that needs no more than `analysis_tables`."""
    pop = contents.pop
    runs = ValueWithCode("pop", with_final_heads_only(pop))
    contents.plates.update(id_plates(runs))
    contents.plates.update(ablation_plates(runs, contents.tables))
    if pop.head_types:
        contents.plates.update(head_plates(runs, contents.tables))
    if pop.has_ood:
        contents.plates.update(factor_plates(runs, contents.tables))
    if "convergence_and_head_emergence" in contents.tables:  # OOD accuracy has a history.
        contents.plates.update(training_plates(ValueWithCode("pop", pop), contents.tables))


def _add_ood_plates(contents: _Contents) -> None:
    """Draw the figures of OOD accuracy. The map's table, if any, must be in `contents` by now."""
    runs = ValueWithCode("pop", with_final_heads_only(contents.pop))
    contents.plates.update(ood_plates(runs, contents.tables))
    if contents.fresh is not None and "rule-counts" in contents.plates:
        contents.plates["fresh-rule-counts"] = rule_counts_plate(
            ValueWithCode("fresh", contents.fresh)
        )


def _add_forecasts(contents: _Contents, test: Population | None) -> None:
    """Add the forecast scores on `test`; or, if that is None, the scores within the population."""
    on_fresh = test is not None
    scoring = find_scores(contents.pop, test)
    contents.forecasts["fresh" if on_fresh else "own"] = scoring
    if scoring.scores:
        suffix = "_fresh" if on_fresh else ""
        contents.tables[f"forecast_scores{suffix}"] = scoring.scores.table
        contents.tables[f"forecasts{suffix}"] = scoring.scores.forecasts
        contents.plates.update(forecast_plates(contents.pop, scoring.scores, on_fresh))


def _add_replication(
    contents: _Contents, replication: Replication, lstm: Population | None
) -> None:
    """Add the papers' claims as the first table, and their figures if any claim is testable."""
    pop = contents.pop
    contents.replication = replication
    claims = replication.claims.drop(columns=["exhibit", "cited"])
    contents.tables = {"findings": claims, **contents.tables}
    if replication.fresh is not None:
        contents.tables["findings_fresh"] = replication.fresh
    if shares_strings(pop):
        contents.tables["first_symbol_phases"] = analysis.first_symbol_phases(pop)
    if replication.tests_any:
        runs = ValueWithCode("pop", with_final_heads_only(pop))
        contents.plates.update(paper_plates(runs, lstm, contents.tables))


def _gather(pop: Population, lstm: Population | None, fresh: Population | None) -> _Contents:
    """Compute every table, and draw every figure."""
    # An added OOD set is never worth a second process, since each process would measure the set.
    in_parallel = len(pop) >= _WORTH_A_CORE and background.has_own_ood(pop)
    with meanwhile(partial(_map_and_claims, pop, lstm, fresh), in_parallel) as wait_for_result:
        contents = _Contents(pop, fresh, analysis_tables(pop))
        _add_general_plates(contents)
        map_tables, replication = wait_for_result()
    contents.tables |= map_tables
    if pop.has_ood:
        _add_ood_plates(contents)
        _add_forecasts(contents, test=None)
        if fresh is not None:
            _add_forecasts(contents, test=fresh)
    if replication:
        _add_replication(contents, replication, lstm)
    return contents


def _csv_files(contents: _Contents) -> dict[str, bytes]:
    """The report's tables and the table of each drawn figure, by file name, if they have rows."""
    tables = dict(contents.tables)
    for key, plate in contents.plates.items():
        if not plate.why_empty:
            tables[f"figure-{key}"] = plate.table
    return {f"{name}.csv": to_csv(table).encode() for name, table in tables.items() if len(table)}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "plain": plain,
        "plotly_json": to_json_plotly,  # It escapes what could end a script.
        "readable": readable,
        "written": written,
    }
    environment.globals |= {
        "against_best_baseline": against_best_baseline,
        "background": background,
        "config": HTML_CONFIG,
        "criteria": criteria,
        "estimates": estimates,
        "headers": HEADERS,
        "leading_types": leading_types,
        "mean_changes": mean_changes,
        "paper_figures": FIGURES,
        "shares_seeds": shares_seeds,
        "stored_modes": stored_modes,
        "threshold": TYPE_THRESHOLD,
        "version": __version__,
        "width": USUAL_WIDTH,
    }
    return environment.get_template("page.html")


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

    The page shows what is known: with no OOD set, only ID accuracy, heads and what ablation costs.
    The papers' task, on its own OOD strings, gets the papers' claims and figures too. For any other
    population, the returned table has no rows.

    Args:
        pop: Transformers.
        out: The file to write.
        lstm: The papers' baseline.
        csv: A folder to write every table to. The page offers them as downloads too. Files of the
            same names are overwritten, and an earlier report's other tables are deleted unless they
            have been edited.
        fresh: More runs of the same task, with other seeds. Each claim is tested on them as well,
            and so is a forecaster that was fitted on `pop`, if its scores are cached or quick.
    """
    _check_populations(pop, lstm, fresh)
    page_path = path_of(out, name="out")
    csv_folder = None if csv is None else path_of(csv, name="csv")

    contents = _gather(pop, lstm, fresh)
    files = _csv_files(contents)
    downloads = {name: base64.b64encode(content).decode() for name, content in files.items()}
    page = _template().render(**vars(contents), downloads=downloads, plotly=get_plotlyjs())
    write_atomically(page_path, page.encode(errors="replace"))
    if csv_folder is not None:
        write_tables(csv_folder, files)

    if contents.replication:
        return contents.tables["findings"]
    return findings(pop.select([]))[:0]  # The same columns, and no rows.
