"""Many ties say the same thing: "sent", "my phone", "from my". Keep one cue for each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import binom

from workbench.auditing.cues.corpus import END, Spans
from workbench.auditing.cues.cue import Cue, Labelled
from workbench.auditing.cues.meanings import Meanings
from workbench.auditing.cues.phrases import Phrase
from workbench.auditing.cues.sets import WordSet
from workbench.auditing.cues.spans import SpanCue
from workbench.auditing.cues.styles import Style
from workbench.auditing.cues.surface import Form, Length
from workbench.auditing.cues.ties import Tie, tie_of

_COST_OF_A_PART = 0.9
"""Evidence is multiplied by this for a set, and for each further token of a phrase, so that a plain
word wins a close call."""
_DOMINANT_SHARE = 0.85
"""If one word is in this share of a set's texts, the set is just that word."""
_MIN_FRESH_SHARE = 0.5
"""A cue is a repeat if more than half of its occurrences are parts of stronger cues."""
_MAX_P_VALUE_PER_TOKEN = 0.01
"""A lenient second test, of a cue that has passed the strict one."""
_SAME_TEXTS = 0.7
"""The correlation at which a cue about a whole text only restates another cue."""
_MIN_TIE_LEFT = 0.4
"""A cue that keeps less of its tie, once another cue is held fixed, may be tied only through it."""
_MIN_WITHIN_CLASSES = 0.1
"""Such a cue is a repeat if it is correlated this much with the other cue even within a class."""
_STRONG_TIE = 0.5
"""Such a cue is also a repeat if its correlation with its own classes is below this."""
_N_RIVALS = 100
"""Only a strong cue can explain another, so no more are compared."""


def _merit(tie: Tie) -> float:
    """The tie's evidence, marked down for a cue that is more than one plain word."""
    cue = tie.cue
    if isinstance(cue, Phrase):
        return tie.evidence * _COST_OF_A_PART ** (len(cue.tokens) - 1)
    return tie.evidence * (_COST_OF_A_PART if isinstance(cue, WordSet | Form) else 1)


def _is_one_word(cue: WordSet, table: Labelled) -> bool:
    """Whether the set's commonest word alone is in nearly all of the set's texts."""
    corpus = table.corpus
    n_with_commonest = corpus.text_counts[corpus.id_of[cue.members[0]]]
    return bool(n_with_commonest >= _DOMINANT_SHARE * cue.has(corpus).sum())


def _leans_per_token(starts: np.ndarray, favoured: Sequence[int], table: Labelled) -> bool:
    """Whether the favoured classes have clearly more of the occurrences at `starts` than their
    share of all the tokens, and than their share of the texts.

    Where one class has longer texts, every common word is in more of that class's texts. That is
    one cue, the length, and not a hundred.
    """
    is_favoured = np.isin(table.targets, favoured)
    token_share = table.corpus.lengths[is_favoured].sum() / table.corpus.lengths.sum()
    share = max(token_share, is_favoured.mean())
    n_favoured = is_favoured[table.corpus.rows[starts]].sum()
    return bool(binom.sf(n_favoured - 1, len(starts), share) < _MAX_P_VALUE_PER_TOKEN)


def _token_positions(spans: Spans) -> Iterator[np.ndarray]:
    """Every span's first position, then its second, and so on. A short span repeats its last."""
    for offset in range((spans.stops - spans.starts).max()):
        yield np.minimum(spans.starts + offset, spans.stops - 1)


class _Claims:
    """Which tokens of the corpus already belong to a chosen cue."""

    def __init__(self, table: Labelled) -> None:
        self._owners = np.full(len(table.corpus.ids), -1)
        """At each position, the cue that last claimed it, as a place in `_favoured`; or -1."""
        self._favoured: list[tuple[int, ...]] = []

    def add(self, spans: Spans, favoured: tuple[int, ...]) -> None:
        for positions in _token_positions(spans):
            self._owners[positions] = len(self._favoured)
        self._favoured.append(favoured)

    def fresh(self, spans: Spans, label: int) -> np.ndarray:
        """The starts of the spans in which no token was last claimed by a cue that favours `label`.

        So "not good" can still be a cue for one class after "good" is one for another.
        """
        # The last entry is for the owner -1, which is no cue.
        is_rival = np.array([*(label in favoured for favoured in self._favoured), False])
        is_taken = np.zeros(len(spans.starts), bool)
        for positions in _token_positions(spans):
            is_taken |= is_rival[self._owners[positions]]
        return np.asarray(spans.starts[~is_taken])


def _adds_something(tie: Tie, claims: _Claims, table: Labelled) -> bool:
    """Whether most of the cue's occurrences are unclaimed, and those still lean to its classes."""
    assert isinstance(tie.cue, SpanCue)
    spans = tie.cue.spans(table.corpus)
    fresh = claims.fresh(spans, tie.favoured[0])
    is_mostly_fresh = len(fresh) >= _MIN_FRESH_SHARE * len(spans.starts)
    return is_mostly_fresh and _leans_per_token(fresh, tie.favoured, table)


def _final_form(
    tie: Tie, table: Labelled, meanings: Meanings, claims: _Claims, taken: set[str]
) -> Cue:
    """The tie's cue as it will be listed.

    A set is refined, and becomes its commonest word if that word dominates. A word or a phrase is
    then completed, unless the whole phrase would add nothing. `taken` has other cues' words.
    """
    cue = tie.cue
    if isinstance(cue, WordSet):
        cue = cue.refined(table, tie.favoured, meanings, taken)
        if _is_one_word(cue, table):
            cue = Phrase(cue.members[:1])
    if isinstance(cue, Phrase):
        completed = cue.completed(table.corpus)
        if _adds_something(replace(tie, cue=completed), claims, table):
            return completed
    return cue


def _distinct_spans(ties: list[Tie], table: Labelled, meanings: Meanings) -> list[Tie]:
    """The ties that repeat no stronger tie, each in its final form.

    In order of merit, each chosen cue claims its tokens. Later cues are judged on what is left.
    """
    claims = _Claims(table)
    taken_words: set[str] = set()  # A word is in one set at most, or stands alone.
    chosen = []
    for candidate in sorted(ties, key=_merit, reverse=True):
        is_ragged = isinstance(candidate.cue, Phrase) and candidate.cue.is_ragged
        if is_ragged or not _adds_something(candidate, claims, table):
            continue
        tie = tie_of(_final_form(candidate, table, meanings, claims, taken_words), table)
        assert isinstance(tie.cue, SpanCue)
        is_words = isinstance(tie.cue, WordSet) or tie.cue.kind == "word"
        if is_words and taken_words.intersection(tie.cue.words):
            continue
        if _adds_something(tie, claims, table):
            chosen.append(tie)
            claims.add(tie.cue.spans(table.corpus), tie.favoured)
            taken_words.update(tie.cue.words if is_words else ())
    return chosen


def _partial_correlation(first_second: float, first_third: float, second_third: float) -> float:
    """The correlation of the first and the second of three things, with the third held fixed."""
    spread = np.sqrt((1 - first_third**2) * (1 - second_third**2))
    return float((first_second - first_third * second_third) / max(spread, 1e-9))


def _restates(has_cue: np.ndarray, has_other: np.ndarray, is_favoured: np.ndarray) -> bool:
    """Whether a cue marks the same texts as another, or is tied to the label only through it.

    Two true shortcuts also go together, since both go with the label. But within one class they are
    unrelated, and that tells a strong second shortcut from a repeat.
    """
    correlations = np.corrcoef([has_cue, has_other, is_favoured])
    r_cue_other = correlations[0, 1]
    r_cue_label = correlations[0, 2]
    r_other_label = correlations[1, 2]
    if abs(r_cue_other) >= _SAME_TEXTS:
        return True
    tie_left = _partial_correlation(r_cue_label, r_cue_other, r_other_label)
    within_classes = _partial_correlation(r_cue_other, r_cue_label, r_other_label)
    is_weak = r_cue_label < _STRONG_TIE
    goes_with_other = is_weak or abs(within_classes) > _MIN_WITHIN_CLASSES
    return bool(tie_left < _MIN_TIE_LEFT * r_cue_label and goes_with_other)


def _is_about_whole_text(cue: Cue) -> bool:
    """True for a cue that is no stretch of text, and for a full stop, which is tied to a label only
    because something else takes its place."""
    is_full_stop = isinstance(cue, Phrase) and cue.tokens in ((".",), (".", END))
    return is_full_stop or not isinstance(cue, SpanCue)


def _strongest_first(tie: Tie) -> tuple[float, bool]:
    """A sort key: by falling evidence, and then "long" before "short".

    The two sides of one cut have the same evidence, once floating-point error is rounded away.
    """
    is_short = isinstance(tie.cue, Length) and not tie.cue.is_long
    return -round(tie.evidence, 3), is_short


def without_repeats(ties: list[Tie], table: Labelled, meanings: Meanings) -> list[Tie]:
    """The ties that repeat no other: first the stretches of text, then the cues about a whole text.

    The strongest cue of length is always kept.
    """
    span_ties = [tie for tie in ties if not _is_about_whole_text(tie.cue)]
    chosen = _distinct_spans(span_ties, table, meanings)

    others = sorted((tie for tie in ties if _is_about_whole_text(tie.cue)), key=_strongest_first)
    texts_with = [tie.cue.has(table.corpus) for tie in chosen[:_N_RIVALS]]
    axes_taken = set()
    for tie in others:
        axis = tie.cue.axis if isinstance(tie.cue, Style | Length) else tie.cue.name
        if axis in axes_taken:  # The same thing, cut at another point or seen from its other end.
            continue
        axes_taken.add(axis)
        has_cue = tie.cue.has(table.corpus)
        is_favoured = np.isin(table.targets, tie.favoured)
        is_repeat = any(_restates(has_cue, other, is_favoured) for other in texts_with)
        # A model may go by the length that a phrase adds, and the phrase's control would hide that.
        if not is_repeat or isinstance(tie.cue, Length):
            chosen.append(tie)
            # No edit can test a style, so a style must not hide a cue that edits can test.
            if not isinstance(tie.cue, Style):
                texts_with.append(has_cue)
    last_of_each_name = {tie.cue.name: tie for tie in chosen}
    return list(last_of_each_name.values())
