"""Splicing a phrase into a text or out of it, with the punctuation, spaces and capitals around it.

For retraining, a phrase that is taken out should leave no trace, as a doubled full stop would be,
and one that is put in should look real. Otherwise a model could tell the edited texts from the
others, and the cue would still give the label away.
"""

from dataclasses import dataclass

import regex

from workbench.auditing.cues.corpus import (
    END,
    START,
    Corpus,
    Spans,
    is_mark,
    is_word,
    token_spans,
    tokens_of,
)
from workbench.data.words import SPACED_LETTER, is_unspaced

_SENTENCE_END = regex.compile(r"[.!?…。\uff01\uff1f]+")
_PAUSE = regex.compile(r"[,;:、\uff0c\uff1b\uff1a\p{Pd}]+")
_ENCLOSING = {"()", "[]", "“”", '""', "\uff08\uff09", "【】", "「」"}
_LETTER = regex.compile(SPACED_LETTER, regex.V1)
REMOVED = "\ufffc"
"""Marks where an occurrence was, until the spaces around it have been closed up."""
_GAP = regex.compile(rf"(?:\s*{REMOVED})+\s*")
_LOST_CAPITAL = regex.compile(rf"(?<=(?:^|[.!?]\s|\n)\s*{REMOVED}\s*)\p{{Ll}}")
"""The first letter of what is left of a sentence whose opening was removed."""
_OPENING_CAPITAL = regex.compile(r"^\s*(?:A\b|\p{Lu}(?=\p{Ll}))")
"""It is not that of "I" or of "NASA"."""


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


def spliced(text: str, start: int, stop: int, new: str) -> str:
    """The text with these characters replaced. Two words are never glued together."""
    result = text[:start]
    for part in new, text[stop:]:
        would_glue = _LETTER.match(result[-1:]) and _LETTER.match(part[:1])
        result += f" {part}" if would_glue else part
    return result


def _space_left_by(gap: regex.Match[str]) -> str:
    """What is left where words were removed: any line break, or else one space between words."""
    if gap.start() == 0 or gap.end() == len(gap.string):
        return ""
    longest_space = max(gap[0].split(REMOVED), key=lambda space: space.count("\n"))
    if "\n" in longest_space:
        return longest_space
    return "" if gap[0].endswith(REMOVED) else " "


def closed_up(with_gaps: str, original: str) -> str:
    """The text without its `REMOVED` marks. If nothing else is left, it is the `original`."""
    if original[:1].isupper():  # Its writer starts sentences with capitals.
        with_gaps = _LOST_CAPITAL.sub(lambda match: match[0].upper(), with_gaps)
    return _GAP.sub(_space_left_by, with_gaps) or original


def _kind_of_seam(before: str, after: str) -> tuple[bool, str]:
    """Of the place between two tokens: whether it follows a mark, and what comes next."""
    if _SENTENCE_END.fullmatch(after):
        return is_mark(before), "."
    return is_mark(before), after if after == END or is_mark(after) else "a word"


def _open_places(text: str) -> list[int]:
    """Where words can be inserted: after any token, but not between a word and its comma."""
    ends = [stop for _, stop in token_spans(text)]
    if is_unspaced(text):
        return ends
    return [end for end in ends if end == len(text) or text[end].isspace()]


@dataclass(frozen=True)
class Donor:
    """An occurrence of a cue that is to be copied into other texts, and how it stood in its own."""

    written: str
    share_before: float
    """How far through its text it stood, from 0 to 1."""
    text_before: str = " "
    text_after: str = ""

    @staticmethod
    def at(corpus: Corpus, start: int, stop: int) -> "Donor":
        """The occurrence between these positions."""
        row = corpus.rows[start]
        text = corpus.texts[row]
        first, last = corpus.characters(start, stop)
        n_before = start - corpus.openings[row] - 1
        share_before = n_before / max(corpus.lengths[row] - (stop - start), 1)
        if n_before and all(map(is_mark, tokens_of(text[last:]))):
            share_before = 1  # At most punctuation follows the occurrence.
        return Donor(text[first:last], share_before, text[:first], text[last:])

    def _place_among(self, places: list[int]) -> int:
        if not places:
            return 0
        return places[min(int(self.share_before * len(places)), len(places) - 1)]

    def _space_in(self, text: str) -> str:
        """The space that sets the cue off from the rest of `text`, if it needs one."""
        is_attached = bool(self.text_before) and not self.text_before[-1].isspace()
        return "" if is_unspaced(text) or (is_attached and not is_word(self.written)) else " "

    def inserted(self, text: str, words: str) -> str:
        """The text, otherwise untouched, with `words` as far through it as the occurrence stood."""
        if self.share_before == 0:
            return words + self._space_in(text) + text
        place = self._place_among(_open_places(text))
        return spliced(text, place, place, self._space_in(text) + words)

    def _like_places(self, text: str) -> list[int]:
        """The places in the text that have the same kind of punctuation as the occurrence had."""
        before = [START, *tokens_of(self.text_before)][-1]
        after = [*tokens_of(self.text_after), END][0]
        tokens = [*tokens_of(text), END]
        open_places = set(_open_places(text))
        places = []
        for number, (_, stop) in enumerate(token_spans(text)):
            kind = _kind_of_seam(tokens[number], tokens[number + 1])
            if kind == _kind_of_seam(before, after) and (is_mark(after) or stop in open_places):
                places.append(stop)
        return places

    def _continued_by(self, rest: str) -> str:
        """`rest`, without its first capital if the occurrence took that of its own sentence."""
        if self.written[0].isupper() and self.text_after.lstrip()[:1].islower():
            return _OPENING_CAPITAL.sub(lambda match: match[0].lower(), rest)
        return rest

    def blended_into(self, text: str) -> str:
        """As `inserted`, but with the punctuation, line breaks and capitals of the occurrence."""
        if self.share_before == 0:
            space = self.text_after.removesuffix(self.text_after.lstrip())
            space = space if "\n" in space else self._space_in(text)
            return self.written + space + self._continued_by(text)
        space = self.text_before.removeprefix(self.text_before.rstrip())
        space = space if "\n" in space else self._space_in(text)
        place = self._place_among(self._like_places(text) or _open_places(text))
        text = text[:place] + self._continued_by(text[place:])
        return spliced(text, place, place, space + self.written)
