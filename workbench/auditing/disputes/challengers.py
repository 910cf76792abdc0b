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
_FLOOR = 0.05
"""It keeps the loss finite where a challenger and the other model are sure of one answer."""
_BATCH = 32
_DECAY = 0.3
"""Without it, two challengers can settle into mirror images: a rule with an odd exception, each."""
_MOST_LABELLED = 24_000
_STAGES = (0.3, 1.0), (0.1, 0.5), (0.03, 0.5)
"""Each stage's weight of contradiction, and the share that it gets of the first stage's length and
learning rate."""
_MISSED_BELOW = 0.9
"""A training string is missed if its label gets less probability than this."""
_MISSED_SHARE = 0.2
"""After the first stage, so many of the labelled examples are drawn from the missed strings."""
_PARTED_ABOVE = 0.5
"""Two models have parted on a string if some class's probability differs by more than this."""
_PARTED_SHARE = 0.5
"""So many of the unlabelled examples are drawn from the strings on which they have parted."""


def probabilities(subject: Subject, split: Split) -> Answers:
    outputs, _ = subject.run(split)
    return np.exp(log_probabilities(outputs)).astype(np.float32)


def _drawn(
    n_rows: int, favoured: Int[np.ndarray, "_"], share: float, count: int, rng: np.random.Generator
) -> Int[np.ndarray, "example"]:
    """`count` row numbers below `n_rows`, in shuffled passes over them all.

    If there are enough `favoured` rows to fill a batch, about `share` of the numbers are replaced
    by random favoured rows.
    """
    rows = np.concatenate([rng.permutation(n_rows) for _ in range(1 + count // n_rows)])[:count]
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
        """The labelled strings, then the unlabelled ones. All its targets are placeholders."""
        strings = self._labelled.strings + self.unlabelled
        blank = Split.of_targets(strings, np.zeros(len(strings)), self.data.classes)
        return blank.over(self.data.train.alphabet, self.data.classes)

    def examples(self, config: ModelConfig) -> int:
        """How many examples the first stage trains on. A pretrained model needs few."""
        return 8_000 if config.pretrained else min(32_000, 6 * len(self._labelled) + 2_000)

    def seconds(self, config: ModelConfig, device: str) -> float:
        """Roughly, for one challenger on one core."""
        tokens = float(self.data.id.batch.lengths.mean())
        engine = choose_engine("auto", config, device)
        seconds_each = seconds_per_example(engine, config, tokens, _BATCH)
        n_trained = 1.5 * self.examples(config)  # The usual two stages.
        n_classified = 1.3 * len(self._both)  # Forward passes, as training examples of equal cost.
        return seconds_each * (n_trained + n_classified)

    def answers_of(self, model: Subject) -> Answers:
        """The model's probabilities on the unlabelled strings."""
        unlabelled_rows = np.arange(len(self._labelled), len(self._both))
        return probabilities(model, self._both.take(unlabelled_rows))

    def challenger(
        self, start: Subject, rival_answers: Answers, rng: np.random.Generator
    ) -> tuple[Subject, float]:
        """A copy of `start`, trained against these answers to the unlabelled strings, and its
        `fair_accuracy` on the ID strings.

        Half of each batch is labelled. Each later stage presses less, and dwells on the training
        strings that the challenger has begun to miss. The third stage runs only if the challenger
        is under the bar after the second.
        """
        labelled = self._labelled
        n_labelled = len(labelled)
        # An engine's loss is `-weight * log(p . fits)`, with a row of `fits` for each of `_both`.
        one_hot_labels = np.eye(len(labelled.classes))[labelled.targets]
        fits = np.concatenate([one_hot_labels, 1 - rival_answers + _FLOOR])
        is_labelled = np.arange(len(fits)) < n_labelled
        model = start
        for stage, (weight, share) in enumerate(_STAGES):
            is_first_stage = stage == 0
            n_examples = int(share * self.examples(start.config))
            own_answers = probabilities(model, self._both)
            p_label = own_answers[np.arange(n_labelled), labelled.targets]
            missed = np.flatnonzero(p_label < _MISSED_BELOW)
            differences = np.abs(own_answers[n_labelled:] - rival_answers).max(1)
            parted = np.flatnonzero(differences > _PARTED_ABOVE)

            missed_share = 0.0 if is_first_stage else _MISSED_SHARE
            labelled_rows = _drawn(n_labelled, missed, missed_share, n_examples // 2, rng)
            unlabelled_rows = _drawn(
                len(rival_answers), parted, _PARTED_SHARE, n_examples // 2, rng
            )
            alternating_rows = np.stack([labelled_rows, n_labelled + unlabelled_rows], 1)

            weights = np.where(is_labelled, 1, weight * self.pressure)
            optimiser = Optimiser(
                rate=share * self.rate,
                decay=_DECAY,
                batch_size=_BATCH,
                decoupled=True,
                last_step=n_examples // _BATCH,
            )
            state = State({name: np.array(w, np.float32) for name, w in model.weights.items()})
            examples = Examples(self._both.batch, fits, weights)
            engine = start_engine(
                "auto", start.config, [optimiser], [state], examples, start.device, start.cache
            )
            engine.train(alternating_rows.reshape(1, -1))  # One order, for the one model.
            model = replace(start, weights=engine.states()[0].weights)
            id_outputs, _ = model.run(self.data.id)
            id_accuracy = fair_accuracy(answers(id_outputs), self.data.id)
            if id_accuracy >= self.bar and not is_first_stage:
                break
        return model, id_accuracy
