"""Words and phrases as cues, anywhere in a text or at one of its ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import hstack

from workbench.auditing.cues.corpus import END, START, Corpus, Spans, is_mark, is_markup, is_word
from workbench.auditing.cues.cue import Candidates, Labelled
from workbench.auditing.cues.meanings import Meanings
from workbench.auditing.cues.spans import SpanCue
from workbench.data.words import joined

MIN_TEXTS = 4
"""What occurs in fewer texts can hardly be told from chance, and only adds to the tests made."""
_MAX_TOKENS_TRIED = 3
"""A longer phrase is reached by `Phrase.completed`."""
_MAX_TOKENS = 30
_BOILERPLATE_WORDS = 4
_FIXED_NEIGHBOUR_SHARE = 0.9
"""A token that stands beside a phrase this often is a part of it."""


@dataclass(frozen=True)
class Phrase(SpanCue):
    tokens: tuple[str, ...]
    """Folded. The first may be `START`, and the last `END`."""
    typed: str | None = None
    """The phrase as a user wrote it. None for a phrase that the search found."""

    @property
    def _real_tokens(self) -> list[str]:
        return [token for token in self.tokens if token not in (START, END)]

    @property
    def words(self) -> Sequence[str]:
        return [token for token in self.tokens if is_word(token)]

    @property
    def name(self) -> str:
        text = ""
        for token in self._real_tokens:
            text = text + token if token[0] in ".,;:!?" else joined(text, token)
        quoted = f"“{self.typed or text}”"
        if self.tokens[0] == START:
            return f"is just {quoted}" if self.tokens[-1] == END else f"starts with {quoted}"
        return f"ends with {quoted}" if self.tokens[-1] == END else quoted

    @property
    def as_object(self) -> str:
        return self.name if self.name.startswith("“") else f"whether a text {self.name}"

    @property
    def kind(self) -> str:
        if all(map(is_mark, self._real_tokens)):
            return "punctuation"
        if any(map(is_markup, self._real_tokens)):
            return "markup"
        if len(self._real_tokens) < len(self.tokens):
            return "position"
        return "word" if len(self.tokens) == 1 else "phrase"

    @property
    def has_meaning(self) -> bool:
        """A long phrase that recurs word for word is boilerplate, whatever it says."""
        return 0 < len(self.words) < _BOILERPLATE_WORDS and self.kind != "markup"

    @property
    def is_ragged(self) -> bool:
        """Whether it is empty, or has words and yet begins or ends with a mark, as ". we" does."""
        if not self._real_tokens:
            return True
        return bool(self.words) and (is_mark(self.tokens[0]) or is_mark(self.tokens[-1]))

    def spans(self, corpus: Corpus) -> Spans:
        first_real_offset = 1 if self.tokens[0] == START else 0
        starts = corpus.find(self.tokens) + first_real_offset
        return Spans(starts, starts + len(self._real_tokens))

    def _fixed_neighbour(self, corpus: Corpus, is_after: bool) -> str | None:
        """The token that nearly always follows the phrase, or without `is_after` precedes it.

        None if there is no such token, or if it is `START` or `END`.
        """
        if self.tokens[-1 if is_after else 0] in (START, END):
            return None
        positions = corpus.find(self.tokens) + (len(self.tokens) if is_after else -1)
        counts = np.bincount(corpus.ids[positions])
        neighbour = corpus.vocabulary[counts.argmax()]
        is_fixed = counts.max() >= _FIXED_NEIGHBOUR_SHARE * len(positions)
        return neighbour if is_fixed and neighbour not in (START, END) else None

    def completed(self, corpus: Corpus) -> "Phrase":
        """The whole phrase that this is a part of: "sent from my phone", given "my phone"."""
        kept = self
        for is_after in True, False:
            phrase = kept
            while len(phrase.tokens) < _MAX_TOKENS:
                neighbour = phrase._fixed_neighbour(corpus, is_after)
                if neighbour is None:
                    break
                tokens = (*phrase.tokens, neighbour) if is_after else (neighbour, *phrase.tokens)
                phrase = Phrase(tokens)
                if not is_mark(neighbour):  # A phrase does not begin or end in added punctuation.
                    kept = phrase
        return kept


def find_phrases(table: Labelled, _: Meanings) -> Candidates:
    """Every run of one to three tokens that `MIN_TEXTS` texts have. `START` and `END` count."""
    corpus = table.corpus
    starts = np.arange(len(corpus.ids))
    phrase_ids = np.zeros(len(starts), np.int64)
    presences = []
    examples: list[tuple[int, int]] = []  # For each candidate, one of its starts, and its length.
    for length in range(1, _MAX_TOKENS_TRIED + 1):
        # A phrase is a common phrase of one token fewer, and the token after it.
        last_ids = corpus.ids[starts + length - 1]
        keys = phrase_ids * len(corpus.vocabulary) + last_ids
        distinct_keys, first_occurrences, phrase_ids = np.unique(
            keys, return_index=True, return_inverse=True
        )
        presence = corpus.presence(starts, phrase_ids, len(distinct_keys))
        texts_per_phrase = np.diff(presence.indptr)
        is_common = texts_per_phrase >= MIN_TEXTS
        presences.append(presence[:, np.flatnonzero(is_common)])
        examples += [(start, length) for start in starts[first_occurrences[is_common]].tolist()]
        goes_on = is_common[phrase_ids] & (last_ids != corpus.id_of[END])
        starts = starts[goes_on]
        phrase_ids = phrase_ids[goes_on]

    def build(column: int) -> Phrase:
        start, length = examples[column]
        return Phrase(tuple(corpus.vocabulary[n] for n in corpus.ids[start : start + length]))

    return Candidates(hstack(presences, format="csc"), build)
