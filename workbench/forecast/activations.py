"""What the blind forecaster reads from a model. It is given tokens and labels, and no task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from workbench.data.dataset import Dataset, Split
from workbench.errors import WorkbenchError
from workbench.forecast.readings import content_keys, readings
from workbench.population.population import Population
from workbench.store.files import sha256

BLIND_VERSION = 1
"""Raise this with any change to what is read: it is part of the cache keys."""
STRINGS = 1000
"""The most ID strings that a model is run on, and the most OOD strings that a known one is."""
VIEWED = 200
"""Those whose attention and gradients are compared."""
PRETRAINED_SAVING = 5
"""A pretrained model is run on so many times fewer."""
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Reader:
    """The strings that models are compared on."""

    probes: Split
    viewed: int
    ood: Split
    """For known models only: see `only_id`."""
    ood_rows: Int[np.ndarray, "ood"]
    """Which of the population's OOD strings those are."""

    @staticmethod
    def choose(data: Dataset) -> "Reader":
        """The ID strings, topped up with training strings so that the classes take turns."""
        assert data.id.alphabet
        saving = PRETRAINED_SAVING if data.id.alphabet.from_hub else 1
        rng, ood, most = np.random.default_rng(0), set(data.ood.strings), STRINGS // saving
        turns, each = [], max(most // len(data.classes), 5)
        for target in reversed(range(len(data.classes))):
            pool = (
                split.strings[row]
                for split in (data.id, data.train)
                for row in rng.permutation(np.flatnonzero(split.targets == target))[:most]
            )
            side = [string for string in dict.fromkeys(pool) if string not in ood][:each]
            turns += [(turn, target, string) for turn, string in enumerate(side)]
        if sum(turn == 4 for turn, _, _ in turns) < 2:
            raise WorkbenchError("A forecast needs five ID or training strings of two classes.")
        probes = Split({string: data.classes[target] for _, target, string in sorted(turns)})
        rows = np.sort(rng.permutation(len(data.ood))[:most])
        probes = probes.over(data.id.alphabet, data.classes)
        return Reader(probes, VIEWED // saving, data.ood.take(rows), rows)

    def only_id(self) -> "Reader":
        """The reader for new models. It holds no OOD string."""
        return replace(self, ood=self.ood.take([]))

    def keys(self, pop: Population) -> dict[str, str]:
        parts = self.probes.tokens, self.probes.targets.astype(np.uint8), self.ood.tokens
        fingerprint = sha256(b"|".join(str(part.shape).encode() + part.tobytes() for part in parts))
        return content_keys(pop, BLIND_VERSION, fingerprint)

    def of_model(self, model: object) -> Arrays:
        from workbench.forecast.observation import observe

        return observe(model, self.probes, self.viewed, self.ood)

    def of_runs(self, pop: Population, **options: Any) -> list[Arrays]:
        pop.require_attention("A forecast")
        return readings(pop, self.of_model, "activations", self.keys(pop), **options)
