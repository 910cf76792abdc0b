"""What every pass shares: batches without padding, and checks on what comes out."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Int
from transformer_lens import HookedTransformer

from workbench.data.tokens import eos_positions
from workbench.interpret.hooks import Hook, attached
from workbench.models.usable import WHOLE_MODEL, finite, hooked_parts

__all__ = ["BATCH", "Hook", "attached", "by_length", "eos_only", "pattern_hook_name"]

BATCH = 128
"""Strings per pass. Small enough for the activations to stay in the processor's cache."""


def batch_size(positions: int) -> int:
    """`BATCH`, or fewer where long strings would make the patterns large."""
    return max(1, min(BATCH, 2**22 // positions**2))


def by_length(
    tokens: Int[np.ndarray, "batch pos"], device: torch.device
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Row numbers and tokens of batches of one length each, cut off after EOS.

    Attention is causal, so dropping the padding changes nothing at or before EOS.
    """
    ends = eos_positions(tokens)
    for end in np.unique(ends):
        rows = np.flatnonzero(ends == end)
        for part in np.array_split(rows, -(-len(rows) // batch_size(int(end) + 1))):
            yield part, torch.from_numpy(tokens[part, : end + 1]).long().to(device)


def pattern_hook_name(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_pattern"


def score_checks(model: HookedTransformer) -> list[tuple[str, Hook]]:
    """Hooks that refuse a NaN attention score, which TransformerLens would turn into weight 0."""

    def check(scores: torch.Tensor, hook: object) -> None:
        finite(scores.amax().clamp(min=0), "attention scores")  # A masked score is minus infinity.

    return [(f"blocks.{n}.attn.hook_attn_scores", check) for n in range(model.cfg.n_layers)]


def eos_only(model: HookedTransformer) -> list[tuple[str, Hook]]:
    """A hook that drops all but the last position once attention is over, which saves the last
    MLP. It is left out if anyone else hooks a later point and so expects every position."""
    block = f"blocks.{model.cfg.n_layers - 1}"
    if f"{block}.hook_resid_mid" not in model.hook_dict:
        return []
    earlier = [f"{block}.{part}" for part in ("ln1", "attn", "hook_attn", "hook_resid_pre")]
    earlier += [f"blocks.{layer}." for layer in range(model.cfg.n_layers - 1)]
    earlier += ["embed", "pos_embed", "hook_embed", "hook_pos_embed"]
    earlier += [WHOLE_MODEL] * (not model._forward_hooks)  # Its other hooks see only the input.
    if not all(name.startswith(tuple(earlier)) for name in hooked_parts(model)):
        return []
    return [(f"{block}.hook_resid_mid", lambda resid, hook: resid[:, -1:])]
