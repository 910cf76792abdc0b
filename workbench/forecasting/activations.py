"""The strings that the blind forecaster runs a model on. It is given tokens and labels, and is
told nothing of the task's rules."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from workbench.data.dataset import Dataset, Split
from workbench.data.examples import Example
from workbench.errors import WorkbenchError
from workbench.forecasting.readings import content_keys, readings
from workbench.population.population import Population
from workbench.store.files import sha256

BLIND_VERSION = 1
"""Raise this with any change to what is read: it is part of the cache keys."""
STRINGS = 1000
"""The most ID strings that any model is run on, and the most OOD strings for a known model."""
VIEWED = 200
"""The number of ID strings on which models' attention and gradients are compared."""
PRETRAINED_SAVING = 5
"""A pretrained model is slow to run, so both numbers above are divided by this."""
_MIN_PER_CLASS = 5
"""With fewer strings, there is no telling how a model arranges a class."""

Arrays = dict[str, np.ndarray]
"""What is read from one model. `observation.observe` lists the names."""


@dataclass(frozen=True, eq=False)
class Reader:
    """Runs every model on the same strings, so that their activations can be compared."""

    probes: Split
    """The ID strings. The classes take turns, so the first few have every class."""
    viewed: int
    """On how many of `probes` attention and gradients are kept."""
    ood: Split
    """The OOD strings. Only known models are run on them: see `only_id`."""
    ood_rows: Int[np.ndarray, "ood"]
    """The place of each of those among all of the population's OOD strings."""

    @staticmethod
    def choose(data: Dataset) -> "Reader":
        """A reader of a seeded sample of the data set's strings."""
        assert data.id.alphabet
        divisor = PRETRAINED_SAVING if data.id.alphabet.from_hub else 1
        max_strings = STRINGS // divisor
        rng = np.random.default_rng(0)
        probes = _balanced_id_strings(data, max_strings, rng).over(data.id.alphabet, data.classes)
        ood_rows = np.sort(rng.permutation(len(data.ood))[:max_strings])
        return Reader(probes, VIEWED // divisor, data.ood.take(ood_rows), ood_rows)

    def only_id(self) -> "Reader":
        """The reader for new models. It holds no OOD string."""
        return replace(self, ood=self.ood.take([]))

    def keys(self, pop: Population) -> dict[str, str]:
        """Each run's cache key, which changes with the run's weights and the reader's strings."""
        arrays = self.probes.tokens, self.probes.targets.astype(np.uint8), self.ood.tokens
        content = b"|".join(str(array.shape).encode() + array.tobytes() for array in arrays)
        return content_keys(pop, BLIND_VERSION, sha256(content))

    def of_model(self, model: object) -> Arrays:
        from workbench.forecasting.observation import observe  # It imports torch, which is slow.

        return observe(model, self.probes, self.viewed, self.ood)

    def of_runs(self, pop: Population, **options: Any) -> list[Arrays]:
        """What is read from each run, in order. `options` are those of `readings`."""
        pop.require_attention("A forecast")
        return readings(pop, self.of_model, "activations", self.keys(pop), **options)


def _balanced_id_strings(data: Dataset, max_strings: int, rng: np.random.Generator) -> Split:
    """A random sample with equally many strings of each class, or all that a small class has.

    The classes take turns. Strings come from the ID split first, and then from the training split,
    and none is an OOD string. Each class's quota is at least `_MIN_PER_CLASS`, so very many classes
    come to more than `max_strings`.
    """
    per_class = max(max_strings // len(data.classes), _MIN_PER_CLASS)
    ood_strings = set(data.ood.strings)
    strings_by_target: dict[int, list[Example]] = {}
    for target in reversed(range(len(data.classes))):
        candidates = []
        for split in data.id, data.train:
            rows = rng.permutation(np.flatnonzero(split.targets == target))[:max_strings]
            candidates += [split.strings[row] for row in rows]
        distinct = [string for string in dict.fromkeys(candidates) if string not in ood_strings]
        strings_by_target[target] = distinct[:per_class]

    n_usable_classes = sum(len(strings) >= _MIN_PER_CLASS for strings in strings_by_target.values())
    if n_usable_classes < 2:
        raise WorkbenchError("A forecast needs five ID or training strings of two classes.")

    labels = {}
    for turn in range(per_class):
        for target, label in enumerate(data.classes):
            if turn < len(strings_by_target[target]):
                labels[strings_by_target[target][turn]] = label
    return Split(labels)
