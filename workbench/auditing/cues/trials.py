"""Testing a cue on a model: the pairs of texts to show it, and the effect that they measure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.stats import t as student_t

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import COMPARED, Hosts, Pair
from workbench.auditing.cues.ties import Tie

USED = "used"
NOT_USED = "not used"
OPPOSITE = "opposite"
UNCLEAR = "unclear"
ASSOCIATED = "associated"
UNTESTED = "untested"

MIN_PAIRS = 10
"""With fewer, an interval would say nothing."""
MIN_USED_EFFECT = 0.02
"""Any word moves a model a little. A smaller effect than this is not called a use."""
MAX_UNUSED_EFFECT = 0.1
"""A cue is called unused only if its effect is under `MIN_USED_EFFECT`, and its whole interval, and
its effect on each model, are nearer to 0 than this."""
_UNSEEN_FLIPS = 3
"""The rule of three. A confident model moves on few texts, and a sample in which none moved does
not show that none ever does. So an interval reaches as far as three more flipped answers would."""


class Estimate(NamedTuple):
    """A mean, and its 95% interval."""

    mean: float
    low: float
    high: float


def estimate(differences: Float[np.ndarray, "pair"]) -> Estimate:
    """The mean, with Student's 95% interval, kept between -1 and 1.

    Each end reaches at least as far as `_UNSEEN_FLIPS` flipped answers would, except the end
    towards 0 of a mean that is large enough to count as a use.
    """
    count = len(differences)
    mean = float(differences.mean())
    margin = student_t.ppf(0.975, count - 1) * differences.std(ddof=1) / np.sqrt(count)
    outer_margin = max(margin, _UNSEEN_FLIPS / count)
    low = mean - (margin if mean >= MIN_USED_EFFECT else outer_margin)
    high = mean + (margin if mean <= -MIN_USED_EFFECT else outer_margin)
    return Estimate(mean, max(low, -1.0), min(high, 1.0))


def _compared(tie: Tie, hosts: Hosts, count: int, rng: np.random.Generator) -> list[Pair]:
    """Up to `count` texts with the cue, each beside a text of the same class without the cue.

    No text is used twice. An ID text is paired only with another ID text, since a model is surer of
    the texts that it trained on.
    """
    has_cue = tie.cue.has(hosts.corpus)
    is_training = np.arange(len(hosts.targets)) >= hosts.n_preferred
    queue = []
    for from_training, target in product((False, True), np.unique(hosts.targets).tolist()):
        is_alike = (is_training == from_training) & (hosts.targets == target)
        rows_with = hosts.pick(is_alike & has_cue, rng)[:count]
        rows_without = hosts.pick(is_alike & ~has_cue, rng)
        for turn, (row, other) in enumerate(zip(rows_with, rows_without, strict=False)):
            text = hosts.corpus.texts[row]
            pair = Pair(COMPARED, text, text, hosts.corpus.texts[other], target)
            queue.append((from_training, turn, rng.random(), pair))
    # ID pairs come first. The classes take turns, in a random order within each turn.
    return [pair for *_, pair in sorted(queue)[:count]]


def pairs_for(
    tie: Tie,
    hosts: Hosts,
    count: int,
    rng: np.random.Generator,
    is_readable: Callable[[Pair], bool],
) -> list[Pair]:
    """Edits that really switch the cue on and off. Where there are too few, real texts are
    compared; and where those are too few as well, there are no pairs."""
    edits = list(filter(is_readable, tie.cue.pairs(hosts, tie.favoured, count, rng)))
    is_on = tie.cue.has(Corpus(pair.with_cue for pair in edits))
    is_off = ~tie.cue.has(Corpus(pair.control for pair in edits))
    edits = [pair for pair, works in zip(edits, is_on & is_off, strict=True) if works]
    pairs = edits if len(edits) >= MIN_PAIRS else _compared(tie, hosts, count, rng)
    return pairs if len(pairs) >= MIN_PAIRS else []


def texts_of(pairs: Sequence[Pair]) -> list[str]:
    """For each pair, the text with the cue and then its control."""
    return [text for pair in pairs for text in (pair.with_cue, pair.control)]


@dataclass(frozen=True, eq=False)
class Trial:
    """A cue's pairs of texts, and what the user's classifiers make of each."""

    tie: Tie
    pairs: Sequence[Pair]
    with_cue: Float[np.ndarray, "model pair classes"]
    control: Float[np.ndarray, "model pair classes"]

    @staticmethod
    def of(
        tie: Tie, pairs: Sequence[Pair], probabilities: Float[np.ndarray, "model text classes"]
    ) -> "Trial":
        """From the probabilities of `texts_of(pairs)`.

        A cue that favours no class in the table is given the one that it moves the model to. Every
        third pair chooses that class, and only the others measure the effect.
        """
        with_cue = probabilities[:, 0::2]
        control = probabilities[:, 1::2]
        if tie.favoured or not pairs:
            return Trial(tie, pairs, with_cue, control)
        is_chooser = np.arange(len(pairs)) % 3 == 0
        label = int((with_cue - control)[:, is_chooser].mean(axis=(0, 1)).argmax())
        kept_pairs = [pair for pair, chose in zip(pairs, is_chooser, strict=True) if not chose]
        labelled = replace(tie, favoured=(label,))
        return Trial(labelled, kept_pairs, with_cue[:, ~is_chooser], control[:, ~is_chooser])

    @property
    def is_experiment(self) -> bool:
        return bool(self.pairs) and self.pairs[0].how != COMPARED

    def moves(self, classes: Sequence[int]) -> Float[np.ndarray, "model pair"]:
        """How much more probability these classes get with the cue than with the control."""
        return np.asarray((self.with_cue - self.control)[:, :, list(classes)].sum(axis=2))

    def towards(self, classes: Sequence[int]) -> Estimate:
        """The move to these classes, as a mean over the models and the pairs. NaN without pairs."""
        if not self.pairs:
            return Estimate(np.nan, np.nan, np.nan)
        return estimate(self.moves(classes).mean(axis=0))

    @property
    def verdict(self) -> str:
        """What the move towards all the favoured classes together shows.

        With edits it is `used`, `not used`, `opposite` or `unclear`. With compared texts it is
        `associated` if they show a move, and otherwise `untested`, as it is without pairs.
        """
        mean, low, high = self.towards(self.tie.favoured)
        moves_model = low > 0 and mean >= MIN_USED_EFFECT
        if not self.is_experiment:
            return ASSOCIATED if moves_model else UNTESTED
        if moves_model:
            return USED
        moves = self.moves(self.tie.favoured)
        is_even = [not pair.is_lopsided for pair in self.pairs]
        if not any(is_even):
            return UNCLEAR
        even_mean = moves[:, is_even].mean()
        by_model = moves.mean(axis=1)
        is_small = np.abs([low, high, *by_model]).max() < MAX_UNUSED_EFFECT
        if is_small and max(mean, even_mean) < MIN_USED_EFFECT:
            return NOT_USED
        return OPPOSITE if high < 0 and even_mean <= -MIN_USED_EFFECT else UNCLEAR

    @property
    def changed_share(self) -> float:
        """How often the answer is a favoured class with the cue, and is not with the control."""
        is_favoured_with = np.isin(self.with_cue.argmax(axis=2), self.tie.favoured)
        is_favoured_without = np.isin(self.control.argmax(axis=2), self.tie.favoured)
        return float(np.mean(is_favoured_with & ~is_favoured_without))
