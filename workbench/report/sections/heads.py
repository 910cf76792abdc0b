"""Which models have which types of head, and whether that goes with OOD accuracy."""

from collections.abc import Sequence

import pandas as pd

from workbench import analysis, viz
from workbench.analysis import ID_TYPED, Convention
from workbench.analysis.ablation import usual_convention
from workbench.analysis.heads import scored_types
from workbench.analysis.thresholds import min_layers_to_compare
from workbench.population.population import Population
from workbench.report.estimates import means
from workbench.report.plates import Plate, Plates, ValueWithCode, draw, precomputed
from workbench.report.sections.factors import correlation_plate
from workbench.report.sections.rows import Groups, grouped, with_labels
from workbench.report.tables import Tables
from workbench.viz.heads import usual_types
from workbench.viz.levels import main_factor
from workbench.viz.theme import written


def accuracy_by_type_plate(
    runs: ValueWithCode, types: list[str], convention: Convention, by: Sequence[str] = ()
) -> Plate:
    """OOD accuracy with and without a head of each type, in a panel for each value of `by`."""
    pop = runs.value
    groups: Groups = {}
    for panel, rows in grouped(pop, by, analysis.head_presence(pop, convention)).items():
        for name in types:
            head = f"{written(name, pop.task)} head"
            if by:
                head += f" ({panel})"
            groups[f"no {head}"] = rows[~rows[name]]
            groups[f"with {head}"] = rows[rows[name]]
    if by:  # An empty `by` would only clutter the printed call.
        plate = draw(viz.accuracy_by_head_type, runs, types, convention, list(by))
    else:
        plate = draw(viz.accuracy_by_head_type, runs, types, convention)
    return plate.with_estimates(means(pop, "ood_accuracy", groups))


def census_plate(runs: ValueWithCode, types: list[str], convention: Convention) -> Plate:
    """How many models have a head of each type."""
    pop = runs.value
    census = analysis.head_census(pop, convention, main_factor(pop))
    rows = census[census["head_type"].isin(types)].drop(columns="share")
    return draw(viz.head_census, runs, types, convention).with_rows(with_labels(pop, rows))


def _thresholds_plate(runs: ValueWithCode, split: str, sweep: pd.DataFrame) -> Plate:
    pop = runs.value
    types = _shown_types(pop, split)
    is_drawn = (sweep["split"] == split) & sweep["head_type"].isin(types)
    # The figure has several measures. The table under it has only the numbers of models.
    counts = sweep.loc[is_drawn, ["head_type", "threshold", "n_models", "n_with"]]
    plate = draw(viz.threshold_curves, runs, types, split, sweep=precomputed(sweep))
    return plate.with_rows(with_labels(pop, counts))


def leading_types(pop: Population) -> list[str]:
    """The head types that the report tests as predictors of OOD accuracy.

    These are the usual types without the two that the task contrasts; or, if no other type is left,
    all the usual types.
    """
    usual = usual_types(pop, "id")
    return [name for name in usual if name not in pop.task.contrasted_types] or usual


def _shown_types(pop: Population, split: str) -> list[str]:
    """The usual types, and then the user's own; or, if the task names no `featured` types, all.

    Only types that every run has scores for on this split count.
    """
    others = scored_types(pop, split)
    if pop.task.featured:
        others = [name for name in others if name not in pop.task.type_names]
    return list(dict.fromkeys([*usual_types(pop, split), *others]))


def head_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    pop = runs.value
    yield "head-examples", draw(viz.head_examples, runs)

    has_too_shallow = pop.runs["n_layers"].min() < min_layers_to_compare(pop)
    compared = runs.query("n_layers > 1") if has_too_shallow else runs
    predictors = leading_types(pop) if pop.has_ood else []
    if predictors:
        yield "head-types", accuracy_by_type_plate(compared, predictors, ID_TYPED)
        yield "head-score", correlation_plate(compared, predictors[0])

    convention = usual_convention(pop)
    yield "head-census", census_plate(compared, _shown_types(pop, convention.split), convention)
    if pop.has_ood:
        for split in "id", "ood":
            yield f"thresholds-{split}", _thresholds_plate(runs, split, tables["threshold_sweep"])
