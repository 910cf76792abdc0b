"""Tokens as torch tensors. This is not in `data.tokens`, which must load without torch."""

from collections.abc import Iterable

import torch
from jaxtyping import Int64

from workbench.tasks.lookup import TaskLike, find_task


def tokenize(
    strings: Iterable[object], task: TaskLike | None = None
) -> Int64[torch.Tensor, "batch pos"]:
    """A row per string: BOS 0, the task's symbols counted from 3, EOS 2, and PAD 1 to the end.

    For a model's own task, pass `model.task`. A pretrained model's task gives that model's tokens,
    padded on the right to the longest string.
    """
    return torch.from_numpy(find_task(task).alphabet.encode(strings)).long()
