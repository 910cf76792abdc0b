"""Styles as cues: many small habits that go together, such as those of formal writing.

The principal components of punctuation, function words and length give a few axes, with no label.
Each is named by what marks its two ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from workbench.auditing.cues.corpus import END, START, Corpus, is_markup, is_word
from workbench.auditing.cues.cue import Candidates, Cue, Labelled
from workbench.auditing.cues.meanings import Meanings
from workbench.auditing.cues.surface import CLOSING_MARK

_N_TOKENS = 300
_N_AXES = 4
_MAX_SHARE_OF_TWO_TOKENS = 0.4
"""An axis that is mostly two tokens, such as "top" and "up", is a phrase and not a style."""
_MIN_TEXTS = 100
"""Fewer texts give axes that are mostly noise."""
_MIN_TOKEN_TEXTS = 10
_MIN_TOKEN_SPREAD = 0.25
"""The standard deviation of a token that one text in fifteen has."""
_MAX_FUNCTION_WORD_LENGTH = 3
_MAX_TEXTS_FITTED = 10_000
_QUANTILES = np.arange(1, 10) / 10
_N_MARKERS = 5
_MEASURES = (
    ("long texts", "short texts"),
    ("long words", "short words"),
    ("a capital first letter", "a small first letter"),
    ("closing punctuation", "no closing punctuation"),
)
"""The last features, as they are called at their high and their low end."""


def _tells_manner(token: str) -> bool:
    """Whether a token shows how a text is written, and not what it is about.

    Function words do, and so does any token that is not all letters, such as punctuation. In any
    language most short words are function words.
    """
    if token in (START, END) or is_markup(token) or not token.isprintable():
        return False
    is_function_word = len(token) <= _MAX_FUNCTION_WORD_LENGTH or token in ENGLISH_STOP_WORDS
    return is_function_word or not token.isalpha()


def _features(corpus: Corpus, tokens: Sequence[str]) -> Float[np.ndarray, "text feature"]:
    """Whether each text has each token; then the measures that `_MEASURES` names."""
    has_tokens = [corpus.rows_with(corpus.find([token])) for token in tokens]
    letters_in = np.array([len(token) if is_word(token) else 0 for token in corpus.vocabulary])
    n_letters = np.bincount(corpus.rows, weights=letters_in[corpus.ids], minlength=len(corpus))
    n_words = np.bincount(corpus.rows, weights=letters_in[corpus.ids] > 0, minlength=len(corpus))
    word_lengths = n_letters / np.maximum(n_words, 1)
    is_capitalised = [not text[:1].islower() for text in corpus.texts]
    is_closed = [CLOSING_MARK.search(text) is not None for text in corpus.texts]
    measures = np.log1p(corpus.lengths), word_lengths, is_capitalised, is_closed
    return np.stack([*has_tokens, *measures], axis=1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Style(Cue):
    """One end of an axis. No edit can put a style in, so real texts are compared."""

    axis: str
    tokens: Sequence[str]
    weights: Float[np.ndarray, "feature"]
    """A text's place on the axis is its features, weighed by these."""
    threshold: float
    loadings: Float[np.ndarray, "feature"]
    """How far each feature goes with this end."""

    kind = "style"

    def _traits(self, sign: int) -> list[str]:
        """The strongest few marks of this end of the axis (`sign=1`) or of the other (-1)."""
        markers = []
        for feature in np.argsort(-np.abs(self.loadings), kind="stable"):
            is_high_here = sign * self.loadings[feature] > 0
            if feature >= len(self.tokens):
                high, low = _MEASURES[feature - len(self.tokens)]
                markers.append(high if is_high_here else low)
            elif is_high_here:
                markers.append(f"“{self.tokens[feature]}”")
        return markers[:_N_MARKERS]

    @property
    def name(self) -> str:
        return f"a style marked by {', '.join(self._traits(sign=1))}"

    @property
    def details(self) -> str:
        return f"The opposite style is marked by {', '.join(self._traits(sign=-1))}."

    def places(self, corpus: Corpus) -> Float[np.ndarray, "text"]:
        """Where each text is on the axis."""
        return np.asarray(_features(corpus, self.tokens) @ self.weights)

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return self.places(corpus) > self.threshold

    def features(self, corpus: Corpus) -> Float[np.ndarray, "text feature"]:
        """The text's side of the threshold, and its place on the axis."""
        places = self.places(corpus)
        return np.column_stack([places > self.threshold, places])

    @property
    def markers(self) -> Sequence[str]:
        strongest = np.argsort(-self.loadings[: len(self.tokens)], kind="stable")[:_N_MARKERS]
        return [self.tokens[place] for place in strongest]


def find_styles(table: Labelled, _: Meanings) -> Candidates:
    """A candidate for each end of each axis, cut at each decile.

    A small table gets none, nor does an axis that is mostly two tokens.
    """
    corpus = table.corpus
    if len(corpus) < _MIN_TEXTS:
        return Candidates.of([], corpus)
    by_count = np.argsort(-corpus.text_counts, kind="stable")
    common = [corpus.vocabulary[n] for n in by_count if corpus.text_counts[n] >= _MIN_TOKEN_TEXTS]
    tokens = list(filter(_tells_manner, common))[:_N_TOKENS]
    features = _features(corpus, tokens)
    # Scaled to unit variance, two rare tokens that occur together would make an axis of their own.
    spreads = features.std(axis=0)
    spreads[: len(tokens)] = np.maximum(spreads[: len(tokens)], _MIN_TOKEN_SPREAD)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-6)
    standardised = (features[:_MAX_TEXTS_FITTED] - features.mean(axis=0)) * scales
    eigenvectors = np.linalg.eigh(standardised.T @ standardised)[1]
    largest_first = eigenvectors.T[::-1]
    axes = largest_first[:_N_AXES]

    cues = []
    columns = []
    for number, axis in enumerate(axes):
        token_shares = axis[: len(tokens)] ** 2  # The axis has length 1.
        if np.sort(token_shares)[-2:].sum() > _MAX_SHARE_OF_TWO_TOKENS:
            continue
        for loadings in axis, -axis:
            weights = loadings * scales
            places = features @ weights
            for threshold in np.quantile(places, _QUANTILES):
                cues.append(Style(f"style {number}", tokens, weights, float(threshold), loadings))
                columns.append(places > threshold)
    return Candidates.of_columns(columns, cues) if cues else Candidates.of([], corpus)
