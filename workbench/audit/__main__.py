"""`python -m workbench.audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from workbench.console import counted, parse, run_command
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.population.population import Population

_RUNS, _QUESTIONS = 4, 40


@dataclass(frozen=True)
class Arguments:
    """Find what else your data allows a classifier to learn, and write a page that shows it.

    The same command continues an audit that was stopped.
    """

    source: Positional[str]
    """A table of labelled strings, or a task (a built-in one's name, or a .py file), to train a
    few runs on first; or a population's folder."""
    out: Path = Path("audit")
    """The folder for audit.html, questions.csv and the models."""
    pool: Path | None = None
    """Unlabelled strings of your own, to search as well."""
    answers: Path | None = None
    """A filled-in questions.csv, or the page's download. It adds ranking.csv and repaired.csv."""
    pretrained: str | None = None
    """Tune this model in place of training from scratch: a Hugging Face name, or a folder."""
    text: str | None = None
    """The table's column of strings, if its header does not say."""
    label: str | None = None
    """Its column of labels, likewise."""
    group: str | None = None
    """A column whose equal values keep rows on one side when ID strings are held out."""
    encoding: str | None = None
    """The table's encoding, such as cp1251. Default: detected."""
    seed: int = 0
    """Of the edits, and of the challengers' data order."""


def _population(arguments: Arguments, out: Path) -> "Population":
    from workbench.population.folders import load_population
    from workbench.tasks import BUILT_IN
    from workbench.train.sweep import sweep

    names = "pretrained", "text", "label", "group", "encoding"
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if (source := Path(arguments.source).expanduser()).is_dir():
        if options:
            raise WorkbenchError(
                f"`{min(options)}=` is for a table, and {source} is trained already."
            )
        return load_population(source)
    is_task = source.suffix == ".py" or (arguments.source in BUILT_IN and not source.exists())
    options |= {"task": arguments.source} if is_task else {"dataset": source}
    options |= {} if arguments.pretrained else {"layers": 2}
    return sweep(out=out / "population", weight_decay=0, replicates=_RUNS, **options)


def main() -> None:
    arguments = parse(Arguments, "audit")
    out = arguments.out.expanduser()
    for path in arguments.pool, arguments.answers:
        if path and not path.expanduser().is_file():
            raise WorkbenchError(f"There is no file {path}.")

    import pandas as pd

    from workbench.audit.answers import is_blank
    from workbench.audit.result import MODEL_LABELLED
    from workbench.audit.search import audit
    from workbench.spreadsheets import to_csv
    from workbench.store.files import write_atomically

    def write(name: str, table: pd.DataFrame) -> None:
        write_atomically(out / name, to_csv(table).encode("utf-8-sig"))
        print(f"Wrote {out / name}.")

    found = audit(_population(arguments, out), pool=arguments.pool, out=out, seed=arguments.seed)
    print(f"\n{found.summary}\n")
    if is_blank(questions := out / "questions.csv"):  # One that holds answers is the user's work.
        questions.unlink(missing_ok=True)
        if found.found:
            write(questions.name, pd.DataFrame({"text": found.questions(_QUESTIONS), "label": ""}))
    page = found.write(out / "audit.html", _QUESTIONS)
    if not arguments.answers:
        then = "Answer a few of its questions, and run this again with --answers FILE."
        print(f"Wrote {page}. Open it in a browser. {then * found.found}")
        return

    write("ranking.csv", ranking := found.rank(arguments.answers))
    print(ranking[["run_id", "role", "group", "right", "n_answers", "score"]].head().round(3))
    assert found.population
    folder = found.population.members[best := ranking["run_id"][0]].source.store.root
    print(f"The best is wb.load_population({str(folder)!r}).model({best!r}).\n")
    write("repaired.csv", (repaired := found.repair(arguments.answers)).table)
    guessed = list(repaired.added["origin"]).count(MODEL_LABELLED)
    print(
        f"It is your data and answers, to train on, with {counted(guessed, 'counterexample')} that "
        f"the best model labelled. Some may be wrong: their origin is {MODEL_LABELLED!r}."
    )


if __name__ == "__main__":
    run_command(main, "Stopped. The same command continues from the last finished models.")
