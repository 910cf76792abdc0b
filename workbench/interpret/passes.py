"""What every pass shares: batches without padding, and checks on what comes out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from jaxtyping import Float, Int

from workbench.data.batch import Batch
from workbench.interpret.hooks import Hook
from workbench.models.readout import batch_logits
from workbench.models.usable import WHOLE_MODEL, HookedModel, finite, hooked_parts, task_of

BATCH = 128
"""Strings per pass. Small enough for the activations to stay in the processor's cache."""
_VALUES_PER_PASS = 2_048 * 768
"""In the residual stream of a wide model. That is 2,048 tokens of GPT-2 or BERT."""
_WEIGHTS_PER_HEAD = 2**22
"""In the attention patterns of a pass, which grow with the square of the length."""
_RESULTS_PER_PASS = 2**26
"""With `use_attn_result`, TransformerLens holds `d_model` squared values for each token."""

running_batch: ContextVar[Batch | None] = ContextVar("running_batch", default=None)
"""During a call of `run`, its batch. From it a hook learns which strings the pass is on."""


def batch_size(model: HookedModel, length: int) -> int:
    """`BATCH`, or fewer where long strings or wide layers would make the activations large."""
    d_model = model.cfg.d_model
    limits = [BATCH, _WEIGHTS_PER_HEAD // length**2, _VALUES_PER_PASS // (length * d_model)]
    if model.cfg.use_attn_result:
        limits.append(_RESULTS_PER_PASS // (length * d_model**2))
    return int(max(1, min(limits)))


def batches(
    model: HookedModel, strings: Iterable[object]
) -> Iterator[tuple[Int[np.ndarray, "_"], Batch]]:
    """The strings' numbers and their batch, for batches of one length each, without padding."""
    whole = task_of(model).alphabet.batch(strings)
    for rows in whole.rows_by_length():
        size = batch_size(model, int(whole.lengths[rows[0]]))
        for part in np.array_split(rows, -(-len(rows) // size)):
            yield part, whole.take(part).trimmed()


@contextmanager
def running(batch: Batch) -> Iterator[None]:
    token = running_batch.set(batch)
    try:
        yield
    finally:
        running_batch.reset(token)


def run(model: HookedModel, batch: Batch) -> Float[torch.Tensor, "batch logits"]:
    """One pass. It gives the logits where the model answers."""
    with running(batch):
        return batch_logits(model, batch)


def pattern_hook_name(layer: int) -> str:
    return f"blocks.{layer}.attn.hook_pattern"


def score_checks(model: HookedModel) -> list[tuple[str, Hook]]:
    """Hooks that refuse what would pass for a result: a NaN attention score, which TransformerLens
    turns into weight 0, and a stream so large that the last norm turns it into 0."""

    def check(values: torch.Tensor, hook: object) -> None:
        what = "attention scores" if values.ndim == 4 else "activations"
        finite(values.amax().clamp(min=0), what)  # A masked score is minus infinity.

    names = [f"blocks.{n}.attn.hook_attn_scores" for n in range(model.cfg.n_layers)]
    return [(name, check) for name in (*names, "ln_final.hook_scale") if name in model.hook_dict]


def eos_only(model: HookedModel) -> list[tuple[str, Hook]]:
    """A hook that drops all but the last position once attention is over, which saves the last
    MLP, or at least the unembedding. It comes after every point that anyone else hooks, since they
    expect every position. An encoder gets none."""
    if task_of(model).alphabet.readout != "last":
        return []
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
