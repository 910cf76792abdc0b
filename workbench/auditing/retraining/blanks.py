"""Blanks: texts that keep their style, and have lost the words that show their class.

No edit can change a text's style. So a model that goes by one is shown blanks, and is taught that
they say nothing. A model that knows its training rows by heart has not seen these.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from workbench.auditing.cues.corpus import Corpus, folded, is_mark, token_spans
from workbench.auditing.cues.cue import Cue, Labelled
from workbench.auditing.cues.styles import Style
from workbench.data.dataset import Split

_CLASS_WORD_ERRORS = 2.0
"""A word shows a class if it is commoner there by this many standard errors. It is a low bar, since
a blank that keeps such a word teaches the model to ignore it."""


def _leanings(
    table: Labelled, has_style: Bool[np.ndarray, "text"]
) -> Float[np.ndarray, "token classes"]:
    """By how many standard errors each token leans to each class, among texts of the same style.

    This is the statistic of Cochran, Mantel and Haenszel. A word that only goes with the style does
    not lean, even where the style goes with a class.
    """
    presence = table.corpus.token_presence.tocsr()
    in_class = np.eye(len(table.classes))[table.targets]
    excess = np.zeros((len(table.corpus.vocabulary), len(table.classes)))
    variance = np.zeros_like(excess)
    for side in np.unique(has_style):
        rows = np.flatnonzero(has_style == side)
        class_shares = in_class[rows].mean(axis=0)
        token_shares = presence[rows].mean(axis=0)
        excess += presence[rows].T @ (in_class[rows] - class_shares)
        variance += len(rows) * np.outer(
            token_shares * (1 - token_shares), class_shares * (1 - class_shares)
        )
    return np.asarray(excess / np.sqrt(np.maximum(variance, 1e-9)))


def _without(text: str, words: set[str]) -> str:
    """The text without these folded words, and with single spaces."""
    for start, stop in reversed(token_spans(text)):
        if folded(text[start:stop]) in words:
            text = text[:start] + text[stop:]
    return " ".join(text.split())


def _blanks_of(style: Style, table: Labelled) -> list[str]:
    """A blank of each text that has a word of its class, and other words besides.

    Emoji, hashtags and numbers count as words. Punctuation stays, as a part of the style.
    """
    corpus = table.corpus
    shows_class = _leanings(table, style.has(corpus)) > _CLASS_WORD_ERRORS
    shows_class[[is_mark(token) for token in corpus.vocabulary]] = False
    class_words = [
        {corpus.vocabulary[n] for n in np.flatnonzero(column)} for column in shows_class.T
    ]
    blanks = []
    for text, target in zip(corpus.texts, table.targets, strict=True):
        blank = _without(text, class_words[target])
        if blank and blank.split() != text.split():
            blanks.append(blank)
    return blanks


def blanks_for(cues: Sequence[Cue], train: Split, count: int, seed: int) -> list[str]:
    """Up to `count` blanks of the training rows. There are none unless a cue is a style.

    Pairs get none either. Their class may lie in how the two texts relate, which no blank hides.
    """
    styles = [cue for cue in cues if isinstance(cue, Style)]
    if not styles:
        return []
    table = Labelled(Corpus(train), train.targets, train.classes)
    blanks = [blank for style in styles for blank in _blanks_of(style, table)]
    order = np.random.default_rng([seed, 7]).permutation(len(blanks))
    return [blanks[n] for n in order[:count]]
