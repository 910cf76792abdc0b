"""Challengers: runs trained further to fit their labels while they contradict another model.

On an unlabelled string, with r the other's probabilities and p its own, a challenger's loss is
`-weight * log(p . (1 - r + 0.05))`, after D-BAT (Pagliardini et al.) and DivDis (Lee et al.). It
can only afford to disagree where the training data leaves the answer open.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from workbench.data.criteria import fair_accuracy
from workbench.data.dataset import Dataset, Split, sampled
from workbench.data.outputs import answers, log_probabilities
from workbench.engines.base import Examples, Optimiser, State
from workbench.engines.choice import choose_engine, seconds_per_example, start_engine
from workbench.models.config import ModelConfig
from workbench.population.measurer import Subject

Answers = Float[np.ndarray, "string classes"]
_FLOOR, _BATCH = 0.05, 32
_DECAY = 0.3
"""Without it, two challengers can settle into mirror images: a rule with an odd exception, each."""
_MOST_LABELLED = 24_000
_STAGES = (0.3, 1.0), (0.1, 0.5), (0.03, 0.5)
"""Each stage's weight of contradiction, and its length and rate as shares of the first's."""


def probabilities(subject: Subject, split: Split) -> Answers:
    return np.exp(log_probabilities(subject.run(split)[0])).astype(np.float32)


def _drawn(
    size: int, favoured: Int[np.ndarray, "_"], share: float, count: int, rng: np.random.Generator
) -> Int[np.ndarray, "example"]:
    """Rows in a random order, `share` of them taken from the favoured ones if there are enough."""
    rows = np.concatenate([rng.permutation(size) for _ in range(1 + count // size)])[:count]
    if len(favoured) < _BATCH:
        return rows
    return np.where(rng.random(count) < share, rng.choice(favoured, count), rows)


@dataclass(frozen=True, eq=False)
class Arena:
    """The strings that challengers learn from, and the ID accuracy that they must keep."""

    data: Dataset
    unlabelled: list[str]
    bar: float
    pressure: float = 1.0
    """Multiplies the weight of contradiction."""
    rate: float = 2e-3

    @cached_property
    def _labelled(self) -> Split:
        return sampled(self.data.train, _MOST_LABELLED)

    @cached_property
    def _both(self) -> Split:
        """The labelled strings, then the unlabelled ones."""
        strings = self._labelled.strings + self.unlabelled
        blank = Split.of_targets(strings, np.zeros(len(strings)), self.data.classes)
        return blank.over(self.data.train.alphabet, self.data.classes)

    def examples(self, config: ModelConfig) -> int:
        """In the first stage. A pretrained model needs few."""
        return 8_000 if config.pretrained else min(32_000, 6 * len(self._labelled) + 2_000)

    def seconds(self, config: ModelConfig, device: str) -> float:
        """Roughly, for one challenger on one core."""
        tokens = float(self.data.id.batch.lengths.mean())
        each = seconds_per_example(choose_engine("auto", config, device), config, tokens, _BATCH)
        return each * (1.5 * self.examples(config) + 1.3 * len(self._both))

    def answers_of(self, model: Subject) -> Answers:
        return probabilities(
            model, self._both.take(np.arange(len(self._labelled), len(self._both)))
        )

    def challenger(
        self, start: Subject, theirs: Answers, rng: np.random.Generator
    ) -> tuple[Subject, float]:
        """`start`, trained against these answers to the unlabelled strings, and its ID accuracy.

        Half of each batch is labelled. Each later stage presses less, and dwells on the training
        strings that the challenger has begun to miss. The last is only for one under the bar.
        """
        labelled, count, model = self._labelled, len(self._labelled), start
        fits = np.r_[np.eye(len(labelled.classes))[labelled.targets], 1 - theirs + _FLOOR]
        for stage, (weight, share) in enumerate(_STAGES):
            ours, size = probabilities(model, self._both), int(share * self.examples(start.config))
            missed = np.flatnonzero(ours[np.arange(count), labelled.targets] < 0.9)
            parted = np.flatnonzero(np.abs(ours[count:] - theirs).max(1) > 0.5)
            first = _drawn(count, missed, 0.2 * bool(stage), size // 2, rng)
            second = count + _drawn(len(theirs), parted, 0.5, size // 2, rng)
            weights = np.where(np.arange(len(fits)) < count, 1, weight * self.pressure)
            optimiser = Optimiser(share * self.rate, _DECAY, _BATCH, True, size // _BATCH)
            state = State({name: np.array(w, np.float32) for name, w in model.weights.items()})
            examples = Examples(self._both.batch, fits, weights)
            engine = start_engine(
                "auto", start.config, [optimiser], [state], examples, start.device, start.cache
            )
            engine.train(np.stack([first, second], 1).reshape(1, -1))
            model = replace(start, weights=engine.states()[0].weights)
            id_accuracy = fair_accuracy(answers(model.run(self.data.id)[0]), self.data.id)
            if id_accuracy >= self.bar and stage:
                break
        return model, id_accuracy
