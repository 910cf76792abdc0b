"""Tokens as torch tensors. Apart from `tokens` so that reading tables never imports torch."""

from collections.abc import Iterable

import torch
from jaxtyping import Int64

from workbench.data.tokens import encode


def tokenize(strings: Iterable[object]) -> Int64[torch.Tensor, "batch pos"]:
    """A row of 42 tokens per string: BOS 0, then `(` 3 and `)` 4, EOS 2, and PAD 1 to the end."""
    return torch.from_numpy(encode(strings)).long()
