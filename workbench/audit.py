"""`python -m workbench.audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tyro.conf import Positional, UseAppendAction

from workbench.console import parse, require_writable, run_command
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.auditing.files import FileOfAnswers
    from workbench.auditing.result import Audit
    from workbench.data.dataset import Dataset, Split
    from workbench.population.population import Population

_EXAMPLE = "example"
_N_RUNS = 4
_TABLE_OPTIONS = "text", "label", "group", "encoding"


@dataclass(frozen=True)
class Arguments:
    """Say what a text classifier goes by, and write a page that shows it.

    Without --model, it first tunes a few classifiers on the table. The same command continues an
    audit that was stopped.
    """

    source: Positional[str]
    """The table of labelled texts that the classifier was trained on. Or `example`, for a made-up
    one; a task (a built-in one's name, or a .py file); or a population's folder."""
    model: str | None = None
    """Your classifier: a transformers or peft folder, or a Hugging Face name."""
    classes: tuple[str, ...] = ()
    """The table's name for each of the model's classes, in the model's order, if it calls them
    LABEL_0 and so on."""
    test: Path | None = None
    """Labelled rows from elsewhere. The page says how much of any fall in accuracy each cue
    accounts for."""
    cue: UseAppendAction[tuple[str, ...]] = ()
    """A word or phrase that you suspect. Repeat the flag for more."""
    out: Path = Path("audit")
    """The folder for audit.html, cues.csv, questions.csv and any models."""
    pool: Path | None = None
    """Unlabelled texts of your own, on which to compare classifiers."""
    answers: Path | None = None
    """A filled-in questions.csv, or the page's download. If it says that a cue should not matter,
    the model is retrained to ignore it, into the folder `better`. Labels in it add ranking.csv and
    repaired.csv."""
    pretrained: str | None = None
    """Without --model, the model to tune: a Hugging Face name, a folder, or `none` to train from
    scratch. Default: for text, sentence-transformers/all-MiniLM-L6-v2, which knows English."""
    meanings: str | None = None
    """The sentence encoder that groups words of one meaning, or `none` to download nothing.
    Default: sentence-transformers/all-MiniLM-L6-v2, which knows English."""
    text: tuple[str, ...] | None = None
    """The table's column of texts, if its header does not say. Two columns make pairs."""
    label: str | None = None
    """Its column of labels, likewise."""
    group: str | None = None
    """A column whose equal values keep rows on one side when ID rows are held out."""
    encoding: str | None = None
    """The table's encoding, such as cp1251. Default: UTF-8."""
    seed: int = 0
    """Of the edits, and of the challengers' data order."""

    def that_are_set(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def _require_consistent(arguments: Arguments) -> None:
    """Refuse the mistakes that can be seen before anything slow is imported."""
    for path in arguments.test, arguments.pool, arguments.answers:
        if path and not path.expanduser().is_file():
            raise WorkbenchError(f"There is no file {path}.")
    if arguments.model and arguments.pretrained:
        raise WorkbenchError("`model=` audits your classifier and `pretrained=` trains new ones.")
    if arguments.classes and not arguments.model:
        raise WorkbenchError("`classes=` names the classes of a `model=`, and there is none.")


def _is_built_in(source: str, names: list[str]) -> bool:
    """Whether the source is one of these built-in names, and not a file or a population so called.

    Any other folder of that name does not hide it, since it may be an earlier --out.
    """
    from workbench.store.folder import MANIFEST

    path = Path(source).expanduser()
    return source in names and not path.is_file() and not (path / MANIFEST).exists()


def _read_source(arguments: Arguments) -> "Population | Dataset | str":
    """A trained population, a data set, or a task's name or .py file."""
    from workbench.auditing.example import example_data
    from workbench.population.folders import load_population
    from workbench.tasks import BUILT_IN
    from workbench.tasks.files import read_dataset

    path = Path(arguments.source).expanduser()
    is_built_in = _is_built_in(arguments.source, [_EXAMPLE, *BUILT_IN])
    table_options = arguments.that_are_set(*_TABLE_OPTIONS)
    if not (is_built_in or path.suffix == ".py" or path.is_dir()):
        return read_dataset(path, **table_options)
    if table_options:
        first_option = min(table_options)  # In alphabetical order.
        raise WorkbenchError(f"`{first_option}=` is for a table, and {path} is not one.")
    if is_built_in or path.suffix == ".py":
        return example_data() if arguments.source == _EXAMPLE else arguments.source
    if arguments.pretrained:
        raise WorkbenchError(f"`pretrained=` is for a table, and {path} is trained already.")
    return load_population(path)


class _Files(NamedTuple):
    """What the other files hold. They are read before any training, so a slip costs no time."""

    test: "Split | None"
    pool: list[Any]
    answers: "FileOfAnswers | None"


def _read_files(arguments: Arguments, source: "Population | Dataset | str") -> _Files:
    """Read `--test`, `--pool` and `--answers`.

    The training table's `text=` and `label=` apply to another file if it has those columns.
    """
    from workbench.auditing.answers import checked_labels, cue_answers_in
    from workbench.auditing.disputes.candidates import read_pool
    from workbench.auditing.files import FileOfAnswers
    from workbench.auditing.inputs import test_rows
    from workbench.data.text_columns import Preferences
    from workbench.data.text_file import encoding_for
    from workbench.population.population import Population
    from workbench.tasks.files import preferences_of, read_split
    from workbench.tasks.lookup import find_task

    def encoding_of(path: Path) -> str | None:
        return encoding_for(path, arguments.encoding)

    task = find_task(source if isinstance(source, str) else source.task)
    data = source.data if isinstance(source, Population) else source
    prefer = preferences_of(task, Preferences(text=arguments.text, label=arguments.label))
    test = None
    if arguments.test:
        test = read_split(arguments.test, encoding=encoding_of(arguments.test), prefer=prefer)
        # A task's rows are not drawn yet, so for a task `audit` checks the test rows later.
        if not isinstance(data, str):
            test = test_rows(test, data, is_for_runs=not arguments.model)
    pool = []
    if arguments.pool:
        pool = read_pool(arguments.pool, task, prefer, encoding_of(arguments.pool))
    if arguments.answers is None:
        return _Files(test, pool, None)

    own_texts = [] if isinstance(data, str) else [*data.train, *data.id, *(test or data.ood), *pool]
    encoding = encoding_of(arguments.answers)
    labels = checked_labels(arguments.answers, task, own_texts, encoding)
    if len(labels) and arguments.model:
        raise WorkbenchError(
            f"{arguments.answers} labels texts, which ranks several classifiers. With one "
            "`model=`, answer only whether its cues should matter."
        )
    return _Files(test, pool, FileOfAnswers(labels, cue_answers_in(arguments.answers, encoding)))


def _options(arguments: Arguments, files: _Files) -> dict[str, Any]:
    """The arguments of `wb.audit` that do not depend on where the classifiers come from."""
    from workbench.auditing.cues.own import require_valid_cues

    require_valid_cues(arguments.cue)  # Now, and not after the training.
    options: dict[str, Any] = {"test": files.test, "pool": files.pool, "cues": arguments.cue}
    options["seed"] = arguments.seed
    if _is_built_in(arguments.source, [_EXAMPLE]):  # It makes its point without a download.
        options["meanings"] = None
    if arguments.meanings:
        options["meanings"] = None if arguments.meanings.lower() == "none" else arguments.meanings
    return options


def _require_downloaded(base: str) -> None:
    """Download the model if need be. If that fails, the error says how to do without it."""
    from workbench.models.pretrained import find_folder

    try:
        find_folder(base)
    except WorkbenchError as error:
        raise WorkbenchError(f"{error} To train from scratch, give --pretrained none.") from None


def _base_to_tune(arguments: Arguments, source: "Dataset | str", folder: Path) -> str | None:
    """The pretrained model to tune, or None to train from scratch.

    `--pretrained` decides. Without it, a population that is already in `folder` keeps its base.
    Otherwise a user's table of text gets the small encoder, and any other source gets None.
    """
    from workbench.models.pretrained import SMALL_ENCODER
    from workbench.store.folder import MANIFEST, Store

    if arguments.pretrained:
        return None if arguments.pretrained.lower() == "none" else arguments.pretrained
    if (folder / MANIFEST).exists():
        base = Store(folder).manifest().recipe.pretrained
        return base.name if base else None
    is_text = not isinstance(source, str) and source.task and source.task.pieces
    if not is_text or _is_built_in(arguments.source, [_EXAMPLE]):
        return None
    _require_downloaded(SMALL_ENCODER)
    return SMALL_ENCODER


def _train(arguments: Arguments, source: "Dataset | str", folder: Path) -> "Population":
    from workbench.train.sweep import sweep

    base = _base_to_tune(arguments, source, folder)
    recipe: dict[str, Any] = {"pretrained": base} if base else {"layers": 2}
    recipe["task" if isinstance(source, str) else "dataset"] = source
    return sweep(out=folder, weight_decay=0, replicates=_N_RUNS, **recipe)


def _run_audit(
    arguments: Arguments, source: "Population | Dataset | str", options: dict[str, Any], out: Path
) -> "Audit":
    """Audit `--model` on the source's rows. Without `--model`, audit the source's population, which
    is first trained if the source is a table or a task."""
    from workbench.auditing.stages import audit
    from workbench.population.population import Population
    from workbench.tasks.lookup import make_dataset

    if arguments.model:
        if isinstance(source, str):
            source = make_dataset(task=source)
        data = source.data if isinstance(source, Population) else source
        classes = arguments.classes or None
        return audit(arguments.model, data=data, classes=classes, out=out, **options)
    if not isinstance(source, Population):
        source = _train(arguments, source, out / "population")
    return audit(source, out=out, **options)


def main() -> None:
    arguments = parse(Arguments, "audit")
    _require_consistent(arguments)
    out = arguments.out.expanduser()
    require_writable(out, is_folder=True)
    source = _read_source(arguments)
    files = _read_files(arguments, source)
    audit = _run_audit(arguments, source, _options(arguments, files), out)

    from workbench.auditing.files import write_files

    print(f"\n{audit.summary}\n")
    write_files(audit, out, files.answers, arguments.seed)


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues from the last finished models.")
