"""What every pass shares: batches without padding, and hooks that clean up only themselves."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from jaxtyping import Int
from transformer_lens import HookedTransformer

from workbench.data.tokens import eos_positions

Hook = Callable[..., torch.Tensor | None]
BATCH = 128
"""Strings per pass. Small enough for the activations to stay in the processor's cache."""


def by_length(
    tokens: Int[np.ndarray, "batch pos"], device: torch.device
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Row numbers and tokens of batches of one length each, cut off after EOS.

    Attention is causal, so dropping the padding changes nothing at or before EOS.
    """
    ends = eos_positions(tokens)
    for end in np.unique(ends):
        rows = np.flatnonzero(ends == end)
        for part in np.array_split(rows, -(-len(rows) // BATCH)):
            yield part, torch.from_numpy(tokens[part, : end + 1]).long().to(device)


@contextmanager
def attached(model: HookedTransformer, hooks: Iterable[tuple[str, Hook]]) -> Iterator[None]:
    """Attach hooks after any that are there, and on the way out remove exactly these.

    They are permanent in TransformerLens's sense, so that `model.reset_hooks()` inside a block
    cannot quietly end an ablation.
    """
    handles = []
    try:
        for name, hook in hooks:
            point = model.hook_dict[name]
            point.add_hook(hook, is_permanent=True)
            handles.append((point, point.fwd_hooks[-1]))
        yield
    finally:
        for point, handle in handles:
            handle.hook.remove()
            point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]


def pattern_hook_name(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_pattern"


def eos_only(model: HookedTransformer) -> list[tuple[str, Hook]]:
    """A hook that drops all but the last position once attention is over, which saves the last
    MLP. It is left out if anyone else hooks a later point and so expects every position."""
    name = f"blocks.{model.cfg.n_layers - 1}.hook_resid_mid"
    if name not in model.hook_dict:
        return []
    last = name.removesuffix("hook_resid_mid")
    later = tuple(last + part for part in ("ln2", "mlp", "hook_mlp", "hook_resid_post"))
    for other, point in model.hook_dict.items():
        if point.fwd_hooks and other.startswith((*later, "ln_final", "unembed")):
            return []
    return [(name, lambda resid, hook: resid[:, -1:])]
