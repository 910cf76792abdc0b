"""How well OOD accuracy is forecast from ID strings."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from workbench import viz
from workbench.forecasting.scores import ForecastScores
from workbench.population.population import Population
from workbench.report.estimates import Estimate, from_row
from workbench.report.plates import Plates, ValueWithCode, draw
from workbench.report.sections.rows import per_run


def _estimates(table: pd.DataFrame, measure: str) -> list[Estimate]:
    """An estimate for each row that has this measure. Its group is "SCHEME: PREDICTOR"."""
    table = table.rename(columns={f"{measure}_low": "ci_low", f"{measure}_high": "ci_high"})
    return [
        from_row(measure, f"{row['scheme']}: {row['predictor']}", row, measure)
        for row in table.dropna(subset=measure).to_dict("records")
    ]


def forecast_plates(pop: Population, scores: ForecastScores, on_fresh: bool) -> Plates:
    """The scores of the forecasters and the baselines, and then each model's forecast."""
    key = "forecast-fresh" if on_fresh else "forecast"
    call = "wb.score_forecasts(pop, test=fresh)" if on_fresh else "wb.score_forecasts(pop)"
    argument = ValueWithCode(call, scores)

    of_all_models = scores.table[scores.table["models"] == "all"]
    for is_held_out, table in of_all_models.groupby("held_out"):
        # There is no AUROC if all models lie on one side of an OOD accuracy of one half.
        measure = "auroc" if table["auroc"].notna().any() else "mae"
        plate = draw(viz.forecast_scores, argument, measure, held_out=bool(is_held_out))
        plate_key = "forecast-held-out" if is_held_out and not on_fresh else key
        yield plate_key, plate.with_estimates(_estimates(table, measure))

    rows = per_run(pop, scores.forecasts, "rule", "ood_accuracy", "forecast", "low", "high")
    yield f"{key}-models", draw(viz.forecast_scatter, argument).with_rows(rows)


class Comparison(NamedTuple):
    """Our forecaster against the best baseline, under one scheme for holding models out."""

    scheme: str
    ours: Estimate
    baseline_name: str
    baseline: Estimate


def against_best_baseline(estimates: list[Estimate], predictor: str) -> Iterator[Comparison]:
    """`predictor` against the best baseline, in each scheme where neither score is withheld.

    Each estimate's group is "SCHEME: PREDICTOR". A baseline is any predictor whose name does not
    start with "ours".
    """
    shown = [estimate for estimate in estimates if not estimate.why_withheld]
    for ours in shown:
        if not ours.group.endswith(f": {predictor}"):
            continue
        scheme = ours.group.removesuffix(f": {predictor}")
        baselines = [
            estimate
            for estimate in shown
            if estimate.group.startswith(f"{scheme}: ") and ": ours" not in estimate.group
        ]
        if baselines:
            best_of = min if ours.measure == "mae" else max
            best = best_of(baselines, key=lambda estimate: estimate.value)
            yield Comparison(scheme, ours, best.group.removeprefix(f"{scheme}: "), best)
