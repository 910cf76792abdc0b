"""A user's own suspicions, as cues."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from workbench.auditing.cues.corpus import Corpus, Spans, folded, tokens_of
from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.phrases import Phrase
from workbench.auditing.cues.spans import SpanCue
from workbench.auditing.cues.surface import Form
from workbench.errors import WorkbenchError, blaming

Suspicion = str | Callable[[str], object]
Suspicions = Suspicion | Iterable[Suspicion] | Mapping[str, Callable[[str], object]]
MAX_SUSPICIONS = 100


@dataclass(frozen=True)
class FunctionCue(SpanCue):
    """What is edited in and out is any token that, standing alone, makes the function true."""

    name: str
    function: Callable[[str], object]

    kind = "your own"

    def _holds(self, text: str) -> bool:
        with blaming(f"The cue {self.name!r}", text[:60]):
            return bool(self.function(text))

    def _holds_for_token(self, token: str) -> bool:
        try:
            return self._holds(token)
        except WorkbenchError:  # The function was written for whole texts.
            return False

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return np.array([self._holds(text) for text in corpus.texts], bool)

    def spans(self, corpus: Corpus) -> Spans:
        starts = Form(self.name, self.kind, self._holds_for_token).spans(corpus).starts
        starts = starts[self.has(corpus)[corpus.rows[starts]]]
        return Spans(starts, starts + 1)


def _as_cue(suspicion: object, number: int) -> Cue:
    if isinstance(suspicion, str) and suspicion.strip():
        return Phrase(tuple(map(folded, tokens_of(suspicion))), typed=suspicion.strip())
    if callable(suspicion):
        name = getattr(suspicion, "__name__", "<lambda>")
        return FunctionCue(f"your cue {number}" if name == "<lambda>" else name, suspicion)
    raise WorkbenchError(
        "A cue is a word, a phrase, or a function that says whether a text has it, and not "
        f"{suspicion!r:.40}."
    )


def as_cues(suspicions: Suspicions | None) -> list[Cue]:
    """One or a list of words and functions, or a dict of functions by name."""
    if suspicions is None:
        return []
    if isinstance(suspicions, Mapping):
        if not all(map(callable, suspicions.values())):
            raise WorkbenchError("A dict of cues has a function under each name.")
        cues: list[Cue] = [FunctionCue(str(name), test) for name, test in suspicions.items()]
    else:
        is_one = isinstance(suspicions, str) or not isinstance(suspicions, Iterable)
        listed = [suspicions] if is_one else list(suspicions)  # type: ignore[arg-type]
        cues = [_as_cue(suspicion, number) for number, suspicion in enumerate(listed, start=1)]
    if len(cues) > MAX_SUSPICIONS:
        raise WorkbenchError(f"There are {len(cues):,} cues; the limit is {MAX_SUSPICIONS}.")
    if len({cue.name for cue in cues}) < len(set(cues)):
        raise WorkbenchError("Two of the cues have one name. Give them in a dict, by name.")
    return list(dict.fromkeys(cues))
