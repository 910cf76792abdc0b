"""A decoder of the transformers library as a `HookedTransformer`, with nothing folded.

TransformerLens's own loader takes only the names on its list, and guesses from a folder's name.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers
from jaxtyping import Float
from torch import nn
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


_N_PROBE_TOKENS = 32
_TOLERANCE = 1e-3
"""How far the last layer may differ after conversion, as a share of its size."""


def empty_transformer(cfg: HookedTransformerConfig) -> HookedTransformer:
    """A model on the CPU whose weights are yet to be filled in."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer is deprecated", DeprecationWarning)
        model = HookedTransformer(replace(cfg, init_weights=False, device="cpu"))
    model.cfg.init_weights = True  # Or a model built from this config would hold raw memory.
    return model


@torch.inference_mode(False)
def filled(cfg: HookedTransformerConfig, tensors: Mapping[str, torch.Tensor]) -> HookedTransformer:
    """A new model with copies of these weights, and a logit for each column of their `W_U`.

    Tensors that it has no parameter for are ignored.
    """
    model = empty_transformer(replace(cfg, d_vocab_out=tensors["unembed.W_U"].shape[1]))
    for name, parameter in model.named_parameters():
        parameter.detach().copy_(tensors[name])
    return model


def _gpt2_settings(hub_config: Any) -> dict[str, Any]:
    return {
        "d_mlp": hub_config.n_inner or 4 * hub_config.n_embd,
        # The same function, which torch computes in one pass.
        "act_fn": hub_config.activation_function.replace("gelu_new", "gelu_pytorch_tanh"),
        "eps": hub_config.layer_norm_epsilon,
        "use_attn_scale": hub_config.scale_attn_weights,
        "scale_attn_by_inverse_layer_idx": hub_config.scale_attn_by_inverse_layer_idx,
    }


def _rotary_settings(hub_config: Any) -> dict[str, Any]:
    """TransformerLens's settings for rotary positions, which all our decoders but GPT-2 have."""
    rope = hub_config.rope_parameters
    sliding_window = getattr(hub_config, "sliding_window", None)
    if rope["rope_type"] not in ("default", "llama3") or sliding_window:
        raise WorkbenchError(
            "Models with a sliding window, or with positions that are rescaled other than as "
            "Llama 3's are, cannot be used."
        )
    settings = {"positional_embedding_type": "rotary", "rotary_base": rope["rope_theta"]}
    if rope["rope_type"] == "llama3":
        settings |= {
            "use_NTK_by_parts_rope": True,
            "NTK_by_parts_factor": rope["factor"],
            "NTK_by_parts_low_freq_factor": rope["low_freq_factor"],
            "NTK_by_parts_high_freq_factor": rope["high_freq_factor"],
            "NTK_original_ctx_len": rope["original_max_position_embeddings"],
        }
    return settings


def _lens_config(hub_config: Any) -> HookedTransformerConfig:
    """A transformers config as TransformerLens's, for a model with one logit."""
    n_heads = hub_config.num_attention_heads
    d_head = getattr(hub_config, "head_dim", None) or hub_config.hidden_size // n_heads
    settings: dict[str, Any] = {
        "n_layers": hub_config.num_hidden_layers,
        "n_heads": n_heads,
        "d_model": hub_config.hidden_size,
        "d_head": d_head,
        "n_ctx": hub_config.max_position_embeddings,
        "d_vocab": hub_config.vocab_size,
        "d_vocab_out": 1,
        "device": "cpu",
    }
    if hub_config.model_type == "gpt2":
        return HookedTransformerConfig(**settings, **_gpt2_settings(hub_config))
    settings |= _rotary_settings(hub_config)
    settings |= {"d_mlp": hub_config.intermediate_size, "act_fn": hub_config.hidden_act}
    if hub_config.model_type == "gpt_neox":
        return HookedTransformerConfig(
            **settings,
            eps=hub_config.layer_norm_eps,
            parallel_attn_mlp=hub_config.use_parallel_residual,
            rotary_dim=int(d_head * hub_config.rope_parameters["partial_rotary_factor"]),
        )
    # TransformerLens converts every Qwen2 as if its heads shared keys and values.
    is_grouped = hub_config.model_type == "qwen2" or hub_config.num_key_value_heads < n_heads
    return HookedTransformerConfig(
        **settings,
        eps=hub_config.rms_norm_eps,
        n_key_value_heads=hub_config.num_key_value_heads if is_grouped else None,
        normalization_type="RMS",
        final_rms=True,
        gated_mlp=True,
    )


@contextmanager
def _with_zero_biases(body: Any) -> Iterator[None]:
    """Inside the block, each linear map that had no bias has a bias of zeros."""
    unbiased = [
        part for part in body.modules() if isinstance(part, nn.Linear) and part.bias is None
    ]
    try:
        for linear in unbiased:
            linear.bias = nn.Parameter(torch.zeros(linear.out_features))
        yield
    finally:
        for linear in unbiased:
            linear.register_parameter("bias", None)


def _llama_biases(body: Any, cfg: HookedTransformerConfig) -> dict[str, torch.Tensor]:
    """The biases of a Llama or a Qwen2, most of which TransformerLens's converters take for 0.

    Call it inside `_with_zero_biases`, so that no bias is None.
    """
    # TransformerLens puts an underscore before the name of a weight that a group of heads shares.
    prefix = "_" if cfg.n_key_value_heads else ""
    biases = {}
    for index, layer in enumerate(body.layers):
        if layer.mlp.gate_proj.bias.any() or layer.mlp.up_proj.bias.any():
            raise WorkbenchError(
                "This model's gated MLPs have biases, for which a HookedTransformer has no place. "
                "It can still be audited."
            )
        attention = layer.self_attn
        block = f"blocks.{index}"
        biases[f"{block}.attn.b_Q"] = attention.q_proj.bias.view(-1, cfg.d_head)
        biases[f"{block}.attn.{prefix}b_K"] = attention.k_proj.bias.view(-1, cfg.d_head)
        biases[f"{block}.attn.{prefix}b_V"] = attention.v_proj.bias.view(-1, cfg.d_head)
        biases[f"{block}.attn.b_O"] = attention.o_proj.bias
        biases[f"{block}.mlp.b_out"] = layer.mlp.down_proj.bias
    return biases


def _lens_weights(body: Any, cfg: HookedTransformerConfig) -> dict[str, torch.Tensor]:
    """A decoder's weights under TransformerLens's names, with an unembedding of zeros."""
    kind = body.config.model_type
    # The converters take a language model, and each looks for its body under another name.
    head = SimpleNamespace(weight=torch.zeros(1, cfg.d_model))
    language_model = SimpleNamespace(transformer=body, gpt_neox=body, model=body, lm_head=head)
    with _with_zero_biases(body):
        tensors: dict[str, torch.Tensor] = _CONVERTERS[kind](language_model, cfg)
        if kind in ("llama", "qwen2"):
            tensors |= _llama_biases(body, cfg)
    return tensors | {"unembed.b_U": torch.zeros(1)}


def _require_same_stream(model: HookedTransformer, body: Any) -> None:
    """Refuse a converted model whose last hidden state is not that of the original `body`."""
    n_tokens = min(_N_PROBE_TOKENS, model.cfg.n_ctx)
    tokens = torch.linspace(0, model.cfg.d_vocab - 1, n_tokens).long()[None]
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        expected = body(tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state
        converted = model.ln_final(model(tokens, stop_at_layer=model.cfg.n_layers))
    gap = float((converted - expected).norm() / expected.norm())
    if not gap < _TOLERANCE:  # A gap of NaN is refused too.
        raise WorkbenchError(
            f"As a HookedTransformer this model's last layer differs by {gap:.1%}, so it has a "
            "setting, a module or a weight that TransformerLens cannot hold."
        )


@torch.inference_mode(False)
def as_hooked(body: Any) -> HookedTransformer:
    """A float32 decoder without its head, as a frozen model with one logit, which is always 0.

    The weights keep their layout in memory, in which all of a layer's heads are one matrix. A model
    whose last hidden state changes in the conversion is refused.
    """
    model = empty_transformer(_lens_config(body.config))
    model.requires_grad_(False)
    tensors = _lens_weights(body, model.cfg)
    for name, parameter in model.named_parameters():
        parameter.data = tensors[name].detach().clone()
    _require_same_stream(model, body)
    return model


class Decoder(NamedTuple):
    """A pretrained decoder, and the head that it came with if it is a classifier."""

    body: HookedTransformer
    head: Float[torch.Tensor, "d_model classes"] | None


@lru_cache(maxsize=2)
def shared_decoder(base: Base, device: str) -> Decoder:
    """A cached copy of a base, which callers share. It must not be changed, or handed to a user."""
    if base.classes:
        classifier = read_merged(folder_of(base))
        decoder = Decoder(as_hooked(classifier.base_model), head=classifier.score.weight.detach().T)
    else:
        body = read_model(transformers.AutoModel, folder_of(base))
        decoder = Decoder(as_hooked(body), head=None)
    with torch.inference_mode(False):
        decoder.body.to(device, print_details=False)
    return decoder
