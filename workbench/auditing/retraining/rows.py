"""Training rows in which the rejected cues say nothing about the label.

Where a cue can be edited, each text gets it or loses it at random. Whatever tie is left after that,
as all of a style's is, is measured, so that training can allow for it (Clark et al. 2019; He et al.
2019).
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from workbench.auditing.cues.corpus import Corpus
from workbench.auditing.cues.cue import Cue, Hosts, Labelled
from workbench.data.dataset import Split
from workbench.data.examples import Example

_MIN_RATE = 0.15
"""A rare cue is put into this share of the texts, or the model would seldom be corrected on it."""
_SMOOTHING = 0.02
"""So much of the classes' overall shares is mixed into what the cues predict. A class that never
has a cue would otherwise get an infinite correction."""
_MAX_WEIGHT = 10.0
"""Beyond this, a few rows would decide what a classifier learns."""


@dataclass(frozen=True, eq=False)
class Rows:
    split: Split
    is_edited: np.ndarray
    hints: Float[np.ndarray, "text classes"]
    """How far the cues still point to each class, as the log of p(class | cues) / p(class)."""

    @property
    def weights(self) -> Float[np.ndarray, "text"]:
        """Weights under which each class is about as common with the cues as without.

        They are capped at `_MAX_WEIGHT`, and then scaled to a mean of 1.
        """
        own_hints = self.hints[np.arange(len(self.split)), self.split.targets]
        weights = np.exp(-own_hints).clip(max=_MAX_WEIGHT)
        return np.asarray(weights / weights.mean())

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "text": self.split.strings,
                "label": [self.split.classes[target] for target in self.split.targets],
                "weight": self.weights.round(4),
                "origin": np.where(self.is_edited, "edited", "real"),
            }
        )


def _with_random_cues(cues: Sequence[Cue], table: Labelled, rng: np.random.Generator) -> list[str]:
    """The texts, edited so that each has each cue with one probability, whatever its class.

    That probability is the cue's own rate in the table, kept at least `_MIN_RATE` from 0 and 1.

    A text stays as it is where the cue cannot be edited.
    """
    texts = list(table.corpus.texts)
    for cue in cues:
        hosts = Hosts(Corpus(texts), table.targets, table.classes, n_preferred=0)
        has_cue = cue.has(hosts.corpus)
        rate = np.clip(has_cue.mean(), _MIN_RATE, 1 - _MIN_RATE)
        should_have_cue = rng.random(len(texts)) < rate
        rows = np.flatnonzero(has_cue != should_have_cue).tolist()
        for row, text in zip(rows, cue.switched(hosts, rows, rng), strict=True):
            texts[row] = text
    return texts


def _hints(cues: Sequence[Cue], split: Split) -> Float[np.ndarray, "text classes"]:
    """`Rows.hints`, from a logistic regression of the label on the cues alone."""
    corpus = Corpus(split)
    features = StandardScaler().fit_transform(np.hstack([cue.features(corpus) for cue in cues]))
    model = LogisticRegression(max_iter=1000).fit(features, split.targets)
    shares = np.bincount(split.targets)[model.classes_] / len(split)
    ratios = (1 - _SMOOTHING) * model.predict_proba(features) / shares + _SMOOTHING
    hints = np.zeros((len(split), len(split.classes)))
    hints[:, model.classes_] = np.log(ratios)
    return hints


def unless_held_out(
    edits: Sequence[str], originals: Sequence[str], held_out: Container[Example]
) -> list[str]:
    """The edits, with its original in place of any that happens to be a held-out text."""
    return [old if new in held_out else new for new, old in zip(edits, originals, strict=True)]


def balanced_rows(
    cues: Sequence[Cue], train: Split, n_copies: int, seed: int, held_out: Container[Example] = ()
) -> Rows:
    """`n_copies` of the training rows, one after another, each with edits of its own.

    An edit that happens to give a text of `held_out` is undone.
    """
    rng = np.random.default_rng([seed, 5])
    table = Labelled(Corpus(train), train.targets, train.classes)
    originals = train.strings * n_copies
    edits = [text for _ in range(n_copies) for text in _with_random_cues(cues, table, rng)]
    texts = unless_held_out(edits, originals, held_out)
    split = Split.of_targets(texts, np.tile(train.targets, n_copies), train.classes)
    is_edited = np.array([new != old for new, old in zip(texts, originals, strict=True)])
    return Rows(split, is_edited, _hints(cues, split))
