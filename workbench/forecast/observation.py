"""One model, as the blind forecaster sees it. Hooks only read, and nothing is edited or patched."""

import numpy as np
import torch
from jaxtyping import Float

from workbench.data.batch import at_readout
from workbench.data.dataset import Split
from workbench.data.outputs import Outputs
from workbench.forecast.extrapolation import fit_readout
from workbench.forecast.views import arrangement, whitener
from workbench.interpret.attention import visit_patterns
from workbench.interpret.hooks import attached
from workbench.interpret.passes import batches, eos_only, run
from workbench.interpret.predictions import blank_outputs, outputs_from
from workbench.models.usable import HookedModel, finite, require_transformer


def at_last_attention(
    model: HookedModel, split: Split
) -> tuple[Float[np.ndarray, "batch d_model"], Outputs, Float[np.ndarray, "batch pos"]]:
    """Where the answer is read: the residual stream once the last attention is added in, centred
    if the next norm would; the outputs; and all heads' mean attention."""
    stream, outputs = np.zeros((len(split), model.cfg.d_model)), blank_outputs(model, len(split))
    attention, rows = np.zeros(split.tokens.shape), np.arange(0)
    readout = split.batch.readout

    def keep(activation: torch.Tensor, hook: object) -> None:
        stream[rows] = at_readout(activation, readout, 1).cpu().numpy()

    def keep_pattern(layer: int, pattern: torch.Tensor) -> None:
        weights = at_readout(pattern, readout, 2).mean(1)
        attention[rows, : pattern.shape[-1]] += weights.cpu().numpy()

    points = (f"blocks.{model.cfg.n_layers - 1}.hook_resid_{place}" for place in ("mid", "post"))
    point = next(name for name in points if name in model.hook_dict)
    with attached(model, [*eos_only(model), (point, keep)]):
        for rows, batch in batches(model, split):
            logits = visit_patterns(model, batch, keep_pattern, to_the_end=True)
            assert logits is not None
            outputs[rows] = outputs_from(model, logits)
    if not str(model.cfg.normalization_type).startswith("RMS"):
        stream -= stream.mean(1, keepdims=True)
    return stream, outputs, attention / model.cfg.n_layers


def saliency(model: HookedModel, split: Split) -> Float[np.ndarray, "batch pos"]:
    """Each token's share of the length of the gradient, at the embeddings, of its label's
    margin."""
    sizes, embedded = np.zeros(split.tokens.shape), list[torch.Tensor]()

    def keep(activation: torch.Tensor, hook: object) -> None:
        embedded.append(activation.requires_grad_())

    hooks = [*eos_only(model), ("hook_embed", keep)]
    with torch.inference_mode(False), torch.enable_grad(), attached(model, hooks):
        for rows, batch in batches(model, split):
            logits = run(model, batch)[:, : len(split.classes)]
            one_hot = torch.eye(len(split.classes), dtype=torch.bool, device=logits.device)
            own = one_hot[split.targets[rows]]
            margins = logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(1)
            (slope,) = torch.autograd.grad(margins.sum(), embedded.pop())
            sizes[rows, : slope.shape[1]] = finite(slope, "gradients").norm(dim=-1).cpu().numpy()
    shares: np.ndarray = sizes / (sizes.sum(1, keepdims=True) + 1e-30)
    return shares


def observe(model: object, probes: Split, viewed: int, ood: Split) -> dict[str, np.ndarray]:
    """Compact arrays. Streams are less their ID mean, `centre`, and in units of their ID spread."""
    transformer = require_transformer(model, "A forecast")
    stream, outputs, attention = at_last_attention(transformer, probes)
    centre, first = stream.mean(0), probes.take(np.arange(len(probes))[:viewed])
    spread = (stream - centre).std() + 1e-6 * np.abs(centre).max() + 1e-30
    centre, stream = centre / spread, (stream - centre) / spread
    rough = {
        "stream": stream,
        "arrangement": arrangement(stream, probes.targets),
        "attention": np.sqrt(attention[:viewed].clip(0)).ravel(),
        "saliency": np.sqrt(saliency(transformer, first)).ravel(),
    }
    if len(ood):
        rough["ood_stream"] = at_last_attention(transformer, ood)[0] / spread - centre
    found = {name: values.clip(-6e4, 6e4).astype(np.float16) for name, values in rough.items()}
    exact = {"centre": centre, "margins": outputs, "whitener": whitener(stream)}
    found |= {name: np.ascontiguousarray(values, np.float32) for name, values in exact.items()}
    return found | {"readout": np.ascontiguousarray(fit_readout(found))}
