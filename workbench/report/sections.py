"""The report's figures, each with a sentence computed from the data."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import plotly.graph_objects as go

from workbench import viz
from workbench.analysis import ID_TYPED, OOD_TYPED, WORKSHOP
from workbench.forecast.scoring import ForecastScores
from workbench.population.population import Population
from workbench.report import sentences


@dataclass(frozen=True)
class Exhibit:
    source: str
    """The figure of the papers that it redraws; empty if it goes beyond them."""
    figure: go.Figure
    sentence: str


def sections(
    pop: Population,
    lstm: Population | None,
    tables: dict[str, pd.DataFrame],
    scores: ForecastScores | None,
) -> Iterator[tuple[str, list[Exhibit]]]:
    claims, deep = tables["findings"].set_index("key"), pop.query("n_layers > 1")
    clusters, sweep = tables["rule_clusters"], tables["threshold_sweep"]

    def said(*keys: str) -> str:
        return " ".join(
            f"{claims.claim[key]}? {sentences.verdict(claims.loc[key])}" for key in keys
        )

    def by_type(source: str, sentence: str, **options: object) -> Exhibit:
        return Exhibit(source, viz.accuracy_by_head_type(deep, **options), sentence)  # type: ignore[arg-type]

    shallow = pop.query("n_layers == 1 and weight_decay == 0")
    workshop_types = ["violation", "non_violation"]
    yield (
        "Which rule",
        [
            Exhibit("2a", viz.rule_map(pop, "rule", clusters), said("clusters")),
            Exhibit("9", viz.rule_map(pop, "n_layers", clusters), sentences.depths(pop)),
            Exhibit(
                "2b",
                viz.accuracy_by_factor(pop),
                said("decay_shifts_accuracy", "shallow_decay_counts"),
            ),
            Exhibit("7", viz.accuracy_by_factor(pop, "n_heads"), said("head_count_does_not")),
            Exhibit("8", viz.accuracy_histograms(pop), said("nested_needs_depth")),
            Exhibit(
                "6",
                viz.accuracy_by_architecture(pop, lstm),
                said("perfect_count_is_shallow", "lstms_lean_nested"),
            ),
            Exhibit("10", viz.seed_ranges(pop), said("seeds_matter_equally")),
        ],
    )
    yield (
        "Training",
        [
            Exhibit("3", viz.training_heatmap(shallow), sentences.phases(shallow)),
            Exhibit(
                "12",
                viz.training_heatmap(pop),
                said("pass_through_first_symbol", "deep_lookalikes"),
            ),
            Exhibit("11", viz.convergence(pop), said("all_converge", "nested_settles_later")),
            Exhibit("", viz.head_emergence(pop), sentences.emergence(pop)),
        ],
    )
    yield (
        "Head types",
        [
            Exhibit("4a, W1", viz.head_examples(pop), sentences.census(pop, WORKSHOP)),
            by_type("4b", sentences.medians(deep, ID_TYPED, ["hierarchical"])),
            by_type("15", said("id_heads_predict"), by=["n_layers"]),
            by_type("16", sentences.within_settings(deep), by=["n_layers", "weight_decay"]),
            by_type(
                "14",
                sentences.medians(deep, OOD_TYPED, ["violation", "twin_matching"])
                + f" {said('ood_heads_predict')}",
                types=["violation", "twin_matching"],
                convention=OOD_TYPED,
            ),
            by_type(
                "W2",
                sentences.medians(deep, WORKSHOP, workshop_types),
                types=workshop_types,
                convention=WORKSHOP,
            ),
            Exhibit("13", viz.head_census(deep), said("decay_promotes_twins")),
            Exhibit(
                "W4",
                viz.head_census(deep, [*workshop_types, "open", "close"], WORKSHOP),
                sentences.census(deep, WORKSHOP),
            ),
            *(
                Exhibit(
                    "",
                    viz.threshold_curves(pop, split=s, sweep=sweep),
                    sentences.thresholds(sweep, s),
                )
                for s in ("id", "ood")
            ),
        ],
    )
    yield (
        "Ablation",
        [
            Exhibit(
                "5",
                viz.ablation_scatter(pop),
                said("ablation_hurts_violation", "ablation_helps_twins"),
            ),
            Exhibit(
                "W3",
                viz.ablation_scatter(pop, "last_layer", convention=WORKSHOP, types=workshop_types),
                sentences.changes(pop, WORKSHOP, "last_layer"),
            ),
            Exhibit("17", viz.ablation_scatter(pop, "strongest"), said("single_head_agrees")),
            Exhibit(
                "18",
                viz.ablation_changes(pop, ID_TYPED),
                f"{sentences.changes(pop, ID_TYPED)} {said('ablation_hurts_id_typed')}",
            ),
            Exhibit("19", viz.ablation_changes(pop, OOD_TYPED), said("id_barely_moves")),
            Exhibit("", viz.effect_scatter(pop), said("effects_correlate_weakly")),
            Exhibit("", viz.targeted_ablation(pop), sentences.targeted(tables["targeted_summary"])),
            Exhibit("", viz.ablation_modes(pop), sentences.modes(pop)),
        ],
    )
    yield "Forecast", list(_forecast(scores)) if scores else []


def _forecast(scores: ForecastScores) -> Iterator[Exhibit]:
    for held_out in scores.table["held_out"].unique():
        figure = viz.forecast_scores(scores, held_out=held_out)
        yield Exhibit("", figure, sentences.forecast_scores(scores.table, held_out))
    yield Exhibit("", viz.forecast_scatter(scores), sentences.forecast_errors(scores.forecasts))
