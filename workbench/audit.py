"""`python -m workbench.audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tyro.conf import Positional, UseAppendAction

from workbench.console import counted, parse, run_command
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    import pandas as pd

    from workbench.auditing.result import Audit
    from workbench.data.dataset import Dataset, Split
    from workbench.population.population import Population

_EXAMPLE = "example"
_N_RUNS = 4
_N_QUESTIONS = 40
_TABLE_OPTIONS = "text", "label", "group", "encoding"


@dataclass(frozen=True)
class Arguments:
    """Say what a text classifier goes by, and write a page that shows it.

    Without --model, it first trains a few classifiers on the table. The same command continues an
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
    """A filled-in questions.csv, or the page's download. Labels in it add ranking.csv and
    repaired.csv."""
    pretrained: str | None = None
    """Without --model, tune this one in place of training from scratch: a Hugging Face name, or a
    folder."""
    meanings: str | None = None
    """The sentence encoder that groups words of one meaning, or `none` to download nothing.
    Default: sentence-transformers/all-MiniLM-L6-v2, which knows English."""
    text: str | None = None
    """The table's column of texts, if its header does not say."""
    label: str | None = None
    """Its column of labels, likewise."""
    group: str | None = None
    """A column whose equal values keep rows on one side when ID rows are held out."""
    encoding: str | None = None
    """The table's encoding, such as cp1251. Default: detected."""
    seed: int = 0
    """Of the edits, and of the challengers' data order."""

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def _check(arguments: Arguments) -> None:
    """What can be refused before anything slow is imported."""
    for path in arguments.test, arguments.pool, arguments.answers:
        if path and not path.expanduser().is_file():
            raise WorkbenchError(f"There is no file {path}.")
    if arguments.model and arguments.pretrained:
        raise WorkbenchError("`model=` audits your classifier and `pretrained=` trains new ones.")
    if arguments.classes and not arguments.model:
        raise WorkbenchError("`classes=` names the classes of a `model=`, and there is none.")


def _read_source(arguments: Arguments) -> "Population | Dataset | str":
    """A trained population, a data set, or the name of a task."""
    from workbench.auditing.example import example_data
    from workbench.population.folders import load_population
    from workbench.store.folder import MANIFEST
    from workbench.tasks import BUILT_IN
    from workbench.tasks.files import read_dataset

    path = Path(arguments.source).expanduser()
    # An earlier --out may have the name of a built-in source.
    is_own = path.is_file() or (path / MANIFEST).exists()
    is_built_in = arguments.source in (_EXAMPLE, *BUILT_IN) and not is_own
    table_options = arguments.given(*_TABLE_OPTIONS)
    if not (is_built_in or path.suffix == ".py" or path.is_dir()):
        return read_dataset(path, **table_options)
    if table_options:
        raise WorkbenchError(f"`{min(table_options)}=` is for a table, and {path} is not one.")
    if is_built_in or path.suffix == ".py":
        return example_data() if arguments.source == _EXAMPLE else arguments.source
    if arguments.pretrained:
        raise WorkbenchError(f"`pretrained=` is for a table, and {path} is trained already.")
    return load_population(path)


def _read_test(arguments: Arguments) -> "Split | None":
    """Its columns are those named for the training table, or else whichever its header shows."""
    from workbench.tasks.files import read_split

    if arguments.test is None:
        return None
    path = arguments.test.expanduser()
    try:
        return read_split(path, **arguments.given("text", "label", "encoding"))
    except WorkbenchError:
        if not arguments.given("text", "label"):
            raise
        return read_split(path, **arguments.given("encoding"))


def _run_audit(arguments: Arguments, out: Path) -> "Audit":
    from workbench.auditing.answers import cue_answers_in, labels_in
    from workbench.auditing.cues.own import as_cues
    from workbench.auditing.disputes.candidates import read_pool
    from workbench.auditing.inputs import test_rows
    from workbench.auditing.stages import audit
    from workbench.population.population import Population
    from workbench.tasks.lookup import find_task, make_dataset
    from workbench.train.sweep import sweep

    source = _read_source(arguments)
    task = find_task(source if isinstance(source, str) else source.task)

    # Every file is read before the training, so that a slip in one costs no time.
    test = _read_test(arguments)
    if test is not None and not isinstance(source, str):
        data = source.data if isinstance(source, Population) else source
        test = test_rows(test, data, is_for_runs=not arguments.model)
    pool = read_pool(arguments.pool and arguments.pool.expanduser(), task.alphabet)
    as_cues(arguments.cue)
    if arguments.answers:
        labelled = labels_in(arguments.answers.expanduser(), task.alphabet, tuple(task.classes))
        if len(labelled) and arguments.model:
            raise WorkbenchError(
                f"{arguments.answers} labels texts, which ranks several classifiers. With one "
                "`model=`, answer only whether its cues should matter."
            )
        cue_answers_in(arguments.answers.expanduser())

    options: dict[str, Any] = {"test": test, "cues": arguments.cue, "pool": pool}
    options["seed"] = arguments.seed
    if arguments.source == _EXAMPLE:  # It shows its point without a download.
        options["meanings"] = None
    if arguments.meanings:
        options["meanings"] = None if arguments.meanings.lower() == "none" else arguments.meanings
    if arguments.model:
        if isinstance(source, str):
            source = make_dataset(task=task)
        data = source.data if isinstance(source, Population) else source
        classes = arguments.classes or None
        return audit(arguments.model, data=data, classes=classes, out=out, **options)
    if not isinstance(source, Population):
        recipe = arguments.given("pretrained") or {"layers": 2}
        recipe["task" if isinstance(source, str) else "dataset"] = source
        source = sweep(out=out / "population", weight_decay=0, replicates=_N_RUNS, **recipe)
    return audit(source, out=out, **options)


def _write_table(path: Path, table: "pd.DataFrame") -> None:
    from workbench.spreadsheets import to_csv
    from workbench.store.files import write_atomically

    write_atomically(path, to_csv(table).encode("utf-8-sig"))
    print(f"Wrote {path}.")


def _write_questions(audit: "Audit", path: Path) -> None:
    """A file that the user has changed is their work, and stays."""
    import pandas as pd

    from workbench.auditing.answers import is_blank

    if not is_blank(path):
        print(f"Kept {path}, which you have changed.")
        return
    texts = audit.questions(_N_QUESTIONS) if audit.found else []
    rows = [{"text": text} for text in texts] + [{"cue": cue} for cue in audit.cues["cue"]]
    path.unlink(missing_ok=True)
    if rows:
        _write_table(path, pd.DataFrame(rows, columns=["text", "label", "cue", "matters"]))


def _use_cue_answers(audit: "Audit", answers: Path) -> "pd.DataFrame":
    """The cues, with the column `matters`."""
    from workbench.auditing.answers import cue_answers_in, cue_named

    verdict_of = dict(zip(audit.cues["cue"], audit.cues["verdict"], strict=True))
    matters = {}
    for typed, should_matter in cue_answers_in(answers).items():
        cue = cue_named(typed, verdict_of)
        if cue is None:
            print(f"You answered for {typed}, which is not a cue of this audit.")
            continue
        matters[cue] = should_matter
        if not should_matter:
            print(f"You said that {cue} should not matter. Its verdict is: {verdict_of[cue]}.")
    return audit.cues.assign(matters=audit.cues["cue"].map(matters))


def _use_labels(audit: "Audit", answers: Path, out: Path) -> None:
    from workbench.auditing.answers import labels_in
    from workbench.auditing.repair import MODEL_LABELLED

    if not len(labels_in(answers, audit.inputs.alphabet, audit.data.classes)):
        if audit.found:
            print(f"No text has a label in {answers}, so the classifiers are not ranked.")
        return
    ranking = audit.rank(answers)
    _write_table(out / "ranking.csv", ranking)
    print(ranking[["run_id", "role", "group", "right", "n_answers", "score"]].head().round(3))
    assert audit.population
    best = ranking["run_id"][0]
    folder = audit.population.members[best].source.store.root
    print(f"The best is wb.load_population({str(folder)!r}).model({best!r}).\n")
    repaired = audit.repair(answers)
    _write_table(out / "repaired.csv", repaired.table)
    n_guessed = list(repaired.added["origin"]).count(MODEL_LABELLED)
    print(
        f"It is your data and answers, to train on, with {counted(n_guessed, 'counterexample')} "
        f"that the best model labelled. Some may be wrong: their origin is {MODEL_LABELLED!r}."
    )


def main() -> None:
    arguments = parse(Arguments, "audit")
    _check(arguments)
    out = arguments.out.expanduser()
    answers = arguments.answers and arguments.answers.expanduser()

    audit = _run_audit(arguments, out)
    print(f"\n{audit.summary}\n")
    cues = _use_cue_answers(audit, answers) if answers else audit.cues
    _write_table(out / "cues.csv", cues.assign(other_labels=cues["other_labels"].map("; ".join)))
    _write_questions(audit, out / "questions.csv")
    page = audit.write(out / "audit.html", _N_QUESTIONS)
    print(f"Wrote {page}. Open it in a browser.")
    if answers:
        _use_labels(audit, answers, out)


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues from the last finished models.")
