"""What every pass shares: batches without padding, and checks on what comes out."""

import math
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
"""The most values in a pass's residual stream. That is 2,048 tokens of GPT-2 or BERT."""
_WEIGHTS_PER_HEAD = 2**22
"""The most weights in one head's patterns, which grow with the square of the length."""
_RESULTS_PER_PASS = 2**26
"""The most values under `use_attn_result`, which holds `d_model` squared for each token."""

running_batch: ContextVar[Batch | None] = ContextVar("running_batch", default=None)
"""The batch inside a `running` block, and otherwise None. It tells a hook the pass's strings."""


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
    """Batches of one length each, and so without padding, with their strings' indices."""
    whole = task_of(model).alphabet.batch(strings)
    for rows in whole.rows_by_length():
        size = batch_size(model, int(whole.lengths[rows[0]]))
        n_batches = math.ceil(len(rows) / size)
        for part in np.array_split(rows, n_batches):
            yield part, whole.take(part).trimmed()


@contextmanager
def running(batch: Batch) -> Iterator[None]:
    """Inside the block, hooks can read this batch from `running_batch`."""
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
    """Hooks that refuse two faults which would otherwise give finite, wrong outputs.

    TransformerLens turns a NaN attention score into a weight of 0. And the last norm turns a
    residual stream into 0 if it is so large that its scale overflows.
    """

    def check(values: torch.Tensor, hook: object) -> None:
        what = "attention scores" if values.ndim == 4 else "activations"
        # The maximum shows any NaN or plus infinity. Minus infinity is only a masked score.
        finite(values.amax().clamp(min=0), what)

    names = [f"blocks.{n}.attn.hook_attn_scores" for n in range(model.cfg.n_layers)]
    return [(name, check) for name in (*names, "ln_final.hook_scale") if name in model.hook_dict]


def _last_position(resid: torch.Tensor, hook: object) -> torch.Tensor:
    return resid[:, -1:]


def eos_only(model: HookedModel) -> list[tuple[str, Hook]]:
    """A hook that saves time by dropping all but the last position, once attention is over.

    The model's present hooks expect every position, so the new hook must run after them all. It
    goes before the last MLP if it can, or else after that MLP, where it still saves most of the
    unembedding. If neither place will do, or for an encoder, the list is empty. The hook suits only
    batches without padding, where EOS is last.
    """
    if task_of(model).alphabet.readout != "last":
        return []
    last_layer = model.cfg.n_layers - 1
    block = f"blocks.{last_layer}"

    # The beginnings of the names of the modules that run before each of the two points.
    before_mid = ["embed", "pos_embed", "hook_embed", "hook_pos_embed"]
    before_mid += [f"blocks.{layer}." for layer in range(last_layer)]
    before_mid += [f"{block}.{part}" for part in ("ln1", "attn", "hook_attn", "hook_resid_pre")]
    if not model._forward_hooks:  # Then any hook on the model itself is a pre-hook.
        before_mid.append(WHOLE_MODEL)
    mlp_parts = "hook_resid_mid", "ln2", "mlp", "hook_mlp"
    before_post = before_mid + [f"{block}.{part}" for part in mlp_parts]

    hooked = hooked_parts(model)
    candidates = {f"{block}.hook_resid_mid": before_mid, f"{block}.hook_resid_post": before_post}
    for point, earlier_prefixes in candidates.items():
        follows_all_hooks = all(name.startswith(tuple(earlier_prefixes)) for name in hooked)
        if point in model.hook_dict and follows_all_hooks:
            return [(point, _last_position)]
    return []
