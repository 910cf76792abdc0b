"""Who is scored on which models, and the key that the result is kept under."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.analysis.runs import base
from workbench.errors import WorkbenchError
from workbench.forecast import schemes
from workbench.forecast.baselines import largest_score
from workbench.forecast.evidence import BLIND, Evidence, blind, choose_evidence, families
from workbench.forecast.features import Features, hand_built
from workbench.forecast.known import Known
from workbench.population.joining import concat
from workbench.population.population import Population
from workbench.population.run_table import OF_THE_FOLDER
from workbench.store import cache

SCORES_VERSION = 3
"""Raise this with any change to the forest, the baselines or the schemes: it is in the key."""


def json_columns(table: pd.DataFrame) -> dict[str, list[object]]:
    """A seed that is missing becomes None."""
    return {k: [None if v is pd.NA else v for v in column.tolist()] for k, column in table.items()}


def _hand_built(pop: Population, featured: Evidence, own: bool) -> Features | None:
    if not own and type(featured.reader) is Features:
        return featured.reader
    with suppress(WorkbenchError):  # The training set is too small for them.
        return hand_built(pop)
    return None


def _plain(pop: Population) -> Population:
    """Without the head types that a user scored, which the other side may lack."""
    own = [name for name in pop.head_types if name not in pop.task.type_names]
    return pop.with_tables(heads=pop.heads.drop(columns=own))


class Contest:
    """From the arguments of `score_forecasts`.

    Attributes:
        featured: The forecaster whose forecast of each run is kept.
        ours: All of our forecasters that take part.
        plain: Whether this is just the authors' comparison: their baselines, and hand-built
            features.
    """

    def __init__(
        self, pop: Population, test: Population | None, evidence: object, features: object
    ) -> None:
        pop.require_attention("A forecast")
        self._pop, self._test, self.pops = pop, test, [pop] if test is None else [pop, test]
        self.featured = choose_evidence(pop, evidence, features)
        self._built = _hand_built(pop, self.featured, own=features is not None)
        ours = families(self._built) if self._built else {}
        if test is not None or not ours:
            ours[BLIND] = blind(pop)
        self.ours = list((ours | {self.featured.name: self.featured}).values())
        self.plain = all(entry.reader is self._built for entry in self.ours)

    @cached_property
    def key(self) -> str | None:
        """None if the result depends on a function that has no key."""
        parts: list[object] = []
        for pop in self.pops:
            keys = [reader.keys(pop) for reader in dict.fromkeys(e.reader for e in self.ours)]
            if None in keys:
                return None
            parts += [list(found.values()) for found in keys if found]
            scores = {name: largest_score(pop, name) for name in pop.task.featured_types[:1]}
            runs, inputs = (
                base(pop).drop(columns=pop.measured, errors="ignore"),
                pop.runs[pop.settings],
            )
            parts += [json_columns(runs), json_columns(inputs.assign(**scores))]
        if not self.plain or self.featured is not self.ours[-1]:
            parts += [self.featured.name, [entry.name for entry in self.ours]]
            parts += [pop.data_fingerprint for pop in self.pops]
        return cache.key_of(SCORES_VERSION, *parts)

    @property
    def same_strings(self) -> bool:
        return all(pop.data.ood.strings == self._pop.data.ood.strings for pop in self.pops)

    def models(self) -> Known:
        """The runs of `pops`, in order. Answers to other strings than the known ones' are blank."""
        known = Known.of(self._pop)
        if self._test is None:
            return known
        both = concat({"known": _plain(self._pop), "new": _plain(self._test)})
        ids = [*self._pop.runs["run_id"], *self._test.runs["run_id"]]
        answers = np.zeros((len(self._test), known.answers.shape[1]), bool)
        if self.same_strings:
            answers = Known.of(self._test).answers
        runs = base(both).drop(columns="source").assign(run_id=ids)
        # A model from elsewhere is compared with the known ones of its depth and decay.
        settings = [name for name in both.settings if name not in OF_THE_FOLDER]
        return Known(runs, settings, np.vstack([known.answers, answers]))

    def plan(self, models: Known) -> list[schemes.Fold]:
        if self._test is not None:
            return schemes.folds_across(models, len(self._pop))
        plan = schemes.folds(models, self._built.design_seeds if self._built else None)
        return schemes.random_folds(models) + plan if self._built or not plan else plan
