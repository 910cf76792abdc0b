"""One model, as the blind forecaster sees it. Hooks only read, and nothing is edited or patched."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int

from workbench.data.batch import at_readout
from workbench.data.dataset import Split
from workbench.data.outputs import Outputs
from workbench.forecasting.extrapolation import fit_readout
from workbench.forecasting.views import arrangement, whitener
from workbench.interpret.attention import visit_patterns
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only, run
from workbench.interpret.predictions import blank_outputs, outputs_from
from workbench.models.usable import HookedModel, finite, require_transformer

_FLOAT16_LIMIT = 6e4
"""Just under the largest number that half precision can hold."""


class AtReadout(NamedTuple):
    """A model's activations at the position where it answers."""

    stream: Float[np.ndarray, "batch d_model"]
    """The residual stream once the last attention is added in, centred if the next norm would."""
    outputs: Outputs
    attention: Float[np.ndarray, "batch pos"]
    """The attention from that position, averaged over all heads of all layers."""


def _point_after_last_attention(model: HookedModel) -> str:
    """The name of the hook point between the last attention and its MLP.

    A block that runs the two side by side has no such point, so its output is used.
    """
    block = f"blocks.{model.cfg.n_layers - 1}"
    between = f"{block}.hook_resid_mid"
    return between if between in model.hook_dict else f"{block}.hook_resid_post"


def at_last_attention(model: HookedModel, split: Split) -> AtReadout:
    """Run the model on a split, and keep its activations at the position where it answers."""
    readout = split.batch.readout
    stream = np.zeros((len(split), model.cfg.d_model))
    outputs = blank_outputs(model, len(split))
    attention = np.zeros(split.tokens.shape)
    rows = np.arange(0)  # The loop below sets it to the rows of each batch, for the hooks.

    def keep_stream(activation: torch.Tensor, hook: object) -> None:
        stream[rows] = at_readout(activation, readout, axis=1).cpu().numpy()

    def add_pattern(layer: int, pattern: torch.Tensor) -> None:
        mean_of_heads = at_readout(pattern, readout, axis=2).mean(1)
        attention[rows, : pattern.shape[-1]] += mean_of_heads.cpu().numpy()

    with attached(model, [*eos_only(model), (_point_after_last_attention(model), keep_stream)]):
        for rows, batch in batches(model, split):
            logits = visit_patterns(model, batch, add_pattern, to_the_end=True)
            assert logits is not None
            outputs[rows] = outputs_from(model, logits)
    if not str(model.cfg.normalization_type).startswith("RMS"):
        stream -= stream.mean(1, keepdims=True)
    return AtReadout(stream, outputs, attention / model.cfg.n_layers)


def _label_margins(
    logits: Float[torch.Tensor, "batch classes"], targets: Int[np.ndarray, "batch"]
) -> Float[torch.Tensor, "batch"]:
    """The log odds of each string's label against all other classes."""
    is_label = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)[targets]
    return logits[is_label] - logits.masked_fill(is_label, -torch.inf).logsumexp(1)


def saliency(model: HookedModel, split: Split) -> Float[np.ndarray, "batch pos"]:
    """How much each token matters to its string's label. Each row adds up to 1.

    A token's share is in proportion to the length of the gradient of the label's margin with
    respect to the token's embedding.
    """
    gradient_norms = np.zeros(split.tokens.shape)
    embeddings: list[torch.Tensor] = []

    def keep_embeddings(activation: torch.Tensor, hook: object) -> None:
        embeddings.append(activation.requires_grad_())

    hooks = [*eos_only(model), ("hook_embed", keep_embeddings)]
    with torch.inference_mode(False), torch.enable_grad(), attached(model, hooks):
        for rows, batch in batches(model, split):
            logits = run(model, batch)[:, : len(split.classes)]
            margins = _label_margins(logits, split.targets[rows])
            (gradient,) = torch.autograd.grad(margins.sum(), embeddings.pop())
            norms = finite(gradient, "gradients").norm(dim=-1)
            gradient_norms[rows, : gradient.shape[1]] = norms.cpu().numpy()
    return np.asarray(gradient_norms / (gradient_norms.sum(1, keepdims=True) + 1e-30))


def _half(values: np.ndarray) -> np.ndarray:
    return values.clip(-_FLOAT16_LIMIT, _FLOAT16_LIMIT).astype(np.float16)


def observe(model: object, probes: Split, viewed: int, ood: Split) -> dict[str, np.ndarray]:
    """All that the blind forecaster keeps of a model. The large arrays are in half precision.

    Args:
        model: A transformer.
        probes: The ID strings to run the model on.
        viewed: On how many of the first `probes` to keep attention and gradients.
        ood: The OOD strings to run the model on. For a new model there are none.

    Returns:
        By name: `stream` and `ood_stream`, less the ID mean and in units of the ID spread; that
        mean in the same units, `centre`; the ID outputs, `margins`; the `whitener` of the stream
        and the `readout` from the stream; and the three views, `arrangement`, `attention` and
        `saliency`. Without OOD strings there is no `ood_stream`.
    """
    transformer = require_transformer(model, "A forecast")
    on_id = at_last_attention(transformer, probes)
    mean = on_id.stream.mean(0)
    # The small terms keep rounding error from being scaled up where the stream is constant.
    spread = (on_id.stream - mean).std() + 1e-6 * np.abs(mean).max() + 1e-30
    stream = (on_id.stream - mean) / spread
    centre = mean / spread

    viewed_probes = probes.take(np.arange(min(viewed, len(probes))))
    # With square roots, the distance between two sets of shares is Hellinger's.
    arrays = {
        "stream": _half(stream),
        "arrangement": _half(arrangement(stream, probes.targets)),
        "attention": _half(np.sqrt(on_id.attention[:viewed].clip(0)).ravel()),
        "saliency": _half(np.sqrt(saliency(transformer, viewed_probes)).ravel()),
    }
    if len(ood):
        on_ood = at_last_attention(transformer, ood)
        arrays["ood_stream"] = _half(on_ood.stream / spread - centre)
    arrays["centre"] = np.ascontiguousarray(centre, np.float32)
    arrays["margins"] = np.ascontiguousarray(on_id.outputs, np.float32)
    arrays["whitener"] = np.ascontiguousarray(whitener(stream), np.float32)
    # This comes last, since it reads `stream`, `centre` and `margins` as they are stored.
    arrays["readout"] = np.ascontiguousarray(fit_readout(arrays))
    return arrays
