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


def _readable_strings(pop: Population, strings: Iterable[str]) -> list[str]:
    """The strings, tidied. A string that some model of the population cannot read is refused."""
    expect(pop, Population, POPULATION)
    alphabets = [source.task.alphabet for source in pop.sources]
    strictest = min(alphabets, key=lambda alphabet: alphabet.max_length)
    return strictest.checked(strings)


def _task_with_rules(pop: Population) -> Task:
    """`pop.task`, or if that has no rules, the task that the runs were trained on.

    Adding an OOD set can leave `pop.task` without rules, though the rules can still label other
    strings. For a data set, the result has no rules either way.
    """
    return pop.task if pop.task.has_rules else pop.sources[0].trained_task


def _rule_labels(pop: Population, strings: list[str]) -> dict[str, np.ndarray]:
    """Each rule's labels, by column name; or nothing, with a warning, if a rule has no answer."""
    task = _task_with_rules(pop)
    try:
        return {column_name(rule): task.labels(rule, strings) for rule in task.listed_rules}
    except RulesNeeded as error:
        warnings.warn(f"The rules' columns are left out. {error}", WorkbenchWarning, stacklevel=3)
        return {}


def _outputs_by_run(
    pop: Population, strings: list[str], label: str, workers: int | None, progress: bool
) -> dict[str, Outputs]:
    """Each final model's outputs, in the runs' order. `label` is the progress bar's.

    The strings must have been through `_readable_strings`.
    """
    # Models are run on a `Split`, which must have labels, though nothing reads these labels.
    unlabelled = Split(strings, np.zeros(len(strings), bool))
    split_by_source = {
        source: unlabelled.over(source.task.alphabet, unlabelled.classes) for source in pop.sources
    }
    jobs = {
        run_id: (member, split_by_source[member.source]) for run_id, member in pop.members.items()
    }

    def run(job: tuple[Member, Split]) -> Outputs:
        member, split = job
        outputs, _ = member.subject().run(split)
        return outputs

    use_threads = pop.architecture != "lstm"  # An LSTM does not run in the compiled kernel.
    return each_member(jobs, run, label, workers, progress, threads=use_threads)


def predict_all(
    pop: Population,
    strings: Iterable[str],
    *,
    of: object = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A row per string: each rule's label, then each run's P(True) under its run id.

    With `of`, a run's column is the probability of that class. With more than two classes and no
    `of`, it is the name of the class that the run gives.
    """
    strings = _readable_strings(pop, strings)
    classes = pop.classes
    gives_names = of is None and len(classes) > 2
    class_index = None if gives_names else chosen_class(of, classes)

    table: dict[str, Any] = {"string": strings, **_rule_labels(pop, strings)}
    clashes = set(table).intersection(pop.members)
    if clashes:
        raise WorkbenchError(
            f"A run is called {min(clashes)!r}, which a column of this table is too."
        )
    for run_id, outputs in _outputs_by_run(pop, strings, "Classifying", workers, progress).items():
        if gives_names:
            table[run_id] = np.array(classes, object)[answers(outputs)]
        else:
            table[run_id] = np.exp(log_probabilities(outputs)[:, class_index])
    return pd.DataFrame(table)


def _labelled_by_default(strings: list[str], task: Task, data: Dataset) -> Split:
    """The strings with the first rule's labels.

    For a task without rules, each string gets the label that it has in `data`. If `data` lacks any
    of the strings, `task.labels` raises an error that asks for labels.
    """
    target_of: dict[str, int] = {}
    for split in SPLITS:
        target_of.update(zip(data[split], data[split].targets, strict=True))
    if not task.has_rules and all(string in target_of for string in strings):
        return Split.of_targets(strings, [target_of[string] for string in strings], data.classes)
    return Split(strings, task.labels(task.first_rule, strings))


def _labelled(
    pop: Population, strings: Iterable[str], tidied: list[str], labels: Iterable[object] | None
) -> Split:
    """The arguments of `evaluate` as a `Split`. `tidied` is `strings`, as the models read them."""
    if labels is not None:
        # A set has no order to match the labels by. It is passed as it is, so `Split` refuses it.
        is_unordered = isinstance(strings, set | frozenset)
        return Split(strings if is_unordered else tidied, labels)
    if isinstance(strings, Split):
        return strings
    if isinstance(strings, Mapping):
        return Split(strings)
    return _labelled_by_default(tidied, _task_with_rules(pop), pop.sources[0].data)


def evaluate(
    pop: Population,
    strings: Iterable[str],
    labels: Iterable[object] | None = None,
    *,
    keep_seen: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """`pop.runs`, with columns for how each model does on these strings.

    `accuracy` is measured against `labels`. By default those are the labels of a `Split`, or of a
    dict from strings to labels, or else the first rule's labels, or without rules the data set's.
    With two classes, `share_true` is the share of strings that a model calls True. For each rule,
    `agrees_RULE` is the share on which the model agrees with that rule.

    Strings that occur in training are counted in `n_seen`, and left out unless `keep_seen` is set.
    """
    tidied = _readable_strings(pop, strings)
    if not tidied:
        raise WorkbenchError("There are no strings to evaluate on.")
    split = _labelled(pop, strings, tidied, labels)

    trained_on = (string for source in pop.sources for string in source.trained_on)
    is_seen = occur_in(tidied, trained_on, _task_with_rules(pop).alphabet)
    if is_seen.all() and not keep_seen:
        raise WorkbenchError("Every string occurs in training. To score them, pass keep_seen=True.")
    tidied_form = dict(zip(split, tidied, strict=True))
    split = split.tidied(lambda string: tidied_form[string])
    # Number the labels as the models number their classes.
    split = split.over(alphabet=None, classes=tuple(pop.sources[0].task.classes))
    if not keep_seen:
        split = split.take(~is_seen)

    # Each new column is the share of a model's answers that match the column's targets.
    targets_by_column: dict[str, Any] = {}
    if len(pop.classes) == 2:
        targets_by_column["share_true"] = 1  # The class True, for every string.
    targets_by_column["accuracy"] = split.targets
    for rule, rule_labels in _rule_labels(pop, split.strings).items():
        targets_by_column[f"agrees_{rule}"] = rule_labels
    clashes = {*targets_by_column, "n_seen"}.intersection(pop.runs)
    if clashes:
        raise WorkbenchError(f"`runs` has a column {min(clashes)!r} already: drop it first.")

    rows = []
    for outputs in _outputs_by_run(pop, split.strings, "Evaluating", workers, progress).values():
        model_answers = answers(outputs)
        rows.append([np.mean(model_answers == targets) for targets in targets_by_column.values()])
    scores = pd.DataFrame(rows, index=pop.runs.index, columns=list(targets_by_column))
    return pop.runs.join(scores).assign(n_seen=is_seen.sum())


def map_models(
    pop: Population,
    function: Callable[[str, Any], Result],
    *,
    label: str = "Models",
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """Call `function(run_id, model)` for each final model, and return the results by run id.

    By default there is a process per core, unless the runs are few or tune a pretrained model. The
    function may be a lambda or come from a notebook. With `workers=1` it runs in this process,
    which a function that uses `multiprocessing` needs: workers are daemons, and daemons may not
    start processes.
    """
    expect(pop, Population, POPULATION)
    expect(function, Callable, "a function of a run's id and its model")

    def call(job: tuple[Member, str]) -> Result:
        member, run_id = job
        return function(run_id, member.model())

    jobs = {run_id: (member, run_id) for run_id, member in pop.members.items()}
    return each_member(jobs, call, label, workers, progress)
