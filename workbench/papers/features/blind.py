"""The authors' attention statistics, which know nothing of nesting: 24 per head, 144 per model."""

from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch.nn import functional
from transformer_lens import HookedTransformer

from workbench.interpret.attention import visit_patterns
from workbench.interpret.passes import batches
from workbench.models.usable import device_of
from workbench.papers.features.probes import CLOSE, OPEN

_BINS = 10


def head_statistics(
    pattern: Float[torch.Tensor, "batch head pos pos"], tokens: Int[torch.Tensor, "batch pos"]
) -> dict[str, Float[torch.Tensor, "batch head"]]:
    """For unpadded strings of one length. Means over queries leave out BOS, which has no choice."""
    size, eos = pattern.shape[-1], pattern[:, :, -1]
    places = torch.arange(size, device=pattern.device)
    entropy = torch.special.entr(pattern[:, :, 1:]).sum(-1) / (places[1:] + 1).log()
    bins = places[: size - 2] * _BINS // max(size - 2, 1)
    binned = eos[..., 1:-1] @ functional.one_hot(bins, _BINS).to(eos.dtype)
    return {
        "eos_entropy": entropy[..., -1],
        "eos_largest": eos.amax(-1),
        "eos_centre": (eos * places).sum(-1) / (size - 1),
        "eos_on_bos": eos[..., 0],
        "eos_on_eos": eos[..., -1],
        "eos_on_open": (eos * (tokens == OPEN)[:, None]).sum(-1),
        "eos_on_close": (eos * (tokens == CLOSE)[:, None]).sum(-1),
        "eos_on_first": eos[..., 1],
        "eos_on_last": eos[..., -2],
        **{f"eos_bin_{n}": binned[..., n] for n in range(_BINS)},
        "entropy": entropy.mean(-1),
        "on_self": pattern.diagonal(0, -2, -1)[..., 1:].mean(-1),
        "on_previous": pattern.diagonal(-1, -2, -1).mean(-1),
        "on_bos": pattern[:, :, 1:, 0].mean(-1),
    }


def blind_features(model: HookedTransformer, strings: list[str]) -> dict[str, float]:
    """Each statistic's max, mean and min, over all heads and over the last layer's."""
    shape = len(strings), model.cfg.n_layers, model.cfg.n_heads
    values: dict[str, np.ndarray] = {}

    def keep(rows: np.ndarray, tokens: torch.Tensor, layer: int, pattern: torch.Tensor) -> None:
        for name, statistic in head_statistics(pattern, tokens).items():
            values.setdefault(name, np.zeros(shape))[rows, layer] = statistic.cpu().numpy()

    for rows, batch in batches(model, strings):
        tokens = torch.tensor(batch.ids, device=device_of(model)).long()
        visit_patterns(model, batch, partial(keep, rows, tokens))
    per_head = {name: array.mean(0) for name, array in values.items()}
    per_head["eos_entropy_spread"] = values["eos_entropy"].std(0)
    return {
        f"{name}.{scope}.{summary}": float(getattr(heads, summary)())
        for name, array in per_head.items()
        for scope, heads in (("all", array), ("last", array[-1]))
        for summary in ("max", "mean", "min")
    }
