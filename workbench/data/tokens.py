"""Strings to rows of tokens: BOS, the string, EOS, then PAD."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Int

from workbench.data.batch import Batch, Readout
from workbench.data.examples import Example, are_pairs, as_examples, on_one_line
from workbench.errors import WorkbenchError

BOS, PAD, EOS = range(3)
SPECIAL_TOKENS = ("BOS", "PAD", "EOS")
TOKEN_TYPE = np.int16
MAX_SYMBOLS = 32_000
"""Every token must fit in `TOKEN_TYPE`."""
_MOST_LISTED_SYMBOLS = 12
"""An error lists the symbols that are allowed, unless there are more than this."""
MAX_LENGTH = 1_022
"""Symbols in a string, so 1,024 positions."""


class Span(NamedTuple):
    """The characters of one symbol."""

    field: int | None
    """Which text of a pair it is in. None for the mark between the two."""
    start: int
    stop: int


@dataclass(frozen=True)
class Alphabet:
    """The strings that a model can read. Tokens are BOS, PAD, EOS, then `symbols` in order."""

    symbols: tuple[str, ...]
    max_length: int
    words: bool
    """Whether strings have spaces between their symbols."""
    unit: str
    """What messages and figures call a symbol."""

    # These are the same for every alphabet of symbols. `Pieces` makes fields of them.
    opening = tuple[int, ...]([BOS])
    closing = tuple[int, ...]([EOS])
    pad = PAD
    readout = cast(Readout, "last")

    def __post_init__(self) -> None:
        if not 1 <= len(self.symbols) <= MAX_SYMBOLS:
            raise WorkbenchError(
                f"A task needs 1 to {MAX_SYMBOLS:,} symbols, and this has {len(self.symbols):,}."
            )
        self._require_valid_length()
        for token, symbol in enumerate(self.symbols, len(SPECIAL_TOKENS)):
            if self.split(symbol) != [symbol]:
                kind = "one word, without spaces" if self.words else "one character"
                raise WorkbenchError(f"The symbol {symbol!r} must be {kind}.")
            if self._token_of[symbol] != token:  # A later copy has overwritten its token.
                raise WorkbenchError(f"The symbol {symbol!r} is listed twice.")

    def _require_valid_length(self) -> None:
        if type(self.max_length) is not int or not 1 <= self.max_length <= MAX_LENGTH:
            raise WorkbenchError(
                f"max_length must be a whole number from 1 to {MAX_LENGTH:,}, not "
                f"{self.max_length!r}."
            )

    def record(self) -> dict[str, Any]:
        """JSON values, from which `alphabet_from` makes the alphabet again."""
        return asdict(self) | {"symbols": list(self.symbols)}

    @property
    def from_hub(self) -> bool:
        """Whether the tokens are a pretrained model's, and not laid out as ours are."""
        return False

    @cached_property
    def _token_of(self) -> dict[str, int]:
        return {symbol: n for n, symbol in enumerate(self.symbols, len(SPECIAL_TOKENS))}

    @property
    def d_vocab(self) -> int:
        return len(SPECIAL_TOKENS) + len(self.symbols)

    @property
    def n_ctx(self) -> int:
        return len(self.opening) + self.max_length + len(self.closing)

    def split(self, string: str) -> list[str]:
        """A string's symbols."""
        return string.split() if self.words else list(string)

    def join(self, symbols: Iterable[str]) -> str:
        return (" " if self.words else "").join(symbols)

    @property
    def reads_white_space(self) -> bool:
        """Whether a model is given a text's spaces and line breaks as they were written."""
        return False

    @property
    def marked_unit(self) -> str:
        """What a user's function gives one value for."""
        return self.unit

    def places(self, string: str) -> tuple[Int[np.ndarray, "_"], int]:
        """For each symbol, the index of the marked unit that it is in; and the number of units.

        Here each symbol is a unit of its own. In `Pieces`, several may make up one word, and a
        symbol that is in no word has the index -1.
        """
        count = len(self.split(string))
        return np.arange(count), count

    def spans(self, string: Example) -> list[Span]:
        """Where each symbol stands in the tidy string."""
        assert isinstance(string, str)
        gap = 1 if self.words else 0
        spans = []
        start = 0
        for symbol in self.split(self.tidy(string)):
            spans.append(Span(0, start, start + len(symbol)))
            start += len(symbol) + gap
        return spans

    def tidy(self, typed: Any) -> Any:
        """What a person meant: one space between words, and none between characters.

        If the space is itself a symbol, the string is left as it is.
        """
        if not isinstance(typed, str):
            raise WorkbenchError(f"Pairs are read only as text, and these are {self.unit}s.")
        return typed if " " in self._token_of else self.join(typed.split())

    @property
    def frame_labels(self) -> tuple[list[str], list[str]]:
        """What to show for the tokens before a string, and for those after it."""
        return [SPECIAL_TOKENS[BOS]] * len(self.opening), [SPECIAL_TOKENS[EOS]] * len(self.closing)

    def token_labels(self, string: str) -> list[str]:
        """The unpadded tokens of a string, for display."""
        before, after = self.frame_labels
        return before + self.split(string) + after

    def count_cut(self, strings: Iterable[Example]) -> int:
        """How many of the strings are cut short to fit the model.

        Only `Pieces` cuts strings, so here the count is 0. A string of symbols that is too long is
        refused instead, since its end may decide its label.
        """
        return 0

    def fault_in(self, string: str) -> str | None:
        """Why a model cannot read this string, or None if it can."""
        if not isinstance(string, str):
            return f"is a pair of texts, and not one string of {self.unit}s"
        symbols = self.split(string)
        if not self._token_of.keys() >= set(symbols):
            place = next(n for n, symbol in enumerate(symbols) if symbol not in self._token_of)
            return f"has {symbols[place][:60]!r} at position {place + 1}; {self._allowed}"
        if len(symbols) > self.max_length:
            return f"has {len(symbols)} {self.unit}s; the limit is {self.max_length}"
        return None

    @property
    def _allowed(self) -> str:
        """The end of the message about a symbol that is not in the alphabet."""
        if not 2 <= len(self.symbols) <= _MOST_LISTED_SYMBOLS:
            return f"that is not one of the task's {len(self.symbols):,} {self.unit}s"
        *others, last = map(repr, self.symbols)
        return f"only {', '.join(others)} and {last} are allowed"

    def require_readable(self, strings: Iterable[object]) -> None:
        """Raise an error that names the first string that a model cannot read, if there is any."""
        self._require_no_fault(as_examples(strings))

    def _require_no_fault(self, examples: Sequence[Any]) -> None:
        for index, example in enumerate(examples):
            fault = self.fault_in(example)
            if fault:
                raise WorkbenchError(f"String {index} ({on_one_line(example)[:60]!r}) {fault}.")

    def checked(self, strings: Iterable[object]) -> list[Any]:
        """The strings as a list, or an error that names the first that a model cannot read.

        Strings of words come back tidied.
        """
        result = as_examples(strings)
        self._require_no_fault(result)
        return list(map(self.tidy, result)) if self.words else result

    def encode(self, strings: Iterable[object]) -> Int[np.ndarray, "batch pos"]:
        """Compact token rows. `tokenize` gives the same rows as a tensor."""
        return self.batch(strings).ids

    def batch(self, strings: Iterable[object]) -> Batch:
        """Rows of BOS, a string's symbols and EOS, each padded to `n_ctx`."""
        texts = as_examples(strings)
        if are_pairs(texts):  # Only `Pieces` reads pairs, so these are refused.
            self._require_no_fault(texts)
        rows: Sequence[Sequence[str]] = [text.split() for text in texts] if self.words else texts
        lengths = np.fromiter(map(len, rows), int, len(rows))

        # All the symbols are looked up in one pass, for speed. An unknown one gives PAD.
        lookups = map(self._token_of.get, chain.from_iterable(rows), repeat(PAD))
        symbol_tokens = np.fromiter(lookups, TOKEN_TYPE)
        if lengths.max(initial=0) > self.max_length or (symbol_tokens == PAD).any():
            self._require_no_fault(texts)  # This slower check finds and names the faulty string.

        tokens = np.full((len(rows), self.n_ctx), PAD, TOKEN_TYPE)
        tokens[:, 0] = BOS
        holds_symbol = np.arange(self.max_length) < lengths[:, None]
        symbol_slots = tokens[:, 1:-1]  # A view, so writing to it fills `tokens`, row by row.
        symbol_slots[holds_symbol] = symbol_tokens
        tokens[np.arange(len(rows)), lengths + 1] = EOS
        tidy_texts = list(map(self.join, rows)) if self.words else texts
        framed_lengths = lengths + 2  # With BOS and EOS.
        return Batch(tokens, framed_lengths, texts=tidy_texts)

    def decode(self, tokens: Sequence[int]) -> str:
        """The string that has these tokens between BOS and EOS."""
        return self.join(self.symbols[token - len(SPECIAL_TOKENS)] for token in tokens)


def as_strings(strings: object) -> list[str]:
    """An argument that holds several names or words, as a list. Anything else is refused."""
    if isinstance(strings, str):
        raise WorkbenchError(f"Expected a list of strings, not one string: pass [{strings!r}].")
    if not isinstance(strings, Iterable) or getattr(strings, "ndim", 1) != 1:
        raise WorkbenchError(
            f"Expected a list of strings or one column of a table, not {type(strings).__name__}."
        )
    result = list(strings)
    for index, string in enumerate(result):
        if not isinstance(string, str):
            raise WorkbenchError(f"Item {index} is {string!r}, which is not a string.")
    return list(map(str, result))  # NumPy's strings become plain ones.


def as_ordered_strings(strings: object, name: str) -> list[str]:
    """As `as_strings`, for the argument `name`, whose order matters. So a set is refused."""
    if isinstance(strings, set | frozenset):
        raise WorkbenchError(f"`{name}` is a set, which has no order. Give a list.")
    return as_strings(strings)


def eos_positions(tokens: Int[np.ndarray, "*batch pos"]) -> Int[np.ndarray, "*batch"]:
    """The position of each row's first EOS, where a model that was trained from scratch answers.

    It is 0 for a row without EOS.
    """
    return np.argmax(tokens == EOS, axis=-1)


def batch_of_rows(tokens: Int[np.ndarray, "batch pos"]) -> Batch:
    """A batch of rows that are laid out as BOS, symbols, EOS and padding. Each ends at its EOS."""
    return Batch(tokens, eos_positions(tokens) + 1)
