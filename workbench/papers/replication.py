"""The papers' claims on a population, beside the same claims on runs with fresh seeds."""

from dataclasses import dataclass

import pandas as pd

from workbench.papers.claims.rules import lstms_lean_nested
from workbench.papers.figures import EXHIBIT_OF
from workbench.papers.findings import DIFFERS, NOT_TESTABLE, REPLICATES, findings, is_brackets
from workbench.population.population import Population


@dataclass(frozen=True)
class Replication:
    """The findings on a population, and perhaps on a second one with fresh seeds."""

    claims: pd.DataFrame
    """From `findings`, with two more columns. `exhibit` is the figure of the report that bears on
    the claim, and `cited` is where the papers make the claim."""
    fresh: pd.DataFrame | None
    """From `findings` on the fresh runs, in the same order. None if there are no fresh runs."""

    @property
    def tests_any(self) -> bool:
        """Whether the population can test at least one claim."""
        return bool((self.claims["verdict"] != NOT_TESTABLE).any())

    def changes(self) -> dict[str, pd.DataFrame]:
        """The claims, grouped by what fresh seeds do to their verdicts, under words that say so.

        Empty groups are left out, and without fresh runs the result is empty.
        """
        if self.fresh is None:
            return {}
        verdicts = self.claims["verdict"]
        fresh_verdicts = self.fresh["verdict"]

        def goes(verdict: str, fresh_verdict: str) -> pd.Series:
            return (verdicts == verdict) & (fresh_verdicts == fresh_verdict)

        is_untested = (verdicts == NOT_TESTABLE) | (fresh_verdicts == NOT_TESTABLE)
        masks = {
            "replicate in both": goes(REPLICATES, REPLICATES),
            "differ in both": goes(DIFFERS, DIFFERS),
            "replicate here, but not on fresh seeds": goes(REPLICATES, DIFFERS),
            "differ here, but replicate on fresh seeds": goes(DIFFERS, REPLICATES),
            "cannot be tested on one or the other": is_untested,
        }
        return {words: self.claims[mask] for words, mask in masks.items() if mask.any()}


def _citation(place: str) -> str:
    """A claim's `figure` in words: "2a" becomes "figure 2a", and "text 4.2" "section 4.2"."""
    return f"figure {place}" if place[0].isdigit() else place.replace("text", "section")


def replicate(
    pop: Population, lstm: Population | None, fresh: Population | None
) -> Replication | None:
    """Test the papers' claims. The result is None if they are not about this population's task."""
    if not is_brackets(pop):
        return None
    claims = findings(pop, lstm)
    claims["exhibit"] = claims["key"].map(EXHIBIT_OF)
    claims["cited"] = claims["figure"].map(_citation)
    if fresh is None:
        return Replication(claims, fresh=None)
    fresh_claims = findings(fresh)
    # The usual reason advises `lstm=`, which has no counterpart for the fresh runs.
    is_about_lstms = fresh_claims["key"] == lstms_lean_nested.key
    fresh_claims.loc[is_about_lstms, "because"] = "It needs LSTMs, and these runs are transformers."
    return Replication(claims, fresh_claims)
