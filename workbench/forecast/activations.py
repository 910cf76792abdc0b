"""What the blind forecaster reads from a model. It is given tokens and labels, and no task."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from workbench.data.dataset import Dataset
from workbench.errors import WorkbenchError
from workbench.forecast.caching import ARRAYS, content_keys, per_model
from workbench.population.population import Population
from workbench.store.files import sha256

BLIND_VERSION = 1
"""Raise this with any change to the blind forecaster: it is part of the cache keys."""
STRINGS = 1000
"""The most ID strings that a model is run on, and the most OOD strings that a known one is."""
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Reader:
    """The strings that models are compared on."""

    strings: list[str]
    tokens: Int[np.ndarray, "string pos"]
    labels: Bool[np.ndarray, "string"]
    ood_tokens: Int[np.ndarray, "ood pos"]
    """For known models only: see `only_id`."""
    ood_rows: Int[np.ndarray, "ood"]
    """Which of the OOD strings those are."""
    ood_labels: Bool[np.ndarray, "all_ood"]

    @staticmethod
    def choose(data: Dataset) -> "Reader":
        """The ID strings, topped up with training strings so that the labels take turns."""
        rng, ood, sides = np.random.default_rng(0), set(data.ood.strings), []
        for label in True, False:
            pool = (
                split.strings[row]
                for split in (data.id, data.train)
                for row in rng.permutation(np.flatnonzero(split.labels == label))[:STRINGS]
            )
            sides.append([s for s in dict.fromkeys(pool) if s not in ood][: STRINGS // 2])
        if min(map(len, sides)) < 5:
            raise WorkbenchError("A forecast needs five ID or training strings of each label.")
        turns = sorted((n, not side, s) for side in (0, 1) for n, s in enumerate(sides[side]))
        strings, labels = [s for *_, s in turns], np.array([label for _, label, _ in turns])
        rows = np.sort(rng.permutation(len(data.ood))[:STRINGS])
        assert data.id.alphabet
        tokens = data.id.alphabet.encode(strings)
        return Reader(strings, tokens, labels, data.ood.tokens[rows], rows, data.ood.labels)

    def only_id(self) -> "Reader":
        """The reader for new models. It holds no OOD string."""
        return replace(self, ood_tokens=self.ood_tokens[:0])

    @cached_property
    def fingerprint(self) -> str:
        parts = self.tokens, self.labels, self.ood_tokens
        return sha256(b"|".join(str(part.shape).encode() + part.tobytes() for part in parts))

    def keys(self, pop: Population) -> dict[str, str]:
        return content_keys(pop, BLIND_VERSION, self.fingerprint)

    def of_model(self, model: object) -> Arrays:
        from workbench.forecast.observing import observe

        return observe(model, self.tokens, self.labels, self.ood_tokens)

    def _of_run(self, model: Any) -> Arrays:
        from workbench.forecast.streamlining import streamlined

        with streamlined(model):
            return self.of_model(model)

    def of_runs(self, pop: Population, **options: Any) -> list[Arrays]:
        pop.require_attention("A forecast")
        return per_model(pop, self._of_run, ARRAYS, self.keys(pop), **options)
