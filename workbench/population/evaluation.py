"""A population on a user's own strings, or under a user's own function."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.classes import chosen_class
from workbench.data.dataset import SPLITS, Dataset, Split
from workbench.data.holdout import occur_in
from workbench.data.outputs import Outputs, answers, log_probabilities
from workbench.data.task import Task, column_name
from workbench.errors import RulesNeeded, WorkbenchError, WorkbenchWarning, expect
from workbench.population.mapping import Result, each_member
from workbench.population.member import Member
from workbench.population.population import POPULATION, Population


def _checked(pop: Population, strings: Iterable[str]) -> list[str]:
    expect(pop, Population, POPULATION)
    shortest = min((source.task.alphabet for source in pop.sources), key=lambda a: a.max_length)
    return shortest.checked(strings)


def _rule_labels(pop: Population, strings: list[str]) -> dict[str, np.ndarray]:
    """Each rule's labels, by column name. There are none if the rules do not know these strings."""
    task = _task(pop)
    try:
        return {column_name(rule): task.labels(rule, strings) for rule in task.listed_rules}
    except RulesNeeded as error:
        warnings.warn(f"The rules' columns are left out. {error}", WorkbenchWarning, stacklevel=3)
        return {}


def _task(pop: Population) -> Task:
    return pop.task if pop.task.has_rules else pop.sources[0].trained_task


def all_outputs(
    pop: Population, strings: list[str], label: str, workers: int | None, progress: bool
) -> dict[str, Outputs]:
    """Each run's outputs on strings that it can read."""
    asked = Split(strings, np.zeros(len(strings), bool))
    splits = {s: asked.over(s.task.alphabet, asked.classes) for s in pop.sources}
    jobs = {run_id: (member, splits[member.source]) for run_id, member in pop.members.items()}

    def run(job: tuple[Member, Split]) -> Outputs:
        return job[0].subject().run(job[1])[0]

    return each_member(jobs, run, label, workers, progress, threads=pop.architecture != "lstm")


def predict_all(
    pop: Population,
    strings: Iterable[str],
    *,
    of: object = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row per string: each rule's label, then each run's P(True) under its run id.

    With `of`, it is that class's probability. With more than two classes and no `of`, it is the
    name of the class that the run gives.
    """
    valid, classes = _checked(pop, strings), pop.classes
    place = None if of is None and len(classes) > 2 else chosen_class(of, classes)
    table: dict[str, Any] = {"string": valid, **_rule_labels(pop, valid)}
    if taken := set(table).intersection(pop.members):
        raise WorkbenchError(
            f"A run is called {min(taken)!r}, which a column of this table is too."
        )
    for run_id, outputs in all_outputs(pop, valid, "Classifying", workers, progress).items():
        named = np.array(classes, object)[answers(outputs)]
        table[run_id] = named if place is None else np.exp(log_probabilities(outputs)[:, place])
    return pd.DataFrame(table)


def _labelled_by_default(strings: list[str], task: Task, data: Dataset) -> Split:
    """By the first rule. Where there is none, the data set's own strings have their labels."""
    target_of: dict[str, int] = {}
    for name in SPLITS:
        target_of.update(zip(data[name], data[name].targets, strict=True))
    if not task.has_rules and all(string in target_of for string in strings):
        return Split.of_targets(strings, [target_of[string] for string in strings], data.classes)
    return Split(strings, task.labels(task.first_rule, strings))


def evaluate(
    pop: Population,
    strings: Iterable[str],
    labels: Iterable[object] | None = None,
    *,
    keep_seen: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`pop.runs`, with how each model does on these strings.

    Adds `accuracy` against `labels`; with two classes `share_true`; and the share of judgments that
    agree with each rule, as `agrees_RULE`. By default the labels are those of a `Split` or of a
    dict by string, or else the task's first rule's, as for the OOD set. Strings that occur in
    training are left out, unless `keep_seen`, and `n_seen` counts them.
    """
    if not (valid := _checked(pop, strings)):
        raise WorkbenchError("There are no strings to evaluate on.")
    task, source = _task(pop), pop.sources[0]
    if labels is None and isinstance(strings, Split):
        split = strings
    elif labels is None and isinstance(strings, Mapping):
        split = Split(strings)
    elif labels is None:
        split = _labelled_by_default(valid, task, source.data)
    else:  # A set goes on as it is, to be refused.
        split = Split(strings if isinstance(strings, set | frozenset) else valid, labels)
    trained = (string for each in pop.sources for string in each.trained_on)
    seen = occur_in(valid, trained, task.alphabet)
    if seen.all() and not keep_seen:
        raise WorkbenchError("Every string occurs in training. To score them, pass keep_seen=True.")
    split = split.tidied(dict(zip(split, valid, strict=True)).__getitem__)
    split = split.over(None, tuple(source.task.classes)).take(~seen | keep_seen)
    targets: dict[str, Any] = {"share_true": 1} if len(pop.classes) == 2 else {}
    targets["accuracy"] = split.targets
    targets |= {f"agrees_{name}": said for name, said in _rule_labels(pop, split.strings).items()}
    if taken := {*targets, "n_seen"}.intersection(pop.runs):
        raise WorkbenchError(f"`runs` has a column {min(taken)!r} already: drop it first.")
    found = all_outputs(pop, split.strings, "Evaluating", workers, progress).values()
    rows = [
        [np.mean(answers(outputs) == target) for target in targets.values()] for outputs in found
    ]
    return pop.runs.join(pd.DataFrame(rows, pop.runs.index, list(targets))).assign(
        n_seen=seen.sum()
    )


def map_models(
    pop: Population,
    function: Callable[[str, Any], Result],
    *,
    label: str = "Models",
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """`function(run_id, model)` for each final model, by run id, with a progress bar.

    By default a large population uses a process per core. The function may be a lambda or come
    from a notebook. With `workers=1` it runs in this process, which a function that uses
    `multiprocessing` needs: workers are daemons, and daemons may not start processes.
    """
    expect(pop, Population, POPULATION)
    expect(function, Callable, "a function of a run's id and its model")
    named = {run_id: (member, run_id) for run_id, member in pop.members.items()}
    return each_member(named, lambda p: function(p[1], p[0].model()), label, workers, progress)
