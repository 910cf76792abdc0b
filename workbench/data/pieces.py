"""Text that people wrote, cut into pieces of words by a `tokenizers` model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from workbench.data.batch import Batch, Readout
from workbench.data.examples import FIELD_MARK, Example, as_examples, each_field, fields_of
from workbench.data.tokens import (
    BOS,
    EOS,
    MAX_LENGTH,
    PAD,
    SPECIAL_TOKENS,
    TOKEN_TYPE,
    Alphabet,
    Span,
)
from workbench.errors import WorkbenchError

MAX_PIECES = 4_096
"""The largest vocabulary that is fitted here."""
_SHORTEST_CONTEXT = 64
"""A fitted tokenizer leaves room for at least this many pieces, so users can try longer texts."""
FEWEST_USES = 5
"""Two pieces are merged only if they meet this often, so little data gives a small vocabulary."""
CONTINUED = "⋯"
"""Stands for a piece that holds only further bytes of the character before it."""
WHITE_SPACE = r"[\s\x1c-\x1f]+"
"""A pattern for what `str.split` splits at."""


class _Cut(NamedTuple):
    """One text in pieces."""

    tokens: tuple[int, ...]
    bounds: tuple[int, ...]
    """The character at which the first piece starts, and then the one at which each piece ends."""

    def kept(self, count: int, from_end: bool) -> "_Cut":
        """The first `count` pieces, or with `from_end` the last `count`."""
        start = max(len(self.tokens) - count, 0) if from_end else 0
        return _Cut(self.tokens[start : start + count], self.bounds[start : start + count + 1])


@lru_cache(maxsize=8)
def _loaded(definition: str, verbatim: bool) -> tuple[Tokenizer, tuple[str, ...]]:
    """A tokenizer that adds nothing to a text and cuts nothing off, and its vocabulary in order."""
    try:
        backend = Tokenizer.from_str(definition)
    except Exception as error:  # The library raises nothing narrower.
        raise WorkbenchError(f"The tokenizer cannot be read: {error}.") from None
    backend.no_padding()
    backend.no_truncation()
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    backend.encode_special_tokens = not verbatim  # If set, "[SEP]" in a text is just text.
    vocabulary = backend.get_vocab()
    return backend, tuple(sorted(vocabulary, key=vocabulary.__getitem__))


@lru_cache(maxsize=2**14)
def _cut(backend: Tokenizer, text: str) -> _Cut:
    encoding = backend.encode(text, add_special_tokens=False)
    piece_ends = [end for _, end in encoding.offsets]
    return _Cut(tokens=tuple(encoding.ids), bounds=(0, *piece_ends))


def _trained_tokenizer(texts: Sequence[str]) -> Tokenizer:
    """Byte-level BPE that ignores letter case, spacing and Unicode form."""
    backend = Tokenizer(models.BPE())
    single_spaces = normalizers.Replace(Regex(WHITE_SPACE), " ")
    backend.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase(), single_spaces, normalizers.Strip()]
    )
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=MAX_PIECES,
        min_frequency=FEWEST_USES,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def _room_for_each(lengths: Sequence[int], room: int) -> list[int]:
    """The most pieces that each text may keep, which can be more than the text has.

    The counts add up to `room`. As in transformers, the longer of two texts is cut first.
    """
    if len(lengths) == 1:
        return [room]
    for_shorter = min(*lengths, room // 2)
    for_longer = room - for_shorter
    return [for_longer, for_shorter] if lengths[0] > lengths[1] else [for_shorter, for_longer]


@dataclass(frozen=True)
class Pieces(Alphabet):
    """An `Alphabet` that reads any text: any case, script or emoji, and words never seen before.

    It also reads pairs of texts. What does not fit in `max_length` pieces is cut off. Make one with
    `Pieces.fitted`, or take a pretrained model's from `models.framing`.
    """

    symbols: tuple[str, ...] = field(init=False, repr=False, compare=False)
    words: bool = field(default=True, init=False, repr=False)
    unit: str = field(default="piece", init=False, repr=False)
    tokenizer: str = field(repr=False)
    """The JSON of a `tokenizers.Tokenizer`."""
    opening: tuple[int, ...] = (BOS,)
    closing: tuple[int, ...] = (EOS,)
    pad: int = PAD
    hub_vocab: int | None = None
    """A pretrained model's `d_vocab`. None for pieces that were fitted here."""
    verbatim: bool = False
    """Whether a text reaches the tokenizer just as it does in transformers: with its white space as
    it was written, and with a special token read as one where the text spells it."""
    between: tuple[int, ...] | None = None
    """The tokens between the texts of a pair. By default the last of `opening`."""
    reads_pairs: bool = True
    """False for a tokenizer that was given a frame for one text, and none for a pair."""
    has_segments: bool = False
    """Whether the model is told which text of a pair each token is in."""
    readout: Readout = "last"
    cuts_start: bool = False
    """Whether a long text loses its start, and not its end."""
    skips_padding: bool = False
    """Whether the answer is read before any padding tokens that end the text itself, as it is in
    transformers' decoders."""

    def __post_init__(self) -> None:
        backend, vocabulary = _loaded(self.tokenizer, self.verbatim)
        between = self.opening[-1:] if self.between is None else self.between
        # The class is frozen, and a record from JSON has lists in place of tuples.
        vars(self).update(
            opening=tuple(self.opening),
            closing=tuple(self.closing),
            between=tuple(between),
            symbols=vocabulary if self.from_hub else vocabulary[len(SPECIAL_TOKENS) :],
        )
        if not self.from_hub:
            self._require_valid_length()
        highest_token = backend.token_to_id(vocabulary[-1]) or 0
        for token in (*self.opening, *self.closing, self.pad, highest_token):
            if not 0 <= token < self.d_vocab or backend.id_to_token(token) is None:
                raise WorkbenchError(
                    f"The tokenizer does not fit the model: one of them has no token {token}."
                )

    @classmethod
    def fitted(cls, strings: Iterable[object], max_length: int | None = None) -> Self:
        """Lower-cased byte-level pieces, fitted to the training strings without any randomness.

        `max_length` is by default twice the number of pieces in the longest example, but at least
        64 and at most 1,022.
        """
        examples = as_examples(strings)
        texts = [_tidy(text) for example in examples for text in fields_of(example)]
        backend = _trained_tokenizer(texts)
        if max_length is None:
            text_lengths = [len(backend.encode(text.lower())) for text in texts]
            longest = 0
            if texts:  # The two texts of a pair count together.
                example_lengths = np.reshape(text_lengths, (len(examples), -1)).sum(axis=1)
                longest = int(example_lengths.max())
            max_length = min(MAX_LENGTH, max(_SHORTEST_CONTEXT, 2 * longest))
        return cls(max_length, backend.to_str())

    def record(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        return values | {name: list(values[name]) for name in ("opening", "closing", "between")}

    def __reduce__(self) -> tuple[Any, ...]:
        return alphabet_from, (self.record(),)

    @property
    def from_hub(self) -> bool:
        return self.hub_vocab is not None

    @property
    def d_vocab(self) -> int:
        return self.hub_vocab or super().d_vocab

    @property
    def _backend(self) -> Tokenizer:
        return _loaded(self.tokenizer, self.verbatim)[0]

    @property
    def _between(self) -> tuple[int, ...]:
        return self.between or ()  # `__post_init__` has replaced None, which the type cannot show.

    @property
    def frame_labels(self) -> tuple[list[str], list[str]]:
        """What to show before a text and after it: BOS and EOS, or an encoder's own tokens."""
        if self.readout == "last":
            return super().frame_labels
        opening = [str(self._backend.id_to_token(token)) for token in self.opening]
        closing = [str(self._backend.id_to_token(token)) for token in self.closing]
        return opening, closing

    def tidy(self, typed: Any) -> Any:
        """The example as the tokenizer gets it: with single spaces, unless it is read verbatim."""
        return each_field(_without_surrogates if self.verbatim else _tidy, typed)

    def _pieces_and_room(self, example: Example) -> tuple[list[_Cut], int]:
        """Each text in all of its pieces, and how many pieces in all the model has room for."""
        cuts = [_cut(self._backend, text) for text in fields_of(self.tidy(example))]
        n_separators = len(self._between) * (len(cuts) - 1)
        return cuts, self.max_length - n_separators

    def _kept(self, example: Example) -> list[_Cut]:
        """Each text in the pieces that the model reads."""
        cuts, room = self._pieces_and_room(example)
        counts = _room_for_each([len(cut.tokens) for cut in cuts], room)
        cuts = [
            cut.kept(count, from_end=self.cuts_start)
            for cut, count in zip(cuts, counts, strict=True)
        ]
        if self.skips_padding and not self.closing:
            return self._without_final_padding(cuts)
        return cuts

    def _without_final_padding(self, cuts: list[_Cut]) -> list[_Cut]:
        """Drop the padding tokens that would end the row, though never the row's first token.

        If a pair's second text is all padding, and so are the tokens between the two texts, that
        text is dropped whole, and the first text is trimmed in the same way.
        """
        *earlier, last = cuts  # `earlier` holds a pair's first text, and is empty for a single one.
        is_pair = bool(earlier)
        has_tokens_before_mark = bool(self.opening) or any(cut.tokens for cut in earlier)
        has_tokens_before_last = has_tokens_before_mark or (is_pair and bool(self._between))
        fewest_kept = 0 if has_tokens_before_last else 1
        count = len(last.tokens)
        while count > fewest_kept and last.tokens[count - 1] == self.pad:
            count -= 1
        is_parted_by_padding = all(token == self.pad for token in self._between)
        if is_pair and count == 0 and is_parted_by_padding and has_tokens_before_mark:
            return self._without_final_padding(earlier)
        return [*earlier, last.kept(count, from_end=False)]

    def count_cut(self, strings: Iterable[Example]) -> int:
        """How many of the examples have more pieces than the model has room for."""
        n_too_long = 0
        for string in strings:
            cuts, room = self._pieces_and_room(string)
            if sum(len(cut.tokens) for cut in cuts) > room:
                n_too_long += 1
        return n_too_long

    def spans(self, string: Example) -> list[Span]:
        """Where each piece that the model reads stands in its tidy text."""
        spans = []
        for place, cut in enumerate(self._kept(string)):
            if place > 0:
                spans += [Span(field=None, start=0, stop=0)] * len(self._between)
            spans += [Span(place, start, stop) for start, stop in pairwise(cut.bounds)]
        return spans

    def split(self, string: Example) -> list[str]:
        """The tidy text, in its own letter case, cut where the pieces end.

        A space goes with the word after it. Pieces that do not fit the model are left out.
        """
        texts = fields_of(self.tidy(string))
        symbols = []
        for place, start, stop in self.spans(string):
            if place is None:
                symbols.append(FIELD_MARK)
            else:
                symbols.append(texts[place][start:stop] or CONTINUED)
        return symbols

    def join(self, symbols: Iterable[str]) -> str:
        return str(self.tidy("".join(symbol for symbol in symbols if symbol != CONTINUED)))

    @property
    def reads_white_space(self) -> bool:
        return self.verbatim

    @property
    def marked_unit(self) -> str:
        return "word"

    def places(self, string: Example) -> tuple[Int[np.ndarray, "_"], int]:
        """Which word each piece is part of, and how many words the example has before any cut.

        The words of a pair are numbered through both texts. A piece of no word, such as the mark
        between those texts, gets -1.
        """
        word_of_piece: list[int] = []
        n_earlier_words = 0
        texts = fields_of(self.tidy(string))
        for place, cut in enumerate(self._kept(string)):
            if place > 0:
                word_of_piece += [-1] * len(self._between)
            word_ends = [match.end() for match in re.finditer(r"\S+", texts[place])]
            if not word_ends:
                word_of_piece += [-1] * len(cut.tokens)
                continue
            # A piece belongs to the first word that ends at or after the piece's end. If no word
            # does, it belongs to the last word.
            piece_ends = cut.bounds[1:]
            word_in_text = np.searchsorted(word_ends[:-1], piece_ends)
            word_of_piece += (n_earlier_words + word_in_text).tolist()
            n_earlier_words += len(word_ends)
        return np.array(word_of_piece, int), sum(len(text.split()) for text in texts)

    def fault_in(self, string: Example) -> str | None:
        """Why the model cannot read this example, or None if it can.

        The model cannot read a pair if its tokenizer has no frame for pairs. If the tokenizer adds
        no tokens around a text, the model cannot read an example without pieces either.
        """
        if not self.reads_pairs and not isinstance(string, str):
            return "is a pair, for which this model's tokenizer has no frame"
        if self.opening or self.closing:
            return None
        cuts, _ = self._pieces_and_room(string)
        return None if any(cut.tokens for cut in cuts) else "is empty"

    def row(self, example: Example) -> tuple[tuple[int, ...], int]:
        """An example's tokens with their frame, and the position at which its second text starts.

        For a single text, that position is the end of the row.
        """
        cuts = self._kept(example)
        if len(cuts) == 1:
            tokens = self.opening + cuts[0].tokens + self.closing
            return tokens, len(tokens)
        first, second = cuts
        before = self.opening + first.tokens + self._between
        return before + second.tokens + self.closing, len(before)

    def batch(self, strings: Iterable[object]) -> Batch:
        """The examples as rows of tokens.

        Fitted pieces are padded to `n_ctx`, as symbols are, and a pretrained model's only to the
        longest row.
        """
        texts = self.checked(strings)
        rows = [self.row(text) for text in texts]
        lengths = np.array([len(tokens) for tokens, _ in rows], int)
        if self.from_hub:
            ids = np.full((len(rows), lengths.max(initial=1)), self.pad, np.int32)
        else:
            ids = np.full((len(rows), self.n_ctx), self.pad, TOKEN_TYPE)
        segments = np.zeros(ids.shape, np.int8) if self.has_segments else None
        for place, (tokens, second_start) in enumerate(rows):
            ids[place, : len(tokens)] = tokens
            if segments is not None:
                segments[place, second_start : len(tokens)] = 1
        return Batch(ids, lengths, self.readout, segments, texts)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tidy(self._backend.decode(list(tokens), skip_special_tokens=False)))


def _without_surrogates(text: str) -> str:
    """The text with "?" for each half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()


def _tidy(text: str) -> str:
    return " ".join(_without_surrogates(text).split())


def alphabet_from(record: Mapping[str, Any]) -> Alphabet:
    """The inverse of `Alphabet.record`, for either kind. Other keys are ignored."""
    if "tokenizer" in record:
        names = [each.name for each in fields(Pieces) if each.init and each.name in record]
        return Pieces(**{name: record[name] for name in names})
    return Alphabet(tuple(record["symbols"]), record["max_length"], record["words"], record["unit"])
