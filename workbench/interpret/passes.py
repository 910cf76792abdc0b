"""What every pass shares: batches without padding, and checks on what comes out."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from jaxtyping import Int
from transformer_lens import HookedTransformer

from workbench.data.tokens import HUB_TOKEN_TYPE, as_strings, eos_positions
from workbench.interpret.hooks import Hook, attached
from workbench.models.usable import WHOLE_MODEL, device_of, finite, hooked_parts, task_of

__all__ = ["BATCH", "Hook", "attached", "by_length", "eos_only", "pattern_hook_name"]

BATCH = 128
"""Strings per pass. Small enough for the activations to stay in the processor's cache."""
PRETRAINED_TOKENS = 2_048
"""Tokens per pass of a pretrained model, whose layers are far wider."""


def batch_size(positions: int, pretrained: bool = False) -> int:
    """`BATCH`, or fewer where long strings or wide layers would make the activations large."""
    most = PRETRAINED_TOKENS // positions if pretrained else 2**22 // positions**2
    return max(1, min(BATCH, most))


def by_length(
    tokens: Int[np.ndarray, "batch pos"], device: torch.device
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Row numbers and tokens of batches of one length each, cut off after EOS.

    Attention is causal, so dropping the padding changes nothing at or before EOS.
    """
    ends = eos_positions(tokens)
    for end in np.unique(ends):
        rows = np.flatnonzero(ends == end)
        size = batch_size(int(end) + 1, tokens.dtype == HUB_TOKEN_TYPE)
        for part in np.array_split(rows, -(-len(rows) // size)):
            yield part, torch.from_numpy(tokens[part, : end + 1]).long().to(device)


def with_strings(tokens: torch.Tensor, strings: list[str]) -> torch.Tensor:
    """Unpadded tokens that tell interventions their strings, since tokens can lose the case."""
    vars(tokens)["strings"] = strings
    return tokens


def batches(
    model: HookedTransformer, strings: Iterable[object]
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """`by_length` for strings of the model's task."""
    alphabet = task_of(model).alphabet
    texts = as_strings(strings)
    texts = list(map(alphabet.tidy, texts)) if alphabet.words else texts
    for rows, batch in by_length(alphabet.encode(texts), device_of(model)):
        size = len(rows)
        if model.cfg.use_attn_result:  # TransformerLens then holds d_model squared for each token.
            size = max(1, 2**26 // (batch.shape[1] * model.cfg.d_model**2))
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield part, with_strings(batch[start : start + size], [texts[row] for row in part])


def pattern_hook_name(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_pattern"


def score_checks(model: HookedTransformer) -> list[tuple[str, Hook]]:
    """Hooks that refuse what would pass for a result: a NaN attention score, which TransformerLens
    turns into weight 0, and a stream so large that the last norm turns it into 0."""

    def check(values: torch.Tensor, hook: object) -> None:
        what = "attention scores" if values.ndim == 4 else "activations"
        finite(values.amax().clamp(min=0), what)  # A masked score is minus infinity.

    names = [f"blocks.{n}.attn.hook_attn_scores" for n in range(model.cfg.n_layers)]
    return [(name, check) for name in (*names, "ln_final.hook_scale") if name in model.hook_dict]


def eos_only(model: HookedTransformer) -> list[tuple[str, Hook]]:
    """A hook that drops all but the last position once attention is over, which saves the last
    MLP, or at least the unembedding. It comes after every point that anyone else hooks, since they
    expect every position."""
    block, hooked = f"blocks.{model.cfg.n_layers - 1}", hooked_parts(model)
    earlier = [f"blocks.{layer}." for layer in range(model.cfg.n_layers - 1)]
    earlier += ["embed", "pos_embed", "hook_embed", "hook_pos_embed"]
    earlier += [WHOLE_MODEL] * (not model._forward_hooks)  # Its other hooks see only the input.
    for point, before in (
        ("hook_resid_mid", ("ln1", "attn", "hook_attn", "hook_resid_pre")),
        ("hook_resid_post", ("hook_resid_mid", "ln2", "mlp", "hook_mlp")),
    ):
        earlier += [f"{block}.{part}" for part in before]
        clear = all(name.startswith(tuple(earlier)) for name in hooked)
        if clear and f"{block}.{point}" in model.hook_dict:
            return [(f"{block}.{point}", lambda resid, hook: resid[:, -1:])]
    return []
