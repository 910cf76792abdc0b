"""An audit as one offline page."""

from difflib import SequenceMatcher
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from workbench.audit.candidates import units_of
from workbench.audit.disputes import NOISE, SURE
from workbench.audit.findings import Findings
from workbench.data.tokens import Alphabet
from workbench.store.files import write_atomically

_COLOURS = "#0072B2", "#B36B00", "#007A5A", "#A84F82"
_CUES_SHOWN, _STRINGS_SHOWN, _EXAMPLES_FROM = 10, 30, 50
Marked = list[tuple[str, bool]]


def marked_edit(source: str, edited: str, alphabet: Alphabet) -> tuple[Marked, Marked]:
    """Both strings in stretches, each with whether the edit touches it."""
    rows = [units_of(string, alphabet) for string in (source, edited)]
    space, marked = " " * alphabet.words, (Marked(), Marked())
    for kind, *ends in SequenceMatcher(None, rows[0], rows[1], autojunk=False).get_opcodes():
        for side, row, (start, stop) in zip(marked, rows, (ends[:2], ends[2:]), strict=True):
            side += [(space.join(row[start:stop]), kind != "equal"), (space, False)] * (
                stop > start
            )
    return marked


def _pair(audit: Findings) -> dict[str, Any] | None:
    """The plainest of the most disputed edits, and what each group says before and after it."""
    if (edits := audit.disputed.dropna(subset="source")[:_EXAMPLES_FROM]).empty:
        return None

    sources, strings, held = list(edits["source"]), list(edits["string"]), audit.data.id
    before, after = (audit.behaviour.by_group(audit.said(some)) for some in (sources, strings))
    labels = held.targets[list(map(held.strings.index, sources))]
    sides = [marked_edit(*pair, audit.alphabet) for pair in zip(sources, strings, strict=True)]

    def plainness(n: int) -> tuple[bool, float, int, int]:
        """The groups should part after the edit, and all be right before it. Then few stretches,
        and a short string."""
        alike, right = len(set(after[:, n].argmax(-1))) == 1, before[:, n, labels[n]].min()
        return alike, -min(SURE, right), sum(map(len, sides[n])), len(strings[n])

    n = min(range(len(edits)), key=plainness)
    said = np.stack([before[:, n], after[:, n]])
    return {"sides": sides[n], "said": said, "label": audit.data.classes[labels[n]]}


def _groups(audit: Findings) -> list[dict[str, Any]]:
    cues, groups = audit.cues, []
    for number, rows in audit.models.groupby("group"):
        reliance = cues[f"group_{number}"]
        unlikely = reliance > 0.5 + cues["n_strings"] ** -0.5  # Two standard errors above a coin.
        fitting = cues[unlikely & (reliance == cues.filter(like="group_").max(axis=1))]
        best = (fitting["strength"] * reliance).dropna().nlargest(1).index
        cue = next(iter(cues.assign(reliance=reliance).loc[best].to_dict("records")), None)
        roles = rows["role"].value_counts(sort=False).items()
        accuracies = rows["id_accuracy"].min(), rows["id_accuracy"].max()
        groups.append({"number": number, "roles": roles, "id": accuracies, "cue": cue})
    return groups


def write_page(audit: Findings, path: Path, count: int) -> Path:
    values: dict[str, Any] = {"audit": audit, "classes": audit.data.classes, "colours": _COLOURS}
    if audit.found:
        questions = audit.questions(count)
        evidence = {
            name: np.round(array, 6).tolist() for name, array in audit.evidence(questions).items()
        }
        models = audit.models[["run_id", "role", "id_accuracy", "group"]].to_dict("records")
        shared = {"questions": questions, "classes": audit.data.classes, "models": models}
        values |= {"groups": _groups(audit), "pair": _pair(audit), "questions": questions}
        values |= {"cues": audit.cues[:_CUES_SHOWN], "strings": audit.strings[:_STRINGS_SHOWN]}
        values["ranking"] = {**shared, **evidence, "noise": NOISE}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench", "audit"), autoescape=True
    )
    environment.filters["share"] = "{:.0%}".format
    script = (files("workbench") / "audit" / "ranking.js").read_text("utf-8")
    write_atomically(
        path, environment.get_template("page.html").render(values, script=script).encode()
    )
    return path
