"""A user's own suspicions, as cues."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import regex
from jaxtyping import Bool

from workbench.auditing.cues.corpus import Corpus, Spans, folded, is_word, tokens_of
from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.phrases import Phrase
from workbench.auditing.cues.spans import SpanCue
from workbench.auditing.cues.surface import Form
from workbench.data.examples import on_one_line
from workbench.errors import WorkbenchError, blaming

Suspicion = str | Callable[[str], object]
Suspicions = Suspicion | Iterable[Suspicion] | Mapping[str, Callable[[str], object]]
MAX_SUSPICIONS = 100
_MAX_TOKEN_SHARE = 0.3
"""A function that is true of more of the tokens, as "is short" would be, is about the whole text.
No token can then be edited for it, and real texts are compared."""


@dataclass(frozen=True)
class TypedWord(SpanCue):
    """One word or mark that a user typed. It also counts as a part of "#word" or "word's"."""

    typed: str

    kind = "your own"

    @property
    def _heeds_case(self) -> bool:
        """Whether it has a capital after its first letter, as "US" does, which is not "us"."""
        return any(map(str.isupper, self.typed[1:]))

    @property
    def name(self) -> str:
        return f"“{self.typed}”"

    @property
    def words(self) -> Sequence[str]:
        return [folded(self.typed)] if is_word(self.typed) else []

    @property
    def details(self) -> str:
        extent = "as a whole word" if self.typed.isalnum() else "anywhere in a word"
        case = "with these capitals" if self._heeds_case else "in any letter case"
        return f"It is matched {extent}, {case}."

    def _matches(self, token: str) -> bool:
        typed = self.typed if self._heeds_case else folded(self.typed)
        token = token if self._heeds_case else folded(token)
        return typed in regex.split(r"\W", token) if typed.isalnum() else typed in token

    def spans(self, corpus: Corpus) -> Spans:
        return Form(self.name, self.kind, self._matches).spans(corpus)


@dataclass(frozen=True)
class FunctionCue(SpanCue):
    """What is edited in and out is any token that, standing alone, makes the function true."""

    name: str
    function: Callable[[str], object]

    kind = "your own"

    def _holds(self, text: Any) -> bool:
        with blaming(f"The cue {self.name!r}", on_one_line(text)[:60]):
            return bool(self.function(text))

    def _holds_for_token(self, token: str) -> bool:
        try:
            return self._holds(token)
        except WorkbenchError:  # The function was written for whole texts.
            return False

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.array([self._holds(text) for text in corpus.texts], bool)

    def spans(self, corpus: Corpus) -> Spans:
        """The tokens for which the function holds, in the texts for which it holds too.

        There are none if it holds for over `_MAX_TOKEN_SHARE` of all the tokens.
        """
        if corpus.fields:  # The function is about a pair, so no single token can show it.
            return Spans(np.zeros(0, int), np.zeros(0, int))
        starts = Form(self.name, self.kind, self._holds_for_token).spans(corpus).starts
        if len(starts) > _MAX_TOKEN_SHARE * corpus.lengths.sum():
            starts = starts[:0]
        starts = starts[self.has(corpus)[corpus.rows[starts]]]
        return Spans(starts, starts + 1)


@cache  # So that a repeat gives the same cue, and not another function of the same name.
def _typed_cue(typed: str, has_words: bool) -> Cue:
    """The cue for what a user typed: a word or a phrase; or, among characters, a substring."""
    if not has_words:
        return FunctionCue(f"“{typed}”", lambda string: typed in string)
    tokens = tokens_of(typed)
    return TypedWord(typed) if len(tokens) == 1 else Phrase(tuple(map(folded, tokens)), typed)


def _as_cue(suspicion: object, number: int, has_words: bool) -> Cue:
    """`number` is the suspicion's place in the user's list. A lambda is named after it."""
    if isinstance(suspicion, str) and suspicion.strip():
        return _typed_cue(suspicion.strip(), has_words)
    if callable(suspicion):
        name = getattr(suspicion, "__name__", "<lambda>")
        return FunctionCue(f"your cue {number}" if name == "<lambda>" else name, suspicion)
    raise WorkbenchError(
        "A cue is a word, a phrase, or a function that says whether a text has it, and not "
        f"{suspicion!r:.40}."
    )


def as_cues(suspicions: Suspicions | None, has_words: bool = True) -> list[Cue]:
    """The distinct cues for a word, phrase or function, a list of those, or a dict of functions.

    Without `has_words`, the strings are of characters, and typed text is matched as a substring.
    """
    if suspicions is None:
        return []
    if isinstance(suspicions, Mapping):
        if not all(map(callable, suspicions.values())):
            raise WorkbenchError("A dict of cues has a function under each name.")
        cues: list[Cue] = [FunctionCue(str(name), test) for name, test in suspicions.items()]
    else:
        is_one = isinstance(suspicions, str) or not isinstance(suspicions, Iterable)
        listed = [suspicions] if is_one else list(suspicions)  # type: ignore[arg-type]
        cues = [_as_cue(each, number, has_words) for number, each in enumerate(listed, start=1)]
    if len(cues) > MAX_SUSPICIONS:
        raise WorkbenchError(f"There are {len(cues):,} cues; the limit is {MAX_SUSPICIONS}.")
    if len({cue.name for cue in cues}) < len(set(cues)):
        raise WorkbenchError("Two of the cues have one name. Give them in a dict, by name.")
    return list(dict.fromkeys(cues))


def require_valid_cues(suspicions: Suspicions | None) -> None:
    """Refuse what `as_cues` would, such as an empty cue or too many cues."""
    as_cues(suspicions)
