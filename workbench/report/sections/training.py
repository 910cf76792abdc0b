"""When, in training, the runs learn the task, get a head and settle on a rule."""

from workbench import viz
from workbench.report.estimates import means
from workbench.report.plates import Plates, ValueWithCode, draw
from workbench.report.sections.rows import per_run
from workbench.report.tables import Tables
from workbench.viz.dynamics import settled
from workbench.viz.theme import written


def training_plates(runs: ValueWithCode, tables: Tables) -> Plates:
    pop = runs.value
    times = tables["convergence_and_head_emergence"]
    rows = per_run(pop, times, "id_accuracy", "ood_accuracy")
    yield "training", draw(viz.training_heatmap, runs).with_rows(rows)
    if not pop.task.has_rules:
        return

    by_rule = settled(pop, times).groupby("settled_rule")
    groups = {f"settle on {written(rule, pop.task)}": group for rule, group in by_rule}
    estimates = means(pop, "id_converged", groups) + means(pop, "ood_settled", groups)
    yield "convergence", draw(viz.convergence, runs).with_estimates(estimates)

    if pop.task.head_types:
        with_head = settled(pop, times, x="appears")
        rows = per_run(pop, with_head, "appears", "ood_settled", "settled_rule")
        yield "head-emergence", draw(viz.head_emergence, runs).with_rows(rows)
