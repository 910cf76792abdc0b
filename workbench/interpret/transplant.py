"""Transplants: a head or a layer computed with another model's weights."""

from collections import deque
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import torch
from transformer_lens import HookedTransformer

from workbench.errors import WorkbenchError
from workbench.interpret.hooks import Hook, Last
from workbench.interpret.intervention import Intervention
from workbench.interpret.sites import checked_index
from workbench.models.usable import HookedModel, require_alike, require_decoder

_FEATURES_THAT_GPT2_LACKS = (
    "gated_mlp",
    "num_experts",
    "n_key_value_heads",
    "use_qk_norm",
    "use_normalization_before_and_after",
)


@dataclass(frozen=True, eq=False)
class Transplant(Intervention):
    """Put a donor's head, or its whole layer, in the place of the model's own.

    The part reads the receiving model's residual stream through the donor's LayerNorm, so folding
    either model changes nothing. Only the donor's weights are used, not its hooks.

    Args:
        donor: A model of the same task and shape. Both must be decoders with GPT-2's layers.
        layer: The donor's layer.
        head: The donor's head. By default the whole layer: its heads, their bias and its MLP.
        into: The receiving layer, or `(layer, head)`. By default the same place.
    """

    donor: Any = field(repr=False)
    layer: Any
    head: Any = None
    _: KW_ONLY
    into: Any = None

    def _place(self, model: HookedTransformer, place: Any) -> tuple[int, list[int]]:
        """Check a place: a `(layer, head)` pair if `self.head` is set, and otherwise a layer.

        Returns the layer, and the heads meant.
        """
        cfg = model.cfg
        if self.head is None:
            return checked_index(place, cfg.n_layers, "layer"), list(range(cfg.n_heads))
        if not isinstance(place, tuple | list) or len(place) != 2:
            raise WorkbenchError(f"A head goes into a (layer, head) pair, not {place!r}.")
        layer = checked_index(place[0], cfg.n_layers, "layer")
        return layer, [checked_index(place[1], cfg.n_heads, "head")]

    def hooks(self, model: HookedModel) -> list[tuple[str, Hook]]:
        model = require_decoder(model, "A transplant")
        donor = require_decoder(self.donor, "A transplant")
        require_alike(model, donor, "A transplant")
        _require_gpt2_layers(model)
        origin = self.layer if self.head is None else (self.layer, self.head)
        destination = origin if self.into is None else self.into
        donor_layer, donor_heads = self._place(donor, origin)
        layer, heads = self._place(model, destination)
        block = donor.blocks[donor_layer]
        weights = {
            name: w.detach().to(model.W_E, copy=True) for name, w in block.named_parameters()
        }
        hooks = _head_hooks(weights, dict(zip(heads, donor_heads, strict=True)))
        if self.head is None:
            hooks += _rest_of_layer(weights, model.cfg.attn_only)
        return [(f"blocks.{layer}.{name}", hook) for name, hook in hooks]


def _require_gpt2_layers(model: HookedTransformer) -> None:
    """Refuse a model whose layers compute anything other than what the hooks below do."""
    cfg = model.cfg
    unusual = [name for name in _FEATURES_THAT_GPT2_LACKS if getattr(cfg, name)]
    if cfg.normalization_type not in ("LN", "LNPre"):
        unusual.append("normalization_type")
    if cfg.positional_embedding_type == "shortformer":
        unusual.append("positional_embedding_type")
    if unusual:
        name = unusual[0]
        raise WorkbenchError(
            f"A transplant needs GPT-2's layers, but {name} is {getattr(cfg, name)!r}."
        )


def _reader(name: str, seen: deque[torch.Tensor]) -> tuple[str, Hook]:
    """A hook that appends the activation to `seen`, after all other hooks at that point."""
    return name, Last(lambda activation, hook: seen.append(activation))


def _scaled(weights: dict[str, torch.Tensor], norm: str, normalized: torch.Tensor) -> torch.Tensor:
    """Apply the gain and the bias of one of the donor's norms. A folded norm has neither."""
    return normalized * weights.get(f"{norm}.w", 1) + weights.get(f"{norm}.b", 0)


def _head_hooks(
    weights: dict[str, torch.Tensor], donor_head_of: dict[int, int]
) -> list[tuple[str, Hook]]:
    """Hooks that compute some heads' queries, keys, values and output with the donor's weights.

    `donor_head_of` maps each receiving head to the donor's. The model itself does the attending, so
    that other hooks see the transplanted head's pattern and can change it.
    """
    inputs: deque[torch.Tensor] = deque(maxlen=3)  # The LayerNorm runs for each of Q, K and V.
    mixed: deque[torch.Tensor] = deque(maxlen=1)

    def project(letter: str, old: torch.Tensor, hook: object) -> torch.Tensor:
        stream = _scaled(weights, "ln1", inputs.popleft())  # Both go in the order Q, K, V.
        matrix = weights[f"attn.W_{letter}"]
        bias = weights[f"attn.b_{letter}"]
        new = old.clone()
        for head, donor_head in donor_head_of.items():
            # With `use_split_qkv_input`, each head has its own copy of the stream.
            head_input = stream if stream.ndim == 3 else stream[:, :, head]
            new[:, :, head] = head_input @ matrix[donor_head] + bias[donor_head]
        return new

    def write(old: torch.Tensor, hook: object) -> torch.Tensor:
        z = mixed.pop()
        new = old.clone()
        for head, donor_head in donor_head_of.items():
            new[:, :, head] = z[:, :, head] @ weights["attn.W_O"][donor_head]
        return new

    return [
        _reader("ln1.hook_normalized", inputs),
        ("attn.hook_q", partial(project, "Q")),
        ("attn.hook_k", partial(project, "K")),
        ("attn.hook_v", partial(project, "V")),
        _reader("attn.hook_z", mixed),
        ("attn.hook_result", write),
    ]


def _rest_of_layer(weights: dict[str, torch.Tensor], attn_only: bool) -> list[tuple[str, Hook]]:
    """Hooks that put in the donor's bias for attention's output, and its MLP."""
    seen: deque[torch.Tensor] = deque(maxlen=1)  # Each hook takes what the reader before it saw.

    def attn_out(old: torch.Tensor, hook: object) -> torch.Tensor:
        result_by_head = seen.pop()
        return result_by_head.sum(2) + weights["attn.b_O"]

    def mlp_in(old: torch.Tensor, hook: object) -> torch.Tensor:
        return _scaled(weights, "ln2", seen.pop()) @ weights["mlp.W_in"] + weights["mlp.b_in"]

    def mlp_out(old: torch.Tensor, hook: object) -> torch.Tensor:
        return seen.pop() @ weights["mlp.W_out"] + weights["mlp.b_out"]

    hooks: list[tuple[str, Hook]] = [
        _reader("attn.hook_result", seen),
        ("hook_attn_out", attn_out),
    ]
    if not attn_only:
        hooks += [_reader("ln2.hook_normalized", seen), ("mlp.hook_pre", mlp_in)]
        hooks += [_reader("mlp.hook_post", seen), ("hook_mlp_out", mlp_out)]
    return hooks
