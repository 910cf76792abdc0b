"""What a stranger needs before the results: the rules, and how the runs were made."""

import pandas as pd

from workbench.analysis.intervals import shares_seeds
from workbench.data.dataset import EVAL_SPLITS
from workbench.data.labelled import AS_LABELLED, OPPOSITE
from workbench.population.population import Population
from workbench.store.spec import SEEDS
from workbench.viz.exhibits.base import Section
from workbench.viz.theme import written

_MOST_EXAMPLES, _PLAIN_LENGTH = 6, 6


def description(pop: Population) -> str:
    task = pop.task
    if task.description or task.first_rule != AS_LABELLED:
        return (
            task.description
            or f"A model reads a string of {task.alphabet.unit}s, and says True or False."
        )
    return (
        f"The task is a set of labelled strings, and its rules are not named. Here {AS_LABELLED} "
        f"means giving OOD strings the labels that they came with, and {OPPOSITE} giving them the "
        "other."
    )


def examples(pop: Population) -> list[tuple[str, str, list[bool]]]:
    """A short stored string for each way that the rules answer: its split, itself, their
    answers."""
    data, task, found = pop.sources[0].data, pop.sources[0].task, {}
    for split in EVAL_SPLITS:
        strings = sorted(
            data[split], key=lambda s: abs(len(task.alphabet.split(s)) - _PLAIN_LENGTH)
        )
        table = pd.DataFrame(
            {rule: task.labels(rule, strings) for rule in task.listed_rules}, strings
        )
        shown = table.drop_duplicates(
            [task.first_rule, task.second_rule] if split == "id" else None
        )
        for string, answers in shown.sort_values(list(shown), ascending=False).iterrows():
            found[string] = (split.upper(), string, answers.tolist())
    return list(found.values())[:_MOST_EXAMPLES]


def rule_names(pop: Population) -> list[str]:
    return [written(rule, pop.task) for rule in pop.task.listed_rules]


def design(pop: Population) -> str:
    """Which seeds the runs have, and so what their intervals mean."""
    inits, orders = (pop.runs[seed].nunique() for seed in SEEDS)
    if not inits:
        return (
            "Their seeds are unknown, so each 95% interval comes from leaving out one model at a "
            "time. That treats the models as independent, which edits of one model are not."
        )
    if not shares_seeds(pop.runs):
        return "No two share a seed, so each 95% interval comes from leaving out one run at a time."
    return (
        f"They share {inits} init seed{'s' * (inits > 1)} and {orders} data "
        f"order{'s' * (orders != 1)}, so each 95% interval comes from leaving out each seed in "
        "turn, and needs two init seeds."
    )


def common_seeds(pop: Population, fresh: Population) -> int:
    """How many of the fresh runs have a seed that the others have too."""
    return int(
        pd.concat([fresh.runs[s].isin(pop.runs[s].dropna()) for s in SEEDS], axis=1)
        .any(axis=1)
        .sum()
    )


def answering(sections: list[Section]) -> list[Section]:
    """The five sections whose answers open the report. Dynamics is the first to make room."""
    found = [section for section in sections if section.answer]
    return [section for section in found if len(found) <= 5 or section.key != "training"]
