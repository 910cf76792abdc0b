"""What an audit is given, checked before any long work starts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.own import Suspicions, as_cues
from workbench.auditing.disputes.candidates import read_pool, require_readable
from workbench.auditing.disputes.editors import is_text
from workbench.classifiers.lookup import as_classifier, name_of
from workbench.classifiers.matching import Matched
from workbench.classifiers.ours import RunClassifier
from workbench.classifiers.panel import Panel
from workbench.data.classes import Classes, cannot_tell_true
from workbench.data.dataset import Dataset, Split
from workbench.data.examples import are_pairs
from workbench.data.formats.lookup import is_table
from workbench.data.holdout import unseen
from workbench.data.labelled import prepared
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError, expect
from workbench.population.population import Population
from workbench.store.folder import PathLike
from workbench.tasks.files import preferences_of, read_split

ColumnNames = Sequence[object] | Mapping[str, Sequence[object]]


@dataclass(frozen=True, eq=False)
class Inputs:
    data: Dataset
    alphabet: Alphabet
    panel: Panel
    """The user's own classifiers."""
    population: Population | None
    test: Split
    own_cues: list[Cue]
    pool: list[str]
    id_is_unseen: bool
    """Whether the ID strings are known to be new to the classifiers."""

    @property
    def is_text(self) -> bool:
        return is_text(self.alphabet)

    @property
    def fields(self) -> Sequence[str]:
        """The names of a pair's two texts. Empty if the examples are single texts."""
        return self.data.task.fields if self.data.task else ()


def panel_of(population: Population, role: str = "run") -> Panel:
    classes = population.classes
    members = [
        Matched(run_id, RunClassifier(member, role), classes, column_names=classes)
        for run_id, member in population.members.items()
    ]
    return Panel(members, len(classes))


def _column_names(classes: ColumnNames | None, name: str) -> Sequence[object] | None:
    """What `classes=` says that this classifier's columns are, or None if it does not say."""
    names = classes.get(name) if isinstance(classes, Mapping) else classes
    if names is None:
        return None
    if isinstance(names, str | set) or not isinstance(names, Iterable):
        raise WorkbenchError(f"`classes=` is a list of names, in order, and not {names!r:.60}.")
    return list(names)


def _panel_of_models(models: object, table_classes: Classes, classes: ColumnNames | None) -> Panel:
    named = models if isinstance(models, Mapping) else {name_of(models): models}
    if not named:
        raise WorkbenchError("The dict of classifiers is empty, so there is nothing to audit.")
    if isinstance(classes, Mapping) and not classes.keys() <= named.keys():
        stray = next(name for name in classes if name not in named)
        raise WorkbenchError(f"`classes=` names {stray!r}, which is not one of the classifiers.")
    members = []
    for name, model in named.items():
        column_names = _column_names(classes, name)
        classifier = as_classifier(model, table_classes)
        members.append(Matched(str(name), classifier, table_classes, column_names))
    return Panel(members, len(table_classes))


def test_rows(test: Any, data: Dataset, is_for_runs: bool) -> Split:
    """The test rows, with the data set's classes, and without any training or ID row.

    For `test=None` they are the data set's OOD rows, unchecked. With `is_for_runs`, a string of
    symbols that a population's runs cannot read is refused.
    """
    assert data.task
    alphabet = data.task.alphabet
    if test is None:
        return data.ood
    if is_table(test):
        test = read_split(test, prefer=preferences_of(data.task))
    expect(test, Split, "test rows, as a Split, a file's path or a DataFrame")
    if len(test) and are_pairs(test) != are_pairs(data.train):
        raise WorkbenchError("Of the training rows and the test rows, only one has pairs of texts.")
    if len(test) and cannot_tell_true(test.classes, data.classes):
        raise WorkbenchError(
            "The test rows are labelled yes and no, or 1 and 0. Give them the names of the table's "
            f"classes: {', '.join(data.classes)}."
        )
    if alphabet.reads_white_space:
        test = test.untidied()
    try:
        test = test.tidied(alphabet.tidy).over(alphabet, data.classes)
        if not is_text(alphabet) and is_for_runs:
            require_readable(test, alphabet)
    except WorkbenchError as error:
        raise WorkbenchError(f"In the test rows: {error}") from None
    return unseen(test, [*data.train, *data.id], alphabet, name="test")


def gather(
    models: object,
    data: Dataset | None,
    test: Split | PathLike | None,
    cues: Suspicions | None,
    classes: ColumnNames | None,
    pool: Iterable[str] | PathLike | None,
) -> Inputs:
    """Check and read the arguments of `wb.audit`, and load the classifiers."""
    population = models if isinstance(models, Population) else None
    if population is None:
        expect(data, Dataset, "data=, the Dataset that the classifier was trained on")
        assert data
        data = prepared(data)
    elif data is not None or classes is not None:
        raise WorkbenchError("A population has its own data and classes, so give neither.")
    elif not len(population):
        raise WorkbenchError("The population has no runs, so there is nothing to audit.")
    else:
        data = population.data
    assert data.task
    alphabet = data.task.alphabet

    own_cues = as_cues(cues, has_words=alphabet.words)
    test_split = test_rows(test, data, is_for_runs=population is not None)
    pool_strings = read_pool(pool, data.task)
    if population is None:
        if is_text(alphabet):  # Someone else's model may read white space, which ours collapse.
            data = Dataset(data.train.untidied(), data.id.untidied(), data.ood, task=data.task)
            test_split = test_split.untidied()
        panel = _panel_of_models(models, data.classes, classes)
        panel.require_answers(data.id.strings[:2])
    else:
        panel = panel_of(population)
    id_is_unseen = population is not None or not data.id.is_split_from_training
    return Inputs(
        data, alphabet, panel, population, test_split, own_cues, pool_strings, id_is_unseen
    )
