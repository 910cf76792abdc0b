"""How well the runs do: on ID strings, and then on OOD strings, where their rules show."""

from workbench import analysis, viz
from workbench.analysis.runs import base
from workbench.report.estimates import means
from workbench.report.plates import Plate, Plates, ValueWithCode, draw, precomputed
from workbench.report.sections.rows import grouped, per_run
from workbench.report.tables import Tables
from workbench.viz.dynamics import has_history
from workbench.viz.levels import main_factor
from workbench.viz.theme import written


def id_plates(runs: ValueWithCode) -> Plates:
    pop = runs.value
    by = [name for name in ("n_layers", main_factor(pop)) if name in pop.factors]
    estimates = means(pop, "id_accuracy", grouped(pop, by))
    yield "id-accuracy", draw(viz.accuracy_by_factor, runs, split="id").with_estimates(estimates)

    if not has_history(pop, "ood"):  # Otherwise a section of its own shows the training.
        rows = per_run(pop, pop.runs, "id_accuracy", "learned")
        yield "learning", draw(viz.learning_curves, runs).with_rows(rows)


def rule_counts_plate(runs: ValueWithCode) -> Plate:
    pop = runs.value
    counts = analysis.rule_counts(pop)
    setting_columns = counts.columns[: len(pop.factors)]  # They come first, perhaps renamed.
    rule_labels = {f"n_{rule}": written(rule, pop.task) for rule in pop.task.outcomes}
    rows = counts[[*setting_columns, "n_models", *rule_labels]].rename(columns=rule_labels)
    return draw(viz.rule_counts, runs).with_rows(rows)


def map_plate(runs: ValueWithCode, colour: str, tables: Tables) -> Plate:
    """The map of models, coloured by a column of `pop.runs`."""
    pop = runs.value
    clusters = tables.get("rule_clusters")
    # Runs with different strings have no map, and so their rows have no `x` and `y`.
    places = base(pop) if clusters is None else clusters
    rows = per_run(pop, places, "rule", "ood_accuracy", "x", "y")
    return draw(viz.rule_map, runs, colour, clusters=precomputed(clusters)).with_rows(rows)


def ood_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    pop = runs.value
    if pop.task.has_rules:
        yield "rule-counts", rule_counts_plate(runs)
    yield "rule-map", map_plate(runs, "rule" if pop.task.has_rules else "ood_accuracy", tables)
    estimates = means(pop, "ood_accuracy", grouped(pop, ["n_layers"]))
    yield "histograms", draw(viz.accuracy_histograms, runs).with_estimates(estimates)
