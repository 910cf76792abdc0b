"""The papers' claims on a population, beside the same claims on runs with fresh seeds."""

from dataclasses import dataclass

import pandas as pd

from workbench.papers.claims.rules import lstms_lean_nested
from workbench.papers.figures import EXHIBIT_OF
from workbench.papers.findings import findings, is_brackets
from workbench.population.population import Population

_UNTESTED = "not testable"


@dataclass(frozen=True)
class Replication:
    """Tables from `findings`, with the `exhibit` that bears on each claim, and where it is
    `cited`."""

    claims: pd.DataFrame
    fresh: pd.DataFrame | None

    @property
    def tests_any(self) -> bool:
        return bool((self.claims["verdict"] != _UNTESTED).any())

    def changes(self) -> dict[str, pd.DataFrame]:
        """The claims by what fresh seeds do to their verdicts, under words that say so."""
        if self.fresh is None:
            return {}
        before, after = self.claims["verdict"], self.fresh["verdict"]
        kinds = {
            "replicate in both": (before == "replicates") & (after == "replicates"),
            "differ in both": (before == "differs") & (after == "differs"),
            "replicate here, but not on fresh seeds": (before == "replicates")
            & (after == "differs"),
            "differ here, but replicate on fresh seeds": (before == "differs")
            & (after == "replicates"),
            "cannot be tested on one or the other": (before == _UNTESTED) | (after == _UNTESTED),
        }
        return {words: self.claims[chosen] for words, chosen in kinds.items() if chosen.any()}


def _cited(figure: str) -> str:
    """Where the papers make a claim, so that it is not taken for a figure of the report."""
    return f"figure {figure}" if figure[0].isdigit() else figure.replace("text", "section")


def replicate(
    pop: Population, lstm: Population | None, fresh: Population | None
) -> Replication | None:
    """None if the papers are not about this population's task."""
    if not is_brackets(pop):
        return None
    claims, again = findings(pop, lstm), None if fresh is None else findings(fresh)
    if again is not None:
        baseline = again["key"] == lstms_lean_nested.key
        again.loc[baseline, "because"] = "It needs LSTMs, and these runs are transformers."
    links = {"exhibit": claims["key"].map(EXHIBIT_OF), "cited": claims["figure"].map(_cited)}
    return Replication(claims.assign(**links), again)
