"""Every claim of both papers, tested on a population."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.intervals import seed_interval
from workbench.analysis.stats import Columns
from workbench.errors import WorkbenchError, expect
from workbench.papers.claims import ablation, dynamics, heads, rules  # noqa: F401 (they register)
from workbench.papers.claims.base import (
    CLAIMS,
    Claim,
    Evidence,
    NotTestable,
    Study,
    need_seeds,
    sentence,
)
from workbench.population.population import Population
from workbench.tasks import brackets

REPLICATES = "replicates"
DIFFERS = "differs"
NOT_TESTABLE = "not testable"
_COLUMNS = [
    "claim",
    "published",
    "measured",
    "verdict",
    "n_models",
    "test",
    "p_value",
    "effect_size",
    "ci_low",
    "ci_high",
    "effect",
    "criterion",
    "reason",
    "figure",
    "key",
    "because",
]


def is_brackets(pop: Population) -> bool:
    """Whether the papers' claims are about this population's task, at any length."""
    return all(source.built_in is brackets for source in pop.sources)


def findings(pop: Population, lstm: Population | None = None) -> pd.DataFrame:
    """A row per claim, with the verdict `replicates`, `differs` or `not testable`.

    `criterion` states what decides the verdict, `because` is a sentence with the deciding numbers,
    and `reason` says why a claim is not testable. Tests treat runs as independent, as the papers
    do. `ci_low` and `ci_high` give a 95% interval for `effect_size`, from leaving out each seed in
    turn: each run, if no two share a seed.

    Args:
        pop: Transformers. Every run counts, converged or not.
        lstm: LSTMs, for the one claim about that baseline. By default `pop`, if `pop` holds LSTMs.
    """
    expect(pop, Population, "a population")
    expect(lstm, Population | None, "a population as `lstm`")
    if lstm is not None and lstm.architecture != "lstm":
        raise WorkbenchError(f"`lstm` must be a population of LSTMs, but {lstm.path} is not.")
    if lstm is None and pop.architecture == "lstm":
        lstm = pop
    study = Study(pop, lstm)
    rows = [_row(CLAIMS[number], study) for number in sorted(CLAIMS)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _need_papers_setup(claim: Claim, study: Study) -> None:
    """Raise `NotTestable` unless the task, the OOD strings and the kind of model suit the claim.

    A claim about transformers also needs enough seeds.
    """
    if not is_brackets(study.pop):
        raise NotTestable(f"is about brackets, and this task is {study.pop.task.name!r}")
    is_about_lstms = claim is rules.lstms_lean_nested
    judged_pop = study.lstm if is_about_lstms and study.lstm else study.pop
    if not judged_pop.has_ood or any(source.added for source in judged_pop.sources):
        raise NotTestable("is about the OOD strings of the papers' kind, which a sweep draws")
    if not is_about_lstms:
        if study.pop.architecture != "transformer":
            raise NotTestable("needs transformers")
        need_seeds(study.pop)


def _verdict_columns(evidence: Evidence) -> dict[str, Any]:
    """A tested claim's columns. Raises `NotTestable` if the effect size is undefined."""
    effect_size = evidence.statistic(Columns.of(evidence.table))
    if not np.isfinite(effect_size):
        raise NotTestable(f"the effect ({evidence.effect}) is undefined on these models")
    low, high = seed_interval(evidence.table, evidence.statistic, evidence.limits)
    return {
        "measured": evidence.measured,
        "verdict": REPLICATES if evidence.holds else DIFFERS,
        "because": evidence.because,
        "n_models": evidence.n_models or evidence.table["run_id"].nunique(),
        "test": evidence.test,
        "p_value": evidence.p_value,
        "effect_size": effect_size,
        "ci_low": low,
        "ci_high": high,
        "effect": evidence.effect,
        "reason": "",
    }


def _untestable_columns(reason: str) -> dict[str, Any]:
    # A reason such as "needs transformers" is about the claim, so its sentence starts with "It".
    lacks_subject = reason.startswith(("needs ", "is "))
    return {
        "measured": f"{NOT_TESTABLE}: {reason}",
        "verdict": NOT_TESTABLE,
        "because": sentence(f"it {reason}" if lacks_subject else reason),
        "n_models": 0,
        "test": "",
        "effect": "",
        "reason": reason,
    }


def _row(claim: Claim, study: Study) -> dict[str, Any]:
    """One claim's row of the findings."""
    description = {
        "claim": claim.claim,
        "published": claim.published,
        "criterion": claim.criterion,
        "figure": claim.figure,
        "key": claim.key,
    }
    try:
        _need_papers_setup(claim, study)
        return description | _verdict_columns(claim.judge(study))
    except NotTestable as reason:
        return description | _untestable_columns(str(reason))
