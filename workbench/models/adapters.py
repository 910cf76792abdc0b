"""What a run adds to a pretrained model: a head, and low-rank adapters in the top layers.

Each of a tuned layer's Q, K, V and O has an adapter, which adds `SCALE * down @ up` to its matrix.
"""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import HookedTransformer

from workbench.models.config import ModelConfig
from workbench.models.generator import generator_of
from workbench.models.lens import filled, shared_base
from workbench.models.mingpt import INIT_STD

RANK, SCALE = 4, 4.0


def own(attention: nn.Module, name: str) -> Tensor:
    """A weight or bias as it is stored: once for each group, if heads share keys and values."""
    return attention.get_parameter(f"_{name}" if hasattr(attention, f"_{name}") else name)


def matrix(attention: nn.Module, letter: str) -> Float[Tensor, "d_in d_out"]:
    """Q, K, V or O, with the heads side by side."""
    weight = own(attention, f"W_{letter}")
    return weight.flatten(0, 1) if letter == "O" else weight.transpose(0, 1).flatten(1)


def base_of(config: ModelConfig, device: str = "cpu") -> HookedTransformer:
    assert config.pretrained
    return shared_base(config.pretrained, device)


def adapter_shapes(
    config: ModelConfig, n_classes: int, device: str = "cpu"
) -> dict[str, tuple[int, ...]]:
    shapes = {"unembed.W_U": (config.d_model, n_classes), "unembed.b_U": (n_classes,)}
    for layer in range(config.frozen_layers, config.n_layers):
        for letter in "QKVO":
            d_in, d_out = matrix(base_of(config, device).blocks[layer].attn, letter).shape
            name = f"blocks.{layer}.attn.{letter}"
            shapes |= {f"{name}.down": (d_in, RANK), f"{name}.up": (RANK, d_out)}
    return shapes


def adapter_init(config: ModelConfig, seed: int, n_classes: int) -> dict[str, Tensor]:
    """As peft has it: `up` is 0, so that a run starts as the base with a random head."""
    generator, shapes = generator_of(seed), adapter_shapes(config, n_classes)
    state = {name: torch.zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}
    state["unembed.W_U"].normal_(0, INIT_STD, generator=generator)
    for name, tensor in state.items():
        if name.endswith(".down"):
            tensor.uniform_(-(bound := len(tensor) ** -0.5), bound, generator=generator)
    return state


def merged(config: ModelConfig, adapters: Mapping[str, Tensor]) -> HookedTransformer:
    """A copy of the base that has this head, and these adapters added to its weights."""
    base = base_of(config)
    model = filled(base.cfg, {**dict(base.named_parameters()), **adapters})
    for layer in range(config.frozen_layers, config.n_layers):
        for letter in "QKVO":
            name = f"blocks.{layer}.attn.{letter}"
            change = SCALE * adapters[f"{name}.down"].double() @ adapters[f"{name}.up"].double()
            weight = own(model.blocks[layer].attn, f"W_{letter}").detach()
            weight = weight if letter == "O" else weight.transpose(0, 1)
            weight += change.view(weight.shape)
    return model
