"""What decides OOD accuracy: the settings, the user's own columns, and the seeds."""

import pandas as pd

from workbench import analysis, viz
from workbench.report.estimates import from_row, means
from workbench.report.plates import Plate, Plates, ValueWithCode, draw, precomputed
from workbench.report.sections.rows import grouped
from workbench.report.tables import Tables
from workbench.viz.factors import lines_for
from workbench.viz.theme import COLUMN_TITLES

_DRAWN_AS_SWARMS = ("weight_decay", "n_heads", "source")
"""These get a swarm of dots for each value. Any other setting gets a line through its values."""


def correlation_plate(runs: ValueWithCode, column: str) -> Plate:
    """A column against OOD accuracy, over all runs and within settings."""
    rows = analysis.against_ood(runs.value, column).to_dict("records")
    estimates = [from_row("spearman", row["scope"], row, "spearman") for row in rows]
    return draw(viz.against_ood, runs, column).with_estimates(estimates)


def _swarm_plate(runs: ValueWithCode, column: str) -> Plate:
    pop = runs.value
    estimates = means(pop, "ood_accuracy", grouped(pop, ["n_layers", column]))
    return draw(viz.accuracy_by_factor, runs, column).with_estimates(estimates)


def _line_plate(runs: ValueWithCode, column: str) -> Plate:
    pop = runs.value
    estimates = means(pop, "ood_accuracy", grouped(pop, [*lines_for(pop, column), column]))
    return draw(viz.accuracy_against, runs, column).with_estimates(estimates)


def _effects_plate(runs: ValueWithCode) -> Plate:
    effects = analysis.factor_effects(runs.value)
    estimates = []
    for row in effects.to_dict("records"):
        title = COLUMN_TITLES.get(row["factor"], row["factor"])
        comparison = f"{title}, {row['high']} against {row['low']}"
        estimates.append(from_row("rank_biserial", comparison, row, "rank_biserial"))
    return draw(viz.factor_effects, runs, effects=precomputed(effects)).with_estimates(estimates)


def _setting_plates(runs: ValueWithCode) -> Plates:
    """OOD accuracy by each setting that varies, and by the `source` of joined folders."""
    pop = runs.value
    # Each figure divides the runs by depth, so depth gets a figure only if nothing else varies.
    names = [name for name in pop.factors if name != "n_layers"] or pop.factors
    if "source" in pop.runs and "source" not in pop.measured:
        names = [*names, "source"]
    for name in names:
        plate_of = _swarm_plate if name in _DRAWN_AS_SWARMS else _line_plate
        yield f"by-{name}", plate_of(runs, name)


def _own_column_plates(runs: ValueWithCode) -> Plates:
    """OOD accuracy against each of the user's columns: a correlation for numbers, else swarms."""
    pop = runs.value
    columns = [name for name in pop.measured if name in pop.runs]
    for number, column in enumerate(columns, 1):
        if not pd.api.types.is_numeric_dtype(pop.runs[column]):
            yield f"by-column-{number}", _swarm_plate(runs, column)
            continue
        yield f"column-{number}", correlation_plate(runs, column)
        if not pop.factors:  # With no grid, such a column stands in for one.
            yield f"by-column-{number}", _line_plate(runs, column)


def factor_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    yield "factor-effects", _effects_plate(runs)
    yield from _setting_plates(runs)
    yield from _own_column_plates(runs)
    triples = tables["seed_ranges"]
    rows = triples.replace({"varied": COLUMN_TITLES})
    yield "seed-ranges", draw(viz.seed_ranges, runs, triples=precomputed(triples)).with_rows(rows)
