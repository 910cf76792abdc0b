"""Where a model gives its answer."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import nn

from workbench.data.batch import Batch
from workbench.data.tokens import BOS, EOS, PAD, Alphabet
from workbench.errors import WorkbenchError
from workbench.models.encoder import HookedEncoder, inputs_of
from workbench.models.lstm import LSTMClassifier
from workbench.models.usable import device_of, task_of
from workbench.tasks.lookup import TaskLike, find_task


def _n_leading(token: int, tokens: Iterable[int]) -> int:
    """How many times `token` stands at the start."""
    return len(list(takewhile(lambda other: other == token, tokens)))


def row_span(row: Sequence[int], alphabet: Alphabet) -> slice | None:
    """Where a string lies, with its frame, in a row that may be padded on either side.

    The result is None unless the row holds one whole string. A pretrained model's frame may be made
    of the padding token, so the span is found from the text outwards.
    """
    opening = alphabet.opening
    closing = alphabet.closing
    unpadded = [place for place, token in enumerate(row) if token != alphabet.pad]
    if unpadded:
        start = unpadded[0]
        stop = unpadded[-1] + 1
    else:  # An empty text, in a frame that looks like padding.
        start = stop = len(opening)
    # Take in the outer marks of the frame that are the padding token, and so were skipped.
    start -= _n_leading(alphabet.pad, opening)
    stop += _n_leading(alphabet.pad, reversed(closing))

    text = row[start + len(opening) : stop - len(closing)]
    if not alphabet.from_hub and not {BOS, PAD, EOS}.isdisjoint(text):
        return None
    is_whole = 0 <= start < stop and tuple(row[start:stop]) == (*opening, *text, *closing)
    return slice(start, stop) if is_whole else None


def _answer_mask(
    tokens: Int[torch.Tensor, "batch pos"], alphabet: Alphabet | None
) -> Bool[torch.Tensor, "batch pos"]:
    """True wherever a row's answer is read. A row that is not whole may have no True, or several.

    Without an alphabet, the tokens are taken for those of a model trained from scratch.
    """
    if alphabet is None or not alphabet.from_hub:
        return tokens == EOS
    is_answer = torch.zeros_like(tokens, dtype=torch.bool)
    for index, row in enumerate(tokens.tolist()):
        span = row_span(row, alphabet)
        if span is not None:
            position = span.start if alphabet.readout == "first" else span.stop - 1
            is_answer[index, position] = True
    return is_answer


def at_eos(
    values: Shaped[torch.Tensor, "..."],
    tokens: Int[torch.Tensor, "..."],
    task: TaskLike | None = None,
) -> Shaped[torch.Tensor, "..."]:
    """Each row's logits or activations at its EOS, where the class is read.

    In a padded batch `values[:, -1]` is at a PAD token, and means nothing.

    Args:
        values: `[batch, pos, ...]`. The result is `[batch, ...]`, and keeps its gradient.
        tokens: `[batch, pos]`, padded on either side.
        task: `model.task`. Only a pretrained model needs it, since its tokens are not ours. For
            an encoder, the result is then at its first token, or wherever else it answers.
    """
    if not isinstance(values, torch.Tensor) or not isinstance(tokens, torch.Tensor):
        kinds = f"{type(values).__name__} and {type(tokens).__name__}"
        raise WorkbenchError(f"at_eos needs two tensors, values and tokens, not {kinds}.")
    if tokens.ndim != 2 or values.shape[:2] != tokens.shape:
        raise WorkbenchError(
            f"at_eos needs values [batch, pos, ...] and tokens [batch, pos], but got "
            f"{list(values.shape)} and {list(tokens.shape)}. For an attention pattern, pass "
            "pattern.transpose(1, 2)."
        )
    alphabet = None if task is None else find_task(task).alphabet
    if alphabet and alphabet.readout == "mean":
        is_real = (tokens != alphabet.pad).to(values.device)
        return torch.stack([row[real].mean(0) for row, real in zip(values, is_real, strict=True)])
    is_answer = _answer_mask(tokens, alphabet)
    is_faulty = is_answer.sum(1) != 1
    if is_faulty.any():
        row = int(is_faulty.nonzero()[0])
        raise WorkbenchError(
            f"Row {row} of the tokens has {int(is_answer[row].sum())} EOS, not one. "
            "For a pretrained model, pass task=model.task."
        )
    return values[is_answer.to(values.device)]


def class_logits(
    model: nn.Module, tokens: Int[torch.Tensor, "batch pos"]
) -> Float[torch.Tensor, "batch classes"]:
    """The classes' logits. A decoder's are read at EOS; an LSTM or an encoder gives only these."""
    logits: torch.Tensor = model(tokens)
    if isinstance(model, LSTMClassifier | HookedEncoder):
        return logits
    if getattr(model, "task", None) is None:
        return at_eos(logits, tokens)
    task = task_of(model)
    return at_eos(logits, tokens, task)[:, : len(task.classes)]


def batch_logits(model: nn.Module, batch: Batch) -> Float[torch.Tensor, "batch logits"]:
    """The logits where the model answers. A decoder may have more of them than classes."""
    device = device_of(model)
    logits: torch.Tensor
    if isinstance(model, LSTMClassifier):  # It reads its padding too.
        logits = model(torch.tensor(batch.ids, device=device).long())
        return logits
    inputs = inputs_of(batch.trimmed(), device)
    if isinstance(model, HookedEncoder):
        logits = model(**inputs)
        return logits
    # A decoder needs no mask, since no token sees the padding after it. Each answer's position is
    # counted from the end, as -1 in the longest rows, since a hook may keep only the last position.
    from_end = torch.tensor(batch.lengths - batch.lengths.max() - 1, device=device)
    logits = model(inputs["input_ids"])
    return logits[torch.arange(len(batch), device=device), from_end]
