"""Which runs to show when the user names none."""

from typing import NamedTuple

from workbench.analysis.heads import Convention, head_presence, own_heads
from workbench.errors import WorkbenchError
from workbench.population.population import Population


def tested_splits(pop: object, purpose: str) -> tuple[str, ...]:
    """The splits that a population is measured on: `id`, and then `ood` if it has OOD strings.

    Anything but a population of one or more models with attention is refused.
    """
    if not isinstance(pop, Population):
        raise WorkbenchError(f"{purpose} needs a population, not {type(pop).__name__}.")
    pop.require_attention(purpose)
    if not len(pop):
        raise WorkbenchError("There is no run to explore: the population is empty.")
    return ("id", "ood") if pop.has_ood else ("id",)


def first_run(pop: Population) -> str:
    """The run that has the best head of the task's main type, among those that learned the task.

    If no run learned the task, all runs count. If the task has no main type, or no head scores
    above 0 for that type, the highest OOD accuracy decides, or without OOD strings the highest ID.
    """
    runs = pop.runs
    if runs["learned"].any():
        runs = runs[runs["learned"]]
    if pop.task.featured_types:
        main_type = pop.task.featured_types[0]
        heads = own_heads(pop, "id")
        heads = heads[heads["run_id"].isin(runs["run_id"])]
        if heads[main_type].max() > 0:
            return str(heads["run_id"][heads[main_type].idxmax()])
    accuracies = runs.get("ood_accuracy", runs["id_accuracy"])
    return str(runs["run_id"][accuracies.idxmax()])


class _Novelty(NamedTuple):
    """What a run adds to those that are chosen already. The earlier fields count for more."""

    learned: bool
    has_new_rule: bool
    has_new_rule_and_head_type: bool
    accuracy_gap: float
    """How far the run's accuracy is from that of the nearest chosen run."""


def varied_runs(pop: Population, count: int, split: str) -> list[str]:
    """Up to `count` run ids: `first_run`, and then each time the run that adds most variety.

    Runs that learned the task come first. Ties go to a new rule, then to a new pairing of rule and
    head type, and then to the accuracy on `split` that is furthest from those chosen so far.
    """
    runs = pop.runs.set_index("run_id")
    accuracies = runs[f"{split}_accuracy"]
    rules = runs.get("rule", runs["learned"]).astype(str)
    head_types = head_presence(pop, Convention(split=split)).set_index("run_id")["subtype"]
    rules_and_types = rules + head_types
    chosen = [first_run(pop)]

    def novelty(run_id: str) -> _Novelty:
        return _Novelty(
            learned=runs["learned"][run_id],
            has_new_rule=rules[run_id] not in set(rules[chosen]),
            has_new_rule_and_head_type=rules_and_types[run_id] not in set(rules_and_types[chosen]),
            accuracy_gap=(accuracies[chosen] - accuracies[run_id]).abs().min(),
        )

    while len(chosen) < min(count, len(runs)):
        chosen.append(max(runs.index.drop(chosen), key=novelty))
    return chosen
