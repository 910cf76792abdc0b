"""The one place where we step into a transformers encoder: the function by which it attends."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from workbench.models.families import ENCODERS, Family

Heads = Float[Tensor, "batch head pos d_head"]
Visible = Bool[Tensor, "batch 1 query key"]
Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], Tensor]
"""From queries, keys, values, which keys each query may see, and the scale of the scores, to each
head's output. No mask means that every key is seen."""
_NAME = "workbench"


def _attend(
    module: nn.Module,
    query: Heads,
    key: Heads,
    value: Heads,
    attention_mask: Tensor | None,
    scaling: float,
    **_: Any,
) -> tuple[Float[Tensor, "batch pos head d_head"], None]:
    """What transformers calls to attend. It uses the function that `attend_with` set, if any.

    The None in the result stands where transformers allows the attention weights.
    """
    visible = attention_mask
    if visible is not None:
        # A padding query beyond a sliding window's reach sees no key, which would give NaN. So
        # such a query is shown every key.
        sees_nothing = ~visible.any(dim=-1, keepdim=True)
        visible = visible | sees_nothing
    attend = vars(module).get("attend")
    if attend is None:
        mixed = scaled_dot_product_attention(query, key, value, visible, scale=scaling)
    else:
        mixed = attend(query, key, value, visible, scaling)
    return mixed.transpose(1, 2), None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, sdpa_mask)  # Without this, padding is attended to.


def family_of(classifier: Any) -> Family:
    return ENCODERS[classifier.config.model_type]


def layers_of(classifier: Any) -> Any:
    return classifier.base_model.get_submodule(family_of(classifier).layers)


def open_attention(classifier: Any) -> None:
    """From now on the classifier attends through this module, with the same results."""
    classifier.config._attn_implementation = _NAME


def attend_with(classifier: Any, layer: nn.Module, attend: Attend | None) -> None:
    """Have one layer attend by this function; or with None, in the usual way.

    This takes effect only in a classifier that has been through `open_attention`.
    """
    vars(layer.get_submodule(family_of(classifier).attention))["attend"] = attend


def masked_scores(
    query: Tensor, key: Heads, visible: Tensor | None, scaling: float
) -> Float[Tensor, "batch head query key"]:
    """Attention scores. As in TransformerLens, a key that cannot be seen scores minus infinity."""
    scores = query @ key.transpose(2, 3) * scaling
    return scores if visible is None else scores.masked_fill(~visible, -torch.inf)
