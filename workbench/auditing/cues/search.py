"""Finding the cues of a table of text. No model is asked, and no test row is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.auditing.cues.corpus import is_word
from workbench.auditing.cues.cue import Finder, Labelled
from workbench.auditing.cues.fields import InField, field_alone, overlaps
from workbench.auditing.cues.meanings import Encoder, Meanings
from workbench.auditing.cues.phrases import find_phrases
from workbench.auditing.cues.repeats import without_repeats
from workbench.auditing.cues.sets import find_meanings, find_slot_fillers
from workbench.auditing.cues.styles import find_styles
from workbench.auditing.cues.surface import find_forms, find_lengths
from workbench.auditing.cues.suspicion import reach_of, suspicion_of
from workbench.auditing.cues.ties import ERROR_RATE, Tie, ties_among

FINDERS: tuple[Finder, ...] = (
    find_phrases,
    find_meanings,
    find_slot_fillers,
    find_forms,
    find_lengths,
    find_styles,
)
_MAX_TIES_PER_FINDER = 2_000
"""Enough for a few dozen in each of a hundred classes."""
_MAX_WORDS_ENCODED = 5_000
"""Joining words into a tree takes memory in the square of their number."""


def _meanings_of(table: Labelled, encoder: Encoder | None) -> Meanings:
    """The vectors of the table's commonest words. Empty without an encoder."""
    corpus = table.corpus
    commonest = [corpus.vocabulary[n] for n in np.argsort(-corpus.text_counts, kind="stable")]
    words = [token for token in commonest if is_word(token) and len(token) > 1]
    if encoder is None or not words:
        return Meanings()
    return Meanings.of(words[:_MAX_WORDS_ENCODED], table.classes, encoder)


def _promise(tie: Tie, table: Labelled) -> float:
    """The priority that the cue is likely to get once tested. A pure cue has a large effect."""
    has_cue = tie.cue.has(table.corpus)
    is_favoured = np.isin(table.targets, tie.favoured)
    purity = (is_favoured[has_cue].mean() - is_favoured.mean()) / (1 - is_favoured.mean())
    return float(purity**2 * reach_of(has_cue) * tie.suspicion)


def _ties_in_text(
    table: Labelled, encoder: Encoder | None, error_rate: float
) -> tuple[list[Tie], int]:
    """The distinct ties that the finders give, and how many candidates they tried."""
    meanings = _meanings_of(table, encoder)
    ties = []
    n_tried = 0
    for finder in FINDERS:
        candidates = finder(table, meanings)
        n_tried += candidates.presence.shape[1]
        ties += ties_among(candidates, table, error_rate / len(FINDERS), most=_MAX_TIES_PER_FINDER)
    ties = without_repeats(ties, table, meanings)
    ties = [replace(tie, suspicion=suspicion_of(tie.cue, tie.favoured, meanings)) for tie in ties]
    return ties, n_tried


def _ties_in_pairs(
    table: Labelled, encoder: Encoder | None, field_names: Sequence[str]
) -> tuple[list[Tie], int]:
    """Each field is searched as a text is. Then come the cues that only pairs have."""
    # Each field gets one share of the error rate, and the cues of pairs together get another.
    error_rate = ERROR_RATE / (len(field_names) + 1)
    ties = []
    n_tried = 0
    for field, name in enumerate(field_names):
        own_ties, n_own = _ties_in_text(table.fields[field], encoder, error_rate)
        ties += [replace(tie, cue=InField(tie.cue, field, name)) for tie in own_ties]
        n_tried += n_own
    searches = [field_alone(table, field, name) for field, name in enumerate(field_names)]
    for candidates in *searches, overlaps(table, field_names):
        n_tried += candidates.presence.shape[1]
        ties += ties_among(candidates, table, error_rate / len(FINDERS), most=1)
    return ties, n_tried


def find_ties(
    table: Labelled, encoder: Encoder | None, field_names: Sequence[str] = ()
) -> tuple[list[Tie], int]:
    """The distinct cues that are tied to the labels, and how many candidates were tried.

    The first are the most worth testing: strongly tied, and with no plain reason to be.
    """
    if field_names:
        ties, n_tried = _ties_in_pairs(table, encoder, field_names)
    else:
        ties, n_tried = _ties_in_text(table, encoder, ERROR_RATE)
    ties.sort(key=lambda tie: _promise(tie, table), reverse=True)
    return ties, n_tried
