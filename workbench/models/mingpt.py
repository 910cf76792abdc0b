"""minGPT's weights: how it initialises them, and where each goes in a `HookedTransformer`."""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float

from workbench.data.tokens import Alphabet
from workbench.models.config import ModelConfig
from workbench.models.generator import generator_of

StateDict = dict[str, torch.Tensor]
INIT_STD = 0.02


def mingpt_shapes(
    config: ModelConfig, alphabet: Alphabet, n_classes: int = 2
) -> dict[str, tuple[int, ...]]:
    """Every parameter of a minGPT model, in its order. Linear weights are (out, in)."""
    d_model = config.d_model
    layer_modules: dict[str, tuple[int, ...]] = {
        "ln_1": (d_model,),
        "attn.c_attn": (3 * d_model, d_model),
        "attn.c_proj": (d_model, d_model),
        "ln_2": (d_model,),
        "mlp.c_fc": (config.d_mlp, d_model),
        "mlp.c_proj": (d_model, config.d_mlp),
    }
    modules_with_bias = {
        f"h.{layer}.{name}": shape
        for layer in range(config.n_layers)
        for name, shape in layer_modules.items()
    }
    modules_with_bias["ln_f"] = (d_model,)

    shapes: dict[str, tuple[int, ...]] = {
        "transformer.wte.weight": (alphabet.d_vocab, d_model),
        "transformer.wpe.weight": (alphabet.n_ctx, d_model),
    }
    for name, shape in modules_with_bias.items():
        shapes[f"transformer.{name}.weight"] = shape
        shapes[f"transformer.{name}.bias"] = shape[:1]
    shapes["lm_head.weight"] = (max(alphabet.d_vocab, n_classes), d_model)
    return shapes


def mingpt_init(
    config: ModelConfig, seed: int, alphabet: Alphabet, n_classes: int = 2
) -> StateDict:
    """The weights that minGPT starts from under `torch.manual_seed(seed)`, bit for bit."""
    generator = generator_of(seed)
    shapes = mingpt_shapes(config, alphabet, n_classes)

    def normal(name: str, std: float) -> Float[torch.Tensor, "rows columns"]:
        return torch.empty(shapes[name], dtype=torch.float32).normal_(0, std, generator=generator)

    # minGPT overwrites torch's default init, which has by then used one draw for every parameter
    # outside the LayerNorms: 3328 + 49728 * n_layers at width 64.
    n_discarded_draws = sum(
        math.prod(shape) for name, shape in shapes.items() if ".ln_" not in name
    )
    torch.rand(n_discarded_draws, dtype=torch.float32, generator=generator)

    state = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            state[name] = normal(name, INIT_STD)
        elif name.endswith("weight"):  # A LayerNorm's gain.
            state[name] = torch.ones(shape, dtype=torch.float32)
        else:
            state[name] = torch.zeros(shape, dtype=torch.float32)
    # As in GPT-2, the matrices that write to the residual stream are drawn again, smaller.
    for name in shapes:
        if name.endswith("c_proj.weight"):
            state[name] = normal(name, INIT_STD / math.sqrt(2 * config.n_layers))
    return state


def to_lens_names(
    state: Mapping[str, torch.Tensor], config: ModelConfig, n_classes: int = 2
) -> StateDict:
    """minGPT's weights under TransformerLens's names and axes. Heads are consecutive slices.

    Only the first `n_classes` logits are kept, and they get an output bias of zeros.
    """
    d_model = config.d_model
    n_heads = config.heads
    d_head = config.d_head
    old = {name.removeprefix("transformer."): tensor for name, tensor in state.items()}
    new = {
        "embed.W_E": old["wte.weight"],
        "pos_embed.W_pos": old["wpe.weight"],
        "ln_final.w": old["ln_f.weight"],
        "ln_final.b": old["ln_f.bias"],
        "unembed.W_U": old["lm_head.weight"][:n_classes].T,
        "unembed.b_U": torch.zeros(n_classes),
    }
    for layer in range(config.n_layers):
        old_block = f"h.{layer}"
        block = f"blocks.{layer}"
        qkv = old[f"{old_block}.attn.c_attn.weight"].reshape(3, n_heads, d_head, d_model)
        qkv_bias = old[f"{old_block}.attn.c_attn.bias"].reshape(3, n_heads, d_head)
        for index, letter in enumerate("QKV"):
            new[f"{block}.attn.W_{letter}"] = qkv[index].transpose(1, 2)
            new[f"{block}.attn.b_{letter}"] = qkv_bias[index]
        new[f"{block}.attn.W_O"] = old[f"{old_block}.attn.c_proj.weight"].T.reshape(
            n_heads, d_head, d_model
        )
        new[f"{block}.attn.b_O"] = old[f"{old_block}.attn.c_proj.bias"]
        for old_name, new_name in (("c_fc", "in"), ("c_proj", "out")):
            new[f"{block}.mlp.W_{new_name}"] = old[f"{old_block}.mlp.{old_name}.weight"].T
            new[f"{block}.mlp.b_{new_name}"] = old[f"{old_block}.mlp.{old_name}.bias"]
        for index in (1, 2):
            new[f"{block}.ln{index}.w"] = old[f"{old_block}.ln_{index}.weight"]
            new[f"{block}.ln{index}.b"] = old[f"{old_block}.ln_{index}.bias"]
    return {name: tensor.contiguous() for name, tensor in new.items()}
