"""What the audit's command writes beside its page, and what it does with a file of answers."""

import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from workbench.auditing.answers import cue_named, is_blank
from workbench.auditing.repair import MODEL_LABELLED
from workbench.auditing.result import N_QUESTIONS, PAGE, Audit
from workbench.console import counted
from workbench.data.dataset import Split
from workbench.data.examples import on_one_line
from workbench.errors import WorkbenchError
from workbench.spreadsheets import to_csv
from workbench.store.files import write_atomically

_RANKING = "ranking.csv"
_REPAIRED = "repaired.csv"
_RETRAINED = "better"


class FileOfAnswers(NamedTuple):
    labels: Split
    matters: dict[str, bool]
    """Whether each cue should matter, by its name as it was typed."""


def _content(table: pd.DataFrame) -> bytes:
    """CSV with a byte-order mark, by which a spreadsheet knows that it is UTF-8."""
    return to_csv(table).encode("utf-8-sig")


def _write_table(path: Path, table: pd.DataFrame) -> None:
    write_atomically(path, _content(table))
    print(f"Wrote {path}.")


def _replace_table(path: Path, table: pd.DataFrame | None) -> None:
    """Write the table, or for None leave no file at this path.

    An older file is first moved to the folder `earlier`, unless it holds this very table: it may be
    of another audit, or a user may have changed it.
    """
    if path.exists() and (table is None or path.read_bytes() != _content(table)):
        written = time.strftime("%Y-%m-%d-%H%M%S", time.localtime(path.stat().st_mtime))
        kept = path.parent / "earlier" / f"{path.stem}-{written}{path.suffix}"
        write_atomically(kept, path.read_bytes())
        path.unlink()
        print(f"Moved the earlier {path.name} to {kept}.")
    if table is not None:
        _write_table(path, table)


def _write_questions(audit: Audit, path: Path) -> None:
    """Write the questions about texts and cues, or leave no file if there are none.

    A file that has answers or other columns stays as it is.
    """
    if not is_blank(path):
        print(f"Kept {path}, which you have changed.")
        return
    texts = audit.questions(N_QUESTIONS) if audit.found else []
    rows = [{"text": on_one_line(text)} for text in texts]
    rows += [{"cue": cue} for cue in audit.cues["cue"]]
    table = pd.DataFrame(rows, columns=["text", "label", "cue", "matters"])
    _replace_table(path, table if rows else None)


def _cue_answers(audit: Audit, answers: FileOfAnswers) -> dict[str, bool]:
    """Whether each answered cue should matter, by its name in this audit.

    An answer for a cue that the audit lacks is left out, with a message.
    """
    matters: dict[str, bool] = {}
    for typed, should_matter in answers.matters.items():
        cue = cue_named(typed, set(audit.cues["cue"]))
        if cue is None:
            print(f"You answered for {typed}, which is not a cue of this audit.")
        elif matters.get(cue, should_matter) != should_matter:
            raise WorkbenchError(f"Your answers say both yes and no for {cue}. Keep one of them.")
        else:
            matters[cue] = should_matter
    return matters


def _use_labels(audit: Audit, answers: FileOfAnswers | None, out: Path) -> None:
    """Write the ranking and the repaired table. Without labels, or without classifiers that part
    ways, only move any older files of those names away."""
    has_labels = answers is not None and len(answers.labels) > 0
    if answers is None or not has_labels or not audit.found:
        if has_labels:
            print("No classifiers part ways, so your labels for texts are not used.")
        elif answers and audit.found:
            print("No text has a label among your answers, so the classifiers are not ranked.")
        _replace_table(out / _RANKING, table=None)
        _replace_table(out / _REPAIRED, table=None)
        return
    ranking = audit.rank(answers.labels)
    _replace_table(out / _RANKING, ranking)
    print(ranking[["run_id", "role", "group", "right", "n_answers", "score"]].head().round(3))
    assert audit.population  # The command compares no classifiers but a population's.
    best = ranking["run_id"][0]
    folder = audit.population.members[best].source.store.root
    print(f"The best is wb.load_population({str(folder)!r}).model({best!r}).\n")
    repaired = audit.repair(answers.labels)
    _replace_table(out / _REPAIRED, repaired.table)
    n_guessed = list(repaired.added["origin"]).count(MODEL_LABELLED)
    print(
        f"{_REPAIRED} is your data and answers, to train on, with "
        f"{counted(n_guessed, 'counterexample')} that the best models labelled. Some of the "
        f"models' labels may be wrong. Their rows have the origin {MODEL_LABELLED!r}."
    )


def write_files(audit: Audit, out: Path, answers: FileOfAnswers | None, seed: int) -> None:
    """Write the tables beside the page, and retrain if the answers reject any cue."""
    cues = audit.cues.assign(other_labels=audit.cues["other_labels"].map("; ".join))
    matters = _cue_answers(audit, answers) if answers else {}
    if answers:
        cues["matters"] = cues["cue"].map(matters)
    _write_table(out / "cues.csv", cues)
    _write_questions(audit, out / "questions.csv")
    print(f"Wrote {out / PAGE}. Open it in a browser.")
    _use_labels(audit, answers, out)

    rejected = [cue for cue, should_matter in matters.items() if not should_matter]
    if rejected:
        print(f"\nRetraining, since you said that these should not matter: {'; '.join(rejected)}.")
        audit.retrain(rejected, out / _RETRAINED, seed=seed)
