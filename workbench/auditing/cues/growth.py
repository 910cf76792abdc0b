"""From the occurrences of a cue to the set phrases that they are parts of."""

from collections import defaultdict

import numpy as np

from workbench.auditing.cues.corpus import Corpus, Spans, is_word

_MIN_OCCURRENCES = 4
_MIN_SHARE = 0.2
"""Of a phrase's occurrences. One word may be part of several phrases, as "truth" is."""
_MIN_LIFT = 4
"""A neighbour must be this many times commoner beside the phrase than it is elsewhere."""
_MAX_ADDED = 4
"""Words on each side."""


def _grown(spans: Spans, corpus: Corpus, is_after: bool) -> Spans:
    """Each span with one more word after or before it, if that word is usual beside the phrase."""
    neighbours = corpus.ids[spans.stops if is_after else spans.starts - 1]
    rates = np.bincount(corpus.ids) / len(corpus.ids)
    spans_of_phrase = defaultdict(list)
    for span_id, (start, stop) in enumerate(zip(*spans, strict=True)):
        spans_of_phrase[corpus.ids[start:stop].tobytes()].append(span_id)
    grows = np.zeros(len(neighbours), bool)
    for span_ids in spans_of_phrase.values():
        for token, count in zip(*np.unique(neighbours[span_ids], return_counts=True), strict=True):
            is_usual = count / len(span_ids) >= max(_MIN_SHARE, _MIN_LIFT * rates[token])
            if is_usual and count >= _MIN_OCCURRENCES and is_word(corpus.vocabulary[token]):
                grows[span_ids] |= neighbours[span_ids] == token
    if is_after:
        return Spans(spans.starts, spans.stops + grows)
    return Spans(spans.starts - grows, spans.stops)


def whole_phrases(spans: Spans, corpus: Corpus) -> Spans:
    """Each span, grown by up to `_MAX_ADDED` words on each side that are usual beside it."""
    for _ in range(_MAX_ADDED):
        spans = _grown(_grown(spans, corpus, is_after=True), corpus, is_after=False)
    return spans
