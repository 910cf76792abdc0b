"""Cues that are stretches of a text, and the edits that put them in, take them out or swap them.

Each edit has a control: the same text, with other words in the same place. Those are words of about
the same length and frequency that lean to no class. Where the cue fills a slot, as a city does
after "wrote this in", it is swapped into that slot, and so is its control.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from jaxtyping import Bool

from workbench.auditing.cues.corpus import (
    END,
    START,
    Corpus,
    Spans,
    folded,
    is_mark,
    is_word,
    token_spans,
    tokens_of,
)
from workbench.auditing.cues.cue import PUT_IN, Cue, Hosts, Pair
from workbench.auditing.cues.growth import whole_phrases
from workbench.auditing.cues.seams import REMOVED, Donor, closed_up, spliced, with_own_marks
from workbench.data.words import full_stop_for

_PUT_IN_SHARE = 0.6
"""More pairs put the cue in than take it out: the rest of a text often carries its label anyway."""
_MAX_NEUTRAL_LEANING = 1.0
"""In standard errors. About two thirds of the words that mean nothing for the label pass."""
_MIN_CONTROL_TEXTS = 5
"""Fewer texts cannot show that a word is neutral. Even "awful" would pass as neutral, if only one
text had it and that text were of the larger class."""
_N_CONTROL_WORDS = 20
"""A control is drawn from this many, so that no one word's own effect decides the result."""
_MIN_SLOT_SHARE = 0.5
"""A cue is swapped if at least this share of its occurrences are in slots."""
_MIN_CONTEXT_SHARE = 0.1
_MIN_CONTEXT_COUNT = 5
"""Neighbours that the cue has less often than either of these may be a mere turn of phrase."""
_MIN_SLOT_HOSTS = 20
"""With fewer texts of other classes that have the slot, the cue is inserted and not swapped."""
_SLOT_SHAPES = (-2, -1), (-1, 1), (1, 2)
"""Which two neighbours make a slot: those before a token, around it, or after it."""


class SpanCue(Cue):
    typed: str | None = None
    """What to put in if no text has the cue. Only a user's own cue can be in none."""

    @abstractmethod
    def spans(self, corpus: Corpus) -> Spans:
        """Its occurrences. They cover real tokens only, never `START` or `END`."""

    def has(self, corpus: Corpus) -> Bool[np.ndarray, "text"]:
        return corpus.rows_with(self.spans(corpus).starts)

    def pairs(
        self, hosts: Hosts, favoured: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[Pair]:
        editor = _SpanEditor(self, hosts, favoured, rng)
        taken_out = list(islice(editor.take_out(), count))
        # Each kind of edit makes up for a shortage of the other.
        n_put_in = max(round(_PUT_IN_SHARE * count), count - len(taken_out))
        put_in = list(islice(editor.put_in(), n_put_in))
        return put_in + taken_out[: count - len(put_in)]

    def switched(self, hosts: Hosts, rows: Sequence[int], rng: np.random.Generator) -> list[str]:
        editor = _SpanEditor(self, hosts, favoured=(), rng=rng)
        editor.take_whole_phrases()
        return [editor.switched(row) for row in rows]


class _SpanEditor:
    """Edits one cue into the hosts and out of them.

    A `row` is a host's number. `start` and `stop` are positions of tokens in the corpus, and
    `first` and `last` are the same bounds in the characters of one text.
    """

    def __init__(
        self, cue: SpanCue, hosts: Hosts, favoured: Sequence[int], rng: np.random.Generator
    ) -> None:
        self._cue = cue
        self._hosts = hosts
        self._corpus = hosts.corpus
        self._rng = rng
        self._spans = cue.spans(hosts.corpus)
        self._has_cue = cue.has(hosts.corpus)
        is_favoured, is_other = hosts.sides(favoured)
        # A user's function may hold for a text in which it marks no token.
        self._has_span = hosts.corpus.rows_with(self._spans.starts)
        self._can_take_out = self._has_span & is_favoured
        self._can_put_in = ~self._has_cue & is_other
        self._neutral_ids = self._neutral_tokens(favoured)
        self._controls_for: dict[str, list[str]] = {}
        self._slots = self._open_slots()

    def _neutral_tokens(self, favoured: Sequence[int]) -> np.ndarray:
        """The ids of the tokens that lean to neither side; or, if few do, of those that lean least.

        Without `favoured` classes, a token must lean to no class at all.
        """
        sides = [favoured] if favoured else [[target] for target in set(self._hosts.targets)]
        leanings = np.max([np.abs(self._hosts.leanings(side)) for side in sides], axis=0)
        # A word that names a class is a last resort, and so is one too rare to judge.
        leanings[self._hosts.is_class_word] += _MAX_NEUTRAL_LEANING
        leanings[self._corpus.text_counts < _MIN_CONTROL_TEXTS] += _MAX_NEUTRAL_LEANING
        # Infinity rules a token out: any that begins an occurrence of the cue, `START` and `END`.
        leanings[self._corpus.ids[self._spans.starts]] = np.inf
        leanings[[self._corpus.id_of[START], self._corpus.id_of[END]]] = np.inf
        n_neutral = max(np.sum(leanings < _MAX_NEUTRAL_LEANING), _N_CONTROL_WORDS // 2)
        least_leaning = np.argsort(leanings, kind="stable")[:n_neutral]
        return np.asarray(least_leaning[np.isfinite(leanings[least_leaning])])

    def _tokens_like(self, token: str) -> list[str]:
        """Neutral tokens of about its length and frequency: marks for a mark, and else words.

        If there are none, the result is `[""]`, so that the control drops the token.
        """
        corpus = self._corpus
        is_same_sort = is_mark if is_mark(token) else is_word
        ids = [
            token_id for token_id in self._neutral_ids if is_same_sort(corpus.vocabulary[token_id])
        ]
        ids = [token_id for token_id in ids if corpus.vocabulary[token_id] not in self._cue.words]
        own_count = corpus.text_counts[corpus.id_of[token]] if token in corpus.id_of else 1
        lengths = np.array([len(corpus.vocabulary[token_id]) for token_id in ids])
        length_gaps = np.abs(np.log(lengths / len(token)))
        frequency_gaps = np.abs(np.log(corpus.text_counts[ids] / own_count))
        nearest = np.argsort(2 * length_gaps + frequency_gaps, kind="stable")[:_N_CONTROL_WORDS]
        return [corpus.vocabulary[ids[place]] for place in nearest] or [""]

    def _control_for(self, written: str) -> str:
        """`written`, with each token replaced by a random neutral one like it.

        Spaces and capital first letters stay. So does punctuation, unless `written` is all marks.
        """
        has_words = not all(map(is_mark, tokens_of(written)))
        for start, stop in reversed(token_spans(written)):
            token = written[start:stop]
            if has_words and is_mark(token):
                continue
            key = folded(token)
            if key not in self._controls_for:
                self._controls_for[key] = self._tokens_like(key)
            other = str(self._rng.choice(self._controls_for[key]))
            other = other.capitalize() if token[0].isupper() else other
            written = spliced(written, start, stop, other)
        return written

    def _usual_contexts(self, offsets: Sequence[int]) -> dict[tuple[int, ...], int]:
        """The ids of the tokens that usually stand at these offsets from the cue, with counts.

        They are the commonest neighbours, and any others that recur, as in a second template.
        """
        starts = self._spans.starts
        contexts = np.take(self._corpus.ids, starts[:, None] + offsets, mode="clip")
        commonest, *others = Counter(map(tuple, contexts.tolist())).most_common()
        min_count = max(_MIN_CONTEXT_COUNT, _MIN_CONTEXT_SHARE * len(starts))
        recurring = [(context, count) for context, count in others if count >= min_count]
        return dict([commonest, *recurring])

    def _open_slots(self) -> dict[int, int]:
        """For each row that could take the cue in a slot, the position of that slot.

        It is empty unless the cue is a single token that mostly stands in a few slots: neighbours
        that enough other texts have around another token.
        """
        corpus = self._corpus
        starts = self._spans.starts
        if not len(starts) or np.any(self._spans.stops - starts > 1):
            return {}
        token_is_mark = np.array([is_mark(token) for token in corpus.vocabulary])
        cue_is_mark = bool(token_is_mark[corpus.ids[starts]].all())
        token_is_word = np.array([is_word(token) for token in corpus.vocabulary])
        is_filler = token_is_mark if cue_is_mark else token_is_word
        filler_positions = np.flatnonzero(is_filler[corpus.ids] & self._can_put_in[corpus.rows])
        for offsets in [(1,)] if cue_is_mark else _SLOT_SHAPES:
            filler_contexts = np.take(corpus.ids, filler_positions[:, None] + offsets, mode="clip")
            slots: dict[int, int] = {}
            n_in_slots = 0
            for context, count in self._usual_contexts(offsets).items():
                neighbours = [corpus.vocabulary[token_id] for token_id in context]
                # A mark's only slot is the close of the text. A word's needs a word beside it.
                is_slot = neighbours == [END] if cue_is_mark else any(map(is_word, neighbours))
                positions = filler_positions[(filler_contexts == context).all(axis=1)]
                rows = corpus.rows[positions].tolist()
                if is_slot and len(set(rows)) >= _MIN_SLOT_HOSTS:
                    slots.update(zip(rows, positions.tolist(), strict=True))
                    n_in_slots += count
            if n_in_slots >= _MIN_SLOT_SHARE * len(starts):
                return slots
        return {}

    def _written(self, start: int, stop: int) -> str:
        """The tokens between these positions, as their text spells and spaces them."""
        first, last = self._corpus.characters(start, stop)
        return self._corpus.texts[self._corpus.rows[start]][first:last]

    def _replacement_for(self, written: str, text: str) -> str:
        """The control for an occurrence of the cue in `text`.

        For a mark that fills a slot, which is always the close of a text, the control is a full
        stop; or nothing, if the mark is a full stop itself.
        """
        if not (self._slots and is_mark(written)):
            return self._control_for(written)
        return "" if written == full_stop_for(text) else full_stop_for(text)

    def _swapped_in(self, row: int) -> tuple[str, str]:
        """The text with the cue in its slot, and the text with a control there."""
        text = self._corpus.texts[row]
        first, last = self._corpus.characters(self._slots[row], self._slots[row] + 1)
        donor = int(self._rng.choice(self._spans.starts))
        written = self._written(donor, donor + 1)
        control = self._replacement_for(written, text)
        return spliced(text, first, last, written), spliced(text, first, last, control)

    def _donor(self) -> Donor:
        """A random occurrence of the cue. If no host has one, it is what the user typed."""
        if not len(self._spans.starts):
            return Donor(self._cue.typed or "", share_before=self._rng.random())
        number = self._rng.integers(len(self._spans.starts))
        return Donor.at(self._corpus, self._spans.starts[number], self._spans.stops[number])

    def _inserted(self, row: int) -> tuple[str, str]:
        """The text with the cue inserted, and the text with a control in the same place."""
        text = self._corpus.texts[row]
        donor = self._donor()
        control = self._control_for(donor.written)
        return donor.inserted(text, donor.written), donor.inserted(text, control)

    def put_in(self) -> Iterator[Pair]:
        """A pair for each host that can take the cue. If the cue fills a slot, a host needs it."""
        if not len(self._spans.starts) and not self._cue.typed:
            return
        for row in self._hosts.pick(self._can_put_in, self._rng):
            if self._slots and row not in self._slots:
                continue
            with_cue, control = self._swapped_in(row) if self._slots else self._inserted(row)
            yield Pair(PUT_IN, self._corpus.texts[row], with_cue, control, self._hosts.targets[row])

    def _replaced(self, row: int, replacement: Callable[[str], str]) -> str:
        """The text, with each occurrence of the cue replaced by what the function makes of it."""
        original = self._corpus.texts[row]
        is_here = self._corpus.rows[self._spans.starts] == row
        spans = zip(self._spans.starts[is_here], self._spans.stops[is_here], strict=True)
        edited = original
        edited_from = len(original)
        # From the end, so that an edit does not shift the occurrences that are still to come.
        for start, stop in sorted(spans, reverse=True):
            first, last = self._corpus.characters(start, stop)
            if last > edited_from:  # It overlaps the occurrence that was just replaced.
                continue
            edited = spliced(edited, first, last, replacement(original[first:last]))
            edited_from = first
        return str(edited)

    def take_out(self) -> Iterator[Pair]:
        """A pair for each favoured host with the cue. The control replaces every occurrence."""
        for row in self._hosts.pick(self._can_take_out, self._rng):
            original = self._corpus.texts[row]
            control = self._replaced(row, partial(self._replacement_for, text=original))
            yield Pair.taken_out(original, control, self._hosts.targets[row])

    def take_whole_phrases(self) -> None:
        """From now on, edit the whole phrase around each occurrence: "to be honest" for "honest".

        The phrase's other words would give the cue away, and so would its punctuation.
        A cue that fills a slot stays as it is.
        """
        if not self._slots:
            phrases = whole_phrases(self._spans, self._corpus)
            self._spans = with_own_marks(phrases, self._corpus)

    def _another_filler(self, _: str) -> str:
        """The token in the slot of a random text that lacks the cue."""
        position = int(self._rng.choice(list(self._slots.values())))
        return self._written(position, position + 1)

    def switched(self, row: int) -> str:
        """The text without the cue if it has it, and otherwise with it, where that can be done."""
        text: str = self._corpus.texts[row]
        if self._has_span[row] and self._slots:
            return self._replaced(row, self._another_filler)
        if self._has_span[row]:
            return closed_up(self._replaced(row, lambda _: REMOVED), original=text)
        if self._has_cue[row] or not (len(self._spans.starts) or self._cue.typed):
            return text
        if row in self._slots:
            with_cue, _ = self._swapped_in(row)
            return with_cue
        return self._donor().blended_into(text)
