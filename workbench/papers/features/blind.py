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

_N_BINS = 10
"""A string's brackets are divided by position into this many equal parts."""


def head_statistics(
    pattern: Float[torch.Tensor, "batch head pos pos"], tokens: Int[torch.Tensor, "batch pos"]
) -> dict[str, Float[torch.Tensor, "batch head"]]:
    """Each head's statistics, on unpadded strings of one length.

    Statistics named `eos_` are of the attention from EOS. The others are means over queries, which
    leave out BOS, since it can attend only to itself.
    """
    n_positions = pattern.shape[-1]
    positions = torch.arange(n_positions, device=pattern.device)
    from_eos = pattern[:, :, -1]
    # Each query's entropy is a share of the most that its number of keys allows.
    entropy = torch.special.entr(pattern[:, :, 1:]).sum(-1) / (positions[1:] + 1).log()
    n_brackets = n_positions - 2  # All but BOS and EOS.
    bins = positions[:n_brackets] * _N_BINS // max(n_brackets, 1)
    binned = from_eos[..., 1:-1] @ functional.one_hot(bins, _N_BINS).to(from_eos.dtype)
    return {
        "eos_entropy": entropy[..., -1],
        "eos_largest": from_eos.amax(-1),
        "eos_centre": (from_eos * positions).sum(-1) / (n_positions - 1),
        "eos_on_bos": from_eos[..., 0],
        "eos_on_eos": from_eos[..., -1],
        "eos_on_open": (from_eos * (tokens == OPEN)[:, None]).sum(-1),
        "eos_on_close": (from_eos * (tokens == CLOSE)[:, None]).sum(-1),
        "eos_on_first": from_eos[..., 1],
        "eos_on_last": from_eos[..., -2],
        **{f"eos_bin_{number}": binned[..., number] for number in range(_N_BINS)},
        "entropy": entropy.mean(-1),
        "on_self": pattern.diagonal(offset=0, dim1=-2, dim2=-1)[..., 1:].mean(-1),
        "on_previous": pattern.diagonal(offset=-1, dim1=-2, dim2=-1).mean(-1),
        "on_bos": pattern[:, :, 1:, 0].mean(-1),
    }


def blind_features(model: HookedTransformer, strings: list[str]) -> dict[str, float]:
    """Each statistic's max, mean and min, over all heads and over the last layer's heads.

    A head's statistic is its mean over the strings. One more, `eos_entropy_spread`, is the standard
    deviation over the strings.
    """
    shape = len(strings), model.cfg.n_layers, model.cfg.n_heads
    per_string: dict[str, np.ndarray] = {}

    def keep(rows: np.ndarray, tokens: torch.Tensor, layer: int, pattern: torch.Tensor) -> None:
        for name, statistic in head_statistics(pattern, tokens).items():
            per_string.setdefault(name, np.zeros(shape))[rows, layer] = statistic.cpu().numpy()

    for rows, batch in batches(model, strings):  # A batch has one length, and so no padding.
        tokens = torch.tensor(batch.ids, device=device_of(model)).long()
        visit_patterns(model, batch, partial(keep, rows, tokens))
    per_head = {name: values.mean(0) for name, values in per_string.items()}
    per_head["eos_entropy_spread"] = per_string["eos_entropy"].std(0)

    features = {}
    for name, by_layer_and_head in per_head.items():
        for scope, values in ("all", by_layer_and_head), ("last", by_layer_and_head[-1]):
            features[f"{name}.{scope}.max"] = float(values.max())
            features[f"{name}.{scope}.mean"] = float(values.mean())
            features[f"{name}.{scope}.min"] = float(values.min())
    return features
