"""The punctuation and capitals where a phrase meets the rest of its text.

A phrase that is taken out must leave no trace, as a doubled full stop would be. One that is put in
must look like a real one. Otherwise a model could tell the edited texts from the others, and the
cue would still give the label away.
"""

from typing import NamedTuple

import regex

from workbench.auditing.cues.corpus import END, START, Corpus, Spans, is_mark, token_spans

_SENTENCE_END = regex.compile(r"[.!?…。\uff01\uff1f]+")
_PAUSE = regex.compile(r"[,;:、\uff0c\uff1b\uff1a\p{Pd}]+")
_ENCLOSING = {"()", "[]", "“”", '""', "\uff08\uff09", "【】", "「」"}
_ANY_WORD = "word"


def _own_marks(before: str, after: str) -> tuple[bool, bool]:
    """Whether the token before a phrase, and the token after it, are there only for its sake."""
    opens_sentence = before == START or _SENTENCE_END.fullmatch(before)
    closes_sentence = after == END or _SENTENCE_END.fullmatch(after)
    if before + after in _ENCLOSING:  # (sponsored)
        return True, True
    if opens_sentence and (_SENTENCE_END.fullmatch(after) or _PAUSE.fullmatch(after)):
        return False, True  # "Sent from my phone." or "Honestly, it was"
    if _PAUSE.fullmatch(before) and closes_sentence:  # "It was good, honestly."
        return True, False
    is_an_aside = bool(_PAUSE.fullmatch(before)) and before == after  # "It was, honestly, good."
    return is_an_aside, is_an_aside


def with_own_marks(spans: Spans, corpus: Corpus) -> Spans:
    """Each span, grown by the punctuation that sets it off. One with a mark at an end stays."""
    starts = spans.starts.copy()
    stops = spans.stops.copy()
    for number, (start, stop) in enumerate(zip(*spans, strict=True)):
        token_ids = corpus.ids[[start - 1, start, stop - 1, stop]]
        before, first, last, after = (corpus.vocabulary[token_id] for token_id in token_ids)
        if not is_mark(first) and not is_mark(last):
            owns_before, owns_after = _own_marks(before, after)
            starts[number] -= owns_before
            stops[number] += owns_after
    return Spans(starts, stops)


class Seam(NamedTuple):
    """A kind of place between two tokens."""

    follows_mark: bool
    next_token: str
    """A mark, `END`, or `_ANY_WORD`."""

    @classmethod
    def between(cls, before: str, after: str) -> "Seam":
        return cls(is_mark(before), after if after == END or is_mark(after) else _ANY_WORD)

    def places_in(self, text: str) -> list[int]:
        """The characters of the text at which it has such a place."""
        spans = token_spans(text)
        tokens = [*(text[start:stop] for start, stop in spans), END]
        return [
            stop
            for number, (_, stop) in enumerate(spans)
            if Seam.between(tokens[number], tokens[number + 1]) == self
        ]


def opening_like(model: str, text: str) -> str:
    """The text, with its first letter in the case of the model's. "I" and "NASA" keep theirs."""
    if model[:1].isupper():
        return text[:1].upper() + text[1:]
    if model[:1].islower() and text[1:2].islower():
        return text[:1].lower() + text[1:]
    return text
