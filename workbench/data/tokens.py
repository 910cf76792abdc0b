"""Strings to rows of tokens: BOS, the string, EOS, then PAD."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from workbench.errors import WorkbenchError

BOS, PAD, EOS, OPEN, CLOSE = range(5)
TOKEN_NAMES = ("BOS", "PAD", "EOS", "(", ")")
D_VOCAB = len(TOKEN_NAMES)
MAX_LENGTH = 40
N_CTX = MAX_LENGTH + 2

_TOKEN_OF_BYTE = np.full(256, PAD, np.int8)
_TOKEN_OF_BYTE[[ord("("), ord(")")]] = OPEN, CLOSE


def fault_in(string: str) -> str | None:
    """Why a model cannot read this string, or None if it can."""
    if rest := string.lstrip("()"):
        position = len(string) - len(rest) + 1
        return f"has {rest[0]!r} at position {position}; only '(' and ')' are allowed"
    if len(string) > MAX_LENGTH:
        return f"has {len(string)} brackets; the limit is {MAX_LENGTH}"
    return None


def checked(strings: Iterable[object]) -> list[str]:
    """The strings as a list, or an error that names the first bad one."""
    if isinstance(strings, str):
        raise WorkbenchError(f"Expected a list of strings, not one string: pass [{strings!r}].")
    result = []
    for index, string in enumerate(strings):
        if not isinstance(string, str):
            raise WorkbenchError(f"Item {index} is {string!r}, which is not a string.")
        if fault := fault_in(string):
            raise WorkbenchError(f"String {index} ({string[:60]!r}) {fault}.")
        result.append(str(string))
    return result


def encode(strings: Iterable[object]) -> Int[np.ndarray, "batch pos"]:
    """Token rows as compact int8. `tokenize` gives the same rows as a tensor."""
    valid = checked(strings)
    text = np.array(valid, dtype=f"S{MAX_LENGTH}").view(np.uint8).reshape(len(valid), MAX_LENGTH)
    tokens = np.full((len(valid), N_CTX), PAD, np.int8)
    tokens[:, 0] = BOS
    tokens[:, 1:-1] = _TOKEN_OF_BYTE[text]
    tokens[np.arange(len(valid)), np.count_nonzero(text, axis=1) + 1] = EOS
    return tokens


def eos_positions(tokens: Int[np.ndarray, "*batch pos"]) -> Int[np.ndarray, "*batch"]:
    """Where each row's class is read."""
    return np.argmax(tokens == EOS, axis=-1)


def token_labels(string: str) -> list[str]:
    """The unpadded tokens of a string, for display."""
    return [TOKEN_NAMES[BOS], *string, TOKEN_NAMES[EOS]]
