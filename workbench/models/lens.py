"""A decoder of the transformers library as a `HookedTransformer`, with nothing folded.

TransformerLens's own loader takes only the names on its list, and guesses from a folder's name.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers
from jaxtyping import Float
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.pretrained import weight_conversions

from workbench.errors import WorkbenchError
from workbench.models.loading import read_merged, read_model
from workbench.models.pretrained import Base, folder_of

_CONVERTERS: dict[str, Any] = {
    "gpt2": weight_conversions.convert_gpt2_weights,
    "gpt_neox": weight_conversions.convert_neox_weights,
    "qwen2": weight_conversions.convert_qwen2_weights,
    "llama": weight_conversions.convert_llama_weights,
}


def empty_transformer(cfg: HookedTransformerConfig) -> HookedTransformer:
    """A model on the CPU whose weights are yet to be filled in."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        model = HookedTransformer(replace(cfg, init_weights=False, device="cpu"))
    model.cfg.init_weights = True  # Or a model built from this config would hold raw memory.
    return model


@torch.inference_mode(False)
def filled(cfg: HookedTransformerConfig, tensors: Mapping[str, torch.Tensor]) -> HookedTransformer:
    """A new model with copies of these weights. Its logits are as many as their unembedding's."""
    model = empty_transformer(replace(cfg, d_vocab_out=tensors["unembed.W_U"].shape[1]))
    for name, parameter in model.named_parameters():
        parameter.detach().copy_(tensors[name])
    return model


def _settings(hub: Any) -> dict[str, Any]:
    """What sets an architecture apart, under TransformerLens's names."""
    if hub.model_type == "gpt2":
        return {
            "d_mlp": hub.n_inner or 4 * hub.n_embd,
            # The same function, which torch computes in one pass.
            "act_fn": hub.activation_function.replace("gelu_new", "gelu_pytorch_tanh"),
            "eps": hub.layer_norm_epsilon,
            "use_attn_scale": hub.scale_attn_weights,
            "scale_attn_by_inverse_layer_idx": hub.scale_attn_by_inverse_layer_idx,
        }
    rope = hub.rope_parameters
    if rope["rope_type"] not in ("default", "llama3") or getattr(hub, "sliding_window", None):
        raise WorkbenchError(
            "Models with a sliding window, or with positions that are rescaled other than as "
            "Llama 3's are, cannot be used."
        )
    d_head = getattr(hub, "head_dim", None) or hub.hidden_size // hub.num_attention_heads
    settings = {"d_head": d_head, "d_mlp": hub.intermediate_size, "act_fn": hub.hidden_act}
    settings |= {"positional_embedding_type": "rotary", "rotary_base": rope["rope_theta"]}
    if rope["rope_type"] == "llama3":
        factors = "factor", "low_freq_factor", "high_freq_factor"
        settings |= {f"NTK_by_parts_{name}": rope[name] for name in factors}
        settings["NTK_original_ctx_len"] = rope["original_max_position_embeddings"]
        settings["use_NTK_by_parts_rope"] = True
    if hub.model_type == "gpt_neox":
        return settings | {
            "eps": hub.layer_norm_eps,
            "parallel_attn_mlp": hub.use_parallel_residual,
            "rotary_dim": int(d_head * rope["partial_rotary_factor"]),
        }
    grouped = hub.model_type == "qwen2" or hub.num_key_value_heads < hub.num_attention_heads
    return settings | {
        "eps": hub.rms_norm_eps,
        "n_key_value_heads": hub.num_key_value_heads if grouped else None,
        "normalization_type": "RMS",
        "final_rms": True,
        "gated_mlp": True,
    }


@torch.inference_mode(False)
def as_hooked(body: Any) -> HookedTransformer:
    """A float32 decoder without its head, as a frozen model with one logit, which is always 0.

    The weights keep their layout in memory, in which all of a layer's heads are one matrix.
    """
    hub = body.config
    sizes = {"n_layers": hub.num_hidden_layers, "n_heads": hub.num_attention_heads}
    sizes |= {"d_model": hub.hidden_size, "d_head": hub.hidden_size // hub.num_attention_heads}
    sizes |= {"n_ctx": hub.max_position_embeddings, "d_vocab": hub.vocab_size, "d_vocab_out": 1}
    model = empty_transformer(HookedTransformerConfig(**sizes | _settings(hub), device="cpu"))
    head = SimpleNamespace(weight=torch.zeros(1, hub.hidden_size))
    whole = SimpleNamespace(transformer=body, gpt_neox=body, model=body, lm_head=head)
    tensors = _CONVERTERS[hub.model_type](whole, model.cfg) | {"unembed.b_U": torch.zeros(1)}
    for name, parameter in model.requires_grad_(False).named_parameters():
        parameter.data = tensors[name].detach().clone()

    tokens = torch.linspace(0, hub.vocab_size - 1, min(32, model.cfg.n_ctx)).long()[None]
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        theirs = body(tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state
        ours = model.ln_final(model(tokens, stop_at_layer=model.cfg.n_layers))
    if not (gap := float((ours - theirs).norm() / theirs.norm())) < 1e-3:
        raise WorkbenchError(
            f"As a HookedTransformer this model's last layer differs by {gap:.1%}, so it has a "
            "setting, a module or a weight that TransformerLens cannot hold."
        )
    return model


class Decoder(NamedTuple):
    """A pretrained decoder, and the head that it came with if it is a classifier."""

    body: HookedTransformer
    head: Float[torch.Tensor, "d_model classes"] | None


@lru_cache(maxsize=2)
def shared_decoder(base: Base, device: str) -> Decoder:
    """The process's one copy of a base. It must not be changed, or handed to a user."""
    if base.classes:
        classifier = read_merged(folder_of(base))
        decoder = Decoder(as_hooked(classifier.base_model), classifier.score.weight.detach().T)
    else:
        decoder = Decoder(as_hooked(read_model(transformers.AutoModel, folder_of(base))), None)
    with torch.inference_mode(False):
        decoder.body.to(device, print_details=False)
    return decoder
