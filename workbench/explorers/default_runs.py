"""Which runs to show when the user names none."""

from workbench.analysis.heads import Convention, head_presence, own_heads
from workbench.errors import WorkbenchError
from workbench.population.population import Population


def tested_splits(pop: object, purpose: str) -> tuple[str, ...]:
    """The splits that a population is measured on. It refuses what cannot be explored."""
    if not isinstance(pop, Population):
        raise WorkbenchError(f"{purpose} needs a population, not {type(pop).__name__}.")
    pop.require_attention(purpose)
    if not len(pop):
        raise WorkbenchError("There is no run to explore: the population is empty.")
    return ("id", "ood") if pop.has_ood else ("id",)


def first_run(pop: Population) -> str:
    """Of the runs that learned the task, the one with the best head of the type that stands for
    it; or, without types, the one with the highest OOD accuracy, or else ID accuracy."""
    runs = pop.runs[pop.runs["learned"] == pop.runs["learned"].max()]
    for name in pop.task.featured_types[:1]:
        heads = own_heads(pop, "id")
        heads = heads[heads["run_id"].isin(runs["run_id"])]
        if heads[name].max() > 0:
            return str(heads["run_id"][heads[name].idxmax()])
    return str(runs["run_id"][runs.get("ood_accuracy", runs["id_accuracy"]).idxmax()])


def varied_runs(pop: Population, count: int, split: str) -> list[str]:
    """`first_run`, then one at a time the run that adds most: a new rule, then a new pair of rule
    and head type, then the accuracy furthest from those so far. Unconverged runs come last."""
    runs = pop.runs.set_index("run_id")
    rules, scores = runs.get("rule", runs["learned"]).astype(str), runs[f"{split}_accuracy"]
    kinds = rules + head_presence(pop, Convention(split=split)).set_index("run_id")["subtype"]
    chosen = [first_run(pop)]

    def novelty(run_id: str) -> tuple[object, ...]:
        new = [values[run_id] not in set(values[chosen]) for values in (rules, kinds)]
        return runs["learned"][run_id], *new, (scores[chosen] - scores[run_id]).abs().min()

    while len(chosen) < min(count, len(runs)):
        chosen.append(max(runs.index.drop(chosen), key=novelty))
    return chosen
