"""Filling in the page's template."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from workbench.auditing.answers import CANNOT_SAY
from workbench.auditing.cues.trials import USED
from workbench.auditing.page.cards import cue_cards
from workbench.auditing.page.groups import featured_edit, group_cards, ranking_data
from workbench.auditing.page.report import Report
from workbench.auditing.retraining.proof import MISLED_EDITED, MISLED_REAL, Proof
from workbench.auditing.scores import MAX_BASELINE_ROWS
from workbench.console import counted
from workbench.data.examples import on_one_line
from workbench.store.files import write_atomically

GROUP_COLOURS = "#0072B2", "#9A5B00", "#007A5A", "#A84F82"


def _share(value: float) -> str:
    """A percentage. Only a share of exactly 0 or 1 is shown as 0% or 100%."""
    is_near_an_end = 0 < value < 0.01 or 0.99 < value < 1
    return f"{min(max(value, 0.001), 0.999):.1%}" if is_near_an_end else f"{value:.0%}"


def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("workbench.auditing", "page")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["share"] = _share
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["fixed"] = "{:z.2f}".format
    environment.filters["points"] = lambda value: f"{100 * value:z.1f}"
    environment.filters["whole"] = lambda value: f"{int(value):,}"
    environment.filters["counted"] = counted
    return environment


def _static(name: str) -> str:
    return (files("workbench.auditing.page") / name).read_text("utf-8")


def write_comparison(
    proof: Proof, old: Report, new: Report, rejected: list[str], path: Path
) -> None:
    """Write the page of a retraining. `old` and `new` are the audits of the two models, and
    `rejected` names the cues that the new model was trained to ignore."""
    effects = new.cues.merge(old.cues, how="left", on="cue", suffixes=("", "_before"))
    is_other_use = (effects["verdict"] == USED) & ~effects["cue"].isin(rejected)
    html = (
        _environment()
        .get_template("comparison.html")
        .render(
            proof=proof,
            old=old,
            new=new,
            rejected=rejected,
            other_cues=effects[is_other_use].to_dict("records"),
            names={"real": MISLED_REAL, "edited": MISLED_EDITED},
            style=_static("page.css"),
        )
    )
    write_atomically(path, html.encode(errors="replace"))


def write_page(report: Report, questions: list[str], path: Path) -> Path:
    inputs = report.scores.inputs
    script_data: dict[str, Any] = {
        "storageKey": f"workbench-audit-{inputs.data.fingerprint[:16]}",
        "classes": inputs.data.classes,
        "cannotSay": CANNOT_SAY,
        "cues": list(report.cues["cue"]),
        "questions": list(map(on_one_line, questions)),
        "colours": GROUP_COLOURS,
    }
    groups = []
    edit = None
    if report.disputes and report.found:
        groups = group_cards(report, report.disputes)
        edit = featured_edit(report, report.disputes, groups)
        script_data["ranking"] = ranking_data(report.disputes, questions)
    template = _environment().get_template("page.html")
    html = template.render(
        report=report,
        inputs=inputs,
        scores=report.scores,
        cards=cue_cards(report),
        groups=groups,
        edit=edit,
        audit=script_data,
        max_baseline_rows=MAX_BASELINE_ROWS,
        style=_static("page.css"),
        script=_static("ranking.js") + _static("answers.js"),
    )
    write_atomically(path, html.encode(errors="replace"))
    return path
