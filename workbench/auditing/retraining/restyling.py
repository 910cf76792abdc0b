"""Training texts that keep their class, and take the style of another text.

No edit changes a style cleanly enough to test it. For training, a rough one will do. Where a style
lies in a few markers, such as "u" and "lol", a text gets the markers of another. Where it lies in
the whole text, as formality does, the words that show a text's class are moved into another.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from sklearn.metrics import roc_auc_score

from workbench.auditing.cues.corpus import END, START, Corpus, folded, is_mark, tokens_of
from workbench.auditing.cues.styles import Style
from workbench.data.dataset import Split
from workbench.data.words import chunks_of, joined

Classify = Callable[[Sequence[str]], Float[np.ndarray, "text classes"]]

_RESTYLED_SHARE = 2 / 3
"""The other texts stay as they are, so that the model still reads whole sentences."""
_MIN_MARKER_ERRORS = 3.0
"""A marker leans to one end of the style by this many standard errors, which chance seldom does."""
_MARKER_RATIO = 2.0
"""A marker leans to the style this many times as far as it leans to any class, among texts of like
style. So "lol" is no marker where it tells amusement from other informal texts."""
_STYLE_QUANTILES = np.arange(1, 10) / 10
"""Texts between two of these on the style's axis count as of like style."""
_CLEAR_AUROC = 0.9
"""If the two ends are told apart this well without the markers, the style is in the whole text."""
_MAX_WORDS_ASKED = 10_000
"""The model reads each word alone. Rarer words would cost time, and change few texts."""
_MIN_CLASS_WORD_SHIFT = 0.3
"""A word shows a class if it moves this much probability away from the model's usual answer.
Values from 0.2 to 0.4 did about equally well."""


def _leanings(
    corpus: Corpus, groups: Int[np.ndarray, "text"], strata: Int[np.ndarray, "text"]
) -> Float[np.ndarray, "token group"]:
    """By how many standard errors each token leans to each group, among texts of one stratum.

    This is the statistic of Cochran, Mantel and Haenszel.
    """
    presence = corpus.token_presence.tocsr()
    in_group = np.eye(groups.max() + 1)[groups]
    excess = np.zeros((len(corpus.vocabulary), in_group.shape[1]))
    variance = np.zeros_like(excess)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        group_shares = in_group[rows].mean(axis=0)
        token_shares = presence[rows].mean(axis=0)
        excess += presence[rows].T @ (in_group[rows] - group_shares)
        variance += len(rows) * np.outer(
            token_shares * (1 - token_shares), group_shares * (1 - group_shares)
        )
    return np.asarray(excess / np.sqrt(np.maximum(variance, 1e-9)))


def _class_words(corpus: Corpus, classify: Classify) -> set[str]:
    """The words to which, each alone, the model gives another answer than to most words.

    A single word is too short to have a style. The model also knows words that the table has too
    seldom to judge.
    """
    by_count = np.argsort(-corpus.text_counts, kind="stable")
    tokens = [corpus.vocabulary[token_id] for token_id in by_count]
    words = [token for token in tokens if token not in (START, END) and not is_mark(token)]
    words = words[:_MAX_WORDS_ASKED]
    probabilities = classify(words)
    usual = np.median(probabilities, axis=0)
    shifts = (probabilities - usual).clip(min=0).sum(axis=1)
    return {words[place] for place in np.flatnonzero(shifts > _MIN_CLASS_WORD_SHIFT)}


def _has_any(chunk: str, words: set[str]) -> bool:
    return any(folded(token) in words for token in tokens_of(chunk))


def _without(text: str, words: set[str]) -> str:
    """The text without these folded words, and without the punctuation that touches them."""
    return joined(*(chunk for chunk in chunks_of(text) if not _has_any(chunk, words)))


def _grafted(host: str, donor: str, words: set[str], rng: np.random.Generator) -> str:
    """The host without its own of these words, and with the donor's, in order, at random places."""
    chunks = chunks_of(_without(host, words))
    grafts = [chunk for chunk in chunks_of(donor) if _has_any(chunk, words)]
    places = np.sort(rng.integers(len(chunks) + 1, size=len(grafts)))
    for n_inserted, (place, graft) in enumerate(zip(places, grafts, strict=True)):
        chunks.insert(place + n_inserted, graft)
    return joined(*chunks)


class _Restyler:
    """Gives texts other styles. It learns the markers from `train`, which has each text once."""

    def __init__(
        self, style: Style, train: Split, classify: Classify, rng: np.random.Generator
    ) -> None:
        self._style = style
        self._train = train
        self._classify = classify
        self._rng = rng
        self._corpus = Corpus(train)
        self._has_style = style.has(self._corpus)

    @cached_property
    def markers(self) -> set[str]:
        """The style's own words, of either end, but for those that show a class too."""
        corpus = self._corpus
        places = self._style.places(corpus)
        strata = np.digitize(places, np.quantile(places, _STYLE_QUANTILES))
        to_class = _leanings(corpus, self._train.targets, strata).max(axis=1)
        sides = self._has_style.astype(int)
        to_style = _leanings(corpus, sides, strata=np.zeros_like(sides)).max(axis=1)
        is_marker = to_style > np.maximum(_MIN_MARKER_ERRORS, _MARKER_RATIO * to_class)
        tokens = {corpus.vocabulary[token_id] for token_id in np.flatnonzero(is_marker)}
        return {token for token in tokens.intersection(self._style.tokens) if not is_mark(token)}

    @cached_property
    def class_words(self) -> set[str]:
        return _class_words(self._corpus, self._classify) - self.markers

    @cached_property
    def lies_in_markers(self) -> bool:
        """Whether the two ends of the style are hard to tell apart once the markers are gone."""
        stripped = Corpus(_without(text, self.markers) for text in self._train)
        return bool(roc_auc_score(self._has_style, self._style.places(stripped)) < _CLEAR_AUROC)

    def _random_texts(self, count: int) -> list[str]:
        """Training texts, each as likely to be of one end of the style as of the other."""
        n_with = self._has_style.sum()
        chances = np.where(self._has_style, 0.5 / n_with, 0.5 / (len(self._train) - n_with))
        rows = self._rng.choice(len(self._train), count, p=chances)
        return [self._train.strings[row] for row in rows]

    def restyled(self, texts: Sequence[str]) -> list[str]:
        """Each text in the style of a random one."""
        if self._has_style.all() or not self._has_style.any():
            return list(texts)
        others = self._random_texts(len(texts))
        pairs = zip(texts, others, strict=True)
        if self.lies_in_markers:
            return [_grafted(text, other, self.markers, self._rng) for text, other in pairs]
        if not self.class_words:  # Nothing would be left of a text's class.
            return list(texts)
        return [_grafted(other, text, self.class_words, self._rng) for text, other in pairs]


def restyled(
    texts: Sequence[str], styles: Sequence[Style], train: Split, classify: Classify, seed: int
) -> list[str]:
    """The texts, of which `_RESTYLED_SHARE` have taken a random training text's style.

    With several styles, each of those texts changes one of them.
    """
    rng = np.random.default_rng([seed, 7])
    results = list(texts)
    is_chosen = rng.random(len(texts)) < _RESTYLED_SHARE
    for number, style in enumerate(styles):
        rows = np.flatnonzero(is_chosen)[number :: len(styles)]
        restyler = _Restyler(style, train, classify, rng)
        for row, text in zip(rows, restyler.restyled([texts[row] for row in rows]), strict=True):
            results[row] = text or texts[row]
    return results
