"""Where an intervention acts: a component, a layer, perhaps a head, and positions."""

import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.data.examples import Example
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import TOKENS, Hook
from workbench.interpret.passes import running_batch
from workbench.models.readout import row_span
from workbench.models.usable import HookedModel, task_of

STREAM = ("resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post")
PER_HEAD = ("q", "k", "v", "pattern", "z")


def as_index(value: Any) -> int:
    """The value as an int. Anything else raises `TypeError`, even a bool, which suggests a mask."""
    if isinstance(value, bool) or getattr(value, "dtype", None) is torch.bool:
        raise TypeError
    return operator.index(value)


def checked_index(value: Any, count: int, what: str) -> int:
    """The value as an index from 0 to `count - 1`. `what` is "layer" or "head", for the error."""
    with suppress(TypeError):
        index = as_index(value)
        if 0 <= index < count:
            return index
    raise WorkbenchError(
        f"No {what} {value!r}: this model has {count}, counted from 0. Give one whole number."
    )


def as_positions(positions: Any) -> tuple[int, ...] | None:
    """A user's `positions` argument, one or several, as a tuple. None, for all, stays None."""
    if positions is None:
        return None
    items = positions.tolist() if hasattr(positions, "tolist") else positions
    with suppress(TypeError):
        return tuple(map(as_index, items if isinstance(items, Iterable) else [items]))
    raise WorkbenchError(
        f"positions must be whole numbers, with BOS at 0 and EOS at -1, not {positions!r}."
    )


@dataclass(frozen=True)
class Row:
    """One string of a pass: its tokens from BOS to EOS, and where they start."""

    index: int
    """Its place in the batch."""
    start: int
    """The position of its first token, which is not 0 if it is padded on the left."""
    tokens: tuple[int, ...]
    alphabet: Alphabet
    written: Example | None = None
    """The text that the tokens were made from, if that is known."""

    @property
    def end(self) -> int:
        """The position of its last token."""
        return self.start + len(self.tokens) - 1

    @property
    def span(self) -> slice:
        return slice(self.start, self.end + 1)

    @property
    def answering(self) -> range:
        """The positions from which the model answers."""
        if self.alphabet.readout == "mean":
            return range(self.start, self.end + 1)
        position = self.start if self.alphabet.readout == "first" else self.end
        return range(position, position + 1)

    @property
    def _unframed(self) -> tuple[int, ...]:
        """Its tokens without BOS and EOS."""
        stop = len(self.tokens) - len(self.alphabet.closing)
        return self.tokens[len(self.alphabet.opening) : stop]

    @property
    def string(self) -> Any:
        """As it was written; or, in a pass on bare tokens, as they spell it."""
        return self.alphabet.decode(self._unframed) if self.written is None else self.written

    def offsets(self, positions: tuple[int, ...] | None) -> list[int]:
        """The positions counted from BOS, sorted, and with none negative. None means all."""
        size = len(self.tokens)
        if positions is None:
            return list(range(size))
        for position in positions:
            if not -size <= position < size:
                raise WorkbenchError(
                    f"No position {position} in a string of {len(self._unframed)} symbols: BOS is "
                    f"0, and EOS is {size - 1} or -1."
                )
        return sorted({position % size for position in positions})


def _rows(tokens: torch.Tensor, alphabet: Alphabet) -> list[Row]:
    """The rows of a pass, leaving out any that does not hold one whole string."""
    token_rows = list(map(tuple, tokens.tolist()))
    batch = running_batch.get()
    if batch is not None and batch.texts is not None and np.array_equal(batch.ids, token_rows):
        # This is a pass of our own: its batch is from `batches`, has no padding, and has its texts.
        texts = batch.texts
        return [
            Row(index, start=0, tokens=row, alphabet=alphabet, written=texts[index])
            for index, row in enumerate(token_rows)
        ]
    rows = []
    for index, row in enumerate(token_rows):
        span = row_span(row, alphabet)
        if span is not None:
            rows.append(Row(index, span.start, row[span], alphabet))
    return rows


def with_rows(
    model: HookedModel, name: str, edit: Callable[[torch.Tensor, list[Row]], object]
) -> list[tuple[str, Hook]]:
    """Hooks that let `edit` change the activation at `name`, knowing where each string lies.

    `edit` gets a copy of the activation as `[batch, pos, ...]`, to change in place, and a `Row` for
    each string, in the batch's order. So a position means the same however a batch is padded.
    """
    alphabet = task_of(model).alphabet
    seen: list[torch.Tensor] = []  # It holds the tokens, from the start of a pass until `name`.

    def watch(tokens: torch.Tensor, hook: object) -> None:
        seen[:] = [tokens]

    def apply(activation: torch.Tensor, hook: object) -> torch.Tensor:
        activation = activation.clone()
        view = by_position(name, activation)
        tokens = seen.pop() if seen else torch.empty(0)  # No tokens give no rows: refused below.
        rows = _rows(tokens, alphabet)
        if len(rows) != len(view) or tokens.shape != view.shape[:2]:
            raise WorkbenchError(
                f"The intervention at {name} finds its positions from the tokens, so it needs a "
                "pass on whole rows of BOS, symbols and EOS, without start_at_layer."
            )
        edit(view, rows)
        return activation

    return [(TOKENS, watch), (name, apply)]


def by_position(name: str, activation: torch.Tensor) -> torch.Tensor:
    """A view with positions second and any heads third. A pattern's positions are its queries."""
    return activation.transpose(1, 2) if name.endswith("pattern") else activation


def locate(model: HookedModel, component: Any, layer: Any, head: Any = None) -> tuple[str, slice]:
    """Check a site. Returns its hook point's name, and a slice of the third axis of `by_position`.

    That axis is the heads, or in the stream `d_model`. Without a `head`, the slice takes all of it.
    """
    if not isinstance(component, str) or component not in STREAM + PER_HEAD:
        raise WorkbenchError(
            f"Unknown component {component!r}: choose from {', '.join(STREAM + PER_HEAD)}."
        )
    block = f"blocks.{checked_index(layer, model.cfg.n_layers, 'layer')}"
    if component in STREAM:
        if head is not None:
            raise WorkbenchError(f"{component} has no heads: only {', '.join(PER_HEAD)} do.")
        name = f"{block}.hook_{component}"
        if name not in model.hook_dict or (model.cfg.attn_only and component == "mlp_out"):
            raise WorkbenchError(f"This model has no {component}.")
        return name, slice(None)
    name = f"{block}.attn.hook_{component}"
    if head is None:
        return name, slice(None)
    head = checked_index(head, model.cfg.n_heads, "head")
    cfg = model.cfg
    heads_per_group = cfg.n_heads // (cfg.n_key_value_heads or cfg.n_heads)
    if component in ("k", "v") and heads_per_group > 1 and not cfg.ungroup_grouped_query_attention:
        raise WorkbenchError(
            f"In this model {heads_per_group} heads share each {component}, so one head's cannot "
            "change alone. Give each a copy, which changes no output: "
            "model.set_ungroup_grouped_query_attention(True)."
        )
    return name, slice(head, head + 1)
