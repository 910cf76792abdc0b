"""Running one model for the blind forecaster. Hooks only read, and nothing is edited or patched."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from transformer_lens import HookedTransformer

from workbench.forecast.extrapolation import fit_readout
from workbench.forecast.views import arrangement, whitener
from workbench.interpret.attention import visit_patterns
from workbench.interpret.passes import attached, by_length, eos_only
from workbench.interpret.predictions import margin_of
from workbench.models.usable import device_of, finite, require_transformer

Tokens = Int[np.ndarray, "batch pos"]
_VIEWED = 200
"""Strings whose attention and gradients are compared."""


def _stream_name(model: HookedTransformer) -> str:
    """Where the last attention has been added in, before any MLP."""
    block = f"blocks.{model.cfg.n_layers - 1}"
    middle = f"{block}.hook_resid_mid"
    return middle if middle in model.hook_dict else f"{block}.hook_resid_post"


def at_last_attention(
    model: HookedTransformer, tokens: Tokens
) -> tuple[
    Float[np.ndarray, "batch d_model"], Float[np.ndarray, "batch"], Float[np.ndarray, "batch pos"]
]:
    """At EOS: the residual stream, centred as LayerNorm would; the margin; and all heads' mean
    attention."""
    stream, margins = np.zeros((len(tokens), model.cfg.d_model)), np.zeros(len(tokens))
    attention, rows = np.zeros(tokens.shape), np.arange(0)

    def keep(activation: torch.Tensor, hook: object) -> None:
        stream[rows] = activation[:, -1].cpu().numpy()

    def keep_pattern(layer: int, pattern: torch.Tensor) -> None:
        attention[rows, : pattern.shape[-1]] += pattern[:, :, -1].mean(1).cpu().numpy()

    with attached(model, [*eos_only(model), (_stream_name(model), keep)]):
        for rows, batch in by_length(tokens, device_of(model)):
            logits = visit_patterns(model, batch, keep_pattern, to_the_end=True)
            assert logits is not None
            margins[rows] = margin_of(logits[:, -1]).numpy()
    return stream - stream.mean(1, keepdims=True), margins, attention / model.cfg.n_layers


def saliency(model: HookedTransformer, tokens: Tokens) -> Float[np.ndarray, "batch pos"]:
    """Each token's share of the length of the margin's gradient at the embeddings."""
    sizes, embedded = np.zeros(tokens.shape), list[torch.Tensor]()

    def keep(activation: torch.Tensor, hook: object) -> None:
        embedded.append(activation.requires_grad_())

    hooks = [*eos_only(model), ("hook_embed", keep)]
    with torch.inference_mode(False), torch.enable_grad(), attached(model, hooks):
        for rows, batch in by_length(tokens, device_of(model)):
            logits = model(batch)[:, -1]
            (slope,) = torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), embedded.pop())
            sizes[rows, : batch.shape[1]] = finite(slope, "gradients").norm(dim=-1).cpu().numpy()
    shares: np.ndarray = sizes / (sizes.sum(1, keepdims=True) + 1e-30)
    return shares


def observe(
    model: object, tokens: Tokens, labels: Bool[np.ndarray, "batch"], ood_tokens: Tokens
) -> dict[str, np.ndarray]:
    """Compact arrays. Streams are less their ID mean, `centre`, and in units of their ID spread."""
    transformer = require_transformer(model, "A forecast")
    stream, margins, attention = at_last_attention(transformer, tokens)
    centre = stream.mean(0)
    spread = (stream - centre).std() + 1e-6 * np.abs(centre).max() + 1e-30
    centre, stream = centre / spread, (stream - centre) / spread
    rough = {
        "stream": stream,
        "arrangement": arrangement(stream, labels),
        "attention": np.sqrt(attention[:_VIEWED].clip(0)).ravel(),
        "saliency": np.sqrt(saliency(transformer, tokens[:_VIEWED])).ravel(),
    }
    if len(ood_tokens):
        rough["ood_stream"] = at_last_attention(transformer, ood_tokens)[0] / spread - centre
    found = {name: values.clip(-6e4, 6e4).astype(np.float16) for name, values in rough.items()}
    exact = {"centre": centre, "margins": margins, "whitener": whitener(stream)}
    found |= {name: values.astype(np.float32) for name, values in exact.items()}
    return found | {"readout": fit_readout(found)}
