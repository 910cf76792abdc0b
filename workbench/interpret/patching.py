"""Activation patching: run one string with some activations taken from another."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.data.batch import Batch
from workbench.data.classes import chosen_class
from workbench.data.examples import Example
from workbench.data.outputs import Outputs, margins_of
from workbench.data.tokens import Alphabet
from workbench.errors import WorkbenchError
from workbench.interpret.attention import Finished
from workbench.interpret.hooks import Hook, attached
from workbench.interpret.intervention import Intervention, suspended
from workbench.interpret.passes import batch_size, batches, eos_only, run, score_checks
from workbench.interpret.predictions import outputs, outputs_from
from workbench.interpret.sites import PER_HEAD, Row, as_positions, by_position, locate, with_rows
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
        name, head_slice = locate(model, self.component, self.layer, self.head)
        if isinstance(self.source, dict):
            replacement_for = _from_own_source(model, self.source, name)
        else:
            replacement_for = _from_one_source(model, self.source, name)

        def edit(activation: torch.Tensor, rows: list[Row]) -> None:
            for row in rows:
                new = replacement_for(row)
                old = activation[row.index, row.span]  # A view, so it can be written to.
                if self.component == "pattern":
                    old = old[..., row.span]  # Its keys are padded too.
                offsets = row.offsets(self.positions)
                # The stream has no heads. There the slice is `:`, and takes all of `d_model`.
                old[offsets, head_slice] = new[offsets, head_slice].to(old)

        return with_rows(model, name, edit)


def _from_one_source(
    model: HookedModel, source: Example, name: str
) -> Callable[[Row], torch.Tensor]:
    """Run the source now, and return a function that gives its activation to rows of its length."""
    alphabet = task_of(model).alphabet
    (source_text,) = alphabet.checked([source])
    (activation,) = _activations(model, [source_text], name)
    n_marks = len(alphabet.opening) + len(alphabet.closing)

    def replacement_for(row: Row) -> torch.Tensor:
        if len(row.tokens) != len(activation):
            raise _length_error(
                alphabet,
                source=source_text,
                source_length=len(activation) - n_marks,
                target=row.string,
                target_length=len(row.tokens) - n_marks,
            )
        return activation

    return replacement_for


def _from_own_source(
    model: HookedModel, source_of: dict[Example, Example], name: str
) -> Callable[[Row], torch.Tensor]:
    """Run the sources now, and return a function from a row to its own source's activation."""
    alphabet = task_of(model).alphabet
    for target, source in source_of.items():
        _require_same_length(alphabet, source, target)
    activations = _activations(model, list(source_of.values()), name)
    by_string = dict(zip(map(alphabet.tidy, source_of), activations, strict=True))
    # A pass on bare tokens may have lost a string's letter case, so tokens are a second key.
    padded_rows = alphabet.encode(source_of).tolist()
    by_tokens: dict[tuple[int, ...], list[torch.Tensor]] = {}
    for tokens, activation in zip(padded_rows, activations, strict=True):
        by_tokens.setdefault(tuple(tokens[: len(activation)]), []).append(activation)

    def replacement_for(row: Row) -> torch.Tensor:
        if row.string in by_string:
            return by_string[row.string]
        if row.tokens not in by_tokens:
            raise WorkbenchError(f"The patch has no source for {row.string[:60]!r}.")
        activation, *others = by_tokens[row.tokens]
        if not all(torch.equal(activation, other) for other in others):
            raise WorkbenchError(
                f"Several of the patch's targets have the tokens of {row.string[:60]!r}, and their "
                "sources differ."
            )
        return activation

    return replacement_for


def _length_error(
    alphabet: Alphabet, source: Example, source_length: int, target: Example, target_length: int
) -> WorkbenchError:
    return WorkbenchError(
        f"A patch needs strings of one length, but the source {source[:60]!r} has "
        f"{source_length} {alphabet.unit}s and {target[:60]!r} has {target_length}."
    )


def _require_same_length(alphabet: Alphabet, source: object, target: object) -> None:
    source_text, target_text = alphabet.checked([source, target])
    source_length = len(alphabet.split(source_text))
    target_length = len(alphabet.split(target_text))
    if source_length != target_length:
        raise _length_error(alphabet, source_text, source_length, target_text, target_length)


@torch.no_grad()
def _activations(model: HookedModel, strings: list[Example], name: str) -> list[torch.Tensor]:
    """Each string's activation at a hook point, as `[pos, ...]`, with no `Patch` in force."""
    by_row: dict[int, torch.Tensor] = {}
    seen: list[torch.Tensor] = []  # It holds one batch's activation, until its pass has ended.

    def read(activation: torch.Tensor, hook: object) -> None:
        seen.append(by_position(name, activation).clone())
        raise Finished

    with suspended(Patch), attached(model, [(name, read), *score_checks(model)]):
        for rows, batch in batches(model, strings):
            with suppress(Finished):
                run(model, batch)
            by_row.update(zip(rows.tolist(), seen.pop(), strict=True))
    return [by_row[row] for row in range(len(strings))]


def _patched_outputs(
    model: HookedModel, source: Any, target: Batch, name: str, n_heads: int | None
) -> list[Outputs]:
    """The target's outputs with each place of a hook point patched in turn.

    A place is a head and a position, and the places are ordered by head first. A pass holds many
    copies of the target, and patches another place in each. The list has an entry for each pass.
    `n_heads` is None for a hook point without heads.
    """
    (source_activation,) = _activations(model, [source], name)
    n_positions = target.ids.shape[1]
    all_places = torch.cartesian_prod(torch.arange(n_heads or 1), torch.arange(n_positions))

    def patch(places: torch.Tensor, activation: torch.Tensor, hook: object) -> torch.Tensor:
        heads, positions = places.T
        index = (positions,) if n_heads is None else (positions, heads)
        activation = activation.clone()
        view = by_position(name, activation)
        view[torch.arange(len(places)), *index] = source_activation[index]
        return activation

    results = []
    for places in all_places.split(batch_size(model, n_positions)):
        copies = target.take([0] * len(places))
        # `eos_only` looks at the model's present hooks, so the patch is attached before its call.
        with (
            attached(model, [(name, partial(patch, places))], first=True),
            attached(model, score_checks(model) + eos_only(model)),
        ):
            results.append(outputs_from(model, run(model, copies)))
    return results


@torch.no_grad()
def patching_map(
    model: object, source: object, target: object, component: object = "z", of: object = None
) -> pd.DataFrame:
    """Run `target` with one place at a time patched from `source`: every layer, head and position.

    A row per place, with `layer`, `head` (for a component that has heads), `position`, the two
    strings' tokens there, the patched `margin`, its `change` from the target's, and `recovered`:
    that change as a share of the way to the source's margin, or NaN if the two margins are equal.
    With more than two classes, `of` names the class whose margin is meant.
    """
    transformer = require_transformer(model, "Patching")
    task = task_of(model)
    alphabet = task.alphabet
    _require_same_length(alphabet, source, target)
    source, target = alphabet.checked([source, target])
    has_heads = isinstance(component, str) and component in PER_HEAD
    n_layers = transformer.cfg.n_layers
    n_heads = transformer.cfg.n_heads if has_heads else None
    # Asking for one head makes `locate` refuse keys and values that several heads share.
    some_head = 0 if has_heads else None
    names = [locate(transformer, component, layer, some_head)[0] for layer in range(n_layers)]
    of_class = chosen_class(of, task.classes)

    intact = outputs(transformer, [source, target])
    source_margin, target_margin = margins_of(intact, of_class).tolist()
    ((_, target_batch),) = batches(transformer, [target])
    patched = []
    for name in names:
        patched += _patched_outputs(transformer, source, target_batch, name, n_heads)

    shape = n_layers, n_heads or 1, target_batch.ids.shape[1]
    layer, head, position = np.indices(shape).reshape(3, -1)
    table = pd.DataFrame({"layer": layer, "head": head, "position": position}).assign(
        component=str(component),
        source_token=np.array(alphabet.token_labels(source), object)[position],
        target_token=np.array(alphabet.token_labels(target), object)[position],
        margin=margins_of(np.concatenate(patched), of_class).astype(float),
    )
    table["change"] = table["margin"] - target_margin
    gap = source_margin - target_margin
    table["recovered"] = table["change"] / gap if gap else np.nan
    return table if has_heads else table.drop(columns="head")
