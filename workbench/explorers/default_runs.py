"""Which runs to show when the user names none."""

from workbench.analysis.heads import OOD_TYPED, head_presence
from workbench.data.task import UNCONVERGED
from workbench.population.population import Population


def first_run(pop: Population) -> str:
    """Of the runs that learned the task, the one with the best head of the type that stands for
    it; or, without types, the one with the highest OOD accuracy."""
    runs = pop.runs[pop.runs["rule"] != UNCONVERGED]
    runs = runs if len(runs) else pop.runs
    for name in pop.task.featured_types[:1]:
        heads = pop.final_heads
        heads = heads[(heads["split"] == "id") & heads["run_id"].isin(runs["run_id"])]
        if heads[name].max() > 0:
            return str(heads["run_id"][heads[name].idxmax()])
    return str(runs["run_id"][runs["ood_accuracy"].idxmax()])


def varied_runs(pop: Population, count: int) -> list[str]:
    """`first_run`, then one at a time the run that adds most: a new rule, then a new pair of rule
    and head type, then the OOD accuracy furthest from those so far. Unconverged runs come last."""
    runs = head_presence(pop, OOD_TYPED).set_index("run_id")
    kinds = runs["rule"] + "\n" + runs["subtype"]
    chosen = [first_run(pop)]

    def novelty(run_id: str) -> tuple[object, ...]:
        new = [values[run_id] not in set(values[chosen]) for values in (runs["rule"], kinds)]
        gap = (runs["ood_accuracy"][chosen] - runs["ood_accuracy"][run_id]).abs().min()
        return runs["rule"][run_id] != UNCONVERGED, *new, gap

    while len(chosen) < min(count, len(runs)):
        chosen.append(max(runs.index.drop(chosen), key=novelty))
    return chosen
