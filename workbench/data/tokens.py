"""Strings to rows of tokens: BOS, the string, EOS, then PAD."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
from jaxtyping import Int

from workbench.errors import WorkbenchError

BOS, PAD, EOS = range(3)
SPECIAL_TOKENS = ("BOS", "PAD", "EOS")
TOKEN_TYPE = np.int16
HUB_TOKEN_TYPE, HUB_PAD = np.int32, -1
"""Rows of a pretrained model's tokens, where no id is free to mean padding."""
MAX_SYMBOLS = 32_000
MAX_LENGTH = 1_022
"""Symbols in a string, so 1,024 positions."""


@dataclass(frozen=True)
class Alphabet:
    """The strings that a model can read. Tokens are BOS, PAD, EOS, then `symbols` in order."""

    symbols: tuple[str, ...]
    max_length: int
    words: bool
    """Whether strings have spaces between their symbols."""
    unit: str
    """What messages and figures call a symbol."""

    # The tokens before and after a string's own, and the one that pads a tensor.
    opening, closing, pad = tuple[int, ...]([BOS]), tuple[int, ...]([EOS]), PAD

    def __post_init__(self) -> None:
        if not 1 <= len(self.symbols) <= MAX_SYMBOLS:
            raise WorkbenchError(
                f"A task needs 1 to {MAX_SYMBOLS:,} symbols, and this has {len(self.symbols):,}."
            )
        self._check_length()
        for token, symbol in enumerate(self.symbols, len(SPECIAL_TOKENS)):
            if self.split(symbol) != [symbol]:
                kind = "one word, without spaces" if self.words else "one character"
                raise WorkbenchError(f"The symbol {symbol!r} must be {kind}.")
            if self._token_of[symbol] != token:
                raise WorkbenchError(f"The symbol {symbol!r} is listed twice.")

    def _check_length(self) -> None:
        if type(self.max_length) is not int or not 1 <= self.max_length <= MAX_LENGTH:
            raise WorkbenchError(
                f"max_length must be a whole number from 1 to {MAX_LENGTH:,}, not "
                f"{self.max_length!r}."
            )

    def record(self) -> dict[str, Any]:
        """JSON values, from which `alphabet_from` makes it again."""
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
    def marked_unit(self) -> str:
        """What a user's function gives one value for."""
        return self.unit

    def places(self, string: str) -> tuple[Int[np.ndarray, "_"], int]:
        """Which of a string's characters or words each symbol is part of, and how many it has."""
        count = len(self.split(string))
        return np.arange(count), count

    def tidy(self, typed: str) -> str:
        """What a person meant: one space between words, and none between characters."""
        return typed if " " in self._token_of else self.join(typed.split())

    def token_labels(self, string: str) -> list[str]:
        """The unpadded tokens of a string, for display."""
        before, after = [SPECIAL_TOKENS[BOS]], [SPECIAL_TOKENS[EOS]]
        return before * len(self.opening) + self.split(string) + after * len(self.closing)

    def fault_in(self, string: str) -> str | None:
        """Why a model cannot read this string, or None if it can."""
        symbols = self.split(string)
        if not self._token_of.keys() >= set(symbols):
            place = next(n for n, symbol in enumerate(symbols) if symbol not in self._token_of)
            return f"has {symbols[place][:60]!r} at position {place + 1}; {self._allowed}"
        if len(symbols) > self.max_length:
            return f"has {len(symbols)} {self.unit}s; the limit is {self.max_length}"
        return None

    @property
    def _allowed(self) -> str:
        *some, last = map(repr, self.symbols)
        if not 0 < len(some) < 12:
            return f"that is not one of the task's {len(self.symbols):,} {self.unit}s"
        return f"only {', '.join(some)} and {last} are allowed"

    def checked(self, strings: Iterable[object]) -> list[str]:
        """The strings as a list, or an error that names the first that a model cannot read."""
        result = as_strings(strings)
        for index, string in enumerate(result):
            if fault := self.fault_in(string):
                raise WorkbenchError(f"String {index} ({string[:60]!r}) {fault}.")
        return list(map(self.tidy, result)) if self.words else result

    def encode(self, strings: Iterable[object]) -> Int[np.ndarray, "batch pos"]:
        """Compact token rows. `tokenize` gives the same rows as a tensor."""
        texts = as_strings(strings)
        rows: Sequence[Sequence[str]] = [text.split() for text in texts] if self.words else texts
        lengths = np.fromiter(map(len, rows), int, len(rows))
        found = map(self._token_of.get, chain.from_iterable(rows), repeat(PAD))
        flat = np.fromiter(found, TOKEN_TYPE)
        if lengths.max(initial=0) > self.max_length or (flat == PAD).any():
            self.checked(texts)  # Slower, and names the string.
        tokens = np.full((len(rows), self.n_ctx), PAD, TOKEN_TYPE)
        tokens[:, 0] = BOS
        tokens[:, 1:-1][np.arange(self.max_length) < lengths[:, None]] = flat
        tokens[np.arange(len(rows)), lengths + 1] = EOS
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        """The string that has these tokens between BOS and EOS."""
        return self.join(self.symbols[token - len(SPECIAL_TOKENS)] for token in tokens)


def as_strings(strings: object) -> list[str]:
    """The one check that an argument is several strings. A `Split` will do."""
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
    return list(map(str, result))


def eos_positions(tokens: Int[np.ndarray, "*batch pos"]) -> Int[np.ndarray, "*batch"]:
    """Where each row's class is read, in rows as `encode` gives them: a hub's go by length."""
    if tokens.dtype == HUB_TOKEN_TYPE or tokens.min(initial=0) == HUB_PAD:
        return np.asarray(np.count_nonzero(tokens != HUB_PAD, axis=-1) - 1)
    return np.argmax(tokens == EOS, axis=-1)
