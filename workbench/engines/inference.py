"""A transformer's answers from its weights alone, by the kernel: no hooks, and no torch."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32, Int

from workbench.engines.kernel.evaluation import AtEos, eos_activations, forward_pass
from workbench.engines.kernel.parameters import Parameters, flat_parameters, named_views
from workbench.errors import WorkbenchError
from workbench.models.config import N_CLASSES, ModelConfig

_TABLES = "embed.W_E", "pos_embed.W_pos"


def _load(
    config: ModelConfig, weights: Mapping[str, np.ndarray]
) -> tuple[Parameters, Float32[np.ndarray, "2"]]:
    """The kernel's parameters, and the output bias, which an edited model may have."""
    if config.architecture != "transformer":
        raise WorkbenchError("The kernel runs only transformers.")
    sizes = (len(weights[name]) if np.ndim(weights.get(name, 0)) else 0 for name in _TABLES)
    flat, parameters = flat_parameters(config, *sizes)
    bias = np.zeros(N_CLASSES, np.float32)
    views = {**named_views(parameters, config), "unembed.b_U": bias}
    if missing := [name for name in views if name not in weights]:
        raise WorkbenchError(f"Missing tensors: {', '.join(missing)}.")
    if unknown := [name for name in weights if name not in views]:
        raise WorkbenchError(f"Unexpected tensors: {', '.join(unknown)}.")
    for name, view in views.items():
        if (shape := np.shape(weights[name])) != view.shape:
            raise WorkbenchError(f"Tensor {name} has shape {shape}; expected {view.shape}.")
        view[...] = weights[name]
    if not (np.isfinite(flat).all() and np.isfinite(bias).all()):
        name = next(name for name, view in views.items() if not np.isfinite(view).all())
        raise WorkbenchError(f"Tensor {name} holds NaN or infinity.")
    return parameters, bias


def _finite(values: np.ndarray, what: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise WorkbenchError(f"This model's {what} are not finite: its weights are too large.")
    return values


def kernel_margins(
    config: ModelConfig, weights: Mapping[str, np.ndarray], tokens: Int[np.ndarray, "batch pos"]
) -> Float32[np.ndarray, "batch"]:
    """The True logit minus the False logit at each row's EOS.

    `weights` has TransformerLens's names and any float type; the arithmetic is float32.
    """
    parameters, bias = _load(config, weights)
    logits = _finite(forward_pass(config, parameters, tokens)[0] + bias, "outputs")
    return logits[:, 1] - logits[:, 0]


def kernel_eos_attention(
    config: ModelConfig, weights: Mapping[str, np.ndarray], tokens: Int[np.ndarray, "batch pos"]
) -> Float32[np.ndarray, "batch layer head pos"]:
    """Each head's attention from EOS to every position, and 0 after EOS.

    Weights that are equal to within rounding may be in another order than TransformerLens's.
    """
    attention = forward_pass(config, _load(config, weights)[0], tokens, keep_attention=True)[1]
    return _finite(attention, "attention weights")


def kernel_at_eos(
    config: ModelConfig, weights: Mapping[str, np.ndarray], tokens: Int[np.ndarray, "batch pos"]
) -> AtEos:
    """The logits, attention and activations at each row's EOS."""
    parameters, bias = _load(config, weights)
    found = eos_activations(config, parameters, tokens)
    return found._replace(logits=_finite(found.logits + bias, "outputs"))
