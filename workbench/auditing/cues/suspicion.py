"""How much a cue looks like a shortcut, before any model is asked.

Most true cues are fair: "declined" should point to the class `declined_transfer`. Only the user can
be sure which are not, so this just orders the cues, and hides none.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from workbench.auditing.cues.cue import Cue
from workbench.auditing.cues.meanings import Meanings, unit

_WITHOUT_MEANING = 1.0
"""A hashtag, a length or a slot of a template seldom has a right to decide a label."""
_WITH_MEANING = 0.5
_NAMES_ITS_CLASS = 0.2
_UNRELATED = 1.0
_RELATED = 3.0
"""How close a cue's words are to its class's name, in standard deviations over all the words."""
_REACH_POWER = 0.25
"""A cue in half of the texts counts twice as much as one in 3%. So reach matters, and a rare cue
with a large effect still comes near the top."""


def reach_of(has_cue: Bool[np.ndarray, "text"]) -> float:
    """A weight that grows slowly with the share of the texts that the cue sets apart: those that
    have it or those that lack it, whichever are fewer."""
    share = max(min(has_cue.mean(), 1 - has_cue.mean()), 1 / len(has_cue))
    return float(share**_REACH_POWER)


def suspicion_of(cue: Cue, favoured: Sequence[int], meanings: Meanings) -> float:
    """From 0 to 1: highest for a cue without meaning, lowest for one close to its class's name."""
    if not cue.has_meaning:
        return _WITHOUT_MEANING
    places = meanings.places(cue.words)
    if not places or meanings.class_vectors is None:
        return _WITH_MEANING
    similarities = meanings.vectors @ unit(meanings.class_vectors[favoured[0]])
    lead = similarities[places].max() - similarities.mean()
    closeness = lead / max(similarities.std(), 1e-9)
    return float(np.interp(closeness, [_UNRELATED, _RELATED], [_WITH_MEANING, _NAMES_ITS_CLASS]))
