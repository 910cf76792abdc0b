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
    d, d_mlp = config.d_model, config.d_mlp
    layer: dict[str, tuple[int, ...]] = {
        "ln_1": (d,),
        "attn.c_attn": (3 * d, d),
        "attn.c_proj": (d, d),
        "ln_2": (d,),
        "mlp.c_fc": (d_mlp, d),
        "mlp.c_proj": (d, d_mlp),
    }
    biased = {f"h.{n}.{name}": s for n in range(config.n_layers) for name, s in layer.items()}
    shapes: dict[str, tuple[int, ...]] = {
        "transformer.wte.weight": (alphabet.d_vocab, d),
        "transformer.wpe.weight": (alphabet.n_ctx, d),
    }
    for name, shape in {**biased, "ln_f": (d,)}.items():
        shapes[f"transformer.{name}.weight"] = shape
        shapes[f"transformer.{name}.bias"] = shape[:1]
    return {**shapes, "lm_head.weight": (max(alphabet.d_vocab, n_classes), d)}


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
    spent = sum(math.prod(shape) for name, shape in shapes.items() if ".ln_" not in name)
    torch.rand(spent, dtype=torch.float32, generator=generator)

    state = {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            state[name] = normal(name, INIT_STD)
        else:
            state[name] = torch.full(shape, float(name.endswith("weight")), dtype=torch.float32)
    for name in shapes:
        if name.endswith("c_proj.weight"):
            state[name] = normal(name, INIT_STD / math.sqrt(2 * config.n_layers))
    return state


def to_lens_names(
    state: Mapping[str, torch.Tensor], config: ModelConfig, n_classes: int = 2
) -> StateDict:
    """The same weights under TransformerLens's names and axes. Heads are consecutive slices."""
    d, n_heads, d_head = config.d_model, config.heads, config.d_head
    old = {name.removeprefix("transformer."): tensor for name, tensor in state.items()}
    new = {
        "embed.W_E": old["wte.weight"],
        "pos_embed.W_pos": old["wpe.weight"],
        "ln_final.w": old["ln_f.weight"],
        "ln_final.b": old["ln_f.bias"],
        "unembed.W_U": old["lm_head.weight"][:n_classes].T,
        "unembed.b_U": torch.zeros(n_classes),
    }
    for n in range(config.n_layers):
        h, block = f"h.{n}", f"blocks.{n}"
        qkv = old[f"{h}.attn.c_attn.weight"].reshape(3, n_heads, d_head, d)
        qkv_bias = old[f"{h}.attn.c_attn.bias"].reshape(3, n_heads, d_head)
        for index, letter in enumerate("QKV"):
            new[f"{block}.attn.W_{letter}"] = qkv[index].transpose(1, 2)
            new[f"{block}.attn.b_{letter}"] = qkv_bias[index]
        new[f"{block}.attn.W_O"] = old[f"{h}.attn.c_proj.weight"].T.reshape(n_heads, d_head, d)
        new[f"{block}.attn.b_O"] = old[f"{h}.attn.c_proj.bias"]
        for theirs, ours in (("c_fc", "in"), ("c_proj", "out")):
            new[f"{block}.mlp.W_{ours}"] = old[f"{h}.mlp.{theirs}.weight"].T
            new[f"{block}.mlp.b_{ours}"] = old[f"{h}.mlp.{theirs}.bias"]
        for index in (1, 2):
            new[f"{block}.ln{index}.w"] = old[f"{h}.ln_{index}.weight"]
            new[f"{block}.ln{index}.b"] = old[f"{h}.ln_{index}.bias"]
    return {name: tensor.contiguous() for name, tensor in new.items()}
