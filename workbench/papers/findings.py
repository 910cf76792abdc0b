"""Every claim of both papers, tested on a population."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.intervals import seed_interval
from workbench.analysis.stats import Columns
from workbench.errors import WorkbenchError, expect
from workbench.papers.claims import ablation, dynamics, heads, rules  # noqa: F401 (they register)
from workbench.papers.claims.base import CLAIMS, Claim, NotTestable, Study, need_seeds, sentence
from workbench.population.population import Population
from workbench.tasks import brackets

_COLUMNS = [
    *("claim", "published", "measured", "verdict", "n_models", "test", "p_value", "effect_size"),
    *("ci_low", "ci_high", "effect", "criterion", "reason", "figure", "key", "because"),
]


def is_brackets(pop: Population) -> bool:
    """Whether the papers' claims are about this population's task, at any length."""
    return all(source.built_in is brackets for source in pop.sources)


def findings(pop: Population, lstm: Population | None = None) -> pd.DataFrame:
    """A row per claim, with the verdict `replicates`, `differs` or `not testable`.

    `criterion` states what decides the verdict, `because` gives the numbers that did in a sentence,
    and `reason` says why a claim is not testable. Tests treat runs as independent, as the papers
    do. `ci_low` and `ci_high` give a 95% interval for `effect_size`, from leaving out each seed in
    turn: each run, if no two share a seed.

    Args:
        pop: Transformers. Every run counts, converged or not.
        lstm: The baseline, for the one claim about it.
    """
    expect(pop, Population, "a population")
    expect(lstm, Population | None, "a population as `lstm`")
    if lstm is not None and lstm.architecture != "lstm":
        raise WorkbenchError(f"`lstm` must be a population of LSTMs, but {lstm.path} is not.")
    if pop.architecture == "lstm":
        lstm = pop if lstm is None else lstm
    study = Study(pop, lstm)
    rows = [_row(CLAIMS[number], study) for number in sorted(CLAIMS)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _row(claim: Claim, study: Study) -> dict[str, Any]:
    row = {
        name: getattr(claim, name) for name in ("claim", "published", "criterion", "figure", "key")
    }
    try:
        if not is_brackets(study.pop):
            raise NotTestable(f"is about brackets, and this task is {study.pop.task.name!r}")
        judged = study.lstm if claim is rules.lstms_lean_nested and study.lstm else study.pop
        if not judged.has_ood or any(source.added for source in judged.sources):
            raise NotTestable("is about the OOD strings of the papers' kind, which a sweep draws")
        if claim is not rules.lstms_lean_nested:
            if study.pop.architecture != "transformer":
                raise NotTestable("needs transformers")
            need_seeds(study.pop)
        evidence = claim.judge(study)
        if not np.isfinite(effect := evidence.statistic(Columns.of(evidence.table))):
            raise NotTestable(f"the effect ({evidence.effect}) is undefined on these models")
    except NotTestable as reason:
        untested = {"measured": f"not testable: {reason}", "reason": str(reason), "n_models": 0}
        subject = "it " if str(reason).startswith(("needs ", "is ")) else ""
        untested["because"] = sentence(f"{subject}{reason}")
        return {**row, **untested, "verdict": "not testable", "test": "", "effect": ""}
    low, high = seed_interval(evidence.table, evidence.statistic, evidence.limits)
    return {
        **row,
        "measured": evidence.measured,
        "verdict": "replicates" if evidence.holds else "differs",
        "because": evidence.because,
        "n_models": evidence.n_models or evidence.table["run_id"].nunique(),
        "test": evidence.test,
        "p_value": evidence.p_value,
        "effect_size": effect,
        "ci_low": low,
        "ci_high": high,
        "effect": evidence.effect,
        "reason": "",
    }
