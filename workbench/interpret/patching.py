"""Activation patching: run one string with some activations taken from another."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.data.classes import chosen_class
from workbench.data.examples import Example
from workbench.data.outputs import margins_of
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.interpret.attention import Finished
from workbench.interpret.hooks import Hook, attached
from workbench.interpret.intervention import Intervention, suspended
from workbench.interpret.passes import batch_size, batches, eos_only, run, score_checks
from workbench.interpret.predictions import outputs, outputs_from
from workbench.interpret.sites import STREAM, Row, as_positions, by_position, locate, with_rows
from workbench.models.usable import HookedModel, require_transformer, task_of


@dataclass(frozen=True, eq=False)
class Patch(Intervention):
    """Replace an activation by what it is on another string of the same length.

    Args:
        source: The string to take it from; or a dict from each string that will be run to its
            source. Sources are run as the block starts, under any enclosing intervention that is
            not itself a patch.
        component: `resid_pre`, `attn_out`, `resid_mid`, `mlp_out` or `resid_post`; or, by head,
            `q`, `k`, `v`, `pattern` or `z`.
        layer: Counted from 0.
        head: One head. By default all.
        positions: One or several, with BOS at 0 and EOS at -1. By default all.
    """

    source: Any
    component: Any
    layer: Any
    _: KW_ONLY
    head: Any = None
    positions: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", as_positions(self.positions))
        if isinstance(self.source, Mapping):
            object.__setattr__(self, "source", dict(self.source))
        elif not isinstance(self.source, str | tuple):
            raise WorkbenchError(
                "A patch's source is one string, or a dict from each string to its source, not "
                f"{type(self.source).__name__}."
            )

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        name, heads = locate(model, self.component, self.layer, self.head)
        alphabet, shared = task_of(model).alphabet, not isinstance(self.source, dict)
        pairs = {self.source: self.source} if shared else self.source
        for target, source in pairs.items():
            _check_lengths(alphabet, source, target)
        taken = _activations(model, list(pairs.values()), name)
        stored: dict[object, torch.Tensor] = dict(
            zip(map(alphabet.tidy, pairs), taken, strict=True)
        )
        for tokens, new in zip(alphabet.encode(pairs).tolist(), taken, strict=True):
            stored[tuple(tokens[: len(new)])] = new  # Bare tokens may have lost a string's case.

        def edit(activation: torch.Tensor, rows: list[Row]) -> None:
            for row in rows:
                target = row.string if row.string in stored else row.tokens
                if shared and len(row.tokens) != len(taken[0]):
                    _check_lengths(alphabet, self.source, row.string)
                if not shared and target not in stored:
                    raise WorkbenchError(f"The patch has no source for {row.string[:60]!r}.")
                new, offsets = taken[0] if shared else stored[target], row.offsets(self.positions)
                span = slice(row.start, row.start + len(row.tokens))
                old = activation[row.index, span]
                old = old[..., span] if self.component == "pattern" else old
                old[offsets, heads] = new[offsets, heads].to(old)

        return with_rows(model, name, edit)


def _check_lengths(alphabet: Alphabet, source: object, target: object) -> None:
    strings = alphabet.checked([source, target])
    a, b = (len(alphabet.split(string)) for string in strings)
    if a != b:
        raise WorkbenchError(
            f"A patch needs strings of one length, but the source {strings[0][:60]!r} has {a} "
            f"{alphabet.unit}s and {strings[1][:60]!r} has {b}."
        )


@torch.no_grad()
def _activations(model: HookedModel, strings: list[Example], name: str) -> list[torch.Tensor]:
    """Each string's `[pos, ...]` at a hook point."""
    found: dict[int, torch.Tensor] = {}
    seen: list[torch.Tensor] = []

    def read(activation: torch.Tensor, hook: object) -> None:
        seen.append(by_position(name, activation).clone())
        raise Finished

    with suspended(Patch), attached(model, [(name, read), *score_checks(model)]):
        for rows, batch in batches(model, strings):
            with suppress(Finished):
                run(model, batch)
            found.update(zip(rows.tolist(), seen.pop(), strict=True))
    return [found[row] for row in range(len(strings))]


@torch.no_grad()
def patching_map(
    model: object, source: object, target: object, component: object = "z", of: object = None
) -> pd.DataFrame:
    """Run `target` with one place at a time patched from `source`: every layer, head and position.

    A row per place, with `layer`, `head` (for a component that has heads), `position`, the two
    strings' tokens there, the patched `margin`, its `change` from the target's, and `recovered`:
    that change as a share of the way to the source's margin, or NaN if the two margins are equal.
    With more than two classes, `of` names the one whose margin is meant.
    """
    transformer = require_transformer(model, "Patching")
    alphabet, cfg = task_of(model).alphabet, transformer.cfg
    _check_lengths(alphabet, source, target)
    source, target = alphabet.checked([source, target])
    any_head = None if isinstance(component, str) and component in STREAM else 0
    names = [locate(transformer, component, layer, any_head)[0] for layer in range(cfg.n_layers)]
    chosen = chosen_class(of, task_of(model).classes)
    goal, start = margins_of(outputs(transformer, [source, target]), chosen).tolist()
    ((_, alone),) = batches(transformer, [target])
    size, n_heads = alone.ids.shape[1], 1 if component in STREAM else cfg.n_heads
    places = torch.cartesian_prod(torch.arange(n_heads), torch.arange(size))

    def patch(name: str, new: torch.Tensor, part: torch.Tensor, old: Any, hook: object) -> Any:
        head, position = part.T
        where = (position,) if component in STREAM else (position, head)
        old = old.clone()
        by_position(name, old)[torch.arange(len(part)), *where] = new[where]
        return old

    found = []
    for name in names:
        (new,) = _activations(transformer, [source], name)
        for part in places.split(batch_size(transformer, size)):
            batch = alone.take([0] * len(part))
            with (
                attached(transformer, [(name, partial(patch, name, new, part))], first=True),
                attached(transformer, score_checks(transformer) + eos_only(transformer)),
            ):
                found.append(outputs_from(transformer, run(transformer, batch)))

    layer, head, position = np.indices((cfg.n_layers, n_heads, size)).reshape(3, -1)
    table = pd.DataFrame({"layer": layer, "head": head, "position": position}).assign(
        component=str(component),
        source_token=np.array(alphabet.token_labels(source), object)[position],
        target_token=np.array(alphabet.token_labels(target), object)[position],
        margin=margins_of(np.concatenate(found), chosen).astype(float),
    )
    table["change"] = table["margin"] - start
    table["recovered"] = table["change"] / ((goal - start) or np.nan)
    return table.drop(columns="head") if component in STREAM else table
