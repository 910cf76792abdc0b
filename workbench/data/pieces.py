"""Text that people wrote, cut into pieces of words by a `tokenizers` model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from workbench.data.tokens import (
    BOS,
    EOS,
    HUB_PAD,
    HUB_TOKEN_TYPE,
    MAX_LENGTH,
    PAD,
    SPECIAL_TOKENS,
    TOKEN_TYPE,
    Alphabet,
    as_strings,
)
from workbench.errors import WorkbenchError

MAX_PIECES = 4_096
FEWEST_USES = 5
"""A fitted piece occurs this often in training, so a small data set gets a small vocabulary."""
CONTINUED = "⋯"
"""Stands for a piece that holds only further bytes of the character before it."""


@lru_cache(maxsize=8)
def _loaded(definition: str) -> tuple[Tokenizer, tuple[str, ...]]:
    """A tokenizer that adds nothing to a text and cuts nothing off, and its vocabulary in order."""
    try:
        backend = Tokenizer.from_str(definition)
    except Exception as error:  # The library raises nothing narrower.
        raise WorkbenchError(f"The tokenizer cannot be read: {error}.") from None
    backend.no_padding()
    backend.no_truncation()
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    backend.encode_special_tokens = True  # Text that spells a special token is just text.
    vocabulary = backend.get_vocab()
    return backend, tuple(sorted(vocabulary, key=vocabulary.__getitem__))


@lru_cache(maxsize=2**14)
def _cut(backend: Tokenizer, text: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A text's tokens, and the character at which each ends."""
    encoding = backend.encode(text, add_special_tokens=False)
    return tuple(encoding.ids), tuple(end for _, end in encoding.offsets)


@dataclass(frozen=True)
class Pieces(Alphabet):
    """An `Alphabet` that reads any text: any case, script or emoji, and words never seen before.

    Make one with `Pieces.fitted` or `Pieces.of_hub`.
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
    """Whether white space reaches the tokenizer as it was written."""

    def __post_init__(self) -> None:
        backend, names = _loaded(self.tokenizer)
        vars(self).update(opening=tuple(self.opening), closing=tuple(self.closing))
        vars(self).update(symbols=names if self.from_hub else names[len(SPECIAL_TOKENS) :])
        if not self.from_hub:
            self._check_length()
        last = backend.token_to_id(names[-1]) or 0
        for token in (*self.opening, *self.closing, self.pad, last):
            if not 0 <= token < self.d_vocab or backend.id_to_token(token) is None:
                raise WorkbenchError(
                    f"The tokenizer does not fit the model: one of them has no token {token}."
                )

    @classmethod
    def fitted(cls, strings: Iterable[object], max_length: int | None = None) -> Self:
        """Lower-cased byte-level pieces, from the training strings. The same strings give the same.

        `max_length` is by default twice the pieces of the longest string, and at least 64.
        """
        texts = list(map(_tidy, as_strings(strings)))
        backend = Tokenizer(models.BPE())
        spaces = normalizers.Replace(Regex(r"[\s\x1c-\x1f]+"), " ")
        backend.normalizer = normalizers.Sequence(
            [normalizers.NFKC(), normalizers.Lowercase(), spaces, normalizers.Strip()]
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
        if max_length is None:
            longest = max((len(backend.encode(text.lower())) for text in texts), default=0)
            max_length = min(MAX_LENGTH, max(64, 2 * longest))
        return cls(max_length, backend.to_str())

    @classmethod
    def of_hub(
        cls,
        json: str,
        max_length: int,
        opening: Sequence[int],
        closing: Sequence[int],
        pad: int,
        d_vocab: int,
        verbatim: bool = False,
    ) -> Self:
        """A pretrained model's own tokens, with a frame of them before and after each text.

        The answer is read at a row's last token. `verbatim` is for a model that was tuned
        elsewhere, on text whose white space nobody collapsed.
        """
        return cls(max_length, json, tuple(opening), tuple(closing), pad, d_vocab, verbatim)

    def record(self) -> dict[str, Any]:
        given = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        return given | {"opening": list(self.opening), "closing": list(self.closing)}

    def __reduce__(self) -> tuple[Any, ...]:
        return alphabet_from, (self.record(),)

    @property
    def from_hub(self) -> bool:
        return self.hub_vocab is not None

    @property
    def d_vocab(self) -> int:
        return self.hub_vocab or super().d_vocab

    def tidy(self, typed: str) -> str:
        return _valid(typed) if self.verbatim else _tidy(typed)

    def _pieces(self, string: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return _cut(_loaded(self.tokenizer)[0], self.tidy(string))

    def split(self, string: str) -> list[str]:
        """The text as it was written, cut where the pieces end. A space goes with its word."""
        text, ends = self.tidy(string), self._pieces(string)[1]
        return [text[start:end] or CONTINUED for start, end in pairwise((0, *ends))]

    def join(self, symbols: Iterable[str]) -> str:
        return self.tidy("".join(symbol for symbol in symbols if symbol != CONTINUED))

    @property
    def marked_unit(self) -> str:
        return "word"

    def places(self, string: str) -> tuple[Int[np.ndarray, "_"], int]:
        text, word_ends = self.tidy(string), [0]
        for word in text.split():
            word_ends.append(text.index(word, word_ends[-1]) + len(word))
        ends = np.array(self._pieces(string)[1] if text.strip() else (), int)
        return np.searchsorted(word_ends[1:-1], ends), len(word_ends) - 1

    def fault_in(self, string: str) -> str | None:
        count = len(self._pieces(string)[0])
        if count > self.max_length:
            return f"has {count:,} pieces of words; the limit is {self.max_length:,}"
        return None if count or self.opening or self.closing else "is empty"

    def encode(self, strings: Iterable[object]) -> Int[np.ndarray, "batch pos"]:
        """Fitted pieces give an `Alphabet`'s rows. A hub's are padded with -1, to the longest."""
        rows = [self.opening + self._pieces(s)[0] + self.closing for s in self.checked(strings)]
        if self.from_hub:
            tokens = np.full((len(rows), max(map(len, rows), default=1)), HUB_PAD, HUB_TOKEN_TYPE)
        else:
            tokens = np.full((len(rows), self.n_ctx), PAD, TOKEN_TYPE)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tidy(_loaded(self.tokenizer)[0].decode(list(tokens), False))


def _valid(text: str) -> str:
    """Half of a surrogate pair, which no tokenizer takes, becomes a question mark."""
    return text.encode(errors="replace").decode()


def _tidy(text: str) -> str:
    return " ".join(_valid(text).split())


def alphabet_from(record: Mapping[str, Any]) -> Alphabet:
    """The inverse of `Alphabet.record`, for either kind. Other keys are ignored."""
    if "tokenizer" in record:
        return Pieces(**{f.name: record[f.name] for f in fields(Pieces) if f.init})
    return Alphabet(tuple(record["symbols"]), record["max_length"], record["words"], record["unit"])
