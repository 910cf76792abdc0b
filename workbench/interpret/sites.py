"""Where an intervention acts: a component, a layer, perhaps a head, and positions."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from transformer_lens import HookedTransformer

from workbench.data.tokens import BOS, EOS, PAD, SPECIAL_TOKENS, Alphabet
from workbench.errors import WorkbenchError
from workbench.interpret.hooks import TOKENS, Hook

STREAM = ("resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post")
PER_HEAD = ("q", "k", "v", "pattern", "z")


def checked_index(value: Any, count: int, what: str) -> int:
    """A layer or a head of a model that has `count` of them."""
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < count:
        raise WorkbenchError(f"No {what} {value!r}: this model has {count}, counted from 0.")
    return operator.index(value)


def as_positions(positions: Any) -> tuple[int, ...] | None:
    if positions is None:
        return None
    items = positions.tolist() if hasattr(positions, "tolist") else positions
    items = list(items) if isinstance(items, Iterable) else [items]
    if any(isinstance(item, bool) or not hasattr(item, "__index__") for item in items):
        raise WorkbenchError(
            f"positions must be whole numbers, with BOS at 0 and EOS at -1, not {positions!r}."
        )
    return tuple(map(operator.index, items))


@dataclass(frozen=True)
class Row:
    """One string of a pass: its tokens from BOS to EOS, and where they start."""

    index: int
    start: int
    tokens: tuple[int, ...]

    def string(self, alphabet: Alphabet) -> str:
        return alphabet.join(alphabet.symbols[t - len(SPECIAL_TOKENS)] for t in self.tokens[1:-1])

    def offsets(self, positions: tuple[int, ...] | None) -> list[int]:
        """Positions counted from BOS. None means all."""
        size = len(self.tokens)
        for position in positions or ():
            if not -size <= position < size:
                raise WorkbenchError(
                    f"No position {position} in a string of {size - 2} symbols: BOS is 0, and EOS "
                    f"is {size - 1} or -1."
                )
        return list(range(size)) if positions is None else sorted({p % size for p in positions})


def _row(index: int, tokens: list[int]) -> Row | None:
    if tokens.count(BOS) != 1 or tokens.count(EOS) != 1:
        return None
    span = tuple(tokens[tokens.index(BOS) : tokens.index(EOS) + 1])
    return Row(index, tokens.index(BOS), span) if span and PAD not in span else None


def with_rows(
    name: str, edit: Callable[[torch.Tensor, list[Row]], object]
) -> list[tuple[str, Hook]]:
    """Hooks that let `edit` change a copy of an activation, given as `[batch, pos, ...]`, knowing
    where each string lies. So a position means the same however a batch is padded."""
    seen: list[torch.Tensor] = []

    def watch(tokens: torch.Tensor, hook: object) -> None:
        seen[:] = [tokens]

    def apply(activation: torch.Tensor, hook: object) -> torch.Tensor:
        activation = activation.clone()
        view = by_position(name, activation)
        tokens = seen.pop().tolist() if seen else []
        rows = [_row(index, row) for index, row in enumerate(tokens) if len(row) == view.shape[1]]
        if len(whole := list(filter(None, rows))) != len(view):
            raise WorkbenchError(
                f"The intervention at {name} finds its positions from the tokens, so it needs a "
                "pass on whole rows of BOS, symbols and EOS, without start_at_layer."
            )
        edit(view, whole)
        return activation

    return [(TOKENS, watch), (name, apply)]


def by_position(name: str, activation: torch.Tensor) -> torch.Tensor:
    """A view with positions second and any heads third. A pattern's positions are its queries."""
    return activation.transpose(1, 2) if name.endswith("pattern") else activation


def locate(
    model: HookedTransformer, component: Any, layer: Any, head: Any = None
) -> tuple[str, slice]:
    """The hook point's name, and a slice for the third axis of `by_position`."""
    if component not in STREAM + PER_HEAD:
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
    return name, slice(head, head + 1)
